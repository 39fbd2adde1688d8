//! The cost of a commit that touches one live shape, among few and among many.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::report::{Figure, Reach, grouped};
use super::{Bench, percentile, timed};
use crate::{Server, Shape};

/// The median time until the shape's client has the change, and the server's work for each commit.
fn measure(bench: &Bench, shapes: usize) -> Result<(Duration, Duration)> {
    let server = Server::for_long_run_with(
        bench.options.workers,
        &["--shape-open", "--shape-role", "freshet"],
    );
    let session = &mut bench.connect(server.endpoint())?;
    session.run(&format!(
        "CREATE TABLE notes (id int PRIMARY KEY, owner int, version int);
         INSERT INTO notes SELECT n, n, 0 FROM generate_series(0, {shapes}) n"
    ))?;
    let (sender, received) = mpsc::sync_channel(shapes);
    std::thread::scope(|scope| {
        for owner in 0..shapes {
            let query =
                [("table", "notes"), ("where", "owner = $1"), ("params[1]", &owner.to_string())];
            let (mut shape, sender) = (Shape::new(server.http_address(), &query), sender.clone());
            shape.sync();
            scope.spawn(move || {
                while let Ok(reply) = shape.try_step(true) {
                    if reply.body.contains("\"update\"")
                        && sender.send(shape.rows("id, version")).is_err()
                    {
                        return;
                    }
                }
            });
        }
        let measured = (|| {
            let update = session.client.prepare("UPDATE notes SET version = $2 WHERE id = $1")?;
            bench.settle(&server);
            let (commits, before) = (bench.size(5_000, 20), server.cpu_time().unwrap_or_default());
            let mut times = Vec::new();
            for version in 1..=commits as i32 {
                let id = version % shapes as i32;
                let (rows, time) = timed(|| {
                    session.client.execute(&update, &[&id, &version])?;
                    Ok(received.recv_timeout(bench.time_limit())?)
                })?;
                ensure!(rows == [format!("{id}|{version}")], "a shape has {rows:?}");
                times.push(time);
            }
            let work = server.cpu_time().unwrap_or_default() - before;
            Ok((percentile(&times, 50), work / commits as u32))
        })();
        // That ends the clients.
        server.kill();
        measured
    })
}

pub fn run(bench: &Bench) -> Result<()> {
    let [few, many] = [100, 1_000].map(|full| bench.size(full, full / 50));
    let (among_few, among_many) = (measure(bench, few)?, measure(bench, many)?);
    let peer = format!("{} shapes", grouped(few));
    for (what, ours, theirs) in [
        ("commit to client", among_many.0, among_few.0),
        ("server's work", among_many.1, among_few.1),
    ] {
        bench.report.compare(
            &format!("{what}, {} shapes", grouped(many)),
            Ok(Figure::Time(ours)),
            &[(&peer, Some(Ok(Figure::Time(theirs))), Some(Reach::Within(1.5)))],
        );
    }
    Ok(())
}
