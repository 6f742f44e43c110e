//! Patterns, filters, covers and the index.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::naive::{self, Sql, Twin};
use super::*;

fn filter(text: &str) -> Subscription {
    Subscription::new("t", Some(text)).unwrap()
}

#[test]
fn filters_mean_what_sql_does_and_no_cover_is_false() {
    let mut random = Random::seed_from_u64(1);
    let events =
        Vec::from_iter((0..300).map(|_| naive::event(&mut random)).map(|it| (encode(&it), it)));
    let filters = Vec::from_iter((0..1500).map(|_| {
        let sql = Sql::random(&mut random, 3);
        let real = filter(&sql.text());
        let passes = Vec::from_iter(events.iter().map(|(bytes, event)| {
            assert_eq!(real.passes(bytes), sql.truth(event) == Some(true), "{real} on {event}");
            real.passes(bytes)
        }));
        (real, passes)
    }));
    let mut covers = 0;
    for ((wide, all), (narrow, some)) in
        filters.iter().flat_map(|a| filters.iter().map(move |b| (a, b)))
    {
        if wide.covers(narrow) {
            assert!(
                some.iter().zip(all).all(|(some, all)| some <= all),
                "{wide} does not cover {narrow}"
            );
            covers += 1;
        }
    }
    assert!(covers > 20_000, "{covers}");
}

#[test]
fn patterns_cover_and_overlap_as_their_topics_do() {
    let mut random = Random::seed_from_u64(2);
    let mut topics = vec![String::new()];
    for at in 0..85 {
        let longer = ["p", "q", "r", "s"].map(|part| format!("{}.{part}", topics[at]));
        topics.extend(longer);
    }
    for _ in 0..2000 {
        let texts = [(); 2].map(|()| naive::pattern(&mut random));
        let [one, other] = texts.each_ref().map(|it| it.parse::<Pattern>().unwrap());
        let [ours, theirs] = texts.each_ref().map(|it| {
            BTreeSet::from_iter(topics[1..].iter().filter(|topic| naive::chooses(it, &topic[1..])))
        });
        assert!(ours.iter().all(|topic| one.matches(&topic[1..].parse().unwrap())));
        assert_eq!(
            (one.covers(&other), one.overlaps(&other)),
            (ours.is_superset(&theirs), !ours.is_disjoint(&theirs)),
            "{texts:?}"
        );
    }
}

#[test]
fn the_index_finds_what_a_scan_does_as_subscriptions_come_and_go() {
    let (mut random, mut index) = (Random::seed_from_u64(3), Index::default());
    let twins = Vec::from_iter(
        (0..600).map(|_| Twin::random(&mut random)).map(|it| (Arc::new(it.real.clone()), it)),
    );
    let mut present = BTreeSet::new();
    for _ in 0..5000 {
        let at = random.random_range(0..twins.len());
        match present.insert(at) || !present.remove(&at) {
            true => index.insert(twins[at].0.clone(), at),
            false => index.remove(&twins[at].0, at),
        }
        let (topic, event) = (naive::topic(&mut random), naive::event(&mut random));
        let selection = index.select(&topic.parse().unwrap());
        let mut found = BTreeSet::from_iter(selection.plain().map(|it| it.1));
        selection.passing([&encode(&event)[..]].into_iter(), |_, _, it| _ = found.insert(it.1));
        assert!(
            found.iter().eq(present.iter().filter(|at| twins[**at].1.wants(&topic, &event))),
            "{topic} {event}"
        );
    }
}

#[test]
fn the_index_finds_the_covers_that_users_would_expect() {
    for (wide, narrow) in [
        ("a > 10", "a >= 11.5 AND b = 1"),
        ("a IN (1, 2, 3)", "a = 2 OR a = 3.0"),
        ("a BETWEEN 0 AND 100", "a BETWEEN 5 AND 100"),
        ("a LIKE 'ab%'", "a LIKE 'abc_d' AND NOT b"),
        ("NOT a >= 0", "-5 > a"),
        ("a IS NOT NULL", "a <> 'x'"),
    ] {
        let mut index = Index::default();
        (0..500).for_each(|at| index.insert(filter(&format!("a = {}", 1000 + at)).into(), ()));
        index.insert(filter(wide).into(), ());
        assert_eq!(index.cover_of(&filter(narrow)).map(|it| &**it), Some(&filter(wide)));
        assert!(!filter(narrow).covers(&filter(wide)));
    }
}

#[test]
fn numbers_are_compared_exactly_and_any_value_can_be_reached() {
    #[derive(serde::Serialize)]
    struct Event {
        big: u64,
        least: i64,
        single: f32,
        nan: f64,
        zero: f64,
        #[serde(rename = "odd \"name\"")]
        odd: &'static str,
        by_number: std::collections::BTreeMap<u8, (bool, Option<u8>)>,
    }
    let by_number = [(7, (true, None))].into();
    let event = encode(&Event {
        big: u64::MAX - 1,
        least: i64::MIN,
        single: 0.1,
        nan: f64::NAN,
        zero: -0.0,
        odd: "5%",
        by_number,
    });
    for text in [
        "big = 18446744073709551614 AND big <> 18446744073709551615 AND big < 1.8446744073709552e19",
        "least = -9223372036854775808.0 AND least < -9223372036854775807",
        "single = 0.1 AND nan IS NOT NULL",
        "zero = 0",
        "zero BETWEEN 0 AND 0",
        "zero >= 0",
        "big BETWEEN -1e308 AND 1.7e308",
        r#""odd ""name""" LIKE '_\%'"#,
        "by_number.7.0 AND $.by_number.7.1 IS NULL AND $ IS NOT NULL",
    ] {
        let (mut index, mut found) = (Index::default(), false);
        index.insert(filter(text).into(), ());
        index
            .select(&"t".parse().unwrap())
            .passing([&event[..]].into_iter(), |_, _, _| found = true);
        assert!(found, "{text}");
    }
    assert!(!filter("nan > 0 OR nan <= 0 OR NOT nan = 0").passes(&event));
    assert!((0..event.len()).all(|cut| !filter("by_number.7.1 IS NOT NULL").passes(&event[..cut])));
    assert!(filter("$ = 'a'").passes(&encode(&"a")));
}

#[test]
fn a_mistake_is_named_with_its_position() {
    let deep = format!("{}a{}", "(".repeat(33), ")".repeat(33));
    for (text, position, cause) in [
        ("", 1, "expected a field"),
        ("é >", 4, "expected a value or a field"),
        ("a = 1 b", 7, "expected AND, OR or the end"),
        ("a = 'x", 5, "not closed"),
        ("a = \"x\"", 5, "text goes between two '"),
        ("a IN (\"x\")", 7, "text goes between two '"),
        ("a = ‘x’", 5, "curly"),
        ("a = NULL", 5, "IS NULL"),
        ("a = 1 && b", 7, "as words"),
        ("a > 2027-01-02", 9, "expected AND"),
        ("a > 12abc", 5, "not a number"),
        ("a-1 > 2", 1, "has a `-`"),
        ("(a", 3, "expected `)`"),
        ("a)", 2, "not opened"),
        ("a IN ()", 7, "expected a value"),
        ("a LIKE 'x\\'", 8, "backslash"),
        (&deep, 33, "nest more than 32"),
        (&"NOT ".repeat(4000), 129, "nest more than 32"),
        (&"é".repeat(9000), 8193, "longer than"),
    ] {
        let error = Subscription::new("t", Some(text)).unwrap_err();
        assert!(error.position == position && error.cause.contains(cause), "{error}");
    }
    assert!(Subscription::new("t", Some(&deep[1..deep.len() - 1])).is_ok());
    for (text, position) in [("", 1), ("a..b", 3), ("a.", 3), ("é b", 2), ("a.b*", 4), ("a.>.b", 3)]
    {
        assert_eq!(text.parse::<Pattern>().unwrap_err().position, position, "{text}");
    }
    let error = "a.*".parse::<Topic>().unwrap_err().to_string();
    assert_eq!(
        error,
        "the topic is not valid at character 3: only a subscription may have `*` or `>`\n  a.*\n    ^"
    );
}

#[test]
fn no_text_and_no_bytes_cause_a_panic() {
    let (mut random, mut valid) = (Random::seed_from_u64(4), 0);
    for _ in 0..20_000 {
        let mut text = Vec::from_iter(Sql::random(&mut random, 2).text().chars());
        let mut event = encode(&naive::event(&mut random));
        let at = [text.len(), event.len()].map(|length| random.random_range(0..length));
        (text[at[0]], event[at[1]]) =
            ("'\"()$.-e9 é\\,".chars().choose(&mut random).unwrap(), random.random());
        if let Ok(subscription) = Subscription::new("t", Some(&String::from_iter(text))) {
            valid += u32::from(
                subscription.passes(&event) | write_json(&event, &mut Vec::new()).is_ok(),
            );
        }
    }
    assert!(valid > 1000);
}
