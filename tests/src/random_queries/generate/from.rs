//! `FROM` and `WHERE`.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::{Column, Generator, Relation, Scope};
use crate::random_queries::tree::{Meaning, Role, Tree};
use crate::random_queries::types::{Type, column_names};

struct Item {
    tree: Tree,
    columns: Vec<Column>,
}

impl Generator {
    /// ` FROM … WHERE …`, and the scope that it makes.
    pub(super) fn source(&mut self, outer: &Scope) -> (Tree, Scope) {
        let Item { tree: mut from, columns: mut local } = self.joins(outer);
        let mut terms = Vec::new();
        if self.fuel > 0 && self.chance(0.15) {
            let right = self.lateral_item(&outer.with(local.clone()));
            terms.push(self.link(&local, &right.columns, false));
            from = Tree::new(Role::From, "$0, $1", [from, right.tree]);
            local.extend(right.columns);
        }
        let scope = outer.with(local);
        if !scope.outer.is_empty() && self.chance(0.65) {
            terms.push(self.link(&scope.local, &scope.outer, false));
        }
        if self.chance(if terms.is_empty() { 0.35 } else { 0.2 }) {
            terms.push(self.predicate(&scope));
        }
        let condition = terms.into_iter().reduce(both);
        let filter = condition.map_or(Tree::text(""), |it| Tree::optional(" WHERE $0", [it]));
        (Tree::new(Role::Fixed, " FROM $0$1", [from, filter]), scope)
    }

    pub(super) fn relation(&mut self) -> Relation {
        let chosen = self.relations.choose_weighted(&mut self.rng, |relation| relation.weight);
        let relation = chosen.expect("there are tables").clone();
        self.fuel -= relation.cost;
        self.leeway.spelling |= relation.leeway.spelling;
        relation
    }

    fn joins(&mut self, outer: &Scope) -> Item {
        let mut left = self.item(outer);
        while self.fuel > 0 && self.chance(0.45) {
            let kind =
                self.pick(&["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
            let right = match kind {
                _ if self.fuel > 1 && self.chance(0.15) => self.joins(outer),
                "JOIN" | "LEFT JOIN" => self.lateral_item(&outer.with(left.columns.clone())),
                _ => self.item(outer),
            };
            let scope = outer.with([&left.columns[..], &right.columns].concat());
            // PostgreSQL has no full join without an equality.
            let is_full = kind == "FULL JOIN";
            let mut on = self.link(&left.columns, &right.columns, is_full);
            match self.rng.random_range(0..10) {
                0 if !is_full => on = self.predicate(&scope),
                1 if !is_full => on = Tree::value(Type::Bool, "true"),
                2 => on = both(on, self.link(&left.columns, &right.columns, false)),
                3 | 4 => on = both(on, self.predicate(&scope)),
                5 if !is_full => {
                    let arms = [on, self.link(&left.columns, &right.columns, false)];
                    on = Tree::new(Role::Value(Type::Bool), "($0 OR $1)", arms);
                }
                6 if let Some(band) = self.band(&left.columns, &right.columns) => {
                    on = if is_full || self.chance(0.4) { both(on, band) } else { band };
                }
                _ => {}
            }
            let tree = if kind == "JOIN" && self.chance(0.1) {
                Tree::new(Role::From, "($0 CROSS JOIN $1)", [left.tree, right.tree])
            } else {
                Tree::new(Role::From, format!("($0 {kind} $1 ON $2)"), [left.tree, right.tree, on])
            };
            left = Item { tree, columns: scope.local };
        }
        left
    }

    fn integer_among(&mut self, columns: &[Column]) -> Option<Tree> {
        let integers = Vec::from_iter(columns.iter().filter(|it| it.ty == Type::Int).cloned());
        (!integers.is_empty()).then(|| self.pick(&integers).tree)
    }

    fn band(&mut self, left: &[Column], right: &[Column]) -> Option<Tree> {
        let columns =
            [self.integer_among(left)?, self.integer_among(right)?, self.integer_among(right)?];
        let template = self.pick(&[
            "($0 BETWEEN $1 AND $2)",
            "($0 > $1 AND ($2 IS NULL OR $0 <= $2))",
            "($0 < $1 AND $2 >= $0)",
            "(abs($0::bigint - $1::bigint) < 2 AND $0 <> $2)",
        ]);
        Some(Tree::new(Role::Value(Type::Bool), template, columns))
    }

    /// The nearest values to one of the local columns of `scope`.
    fn as_of(&mut self, scope: &Scope) -> Option<Item> {
        let (relation, alias) = (self.relation(), self.name("r"));
        let own = relation.columns_as(&alias);
        let key = if self.chance(0.6) {
            self.link(&own, &scope.local, true)
        } else {
            Tree::value(Type::Bool, "true")
        };
        let parts = [self.integer_among(&own)?, key, self.integer_among(&scope.local)?];
        let (comparison, direction) = (self.pick(&["<", "<=", ">", ">="]), self.direction());
        let (name, limit) = (relation.name, self.pick(&[1, 1, 2]));
        let template = format!(
            "LATERAL (SELECT $0 FROM {name} AS {alias} WHERE $1 AND $0 {comparison} $2 ORDER BY 1 {direction} LIMIT {limit})"
        );
        Some(self.aliased(Tree::new(Role::Fixed, template, parts), &[Type::Int]))
    }

    /// An item that may read the local columns of `scope`.
    fn lateral_item(&mut self, scope: &Scope) -> Item {
        match self.rng.random_range(0..10) {
            0 | 1 => self.derived("LATERAL ", &scope.nested()),
            2 => self.function(&scope.nested()),
            3 if let Some(item) = self.as_of(scope) => item,
            _ => self.item(&scope.with(Vec::new())),
        }
    }

    fn item(&mut self, outer: &Scope) -> Item {
        match self.rng.random_range(0..30) {
            0..=8 if self.fuel > 0 => self.derived("", outer),
            9 | 10 if self.fuel > 1 => self.merged_join(),
            11 => self.function(outer),
            _ => {
                let (relation, alias) = (self.relation(), self.name("r"));
                let tree = Tree::new(Role::From, format!("{} AS {alias}", relation.name), []);
                Item { tree, columns: relation.columns_as(&alias) }
            }
        }
    }

    fn derived(&mut self, prefix: &str, outer: &Scope) -> Item {
        let mut types = self.types(1..=3);
        types[0] = Type::Int;
        let query = self.query(&types, outer);
        let derived = Tree::new(Role::Fixed, format!("{prefix}($0)"), [query]);
        self.aliased(derived.meaning(Meaning::Derived), &types)
    }

    fn function(&mut self, outer: &Scope) -> Item {
        use Type::{Int, Jsonb, Text};
        self.fuel -= 1;
        let (template, types) = self.pick(&[
            ("generate_series(0, #i % 4)", &[Int][..]),
            ("generate_series(#i % 4, 0, -2)", &[Int]),
            ("unnest(#a)", &[Int]),
            ("unnest(#a, ARRAY[#t, #t])", &[Int, Text]),
            ("ROWS FROM (generate_series(1, #i % 3), unnest(#a))", &[Int, Int]),
            ("jsonb_each(jsonb_build_object('a', #j, 'b', #i))", &[Text, Jsonb]),
        ]);
        let (mut call, mut types) = (self.fill(Int, template, outer, 0).fixed(), types.to_vec());
        if self.chance(0.3) {
            call = Tree::new(Role::Fixed, "$0 WITH ORDINALITY", [call]);
            types.push(Type::BigInt);
        }
        self.aliased(call, &types)
    }

    /// A join with `USING` or `NATURAL`, behind a `*`.
    fn merged_join(&mut self) -> Item {
        let (left, right) = (self.relation(), self.relation());
        let is_shared = |(name, _): &&(String, Type)| right.columns.iter().any(|it| it.0 == *name);
        let mut merged: Vec<_> = left.columns.iter().filter(is_shared).cloned().collect();
        let kind = self.pick(&["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
        let join = if merged.iter().all(|it| right.columns.contains(it)) && self.chance(0.3)
            || merged.is_empty()
        {
            format!("{} AS x NATURAL {kind} {} AS y", left.name, right.name)
        } else {
            merged.retain(|column| right.columns.contains(column));
            merged = vec![self.pick(&merged)];
            format!("{} AS x {kind} {} AS y USING ({})", left.name, right.name, merged[0].0)
        };
        let others = left.columns.iter().chain(&right.columns).filter(|it| !merged.contains(it));
        let types: Vec<_> = merged.iter().chain(others).map(|(_, ty)| *ty).collect();
        self.aliased(Tree::text(format!("(SELECT * FROM {join})")), &types)
    }

    fn aliased(&mut self, tree: Tree, types: &[Type]) -> Item {
        let alias = self.name("r");
        let template = format!("$0 AS {alias} ({})", column_names(types.len()));
        let columns = Relation::new(&alias, types, 0).columns_as(&alias);
        Item { tree: Tree::new(Role::From, template, [tree]), columns }
    }
}

fn both(left: Tree, right: Tree) -> Tree {
    Tree::new(Role::Value(Type::Bool), "($0 AND $1)", [left, right])
}
