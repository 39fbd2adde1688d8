//! A TLS connection that one thread can read while another writes.
//!
//! Neither end has a certificate. The one that is called shows a key that it has just made, and the
//! handshake then ties the cluster's secret to this very connection, through [`Channel::binding`].

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, ServerConfig,
    ServerConnection, SignatureScheme,
};
use timely::communication::allocator::zero_copy::stream::Stream;

use super::wire::BUFFER_BYTES;

/// Clones share the connection.
#[derive(Clone)]
pub struct Channel(Arc<Shared>);

struct Shared {
    socket: TcpStream,
    /// Never held while the socket blocks.
    tls: Mutex<Connection>,
    incoming: Mutex<BufReader<TcpStream>>,
    /// Held until they are written, so that records keep their order.
    outgoing: Mutex<Vec<u8>>,
}

#[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn with_any_key() -> Result<Connection, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_protocol_versions(&[&TLS13])?.dangerous();
    let config = builder.with_custom_certificate_verifier(Arc::new(AnyKey)).with_no_client_auth();
    let unnamed = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
    ClientConnection::new(Arc::new(config), unnamed).map(Connection::from)
}

fn with_new_key() -> Result<Connection, rustls::Error> {
    let (provider, pair) = (provider(), Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()));
    let pair = pair.map_err(|_| rustls::Error::FailedToGetRandomBytes)?.as_ref().to_vec();
    let private = provider.key_provider.load_private_key(PrivatePkcs8KeyDer::from(pair).into())?;
    let public = Vec::from_iter(private.public_key().map(|key| key.to_vec().into()));
    let key = AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(public, private)));
    let builder =
        ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(key));
    config.send_tls13_tickets = 0;
    ServerConnection::new(Arc::new(config)).map(Connection::from)
}

impl Channel {
    pub fn connect(socket: TcpStream) -> io::Result<Channel> {
        Channel::open(socket, with_any_key().map_err(io::Error::other)?)
    }

    pub fn accept(socket: TcpStream) -> io::Result<Channel> {
        Channel::open(socket, with_new_key().map_err(io::Error::other)?)
    }

    fn open(mut socket: TcpStream, mut tls: Connection) -> io::Result<Channel> {
        while tls.is_handshaking() {
            tls.complete_io(&mut socket).map_err(|error| match error.kind() {
                ErrorKind::InvalidData => {
                    io::Error::other("it does not speak the protocol of this version's workers")
                }
                _ => error,
            })?;
        }
        let incoming = Mutex::new(BufReader::with_capacity(BUFFER_BYTES, socket.try_clone()?));
        let (tls, outgoing) = (Mutex::new(tls), Mutex::default());
        Ok(Channel(Arc::new(Shared { socket, tls, incoming, outgoing })))
    }

    /// The same at both ends, unless somebody stands between them (RFC 9266).
    pub fn binding(&self) -> io::Result<[u8; 32]> {
        let tls = self.0.tls.lock();
        tls.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None)
            .map_err(io::Error::other)
    }

    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.0.socket.set_read_timeout(timeout)
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut incoming = self.0.incoming.lock();
        loop {
            match self.0.tls.lock().reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let mut records = match incoming.fill_buf() {
                Ok([]) => return Ok(0),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            };
            let mut tls = self.0.tls.lock();
            let taken = tls.read_tls(&mut records)?;
            incoming.consume(taken);
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut outgoing, mut tls) = (self.0.outgoing.lock(), self.0.tls.lock());
        let taken = tls.writer().write(bytes)?;
        outgoing.clear();
        while tls.wants_write() {
            tls.write_tls(&mut *outgoing)?;
        }
        drop(tls);
        (&self.0.socket).write_all(&outgoing).map(|()| taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Channel {
    fn try_clone(&self) -> io::Result<Channel> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.0.socket.set_nonblocking(nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.0.socket.shutdown(how)
    }
}

/// Takes a raw public key (RFC 7250), from whoever holds its private half.
#[derive(Debug)]
struct AnyKey;

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
