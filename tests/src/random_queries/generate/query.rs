//! Queries whose columns have given types.

use rand::Rng;
use rand::seq::SliceRandom;

use super::{Generator, Relation, Scope};
use crate::random_queries::tree::{Meaning, Role, Tree};
use crate::random_queries::types::{Type, column_names};

impl Generator {
    pub(super) fn query(&mut self, types: &[Type], outer: &Scope) -> Tree {
        match self.rng.random_range(0..40) {
            0..=2 if self.fuel > 1 => self.with_cte(types, outer),
            3 | 4 if self.fuel > 1 => self.with_recursive(types, outer),
            5 | 6 => self.ranked(types, outer),
            7 | 8 => self.distinct_on(types, outer),
            9..=14 => self.ordered(types, outer),
            15 | 16 => self.ordered_by_hidden_key(types, outer),
            _ => self.orderable_query(types, outer),
        }
    }

    /// A query to which `ORDER BY` can be appended.
    pub(super) fn orderable_query(&mut self, types: &[Type], outer: &Scope) -> Tree {
        match self.rng.random_range(0..20) {
            0..=3 if self.fuel > 1 => self.set_operation(types, outer),
            4 if !outer.outer.is_empty() || self.chance(0.4) => self.values(types, outer),
            _ => self.select(types, outer),
        }
    }

    pub(super) fn select(&mut self, types: &[Type], outer: &Scope) -> Tree {
        let (source, mut scope) = self.source(outer);
        let (mut grouping, mut window) = (Tree::text(""), Tree::text(""));
        if self.chance(0.3) {
            (grouping, scope) = self.grouping(types, &scope);
        }
        let mut calls = Vec::new();
        if self.chance(0.18) {
            (calls, window) = self.windows(types, &scope);
            scope.local.extend(calls.iter().cloned());
        }
        let outputs = types.iter().enumerate().map(|(index, &ty)| {
            let output = match calls.get(index) {
                Some(call) if self.chance(0.6) => call.tree.clone(),
                _ if ty == Type::Int && self.chance(0.04) => {
                    let template = self.pick(&["generate_series(1, #i % 4)", "(unnest(#a) + 1)"]);
                    self.fill(ty, template, &scope, 0)
                }
                _ => self.output(ty, &scope),
            };
            let alias = self.maybe(0.2, |_| Tree::text(format!(" AS out{index}")));
            Tree::new(Role::Fixed, "$0$1", [output, alias])
        });
        let outputs = Tree::list(outputs.collect());
        let distinct = self.maybe(0.12, |this| {
            this.merges(types.iter().copied());
            Tree::text("DISTINCT ")
        });
        let parts = [distinct, outputs, source, grouping, window];
        Tree::new(Role::Query(types.to_vec()), "SELECT $0$1$2$3$4", parts)
    }

    fn output(&mut self, ty: Type, scope: &Scope) -> Tree {
        let depth = self.pick(&[1, 1, 2]);
        let column = self.column(ty, scope).filter(|_| self.chance(0.5));
        column.unwrap_or_else(|| self.expression(ty, scope, depth))
    }

    fn values(&mut self, types: &[Type], outer: &Scope) -> Tree {
        self.fuel -= 1;
        let rows = (0..self.rng.random_range(1..=3)).map(|_| {
            let row = types.iter().map(|ty| self.expression(*ty, outer, 0)).collect();
            Tree::new(Role::Fixed, "($0)", [Tree::list(row)])
        });
        Tree::new(Role::Query(types.to_vec()), "VALUES $0", [Tree::list(rows.collect())])
    }

    fn set_operation(&mut self, types: &[Type], outer: &Scope) -> Tree {
        let operators = [
            "UNION",
            "UNION ALL",
            "UNION ALL",
            "INTERSECT",
            "INTERSECT ALL",
            "EXCEPT",
            "EXCEPT ALL",
        ];
        let operator = self.pick(&operators);
        if operator != "UNION ALL" {
            self.merges(types.iter().copied());
        }
        let narrower = types.iter().map(|&ty| match ty {
            Type::BigInt | Type::Numeric if self.chance(0.2) => Type::Int,
            _ => ty,
        });
        let narrower: Vec<_> = narrower.collect();
        self.fuel -= 1;
        let left = self.query(types, outer);
        self.fuel += 1;
        let sides = [left, self.query(&narrower, outer)];
        Tree::new(Role::Query(types.to_vec()), format!("($0) {operator} ($1)"), sides)
    }

    /// The positions of all output columns in some order, so that only equal rows tie.
    fn sort_keys(&mut self, types: &[Type]) -> Vec<(usize, &'static str)> {
        self.merges(types.iter().copied());
        let mut keys: Vec<_> = (1..=types.len()).map(|at| (at, self.direction())).collect();
        keys.shuffle(&mut self.rng);
        keys
    }

    fn ordered(&mut self, types: &[Type], outer: &Scope) -> Tree {
        let (role, keys) = (Role::Query(types.to_vec()), self.sort_keys(types));
        let query = self.orderable_query(types, outer);
        if self.chance(0.2) {
            let (key, count) = (order_by(&keys[..1]), self.rng.random_range(1..=3));
            let template = format!("$0{key} FETCH FIRST {count} ROWS WITH TIES");
            return Tree::new(role, template, [query]);
        }
        let limit = self.maybe(0.8, |this| this.count(" LIMIT", outer));
        let offset = self.maybe(0.3, |this| this.count(" OFFSET", outer));
        Tree::new(role, format!("$0{}$1$2", order_by(&keys)), [query, limit, offset])
            .meaning(Meaning::Ordered)
    }

    fn count(&mut self, keyword: &str, outer: &Scope) -> Tree {
        match self.column(Type::Int, outer).filter(|_| self.chance(0.25)) {
            Some(column) => Tree::new(Role::Fixed, format!("{keyword} abs($0)"), [column]),
            None => Tree::text(format!("{keyword} {}", self.pick(&[0, 1, 1, 1, 2, 2, 3, 3, 5]))),
        }
    }

    fn distinct_on(&mut self, types: &[Type], outer: &Scope) -> Tree {
        self.with_hidden_key("DISTINCT ON ($0) ", types, outer)
    }

    fn ordered_by_hidden_key(&mut self, types: &[Type], outer: &Scope) -> Tree {
        let select = self.with_hidden_key("", types, outer).fixed();
        let parts = [select, self.count(" LIMIT", outer)];
        Tree::new(Role::Query(types.to_vec()), "$0$1", parts).meaning(Meaning::Ordered)
    }

    /// A `SELECT` that is ordered by `$0`, a column that it need not show, and then by its outputs.
    fn with_hidden_key(&mut self, quantifier: &str, types: &[Type], outer: &Scope) -> Tree {
        let (keys, (source, scope)) = (self.sort_keys(types), self.source(outer));
        let outputs = Tree::list(types.iter().map(|ty| self.output(*ty, &scope)).collect());
        let (hidden, keys) = (self.pick(&scope.local).tree, order_by(&keys));
        let template = format!("SELECT {quantifier}$1$2{}", keys.replacen("BY", "BY $0,", 1));
        Tree::new(Role::Query(types.to_vec()), template, [hidden, outputs, source])
    }

    fn with_cte(&mut self, types: &[Type], outer: &Scope) -> Tree {
        let (name, mut columns) = (self.name("cte"), self.types(1..=3));
        columns[0] = Type::Int;
        self.fuel -= 1;
        let value = self.query(&columns, outer);
        self.fuel += 1;
        let kind = self.pick(&["", "", "MATERIALIZED ", "NOT MATERIALIZED "]);
        let header = format!("WITH {name} ({}) AS {kind}($0)", column_names(columns.len()));
        self.with_body(header, vec![value], Relation::new(&name, &columns, 30), types, outer)
            .meaning(Meaning::Derived)
    }

    /// It ends, because either the rounds are counted or the distinct rows are few.
    fn with_recursive(&mut self, types: &[Type], outer: &Scope) -> Tree {
        let (name, table, alias) = (self.name("cte"), self.relation(), self.name("r"));
        let relation = Relation::new(&name, &[Type::Int; 2], 30);
        let base = self.query(&[Type::Int], outer);
        let (own, other) = (relation.columns_as(&name), table.columns_as(&alias));
        let on = self.link(&own[..1], &other, true);
        let scope = outer.with([own, other].concat());
        let next = self.expression(Type::Int, &scope, 1);
        let filter =
            self.maybe(0.3, |this| Tree::new(Role::Fixed, " AND $0", [this.predicate(&scope)]));
        let (union, round) = self.pick(&[("UNION", ""), ("UNION", " + 1"), ("UNION ALL", " + 1")]);
        let join = self.pick(&["JOIN", "JOIN", "LEFT JOIN"]);
        let header = format!(
            "WITH RECURSIVE {name} (c0, c1) AS (SELECT c0, 0 FROM ($0) AS base (c0) {union} \
             SELECT $1 % 5, {name}.c1{round} FROM {name} {join} {} AS {alias} ON $2 \
             WHERE {name}.c1 < 2$3)",
            table.name
        );
        self.with_body(header, vec![base, next, on, filter], relation, types, outer)
    }

    fn with_body(
        &mut self,
        header: String,
        mut parts: Vec<Tree>,
        relation: Relation,
        types: &[Type],
        outer: &Scope,
    ) -> Tree {
        self.relations.push(relation);
        let template = format!("{header} ${}", parts.len());
        parts.push(self.orderable_query(types, outer));
        self.relations.pop();
        Tree::new(Role::Query(types.to_vec()), template, parts)
    }
}

fn order_by(keys: &[(usize, &str)]) -> String {
    let keys: Vec<_> =
        keys.iter().map(|(position, direction)| format!("{position}{direction}")).collect();
    format!(" ORDER BY {}", keys.join(", "))
}
