//! Links between real sockets on loopback.

use std::time::Duration;

use koel_protocol::{Credentials, Holder, HolderId, Role};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const WORKER: Holder = Holder { role: Role::Worker, id: HolderId(0xabc) };

/// Calls `callee` at a master's socket, which answers each message with its caller.
async fn call(master: &Credentials, caller: &Credentials, callee: Holder) -> Result<Holder> {
    let server = Endpoint::listen(([127, 0, 0, 1], 0).into(), master, None)?;
    let address = [format!("localhost:{}", server.address().unwrap().port())];
    tokio::spawn(async move {
        let allow = async |it: Connection| {
            if it.peer.id.0 == 13 { Err(Refusal::Denied("not you".into())) } else { Ok(()) }
        };
        let connection = server.accept().await?.admit(allow).await?;
        connection.accept().await.ok()?.grant(&connection.peer, &[]).await.ok()?;
        connection.accept().await.ok()
    });
    let connection = Endpoint::new(caller, None)?.connect(&address, callee, HOUR).await?;
    Ok(connection.open(&(), &[]).await?.answer().await?.0)
}

#[tokio::test]
async fn each_side_needs_a_current_certificate_of_the_same_authority() {
    let (ours, foreign) = (Authority::generate().unwrap(), Authority::generate().unwrap());
    let master = ours.equip(Holder::MASTER, "master", HOUR).unwrap();
    let worker = ours.equip(WORKER, "w", HOUR).unwrap();
    assert_eq!(call(&master, &worker, Holder::MASTER).await.unwrap(), WORKER);

    let stranger = foreign.equip(WORKER, "w", HOUR).unwrap();
    let trusting = Credentials { authority: worker.authority.clone(), ..stranger.clone() };
    let expired = ours.equip(WORKER, "w", Duration::ZERO).unwrap();
    while seconds_now() <= expired.expires_at {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    for (callee, caller) in
        [(&master, &stranger), (&master, &trusting), (&master, &expired), (&worker, &worker)]
    {
        let refused = call(callee, caller, Holder::MASTER).await;
        assert!(matches!(refused, Err(Error::Untrusted(_))), "{refused:?}");
    }
    let unwanted = ours.equip(Holder { id: HolderId(13), ..WORKER }, "w", HOUR).unwrap();
    let refused = call(&master, &unwanted, Holder::MASTER).await;
    assert!(matches!(refused, Err(Error::ShutOut(reason)) if reason == "not you"));
}

#[tokio::test]
async fn a_frame_is_read_back_whole_or_refused() {
    let (mut writer, body) = (Writer(Vec::new()), vec![7; 5 << 20]);
    writer.send_with(&("text", 1_u8), &body).await.unwrap();
    let read =
        async |bytes: &[u8], limit| Reader::new(bytes).receive_with::<(String, u8)>(limit).await;
    let (message, read_body) = read(&writer.0, body.len()).await.unwrap();
    assert!(message == ("text".into(), 1) && read_body == body);
    assert!(matches!(read(&writer.0, body.len() - 1).await, Err(Error::Malformed(_))));
    for length in (0..20).chain([writer.0.len() - 1]) {
        assert!(matches!(read(&writer.0[..length], body.len()).await, Err(Error::Lost(_))));
    }
    let huge_message = b"\xff\xff\xff\xff\0\0\0\0";
    let huge_text = b"\x09\0\0\0\0\0\0\0\xfd\0\0\0\0\0\0\0\x01";
    let left_over = b"\x03\0\0\0\0\0\0\0\0\x01\x02";
    for frame in [&huge_message[..], huge_text, left_over] {
        assert!(matches!(read(frame, 0).await, Err(Error::Malformed(_))));
    }
}

#[test]
fn a_token_survives_being_wrapped_and_no_other_change() {
    let credentials = Authority::generate().unwrap().equip(WORKER, "w", HOUR).unwrap();
    let token = to_token(&credentials).unwrap();
    let wrapped = format!("\u{feff} {}\r\n{}\r\n", &token[..80], &token[80..]);
    assert_eq!(to_token(&from_token(&wrapped).unwrap()).unwrap(), token);
    assert_eq!(from_token(&token).unwrap().authority, credentials.authority);
    for at in 0..token.len() {
        let other = if &token[at..=at] == "A" { "B" } else { "A" };
        assert!(from_token(&token[..at]).is_err());
        assert!(from_token(&[&token[..at], other, &token[at + 1..]].concat()).is_err());
    }
}

#[test]
fn a_port_is_added_only_where_there_is_none() {
    let cases = [
        ("host", "host:7"),
        ("host:1", "host:1"),
        ("::1", "[::1]:7"),
        ("[::1]", "[::1]:7"),
        ("[::1]:1", "[::1]:1"),
    ];
    cases.iter().for_each(|(address, wanted)| assert_eq!(with_port(address, 7), *wanted));
}
