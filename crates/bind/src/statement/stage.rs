//! `LIST` and `COPY INTO`.

use freshet_catalog::load::{Load, Unload};
use freshet_catalog::stage::{FileKind, Location, Wanted};
use freshet_catalog::{ObjectKind, Privileges};
use freshet_expr::{Mfp, Scalar};
use freshet_repr::{Column, Result, Type, bail};
use freshet_syntax::tree::{LoadSyntax, StageOptions, StagePath, UnloadSource};

use super::copy::{completion, copied_columns, copy_target};
use super::file_format::{apply_to_columns, file_format, load_options};
use super::{Described, StatementBinder, computed, plain_columns};
use crate::object::MAX_COLUMNS;
use crate::{Assigned, Binder, Clause, Command};

fn returning(command: Command, columns: &[(&str, Type)]) -> Described {
    (
        command,
        Some(columns.iter().map(|(name, ty)| computed(Column::new(*name, ty.clone()))).collect()),
    )
}

impl StatementBinder<'_> {
    fn location(
        &mut self,
        path: &StagePath,
        privilege: Privileges,
        deletes: bool,
    ) -> Result<Location> {
        let stage = self.binder.names.object(ObjectKind::Stage, &path.stage)?;
        for privilege in deletes.then_some(Privileges::DELETE).into_iter().chain([privilege]) {
            self.authority.require(privilege, &stage)?;
        }
        self.context.catalog.location(&stage, &path.prefix)
    }

    pub(super) fn list(&mut self, path: &StagePath) -> Result<Described> {
        let columns = [
            ("file", Type::Text),
            ("size", Type::Int8),
            ("etag", Type::Text),
            ("modified_at", Type::TimestampTz),
        ];
        Ok(returning(Command::List(self.location(path, Privileges::SELECT, false)?), &columns))
    }

    pub(super) fn load(&mut self, load: &LoadSyntax) -> Result<Described> {
        let object = self.binder.names.relation(&load.into.name)?;
        let table = copy_target(&object)?;
        let (numbers, columns) = copied_columns(&object, &table.columns, &load.into)?;
        self.binder.names.needs.add_at(Privileges::INSERT, &object, numbers.iter().copied());
        let options = load_options(&load.options.others)?;
        let (from, mut format) = (
            self.location(&load.from, Privileges::SELECT, options.purge)?,
            file_format(&load.options.format, true)?,
        );
        let (mut complete, are_listed) =
            (completion(table, &numbers), !load.into.columns.is_empty());
        let mut wanted = Wanted { columns, places: None, are_listed };
        if !load.values.is_empty() {
            let transformation;
            (wanted, transformation) = self.transformation(load, &wanted.columns, format.kind)?;
            complete = transformation.then(complete);
        }
        apply_to_columns(&mut format, &load.options.format, &wanted)?;
        let load = Load { table: object, from, format, wanted, complete, options };
        let columns = [
            ("file", Type::Text),
            ("status", Type::Text),
            ("rows_loaded", Type::Int8),
            ("errors_seen", Type::Int8),
            ("first_error", Type::Text),
            ("first_error_line", Type::Int8),
        ];
        Ok(returning(Command::Load(Box::new(load)), &columns))
    }

    /// A field takes the type that its place asks for, as a literal does. In NDJSON, `$1` is the line.
    fn transformation(
        &mut self,
        load: &LoadSyntax,
        targets: &[Column],
        kind: FileKind,
    ) -> Result<(Wanted, Mfp)> {
        if load.values.len() != targets.len() {
            bail!(
                SYNTAX_ERROR,
                "COPY INTO has {} expressions for {} columns",
                load.values.len(),
                targets.len()
            );
        }
        let is_json = kind == FileKind::Ndjson;
        let mut binder =
            Binder::new(self.context, Some(&Vec::from_iter(is_json.then_some(Type::Jsonb))));
        binder.parameters.fields = (!is_json).then(Vec::new);
        let parts = load.values.iter().zip(targets.iter().map(Assigned::Column));
        let parts = parts.chain(load.selection.iter().map(|it| (it, Assigned::Condition)));
        let bound = parts
            .map(|(value, assigned)| Ok(binder.standalone(value, Clause::Load, None, assigned)?.0));
        let mut values = bound.collect::<Result<Vec<_>>>()?;
        self.binder.names.reads.extend(&binder.names.reads);

        let places = binder.parameters.fields.take().unwrap_or(vec![0]);
        if binder.parameters.types().len() > places.len()
            || places.iter().any(|it| *it >= MAX_COLUMNS)
        {
            bail!(
                UNDEFINED_PARAMETER,
                "the last field is ${}",
                if is_json { 1 } else { MAX_COLUMNS }
            );
        }
        let column = |(place, ty): (&usize, &Type)| {
            Column::new(
                format!("${}", place + 1),
                if *ty == Type::Unknown { Type::Text } else { ty.clone() },
            )
        };
        let columns = Vec::from_iter(places.iter().zip(binder.parameters.types()).map(column));
        for value in &mut values {
            value.visit_mut(&mut |node| {
                if let Scalar::Parameter(index) = node {
                    *node = Scalar::Column(*index);
                }
            });
        }
        let (arity, conditions) = (columns.len(), values.split_off(targets.len()));
        let mfp = Mfp::identity(arity)
            .filter(conditions)
            .map(values)
            .project(arity..arity + targets.len());
        Ok((Wanted { columns, places: Some(places), are_listed: true }, mfp))
    }

    pub(super) fn unload(
        &mut self,
        to: &StagePath,
        query: &UnloadSource,
        options: &StageOptions,
    ) -> Result<Described> {
        let query = match query {
            UnloadSource::Query(query) => self.binder.query(query)?,
            UnloadSource::Relation(name) => {
                let object = self.binder.names.relation(name)?;
                self.binder.scan(&object)?
            }
        };
        let mut overwrites = false;
        for option in &options.others {
            overwrites = if option.name.value == "overwrite" {
                option.boolean()?
            } else {
                return Err(option.unrecognized());
            };
        }
        let (to, format) = (
            self.location(to, Privileges::INSERT, overwrites)?,
            file_format(&options.format, false)?,
        );
        let unload = Unload {
            to,
            format,
            rows: query.relation,
            columns: plain_columns(query.columns),
            overwrites,
        };
        let columns = [("file", Type::Text), ("rows_unloaded", Type::Int8), ("size", Type::Int8)];
        Ok(returning(Command::Unload(Box::new(unload)), &columns))
    }
}
