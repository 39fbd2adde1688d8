//! Random `ALTER TABLE`s among writes, savepoints, views and crashes. PostgreSQL runs the same
//! statements with plain views, and must give the same rows and errors.

use anyhow::{Result, bail};
use postgres::Client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::churn::Options;
use crate::{Postgres, Server, Sql, SqlError};

/// A `$` and a letter is a place for a name or value; see [`Migrations::fill`]. The number is how
/// often the statement is chosen.
#[rustfmt::skip]
const STATEMENTS: &[(u32, &str)] = &[
    (12, "INSERT INTO $t VALUES ($r)"),
    (4, "INSERT INTO $t VALUES ($r), ($r), ($r) ON CONFLICT DO NOTHING"),
    (3, "INSERT INTO $t ($a) VALUES ($v)"),
    (6, "UPDATE $t SET $a = $v WHERE $b = $v"),
    (3, "DELETE FROM $t WHERE $a = $v"),
    (1, "DELETE FROM $t WHERE $a IS NULL"),
    (6, "SELECT * FROM $t"),
    (6, "SELECT * FROM $t WHERE $a = $v"),
    (2, "SELECT x.$a, y.$c FROM $t x JOIN $u y ON x.$a = y.$c"),
    (10, "SELECT * FROM $w"),
    (2, "CREATE $W AS SELECT * FROM $t"),
    (1, "CREATE $W AS SELECT $a, count(*) AS n FROM $t WHERE $a IS NOT NULL GROUP BY $a"),
    (1, "CREATE $W AS SELECT DISTINCT $a FROM $t"),
    (1, "CREATE $W AS SELECT count(*) AS n FROM $t"),
    (1, "CREATE $W AS SELECT x.$a AS p, y.$c AS q FROM $t x LEFT JOIN $u y ON x.$a = y.$c"),
    (1, "CREATE $W AS SELECT $a FROM $t WHERE $b::text IN (SELECT $c::text FROM $u)"),
    (4, "DROP $W CASCADE"),
    (2, "CREATE INDEX $i ON $t ($a)"),
    (1, "CREATE UNIQUE INDEX $i ON $t (($a || 'x')) WHERE $b IS NOT NULL"),
    (1, "DROP INDEX $i"),
    (3, "ALTER TABLE $t ADD $n $y"),
    (3, "ALTER TABLE $t ADD $n $y NOT NULL DEFAULT $v"),
    (1, "ALTER TABLE $t ADD $n int DEFAULT floor(random())"),
    (1, "ALTER TABLE $t ADD $n int GENERATED ALWAYS AS (length($a::text)) STORED"),
    (3, "ALTER TABLE $t DROP $a"),
    (2, "ALTER TABLE $t DROP $a CASCADE"),
    (1, "ALTER TABLE $t DROP $a, ADD $a $y DEFAULT $v"),
    (3, "ALTER TABLE $t RENAME $a TO $n"),
    (1, "ALTER TABLE $t RENAME TO $s"),
    (3, "ALTER TABLE $t ALTER $a TYPE $y"),
    (2, "ALTER TABLE $t ALTER $a DROP DEFAULT, ALTER $a TYPE $y USING 7 - $a::numeric::int"),
    (1, "ALTER TABLE $t ALTER $a SET DEFAULT $v"),
    (2, "ALTER TABLE $t ALTER $a SET NOT NULL"),
    (2, "ALTER TABLE $t ALTER $a DROP NOT NULL"),
    (3, "ALTER TABLE $t ADD CONSTRAINT $k PRIMARY KEY ($a)"),
    (2, "ALTER TABLE $t ADD CONSTRAINT $k PRIMARY KEY ($a, $b)"),
    (2, "ALTER TABLE $t ADD CONSTRAINT $k UNIQUE ($a)"),
    (1, "ALTER TABLE $t ADD CONSTRAINT $k UNIQUE ($a, $b) DEFERRABLE"),
    (1, "ALTER TABLE $t ADD CONSTRAINT $k CHECK ($a <> $v)"),
    (3, "ALTER TABLE $t ADD CONSTRAINT $k FOREIGN KEY ($a) REFERENCES $u ON DELETE CASCADE NOT VALID"),
    (2, "ALTER TABLE $t ADD CONSTRAINT $k FOREIGN KEY ($a) REFERENCES $u ($c) ON UPDATE CASCADE"),
    (1, "ALTER TABLE $t VALIDATE CONSTRAINT $k"),
    (3, "ALTER TABLE $t DROP CONSTRAINT $k"),
    (2, "ALTER TABLE $t DROP CONSTRAINT $k CASCADE"),
];

const TYPES: &[&str] = &["int", "int", "bigint", "numeric(6, 1)", "text", "varchar(4)"];
const COLUMNS: &[&str] = &["a", "b", "c", "d", "e"];
/// Those that start with `m` are materialized.
const VIEWS: &[&str] = &["v0", "m0", "m1", "m2"];

pub fn run(server: &mut Server, options: &Options) -> Result<()> {
    let postgres = Postgres::start();
    let mut this = Migrations {
        random: StdRng::seed_from_u64(options.seed),
        freshet: server.connect(),
        postgres: postgres.connect(),
        in_transaction: false,
        history: Vec::new(),
        rows_compared: 0,
        alterations: 0,
    };
    for table in ["t0", "t1"] {
        this.both(&format!("CREATE TABLE {table} (a int, b int)"))?;
    }
    for _ in 0..options.steps {
        if this.random.random_ratio(1, 200) {
            this.history.push("-- kill -9".to_owned());
            server.restart();
            (this.freshet, this.in_transaction) = (server.connect(), false);
            this.postgres.run("ROLLBACK");
        }
        this.step()?;
    }
    let Migrations { alterations, rows_compared, .. } = this;
    println!("{rows_compared} rows equal PostgreSQL's, through {alterations} alterations");
    Ok(())
}

struct Migrations {
    random: StdRng,
    freshet: Client,
    postgres: Client,
    in_transaction: bool,
    /// What Freshet has been sent, as a script that reproduces a failure.
    history: Vec<String>,
    rows_compared: usize,
    alterations: usize,
}

struct Table {
    name: String,
    columns: Vec<String>,
}

impl Migrations {
    fn step(&mut self) -> Result<()> {
        let sql = match (self.random.random_range(0..100), self.in_transaction) {
            (0..3, false) => "BEGIN; SAVEPOINT mark".to_owned(),
            (0..5, true) => "COMMIT".to_owned(),
            (5, true) => "ROLLBACK".to_owned(),
            (6..9, true) => "SAVEPOINT mark".to_owned(),
            (9..11, true) => "ROLLBACK TO mark".to_owned(),
            (11..14, _) => return self.check_definition(),
            _ => {
                let (_, pattern) = STATEMENTS.choose_weighted(&mut self.random, |it| it.0)?;
                self.fill(pattern)
            }
        };
        self.in_transaction = match &*sql {
            "COMMIT" | "ROLLBACK" => false,
            _ => self.in_transaction || sql.starts_with("BEGIN"),
        };
        self.both(&sql)
    }

    fn table(&mut self) -> Table {
        let tables = self.postgres.rows(
            "SELECT concat_ws(',', relname, (SELECT string_agg(attname, ',' ORDER BY attnum)
                 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped))
             FROM pg_class c WHERE relname IN ('t0', 't1', 't2') ORDER BY relname",
        );
        let mut names = tables.choose(&mut self.random).expect("tables exist").split(',');
        let name = names.next().unwrap_or_default().to_owned();
        Table { name, columns: names.map(str::to_owned).collect() }
    }

    fn fill(&mut self, pattern: &str) -> String {
        let (table, other) = (self.table(), self.table());
        if let Some(bare) = [&table, &other].into_iter().find(|it| it.columns.is_empty()) {
            return format!("ALTER TABLE {} ADD a int", bare.name);
        }
        let random = &mut self.random;
        let [a, b, c] = [&table, &table, &other]
            .map(|table| table.columns.choose(random).expect("there are columns"));
        let [new, ty, view] =
            [COLUMNS, TYPES, VIEWS].map(|list| *list.choose(random).expect("a list has items"));
        let number = random.random_range(0..3);
        let mut value = || match random.random_range(0..12) {
            0 => "NULL".to_owned(),
            value => format!("'{}'", value % 8),
        };
        let mut parts = pattern.split('$');
        let mut sql = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (place, rest) = part.split_at(1);
            sql += &match place {
                "t" => table.name.clone(),
                "u" => other.name.clone(),
                "s" => format!("t{number}"),
                "a" => a.to_owned(),
                "b" => b.to_owned(),
                "c" => c.to_owned(),
                "n" => new.to_owned(),
                "y" => ty.to_owned(),
                "k" => format!("{}_k{number}", table.name),
                "i" => format!("i{number}"),
                "w" => view.to_owned(),
                "W" => format!("{} {view}", kind(view)),
                "v" => value(),
                _ => Vec::from_iter(table.columns.iter().map(|_| value())).join(", "),
            };
            sql += rest;
        }
        sql
    }

    /// The query that `SHOW CREATE` gives for a view must have the view's rows.
    fn check_definition(&mut self) -> Result<()> {
        let view = VIEWS.choose(&mut self.random).expect("there are views");
        if self.postgres.row(&format!("SELECT to_regclass('{view}')")) == "NULL" {
            return Ok(());
        }
        let shown = self.freshet.row(&format!("SHOW CREATE {} {view}", kind(view)));
        let (_, query) = shown.split_once(" AS ").expect("a view has a query");
        self.compare(query, &format!("SELECT * FROM {view}"))
    }

    fn both(&mut self, sql: &str) -> Result<()> {
        self.compare(sql, &sql.replace("MATERIALIZED ", ""))
    }

    fn compare(&mut self, sql: &str, for_postgres: &str) -> Result<()> {
        let is_guarded = self.in_transaction && !sql.contains("mark");
        let attempt = |client: &mut Client, sql: &str| {
            if is_guarded {
                client.run("SAVEPOINT step");
            }
            let rows = client.try_rows(sql);
            if is_guarded {
                client.run(if rows.is_ok() { "RELEASE step" } else { "ROLLBACK TO step" });
            }
            let mut rows = rows?;
            rows.sort_unstable();
            Ok::<_, SqlError>(rows)
        };
        let actual = attempt(&mut self.freshet, sql);
        if actual.as_ref().is_err_and(|error| error.message.contains("because the plan of")) {
            return Ok(());
        }
        let expected = attempt(&mut self.postgres, for_postgres);
        match (&actual, &expected) {
            (Ok(rows), Ok(wanted)) if rows == wanted => {
                self.rows_compared += rows.len();
                self.alterations += usize::from(sql.starts_with("ALTER"));
                self.history.push(format!("{sql};"));
            }
            (Err(error), Err(wanted)) if agree(error, wanted) => {}
            _ => bail!("{}\n{sql}\ngave {actual:?}\nnot {expected:?}", self.history.join("\n")),
        }
        Ok(())
    }
}

/// Of several faults, either may be reported: two in the rows, a taken name and any other, or two
/// actions that a generated column allows neither of.
fn agree(error: &SqlError, wanted: &SqlError) -> bool {
    let states = [&*error.state, &*wanted.state];
    let all_in = |classes: [&str; 2]| {
        states.iter().all(|it| classes.iter().any(|class| it.starts_with(class)))
    };
    let is_taken = states.iter().any(|state| ["42710", "42P07"].contains(state));
    let is_generated = [error, wanted].iter().all(|it| it.message.contains("generated column"));
    // PostgreSQL looks at the arbiters only when a row has passed its other checks.
    let is_arbiter = error.message.starts_with("ON CONFLICT") && all_in(["55", "23"]);
    error.state == wanted.state
        || is_generated
        || is_arbiter
        || all_in(["22", "23"])
        || (is_taken && all_in(["42", "55"]))
}

fn kind(view: &str) -> &'static str {
    if view.starts_with('m') { "MATERIALIZED VIEW" } else { "VIEW" }
}
