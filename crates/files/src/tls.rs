//! What the TLS clients of other systems share.

use std::sync::Arc;

use freshet_repr::{Result, error};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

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
            .map_err(|cause| error!(INVALID_PARAMETER_VALUE, "cannot set up TLS: {cause}")),
        None => Ok(rustls_native_certs::load_native_certs().certs),
    }
}
