//! `koel sub`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use koel_mesh::{Client, Contents, Delivery, Error, Excerpt, Start, Subscription, write_json};

use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// A topic in which * stands for one part and a last > for the rest. Quote it for the shell
    pattern: String,
    /// Only the events for which this is true, such as "altitude > 100 AND status IN ('late', 'lost')"
    #[arg(long = "where", value_name = "FILTER", allow_hyphen_values = true)]
    filter: Option<String>,
    /// End after so many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// The worker whose broker to use [default: any]
    #[arg(long, value_name = "WORKER")]
    via: Option<String>,
    /// Print each as {"topic": ..., "event": ...}
    #[arg(long)]
    with_topic: bool,
    /// Subscribe durably, and start here
    #[arg(long)]
    from: Option<From>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum From {
    Earliest,
    Now,
}

impl Args {
    pub fn run(self, profile: &Path) -> Result<()> {
        let subscription = Subscription::new(&self.pattern, self.filter.as_deref())?;
        let client = Client::connect(profile, self.via.as_deref())?;
        let Some(from) = self.from else {
            let mut subscriber = client.subscribe(subscription)?;
            return self.print(|| subscriber.receive());
        };
        let start = if matches!(from, From::Now) { Start::Now } else { Start::Earliest };
        let mut follower =
            client.follow(subscription.clone(), client.cursors(subscription.pattern(), start)?);
        self.print(|| {
            loop {
                let Excerpt { topic, offsets, contents } = follower.receive()?;
                match contents {
                    Contents::Events(batch) => return Ok(Delivery::Events(topic, batch)),
                    Contents::Expired => {
                        return Ok(Delivery::Gap(Error::Expired(topic, offsets).to_string()));
                    }
                    Contents::Withheld => {}
                }
            }
        })
    }

    fn print(&self, mut receive: impl FnMut() -> Result<Delivery, Error>) -> Result<()> {
        text::say("subscribed");
        let (mut left, mut lines, mut is_whole) =
            (self.count.unwrap_or(u64::MAX), Vec::new(), true);
        let mut warn = |why: String| {
            is_whole = false;
            text::say(format_args!("warning: {why}"));
        };
        while left > 0 {
            let (topic, batch) = match receive()? {
                Delivery::Events(topic, batch) => (topic, batch),
                Delivery::Gap(why) => {
                    warn(format!("events may be missing here: {why}"));
                    continue;
                }
            };
            let (head, tail) = match self.with_topic {
                true => {
                    (format!(r#"{{"topic":{},"event":"#, serde_json::to_string(&topic)?), "}\n")
                }
                false => (String::new(), "\n"),
            };
            for event in batch.iter().take(left.try_into().unwrap_or(usize::MAX)) {
                let start = lines.len();
                lines.extend(head.as_bytes());
                match write_json(event, &mut lines) {
                    Ok(()) => lines.extend(tail.as_bytes()),
                    Err(error) => {
                        lines.truncate(start);
                        warn(format!("an event of `{topic}` cannot be shown as JSON: {error}"));
                    }
                }
                left -= 1;
            }
            io::stdout().write_all(&lines)?;
            lines.clear();
        }
        ensure!(is_whole, "the output may lack events: see the warnings");
        Ok(())
    }
}
