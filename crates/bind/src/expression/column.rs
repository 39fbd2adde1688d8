//! The columns and whole rows that names stand for.

use std::rc::Rc;

use freshet_expr::Scalar;
use freshet_repr::{Error, Result, Type, error};
use freshet_syntax::tree::{self, Argument, Expr, Ident, ObjectName, Position};

use crate::expression::record::record;
use crate::object::unknown_column;
use crate::planner::rows::when;
use crate::scope::{Field, Range, invalid_reference, open_columns};
use crate::typing::Typed;
use crate::view::mentions::Mentioned;
use crate::{Binder, Clause};

fn unique<'f>(
    fields: impl Iterator<Item = &'f Rc<Field>>,
    name: &str,
    position: Position,
) -> Result<Option<Rc<Field>>> {
    let mut matches = fields.filter(|field| field.name == name);
    let first = matches.next().cloned();
    if matches.next().is_some() {
        return Err(position.mark(ambiguous_column(name)));
    }
    Ok(first)
}

pub(crate) fn ambiguous_column(name: &str) -> Error {
    error!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous")
}

const OUT_OF_REACH: &str = "but it cannot be referenced from this part of the query.";

impl Binder<'_> {
    /// The value of a column of the query at `depth`, noting where it is used.
    fn read(&mut self, depth: usize, value: &Typed, position: Position) -> Typed {
        self.names.note_read(value.origin);
        let level = &mut self.scopes.levels[depth];
        if level.clause.allows_aggregates() || level.clause == Clause::Filter {
            level.uses.extend(value.scalar.support().into_iter().map(|slot| (slot, position)));
        }
        Typed { position, ..value.clone() }
    }

    fn mention(
        &mut self,
        name: (Position, usize),
        range: (usize, Option<usize>),
        what: Mentioned<'_>,
    ) {
        if let Some(mentions) = &mut self.names.mentions {
            mentions.add_reference(name, (&self.scopes.levels[range.0], range.1), what);
        }
    }

    /// Whether a bare `name` stands for the whole row of a range.
    pub(crate) fn names_row(&mut self, name: &str) -> Result<bool> {
        if self.scopes.in_sight().any(|(_, level)| level.has_column(name)) {
            return Ok(false);
        }
        let found = self.find_range(&Ident::new(name).into())?;
        Ok(found.is_some_and(|(depth, index)| !self.scopes.levels[depth].ranges[index].is_scalar))
    }

    /// `$n` is a parameter, but in a query that reads a stage it is a column of the files.
    pub(crate) fn numbered_value(&mut self, name: &str, position: Position) -> Result<Typed> {
        let ranges = self.scopes.levels.last().map_or(&[][..], |level| level.visible());
        let mut stages = ranges.iter().filter(|range| range.is_stage);
        let Some(stage) = stages.next() else {
            return self
                .variable(&[Ident::new(name)], position)?
                .map_or_else(|| self.typing().parameter(name, position), Ok);
        };
        if stages.next().is_some() {
            fail!(position, AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous");
        }
        let index = name[1..].parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        let Some(field) = index.and_then(|index| stage.columns.get(index)).cloned() else {
            let count = stage.columns.len();
            fail!(position, UNDEFINED_COLUMN, "the files have {count} columns, and so no {name}");
        };
        Ok(self.read(self.scopes.depth(), &field.value, position))
    }

    /// `column`, `table.column` and so on; a bare name may also be a whole row.
    pub(crate) fn column(&mut self, written: &ObjectName) -> Result<Typed> {
        let (name, position) = (written.bare(), written.position());
        if self.scopes.level().clause == Clause::Default {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "cannot use column reference in DEFAULT expression"
            );
        }
        if let Some((table, _)) = written.split_last() {
            let (depth, index) = self.range(&table)?;
            let (range, at) = (&self.scopes.levels[depth].ranges[index], (position, table.0.len()));
            if let Some(field) = unique(range.columns.iter(), name, position)? {
                self.mention(at, (depth, Some(index)), Mentioned::Column(&field));
                return Ok(self.read(depth, &field.value, position));
            }
            let Some(value) = range.system_column(name, position) else {
                // `t.f` is `f(t)`.
                let call = tree::Call {
                    name: Ident::with_span(written.0[table.0.len()].span, name).into(),
                    arguments: vec![Argument {
                        name: None,
                        value: Expr::Star(table.clone(), position),
                    }],
                    ..tree::Call::default()
                };
                let call = self.named_call(&call)?;
                if !call.routines.is_empty()
                    && let Ok(value) = self.call(&call)
                {
                    return Ok(value);
                }
                fail!(position, UNDEFINED_COLUMN, "column {}.{name} does not exist", table.bare());
            };

            range.revealed_by(name).into_iter().for_each(|origin| self.names.note_read(origin));
            self.mention(at, (depth, Some(index)), Mentioned::Row);
            return Ok(self.read(depth, &value?, position));
        }
        for depth in (self.scopes.floor..self.scopes.levels.len()).rev() {
            let visible = self.scopes.levels[depth].visible();
            if let Some(field) = unique(open_columns(visible), name, position)? {
                self.mention((position, 0), (depth, None), Mentioned::Column(&field));
                return Ok(self.read(depth, &field.value, position));
            }
            let open = visible.iter().filter(|range| !range.columns_hidden);

            let revealed = Vec::from_iter(open.clone().flat_map(|range| range.revealed_by(name)));
            let values = open.filter_map(|range| range.system_column(name, position));
            match &values.collect::<Result<Vec<_>>>()?[..] {
                [] => {}

                [value] => {
                    revealed.into_iter().for_each(|origin| self.names.note_read(origin));
                    return Ok(self.read(depth, value, position));
                }
                _ => return Err(position.mark(ambiguous_column(name))),
            }
        }
        if let Some(field) = self.parameters.named_field(name, position) {
            return Ok(field);
        }
        if self.find_range(written)?.is_some() {
            return self.whole_row(written);
        }
        let mut ranges = self.scopes.levels.iter().rev().flat_map(|level| &level.ranges);
        let owner = ranges.find(|range| range.columns.iter().any(|field| field.name == name));
        let mut missing = unknown_column(name);
        missing.hint = owner.and_then(|range| range.name.as_ref()).map(|table| {
            format!("There is a column named \"{name}\" in table \"{table}\", {OUT_OF_REACH}")
        });
        Err(position.mark(missing))
    }

    /// The depth and the number of the range with this name.
    fn find_range(&mut self, table: &ObjectName) -> Result<Option<(usize, usize)>> {
        let (name, position) = (table.bare(), table.position());
        let object = match self.names.qualifier(table)? {
            None => None,
            Some(_) if let Some((object, _)) = self.names.named_relation(table)? => Some(object.id),
            Some(_) => return Ok(None),
        };
        let is_named = |range: &Range| match object {
            Some(id) => !range.aliased && range.object.as_ref().is_some_and(|own| own.id == id),
            None => range.name.as_deref() == Some(name),
        };
        for (depth, level) in self.scopes.in_sight() {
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

    fn range(&mut self, table: &ObjectName) -> Result<(usize, usize)> {
        if let Some(found) = self.find_range(table)? {
            return Ok(found);
        }
        let (name, position) = (&table.bare().to_owned(), table.position());
        let near = self.scopes.levels.iter().rev().flat_map(|level| &level.ranges).find(|range| {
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
            Some(_) => format!("There is an entry for table \"{name}\", {OUT_OF_REACH}"),
        };
        Err(position.mark(invalid_reference(name).with_hint(hint)))
    }

    /// The columns that `*` or `table.*` stands for.
    pub(crate) fn star(&mut self, table: &ObjectName, position: Position) -> Result<Vec<Field>> {
        if let Some(record) = self.record_variable(table)? {
            return self.fields_of(record);
        }
        let (depth, range, fields): (_, _, Vec<_>) = if table.0.is_empty() {
            let (depth, level) = (self.scopes.depth(), self.scopes.level());
            if level.ranges.is_empty() {
                fail!(position, SYNTAX_ERROR, "SELECT * with no tables specified is not valid");
            }
            (depth, None, open_columns(level.visible()).cloned().collect())
        } else {
            let (depth, index) = self.range(table)?;
            (depth, Some(index), self.scopes.levels[depth].ranges[index].columns.clone())
        };
        self.mention((position, table.0.len()), (depth, range), Mentioned::Star(&fields));
        self.read_all(depth, fields, position)
    }

    fn read_all(
        &mut self,
        depth: usize,
        fields: Vec<Rc<Field>>,
        position: Position,
    ) -> Result<Vec<Field>> {
        self.planner.spend(fields.len())?;
        let read = |field: Rc<Field>| Field {
            name: field.name.clone(),
            value: self.read(depth, &field.value, position),
        };
        Ok(fields.into_iter().map(read).collect())
    }

    /// The variable that has the name, unless something in `FROM` has it.
    fn record_variable(&mut self, name: &ObjectName) -> Result<Option<Typed>> {
        if name.0.is_empty()
            || (self.variables.is_none() && self.inlined.is_empty())
            || self.find_range(name).is_ok_and(|it| it.is_some())
        {
            return Ok(None);
        }
        self.variable(&name.0, name.position())
    }

    pub(crate) fn whole_row(&mut self, table: &ObjectName) -> Result<Typed> {
        if let Some(record) = self.record_variable(table)? {
            return Ok(record);
        }
        let ((depth, index), position) = (self.range(table)?, table.position());
        self.mention((position, table.0.len()), (depth, Some(index)), Mentioned::Row);
        let Range { ref columns, is_scalar, optional, witness, .. } =
            self.scopes.levels[depth].ranges[index];
        let mut fields = self.read_all(depth, columns.clone(), position)?;
        if is_scalar {
            return Ok(fields.remove(0).value);
        }
        let range = &self.scopes.levels[depth].ranges[index];
        let own = range
            .row_type
            .clone()
            .or_else(|| range.object.as_ref().filter(|_| !range.is_outdated)?.row_type());
        let mut row = match own.filter(|ty| ty.fields().len() == fields.len()) {
            Some(ty) => Typed::new(
                freshet_expr::syntax::row(
                    fields.into_iter().map(|it| it.value.scalar).collect(),
                    &ty,
                ),
                ty,
                position,
            ),
            None => record(fields, position)?,
        };
        if let Some(witness) = witness.filter(|_| optional) {
            let witness = Typed::new(Scalar::Column(witness), Type::Bool, position);
            let absent = Scalar::IsNull(Box::new(self.read(depth, &witness, position).scalar));
            row.scalar = when(absent, Scalar::null(row.ty.clone()), row.scalar);
        }
        Ok(row)
    }
}
