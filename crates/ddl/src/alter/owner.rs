//! `OWNER TO`, `REASSIGN OWNED` and `DROP OWNED`.

use std::sync::Arc;

use freshet_catalog::{Attribute, Item, Object, Privileges, builtin};
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::syntax::RoleName;

use super::Draft;
use super::grant::prune_all;

impl Draft<'_, '_> {
    pub(crate) fn set_owner(&mut self, object: &Object, role: &RoleName) -> Result<()> {
        let (new, name) = (self.outer.role(role)?, &object.name);
        match &object.item {
            _ if new == self.catalog.owning_role(object) => return Ok(()),
            Item::Index(_) | Item::UniqueKey(_) => {
                let warning = error!(WARNING, "cannot change owner of index \"{name}\"");
                self.outer
                    .notices
                    .push(warning.with_hint("Change the ownership of the index's table instead."));
                return Ok(());
            }
            Item::Sequence(sequence) if sequence.owner.is_some() => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot change owner of sequence \"{name}\"")
            }
            _ => self.outer.require_member(new)?,
        }
        let (authority, database) = (&self.outer.authority, self.outer.context.database);
        match (&object.item, object.parent) {
            _ if authority.is_superuser => {}
            (Item::Database(_), _) if !authority.has_attribute(Attribute::CreateDatabase) => {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to change owner of database")
            }
            (Item::Schema, _) => authority.require_on(Privileges::CREATE, database)?,
            (_, Some(schema)) => {
                self.catalog.authority(new, database).require_on(Privileges::CREATE, schema)?
            }
            (_, None) => {}
        }
        self.hand_over(object.id, new)
    }

    fn hand_over(&mut self, id: ObjectId, new: ObjectId) -> Result<()> {
        let sequences = self.catalog.owned_sequences(id).map(|(sequence, _)| sequence.id);
        for id in Vec::from_iter(sequences.chain([id])) {
            let mut rights = self.get(id)?.rights.clone();
            rights.hand_over(new);
            self.set_rights(id, rights)?;
        }
        Ok(())
    }

    /// What mentions these roles in this database, or outside all databases.
    fn holdings(
        &mut self,
        names: &[RoleName],
        verb: &str,
    ) -> Result<(Vec<ObjectId>, Vec<Arc<Object>>)> {
        let (roles, database) = (self.outer.roles(names)?, self.outer.context.database);
        let mut objects = Vec::new();
        for role in &roles {
            if !self.outer.authority.acts_as(*role) {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to {verb} objects");
            }
            if builtin::is_system(*role) {
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot {verb} objects owned by role {} because they are required by the database system",
                    self.get(*role)?.name
                );
            }
            objects.extend(self.dependents(*role));
        }
        objects.retain(|it| {
            it.item.role().is_none() && (it.parent.is_none() || self.catalog.is_in(database, it))
        });
        Ok((roles, objects))
    }

    pub(crate) fn reassign(&mut self, from: &[RoleName], to: &RoleName) -> Result<()> {
        let ((roles, objects), new) = (self.holdings(from, "reassign")?, self.outer.role(to)?);
        if !self.outer.authority.acts_as(new) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to reassign objects");
        }
        let mut owned = objects.iter().filter(|object| roles.contains(&object.rights.owner));
        owned.try_for_each(|object| self.hand_over(object.id, new))
    }

    pub(crate) fn drop_owned(&mut self, names: &[RoleName], cascade: bool) -> Result<()> {
        let (roles, objects) = self.holdings(names, "drop")?;
        let (owned, others): (Vec<_>, Vec<_>) = objects
            .into_iter()
            .partition(|it| it.parent.is_some() && roles.contains(&it.rights.owner));
        for object in others {
            let mut rights = object.rights.clone();
            let has_own_defaults =
                object.parent.is_some() || object.id == self.outer.context.database;
            rights.defaults.retain(|it| !has_own_defaults || !roles.contains(&it.creator));
            let defaults =
                rights.defaults.iter_mut().filter(|_| has_own_defaults).map(|it| &mut it.grants);
            for grants in
                rights.grants.iter_mut().chain(rights.columns.values_mut()).chain(defaults)
            {
                grants.retain(|grant| !roles.contains(&grant.grantee));
            }
            rights.defaults.retain(|it| object.parent.is_none() || !it.grants.is_empty());
            prune_all(&mut rights);
            self.set_rights(object.id, rights)?;
        }
        let roots = Vec::from_iter(owned.iter().map(|object| object.id));
        let operations = self.bind(|binder| binder.drop_objects(&roots, cascade))?;
        self.apply_all(operations)
    }
}
