//! Stops the server again and again under writes, DDL, loads, a source and a subscriber, and audits
//! what is left.

mod work;

use std::sync::mpsc;
use std::thread;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::work::{Counts, WRITERS, Work};
use crate::fault::{Disk, Fault};
use crate::{Server, meanwhile};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Stop {
    Kill,
    Terminate,
    /// A kill, a failed sync or a full disk at a random durable step, and then a power cut.
    Fault,
    /// A kill in one round of four, and a fault in the others.
    Any,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1000)]
    pub rounds: usize,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    #[arg(long, value_enum, default_value = "any")]
    pub stop: Stop,
    /// Keeps all state on disk in tiny pages, and saves it all the time.
    #[arg(long)]
    pub spilling: bool,
}

/// `start` gets the flags that the server needs.
pub fn run(start: impl FnOnce(&[&str]) -> Server, options: &Options) {
    let random = &mut StdRng::seed_from_u64(options.seed);
    let spilling = if options.spilling { Server::SPILLING } else { &[] };
    let (work, mut server) = Work::set_up(|flags| start(&[flags, spilling].concat()));
    let mut workers = 2;
    let mut committed = work.audit(&server);
    for round in 0..options.rounds {
        let fault = match options.stop {
            Stop::Kill | Stop::Terminate => None,
            Stop::Any if round % 4 == 3 => None,
            _ => Some([Fault::Kill, Fault::FailedSync, Fault::FullDisk][round % 3]),
        };
        // A start takes some of the steps.
        let step = random.random_range(0..600);
        let disk = fault.map(|fault| Disk::start(&mut server, fault, step));
        let (mut acknowledged, mut shown) = (committed, committed);
        if disk.as_ref().is_none_or(|(_, is_up)| *is_up) {
            (acknowledged, shown) =
                write_until_stopped(&work, &server, committed, (options.stop, fault), random);
        }
        if let Some((disk, _)) = disk {
            disk.cut_power(random);
        }
        // Only as many workers as before take up the saved state.
        if !options.spilling || random.random_ratio(1, 5) {
            workers = random.random_range(1..=3);
        }
        server.restart_with_workers(workers);
        if random.random_ratio(1, 4) {
            // Once more, while the views are being rebuilt.
            server.restart();
        }

        committed = work.audit(&server);
        for ((found, acknowledged), shown) in committed.into_iter().zip(acknowledged).zip(shown) {
            // A commit that was under way may have landed without its acknowledgement.
            let possible = acknowledged.max(shown)..=acknowledged + 1;
            let stop = format!("round {round}, {fault:?} at step {step}");
            assert!(possible.contains(&found), "{stop}: {found} of {acknowledged} commits");
        }
    }
    println!("{} stops lost none of {} commits", options.rounds, committed.iter().sum::<usize>());
}

/// Returns how many commits each writer has had acknowledged, counting on from `committed`, and
/// how many of them a subscriber has been shown.
fn write_until_stopped(
    work: &Work,
    server: &Server,
    committed: Counts,
    (stop, fault): (Stop, Option<Fault>),
    random: &mut StdRng,
) -> (Counts, Counts) {
    let (progress, commits) = mpsc::channel();
    thread::scope(|scope| {
        let subscriber = scope.spawn(|| Work::follow(server.endpoint()));
        let writers: [_; WRITERS] = std::array::from_fn(|writer| {
            let (mut random, progress) = (StdRng::from_rng(random), progress.clone());
            scope.spawn(move || {
                let (mut count, mut client) = (committed[writer], server.endpoint().try_connect());
                loop {
                    let client = client.as_mut().map_err(|error| error.clone());
                    let outcome = client.and_then(|it| work.commit(it, writer, count, &mut random));
                    let failed = outcome.is_err();
                    progress.send(outcome).expect("the receiver outlives the writers");
                    if failed {
                        return count;
                    }
                    count += 1;
                }
            })
        });
        drop(progress);
        let enough = if fault.is_some() { 2000 } else { random.random_range(5..60) };
        let wait = || commits.iter().take(enough).find_map(Result::err);
        let failure = meanwhile(|| work.write_upstream(), wait);
        match stop {
            Stop::Terminate => assert!(server.terminate().success(), "{}", server.log()),
            _ => server.kill(),
        }
        let expected: &[&str] = match fault {
            None => &[],
            Some(Fault::Kill) => &[""],
            Some(Fault::FailedSync) => &["58030"],
            Some(Fault::FullDisk) => &["53100"],
        };
        assert!(
            failure.as_ref().is_none_or(|it| expected.contains(&&*it.state)),
            "{fault:?}: {failure:?}"
        );
        let shown = subscriber.join().expect("the subscriber ends");
        let acknowledged = writers.map(|writer| writer.join().expect("a writer ends"));
        (acknowledged, shown)
    })
}
