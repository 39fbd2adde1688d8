//! `COPY`.

use freshet_catalog::load::{CopyFormat, CopyFrom, CopyHeader, CopyOptions};
use freshet_catalog::{Authority, Catalog, Item, Object, Privileges, Table};
use freshet_expr::{Mfp, Scalar};
use freshet_repr::{Charset, Column, Result, SqlState, bail, error};
use freshet_syntax::tree::{CopyTable, Expr, NamedOption, OptionValue, Syntax, locate};

use super::{StatementBinder, plain_columns};
use crate::object::{
    column_named, column_numbers, missing_column, repeated_column, table_of, unknown_column,
};
use crate::write::complete;
use crate::{Clause, Command};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    From,
    To,
}

impl StatementBinder<'_> {
    pub(super) fn copy_from(
        &mut self,
        copy: &CopyTable,
        options: &[NamedOption],
        selection: Option<&Expr>,
    ) -> Result<Command> {
        let object = self.binder.names.relation(&copy.name)?;
        let table = copy_target(&object)?;
        let (columns, described) = copied_columns(&object, &table.columns, copy)?;
        self.binder.names.needs.add_at(Privileges::INSERT, &object, columns.iter().copied());
        check_loadable(&self.authority, &object, "COPY FROM")?;
        let mut complete = completion(self.context.catalog, table, &columns);
        if let Some(selection) = selection {
            complete = complete.filter([self.binder.row_condition(
                selection,
                Clause::CopyWhere,
                &object,
            )?]);
        }
        let options = copy_options(options, Direction::From, &described, Some(&object))?;
        Ok(Command::CopyFrom(CopyFrom { table: object, columns, complete, options }))
    }

    pub(super) fn copy_table(
        &mut self,
        copy: &CopyTable,
        options: &[NamedOption],
    ) -> Result<Command> {
        let object = self.binder.names.relation(&copy.name)?;
        let (name, partitioning) = (&object.name, object.item.partitioning());
        if !matches!(object.item, Item::Table(_) | Item::System(_)) || partitioning.is_some() {
            let kind = partitioning.map_or(object.item.kind(), |_| "partitioned table");
            return Err(error!(WRONG_OBJECT_TYPE, "cannot copy from {kind} \"{name}\"")
                .with_hint("Try the COPY (SELECT ...) TO variant."));
        }
        let scan = self.binder.scan(&object)?;
        let all = plain_columns(scan.columns);
        let (numbers, columns) = copied_columns(&object, &all, copy)?;
        self.binder.names.needs = Default::default();
        self.binder.names.needs.add_at(Privileges::SELECT, &object, numbers.iter().copied());
        let options = copy_options(options, Direction::To, &columns, Some(&object))?;
        let relation = scan.relation.project(numbers);
        let query = Box::new(Command::Select { relation, as_of: None, tag: "SELECT" });
        Ok(Command::CopyTo { query, columns, options })
    }

    pub(super) fn copy_query(
        &mut self,
        query: &Syntax,
        options: &[NamedOption],
    ) -> Result<Command> {
        let (query, Some(columns)) = self.command(query)? else {
            bail!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause");
        };
        let columns = plain_columns(columns);
        let options = copy_options(options, Direction::To, &columns, None)?;
        Ok(Command::CopyTo { query: Box::new(query), columns, options })
    }
}

pub(super) fn copy_target(object: &Object) -> Result<&Table> {
    match &object.item {
        Item::Table(_) | Item::System(_) => table_of(object),
        other => bail!(WRONG_OBJECT_TYPE, "cannot copy to {} \"{}\"", other.kind(), object.name),
    }
}

/// From these `columns` to all visible ones, by their defaults.
pub(super) fn completion(catalog: &Catalog, table: &Table, columns: &[usize]) -> Mfp {
    let values = complete(table.columns.len(), columns, (0..).map(Scalar::Column), |it| {
        catalog.default_of(table, it)
    });
    let mut defaults = Vec::new();
    let mut place = |value| match value {
        Scalar::Column(field) => field,
        default => {
            defaults.push(default);
            columns.len() + defaults.len() - 1
        }
    };
    let places: Vec<usize> = values.into_iter().map(&mut place).collect();
    Mfp::identity(columns.len()).map(defaults).project(places)
}

/// The numbers of the columns that the data has, and those columns.
pub(super) fn copied_columns(
    object: &Object,
    all: &[Column],
    copy: &CopyTable,
) -> Result<(Vec<usize>, Vec<Column>)> {
    let is_generated =
        |number: &usize| matches!(&object.item, Item::Table(it) if it.is_generated(*number));
    let numbers: Vec<_> = match &*copy.columns {
        [] => (0..all.len()).filter(|number| !is_generated(number)).collect(),
        names => column_numbers(all, names, missing_column(object), repeated_column)?,
    };
    if let Some(generated) = numbers.iter().copied().find(is_generated) {
        let name = &all[generated].name;
        return Err(error!(INVALID_COLUMN_REFERENCE, "column \"{name}\" is a generated column")
            .with_detail("Generated columns cannot be used in COPY."));
    }
    let columns = numbers.iter().map(|number| all[*number].clone()).collect();
    Ok((numbers, columns))
}

/// `copied` are the columns that the data has, among those of the relation if there is one.
fn copy_options(
    written: &[NamedOption],
    direction: Direction,
    copied: &[Column],
    relation: Option<&Object>,
) -> Result<CopyOptions> {
    let format = written.iter().find(|option| option.name.value == "format");
    let format = format.map_or(Ok(CopyFormat::Text), copy_format)?;
    let is_csv = format == CopyFormat::Csv;
    let mut escape = None;
    let mut options = CopyOptions {
        format,
        null: if is_csv { "" } else { "\\N" }.to_owned(),
        ..CopyOptions::csv(if is_csv { b',' } else { b'\t' })
    };
    for option in written {
        check_applies(&option.name.value, format, direction)?;
        match &*option.name.value {
            "format" => {}
            // It spares PostgreSQL a later vacuum, and changes no result.
            "freeze" => drop(option.boolean()?),
            "encoding" => {
                options.charset = charset(option)?.filter(|_| format != CopyFormat::Binary);
                options.names_encoding = format != CopyFormat::Binary;
            }
            "delimiter" => options.delimiter = single_byte(option)?,
            "null" => option.text()?.clone_into(&mut options.null),
            "header" => options.header = header(option, direction)?,
            "quote" => options.quote = single_byte(option)?,
            "escape" => escape = Some(single_byte(option)?),
            "force_quote" => options.force_quote = forced_columns(option, copied, relation)?,
            "force_not_null" => options.force_not_null = forced_columns(option, copied, relation)?,
            "force_null" => options.force_null = forced_columns(option, copied, relation)?,
            _ => return Err(option.unrecognized()),
        }
    }
    options.escape = escape.unwrap_or(options.quote);
    check_consistent(&options)?;
    Ok(options)
}

fn copy_format(option: &NamedOption) -> Result<CopyFormat> {
    match option.text()? {
        "text" => Ok(CopyFormat::Text),
        "csv" => Ok(CopyFormat::Csv),
        "binary" => Ok(CopyFormat::Binary),
        other => {
            let error = error!(INVALID_PARAMETER_VALUE, "COPY format \"{other}\" not recognized");
            Err(locate(error, option.name.span))
        }
    }
}

fn check_applies(name: &str, format: CopyFormat, direction: Direction) -> Result<()> {
    let words = name.replace('_', " ");
    match (name, direction) {
        ("delimiter" | "null", _) if format == CopyFormat::Binary => {
            bail!(SYNTAX_ERROR, "cannot specify {} in BINARY mode", name.to_ascii_uppercase())
        }
        ("quote" | "escape" | "force_quote" | "force_not_null" | "force_null", _)
            if format != CopyFormat::Csv =>
        {
            bail!(FEATURE_NOT_SUPPORTED, "COPY {words} available only in CSV mode")
        }
        ("force_quote", Direction::From) => {
            bail!(FEATURE_NOT_SUPPORTED, "COPY {words} only available using COPY TO")
        }
        ("force_not_null" | "force_null", Direction::To) => {
            bail!(FEATURE_NOT_SUPPORTED, "COPY {words} only available using COPY FROM")
        }
        _ => Ok(()),
    }
}

fn charset(option: &NamedOption) -> Result<Option<Charset>> {
    Charset::named(option.text()?).map_err(|mut error| {
        if error.state == SqlState::INVALID_PARAMETER_VALUE {
            error.message = "argument to option \"encoding\" must be a valid encoding name".into();
        }
        locate(error, option.name.span)
    })
}

fn single_byte(option: &NamedOption) -> Result<u8> {
    let name = &option.name.value;
    match option.text()?.as_bytes() {
        [byte] => Ok(*byte),
        _ => bail!(FEATURE_NOT_SUPPORTED, "COPY {name} must be a single one-byte character"),
    }
}

fn header(option: &NamedOption, direction: Direction) -> Result<CopyHeader> {
    match option.boolean() {
        Ok(true) => Ok(CopyHeader::Present),
        Ok(false) => Ok(CopyHeader::Absent),
        Err(_) if !option.text()?.eq_ignore_ascii_case("match") => {
            bail!(SYNTAX_ERROR, "header requires a Boolean value or \"match\"")
        }
        Err(_) if direction == Direction::To => {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use \"match\" with HEADER in COPY TO")
        }
        Err(_) => Ok(CopyHeader::Match),
    }
}

fn forced_columns(
    option: &NamedOption,
    copied: &[Column],
    relation: Option<&Object>,
) -> Result<Vec<usize>> {
    let option_name = &option.name.value;
    let missing = |name: &str| {
        let Some(relation) = relation else { return unknown_column(name) };
        if let Err(missing) = column_named(relation, name) {
            return missing;
        }
        let option_name = option_name.to_ascii_uppercase();
        error!(INVALID_COLUMN_REFERENCE, "{option_name} column \"{name}\" not referenced by COPY")
    };
    match &option.value {
        OptionValue::Star if option_name == "force_quote" => Ok((0..copied.len()).collect()),
        OptionValue::Names(names) => column_numbers(copied, names, missing, repeated_column),
        _ => bail!(
            INVALID_PARAMETER_VALUE,
            "argument to option \"{option_name}\" must be a list of column names"
        ),
    }
}

fn check_consistent(options: &CopyOptions) -> Result<()> {
    let CopyOptions { format, delimiter, null, quote, .. } = options;
    let is_csv = *format == CopyFormat::Csv;
    let invalid = |problem: &str| bail!(INVALID_PARAMETER_VALUE, "COPY {problem}");
    let unsupported = |problem: &str| bail!(FEATURE_NOT_SUPPORTED, "{problem}");
    if matches!(delimiter, b'\n' | b'\r') {
        invalid("delimiter cannot be newline or carriage return")
    } else if null.contains(['\n', '\r']) {
        invalid("null representation cannot use newline or carriage return")
    } else if !is_csv && matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') {
        // After a backslash these would mean something else.
        invalid(&format!("delimiter cannot be \"{}\"", char::from(*delimiter)))
    } else if *format == CopyFormat::Binary && options.header != CopyHeader::Absent {
        unsupported("cannot specify HEADER in BINARY mode")
    } else if is_csv && delimiter == quote {
        invalid("delimiter and quote must be different")
    } else if null.as_bytes().contains(delimiter) {
        unsupported("COPY delimiter must not appear in the NULL specification")
    } else if is_csv && null.as_bytes().contains(quote) {
        unsupported("CSV quote character must not appear in the NULL specification")
    } else {
        Ok(())
    }
}

pub(super) fn check_loadable(
    authority: &Authority<'_>,
    table: &Object,
    statement: &str,
) -> Result<()> {
    if authority.is_restricted(table) {
        return Err(error!(
            FEATURE_NOT_SUPPORTED,
            "{statement} not supported with row-level security"
        )
        .with_hint("Use INSERT statements instead."));
    }
    Ok(())
}
