//! Indexes.
//!
//! `CREATE INDEX ON t (a)` is an [`Index`]: ordered entries that follow the table, and a plan by which its
//! cluster can arrange the rows. On a plain view, that arrangement is all there is. With `UNIQUE`, the
//! index of a table is a [`UniqueKey`] instead, which also has a shard that each commit writes.

use freshet_syntax::tree::ObjectName;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use freshet_bind::object::{columns_of, table_of, unknown_column};
use freshet_bind::{Assigned, Clause, Inlining, Naming, RowScope, column_name};
use freshet_catalog::{
    Catalog, Index, IndexForm, Item, Namespace, Object, ObjectKind, PartForm, Table, TableKey,
    UniqueKey, builtin,
};
use freshet_expr::Scalar;
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, Error, Result, bail, error};
use freshet_syntax::tree::{CopyIndex, CreateIndex, Expr, Ident};

use crate::cluster::{self, chosen_cluster};
use crate::draft::Draft;
use crate::object::create::{claim, generate_name, new_object};
use crate::object::describe;
use crate::object::drop::required_by;
use crate::object::show::comma_list;
use crate::pinned_plan::{copy_with_plan, index_plan, pinned};
use crate::table::constraint::{find_columns, unique_key};
use crate::table::partition::propagate;
use crate::table::place_of_object;

const MAX_KEY_COLUMNS: usize = 32;

pub fn create(draft: &mut Draft<'_>, indexes: &[CreateIndex]) -> Result<()> {
    for written in indexes {
        let Some(mut index) = define_index(draft, written)? else { continue };
        if indexes.len() > 1 {
            index.create_sql = format!("CREATE {}", draft.statement.excerpt(written.span));
        }
        draft.create(index.clone())?;
        let table = draft.catalog.table_of(&index);
        if table.is_some_and(|it| it.item.partitioning().is_some()) && !written.is_only {
            draft.reads.constrained.extend(index.item.indexed());
            propagate(draft, &index)?;
        }
    }
    Ok(())
}

pub fn copy(draft: &mut Draft<'_>, copy: &CopyIndex) -> Result<()> {
    let original = draft.object(ObjectKind::Index, &copy.original)?;
    draft.bind(|binder| binder.names.check_reachable(&original))?;
    pinned(&original)?;
    let cluster = chosen_cluster(draft, copy.cluster.as_ref())?;
    let name = (place_of_object(&original)?.parent, copy.name.value.clone());
    let Some(place) = claim(draft, Namespace::Relation, name, copy.if_not_exists)? else {
        return Ok(());
    };
    let index = copy_with_plan(draft, &original, place, cluster);
    draft.create(index)
}

/// There is nothing to repair: entries are compacted as they change, none is ever left invalid, and a
/// start rebuilds those of another version of a collation.
pub fn reindex(draft: &mut Draft<'_>, kind: ObjectKind, name: &ObjectName) -> Result<()> {
    let object = match kind {
        ObjectKind::Table => draft.own_relation(name)?,
        _ => draft.object(kind, name)?,
    };
    if kind == ObjectKind::Table && object.item.durable().is_none() {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table or materialized view", object.name);
    } else if kind == ObjectKind::Database && object.id != draft.session.database {
        bail!(FEATURE_NOT_SUPPORTED, "can only reindex the currently open database");
    }
    draft.authority.require_owner(&object)
}

/// An index goes only with its constraint, or with the index that it is inherited from.
pub fn check_drop(draft: &Draft<'_>, object: &Object) -> Result<()> {
    let owner = match (draft.catalog.constrained_by(object), draft.catalog.inherited_from(object)) {
        (Some(table), _) => format!("constraint {} on {}", object.name, describe(draft, table)),
        (None, Some(original)) => describe(draft, original),
        (None, None) => return Ok(()),
    };
    Err(required_by(&describe(draft, object), &owner))
}

pub fn sql(naming: Naming<'_>, object: &Object) -> Result<Option<String>> {
    let Some(index) = naming.index(object) else { return Ok(None) };
    let mut sql = naming.index_definition(&index, false)?;
    let cluster = cluster::name_for(naming.catalog, object);
    if let Some(cluster) = cluster.filter(|name| name != builtin::DEFAULT_CLUSTER_NAME) {
        let unique = if index.nulls_distinct.is_some() { "UNIQUE " } else { "" };
        let start = format!("CREATE {unique}INDEX {}", quote_identifier(&object.name));
        sql.insert_str(start.len(), &format!(" IN CLUSTER {}", quote_identifier(&cluster)));
    }
    Ok(Some(sql))
}

/// The name of its relation and its key, for `SHOW INDEXES`.
pub fn subject(catalog: &Catalog, index: &Object) -> Option<(String, String)> {
    let (Item::Index(Index { on, key, .. }) | Item::UniqueKey(UniqueKey { on, key, .. })) =
        &index.item
    else {
        return None;
    };
    let on = catalog.owner_of(*on)?;
    let columns = on.item.stored_columns();
    let parts = key.iter().map(|part| part.display(&|it| columns[it].name.clone()));
    Some((on.name.clone(), comma_list(parts)))
}

/// With the unique keys. The statement relies on there being no others.
pub fn indexes_of(draft: &mut Draft<'_>, relation: &Object) -> Vec<Arc<Object>> {
    let collection = relation.item.relation().map(|(collection, _)| collection);
    let mut objects = draft.dependents(relation.id);
    objects.retain(|it| it.item.indexed().is_some_and(|on| Some(on) == collection));
    objects
}

pub fn check_key<'a>(mut parts: impl ExactSizeIterator<Item = &'a Column>) -> Result<()> {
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

fn define_index(draft: &mut Draft<'_>, create: &CreateIndex) -> Result<Option<Object>> {
    let on = draft.own_relation(&create.on)?;
    let (Some((collection, columns)), Some(schema)) = (on.item.relation(), on.parent) else {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is an index", on.name);
    };
    if matches!(on.item, Item::Sequence(_)) {
        bail!(WRONG_OBJECT_TYPE, "cannot create index on relation \"{}\"", on.name);
    }
    if create.unique && matches!(on.item, Item::View(_)) {
        let error = Error::unsupported("a unique index on a view");
        return Err(error.with_hint("Leave out UNIQUE, or materialize the view."));
    }
    if create.unique && !matches!(on.item, Item::MaterializedView(_)) {
        table_of(&on)?;
        if create.cluster.is_some() {
            return Err(Error::unsupported("IN CLUSTER for a unique index of a table"));
        }
    }
    if create.unique
        && let Some(method) = create.method.as_ref().filter(|it| *it != "btree")
    {
        bail!(FEATURE_NOT_SUPPORTED, "access method \"{method}\" does not support unique indexes");
    }
    draft.dependencies = BTreeSet::from([on.id]);
    draft.bind(|binder| binder.names.check_maintainable())?;
    let form = bind_form(draft, create, &on)?;
    let (key, parts) = match &create.key {
        Some(key) => {
            key.iter().map(|(part, _)| bind_part(draft, part, &on)).collect::<Result<_>>()?
        }
        None => (default_key(&on.item, columns), Vec::new()),
    };
    check_key(parts.iter())?;
    let flowing = on.item.plan().into_iter().flat_map(|plan| &plan.on_read);
    let read = BTreeSet::from_iter(key.iter().chain(&form.predicate).flat_map(|it| it.support()));
    if let Some((column, _)) = flowing.into_iter().find(|(column, _)| read.contains(column)) {
        let name = &columns[*column].name;
        return Err(Error::unsupported(format_args!(
            "an index on \"{name}\", which changes all the time,"
        )));
    }
    for (part, class) in parts.iter().zip(&form.parts) {
        // In PostgreSQL, a class of `text` makes the case count.
        if let (true, freshet_repr::Type::Citext, Some(class)) =
            (create.unique, &part.ty, &class.operator_class)
            && !class.starts_with("citext_")
        {
            let error = Error::unsupported(format_args!("a unique index on citext with {class}"));
            return Err(error.with_hint("Cast the column to text."));
        }
    }
    let cluster = chosen_cluster(draft, create.cluster.as_ref())?;
    let name = create.name.as_ref().map(|name| name.value.clone()).or_else(|| {
        // Without a name, `IF NOT EXISTS` goes by the key.
        let mut indexes = draft.catalog.indexes_on(collection, cluster);
        let (same, _) = indexes.find(|(_, index)| create.if_not_exists && index.key == key)?;
        Some(draft.catalog.get(same)?.name.clone())
    });
    let name = name.unwrap_or_else(|| {
        let middle = create.key.as_deref().map(|key| key_name(key, &create.include));
        generate_name(draft, schema, (&on.name, middle.as_deref().unwrap_or("primary"), "idx"))
    });
    let Some(place) = claim(draft, Namespace::Relation, (schema, name), create.if_not_exists)?
    else {
        return Ok(None);
    };
    let item = if let (true, Item::Table(table)) = (create.unique, &on.item) {
        let (nulls_distinct, plain) =
            (create.nulls_distinct, unique_key(draft, table, key, parts, None));
        Item::UniqueKey(UniqueKey { nulls_distinct, form, ..plain })
    } else {
        let (plan, history) = (index_plan(draft, collection, cluster)?, Default::default());
        let nulls_distinct = create.unique.then_some(create.nulls_distinct);
        Item::Index(Index { on: collection, key, cluster, plan, form, nulls_distinct, history })
    };
    Ok(Some(new_object(draft, place, item)))
}

/// What the definition says besides the key.
fn bind_form(draft: &mut Draft<'_>, create: &CreateIndex, on: &Object) -> Result<IndexForm> {
    let predicate = create.predicate.as_deref();
    let predicate =
        predicate.map(|it| draft.condition(it, Clause::IndexPredicate, on)).transpose()?;
    predicate.iter().try_for_each(|it| check_immutable(it, "index predicate"))?;
    Ok(IndexForm {
        method: create.method.clone(),
        parts: create.key.iter().flatten().map(|(_, form)| form.clone()).collect(),
        include: find_columns(columns_of(on), &create.include, unknown_column)?,
        predicate,
        options: create.parameters.clone(),
    })
}

/// A part of the key, and that as a column named by its text.

pub fn bind_part(draft: &mut Draft<'_>, part: &Expr, on: &Object) -> Result<(Scalar, Column)> {
    let scope = RowScope::of(on);
    let mut bind = |inlining| {
        draft.bind(|binder| {
            binder.names.inlining = inlining;
            binder.standalone(part, Clause::Index, Some(&scope), Assigned::Resolved)
        })
    };
    let mut bound = bind(Inlining::Never)?;
    // As in PostgreSQL, the body of a SQL function counts where its declaration falls short.
    if !bound.0.passes_as_immutable() {
        bound = bind(Inlining::Maintained).unwrap_or(bound);
    }
    let (part, ty) = bound;
    check_immutable(&part, "index expression")?;
    let column = Column::new(part.display(&|column| scope.columns[column].name.clone()), ty);
    Ok((part, column))
}

/// The primary key if there is one, and else every column.
fn default_key(item: &Item, columns: &[Column]) -> Vec<Scalar> {
    if let Item::Table(Table { key: TableKey::Primary { columns }, .. }) = item {
        return columns.iter().copied().map(Scalar::Column).collect();
    }
    (0..columns.len()).map(Scalar::Column).collect()
}

/// The middle of a generated name, such as `a_lower_expr_expr1`.

pub fn key_name(key: &[(Expr, PartForm)], include: &[Ident]) -> String {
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

pub fn check_immutable(value: &Scalar, what: &str) -> Result<()> {
    if !value.passes_as_immutable() {
        bail!(INVALID_OBJECT_DEFINITION, "functions in {what} must be marked IMMUTABLE");
    }
    Ok(())
}

pub fn part_name(part: &Scalar, columns: &[Column]) -> String {
    let name = |column: usize| columns[column].name.clone();
    part.as_column().map_or_else(|| part.display(&name), name)
}
