//! Playing a scenario on both servers. PostgreSQL goes first, so that a query which it refuses or
//! cannot finish never reaches Freshet.

use std::fmt;

use postgres::Client;
use postgres::types::Type;

use super::oracle::{self, LIMIT_EXCEEDED};
use super::scenario::{Query, Scenario, Transaction};
use super::tree::Meaning;
use crate::{Postgres, Server, Sql, SqlError, TextRow, answer};

const WORKERS: usize = 2;
/// The other ways in which each query is run. Its tables are so small that they are mostly scanned.
const SETTINGS: [(&str, &[&str]); 2] = [
    ("the query by indexes", &["enable_seqscan", "enable_hashjoin"]),
    ("the query without indexes", &["enable_indexscan"]),
];
const TIMED_OUT: &str = "57014";

type Outcome = Result<Vec<TextRow>, SqlError>;
type Columns = Vec<(String, Type)>;

pub struct Checker {
    postgres: Client,
    schema: String,
    on_processes: bool,
    flags: Vec<&'static str>,
    restarts: bool,
    /// Replaced after a crash or a hang.
    freshet: Option<(Server, Client)>,
}

#[derive(Clone)]
pub struct Fault {
    /// What went wrong, in words that stay the same as the scenario shrinks.
    pub kind: String,
    detail: String,
    /// The query at fault, where that is known.
    pub query: Option<String>,
    /// How many transactions had run.
    pub transactions: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub compared: u64,
    pub left_out: u64,
    with_rows: u64,
    changing: u64,
}

/// What PostgreSQL made of a scenario.
struct Expected<'a> {
    schema: Vec<&'a String>,
    views: Vec<String>,
    /// The SQLSTATE of each transaction that fails.
    transactions: Vec<Option<String>>,
    queries: Vec<ExpectedQuery<'a>>,
}

struct ExpectedQuery<'a> {
    query: &'a Query,
    /// Unknown for a loop, which PostgreSQL cannot describe.
    columns: Option<Columns>,
    /// One for each transaction.
    outcomes: Vec<Outcome>,
}

impl Checker {
    pub fn new(postgres: &Postgres, job: usize, options: &super::Options) -> Checker {
        let mut postgres = postgres.connect();
        postgres.run("SET statement_timeout = '2s'; SET client_min_messages = error");
        let mut flags = if options.segments { vec!["--segment-rows", "2"] } else { Vec::new() };
        flags.extend(if options.spilling { Server::SPILLING } else { &[] });
        Checker {
            postgres,
            schema: format!("job{job}"),
            on_processes: options.processes,
            flags,
            restarts: options.spilling,
            freshet: None,
        }
    }

    /// The first fault of each query, and any that ends the scenario.
    pub fn check(&mut self, scenario: &Scenario) -> (Vec<Fault>, Coverage) {
        let reset = format!(
            "DROP SCHEMA IF EXISTS {0} CASCADE; CREATE SCHEMA {0}; SET search_path = {0}",
            self.schema
        );
        self.postgres.run(&reset);
        let expected = Expected::ask(&mut self.postgres, scenario);
        let coverage = expected.coverage(scenario);
        if expected.queries.is_empty() {
            return (Vec::new(), coverage);
        }
        let (mut server, mut client) = self.freshet.take().unwrap_or_else(|| {
            let server = Server::for_long_run_with(WORKERS, &self.flags);
            let server =
                if self.on_processes { server.on_processes(2, ", WORKERS = 2") } else { server };
            let mut client = server.connect();
            client.run("SET statement_timeout = '30s'");
            (server, client)
        });
        let restarted = self.restarts.then_some(&mut server);
        let mut play = Play { client: &mut client, restarted, faults: Vec::new(), transactions: 0 };
        let finished = play.all(&reset, scenario, expected).is_some();
        let Play { mut faults, transactions, .. } = play;
        if finished && server.panic_message().is_none() {
            self.freshet = Some((server, client));
        } else if let Some(detail) = server.finish() {
            let query = faults.pop().and_then(|fault| fault.query);
            let place = detail.lines().next().unwrap_or_default();
            faults.push(Fault { kind: format!("the server {place}"), detail, query, transactions });
        }
        (faults, coverage)
    }
}

impl<'a> Expected<'a> {
    fn ask(client: &mut Client, scenario: &'a Scenario) -> Expected<'a> {
        let schema = scenario.schema.iter().filter(|sql| answer(client, sql).is_ok()).collect();
        let views = (scenario.views.iter())
            .filter(|view| answer(client, &view.create_plain()).is_ok())
            .map(|view| view.create())
            .collect();
        let queries = scenario.queries.iter().filter_map(|query| {
            let columns = match query.tree.meaning {
                Meaning::Loop { .. } | Meaning::Lateral(_) => None,
                _ => Some(describe(client, &query.tree.to_string()).ok()?),
            };
            Some(ExpectedQuery { query, columns, outcomes: Vec::new() })
        });
        let mut expected =
            Expected { schema, views, transactions: Vec::new(), queries: queries.collect() };
        for transaction in &scenario.transactions {
            expected.transactions.push(write(client, transaction).err().map(|error| error.state));
            expected.queries.retain_mut(|expected| {
                let outcome = oracle::evaluate(client, &expected.query.tree);
                let is_known = outcome
                    .as_ref()
                    .err()
                    .is_none_or(|error| error.state == LIMIT_EXCEEDED || expected.tolerates(error));
                expected.outcomes.push(outcome);
                is_known
            });
        }
        expected
    }

    fn coverage(&self, scenario: &Scenario) -> Coverage {
        let count = |test: fn(&[Outcome]) -> bool| {
            self.queries.iter().filter(|query| test(&query.outcomes)).count() as u64
        };
        Coverage {
            compared: self.queries.len() as u64,
            left_out: (scenario.queries.len() - self.queries.len()) as u64,
            with_rows: count(|all| all.iter().flatten().any(|rows| !rows.is_empty())),
            changing: count(|all| all.iter().any(|outcome| *outcome != all[0])),
        }
    }
}

impl ExpectedQuery<'_> {
    /// Whether the error is one of data, which another plan might not meet.
    fn tolerates(&self, error: &SqlError) -> bool {
        self.query.leeway.errors && ["21", "22"].iter().any(|class| error.state.starts_with(class))
    }

    /// The rows in a form that is the same for all right answers.
    fn normal(&self, rows: &[TextRow], keeps_order: bool) -> Vec<TextRow> {
        let mut rows = rows.to_vec();
        let columns = self.columns.iter().flatten().enumerate();
        for (index, _) in
            columns.filter(|(_, it)| self.query.leeway.spelling && it.1 == Type::NUMERIC)
        {
            let values = rows.iter_mut().filter_map(|row| row.get_mut(index)?.as_mut());
            for value in values.filter(|value| value.contains('.')) {
                value.truncate(value.trim_end_matches('0').trim_end_matches('.').len());
            }
        }
        if !keeps_order {
            rows.sort_unstable();
        }
        rows
    }
}

/// A run on Freshet. Its steps return `None` where the scenario cannot go on.
struct Play<'a> {
    client: &'a mut Client,
    restarted: Option<&'a mut Server>,
    faults: Vec<Fault>,
    transactions: usize,
}

impl Play<'_> {
    fn all(&mut self, reset: &str, scenario: &Scenario, expected: Expected<'_>) -> Option<()> {
        let Expected { schema, views, transactions, mut queries } = expected;
        self.set_up(reset)?;
        schema.into_iter().try_for_each(|sql| self.set_up(sql))?;
        for (index, (transaction, state)) in
            scenario.transactions.iter().zip(transactions).enumerate()
        {
            self.transactions += 1;
            if index > 0 && state.is_none() && transaction.commits {
                let begin = format!("BEGIN; {}", transaction.statements.join("; "));
                self.sift(&mut queries, |play, query| {
                    play.compare_uncommitted(&begin, query, index)
                })?;
            }
            let error = write(self.client, transaction).err();
            if error.as_ref().map(|error| &error.state) != state.as_ref() {
                let detail = format!("Freshet: {error:?}\nPostgreSQL: {state:?}");
                return self.give_up("a transaction ends differently".to_owned(), detail);
            }
            if index == 0 {
                views.iter().try_for_each(|sql| self.set_up(sql))?;
                self.sift(&mut queries, Play::create)?;
            }
            self.sift(&mut queries, |play, query| play.compare(query, &query.outcomes[index]))?;
            if index % 3 == 1 {
                self.restart(index % 2 == 1);
            }
        }
        Some(())
    }

    fn restart(&mut self, is_orderly: bool) {
        let Some(server) = self.restarted.as_mut().filter(|it| it.panic_message().is_none()) else {
            return;
        };
        let path = self.client.rows("SHOW search_path").concat();
        if is_orderly {
            server.terminate();
        }
        server.restart();
        *self.client = server.connect();
        self.client.run(&format!("SET statement_timeout = '30s'; SET search_path = {path}"));
    }

    fn set_up(&mut self, sql: &str) -> Option<()> {
        let Err(error) = answer(self.client, sql) else { return Some(()) };
        self.give_up(format!("setting up fails: {}", generalize(&error)), format!("{error}\n{sql}"))
    }

    fn give_up(&mut self, kind: String, detail: String) -> Option<()> {
        self.faults.push(Fault { kind, detail, query: None, transactions: self.transactions });
        None
    }

    /// Keeps the queries that pass `test`.
    fn sift(
        &mut self,
        queries: &mut Vec<ExpectedQuery<'_>>,
        test: impl Fn(&mut Self, &ExpectedQuery<'_>) -> Result<(), Mismatch>,
    ) -> Option<()> {
        for query in std::mem::take(queries) {
            let Err(Mismatch { kind, detail, is_fatal }) = test(self, &query) else {
                queries.push(query);
                continue;
            };
            let query = Some(query.query.name.clone());
            self.faults.push(Fault { kind, detail, query, transactions: self.transactions });
            if is_fatal {
                return None;
            }
        }
        Some(())
    }

    fn create(&mut self, expected: &ExpectedQuery<'_>) -> Result<(), Mismatch> {
        let query = expected.query;
        let one_shot = describe(self.client, &query.tree.to_string())
            .map_err(|error| Mismatch::error("the query", &error))?;
        let view = answer(self.client, &query.create())
            .and_then(|_| describe(self.client, &query.read_view()))
            .map_err(|error| Mismatch::error("creating the view", &error))?;
        let right = expected.columns.as_ref().unwrap_or(&one_shot);
        let types = |columns: &Columns| columns.iter().map(|it| it.1.clone()).collect::<Vec<_>>();
        Mismatch::unless_equal("the query's columns differ", &one_shot, right)?;
        Mismatch::unless_equal("the view's types differ", &types(&view), &types(right))
    }

    /// Reads the view after the writes of a transaction, and rolls those back.
    fn compare_uncommitted(
        &mut self,
        begin: &str,
        expected: &ExpectedQuery<'_>,
        index: usize,
    ) -> Result<(), Mismatch> {
        let (who, Ok(right)) = ("the view before the commit", &expected.outcomes[index]) else {
            return Ok(());
        };
        let found = answer(self.client, &format!("{begin}; {}", expected.query.read_view()));
        answer(self.client, "ROLLBACK").map_err(|error| Mismatch::error(who, &error))?;
        match found {
            Err(error) if expected.tolerates(&error) => Ok(()),
            Err(error) => Err(Mismatch::error(who, &error)),
            Ok(found) => {
                let [found, wanted] =
                    [&found.rows, right].map(|it| show(&expected.normal(it, false)));
                Mismatch::unless_equal(&format!("{who} has wrong rows"), &found, &wanted)
            }
        }
    }

    fn compare(&mut self, expected: &ExpectedQuery<'_>, right: &Outcome) -> Result<(), Mismatch> {
        let query = expected.query;
        let mut read = |who: &str, sql: &str, keeps_order: bool| match (
            answer(self.client, sql).map(|answer| answer.rows),
            right,
        ) {
            (Err(error), _) if expected.tolerates(&error) => Ok(None),
            (Err(error), Err(right)) if error.state == right.state => Ok(None),
            (Err(error), _) => Err(Mismatch::error(who, &error)),
            (Ok(mut rows), _) => {
                let found = Ok(show(&expected.normal(&rows, keeps_order)));
                let wanted = right.as_ref().map(|it| show(&expected.normal(it, keeps_order)));
                if !wanted.as_ref().is_err_and(|error| expected.tolerates(error)) {
                    Mismatch::unless_equal(&format!("{who} has wrong rows"), &found, &wanted)?;
                }
                rows.sort_unstable();
                Ok(Some(show(&rows)))
            }
        };
        let is_ordered = query.tree.meaning == Meaning::Ordered;
        let one_shot = read("the query", &query.tree.to_string(), is_ordered)?;
        for (who, off) in SETTINGS {
            let settings: String =
                off.iter().map(|name| format!("SET LOCAL {name} = off; ")).collect();
            read(who, &format!("{settings}{}", query.tree), is_ordered)?;
        }
        let view = read("the view", &query.read_view(), false)?;
        // The executors get no leeway from each other in the rows that they give.
        view.zip(one_shot).map_or(Ok(()), |(view, one_shot)| {
            Mismatch::unless_equal("the view differs from the query", &view, &one_shot)
        })
    }
}

struct Mismatch {
    kind: String,
    detail: String,
    /// Whether the server has gone or hangs.
    is_fatal: bool,
}

impl Mismatch {
    fn error(who: &str, error: &SqlError) -> Mismatch {
        let kind = format!("{who} fails: {}", generalize(error));
        let is_fatal = error.state.is_empty() || error.state == TIMED_OUT;
        Mismatch { kind, detail: error.to_string(), is_fatal }
    }

    fn unless_equal<T: PartialEq + fmt::Debug>(
        kind: &str,
        found: &T,
        wanted: &T,
    ) -> Result<(), Mismatch> {
        if found == wanted {
            return Ok(());
        }
        let detail = format!("found:  {found:?}\nwanted: {wanted:?}");
        Err(Mismatch { kind: kind.to_owned(), detail, is_fatal: false })
    }
}

/// The error without the numbers and quoted names in it.
fn generalize(error: &SqlError) -> String {
    let words: String = error.message.split('"').step_by(2).collect();
    format!("{} ({})", words.replace(|c: char| c.is_ascii_digit(), ""), error.state)
}

fn show(rows: &[TextRow]) -> Vec<String> {
    let line = |row: &TextRow| {
        row.iter().map(|it| it.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
    };
    rows.iter().map(line).collect()
}

fn describe(client: &mut Client, sql: &str) -> Result<Columns, SqlError> {
    let statement = client.prepare(sql)?;
    Ok(statement.columns().iter().map(|it| (it.name().to_owned(), it.type_().clone())).collect())
}

fn write(client: &mut Client, transaction: &Transaction) -> Result<(), SqlError> {
    answer(client, &transaction.sql()).map(drop).or_else(|error| {
        answer(client, "ROLLBACK")?;
        Err(error)
    })
}

impl Fault {
    /// Tells failures apart. Errors with one message count as one; each wrong answer is its own.
    pub fn identity(&self, seed: u64) -> String {
        match &self.query {
            Some(query) if self.detail.starts_with("found") => {
                format!("{} (seed {seed}, {query})", self.kind)
            }
            _ => self.kind.clone(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        self.detail.lines().try_for_each(|line| write!(f, "\n--   {line:.1000}"))
    }
}

impl Coverage {
    /// Whether the run tested what it is meant to.
    pub fn is_sound(&self) -> bool {
        self.left_out <= self.compared / 2 && self.changing >= self.compared / 4
    }
}

impl std::ops::AddAssign for Coverage {
    fn add_assign(&mut self, other: Coverage) {
        self.compared += other.compared;
        self.left_out += other.left_out;
        self.with_rows += other.with_rows;
        self.changing += other.changing;
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Coverage { compared, left_out, with_rows, changing } = self;
        write!(f, "{compared} queries compared ({with_rows} with rows, {changing} changed by ")?;
        write!(f, "writes), {left_out} left out for want of an answer from PostgreSQL")
    }
}
