//! Passwords are kept only as SCRAM verifiers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_catalog::Secret;
use freshet_repr::{Error, Result};

/// `SCRAM-SHA-256$iterations:salt$stored key:server key`.
pub struct Verifier {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: [u8; 32],
    pub server_key: [u8; 32],
}

impl Verifier {
    pub fn parse(text: &str) -> Option<Verifier> {
        let (salting, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let ((iterations, salt), (stored, server)) =
            (salting.split_once(':')?, keys.split_once(':')?);
        let key = |text| STANDARD.decode(text).ok()?.try_into().ok();
        Some(Verifier {
            iterations: iterations.parse().ok()?,
            salt: STANDARD.decode(salt).ok()?,
            stored_key: key(stored)?,
            server_key: key(server)?,
        })
    }
}

/// A verifier, as psql's `\password` sends one, is taken as it is. The empty password is none.
pub fn verifier_for(password: &str) -> Result<Option<Secret>> {
    let is_md5 =
        |digits: &str| digits.len() == 32 && digits.bytes().all(|it| it.is_ascii_hexdigit());
    if password.strip_prefix("md5").is_some_and(is_md5) {
        return Err(Error::unsupported("an MD5 password").with_hint("Give the password itself."));
    }
    let verifier = || match Verifier::parse(password) {
        Some(_) => password.to_owned(),
        None => postgres_protocol::password::scram_sha_256(password.as_bytes()),
    };
    Ok((!password.is_empty()).then(verifier).map(Secret::new))
}
