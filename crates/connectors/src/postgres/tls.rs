//! TLS to PostgreSQL. It uses OpenSSL, as libpq does, so the certificates that work there work here.

use std::net::{IpAddr, TcpStream};

use freshet_catalog::Access;
use freshet_repr::{Error, Result, error};
use openssl::nid::Nid;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslStream, SslVerifyMode, SslVersion};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};
use openssl::x509::{X509, X509Ref, X509VerifyResult};

use freshet_files::tls::trusted;

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(CONNECTION_FAILURE, "cannot connect to PostgreSQL with TLS: {cause}")
}

pub fn secure(socket: TcpStream, access: &Access, mode: &str) -> Result<SslStream<TcpStream>> {
    let (host, authority) =
        (access.get("host").unwrap_or_default(), access.get("ssl certificate authority"));
    let mut context = SslContext::builder(SslMethod::tls_client()).map_err(failed)?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2)).map_err(failed)?;
    if mode.starts_with("verify") || authority.is_some() {
        context.set_verify(SslVerifyMode::PEER);
        context.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN).map_err(failed)?;
        for certificate in trusted(authority)?.iter().filter_map(|it| X509::from_der(it).ok()) {
            context.cert_store_mut().add_cert(certificate).map_err(failed)?;
        }
    }
    let (mut session, address) =
        (Ssl::new(&context.build()).map_err(failed)?, host.parse::<IpAddr>().ok());
    if address.is_none() {
        session.set_hostname(host).map_err(failed)?;
        if mode == "verify-full" {
            session.param_mut().set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
            session.param_mut().set_host(host).map_err(failed)?;
        }
    }
    let mut stream = SslStream::new(session, socket).map_err(failed)?;
    stream.connect().map_err(|cause| match stream.ssl().verify_result() {
        X509VerifyResult::OK => failed(cause),
        reason => failed(format_args!("its certificate is refused: {reason}")),
    })?;
    let is_named =
        |address| stream.ssl().peer_certificate().is_some_and(|it| names(&it, host, address));
    match address.filter(|_| mode == "verify-full").is_none_or(is_named) {
        true => Ok(stream),
        false => Err(failed(format_args!("its certificate is not for {host}"))),
    }
}

/// libpq also finds an address among the names, and in the common name if there is no other address.
fn names(certificate: &X509Ref, host: &str, address: IpAddr) -> bool {
    let octets = match address {
        IpAddr::V4(it) => it.octets().to_vec(),
        IpAddr::V6(it) => it.octets().to_vec(),
    };
    let others = Vec::from_iter(certificate.subject_alt_names().into_iter().flatten());
    let mut common = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
    others.iter().any(|it| it.ipaddress() == Some(&octets) || it.dnsname() == Some(host))
        || (others.iter().all(|it| it.ipaddress().is_none())
            && common.next().is_some_and(|it| it.data().as_slice() == host.as_bytes()))
}
