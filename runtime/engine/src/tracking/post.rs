//! What ledgers are told, and the way to each of them, in this runner or another.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, unbounded};
use serde::{Deserialize, Serialize};

use super::Tree;
use crate::edge::End;
use crate::executor::Bell;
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

/// The way to a ledger in this runner.
#[derive(Clone)]
pub(crate) struct Letterbox(Sender<Note>, Arc<Bell>);

impl Letterbox {
    /// A letterbox for the executor that `bell` wakes, and its notes.
    pub fn new(bell: Arc<Bell>) -> (Self, Receiver<Note>) {
        // The bound on pending messages bounds these, and a note that waited could stall the spout.
        let (sender, notes) = unbounded();
        (Self(sender, bell), notes)
    }

    pub fn receive(&self, note: Note) {
        // If the spout has closed, the run is over.
        let _ = self.0.send(note);
        self.1.ring();
    }
}

/// The way to each ledger of a run, by its number.
#[derive(Default)]
pub(crate) struct Post(pub Vec<End<Letterbox>>);

impl Post {
    pub(super) fn send(&self, ledger: usize, contents: Contents) {
        match &self.0[ledger] {
            End::Here(letterbox) => letterbox.receive(Note(contents)),
            End::Away { team, runner, .. } => {
                Subject::Note { ledger }.send_value(&**team, *runner, &Note(contents))
            }
        }
    }
}
