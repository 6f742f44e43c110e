//! The bytes of version 1 that a client sends and reads. They must never change. On a link, the events
//! of a parcel are taken out of its message, and are the frame's body.

use super::*;
use crate::wire::{FromClient, Hello, ToClient};

#[track_caller]
fn pinned(message: impl serde::Serialize, bytes: &[u8]) {
    let written = bincode::serde::encode_to_vec(&message, bincode::config::standard()).unwrap();
    assert_eq!(written.escape_ascii().to_string(), bytes.escape_ascii().to_string());
}

#[test]
fn what_a_client_of_version_1_says_and_hears() {
    let (topic, mut packer) = ("t".parse::<Topic>().unwrap(), event::Packer::default());
    packer.encode(&json!({"a": 1})).unwrap();
    let (batch, subscription) =
        (packer.take(), std::sync::Arc::new(Subscription::new("*", Some("a")).unwrap()));
    let kept = Some(Kept { first: 5, offset: 6 });
    let parcel = Parcel {
        topic: topic.clone(),
        publisher: 2,
        since: 3,
        to: 4,
        announces: true,
        kept,
        batch,
    };
    pinned(
        [Hello::Publish { topic: topic.clone(), since: 1 }, Hello::Subscribe(subscription.clone())],
        b"\x01\x01t\x01\x02\x01*\x01\x01a\0",
    );
    pinned(
        [FromClient::Events(parcel), FromClient::Took(7)],
        b"\0\x01t\x02\x03\x04\x01\x01\x05\x06\x01\x08\x04\0\0\0\x81\xa1a\x01\x01\x07",
    );
    let answers = [
        ToClient::Confirmed,
        ToClient::Accepted { parcels: 1, since: 2 },
        ToClient::TooSlow,
        ToClient::Dismissed("x".into()),
    ];
    pinned(answers, b"\0\x02\x01\x02\x03\x04\x01x");

    let deposit = Deposit { publisher: 1, first: 2, batches: vec![Batch::default()] };
    pinned(
        (Call::Directory, Call::Topics(HolderId(9), TopicCall::Append(topic.clone(), deposit))),
        b"\0\x01\x09\0\x01t\x01\x02\x01\0\0",
    );
    pinned(
        [
            TopicCall::Spans(topic.clone().into()),
            TopicCall::Read(subscription, [(topic.clone(), 3)].into()),
        ],
        b"\x01\x01t\x02\x01*\x01\x01a\0\x01\x01t\x03",
    );
    let excerpt = Excerpt { topic: topic.clone(), offsets: 1..2, contents: Contents::Expired };
    let replies = [
        TopicReply::Appended(Some(1)),
        TopicReply::Spans([(topic.clone(), 1..2)].into()),
        TopicReply::Read(vec![excerpt], true),
    ];
    pinned(replies, b"\0\x01\x01\x01\x01\x01t\x01\x02\x02\x01\x01t\x01\x02\x01\x01");
    let brokers = vec![("w".parse().unwrap(), HolderId(1), "h".into())];
    pinned(
        Directory { brokers, has_rules: true, wanted: vec![topic.into()] },
        b"\x01\x01w\x01\x01h\x01\x01\x01t",
    );
}
