//! `koel-master`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use koel_balancer::Method;
use koel_master::Settings;
use koel_protocol::MASTER_PORT;

use crate::settings::{self, address, host, time};
use crate::{daemon, text};

/// The master of a Koel cluster. It keeps topologies and their checkpoints, and places them on workers.
#[derive(clap::Parser)]
#[command(name = "koel-master", version)]
pub(crate) struct Args {
    /// Where it keeps all that the cluster knows. Back this up
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The UDP address to listen on
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0", value_parser = address::<MASTER_PORT>)]
    listen: SocketAddr,
    /// The address that profiles are to call [default: the one it listens on, or this host's name]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = host)]
    advertise: Option<String>,
    /// A TCP address on which to answer /healthz
    #[arg(long, value_name = "ADDR", value_parser = address::<MASTER_PORT>)]
    http: Option<SocketAddr>,
    /// How long a worker may be silent before its executors go elsewhere
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = time::<1, 3600>)]
    worker_timeout: Duration,
    /// How executors are placed: cuckoo, paper or round-robin
    #[arg(long, value_name = "NAME", default_value_t)]
    balancer: Method,
    /// How long a certificate lasts. Each is renewed halfway
    #[arg(long, value_name = "TIME", default_value = "90days", value_parser = time::<4, 315_576_000>)]
    certificate_lifetime: Duration,
}

impl From<Args> for Settings {
    fn from(
        Args { data, listen, advertise, http, worker_timeout, certificate_lifetime, balancer }: Args,
    ) -> Self {
        Self {
            data,
            listen,
            advertise,
            http,
            worker_timeout,
            certificate_lifetime,
            placer: Arc::new(balancer),
        }
    }
}

/// Runs the master until it is told to stop.
pub fn main() -> Result<()> {
    let args: Args = settings::parse()?;
    daemon::log_to_stderr();
    let [token, profile] = ["join-token", "admin.toml"].map(|name| args.data.join(name));
    let ready = |address: &str| {
        let (token, profile) = (token.display(), profile.display());
        text::say(format_args!(
            "The master is listening at {address}.\n\
             To join a worker, copy {token} to its machine and run:\n  \
             koel-worker --data DIR --master {address} --token-file {token}\n\
             To submit a topology:\n  \
             koel --profile {profile} submit BINARY --name NAME"
        ));
    };
    koel_master::run(args.into(), ready, daemon::told_to_stop())
}
