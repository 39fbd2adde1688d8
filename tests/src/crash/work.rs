//! What the server is doing when it is stopped, and how to tell that none of it is lost or in part.

use std::sync::Mutex;

use postgres::Client;
use rand::rngs::StdRng;
use tempfile::TempDir;

use crate::{Endpoint, Postgres, Server, Sql, SqlError, await_rows, bank, source_sql};

/// The writers before this one transfer money. This one replaces a table and its view.
const REPLACER: usize = 3;
/// This writer's commits are too large for the server to keep in memory.
const REWRITER: usize = 4;
const LOADER: usize = 5;
pub const WRITERS: usize = 6;

/// For each writer, its commits.
pub type Counts = [usize; WRITERS];

const WIDE_ROWS: usize = 200;
const WIDE_BYTES: usize = 50_000;
const FILE_ROWS: usize = 3;
/// Each relation with an indexed column.
const INDEXED: [(&str, &str); 5] =
    [("journal", "payer"), ("sent", "n"), ("loaded", "file"), ("wide", "n"), ("wide_ids", "id")];

pub struct Work {
    files: TempDir,
    upstream: Mutex<Client>,
    _postgres: Postgres,
    plans: Vec<Vec<String>>,
}

impl Work {
    pub fn set_up(start: impl FnOnce(&[&str]) -> Server) -> (Work, Server) {
        let (files, postgres) =
            (TempDir::new().unwrap(), Postgres::with_settings(&["fsync=off", "wal_level=logical"]));
        let root = files.path().to_str().unwrap();
        let (server, mut upstream) = (start(&["--file-root", root]), postgres.connect());
        upstream.run(
            "CREATE PUBLICATION p FOR ALL TABLES;
             CREATE TABLE sent (n serial PRIMARY KEY); CREATE TABLE tally (k int PRIMARY KEY, sent int);
             INSERT INTO tally VALUES (0, 0)",
        );
        let client = &mut server.connect();
        bank::open(client);
        client.run(&format!(
            "{}; {};
             CREATE TABLE sent FROM SOURCE s; CREATE TABLE tally FROM SOURCE s;
             CREATE MATERIALIZED VIEW unsent AS SELECT sent - (SELECT count(*) FROM sent) FROM tally;
             CREATE STAGE files URL = 'file://{root}/'; CREATE TABLE loaded (file int);
             CREATE TABLE wide (id int PRIMARY KEY, n int, filler text);
             INSERT INTO wide SELECT id, 0, repeat('x', {WIDE_BYTES}) FROM generate_series(1, {WIDE_ROWS}) id;
             CREATE MATERIALIZED VIEW wide_copy AS SELECT * FROM wide;
             CREATE MATERIALIZED VIEW wide_ids AS SELECT id, n FROM wide_copy;
             CREATE INDEX ON sent (n DESC); CREATE INDEX ON loaded (file); CREATE INDEX ON wide (n);
             CREATE INDEX ON wide_ids (id, n)",
            create_generation(0),
            source_sql(postgres.endpoint())
        ));
        let (upstream, plans) = (Mutex::new(upstream), plans(client));
        (Work { files, upstream, _postgres: postgres, plans }, server)
    }

    /// Makes a writer's commit number `count`.
    pub fn commit(
        &self,
        client: &mut Client,
        writer: usize,
        count: usize,
        random: &mut StdRng,
    ) -> Result<(), SqlError> {
        let sql = match writer {
            REPLACER => {
                format!(
                    "BEGIN; DROP TABLE generation_{count} CASCADE; {}; COMMIT",
                    create_generation(count + 1)
                )
            }
            REWRITER => "UPDATE wide SET n = n + 1".to_owned(),
            LOADER => {
                let path = self.files.path().join(format!("{count}.csv"));
                std::fs::write(path, format!("{count}\n").repeat(FILE_ROWS)).unwrap();
                // The file before must be known to be loaded.
                let names = Vec::from_iter(
                    (count.saturating_sub(1)..=count).map(|it| format!("'{it}.csv'")),
                );
                format!("COPY INTO loaded FROM @files FILES = ({})", names.join(", "))
            }
            teller => return bank::transfer(client, teller, count, random),
        };
        client.try_rows(&sql).map(drop)
    }

    pub fn write_upstream(&self) {
        let sql = "INSERT INTO sent DEFAULT VALUES; UPDATE tally SET sent = sent + 1; SELECT pg_sleep(0.01)";
        self.upstream.lock().unwrap().run(sql);
    }

    /// Until the server has gone, checks that no time shows a part of a transfer. Returns each
    /// teller's last transfer that it has been shown, which a crash must not take back.
    pub fn follow(endpoint: Endpoint) -> Counts {
        let mut shown = Counts::default();
        let Ok(mut client) = endpoint.try_connect() else { return shown };
        let _ = client.try_rows(
            "BEGIN; DECLARE money CURSOR FOR SUBSCRIBE total;
             DECLARE transfers CURSOR FOR SUBSCRIBE journal WITH (SNAPSHOT = false)",
        );
        while let (Ok(money), Ok(transfers)) = (
            client.try_rows("FETCH ALL money WITH (timeout = '0s')"),
            client.try_rows("FETCH ALL transfers"),
        ) {
            assert!(
                money.iter().all(|row| row.ends_with(&format!("|1|{}", bank::TOTAL))),
                "{money:?}"
            );
            for row in transfers {
                let fields =
                    Vec::from_iter(row.split('|').map(|field| field.parse::<usize>().unwrap()));
                shown[fields[2]] = fields[3] + 1;
            }
        }
        shown
    }

    pub fn audit(&self, server: &Server) -> Counts {
        let client = &mut server.connect();
        let transfers = bank::audit(client);
        let mut counts: Counts = std::array::from_fn(|it| transfers.get(&it).copied().unwrap_or(0));
        counts[REPLACER] = generation(client);
        counts[REWRITER] = rewrites(client);
        counts[LOADER] = loads(client);
        assert_eq!(plans(client), self.plans);
        INDEXED.iter().for_each(|(relation, column)| check_index(client, relation, column));
        assert_eq!(client.row("TABLE unsent"), "0");
        let summary = "SELECT count(*), sum(n), (SELECT sent FROM tally) FROM sent";
        await_rows(client, summary, &self.upstream.lock().unwrap().rows(summary));
        counts
    }
}

fn create_generation(n: usize) -> String {
    format!(
        "CREATE TABLE generation_{n} (n int);
         INSERT INTO generation_{n} VALUES ({n}), ({n});
         CREATE MATERIALIZED VIEW generation AS SELECT n, count(*) FROM generation_{n} GROUP BY n"
    )
}

/// The number of the one generation that exists, whole.
fn generation(client: &mut Client) -> usize {
    let table =
        client.row("SELECT name FROM freshet_catalog.objects WHERE name LIKE 'generation_%'");
    let number = table.trim_start_matches("generation_");
    assert_eq!(client.rows("SELECT * FROM generation"), [format!("{number}|2")]);
    number.parse().expect("a generation's number")
}

/// How often every wide row has been rewritten.
fn rewrites(client: &mut Client) -> usize {
    let n = client.row("SELECT DISTINCT n FROM wide");
    for relation in ["wide", "wide_copy", "wide_ids"] {
        let summary = format!("SELECT n, count(*), count(DISTINCT id) FROM {relation} GROUP BY n");
        assert_eq!(client.rows(&summary), [format!("{n}|{WIDE_ROWS}|{WIDE_ROWS}")], "{relation}");
    }
    n.parse().expect("a count")
}

/// The number of files, each of which has its rows once.
fn loads(client: &mut Client) -> usize {
    let files = client.row("SELECT count(*) FROM freshet_catalog.load_history").parse().unwrap();
    let summary =
        client.row("SELECT count(*), count(DISTINCT file), coalesce(max(file) + 1, 0) FROM loaded");
    assert_eq!(summary, format!("{}|{files}|{files}", files * FILE_ROWS));
    files
}

fn check_index(client: &mut Client, relation: &str, column: &str) {
    client.run("BEGIN");
    let query = format!("SELECT {column} FROM {relation} WHERE {column} >= 0");
    let searched = client.sorted_rows(&format!("SET LOCAL enable_seqscan = off; {query}"));
    let scanned = client.sorted_rows(&format!("SET LOCAL enable_indexscan = off; {query}"));
    client.run("COMMIT");
    assert!(
        searched == scanned,
        "the index of {relation} has {} of {} rows",
        searched.len(),
        scanned.len()
    );
}

fn plans(client: &mut Client) -> Vec<Vec<String>> {
    bank::VIEWS.map(|(name, _)| client.rows(&format!("EXPLAIN MATERIALIZED VIEW {name}"))).into()
}
