//! The Nexmark benchmark without an engine: an online auction's events, nine queries over them,
//! and the right answers.
//!
//! Each source reads a [`Share`] of the events. [`Query`] defines the results, which are
//! [`Row`]s. Each sink adds its rows to a [`Digest`], and the sinks' digests sum to that of the
//! [`mod@reference`].
//!
//! ```
//! use koel_nexmark::{Digest, Event, Query, Row, Share, reference};
//!
//! let sinks = (0..3).map(|source| {
//!     let mut digest = Digest::default();
//!     for bid in Share::new(1000, source, 3).filter_map(Event::into_bid) {
//!         bid.in_euros().add_to(&mut digest);
//!     }
//!     digest
//! });
//! assert_eq!(sinks.sum::<Digest>(), reference::digest(Query::Currency, 1000));
//! ```
//!
//! Times and lengths of time are in milliseconds, times since 1970. Prices are in cents.

mod event;
mod generator;
mod logic;
mod query;
pub mod reference;
mod row;

pub use compact_str::CompactString;
pub use event::{Auction, Bid, Event, Person};
pub use generator::{BASE_TIME, EVENTS_PER_SECOND, MAX_DISORDER, Share, event};
pub use koel_workloads::Digest;
pub use logic::{Mean, RecentPrices};
pub use query::{Query, RECENT_SALES, SLIDE, WINDOW};
pub use row::{
    CategoryPrice, HighestBid, HotItem, LocalItem, NewSeller, Row, SelectedBid, SellerPrice,
};
