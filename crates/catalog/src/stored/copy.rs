//! The objects of a database under new ids. Each passes through its stored form, which names them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_repr::{ObjectId, ROW_TYPE_OID_BIT, Result, USER_ARRAY_OID_BIT};

use super::form::Form;
use super::types::UserTypes;
use crate::builtin::{self, FIRST_USER_ID};
use crate::{Catalog, Counter, Item, Object};

pub struct Renumbering<'a> {
    original: &'a Catalog,
    database: ObjectId,
    new_id: &'a dyn Fn() -> u64,
    known: BTreeMap<u64, u64>,
}

impl Renumbering<'_> {
    fn is_copied(&self, object: &Object) -> bool {
        !builtin::is_system(object.id) && self.original.is_in(self.database, object)
    }

    /// Roles and clusters keep theirs.
    pub fn id(&mut self, id: u64) -> u64 {
        let is_shared = || {
            id < FIRST_USER_ID
                || self.original.get(ObjectId(id)).is_some_and(|it| !self.is_copied(it))
        };
        match self.known.get(&id) {
            Some(new) => *new,
            None if is_shared() => id,
            None => *self.known.entry(id).or_insert_with(self.new_id),
        }
    }

    /// For a number that may name an object, or may not.
    pub fn oid(&mut self, oid: u32) -> u32 {
        let bits = oid & (ROW_TYPE_OID_BIT | USER_ARRAY_OID_BIT);
        let object =
            self.original.get(ObjectId((oid ^ bits).into())).filter(|it| self.is_copied(it));
        object.map_or(oid, |it| self.id(it.id.0) as u32 | bits)
    }
}

impl Catalog {
    /// Each lasting object of the database `from` with its copy for the database `to`, in an order in
    /// which they can be created. Plans still read the earlier versions of tables that they did.
    pub fn copied_objects(
        &self,
        [from, to]: [ObjectId; 2],
        new_id: &dyn Fn() -> u64,
    ) -> Result<Vec<(Arc<Object>, Object)>> {
        let mut known = BTreeMap::from([(from.0, to.0)]);
        let is_lasting = |it: &&Arc<Object>| {
            it.id != from && !it.is_temporary_schema() && !self.is_temporary(it)
        };
        let own = self.with_dependents(&[from]).into_iter().filter(is_lasting);
        let own = own.filter(|it| {
            self.is_in(from, it) && (it.parent == Some(from) || !builtin::is_system(it.id))
        });
        // Ids keep their order, which decides that of listings and of triggers' errors.
        let mut ids = Vec::from_iter(own.map(|it| it.id));
        ids.retain(|id| {
            ![builtin::PG_CATALOG, builtin::INFORMATION_SCHEMA, builtin::FRESHET_CATALOG]
                .contains(id)
        });
        ids.sort_unstable();
        known.extend(ids.iter().map(|id| (id.0, new_id())));
        let renumbering = Some(Renumbering { original: self, database: from, new_id, known });
        let (mut types, mut copies) =
            (UserTypes { renumbering, ..UserTypes::of(self.clone()) }, Vec::new());
        for original in
            self.with_dependencies(&ids).into_iter().filter(|it| ids.binary_search(&it.id).is_ok())
        {
            let mut copy: Object = super::object::Object::of(original).load(&mut types)?;
            match &mut copy.item {
                Item::Type(_) => types.catalog.insert(copy.clone().into()),
                Item::Sequence(sequence) => {
                    sequence.counter = Counter::new(new_id(), sequence.counter.first)
                }
                _ => {}
            }
            copies.push((Arc::clone(original), copy));
        }
        Ok(copies)
    }
}
