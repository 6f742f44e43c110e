//! Scripts of events, with the effects that must follow.

use super::*;

/// Two spouts of one executor each.
fn lifecycle(storing: bool) -> Lifecycle {
    let spout = |id: usize| Spout { id, name: format!("s{id}"), live: 1, ending: None };
    let spouts = vec![spout(0), spout(1)];
    let outset = Outset {
        executors: 2,
        moving: None,
        spouts,
        storing,
        checkpoint_first: storing,
        uncommitted: false,
    };
    Lifecycle::new(outset)
}

fn after<const N: usize>(lifecycle: &mut Lifecycle, events: [Event; N]) -> String {
    let effects = events.into_iter().flat_map(|event| lifecycle.handle(event));
    let shown =
        effects.filter(|effect| !matches!(effect, Effect::Started)).map(|effect| match effect {
            Effect::Tell(Command::End { spout, ending }) => format!("{ending:?}({spout})"),
            Effect::Tell(Command::Flow(flowing)) => if flowing { "Flow" } else { "Hold" }.into(),
            Effect::Tell(command) => format!("{command:?}"),
            Effect::Store(Job::Write { finished, .. }) => format!("Write{finished:?}"),
            Effect::Store(Job::NoteCommit) => "NoteCommit".into(),
            Effect::Rest | Effect::Started => "Rest".into(),
        });
    shown.collect::<Vec<_>>().join(" ")
}

fn saved(uncommitted: bool, ending: Option<Ending>) -> Event {
    Event::Status(Status::Saved { savings: Savings { parts: Vec::new(), uncommitted }, ending })
}

fn exhausted(spout: usize) -> Event {
    Event::Status(Status::Exhausted(spout))
}

#[test]
fn spouts_end_only_ahead_of_a_barrier_and_sinks_commit_only_what_is_stored() {
    let run = &mut lifecycle(true);
    assert_eq!(after(run, [Event::Opened, Event::Opened]), "Start Barrier");
    assert_eq!(after(run, [saved(false, None), saved(false, None)]), "Write{}");
    assert_eq!(after(run, [Event::Stored(true), Event::Committed]), "Commit");
    assert_eq!(after(run, [Event::Committed, Event::Due]), "Rest Flow Barrier");
    assert_eq!(after(run, [saved(true, None), exhausted(0), saved(false, None)]), "Write{}");
    assert_eq!(
        after(run, [Event::Stored(true), Event::Committed, Event::Committed]),
        "Commit NoteCommit Rest Finished(0) Barrier"
    );
    let stop = Event::Asked(Ending::Stopped);
    assert_eq!(after(run, [stop, saved(false, None), saved(false, None)]), "Write{\"s0\"}");
    assert_eq!(
        after(run, [exhausted(1), Event::Stored(true), Event::Committed, Event::Committed]),
        "Commit Rest Stopped(1) Barrier"
    );
    let last = [Ending::Stopped, Ending::Finished].map(|ending| saved(false, Some(ending)));
    assert_eq!(after(run, last), "Write{\"s0\"}");
    assert_eq!(
        after(run, [Event::Stored(true), Event::Committed, Event::Committed]),
        "Commit Rest Close(Stopped)"
    );
}

#[test]
fn with_no_store_the_only_barrier_is_the_last() {
    let run = &mut lifecycle(false);
    assert_eq!(after(run, [Event::Opened, Event::Opened]), "Start Flow");
    assert_eq!(after(run, [exhausted(1), Event::Due]), "Finished(1)");
    assert_eq!(after(run, [exhausted(0), saved(true, None)]), "Finished(0) Barrier");
    assert_eq!(
        after(run, [saved(false, None), Event::Committed, Event::Committed]),
        "Commit Close(Finished)"
    );
}

#[test]
fn spouts_wait_only_when_paused_or_when_a_sink_is_full_and_the_store_is_behind() {
    let run = &mut lifecycle(true);
    let stored = || [Event::Stored(true), Event::Committed, Event::Committed];
    after(run, [Event::Opened, Event::Opened, saved(false, None), saved(false, None)]);
    assert_eq!(after(run, stored()), "Commit Rest Flow");
    let full = || Event::Status(Status::WantsCheckpoint);
    assert_eq!(after(run, [full(), saved(false, None), saved(false, None)]), "Barrier Write{}");
    assert_eq!(after(run, [Event::Due, full()]), "Hold");
    assert_eq!(after(run, stored()), "Commit Rest Flow Barrier");
    assert_eq!(after(run, [true, true, false].map(Event::Paused)), "Hold Flow");
}

#[test]
fn a_move_switches_once_all_is_copied_and_yields_only_after_a_checkpoint() {
    let outset = Outset { moving: Some((2, 1)), checkpoint_first: false, ..lifecycle(true).run };
    let run = &mut Lifecycle::new(outset);
    let [copied, switched] = [|| Event::Status(Status::Copied), || Event::Status(Status::Switched)];
    assert_eq!(after(run, [Event::Opened, Event::Opened, Event::Opened]), "Start Flow");
    assert_eq!(after(run, [copied(), Event::Due, Event::Yield(true)]), "");
    assert_eq!(after(run, [copied(), switched(), switched()]), "Switch");
    assert_eq!(after(run, [true, false].map(Event::Paused)), "Hold Flow");
    assert!(!run.started);
    assert_eq!(after(run, [switched(), saved(false, None), saved(false, None)]), "Barrier Write{}");
    assert!(run.started && !run.has_yielded());
    assert_eq!(
        after(run, [Event::Stored(true), Event::Committed, Event::Committed]),
        "Commit Rest"
    );
    assert!(!run.has_yielded());
    after(run, [Event::Closed]);
    assert!(run.has_yielded());
}

#[test]
fn a_failure_before_the_store_answers_commits_nothing() {
    let run = &mut lifecycle(true);
    after(run, [Event::Opened, Event::Opened, saved(true, None), saved(true, None)]);
    assert_eq!(after(run, [Event::Lost, Event::Stored(true), Event::Due]), "Close(Failed)");
}

#[test]
fn a_failure_while_opening_starts_nothing() {
    let events = [Event::Opened, Event::Lost, Event::Opened];
    assert_eq!(after(&mut lifecycle(true), events), "Close(Failed)");
}
