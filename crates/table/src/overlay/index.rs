//! Finding a transaction's own rows by the key of an index, which holds only committed ones.

use std::cell::RefCell;
use std::rc::Rc;

use freshet_expr::{FixedContext, Scalar};
use freshet_repr::{Arena, Datum, Row, RowRef, TimeZone, key};

use super::Overlay;

/// The indexes over one state of an overlay. All copies of that state share them, so one that a
/// statement builds serves the later statements, whose writes keep it current.
#[derive(Clone, Default)]
pub struct Indexes(Option<Rc<RefCell<Vec<Index>>>>);

#[derive(Clone)]
struct Index {
    key: Rc<[Scalar]>,
    context: FixedContext,
    /// The rows, under the values of `key` followed by their stored key.
    rows: imbl::OrdMap<Vec<u8>, Row>,
}

impl Index {
    fn place(&self, stored_key: &[u8], row: &Row) -> Vec<u8> {
        let (columns, arena): (Vec<_>, _) = (row.iter().collect(), Arena::new());
        let mut place = Vec::new();
        for part in &*self.key {
            let value = part.eval(&columns, &arena, &self.context);
            key::push(&mut place, value.unwrap_or(Datum::Null));
        }
        place.extend(stored_key);
        place
    }
}

impl Indexes {
    /// `old` is the row that the overlay has under `stored_key`.
    pub fn set<'a>(
        &mut self,
        stored_key: &[u8],
        old: impl Fn() -> Option<&'a Row>,
        new: Option<&Row>,
    ) {
        for index in Rc::make_mut(self.0.get_or_insert_default()).get_mut() {
            if let Some(old) = old() {
                index.rows.remove(&index.place(stored_key, old));
            }
            if let Some(new) = new {
                index.rows.insert(index.place(stored_key, new), new.clone());
            }
        }
    }
}

impl Overlay {
    /// The rows in memory whose `key`, which cannot fail, has these values.
    pub(crate) fn rows_with_key(
        &self,
        key: &[Scalar],
        time_zone: &TimeZone,
        values: RowRef<'_>,
    ) -> Vec<Row> {
        let Some(indexes) = &self.indexes.0 else { return Vec::new() };
        let mut indexes = indexes.borrow_mut();
        let found = indexes.iter().position(|index| {
            *index.key == *key && index.context.time_zone.name() == time_zone.name()
        });
        let index = match found {
            Some(found) => &indexes[found],
            None => indexes.push_mut(self.build(key, time_zone)),
        };
        let mut prefix = Vec::new();
        values.iter().for_each(|value| key::push(&mut prefix, value));
        let entries = index.rows.range(prefix.clone()..);
        let entries = entries.take_while(|(place, _)| place.starts_with(&prefix));
        entries.map(|(_, row)| row.clone()).collect()
    }

    fn build(&self, key: &[Scalar], time_zone: &TimeZone) -> Index {
        let context = FixedContext { time_zone: time_zone.clone() };
        let mut index = Index { key: key.into(), context, rows: imbl::OrdMap::new() };
        let rows = self.rows.iter().map(|(key, versions)| (key, &versions.current));
        for (stored_key, row) in rows.chain(self.tail.iter().map(|it| (&it.key, &it.new))) {
            if let Some(row) = row {
                index.rows.insert(index.place(stored_key, row), row.clone());
            }
        }
        index
    }
}
