//! A publisher, as its broker sees it.

use std::collections::VecDeque;

use crate::{Parcel, Party, Topic};

/// The cost of what a publisher may have under way. One parcel may overdraw it.
pub const WINDOW: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Open,
    Reached,
    Failed,
}

/// It keeps each parcel until that has reached everyone, and sends it again in each new epoch.
pub struct Outlet {
    pub topic: Topic,
    pub party: Party,
    pub since: u64,
    flight: VecDeque<(Parcel, Fate)>,
    /// How many have left `flight`, and the cost of the rest.
    accepted: u64,
    cost: usize,
    /// How many of `flight` have been sent, if they had to be.
    sent: usize,
}

impl Outlet {
    pub fn new(topic: Topic, party: Party, since: u64) -> Self {
        Self { topic, party, since, flight: VecDeque::new(), accepted: 0, cost: 0, sent: 0 }
    }

    /// Says whether the publisher has kept to the protocol.
    pub fn take(&mut self, parcel: Parcel) -> bool {
        let is_sound = self.cost < WINDOW && parcel.topic == self.topic && parcel.batch.is_sound();
        self.cost += parcel.batch.cost();
        self.flight.push_back((parcel, Fate::Open));
        is_sound
    }

    /// The next parcel to route, and its number.
    pub fn next(&mut self) -> Option<(u64, Parcel)> {
        while let Some((parcel, fate)) = self.flight.get(self.sent) {
            self.sent += 1;
            if *fate != Fate::Reached {
                return Some((
                    self.accepted + self.sent as u64 - 1,
                    Parcel { since: self.since, ..parcel.clone() },
                ));
            }
        }
        None
    }

    pub fn ended(&mut self, number: u64, reached: bool) {
        let at = number.checked_sub(self.accepted).and_then(|at| self.flight.get_mut(at as usize));
        at.into_iter()
            .for_each(|(_, fate)| *fate = if reached { Fate::Reached } else { Fate::Failed });
    }

    /// In a new epoch. It `is_in_doubt` if what was answered in the last may not have reached everyone.
    pub fn start_over(&mut self, is_in_doubt: bool) {
        self.sent = 0;
        for (_, fate) in
            self.flight.iter_mut().filter(|(_, fate)| is_in_doubt || *fate != Fate::Reached)
        {
            *fate = Fate::Open;
        }
        if let Some((first, _)) =
            self.flight.front().filter(|(first, _)| is_in_doubt && first.kept.is_some())
        {
            self.since = first.from();
        }
    }

    /// Lets go of the first parcels that have reached everyone or, if it is to `give_up`, failed.
    /// Returns how many, and the notice of their loss.
    pub fn settle(&mut self, give_up: bool) -> (u32, Option<Parcel>) {
        let (mut parcels, mut loss) = (0, None);
        let is_over = |(_, fate): &mut (Parcel, Fate)| {
            *fate == Fate::Reached || give_up && *fate == Fate::Failed
        };
        while let Some((parcel, fate)) = self.flight.pop_front_if(is_over) {
            (parcels, self.cost) = (parcels + 1, self.cost - parcel.batch.cost());
            (self.accepted, self.sent) = (self.accepted + 1, self.sent.saturating_sub(1));
            if fate == Fate::Failed {
                (self.since, loss) = (parcel.to, Some(parcel.loss()));
            }
        }
        (parcels, loss)
    }
}
