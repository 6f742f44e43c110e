//! `koel-worker`.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use koel_link::with_port;
use koel_protocol::{MASTER_PORT, Name};
use koel_worker::Settings;

use crate::daemon;
use crate::settings::{self, address, host, ports, size};

/// A worker of a Koel cluster. It runs the topologies that the master gives it.
#[derive(clap::Parser)]
#[command(name = "koel-worker", version)]
pub(crate) struct Args {
    /// Where it keeps its certificate, binaries and logs. Nothing there needs a backup
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The master's host and port. Commas part several addresses of it
    #[arg(long, value_name = "ADDR", required = true, value_delimiter = ',', value_parser = host)]
    master: Vec<String>,
    /// The master's join token. It is needed until the worker has a certificate
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Its name [default: the host's name and four digits, kept in DIR]
    #[arg(long)]
    name: Option<Name>,
    /// Where its machine is, such as a rack or a site
    #[arg(long)]
    zone: Option<Name>,
    /// What components may require of it, such as gpu. Commas part several
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    label: Vec<Name>,
    /// Be a broker of the mesh, and take no executors
    #[arg(long)]
    broker_only: bool,
    /// The UDP address to listen on [default: a free port on the address that reaches the master]
    #[arg(long, value_name = "ADDR", value_parser = address::<0>)]
    listen: Option<SocketAddr>,
    /// The address at which others reach it and its runners, if that is another
    #[arg(long, value_name = "HOST[:PORT]", value_parser = host)]
    advertise: Option<String>,
    /// The UDP ports that it, its broker and its runners may use. Each takes one
    #[arg(long, value_name = "FROM-TO", value_parser = ports)]
    ports: Option<RangeInclusive<u16>>,
    /// The cores that it has [default: all that its cgroup and affinity allow]
    #[arg(long, value_name = "N", value_parser = cores)]
    cores: Option<f64>,
    /// The memory that it has [default: all that its cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = size::<{ 16 << 20 }>)]
    memory: Option<u64>,
    /// What its disk can move in a second
    #[arg(long, value_name = "SIZE", default_value = "500MB", value_parser = size::<1>)]
    disk_bandwidth: u64,
    /// What its network can move in a second [default: the speed of its fastest interface, or 1250MB]
    #[arg(long, value_name = "SIZE", value_parser = size::<1>)]
    network_bandwidth: Option<u64>,
    /// How much log it keeps for each topology
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size::<{ 256 << 10 }>)]
    log_limit: u64,
}

fn cores(text: &str) -> Result<f64> {
    let cores = text.parse()?;
    ensure!((0.01..=4096.0).contains(&cores), "it must be from 0.01 to 4096");
    Ok(cores)
}

impl From<Args> for Settings {
    fn from(args: Args) -> Self {
        Self {
            data: args.data,
            master: args.master.iter().map(|host| with_port(host, MASTER_PORT)).collect(),
            token_file: args.token_file,
            name: args.name,
            zone: args.zone,
            labels: args.label,
            broker_only: args.broker_only,
            listen: args.listen,
            advertise: args.advertise,
            ports: args.ports,
            cores: args.cores,
            memory: args.memory,
            disk_bandwidth: args.disk_bandwidth,
            network_bandwidth: args.network_bandwidth,
            log_limit: args.log_limit,
        }
    }
}

/// Runs the worker until it is told to stop.
pub fn main() -> Result<()> {
    let args: Args = settings::parse()?;
    daemon::log_to_stderr();
    let ready = |name: &Name| tracing::info!("worker `{name}` has joined the cluster");
    koel_worker::run(args.into(), ready, daemon::told_to_stop())
}
