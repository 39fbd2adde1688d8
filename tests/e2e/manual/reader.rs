//! Does what a page tells its reader to do, on servers of its own. docs/testing.md lists the marks
//! that a block can have.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use freshet_tests::{Endpoint, Postgres, Process, Server, Sql, eventually, settings};
use postgres::Client;
use rdkafka::Message;
use rustix::process::Signal;
use tempfile::TempDir;

use super::page::{Block, Page};
use crate::sources::broker::Broker;

/// The first line of SQL that is not for Freshet.
const ON_POSTGRES: &str = "-- On PostgreSQL";

pub struct Reader {
    /// The session of the latest `SUBSCRIBE`, whose cursor is `c`, and its rows not yet compared.
    subscriber: Option<(Client, Vec<String>)>,
    server: Server,
    postgres: Option<Postgres>,
    broker: Option<Broker>,
    /// The working folder, which is also `/data` and the place for backups.
    folder: TempDir,
}

impl Reader {
    pub fn acts_on(block: &Block) -> bool {
        block.language == "sql" || block.has("run")
    }

    pub fn follow(page: &Page) -> Reader {
        let mut blocks = page.blocks();
        let mut reader = Reader::prepare(&blocks);
        blocks.iter_mut().for_each(|block| block.body = reader.localize(&block.body));
        for (index, block) in blocks.iter().enumerate() {
            let shown = blocks.get(index + 1).filter(|it| it.language == "text");
            reader.act(block, shown);
        }
        reader
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts the other systems that the blocks speak of.
    fn prepare(blocks: &[Block]) -> Reader {
        let code =
            String::from_iter(blocks.iter().filter(|it| Self::acts_on(it)).map(|it| &*it.body));
        let folder = TempDir::with_prefix("freshet-manual-").unwrap();
        let root = folder.path().to_str().unwrap();
        let mut flags = vec!["--file-root", root, "--backup-dir", root];
        if code.contains("/v1/shape") {
            flags.extend(["--shape-open", "--shape-role", "browser"]);
        }
        let postgres = code.contains(ON_POSTGRES).then(|| {
            let postgres = Postgres::with_settings(&["wal_level=logical", "fsync=off"]);
            postgres.connect().run("CREATE ROLE postgres SUPERUSER LOGIN");
            postgres.connect().run("CREATE DATABASE shop OWNER postgres");
            postgres
        });
        // Else the page would reach whatever listens on PostgreSQL's usual port.
        let is_redirected = postgres.is_some() && code.contains("PORT 5432");
        assert!(is_redirected || !code.contains("TO POSTGRES"), "a connection needs PORT 5432");
        let topics = code.split("(TOPIC '").skip(1).filter_map(|it| it.split('\'').next());
        let topics = Vec::from_iter(topics.map(|name| (name, 1)));
        let broker = (!topics.is_empty()).then(|| Broker::start(&topics));
        Reader { subscriber: None, server: Server::with_flags(&flags), postgres, broker, folder }
    }

    /// Puts this reader's ports and folder in place of the usual ones.
    fn localize(&self, code: &str) -> String {
        let port = |word: &str| match word {
            "6875" => Some(self.server.endpoint().address.port()),
            "6876" => Some(self.server.http_address().port()),
            "5432" => Some(self.postgres.as_ref()?.endpoint().address.port()),
            "9092" => Some(self.broker.as_ref()?.address().port()),
            _ => None,
        };
        // Whole numbers, in one pass: a port that has been put in may contain another.
        let words = code.split_inclusive(|it: char| !it.is_ascii_digit()).map(|word| {
            let number = word.trim_end_matches(|it: char| !it.is_ascii_digit());
            port(number).map_or(word.to_owned(), |it| format!("{it}{}", &word[number.len()..]))
        });
        String::from_iter(words)
            .replace("file:///data", &format!("file://{}", self.folder().display()))
    }

    fn act(&mut self, block: &Block, shown: Option<&Block>) {
        let shown = shown.filter(|it| !it.has("changes"));
        if let Some(path) = block.value("file") {
            let path = self.folder().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, &block.body).unwrap();
        } else if let Some(topic) = block.value("to-topic") {
            let producer = self.broker.as_ref().unwrap().producer();
            block.body.lines().for_each(|it| producer.send(topic, 0, None, Some(it.as_bytes())));
        } else if let Some(topic) = block.value("in-topic") {
            let broker = self.broker.as_ref().unwrap();
            await_lines(&block.body, || {
                let records = broker.records(topic);
                let value = records.last().and_then(Message::payload).unwrap_or_default();
                String::from_utf8_lossy(value).into_owned()
            });
        } else if block.has("changes") {
            self.expect_changes(&block.body);
        } else if block.has("run") {
            self.run_program(block, shown);
        } else if block.language == "sql" {
            if block.has("restart") {
                self.subscriber = None;
                self.server.restart();
            }
            self.run_sql(&block.body, shown);
        }
    }

    fn run_sql(&mut self, sql: &str, shown: Option<&Block>) {
        if let Some((before, rest)) = sql.split_once("COPY (SUBSCRIBE") {
            let (subject, _) = rest.split_once(") TO STDOUT").expect("COPY … TO STDOUT");
            let mut client = self.server.connect();
            client.run(before);
            client.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE{subject}"));
            let first = client.row("FETCH 1 c");
            self.subscriber = Some((client, vec![first]));
            return;
        }
        let must_fail = shown.is_some_and(|it| it.body.starts_with("ERROR:"));
        let print = || match &self.postgres {
            Some(postgres) if sql.starts_with(ON_POSTGRES) => {
                psql(postgres.endpoint(), &format!("\\connect shop postgres\n{sql}"), must_fail)
            }
            _ => psql(self.server.endpoint(), sql, must_fail),
        };
        match shown {
            Some(shown) if shown.has("eventually") => await_lines(&shown.body, print),
            Some(shown) => assert_eq!(lines(&print()), lines(&shown.body), "{sql}"),
            None => drop(print()),
        }
    }

    /// Compares without the times, and in any order.
    fn expect_changes(&mut self, shown: &str) {
        let untimed = |row: &str| {
            Vec::from_iter(row.split(['|', ' ']).filter(|it| !it.is_empty()).skip(1)).join(" ")
        };
        let (client, rows) = self.subscriber.as_mut().expect("a subscription before its changes");
        let mut expected = Vec::from_iter(shown.lines().map(untimed));
        while rows.len() < expected.len() {
            rows.extend(client.rows("FETCH ALL c"));
        }
        let mut got = Vec::from_iter(rows.drain(..).map(|row| untimed(&row)));
        expected.sort_unstable();
        got.sort_unstable();
        assert_eq!(got, expected);
    }

    fn run_program(&self, block: &Block, shown: Option<&Block>) {
        let clients = settings::repository().join("tests/clients");
        let (program, file) = match &*block.language {
            "sh" => ("bash -e -o pipefail", "example.sh"),
            "python" => ("python", "example.py"),
            "js" => ("node", "example.mjs"),
            other => panic!("cannot run {other}"),
        };
        fs::write(self.folder().join(file), &block.body).unwrap();
        let mut shell = self.server.endpoint().client_command("sh");
        // Process keeps only stderr.
        shell.arg("-c").arg(format!(
            "ln -sfn \"$1/node_modules\" node_modules; PATH=$1/.venv/bin:$PATH; exec {program} {file} >&2"
        ));
        shell.arg("sh").arg(clients).current_dir(self.folder()).env("HOME", self.folder());
        shell.env("DO_NOT_TRACK", "1");
        let process = Process::spawn(shell, Signal::KILL, Some(settings::test_timeout())).unwrap();
        if block.has("endless") {
            let shown = &shown.expect("its first output").body;
            let start = || process.log().split_inclusive('\n').take(lines(shown).len()).collect();
            return await_lines(shown, start);
        }
        assert!(process.wait().unwrap().success(), "{}\n{}", block.body, process.log());
        if let Some(shown) = shown {
            assert_eq!(lines(&process.log()), lines(&shown.body), "{}", block.body);
        }
    }
}

/// What psql prints for a script: its results, or its error if it must fail.
fn psql(endpoint: Endpoint, script: &str, must_fail: bool) -> String {
    let mut psql = endpoint.psql_command();
    psql.arg("--quiet").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut psql = psql.spawn().unwrap();
    psql.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let output = psql.wait_with_output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(!output.status.success(), must_fail, "{script}\n{errors}");
    if must_fail { errors } else { String::from_utf8(output.stdout).unwrap() }
}

fn await_lines(shown: &str, mut print: impl FnMut() -> String) {
    let deadline = Instant::now() + settings::test_timeout() / 2;
    let printed = eventually(|| {
        Some(print()).filter(|it| lines(it) == lines(shown) || Instant::now() > deadline)
    });
    assert_eq!(lines(&printed), lines(shown));
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect()
}
