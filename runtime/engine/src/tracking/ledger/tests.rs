//! The ledger against simulated queues, in steps of a millisecond.

use std::collections::VecDeque;

use proptest::prelude::*;

use super::*;

const TIMEOUT: u64 = 100;

fn ledger() -> Ledger {
    Ledger::new(3, Duration::from_millis(TIMEOUT), 5)
}

/// Sends `messages` at once to queues that each take their `service` time over a tuple, and lose
/// the first try of those that are `lost`. Returns the replays and the time until all are acked.
fn simulate(messages: usize, service: &[u64], lost: impl Fn(usize) -> bool) -> (usize, u64) {
    let (mut ledger, start) = (ledger(), Instant::now());
    let mut queues = vec![VecDeque::new(); service.len()];
    for message in 0..messages {
        let tree = ledger.open(Origin::Kept(0), 7);
        queues[message % service.len()].extend((!lost(message)).then_some(tree));
    }
    let (mut replays, mut time) = (0, 0);
    while ledger.pending() > 0 {
        let now = start + Duration::from_millis(time);
        time += 1;
        for (queue, service) in queues.iter_mut().zip(service) {
            if let Some(tree) = queue.pop_front_if(|_| time % service == 0) {
                ledger.xor(tree, 7, now);
            }
        }
        replays += ledger.check(now).unwrap();
        while let Some(Message { slot, .. }) = ledger.due(now) {
            queues[slot % service.len()].push_back(ledger.reopen(slot, 7));
        }
    }
    (replays, time)
}

#[test]
fn a_queue_a_hundred_timeouts_long_causes_no_replay() {
    assert_eq!(simulate(1000, &[10], |_| false), (0, 10_000));
    assert_eq!(simulate(1000, &[1, 20], |_| false), (0, 10_000));
}

#[test]
fn a_bolt_slower_than_the_timeout_causes_a_few_replays() {
    let (replays, time) = simulate(200, &[5 * TIMEOUT], |_| false);
    assert!(replays <= 3 && time <= 203 * 5 * TIMEOUT, "{replays} replays, {time} ms");
    let (replays, _) = simulate(200, &[1, 3 * TIMEOUT], |_| false);
    assert!(replays <= 200, "{replays} replays");
}

#[test]
fn what_is_lost_is_replayed_soon_and_together() {
    let (replays, time) = simulate(50, &[1], |message| message % 10 == 0);
    assert!(replays == 5 && time < 2 * TIMEOUT, "{replays} replays, {time} ms");
    let (replays, time) = simulate(50, &[1], |_| true);
    assert!(replays == 50 && time < 3 * TIMEOUT, "{replays} replays, {time} ms");
}

#[test]
fn a_message_that_never_completes_is_given_up() {
    let (mut ledger, start) = (ledger(), Instant::now());
    ledger.open(Origin::Kept(0), 7);
    let hopeless = (0..100 * TIMEOUT).find_map(|time| {
        let now = start + Duration::from_millis(time);
        ledger.due(now).map(|message| ledger.reopen(message.slot, 7));
        ledger.check(now).err()
    });
    assert_eq!(hopeless.unwrap().attempts, 6);
}

#[test]
fn failures_are_counted_across_a_spouts_own_replays() {
    let (mut ledger, now, retries) = (ledger(), Instant::now(), Retries::times(1));
    let tree = ledger.open(Origin::Spout(9), 7);
    assert_eq!([(); 2].map(|()| ledger.fail(tree, retries, now)), [Ok(true), Ok(false)]);
    assert_eq!(ledger.due(now), None);
    assert_eq!(ledger.due(now + Duration::from_millis(100)).unwrap().origin, Origin::Spout(9));
    let again = ledger.open(Origin::Spout(9), 7);
    assert_eq!(ledger.xor(tree, 7, now), None);
    assert_eq!(ledger.fail(again, retries, now).unwrap_err().attempts, 2);
}

#[test]
fn a_barrier_waits_for_replays_of_older_messages_only() {
    let (mut ledger, now) = (ledger(), Instant::now());
    let older = ledger.open(Origin::Kept(0), 7);
    ledger.pass_barrier();
    ledger.open(Origin::Kept(0), 7);
    ledger.fail(older, Retries::times(1).back_off(Duration::ZERO), now).unwrap();
    let slot = ledger.due(now).unwrap().slot;
    let again = ledger.reopen(slot, 8);
    assert!(!ledger.is_past_barrier());
    ledger.xor(again, 8, now).unwrap();
    assert!(ledger.is_past_barrier());
}

/// What the executors report of a random tree: each member's id, XORed with its children's.
fn reports() -> impl Strategy<Value = (u64, Vec<u64>)> {
    prop::collection::vec((any::<u64>(), any::<prop::sample::Index>()), 1..30).prop_flat_map(
        |members| {
            let mut reports: Vec<u64> = members.iter().map(|(id, _)| *id).collect();
            for (at, (id, parent)) in members.iter().enumerate().skip(1) {
                reports[parent.index(at)] ^= id;
            }
            (Just(members[0].0), Just(reports).prop_shuffle())
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn a_tree_completes_with_its_last_report_in_any_order((root, reports) in reports()) {
        let (mut ledger, now) = (ledger(), Instant::now());
        let tree = ledger.open(Origin::Spout(1), root);
        let completed = reports.iter().position(|&bits| ledger.xor(tree, bits, now).is_some());
        prop_assert_eq!(completed, Some(reports.len() - 1));
    }
}
