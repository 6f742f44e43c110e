//! The broker actor. It feeds the state machine, and hands what that says to the channels' tasks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Handler, SpawnHandle};
use koel_link::{Connection, Endpoint};
use koel_protocol::{Holder, HolderId, Name, Refusal, Role};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinHandle;

use super::channels;
use crate::routing::{ClientId, Output, Switch};
use crate::wire::{Message, ToClient};
use crate::{BrokerId, Charter, Member};

const TICK: Duration = Duration::from_millis(100);
/// How long a link is kept that is no longer needed.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Broker {
    pub switch: Switch,
    id: BrokerId,
    started: Instant,
    /// A broker inside one process has none.
    endpoint: Option<Endpoint>,
    holders: Arc<BTreeMap<HolderId, (Name, Role)>>,
    connections: Vec<Connection>,
    /// Each link has the number of its channel, so that one which was replaced is not heard.
    pub links: HashMap<BrokerId, (u64, UnboundedSender<Message>)>,
    pub clients: HashMap<ClientId, UnboundedSender<ToClient>>,
    pub channels: u64,
    /// For each neighbour that this one calls, its address and the task that does so.
    dialling: HashMap<BrokerId, (String, JoinHandle<()>)>,
    farewell: SpawnHandle,
}

impl Broker {
    pub fn new(id: BrokerId, endpoint: Option<Endpoint>) -> Self {
        let (holders, connections, links, clients, channels, dialling, farewell) =
            Default::default();
        let (switch, started) = (Switch::new(id), Instant::now());
        Self {
            switch,
            id,
            started,
            endpoint,
            holders,
            connections,
            links,
            clients,
            channels,
            dialling,
            farewell,
        }
    }

    pub fn obey(&mut self, Charter { layout, holders }: Charter) {
        self.holders = holders;
        for connection in &self.connections {
            if let Err(why) = self.name_of(connection.peer) {
                connection.shut_out(why);
            }
        }
        self.switch.adopt(layout, 0);
    }

    fn name_of(&self, Holder { role, id }: Holder) -> Result<Name, Refusal> {
        let known = self.holders.get(&id).filter(|(_, its_role)| *its_role == role);
        let unknown =
            || Refusal::Denied("the certificate is revoked, or has no place in the mesh".into());
        known.map(|(name, _)| name.clone()).ok_or_else(unknown)
    }

    /// Lets a connection in, and remembers it so that a revocation can close it.
    pub fn admit(&mut self, connection: Connection) -> Result<Name, Refusal> {
        let name = self.name_of(connection.peer)?;
        self.connections.retain(Connection::is_open);
        self.connections.push(connection);
        Ok(name)
    }

    /// Ends the link on this channel, or on any.
    pub fn unlink(&mut self, peer: BrokerId, channel: Option<u64>) {
        if self.links.get(&peer).is_some_and(|(number, _)| channel.is_none_or(|it| it == *number)) {
            self.links.remove(&peer);
            self.switch.link_down(peer);
        }
    }

    /// Of two neighbours, the one with the lower number calls.
    fn dial(&mut self, neighbours: Vec<Member>, context: &mut Context<Self>) {
        let has_moved = |id: &BrokerId, at: &String| {
            neighbours.iter().any(|it| it.id == *id && it.address != *at)
        };
        for (peer, (_, task)) in
            Vec::from_iter(self.dialling.extract_if(|id, (at, _)| has_moved(id, at)))
        {
            task.abort();
            self.unlink(peer, None);
        }
        // One that is no neighbour any more has yet to get the last message.
        let wanted = BTreeSet::from_iter(neighbours.iter().map(|it| it.id));
        context.cancel_future(self.farewell);
        self.farewell = context.run_later(FAREWELL, move |broker, _| {
            for (peer, (_, task)) in
                Vec::from_iter(broker.dialling.extract_if(|id, _| !wanted.contains(id)))
            {
                task.abort();
                broker.unlink(peer, None);
            }
        });
        let Some(endpoint) = &self.endpoint else { return };
        for member in neighbours.into_iter().filter(|it| it.id > self.id) {
            self.dialling.entry(member.id).or_insert_with(|| {
                (
                    member.address.clone(),
                    actix::spawn(channels::dial(context.address(), endpoint.clone(), member)),
                )
            });
        }
    }

    fn step<T>(&mut self, context: &mut Context<Self>, step: impl FnOnce(&mut Self) -> T) -> T {
        self.switch.at(self.started.elapsed());
        let result = step(self);
        // A channel whose task has ended is about to be reported.
        while let Some(output) = self.switch.poll() {
            match output {
                Output::Peer(peer, message) => {
                    if let Some((_, link)) = self.links.get(&peer) {
                        let _ = link.send(message);
                    }
                }
                Output::Client(client, message) => {
                    let is_last = matches!(message, ToClient::TooSlow | ToClient::Dismissed(_));
                    if self.clients.get(&client).is_some_and(|it| it.send(message).is_ok())
                        && is_last
                    {
                        self.clients.remove(&client);
                    }
                }
                Output::Neighbours(neighbours) => self.dial(neighbours, context),
            }
        }
        result
    }
}

impl Actor for Broker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(TICK, |broker, context| broker.step(context, |it| it.switch.tick()));
    }
}

/// Something to do with the broker's state.
struct Errand<F>(F);

impl<T: 'static, F: FnOnce(&mut Broker) -> T> actix::Message for Errand<F> {
    type Result = T;
}

impl<T: 'static, F: FnOnce(&mut Broker) -> T> Handler<Errand<F>> for Broker {
    type Result = actix::MessageResult<Errand<F>>;

    fn handle(&mut self, Errand(errand): Errand<F>, context: &mut Context<Self>) -> Self::Result {
        actix::MessageResult(self.step(context, errand))
    }
}

/// Has the broker run `errand`. The publishers' windows bound how many such can wait.
pub fn tell(broker: &Addr<Broker>, errand: impl FnOnce(&mut Broker) + Send + 'static) {
    broker.do_send(Errand(errand));
}

/// The same, with an answer.
pub async fn ask<T: Send + 'static>(
    broker: &Addr<Broker>,
    errand: impl FnOnce(&mut Broker) -> T + Send + 'static,
) -> Result<T, Refusal> {
    broker.send(Errand(errand)).await.map_err(|_| Refusal::Later("the broker is stopping".into()))
}
