//! Text that the server uses and never shows, and how it is sealed for storing.

use std::sync::Arc;

use freshet_repr::{Error, ObjectId, Result, error};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Item};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Secret {
        Secret(text)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret")
    }
}

/// In hex: a random nonce, then the text under ChaCha20-Poly1305. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed {
    sealed: String,
}

/// It lives outside the database, so that a copy of that gives no secret away.
#[derive(Clone, Debug)]
pub struct SealingKey(Arc<LessSafeKey>);

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map(|()| bytes).map_err(Error::internal)
}

impl SealingKey {
    /// What a new key is derived from.
    pub fn new_material() -> Result<String> {
        random::<32>().map(hex::encode)
    }

    pub fn derive(material: &[u8]) -> Result<SealingKey> {
        let extracted = Salt::new(HKDF_SHA256, b"freshet").extract(material);
        let key = extracted.expand(&[b"secrets"], &CHACHA20_POLY1305).map_err(Error::internal)?;
        Ok(SealingKey(Arc::new(LessSafeKey::new(key.into()))))
    }

    pub fn seal(&self, secret: &Secret) -> Result<Sealed> {
        let (nonce, mut bytes) = (random()?, secret.0.clone().into_bytes());
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .map_err(Error::internal)?;
        Ok(Sealed { sealed: hex::encode([&nonce[..], &bytes].concat()) })
    }

    /// `None` if another key has sealed it.
    pub fn open(&self, Sealed { sealed }: &Sealed) -> Option<Secret> {
        let mut bytes = hex::decode(sealed).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let text = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed);
        Some(Secret(str::from_utf8(text.ok()?).ok()?.to_owned()))
    }
}

impl Catalog {
    /// The item that holds this text.
    pub fn seal(&self, secret: &Secret) -> Result<Item> {
        Ok(Item::Secret(self.sealing_key()?.seal(secret)?))
    }

    /// For an id that a definition has.
    pub fn secret(&self, id: ObjectId) -> Result<Secret> {
        match self.get(id).map(|object| (&object.name, &object.item)) {
            Some((name, Item::Secret(sealed))) => {
                self.sealing_key()?.open(sealed).ok_or_else(|| {
                    error!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "secret \"{name}\" was sealed with another key, and must be set again"
                    )
                    .with_hint("Use ALTER SECRET, or start the server with that key as --key-file.")
                })
            }
            _ => Err(Error::internal("a secret has gone")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sealed with Python's `cryptography`, under a nonce of the bytes 0 to 11.
    const STORED: &str =
        r#"{"sealed":"000102030405060708090a0b2a4e67938ca8637367d7c5744dcd5a1a2445bf93de1399"}"#;

    #[test]
    fn the_sealed_form_opens_with_its_key_only() {
        let sealed = serde_json::from_str(STORED).unwrap();
        let open = |material| SealingKey::derive(material).unwrap().open(&sealed);
        assert_eq!(open(b"key"), Some(Secret::new("sésame".into())));
        assert_eq!(open(b"other"), None);
    }
}
