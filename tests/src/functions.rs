//! Calls every declared function, operator and cast on edge values, and reads and writes every
//! type. Freshet and PostgreSQL must agree on the type, and on the text or the SQLSTATE.

mod calls;
mod differences;
mod values;

use std::error::Error;

use anyhow::{Result, ensure};
use bytes::BytesMut;
use postgres::Client;
use postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use self::calls::Subject;
pub(crate) use self::values::Values;
use crate::{Postgres, Server, Sql, SqlError};

const ZONES: [&str; 4] = ["UTC", "America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo"];

#[derive(Clone, Debug, clap::Parser)]
pub struct Options {
    /// How many calls to make of each function.
    #[arg(long, default_value_t = 8)]
    pub calls: usize,
    #[arg(long, env = "FRESHET_SEED", default_value_t = 1)]
    pub seed: u64,
    /// How many differences to print for each function.
    #[arg(long, default_value_t = 2)]
    pub shown: usize,
    /// Only the functions whose signature contains one of these.
    pub filters: Vec<String>,
}

/// Rows as `type|value`.
type Outcome = Result<Vec<String>, SqlError>;

pub fn run(options: &Options) -> Result<()> {
    let (server, postgres) = (Server::for_long_run(1), Postgres::start());
    let mut clients = [server.connect(), postgres.connect()];
    for client in &mut clients {
        client.run(calls::SET_UP);
        client.run("SET statement_timeout = '20s'");
    }
    let mut subjects = calls::subjects();
    subjects.retain(|subject| {
        options.filters.is_empty()
            || options.filters.iter().any(|part| subject.name().contains(part))
    });
    let mut values = Values::new(options.seed);
    let (mut differences, mut answered, mut excused) = (vec![0; subjects.len()], 0, 0);
    for (zone, style) in ZONES.into_iter().zip(["postgres", "iso_8601"].into_iter().cycle()) {
        let settings = format!("SET TimeZone = '{zone}'; SET IntervalStyle = {style}");
        clients.iter_mut().for_each(|client| client.run(&settings));
        for (subject, differences) in subjects.iter().zip(&mut differences) {
            for _ in 0..options.calls.div_ceil(ZONES.len()) {
                let expression = subject.expression(&mut values);
                let [ours, theirs] =
                    clients.each_mut().map(|client| evaluate(client, subject, &expression));
                ensure!(!clients[0].is_closed(), "{expression} ended the connection: {ours:?}");
                answered += usize::from(theirs.is_ok());
                let timed_out = ours.as_ref().is_err_and(|error| error.state == "57014");
                if !timed_out
                    && ours.as_ref().map_err(|e| &e.state) == theirs.as_ref().map_err(|e| &e.state)
                {
                    continue;
                }
                if differences::is_known(&expression, &ours, &theirs) {
                    excused += 1;
                    continue;
                }
                *differences += 1;
                if *differences <= options.shown {
                    println!("{expression:.400}  -- {zone}, {style}");
                    println!(
                        "  Freshet:    {:.200}\n  PostgreSQL: {:.200}",
                        show(&ours),
                        show(&theirs)
                    );
                }
            }
        }
    }
    let calls = subjects.len() * options.calls.next_multiple_of(ZONES.len());
    let different: usize = differences.iter().sum();
    println!(
        "{calls} calls of {} subjects: {answered} gave a value, {excused} differ as documented",
        subjects.len()
    );
    ensure!(different == 0, "{different} calls differ from PostgreSQL with seed {}", options.seed);
    ensure!(!options.filters.is_empty() || answered > calls / 2, "too few calls gave a value");
    Ok(())
}

fn show(outcome: &Outcome) -> String {
    outcome.as_ref().map_or_else(SqlError::to_string, |rows| format!("{rows:?}"))
}

fn evaluate(client: &mut Client, subject: &Subject, expression: &str) -> Outcome {
    let Subject::Binary(ty) = subject else {
        return client.try_rows(&format!(
            "SELECT pg_typeof(v), v FROM (SELECT {expression} AS v) AS s LIMIT 12"
        ));
    };
    let bytes: Raw = client.query_one(&format!("SELECT {expression}"), &[])?.get(0);
    let back =
        client.query_one(&format!("SELECT $1::{}::text", calls::type_name(ty)), &[&bytes])?;
    Ok(vec![format!("{:02x?}", bytes.0), back.get(0)])
}

/// A value of any type, in its binary form.
#[derive(Debug)]
struct Raw(Vec<u8>);

type CodecResult<T> = Result<T, Box<dyn Error + Sync + Send>>;

impl FromSql<'_> for Raw {
    fn from_sql(_: &Type, bytes: &[u8]) -> CodecResult<Raw> {
        Ok(Raw(bytes.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Raw {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> CodecResult<IsNull> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
