//! What one neighbour is told is wanted: enough subscriptions to cover all the others.

use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::wire::Interest;
use crate::{Index, Subscription};

/// About how many bytes of subscriptions go in one message.
const PIECE: usize = 1 << 20;

#[derive(Default)]
pub struct Summary {
    wanted: HashMap<Arc<Subscription>, Want>,
    told: Index<()>,
    /// What has yet to be sent.
    changes: Vec<(Arc<Subscription>, bool)>,
}

struct Want {
    holders: u32,
    standing: Standing,
}

enum Standing {
    /// With those that it covers.
    Told(Vec<Arc<Subscription>>),
    /// By this one, at this position in its list.
    Covered(Arc<Subscription>, usize),
}

impl Summary {
    pub fn add(&mut self, subscription: &Arc<Subscription>) {
        match self.wanted.get_mut(subscription) {
            Some(want) => want.holders += 1,
            None => self.place(subscription.clone(), 1),
        }
    }

    fn place(&mut self, subscription: Arc<Subscription>, holders: u32) {
        let standing = match self.told.cover_of(&subscription).cloned() {
            Some(cover) => {
                let covered = self.covered_by(&cover);
                covered.push(subscription.clone());
                Standing::Covered(cover, covered.len() - 1)
            }
            None => {
                self.told.insert(subscription.clone(), ());
                self.changes.push((subscription.clone(), true));
                Standing::Told(Vec::new())
            }
        };
        self.wanted.insert(subscription, Want { holders, standing });
    }

    fn covered_by(&mut self, cover: &Arc<Subscription>) -> &mut Vec<Arc<Subscription>> {
        match self.wanted.get_mut(cover) {
            Some(Want { standing: Standing::Told(covered), .. }) => covered,
            _ => unreachable!("only what has been told covers"),
        }
    }

    pub fn remove(&mut self, subscription: &Arc<Subscription>) {
        let Entry::Occupied(mut want) = self.wanted.entry(subscription.clone()) else { return };
        want.get_mut().holders -= 1;
        if want.get().holders > 0 {
            return;
        }
        match want.remove().standing {
            Standing::Covered(cover, at) => {
                let covered = self.covered_by(&cover);
                covered.swap_remove(at);
                if let Some(want) = covered.get(at).cloned().and_then(|it| self.wanted.get_mut(&it))
                {
                    want.standing = Standing::Covered(cover, at);
                }
            }
            // Those that it covered are told first, so that they are never without a route.
            Standing::Told(covered) => {
                self.told.remove(subscription, ());
                for narrow in covered {
                    let holders = self.wanted[&narrow].holders;
                    self.place(narrow, holders);
                }
                self.changes.push((subscription.clone(), false));
            }
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// The changes since the last call, in at least one message.
    pub fn take(&mut self) -> Vec<Interest> {
        let (mut pieces, mut size) = (vec![Vec::new()], 0);
        for change in self.changes.drain(..) {
            size += change.0.size();
            pieces.resize_with(size / PIECE + 1, Vec::new);
            pieces[size / PIECE].push(change);
        }
        let pieces = pieces.into_iter().enumerate();
        pieces.map(|(at, changes)| Interest { changes, is_whole: at == size / PIECE }).collect()
    }
}
