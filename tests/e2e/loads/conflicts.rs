//! `COPY INTO … ON CONFLICT`.

use freshet_tests::{Postgres, Sql, Staged};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{TABLE, lines};

#[test]
fn a_load_does_what_one_insert_for_each_line_does_in_postgresql() {
    let (mut it, postgres) = (Staged::start(""), Postgres::start());
    let (mut oracle, random) = (postgres.connect(), &mut StdRng::seed_from_u64(3));
    let tables = [
        "CREATE TABLE t (k int PRIMARY KEY, u int UNIQUE, v int CHECK (v < 15))",
        "CREATE TABLE t (k int UNIQUE, u int, v int CHECK (v < 15), UNIQUE (k, u)) PARTITION BY HASH (k);
         CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
    ];
    let clauses = [
        "ON CONFLICT DO NOTHING",
        "ON CONFLICT (k) DO NOTHING",
        "ON CONFLICT (k) DO UPDATE SET u = excluded.u, v = t.v + excluded.v",
        "ON CONFLICT (k) DO UPDATE SET v = 10 / excluded.v WHERE excluded.u > t.u",
        "ON CONFLICT (k) DO UPDATE SET k = excluded.u",
    ];
    for (table, clause) in tables.iter().flat_map(|table| clauses.map(|clause| (table, clause))) {
        let (create, mut expected) = (format!("DROP TABLE IF EXISTS t; {table}"), Vec::new());
        it.client.run(&create);
        oracle.run(&create);
        for name in ["a", "b"] {
            let (mut text, mut written, mut refused) = (String::new(), 0, 0);
            for _ in 0..40 {
                let [k, u, v] = [20, 30, 9].map(|bound| random.random_range(0..bound));
                text += &format!("{k},{u},{v}\n");
                match oracle.execute(&format!("INSERT INTO t VALUES ({k}, {u}, {v}) {clause}"), &[])
                {
                    Ok(count) => written += count,
                    Err(_) => refused += 1,
                }
            }
            it.put(name, text);
            expected.push(format!("{name}|loaded|{written}|{refused}"));
        }
        let report = it.client.rows(&format!("COPY INTO t FROM @s {clause} ON_ERROR = CONTINUE"));
        let report = report.iter().map(|row| Vec::from_iter(row.split('|').take(4)).join("|"));
        assert_eq!(Vec::from_iter(report), expected, "{table} {clause}");
        assert_eq!(
            it.client.sorted_rows("TABLE t"),
            oracle.sorted_rows("TABLE t"),
            "{table} {clause}"
        );
    }
}

#[test]
fn a_changed_file_is_merged_and_its_views_follow() {
    let mut it = Staged::start(&format!(
        "{TABLE}; CREATE MATERIALIZED VIEW n AS SELECT count(*) AS rows, count(*) FILTER (WHERE v = 'new') AS new FROM t"
    ));
    let merge =
        "@s ON_CHANGE = LOAD ON CONFLICT (k) DO UPDATE SET v = excluded.v WHERE t.v <> excluded.v";
    it.put("a", lines(0..1000));
    assert_eq!(it.load(merge), ["a loaded 1000"]);
    it.put("a", format!("5,new\n{}1000,old\n1000,new\n", lines(6..1000)));
    assert_eq!(it.load(merge), ["a reloaded 3"]);
    assert_eq!(it.client.row("TABLE n"), "1001|2");
    // Its good rows are all there already, so it has not failed.
    it.put("b", "1,x\nbad\n");
    assert_eq!(it.load("@s/b ON_ERROR = CONTINUE ON CONFLICT DO NOTHING"), ["b loaded 0"]);
    for (clause, state) in [
        ("ON CONFLICT (v) DO NOTHING", "42P10"),
        ("ON CONFLICT DO UPDATE SET v = ''", "42601"),
        ("ON CONFLICT (k) DO UPDATE SET v = $2", "42P02"),
        ("ON CONFLICT (k) DO UPDATE SET v = (SELECT max(v) FROM t)", "0A000"),
        ("ON CONFLICT (k) DO UPDATE SET k = 7", "23505"),
    ] {
        assert_eq!(
            it.client.error_state(&format!("COPY INTO t FROM @s/a FORCE = true {clause}")),
            state,
            "{clause}"
        );
    }
}
