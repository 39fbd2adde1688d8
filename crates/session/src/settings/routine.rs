//! The settings that a routine has for the time of its call.

use freshet_catalog::Catalog;
use freshet_repr::{ObjectId, Result};

use super::{Settings, check, joined, key, unrecognized};

impl Settings {
    /// For `SET` in a routine's definition. No values are `FROM CURRENT`.
    pub fn lasting(&self, name: &str, values: &[String], catalog: &Catalog) -> Result<String> {
        let value = match joined(name, values)? {
            Some(value) => check(name, &value, catalog)?,
            None => self.get(name).ok_or_else(|| unrecognized(name))?.to_owned(),
        };
        self.authorize_lasting(&key(name), &value, catalog).map(|()| value)
    }

    pub fn for_routine(
        &self,
        definer: Option<ObjectId>,
        own: &[(String, String)],
        catalog: &Catalog,
    ) -> Result<Settings> {
        let mut settings = self.clone();
        if let Some(definer) = definer {
            (settings.identity.user, settings.identity.is_definer) = (definer, true);
            settings.resolve_path(self.text("search_path"), catalog)?;
        }
        for (name, value) in own {
            settings.change(name, value, catalog)?;
        }
        Ok(settings)
    }
}
