//! Relays on loopback that add what librdkafka's broker lacks. Each returns its port.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use rdkafka::types::RDKafkaApiKey;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use super::Broker;

fn listen(serve: impl Fn(TcpStream) -> std::io::Result<()> + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(client));
        }
    });
    port
}

/// It demands a certificate that the authority has signed.
pub fn with_tls(target: SocketAddr, [authority, certificate, key]: &[String; 3]) -> u16 {
    let parsed = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(parsed(authority)).unwrap();
    #[expect(deprecated, reason = "it is the one that the server is built with")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let verifier =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&provider));
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(
            vec![parsed(certificate)],
            PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
        );
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    listen(move |client| {
        client.set_nonblocking(true)?;
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
            let mut client = acceptor.accept(tokio::net::TcpStream::from_std(client)?).await?;
            let mut target = tokio::net::TcpStream::connect(target).await?;
            tokio::io::copy_bidirectional(&mut client, &mut target).await.map(drop)
        })
    })
}

fn frame(socket: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    socket.read_exact(&mut frame[4..]).map(|()| frame)
}

/// `redirect` gets each request before the broker does, and `amend` gets it with its answer.
fn amending(
    broker: &Broker,
    redirect: impl Fn(&mut [u8]) + Clone + Send + 'static,
    amend: impl Fn(&[u8], &mut [u8]) + Clone + Send + 'static,
) -> u16 {
    let target = broker.address();
    listen(move |mut client| {
        let mut target = TcpStream::connect(target)?;
        loop {
            let mut request = frame(&mut client)?;
            redirect(&mut request);
            target.write_all(&request)?;
            let mut answer = frame(&mut target)?;
            amend(&request, &mut answer);
            client.write_all(&answer)?;
        }
    })
}

/// It finds offsets by time, in one partition whose records have these timestamps.
pub fn with_time_index(broker: &Broker, timestamps: &'static [i64]) -> u16 {
    // In these versions, a request ends with the time and its answer with the offset.
    broker.cluster.apiversion(RDKafkaApiKey::ListOffsets, Some(1), Some(2)).unwrap();
    amending(
        broker,
        |_| {},
        move |request, answer| {
            let time = i64::from_be_bytes(*request.last_chunk().unwrap());
            if request[4..6] == i16::from(RDKafkaApiKey::ListOffsets).to_be_bytes() && time >= 0 {
                let offset =
                    timestamps.iter().position(|it| *it >= time).map_or(-1, |it| it as i64);
                *answer.last_chunk_mut().unwrap() = offset.to_be_bytes();
            }
        },
    )
}

/// It answers a fetch from within a batch with the next one, in one partition whose batches have this size.
pub fn with_whole_batches(broker: &Broker, records: u64) -> u16 {
    // In this version, a request ends with the offset and a limit of bytes.
    broker.cluster.apiversion(RDKafkaApiKey::Fetch, Some(4), Some(4)).unwrap();
    let redirect = move |request: &mut [u8]| {
        if request[4..6] == i16::from(RDKafkaApiKey::Fetch).to_be_bytes() {
            let offset = request.last_chunk_mut::<12>().unwrap().first_chunk_mut().unwrap();
            *offset = u64::from_be_bytes(*offset).next_multiple_of(records).to_be_bytes();
        }
    };
    amending(broker, redirect, |_, _| {})
}

/// It gives the markers of transactions their checksums, which the broker leaves at 0.
pub fn with_sound_markers(broker: &Broker) -> u16 {
    // The version of the format, the checksum, and the attributes of a control batch.
    const HEAD: [u8; 7] = [2, 0, 0, 0, 0, 0, 0x30];
    const CHECKED_BYTES: usize = 57;
    amending(
        broker,
        |_| {},
        |_, answer| {
            if let Some(at) = answer.windows(5 + CHECKED_BYTES).position(|it| it.starts_with(&HEAD))
            {
                let checksum = crc32c::crc32c(&answer[at + 5..][..CHECKED_BYTES]);
                answer[at + 1..at + 5].copy_from_slice(&checksum.to_be_bytes());
            }
        },
    )
}
