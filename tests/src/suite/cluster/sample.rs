//! The stored sample of the master's folder. Its authority was made for it, and guards nothing.

use std::path::Path;

use super::super::resuming::copy_folder;
use super::*;

#[test]
fn a_master_starts_from_format_1_with_its_topologies_output_and_state() {
    let mut cluster = cluster(0);
    cluster.master.kill();
    fs::remove_dir_all(cluster.path("master")).unwrap();
    copy_folder(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/master-1"),
        &cluster.path("master"),
    );
    cluster.master.restart();
    wait_until(|| cluster.path("master/admin.toml").exists());
    cluster.join(&Host::loopback(), &[]);

    let text: String = (0..3000).map(|line| format!("w{} w{}\n", line % 7, line % 101)).collect();
    assert_eq!(cluster.tell(&["logs", "done", "--stdout"]), ranking(&text));
    let view = cluster.status("halfway");
    assert_eq!(
        (view.state, view.memory_limit, &view.secrets),
        (State::Stopped, Some(1 << 30), &vec!["SAMPLE".into()])
    );
    assert_eq!(view.moves[0].changes, ["count 4 -> 3 executors"]);
    // The sample leaves the binary out.
    cluster.tell(&["update", "halfway", &binary("wordcount"), "--", "text"]);
    let view = cluster.until("halfway", |view| view.state == State::Finished);
    assert_eq!(view.figures.emitted["lines"], 3000 - 846);
    assert_eq!(cluster.tell(&["logs", "halfway", "--stdout"]), ranking(&text));
}
