//! `WITH (...)` and `TABLESPACE`. PostgreSQL's parameters tune its pages and its vacuum, and change
//! no result, so they are only checked and remembered.

use freshet_repr::codec::parse_bool;
use freshet_repr::{Result, bail, error};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::options::set_once;
use crate::tree::{StorageOptions, duration, locate};

#[derive(Clone, Copy)]
enum Values {
    Boolean,
    Number(f64, f64),
}

const ANY_COUNT: Values = Values::Number(-1.0, i32::MAX as f64);
const FACTOR: Values = Values::Number(0.0, 100.0);

const OF_TABLES: &[(&str, Values)] = &[
    ("autovacuum_analyze_scale_factor", FACTOR),
    ("autovacuum_analyze_threshold", ANY_COUNT),
    ("autovacuum_enabled", Values::Boolean),
    ("autovacuum_freeze_max_age", ANY_COUNT),
    ("autovacuum_freeze_min_age", ANY_COUNT),
    ("autovacuum_freeze_table_age", ANY_COUNT),
    ("autovacuum_multixact_freeze_max_age", ANY_COUNT),
    ("autovacuum_multixact_freeze_min_age", ANY_COUNT),
    ("autovacuum_multixact_freeze_table_age", ANY_COUNT),
    ("autovacuum_vacuum_cost_delay", FACTOR),
    ("autovacuum_vacuum_cost_limit", ANY_COUNT),
    ("autovacuum_vacuum_insert_scale_factor", FACTOR),
    ("autovacuum_vacuum_insert_threshold", ANY_COUNT),
    ("autovacuum_vacuum_scale_factor", FACTOR),
    ("autovacuum_vacuum_threshold", ANY_COUNT),
    ("fillfactor", Values::Number(10.0, 100.0)),
    ("log_autovacuum_min_duration", ANY_COUNT),
    ("parallel_workers", Values::Number(0.0, 1024.0)),
    ("toast_tuple_target", Values::Number(128.0, 8160.0)),
    ("user_catalog_table", Values::Boolean),
    ("vacuum_index_cleanup", Values::Boolean),
    ("vacuum_truncate", Values::Boolean),
];

const OF_INDEXES: &[(&str, Values)] = &[
    ("autosummarize", Values::Boolean),
    ("buffering", Values::Boolean),
    ("deduplicate_items", Values::Boolean),
    ("fastupdate", Values::Boolean),
    ("fillfactor", Values::Number(10.0, 100.0)),
    ("gin_pending_list_limit", ANY_COUNT),
    ("pages_per_range", ANY_COUNT),
];

fn check_parameter(name: &str, value: &str, known: &[(&str, Values)]) -> Result<()> {
    let bare = name.strip_prefix("toast.").unwrap_or(name);
    match known.iter().find(|(known, _)| *known == bare).map(|(_, values)| *values) {
        None => bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{bare}\""),
        Some(Values::Boolean) if parse_bool(value).is_some() => Ok(()),
        Some(Values::Boolean)
            if matches!(bare, "vacuum_index_cleanup" | "buffering") && value == "auto" =>
        {
            Ok(())
        }
        Some(Values::Number(min, max)) if let Ok(number) = value.parse::<f64>() => {
            let error = error!(
                INVALID_PARAMETER_VALUE,
                "value {value} out of bounds for option \"{bare}\""
            );
            let detail = format!("Valid values are between \"{min}\" and \"{max}\".");
            if (min..=max).contains(&number) { Ok(()) } else { Err(error.with_detail(detail)) }
        }
        Some(_) => bail!(INVALID_PARAMETER_VALUE, "invalid value for option \"{bare}\": {value}"),
    }
}

impl Reader {
    /// Of a table or materialized view.
    pub(super) fn storage_options(&mut self) -> Result<StorageOptions> {
        if self.eat("with") { self.storage_list() } else { Ok(StorageOptions::default()) }
    }

    /// The parentheses of [`Reader::storage_options`].
    pub(super) fn storage_list(&mut self) -> Result<StorageOptions> {
        let (mut history, mut parameters) = (None, Vec::new());
        self.parenthesized_list(|reader| {
            let span = reader.span();
            if reader.eat("oids") {
                let has_value = reader.eat_token(&Token::Eq);
                if !has_value || !matches!(&*reader.constant()?, "false" | "off" | "0") {
                    bail!(FEATURE_NOT_SUPPORTED, "tables declared WITH OIDS are not supported");
                }
                return Ok(());
            }
            if reader.eat("retain") {
                reader.expect("history")?;
                reader.eat_token(&Token::Eq);
                reader.expect("for")?;
            } else if *reader.peek_at(1) == Token::Eq && reader.eat("retain_history") {
                // This is the spelling of `pg_class.reloptions`, and so of a dump.
                reader.advance();
            } else {
                return reader.storage_parameter(OF_TABLES, &mut parameters);
            }
            let length = duration(&reader.string()?).map_err(|error| locate(error, span))?;
            set_once(&mut history, length, span)
        })?;
        let retain_history = history.map_or(0, |length| length.as_micros() as u64);
        Ok(StorageOptions { retain_history, parameters })
    }

    pub(super) fn index_parameters(&mut self) -> Result<Vec<String>> {
        if self.eat("with") { self.index_parameter_list() } else { Ok(Vec::new()) }
    }

    pub(super) fn index_parameter_list(&mut self) -> Result<Vec<String>> {
        let mut parameters = Vec::new();
        self.parenthesized_list(|reader| reader.storage_parameter(OF_INDEXES, &mut parameters))?;
        Ok(parameters)
    }

    pub(super) fn parameter_name(&mut self) -> Result<String> {
        let name = self.label()?.value;
        let second = self.eat_token(&Token::Period).then(|| self.label()).transpose()?;
        Ok(second.map_or(name.clone(), |second| format!("{name}.{second}")))
    }

    fn storage_parameter(
        &mut self,
        known: &[(&str, Values)],
        list: &mut Vec<String>,
    ) -> Result<()> {
        let name = self.parameter_name()?;
        let value = if self.eat_token(&Token::Eq) { self.constant()? } else { "true".to_owned() };
        check_parameter(&name, &value, known)?;
        if list.iter().any(|other| other.split('=').next() == Some(&name)) {
            bail!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" specified more than once");
        }
        list.push(format!("{name}={value}"));
        Ok(())
    }

    /// There is only the default one.
    pub(super) fn tablespace(&mut self) -> Result<()> {
        match &*self.identifier()?.value {
            "pg_default" => Ok(()),
            name => bail!(UNDEFINED_OBJECT, "tablespace \"{name}\" does not exist"),
        }
    }
}
