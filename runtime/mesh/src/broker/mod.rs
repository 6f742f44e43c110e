//! A broker on a thread of its own: a worker's, or the one that topologies in a process share.

mod actor;
mod channels;

use std::convert::Infallible;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr};
use koel_link::{Client, Endpoint, holder_in};
use koel_protocol::{Credentials, HolderId};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::actor::{Broker, ask, tell};
use self::channels::Caller;
use crate::duplex::Duplex;
use crate::thread::Thread;
use crate::{Call, Error, Layout, Member};

/// How long a silence shows that the master has gone.
const PATIENCE: Duration = Duration::from_secs(3);
const REPORT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(100);

/// How a worker's broker is set up.
pub struct Settings {
    /// The address to listen on.
    pub bind: IpAddr,
    /// The ports that it may use, if not any.
    pub ports: Option<RangeInclusive<u16>>,
    /// The host that others are to call.
    pub host: String,
    /// The master's addresses.
    pub master: Vec<String>,
    /// The worker's, as they are renewed.
    pub credentials: watch::Receiver<Credentials>,
}

/// A worker's broker. Dropping this stops it.
pub struct Running {
    /// Where it is called.
    pub address: String,
    _thread: Thread,
}

/// Starts a broker, which then takes its place from the master.
pub fn start(settings: Settings) -> Result<Running, Error> {
    let (thread, address) = Thread::start(move || {
        let Settings { bind, ports, host, master, credentials } = settings;
        let first = credentials.borrow().clone();
        let endpoint = Endpoint::listen((bind, 0).into(), &first, ports)?;
        let own = endpoint.address().zip(holder_in(&first));
        let (bound, holder) =
            own.ok_or(Error::Failed("the broker has no address or no name".into()))?;
        let (address, broker) = (
            format!("{host}:{}", bound.port()),
            Broker::new(holder.id, Some(endpoint.clone())).start(),
        );
        let master = Client::new(endpoint.clone(), master, PATIENCE);
        tokio::spawn(attend(broker.clone(), master, address.clone()));
        tokio::spawn(listen(broker, endpoint.clone(), credentials));
        Ok((address, Some(endpoint)))
    })?;
    Ok(Running { address, _thread: thread })
}

async fn listen(
    broker: Addr<Broker>,
    endpoint: Endpoint,
    mut credentials: watch::Receiver<Credentials>,
) {
    loop {
        tokio::select! {
            Some(incoming) = endpoint.accept() => drop(tokio::spawn(channels::accept(broker.clone(), incoming))),
            Ok(()) = credentials.changed() => {
                if let Err(error) = endpoint.renew(&credentials.borrow_and_update()) {
                    tracing::warn!("the broker keeps its old certificate: {error}");
                }
            }
            else => return,
        }
    }
}

/// While the master is out of reach the last layout stands. The worker says so, for both.
async fn attend(broker: Addr<Broker>, master: Client, address: String) {
    loop {
        let Err(error) = exchange(&broker, &master, Call::Attend(address.clone())).await;
        sleep(if error.is_passing() { PAUSE } else { 10 * PAUSE }).await;
    }
}

async fn exchange(
    broker: &Addr<Broker>,
    master: &Client,
    call: Call,
) -> Result<Infallible, koel_link::Error> {
    let ((), Duplex { mut reader, mut writer }) =
        Duplex::call(&master.connection().await?, &call).await?;
    loop {
        writer.say(&ask(broker, |it| it.switch.report()).await?).await?;
        if timeout(REPORT, reader.0.stirs()).await.is_ok() {
            let charter = reader.0.receive().await?;
            tell(broker, |it| it.obey(charter));
        }
    }
}

/// The one broker of a mesh inside a process.
pub(crate) struct Alone(Addr<Broker>, Arc<Caller>);

impl Alone {
    /// It must be called on a [`Thread`].
    pub fn start() -> Self {
        let (id, name) = (HolderId(0), "local".parse().expect("that is a name"));
        let member = Member { id, name, zone: None, address: String::new(), since: 1 };
        let mut broker = Broker::new(id, None);
        broker.switch.adopt(
            Arc::new(Layout { version: 1, groups: vec![vec![member]], ..Layout::default() }),
            0,
        );
        Self(broker.start(), Caller::new(None))
    }

    /// It must be called there too.
    pub fn channel(&self) -> Duplex {
        let [ours, theirs] = Duplex::pair();
        tokio::spawn(channels::serve(self.0.clone(), self.1.clone(), theirs));
        ours
    }
}
