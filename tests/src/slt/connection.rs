//! One connection of a script.

use postgres::Client;
use sqllogictest::{DB, DBOutput, DefaultColumnType};

use super::Mode;
use super::shadow::Shadows;
use crate::{Endpoint, SqlError, answer};

pub(super) struct Connection {
    client: Client,
    mode: Mode,
    shadows: Shadows,
}

impl Connection {
    pub fn open(endpoint: Endpoint, mode: Mode, shadows: Shadows) -> Result<Self, SqlError> {
        Ok(Connection { client: endpoint.try_connect()?, mode, shadows })
    }
}

impl DB for Connection {
    type Error = SqlError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, SqlError> {
        let answer = match self.mode {
            Mode::Plain | Mode::Messages => answer(&mut self.client, sql)?,
            Mode::Views | Mode::Processes => self.shadows.run(&mut self.client, sql)?,
            // A plain view is what PostgreSQL has that is always current.
            Mode::Postgres | Mode::Record => {
                answer(&mut self.client, &sql.replace("MATERIALIZED VIEW", "VIEW"))?
            }
        };
        let Some(width) = answer.width else {
            return Ok(DBOutput::StatementComplete(answer.count));
        };
        let rows = answer.rows.into_iter().map(|row| row.into_iter().map(spell).collect());
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Text; width], rows: rows.collect() })
    }

    fn engine_name(&self) -> &str {
        match self.mode {
            Mode::Plain | Mode::Views | Mode::Processes | Mode::Messages => "freshet",
            Mode::Postgres | Mode::Record => "postgresql",
        }
    }

    fn error_sql_state(error: &SqlError) -> Option<String> {
        Some(error.state.clone())
    }
}

fn spell(value: Option<String>) -> String {
    match value {
        None => "NULL".to_owned(),
        Some(text) if text.is_empty() => "(empty)".to_owned(),
        Some(text) => text,
    }
}
