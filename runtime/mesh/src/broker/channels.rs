//! The tasks that carry frames between the broker actor and its neighbours and clients.

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use koel_link::{Connection, Endpoint, Error, Incoming};
use koel_protocol::{Holder, Name, Refusal, Role};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;

use super::actor::{Broker, ask, tell};
use crate::duplex::{Carrier, Duplex};
use crate::wire::Hello;
use crate::{BrokerId, MAX_PUBLISHERS, MAX_SUBSCRIPTIONS, Member};

/// How long a silence shows that a neighbour has gone.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(50);
/// How often a certificate is looked for. One that is new may come before the master's word of it.
const LOOKS: u32 = 20;

/// One client, or one neighbour.
pub struct Caller {
    /// There is none inside a process.
    holder: Option<(Holder, Name)>,
    publishers: Semaphore,
    subscriptions: Semaphore,
}

impl Caller {
    pub fn new(holder: Option<(Holder, Name)>) -> Arc<Self> {
        let [publishers, subscriptions] = [MAX_PUBLISHERS, MAX_SUBSCRIPTIONS].map(Semaphore::new);
        Arc::new(Self { holder, publishers, subscriptions })
    }
}

pub async fn accept(broker: Addr<Broker>, incoming: Incoming) -> Option<()> {
    let mut name = None;
    let admit = async |connection: Connection| {
        let mut looks = 0;
        loop {
            let connection = connection.clone();
            match ask(&broker, |it| it.admit(connection)).await? {
                Err(_) if looks < LOOKS => looks += 1,
                admitted => return admitted.map(|it| name = Some(it)),
            }
            sleep(PAUSE).await;
        }
    };
    let connection = incoming.admit(admit).await?;
    let caller = Caller::new(Some((connection.peer, name?)));
    loop {
        tokio::spawn(serve(broker.clone(), caller.clone(), connection.accept().await.ok()?.into()));
    }
}

pub async fn serve(broker: Addr<Broker>, caller: Arc<Caller>, mut channel: Duplex) {
    let refusal = match carry(&broker, &caller, &mut channel).await {
        Err(Error::Refused(refusal)) => refusal,
        Err(Error::Malformed(why)) => Refusal::Denied(why),
        _ => return,
    };
    if let (Refusal::Denied(why), Some((holder, name))) = (&refusal, &caller.holder) {
        tracing::warn!("the broker has refused {} `{name}`: {why}", holder.role);
    }
    let _ = channel.writer.say(&Err::<(), _>(refusal)).await;
}

async fn carry(broker: &Addr<Broker>, caller: &Caller, channel: &mut Duplex) -> Result<(), Error> {
    let (hello, holder) =
        (channel.reader.0.receive().await?, caller.holder.as_ref().map(|it| it.0));
    let (room, limit, what) = match (&hello, holder) {
        (Hello::Link, Some(Holder { role: Role::Worker, id })) => {
            channel.writer.say(&Ok::<_, Refusal>(())).await?;
            link(broker, id, channel).await;
            return Ok(());
        }
        (Hello::Publish { .. }, Some(Holder { role: Role::ReadOnly, .. })) => {
            return Err(Refusal::Denied(
                "a certificate with the role `read-only` may not publish".into(),
            )
            .into());
        }
        (Hello::Publish { .. }, _) => (&caller.publishers, MAX_PUBLISHERS, "publishers"),
        _ => (&caller.subscriptions, MAX_SUBSCRIPTIONS, "subscriptions"),
    };
    let full = |_| Refusal::Invalid(format!("the client has its limit of {limit} {what}"));
    let _place = room.try_acquire().map_err(full)?;
    let name =
        caller.holder.clone().filter(|(it, _)| it.role != Role::Worker).map(|(_, name)| name);
    let (sender, outbox) = unbounded_channel();
    let open = move |it: &mut Broker| {
        it.channels += 1;
        it.switch.open(it.channels, name, hello)?;
        it.clients.insert(it.channels, sender);
        Ok::<_, Refusal>(it.channels)
    };
    let client = ask(broker, open).await??;
    if channel.writer.say(&Ok::<_, Refusal>(())).await.is_ok() {
        pump(channel, outbox, |message| tell(broker, move |it| it.switch.hear(client, message)))
            .await;
    }
    tell(broker, move |it| {
        it.clients.remove(&client);
        it.switch.close(client);
    });
    Ok(())
}

/// Carries frames both ways, until the channel or the outbox ends.
async fn pump<In: Carrier>(
    Duplex { reader, writer }: &mut Duplex,
    mut outbox: UnboundedReceiver<impl Carrier>,
    mut take: impl FnMut(In),
) {
    let reading = async {
        loop {
            match reader.receive().await {
                Ok(message) => take(message),
                Err(Error::Malformed(why)) => {
                    break tracing::warn!("the broker has closed a channel: {why}");
                }
                Err(_) => break,
            }
        }
    };
    let writing = async {
        while let Some(message) = outbox.recv().await
            && writer.send(message).await.is_ok()
        {}
    };
    tokio::select! {
        () = reading => {}
        () = writing => {}
    }
}

async fn link(broker: &Addr<Broker>, peer: BrokerId, channel: &mut Duplex) {
    let (sender, outbox) = unbounded_channel();
    let attach = move |it: &mut Broker| {
        it.unlink(peer, None);
        it.channels += 1;
        it.links.insert(peer, (it.channels, sender));
        it.switch.link_up(peer);
        it.channels
    };
    let Ok(number) = ask(broker, attach).await else { return };
    let take = |message| {
        tell(broker, move |it| {
            if it.links.get(&peer).is_some_and(|(current, _)| *current == number) {
                it.switch.receive(peer, message);
            }
        });
    };
    pump(channel, outbox, take).await;
    tell(broker, move |it| it.unlink(peer, Some(number)));
}

/// Keeps a link to a neighbour, for as long as it is not aborted.
pub async fn dial(
    broker: Addr<Broker>,
    endpoint: Endpoint,
    Member { id, name, address, .. }: Member,
) {
    let (address, holder, mut failing) = ([address], Holder { role: Role::Worker, id }, false);
    loop {
        let call = async {
            let connection = endpoint.connect(&address, holder, PATIENCE).await?;
            let mut channel = Duplex::from(connection.channel().await?);
            channel.ask::<()>(&Hello::Link).await.map(|()| channel)
        };
        match call.await {
            Ok(mut channel) => {
                failing = false;
                link(&broker, id, &mut channel).await;
            }
            Err(error) if !std::mem::replace(&mut failing, true) => {
                tracing::warn!("no link to the broker of `{name}`: {error}; trying on");
            }
            Err(_) => {}
        }
        sleep(PAUSE).await;
    }
}
