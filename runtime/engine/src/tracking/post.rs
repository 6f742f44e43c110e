//! What ledgers are told, and the way to each of them, in this runner or another.

use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::Tree;
use crate::edge::End;
use crate::executor::Letterbox;
use crate::fault::Failure;
use crate::policy::Retries;
use crate::team::Subject;

/// What a ledger hears.
#[derive(Serialize, Deserialize)]
pub(crate) struct Note(pub(super) Contents);

#[derive(Serialize, Deserialize)]
pub(super) enum Contents {
    Xors(Vec<(Tree, u64)>),
    Failed(Tree, Arc<Complaint>),
}

/// Why a tree failed.
#[derive(Serialize, Deserialize)]
pub(super) struct Complaint {
    pub component: Arc<str>,
    pub executor: usize,
    pub retries: Retries,
    pub error: String,
    pub tuple: Option<String>,
}

impl Complaint {
    pub fn new(bolt: &Suspect, failure: Failure) -> Arc<Self> {
        let (error, tuple) = (failure.to_string(), failure.tuple.map(|(text, _)| text));
        let &Suspect { ref component, executor, retries, .. } = bolt;
        Arc::new(Self { component: component.clone(), executor, retries, error, tuple })
    }

    pub fn send(self: &Arc<Self>, post: &Post, tree: Tree) {
        post.send(tree.ledger(), Contents::Failed(tree, self.clone()));
    }
}

/// One executor of a component, as complaints name it.
pub(super) struct Suspect {
    pub component: Arc<str>,
    pub executor: usize,
    pub retries: Retries,
    pub post: Arc<Post>,
}

/// The way to each ledger of a run, by its number.
pub(crate) type Ledgers = Arc<[End<Letterbox<Note>>]>;

/// One executor's ways to the ledgers. They change when executors move.
pub(crate) struct Post(RwLock<Ledgers>);

impl Post {
    pub(super) fn new(ledgers: Ledgers) -> Self {
        Self(RwLock::new(ledgers))
    }

    pub(super) fn redirect(&self, ledgers: Ledgers) {
        *self.0.write() = ledgers;
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || Arc::ptr_eq(&self.0.read(), &other.0.read())
    }

    pub(super) fn send(&self, ledger: usize, contents: Contents) {
        match &self.0.read()[ledger] {
            End::Here(letterbox) => letterbox.receive(Note(contents)),
            End::Away { team, runner, .. } => {
                Subject::Note { ledger }.send_value(&**team, *runner, &Note(contents))
            }
        }
    }
}
