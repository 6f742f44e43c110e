//! Reads a daemon's settings: from a flag, else from the environment, else from a TOML file.

use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::{Arg, ArgAction, Command, Parser, value_parser};
use koel_link::with_port;
use toml::{Table, Value};

/// Each flag, such as `--log-limit`, is also the variable `KOEL_LOG_LIMIT` and the key `log-limit`.
pub fn parse<A: Parser>() -> Result<A> {
    let file =
        Arg::new("config").long("config").value_name("FILE").value_parser(value_parser!(PathBuf));
    let command = A::command().arg(file.help("A TOML file of settings, named as these flags are"));
    let mut command = command.mut_args(|flag| {
        let variable = format!("KOEL_{}", flag.get_id().as_str().to_uppercase());
        flag.env(variable)
    });
    let early = command.clone().mut_args(|flag| flag.required(false)).get_matches();
    if let Some(path) = early.get_one::<PathBuf>("config") {
        let read = fs::read_to_string(path)
            .map_err(Into::into)
            .and_then(|text| with_defaults(command, &text));
        command = read.with_context(|| format!("cannot use the settings in {}", path.display()))?;
    }
    Ok(A::from_arg_matches(&command.get_matches())?)
}

fn with_defaults(mut command: Command, text: &str) -> Result<Command> {
    // The line is not quoted, in case the file is a token or a profile.
    let table = text.parse::<Table>().map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    for (key, value) in table {
        let id = key.replace('-', "_");
        let ids = Vec::from_iter(
            command.get_arguments().map(|flag| flag.get_id().as_str()).filter(|id| *id != "config"),
        );
        ensure!(
            ids.contains(&id.as_str()),
            "there is no setting `{key}`: use {}",
            ids.join(", ").replace('_', "-")
        );
        let text = |value: Value| match value {
            Value::String(text) => Ok(text),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
            _ => bail!("`{key}` must be text, a number, true, false, or a list of those"),
        };
        let value = match value {
            Value::Array(items) if items.is_empty() => continue,
            Value::Array(items) => {
                items.into_iter().map(text).collect::<Result<Vec<_>>>()?.join(",")
            }
            value => text(value)?,
        };
        let alone = command.clone().mut_args(|flag| flag.required(false));
        // A switch takes no value on the command line.
        let alone = alone.mut_arg(&id, |flag| match flag.get_action() {
            ArgAction::SetTrue => flag.action(ArgAction::Set).value_parser(value_parser!(bool)),
            _ => flag,
        });
        if let Err(error) =
            alone.try_get_matches_from(["", &format!("--{}={value}", id.replace('_', "-"))])
        {
            bail!(
                "{}",
                error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")
            );
        }
        command = command.mut_arg(id, |flag| flag.default_value(value).required(false));
    }
    Ok(command)
}

/// An IP address or a host name, with a port or else with `PORT`.
pub fn address<const PORT: u16>(text: &str) -> Result<SocketAddr> {
    with_port(text, PORT).to_socket_addrs()?.next().context("the host has no address")
}

/// Like `address`, for one that is looked up each time that it is called.
pub fn host(text: &str) -> Result<String> {
    let full = with_port(text, 1);
    let (host, port) = full.rsplit_once(':').expect("it was given a port");
    let plain = |host: &str| {
        host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let valid = full.parse::<SocketAddr>().is_ok()
        || (!host.is_empty() && plain(host) && port.parse::<u16>().is_ok());
    ensure!(valid, "write HOST or HOST:PORT, such as db1, 10.0.0.1:7420 or [::1]:7420");
    Ok(text.into())
}

pub fn ports(text: &str) -> Result<RangeInclusive<u16>> {
    let range = text
        .split_once('-')
        .and_then(|(from, to)| Some(from.trim().parse().ok()?..=to.trim().parse().ok()?));
    range
        .filter(|range: &RangeInclusive<u16>| 0 < *range.start() && range.len() >= 3)
        .context("write FROM-TO with at least three ports, such as 7500-7599")
}

/// A number of bytes, such as `512MiB` or `2GB`, of at least `LEAST`.
pub fn size<const LEAST: u64>(text: &str) -> Result<u64> {
    let ByteSize(bytes) = text.parse().ok().context("write a size such as 512MiB or 2GB")?;
    ensure!(bytes >= LEAST, "it must be at least {}", ByteSize(LEAST));
    Ok(bytes)
}

/// A time from `LEAST` to `MOST` seconds.
pub fn time<const LEAST: u64, const MOST: u64>(text: &str) -> Result<Duration> {
    let (time, range) = (humantime::parse_duration(text)?, [LEAST, MOST].map(Duration::from_secs));
    let [least, most] = range.map(humantime::format_duration);
    ensure!((range[0]..=range[1]).contains(&time), "it must be from {least} to {most}");
    Ok(time)
}
