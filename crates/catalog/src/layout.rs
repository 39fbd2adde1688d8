//! The versions of a table's schema, which share one shard.
//!
//! Every column ever added has a *place* of its own in the stored rows, and a row ends where the
//! table did when it was written. So adding or dropping a column rewrites nothing.

use freshet_plan::physical::Reliance;
use freshet_repr::{CollectionId, Column, Row, Type};

use crate::source::widens;
use crate::{Item, Table};

#[derive(Clone, Debug)]
pub struct Layout {
    /// For each column of the collection, a row id included.
    pub slots: Vec<Slot>,
    /// How many places have been given out.
    pub places: usize,
    /// The greatest column number that has been given out.
    pub last_number: i16,
    /// Changes when all rows are written anew, and keeps their keys apart from the old ones.
    pub generation: u64,
    /// Whether stored rows may have values of dropped columns.
    pub has_leftovers: bool,
    /// The earlier versions that pinned plans read.
    pub former: Vec<FormerVersion>,
}

#[derive(Clone, Debug)]
pub struct Slot {
    /// As `pg_attribute.attnum`: it never changes, and is never used again. A row id has 0.
    pub number: i16,
    pub place: usize,
    /// The value in rows that end before `place`, unless it is NULL.
    pub missing: Option<Row>,
}

#[derive(Clone, Debug)]
pub struct FormerVersion {
    pub collection: CollectionId,
    /// A row id included.
    pub columns: Vec<Column>,
    pub slots: Vec<Slot>,
}

/// What a plan relies on and a table no longer has. The columns are those of the plan's version.
pub enum Loss {
    Column(usize),
    NotNull(usize),
    Key(Vec<usize>),
}

/// Whether a reader of the column as it was `then` can take the values that it has `now`.
pub fn reads_alike(then: &Column, now: &Column) -> bool {
    widens(then, now) && (then.ty.oid() == now.ty.oid() || now.ty == Type::Text)
}

impl Table {
    /// Also of a table that has never been altered.
    pub fn full_layout(&self) -> Layout {
        let slot = |place| {
            let number = if place < self.columns.len() { place as i16 + 1 } else { 0 };
            Slot { number, place, missing: None }
        };
        self.layout.clone().unwrap_or_else(|| Layout {
            slots: (0..self.arity()).map(slot).collect(),
            places: self.arity(),
            last_number: self.columns.len() as i16,
            generation: 0,
            has_leftovers: false,
            former: Vec::new(),
        })
    }

    pub fn generation(&self) -> u64 {
        self.layout.as_ref().map_or(0, |layout| layout.generation)
    }

    /// The first thing that a reader of an earlier `version` would miss.
    pub fn takes_away(&self, version: &FormerVersion, reliance: &Reliance) -> Option<Loss> {
        let slots = self.full_layout().slots;
        let present = |column: usize| {
            let (then, place) = (&version.columns[column], version.slots[column].place);
            let index = slots.iter().position(|slot| slot.place == place)?;
            self.columns.get(index).is_none_or(|now| reads_alike(then, now)).then_some(index)
        };
        let is_nullable = |column: &&usize| {
            present(**column)
                .and_then(|index| self.columns.get(index))
                .is_some_and(|it| it.nullable)
        };
        let is_no_key = |key: &&Vec<usize>| {
            let is_part = |own: &usize| key.iter().any(|column| present(*column) == Some(*own));
            !self.key_columns().iter().all(is_part)
        };
        let column = reliance.columns.iter().find(|column| present(**column).is_none());
        (column.map(|column| Loss::Column(*column)))
            .or_else(|| reliance.not_null.iter().find(is_nullable).map(|it| Loss::NotNull(*it)))
            .or_else(|| reliance.keys.iter().find(is_no_key).map(|key| Loss::Key(key.clone())))
    }

    /// Whether the rows that an `earlier` version has had at any time are valid under this one.
    pub fn admits_history_of(&self, earlier: &Table) -> bool {
        let before = earlier.full_layout().slots;
        let had_values = |slot: &Slot| match before.iter().position(|it| it.place == slot.place) {
            Some(index) => earlier.columns.get(index).is_none_or(|column| !column.nullable),
            None => slot.missing.is_some(),
        };
        let slots = self.full_layout().slots;
        self.generation() == earlier.generation()
            && self.columns.iter().zip(&slots).all(|(it, slot)| it.nullable || had_values(slot))
    }
}

impl Item {
    pub fn layout(&self) -> Option<&Layout> {
        self.table()?.layout.as_ref()
    }

    /// The lasting number of the column that is now at `index`.
    pub fn column_number(&self, index: usize) -> i16 {
        let slot = self.layout().and_then(|layout| layout.slots.get(index));
        slot.map_or(index as i16 + 1, |slot| slot.number)
    }

    /// Where the column with this number is now, unless it has been dropped.
    pub fn column_index(&self, number: i16) -> Option<usize> {
        let index = match self.layout() {
            Some(layout) => layout.slots.iter().position(|slot| slot.number == number)?,
            None => usize::try_from(number - 1).ok()?,
        };
        (index < self.columns().len()).then_some(index)
    }

    /// As `pg_class.relnatts`, which counts dropped columns.
    pub fn last_column_number(&self) -> i16 {
        self.layout().map_or(self.columns().len() as i16, |layout| layout.last_number)
    }

    pub fn former_versions(&self) -> &[FormerVersion] {
        match self {
            Item::MaterializedView(view) => &view.former,
            _ => self.layout().map_or(&[], |layout| &layout.former),
        }
    }

    /// Of a table or materialized view, the former versions and then the present one.
    pub fn versions(&self) -> Vec<FormerVersion> {
        let Some((collection, _)) = self.durable().and(self.relation()) else { return Vec::new() };
        let columns = self.stored_columns();
        let slot = |place| Slot { number: self.column_number(place), place, missing: None };
        let slots = match self {
            Item::Table(table) => table.full_layout().slots,
            _ => (0..columns.len()).map(slot).collect(),
        };
        [self.former_versions(), &[FormerVersion { collection, columns, slots }]].concat()
    }

    /// The collections of all versions.
    pub fn collections(&self) -> impl Iterator<Item = CollectionId> + '_ {
        let former = self.former_versions().iter().map(|version| version.collection);
        self.relation().map(|(collection, _)| collection).into_iter().chain(former)
    }
}
