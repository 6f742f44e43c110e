//! One executor's part in tracking: which trees it is working for, and what it owes their ledgers.

use std::cell::{Cell, RefCell};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Tree;
use super::post::{Complaint, Contents, Ledgers, Post, Suspect};
use crate::batch::Batch;
use crate::edge::{Quota, Signal};
use crate::fault::Failure;
use crate::outlet::{Callee, NewTargets, Outlet};
use crate::policy::Retries;
use crate::tuple::Tuple;

/// The trees that a tuple belongs to. None is there twice, or its ids would cancel out.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Trees {
    #[default]
    None,
    One(Tree),
    Many(Arc<Vec<Tree>>),
}

impl Trees {
    pub fn of(mut trees: Vec<Tree>) -> Self {
        trees.sort_unstable();
        trees.dedup();
        match trees[..] {
            [] => Self::None,
            [tree] => Self::One(tree),
            _ => Self::Many(Arc::new(trees)),
        }
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[Tree] {
        match self {
            Self::None => &[],
            Self::One(tree) => std::slice::from_ref(tree),
            Self::Many(trees) => trees,
        }
    }
}

/// What travels beside a tracked tuple.
#[derive(Clone, Default)]
pub(crate) struct Tag {
    pub(super) trees: Trees,
    pub(super) id: u64,
}

impl Tag {
    /// How many of `tags`, from the first, are of the same trees.
    #[inline]
    pub fn run(tags: &[Self]) -> usize {
        tags.iter().take_while(|tag| tag.trees == tags[0].trees).count()
    }

    /// Appends the tags for another runner: for each run, its length, its trees and its ids.
    pub fn encode(tags: &[Self], bytes: &mut Vec<u8>) {
        for run in tags.chunk_by(|one, other| one.trees == other.trees) {
            let trees = run[0].trees.as_slice();
            let lengths = (run.len() as u64) << 32 | trees.len() as u64;
            let words = trees.iter().map(|tree| tree.0).chain(run.iter().map(|tag| tag.id));
            [lengths].into_iter().chain(words).for_each(|word| bytes.extend(word.to_le_bytes()));
        }
    }

    /// Takes `count` tags off the front of `bytes`.
    pub fn decode(tags: &mut Vec<Self>, count: usize, bytes: &mut &[u8]) -> Option<()> {
        let mut word = || Some(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?));
        while tags.len() < count {
            let lengths = word()?;
            let trees = match lengths as u32 {
                1 => Trees::One(Tree(word()?)),
                trees => Trees::of((0..trees).map(|_| word().map(Tree)).collect::<Option<_>>()?),
            };
            for _ in 0..lengths >> 32 {
                tags.push(Self { trees: trees.clone(), id: word()? });
            }
        }
        (tags.len() == count).then_some(())
    }
}

thread_local! {
    /// The tracker of the executor whose turn it is.
    static ON_DUTY: RefCell<Option<Rc<Tracker>>> = const { RefCell::new(None) };
}

pub(crate) struct Tracker {
    post: Arc<Post>,
    accounts: RefCell<Accounts>,
    /// The executor's steps, and the one that is running.
    suspects: RefCell<Vec<Arc<Suspect>>>,
    running: Cell<usize>,
}

struct Accounts {
    /// The trees that are being worked for, and the XOR of the ids made and used up for them.
    current: Tag,
    ids: SmallRng,
    /// What each ledger has yet to hear.
    owed: Vec<Vec<(Tree, u64)>>,
    /// These wait for the end of the turn, so that a complaint with a better cause comes first.
    afterthoughts: Vec<(Tree, Arc<Complaint>)>,
}

impl Accounts {
    #[inline(always)]
    fn owe(&mut self, tree: Tree, xor: u64) {
        let owed = &mut self.owed[tree.ledger()];
        match owed.last_mut() {
            Some((last, sum)) if *last == tree => *sum ^= xor,
            _ => owed.push((tree, xor)),
        }
    }
}

/// Goes back to the earlier trees when it is dropped, even by a panic.
pub(crate) struct Within<'a> {
    tracker: &'a Tracker,
    earlier: Tag,
}

impl Within<'_> {
    /// Notes that these tuples are done.
    #[inline]
    pub fn ack(&self, tags: &[Tag]) {
        self.tracker.accounts.borrow_mut().current.id ^=
            tags.iter().fold(0, |xor, tag| xor ^ tag.id);
    }
}

impl Drop for Within<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let accounts = &mut *self.tracker.accounts.borrow_mut();
        let Tag { trees, id } = mem::replace(&mut accounts.current, mem::take(&mut self.earlier));
        trees.as_slice().iter().for_each(|&tree| accounts.owe(tree, id));
    }
}

impl Tracker {
    pub fn new(ledgers: Ledgers) -> Self {
        let accounts = Accounts {
            current: Tag::default(),
            ids: SmallRng::seed_from_u64(rand::random()),
            owed: vec![Vec::new(); ledgers.len()],
            afterthoughts: Vec::new(),
        };
        Self {
            post: Arc::new(Post::new(ledgers)),
            accounts: accounts.into(),
            suspects: RefCell::default(),
            running: Cell::new(0),
        }
    }

    /// Adds a step, and returns its number for `run_step`.
    pub fn enrol(&self, component: Arc<str>, executor: usize, retries: Retries) -> usize {
        let mut suspects = self.suspects.borrow_mut();
        suspects.push(Arc::new(Suspect { component, executor, retries, post: self.post.clone() }));
        suspects.len() - 1
    }

    /// Notes which step is running, and returns the one that was.
    #[inline(always)]
    pub fn run_step(&self, step: usize) -> usize {
        self.running.replace(step)
    }

    /// Lets anchors find this tracker during `turn`, and then sends all that is owed.
    pub fn on_duty<R>(self: &Rc<Self>, turn: impl FnOnce() -> R) -> R {
        ON_DUTY.set(Some(self.clone()));
        let result = turn();
        ON_DUTY.set(None);
        self.pay();
        result
    }

    /// Sends what is owed to the ledgers as they were, and from now on to these.
    pub fn redirect(&self, ledgers: Ledgers) {
        self.pay();
        self.post.redirect(ledgers);
    }

    fn pay(&self) {
        let accounts = &mut *self.accounts.borrow_mut();
        accounts
            .afterthoughts
            .drain(..)
            .for_each(|(tree, complaint)| complaint.send(&self.post, tree));
        for (ledger, owed) in accounts.owed.iter_mut().enumerate() {
            if !owed.is_empty() {
                let next = Vec::with_capacity(owed.len());
                self.post.send(ledger, Contents::Xors(mem::replace(owed, next)));
            }
        }
    }

    /// The tracker whose executor is running on this thread.
    pub(super) fn find() -> Option<Rc<Self>> {
        ON_DUTY.try_with(|tracker| tracker.borrow().clone()).ok().flatten()
    }

    /// Works for the trees of `tag`, so that what is emitted joins them.
    #[inline(always)]
    pub fn enter(&self, tag: &Tag) -> Within<'_> {
        self.enter_trees(tag.trees.clone(), 0)
    }

    #[inline]
    pub(super) fn enter_trees(&self, trees: Trees, id: u64) -> Within<'_> {
        let earlier = mem::replace(&mut self.accounts.borrow_mut().current, Tag { trees, id });
        Within { tracker: self, earlier }
    }

    /// Whether it is of the same run as `step`.
    pub(super) fn serves(&self, step: &Suspect) -> bool {
        self.post.is_like(&step.post)
    }

    pub fn has_trees(&self) -> bool {
        self.accounts.borrow().current.trees != Trees::None
    }

    pub(super) fn works_for(&self, trees: &Trees) -> bool {
        self.accounts.borrow().current.trees == *trees
    }

    #[inline(always)]
    pub(super) fn new_id(&self) -> u64 {
        self.accounts.borrow_mut().ids.next_u64()
    }

    /// Adds a member to the current trees. They are not complete until it is done.
    #[inline(always)]
    pub fn tag(&self) -> Tag {
        let Accounts { current, ids, .. } = &mut *self.accounts.borrow_mut();
        let id = ids.next_u64();
        current.id ^= id;
        Tag { trees: current.trees.clone(), id }
    }

    pub(super) fn owe(&self, tree: Tree, xor: u64) {
        self.accounts.borrow_mut().owe(tree, xor);
    }

    pub(super) fn complain_later(&self, tree: Tree, complaint: Arc<Complaint>) {
        self.accounts.borrow_mut().afterthoughts.push((tree, complaint));
    }

    pub(super) fn suspect(&self) -> Arc<Suspect> {
        self.suspects.borrow()[self.running.get()].clone()
    }

    /// Fails the current trees.
    pub fn fail(&self, failure: Failure) {
        let complaint = Complaint::new(&self.suspect(), failure);
        // A member that is never done keeps them from completing, whatever note comes first.
        self.tag().trees.as_slice().iter().for_each(|&tree| complaint.send(&self.post, tree));
    }
}

/// Stands in front of an edge, and gives each tuple its tag.
pub(crate) struct Tagging<T: Tuple + ?Sized> {
    pub edge: Outlet<T>,
    pub tracker: Rc<Tracker>,
}

impl<T: Tuple + ?Sized> Callee<T> for Tagging<T> {
    fn push(&mut self, tuple: &T) {
        self.edge.tags.push(self.tracker.tag());
        self.edge.push(tuple);
    }

    fn take(&mut self, staged: &mut T::Batch) -> Quota {
        self.edge.tags.push(self.tracker.tag());
        self.edge.push_owned(staged.take_only());
        Quota::NONE
    }

    fn signal(&mut self, signal: Signal) {
        self.edge.signal(signal);
    }

    fn relink(&mut self, targets: &mut NewTargets) -> bool {
        self.edge.relink(targets);
        true
    }
}
