//! Random tables of the columns `a`, `b`, `c` and `g`, and random writes to them.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub const TABLES: usize = 4;
/// Written values are below this, so that they often meet. An update may add it to them, once.
const VALUES: u32 = 4;

const COLUMNS: &[&str] = &["a", "b", "c"];
const ACTIONS: &[&str] =
    &["NO ACTION", "RESTRICT", "CASCADE", "CASCADE", "SET NULL", "SET DEFAULT"];
const TIMINGS: &[&str] = &["", "", "DEFERRABLE", "INITIALLY DEFERRED"];

pub struct Schema {
    pub statements: Vec<String>,
    /// Of each table, the columns of a key that is never deferred.
    keys: Vec<&'static str>,
}

fn pick<'a>(random: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(random).expect("there are choices")
}

fn value(random: &mut StdRng) -> String {
    match random.random_range(0..12) {
        0 => "NULL".to_owned(),
        1 => "DEFAULT".to_owned(),
        _ => random.random_range(0..VALUES).to_string(),
    }
}

fn rows(random: &mut StdRng) -> String {
    let count = if random.random_ratio(2, 3) { 1 } else { random.random_range(2..4) };
    let rows = (0..count).map(|_| format!("({})", [(); 3].map(|()| value(random)).join(", ")));
    rows.collect::<Vec<_>>().join(", ")
}

impl Schema {
    pub fn new(random: &mut StdRng) -> Schema {
        let mut schema = Schema { statements: Vec::new(), keys: Vec::new() };
        (0..TABLES).for_each(|table| schema.add_table(table, random));
        schema
    }

    fn add_table(&mut self, table: usize, random: &mut StdRng) {
        let key = pick(random, &["a", "a, b", "b, a"]);
        self.keys.push(key);
        let kind =
            pick(random, &["PRIMARY KEY", "PRIMARY KEY", "UNIQUE", "UNIQUE NULLS NOT DISTINCT"]);
        let mut parts = vec![
            "a int DEFAULT 0, b bigint DEFAULT 1, c smallint".to_owned(),
            "g int GENERATED ALWAYS AS (a * 10 + c) STORED".to_owned(),
            format!("{kind} ({key})"),
        ];
        match random.random_range(0..8) {
            0 => parts.push(format!("UNIQUE (b, c) {}", pick(random, TIMINGS))),
            1 => parts.push(format!("UNIQUE (g) {}", pick(random, TIMINGS))),
            2 => parts.push("CHECK (g <> 11 AND b + c <> 6)".to_owned()),
            _ => {}
        }
        // With one parent at most, no row is reached along two paths.
        if table > 0 || random.random() {
            let parent = random.random_range(table.saturating_sub(2)..=table);
            let referenced = self.keys[parent];
            let columns = match (referenced, parent == table) {
                ("a", true) => "c",
                ("a", false) => pick(random, COLUMNS),
                (_, true) => referenced.strip_prefix("a").map_or("c, a", |_| "a, c"),
                (_, false) => pick(random, &["a, b", "b, c", "c, a"]),
            };
            parts.push(format!(
                "FOREIGN KEY ({columns}) REFERENCES t{parent} ({referenced}) {} \
                 ON DELETE {} ON UPDATE {} {}",
                pick(random, &["", "", "MATCH FULL"]),
                pick(random, ACTIONS),
                pick(random, ACTIONS),
                pick(random, TIMINGS),
            ));
        }
        self.statements.push(format!("CREATE TABLE t{table} ({})", parts.join(", ")));
        self.statements.extend(match random.random_range(0..6) {
            0 => Some(format!("CREATE UNIQUE INDEX ON t{table} ((c + 1)) WHERE b = 2")),
            1 => Some(format!("CREATE INDEX ON t{table} (c)")),
            _ => None,
        });
    }

    pub fn write(&self, random: &mut StdRng) -> String {
        let [table, other] = [(); 2].map(|()| random.random_range(0..TABLES));
        let key = self.keys[table];
        let [x, y, z] = [(); 3].map(|()| pick(random, COLUMNS));
        let (rows, value) = (rows(random), value(random));
        let filter = format!("t.{y} % {VALUES} = {}", random.random_range(0..VALUES));
        let target = format!("t{table} AS t");
        let insert = format!("INSERT INTO {target} (a, b, c)");
        let write = match random.random_range(0..100) {
            0..36 => format!("{insert} VALUES {rows}"),
            36..44 => format!("{insert} VALUES {rows} ON CONFLICT ({key}) DO NOTHING"),
            44..54 => format!(
                "{insert} VALUES {rows} ON CONFLICT ({key}) \
                 DO UPDATE SET {x} = excluded.{z} WHERE t.{y} IS DISTINCT FROM 2"
            ),
            54..60 => format!(
                "{insert} SELECT {x}, {y}, {z} FROM t{other} ORDER BY 1, 2, 3 \
                 ON CONFLICT ({key}) DO NOTHING"
            ),
            60..74 => format!("UPDATE {target} SET {x} = {value} WHERE {filter}"),
            74..79 => format!("UPDATE {target} SET {x} = {x} + {VALUES} WHERE {x} < {VALUES}"),
            79..86 => format!("UPDATE {target} SET {x} = {x} % {VALUES}"),
            86..90 => format!(
                "UPDATE {target} SET {x} = {value} FROM t{other} o WHERE o.{z} = t.{z} AND {filter}"
            ),
            90..95 => format!("DELETE FROM {target} WHERE {filter}"),
            95..97 => format!("DELETE FROM {target} USING t{other} o WHERE o.{x} = t.{z} + 1"),
            _ => format!(
                "WITH gone AS (DELETE FROM t{other} t WHERE {filter} RETURNING *) \
                 {insert} SELECT a, b, c FROM gone ORDER BY 1, 2, 3"
            ),
        };
        format!("{write} RETURNING t.*")
    }
}
