//! Pub/sub for programs that are not topologies. A topology uses [`Stream::publish`](crate::Stream::publish)
//! and [`Topology::subscribe`](crate::Topology::subscribe).
//!
//! ```no_run
//! use koel::mesh::{Client, Delivery, Subscription, decode};
//!
//! let client = Client::connect("admin.toml", None)?;
//! let mut subscriber = client.subscribe(Subscription::new("numbers.>", Some("$ > 10"))?)?;
//! let mut publisher = client.publisher("numbers.odd")?;
//! publisher.publish(&11)?;
//! publisher.flush()?;
//! if let Delivery::Events(topic, events) = subscriber.receive()? {
//!     for event in events.iter() {
//!         println!("{topic}: {}", decode::<u32>(event)?);
//!     }
//! }
//! # Ok::<(), koel::Error>(())
//! ```

pub(crate) mod publish;
mod spouts;
pub(crate) mod subscribe;

pub use koel_mesh::{
    Batch, Client, Contents, Cursors, Delivery, DurablePublisher, Error, Excerpt, Follower, Json,
    Pattern, Publisher, Receiver, Start, Subscriber, Subscription, SyntaxError, Topic, decode,
    write_json,
};
pub use subscribe::Event;

/// A rule or a limit will not have changed by the next try.
fn judged(error: Error) -> crate::Error {
    match error {
        Error::Refused(_) | Error::Syntax(_) | Error::Expired(..) => crate::permanent(error),
        _ => error.into(),
    }
}
