//! The worker's side of its talk with the master: heartbeats out, orders in.
//!
//! While the master is out of reach the last orders stand, so runners go on.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::Addr;
use anyhow::anyhow;
use koel_link::{Channel, Client, Endpoint, Error};
use koel_protocol::{Name, Refusal, Registration, Request};
use tokio::time::{sleep, timeout};

use crate::Site;
use crate::actor::{Obey, Worker};
use crate::identity::Identity;

/// How long a silence shows that the master has gone.
pub const PATIENCE: Duration = Duration::from_secs(3);
const HEARTBEAT: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(100);
/// How long it waits for its name, which a worker that has just died may still have.
const NAME_WAIT: Duration = Duration::from_secs(10);
/// How often it looks whether its certificate is due.
const RENEWAL: Duration = Duration::from_millis(500);

/// Returns only when the master will not have this worker, with the reason.
pub async fn attend(
    identity: Identity,
    endpoint: Endpoint,
    registration: Registration,
    site: Arc<Site>,
    worker: Addr<Worker>,
    ready: impl FnOnce(&Name),
) -> anyhow::Error {
    let master = Client::new(endpoint.clone(), site.settings.master.clone(), PATIENCE);
    tokio::spawn(keep_certified(identity, endpoint, site.clone()));
    let (mut ready, mut absent, mut put_off) = (Some(ready), false, None);
    loop {
        let error = match master.begin::<()>(&Request::Attend(registration.clone()), &[]).await {
            Ok(((), _, channel)) => {
                if let Some(ready) = ready.take() {
                    ready(&registration.name);
                } else {
                    tracing::info!("in touch with the master again");
                }
                (absent, put_off) = (false, None);
                let Err(error) = exchange(channel, &site, &worker).await;
                error
            }
            Err(error) => error,
        };
        let put_off_for = match error {
            Error::Refused(Refusal::Later(_)) => put_off.get_or_insert_with(Instant::now).elapsed(),
            _ => Duration::ZERO,
        };
        if put_off_for > NAME_WAIT
            || matches!(error, Error::ShutOut(_) | Error::Refused(Refusal::Denied(_)))
        {
            return anyhow!("the master has refused this worker: {error}");
        }
        if !std::mem::replace(&mut absent, true) {
            tracing::warn!("out of touch with the master: {error}; trying on");
        }
        sleep(if error.is_passing() { PAUSE } else { 10 * PAUSE }).await;
    }
}

async fn exchange(
    Channel { mut writer, mut reader }: Channel,
    site: &Site,
    worker: &Addr<Worker>,
) -> Result<Infallible, Error> {
    let mut news = site.board.subscribe();
    let beating = async {
        loop {
            let heartbeat = news.borrow_and_update().clone();
            writer.send(&heartbeat).await?;
            let _ = timeout(HEARTBEAT, news.changed()).await;
        }
    };
    let obeying = async {
        loop {
            worker.do_send(Obey(reader.receive().await?));
        }
    };
    tokio::select! {
        failed = beating => failed,
        failed = obeying => failed,
    }
}

async fn keep_certified(mut identity: Identity, endpoint: Endpoint, site: Arc<Site>) {
    let mut failing = false;
    loop {
        sleep(RENEWAL).await;
        let renewed = identity.renew(&site.master, &site.settings).await.and_then(|renewed| {
            if renewed {
                endpoint.renew(&identity.credentials)?;
                site.credentials.send_replace(identity.credentials.clone());
            }
            Ok(())
        });
        if let Some(error) = renewed.as_ref().err().filter(|_| !failing) {
            tracing::warn!("cannot renew the certificate: {error:#}; trying on");
        }
        failing = renewed.is_err();
    }
}
