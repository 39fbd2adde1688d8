//! The state of views on disk: beyond memory, across restarts, and when its files are damaged.

use std::fs;
use std::os::unix::fs::FileExt;

use freshet_tests::{Http, Postgres, Server, Sql, await_rows, eventually};
use postgres::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::monitoring::samples;

const TABLES: &str = "
    CREATE TABLE a (id int PRIMARY KEY, k int, n numeric, until timestamptz);
    CREATE TABLE b (id int PRIMARY KEY, k int, s text);
    CREATE INDEX ON b (k);
    INSERT INTO a SELECT i, i % 7, i * 37 % 101, '2200-01-01'::timestamptz + i * interval '1 day' FROM generate_series(1, 300) i;
    INSERT INTO b SELECT i, i % 9, md5(i::text) FROM generate_series(1, 60) i";

/// One for each kind of state. `indexed` has an arrangement that others import.
const VIEWS: [(&str, &str); 13] = [
    ("joined", "SELECT a.id, b.s FROM a JOIN b USING (k) WHERE b.id < 20"),
    ("sums", "SELECT k, count(*), sum(n), string_agg(id::text, ',' ORDER BY id) FROM a GROUP BY k"),
    ("greatest", "SELECT max(n), min(id) FROM a"),
    ("top", "SELECT id FROM a ORDER BY n DESC, id LIMIT 5"),
    (
        "ranks",
        "SELECT id, rank() OVER (ORDER BY k), sum(n) OVER (PARTITION BY k ORDER BY id ROWS UNBOUNDED PRECEDING) FROM a",
    ),
    (
        "lags",
        "SELECT id, lag(n, 2) OVER w, ntile(7) OVER w, cume_dist() OVER (ORDER BY k) FROM a WINDOW w AS (ORDER BY id)",
    ),
    (
        "medians",
        "SELECT k, percentile_disc(0.5) WITHIN GROUP (ORDER BY n), mode() WITHIN GROUP (ORDER BY n) FROM a GROUP BY k",
    ),
    ("band", "SELECT a.id, b.id AS other FROM a JOIN b ON b.id > a.n AND b.id < a.n + 3"),
    (
        "current",
        "SELECT id FROM a WHERE until > now() AND (k = 1 OR until - interval '1 month' > now())",
    ),
    (
        "reach",
        "WITH RECURSIVE r (i, m) AS (SELECT 1, 0 UNION SELECT n::int, (SELECT max(k) FROM b WHERE id <= a.id) FROM r JOIN a ON a.id = i) TABLE r",
    ),
    ("stacked", "SELECT s, count(*) FROM joined GROUP BY s"),
    ("importer", "SELECT a.id, total FROM a JOIN indexed USING (k)"),
    ("constant", "SELECT count(*) + x FROM b, (VALUES (1), (2)) v (x) GROUP BY x"),
];

/// Freshet, and a PostgreSQL that has plain views of the same names.
struct Pair {
    server: Server,
    client: Client,
    oracle: Client,
    random: StdRng,
    _postgres: Postgres,
}

impl Pair {
    fn new(server: Server) -> Pair {
        let postgres = Postgres::start();
        let (mut client, mut oracle) = (server.connect(), postgres.connect());
        for client in [&mut client, &mut oracle] {
            client.run(TABLES);
            client.run("CREATE VIEW indexed AS SELECT k, sum(id) AS total FROM b GROUP BY k");
        }
        client.run("CREATE INDEX ON indexed (k)");
        for (name, query) in VIEWS {
            client.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"));
            oracle.run(&format!("CREATE VIEW {name} AS {query}"));
        }
        let mut pair =
            Pair { server, client, oracle, random: StdRng::seed_from_u64(2), _postgres: postgres };
        pair.check();
        pair
    }

    fn write(&mut self) {
        let [x, y, z] = [300, 101, 60].map(|limit| self.random.random_range(0..limit));
        let sql = format!(
            "BEGIN; DELETE FROM a WHERE id = {x} OR id = (SELECT id FROM a ORDER BY n DESC, id LIMIT 1);
             UPDATE a SET n = {y}, k = {z} % 7 WHERE id % 50 = {z};
             INSERT INTO a VALUES ({x}, {z} % 7, {y}, '2300-01-01');
             UPDATE b SET k = {y} % 9 WHERE id = {z}; COMMIT"
        );
        self.client.run(&sql);
        self.oracle.run(&sql);
    }

    fn check(&mut self) {
        for name in VIEWS.map(|(name, _)| name).into_iter().chain(["indexed"]) {
            let read = format!("SELECT * FROM {name}");
            assert_eq!(self.client.sorted_rows(&read), self.oracle.sorted_rows(&read), "{name}");
        }
    }

    fn await_saved(&mut self) {
        await_rows(
            &mut self.client,
            "SELECT count(*) FROM freshet_catalog.dataflows WHERE saved_at IS NULL AND arranged_rows > 0",
            &["0"],
        );
    }

    fn restart(&mut self) {
        self.server.restart();
        self.client = self.server.connect();
    }

    /// As the log of the present process tells.
    fn resumed(&self) -> usize {
        self.server.log().matches("takes up its saved state").count()
    }
}

/// The views, the index of `indexed`, and the arrangement of `b`.
const DATAFLOWS: usize = VIEWS.len() + 2;

#[test]
fn every_kind_of_view_goes_on_from_its_saved_state() {
    for flags in [Server::SPILLING, &Server::SPILLING[2..]] {
        let mut pair = Pair::new(Server::with_flags(flags));
        for round in 0..6 {
            pair.await_saved();
            // A kill may come while these are saved, and the start then replays them.
            (0..3).for_each(|_| pair.write());
            std::thread::sleep(std::time::Duration::from_millis(30 * round));
            if round % 3 == 0 {
                assert!(pair.server.terminate().success());
            }
            pair.restart();
            pair.write();
            pair.check();
            assert_eq!(pair.resumed(), DATAFLOWS, "round {round}: {}", pair.server.log());
        }
    }
}

#[test]
fn worker_processes_keep_their_state_in_folders_of_their_own() {
    let mut pair = Pair::new(Server::with_flags(Server::SPILLING).on_processes(2, ""));
    pair.await_saved();
    assert!(pair.server.state_files().is_empty());
    assert!(
        pair.server.workers.iter().all(|it| fs::read_dir(it.state_dir()).unwrap().count() > 10)
    );
    pair.write();
    pair.server.workers[1].restart();
    pair.write();
    pair.check();
    assert!(pair.resumed() >= DATAFLOWS, "{}", pair.server.log());

    pair.await_saved();
    pair.server.workers[0].kill();
    fs::remove_dir_all(pair.server.workers[0].state_dir()).unwrap();
    pair.server.workers[0].restart();
    pair.write();
    pair.check();
}

#[test]
fn damaged_missing_and_stale_files_cost_only_a_rebuild() {
    let mut pair = Pair::new(Server::with_flags(Server::SPILLING));
    let stale = Vec::from_iter(
        pair.server.state_files().into_iter().map(|it| (fs::read(&it).unwrap(), it)),
    );
    for round in 0..7 {
        pair.write();
        pair.check();
        pair.await_saved();
        // The last rounds damage the files of a server that runs.
        let is_stopped = round < 5;
        if is_stopped {
            pair.server.terminate();
        }
        for path in pair.server.state_files() {
            let Ok(file) = fs::File::options().read(true).write(true).open(&path) else { continue };
            let length = file.metadata().unwrap().len();
            match round {
                _ if pair.random.random_bool(0.6) || length == 0 => {}
                0 => stale
                    .iter()
                    .filter(|it| it.1 == path)
                    .for_each(|it| fs::write(&path, &it.0).unwrap()),
                1 => fs::remove_file(path).unwrap(),
                2 => file.set_len(length / 2).unwrap(),
                _ => (0..length / 2000 + 1).for_each(|_| {
                    let (at, mut byte) = (pair.random.random_range(0..length), [0]);
                    file.read_exact_at(&mut byte, at).unwrap();
                    file.write_all_at(&[byte[0] ^ 1 << pair.random.random_range(0..8)], at)
                        .unwrap();
                }),
            }
        }
        if is_stopped {
            pair.restart();
        }
        for client in [&mut pair.client, &mut pair.oracle] {
            client.run("UPDATE a SET n = (n + 1) % 101; UPDATE b SET s = md5(s)");
        }
        pair.check();
        assert!(pair.server.log().contains("is damaged on disk"), "round {round}");
    }
}

#[test]
fn the_state_of_other_workers_plans_and_histories_is_not_used() {
    let backups = tempfile::tempdir().unwrap();
    let flags = [Server::SPILLING, &["--backup-dir", backups.path().to_str().unwrap()]].concat();
    let mut pair = Pair::new(Server::with_flags(&flags));
    pair.await_saved();
    pair.server.restart_with_workers(3);
    pair.client = pair.server.connect();
    pair.write();
    pair.check();
    assert_eq!(pair.resumed(), 0);

    pair.await_saved();
    let other = "VIEW top AS SELECT id FROM a ORDER BY n, id LIMIT 4";
    pair.client.run(&format!("CREATE OR REPLACE MATERIALIZED {other}"));
    pair.oracle.run(&format!("CREATE OR REPLACE {other}"));
    pair.restart();
    pair.write();
    pair.check();

    // The restored folder gets the files of a future that it will not have.
    pair.server.restart_with_workers(2);
    pair.client = pair.server.connect();
    pair.await_saved();
    pair.client.run("BACKUP TO 'b'");
    pair.client.run("DELETE FROM a WHERE id > 100");
    pair.server.terminate();
    let (state, backup) = (pair.server.data_dir().join("state"), backups.path().join("b"));
    fs::rename(state, backup.join("state")).unwrap();
    pair.server = Server::from_folder(&backup, Server::SPILLING);
    pair.client = pair.server.connect();
    assert_eq!(pair.resumed(), 0);
    pair.write();
    pair.check();

    let views = VIEWS.map(|(name, _)| name).join(", ");
    pair.client.run(&format!("DROP MATERIALIZED VIEW {views}; DROP VIEW indexed"));
    eventually(|| pair.server.state_files().is_empty().then_some(()));
}

#[test]
fn history_past_its_limit_is_given_up_with_the_state_that_needs_it() {
    let flags = ["--state-memory", "0", "--save-interval", "1500", "--history-limit", "1"];
    let mut server = Server::with_flags(&flags);
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (k int PRIMARY KEY, s text); INSERT INTO t SELECT generate_series(1, 50), '';
         CREATE MATERIALIZED VIEW v AS SELECT max(left(s, 3)), count(DISTINCT k) FROM t",
    );
    await_rows(client, "SELECT saved_at > 0 FROM freshet_catalog.dataflows", &["t"]);
    server.terminate();
    server.restart_with_flags(&["--save-interval", "3600000", "--history-limit", "1"]);
    let client = &mut server.connect();
    let saved_at = client.row("SELECT saved_at FROM freshet_catalog.dataflows");
    let mut round = 100;
    eventually(|| {
        round += 1;
        client.run(&format!("UPDATE t SET s = '{round}' || repeat(md5(k::text), 200)"));
        assert_eq!(client.row("TABLE v"), format!("{round}|50"));
        client.try_rows(&format!("SELECT FROM t AS OF {saved_at}")).err()
    });
    server.restart();
    let client = &mut server.connect();
    client.run("DELETE FROM t WHERE k = 1");
    assert_eq!(client.row("TABLE v"), format!("{round}|49"));
}

#[test]
fn the_catalog_the_plan_and_the_metrics_show_where_state_is() {
    let mut server = Server::with_flags(&["--state-memory", "1", "--save-interval", "0"]);
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t AS SELECT n, md5(n::text) || repeat('x', 100) AS s FROM generate_series(1, 30000) n;
         CREATE MATERIALIZED VIEW v AS SELECT n / 10, max(s) FROM t GROUP BY 1",
    );
    let explain = "EXPLAIN ANALYZE MATERIALIZED VIEW v";
    assert!(client.rows(explain)[0].contains(" built="));
    let progress =
        || client.row("SELECT progress FROM freshet_catalog.dataflows").parse::<f64>().unwrap();
    let seen = Vec::from_iter(std::iter::repeat_with(progress).take_while(|it| *it < 1.0));
    assert!(seen.is_sorted() && seen.iter().any(|it| *it > 0.0), "{seen:?}");
    let sizes = "SELECT arranged_bytes > 4e6, memory_bytes BETWEEN 1 AND 1.5e6, disk_bytes BETWEEN 5e5 AND 3e6, saved_at > 0
                 FROM freshet_catalog.dataflows";
    await_rows(client, sizes, &["t|t|t|t"]);
    let metrics = samples(&Http::new(server.http_address()));
    let metric =
        |name: &str| *metrics.iter().find(|(series, _)| series.starts_with(name)).unwrap().1;
    assert!(metric("view_memory_bytes") < 1.5e6 && metric("view_disk_bytes") > 5e5);
    assert_eq!(metric("view_build_progress"), 1.0);

    for _ in 0..2 {
        let plan = server.connect().rows(explain).join("\n");
        assert!(
            plan.contains("rows=3001 arranged=30000 memory=") && plan.contains(" disk="),
            "{plan}"
        );
        server.restart();
    }
}
