//! Koel's end of the mesh rows, through the public client. The address is a worker's name.

use koel::mesh::{Client, Delivery, Subscription, decode};
use koel::{Result, anyhow, bail};
use koel_workloads::events::{Part, TOPIC};
use serde_bytes::Bytes;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let part = Part::from_env().ok_or(anyhow!("the arguments give no part"))?;
    let client = Client::connect(std::env::var("KOEL_PROFILE")?, Some(&part.address))?;
    if !part.subscribes {
        let mut publisher = client.publisher(TOPIC)?;
        part.publish(|event| {
            event
                .into_iter()
                .for_each(|it| publisher.publish(Bytes::new(it)).expect("cannot publish"))
        });
        return Ok(publisher.flush()?);
    }
    let (mut subscriber, mut tally) =
        (client.subscribe(Subscription::new(TOPIC, None)?)?, part.tally());
    loop {
        let Delivery::Events(_, events) = subscriber.receive()? else { bail!("there was a gap") };
        for event in events.iter() {
            if !tally.take(decode(event)?) {
                return Ok(());
            }
        }
    }
}
