//! An upstream table that holds rows: the one that is followed, or one at any depth beneath it.
//!
//! A table notes each leaf as it was at some place that the stream has passed. A survey, which is ahead of
//! the stream, shows it as it is. The two together tell where the stream's messages have a column that has
//! been renamed in between, and whether rows may have changed without a message.

use std::collections::BTreeMap;

use freshet_catalog::source::Replica;
use freshet_repr::{Column, Type};
use serde::{Deserialize, Serialize};

use super::message::Relation;

/// This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Leaf {
    pub oid: u32,
    pub file: u32,
    /// While it stays the same, the leaf has been published without a break.
    pub signature: String,
    /// The columns by which the stream names a row, by their numbers in the followed table.
    pub identity: Vec<i16>,
    pub columns: Vec<LeafColumn>,
    /// Of the enums in followed columns, by OID: the text and the version.
    pub labels: BTreeMap<u32, (String, String)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LeafColumn {
    pub number: i16,
    /// Its number in the followed table, if the table here has it.
    pub followed: Option<i16>,
    pub name: String,
    pub version: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub type_version: String,
    pub is_streamed: bool,
}

impl Leaf {
    /// The identity, as columns of the table here.
    pub fn identity_in(&self, replica: &Replica) -> Vec<usize> {
        let place = |number: &i16| replica.columns.iter().position(|it| it.number == *number);
        self.identity.iter().filter_map(place).collect()
    }

    fn followed(&self, number: i16) -> Option<&LeafColumn> {
        self.columns.iter().find(|it| it.followed == Some(number))
    }

    /// Whether the message has just its columns.
    pub fn is_described_by(&self, relation: &Relation) -> bool {
        let streamed = self.columns.iter().filter(|it| it.is_streamed);
        let own = streamed.map(|it| (&it.name, it.type_oid, it.modifier));
        own.eq(relation.columns.iter().map(|it| (&it.name, it.type_oid, it.modifier)))
    }

    /// The least and the greatest place that the column has had in messages, from then until `now`.
    fn places_until(&self, now: &Leaf, column: &LeafColumn) -> (usize, usize) {
        let (mut least, mut greatest) = (0, 0);
        for earlier in self.columns.iter().take_while(|it| it.number < column.number) {
            let is_streamed =
                now.columns.iter().any(|it| it.number == earlier.number && it.is_streamed);
            least += usize::from(earlier.is_streamed && is_streamed);
            greatest += usize::from(earlier.is_streamed || is_streamed);
        }
        (least, greatest)
    }

    /// Where a message from the time between this and `now` has a followed column.
    pub fn place_in(&self, now: &Leaf, relation: &Relation, number: i16) -> Option<usize> {
        let (then, present) = self.followed(number).zip(now.followed(number))?;
        if then.version == present.version {
            return relation.place_of(&present.name);
        }
        let (least, greatest) = self.places_until(now, then);
        if least == greatest {
            return Some(least).filter(|at| *at < relation.columns.len());
        }
        // A guess, which an audit will check.
        let places = [&then.name, &present.name].map(|name| relation.place_of(name));
        match places.map(|it| it.filter(|at| (least..=greatest).contains(at))) {
            [Some(one), Some(other)] if one != other => None,
            [one, other] => one.or(other),
        }
    }

    /// Whether rows that were right then, and have had the stream's changes since, must be right `now`.
    pub fn vouches_for(&self, now: &Leaf, replica: &Replica, columns: &[Column]) -> bool {
        let is_plain_text = |oid| matches!(Type::from_oid(oid), Some(Type::Text | Type::Varchar));
        let is_sound = |(number, column): (i16, &Column)| {
            let Some((then, present)) = self.followed(number).zip(now.followed(number)) else {
                return false;
            };
            let is_placed =
                || matches!(self.places_until(now, then), (least, greatest) if least == greatest);
            (then.type_oid == present.type_oid
                || [then, present].iter().all(|it| is_plain_text(it.type_oid)))
                && (then.type_version == present.type_version || !column.ty.user_types().is_empty())
                && (then.version == present.version || is_placed())
        };
        // With two, a text in the stream may have meant either.
        let changed_labels =
            now.labels.iter().filter(|(oid, label)| self.labels.get(oid) != Some(label));
        (self.file, &self.signature) == (now.file, &now.signature)
            && changed_labels.count() < 2
            && replica.columns.iter().map(|it| it.number).zip(columns).all(is_sound)
    }
}
