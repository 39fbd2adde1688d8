//! A small catalog and short ways to write plans, for the tests of the rules.

use freshet_expr::{Aggregate, ColumnOrder, Comparison, FixedContext, Frame, FrameBound};
use freshet_expr::{FrameExclusion, FrameUnits, Routine, Scalar, Window, WindowCall};
use freshet_expr::{resolve_function, resolve_operator};
use freshet_repr::{CollectionId, Datum, Result, Type};

use crate::Environment;
use crate::check::Checker;
use crate::logical::{JoinKind, LocalId, Relation, Slice, TableCall};
use crate::optimize::{Executor, Optimizer, Rule};
use crate::physical::PinnedPlan;

pub const A: u64 = 0;
pub const B: u64 = 1;
pub const C: u64 = 2;
/// Has an index on `x`.
pub const INDEXED: u64 = 3;
/// Its `x` is a `numeric` and its `y` a `float8`. All other columns are `int4`.
pub const INEXACT: u64 = 4;

/// Every collection has the columns `id`, its primary key, `x` and `y`.
pub struct Catalog;

impl Environment for Catalog {
    fn is_not_null(&self, _: CollectionId, column: usize) -> bool {
        column == 0
    }

    fn unique_keys(&self, _: CollectionId) -> Vec<Vec<usize>> {
        vec![vec![0]]
    }

    fn index_keys(&self, collection: CollectionId) -> Vec<Vec<Scalar>> {
        if collection.0 == INDEXED { vec![vec![col(1)]] } else { Vec::new() }
    }

    fn estimated_rows(&self, collection: CollectionId) -> Option<u64> {
        [1_000_000, 1_000, 10].get(collection.0 as usize).copied()
    }

    fn column_types(&self, collection: CollectionId) -> Option<Vec<Type>> {
        Some(match collection.0 {
            INEXACT => vec![Type::Int4, Type::Numeric, Type::Float8],
            _ => vec![Type::Int4; 3],
        })
    }

    fn names(&self, collection: CollectionId) -> (String, Vec<String>) {
        let name = ["a", "b", "c", "indexed"].get(collection.0 as usize).unwrap_or(&"other");
        (name.to_string(), ["id", "x", "y"].map(String::from).into())
    }
}

pub fn get(collection: u64) -> Relation {
    Relation::Get { collection: CollectionId(collection), arity: 3 }
}

pub fn view(collection: u64, definition: Relation) -> Relation {
    Relation::View { collection: CollectionId(collection), definition: Box::new(definition) }
}

pub fn local(id: u32, arity: usize) -> Relation {
    Relation::Local { id: LocalId(id), arity }
}

pub fn cross(left: Relation, right: Relation) -> Relation {
    left.join(right, JoinKind::Inner, Vec::new())
}

/// A loop of one binding, which is also its result.
pub fn looping(id: u32, value: Relation) -> Relation {
    let body = Box::new(local(id, value.arity()));
    Relation::LetRec { bindings: vec![(LocalId(id), value)], limit: None, body }
}

pub fn ascending(column: usize) -> Vec<ColumnOrder> {
    vec![ColumnOrder { column, descending: false, nulls_first: false }]
}

pub fn first(count: i64) -> Slice {
    Slice { offset: None, limit: Some(Scalar::int8(count)), with_ties: false }
}

pub fn top_k(input: Relation, group: &[usize], by: usize, count: i64) -> Relation {
    let (input, group) = (Box::new(input), group.to_vec());
    Relation::TopK { input, group, order_by: ascending(by), slice: first(count) }
}

/// `name() OVER (PARTITION BY x ORDER BY y)`.
pub fn window(input: Relation, name: &str) -> Relation {
    let Routine::Window(function) = resolve_function(name, &[]).unwrap().routine else { panic!() };
    let frame = Frame {
        units: FrameUnits::Range,
        start: FrameBound::UnboundedPreceding,
        end: FrameBound::CurrentRow,
        exclusion: FrameExclusion::NoOthers,
    };
    let calls = vec![(WindowCall::Function(function, Vec::new()), frame)];
    let window = Window { partition_by: vec![1], order_by: ascending(2), calls };
    Relation::Window { input: Box::new(input), window }
}

pub fn series(input: Relation, last: Scalar) -> Relation {
    let resolved = resolve_function("generate_series", &[Type::Int4, Type::Int4]).unwrap();
    let Routine::Table(function) = resolved.routine else { panic!() };
    let calls = vec![TableCall { function, arguments: vec![int(1), last] }];
    Relation::FlatMap { input: Box::new(input), calls, ordinality: false }
}

pub fn aggregate(name: &str, input: Scalar) -> Aggregate {
    let resolved = resolve_function(name, &[Type::Int4]).unwrap();
    let Routine::Aggregate(function) = resolved.routine else { panic!() };
    Aggregate::new(function, vec![input])
}

pub fn col(column: usize) -> Scalar {
    Scalar::Column(column)
}

pub fn outer(column: usize) -> Scalar {
    Scalar::Outer { level: 1, column }
}

pub fn int(value: i64) -> Scalar {
    Scalar::literal(Datum::Int(value), Type::Int4)
}

pub fn eq(left: Scalar, right: Scalar) -> Scalar {
    left.compare(Comparison::Eq, right)
}

pub fn lt(left: Scalar, right: Scalar) -> Scalar {
    left.compare(Comparison::Lt, right)
}

pub fn divide(left: Scalar, right: Scalar) -> Scalar {
    let resolved = resolve_operator("/", &[Type::Int4, Type::Int4]).unwrap();
    let Routine::Scalar(function) = resolved.routine else { panic!() };
    Scalar::Call(function, vec![left, right])
}

/// A predicate that fails where the column is 0.
pub fn risky(column: usize) -> Scalar {
    lt(int(1), divide(int(10), col(column)))
}

/// A call whose arguments are of type `numeric`.
pub fn call(name: &str, arguments: Vec<Scalar>) -> Scalar {
    call_on(name, &vec![Type::Numeric; arguments.len()], arguments)
}

pub fn call_on(name: &str, types: &[Type], arguments: Vec<Scalar>) -> Scalar {
    let resolved = resolve_function(name, types).unwrap();
    let Routine::Scalar(function) = resolved.routine else { panic!() };
    Scalar::Call(function, arguments)
}

/// Runs one rule, under the checker. Bindings keep their ids.
pub fn try_rule(rule: &Rule, mut relation: Relation) -> Result<Relation> {
    let (context, mut checker) = (FixedContext::default(), Checker::new(&Catalog));
    let optimizer = Optimizer::new(&mut relation.clone(), &Catalog, &context, Executor::OneShot);
    let mut output = checker.bound(&relation)?;
    (rule.run)(&mut relation, &optimizer);
    checker.after_rule(rule.name, &relation, &mut output).map(|()| relation)
}

#[track_caller]
pub fn rewritten(run: fn(&mut Relation, &Optimizer<'_>), relation: Relation) -> Relation {
    try_rule(&Rule { name: "under test", run }, relation).unwrap()
}

pub fn optimized(relation: Relation) -> Relation {
    crate::optimize(relation, &Catalog, &FixedContext::default()).unwrap()
}

pub fn lowered(relation: Relation) -> PinnedPlan {
    crate::lower(relation, &Catalog, &FixedContext::default()).unwrap()
}

#[track_caller]
fn assert_lines(lines: Vec<String>, expected: &str) {
    let expected = expected.trim_start_matches('\n').trim_end();
    let margin = expected.len() - expected.trim_start().len();
    let expected: Vec<&str> = expected.lines().map(|line| &line[margin..]).collect();
    assert!(lines == expected, "the plan is\n{}", lines.join("\n"));
}

#[track_caller]
pub fn assert_optimized(relation: Relation, expected: &str) {
    assert_lines(crate::explain_relation(&optimized(relation), &Catalog).text(), expected);
}

#[track_caller]
pub fn assert_lowered(relation: Relation, expected: &str) {
    assert_lines(crate::explain_pinned(&lowered(relation), &Catalog).text(), expected);
}
