//! `has_table_privilege` and its kin. The one role may do everything, so the answer is true once
//! the question is about something that exists.

use freshet_catalog::builtin::{SUPERUSER, SUPERUSER_ID};
use freshet_catalog::{Item, Name, Namespace};
use freshet_expr::{Reference, Securable, SystemCatalog, quote_identifier};
use freshet_repr::{ObjectId, Registry, Result, bail};

use super::Subject;
use super::functions::column_named;

pub const TABLE_PRIVILEGES: [&str; 7] =
    ["INSERT", "SELECT", "UPDATE", "DELETE", "TRUNCATE", "REFERENCES", "TRIGGER"];

/// The privileges of a kind of object, and those of them that every role holds.
fn privileges_of(kind: Securable<'_>) -> (&'static [&'static str], &'static [&'static str]) {
    match kind {
        Securable::Table => (&TABLE_PRIVILEGES, &[]),
        Securable::AnyColumn | Securable::Column(_) => {
            (&["SELECT", "INSERT", "UPDATE", "REFERENCES"], &[])
        }
        Securable::Sequence => (&["USAGE", "SELECT", "UPDATE"], &[]),
        Securable::Schema => (&["CREATE", "USAGE"], &[]),
        Securable::Database => {
            (&["CREATE", "CONNECT", "TEMPORARY", "TEMP"], &["CONNECT", "TEMPORARY", "TEMP"])
        }
        Securable::Function => (&["EXECUTE"], &["EXECUTE"]),
        Securable::Type => (&["USAGE"], &["USAGE"]),
        Securable::Role => (&["MEMBER", "USAGE"], &[]),
    }
}

/// Whether everyone may look into the schema.
pub fn is_open_schema(schema: ObjectId) -> bool {
    schema.0 < freshet_catalog::builtin::FIRST_USER_ID
}

impl Subject {
    pub(super) fn check_privilege(
        &self,
        role: Option<Reference<'_>>,
        kind: Securable<'_>,
        object: Reference<'_>,
        privileges: &str,
    ) -> Result<Option<bool>> {
        let is_superuser = match role {
            None | Some(Reference::Name(SUPERUSER) | Reference::Number(SUPERUSER_ID)) => true,
            Some(Reference::Name("public") | Reference::Number(_)) => false,
            Some(Reference::Name(name)) => {
                bail!(UNDEFINED_OBJECT, "role \"{name}\" does not exist")
            }
        };
        let found = self.find_securable(kind, object)?;
        let (known, mut public) = privileges_of(kind);
        if found.is_some_and(|oid| is_open_schema(ObjectId(oid.into()))) {
            public = match kind {
                Securable::Schema => &["USAGE"],
                Securable::Table | Securable::AnyColumn | Securable::Column(_) => &["SELECT"],
                _ => public,
            };
        }
        let mut is_held = is_superuser;
        for privilege in privileges.split(',').map(str::trim) {
            let upper = privilege.to_ascii_uppercase();
            let bare = upper.strip_suffix(" WITH GRANT OPTION").unwrap_or(&upper);
            if !known.contains(&bare) {
                bail!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{privilege}\"");
            }
            is_held |= public.contains(&&*upper);
        }
        Ok(found.map(|_| is_held))
    }

    /// A name that means nothing is an error, and an OID that means nothing gives `None`.
    fn find_securable(&self, kind: Securable<'_>, object: Reference<'_>) -> Result<Option<u32>> {
        let registry = match kind {
            Securable::Database => return Ok(self.find_database(object)?.map(|id| id.0 as u32)),
            Securable::Schema => Registry::Namespace,
            Securable::Function => Registry::Procedure,
            Securable::Type => Registry::Type,
            Securable::Role => Registry::Role,
            _ => Registry::Class,
        };
        let oid = match (object, registry) {
            (Reference::Number(oid), _) => oid,
            (Reference::Name(name), Registry::Namespace | Registry::Role) => {
                self.object_id(registry, &quote_identifier(name))?
            }
            (Reference::Name(name), _) => self.object_id(registry, name)?,
        };
        if registry != Registry::Class {
            return Ok(self.object_name(registry, oid).map(|_| oid));
        }
        let Some(relation) = self.relation(oid) else { return Ok(None) };
        let exists = match kind {
            Securable::Sequence if !matches!(relation.item, Item::Sequence(_)) => {
                bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name)
            }
            Securable::Column(Reference::Name(name)) => {
                column_named(relation, name).map(|_| true)?
            }
            Securable::Column(Reference::Number(number)) => {
                relation.item.column_index(number as i16).is_some()
            }
            _ => true,
        };
        Ok(exists.then_some(oid))
    }

    pub(super) fn find_database(&self, database: Reference<'_>) -> Result<Option<ObjectId>> {
        let found = match database {
            Reference::Number(oid) => self.catalog.get(ObjectId(oid.into())),
            Reference::Name(name) => {
                match self.catalog.find(&Name(Namespace::Database, name.to_owned())) {
                    None => bail!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"),
                    found => found,
                }
            }
        };
        Ok(found.filter(|object| matches!(object.item, Item::Database(_))).map(|object| object.id))
    }
}
