//! Where the sources, the built programs and the scratch files are.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::Outcome;

/// The folders of one checkout.
pub struct Layout {
    /// The root workspace.
    pub root: PathBuf,
    /// Its build output.
    pub target: PathBuf,
    /// The prepared text and the programs' output. It exists.
    pub scratch: PathBuf,
    /// The workspace of the Rust peers.
    pub rust_peers: PathBuf,
    /// The Maven project of the JVM peers.
    pub jvm_peers: PathBuf,
}

impl Layout {
    /// The checkout that the harness was built from.
    pub fn find() -> Outcome<Self> {
        let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
        let root = folders.nth(2).ok_or("the harness is not in a checkout")?;
        let target = root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
        let scratch = target.join("bench");
        fs::create_dir_all(&scratch)?;
        Ok(Self {
            root: root.into(),
            target,
            scratch,
            rust_peers: root.join("benches/peers/rust"),
            jvm_peers: root.join("benches/peers/jvm"),
        })
    }
}
