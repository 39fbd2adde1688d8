//! Text that the server uses and never shows.

use freshet_repr::{Error, ObjectId, Result};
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

impl Catalog {
    /// For an id that a definition has.
    pub fn secret(&self, id: ObjectId) -> Result<&Secret> {
        match self.get(id).map(|object| &object.item) {
            Some(Item::Secret(secret)) => Ok(secret),
            _ => Err(Error::internal("a secret has gone")),
        }
    }
}
