//! A partition has an *heir* of each index and constraint of its parent. That is whichever of its
//! own says the same, so no link has to be kept up.

use freshet_repr::bail;
use std::sync::Arc;

use freshet_expr::Scalar;
use freshet_repr::{Result, error};

use super::places_in;
use crate::{Catalog, IndexForm, Item, Object, UniqueKey};

/// `places` takes the columns of `original` to those of `candidate`.
fn says_the_same(original: &Object, candidate: &Object, places: &[usize]) -> bool {
    let moved = |scalar: &Scalar| {
        let mut scalar = scalar.clone();
        scalar.permute(|column| places[column]);
        scalar
    };
    let are_moved = |a: &[usize], b: &[usize]| a.iter().map(|column| &places[*column]).eq(b);
    let is_same_index = |(a, form): (&[Scalar], &IndexForm),
                         (b, other): (&[Scalar], &IndexForm)| {
        Vec::from_iter(a.iter().map(moved)) == b
            && form.method == other.method
            && form.predicate.as_ref().map(moved) == other.predicate
            && are_moved(&form.include, &other.include)
    };
    match (&original.item, &candidate.item) {
        (Item::Check(a), Item::Check(b)) => {
            original.name == candidate.name && moved(&a.condition) == b.condition
        }
        (Item::Index(a), Item::Index(b)) => is_same_index((&a.key, &a.form), (&b.key, &b.form)),
        (Item::UniqueKey(a), Item::UniqueKey(b)) => {
            is_same_index((&a.key, &a.form), (&b.key, &b.form))
                && (a.nulls_distinct, a.timing()) == (b.nulls_distinct, b.timing())
                && (a.constraint.is_none() || b.constraint.is_some())
        }
        (Item::ForeignKey(a), Item::ForeignKey(b)) => {
            are_moved(&a.columns, &b.columns)
                && (a.referenced_table, &a.referenced_columns)
                    == (b.referenced_table, &b.referenced_columns)
                && (a.on_update, a.on_delete, a.match_full, a.timing)
                    == (b.on_update, b.on_delete, b.match_full, b.timing)
        }
        _ => false,
    }
}

impl Catalog {
    /// The relation of an index, constraint or rule.
    pub fn table_of(&self, object: &Object) -> Option<&Arc<Object>> {
        if object.item.is_rule() {
            return self.get(object.parent?);
        }
        object.item.indexed().map_or_else(|| self.constrained_by(object), |on| self.owner_of(on))
    }

    /// The indexes and constraints of a table. Keys come before foreign keys.
    pub fn heritage(&self, table: &Object) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let (id, collection) = (table.id, table.item.relation().map(|(collection, _)| collection));
        let constraints = self.attachments(id).filter(move |it| it.parent == Some(id));
        collection.into_iter().flat_map(|on| self.indexing(on)).chain(constraints)
    }

    pub fn heir(&self, original: &Object, partition: &Object) -> Option<&Arc<Object>> {
        let places = places_in(partition, self.table_of(original)?);
        self.heritage(partition).find(|candidate| says_the_same(original, candidate, &places))
    }

    /// At every level.
    pub fn heirs(&self, original: &Object) -> Vec<&Arc<Object>> {
        let partitions =
            self.table_of(original).into_iter().flat_map(|table| self.partitions(table.id));
        let direct = partitions.filter_map(|partition| self.heir(original, partition));
        direct.flat_map(|heir| [heir].into_iter().chain(self.heirs(heir))).collect()
    }

    pub fn inherited_from(&self, object: &Object) -> Option<&Arc<Object>> {
        let table = self.table_of(object)?;
        self.heritage(self.parent_table(table)?)
            .find(|it| self.heir(it, table).is_some_and(|heir| heir.id == object.id))
    }

    /// Equal keys must fall into one partition.

    pub(crate) fn check_unique_key(&self, unique: &UniqueKey) -> Result<()> {
        if unique.is_exclusion()
            && self.owner_of(unique.on).is_some_and(|it| it.item.partitioning().is_some())
        {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "exclusion constraints are not supported on partitioned tables"
            );
        }
        let Some(table) = self.owner_of(unique.on) else { return Ok(()) };
        let mut parts = table.item.partitioning().into_iter().flat_map(|it| &it.key);
        let Some(part) =
            parts.find(|part| part.as_column().is_none() || !unique.key.contains(part))
        else {
            return Ok(());
        };
        let kind = if unique.is_primary() { "PRIMARY KEY" } else { "UNIQUE" };
        Err(match part.as_column().and_then(|at| table.item.columns().get(at)) {
            None => error!(FEATURE_NOT_SUPPORTED, "unsupported {kind} constraint with partition key definition")
                .with_detail(format!("{kind} constraints cannot be used when partition keys include expressions.")),
            Some(column) => error!(FEATURE_NOT_SUPPORTED, "unique constraint on partitioned table must include all partitioning columns")
                .with_detail(format!("{kind} constraint on table \"{}\" lacks column \"{}\" which is part of the partition key.", table.name, column.name)),
        })
    }
}
