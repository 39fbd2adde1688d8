//! The server's half of SCRAM-SHA-256 (RFC 5802 and RFC 7677).

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_repr::{Error, Result, error};
use freshet_session::Verifier;
use hmac::{Hmac, KeyInit, Mac};
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub const MECHANISM: &str = "SCRAM-SHA-256";
/// The same, bound to the server's certificate.
pub const BOUND_MECHANISM: &str = "SCRAM-SHA-256-PLUS";

pub struct Exchange {
    verifier: Verifier,
    /// What the client must repeat in its last message.
    repeated: String,
    /// The messages so far, as they are signed.
    transcript: String,
}

fn malformed() -> Error {
    error!(PROTOCOL_VIOLATION, "malformed SCRAM message")
}

fn sign(key: &[u8], text: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().into()
}

/// For a user who cannot log in. It looks like a real one, and the same each time.
pub fn decoy(user: &str) -> Verifier {
    static KEY: LazyLock<[u8; 32]> = LazyLock::new(rand::random);
    let (stored_key, server_key) = rand::random();
    Verifier { iterations: 4096, salt: sign(&*KEY, user)[..16].to_vec(), stored_key, server_key }
}

/// Plays the client's half too, which prepares the password as any client would.
pub fn is_password(verifier: Verifier, password: &[u8]) -> bool {
    let exchange = || {
        let mut client = ScramSha256::new(password, ChannelBinding::unsupported());
        let first = str::from_utf8(client.message()).ok()?;
        let (server, answer) = Exchange::start(verifier, MECHANISM, first, None).ok()?;
        client.update(answer.as_bytes()).ok()?;
        server.finish(str::from_utf8(client.message()).ok()?).ok()?
    };
    exchange().is_some()
}

impl Exchange {
    /// Answers the client's first message. `binding` is the hash of the certificate, if that was offered.
    pub fn start(
        verifier: Verifier,
        mechanism: &str,
        first: &str,
        binding: Option<&[u8]>,
    ) -> Result<(Exchange, String)> {
        let (flag, bare) = first.split_once(",,").ok_or_else(malformed)?;
        let bound = match (mechanism, flag, binding) {
            (BOUND_MECHANISM, "p=tls-server-end-point", Some(hash)) => hash,
            // With "y" the client says that it saw no offer, so somebody has removed one.
            (MECHANISM, "n", _) | (MECHANISM, "y", None) => &[],
            _ => return Err(error!(PROTOCOL_VIOLATION, "SCRAM channel binding negotiation error")),
        };
        let nonce = bare.strip_prefix("n=").and_then(|it| it.split(',').nth(1)?.strip_prefix("r="));
        let nonce = nonce.filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_graphic()));
        let nonce =
            nonce.ok_or_else(malformed)?.to_owned() + &STANDARD.encode(rand::random::<[u8; 18]>());
        let answer =
            format!("r={nonce},s={},i={}", STANDARD.encode(&verifier.salt), verifier.iterations);
        let channel = STANDARD.encode([flag.as_bytes(), b",,", bound].concat());
        let (repeated, transcript) = (format!("c={channel},r={nonce}"), format!("{bare},{answer}"));
        Ok((Exchange { verifier, repeated, transcript }, answer))
    }

    /// The server's own proof, if the client's holds.
    pub fn finish(self, last: &str) -> Result<Option<String>> {
        let (signed, proof) = last.rsplit_once(",p=").ok_or_else(malformed)?;
        let proof =
            STANDARD.decode(proof).ok().filter(|it| it.len() == 32).ok_or_else(malformed)?;
        if !signed.split(',').take(2).eq(self.repeated.split(',')) {
            return Err(malformed());
        }
        let (transcript, verifier) = (&format!("{},{signed}", self.transcript), self.verifier);
        let signature = sign(&verifier.stored_key, transcript);
        let key = Vec::from_iter(proof.iter().zip(signature).map(|(proof, mask)| proof ^ mask));
        let holds = bool::from(Sha256::digest(key)[..].ct_eq(&verifier.stored_key));
        Ok(holds.then(|| format!("v={}", STANDARD.encode(sign(&verifier.server_key, transcript)))))
    }
}
