//! `koel pub`.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use koel_mesh::{Client, DurablePublisher, Error, Json, MAX_EVENT, Publisher, Topic};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::text;

/// JSON can be several times the size of its event.
const MAX_LINE: u64 = 8 * MAX_EVENT as u64;
/// A durable publisher stores what it has when its input pauses this long, and this often.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const STORE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Parts with dots between, such as drones.position
    topic: String,
    /// The worker whose broker to use [default: any]
    #[arg(long, value_name = "WORKER")]
    via: Option<String>,
    /// Keep the events in the topic's log [default: if a durable subscriber has asked for the topic]
    #[arg(long)]
    durable: bool,
    /// Keep nothing, and reach only live subscribers
    #[arg(long, conflicts_with = "durable")]
    live: bool,
}

enum Way {
    Live(Publisher),
    Durable(DurablePublisher),
}

impl Way {
    fn flush(&mut self) -> Result<(), Error> {
        match self {
            Self::Live(publisher) => publisher.flush(),
            Self::Durable(publisher) => publisher.flush(),
        }
    }
}

impl Args {
    pub fn run(self, profile: &Path) -> Result<()> {
        let (topic, client) =
            (self.topic.parse::<Topic>()?, Client::connect(profile, self.via.as_deref())?);
        let is_durable = || self.durable || !self.live && client.is_wanted_durably(&topic);
        let mut way = match is_durable() {
            true => Way::Durable(client.durable_publisher(&self.topic).map_err(|error| match error {
                Error::Unreachable(why) if !self.durable => anyhow!("{why}\nDurable subscribers want this topic. `--live` publishes without them."),
                error => error.into(),
            })?),
            false => Way::Live(client.publisher(&self.topic)?),
        };
        let (mut input, mut line) =
            (BufReader::with_capacity(256 << 10, io::stdin().lock()), Vec::new());
        let (mut events, mut stored) = (0_u64, Instant::now());
        for number in 1_u64.. {
            let will_read = memchr::memchr(b'\n', input.buffer()).is_none();
            if will_read
                && matches!(way, Way::Durable(_))
                && (stored.elapsed() > STORE || is_pausing()?)
            {
                way.flush()?;
                stored = Instant::now();
            }
            line.clear();
            if (&mut input)
                .take(MAX_LINE + 1)
                .read_until(b'\n', &mut line)
                .context("cannot read standard input")?
                == 0
            {
                break;
            }
            if will_read && matches!(way, Way::Live(_)) && is_durable() {
                way.flush()?;
                way = Way::Durable(client.durable_publisher(&self.topic)?);
            }
            match publish(&mut way, &line) {
                Ok(was_event) => events += u64::from(was_event),
                Err(error) => {
                    way.flush()?;
                    return Err(anyhow!(
                        "line {number} {error}; the {events} events before it were published, and no more"
                    ));
                }
            }
        }
        way.flush()?;
        let how = if matches!(way, Way::Live(_)) { "live" } else { "durably" };
        text::say(format_args!("published {events} events {how}"));
        if matches!(&way, Way::Durable(publisher) if publisher.has_missed()) {
            text::say(format_args!("warning: they are stored, but {}", Error::Missed));
        }
        Ok(())
    }
}

fn is_pausing() -> Result<bool> {
    Ok(rustix::io::retry_on_intr(|| {
        poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&PAUSE))
    })? == 0)
}

/// Says whether the line had an event. An error is what to say of the line.
fn publish(way: &mut Way, line: &[u8]) -> Result<bool> {
    ensure!(line.len() as u64 <= MAX_LINE, "is longer than {MAX_LINE} bytes");
    let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end();
    let published = match way {
        _ if json.is_empty() => return Ok(false),
        Way::Live(publisher) => publisher.publish(&Json(json)),
        Way::Durable(publisher) => publisher.publish(&Json(json)),
    };
    published.map(|()| true).map_err(|error| {
        match (&error, serde_json::from_slice::<serde_json::Value>(json)) {
            (Error::Encoding(_), _) if json.contains(&0) => {
                anyhow!("is not JSON in UTF-8: it has zero bytes, as UTF-16 does")
            }
            (Error::Encoding(_), Err(cause)) => {
                anyhow!("is not JSON: {}", cause.to_string().replace("line 1 ", ""))
            }
            _ => anyhow!("was not published: {error}"),
        }
    })
}
