//! `koel`: its commands, and its way to the master.

mod binary;
mod logs;
mod moves;
mod plan;
mod publish;
mod reports;
mod submit;
mod subscribe;
mod waiting;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};
use koel_link::{Client, Endpoint, Error, Profile, seconds_now};
use koel_protocol::{Action, Name, Refusal, Request, Role, TopologyView};
use serde::de::DeserializeOwned;

use crate::{dev, text};

/// How long a silence shows that the master cannot be reached.
const PATIENCE: Duration = Duration::from_secs(4);

/// Runs topologies on a Koel cluster.
#[derive(Parser)]
#[command(name = "koel", version)]
struct Args {
    /// The cluster's profile, such as the master's admin.toml
    #[arg(long, value_name = "FILE", env = "KOEL_PROFILE", global = true)]
    profile: Option<PathBuf>,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on loopback, until Ctrl-C
    Dev(dev::Args),
    /// Publish JSON Lines from standard input
    Pub(publish::Args),
    /// Print the events that match, as JSON Lines
    Sub(subscribe::Args),
    #[command(flatten)]
    Call(Call),
}

#[derive(Subcommand)]
enum Call {
    /// Upload a topology and start it
    Submit(submit::Submit),
    /// List the topologies
    List,
    /// Show what a topology is doing, and where
    Status { name: Name },
    /// List the workers
    Workers,
    /// Show the brokers' groups and trees, the core, and their traffic
    Mesh,
    /// Resume a topology's spouts, or start a stopped or failed topology again
    Activate { name: Name },
    /// Pause a topology's spouts
    Deactivate { name: Name },
    /// Stop a topology at a checkpoint, and keep its state
    Kill {
        name: Name,
        /// Do without a last checkpoint. A resume starts from the one before
        #[arg(long)]
        now: bool,
    },
    /// Delete a stopped topology and its state
    Remove { name: Name },
    /// Give a topology new code or arguments, with the same state
    Update(submit::Update),
    /// Place a running topology's executors anew, rescale its bolts, or move executors
    Rebalance(moves::Args),
    /// Move all executors off a worker, and keep them off
    Drain {
        worker: Name,
        /// Let it have executors again
        #[arg(long)]
        undo: bool,
    },
    /// Place a scenario's executors, or show how the balancer would place the cluster's
    Plan(plan::Args),
    /// Print the logs of a topology's runners
    Logs(logs::Args),
    /// Write a profile with a certificate of its own, for a person or a program
    Grant {
        /// Who it is for
        name: Name,
        #[arg(long)]
        role: ClientRole,
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Shut out a worker or a profile, at once
    Revoke { name: Name },
    /// List who has a certificate
    Certificates,
    /// Replace the join token and print the new one. Workers that have joined stay
    RotateToken,
}

#[derive(Clone, Copy, ValueEnum)]
enum ClientRole {
    Admin,
    ReadOnly,
    Mesh,
}

/// Runs one command.
pub fn main() -> Result<()> {
    let Args { profile, json, command } = Args::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let path = || profile.as_deref().context("no cluster is given: use `--profile FILE` or KOEL_PROFILE, with the master's admin.toml or what `koel dev` prints");
        let call = match command {
            Command::Dev(args) => return dev::run(args).await,
            Command::Pub(args) => return args.run(path()?),
            Command::Sub(args) => return args.run(path()?),
            Command::Call(Call::Plan(args)) if args.file.is_some() => return args.of_file(json),
            Command::Call(call) => call,
        };
        let session = Session::open(path()?, json).await?;
        let outcome = session.carry_out(call).await;
        session.master.close().await;
        outcome
    });
    // A name server that does not answer must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

struct Session {
    master: Client,
    addresses: Vec<String>,
    json: bool,
}

impl Session {
    /// Renews the profile if that is due.
    async fn open(path: &Path, json: bool) -> Result<Self> {
        let mut profile = Profile::load(path)?;
        ensure!(
            seconds_now() <= profile.credentials.expires_at,
            "the certificate in {} has expired: get another with `koel grant`, or use the master's admin.toml",
            path.display()
        );
        let endpoint = Endpoint::new(&profile.credentials, None)?;
        let master = Client::new(endpoint, profile.master.clone(), PATIENCE);
        match profile.renew(&master, path).await {
            Err(error @ Error::System(..)) => text::say(format_args!(
                "warning: the profile will soon expire, and cannot be renewed: {error}"
            )),
            renewed => renewed?,
        }
        Ok(Self { master, addresses: profile.master, json })
    }

    /// Asks again for a few seconds if the master says to, as it does while workers are coming up.
    async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let begun = Instant::now();
        loop {
            match self.master.call(request).await {
                Err(Error::Refused(Refusal::Later(_))) if begun.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                answer => return Ok(answer?),
            }
        }
    }

    async fn act(&self, name: &Name, action: Action) -> Result<()> {
        self.call(&Request::Act(name.clone(), action)).await
    }

    /// Says how a command has left a topology.
    fn conclude(&self, view: &TopologyView) -> Result<()> {
        text::say(format_args!("`{}`: {}", view.name, view.state));
        Ok(if self.json { text::print_json(view) } else { Ok(()) }?)
    }

    async fn carry_out(&self, call: Call) -> Result<()> {
        match call {
            Call::Submit(args) => self.submit(args).await?,
            Call::Update(args) => self.update(args).await?,
            Call::Rebalance(args) => self.rebalance(args).await?,
            Call::Drain { worker, undo } => self.drain(worker, undo).await?,
            Call::Plan(args) => {
                args.of_text(&self.call::<String>(&Request::Scenario).await?, self.json)?
            }
            Call::Logs(args) => self.logs(args).await?,
            Call::List => {
                self.report(Request::Topologies, |it: &Vec<_>| reports::topologies(it)).await?
            }
            Call::Status { name } => self.report(Request::Status(name), reports::status).await?,
            Call::Workers => {
                self.report(Request::Workers, |it: &Vec<_>| reports::workers(it)).await?
            }
            Call::Mesh => {
                let view = koel_mesh::view(&self.master).await?;
                if self.json { text::print_json(&view) } else { reports::mesh(&view) }?
            }
            Call::Certificates => {
                self.report(Request::Certificates, |it: &Vec<_>| reports::certificates(it)).await?
            }
            Call::RotateToken => {
                self.report(Request::RotateToken, |token: &String| text::print(token)).await?
            }
            Call::Activate { name } => {
                self.act(&name, Action::Activate).await?;
                self.conclude(&self.until_started(&name).await?)?;
            }
            Call::Deactivate { name } => {
                self.act(&name, Action::Deactivate).await?;
                self.conclude(&self.call(&Request::Status(name)).await?)?;
            }
            Call::Kill { name, now } => {
                self.act(&name, Action::Kill { now }).await?;
                self.conclude(&self.until(&name, |view| view.state.has_ended()).await?)?;
            }
            Call::Remove { name } => {
                self.act(&name, Action::Remove).await?;
                text::say(format_args!("`{name}` is removed"));
            }
            Call::Revoke { name } => {
                self.call::<()>(&Request::Revoke(name.clone())).await?;
                text::say(format_args!("`{name}` is shut out"));
            }
            Call::Grant { name, role, output } => {
                ensure!(!output.exists(), "{} is already there", output.display());
                // First, so that no certificate is made that nobody has.
                let folder = std::path::absolute(&output)?.with_file_name("");
                tempfile::tempfile_in(folder)
                    .with_context(|| format!("cannot write {}", output.display()))?;
                let role = match role {
                    ClientRole::Admin => Role::Admin,
                    ClientRole::ReadOnly => Role::ReadOnly,
                    ClientRole::Mesh => Role::Mesh,
                };
                let credentials =
                    self.master.certify(|key| Request::Issue(name.clone(), role, key)).await?;
                Profile { master: self.addresses.clone(), credentials }.save(&output)?;
                text::say(format_args!(
                    "{} is a profile for `{name}`, with the role {role}",
                    output.display()
                ));
            }
        }
        Ok(())
    }

    async fn report<T: DeserializeOwned + serde::Serialize>(
        &self,
        request: Request,
        for_people: impl FnOnce(&T) -> std::io::Result<()>,
    ) -> Result<()> {
        let answer = self.call(&request).await?;
        Ok(if self.json { text::print_json(&answer) } else { for_people(&answer) }?)
    }
}
