//! Aggregates and grouping.

use rand::Rng;

use super::{Column, Generator, Scope};
use crate::random_queries::tree::{Role, Tree};
use crate::random_queries::types::Type;

/// Calls that do not depend on the order of their input. `@` is where `FILTER` and `OVER` go.
pub(super) fn unordered(ty: Type) -> &'static [&'static str] {
    match ty {
        Type::Int => &[
            "min(#i)@",
            "max(#i)@",
            "(count(*)@)::int",
            "(sum(#i)@ % 100)::int",
            "bit_or(#i)@",
            "bit_and(#i)@",
            "bit_xor(#i)@",
        ],
        Type::BigInt => &["count(*)@", "count(#X)@", "sum(#i)@", "max(#l)@"],
        Type::Numeric => &[
            "sum(#n)@",
            "sum(#n)@",
            "sum(#l)@",
            "min(#n)@",
            "max(#n)@",
            "avg(#i)@",
            "round(avg(#n)@, 3)",
            "stddev(#i)@",
            "var_pop(#i)@",
            "round(variance(#n)@, 3)",
            "round(stddev_pop(#n)@, 3)",
        ],
        Type::Float => &["sum(#f)@", "min(#f)@", "max(#f)@", "floor(avg(#f)@)"],
        Type::Text => &["min(#t)@", "max(#t)@"],
        Type::Bool => &["bool_and(#b)@", "bool_or(#b)@", "every(#b)@"],
        Type::Date => &["min(#d)@", "max(#d)@"],
        Type::Array => &["min(#a)@", "max(#a)@"],
        Type::Jsonb => &["to_jsonb(count(#X)@)"],
    }
}

/// Calls with `DISTINCT` or an order, which a window cannot have.
fn sorting(ty: Type) -> &'static [&'static str] {
    match ty {
        Type::Int => &[
            "mode() WITHIN GROUP (ORDER BY #i)@",
            "percentile_disc(0.5) WITHIN GROUP (ORDER BY #i DESC)@",
            "max(DISTINCT #i)@",
        ],
        Type::BigInt => &["count(DISTINCT #X)@", "sum(DISTINCT #i)@"],
        Type::Numeric => &["sum(DISTINCT #n)@", "avg(DISTINCT #i)@"],
        Type::Float => &["percentile_cont(0.25) WITHIN GROUP (ORDER BY #i)@"],
        Type::Text => &[
            "string_agg(#t, ',' ORDER BY $0)@",
            "string_agg(#t, '' ORDER BY #i DESC, $0)@",
            "string_agg(DISTINCT #t, ',' ORDER BY $0 DESC)@",
            "(json_agg(#i ORDER BY $0)@)::text",
            "(json_object_agg(COALESCE(#t, 'z'), #i ORDER BY $0, $1)@)::text",
        ],
        Type::Array => &[
            "array_agg(#i ORDER BY $0 NULLS FIRST)@",
            "array_agg(#i ORDER BY #X, $0)@",
            "array_agg(DISTINCT #i ORDER BY $0)@",
            "percentile_disc(ARRAY[0.25, 1]) WITHIN GROUP (ORDER BY #i)@",
        ],
        Type::Jsonb => &[
            "jsonb_agg(#t ORDER BY $0)@",
            "jsonb_object_agg(COALESCE(#t, 'z'), #i ORDER BY $1, $0)@",
        ],
        Type::Bool | Type::Date => &["mode() WITHIN GROUP (ORDER BY #T)@"],
    }
}

impl Generator {
    pub(super) fn aggregate(&mut self, ty: Type, scope: &Scope) -> Tree {
        let share = if matches!(ty, Type::Text | Type::Array | Type::Jsonb) { 0.7 } else { 0.25 };
        let templates = if self.chance(share) { sorting(ty) } else { unordered(ty) };
        let template = self.pick(templates);
        self.call(ty, template, scope, Tree::text(""))
    }

    /// An aggregate's call, perhaps with a `FILTER`, followed by `over`.
    pub(super) fn call(&mut self, ty: Type, template: &str, scope: &Scope, over: Tree) -> Tree {
        if ["min(#n", "max(#n", "DISTINCT #n"].iter().any(|merging| template.contains(merging)) {
            self.merges([Type::Numeric]);
        }
        // A call that reads only outer columns would belong to the outer query.
        let local = Scope { local: scope.local.clone(), outer: Vec::new() };
        let place = template.matches('#').count();
        let template = template.replace('@', &format!("${place}${}", place + 1));
        let mut call = self.fill_with(ty, &template, &local, |this, ty| {
            match this.column(ty, &local).filter(|_| this.chance(0.15)) {
                Some(column) => {
                    let other = this.expression(ty, scope, 1);
                    Tree::new(Role::Value(ty), "LEAST($0, $1)", [column, other])
                }
                None => {
                    let depth = this.pick(&[0, 1]);
                    this.expression(ty, &local, depth)
                }
            }
        });
        let local = local.with(local.local.iter().filter(|it| it.is_plain).cloned().collect());
        let filter = self.maybe(0.2, |this| {
            Tree::new(Role::Fixed, " FILTER (WHERE $0)", [this.predicate(&local)])
        });
        call.children.extend([filter, over]);
        call
    }

    /// `GROUP BY` and `HAVING`, and what the select list may read after them.
    pub(super) fn grouping(&mut self, types: &[Type], scope: &Scope) -> (Tree, Scope) {
        let has_sets = self.chance(0.25);
        let count = if has_sets { 2 } else { self.rng.random_range(0..=2) };
        let mut columns: Vec<_> = (0..count).map(|_| self.pick(&scope.local)).collect();
        // PostgreSQL 15 confuses grouping sets of expressions with the expressions' inputs.
        for key in columns.iter_mut().filter(|_| !has_sets) {
            if self.chance(0.2) {
                let template = if key.ty == Type::Int { "($0 % 2)" } else { "COALESCE($0, $1)" };
                let children = [key.tree.clone(), self.literal(key.ty)];
                *key = Column::computed(Tree::new(Role::Value(key.ty), template, children), key.ty);
            }
        }
        self.merges(columns.iter().map(|key| key.ty));
        let keys: Vec<_> = columns.iter().map(|key| key.tree.clone()).collect();
        let group_by = if has_sets {
            let grouping = Tree::new(Role::Value(Type::Int), "GROUPING($0, $1)", keys.clone());
            columns.push(Column::computed(grouping, Type::Int));
            let sets = self.pick(&[
                "ROLLUP ($0, $1)",
                "CUBE ($0, $1)",
                "$0, ROLLUP ($1)",
                "GROUPING SETS (($0), ($1), ())",
                "GROUPING SETS (($0, $1), ($1), ($1))",
            ]);
            Tree::new(Role::Fixed, format!(" GROUP BY {sets}"), keys)
        } else if keys.is_empty() {
            Tree::text("")
        } else {
            Tree::optional(" GROUP BY $0", [Tree::list(keys)])
        };
        for ty in types.iter().copied().chain([Type::Int]) {
            columns.push(Column::computed(self.aggregate(ty, scope), ty));
        }
        if let Some(column) = self.column(Type::Int, &Scope::default().with(scope.local.clone()))
            && self.chance(0.3)
        {
            // In a subquery too, this aggregate belongs to the query whose column it reads.
            let tree = Tree::new(Role::Value(Type::Int), "max($0)", [column]);
            columns.push(Column { tree, ty: Type::Int, is_plain: true });
        }
        let grouped = scope.with(columns);
        let having = self
            .maybe(0.25, |this| Tree::new(Role::Fixed, " HAVING $0", [this.predicate(&grouped)]));
        (Tree::new(Role::Fixed, "$0$1", [group_by, having]), grouped)
    }
}
