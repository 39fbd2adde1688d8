//! Keeps a script's queries as materialized views, and holds each view against its query.

use std::collections::VecDeque;

use postgres::Client;

use crate::{Answer, SqlError, TextRow, answer};

/// How many of the latest queries stay maintained through the writes that follow them.
const KEPT: usize = 8;

/// A query that starts with this comment gets no view.
pub(super) const NO_VIEW: &str = "/* no view */ ";

struct Shadow {
    name: String,
    query: String,
}

#[derive(Default)]
pub(super) struct Shadows {
    views: VecDeque<Shadow>,
    created: usize,
    /// Whether views outlast their record. They would get in the way of another connection's DDL.
    keep: bool,
}

enum Kind {
    /// A query that a view can stand for.
    Query,
    Write,
    /// Anything else, which might notice the views or change what their queries mean.
    Other,
}

impl Shadows {
    pub fn new(keep: bool) -> Self {
        Shadows { keep, ..Shadows::default() }
    }

    /// Runs a record's SQL. A view that disagrees with its query is an error without a SQLSTATE.
    pub fn run(&mut self, client: &mut Client, sql: &str) -> Result<Answer, SqlError> {
        let sql = sql.trim_end().trim_end_matches(';');
        let kind = classify(sql);
        if matches!(kind, Kind::Other) {
            self.drop_views(client, 0)?;
        }
        let outcome = answer(client, sql);
        match kind {
            Kind::Query if !in_transaction(client) => {
                self.add(client, sql, &outcome)?;
                self.drop_views(client, if self.keep { KEPT } else { 0 })?;
            }
            Kind::Write => {
                for view in &self.views {
                    // The optimizer may spare a view an error that the query meets.
                    if let expected @ Ok(_) = answer(client, &view.query) {
                        view.compare(client, &expected)?;
                    }
                }
            }
            _ => {}
        }
        outcome
    }

    fn add(
        &mut self,
        client: &mut Client,
        query: &str,
        expected: &Result<Answer, SqlError>,
    ) -> Result<(), SqlError> {
        let columns = match expected {
            Ok(answer) => column_list(answer.width.unwrap_or(0)),
            // Only errors of data and cardinality arise while a view runs.
            Err(error) if ["21", "22"].iter().any(|class| error.state.starts_with(class)) => {
                String::new()
            }
            Err(_) => return Ok(()),
        };
        self.created += 1;
        let view = Shadow { name: format!("shadow_{}", self.created), query: query.to_owned() };
        let create = format!("CREATE MATERIALIZED VIEW {} {columns} AS {query}", view.name);
        match (answer(client, &create), expected) {
            (Ok(_), _) => {
                let outcome = view
                    .compare(client, expected)
                    .and_then(|()| view.compare_definitions(client, expected));
                self.views.push_back(view);
                outcome
            }
            // A call that depends on the session or on chance is refused with a hint.
            (Err(error), _) if error.state == "0A000" && error.hint.is_some() => Ok(()),
            // No view has a column of a pseudo-type, or two columns of one name.
            (Err(error), _) if error.state == "42P16" || error.state == "42701" => Ok(()),
            (Err(error), Err(expected)) if error.state == expected.state => Ok(()),
            (Err(error), _) => Err(SqlError::local(format!("as a materialized view: {error}"))),
        }
    }

    fn drop_views(&mut self, client: &mut Client, keep: usize) -> Result<(), SqlError> {
        for view in self.views.drain(..self.views.len().saturating_sub(keep)) {
            answer(client, &format!("DROP MATERIALIZED VIEW {}", view.name))?;
        }
        Ok(())
    }
}

impl Shadow {
    /// The text that a dump would restore the view from must mean what the query means.
    fn compare_definitions(
        &self,
        client: &mut Client,
        expected: &Result<Answer, SqlError>,
    ) -> Result<(), SqlError> {
        let Shadow { name, query } = self;
        let texts = answer(
            client,
            &format!("SELECT pg_get_viewdef('{name}'), pg_get_viewdef('{name}', true)"),
        )?;
        for text in texts.rows[0].iter().flatten().filter(|_| expected.is_ok()) {
            let actual = answer(client, text);
            let (actual, expected) = (unordered(&actual), unordered(expected));
            if actual != expected {
                return Err(SqlError::local(format!(
                    "the definition{text}\ngives {actual:?}\nbut {query} gives {expected:?}"
                )));
            }
        }
        Ok(())
    }
    fn compare(
        &self,
        client: &mut Client,
        expected: &Result<Answer, SqlError>,
    ) -> Result<(), SqlError> {
        let actual = answer(client, &format!("SELECT * FROM {}", self.name));
        let (actual, expected) = (unordered(&actual), unordered(expected));
        if actual == expected {
            return Ok(());
        }
        let Shadow { query, .. } = self;
        Err(SqlError::local(format!(
            "the materialized view of {query}\nholds {actual:?}\nbut the query gives {expected:?}"
        )))
    }
}

/// The client hides the transaction's status, but only a transaction block takes a savepoint.
fn in_transaction(client: &mut Client) -> bool {
    let outcome = answer(client, "SAVEPOINT probe").and_then(|_| answer(client, "RELEASE probe"));
    !outcome.is_err_and(|error| error.state == "25P01")
}

fn unordered(outcome: &Result<Answer, SqlError>) -> Result<Vec<&TextRow>, &str> {
    let answer = outcome.as_ref().map_err(|error| error.state.as_str())?;
    let mut rows: Vec<_> = answer.rows.iter().collect();
    rows.sort_unstable();
    Ok(rows)
}

/// Names for a view's columns, since a query's own names may repeat.
pub(crate) fn column_list(width: usize) -> String {
    let names: Vec<_> = (1..=width).map(|column| format!("c{column}")).collect();
    if names.is_empty() { String::new() } else { format!("({})", names.join(", ")) }
}

fn classify(sql: &str) -> Kind {
    let sql = sql.to_lowercase();
    // Every second piece is a string literal.
    let code = sql.split('\'').step_by(2).collect::<Vec<_>>().join(" ");
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let words: Vec<_> = code.split(is_separator).filter(|word| !word.is_empty()).collect();
    let has = |any: &[&str]| words.iter().any(|word| any.contains(word));
    let is_system = |word: &&str| {
        ["freshet_catalog", "information_schema"].contains(word)
            || word.starts_with("pg_") && *word != "pg_typeof"
    };
    match words.as_slice() {
        _ if sql.starts_with(NO_VIEW) => Kind::Other,
        _ if code.contains(';') || words.iter().any(is_system) => Kind::Other,
        _ if words.windows(2).any(|pair| pair == ["as", "of"]) => Kind::Other,
        ["insert" | "update" | "delete" | "truncate", ..] => Kind::Write,
        ["select" | "with" | "values" | "table", ..]
            if !has(&["insert", "update", "delete", "into", "share", "set_config"]) =>
        {
            Kind::Query
        }
        _ => Kind::Other,
    }
}
