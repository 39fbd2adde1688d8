//! The columns and whole rows that names stand for.

use std::rc::Rc;

use freshet_expr::Scalar;
use freshet_repr::{Error, Result, Type, error};
use freshet_syntax::tree::Position;

use crate::expression::record::record;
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
        fail!(position, AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous");
    }
    Ok(first)
}

pub(crate) fn out_of_reach(table: &str) -> String {
    format!(
        "There is an entry for table \"{table}\", but it cannot be referenced from this part of the query."
    )
}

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
        if self.scopes.levels.iter().any(|level| level.has_column(name)) {
            return Ok(false);
        }
        let found = self.find_range(&[name.to_owned()], Position::default())?;
        Ok(found.is_some_and(|(depth, index)| !self.scopes.levels[depth].ranges[index].is_scalar))
    }

    /// `column`, `table.column` and so on; a bare name may also be a whole row.
    pub(crate) fn column_reference(
        &mut self,
        parts: &[String],
        position: Position,
    ) -> Result<Typed> {
        if self.scopes.level().clause == Clause::Default {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "cannot use column reference in DEFAULT expression"
            );
        }
        let (name, qualifier) = parts.split_last().ok_or_else(|| Error::internal("empty name"))?;
        if !qualifier.is_empty() {
            let (depth, index) = self.range(qualifier, position)?;
            let range = &self.scopes.levels[depth].ranges[index];
            let Some(field) = unique(range.columns.iter(), name, position)? else {
                if let Some(value) = range.system_column(name, position) {
                    self.mention((position, qualifier.len()), (depth, Some(index)), Mentioned::Row);
                    return Ok(self.read(depth, &value?, position));
                }
                let table = &qualifier[qualifier.len() - 1];
                fail!(position, UNDEFINED_COLUMN, "column {table}.{name} does not exist");
            };
            self.mention(
                (position, qualifier.len()),
                (depth, Some(index)),
                Mentioned::Column(&field),
            );
            return Ok(self.read(depth, &field.value, position));
        }
        for depth in (0..self.scopes.levels.len()).rev() {
            if let Some(field) =
                unique(open_columns(self.scopes.levels[depth].visible()), name, position)?
            {
                self.mention((position, 0), (depth, None), Mentioned::Column(&field));
                return Ok(self.read(depth, &field.value, position));
            }
            let open =
                self.scopes.levels[depth].visible().iter().filter(|range| !range.columns_hidden);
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
        let mut ranges = self.scopes.levels.iter().rev().flat_map(|level| &level.ranges);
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
        let (schema, name) = self.names.split(parts, position)?;
        let object = match schema {
            None => None,
            Some(_) => match self.names.named_relation(parts, position)? {
                Some((object, _)) => Some(object.id),
                None => return Ok(None),
            },
        };
        let is_named = |range: &Range| match object {
            Some(id) => !range.aliased && range.object.as_ref().is_some_and(|own| own.id == id),
            None => range.name.as_deref() == Some(name),
        };
        for (depth, level) in self.scopes.levels.iter().enumerate().rev() {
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

    pub(crate) fn range(&mut self, parts: &[String], position: Position) -> Result<(usize, usize)> {
        if let Some(found) = self.find_range(parts, position)? {
            return Ok(found);
        }
        let name = &parts[parts.len() - 1];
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
            Some(_) => out_of_reach(name),
        };
        Err(position.mark(invalid_reference(name).with_hint(hint)))
    }

    /// The columns that `*` or `table.*` stands for.
    pub(crate) fn star(&mut self, table: &[String], position: Position) -> Result<Vec<Field>> {
        let (depth, range, fields): (_, _, Vec<_>) = if table.is_empty() {
            if self.scopes.level().ranges.is_empty() {
                fail!(position, SYNTAX_ERROR, "SELECT * with no tables specified is not valid");
            }
            (
                self.scopes.depth(),
                None,
                open_columns(self.scopes.level().visible()).cloned().collect(),
            )
        } else {
            let (depth, index) = self.range(table, position)?;
            (depth, Some(index), self.scopes.levels[depth].ranges[index].columns.clone())
        };
        self.mention((position, table.len()), (depth, range), Mentioned::Star(&fields));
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

    pub(crate) fn whole_row(&mut self, table: &[String], position: Position) -> Result<Typed> {
        let (depth, index) = self.range(table, position)?;
        self.mention((position, table.len()), (depth, Some(index)), Mentioned::Row);
        let fields = self.scopes.levels[depth].ranges[index].columns.clone();
        let mut fields = self.read_all(depth, fields, position)?;
        if self.scopes.levels[depth].ranges[index].is_scalar {
            return Ok(fields.remove(0).value);
        }
        let mut row = record(fields, position)?;
        if let Range { optional: true, witness: Some(witness), .. } =
            self.scopes.levels[depth].ranges[index]
        {
            let witness = Typed::new(Scalar::Column(witness), Type::Bool, position);
            let absent = Scalar::IsNull(Box::new(self.read(depth, &witness, position).scalar));
            row.scalar = when(absent, Scalar::null(row.ty.clone()), row.scalar);
        }
        Ok(row)
    }
}
