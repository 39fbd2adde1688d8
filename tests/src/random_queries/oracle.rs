//! Right answers, from PostgreSQL. Loops run here, with one query for each binding and round.

use postgres::Client;

use super::tree::{Limit, Meaning, Tree};
use super::types::{Type, column_names, quote};
use crate::{SqlError, TextRow, answer};

/// A query that needs more is left out: it would be slow, or never end.
const MOST_ROWS: usize = 500;
const MOST_ROUNDS: u32 = 16;

/// The error of a loop that `ERROR AT` stops.
pub const LIMIT_EXCEEDED: &str = "54000";

pub fn evaluate(client: &mut Client, query: &Tree) -> Result<Vec<TextRow>, SqlError> {
    Oracle { client, bindings: Vec::new(), outer: Vec::new() }.evaluate(query)
}

struct Oracle<'a> {
    client: &'a mut Client,
    bindings: Vec<Binding<'a>>,
    /// The names of lateral columns, and their present values as literals.
    outer: Vec<(&'a str, String)>,
}

struct Binding<'a> {
    name: &'a str,
    types: &'a [Type],
    /// Sorted.
    rows: Vec<TextRow>,
}

impl<'a> Oracle<'a> {
    fn evaluate(&mut self, query: &'a Tree) -> Result<Vec<TextRow>, SqlError> {
        let rows = match &query.meaning {
            Meaning::Plain | Meaning::Ordered | Meaning::Derived => self.ask(query)?,
            Meaning::Loop { bindings, limit } => {
                self.run_loop(bindings, *limit, &query.children)?
            }
            Meaning::Lateral(name) => {
                let mut rows = Vec::new();
                for left in self.evaluate(&query.children[0])? {
                    self.outer.push((name, format!("({}::int)", quote(left[0].as_deref()))));
                    let right = self.evaluate(&query.children[1])?;
                    rows.extend(right.iter().map(|right| [&left[..], right].concat()));
                    self.outer.pop();
                }
                rows
            }
        };
        if rows.len() > MOST_ROWS { Err(SqlError::local("too many rows")) } else { Ok(rows) }
    }

    fn run_loop(
        &mut self,
        bindings: &'a [(String, Vec<Type>)],
        limit: Option<Limit>,
        queries: &'a [Tree],
    ) -> Result<Vec<TextRow>, SqlError> {
        let first = self.bindings.len();
        let empty = bindings.iter().map(|(name, types)| Binding { name, types, rows: Vec::new() });
        self.bindings.extend(empty);
        for round in 1.. {
            let mut changed = false;
            for (index, query) in queries[..bindings.len()].iter().enumerate() {
                let mut rows = self.evaluate(query)?;
                rows.sort_unstable();
                changed |= rows != self.bindings[first + index].rows;
                self.bindings[first + index].rows = rows;
            }
            if !changed || limit == Some(Limit::ReturnAt(round)) {
                break;
            } else if limit == Some(Limit::ErrorAt(round)) {
                let error = SqlError::local("the last round changes something");
                return Err(SqlError { state: LIMIT_EXCEEDED.to_owned(), ..error });
            } else if round == MOST_ROUNDS {
                return Err(SqlError::local("too many rounds"));
            }
        }
        let rows = self.evaluate(&queries[bindings.len()]);
        self.bindings.truncate(first);
        rows
    }

    fn ask(&mut self, query: &Tree) -> Result<Vec<TextRow>, SqlError> {
        let mut sql = query.for_postgres();
        for (name, value) in &self.outer {
            sql = sql.replace(name, value);
        }
        if !self.bindings.is_empty() {
            let bindings: Vec<_> = self.bindings.iter().map(Binding::definition).collect();
            sql = format!("WITH {} SELECT * FROM ({sql}) AS query", bindings.join(", "));
        }
        Ok(answer(self.client, &sql)?.rows)
    }
}

impl Binding<'_> {
    fn definition(&self) -> String {
        let values = |row: &TextRow| {
            let values = (row.iter().zip(self.types))
                .map(|(value, ty)| format!("{}::{}", quote(value.as_deref()), ty.name()));
            values.collect::<Vec<_>>().join(", ")
        };
        let query = if self.rows.is_empty() {
            format!("SELECT {} WHERE false", values(&vec![None; self.types.len()]))
        } else {
            format!("VALUES ({})", self.rows.iter().map(values).collect::<Vec<_>>().join("), ("))
        };
        format!("{} ({}) AS MATERIALIZED ({query})", self.name, column_names(self.types.len()))
    }
}
