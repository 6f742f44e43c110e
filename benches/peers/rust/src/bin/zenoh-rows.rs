//! Zenoh's ends of the mesh rows, and with `router LISTEN [CONNECT]` its routers. All use plain TCP.

use std::sync::mpsc;
use std::{env, thread};

use koel_workloads::events::{Part, TOPIC};
use zenoh::qos::CongestionControl;
use zenoh::{Config, Result, Session, Wait};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn open(mode: &str, listen: Option<&String>, connect: Option<&String>) -> Result<Session> {
    let [listen, connect] =
        [listen, connect].map(|it| Vec::from_iter(it.map(|address| format!("tcp/{address}"))));
    let settings = format!(
        "{{mode: {mode:?}, listen: {{endpoints: {listen:?}}}, connect: {{endpoints: {connect:?}}},
          scouting: {{multicast: {{enabled: false}}}}, timestamping: {{enabled: false}}}}"
    );
    zenoh::open(Config::from_json5(&settings)?).wait()
}

fn main() -> Result<()> {
    let Some(part) = Part::from_env() else {
        let arguments = Vec::from_iter(env::args());
        let _router = open("router", arguments.get(2), arguments.get(3))?;
        eprintln!("Server is ready");
        loop {
            thread::park();
        }
    };
    let session = open("client", None, Some(&part.address))?;
    if part.subscribes {
        let ((done, finished), mut tally) = (mpsc::channel(), part.tally());
        let take = move |sample: zenoh::sample::Sample| {
            if !tally.take(&sample.payload().to_bytes()) {
                let _ = done.send(());
            }
        };
        let _subscriber = session.declare_subscriber(TOPIC).callback_mut(take).wait()?;
        finished.recv()?;
    } else {
        let publisher =
            session.declare_publisher(TOPIC).congestion_control(CongestionControl::Block).wait()?;
        thread::sleep(std::time::Duration::from_millis(200));
        part.publish(|event| {
            event
                .into_iter()
                .for_each(|it| publisher.put(it.to_vec()).wait().expect("cannot publish"))
        });
        // Closing would drop what is still on its way.
        thread::sleep(std::time::Duration::MAX);
    }
    session.close().wait()
}
