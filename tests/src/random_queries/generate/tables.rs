//! Tables, their indexes, and writes to them.

use rand::Rng;

use super::{Generator, Relation, Scope};
use crate::random_queries::scenario::Transaction;
use crate::random_queries::types::{Type, quote};

pub struct Table {
    relation: Relation,
    /// How many leading columns are the primary key.
    key: usize,
    not_null: Vec<bool>,
}

impl Generator {
    pub(super) fn table(&mut self, index: usize, schema: &mut Vec<String>) -> Table {
        let name = format!("table{index}");
        let mut columns = vec![("k".to_owned(), Type::Int)];
        for ty in Type::ALL {
            let share = if matches!(ty, Type::Text | Type::Numeric) { 0.8 } else { 0.35 };
            if ty == Type::Int || self.chance(share) {
                columns.push((ty.letter().to_string(), ty));
            }
        }
        let key = self.pick(&[0, 0, 0, 1, 1, 2]);
        let not_null: Vec<_> = (0..columns.len()).map(|at| at < key || self.chance(0.15)).collect();
        let mut parts: Vec<_> = (columns.iter().zip(&not_null))
            .map(|((name, ty), not_null)| {
                format!("{name} {}{}", ty.name(), if *not_null { " NOT NULL" } else { "" })
            })
            .collect();
        if key > 0 {
            parts.push(format!("PRIMARY KEY ({})", ["k", "i"][..key].join(", ")));
        }
        schema.push(format!("CREATE TABLE {name} ({})", parts.join(", ")));
        for _ in 0..self.rng.random_range(0..=4) {
            let column = self.pick(&columns).0;
            let (first, second) = (self.direction(), self.direction());
            let key = self.pick(&["k", "i", "(i + 1)", &column, &column]);
            let rest = self
                .pick(&["", "", &format!(", k{second}"), &format!(", {column}{second}")])
                .to_owned();
            let form =
                self.pick(&["", "", "", " INCLUDE (i)", " WHERE i >= 1", " WHERE k IS NOT NULL"]);
            schema.push(format!("CREATE INDEX ON {name} ({key}{first}{rest}){form}"));
        }
        let relation = Relation { columns, ..Relation::new(&name, &[], 4) };
        self.relations.push(relation.clone());
        Table { relation, key, not_null }
    }

    pub(super) fn load(&mut self, tables: &[Table]) -> Transaction {
        let mut statements = Vec::new();
        for table in tables {
            for _ in 0..self.pick(&[0, 3, 5, 6, 6, 7, 8, 8]) {
                self.insert(table, &mut statements);
            }
        }
        Transaction { statements, commits: true }
    }

    pub(super) fn transaction(&mut self, tables: &[Table]) -> Transaction {
        let mut statements = Vec::new();
        for _ in 0..self.pick(&[1, 2, 4, 6, 8]) {
            let table = &tables[self.rng.random_range(0..tables.len())];
            let Relation { name, columns, .. } = &table.relation;
            let scope = Scope::default().with(table.relation.columns_as(name));
            let (int, value) = (self.pick(&["k", "i"]), Type::Int.value(&mut self.rng));
            let condition = if self.chance(0.7) {
                format!("{int} = {value}")
            } else {
                self.expression(Type::Bool, &scope, 1).to_string()
            };
            match self.rng.random_range(0..30) {
                0 => statements.push(format!("DELETE FROM {name}")),
                1..=5 => statements.push(format!("DELETE FROM {name} WHERE {condition}")),
                6..=11 if table.key < columns.len() => {
                    let column = self.rng.random_range(table.key..columns.len());
                    let (column, value) = (&columns[column].0, self.stored_value(table, column));
                    statements
                        .push(format!("UPDATE {name} SET {column} = {value} WHERE {condition}"));
                }
                12..=13 if table.key == 0 => statements
                    .push(format!("INSERT INTO {name} SELECT * FROM {name} WHERE {int} = {value}")),
                12..=13 => statements.push(format!("UPDATE {name} SET k = 5 WHERE k = {value}")),
                _ => self.insert(table, &mut statements),
            }
        }
        Transaction { statements, commits: self.chance(0.95) }
    }

    fn insert(&mut self, table: &Table, statements: &mut Vec<String>) {
        let Relation { name, columns, .. } = &table.relation;
        let values: Vec<_> = (0..columns.len()).map(|at| self.stored_value(table, at)).collect();
        if table.key > 0 {
            let key = (0..table.key).map(|at| format!("{} = {}", columns[at].0, values[at]));
            statements.push(format!(
                "DELETE FROM {name} WHERE {}",
                key.collect::<Vec<_>>().join(" AND ")
            ));
        }
        let copies = if table.key == 0 && self.chance(0.15) { 2 } else { 1 };
        let rows = vec![format!("({})", values.join(", ")); copies];
        statements.push(format!("INSERT INTO {name} VALUES {}", rows.join(", ")));
    }

    fn stored_value(&mut self, table: &Table, column: usize) -> String {
        let is_null = !table.not_null[column] && self.chance(0.2);
        quote((!is_null).then(|| table.relation.columns[column].1.value(&mut self.rng)))
    }
}
