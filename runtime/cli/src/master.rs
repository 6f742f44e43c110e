//! `koel-master`.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use koel_balancer::Method;
use koel_master::Settings;
use koel_mesh::{Retention, Rule, Rules, Shape};
use koel_protocol::MASTER_PORT;

use crate::settings::{self, address, host, size, time};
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
    /// How many super nodes of the mesh each sends to
    #[arg(long, value_name = "K", default_value_t = Shape::default().k, value_parser = count(2..=64))]
    mesh_k: usize,
    /// The most brokers in a group
    #[arg(long, value_name = "N", default_value_t = Shape::default().group, value_parser = count(1..=1024))]
    mesh_group_size: usize,
    /// The most children of a broker
    #[arg(long, value_name = "N", default_value_t = Shape::default().fan_out, value_parser = count(1..=64))]
    mesh_fan_out: usize,
    /// A rule of the gateways, such as "east export drones.>". Commas part several
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    mesh_rule: Vec<Rule>,
    /// How long the events of durable topics are kept
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = time::<1, 315_576_000>)]
    retention: Duration,
    /// How much of each durable topic is kept
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size::<{ 64 << 10 }>)]
    retention_size: u64,
}

fn count(range: RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

impl From<Args> for Settings {
    fn from(args: Args) -> Self {
        Self {
            data: args.data,
            listen: args.listen,
            advertise: args.advertise,
            http: args.http,
            worker_timeout: args.worker_timeout,
            certificate_lifetime: args.certificate_lifetime,
            placer: Arc::new(args.balancer),
            shape: Shape {
                k: args.mesh_k,
                group: args.mesh_group_size,
                fan_out: args.mesh_fan_out,
            },
            rules: Rules(args.mesh_rule),
            retention: Retention { time: args.retention, bytes: args.retention_size },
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
