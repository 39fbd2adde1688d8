//! What the names in an expression can refer to.
//!
//! While the subquery of `SELECT (SELECT a FROM u) FROM t` is bound, there are two [`Level`]s, with a
//! [`Range`] each. `a` is looked for among the [`Field`]s of `u`, and then among those of `t`.

pub mod clause;
mod system;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::Scalar;
use freshet_plan::logical::RowMark;
use freshet_repr::{Column, Error, Result, Type, error};
use freshet_syntax::tree::{Position, RowLock};

use crate::expression::window::WindowDefinition;
use crate::planner::rows::Rows;
use crate::planner::slot::SlotId;
use crate::typing::Typed;
use crate::{Binder, Clause};

#[derive(Default)]
pub(crate) struct Scopes {
    /// The queries around the current expression, outermost first.
    pub levels: Vec<Level>,
    /// The levels before this one are out of sight, as they are for the body of a function.
    pub floor: usize,
}

/// One query, while its clauses are bound.
pub(crate) struct Level {
    pub ranges: Vec<Range>,
    /// The ranges before this one are out of sight, as for a subquery that is not `LATERAL`.
    pub visible_from: usize,
    pub clause: Clause,
    pub windows: HashMap<String, Rc<WindowDefinition>>,
    /// The columns that are read after grouping, outside aggregates.
    pub uses: Vec<(SlotId, Position)>,
    pub locks: Vec<RowLock>,
    /// Each with the number of its range, and over slots.
    pub marks: Vec<(usize, RowMark)>,
}

/// Something in `FROM`.
#[derive(Default)]
pub(crate) struct Range {
    /// Set while mentions are noted: the address of its item of `FROM`.
    pub origin: usize,
    pub name: Option<String>,
    pub columns: Vec<Rc<Field>>,
    pub object: Option<Arc<Object>>,
    pub aliased: bool,
    /// Whether the relation has other columns now than when a stored definition named it.
    pub is_outdated: bool,
    /// Set inside a join that has columns of its own; a qualified name still reaches these.
    pub columns_hidden: bool,
    /// Set inside a join that has an alias.
    pub name_hidden: bool,
    /// Whether it is a function of one value, which its name then stands for.
    pub is_scalar: bool,
    /// Whether an outer join can leave it without a row.
    pub optional: bool,
    /// A column that is NULL only then.
    pub witness: Option<SlotId>,
    /// That of a function that returns a composite type.
    pub row_type: Option<Type>,
    pub is_stage: bool,
    /// Those of a stage's files, or of `SEARCH` and `CYCLE` within their own query. `*` leaves them out.
    pub metadata: Vec<Field>,
}

/// A named value: a column of a range, or of a query's result.
#[derive(Clone)]
pub(crate) struct Field {
    pub name: String,
    pub value: Typed,
}

impl Field {
    pub fn column(&self) -> Column {
        self.value.column(&self.name)
    }

    /// The fields for the columns of a relation, each reading its own position.
    pub fn of_columns(columns: &[Column], object: Option<&Object>) -> Vec<Field> {
        let field = |(index, column): (usize, &Column)| {
            let origin = object.map(|object| (object.id, object.item.column_number(index)));
            let value =
                Typed { origin, ..Typed::of(Scalar::Column(index), column, Position::default()) };
            Field { name: column.name.clone(), value }
        };
        columns.iter().enumerate().map(field).collect()
    }
}

impl Level {
    /// Whether a bare `name` reaches a column of this query.
    pub fn has_column(&self, name: &str) -> bool {
        open_columns(self.visible()).any(|field| field.name == name)
    }

    /// The columns that are read after grouping and are none of `keys`, with their names and first uses.
    pub fn uses_outside(&self, keys: &[Scalar]) -> HashMap<SlotId, (String, Position)> {
        let name = |slot: SlotId| {
            self.ranges.iter().find_map(|range| {
                let field = range.columns.iter().find(|it| it.value.scalar == Scalar::Column(slot));
                let row = (range.witness == Some(slot)).then_some("*");
                let column = field.map(|field| &*field.name).or(row)?;
                Some(format!("{}.{column}", range.name.as_deref().unwrap_or("unnamed_subquery")))
            })
        };
        let mut found = HashMap::new();
        for &(slot, position) in self.uses.iter().filter(|it| !keys.contains(&Scalar::Column(it.0)))
        {
            found.entry(slot).or_insert_with(|| (name(slot).unwrap_or_default(), position));
        }
        found
    }

    pub fn visible(&self) -> &[Range] {
        &self.ranges[self.visible_from.min(self.ranges.len())..]
    }
}

/// The columns of `ranges` that a bare name or `*` reaches.
pub(crate) fn open_columns(ranges: &[Range]) -> impl Iterator<Item = &Rc<Field>> {
    ranges.iter().filter(|range| !range.columns_hidden).flat_map(|range| &range.columns)
}

pub(crate) fn invalid_reference(table: &str) -> Error {
    error!(UNDEFINED_TABLE, "invalid reference to FROM-clause entry for table \"{table}\"")
}

impl Scopes {
    /// Each with its depth, innermost first.
    pub fn in_sight(&self) -> impl Iterator<Item = (usize, &Level)> {
        self.levels.iter().enumerate().skip(self.floor).rev()
    }

    pub fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    pub fn level(&mut self) -> &mut Level {
        let depth = self.depth();
        &mut self.levels[depth]
    }
}

impl Binder<'_> {
    pub(crate) fn in_level<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (ranges, windows, uses, locks, marks) = Default::default();
        self.scopes.levels.push(Level {
            ranges,
            visible_from: 0,
            clause,
            windows,
            uses,
            locks,
            marks,
        });
        let bound = bind(self);
        self.scopes.levels.pop();
        bound
    }

    pub(crate) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = std::mem::replace(&mut self.scopes.level().clause, clause);
        let bound = bind(self);
        self.scopes.level().clause = before;
        bound
    }

    /// Binds a part of `FROM` that sees the ranges from `first` on.
    pub(crate) fn seeing<T>(
        &mut self,
        first: usize,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = std::mem::replace(&mut self.scopes.level().visible_from, first);
        let bound = self.in_clause(clause, bind);
        self.scopes.level().visible_from = before;
        bound
    }

    /// Gives slots to the first columns of `rows`, which `fields` describe.
    pub(crate) fn name_columns(&mut self, rows: &mut Rows, fields: Vec<Field>) -> Vec<Rc<Field>> {
        let name = |(place, mut field): (usize, Field)| {
            field.value.scalar = Scalar::Column(self.slot_at(rows, place));
            field.value.collation = field.value.collation.implicit();
            Rc::new(field)
        };
        fields.into_iter().enumerate().map(name).collect()
    }

    pub(crate) fn slot_at(&mut self, rows: &mut Rows, place: usize) -> SlotId {
        let slot = self.planner.slots.column(self.scopes.depth());
        rows.places.insert(slot, place);
        slot
    }
}
