//! Where the text of a definition names things, noted while it is bound.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::{Literal, Scalar};
use freshet_repr::ObjectId;
use freshet_syntax::tree::{Position, Span};

use super::Binder;
use super::scope::Field;
use super::slot::SlotId;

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
    /// The present names of the columns that go by the name that their relation gave them.
    present_names: HashMap<SlotId, (String, String)>,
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

impl Mentions {
    pub(super) fn add_column(&mut self, field: &Field, present: &str) {
        if let Scalar::Column(slot) = field.value.scalar {
            self.present_names.insert(slot, (field.name.clone(), present.to_owned()));
        }
    }
}

impl Binder<'_> {
    fn range_name(&self, (depth, index): (usize, usize)) -> Option<RangeName> {
        let range = &self.levels[depth].ranges[index];
        let written = range.name.clone().filter(|_| !range.name_hidden)?;
        Some(RangeName { written, object: range.object.clone().filter(|_| !range.aliased) })
    }

    fn column_name_of(&self, mentions: &Mentions, depth: usize, field: &Rc<Field>) -> ColumnName {
        let owner = self.levels[depth].ranges.iter().position(|range| {
            !range.name_hidden && range.columns.iter().any(|own| Rc::ptr_eq(own, field))
        });
        let names = field.value.scalar.as_column().and_then(|at| mentions.present_names.get(&at));
        let names = names.filter(|(written, _)| *written == field.name);
        ColumnName {
            range: owner.and_then(|index| self.range_name((depth, index))),
            written: field.name.clone(),
            present: names.map_or(&field.name, |(_, present)| present).clone(),
        }
    }

    fn mention(
        &mut self,
        (position, qualifiers): (Position, usize),
        range: Option<(usize, usize)>,
        target: impl FnOnce(&Self, &Mentions) -> Target,
    ) {
        let Some(mut mentions) = self.mentions.take() else { return };
        let range = range.and_then(|range| self.range_name(range));
        let target = target(self, &mentions);
        mentions.references.push(Reference { position: position.0, qualifiers, range, target });
        self.mentions = Some(mentions);
    }

    /// `range` is the number of the range that the qualifiers name, in the query at `depth`.
    pub(super) fn mention_column(
        &mut self,
        name: (Position, usize),
        (depth, range): (usize, Option<usize>),
        field: &Rc<Field>,
    ) {
        self.mention(name, range.map(|index| (depth, index)), |binder, mentions| {
            Target::Column(binder.column_name_of(mentions, depth, field))
        });
    }

    pub(super) fn mention_star(
        &mut self,
        name: (Position, usize),
        (depth, range): (usize, Option<usize>),
        fields: &[Rc<Field>],
    ) {
        self.mention(name, range.map(|index| (depth, index)), |binder, mentions| {
            let ranges = &binder.levels[depth].ranges;
            let covered = range.map_or(&ranges[..], |index| &ranges[index..=index]);
            let name = |field| binder.column_name_of(mentions, depth, field);
            Target::Star(fields.iter().map(name).collect(), covered.iter().any(|it| it.is_outdated))
        });
    }

    pub(super) fn mention_row(&mut self, name: (Position, usize), range: (usize, usize)) {
        self.mention(name, Some(range), |_, _| Target::WholeRow);
    }
}
