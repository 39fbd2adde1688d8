//! `CREATE INDEX` and `CREATE INDEXES`.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use freshet_catalog::{Index, Item, Name, Namespace, Object, Operation, TableKey};
use freshet_expr::{Scalar, Volatility};
use freshet_plan::logical::Relation;
use freshet_repr::{Column, Result, Type, bail, error};
use sqlparser::ast::Expr;

use super::StatementBinder;
use crate::bind::{Assigned, Clause, RowScope, bind_definition, column_name};
use crate::parse::syntax::CreateIndex;

const MAX_KEY_COLUMNS: usize = 32;

pub(super) fn check_key_type(ty: &Type) -> Result<()> {
    freshet_expr::syntax::check_comparable(ty, true).map_err(|_| {
        error!(
            UNDEFINED_OBJECT,
            "data type {ty} has no default operator class for access method \"btree\""
        )
    })
}

impl StatementBinder<'_> {
    pub(super) fn create_indexes(&mut self, indexes: &[CreateIndex]) -> Result<Vec<Operation>> {
        let mut claimed = BTreeSet::new();
        let mut operations = Vec::new();
        for index in indexes {
            let Some(mut object) = self.index(index, &claimed)? else { continue };
            if indexes.len() > 1 {
                object.create_sql = format!("CREATE {}", self.statement.excerpt(index.span));
            }
            claimed.insert(object.full_name());
            operations.push(Operation::Create(Arc::new(object)));
        }
        Ok(operations)
    }

    /// `claimed` has the names of the statement's earlier indexes.
    fn index(&mut self, create: &CreateIndex, claimed: &BTreeSet<Name>) -> Result<Option<Object>> {
        let on = self.binder.relation(&create.on)?;
        let (Some((collection, columns)), Some(schema)) = (on.item.relation(), on.parent) else {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is an index", on.name);
        };
        self.binder.dependencies = BTreeSet::from([on.id]);
        self.check_maintainable()?;
        let key = match &create.key {
            Some(key) => self.key(key, &on, columns)?,
            None => default_key(&on.item, columns),
        };
        let name = match &create.name {
            Some(name) => name.value.clone(),
            None => {
                let columns = create.key.as_deref().map_or_else(|| "primary".to_owned(), key_name);
                let parts = (&*on.name, &*columns, "idx");
                self.generate_name(schema, parts, |name| claimed.contains(name))
            }
        };
        let cluster = self.cluster(create.cluster.as_ref())?;
        if create.if_not_exists && create.name.is_none() {
            let mut indexes = self.context.catalog.indexes_on(collection, cluster);
            let same = indexes.find(|(_, index)| index.key == key);
            if let Some(same) = same.and_then(|(id, _)| self.context.catalog.get(id)) {
                self.binder.reads.objects.insert(same.id);
                return self
                    .skip_or_fail(Namespace::Relation(schema), &same.name, true)
                    .map(|()| None);
            }
        }
        if claimed.contains(&Name(Namespace::Relation(schema), name.clone())) {
            return self
                .skip_or_fail(Namespace::Relation(schema), &name, create.if_not_exists)
                .map(|()| None);
        }
        let Some(place) = self.claim(Namespace::Relation, (schema, name), create.if_not_exists)?
        else {
            return Ok(None);
        };
        let relation = match on.item {
            Item::View(_) => bind_definition(self.context.catalog, collection)?,
            _ => Relation::Get { collection, arity: on.item.stored_columns().len() },
        };
        let plan = self.pin(relation, cluster)?;
        Ok(Some(self.new_object(place, Item::Index(Index { on: collection, key, cluster, plan }))))
    }

    fn key(&mut self, key: &[Expr], on: &Object, columns: &[Column]) -> Result<Vec<Scalar>> {
        if key.len() > MAX_KEY_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "cannot use more than {MAX_KEY_COLUMNS} columns in an index");
        }
        let scope = RowScope { name: &on.name, columns, object: Some(on.id) };
        let bind = |part| {
            let (part, ty) =
                self.binder.standalone(part, Clause::Index, Some(&scope), Assigned::Resolved)?;
            if part.volatility() != Volatility::Immutable {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "functions in index expression must be marked IMMUTABLE"
                );
            }
            check_key_type(&ty).map(|()| part)
        };
        key.iter().map(bind).collect()
    }
}

/// The primary key if there is one, and else every column.
fn default_key(item: &Item, columns: &[Column]) -> Vec<Scalar> {
    match item {
        Item::Table(table) if matches!(table.key, TableKey::Primary { .. }) => {
            table.key_columns().into_iter().map(Scalar::Column).collect()
        }
        _ => (0..columns.len()).map(Scalar::Column).collect(),
    }
}

/// The middle of a generated name, such as `a_lower_expr_expr1`.
fn key_name(key: &[Expr]) -> String {
    let mut seen = HashSet::new();
    let distinct = |part| {
        let base = Some(column_name(part, "expr")).filter(|name| name != "?column?");
        let base = base.as_deref().unwrap_or("expr");
        let numbered = (1..).map(|number| format!("{base}{number}"));
        std::iter::once(base.to_owned()).chain(numbered).find(|name| seen.insert(name.clone()))
    };
    key.iter().filter_map(distinct).collect::<Vec<_>>().join("_")
}
