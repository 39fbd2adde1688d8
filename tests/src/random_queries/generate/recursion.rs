//! `WITH MUTUALLY RECURSIVE` over pairs of small integers.

use rand::Rng;

use super::{Generator, Relation, Scope};
use crate::random_queries::tree::{Limit, Meaning, Role, Tree};
use crate::random_queries::types::Type;

const PAIR: [Type; 2] = [Type::Int; 2];
const TRIPLE: [Type; 3] = [Type::Int; 3];

/// Steps that keep a loop going for some rounds. `A` and `B` are bindings, `E` is a table.
const STEPS: &[&str] = &[
    "SELECT a.c0, e.i FROM A AS a JOIN E AS e ON a.c1 = e.k",
    "SELECT e.k, a.c1 FROM E AS e JOIN A AS a ON e.i = a.c0",
    "SELECT a.c0, b.c1 FROM A AS a JOIN B AS b ON a.c1 = b.c0",
    "SELECT a.c0, b.c1 FROM A AS a JOIN B AS b ON a.c1 = b.c0 AND a.c0 < b.c1",
    "SELECT a.c1, a.c0 FROM A AS a",
    "SELECT a.c0, a.c1 + 1 FROM A AS a WHERE a.c1 < 4",
    "SELECT e.i, e.k FROM E AS e WHERE e.k IN (SELECT c0 FROM A)",
    "SELECT a.c1, a.c0 FROM A AS a WHERE EXISTS (SELECT FROM B AS b WHERE b.c0 = a.c1 AND b.c1 <> a.c0)",
    "SELECT e.k, e.i FROM E AS e WHERE NOT EXISTS (SELECT FROM A AS a WHERE a.c0 = e.i)",
    "SELECT a.c1, b.c1 FROM A AS a LEFT JOIN B AS b ON a.c1 = b.c0",
    "SELECT a.c1, e.i FROM A AS a LEFT JOIN E AS e ON a.c1 = e.k",
    "SELECT e.i, min(a.c1) + 1 FROM A AS a JOIN E AS e ON a.c0 = e.k WHERE a.c1 < 5 GROUP BY e.i",
    "SELECT c0, (count(*) % 4)::int FROM A GROUP BY c0",
    "SELECT a.c0, g FROM A AS a, generate_series(a.c1 % 5, 2) AS g",
];

impl Generator {
    pub(super) fn program(&mut self) -> Tree {
        if self.chance(0.85) {
            return self.block(&TRIPLE, &Scope::default(), 0);
        }
        let alias = self.name("lateral");
        let outer = Scope {
            local: Vec::new(),
            outer: Relation::new(&alias, &PAIR[..1], 0).columns_as(&alias),
        };
        let left = format!(
            "SELECT i FROM table{} ORDER BY 1 DESC LIMIT 3",
            self.rng.random_range(0..super::TABLES)
        );
        let parts = [Tree::text(left), self.block(&PAIR, &outer, 1)];
        let template = format!("SELECT * FROM ($0) AS {alias} (c0), LATERAL ($1) AS block");
        Tree::new(Role::Query(TRIPLE.to_vec()), template, parts)
            .meaning(Meaning::Lateral(format!("{alias}.c0")))
    }

    /// The outermost block gives triples: all rows of each binding, behind its number.
    fn block(&mut self, types: &[Type], outer: &Scope, depth: u32) -> Tree {
        let names: Vec<_> = (0..self.pick(&[1, 1, 2, 2, 3])).map(|_| self.name("loop")).collect();
        let rounds = self.rng.random_range(1..=5);
        let (limit, clause) = match self.rng.random_range(0..10) {
            0..=3 => {
                (Some(Limit::ReturnAt(rounds)), format!("(RETURN AT RECURSION LIMIT {rounds}) "))
            }
            // Only here is the error certain, because the result needs every binding.
            4 if depth == 0 => {
                (Some(Limit::ErrorAt(rounds)), format!("(ERROR AT RECURSION LIMIT {rounds}) "))
            }
            _ => (None, String::new()),
        };
        let visible = self.relations.len();
        self.relations.extend(names.iter().map(|name| Relation::new(name, &PAIR, 20)));
        let mut parts: Vec<_> =
            names.iter().map(|_| self.binding(limit.is_some(), outer, depth)).collect();
        parts.push(if depth == 0 {
            let reads =
                names.iter().enumerate().map(|(at, name)| format!("SELECT {at}, * FROM {name}"));
            Tree::text(reads.collect::<Vec<_>>().join(" UNION ALL "))
        } else if self.chance(0.5) {
            Tree::text(format!("SELECT * FROM {}", self.pick(&names)))
        } else {
            self.fuel = 2;
            self.select(types, outer)
        });
        self.relations.truncate(visible);
        let bindings = names
            .iter()
            .enumerate()
            .map(|(at, name)| format!("{name} (c0 int, c1 int) AS (${at})"));
        let bindings = bindings.collect::<Vec<_>>().join(", ");
        let template = format!("WITH MUTUALLY RECURSIVE {clause}{bindings} ${}", names.len());
        let bindings = names.into_iter().map(|name| (name, PAIR.to_vec())).collect();
        Tree::new(Role::Query(types.to_vec()), template, parts)
            .meaning(Meaning::Loop { bindings, limit })
    }

    fn binding(&mut self, is_limited: bool, outer: &Scope, depth: u32) -> Tree {
        let role = Role::Query(PAIR.to_vec());
        if depth < 2 && self.chance(0.12) {
            return self.block(&PAIR, outer, depth + 1);
        }
        let start = self.column(Type::Int, outer).map_or("k".to_owned(), |it| it.to_string());
        let base = self.pick(&[
            format!("SELECT {start}, i FROM E"),
            format!("SELECT k, i FROM E WHERE i <= {start}"),
            format!("SELECT {start}, 0 FROM E WHERE i = 1"),
        ]);
        let mut value = Tree::new(role.clone(), self.name_relations(&base), []);
        for _ in 0..self.pick(&[1, 1, 2]) {
            let operators: &[&str] = match self.rng.random_range(0..10) {
                0 => &["EXCEPT", "EXCEPT ALL", "INTERSECT ALL"],
                1..=4 if is_limited => &["UNION ALL"],
                _ => &["UNION"],
            };
            let template = format!("($0) {} ($1)", self.pick(operators));
            value = Tree::new(role.clone(), template, [value, self.step(outer)]);
        }
        let template = match self.rng.random_range(0..12) {
            0 => "SELECT c0, min(c1) FROM ($0) AS value (c0, c1) GROUP BY c0",
            1 => "SELECT * FROM ($0) AS value ORDER BY 2 DESC, 1 LIMIT 6",
            _ => return value,
        };
        Tree::new(role, template, [value])
    }

    fn step(&mut self, outer: &Scope) -> Tree {
        let role = Role::Query(PAIR.to_vec());
        if self.chance(0.6) {
            let step = self.pick(STEPS);
            return Tree::new(role, self.name_relations(step), []);
        }
        self.fuel = self.rng.random_range(1..=3);
        Tree::new(
            role,
            "SELECT c0 % 5, c1 % 5 FROM ($0) AS step (c0, c1)",
            [self.query(&PAIR, outer)],
        )
    }

    fn name_relations(&mut self, sql: &str) -> String {
        let words = sql.split_inclusive([' ', ')']).map(|word| {
            let (name, rest) = word.split_at(word.trim_end_matches([' ', ')']).len());
            let prefix = match name {
                "A" | "B" => "loop",
                "E" => "table",
                _ => return word.to_owned(),
            };
            let names = self.relations.iter().map(|relation| relation.name.clone());
            let names: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
            self.pick(&names) + rest
        });
        words.collect()
    }
}
