//! Applying one upstream table's change to a group of a table's rows.

use std::sync::Arc;

use freshet_catalog::source::{converts_losslessly, widens};
use freshet_expr::{CastContext, FixedContext, Scalar, cast};
use freshet_repr::{
    Arena, Column, Datum, Label, Result, Row, TimeZone, Type, UserKind, UserType, codec,
};
use freshet_table::Intake;

use super::leaf::Leaf;
use super::members::Follower;
use super::message::{Change, Relation, Value, garbled};
use super::survey::Survey;
use crate::rows::{Group, pick};

/// Where a relation's messages have a table's columns, and how those are read.
pub struct Mapping {
    fields: Vec<Field>,
    /// The table's columns by which a row is found.
    identity: Vec<usize>,
}

struct Field {
    place: usize,
    /// With the type that its text is read as.
    column: Column,
    /// From that type to the table's, which has become wider since the message.
    conversion: Option<Scalar>,
}

pub enum Outcome {
    Applied,
    /// The table's rows do not fit the change, so some earlier ones were never sent.
    Amiss,
    /// The new row has taken the stored key of another.
    Displaced(Vec<u8>),
    /// This column has a label that its type lacks here.
    UnknownLabel,
    /// This column has NULL, and is `NOT NULL` here.
    Null(usize),
    /// A value cannot be read.
    Unreadable(freshet_repr::Error),
}

pub fn read_value<'a>(
    text: &'a [u8],
    column: &Column,
    arena: &'a Arena,
    zone: &TimeZone,
) -> Result<Datum<'a>> {
    let value = codec::utf8(text).and_then(|text| codec::parse_text(text, &column.ty, zone, arena));
    value.map_err(|mut error| {
        error.message = format!("a value of column \"{}\" cannot be read: {error}", column.name);
        error.with_hint("Change the value upstream.")
    })
}

/// The cast of column 0 from one type to the other, unless the values stay as they are.
pub fn conversion(from: &Column, to: &Column) -> Option<Scalar> {
    cast(Scalar::Column(0), &from.ty, &to.ty, to.typmod, CastContext::Assignment)
        .filter(|_| !widens(from, to))
}

/// An enum, or an array of one, that also reads the texts which its labels had in `noted`.
fn with_former_labels(ty: &Type, oids: impl Iterator<Item = u32>, noted: &Leaf) -> Type {
    let Type::User(user) = ty.element().unwrap_or(ty) else { return ty.clone() };
    let Some(mut labels) = user.as_enum().cloned() else { return ty.clone() };
    let former = |(label, oid): (&Label, u32)| {
        Some(Label { text: noted.labels.get(&oid)?.0.clone(), ..label.clone() })
    };
    let former = Vec::from_iter(labels.labels.iter().zip(oids).filter_map(former));
    labels.labels.extend(former);
    let element =
        Type::User(Arc::new(UserType { kind: UserKind::Enum(labels), ..UserType::clone(user) }));
    if ty.element().is_some() { Type::array_of(element) } else { element }
}

impl Mapping {
    /// `None` if it cannot tell where some column is, cannot read one, or if the relation does not name
    /// rows by the key. The table is as `survey` has it, and `now` is the relation there.
    pub fn of(
        relation: &Relation,
        follower: &Follower,
        survey: &Survey,
        now: Option<&Leaf>,
    ) -> Option<Mapping> {
        let (table, mut fields) = (&follower.table, Vec::new());
        let noted = follower.members.get(&relation.oid).and_then(|it| it.leaf.as_ref());
        let earlier = noted.zip(now.filter(|it| !it.is_described_by(relation)));
        for (ours, upstream) in table.columns.iter().zip(&follower.replica.columns) {
            let place = match earlier {
                Some((noted, now)) => noted.place_in(now, relation, upstream.number)?,
                None => relation.place_of(&upstream.name)?,
            };
            let sent = &relation.columns[place];
            let mut read = survey.types.arrival(sent.type_oid, sent.modifier).0;
            if sent.type_oid == upstream.type_oid
                && (ours.ty == Type::Text || !ours.ty.user_types().is_empty())
            {
                let oids = || survey.types.labels(sent.type_oid).iter().map(|it| it.oid);
                read = ours.clone();
                read.ty =
                    noted.map_or(read.ty, |noted| with_former_labels(&ours.ty, oids(), noted));
            }
            converts_losslessly(&read, ours).then_some(())?;
            let conversion = conversion(&read, ours);
            fields.push(Field {
                place,
                conversion,
                column: Column { ty: read.ty, ..ours.clone() },
            });
        }
        let named = Vec::from_iter(
            (0..fields.len()).filter(|at| relation.columns[fields[*at].place].is_identity),
        );
        let has_key = table.key.iter().all(|part| named.contains(part));
        let is_named = !named.is_empty() || fields.is_empty();
        let identity = if table.key.is_empty() { named } else { table.key.clone() };
        (has_key && is_named).then_some(Mapping { fields, identity })
    }

    /// These `columns` of a tuple. A value that is unchanged comes from `former`.
    fn row(
        &self,
        tuple: &[Value<'_>],
        columns: impl Iterator<Item = usize>,
        former: Option<&Row>,
        arena: &Arena,
    ) -> Result<Row, Outcome> {
        let mut row = Row::default();
        for index in columns {
            let Field { place, column, conversion } = &self.fields[index];
            row.push(
                match tuple.get(*place).ok_or_else(|| Outcome::Unreadable(garbled("a row")))? {
                    Value::Null if column.nullable => Datum::Null,
                    Value::Null => return Err(Outcome::Null(index)),
                    Value::Unchanged => {
                        former.and_then(|it| it.iter().nth(index)).ok_or(Outcome::Amiss)?
                    }
                    Value::Text(text) => {
                        match (read_value(text, column, arena, &TimeZone::UTC), conversion) {
                            (Ok(value), None) => value,
                            (Ok(value), Some(cast)) => cast
                                .eval(&[value], arena, &FixedContext::default())
                                .map_err(Outcome::Unreadable)?,
                            (Err(cause), _) if column.ty.user_types().is_empty() => {
                                return Err(Outcome::Unreadable(cause));
                            }
                            (Err(_), _) => return Err(Outcome::UnknownLabel),
                        }
                    }
                },
            );
        }
        Ok(row)
    }

    /// Shows `tally` each row that it removes, with -1, and each that it adds, with 1.
    pub fn apply(
        &self,
        change: &Change<'_>,
        group: Group<'_>,
        (intake, arena): (&mut Intake<'_>, &Arena),
        mut tally: impl FnMut(&Row, i128),
    ) -> Result<Outcome> {
        let (table, mut former) = (group.table, None);
        if let Some(tuple) =
            change.old.as_ref().or(change.new.as_ref()).filter(|_| !change.is_insertion)
        {
            former = match self.row(tuple, self.identity.iter().copied(), None, arena) {
                Ok(identity) => group.take(intake, identity.as_ref())?,
                Err(Outcome::Amiss) => None,
                Err(outcome) => return Ok(outcome),
            };
            former.iter().for_each(|row| tally(row, -1));
        }
        let outcome =
            if change.is_insertion || former.is_some() { Outcome::Applied } else { Outcome::Amiss };
        let Some(tuple) = &change.new else { return Ok(outcome) };
        let row = match self.row(tuple, 0..self.fields.len(), former.as_ref(), arena) {
            Ok(row) => row,
            Err(outcome) => return Ok(outcome),
        };
        tally(&row, 1);
        let identity = pick(row.as_ref(), &self.identity);
        Ok(match group.insert(intake, identity.as_ref(), row, false)? {
            true => Outcome::Displaced(table.shard.key_prefix(identity.as_ref())),
            false => outcome,
        })
    }
}
