//! `COPY INTO` from a local stage: its rate, its memory, and a rerun.

use std::fs::{File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::copy::{TABLE, row};
use super::report::{Figure, Reach, grouped};
use super::{Bench, Session, check_rows, timed};
use crate::Server;

const LOAD: &str = "COPY INTO payments FROM @s";

/// Writes `files` files of `rows` rows, each with `padding` more bytes. Returns their size.
fn write_files(folder: &Path, files: usize, rows: usize, padding: usize) -> Result<u64> {
    let mut size = 0;
    for at in 0..files {
        let mut file = BufWriter::new(File::create(folder.join(format!("{at:05}.csv")))?);
        for id in at * rows..(at + 1) * rows {
            writeln!(file, "{}{}", row(id), format!(" {id:09}").repeat(padding / 10))?;
        }
        let file = file.into_inner()?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        size += file.metadata()?.len();
    }
    Ok(size)
}

/// Calls `step` with a folder that PostgreSQL can read too, and a server whose stage it is.
fn staged(
    bench: &Bench,
    step: impl FnOnce(&Path, &Server, &mut Session) -> Result<()>,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    let root = folder.path().display().to_string();
    let server = Server::for_long_run_with(bench.options.workers, &["--file-root", &root]);
    let session = &mut bench.connect(server.endpoint())?;
    session.run(&format!("{TABLE}; CREATE STAGE s URL = 'file://{root}'"))?;
    step(folder.path(), &server, session)
}

pub fn run(bench: &Bench) -> Result<()> {
    staged(bench, |folder, _, session| {
        let rows = bench.size(2_000_000, 100);
        write_files(folder, 1, rows, 0)?;
        let expected = Vec::from_iter((0..rows).map(|id| row(id).replace(',', "|")));
        let measure = |session: &mut Session, sql: &str| {
            bench.attempt(|| {
                let ((), time) = timed(|| session.run(sql))?;
                check_rows("the table", &session.rows("TABLE payments")?, &expected)
                    .map(|()| Figure::rate(rows, time))
            })
        };
        let theirs = bench.postgres().map(|postgres| {
            let session = &mut bench.connect(postgres.endpoint())?;
            session.run(TABLE)?;
            measure(
                session,
                &format!("COPY payments FROM '{}/00000.csv' (FORMAT csv)", folder.display()),
            )
        });
        let peers = [("PostgreSQL's COPY", theirs.transpose()?, Some(Reach::Better(1.5)))];
        bench.report.compare(
            &format!("a CSV file of {} rows", grouped(rows)),
            measure(session, LOAD)?,
            &peers,
        );
        Ok(())
    })?;

    staged(bench, |folder, server, session| {
        let rows = bench.size(1_000_000, 10);
        let size = write_files(folder, 20, rows, 210)?;
        let ((), time) = timed(|| session.loading(|it| it.run(LOAD)))?;
        let peak = server.peak_memory().unwrap_or_default();
        session.loading(|it| {
            it.expect("SELECT count(*), max(id) + 1 FROM payments", &format!("{0}|{0}", 20 * rows))
        })?;
        bench.report.figure(
            &format!("{} MB in one statement", grouped(size as usize / 1_000_000)),
            Ok(Figure::Time(time)),
        );
        bench.report.under(
            "its peak memory",
            Ok(Figure::Bytes(peak)),
            Figure::Bytes(1_000_000_000),
        );
        Ok(())
    })?;

    staged(bench, |folder, server, session| {
        let files = bench.size(10_000, 10);
        let size = write_files(folder, files, 100, 100)?;
        let ((), first) = timed(|| session.run(LOAD))?;
        bench.settle(server);
        let before = server.bytes_read();
        let (report, again) = timed(|| session.rows(LOAD))?;
        ensure!(
            report.iter().filter(|row| row.contains("|skipped|")).count() == files,
            "the rerun has not skipped all files"
        );
        let read = server.bytes_read().zip(before).map_or(0, |(after, before)| after - before);
        bench.report.figure(
            &format!("{} files of {} MB in all", grouped(files), size / 1_000_000),
            Ok(Figure::Time(first)),
        );
        bench.report.figure("a rerun", Ok(Figure::Time(again)));
        bench.report.figure("what it reads, its own storage included", Ok(Figure::Bytes(read)));
        Ok(())
    })
}
