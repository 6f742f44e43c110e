//! The limits on what a topology is started from.

use std::collections::HashSet;

use koel_protocol::{Code, Refusal};

/// The most bytes of arguments, secrets and file names together.
const MAX_TEXT: usize = 256 << 10;
const MAX_FILES: usize = 1000;
/// As many as there are key groups.
const MAX_PARALLELISM: u32 = 256;

pub(super) fn check(code: &Code) -> Result<(), Refusal> {
    let refuse = |why: String| Err(Refusal::Invalid(why));
    let secrets = code.secrets.iter().flat_map(|(name, secret)| [name, &secret.0]);
    let texts = Vec::from_iter(
        code.arguments.iter().chain(secrets).chain(code.uploads().map(|file| &file.name)),
    );
    let size: usize = texts.iter().map(|text| text.len() + 1).sum();
    if size > MAX_TEXT {
        return refuse(format!(
            "the arguments and secrets have {size} bytes, but the limit is {MAX_TEXT}: give a folder in place of many files, and send long text with `--file`"
        ));
    }
    if code.files.len() > MAX_FILES {
        return refuse(format!(
            "there are {} side files, but the limit is {MAX_FILES}",
            code.files.len()
        ));
    }
    if texts.iter().any(|text| text.contains('\0')) {
        return refuse("an argument, a secret or a file name has a zero byte".into());
    }
    if let Some(name) = code
        .uploads()
        .map(|file| &file.name)
        .find(|name| name.contains('/') || ["", ".", ".."].contains(&name.as_str()))
    {
        return refuse(format!("{name:?} is not the name of a file"));
    }
    let mut names = HashSet::new();
    if let Some(twice) = code.files.iter().find(|file| !names.insert(&file.name)) {
        return refuse(format!("two side files are named {:?}", twice.name));
    }
    let is_variable = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    // The name is not shown, in case the secret was typed in its place.
    if !code.secrets.keys().all(|name| is_variable(name) && !name.starts_with("KOEL_")) {
        return refuse("the name of a secret is letters, digits and `_`, and starts with neither a digit nor `KOEL_`".into());
    }
    match code.parallelism {
        None | Some(1..=MAX_PARALLELISM) => Ok(()),
        Some(other) => refuse(format!(
            "the parallelism is {other}, but it must be from 1 to {MAX_PARALLELISM}"
        )),
    }
}
