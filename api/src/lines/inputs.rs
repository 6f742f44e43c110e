//! What the executors of a file spout in one process have in common.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use koel_engine::Context;
use parking_lot::Mutex;

use super::listing::{self, Listed};
use super::pipes::pipe_name;
use super::source::Source;
use super::throttle::Throttle;

const ADVICE: &str = "on a cluster, an input is an absolute path that all workers share, or the name of a file sent with `--file`";

#[derive(Clone)]
pub(super) struct Inputs {
    pub pipes: Vec<PathBuf>,
    /// The other paths, and the files under them.
    pub roots: Vec<PathBuf>,
    pub files: Arc<[Listed]>,
    pub throttle: Option<Arc<Mutex<Throttle>>>,
}

impl Inputs {
    pub fn find(source: &Source, context: &Context) -> Result<Self> {
        if let Some(rate) = source.rate {
            ensure!(
                rate > 0.0 && rate.is_finite(),
                "the rate must be a number above zero, not {rate}"
            );
        }
        let (mut pipes, mut roots) = (Vec::new(), Vec::new());
        for path in &source.paths {
            match (listing::is_pipe(path), context.worker()) {
                (Err(error), Some(worker)) => bail!("on worker `{worker}`, {error:#}; {ADVICE}"),
                (Ok(true), Some(_)) => {
                    bail!("workers cannot read {}; {ADVICE}", pipe_name(path).display())
                }
                (is_pipe, _) => if is_pipe? { &mut pipes } else { &mut roots }.push(path.clone()),
            }
        }
        let rows = source.survey.is_some() && !source.follow;
        let (files, here) = (listing::list(&roots, rows, context)?, context.neighbours());
        if context.worker().is_some() && here.contains(&0) {
            check_shared(source, &roots, &files, context)
                .context("the workers do not share the input")?;
        }
        // Each process has the part of the rate that it has of the input.
        let parts =
            if source.follow && pipes.is_empty() { roots.len() } else { context.parallelism() };
        let own = (0..parts).filter(|part| here.contains(&(part % context.parallelism()))).count();
        let rate = source.rate.map(|rate| rate * (own as f64 / parts as f64));
        let throttle = rate.map(|rate| Arc::new(Mutex::new(Throttle::new(rate))));
        Ok(Self { files: files.into(), pipes, roots, throttle })
    }
}

fn check_shared(
    source: &Source,
    roots: &[PathBuf],
    files: &[Listed],
    context: &Context,
) -> Result<()> {
    let checked =
        context.check_shared(&Vec::from_iter(files.iter().map(|file| file.path.to_path_buf())));
    if checked.is_ok() || !source.follow {
        return checked;
    }
    // A log may have been rotated between two looks at it.
    let again = roots.iter().flat_map(|root| listing::files(root)).flatten();
    context.check_shared(&Vec::from_iter(again.map(|(path, _)| path.to_path_buf())))
}
