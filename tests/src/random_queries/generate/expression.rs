//! Scalar expressions and the subqueries in them.
//!
//! In a template, `#` and a type's letter is a new expression of that type. `#T` has the type of
//! the result, `#X` one random type throughout, and `#?` is a comparison operator.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::{Column, Generator, Scope};
use crate::random_queries::tree::{Role, Tree};
use crate::random_queries::types::Type;

const OF_ANY_TYPE: &[&str] = &[
    "COALESCE(#T, #T)",
    "NULLIF(#T, #T)",
    "CASE WHEN #b THEN #T ELSE #T END",
    "CASE WHEN #b THEN #T WHEN #b THEN #T END",
    "CASE #X WHEN #X THEN #T ELSE #T END",
    "GREATEST(#T, #T)",
    "LEAST(#T, #T)",
];

/// None of these can fail, and none lets the spelling of a numeric change a value.
fn templates(ty: Type) -> &'static [&'static str] {
    match ty {
        Type::Int => &[
            "(#i + #i)",
            "(#i + 1)",
            "(#i - #i)",
            "(#i * #i % 7)",
            "(#i % 2)",
            "(#i / NULLIF(#i, 0))",
            "CASE WHEN #i <> 0 THEN 6 / $0 END",
            "(- #i)",
            "abs(#i)",
            "length(#t)",
            "(#l % 5)::int",
            "(#n % 5)::int",
            "(#b)::int",
            "((#d - #d) % 5)",
            "cardinality(#a)",
            "(#a)[#i]",
        ],
        Type::BigInt => &["(#l + #i)", "(#l - #l)", "(#l % 3)", "(#i)::bigint"],
        Type::Numeric => &[
            "(#n + #n)",
            "(#n - #i)",
            "(#n * #i)",
            "(- #n)",
            "(#i)::numeric",
            "round(#n, 1)",
            "round(#n / NULLIF(#n, 0), 2)",
        ],
        Type::Float => &["(#f + #f)", "(#f - #i)", "(#i)::float8", "abs(#f)"],
        Type::Text => &[
            "(#t || #t)",
            "concat(#t, #i)",
            "lower(#t)",
            "left(#t, #i)",
            "(#i)::text",
            "round(#n, 1)::text",
            "(#d)::text",
            "ROW(#i, #t)::text",
            "array_to_string(#a, '-')",
            "(#j ->> 'a')",
        ],
        Type::Bool => &[
            "(#X = #X)",
            "(#X #? #X)",
            "(#X #? #X)",
            "(#i #? #i)",
            "(#i #? #l)",
            "(#n #? #i)",
            "(#X IS NULL)",
            "(#X IS NOT NULL)",
            "(#X IS DISTINCT FROM #X)",
            "(#X IS NOT DISTINCT FROM #X)",
            "(#b AND #b)",
            "(#b OR #b)",
            "(#b OR #b)",
            "(NOT #b)",
            "(#b IS NOT TRUE)",
            "(#X BETWEEN #X AND #X)",
            "(#X IN (#X, #X))",
            "(#i IN (0, 1, 3))",
            "(#i NOT IN (#i, 2))",
            "(#n IN (1, 2.5))",
            "(#t LIKE 'a%')",
            "(#t >= 'a')",
            "((#i, #X) #? (#i, #X))",
            "(ROW(#i, #X) IS NULL)",
            "(ROW(#i, #X) IS DISTINCT FROM ROW(#i, #X))",
            "(#i #? ANY (#a))",
            "(#i #? ALL (#a))",
        ],
        Type::Date => &["(#d + #i % 9)", "(date '2024-02-28' + #i % 9)"],
        Type::Array => &["ARRAY[#i, #i]", "(#a || #a)", "array_append(#a, #i)"],
        Type::Jsonb => &["to_jsonb(#i)", "jsonb_build_object('a', #t)", "(#j -> 'b')"],
    }
}

impl Generator {
    pub(super) fn expression(&mut self, ty: Type, scope: &Scope, depth: u32) -> Tree {
        if self.fuel > 0 && self.chance(if depth == 0 { 0.03 } else { 0.15 }) {
            return self.subquery(ty, scope);
        }
        let column = self.column(ty, scope);
        if depth == 0 || column.is_some() && self.chance(0.4) {
            return column.filter(|_| self.chance(0.85)).unwrap_or_else(|| self.literal(ty));
        }
        let template = if self.may_fail && ty == Type::Int && self.chance(0.3) {
            self.leeway.errors = true;
            "(6 / #i)"
        } else if self.chance(0.2) {
            self.pick(OF_ANY_TYPE)
        } else {
            self.pick(templates(ty))
        };
        self.fill(ty, template, scope, depth - 1)
    }

    /// A condition that a fair share of rows pass.
    pub(super) fn predicate(&mut self, scope: &Scope) -> Tree {
        let template = match self.rng.random_range(0..10) {
            0..=2 if self.fuel > 0 => return self.subquery(Type::Bool, scope),
            3 => "(#i = #i)",
            4 => self.pick(&[
                "(#i = 1)",
                "(#i = 2 AND #i = 1)",
                "(#i = 1 OR $0 = 3)",
                "(#i + 1 = 2)",
            ]),
            _ => self.pick(templates(Type::Bool)),
        };
        let depth = self.pick(&[0, 0, 1, 2]);
        let term = self.fill(Type::Bool, template, scope, depth);
        if self.chance(0.75) {
            return term;
        }
        Tree::new(Role::Value(Type::Bool), "($0 OR $1)", [term, self.predicate(scope)])
    }

    /// A comparison of a column of `left` with one of `right`, mostly for equality.
    pub(super) fn link(&mut self, left: &[Column], right: &[Column], only_equal: bool) -> Tree {
        let pairs = left.iter().flat_map(|left| right.iter().map(move |right| [left, right]));
        let is_number = |ty| matches!(ty, Type::Int | Type::BigInt | Type::Numeric);
        let pairs: Vec<_> =
            pairs.filter(|[a, b]| a.ty == b.ty || is_number(a.ty) && is_number(b.ty)).collect();
        let weight = |[a, b]: &[&Column; 2]| if a.ty == b.ty { 5 } else { 1 };
        let Ok(pair) = pairs.choose_weighted(&mut self.rng, weight) else {
            return Tree::value(Type::Bool, "true");
        };
        let operator = match only_equal || self.chance(0.7) {
            true => "=",
            false => self.pick(&["<", ">=", "<>", "IS NOT DISTINCT FROM"]),
        };
        let template = format!("($0 {operator} $1)");
        Tree::new(Role::Value(Type::Bool), template, pair.map(|column| column.tree.clone()))
    }

    pub(super) fn fill(&mut self, ty: Type, template: &str, scope: &Scope, depth: u32) -> Tree {
        self.fill_with(ty, template, scope, |this, ty| this.expression(ty, scope, depth))
    }

    pub(super) fn fill_with(
        &mut self,
        ty: Type,
        template: &str,
        scope: &Scope,
        mut argument: impl FnMut(&mut Self, Type) -> Tree,
    ) -> Tree {
        let shared = self.type_in(scope);
        let mut parts = template.split('#');
        let (mut text, mut children) = (parts.next().unwrap_or_default().to_owned(), Vec::new());
        for part in parts {
            let (letter, rest) = part.split_at(1);
            if letter == "?" {
                text += self.comparison();
            } else {
                let named = Type::ALL.into_iter().find(|ty| letter.starts_with(ty.letter()));
                text += &format!("${}", children.len());
                children
                    .push(argument(self, named.unwrap_or(if letter == "T" { ty } else { shared })));
            }
            text += rest;
        }
        Tree::new(Role::Value(ty), text, children)
    }

    pub(super) fn literal(&mut self, ty: Type) -> Tree {
        let value = self.chance(0.9).then(|| ty.value(&mut self.rng));
        Tree::value(ty, ty.literal(value))
    }

    pub(super) fn column(&mut self, ty: Type, scope: &Scope) -> Option<Tree> {
        let outer = if self.chance(0.3) || scope.local.is_empty() { &scope.outer[..] } else { &[] };
        let columns: Vec<_> = scope.local.iter().chain(outer).filter(|it| it.ty == ty).collect();
        columns.choose(&mut self.rng).map(|column| column.tree.clone())
    }

    fn type_in(&mut self, scope: &Scope) -> Type {
        scope.local.choose(&mut self.rng).map_or(Type::Int, |column| column.ty)
    }

    fn comparison(&mut self) -> &'static str {
        self.pick(&["=", "<>", "<", "<=", ">", ">="])
    }

    fn subquery(&mut self, ty: Type, scope: &Scope) -> Tree {
        let (inner, role) = (scope.nested(), Role::Value(ty));
        match ty {
            Type::Bool if self.chance(0.9) => self.quantified(scope),
            Type::Array if self.chance(0.7) => {
                let template = format!("ARRAY($0 ORDER BY 1{})", self.direction());
                Tree::new(role, template, [self.orderable_query(&[Type::Int], &inner)])
            }
            _ if self.may_fail && self.chance(0.5) => {
                self.leeway.errors = true;
                Tree::new(role, "($0)", [self.query(&[ty], &inner)])
            }
            _ if self.chance(0.6) => {
                let (source, scope) = self.source(&inner);
                Tree::new(role, "(SELECT $0$1)", [self.aggregate(ty, &scope), source])
            }
            _ => {
                self.merges([ty]);
                let template = format!("($0 ORDER BY 1{} LIMIT 1)", self.direction());
                Tree::new(role, template, [self.orderable_query(&[ty], &inner)])
            }
        }
    }

    fn quantified(&mut self, scope: &Scope) -> Tree {
        let (role, not) = (Role::Value(Type::Bool), self.pick(&["", "NOT "]));
        // `= ANY` of one array-typed column would compare with its elements.
        let ty = Some(self.type_in(scope)).filter(|ty| *ty != Type::Array).unwrap_or(Type::Int);
        let types = if self.chance(0.2) { vec![Type::Int, ty] } else { vec![ty] };
        let mut query = self.query(&types, &scope.nested());
        let test = match self.rng.random_range(0..11) {
            10 => {
                self.merges([ty]);
                let order = ["1", "2"][..types.len()].join(", ");
                let template = format!("SELECT * FROM ($0) AS candidates ORDER BY {order} LIMIT 1");
                query = Tree::new(Role::Fixed, template, [query]);
                self.comparison().to_owned()
            }
            0..=3 => return Tree::new(role, format!("({not}EXISTS ($0))"), [query]),
            4..=7 => format!("{not}IN"),
            _ => format!("{} {}", self.comparison(), self.pick(&["ANY", "ALL"])),
        };
        let needle = Tree::list(types.iter().map(|ty| self.expression(*ty, scope, 0)).collect());
        Tree::new(role, format!("(($0) {test} ($1))"), [needle, query])
    }
}
