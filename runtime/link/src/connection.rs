//! A connection whose peer is known, and the handshake that leads to one.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use koel_protocol::{Holder, MAX_OBJECT, Refusal, Role, VERSIONS, Versions};
use quinn::{ConnectionError, RecvStream, SendStream};
use rustls::pki_types::CertificateDer;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::authority::holder_of;
use crate::{Error, Reader, Result, Writer};

/// How long a caller may take over the handshake.
const HANDSHAKE: Duration = Duration::from_secs(10);
/// The code that a connection is closed with when its peer is shut out.
const SHUT_OUT: u8 = 1;
/// The codes of QUIC that stand for TLS alerts.
const ALERTS: std::ops::Range<u64> = 0x100..0x200;

impl From<ConnectionError> for Error {
    fn from(error: ConnectionError) -> Self {
        match &error {
            ConnectionError::ApplicationClosed(close) if close.error_code == SHUT_OUT.into() => {
                Self::ShutOut(String::from_utf8_lossy(&close.reason).into())
            }
            ConnectionError::TransportError(ours) if ALERTS.contains(&ours.code.into()) => {
                Self::Untrusted(format!(
                    "the peer is not of this cluster, or a certificate has expired ({})",
                    ours.reason
                ))
            }
            ConnectionError::ConnectionClosed(theirs)
                if ALERTS.contains(&theirs.error_code.into()) =>
            {
                let reason = theirs.reason.escape_ascii();
                Self::Untrusted(format!(
                    "the peer does not accept our certificate: it is of another cluster, or a certificate has expired ({reason})"
                ))
            }
            _ => Self::lost(error),
        }
    }
}

/// A call that has yet to prove who it is from.
pub struct Incoming(pub(crate) quinn::Incoming);

impl Incoming {
    /// Like [`admit`](Self::admit), for any holder of one role.
    pub async fn admit_only(self, role: Role) -> Option<Connection> {
        let allow = async |connection: Connection| match connection.peer.role {
            other if other != role => {
                Err(Refusal::Denied(format!("the role `{other}` may not call here")))
            }
            _ => Ok(()),
        };
        self.admit(allow).await
    }

    /// Takes the call if its certificate is of this cluster, `allow` has no objection to it,
    /// and it shares a protocol version. A refusal is logged.
    pub async fn admit<F: Future<Output = std::result::Result<(), Refusal>>>(
        self,
        allow: impl FnOnce(Connection) -> F,
    ) -> Option<Connection> {
        let from = self.0.remote_address();
        let handshake = async {
            let connection = Connection::new(self.0.await?)?;
            let greeted = async {
                allow(connection.clone()).await?;
                let mut channel = connection.accept().await?;
                VERSIONS.agree(channel.reader.receive().await?).map_err(Error::ShutOut)?;
                channel.writer.send(&VERSIONS).await
            };
            let turn_away = |error: &Error| {
                if error.is_passing() { connection.close() } else { connection.shut_out(error) }
            };
            greeted.await.inspect_err(turn_away).map(|()| connection)
        };
        let outcome = timeout(HANDSHAKE, handshake).await;
        match outcome.unwrap_or_else(|_| Err(Error::lost("the handshake took too long"))) {
            Ok(connection) => return Some(connection),
            // A caller that tries several addresses drops all calls but one.
            Err(error @ Error::Lost(_)) => tracing::debug!("a call from {from} ended: {error}"),
            Err(error) => tracing::warn!("refused a connection from {from}: {error}"),
        }
        None
    }
}

/// A connection to a holder of this cluster. It closes when its clones and channels are dropped.
#[derive(Clone)]
pub struct Connection {
    quic: quinn::Connection,
    /// Who is at the other end.
    pub peer: Holder,
}

/// One stream in each direction.
pub struct Channel {
    /// The way out.
    pub writer: Writer<SendStream>,
    /// The way in.
    pub reader: Reader<RecvStream>,
}

impl Connection {
    fn new(quic: quinn::Connection) -> Result<Self> {
        let chain = quic.peer_identity().and_then(|it| it.downcast::<Vec<CertificateDer>>().ok());
        let peer = chain.and_then(|chain| holder_of(chain.first()?));
        let peer =
            peer.ok_or_else(|| Error::Untrusted("the certificate names no known role".into()))?;
        Ok(Self { quic, peer })
    }

    /// The caller's side of the handshake. Only the answer shows that its certificate was accepted.
    pub(crate) async fn greet(quic: quinn::Connection) -> Result<Self> {
        let connection = Self::new(quic)?;
        let theirs: Versions = connection.open(&VERSIONS, &[]).await?.reader.receive().await?;
        VERSIONS.agree(theirs).map_err(Error::ShutOut).map(|_| connection)
    }

    /// The peer's address.
    pub fn address(&self) -> SocketAddr {
        self.quic.remote_address()
    }

    /// Opens a channel, which the peer learns of when something is written to it.
    pub async fn channel(&self) -> Result<Channel> {
        Ok(Channel::new(self.quic.open_bi().await?))
    }

    /// Opens a channel with this first message.
    pub async fn open(&self, message: &impl Serialize, body: &[u8]) -> Result<Channel> {
        let mut channel = self.channel().await?;
        match channel.writer.send_with(message, body).await {
            // A peer that refuses at once stops reading, and the answer says why.
            Err(Error::Lost(_)) if self.is_open() => Ok(channel),
            sent => sent.map(|()| channel),
        }
    }

    /// Waits for the peer to open a channel.
    pub async fn accept(&self) -> Result<Channel> {
        Ok(Channel::new(self.quic.accept_bi().await?))
    }

    /// Whether it has not been closed or lost.
    pub fn is_open(&self) -> bool {
        self.quic.close_reason().is_none()
    }

    /// Waits until it is closed or lost.
    pub async fn closed(&self) -> Error {
        self.quic.closed().await.into()
    }

    /// Whether it has been lost, as opposed to being open or closed on purpose.
    pub fn is_broken(&self) -> bool {
        use ConnectionError::{ApplicationClosed, LocallyClosed};
        !matches!(self.quic.close_reason(), None | Some(ApplicationClosed(_) | LocallyClosed))
    }

    /// Closes it at once. What has not been delivered is lost.
    pub fn close(&self) {
        self.quic.close(0_u8.into(), b"");
    }

    /// Closes it, and tells the peer why it is not wanted.
    pub fn shut_out(&self, reason: impl ToString) {
        self.quic.close(SHUT_OUT.into(), reason.to_string().as_bytes());
    }
}

impl Channel {
    fn new((writer, reader): (SendStream, RecvStream)) -> Self {
        Self { writer: Writer(writer), reader: Reader::new(reader) }
    }

    /// Reads the answer to a request, and its body.
    pub async fn answer<T: DeserializeOwned>(&mut self) -> Result<(T, Bytes)> {
        let (answer, body) =
            self.reader.receive_with::<std::result::Result<T, Refusal>>(MAX_OBJECT).await?;
        Ok((answer?, body))
    }

    /// Says that a request has been carried out.
    pub async fn grant(&mut self, answer: &impl Serialize, body: &[u8]) -> Result<()> {
        self.writer.send_with(&Ok::<_, Refusal>(answer), body).await
    }

    /// Says that it has not.
    pub async fn refuse(&mut self, refusal: &Refusal) -> Result<()> {
        self.writer.send(&Err::<(), _>(refusal)).await
    }
}
