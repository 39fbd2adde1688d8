//! Where a relation is created that may be temporary.

use std::sync::Arc;

use freshet_bind::Binder;
use freshet_catalog::{Item, Object, Operation, Privileges};
use freshet_repr::{ObjectId, Result, bail};
use freshet_syntax::ast::{ObjectName, Query};

use super::StatementBinder;

pub(crate) struct Home {
    pub schema: ObjectId,
    /// Without the schema.
    pub name: String,
    pub is_temporary: bool,
}

impl StatementBinder<'_> {
    /// A session's first temporary object adds the creation of its schema to `operations`.
    pub(crate) fn home(
        &mut self,
        name: &ObjectName,
        is_temporary: bool,
        operations: &mut Vec<Operation>,
    ) -> Result<Home> {
        let mut parts = freshet_bind::name_parts(name)?;
        let bare = parts.pop().unwrap_or_default();
        let own = self.binder.temporary_schema_name();
        let is_in_own = match parts.last() {
            Some(schema) => schema == "pg_temp" || *schema == own,
            None => self.binder.path_starts_temporary(),
        };
        if !is_in_own && (!is_temporary || !parts.is_empty()) {
            let (schema, name) = self.binder.creation_schema(name)?;
            if is_temporary {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot create temporary relation in non-temporary schema"
                );
            }
            let is_temporary =
                self.context.catalog.get(schema).is_some_and(|it| it.is_temporary_schema());
            return Ok(Home { schema, name, is_temporary });
        }
        self.authority.require_on(Privileges::TEMPORARY, self.context.database)?;
        let schema = self.binder.find_schema(&own).map(|schema| schema.id).unwrap_or_else(|| {
            let schema = Object::builtin(
                ObjectId(self.new_id()),
                Some(self.context.database),
                &own,
                Item::Schema,
            );
            let id = schema.id;
            operations.push(Operation::Create(Arc::new(schema)));
            id
        });
        Ok(Home { schema, name: bare, is_temporary: true })
    }

    /// Whether `query` names a temporary object.
    pub(crate) fn reads_temporary(&mut self, query: &Query) -> bool {
        let catalog = self.context.catalog;
        let mut binder = Binder::new(self.context, None);
        if binder.find_schema("pg_temp").is_none() || binder.query(query).is_err() {
            return false;
        }
        binder
            .dependencies
            .iter()
            .filter_map(|id| catalog.get(*id))
            .any(|it| catalog.is_temporary(it))
    }
}
