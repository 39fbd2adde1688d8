//! `has_table_privilege` and its kin.

use freshet_bind::object::column_named;
use freshet_catalog::builtin::{EVERYBODY, FIRST_USER_ID};
use freshet_catalog::{Class, Item, Name, Namespace, Privileges};
use freshet_expr::{Reference, Securable, SystemCatalog};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{ObjectId, Registry, Result, USER_ARRAY_OID_BIT, bail};

use crate::SessionCatalog;

fn privileges_of(kind: Securable<'_>) -> Privileges {
    match kind {
        Securable::Table => Class::Relation.privileges(),
        Securable::AnyColumn | Securable::Column(_) => Privileges::OF_COLUMNS,
        Securable::Sequence => Class::Sequence.privileges(),
        Securable::Schema => Class::Schema.privileges(),
        Securable::Database => Class::Database.privileges(),
        Securable::Function => Class::Function.privileges(),
        Securable::Type | Securable::Role | Securable::Parameter => Privileges::USAGE,
    }
}

impl SessionCatalog {
    pub(crate) fn check_privilege(
        &self,
        role: Option<Reference<'_>>,
        kind: Securable<'_>,
        object: Reference<'_>,
        privileges: &str,
    ) -> Result<Option<bool>> {
        let role = match role {
            None => self.settings.user(),
            Some(Reference::Name("public")) => EVERYBODY,
            Some(Reference::Name(name)) => self.catalog.role_named(name)?.id,
            Some(Reference::Number(oid)) => ObjectId(oid.into()),
        };
        if let Securable::Parameter = kind {
            return Ok(Some(self.catalog.is_superuser(role)));
        }
        let found = self.find_securable(kind, object)?;
        let (is_role, mut is_held) = (matches!(kind, Securable::Role), false);
        for written in privileges.split(',').map(str::trim) {
            let upper = written.to_ascii_uppercase();
            let bare = (upper.strip_suffix(" WITH GRANT OPTION"))
                .or_else(|| upper.strip_suffix(" WITH ADMIN OPTION").filter(|_| is_role));
            let (word, with_option) = (bare.unwrap_or(&upper), bare.is_some());
            let privilege = Privileges::named(word).filter(|it| privileges_of(kind).meets(*it));
            let id = ObjectId((found.unwrap_or(0) & !USER_ARRAY_OID_BIT).into());
            is_held |= match privilege {
                None if !is_role || word != "MEMBER" => {
                    bail!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{written}\"")
                }
                _ if is_role && with_option => self.catalog.is_admin(role, id),
                None => self.catalog.is_member(role, id),
                Some(privilege) => self.holds(role, (kind, id), privilege, with_option)?,
            };
        }
        Ok(found.map(|_| is_held))
    }

    fn holds(
        &self,
        role: ObjectId,
        (kind, id): (Securable<'_>, ObjectId),
        privilege: Privileges,
        with_option: bool,
    ) -> Result<bool> {
        let authority = self.catalog.authority(role, self.database);
        let object = match (kind, self.catalog.get(id)) {
            (Securable::Role, _) => return Ok(authority.acts_as(id)),
            (Securable::Type | Securable::Function, _) if id.0 < FIRST_USER_ID => {
                return Ok(authority.is_superuser || !with_option);
            }
            (_, Some(object)) if !authority.is_superuser => object,
            _ => return Ok(authority.is_superuser),
        };
        let mut columns = Vec::new();
        if let Securable::Column(column) = kind {
            columns.push(match column {
                Reference::Number(number) => number as i16,
                Reference::Name(name) => object.item.column_number(column_named(object, name)?),
            });
        } else if let Securable::AnyColumn = kind {
            columns.extend(object.rights.columns.keys());
        }
        let on_columns = columns.into_iter().map(|number| authority.on_column(object, number));
        let mut all = on_columns.chain([[authority.held(object), authority.grantable(object)]]);
        Ok(all.any(|it| it[usize::from(with_option)].meets(privilege)))
    }

    /// A name that means nothing is an error, and an OID that means nothing gives `None`.
    fn find_securable(&self, kind: Securable<'_>, object: Reference<'_>) -> Result<Option<u32>> {
        let registry = match kind {
            Securable::Database => return Ok(self.find_database(object)?.map(|id| id.0 as u32)),
            Securable::Schema => Registry::Namespace,
            Securable::Function => Registry::Procedure,
            Securable::Type => Registry::Type,
            Securable::Role | Securable::Parameter => Registry::Role,
            Securable::Table
            | Securable::AnyColumn
            | Securable::Column(_)
            | Securable::Sequence => Registry::Class,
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
        if matches!(kind, Securable::Sequence) && !matches!(relation.item, Item::Sequence(_)) {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", relation.name);
        }
        let Securable::Column(column) = kind else { return Ok(Some(oid)) };
        let exists = match column {
            Reference::Name(name) => column_named(relation, name).map(|_| true)?,
            Reference::Number(number) => relation.item.column_index(number as i16).is_some(),
        };
        Ok(exists.then_some(oid))
    }

    pub(crate) fn find_database(&self, database: Reference<'_>) -> Result<Option<ObjectId>> {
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
