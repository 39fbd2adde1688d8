//! Views of the clock through most of a year, against PostgreSQL's query at the same instants.

use freshet_tests::fault::Clock;
use freshet_tests::{Postgres, Server, Sql};
use postgres::Client;
use rand::prelude::*;

const HOUR: i64 = 3_600_000_000;
const ZONE: &str = "SET TimeZone = 'Europe/Berlin'";

const FILTERS: &[&str] = &[
    "at >= date_trunc('day', now())",
    "at::date >= current_date - 7",
    "at::date = current_date",
    "pinned OR at > now() - interval '1 hour'",
    "CASE WHEN pinned THEN at < now() ELSE at > now() - interval '2 days' END",
    "at::timestamp > now() AT TIME ZONE 'UTC'",
    "at::timestamp <= localtimestamp",
    "at < (now() AT TIME ZONE 'America/New_York') AT TIME ZONE 'Europe/Berlin'",
    "at > now() - interval '7 days'",
    "at > now() - interval '1 day'",
    "at > now() - interval '1 month'",
    "at BETWEEN now() + interval '1 mon 2 days' AND now() + interval '7 mons'",
    "now() - at < interval '1 hour'",
    "at IS NULL OR at > now()",
    "at::date > date(now() - interval '90 days')",
    "extract(epoch FROM now() - at) / 3600 BETWEEN 5 AND 30",
    "abs(extract(epoch FROM at - now())) < 86400",
    "age(now(), at) > interval '1 month'",
    "age(at) < interval '30 days'",
    "extract(month FROM at) = extract(month FROM now())",
    "id < 3 AND extract(hour FROM now()) = 2 AND extract(dow FROM now()) = 0",
    "id < 3 AND localtime BETWEEN '02:10' AND '02:50'",
    "to_char(at, 'YYYY-MM') = to_char(now(), 'YYYY-MM')",
    "date_trunc('week', at) = date_trunc('week', now())",
    "coalesce(at, now()) >= now() - interval '1 day' AND id % 9 = 0",
    "greatest(at, now()) < timestamptz '2090-04-02'",
    "at <> now() AND NOT at < now()",
];

const QUERIES: &[&str] = &[
    "SELECT current_date, count(*) FILTER (WHERE at > now() - interval '3 days') FROM e",
    "SELECT at > now(), extract(month FROM age(now(), at))::int, count(*) FROM e GROUP BY 1, 2",
    "SELECT id, current_date - at::date, floor(extract(epoch FROM now() - at) / 604800) FROM e WHERE id < 5",
    "SELECT id, now(), now() - at FROM e",
    "SELECT now() - max(at), now(), pinned FROM e GROUP BY now(), pinned",
    "SELECT DISTINCT pinned, localtimestamp FROM e WHERE at < now()",
    "WITH p AS (SELECT now() - interval '2 days' AS since) SELECT id, since FROM e, p WHERE at > since",
    "SELECT a.id, b.waited FROM e AS a
     LEFT JOIN (SELECT id, now() - at AS waited FROM e WHERE pinned) AS b ON a.id = b.id AND waited < '3 days'",
    "SELECT id, now() - at FROM e WHERE pinned UNION ALL SELECT id, at - now() FROM e UNION ALL SELECT 0, '1 day'",
    "SELECT id, now() - at, rank() OVER (ORDER BY at > now(), id) FROM e ORDER BY id LIMIT 7",
    "SELECT day::date, count(id) FROM generate_series(current_date - 3, current_date, '1 day') AS day
     LEFT JOIN e ON at::date = day::date GROUP BY 1",
    "SELECT * FROM (VALUES (1, current_date), (2, date_trunc('month', now())::date)) AS v",
    "SELECT 1 WHERE now() > timestamptz '2090-03-27'",
    "WITH RECURSIVE r (n) AS (SELECT 0 UNION SELECT id FROM r JOIN e ON id = n + 1 AND at::date < current_date) TABLE r",
];

fn instant(time: i64) -> String {
    format!("(timestamptz 'epoch' + interval '{time} microseconds')")
}

fn micros(client: &mut Client, timestamp: &str) -> i64 {
    client
        .row(&format!("SELECT (extract(epoch FROM {timestamp}) * 1000000)::bigint"))
        .parse()
        .unwrap()
}

fn at_instant(query: &str, time: i64) -> String {
    let spelled = [
        ("age(at)", "age(current_date::timestamptz, at)"),
        ("current_date", "(now()::date)"),
        ("localtimestamp", "(now()::timestamp)"),
        ("localtime", "(now()::time)"),
        ("now()", &instant(time)),
    ];
    spelled.iter().fold(query.to_owned(), |query, (short, long)| query.replace(short, long))
}

#[test]
fn views_are_exact_across_both_changes_of_the_clocks_and_a_restart() {
    let (mut server, postgres) = (Server::with_workers(2), Postgres::start());
    let (theirs, clock) = (&mut postgres.connect(), Clock::of(&server));
    let [spring, autumn] =
        ["03-26", "10-29"].map(|day| micros(theirs, &format!("timestamptz '2090-{day} 01:00Z'")));
    clock.set(spring - 50 * HOUR);
    clock.restart(&mut server);
    let ours = &mut server.connect();
    for client in [&mut *ours, &mut *theirs] {
        client.run(&format!(
            "{ZONE}; CREATE TABLE e (id int PRIMARY KEY, at timestamptz, pinned bool);
             INSERT INTO e SELECT row_number() OVER (ORDER BY t, m) - 1, t + m * interval '1 minute', m = 20
             FROM unnest(ARRAY[NULL, '2090-02-28 12:00Z', '2090-03-19 01:00Z', '2090-03-25 01:00Z', '2090-03-26 01:00Z',
                 '2090-03-30 22:00Z', '2090-04-30 09:00Z', '2090-10-22 00:00Z', '2090-10-29 01:00Z']::timestamptz[]) AS t,
                 unnest(ARRAY[-40.000001, 0, 20]) AS m"
        ));
    }
    let change = format!(
        "SELECT extract(timezone FROM {} - interval '1 us'), extract(timezone FROM {0})",
        instant(spring)
    );
    assert_eq!(theirs.row(&change), "3600|7200");
    let filtered = FILTERS.iter().map(|filter| format!("SELECT id FROM e WHERE {filter}"));
    let queries = Vec::from_iter(filtered.chain(QUERIES.iter().map(|it| it.to_string())));
    for (number, query) in queries.iter().enumerate() {
        let columns = ours.prepare(query).unwrap().columns().len();
        let columns = Vec::from_iter((0..columns).map(|it| format!("c{it}"))).join(", ");
        ours.run(&format!("CREATE MATERIALIZED VIEW v{number} ({columns}) WITH (RETAIN HISTORY FOR '400 days') AS {query}"));
    }

    let random = &mut StdRng::seed_from_u64(1);
    let stages =
        [(spring + 200 * HOUR, false), (autumn - 30 * HOUR, true), (autumn + 50 * HOUR, false)];
    for (stage, (end, restarts)) in stages.into_iter().enumerate() {
        let write = format!(
            "UPDATE e SET at = at + interval '1 us', pinned = NOT pinned WHERE id % 3 = {stage}"
        );
        let mut ours = server.connect();
        ours.run(&write);
        theirs.run(&write);
        let start = micros(&mut ours, "mz_now()");
        if restarts {
            server.kill();
        }
        clock.set(end);
        if restarts {
            clock.restart(&mut server);
            ours = server.connect();
        }
        ours.run(ZONE);
        for (number, query) in queries.iter().enumerate() {
            let history =
                format!("SUBSCRIBE v{number} WITH (SNAPSHOT = false) AS OF {start} UP TO {end}");
            let changes = ours
                .try_rows(&history)
                .inspect_err(|it| assert_eq!(it.state, "0A000"))
                .unwrap_or_default();
            let mut edges = Vec::from_iter(
                changes.iter().map(|it| it.split('|').next().unwrap().parse::<i64>().unwrap()),
            );
            edges.dedup();
            let mut times = Vec::from_iter(
                edges.choose_multiple(random, 12).flat_map(|edge| [edge - 1, *edge]),
            );
            times.extend(
                [spring, autumn]
                    .iter()
                    .flat_map(|it| (-5..5).map(move |half| it + half * HOUR / 2)),
            );
            times.extend((0..10).map(|_| random.random_range(start..end)));
            for time in times.into_iter().filter(|time| (start..end).contains(time)) {
                let found = ours.sorted_rows(&format!("SELECT * FROM v{number} AS OF {time}"));
                assert_eq!(
                    found,
                    theirs.sorted_rows(&at_instant(query, time)),
                    "{query}\nat {}",
                    instant(time)
                );
            }
        }
    }
}

#[test]
fn a_column_that_changes_all_the_time_is_computed_for_each_reader() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE jobs (id int PRIMARY KEY, at timestamptz);
         INSERT INTO jobs SELECT n, now() - n * interval '1 hour' FROM generate_series(1, 5000) AS n;
         CREATE MATERIALIZED VIEW waiting AS SELECT now() - at AS waited, id, now() AS updated_at FROM jobs;
         CREATE UNIQUE INDEX ON waiting (id);
         CREATE MATERIALIZED VIEW fresh AS SELECT * FROM waiting WHERE waited < '150 minutes';
         CREATE MATERIALIZED VIEW joined AS SELECT count(*) FROM waiting JOIN jobs USING (id) WHERE waited > '1 day';
         ANALYZE",
    );
    server.restart();
    let client = &mut server.connect();
    let exact = "SELECT count(*) FROM waiting JOIN jobs USING (id) WHERE waited = mz_now() - at AND updated_at = mz_now()";
    assert_eq!(client.row(exact), "5000");
    assert_eq!(
        client.row("SELECT date_trunc('hour', waited) FROM waiting WHERE id = 7"),
        "07:00:00"
    );
    assert_eq!(client.row("SELECT id FROM waiting ORDER BY waited DESC LIMIT 1"), "5000");
    assert_eq!(
        client.sorted_rows("SELECT id, date_trunc('hour', waited) FROM fresh"),
        ["1|01:00:00", "2|02:00:00"]
    );
    assert_eq!(client.row("TABLE joined"), "4977");
    client.run("SELECT * FROM pg_stats; BEGIN; DELETE FROM jobs WHERE id > 2");
    assert_eq!(client.row(exact), "2");
    client.run("ROLLBACK");
    for refused in [
        "SUBSCRIBE waiting",
        "SUBSCRIBE (SELECT now() FROM jobs)",
        "CREATE INDEX ON waiting (waited)",
        "CREATE OR REPLACE MATERIALIZED VIEW waiting AS SELECT at - at AS waited, id, at AS updated_at FROM jobs",
        "CREATE MATERIALIZED VIEW v AS SELECT avg(waited) FROM waiting",
    ] {
        assert_eq!(client.error_state(refused), "0A000", "{refused}");
    }
    let hint = |sql: &str| {
        server
            .connect()
            .batch_execute(sql)
            .unwrap_err()
            .as_db_error()
            .unwrap()
            .hint()
            .unwrap()
            .to_owned()
    };
    assert!(
        hint("CREATE MATERIALIZED VIEW v AS SELECT max(now() - at) FROM jobs")
            .contains("now() - min(created)")
    );
    assert!(
        hint("CREATE MATERIALIZED VIEW v AS SELECT id FROM jobs ORDER BY now() - at LIMIT 1")
            .contains("created DESC")
    );
}
