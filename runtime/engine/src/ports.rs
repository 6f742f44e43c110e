//! Connects a component's outputs to the edges and joints that leave from them.

use std::any::Any;
use std::rc::Rc;

use crate::executor::Pace;
use crate::outlet::{Outlet, Target};
use crate::output::Output;
use crate::time::Roster;
use crate::tracking::{Roots, Tagging};
use crate::tuple::Tuple;

/// What one component's outputs lead to.
pub struct Ports {
    /// Each is a `Target<T>`, with its output's number.
    targets: Vec<(usize, Box<dyn Any>)>,
    next: usize,
    pace: Rc<Pace>,
    of_spout: bool,
    /// A tracked spout's messages.
    pub(crate) roots: Option<Roots>,
    /// What each output of a spout that event time depends on starts with.
    pub(crate) roster: Option<Roster>,
}

impl Ports {
    pub(crate) fn new(
        targets: Vec<(usize, Box<dyn Any>)>,
        pace: Rc<Pace>,
        of_spout: bool,
        roots: Option<Roots>,
    ) -> Self {
        Self { targets, next: 0, pace, of_spout, roots, roster: None }
    }

    pub(crate) fn next_output<T: Tuple + ?Sized>(&mut self) -> Output<T> {
        self.next += 1;
        self.output(self.next - 1)
    }

    pub(crate) fn output<T: Tuple + ?Sized>(&mut self, port: usize) -> Output<T> {
        let targets = self.targets.extract_if(.., |(from, _)| *from == port).map(|(_, target)| {
            let target = target.downcast().expect("both ends of an edge have one tuple type");
            match (*target, self.pace.tracker.clone()) {
                (edge @ Target::Edge(_), Some(tracker)) => {
                    Target::Call(Box::new(Tagging { edge: Outlet::to_all(vec![edge]), tracker }))
                }
                (target, _) => target,
            }
        });
        let mut outlet = Outlet::to_all(targets.collect());
        if let Some(roots) = &mut self.roots {
            outlet = Outlet::to_all(vec![Target::Call(roots.guard(outlet))]);
        }
        Output::new(outlet, self.pace.clone(), self.of_spout, self.roster.clone())
    }
}
