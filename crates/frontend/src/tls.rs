//! The server's certificate, which is read again when its files change.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256, Sha384, Sha512};

pub struct Tls {
    /// Of the certificate and of its key.
    files: [PathBuf; 2],
    /// The last one that could be read, with the files as they were last seen.
    latest: Mutex<([FileVersion; 2], Arc<Certificate>)>,
}

pub struct Certificate {
    pub config: Arc<ServerConfig>,
    /// What a login can be bound to (RFC 5929), if the certificate's signature names a hash.
    pub binding: Option<Vec<u8>>,
}

/// The inode, the length and the time of the last change.
type FileVersion = Option<(u64, u64, i64, i64)>;

fn versions(files: &[PathBuf; 2]) -> [FileVersion; 2] {
    let version = |it: std::fs::Metadata| (it.ino(), it.len(), it.ctime(), it.ctime_nsec());
    files.each_ref().map(|path| path.metadata().ok().map(version))
}

impl Tls {
    /// From PEM files. The certificate may be followed by its chain.
    pub fn load(certificate: &Path, key: &Path) -> io::Result<Tls> {
        let files = [certificate, key].map(Path::to_owned);
        let latest = Mutex::new((versions(&files), Certificate::read(&files)?));
        Ok(Tls { files, latest })
    }

    /// For a new connection. A renewal that is half done leaves the old one in use.
    pub(crate) fn certificate(&self) -> Arc<Certificate> {
        let (mut latest, now) = (self.latest.lock(), versions(&self.files));
        if std::mem::replace(&mut latest.0, now) != now {
            match Certificate::read(&self.files) {
                Ok(renewed) => {
                    tracing::info!("the certificate has been read again");
                    latest.1 = renewed;
                }
                Err(error) => tracing::warn!(%error, "the old certificate stays in use"),
            }
        }
        Arc::clone(&latest.1)
    }
}

impl Certificate {
    fn read([certificate, key]: &[PathBuf; 2]) -> io::Result<Arc<Certificate>> {
        let unreadable =
            |path: &Path, cause| io::Error::other(format!("{}: {cause}", path.display()));
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain: Vec<_> = chain.map_err(|cause| unreadable(certificate, cause))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable(key, cause))?;
        let binding = chain.first().and_then(|own| end_point_hash(own));
        let config = ServerConfig::builder_with_provider(freshet_session::tls_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        Ok(Arc::new(Certificate { config: Arc::new(config.map_err(io::Error::other)?), binding }))
    }
}

/// The contents of the first DER value, and what follows it.
fn split_value(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let [_, first, rest @ ..] = der else { return None };
    if *first < 0x80 {
        return rest.split_at_checked(usize::from(*first));
    }
    let (digits, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
    rest.split_at_checked(digits.iter().fold(0, |length, digit| length << 8 | usize::from(*digit)))
}

fn end_point_hash(certificate: &[u8]) -> Option<Vec<u8>> {
    const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01";
    const ECDSA: &[u8] = b"\x2a\x86\x48\xce\x3d\x04\x03";
    let (_, after_body) = split_value(split_value(certificate)?.0)?;
    let (algorithm, _) = split_value(split_value(after_body)?.0)?;
    Some(match algorithm.split_last()? {
        (11, RSA) | (2, ECDSA) => Sha256::digest(certificate).to_vec(),
        (12, RSA) | (3, ECDSA) => Sha384::digest(certificate).to_vec(),
        (13, RSA) | (4, ECDSA) => Sha512::digest(certificate).to_vec(),
        _ => return None,
    })
}

/// The version and the cipher, as `pg_stat_ssl` spells them.
pub fn describe(tls: &rustls::CommonState) -> Option<(String, String)> {
    let (version, cipher) = (tls.protocol_version()?, tls.negotiated_cipher_suite()?.suite());
    Some((format!("{version:?}").replace('_', "."), format!("{cipher:?}").replace("TLS13", "TLS")))
}
