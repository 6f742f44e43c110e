//! `koel submit` and `koel update`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use koel_link::{hash_file, send_file};
use koel_protocol::{Action, Change, Code, MAX_UPLOAD, Name, Request, Secret, State, Upload};

use super::waiting::is_settled;
use super::{Session, binary};
use crate::settings::size;
use crate::text;

#[derive(clap::Args)]
pub struct Submit {
    /// The topology's program
    binary: PathBuf,
    /// Its name. A stopped topology with the same name, code and arguments resumes
    #[arg(long)]
    name: Name,
    /// Relay its standard output, and return when it ends, with its outcome as the exit status
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    extras: Extras,
}

#[derive(clap::Args)]
#[command(
    after_help = "What is not given stays as it was. If the new code does not get to a checkpoint, the old code goes on."
)]
pub struct Update {
    name: Name,
    /// The new program
    binary: PathBuf,
    #[command(flatten)]
    extras: Extras,
}

#[derive(clap::Args)]
struct Extras {
    /// A file to put in each runner's working folder, under its own name
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The most memory that one runner may take, such as 512MiB [default: what its worker has]
    #[arg(long, value_name = "SIZE", value_parser = size::<{ 1 << 20 }>)]
    memory: Option<u64>,
    /// The default parallelism [default: one for each core of the cluster, and two or more a worker]
    #[arg(long, value_name = "N")]
    parallelism: Option<u32>,
    /// Pass this environment variable on to the runners, and keep it out of logs and status
    #[arg(long = "secret", value_name = "NAME")]
    secrets: Vec<String>,
    /// Like --secret, with the contents of a file as the value
    #[arg(long = "secret-file", value_name = "NAME=FILE")]
    secret_files: Vec<String>,
    /// The topology's own arguments
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

fn describe(path: &Path) -> Result<Upload> {
    let unreadable = || format!("cannot read {}", path.display());
    let metadata = fs::metadata(path).with_context(unreadable)?;
    ensure!(metadata.is_file(), "{} is not a file", path.display());
    let size = metadata.len();
    ensure!(
        size <= MAX_UPLOAD,
        "{} has {}, but the limit is {}",
        path.display(),
        ByteSize(size),
        ByteSize(MAX_UPLOAD)
    );
    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.with_context(|| format!("the name of {} is not UTF-8", path.display()))?.into();
    Ok(Upload { name, hash: hash_file(path).with_context(unreadable)?, size })
}

impl Extras {
    /// No error quotes what may be a value that was given in the wrong place.
    fn secrets(&self) -> Result<BTreeMap<String, Secret>> {
        let from_variables = self.secrets.iter().map(|name| {
            ensure!(!name.contains('='), "`--secret` takes the name of an environment variable, and not its value, which `ps` would show");
            let value = env::var(name).map_err(|_| anyhow!("the environment variable {name} is not set, or is not UTF-8"))?;
            Ok((name.clone(), Secret(value)))
        });
        let from_files = self.secret_files.iter().map(|both| {
            let (name, path) = both.split_once('=').context("write `--secret-file NAME=FILE`")?;
            let text = fs::read_to_string(path)
                .with_context(|| format!("cannot read the file of the secret {name}"))?;
            // An editor adds these.
            let line = text.strip_prefix('\u{feff}').unwrap_or(&text);
            let line = line
                .strip_suffix('\n')
                .map_or(line, |line| line.strip_suffix('\r').unwrap_or(line));
            Ok((name.into(), Secret(line.into())))
        });
        from_variables.chain(from_files).collect()
    }
}

impl Session {
    /// Checks the files, and gives the master those that it lacks.
    async fn upload(&self, path: &Path, extras: Extras) -> Result<Code> {
        let (binary, secrets) = (describe(path)?, extras.secrets()?);
        let architecture =
            binary::inspect(&fs::read(path)?).map_err(|why| anyhow!("{} {why}", path.display()))?;
        let Extras { files: paths, memory, parallelism, arguments, .. } = extras;
        let files = paths.iter().map(|path| describe(path)).collect::<Result<_>>()?;
        let code = Code { binary, architecture, arguments, files, secrets, memory, parallelism };
        for (file, path) in
            code.uploads().zip([path].into_iter().chain(paths.iter().map(PathBuf::as_path)))
        {
            let (wanted, _, mut channel) =
                self.master.begin(&Request::Upload(file.clone()), &[]).await?;
            if wanted {
                // If the master has stopped reading, its answer says why.
                match send_file(&mut channel, path).await {
                    Err(error) if !error.is_passing() => return Err(error.into()),
                    _ => channel.answer::<()>().await?,
                };
            }
        }
        Ok(code)
    }

    pub(super) async fn submit(&self, Submit { binary, name, wait, extras }: Submit) -> Result<()> {
        let code = self.upload(&binary, extras).await?;
        let (id, first) = self.call(&Request::Submit(name.clone(), code.into(), wait)).await?;
        if !wait {
            return self.conclude(&self.until_started(&name).await?);
        }
        self.relay(id, Some(first), true).await?;
        let view = self.until_started(&name).await?;
        view.figures
            .counters
            .iter()
            .for_each(|(name, count)| text::say(format_args!("{name}: {count}")));
        view.figures
            .setbacks
            .iter()
            .for_each(|(name, count)| text::say(format_args!("warning: {name}: {count}")));
        ensure!(
            view.state != State::Stopped,
            "`{name}` was stopped before it finished; `koel activate {name}` resumes it"
        );
        Ok(())
    }

    pub(super) async fn update(&self, Update { name, binary, extras }: Update) -> Result<()> {
        // A bare `--` stands for no arguments.
        let keeps_arguments = !env::args_os().any(|argument| argument == "--");
        self.call::<koel_protocol::TopologyView>(&Request::Status(name.clone())).await?;
        let code = self.upload(&binary, extras).await?;
        self.act(&name, Action::Update(Change { code, keeps_arguments }.into())).await?;
        let view = self.until(&name, |view| !view.updating && is_settled(view)).await?;
        match &view.update_error {
            Some(why) => bail!(
                "the update was undone, and `{name}` is {} with its old code: {why}",
                view.state
            ),
            None => self.conclude(&view),
        }
    }
}
