//! The constraints of tables.

use freshet_catalog::builtin::PG_CATALOG;
use freshet_catalog::{Action, ForeignKey, Item, Object, Timing};
use freshet_expr::Scalar;
use freshet_repr::ObjectId;

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations, unless_empty};
use crate::definitions::Tree;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 2606 pg_constraint of Objects [oid, conrelid] for constraint in (session.constraints(object).chain(domain_checks(object))) {
            oid: oid = constraint.id,
            conname: name = constraint.name,
            connamespace: oid = object.parent,
            contype: char = constraint.kind,
            condeferrable: bool = constraint.timing != Timing::NotDeferrable,
            condeferred: bool = constraint.timing == Timing::InitiallyDeferred,
            convalidated: bool = constraint.is_valid,
            conrelid: oid = if object.item.domain().is_some() { 0 } else { object.id.0 },
            contypid: oid = if object.item.domain().is_some() { object.id.0 } else { 0 },
            conindid: oid = constraint.index.unwrap_or(ObjectId(0)),
            conparentid: oid = session.parent_constraint(constraint.object).unwrap_or(ObjectId(0)),
            confrelid: oid = constraint.foreign.map_or(ObjectId(0), |key| key.referenced_table),
            confupdtype: char = constraint.foreign.map_or(" ", |key| action(key.on_update).0),
            confdeltype: char = constraint.foreign.map_or(" ", |key| action(key.on_delete).0),
            confmatchtype: char = constraint.foreign.map_or(" ", |key| if key.match_full { "f" } else { "s" }),
            conislocal: bool = session.catalog.inherited_from(constraint.object).is_none(),
            coninhcount: int4 = i32::from(session.catalog.inherited_from(constraint.object).is_some()),
            connoinherit: bool = constraint.kind != "c",

            conkey: _int2 = match &constraint.object.item {
                Item::UniqueKey(unique) if unique.is_exclusion() => {
                    let number = |part: &Scalar| part.as_column().map_or(0, |at| object.item.column_number(at));
                    Some(Vec::from_iter(unique.key.iter().map(number)))
                }
                _ => Some(numbers(object, &constraint.columns)).filter(|it| !it.is_empty()),
            },
            confkey: _int2 = constraint.foreign.and_then(|key| {
                Some(numbers(session.catalog.get(key.referenced_table)?, &key.referenced_columns))
            }),
            conpfeqop: _oid = NULL,
            conppeqop: _oid = NULL,
            conffeqop: _oid = NULL,
            confdelsetcols: _int2 = (constraint.foreign)
                .and_then(|key| Some(numbers(object, unless_empty(&key.set_on_delete)?))),
            conexclop: _oid = NULL,
            conbin: pg_node_tree = (constraint.kind == "c").then_some(Tree::Check(constraint.id)),
        }
    }
}

pub struct Constraint<'a> {
    pub id: ObjectId,
    pub name: &'a str,
    /// For a primary key or unique constraint, its index.
    pub object: &'a Object,
    /// As `pg_constraint.contype`.
    pub kind: &'static str,
    /// Of the table. A check has those that it reads.
    pub columns: Vec<usize>,
    /// Its own, or the one that it references.
    pub index: Option<ObjectId>,
    pub timing: Timing,
    pub is_valid: bool,
    pub foreign: Option<&'a ForeignKey>,
}

/// Its letter in `pg_constraint`, and its SQL.
pub fn action(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::NoAction => ("a", "NO ACTION"),
        Action::Restrict => ("r", "RESTRICT"),
        Action::Cascade => ("c", "CASCADE"),
        Action::SetNull => ("n", "SET NULL"),
        Action::SetDefault => ("d", "SET DEFAULT"),
    }
}

/// The primary key or unique constraint that an index enforces.
pub fn key_constraint(index: &Object) -> Option<ObjectId> {
    if let Item::UniqueKey(key) = &index.item { Some(key.constraint?.id) } else { None }
}

pub fn numbers(relation: &Object, columns: &[usize]) -> Vec<i16> {
    columns.iter().map(|index| relation.item.column_number(*index)).collect()
}

fn domain_checks<'a>(object: &'a Object) -> impl Iterator<Item = Constraint<'a>> {
    object.item.domain().into_iter().flat_map(|it| &it.checks).map(|check| Constraint {
        id: check.id,
        name: &check.name,
        object,
        kind: "c",
        columns: Vec::new(),
        index: None,
        timing: Timing::NotDeferrable,
        is_valid: check.is_valid,
        foreign: None,
    })
}

fn columns_in_order(condition: &Scalar) -> Vec<usize> {
    let mut columns = Vec::new();
    condition.visit(&mut |node| {
        let new = node.as_column().filter(|column| !columns.contains(column));
        columns.extend(new);
    });
    columns
}

impl SessionCatalog {
    pub(crate) fn constraints<'a>(
        &'a self,
        table: &'a Object,
    ) -> impl Iterator<Item = Constraint<'a>> {
        let keys = self.indexes_of(table).filter_map(|index| {
            let constraint = index.unique?.constraint?;
            Some(Constraint {
                id: constraint.id,
                object: index.object,
                name: &index.object.name,

                kind: match constraint.is_primary {
                    true => "p",
                    false if index.unique?.is_exclusion() => "x",
                    false => "u",
                },
                columns: index.key.iter().flat_map(Scalar::support).collect(),
                index: Some(index.object.id),
                timing: constraint.timing,
                is_valid: true,
                foreign: None,
            })
        });
        let checks = self.catalog.checks(table.id).map(|(object, check)| Constraint {
            id: object.id,
            object,
            name: &object.name,
            kind: "c",
            columns: columns_in_order(&check.condition),
            index: None,
            timing: Timing::NotDeferrable,
            is_valid: check.is_valid,
            foreign: None,
        });
        let foreign_keys = self.catalog.foreign_keys(table.id).map(|(object, key)| Constraint {
            id: object.id,
            object,
            name: &object.name,
            kind: "f",
            columns: key.columns.clone(),
            index: Some(key.referenced_key),
            timing: key.timing,
            is_valid: key.is_valid,
            foreign: Some(key),
        });
        checks.chain(keys).chain(foreign_keys)
    }
}
