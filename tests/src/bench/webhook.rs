//! Single events through a webhook, beside single `INSERT`s of the same rows into the same server.

use anyhow::{Result, ensure};

use super::report::{Figure, Reach};
use super::{Bench, timed};
use crate::Http;

const CLIENTS: usize = 64;
const EVENT: &str = r#"{"type": "page_view", "user": 4711, "path": "/pricing", "referrer": "https://example.com/"}"#;

fn rate<C: Send>(
    clients: Vec<C>,
    each: usize,
    send: impl Fn(&mut C) -> Result<()> + Sync,
) -> Result<Figure> {
    let send = &send;
    let ((), time) = timed(|| {
        std::thread::scope(|scope| {
            let start =
                |mut client| scope.spawn(move || (0..each).try_for_each(|_| send(&mut client)));
            Vec::from_iter(clients.into_iter().map(start))
                .into_iter()
                .try_for_each(|it| it.join().expect("a client ends"))
        })
    })?;
    Ok(Figure::rate(CLIENTS * each, time))
}

pub fn run(bench: &Bench) -> Result<()> {
    let (server, each) = (bench.freshet(), bench.size(2_000, 5));
    let mut session = bench.connect(server.endpoint())?;
    session.run(
        "CREATE SECRET token AS 'sesame';
         CREATE TABLE events FROM WEBHOOK BODY FORMAT JSON CHECK (headers ->> 'x-token' = SECRET token);
         CREATE TABLE inserted (LIKE events)",
    )?;
    let insertion = format!("INSERT INTO inserted VALUES ('{EVENT}', '{{}}', now())");
    let sessions = (0..CLIENTS).map(|_| bench.connect(server.endpoint())).collect::<Result<_>>()?;
    let inserted = rate(sessions, each, |session| session.run(&insertion))?;
    let posted = rate(
        Vec::from_iter((0..CLIENTS).map(|_| Http::new(server.http_address()))),
        each,
        |http| {
            let status = http.post(
                "/v1/webhook/freshet/public/events",
                &[("x-token", "sesame")],
                EVENT.as_bytes(),
            )?;
            ensure!(status == 200, "the webhook answered {status}");
            Ok(())
        },
    )?;
    session.expect("SELECT count(*) FROM events", &(CLIENTS * each).to_string())?;
    bench.report.compare(
        "single events from 64 clients",
        Ok(posted),
        &[("INSERT", Some(Ok(inserted)), Some(Reach::Better(1.0)))],
    );
    Ok(())
}
