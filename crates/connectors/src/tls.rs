//! TLS for the connections that Freshet makes to PostgreSQL.

use std::sync::Arc;

use freshet_repr::{Error, Result, error};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore,
    SignatureScheme,
};

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scrutiny {
    Nothing,
    Chain,
    ChainAndName,
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    chain: Option<Arc<WebPkiServerVerifier>>,
    scrutiny: Scrutiny,
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    error!(INVALID_PARAMETER_VALUE, "cannot set up TLS: {cause}")
}

#[expect(
    deprecated,
    reason = "ring lacks only post-quantum key exchange, and builds far faster than aws-lc"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Those of `authority`, in PEM, or else the system's.
pub fn trusted(authority: Option<&str>) -> Result<Vec<CertificateDer<'static>>> {
    match authority {
        Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(invalid),
        None => Ok(rustls_native_certs::load_native_certs().certs),
    }
}

pub fn client(host: &str, scrutiny: Scrutiny, authority: Option<&str>) -> Result<ClientConnection> {
    let (provider, mut chain) = (provider(), None);
    if scrutiny != Scrutiny::Nothing {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted(authority)?);
        let builder =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&provider));
        chain = Some(builder.build().map_err(invalid)?);
    }
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider));
    let builder = builder.with_safe_default_protocol_versions().map_err(invalid)?.dangerous();
    let verifier = Arc::new(Verifier { provider, chain, scrutiny });
    let config = builder.with_custom_certificate_verifier(verifier).with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(invalid)?;
    ClientConnection::new(Arc::new(config), name).map_err(invalid)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self
            .chain
            .as_ref()
            .map(|it| it.verify_server_cert(own, intermediates, name, ocsp, now))
        {
            None => Ok(ServerCertVerified::assertion()),
            // The name is checked last.
            Some(Err(rustls::Error::InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            ))) if self.scrutiny == Scrutiny::Chain => Ok(ServerCertVerified::assertion()),
            Some(outcome) => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
