//! Partition keys and bounds, and what a partition inherits.

use std::collections::BTreeSet;

use freshet_bind::object::table_of;
use freshet_bind::{Assigned, Clause, RowScope};
use freshet_catalog::partition::{Bound, Limit, Partition, Partitioning, Strategy, places_in};
use freshet_catalog::{Item, Object, Table};
use freshet_expr::{Scalar, Volatility};
use freshet_repr::{Arena, Column, Result, Type, bail, error};
use freshet_syntax::tree::{BoundSyntax, Expr, PartitionBy};

use crate::draft::Draft;
use crate::index::{check_immutable, check_key};
use crate::table::constraint::check_no_primary_key;
use crate::table::like::copied_constraint;

fn check_hashable(ty: &Type) -> Result<()> {
    if ty.element().is_some()
        || matches!(ty, Type::User(_) | Type::Jsonb | Type::Record(_) | Type::Char)
    {
        bail!(FEATURE_NOT_SUPPORTED, "hash partitioning by the type {ty} is not supported");
    }
    Ok(())
}

pub fn bind_partitioning(
    draft: &mut Draft<'_>,
    written: &PartitionBy,
    name: &str,
    table: &Table,
) -> Result<Partitioning> {
    if written.strategy == Strategy::List && written.key.len() > 1 {
        bail!(
            INVALID_OBJECT_DEFINITION,
            "cannot use \"list\" partition strategy with more than one column"
        );
    }
    let (scope, mut key, mut parts) =
        (RowScope { name, columns: &table.columns, object: None }, Vec::new(), Vec::new());
    for part in &written.key {
        if let Some(name) = part.as_ident()
            && table.columns.iter().all(|it| it.name != name.value)
        {
            bail!(UNDEFINED_COLUMN, "column \"{name}\" named in partition key does not exist");
        }

        if written.strategy == Strategy::Range
            && draft.bind(|binder| binder.is_linguistic(part, &scope))?
        {
            return Err(freshet_repr::Error::unsupported(
                "a range of partitions under a linguistic collation",
            )
            .with_hint("Add COLLATE \"C\" to the key."));
        }
        let (part, ty) =
            draft.expression(part, Clause::PartitionKey, Some(&scope), Assigned::Resolved)?;
        check_immutable(&part, "partition key expression")?;
        if part.support().is_empty() {
            bail!(INVALID_OBJECT_DEFINITION, "cannot use constant expression as partition key");
        } else if part.support().iter().any(|column| table.is_generated(*column)) {
            bail!(INVALID_OBJECT_DEFINITION, "cannot use generated column in partition key");
        } else if written.strategy == Strategy::Hash {
            check_hashable(&ty)?;
        }
        key.push(part);
        parts.push(Column::new("", ty));
    }
    let is_zoned = key.iter().any(|part| part.volatility() != Volatility::Immutable);
    let time_zone = is_zoned.then(|| draft.session.context.time_zone().name().to_owned());
    check_key(parts.iter()).map(|()| Partitioning { strategy: written.strategy, key, time_zone })
}

fn bound_value(
    draft: &mut Draft<'_>,
    written: &Expr,
    (parent, part): (&Table, &Scalar),
) -> Result<Scalar> {
    let column = match part.as_column() {
        Some(column) => parent.columns[column].clone(),
        None => {
            Column::new("key", draft.context().naming().expression_type(part, &parent.columns)?)
        }
    };
    if written.as_ident().is_some() {
        bail!(FEATURE_NOT_SUPPORTED, "cannot use column reference in partition bound expression");
    }
    let (value, ty) =
        draft.expression(written, Clause::PartitionBound, None, Assigned::Column(&column))?;
    Ok(Scalar::literal(value.eval(&[], &Arena::new(), draft.session.context)?, ty))
}

fn bind_limits(
    draft: &mut Draft<'_>,
    written: &[Expr],
    word: &str,
    parent: &Table,
    key: &[Scalar],
) -> Result<Vec<Limit>> {
    if written.len() != key.len() {
        bail!(
            INVALID_TABLE_DEFINITION,
            "{word} must specify exactly one value per partitioning column"
        );
    }
    let mut limits: Vec<Limit> = Vec::new();
    for (value, part) in written.iter().zip(key) {
        let limit = match value.as_ident().map(|name| &*name.value) {
            Some("minvalue") => Limit::Min,
            Some("maxvalue") => Limit::Max,
            _ => Limit::Value(bound_value(draft, value, (parent, part))?),
        };
        match (limits.last(), &limit) {
            (_, Limit::Value(value)) if value.as_literal().is_some_and(|it| it.is_null()) => {
                bail!(INVALID_OBJECT_DEFINITION, "cannot specify NULL in range bound")
            }
            (None | Some(Limit::Value(_)), _)
            | (Some(Limit::Min), Limit::Min)
            | (Some(Limit::Max), Limit::Max) => limits.push(limit),
            (Some(last), _) => bail!(
                DATATYPE_MISMATCH,
                "every bound following {0} must also be {0}",
                if let Limit::Min = last { "MINVALUE" } else { "MAXVALUE" }
            ),
        }
    }
    Ok(limits)
}

/// The place that the table `name` is to have in `parent`, which no other partition has.
pub fn bind_partition(
    draft: &mut Draft<'_>,
    name: &str,
    parent: &Object,
    written: &BoundSyntax,
) -> Result<Partition> {
    let (table, catalog) = (table_of(parent)?, &draft.catalog.clone());
    let Some(router) = catalog.router(parent) else {
        bail!(INVALID_OBJECT_DEFINITION, "\"{}\" is not partitioned", parent.name)
    };
    draft.reads.constrained.insert(table.collection);
    let Partitioning { strategy, key, .. } = router.partitioning;
    let invalid = |problem: &str| Err(error!(INVALID_TABLE_DEFINITION, "{problem}"));
    let bound = match (strategy, written) {
        (Strategy::Hash, BoundSyntax::Default) => {
            invalid("a hash-partitioned table may not have a default partition")?
        }
        (_, BoundSyntax::Default) => Bound::Default,
        (Strategy::List, BoundSyntax::List(written)) => {
            let values = written.iter().map(|it| bound_value(draft, it, (table, &key[0])));
            let mut values = values.collect::<Result<Vec<_>>>()?;
            let mut seen = BTreeSet::new();
            values.retain(|value| seen.insert(value.clone()));
            Bound::List(values)
        }
        (Strategy::Range, BoundSyntax::Range(from, to)) => {
            let from = bind_limits(draft, from, "FROM", table, key)?;
            let to = bind_limits(draft, to, "TO", table, key)?;
            if Limit::compare(&from, &to).is_ge() {
                let [from, to] = [&from, &to]
                    .map(|limits| draft.context().naming().limits(limits, &draft.session.context));
                return Err(error!(
                    INVALID_OBJECT_DEFINITION,
                    "empty range bound specified for partition \"{name}\""
                )
                .with_detail(format!(
                    "Specified lower bound {from} is greater than or equal to upper bound {to}."
                )));
            }
            Bound::Range { from, to }
        }
        (Strategy::Hash, BoundSyntax::Hash { modulus: 0, .. }) => {
            invalid("modulus for hash partition must be an integer value greater than zero")?
        }
        (Strategy::Hash, BoundSyntax::Hash { modulus, remainder }) if remainder >= modulus => {
            invalid("remainder for hash partition must be less than modulus")?
        }
        (Strategy::Hash, &BoundSyntax::Hash { modulus, remainder }) => {
            let is_odd = |bound: &Bound| matches!(bound, Bound::Hash { modulus: other, .. } if modulus.max(*other) % modulus.min(*other) != 0);
            if router.partitions.iter().any(|(_, bound)| is_odd(bound)) {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "every hash partition modulus must be a factor of the next larger modulus"
                );
            }
            Bound::Hash { modulus, remainder }
        }
        _ => invalid(&format!("invalid bound specification for a {} partition", strategy.word()))?,
    };
    let overlapping = router.partitions.iter().filter(|(_, other)| bound.overlaps(other));
    let first = overlapping.min_by(|a, b| match (a.1, b.1) {
        (Bound::Range { from: a, .. }, Bound::Range { from: b, .. }) => Limit::compare(a, b),
        _ => std::cmp::Ordering::Equal,
    });
    let Some((other, _)) = first else { return Ok(Partition { parent: parent.id, bound }) };
    let is_default = matches!(bound, Bound::Default);
    let clash = if is_default { "conflicts with existing default" } else { "would overlap" };
    bail!(INVALID_OBJECT_DEFINITION, "partition \"{name}\" {clash} partition \"{}\"", other.name)
}

/// Gives `partition`, and all beneath it, the indexes and constraints of `parent` that it lacks.
pub fn inherit_all(draft: &mut Draft<'_>, parent: &Object, partition: &Object) -> Result<()> {
    let catalog = draft.catalog.clone();
    for original in catalog.heritage(parent) {
        inherit(draft, original, partition)?;
    }
    Ok(())
}

/// Gives `partition`, and all beneath it, an heir of `original` where it has none.
fn inherit(draft: &mut Draft<'_>, original: &Object, partition: &Object) -> Result<()> {
    let (table, catalog) = (table_of(partition)?, &draft.catalog);
    draft.reads.constrained.insert(table.collection);
    let Some(parent) =
        catalog.table_of(original).cloned().filter(|_| catalog.heir(original, partition).is_none())
    else {
        return Ok(());
    };
    if matches!(&original.item, Item::UniqueKey(key) if key.is_primary()) {
        check_no_primary_key(draft, partition)?;
    }
    let places = places_in(partition, &parent);
    let heir = copied_constraint(draft, original, (&parent, partition), &|column| places[column])?;
    let heir = Object { create_sql: String::new(), ..heir };
    draft.create(heir.clone())?;
    propagate(draft, &heir)
}

/// Takes an index or constraint, which the draft has already, to all partitions of its table.
pub fn propagate(draft: &mut Draft<'_>, original: &Object) -> Result<()> {
    let Some(table) = draft.catalog.table_of(original) else { return Ok(()) };
    let partitions = Vec::from_iter(draft.catalog.partitions(table.id).cloned());
    partitions.iter().try_for_each(|partition| inherit(draft, original, partition))
}
