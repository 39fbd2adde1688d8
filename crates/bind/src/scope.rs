//! What the names in an expression can refer to.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::Scalar;
use freshet_repr::{Column, Error, Result, Type, error};
use freshet_syntax::tree::Position;

use super::coerce::Typed;
use super::rows::{Rows, when};
use super::slot::SlotId;
use super::window::WindowDefinition;
use super::{Binder, Clause};

/// One query, while its clauses are bound.
pub(super) struct Level {
    pub ranges: Vec<Range>,
    /// The ranges before this one are out of sight, as for a subquery that is not `LATERAL`.
    pub visible_from: usize,
    pub clause: Clause,
    pub windows: HashMap<String, Rc<WindowDefinition>>,
    /// The columns that are read after grouping, outside aggregates.
    pub uses: Vec<(SlotId, Position)>,
}

/// Something in `FROM`.
#[derive(Default)]
pub(super) struct Range {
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
}

/// A named value: a column of a range, or of a query's result.
#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    pub value: Typed,
}

impl Field {
    pub fn column(&self) -> Column {
        Column { typmod: self.value.typmod, ..Column::new(&*self.name, self.value.ty.clone()) }
    }

    /// The fields for the columns of a relation, each reading its own position.
    pub fn of_columns(columns: &[Column], object: Option<&Object>) -> Vec<Field> {
        let field = |(index, column): (usize, &Column)| {
            let origin = object.map(|object| (object.id, object.item.column_number(index)));
            let value = Typed::new(Scalar::Column(index), column.ty.clone(), Position::default());
            Field {
                name: column.name.clone(),
                value: Typed { typmod: column.typmod, origin, ..value },
            }
        };
        columns.iter().enumerate().map(field).collect()
    }
}

impl Level {
    /// Whether a bare `name` reaches a column of this query.
    pub fn has_column(&self, name: &str) -> bool {
        open_columns(self.visible()).any(|field| field.name == name)
    }

    fn visible(&self) -> &[Range] {
        &self.ranges[self.visible_from.min(self.ranges.len())..]
    }
}

/// The columns of `ranges` that a bare name or `*` reaches.
pub(super) fn open_columns(ranges: &[Range]) -> impl Iterator<Item = &Rc<Field>> {
    ranges.iter().filter(|range| !range.columns_hidden).flat_map(|range| &range.columns)
}

fn unique<'f>(
    fields: impl Iterator<Item = &'f Rc<Field>>,
    name: &str,
    position: Position,
) -> Result<Option<Rc<Field>>> {
    let mut matches = fields.filter(|field| field.name == name);
    let first = matches.next().cloned();
    if matches.next().is_some() {
        fail!(position, AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous");
    }
    Ok(first)
}

impl Binder<'_> {
    pub(super) fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    pub(super) fn level(&mut self) -> &mut Level {
        let depth = self.depth();
        &mut self.levels[depth]
    }

    pub(super) fn in_level<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (ranges, windows, uses) = Default::default();
        self.levels.push(Level { ranges, visible_from: 0, clause, windows, uses });
        let bound = bind(self);
        self.levels.pop();
        bound
    }

    pub(super) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = std::mem::replace(&mut self.level().clause, clause);
        let bound = bind(self);
        self.level().clause = before;
        bound
    }

    /// Binds a part of `FROM` that sees the ranges from `first` on.
    pub(super) fn seeing<T>(
        &mut self,
        first: usize,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = std::mem::replace(&mut self.level().visible_from, first);
        let bound = self.in_clause(clause, bind);
        self.level().visible_from = before;
        bound
    }

    /// Gives slots to the first columns of `rows`, which `fields` describe.
    pub(super) fn name_columns(&mut self, rows: &mut Rows, fields: Vec<Field>) -> Vec<Rc<Field>> {
        let name = |(place, mut field): (usize, Field)| {
            field.value.scalar = Scalar::Column(self.slot_at(rows, place));
            Rc::new(field)
        };
        fields.into_iter().enumerate().map(name).collect()
    }

    pub(super) fn slot_at(&mut self, rows: &mut Rows, place: usize) -> SlotId {
        let slot = self.slots.column(self.depth());
        rows.places.insert(slot, place);
        slot
    }

    /// The value of a column of the query at `depth`, noting where it is used.
    fn read(&mut self, depth: usize, value: &Typed, position: Position) -> Typed {
        self.note_read(value);
        let level = &mut self.levels[depth];
        if level.clause.allows_aggregates() || level.clause == Clause::Filter {
            level.uses.extend(value.scalar.support().into_iter().map(|slot| (slot, position)));
        }
        Typed { position, ..value.clone() }
    }

    /// Whether a bare `name` stands for the whole row of a range.
    pub(super) fn names_row(&mut self, name: &str) -> Result<bool> {
        if self.levels.iter().any(|level| level.has_column(name)) {
            return Ok(false);
        }
        let found = self.find_range(&[name.to_owned()], Position::default())?;
        Ok(found.is_some_and(|(depth, index)| !self.levels[depth].ranges[index].is_scalar))
    }

    /// `column`, `table.column` and so on; a bare name may also be a whole row.
    pub(super) fn column_reference(
        &mut self,
        parts: &[String],
        position: Position,
    ) -> Result<Typed> {
        if self.level().clause == Clause::Default {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "cannot use column reference in DEFAULT expression"
            );
        }
        let (name, qualifier) = parts.split_last().ok_or_else(|| Error::internal("empty name"))?;
        if !qualifier.is_empty() {
            let (depth, index) = self.range(qualifier, position)?;
            let range = &self.levels[depth].ranges[index];
            let Some(field) = unique(range.columns.iter(), name, position)? else {
                if let Some(value) = range.system_column(name, position) {
                    self.mention_row((position, qualifier.len()), (depth, index));
                    return Ok(self.read(depth, &value?, position));
                }
                let table = &qualifier[qualifier.len() - 1];
                fail!(position, UNDEFINED_COLUMN, "column {table}.{name} does not exist");
            };
            self.mention_column((position, qualifier.len()), (depth, Some(index)), &field);
            return Ok(self.read(depth, &field.value, position));
        }
        for depth in (0..self.levels.len()).rev() {
            if let Some(field) = unique(open_columns(self.levels[depth].visible()), name, position)?
            {
                self.mention_column((position, 0), (depth, None), &field);
                return Ok(self.read(depth, &field.value, position));
            }
            let open = self.levels[depth].visible().iter().filter(|range| !range.columns_hidden);
            match open
                .filter_map(|range| range.system_column(name, position))
                .collect::<Result<Vec<_>>>()?[..]
            {
                [] => {}
                [ref value] => return Ok(self.read(depth, value, position)),
                _ => fail!(position, AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous"),
            }
        }
        if self.find_range(parts, position)?.is_some() {
            return self.whole_row(parts, position);
        }
        let missing = error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist");
        let mut ranges = self.levels.iter().rev().flat_map(|level| &level.ranges);
        let owner = ranges.find(|range| range.columns.iter().any(|field| field.name == *name));
        Err(position.mark(match owner.and_then(|range| range.name.as_ref()) {
            Some(table) => missing.with_hint(format!(
                "There is a column named \"{name}\" in table \"{table}\", but it cannot be \
                 referenced from this part of the query."
            )),
            None => missing,
        }))
    }

    /// The depth and the number of the range with this name.
    fn find_range(
        &mut self,
        parts: &[String],
        position: Position,
    ) -> Result<Option<(usize, usize)>> {
        let (schema, name) = self.split(parts, position)?;
        let object = match schema {
            None => None,
            Some(_) => match self.named_relation(parts, position)? {
                Some((object, _)) => Some(object.id),
                None => return Ok(None),
            },
        };
        let is_named = |range: &Range| match object {
            Some(id) => !range.aliased && range.object.as_ref().is_some_and(|own| own.id == id),
            None => range.name.as_deref() == Some(name),
        };
        for (depth, level) in self.levels.iter().enumerate().rev() {
            let ranges = level.ranges.iter().enumerate().skip(level.visible_from);
            let mut matches = ranges.filter(|(_, range)| !range.name_hidden && is_named(range));
            if let Some((index, _)) = matches.next() {
                if matches.next().is_some() {
                    fail!(position, AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous");
                }
                return Ok(Some((depth, index)));
            }
        }
        Ok(None)
    }

    fn range(&mut self, parts: &[String], position: Position) -> Result<(usize, usize)> {
        if let Some(found) = self.find_range(parts, position)? {
            return Ok(found);
        }
        let name = &parts[parts.len() - 1];
        let near = self.levels.iter().rev().flat_map(|level| &level.ranges).find(|range| {
            let object = range.object.as_ref().map(|object| &object.name);
            range.name.as_ref() == Some(name) || object == Some(name)
        });
        let hint = match near.and_then(|range| range.name.as_ref()) {
            None => {
                fail!(position, UNDEFINED_TABLE, "missing FROM-clause entry for table \"{name}\"")
            }
            Some(alias) if alias != name => {
                format!("Perhaps you meant to reference the table alias \"{alias}\".")
            }
            Some(_) => out_of_reach(name),
        };
        Err(position.mark(invalid_reference(name).with_hint(hint)))
    }

    /// The columns that `*` or `table.*` stands for.
    pub(super) fn star(&mut self, table: &[String], position: Position) -> Result<Vec<Field>> {
        let (depth, range, fields): (_, _, Vec<_>) = if table.is_empty() {
            if self.level().ranges.is_empty() {
                fail!(position, SYNTAX_ERROR, "SELECT * with no tables specified is not valid");
            }
            (self.depth(), None, open_columns(self.level().visible()).cloned().collect())
        } else {
            let (depth, index) = self.range(table, position)?;
            (depth, Some(index), self.levels[depth].ranges[index].columns.clone())
        };
        self.mention_star((position, table.len()), (depth, range), &fields);
        self.read_all(depth, fields, position)
    }

    fn read_all(
        &mut self,
        depth: usize,
        fields: Vec<Rc<Field>>,
        position: Position,
    ) -> Result<Vec<Field>> {
        self.spend(fields.len())?;
        let read = |field: Rc<Field>| Field {
            name: field.name.clone(),
            value: self.read(depth, &field.value, position),
        };
        Ok(fields.into_iter().map(read).collect())
    }

    pub(super) fn whole_row(&mut self, table: &[String], position: Position) -> Result<Typed> {
        let (depth, index) = self.range(table, position)?;
        self.mention_row((position, table.len()), (depth, index));
        let fields = self.levels[depth].ranges[index].columns.clone();
        let mut fields = self.read_all(depth, fields, position)?;
        if self.levels[depth].ranges[index].is_scalar {
            return Ok(fields.remove(0).value);
        }
        let mut row = super::record::record(fields, position)?;
        if let Range { optional: true, witness: Some(witness), .. } =
            self.levels[depth].ranges[index]
        {
            let witness = Typed::new(Scalar::Column(witness), Type::Bool, position);
            let absent = Scalar::IsNull(Box::new(self.read(depth, &witness, position).scalar));
            row.scalar = when(absent, Scalar::null(row.ty.clone()), row.scalar);
        }
        Ok(row)
    }

    /// The error for reading `slot` of the query at `depth` after its rows became groups.
    pub(super) fn ungrouped(&self, depth: usize, slot: SlotId, in_subquery: bool) -> Error {
        let level = &self.levels[depth];
        let name = level.ranges.iter().find_map(|range| {
            let field =
                range.columns.iter().find(|field| field.value.scalar == Scalar::Column(slot));
            let column =
                field.map(|field| &*field.name).or((range.witness == Some(slot)).then_some("*"));
            Some(format!("{}.{}", range.name.as_deref().unwrap_or("unnamed_subquery"), column?))
        });
        let name = name.unwrap_or_default();
        let used = level.uses.iter().find(|(used, _)| *used == slot);
        used.map_or_else(Position::default, |(_, position)| *position).mark(match in_subquery {
            true => error!(GROUPING_ERROR, "subquery uses ungrouped column \"{name}\" from outer query"),
            false => error!(
                GROUPING_ERROR,
                "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
            ),
        })
    }
}

pub(super) fn invalid_reference(table: &str) -> Error {
    error!(UNDEFINED_TABLE, "invalid reference to FROM-clause entry for table \"{table}\"")
}

pub(super) fn out_of_reach(table: &str) -> String {
    format!(
        "There is an entry for table \"{table}\", but it cannot be referenced from this part of the query."
    )
}
