//! JSON, with errors that name the field.

use anyhow::{Error, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Decode, Encode, text};

/// One JSON value on one line. A float that is not finite is written as `null`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl Json {
    #[inline]
    pub(crate) fn read<T: DeserializeOwned>(record: &str) -> Result<T> {
        serde_json::from_str(record).map_err(|error| explain::<T>(record, &error))
    }
}

/// Keeping track of the field is slow, so only a record that has failed is read that way.
#[cold]
fn explain<T: DeserializeOwned>(record: &str, error: &serde_json::Error) -> Error {
    let mut again = serde_json::Deserializer::from_str(record);
    let path = serde_path_to_error::deserialize::<_, T>(&mut again).err();
    let path = path.map(|it| it.path().to_string()).filter(|path| path != "." && path != "?");
    let message = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    let cause = message.strip_suffix(&place).unwrap_or(&message);
    let cause = match error.is_data() {
        true => cause.to_owned(),
        false => format!("not JSON at column {}: {cause}", error.column()),
    };
    match path {
        Some(path) => anyhow!("field `{path}`: {cause}"),
        None => anyhow!(cause),
    }
}

impl<T: Serialize + ?Sized> Encode<T> for Json {
    fn encode(&mut self, tuple: &T, bytes: &mut Vec<u8>) -> Result<()> {
        Ok(serde_json::to_writer(bytes, tuple)?)
    }
}

impl<T: DeserializeOwned> Decode<T> for Json {
    fn decode(&mut self, bytes: &[u8]) -> Result<T> {
        Self::read(text(bytes)?)
    }
}
