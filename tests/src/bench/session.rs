//! A connection to either server, whose statements have a time limit.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use postgres::Client;

use crate::{Endpoint, Sql};

pub struct Session {
    pub client: Client,
    time_limit: Duration,
}

impl Session {
    pub fn open(endpoint: Endpoint, time_limit: Duration) -> Result<Self> {
        let mut session = Session { client: endpoint.try_connect()?, time_limit };
        session.limit(time_limit)?;
        Ok(session)
    }

    fn limit(&mut self, time: Duration) -> Result<()> {
        self.run(&format!("SET statement_timeout = {}", time.as_millis()))
    }

    /// Runs a step that loads data, under ten times the limit.
    pub fn loading<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.limit(self.time_limit * 10)?;
        let value = step(self)?;
        self.limit(self.time_limit)?;
        Ok(value)
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).map(drop)
    }

    pub fn rows(&mut self, sql: &str) -> Result<Vec<String>> {
        self.client.try_rows(sql).with_context(|| format!("in {sql:.300}"))
    }

    /// Fails unless the query returns just this row.
    pub fn expect(&mut self, sql: &str, expected: &str) -> Result<()> {
        let rows = self.rows(sql)?;
        ensure!(rows == [expected], "{sql} returned {rows:?} in place of {expected:?}");
        Ok(())
    }

    /// Copies rows in, with `|` between their values.
    pub fn copy(&mut self, table: &str, rows: impl Read) -> Result<()> {
        self.copy_as(table, "DELIMITER '|'", rows)
    }

    pub fn copy_as(&mut self, table: &str, options: &str, rows: impl Read) -> Result<()> {
        let mut writer = self.client.copy_in(&format!("COPY {table} FROM STDIN ({options})"))?;
        let mut rows = BufReader::with_capacity(64 << 10, rows);
        while let chunk @ [_, ..] = rows.fill_buf()? {
            let length = chunk.len();
            // After an error of the server's, `finish` has the cause.
            if let Err(error) = writer.write_all(chunk) {
                writer.finish()?;
                return Err(error.into());
            }
            rows.consume(length);
        }
        writer.finish()?;
        Ok(())
    }

    /// Copies rows into several tables in one transaction.
    pub fn commit(&mut self, tables: &[(&str, String)]) -> Result<()> {
        self.run("BEGIN")?;
        let copied = tables.iter().try_for_each(|(table, rows)| self.copy(table, rows.as_bytes()));
        let ended = self.run(if copied.is_ok() { "COMMIT" } else { "ROLLBACK" });
        copied.and(ended)
    }

    /// Gives PostgreSQL its statistics, and leaves it no dirty pages to write in a later step.
    pub fn vacuum(&mut self) -> Result<()> {
        self.loading(|session| {
            session.run("VACUUM ANALYZE")?;
            session.run("CHECKPOINT")
        })
    }

    /// The rows and bytes that Freshet's dataflows hold.
    pub fn arranged(&mut self) -> Result<(u64, u64)> {
        let sums = "SELECT sum(arranged_rows)::bigint, sum(arranged_bytes)::bigint
                    FROM freshet_catalog.dataflows";
        let row = self.client.query_one(sums, &[])?;
        Ok((row.try_get::<_, i64>(0)? as u64, row.try_get::<_, i64>(1)? as u64))
    }
}
