//! The statements that every application sends, as plain text, on both servers with the same indexes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::report::{Figure, Reach, grouped};
use super::session::Session;
use super::{Bench, geometric_mean, percentile, timed};

const SIZES: [(&str, usize); 2] = [("1m", 1_000_000), ("10m", 10_000_000)];
const POSTS_PER_USER: usize = 20;
const TABLES: &str = "
    CREATE TABLE users (id bigint PRIMARY KEY, name text NOT NULL);
    CREATE TABLE posts (id bigint PRIMARY KEY, user_id bigint NOT NULL, created_at timestamptz NOT NULL,
                        title text NOT NULL, score int NOT NULL)";
const INDEXES: [&str; 3] = ["user_id, created_at DESC", "created_at", "title"];
const VIEW: &str = "
    CREATE MATERIALIZED VIEW totals AS SELECT user_id, sum(score) AS total FROM posts GROUP BY user_id;
    CREATE INDEX ON totals (total DESC, user_id)";
/// `$post` and `$user` are random ids, `$time` is a random time, and `$prefix` starts some titles.
const STATEMENTS: [(&str, &str); 9] = [
    ("a range of ids", "SELECT * FROM posts WHERE id BETWEEN $post AND $post + 24 ORDER BY id"),
    ("the next page", "SELECT * FROM posts WHERE id > $post ORDER BY id LIMIT 25"),
    ("the last page", "SELECT * FROM posts ORDER BY id DESC LIMIT 25"),
    ("max(id)", "SELECT max(id) FROM posts"),
    (
        "a user's five latest",
        "SELECT * FROM posts WHERE user_id = $user ORDER BY created_at DESC LIMIT 5",
    ),
    (
        "a range of time",
        "SELECT * FROM posts WHERE created_at >= $time AND created_at < $time + interval '25 s' ORDER BY created_at",
    ),
    ("LIKE a prefix", "SELECT * FROM posts WHERE title LIKE '$prefix%' ORDER BY id"),
    (
        "a join from one row",
        "SELECT name, title FROM users JOIN posts ON user_id = users.id WHERE users.id = $user ORDER BY posts.id",
    ),
    ("the top ten of a view", "SELECT * FROM totals ORDER BY total DESC, user_id LIMIT 10"),
];

pub fn parts() -> Vec<String> {
    SIZES.iter().map(|(name, _)| *name).chain(["memory"]).map(str::to_owned).collect()
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut means = Vec::new();
    for (_, rows) in SIZES.into_iter().filter(|(name, _)| bench.wants(name)) {
        means.push(at_size(bench, bench.size(rows, 1000))?);
    }
    if let [small, large] = means[..] {
        let peers =
            [("a tenth of the rows", Some(Ok(Figure::Time(small))), Some(Reach::Within(1.3)))];
        bench.report.compare("geometric mean", Ok(Figure::Time(large)), &peers);
    }
    if bench.wants("memory") { memory(bench) } else { Ok(()) }
}

fn load(session: &mut Session, rows: usize) -> Result<()> {
    let users = rows / POSTS_PER_USER;
    session.run(TABLES)?;
    session.loading(|session| {
        session.run(&format!(
            "INSERT INTO users SELECT n, 'user ' || n FROM generate_series(1, {users}) n;
             INSERT INTO posts SELECT n, 1 + n * 7919 % {users}, to_timestamp(1700000000 + n), md5(n::text), n * n % 1009
             FROM generate_series(1, {rows}::bigint) n"
        ))
    })
}

fn create_index(session: &mut Session, key: &str) -> Result<Duration> {
    let sql = format!("CREATE INDEX ON posts ({key})");
    Ok(timed(|| session.loading(|session| session.run(&sql)))?.1)
}

/// Returns Freshet's geometric mean.
fn at_size(bench: &Bench, rows: usize) -> Result<Duration> {
    let (server, postgres) = (bench.freshet(), bench.postgres());
    let endpoints =
        [server.endpoint()].into_iter().chain(postgres.as_ref().map(|it| it.endpoint()));
    let mut sessions = endpoints.map(|it| bench.connect(it)).collect::<Result<Vec<_>>>()?;
    let compare = |label: &str, times: &[Duration], reach| {
        let peers = [("PostgreSQL", times.get(1).map(|time| Ok(Figure::Time(*time))), Some(reach))];
        bench.report.compare(
            &format!("{}: {label}", grouped(rows)),
            Ok(Figure::Time(times[0])),
            &peers,
        );
    };
    sessions.iter_mut().try_for_each(|session| load(session, rows))?;
    sessions[1..].iter_mut().try_for_each(Session::vacuum)?;
    let mut builds = vec![Duration::ZERO; sessions.len()];
    for (session, time) in sessions.iter_mut().zip(&mut builds) {
        for key in INDEXES {
            bench.settle(&server);
            *time += create_index(session, key)? / INDEXES.len() as u32;
        }
    }
    compare("CREATE INDEX", &builds, Reach::Better(1.0));
    for session in &mut sessions {
        session.loading(|session| {
            session.run(&format!("{VIEW}; COMMIT; SELECT count(*) FROM totals"))
        })?;
    }
    sessions[1..].iter_mut().try_for_each(Session::vacuum)?;
    bench.settle(&server);
    let mut medians = vec![Vec::new(); sessions.len()];
    for (label, template) in STATEMENTS {
        let times = median_times(&mut sessions, template, (rows, bench.size(2000, 5)))?;
        compare(label, &times, Reach::Within(3.0));
        medians.iter_mut().zip(times).for_each(|(all, time)| all.push(time));
    }
    let means = Vec::from_iter(medians.iter().filter_map(|times| geometric_mean(times)));
    compare("geometric mean", &means, Reach::Within(1.3));
    Ok(means[0])
}

/// The servers take turns, in runs long enough that each stays awake.
fn median_times(
    sessions: &mut [Session],
    template: &str,
    (rows, count): (usize, usize),
) -> Result<Vec<Duration>> {
    let mut rng = StdRng::seed_from_u64(12);
    // About 15 titles have the same start at either size.
    let digits = (rows as f64 / 15.0).log(16.0).round() as usize;
    let statement = |_| {
        let post = rng.random_range(1..rows - 25);
        (template.replace("$post", &post.to_string()))
            .replace("$user", &rng.random_range(1..=rows / POSTS_PER_USER).to_string())
            .replace("$time", &format!("to_timestamp({})", 1_700_000_000 + post))
            .replace("$prefix", &format!("{:08x}", rng.random::<u32>())[..digits])
    };
    let (statements, mut times) =
        (Vec::from_iter((0..count).map(statement)), vec![Vec::new(); sessions.len()]);
    for run in statements.chunks(200) {
        let mut answers = Vec::new();
        for (session, times) in sessions.iter_mut().zip(&mut times) {
            let answer = |sql: &String| {
                timed(|| session.rows(sql)).map(|(rows, time)| (rows, times.push(time)).0)
            };
            answers.push(run.iter().map(answer).collect::<Result<Vec<_>>>()?);
        }
        ensure!(answers.iter().all(|it| *it == answers[0]), "the servers differ on {template}");
        ensure!(answers[0].iter().any(|rows| !rows.is_empty()), "{template} has no rows");
    }
    Ok(times.iter().map(|times| percentile(times, 50)).collect())
}

/// The table is read first, so that what the block cache holds of it does not count.
fn memory(bench: &Bench) -> Result<()> {
    let (server, rows) = (bench.freshet(), bench.size(600_000, 1000));
    let session = &mut bench.connect(server.endpoint())?;
    let resident = |session: &mut Session| {
        session.expect("SELECT count(*) FROM posts", &rows.to_string())?;
        bench.settle(&server);
        std::thread::sleep(bench.seconds(3.0));
        server.memory().context("the system does not tell a process's memory")
    };
    load(session, rows)?;
    let before = resident(session)?;
    INDEXES.iter().try_for_each(|key| create_index(session, key).map(drop))?;
    for (_, template) in &STATEMENTS[4..7] {
        median_times(std::slice::from_mut(session), template, (rows, bench.size(200, 5)))?;
    }
    let growth = Figure::Bytes(resident(session)?.saturating_sub(before));
    bench.report.under(
        &format!("{}: memory of three indexes", grouped(rows)),
        Ok(growth),
        Figure::Bytes(50_000_000),
    );
    Ok(())
}
