//! The options of `COPY INTO`, and of a stage in `FROM`.

use freshet_catalog::load::{LoadOptions, OnChange, OnError};
use freshet_catalog::stage::{
    Compression, DateOrder, FileChoice, FileFormat, FileKind, Wanted, check_path,
};
use freshet_repr::{Error, Result, bail, error};
use freshet_syntax::tree::{NamedOption, OptionValue, StagePath, locate};

use crate::object::{column_numbers, repeated_column};

fn invalid(option: &NamedOption, hint: impl Into<String>) -> Error {
    let error =
        error!(INVALID_PARAMETER_VALUE, "invalid value for {}", option.name.value.to_uppercase());
    locate(error.with_hint(hint), option.name.span)
}

fn choice<T: Copy>(option: &NamedOption, choices: &[(&str, T)]) -> Result<T> {
    let text = option.text()?;
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let names = || Vec::from_iter(choices.iter().map(|(name, _)| format!("'{name}'"))).join(", ");
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| invalid(option, format!("It is one of: {}.", names())))
}

fn count(option: &NamedOption) -> Result<u64> {
    option.text()?.parse().map_err(|_| invalid(option, "It is a whole number, and not negative."))
}

fn byte(option: &NamedOption) -> Result<u8> {
    match option.text()?.as_bytes() {
        b"\\t" => Ok(b'\t'),
        [byte] if !b"\r\n".contains(byte) => Ok(*byte),
        _ => Err(invalid(option, "It is one ASCII character, and no line break.")),
    }
}

/// A path that names a Parquet file needs no `TYPE`.
pub(crate) fn reading_format(path: &StagePath, written: &[NamedOption]) -> Result<FileFormat> {
    let usual = if path.prefix.ends_with(".parquet") { FileKind::Parquet } else { FileKind::Csv };
    file_format(written, usual, true)
}

pub(super) fn writing_format(written: &[NamedOption]) -> Result<FileFormat> {
    file_format(written, FileKind::Csv, false)
}

fn file_format(written: &[NamedOption], usual: FileKind, is_read: bool) -> Result<FileFormat> {
    use FileKind::{Csv, Ndjson, Parquet};
    let kind = written.iter().find(|option| option.name.value == "type");
    let kind = kind.map(|it| choice(it, &[("CSV", Csv), ("NDJSON", Ndjson), ("PARQUET", Parquet)]));
    let mut format = FileFormat {
        kind: kind.transpose()?.unwrap_or(usual),
        quote: Some(b'"'),
        ..FileFormat::default()
    };
    for option in written {
        let (is_csv, is_text) = (format.kind == Csv, format.kind != Parquet);
        match &*option.name.value {
            "type" => {}
            "header" if is_csv => format.header = Some(option.boolean()?),
            "delimiter" if is_csv => format.delimiter = Some(byte(option)?),
            "quote" if is_csv && is_read && option.text()?.is_empty() => format.quote = None,
            "quote" if is_csv => format.quote = Some(byte(option)?),
            "escape" if is_csv => format.escape = Some(byte(option)?),
            "null" if is_csv || is_read => format.null = Some(option.text()?.to_owned()),
            // `apply_to_columns` reads them, once the columns are known.
            "force_null" | "force_not_null" if is_csv && is_read => {}
            "skip_blank_lines" if is_csv && is_read => {
                format.skips_blank_lines = Some(option.boolean()?)
            }
            "decimal" if is_read => {
                format.decimal = Some(choice(option, &[(".", '.'), (",", ',')])?)
            }
            "encoding" if is_text && is_read => format.encoding = Some(option.text()?.to_owned()),
            "skip" if is_text && is_read => format.skip = count(option)?,
            "date_order" if is_read => {
                let orders =
                    [("DMY", DateOrder::Dmy), ("MDY", DateOrder::Mdy), ("YMD", DateOrder::Ymd)];
                format.date_order = Some(choice(option, &orders)?);
            }
            "compression" if !is_read => {
                let kinds = [
                    ("NONE", Compression::None),
                    ("GZIP", Compression::Gzip),
                    ("ZSTD", Compression::Zstd),
                ];
                format.compression = Some(choice(option, &kinds)?);
            }
            _ => {
                return Err(option
                    .unrecognized()
                    .with_hint("Each TYPE has its own options, and so has unloading."));
            }
        }
    }
    let special = [format.delimiter.unwrap_or(b','), b'\r', b'\n'];
    if format.quote.into_iter().chain(format.escape).any(|it| special.contains(&it)) {
        bail!(INVALID_PARAMETER_VALUE, "DELIMITER must differ from QUOTE and ESCAPE");
    }
    let null = format.null.as_deref().filter(|_| format.kind == Csv).unwrap_or_default();
    if null.bytes().any(|it| special.contains(&it) || Some(it) == format.quote) {
        bail!(
            INVALID_PARAMETER_VALUE,
            "NULL must not contain the delimiter, the quote or a line break"
        );
    }
    Ok(format)
}

fn forced_columns(option: &NamedOption, wanted: &Wanted) -> Result<Vec<usize>> {
    let all = 0..wanted.columns.len();
    match &option.value {
        OptionValue::Star => Ok(all.collect()),
        OptionValue::Absent | OptionValue::Text(_) => {
            Ok(if option.boolean()? { all.collect() } else { Vec::new() })
        }
        OptionValue::Names(_) if wanted.places.is_some() => {
            Err(invalid(option, "With a SELECT it is *, for all fields."))
        }
        OptionValue::Names(names) => {
            let option = option.name.value.to_uppercase();
            let missing = |name: &str| {
                error!(
                    INVALID_COLUMN_REFERENCE,
                    "{option} column \"{name}\" not referenced by COPY"
                )
            };
            column_numbers(&wanted.columns, names, missing, repeated_column)
        }
    }
}

/// The options whose meaning depends on what is taken from a file.
pub(crate) fn apply_to_columns(
    format: &mut FileFormat,
    written: &[NamedOption],
    wanted: &Wanted,
) -> Result<()> {
    let takes_lines = format.kind == FileKind::Ndjson && wanted.places.is_some();
    for option in written {
        match &*option.name.value {
            "force_null" => format.force_null = forced_columns(option, wanted)?,
            "force_not_null" => format.force_not_null = forced_columns(option, wanted)?,
            name @ ("null" | "decimal" | "date_order") if takes_lines => {
                let what = format!("{} with a SELECT from NDJSON", name.to_uppercase());
                return Err(Error::unsupported(what)
                    .with_hint("$1 is the line as it stands. Use nullif, replace or to_date."));
            }
            _ => {}
        }
    }
    Ok(())
}

fn add_to_choice(choice: &mut FileChoice, option: &NamedOption) -> Result<()> {
    match (&*option.name.value, &option.value) {
        ("files", OptionValue::Names(names)) => {
            let checked =
                names.iter().map(|name| check_path(&name.value).map(|()| name.value.clone()));
            choice.files = Some(checked.collect::<Result<_>>()?);
        }
        ("files", _) => return Err(invalid(option, "It is a list of names in parentheses.")),
        ("pattern", _) => choice.pattern = Some(option.text()?.to_owned()),
        _ => return Err(option.unrecognized()),
    }
    Ok(())
}

pub(crate) fn file_choice(written: &[NamedOption]) -> Result<FileChoice> {
    let mut choice = FileChoice::default();
    written.iter().try_for_each(|option| add_to_choice(&mut choice, option)).map(|()| choice)
}

pub(super) fn load_options(written: &[NamedOption]) -> Result<LoadOptions> {
    let mut options = LoadOptions::default();
    for option in written {
        match (&*option.name.value, &option.value) {
            ("force", _) => options.force = option.boolean()?,
            ("purge", _) => options.purge = option.boolean()?,
            ("max_files", _) => options.max_files = Some(count(option)?),
            ("on_error", _) => {
                let choices = [
                    ("ABORT", OnError::Abort),
                    ("CONTINUE", OnError::Continue),
                    ("SKIP_FILE", OnError::SkipFile),
                ];
                options.on_error = choice(option, &choices)?;
            }
            ("on_change", _) => {
                let choices = [
                    ("APPEND", OnChange::Append),
                    ("LOAD", OnChange::Load),
                    ("SKIP", OnChange::Skip),
                    ("ERROR", OnChange::Error),
                ];
                options.on_change = choice(option, &choices)?;
            }
            _ => add_to_choice(&mut options.choice, option)?,
        }
    }
    Ok(options)
}
