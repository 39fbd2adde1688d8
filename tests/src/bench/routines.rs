//! PL/pgSQL that only computes, and inserts that a trigger copies to a log.

use anyhow::Result;

use super::report::{Figure, Reach, grouped};
use super::session::Session;
use super::{Bench, timed};

const SCHEMA: &str = "
    CREATE FUNCTION checksum(rounds int) RETURNS bigint LANGUAGE plpgsql AS $$
    DECLARE total bigint := 0;
    BEGIN
      FOR i IN 1..rounds LOOP
        IF i % 3 = 0 THEN total := total + i; ELSE total := total - 1; END IF;
      END LOOP;
      RETURN total;
    END $$;
    CREATE TABLE accounts (id int PRIMARY KEY, balance numeric, note text);
    CREATE TABLE audit (id bigserial PRIMARY KEY, at timestamptz DEFAULT now(), who text, action text, data jsonb);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
      INSERT INTO audit (who, action, data) VALUES (current_user, TG_OP, to_jsonb(NEW));
      RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER INSERT ON accounts FOR EACH ROW EXECUTE FUNCTION audit()";

pub fn run(bench: &Bench) -> Result<()> {
    let (rounds, rows, singles) =
        (bench.size(10_000_000, 100), bench.size(200_000, 100), bench.size(5_000, 10));
    let thirds = rounds / 3;
    let measure = |mut session: Session| -> Result<_> {
        session.run(SCHEMA)?;
        let checksum = (3 * thirds * (thirds + 1) / 2 - (rounds - thirds)).to_string();
        let ((), looping) =
            timed(|| session.expect(&format!("SELECT checksum({rounds})"), &checksum))?;
        let all = format!(
            "INSERT INTO accounts SELECT n, n / 100.0, 'Account ' || n FROM generate_series(1, {rows}) n"
        );
        let ((), at_once) = timed(|| session.run(&all))?;
        let mut each = (rows + 1..=rows + singles)
            .map(|id| format!("INSERT INTO accounts VALUES ({id}, 1, 'One')"));
        let ((), in_turn) = timed(|| each.try_for_each(|sql| session.run(&sql)))?;
        session.expect(
            "SELECT count(DISTINCT data->'id') FROM audit",
            &(rows + singles).to_string(),
        )?;
        Ok([looping, at_once, in_turn])
    };
    let theirs = bench.postgres().map(|it| measure(bench.connect(it.endpoint())?)).transpose()?;
    let server = bench.freshet();
    let ours = measure(bench.connect(server.endpoint())?)?;
    let names = [
        format!("a loop of {} rounds", grouped(rounds)),
        format!("{} audited rows at once", grouped(rows)),
        format!("{} audited rows in turn", grouped(singles)),
    ];
    for (at, name) in names.iter().enumerate() {
        let peers =
            [("PostgreSQL", theirs.map(|it| Ok(Figure::Time(it[at]))), Some(Reach::Within(1.5)))];
        bench.report.compare(name, Ok(Figure::Time(ours[at])), &peers);
    }
    Ok(())
}
