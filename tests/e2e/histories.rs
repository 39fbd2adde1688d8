//! A short run of concurrent histories, and proof that their checker finds each kind of anomaly.

use std::time::{Duration, Instant};

use freshet_tests::histories::Step::{Append, Read};
use freshet_tests::histories::{self, Anomaly, Options, Step, Transaction};

#[test]
fn are_strictly_serializable_beside_ddl() {
    histories::run(&Options { histories: 2, transactions: 400, clients: 5, seed: 1 }).unwrap();
}

/// Checks commits, each with the moments of its start and end.
fn check<const N: usize>(commits: [(u64, u64, Vec<Step>); N]) -> Result<(), Anomaly> {
    let zero = Instant::now();
    let at = |moment| zero + Duration::from_secs(moment);
    histories::check(&commits.map(|(start, end, steps)| Transaction {
        end: at(end),
        steps,
        is_committed: true,
        ..Transaction::new(at(start))
    }))
}

#[test]
fn the_checker_finds_a_lost_update() {
    let ending_with = |list| {
        check([
            (0, 2, vec![Read(0, vec![]), Append(0, 1)]),
            (1, 3, vec![Read(0, vec![]), Append(0, 2)]),
            (4, 5, vec![Read(0, list)]),
        ])
    };
    assert!(matches!(ending_with(vec![2]), Err(Anomaly::LostUpdate(0, 1))));
    assert!(matches!(ending_with(vec![1, 2]), Err(Anomaly::Cycle(_))));
    assert!(matches!(ending_with(vec![1, 2, 3]), Err(Anomaly::Uncommitted(0, 3))));
}

#[test]
fn the_checker_finds_write_skew() {
    let second_reads = |list| {
        check([
            (0, 2, vec![Read(0, vec![]), Append(1, 1)]),
            (1, 3, vec![Read(1, list), Append(0, 2)]),
            (4, 5, vec![Read(0, vec![2]), Read(1, vec![1])]),
        ])
    };
    assert!(matches!(second_reads(vec![]), Err(Anomaly::Cycle(cycle)) if cycle.len() == 2));
    second_reads(vec![1]).unwrap();
}

#[test]
fn the_checker_finds_a_stale_read() {
    let read_at = |start| {
        check([
            (0, 2, vec![Append(0, 1)]),
            (start, 4, vec![Read(0, vec![])]),
            (5, 6, vec![Read(0, vec![1])]),
        ])
    };
    assert!(matches!(read_at(3), Err(Anomaly::Cycle(_))));
    read_at(1).unwrap();
}

#[test]
fn the_checker_finds_half_a_commit_and_a_missed_write_of_ones_own() {
    let last = || (4, 5, vec![Read(0, vec![1]), Read(1, vec![2])]);
    let half = check([
        (0, 2, vec![Append(0, 1), Append(1, 2)]),
        (1, 3, vec![Read(0, vec![1]), Read(1, vec![])]),
        last(),
    ]);
    assert!(matches!(half, Err(Anomaly::Cycle(_))));
    let missed = check([(0, 2, vec![Append(0, 1), Append(1, 2), Read(0, vec![])]), last()]);
    assert!(matches!(missed, Err(Anomaly::ImpossibleRead(_))));
}
