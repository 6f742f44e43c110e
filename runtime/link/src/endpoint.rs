//! A UDP socket that makes and takes QUIC connections, and how they are set up.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use koel_protocol::{Credentials, Holder};
use parking_lot::Mutex;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, EndpointConfig, MtuDiscoveryConfig, ServerConfig, TransportConfig};
use rustix::net::sockopt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{CipherSuite, RootCertStore};
use tokio::time::timeout;

use crate::authority::server_name;
use crate::{Connection, Error, Incoming, Result};

/// The largest datagram. Ten must fit in one send, and quinn does not report it if they do not.
const MAX_DATAGRAM: u16 = 6500;
const SOCKET_BUFFER: usize = 4 << 20;
/// The longest that a connection may be silent. The caller asks for less.
const MAX_SILENCE: Duration = Duration::from_secs(60);
const ALPN: &[u8] = b"koel";

/// Adds `port` to a host name or an IP address, unless it has one.
pub fn with_port(address: &str, port: u16) -> String {
    match address.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) if address.contains(':') => address.to_owned(),
        Err(_) => format!("{address}:{port}"),
    }
}

/// One process's end of its links. Clones share it. It must be made and used inside tokio.
#[derive(Clone)]
pub struct Endpoint(Arc<Sockets>);

struct Sockets {
    listening: Option<quinn::Endpoint>,
    /// For calls that the listening socket cannot make, over IPv4 and IPv6.
    spares: Mutex<[Option<quinn::Endpoint>; 2]>,
    ports: Option<RangeInclusive<u16>>,
    client: Mutex<ClientConfig>,
}

impl Endpoint {
    /// An endpoint that calls, from one of `ports` if they are given, and cannot be called.
    pub fn new(credentials: &Credentials, ports: Option<RangeInclusive<u16>>) -> Result<Self> {
        let (client, spares) = (configure(credentials)?.0.into(), Mutex::default());
        Ok(Self(Arc::new(Sockets { listening: None, spares, ports, client })))
    }

    /// An endpoint that also takes calls at `address`. Port 0 stands for any of `ports`.
    pub fn listen(
        address: SocketAddr,
        credentials: &Credentials,
        ports: Option<RangeInclusive<u16>>,
    ) -> Result<Self> {
        let (client, server) = configure(credentials)?;
        let (listening, spares) = (Some(open(address, &ports, Some(server))?), Mutex::default());
        Ok(Self(Arc::new(Sockets { listening, spares, ports, client: client.into() })))
    }

    /// Where it takes calls.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.listening.as_ref()?.local_addr().ok()
    }

    /// Shows these credentials from now on. Connections that are open stay so.
    pub fn renew(&self, credentials: &Credentials) -> Result<()> {
        let (client, server) = configure(credentials)?;
        *self.0.client.lock() = client;
        self.0.listening.as_ref().inspect(|socket| socket.set_server_config(Some(server)));
        Ok(())
    }

    /// Waits for a call.
    pub async fn accept(&self) -> Option<Incoming> {
        self.0.listening.as_ref()?.accept().await.map(Incoming)
    }

    /// Calls `holder` at all the IP addresses of `addresses` at once, and keeps the first connection.
    /// That is lost after `patience` without a packet, which is also how long the call may take.
    pub async fn connect(
        &self,
        addresses: &[String],
        holder: Holder,
        patience: Duration,
    ) -> Result<Connection> {
        let call_host = async |host: &String| {
            let found = tokio::net::lookup_host(host).await;
            let found =
                found.map_err(|error| Error::Unreachable(host.clone(), error.to_string()))?;
            first(found.map(|address| self.call(address, holder, patience))).await
        };
        let silent = || format!("no answer within {} s (UDP must be open)", patience.as_secs());
        match timeout(patience, first(addresses.iter().map(call_host))).await {
            Ok(Err(Error::Lost(_))) | Err(_) => {
                Err(Error::Unreachable(addresses.join(" or "), silent()))
            }
            Ok(outcome) => outcome,
        }
    }

    async fn call(
        &self,
        address: SocketAddr,
        holder: Holder,
        patience: Duration,
    ) -> Result<Connection> {
        let mut config = self.0.client.lock().clone();
        config.transport_config(transport(patience, true));
        let calling = self.socket_for(address)?.connect_with(config, address, &server_name(holder));
        let calling =
            calling.map_err(|error| Error::Unreachable(address.to_string(), error.to_string()))?;
        Connection::greet(calling.await?).await
    }

    fn socket_for(&self, to: SocketAddr) -> Result<quinn::Endpoint> {
        let reaches = |own: SocketAddr| {
            own.is_ipv6() == to.is_ipv6() && (to.ip().is_loopback() || !own.ip().is_loopback())
        };
        if let Some(listening) =
            self.0.listening.as_ref().filter(|_| self.address().is_some_and(reaches))
        {
            return Ok(listening.clone());
        }
        let any =
            if to.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let ip = if to.ip().is_loopback() { to.ip() } else { any };
        let spare = &mut self.0.spares.lock()[usize::from(to.is_ipv6())];
        match spare.as_ref().filter(|spare| spare.local_addr().is_ok_and(reaches)) {
            Some(spare) => Ok(spare.clone()),
            None => Ok(spare.insert(open(SocketAddr::new(ip, 0), &self.0.ports, None)?).clone()),
        }
    }

    /// Closes every connection, and gives the peers a moment to hear of it.
    pub async fn close(&self) {
        let spares = self.0.spares.lock().clone();
        for socket in spares.iter().flatten().chain(&self.0.listening) {
            socket.close(0_u8.into(), b"");
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// The first call to succeed. One that is turned away settles it too, if no other succeeds soon.
async fn first(
    calls: impl Iterator<Item = impl Future<Output = Result<Connection>>>,
) -> Result<Connection> {
    let (mut calls, mut failure) = (FuturesUnordered::from_iter(calls), Error::lost("no address"));
    let mut wait = Duration::MAX;
    while let Ok(Some(outcome)) = timeout(wait, calls.next()).await {
        match outcome {
            Ok(connection) => return Ok(connection),
            Err(error @ (Error::Untrusted(_) | Error::ShutOut(_))) => {
                (failure, wait) = (error, Duration::from_millis(500));
            }
            Err(error) if wait == Duration::MAX => failure = error,
            Err(_) => {}
        }
    }
    Err(failure)
}

fn open(
    address: SocketAddr,
    ports: &Option<RangeInclusive<u16>>,
    server: Option<ServerConfig>,
) -> Result<quinn::Endpoint> {
    let range = ports.clone().filter(|_| address.port() == 0);
    let open = || -> io::Result<_> {
        let socket = match range.clone() {
            None => UdpSocket::bind(address)?,
            Some(range) => range
                .map(|port| UdpSocket::bind((address.ip(), port)))
                .find(|bound| {
                    !bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
                })
                .unwrap_or_else(|| Err(io::Error::other("every port of `--ports` is in use")))?,
        };
        // The system cuts these down to its own limit.
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER)?;
        let mut config = EndpointConfig::default();
        config.max_udp_payload_size(MAX_DATAGRAM).map_err(io::Error::other)?;
        quinn::Endpoint::new(config, server, socket, Arc::new(quinn::TokioRuntime))
    };
    open().map_err(|error| Error::System(format!("cannot listen on {address}"), error))
}

fn transport(patience: Duration, calling: bool) -> Arc<TransportConfig> {
    let (mut transport, mut discovery) =
        (TransportConfig::default(), MtuDiscoveryConfig::default());
    discovery.upper_bound(MAX_DATAGRAM).black_hole_cooldown(Duration::from_secs(5));
    transport
        .max_idle_timeout(patience.min(MAX_SILENCE).try_into().ok())
        .keep_alive_interval(calling.then_some(patience / 8))
        // The default of 333 ms would make one lost packet of a handshake cost a second.
        .initial_rtt(Duration::from_millis(30))
        .mtu_discovery_config(Some(discovery))
        .max_concurrent_uni_streams(0_u8.into())
        .max_concurrent_bidi_streams(512_u16.into())
        .stream_receive_window((16_u32 << 20).into())
        .receive_window((64_u32 << 20).into())
        .send_window(16 << 20)
        .datagram_receive_buffer_size(None);
    Arc::new(transport)
}

fn configure(credentials: &Credentials) -> Result<(ClientConfig, ServerConfig)> {
    let configure = || -> std::result::Result<_, Box<dyn std::error::Error>> {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes());
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&credentials.authority)?)?;
        let (roots, chain) = (Arc::new(roots), vec![certificate(&credentials.certificate)?]);
        let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())?;
        // Named each time, since a topology's other libraries may bring a second provider.
        #[allow(deprecated, reason = "ring has no post-quantum exchange, but builds in seconds")]
        let mut provider = rustls::crypto::ring::default_provider();
        // The fastest first.
        provider
            .cipher_suites
            .sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let provider = Arc::new(provider);

        let mut client = rustls::ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(chain.clone(), key.clone_key())?;
        client.alpn_protocols = vec![ALPN.into()];

        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
        let mut server = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)?;
        // A resumed session would not show a certificate, which may have expired since.
        (server.alpn_protocols, server.send_tls13_tickets) = (vec![ALPN.into()], 0);

        let mut server = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(server)?));
        server.transport_config(transport(MAX_SILENCE, false));
        Ok((ClientConfig::new(Arc::new(QuicClientConfig::try_from(client)?)), server))
    };
    configure().map_err(Error::credentials)
}
