//! The rows of the shards that unique and foreign keys keep beside their table.

use crate::exclusion::Exclusion;
use crate::indexed::Taken;
use crate::keyed::KeyedWriter;
use std::sync::Arc;

use freshet_catalog::{Item, Object, Table};
use freshet_expr::{FixedContext, Scalar};
use freshet_repr::{Arena, Datum, Result, Row, RowRef, TimeZone};

/// An entry is a row's key, then the key under which the table stores the row.
#[derive(Clone)]
pub struct Entries {
    /// A unique or foreign key.
    pub constraint: Arc<Object>,
    table_key: Vec<usize>,

    context: FixedContext,
    pub exclusion: Option<Exclusion>,
}

impl Entries {
    pub fn new(constraint: &Arc<Object>, table: &Table) -> Result<Entries> {
        let (mut context, mut exclusion) = (FixedContext::default(), None);
        if let Item::UniqueKey(unique) = &constraint.item {
            context.time_zone = TimeZone::parse(&unique.time_zone)?;
            exclusion = unique.is_exclusion().then(|| Exclusion::of(unique)).transpose()?;
        }
        Ok(Entries {
            constraint: Arc::clone(constraint),
            table_key: table.key_columns(),
            context,
            exclusion,
        })
    }

    /// The key, which rows have an entry, and whether those with a NULL in the key do.
    fn definition(&self) -> (&[Scalar], Option<&Scalar>, bool) {
        match &self.constraint.item {
            Item::UniqueKey(it) => (&it.key, it.form.predicate.as_ref(), !it.nulls_distinct),
            Item::ForeignKey(it) => (&it.key, None, false),
            other => unreachable!("a {} has no entries", other.kind()),
        }
    }

    pub fn can_be_referenced(&self) -> bool {
        let (parts, predicate, _) = self.definition();

        predicate.is_none()
            && self.exclusion.is_none()
            && parts.iter().all(|part| part.uncollated().as_column().is_some())
    }

    /// `None` for a row that has no entry.
    pub fn key_of(&self, columns: &[Datum<'_>]) -> Result<Option<Row>> {
        let (arena, (parts, predicate, keeps_nulls)) = (Arena::new(), self.definition());
        if let Some(predicate) = predicate
            && predicate.eval(columns, &arena, &self.context)? != Datum::Bool(true)
        {
            return Ok(None);
        }
        let mut key = Row::default();
        for part in parts {
            match part.eval(columns, &arena, &self.context)? {
                Datum::Null if !keeps_nulls => return Ok(None),
                value => key.push(value),
            }
        }

        Ok(match &self.exclusion {
            Some(exclusion) => exclusion.prefixed(&key),
            None => Some(key),
        })
    }

    /// `columns` are all that the table stores.
    pub fn of(&self, columns: &[Datum<'_>]) -> Result<Option<Row>> {
        let mut entry = self.key_of(columns)?;
        if let Some(entry) = &mut entry {
            entry.extend(self.table_key.iter().map(|column| columns[*column]));
        }
        Ok(entry)
    }

    /// What keeps the entry out, if this is an exclusion constraint.
    pub fn collision(
        &self,
        writer: &mut KeyedWriter<'_>,
        entry: RowRef<'_>,
    ) -> Result<Option<Taken>> {
        let Some(exclusion) = &self.exclusion else { return Ok(None) };
        Ok(exclusion.find(writer, entry)?.map(|other| {
            let keys = [entry, other.as_ref()].map(|it| exclusion.key_of(it).to_row());
            Taken::Excluded(Arc::clone(&self.constraint), keys)
        }))
    }

    pub fn table_key_of(&self, columns: &[Datum<'_>]) -> Row {
        Row::pack(self.table_key.iter().map(|column| columns[*column]))
    }

    /// The key, and the table's key.
    pub fn split<'e>(&self, entry: &'e Row) -> (RowRef<'e>, RowRef<'e>) {
        entry.as_ref().split_at(match &self.constraint.item {
            Item::UniqueKey(unique) if self.exclusion.is_some() => unique.entry_parts(),
            _ => self.definition().0.len(),
        })
    }
}
