use freshet_expr::{Aggregate, Comparison, FrameBound, Maintenance, Mfp, Scalar};
use freshet_repr::{CollectionId, Datum, Row, Type};

use super::Checker;
use crate::logical::{ApplyKind, JoinKind, LocalId, Relation, Slice};
use crate::optimize::{Optimizer, Rule};
use crate::physical::{JoinKey, Plan, TimeBound};
use crate::testing::*;

#[track_caller]
fn assert_fault(relation: Relation, expected: &str) {
    let fault = Checker::new(&Catalog).closed_relation(&relation).err();
    assert_eq!(fault.as_deref(), Some(expected));
}

#[track_caller]
fn assert_physical_fault(plan: Plan, expected: &str) {
    assert_eq!(Checker::new(&Catalog).closed_plan(&plan).err().as_deref(), Some(expected));
}

fn text() -> Scalar {
    Scalar::literal(Datum::Text("a"), Type::Text)
}

fn read(collection: u64) -> Box<Plan> {
    Box::new(Plan::Get(CollectionId(collection)))
}

#[test]
fn the_rule_that_breaks_a_plan_is_named() {
    let message = |run: fn(&mut Relation, &Optimizer<'_>)| {
        try_rule(&Rule { name: "careless", run }, get(INEXACT)).unwrap_err().message.clone()
    };
    for (message, fault) in [
        (
            message(|plan, _| *plan = plan.take().filter([col(3).is_null()])),
            "column #3 is read, but the input has 3 columns",
        ),
        (message(|plan, _| *plan = plan.take().pad(1)), "it gave 3 columns, and now gives 4"),
        (
            message(|plan, _| *plan = plan.take().project([0, 2, 1])),
            "output column #1 has Float where Numeric belongs",
        ),
        (
            message(|plan, _| *plan = plan.take().union(get(A))),
            "output column #1 has Mixed where Numeric belongs",
        ),
    ] {
        assert!(
            message.ends_with(&format!("the rule careless broke the plan: {fault}")),
            "{message}"
        );
    }
}

#[test]
fn optimizing_and_lowering_check_what_they_are_given() {
    let (plan, context) = (get(A).filter([col(1)]), freshet_expr::FixedContext::default());
    let optimized = crate::optimize(plan.clone(), &Catalog, &context).unwrap_err();
    for error in [optimized, crate::lower(plan, &Catalog, &context).unwrap_err()] {
        assert!(
            error.message.contains("the binder broke the plan: a condition has Int"),
            "{error}"
        );
    }
    let mut checker = Checker::new(&Catalog);
    let output = checker.bound(&get(A).project([0])).unwrap();
    let error = checker.after_lowering(&read(A), output).unwrap_err();
    assert!(error.message.contains("lowering broke the plan: it gave 1 columns"), "{error}");
}

#[test]
fn nothing_is_free() {
    let missing =
        |column, arity| format!("column #{column} is read, but the input has {arity} columns");
    assert_fault(get(A).map([col(4), int(1)]), &missing(4, 3));
    assert_fault(get(A).project([3]), &missing(3, 3));
    assert_fault(Relation::Values { rows: vec![vec![col(0)]], arity: 1 }, &missing(0, 0));
    assert_fault(get(A).join(get(B), JoinKind::Semi, Vec::new()).project([3]), &missing(3, 3));
    assert_fault(get(A).map([Scalar::Parameter(0)]), "parameter $1 has no value");

    let correlated = |column| get(B).map([outer(column)]);
    assert_fault(get(A).apply(correlated(3), ApplyKind::Inner), &missing(3, 3));
    assert_fault(cross(get(A), correlated(0)), "no subquery supplies outer level 1");
    let through_view = get(A).apply(view(9, correlated(0)), ApplyKind::Inner);
    assert_fault(through_view, "no subquery supplies outer level 1");

    let bound = || get(A).let_in(LocalId(0), local(0, 3));
    assert_fault(bound().union(local(0, 3)), "binding 0 is read outside its scope");
    assert_fault(local(0, 3).let_in(LocalId(0), get(A)), "binding 0 is read outside its scope");
    assert_fault(bound().union(bound()), "binding 0 is defined twice");
    assert_physical_fault(Plan::Local(LocalId(7)), "binding 7 is read outside its scope");
}

#[test]
fn arities_are_true() {
    let narrow = Relation::Get { collection: CollectionId(A), arity: 2 };
    assert_fault(narrow, "a collection has 3 columns, but is taken to have 2");
    let constant = Relation::Constant { rows: vec![Row::default()], arity: 1 };
    assert_fault(constant, "a constant has 0 columns, but is taken to have 1");
    let misread = "a binding has 3 columns, but is taken to have 2";
    assert_fault(get(A).let_in(LocalId(0), local(0, 2)), misread);
    assert_fault(looping(0, local(0, 2).pad(1)), misread);
    assert_fault(get(A).union(get(B).pad(1)), "rows of 3 and of 4 columns are put together");
    assert_fault(get(A).apply(get(B), ApplyKind::Any), "the test of ANY has 3 columns");
    let Scalar::Call(division, _) = divide(col(0), col(1)) else { panic!() };
    assert_fault(
        get(A).map([Scalar::Call(division, vec![col(0)])]),
        "/ takes 2 arguments, but gets 1",
    );

    let pass = Plan::Mfp { input: read(A), mfp: Mfp::identity(2).project([1]) };
    assert_physical_fault(pass, "the input of a pass has 3 columns, but is taken to have 2");
}

#[test]
fn types_fit() {
    let case = |condition, otherwise| Scalar::Case {
        branches: vec![(condition, int(1))],
        otherwise: Box::new(otherwise),
    };
    let set = Scalar::in_set(col(0), Type::Text, vec![Row::pack([Datum::Text("a")])]);
    for (scalar, fault) in [
        (!col(0), "a condition has Int where Bool belongs"),
        (case(col(0), int(2)), "a condition has Int where Bool belongs"),
        (case(col(0).is_null(), text()), "CASE has Text where Int belongs"),
        (Scalar::Coalesce(vec![col(0), text()]), "COALESCE has Text where Int belongs"),
        (eq(col(0), text()), "the comparison = has Text where Int belongs"),
        (divide(col(0), text()), "a call of / has Text where Int belongs"),
        (set, "IN has Text where Int belongs"),
        (Scalar::literal(Datum::Int(1), Type::Text), "a literal has Int where Text belongs"),
    ] {
        assert_fault(get(A).map([scalar]), fault);
    }
    let sum = get(INEXACT).reduce(Vec::new(), vec![aggregate("sum", col(1))]);
    assert_fault(sum, "a call of sum has Numeric where Int belongs");
    assert_fault(series(get(A), text()), "a call of generate_series has Text where Int belongs");
    let mixed = get(A).union(get(INEXACT));
    assert_fault(mixed.filter([col(1).is_null()]), "column #1 is read, but has several types");
    // The type of the binding shows only after its use.
    let looped = local(0, 1).filter([eq(col(0), text())]).union(get(A).project([0]));
    assert_fault(looping(0, looped), "the comparison = has Text where Int belongs");
}

#[test]
fn keys_fit_their_inputs() {
    let missing = "in a key, column #3 is read, but the input has 3 columns";
    assert_fault(top_k(get(A), &[3], 0, 1), missing);
    assert_fault(top_k(get(A), &[0], 3, 1), missing);
    assert_fault(Relation::Sort { input: Box::new(get(A)), order_by: ascending(3) }, missing);
    let short = "in a key, column #2 is read, but the input has 2 columns";
    assert_fault(window(get(A).project([0, 1]), "rank"), short);
    let mut framed = window(get(A), "rank");
    let Relation::Window { window, .. } = &mut framed else { panic!() };
    window.calls[0].1.start = FrameBound::Preceding(text());
    assert_fault(framed, "a frame has Text where Int belongs");
    let ordered = Aggregate { order_by: ascending(1), ..aggregate("array_agg", col(0)) };
    let unordered = "in a key, column #1 is read, but the input has 1 columns";
    assert_fault(get(A).reduce(Vec::new(), vec![ordered]), unordered);
    let mixed = get(A).union(get(INEXACT)).distinct();
    assert_fault(mixed, "in a key, column #1 is read, but has several types");
    let slice = Slice { limit: Some(col(1)), ..first(1) };
    let limit = Relation::Limit { input: Box::new(get(A)), slice };
    assert_fault(limit, "a limit reads a column outside its group");

    let join = |right| Plan::Join {
        left: read(A),
        right: read(INEXACT),
        keys: vec![JoinKey { left: col(1), right, nulls_match: false }],
        then: Mfp::identity(6),
    };
    assert_physical_fault(join(col(1)), "a join's key has Numeric where Int belongs");
    assert_physical_fault(join(col(3)), "column #3 is read, but the input has 3 columns");
}

#[test]
fn a_dataflow_gets_only_what_it_can_render() {
    let negated = Plan::Distinct(Box::new(Plan::Negate(read(A))));
    assert_physical_fault(negated, "a negation is not an input of a union");
    assert_physical_fault(Plan::Constant(vec![(Row::default(), -1)]), "a constant retracts a row");
    let (aggregates, by) = (vec![aggregate("min", col(1))], Maintenance::Accumulate);
    let reduce = Plan::Reduce { input: read(A), key: Vec::new(), aggregates, by };
    assert_physical_fault(reduce, "min cannot be maintained by Accumulate");
    let bound = TimeBound { offset: 0, comparison: Comparison::Lt, value: col(1), is_guard: false };
    let temporal = Plan::Temporal { input: read(A), bounds: vec![bound] };
    assert_physical_fault(temporal, "a bound on now() has Int where Timestamp belongs");
}

/// Checking each loop twice on its own would never end here.
#[test]
fn nested_loops_are_checked_twice_in_all() {
    let nested = (0..64).fold(get(A), |inner, id| looping(id, inner.union(local(id, 3))));
    assert_eq!(Checker::new(&Catalog).closed_relation(&nested).unwrap().arity(), 3);
}
