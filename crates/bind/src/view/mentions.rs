//! Where the text of a definition names things, noted while it is bound.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::{Literal, Scalar};
use freshet_repr::{ObjectId, Type};
use freshet_syntax::tree::{Position, Span};

use crate::planner::slot::SlotId;
use crate::scope::{Field, Level, Range};

/// Positions count characters from 1. A part of a query may be bound, and so noted, twice.
#[derive(Default)]
pub struct Mentions {
    pub relations: Vec<RelationMention>,
    /// The position, the number of parts of the name, and the type.
    pub types: Vec<(usize, usize, ObjectId)>,
    /// The values of `regclass` and its kin, each with its position.
    pub literals: Vec<(usize, Literal)>,
    pub references: Vec<Reference>,
    pub selects: Vec<SelectList>,
    /// The position of the `SELECT` that names the query's columns.
    pub first_select: Option<usize>,
    /// By the [`address`] of an expression, its type and whether it reads a column.
    pub values: HashMap<usize, (Type, bool)>,
    /// By that of a set operation, the types of its columns.
    pub set_types: HashMap<usize, Vec<Type>>,
    /// By that of an item of `FROM`, its name and those of its columns.
    pub ranges: HashMap<usize, (String, Vec<String>)>,
    /// The present names of the columns that go by the name that their relation gave them.
    present_names: HashMap<SlotId, (String, String)>,
}

/// Tells the nodes of one syntax tree apart.
pub fn address<T>(node: &T) -> usize {
    std::ptr::from_ref(node).addr()
}

pub struct RelationMention {
    pub position: usize,
    pub parts: Vec<String>,
    pub object: Arc<Object>,
    pub is_aliased: bool,
}

/// A column, a whole row or a `*`.
pub struct Reference {
    pub position: usize,
    /// The number of parts of the name before the column or `*`.
    pub qualifiers: usize,
    /// The range that the qualifiers name.
    pub range: Option<RangeName>,
    pub target: Target,
}

pub enum Target {
    Column(ColumnName),
    /// The columns, and whether `*` would now stand for others.
    Star(Vec<ColumnName>, bool),
    WholeRow,
}

#[derive(Clone)]
pub struct RangeName {
    /// The [`address`] of its item of `FROM`, or 0.
    pub origin: usize,
    pub written: String,
    /// The relation, if the range goes by its name.
    pub object: Option<Arc<Object>>,
}

pub struct ColumnName {
    pub range: Option<RangeName>,
    pub written: String,
    pub present: String,
}

pub struct SelectList {
    /// Of the word `SELECT`.
    pub position: usize,
    pub items: Vec<ItemMention>,
}

pub struct ItemMention {
    pub span: Span,
    /// Of its columns.
    pub names: Vec<String>,
    pub has_alias: bool,
}

/// What a name in an expression has turned out to mean.
pub(crate) enum Mentioned<'f> {
    Column(&'f Rc<Field>),
    Star(&'f [Rc<Field>]),
    Row,
}

fn range_name(range: &Range) -> Option<RangeName> {
    let written = range.name.clone().filter(|_| !range.name_hidden)?;
    Some(RangeName {
        written,
        origin: range.origin,
        object: range.object.clone().filter(|_| !range.aliased),
    })
}

impl Mentions {
    /// `range` is the number of the range that the qualifiers name, in the query of `level`.
    pub(crate) fn add_reference(
        &mut self,
        (position, qualifiers): (Position, usize),
        (level, range): (&Level, Option<usize>),
        what: Mentioned<'_>,
    ) {
        let target = match what {
            Mentioned::Column(field) => Target::Column(self.column_name(level, field)),
            Mentioned::Star(fields) => {
                let covered = range.map_or(&level.ranges[..], |index| &level.ranges[index..=index]);
                let columns = fields.iter().map(|field| self.column_name(level, field)).collect();
                Target::Star(columns, covered.iter().any(|range| range.is_outdated))
            }
            Mentioned::Row => Target::WholeRow,
        };
        let range = range.and_then(|index| range_name(&level.ranges[index]));
        self.references.push(Reference { position: position.0, qualifiers, range, target });
    }

    fn column_name(&self, level: &Level, field: &Rc<Field>) -> ColumnName {
        let owner = level.ranges.iter().find(|range| {
            !range.name_hidden && range.columns.iter().any(|own| Rc::ptr_eq(own, field))
        });
        let names = field.value.scalar.as_column().and_then(|at| self.present_names.get(&at));
        let names = names.filter(|(written, _)| *written == field.name);
        ColumnName {
            range: owner.and_then(range_name),
            written: field.name.clone(),
            present: names.map_or(&field.name, |(_, present)| present).clone(),
        }
    }

    pub(crate) fn add_column(&mut self, field: &Field, present: &str) {
        if let Scalar::Column(slot) = field.value.scalar {
            self.present_names.insert(slot, (field.name.clone(), present.to_owned()));
        }
    }
}
