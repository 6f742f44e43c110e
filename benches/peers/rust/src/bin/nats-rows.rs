//! NATS's end of the mesh rows. It speaks the protocol itself, so that no library holds the server back.

use std::io::{BufRead, BufReader, BufWriter, Read, Result, Write};
use std::net::TcpStream;

use koel_workloads::events::{Part, SIZE, TOPIC};

const BUFFER: usize = 64 << 10;

/// Reads the next line that is no ping.
fn next_line(reader: &mut BufReader<TcpStream>, line: &mut Vec<u8>) -> Result<()> {
    loop {
        line.clear();
        reader.read_until(b'\n', line)?;
        assert!(!line.is_empty() && line[0] != b'-', "the server has ended the connection");
        match &line[..4] {
            b"PING" => reader.get_mut().write_all(b"PONG\r\n")?,
            b"INFO" => {}
            _ => return Ok(()),
        }
    }
}

fn main() -> Result<()> {
    let part = Part::from_env().expect("the arguments give no part");
    let (mut socket, mut line) = (TcpStream::connect(&part.address)?, Vec::new());
    socket.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(BUFFER, socket.try_clone()?);
    socket.write_all(b"CONNECT {\"verbose\":false,\"pedantic\":false}\r\n")?;
    if part.subscribes {
        write!(socket, "SUB {TOPIC} 1\r\n")?;
    } else {
        let (mut writer, head) =
            (BufWriter::with_capacity(BUFFER, &socket), format!("PUB {TOPIC} {SIZE}\r\n"));
        part.publish(|event| {
            let written = match event {
                Some(event) => {
                    [head.as_bytes(), event, b"\r\n"].iter().try_for_each(|it| writer.write_all(it))
                }
                None => writer.flush(),
            };
            written.expect("cannot publish");
        });
    }
    socket.write_all(b"PING\r\n")?;
    next_line(&mut reader, &mut line)?;
    if part.subscribes {
        let (mut tally, mut event) = (part.tally(), [0; SIZE + 2]);
        while next_line(&mut reader, &mut line)
            .and_then(|()| reader.read_exact(&mut event))
            .map(|()| tally.take(&event[..SIZE]))?
        {}
    }
    Ok(())
}
