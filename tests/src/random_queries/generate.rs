//! Scenarios from a seed. Every query has one right answer, up to its [`Leeway`].

mod aggregate;
mod expression;
mod from;
mod query;
mod recursion;
mod tables;
mod window;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::Family;
use super::scenario::{Leeway, Query, Scenario, View};
use super::tree::Tree;
use super::types::Type;

const TABLES: usize = 3;
const VIEWS: usize = 4;
const LATER_TRANSACTIONS: usize = 4;

struct Generator {
    rng: StdRng,
    /// What a `FROM` may name.
    relations: Vec<Relation>,
    /// How many more relations and subqueries the query in progress may have.
    fuel: i32,
    leeway: Leeway,
    may_fail: bool,
    names: usize,
}

#[derive(Clone)]
struct Relation {
    name: String,
    columns: Vec<(String, Type)>,
    /// How likely it is to be chosen.
    weight: u32,
    /// The fuel that reading it takes, which bounds the size of results.
    cost: i32,
    leeway: Leeway,
}

/// What an expression may read.
#[derive(Clone, Default)]
struct Scope {
    local: Vec<Column>,
    outer: Vec<Column>,
}

#[derive(Clone)]
struct Column {
    tree: Tree,
    ty: Type,
    /// A subquery can read a column, but not a grouping expression or an aggregate.
    is_plain: bool,
}

pub fn scenario(seed: u64, family: Family) -> Scenario {
    let mut generator = Generator {
        rng: StdRng::seed_from_u64(seed),
        relations: Vec::new(),
        fuel: 0,
        leeway: Leeway::default(),
        may_fail: false,
        names: 0,
    };
    let mut schema = Vec::new();
    let tables: Vec<_> = (0..TABLES).map(|index| generator.table(index, &mut schema)).collect();
    let mut transactions = vec![generator.load(&tables)];
    transactions.extend((0..LATER_TRANSACTIONS).map(|_| generator.transaction(&tables)));
    let views = (0..VIEWS).map(|index| generator.view(index)).collect();
    let count = if family == Family::Standard { 40 } else { 12 };
    let queries = (0..count).map(|index| generator.checked_query(index, family)).collect();
    Scenario { schema, transactions, views, queries }
}

impl Generator {
    fn view(&mut self, index: usize) -> View {
        self.start(2, false);
        let mut types = self.types(2..=4);
        types[0] = Type::Int;
        let (name, query) = (format!("view{index}"), self.query(&types, &Scope::default()));
        self.relations.push(Relation {
            leeway: self.leeway,
            cost: 2,
            ..Relation::new(&name, &types, 1)
        });
        View { name, query, materialized: self.chance(0.5), indexed: self.chance(0.4) }
    }

    fn checked_query(&mut self, index: usize, family: Family) -> Query {
        let (fuel, may_fail) = (self.rng.random_range(1..=6), self.chance(0.1));
        self.start(fuel, may_fail && family == Family::Standard);
        let tree = match family {
            Family::Standard => {
                let types = self.types(1..=4);
                self.query(&types, &Scope::default())
            }
            Family::Recursive => self.program(),
        };
        Query { name: format!("checked{index}"), tree, leeway: self.leeway }
    }

    fn start(&mut self, fuel: i32, may_fail: bool) {
        (self.fuel, self.may_fail, self.leeway, self.names) =
            (fuel, may_fail, Leeway::default(), 0);
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items.choose(&mut self.rng).expect("there is a choice").clone()
    }

    fn any_type(&mut self) -> Type {
        Type::random(&mut self.rng)
    }

    fn types(&mut self, count: std::ops::RangeInclusive<usize>) -> Vec<Type> {
        (0..self.rng.random_range(count)).map(|_| self.any_type()).collect()
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// Notes that the query picks one among equal values of these types.
    fn merges(&mut self, types: impl IntoIterator<Item = Type>) {
        self.leeway.spelling |= types.into_iter().any(|ty| ty == Type::Numeric);
    }

    /// With the given probability, a clause that shrinking may drop again.
    fn maybe(&mut self, probability: f64, clause: impl FnOnce(&mut Self) -> Tree) -> Tree {
        if self.chance(probability) { Tree::optional("$0", [clause(self)]) } else { Tree::text("") }
    }

    fn direction(&mut self) -> &'static str {
        self.pick(&["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"])
    }
}

impl Relation {
    /// One whose columns are `c0, c1, …`.
    fn new(name: &str, types: &[Type], weight: u32) -> Relation {
        let columns = types.iter().enumerate().map(|(index, ty)| (format!("c{index}"), *ty));
        Relation {
            name: name.to_owned(),
            columns: columns.collect(),
            weight,
            cost: 1,
            leeway: Leeway::default(),
        }
    }

    fn columns_as(&self, alias: &str) -> Vec<Column> {
        let column = |(name, ty): &(String, Type)| Column {
            tree: Tree::value(*ty, format!("{alias}.{name}")),
            ty: *ty,
            is_plain: true,
        };
        self.columns.iter().map(column).collect()
    }
}

impl Column {
    fn computed(tree: Tree, ty: Type) -> Column {
        Column { tree, ty, is_plain: false }
    }
}

impl Scope {
    fn with(&self, local: Vec<Column>) -> Scope {
        Scope { local, outer: self.outer.clone() }
    }

    /// What a subquery sees.
    fn nested(&self) -> Scope {
        let local = self.local.iter().filter(|column| column.is_plain);
        Scope { local: Vec::new(), outer: self.outer.iter().chain(local).cloned().collect() }
    }
}
