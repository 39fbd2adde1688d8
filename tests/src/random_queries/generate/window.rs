//! Window functions.
//!
//! Calls that depend on the order among peers all use the window `w`, which orders by every column,
//! so that peers are equal rows.

use rand::Rng;

use super::aggregate::unordered;
use super::{Column, Generator, Scope};
use crate::random_queries::tree::{Role, Tree};
use crate::random_queries::types::Type;

impl Generator {
    /// A call for each type, and the `WINDOW` clause that they need.
    pub(super) fn windows(&mut self, types: &[Type], scope: &Scope) -> (Vec<Column>, Tree) {
        let is_total = self.chance(0.55);
        let clause = match is_total {
            true => Tree::optional(" WINDOW w AS ($0)", [self.total_order(scope)]),
            false => Tree::text(""),
        };
        let calls = types.iter().map(|&ty| {
            let call = match is_total && self.chance(0.8) {
                true => self.positional_call(ty, scope),
                false => self.peer_call(ty, scope),
            };
            Column::computed(call, ty)
        });
        (calls.collect(), clause)
    }

    /// The first rows of each partition, by a filter on their rank.
    pub(super) fn ranked(&mut self, types: &[Type], outer: &Scope) -> Tree {
        let (source, scope) = self.source(outer);
        let rank = match self.pick(&["row_number", "row_number", "rank", "dense_rank"]) {
            "row_number" => {
                Tree::new(Role::Fixed, "row_number() OVER ($0)", [self.total_order(&scope)])
            }
            name => {
                Tree::new(Role::Fixed, format!("{name}() OVER ($0)"), [self.peer_order(&scope)])
            }
        };
        let (mut inner, mut outputs) = (Vec::new(), Vec::new());
        for (index, ty) in types.iter().enumerate() {
            inner.push(Tree::new(
                Role::Fixed,
                format!("$0 AS c{index}"),
                [self.expression(*ty, &scope, 0)],
            ));
            let shows_rank = *ty == Type::BigInt && self.chance(0.7);
            outputs.push(if shows_rank { "place".to_owned() } else { format!("c{index}") });
        }
        let (outputs, alias) = (outputs.join(", "), self.name("r"));
        let test = self.pick(&["= 1", "<= 2", "< 3", "= 2", "BETWEEN 2 AND 3", "> 1", "<= 0"]);
        let template = format!(
            "SELECT {outputs} FROM (SELECT $0, $1 AS place$2) AS {alias} WHERE place {test}"
        );
        Tree::new(Role::Query(types.to_vec()), template, [Tree::list(inner), rank, source])
    }

    fn partition(&mut self, scope: &Scope) -> Tree {
        self.maybe(0.6, |this| {
            let keys = (0..this.rng.random_range(1..=2)).map(|_| this.pick(&scope.local).tree);
            Tree::new(Role::Fixed, "PARTITION BY $0 ", [Tree::list(keys.collect())])
        })
    }

    fn total_order(&mut self, scope: &Scope) -> Tree {
        self.merges(scope.local.iter().map(|column| column.ty));
        let first = self.rng.random_range(0..scope.local.len());
        let columns = scope.local[first..].iter().chain(&scope.local[..first]);
        // As text, which shrinking leaves alone.
        let keys: Vec<_> = columns.map(|it| format!("{}{}", it.tree, self.direction())).collect();
        Tree::new(Role::Fixed, format!("$0ORDER BY {}", keys.join(", ")), [self.partition(scope)])
    }

    fn peer_order(&mut self, scope: &Scope) -> Tree {
        let template = format!("$0ORDER BY $1{}", self.direction());
        Tree::new(Role::Fixed, template, [self.partition(scope), self.pick(&scope.local).tree])
    }

    fn positional_call(&mut self, ty: Type, scope: &Scope) -> Tree {
        let over =
            Tree::new(Role::Fixed, " OVER (w$0)", [self.frame(&["ROWS", "ROWS", "GROUPS"], "")]);
        let template = match ty {
            Type::BigInt if self.chance(0.5) => "row_number()",
            Type::Int if self.chance(0.2) => self.pick(&["ntile(3)", "ntile(2)"]),
            _ if self.chance(0.4) => {
                let template = match ty {
                    Type::Array => "array_agg(#i)@",
                    Type::Text => "string_agg(#t, ',')@",
                    Type::Jsonb => "jsonb_agg(#i)@",
                    _ => self.pick(unordered(ty)),
                };
                return self.call(ty, template, scope, over);
            }
            _ => self.pick(&[
                "lag(#T)",
                "lead(#T)",
                "lag(#T, 2, #T)",
                "lead(#T, #i)",
                "first_value(#T)",
                "last_value(#T)",
                "nth_value(#T, 2)",
            ]),
        };
        let mut call =
            self.fill(ty, &format!("{template}${}", template.matches('#').count()), scope, 0);
        call.children.push(over);
        call
    }

    fn peer_call(&mut self, ty: Type, scope: &Scope) -> Tree {
        let ranks: &[&str] = match ty {
            Type::BigInt => &["rank()$0", "dense_rank()$0"],
            Type::Int => &["(rank()$0)::int", "(dense_rank()$0)::int"],
            Type::Float => &["floor(percent_rank()$0 * 64)", "floor(cume_dist()$0 * 64)"],
            _ => &[],
        };
        let window = match self.rng.random_range(0..4) {
            0 => vec![self.partition(scope), Tree::text("")],
            1 => {
                let template = format!("$0ORDER BY $1{}", self.direction());
                let key =
                    self.pick(&[Type::Int, Type::Int, Type::Numeric, Type::Float, Type::Date]);
                let order = [self.partition(scope), self.expression(key, scope, 0)];
                let unit = if key == Type::Date { " * interval '1 day'" } else { "" };
                vec![Tree::new(Role::Fixed, template, order), self.frame(&["RANGE"], unit)]
            }
            _ => vec![self.peer_order(scope), self.frame(&["GROUPS"], "")],
        };
        let over = Tree::new(Role::Fixed, " OVER ($0$1)", window);
        if !ranks.is_empty() && self.chance(0.35) {
            return Tree::new(Role::Value(ty), self.pick(ranks), [over]);
        }
        let template = self.pick(unordered(ty));
        self.call(ty, template, scope, over)
    }

    /// `scale` follows each offset.
    fn frame(&mut self, units: &[&str], scale: &str) -> Tree {
        self.maybe(0.7, |this| {
            let bounds = [
                "UNBOUNDED PRECEDING",
                "2@ PRECEDING",
                "1@ PRECEDING",
                "CURRENT ROW",
                "0@ FOLLOWING",
                "1@ FOLLOWING",
                "UNBOUNDED FOLLOWING",
            ];
            let start = this.rng.random_range(0..bounds.len() - 1);
            let end = this.rng.random_range(start.max(1)..bounds.len());
            // Without the current row the two mean the same, and PostgreSQL 15 gets `TIES` wrong.
            let lacks_current_row = units.contains(&"ROWS") && (start > 4 || end < 3);
            let ties = if lacks_current_row { "GROUP" } else { "TIES" };
            let exclusion = this.maybe(0.3, |this| {
                Tree::text(format!(" EXCLUDE {}", this.pick(&["CURRENT ROW", "GROUP", ties])))
            });
            let [start, end] = [start, end].map(|bound| bounds[bound].replace('@', scale));
            let units = this.pick(units);
            Tree::new(Role::Fixed, format!(" {units} BETWEEN {start} AND {end}$0"), [exclusion])
        })
    }
}
