//! `CREATE INDEX` and `CREATE INDEXES`.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use freshet_bind::{Assigned, Clause, RowScope, column_name};
use freshet_catalog::{
    Index, IndexForm, Item, Namespace, Object, Operation, PartForm, TableKey, UniqueKey,
};
use freshet_expr::Scalar;
use freshet_repr::{Column, Error, Result, bail, error};
use freshet_syntax::ast::{Expr, Ident};
use freshet_syntax::syntax::CreateIndex;

use super::StatementBinder;
use super::constraint::find_columns;
use super::replan::indexed_rows;

const MAX_KEY_COLUMNS: usize = 32;

pub(crate) fn check_key<'a>(mut parts: impl ExactSizeIterator<Item = &'a Column>) -> Result<()> {
    if parts.len() > MAX_KEY_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "cannot use more than {MAX_KEY_COLUMNS} columns in an index");
    }
    match parts.find(|part| freshet_expr::syntax::check_comparable(&part.ty, true).is_err()) {
        Some(Column { ty, .. }) => Err(error!(
            UNDEFINED_OBJECT,
            "data type {ty} has no default operator class for access method \"btree\""
        ).with_hint("You must specify an operator class for the index or define a default operator class for the data type.")),
        None => Ok(()),
    }
}

impl StatementBinder<'_> {
    pub(crate) fn create_indexes(&mut self, indexes: &[CreateIndex]) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        for index in indexes {
            let Some(mut object) = self.index(index)? else { continue };
            if indexes.len() > 1 {
                object.create_sql = format!("CREATE {}", self.statement.excerpt(index.span));
            }
            let (catalog, object) = (self.context.catalog, Arc::new(object));
            operations.push(Operation::Create(Arc::clone(&object)));
            if let Some((table, _)) = catalog
                .table_of(&object)
                .filter(|it| it.item.partitioning().is_some() && !index.is_only)
                .and_then(|it| it.item.relation())
            {
                self.binder.reads.constrained.insert(table);
                let mut catalog = catalog.clone();
                operations.iter().try_for_each(|operation| catalog.apply(operation))?;
                self.hand_down(&mut catalog, &object, &mut operations)?;
            }
        }
        Ok(operations)
    }

    fn index(&mut self, create: &CreateIndex) -> Result<Option<Object>> {
        let on = self.binder.own_relation(&create.on)?;
        let (Some((collection, columns)), Some(schema)) = (on.item.relation(), on.parent) else {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is an index", on.name);
        };
        if matches!(on.item, Item::Sequence(_)) {
            bail!(WRONG_OBJECT_TYPE, "cannot create index on relation \"{}\"", on.name);
        }
        if create.unique && !matches!(on.item, Item::Table(_)) {
            let error = Error::unsupported(format_args!("a unique index on a {}", on.item.kind()));
            return Err(error.with_hint("Leave out UNIQUE."));
        }
        if create.unique {
            crate::table_of(&on)?;
        }
        if create.unique && create.cluster.is_some() {
            return Err(Error::unsupported("IN CLUSTER for a unique index"));
        }
        self.binder.dependencies = BTreeSet::from([on.id]);
        self.binder.check_maintainable()?;
        let scope = RowScope { name: &on.name, columns, object: Some(on.id) };
        let form = self.form(create, &scope)?;
        let (key, parts) = match &create.key {
            Some(key) => self.key(key, &scope)?,
            None => (default_key(&on.item, columns), Vec::new()),
        };
        check_key(parts.iter())?;
        let cluster = self.cluster(create.cluster.as_ref())?;
        let name = match &create.name {
            Some(name) => name.value.clone(),
            None => {
                // Without a name, `IF NOT EXISTS` goes by the key.
                let mut indexes = self.context.catalog.indexes_on(collection, cluster);
                let same = indexes.find(|(_, index)| create.if_not_exists && index.key == key);
                match same.and_then(|(id, _)| self.context.catalog.get(id)) {
                    Some(same) => same.name.clone(),
                    None => {
                        let middle = create.key.as_deref().map_or_else(
                            || "primary".to_owned(),
                            |key| key_name(key, &create.include),
                        );
                        self.generate_name(schema, (&on.name, &middle, "idx"))
                    }
                }
            }
        };
        let Some(place) = self.claim(Namespace::Relation, (schema, name), create.if_not_exists)?
        else {
            return Ok(None);
        };
        let item = if let (true, Item::Table(table)) = (create.unique, &on.item) {
            let (nulls_distinct, plain) =
                (create.nulls_distinct, self.unique_key(table, key, parts, None));
            Item::UniqueKey(UniqueKey { nulls_distinct, form, ..plain })
        } else {
            let plan = self.pin(indexed_rows(self.context.catalog, collection)?, cluster)?;
            Item::Index(Index {
                on: collection,
                key,
                cluster,
                plan,
                form,
                history: Default::default(),
            })
        };
        Ok(Some(self.new_object(place, item)))
    }

    /// What the definition says besides the key.
    fn form(&mut self, create: &CreateIndex, scope: &RowScope<'_>) -> Result<IndexForm> {
        let missing = |name: &str| error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist");
        let predicate = create.predicate.as_deref().map(|predicate| {
            self.binder.standalone(
                predicate,
                Clause::IndexPredicate,
                Some(scope),
                Assigned::Condition,
            )
        });
        let predicate = predicate.transpose()?.map(|(predicate, _)| predicate);
        if predicate.as_ref().is_some_and(|it| !it.passes_as_immutable()) {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "functions in index predicate must be marked IMMUTABLE"
            );
        }
        Ok(IndexForm {
            method: create.method.clone(),
            parts: create.key.iter().flatten().map(|(_, form)| form.clone()).collect(),
            include: find_columns(scope.columns, &create.include, missing)?,
            predicate,
            options: create.parameters.clone(),
        })
    }

    /// The parts of the key, and each as a column named by its text.
    fn key(
        &mut self,
        key: &[(Expr, PartForm)],
        scope: &RowScope<'_>,
    ) -> Result<(Vec<Scalar>, Vec<Column>)> {
        let bind = |(part, _): &(Expr, PartForm)| {
            let (part, ty) =
                self.binder.standalone(part, Clause::Index, Some(scope), Assigned::Resolved)?;
            if !part.passes_as_immutable() {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "functions in index expression must be marked IMMUTABLE"
                );
            }
            let text = part.display(&|column| scope.columns[column].name.clone());
            Ok((part, Column::new(text, ty)))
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
fn key_name(key: &[(Expr, PartForm)], include: &[Ident]) -> String {
    let mut seen = HashSet::new();
    let distinct = |name: String| {
        let base = if name == "?column?" { "expr" } else { &name };
        let numbered = (1..).map(|number| format!("{base}{number}"));
        std::iter::once(base.to_owned()).chain(numbered).find(|name| seen.insert(name.clone()))
    };
    let names = key.iter().map(|(part, _)| column_name(part, "expr"));
    let names = names.chain(include.iter().map(|column| column.value.clone()));
    names.filter_map(distinct).collect::<Vec<_>>().join("_")
}
