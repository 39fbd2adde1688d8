//! Applying one upstream table's change to a group of a table's rows.

use freshet_repr::{Arena, Column, Datum, Result, Row, TimeZone, codec};
use freshet_table::Intake;

use super::message::{Change, Relation, Value, garbled};
use crate::rows::{Group, pick};

/// Where a relation's messages have a table's columns.
pub struct Mapping {
    places: Vec<usize>,
    /// The table's columns by which a row is found.
    identity: Vec<usize>,
}

pub enum Outcome {
    Applied,
    /// The table's rows do not fit the change, so some earlier ones were never sent.
    Amiss,
    /// The new row has taken the stored key of another.
    Displaced(Vec<u8>),
    /// A value cannot be read.
    Unreadable(freshet_repr::Error),
}

pub fn push_value(
    row: &mut Row,
    text: &[u8],
    column: &Column,
    arena: &Arena,
    zone: &TimeZone,
) -> Result<()> {
    let value = codec::utf8(text).and_then(|text| codec::parse_text(text, &column.ty, zone, arena));
    value.map(|value| row.push(value)).map_err(|mut error| {
        error.message = format!("a value of column \"{}\" cannot be read: {error}", column.name);
        error
    })
}

impl Mapping {
    /// `None` if the relation lacks some column, or does not name rows by the key.
    pub fn of(
        relation: &Relation,
        columns: &[(String, u32, i32)],
        key: &[usize],
    ) -> Option<Mapping> {
        let place = |column| relation.columns.iter().position(|(own, _)| own == column);
        let places: Vec<_> = columns.iter().map(place).collect::<Option<_>>()?;
        let named: Vec<_> =
            (0..places.len()).filter(|at| relation.columns[places[*at]].1).collect();
        let has_key = key.iter().all(|part| named.contains(part));
        let is_named = !named.is_empty() || columns.is_empty();
        (has_key && is_named).then(|| Mapping {
            places,
            identity: if key.is_empty() { named } else { key.to_vec() },
        })
    }

    /// These `columns` of a tuple. `None` if a value is unchanged and `former` does not have it.
    fn row(
        &self,
        (tuple, columns): (&[Value<'_>], &mut dyn Iterator<Item = usize>),
        former: Option<&Row>,
        types: &[Column],
    ) -> Result<Option<Row>> {
        let (mut row, arena, zone) = (Row::default(), Arena::new(), TimeZone::default());
        for column in columns {
            match tuple.get(self.places[column]).ok_or_else(|| garbled("a row"))? {
                Value::Null => row.push(Datum::Null),
                Value::Text(text) => push_value(&mut row, text, &types[column], &arena, &zone)?,
                Value::Unchanged => match former.and_then(|former| former.iter().nth(column)) {
                    Some(value) => row.push(value),
                    None => return Ok(None),
                },
            }
        }
        Ok(Some(row))
    }

    pub fn apply(
        &self,
        change: &Change<'_>,
        group: Group<'_>,
        intake: &mut Intake<'_>,
    ) -> Result<Outcome> {
        let (table, mut former) = (group.table, None);
        if let Some(tuple) =
            change.old.as_ref().or(change.new.as_ref()).filter(|_| !change.is_insertion)
        {
            former =
                match self.row((tuple, &mut self.identity.iter().copied()), None, &table.columns) {
                    Ok(Some(identity)) => group.take(intake, identity.as_ref())?,
                    Ok(None) => None,
                    Err(cause) => return Ok(Outcome::Unreadable(cause)),
                };
        }
        let outcome =
            if change.is_insertion || former.is_some() { Outcome::Applied } else { Outcome::Amiss };
        let Some(tuple) = &change.new else { return Ok(outcome) };
        let row =
            match self.row((tuple, &mut (0..self.places.len())), former.as_ref(), &table.columns) {
                Ok(Some(row))
                    if table.key.is_empty()
                        || !pick(row.as_ref(), &table.key).iter().any(|it| it.is_null()) =>
                {
                    row
                }
                Ok(_) => return Ok(Outcome::Amiss),
                Err(cause) => return Ok(Outcome::Unreadable(cause)),
            };
        let identity = pick(row.as_ref(), &self.identity);
        Ok(match group.insert(intake, identity.as_ref(), row, false)? {
            true => Outcome::Displaced(table.shard.key_prefix(identity.as_ref())),
            false => outcome,
        })
    }
}
