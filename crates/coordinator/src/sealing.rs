//! The key that seals secrets, and the erasure of those that format 1 stored in the clear.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use freshet_catalog::{Catalog, Item, SealingKey, builtin};
use freshet_connectors::ledger::{self, Note};
use freshet_repr::{Result, bail, error};
use freshet_table::Committer;

use crate::connectors::Gateway;
use crate::{Config, Coordinator};

/// In the data folder, unless the configuration names another.
const KEY_FILE: &str = "KEY";
const SHORTEST_STRONG_KEY: usize = 16;

/// Makes the file if it is missing.
pub fn read_key(config: &Config) -> Result<SealingKey> {
    let path = config.key_file.clone().unwrap_or_else(|| config.data_dir.join(KEY_FILE));
    let shown = path.display();
    let failed = |cause| error!(IO_ERROR, "cannot use the key file {shown}: {cause}");
    let contents = match fs::read(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            let material = SealingKey::new_material()?;
            write_key(&path, &material).map_err(failed)?;
            tracing::info!(file = %shown, "made a key for secrets; backups do not have it");
            material.into_bytes()
        }
        contents => contents.map_err(failed)?,
    };
    // An editor may have added these.
    let material = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&contents).trim_ascii();
    match material.len() {
        0 => bail!(
            INVALID_PARAMETER_VALUE,
            "the key file {shown} is empty; remove it to get a new key"
        ),
        1..SHORTEST_STRONG_KEY => tracing::warn!(file = %shown, "the key is short enough to guess"),
        _ => {}
    }
    SealingKey::derive(material)
}

/// Only its owner can read it. It is whole and durable before anything is sealed with it.
fn write_key(path: &Path, material: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{material}")?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(&path)?;
    File::open(folder)?.sync_all()
}

/// Reports the secrets that the key does not open.
pub fn check_secrets(catalog: &Catalog) {
    for object in catalog.objects().filter(|it| matches!(it.item, Item::Secret(_))) {
        catalog.secret(object.id).err().inspect(|error| tracing::warn!("{error}"));
    }
}

impl Coordinator {
    /// Removes each trace of clear secrets, those that were dropped included. A crash before the
    /// note at the end repeats it. Call it once the catalog is sealed, and before any source runs.
    pub(crate) fn erase_clear_secrets(self: &Arc<Self>) -> Result<()> {
        let (host, owner) = (&Gateway::new(self)?, builtin::LEDGER.0);
        if ledger::note(host.ledger(), owner, Note::Sealed)? == Some(true) {
            return Ok(());
        }
        if self.starts > 1 {
            freshet_connectors::seal_slot_notes(host)?;
            self.storage.erase_superseded(host.ledger(), self.now())?;
        }
        ledger::set_note(host, owner, Note::Sealed, &true)
    }
}
