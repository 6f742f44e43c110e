//! The binaries and side files that this worker has fetched, under their hashes.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use koel_link::{Client, create_private, hash_file, receive_file};
use koel_protocol::{Request, Upload};

/// How many bytes of files that nothing uses are kept, the newest first.
const SPARE: u64 = 512 << 20;

pub struct Cache(PathBuf);

impl Cache {
    pub fn open(folder: PathBuf) -> Result<Self> {
        create_private(&folder)?;
        let cache = Self(folder);
        let unfinished =
            cache.entries().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."));
        unfinished.for_each(|entry| _ = fs::remove_file(entry.path()));
        Ok(cache)
    }

    fn entries(&self) -> impl Iterator<Item = fs::DirEntry> + use<> {
        fs::read_dir(&self.0).into_iter().flatten().flatten()
    }

    /// The path of `file`, whose hash has just been checked. It waits for the master if it needs it.
    pub async fn fetch(&self, file: &Upload, master: &Client) -> Result<PathBuf> {
        let path = self.0.join(file.hash.to_string());
        let (its_path, hash) = (path.clone(), file.hash);
        let mut have =
            tokio::task::spawn_blocking(move || hash_file(&its_path).is_ok_and(|it| it == hash))
                .await?;
        while !have {
            let download = async {
                let ((), _, mut channel) = master.begin(&Request::Fetch(file.hash), &[]).await?;
                receive_file(&mut channel, file, &self.0).await
            };
            match download.await {
                Err(error) if error.is_passing() => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                fetched => {
                    have = fetched
                        .map(|()| true)
                        .with_context(|| format!("cannot fetch `{}`", file.name))?
                }
            }
        }
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        Ok(path)
    }

    /// Deletes old files, but none of those `in_use`.
    pub fn trim<'a>(&self, in_use: impl Iterator<Item = &'a Upload>) {
        let in_use: HashSet<_> = in_use.map(|file| file.hash.to_string()).collect();
        let is_spare = |name: &str| !name.starts_with('.') && !in_use.contains(name);
        let spare = self.entries().filter(|entry| entry.file_name().to_str().is_some_and(is_spare));
        let mut spare =
            Vec::from_iter(spare.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))));
        spare.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
        let mut kept = 0;
        for (metadata, path) in spare {
            kept += metadata.len();
            if kept > SPARE {
                let _ = fs::remove_file(path);
            }
        }
    }
}
