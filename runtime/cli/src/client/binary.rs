//! Tells whether a file is a topology, and what it is built for, without running it.

use anyhow::{Result, bail};
use koel_protocol::{RUNNER_MARK_REVERSED, VERSIONS, Versions};
use object::{Architecture, BinaryFormat, Object};

/// The processor that `file` is built for, as Rust names it. An error goes on from the file's name.
pub fn inspect(file: &[u8]) -> Result<String> {
    let Ok(program) = object::File::parse(file) else {
        bail!("is not a Koel topology: it is not a compiled program");
    };
    let system = match program.format() {
        BinaryFormat::Elf => None,
        BinaryFormat::MachO => Some("macOS"),
        BinaryFormat::Pe => Some("Windows"),
        _ => Some("another system"),
    };
    if let Some(system) = system {
        bail!("is built for another platform: it is for {system}, and workers run Linux");
    }
    let mark = Vec::from_iter(std::hint::black_box(RUNNER_MARK_REVERSED).bytes().rev());
    let version = memchr::memmem::find_iter(file, &mark).find_map(|start| {
        let digits = file[start + mark.len()..].split(|&byte| byte == 0).next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    });
    let Some(newest) = version else {
        bail!("is not a Koel topology: it does not call `Topology::run`");
    };
    // Whether it also speaks an older version is for the worker to find out.
    if let Err(why) = VERSIONS.agree(Versions { oldest: 1, newest }) {
        bail!("is too old for this cluster: {why}");
    }
    Ok(match program.architecture() {
        Architecture::I386 => "x86".into(),
        other => format!("{other:?}").to_lowercase(),
    })
}
