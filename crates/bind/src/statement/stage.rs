//! `LIST` and `COPY INTO`.

use freshet_catalog::Privileges;
use freshet_catalog::load::{Load, LoadConflict, Unload};
use freshet_catalog::stage::{FileFormat, FileKind, Location, Wanted, metadata_columns};
use freshet_expr::{Mfp, Scalar};
use freshet_repr::{Column, Error, Result, Type, bail, error};
use freshet_syntax::tree::{
    self, CopyTable, Expr, LoadSyntax, StageOptions, StagePath, UnloadSource,
};

use super::copy::{completion, copied_columns, copy_target};
use super::file_format::{apply_to_columns, load_options, reading_format, writing_format};
use super::{Described, StatementBinder, computed, plain_columns};
use crate::object::MAX_COLUMNS;
use crate::statement::copy::check_loadable;
use crate::write::target::Changed;
use crate::{Assigned, Binder, Clause, Command, OnConflict, PerRow, RowScope, refuse};

/// What a load takes from a file, and how that becomes the values of the columns that it fills.
struct Transformation {
    wanted: Wanted,
    mfp: Mfp,
    has_metadata: bool,
}

/// Binds an expression whose columns are the metadata of a row.
fn over_metadata(binder: &mut Binder<'_>, value: &Expr, assigned: Assigned<'_>) -> Result<Scalar> {
    let scope = RowScope { name: "", columns: &metadata_columns(), object: None };
    Ok(binder.standalone(value, Clause::Load, Some(&scope), assigned)?.0)
}

fn without_subqueries(per_row: PerRow) -> Result<Vec<Scalar>> {
    match per_row {
        PerRow::Values(values) => Ok(values),
        PerRow::Query(_) => Err(Error::unsupported("a subquery in the ON CONFLICT of COPY INTO")
            .with_hint("Use INSERT … SELECT … FROM @stage.")),
    }
}

/// For each parameter of a `SELECT` that stands for a field, the wanted column that it is.
fn wanted_fields(
    binder: &mut Binder<'_>,
    values: &[Scalar],
    format: &FileFormat,
) -> Result<(Wanted, Vec<usize>)> {
    let (places, named) = (binder.parameters.fields.take(), binder.parameters.named_fields.take());
    let (named, types) = (named.unwrap_or_default(), binder.parameters.types());
    let column = |name: String, parameter: usize| {
        Column::new(
            name,
            if types[parameter] == Type::Unknown { Type::Text } else { types[parameter].clone() },
        )
    };
    let wanted =
        |columns, places| Wanted { columns, places, are_listed: true, are_inferred: false };
    if named.is_empty() {
        let (last, places) = places.map_or((1, vec![0]), |places| (MAX_COLUMNS, places));
        if types.len() > places.len() || places.iter().any(|it| *it >= MAX_COLUMNS) {
            bail!(UNDEFINED_PARAMETER, "the last field is ${last}");
        }
        let columns =
            places.iter().enumerate().map(|(at, place)| column(format!("${}", place + 1), at));
        let parameters = Vec::from_iter(0..places.len());
        return Ok((wanted(columns.collect(), Some(places)), parameters));
    }
    let parameters = Vec::from_iter(named.iter().map(|(_, parameter)| *parameter));
    let mut is_mixed = places.is_some_and(|places| !places.is_empty());
    for value in values {
        value.visit(&mut |node| {
            is_mixed |= matches!(node, Scalar::Parameter(it) if !parameters.contains(it))
        });
    }
    refuse(is_mixed, "naming some fields of a file, and numbering others")?;
    if format.kind == FileKind::Csv && format.header != Some(true) {
        return Err(error!(UNDEFINED_COLUMN, "column \"{}\" does not exist", named[0].0)
            .with_hint("Set HEADER = true, or take the fields by position with $1, $2."));
    }
    let columns = named.into_iter().map(|(name, parameter)| column(name, parameter));
    Ok((wanted(columns.collect(), None), parameters))
}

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
        let privileges = deletes.then_some(Privileges::DELETE).into_iter().chain([privilege]);
        Ok(self.binder.location(path, privileges)?.0)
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
        let (mut numbers, mut columns) = copied_columns(&object, &table.columns, &load.into)?;
        let options = load_options(&load.options.others)?;
        let from = self.location(&load.from, Privileges::SELECT, options.purge)?;
        let mut format = reading_format(&load.from, &load.options.format)?;
        let Transformation { wanted, mfp, has_metadata } = if !load.values.is_empty() {
            refuse(!load.metadata.is_empty(), "INCLUDE_METADATA beside a SELECT")?;
            self.transformation(load, &columns, &format)?
        } else if !load.metadata.is_empty() {
            let names = load.metadata.iter().map(|(name, _)| name.clone()).collect();
            let list = CopyTable { name: load.into.name.clone(), columns: names };
            let (filled, targets) = copied_columns(&object, &table.columns, &list)?;
            columns.retain(|column| !targets.contains(column));
            numbers.retain(|number| !filled.contains(number));
            numbers.extend(filled);
            self.with_metadata(load, columns, &targets)?
        } else {
            let (mfp, are_listed) = (Mfp::identity(columns.len()), !load.into.columns.is_empty());
            let wanted = Wanted { columns, places: None, are_listed, are_inferred: false };
            Transformation { wanted, mfp, has_metadata: false }
        };
        self.binder.names.needs.add_at(Privileges::INSERT, &object, numbers.iter().copied());
        apply_to_columns(&mut format, &load.options.format, &wanted)?;
        let complete = mfp.then(completion(self.context.catalog, table, &numbers));
        check_loadable(&self.authority, &object, "COPY INTO")?;
        if self.context.catalog.has_triggers(object.id) {
            return Err(Error::unsupported("COPY INTO a table with triggers")
                .with_hint("Use INSERT ... SELECT FROM the stage."));
        }
        let target = Changed::table(&object, self.authority.role);
        let on_conflict =
            load.on_conflict.as_ref().map(|it| self.load_conflict(&target, it)).transpose()?;
        let table = std::sync::Arc::clone(&object);
        let load =
            Load { table, from, format, wanted, complete, has_metadata, on_conflict, options };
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

    fn load_conflict(
        &mut self,
        target: &Changed<'_>,
        written: &tree::OnConflict,
    ) -> Result<LoadConflict> {
        // `$1` would look like a field.
        let parameters = self.binder.parameters.types.take();
        let OnConflict { arbiters, has_target, update } = self.on_conflict(target, written)?;
        self.binder.parameters.types = parameters;
        let width = target.width();
        let update = update.map(|update| -> Result<Mfp> {
            let conditions = update.condition.map_or(Ok(Vec::new()), without_subqueries)?;
            let pair = Mfp::identity(2 * width).filter(conditions);
            Ok(pair.map(without_subqueries(update.values)?).project(2 * width..3 * width))
        });
        Ok(LoadConflict { arbiters, has_target, update: update.transpose()? })
    }

    /// The file has the `columns`, and `INCLUDE_METADATA` fills the `targets`.
    fn with_metadata(
        &mut self,
        load: &LoadSyntax,
        columns: Vec<Column>,
        targets: &[Column],
    ) -> Result<Transformation> {
        let (mut binder, mut values, width) =
            (Binder::new(self.context, None), Vec::new(), columns.len());
        for ((_, value), target) in load.metadata.iter().zip(targets) {
            let value = over_metadata(&mut binder, value, Assigned::Column(target))?;
            values.push_mut(value).permute(|column| width + column);
        }
        self.binder.names.reads.extend(&binder.names.reads);
        let arity = width + metadata_columns().len();
        let mfp = Mfp::identity(arity)
            .map(values)
            .project((0..width).chain(arity..arity + targets.len()));
        let are_listed = !load.into.columns.is_empty();
        let wanted = Wanted { columns, places: None, are_listed, are_inferred: false };
        Ok(Transformation { wanted, mfp, has_metadata: true })
    }

    /// A field takes the type that its place asks for, as a literal does. In NDJSON, `$1` is the line.
    fn transformation(
        &mut self,
        load: &LoadSyntax,
        targets: &[Column],
        format: &FileFormat,
    ) -> Result<Transformation> {
        if load.values.len() != targets.len() {
            bail!(
                SYNTAX_ERROR,
                "COPY INTO has {} expressions for {} columns",
                load.values.len(),
                targets.len()
            );
        }
        let is_json = format.kind == FileKind::Ndjson;
        let mut binder =
            Binder::new(self.context, Some(&Vec::from_iter(is_json.then_some(Type::Jsonb))));
        binder.parameters.fields = (!is_json).then(Vec::new);
        binder.parameters.named_fields = Some(Vec::new());
        let parts = load.values.iter().zip(targets.iter().map(Assigned::Column));
        let parts = parts.chain(load.selection.iter().map(|it| (it, Assigned::Condition)));
        let bound = parts.map(|(value, assigned)| over_metadata(&mut binder, value, assigned));
        let mut values = bound.collect::<Result<Vec<_>>>()?;
        self.binder.names.reads.extend(&binder.names.reads);

        let (wanted, parameters) = wanted_fields(&mut binder, &values, format)?;
        let (width, has_metadata) =
            (parameters.len(), values.iter().any(|it| !it.support().is_empty()));
        for value in &mut values {
            value.permute(|column| width + column);
            value.visit_mut(&mut |node| {
                if let Scalar::Parameter(parameter) = node {
                    *node = Scalar::Column(parameters.partition_point(|it| it < parameter));
                }
            });
        }
        let arity = width + if has_metadata { metadata_columns().len() } else { 0 };
        let conditions = values.split_off(targets.len());
        let mfp = Mfp::identity(arity)
            .filter(conditions)
            .map(values)
            .project(arity..arity + targets.len());
        Ok(Transformation { wanted, mfp, has_metadata })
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
        let (to, format) =
            (self.location(to, Privileges::INSERT, overwrites)?, writing_format(&options.format)?);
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
