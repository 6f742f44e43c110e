//! The master's embedded store: one table of JSON records in redb.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use koel_mesh::Layout;
use koel_protocol::{CertificateView, HolderId};
use redb::{DatabaseError, ReadableDatabase, ReadableTable, TableDefinition};
use serde::Serialize;

use crate::cluster::{Cluster, Enrolment, Topology};
use crate::mesh::Mesh;
use crate::registry::{Keys, Registry};

/// The version of all that the master keeps in its folder, apart from checkpoints.
const FORMAT: u32 = 1;
/// By kind and name.
const RECORDS: TableDefinition<(&str, &str), &str> = TableDefinition::new("records");

pub struct Database {
    redb: redb::Database,
    path: PathBuf,
}

/// All that was stored.
#[derive(Default)]
pub struct Records {
    pub keys: Option<Keys>,
    pub holders: BTreeMap<HolderId, CertificateView>,
    pub workers: Vec<Enrolment>,
    pub topologies: Vec<Topology>,
    pub layout: Layout,
}

/// Opens or makes a database that only its owner can read.
pub fn open_private(path: &Path) -> Result<redb::Database> {
    File::options().create(true).append(true).mode(0o600).open(path)?;
    match redb::Builder::new().set_cache_size(4 << 20).create(path) {
        Err(DatabaseError::DatabaseAlreadyOpen) => bail!("another master is using it"),
        opened => Ok(opened?),
    }
}

impl Database {
    pub fn open(path: PathBuf) -> Result<(Self, Records)> {
        let opened = open_private(&path).and_then(|redb| Ok((read(&redb)?, redb)));
        let (records, redb) = opened.with_context(|| format!("cannot open {}", path.display()))?;
        Ok((Self { redb, path }, records))
    }

    /// Durably stores what has changed in these, and says whether anything had.
    pub fn save(
        &self,
        cluster: &mut Cluster,
        registry: &mut Registry,
        mesh: &mut Mesh,
    ) -> Result<bool> {
        let (changes, holders) =
            (std::mem::take(&mut cluster.changes), std::mem::take(&mut registry.changed));
        let mut records = Vec::new();
        records.extend(
            changes
                .workers
                .iter()
                .map(|name| ("worker", name.to_string(), json(cluster.enrolment(name)))),
        );
        records.extend(
            changes
                .topologies
                .iter()
                .map(|name| ("topology", name.to_string(), json(cluster.find(name).ok()))),
        );
        records.extend(
            holders.iter().map(|id| ("holder", id.0.to_string(), json(registry.holders.get(id)))),
        );
        if std::mem::take(&mut mesh.changed) {
            records.push(("mesh", String::new(), json(Some(&mesh.layout))));
        }
        if !holders.is_empty() {
            records.push(("keys", String::new(), json(Some(&registry.keys))));
            records.push(("format", String::new(), json(Some(&FORMAT))));
        }
        if !records.is_empty() {
            self.write(&records)
                .with_context(|| format!("cannot write {}", self.path.display()))?;
        }
        Ok(!records.is_empty())
    }

    fn write(&self, records: &[(&str, String, Option<String>)]) -> Result<()> {
        let transaction = self.redb.begin_write()?;
        let mut table = transaction.open_table(RECORDS)?;
        for (kind, name, record) in records {
            match record {
                Some(record) => table.insert((*kind, name.as_str()), record.as_str())?,
                None => table.remove((*kind, name.as_str()))?,
            };
        }
        drop(table);
        Ok(transaction.commit()?)
    }
}

fn json(record: Option<&impl Serialize>) -> Option<String> {
    record.map(|record| serde_json::to_string(record).expect("a record's maps have text keys"))
}

fn read(redb: &redb::Database) -> Result<Records> {
    let mut records = Records::default();
    let table = match redb.begin_read()?.open_table(RECORDS) {
        Err(redb::TableError::TableDoesNotExist(_)) => return Ok(records),
        table => table?,
    };
    let format: u32 =
        table.get(("format", ""))?.context("it has no format version")?.value().parse()?;
    ensure!(
        format <= FORMAT,
        "it has format version {format}, but this master reads only up to {FORMAT}"
    );
    for entry in table.iter()? {
        let (key, record) = entry?;
        let ((kind, name), record) = (key.value(), record.value());
        let mut add = || {
            match kind {
                "keys" => records.keys = Some(serde_json::from_str(record)?),
                "holder" => {
                    _ = records
                        .holders
                        .insert(HolderId(name.parse()?), serde_json::from_str(record)?)
                }
                "mesh" => records.layout = serde_json::from_str(record)?,
                "worker" => records.workers.push(serde_json::from_str(record)?),
                "topology" => records.topologies.push(serde_json::from_str(record)?),
                _ => {}
            }
            anyhow::Ok(())
        };
        add().with_context(|| format!("the record of {kind} {name} is damaged"))?;
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_format_and_a_second_master_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            Database::open(folder.path().join("master.redb")).map_err(|error| format!("{error:#}"))
        };
        let (database, _) = open().unwrap();
        assert!(open().err().unwrap().ends_with("another master is using it"));
        database.write(&[("format", String::new(), json(Some(&(FORMAT + 1))))]).unwrap();
        drop(database);
        assert!(open().err().unwrap().contains("it has format version 2"));
    }
}
