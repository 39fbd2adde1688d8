//! Who gets a new object, and what it takes to create one.

use freshet_catalog::{Grant, Item, Name, Namespace, Needs, Object, Operation, Privileges, Rights};
use freshet_repr::{ObjectId, Result, bail};
use freshet_syntax::syntax::RoleName;

use super::StatementBinder;

impl StatementBinder<'_> {
    pub(crate) fn role(&mut self, role: &RoleName) -> Result<ObjectId> {
        let name = match role {
            RoleName::Named(name) => name,
            RoleName::Current => return Ok(self.context.role),
            RoleName::Session => return Ok(self.context.session_role),
            RoleName::Public => "public",
        };
        self.binder.reads.names.insert(Name(Namespace::Role, name.to_owned()));
        Ok(self.context.catalog.role_named(name)?.id)
    }

    pub(crate) fn roles(&mut self, roles: &[RoleName]) -> Result<Vec<ObjectId>> {
        roles.iter().map(|role| self.role(role)).collect()
    }

    pub(crate) fn require_member(&self, role: ObjectId) -> Result<()> {
        let catalog = self.context.catalog;
        if !catalog.is_member(self.context.role, role) && !self.authority.acts_as(role) {
            let name = catalog.get(role).map_or("", |role| &role.name);
            bail!(INSUFFICIENT_PRIVILEGE, "must be member of role \"{name}\"");
        }
        Ok(())
    }

    /// Gives a new object to the session's role.
    pub(crate) fn own(&self, object: Object) -> Object {
        self.give(object, self.context.role)
    }

    pub(crate) fn give(&self, object: Object, owner: ObjectId) -> Object {
        let catalog = self.context.catalog;
        let owner = match &object.item {
            Item::Index(_) | Item::UniqueKey(_) | Item::Check(_) | Item::ForeignKey(_) => {
                return object;
            }
            Item::Sequence(sequence) => {
                let table = sequence.owner.and_then(|column| catalog.get(column.table));
                table.map_or(owner, |table| table.rights.owner)
            }
            _ => owner,
        };
        let mut rights = Rights::owned_by(owner);
        if let Some(class) = object.item.class() {
            let defaults = |home: Option<ObjectId>| {
                let all = &catalog.get(home?)?.rights.defaults;
                Some(&all.iter().find(|it| (it.creator, it.class) == (owner, class))?.grants)
            };
            let database = Some(self.context.database);
            rights.grants = defaults(database).cloned();
            if let Some(more) = defaults(object.parent.filter(|_| object.parent != database)) {
                let grants = rights.grants.get_or_insert_with(|| class.first_grants(owner));
                more.iter().for_each(|grant| Grant::add_to(*grant, grants));
                grants.sort();
            }
        }
        Object { rights, ..object }
    }

    /// Holds for each way to create an object, copies included. A dataflow's results and size show
    /// what it reads, so its creator must be allowed to read that.
    pub(crate) fn check_creations(&self, operations: &[Operation]) -> Result<()> {
        let (catalog, authority) = (self.context.catalog, &self.authority);
        if authority.is_superuser {
            return Ok(());
        }
        let (mut after, mut needs) = (catalog.clone(), Needs::default());
        for operation in operations {
            after.apply(operation)?;
            let Operation::Create(object) = operation else { continue };
            let table = after.table_of(object);
            // A partition gets the indexes of its parent, whoever owns it.
            if let Some(table) = table.filter(|_| after.inherited_from(object).is_none()) {
                authority.require_owner(table)?;
            }
            match object.parent {
                Some(database) if object.is_temporary_schema() => {
                    authority.require_on(Privileges::TEMPORARY, database)?
                }
                Some(parent) if !matches!(object.item, Item::Check(_) | Item::ForeignKey(_)) => {
                    authority.require_on(Privileges::CREATE, parent)?
                }
                _ => {}
            }
            if let Some(cluster) = object.item.cluster() {
                authority.require_on(Privileges::CREATE, ObjectId(cluster.0))?;
            }
            let read = match &object.item {
                Item::MaterializedView(_) => Some(object),
                Item::Index(_) => table.filter(|it| it.item.view().is_some()),
                Item::Sink(sink) => after.owner_of(sink.from),
                _ => None,
            };
            read.inspect(|relation| needs.add_whole(Privileges::SELECT, relation));
        }
        needs.check(&after.authority(authority.role, authority.database))
    }
}
