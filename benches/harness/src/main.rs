//! Runs Koel beside its peers.

fn main() {}
