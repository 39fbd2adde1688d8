//! A table `t`, a materialized view `m` of it, their indexes, and statements over them. Each query orders
//! its rows fully.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

const HISTORY: &str = "WITH (RETAIN HISTORY FOR '1 hour')";
const COLUMNS: &str = "id, g, a, s, n, f, d, tags, doc";

/// What can be a part of a key, with values for it.
const PARTS: &[(&str, &[&str])] = &[
    ("id", &["0", "7", "40", "150", "151", "299", "1000", "5000000000", "20.5"]),
    ("g", &["0", "1", "2", "3", "4"]),
    ("a", &["-3", "0", "1", "2", "7", "11", "2.5"]),
    ("s", &["''", "'a'", "'ab'", "'ab%'", "'abc'", "'B'", "'b'", "'é'"]),
    ("n", &["-1.5", "0", "1", "1.00", "2.25", "100", "'NaN'"]),
    ("f", &["'-Infinity'", "-1", "'-0'", "0", "0.5", "'NaN'"]),
    (
        "d",
        &[
            "'2024-01-01'",
            "'2024-01-03'",
            "'2024-02-01'",
            "'infinity'",
            "timestamp '2024-01-03 12:00'",
        ],
    ),
    ("(a + 1)", &["0", "1", "3", "8"]),
    ("lower(s)", &["'a'", "'ab'", "'b'"]),
];
const CONTAINMENTS: &[&str] = &[
    "tags @> '{1}'",
    "tags @> '{1,2}'",
    "tags @> '{}'",
    "tags && '{0,3}'",
    "tags <@ '{1,2}'",
    "'{2}' <@ tags",
    r#"doc @> '{"k": 1}'"#,
    r#"doc @> '{"k": 1.0, "l": [2]}'"#,
    r#"doc @> '{"o": {"p": "x"}}'"#,
    r#"doc @> '{"l": []}'"#,
    r#"doc @> '"x"'"#,
    r#"doc @> '[1]'"#,
    "doc @> '{}'",
    "doc ? 'l'",
    "doc ? 'x'",
    "doc ?| '{o,x}'",
    "doc ?& '{k,l}'",
];
/// The values of the row with the number `i`.
const ROW: &str = r#"i, i % 4, nullif(i * 7 % 13 - 3, 5), (ARRAY['', 'a', 'ab', 'abc', 'abd', 'ab%', 'B', 'b', 'é', NULL])[1 + i * 3 % 10],
    (ARRAY[-1.5, 0, 1, 1.0, 2.25, 'NaN', NULL])[1 + i % 7], (ARRAY[-1, 0, '-0', 0.5, 'NaN', NULL]::float8[])[1 + i / 2 % 6],
    date '2024-01-01' + nullif(i % 37, 9), (ARRAY['{}', '{1}', '{1,2}', '{2,3,3}', '{NULL,1}', NULL])[1 + i / 3 % 6]::int[],
    (ARRAY['{"k": 1}', '{"k": 1.00, "l": [1, 2]}', '{"o": {"p": "x"}}', '["x", 1]', '"x"', '{}', NULL])[1 + i / 5 % 7]::jsonb"#;

pub struct Generator {
    pub rng: StdRng,
    /// The parts of each index so far, by their place in `PARTS`, each with its direction.
    keys: Vec<Vec<(usize, &'static str)>>,
    /// Those of partial indexes.
    predicates: Vec<String>,
    next_row: usize,
    names: usize,
}

impl Generator {
    pub fn new(rng: StdRng) -> Generator {
        Generator { rng, keys: Vec::new(), predicates: Vec::new(), next_row: 0, names: 0 }
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        *items.choose(&mut self.rng).expect("there is a choice")
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    /// Each statement for Freshet, and for PostgreSQL.
    pub fn schema(&mut self) -> Vec<[String; 2]> {
        let (key, parts) = self.pick(&[
            (", PRIMARY KEY (id)", &[0][..]),
            (", PRIMARY KEY (g, id)", &[1, 0]),
            (", UNIQUE (id, g)", &[0, 1]),
            ("", &[0]),
        ]);
        self.keys.push(parts.iter().map(|part| (*part, "")).collect());
        let columns =
            "id bigint, g int, a int, s text, n numeric, f float8, d date, tags int[], doc jsonb";
        let is_partitioned = !key.ends_with("(id)") && self.chance(0.5);
        let partitioning = if is_partitioned { "PARTITION BY LIST (g)" } else { "" };
        let mut tables = vec![format!("CREATE TABLE t ({columns}{key}) {partitioning}")];
        if is_partitioned {
            tables.push("CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0, 3)".to_owned());
            tables.push("CREATE TABLE t1 PARTITION OF t DEFAULT".to_owned());
        }
        let mut schema =
            Vec::from_iter(tables.into_iter().map(|sql| [format!("{sql} {HISTORY}"), sql]));
        let query = format!("SELECT {COLUMNS} FROM t WHERE id % 5 <> 0");
        schema.push([
            format!("CREATE MATERIALIZED VIEW m {HISTORY} AS {query}"),
            format!("CREATE VIEW m AS {query}"),
        ]);
        schema.extend([self.index(), self.index()]);
        let rows = self.insert(300);
        schema.extend([[rows.clone(), rows], self.index(), self.index(), self.index()]);
        schema
    }

    pub fn definition(&mut self) -> [String; 2] {
        self.names += 1;
        let sql = match self.rng.random_range(0..10) {
            0 => format!("ALTER TABLE t ADD extra{} int DEFAULT 1", self.names),
            1 => format!("DROP INDEX IF EXISTS i{}", self.rng.random_range(0..self.names)),
            2 => format!("TRUNCATE t; {}", self.insert(200)),
            _ => return self.index(),
        };
        [sql.clone(), sql]
    }

    /// PostgreSQL's answers do not depend on an index, so it gets none.
    fn index(&mut self) -> [String; 2] {
        self.names += 1;
        let relation = self.pick(&["t", "t", "m"]);
        let start = format!("CREATE INDEX i{} ON {relation}", self.names);
        if self.chance(0.2) {
            let key = self.pick(&["tags", "doc", "doc jsonb_path_ops", "tags, doc"]);
            return [format!("{start} USING gin ({key})"), String::new()];
        }
        let mut parts = Vec::from_iter(0..PARTS.len());
        parts.shuffle(&mut self.rng);
        parts.truncate(self.pick(&[1, 1, 2, 2, 3]));
        let key = Vec::from_iter(parts.into_iter().map(|part| (part, self.direction())));
        let include = self.pick(&["", "", " INCLUDE (a, s)"]);
        let mut sql = format!("{start} ({}){include}", spell(&key, false));
        if self.chance(0.25) {
            let predicate =
                self.pick(&["a > 0", "s IS NOT NULL", "g = 1", "a IN (1, 2, 7) AND g < 3"]);
            sql += &format!(" WHERE {predicate}");
            self.predicates.push(predicate.to_owned());
        }
        self.keys.push(key);
        [sql, String::new()]
    }

    fn direction(&mut self) -> &'static str {
        self.pick(&["", "", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"])
    }

    fn insert(&mut self, count: usize) -> String {
        self.next_row += count;
        let (first, last) = (self.next_row - count, self.next_row - 1);
        format!("INSERT INTO t ({COLUMNS}) SELECT {ROW} FROM generate_series({first}, {last}) i")
    }

    pub fn write(&mut self) -> String {
        let (key, count) = (self.key(), self.pick(&[1, 5, 30]));
        let change = self.pick(&[
            "a = a + 1",
            "s = s || 'b'",
            "n = 1.000",
            "g = (g + 1) % 4",
            "a = NULL, d = d + 1",
            "tags = tags || 2",
            "doc = '{\"k\": 1}'",
        ]);
        match self.rng.random_range(0..5) {
            0 | 1 => self.insert(count),
            2 => format!("DELETE FROM t WHERE {} AND id % 7 = {count} % 7", self.condition(&key)),
            _ => format!(
                "UPDATE t SET {change} WHERE {} AND id % 3 = {count} % 3",
                self.condition(&key)
            ),
        }
    }

    fn key(&mut self) -> Vec<(usize, &'static str)> {
        self.keys.choose(&mut self.rng).expect("there is a key").clone()
    }

    fn value(&mut self, part: usize) -> &'static str {
        if self.chance(0.03) { "NULL" } else { self.pick(PARTS[part].1) }
    }

    fn test(&mut self, part: usize, is_last: bool) -> String {
        let (name, a, b) = (PARTS[part].0, self.value(part), self.value(part));
        let comparison = self.pick(&["<", "<=", ">", ">=", "<>"]);
        match self.rng.random_range(0..if is_last { 16 } else { 6 }) {
            0..=2 => format!("{name} = {a}"),
            3 => format!("{name} IN ({a}, {b})"),
            4 => format!("{name} IS NULL"),
            5 => format!("({name} = {a} OR {name} IS NULL)"),
            6 => format!("{name} BETWEEN SYMMETRIC {a} AND {b}"),
            7 => format!("{name} > {a} AND {name} <= {b}"),
            8 => format!("{name} IS NOT NULL"),
            9 => format!("({name} < {a} OR {name} >= {b})"),
            10 => format!("{a} {comparison} {name}"),
            11..=13 if name.contains('s') => {
                format!(
                    "{name} {}",
                    self.pick(&[
                        "LIKE 'ab%'",
                        "LIKE 'a_'",
                        r"LIKE 'ab\%%'",
                        "LIKE 'é%'",
                        "LIKE 'b'",
                        "~ '^ab'",
                        "NOT LIKE 'a%'"
                    ])
                )
            }
            _ => format!("{name} {comparison} {a}"),
        }
    }

    fn condition(&mut self, key: &[(usize, &str)]) -> String {
        let length = self.rng.random_range(0..=key.len());
        let mut terms =
            Vec::from_iter((0..length).map(|at| self.test(key[at].0, at + 1 == length)));
        if let ([(first, _), (second, _), ..], true) = (key, self.chance(0.2)) {
            let (a, b, comparison) =
                (self.value(*first), self.value(*second), self.pick(&["<", "<=", ">", ">=", "="]));
            terms = vec![format!(
                "({}, {}) {comparison} ({a}, {b})",
                PARTS[*first].0, PARTS[*second].0
            )];
        }
        if self.chance(0.15) {
            terms = vec![self.pick(CONTAINMENTS).to_owned()];
        }
        if self.chance(0.3) {
            terms.extend(self.predicates.choose(&mut self.rng).cloned());
        }
        let (other, has_other) = (self.key()[0].0, self.chance(0.3));
        let condition = if terms.is_empty() { "true".to_owned() } else { terms.join(" AND ") };
        match has_other {
            true => {
                format!("({condition} {} {})", self.pick(&["AND", "OR"]), self.test(other, true))
            }
            false => condition,
        }
    }

    pub fn query(&mut self) -> String {
        let (key, relation, is_reversed) =
            (self.key(), self.pick(&["t", "t", "m"]), self.chance(0.5));
        let condition = self.condition(&key);
        let order = format!(
            "{}, id{}",
            spell(&key[self.rng.random_range(0..key.len())..], is_reversed),
            self.pick(&["", " DESC"])
        );
        let (part, limit) =
            (PARTS[self.pick(&key).0].0, self.pick(&["1", "3", "10", "5 OFFSET 4"]));
        let (first, comparison) = (PARTS[key[0].0].0, self.pick(&["=", "=", "=", "<", ">="]));
        let outer = format!("(SELECT id AS o, {first} AS v FROM t WHERE id % 41 = 3) x");
        let linked =
            format!("{first} {comparison} v AND {}", self.pick(&["true", "true", &condition]));
        match self.rng.random_range(0..14) {
            0 | 1 => format!("SELECT {COLUMNS} FROM {relation} WHERE {condition} ORDER BY id"),
            2 | 3 => format!(
                "SELECT {COLUMNS} FROM {relation} WHERE {condition} ORDER BY {order} LIMIT {limit}"
            ),
            4 | 5 => format!(
                "SELECT id, {part} FROM {relation} WHERE {condition} ORDER BY {order} LIMIT {limit}"
            ),
            6 => {
                format!("SELECT count(*), sum(id), count({part}) FROM {relation} WHERE {condition}")
            }
            // Equal values of these two have several spellings.
            7 if part == "n" || part == "f" => format!(
                "SELECT min({part}) < 0.7, max({part}) > 0.7 FROM {relation} WHERE {condition}"
            ),
            7 => format!("SELECT min({part}), max({part}) FROM {relation} WHERE {condition}"),
            8 => format!(
                "SELECT o, (SELECT id FROM {relation} WHERE {linked} ORDER BY {order} LIMIT 1) FROM {outer} ORDER BY o"
            ),
            9 => format!(
                "SELECT o, id FROM {outer}, LATERAL (SELECT id FROM {relation} WHERE {linked} ORDER BY {order} LIMIT {limit}) y ORDER BY o, id"
            ),
            10 => format!(
                "SELECT o FROM {outer} WHERE {}EXISTS (SELECT FROM {relation} WHERE {linked} AND id <> o) ORDER BY o",
                self.pick(&["", "NOT "])
            ),
            11 => format!(
                "SELECT o, count(id), sum(id) FROM {outer} {} JOIN {relation} ON {linked} GROUP BY o ORDER BY o",
                self.pick(&["", "LEFT"])
            ),
            12 => format!(
                "SELECT count(*), sum(id * o) FROM {outer} JOIN {relation} ON {first} = v OR id = o + 1"
            ),
            _ => format!(
                "SELECT count(*), sum(x.id - y.id) FROM (SELECT id, {first} AS v FROM t WHERE {condition}) x {} JOIN (SELECT id, {first} AS v FROM {relation}) y ON x.v = y.v AND x.id < y.id + 9",
                self.pick(&["", "LEFT", "RIGHT", "FULL"])
            ),
        }
    }
}

fn spell(key: &[(usize, &str)], is_reversed: bool) -> String {
    let opposites = [["", " DESC"], [" NULLS FIRST", " DESC NULLS LAST"]];
    let part = |(part, direction): &(usize, &str)| {
        let pair =
            opposites.iter().find(|pair| pair.contains(direction)).expect("it is a direction");
        format!("{}{}", PARTS[*part].0, pair[usize::from((pair[1] == *direction) != is_reversed)])
    };
    Vec::from_iter(key.iter().map(part)).join(", ")
}
