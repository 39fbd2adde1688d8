//! A short run of concurrent histories, and proof that their checker finds each kind of anomaly.

use std::time::{Duration, Instant};

use freshet_tests::histories::Step::{Append, Read};
use freshet_tests::histories::{self, Anomaly, Level, Options, Step, Transaction};

#[test]
fn keep_the_promises_of_each_level_beside_ddl_and_kills() {
    let options = Options { histories: 3, transactions: 400, clients: 5, kills: 1, seed: 3 };
    histories::run(&options).unwrap();
}

fn check<const N: usize>(commits: [(u64, u64, Vec<Step>); N]) -> Result<(), Anomaly> {
    check_at(Level::Serializable, commits)
}

/// Checks commits, each with the moments of its start and end.
fn check_at<const N: usize>(
    level: Level,
    commits: [(u64, u64, Vec<Step>); N],
) -> Result<(), Anomaly> {
    let zero = Instant::now();
    let at = |moment| zero + Duration::from_secs(moment);
    histories::check(
        &commits.map(|(start, end, steps)| Transaction {
            end: at(end),
            steps,
            is_committed: true,
            ..Transaction::new(at(start))
        }),
        level,
    )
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

#[test]
fn the_checker_allows_each_level_only_its_own_anomalies() {
    let allowed = |first: Vec<Step>, second: Vec<Step>, lists: [Vec<usize>; 2], start| {
        let last = Vec::from_iter(lists.into_iter().enumerate().map(|(key, it)| Read(key, it)));
        let commits = [(0, 2, first), (start, 4, second), (5, 6, last)];
        Level::ALL.map(|level| check_at(level, commits.clone()).is_ok())
    };
    let update = |read, written, item| vec![Read(read, vec![]), Append(written, item)];
    let skew = allowed(update(0, 1, 1), update(1, 0, 2), [vec![2], vec![1]], 1);
    assert_eq!(skew, [false, true, true]);
    let lost = allowed(update(0, 0, 1), update(0, 0, 2), [vec![1, 2], vec![]], 1);
    assert_eq!(lost, [false, false, true]);

    let reads = |lists: [Vec<usize>; 2], start| {
        let steps = lists.into_iter().enumerate().map(|(key, it)| Read(key, it)).collect();
        allowed(vec![Append(0, 1), Append(1, 2)], steps, [vec![1], vec![2]], start)
    };
    assert_eq!(reads([vec![], vec![2]], 1), [false, false, true], "a commit between two reads");
    assert_eq!(reads([vec![1], vec![]], 1), [false; 3], "half a commit");
    assert_eq!(reads([vec![], vec![]], 3), [false; 3], "a stale read");
}
