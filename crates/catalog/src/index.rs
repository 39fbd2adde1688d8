//! The entries that an index or key has on a table or materialized view.

use freshet_expr::{FixedContext, Scalar};
use freshet_plan::index::{IndexKind, IndexLayout, KeyPart};
use freshet_repr::{CollectionId, Result, TimeZone};

use crate::{Catalog, IndexForm, Item, Object, TableKey};

impl IndexForm {
    pub fn is_inverted(&self) -> bool {
        matches!(self.method.as_deref(), Some("gin" | "gist"))
    }
}

impl Catalog {
    /// The table or materialized view of an index or key. That of a plain view has none.
    pub fn stored_relation_of(&self, index: &Object) -> Option<&Object> {
        let relation = self.owner_of(index.item.indexed()?)?;
        relation.item.durable().map(|_| &**relation)
    }

    /// `None` unless it is an index or key of a table or materialized view.
    pub fn layout_of(&self, index: &Object) -> Result<Option<IndexLayout>> {
        let Some(relation) = self.stored_relation_of(index) else { return Ok(None) };
        let (kind, key, form, time_zone) = match &index.item {
            Item::Index(index) => {
                let kind = match index.nulls_distinct {
                    _ if index.form.is_inverted() => IndexKind::Inverted,
                    Some(nulls_distinct) => IndexKind::Unique { nulls_distinct },
                    None => IndexKind::Ordered,
                };
                (kind, &index.key, &index.form, &index.plan.time_zone)
            }
            Item::UniqueKey(key) if key.durable.is_none() => {
                return Ok(primary_layout(&relation.item));
            }
            Item::UniqueKey(key) => (IndexKind::Ordered, &key.key, &key.form, &key.time_zone),
            _ => return Ok(None),
        };
        let part = |(place, value): (usize, &Scalar)| {
            let form = form.parts.get(place).cloned().unwrap_or_default();
            KeyPart {
                value: value.clone(),
                descending: form.descending,
                nulls_first: form.nulls_first,
                has_trigrams: form.operator_class.is_some_and(|it| it.ends_with("_trgm_ops")),
            }
        };
        // A view has no key under which a row could be fetched.
        let columns = match relation.item.table() {
            Some(table) => (table.key_columns(), form.include.clone()),
            None => (Vec::new(), (0..relation.item.columns().len()).collect()),
        };
        let parts = key.iter().enumerate().map(part).collect();
        let context = FixedContext { time_zone: TimeZone::parse(time_zone)? };
        Ok(Some(IndexLayout::new(kind, parts, columns, form.predicate.clone(), context)))
    }

    /// The keys by whose first parts all rows of a table or materialized view can be searched.
    pub fn ordered_keys(&self, collection: CollectionId) -> Vec<Vec<Scalar>> {
        let is_whole = |form: &IndexForm| !form.is_inverted() && form.predicate.is_none();
        let indexes = self.indexing(collection).filter(|it| self.stored_relation_of(it).is_some());
        let keys = indexes.filter_map(|object| match &object.item {
            Item::Index(index) => is_whole(&index.form).then(|| index.key.clone()),
            Item::UniqueKey(key) => is_whole(&key.form).then(|| key.key.clone()),
            _ => None,
        });
        keys.filter(|key| !key.is_empty()).collect()
    }
}

/// That of a table's own rows, if they are stored by a primary key.
fn primary_layout(relation: &Item) -> Option<IndexLayout> {
    let table = relation.table()?;
    let TableKey::Primary { columns } = &table.key else { return None };
    let parts = columns.iter().map(|column| KeyPart::ascending(Scalar::Column(*column))).collect();
    let stored = (columns.clone(), []);
    Some(IndexLayout::new(IndexKind::Primary, parts, stored, None, FixedContext::default()))
}
