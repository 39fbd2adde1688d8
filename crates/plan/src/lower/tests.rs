use freshet_expr::{Aggregate, FixedContext};
use freshet_repr::{CollectionId, SqlState, Type};

use crate::logical::{JoinKind, LocalId, RecursionLimit, Relation};
use crate::physical::{Plan, Reliance};
use crate::testing::*;

#[test]
fn a_closure_is_one_join_and_one_distinct() {
    let edges = || get(A).project([1, 2]);
    let step = cross(local(0, 2), edges()).filter([eq(col(1), col(2))]).project([0, 3]);
    let expected = "
        Repeat until nothing changes
          With cte1
            Distinct
              Union All
                Project (a.x, a.y)
                  Read a
                Join on column2 = a_2.x; Project (column1, a_2.y)
                  Read cte1
                  Project (a_2.x, a_2.y)
                    Read a as a_2
        Read cte1 as cte1_2";
    assert_lowered(looping(0, edges().union(step.clone()).distinct()), expected);
    let (base, step) = (Box::new(edges()), Box::new(step));
    assert_lowered(
        Relation::RecursiveUnion { id: LocalId(0), base, step, distinct: true },
        expected,
    );
}

#[test]
fn an_indexed_input_is_joined_bare() {
    let terms = [eq(col(1), col(4)), lt(col(5), int(3))];
    assert_lowered(
        cross(get(A), get(INDEXED)).filter(terms).project([0, 3]),
        "
        Join on a.x = indexed.x; Filter indexed.y < 3; Project (a.id, indexed.id)
          Project (a.id, a.x)
            Read a
          Read indexed",
    );
}

#[test]
fn a_left_join_on_a_key_joins_once() {
    assert_lowered(
        get(A).join(get(B), JoinKind::Left, vec![eq(col(1), col(3))]).project([1, 4]),
        "
        With cte1
          Project (a.x)
            Read a
        With cte2
          Join on cte1.x = b.id
            Read cte1
            Project (b.id, b.x)
              Read b
        Project (cte2.x, cte2.column3)
          Union All
            Read cte2
            Map NULL, NULL
              Union All
                Read cte1 as cte1_2
                Negate
                  Project (cte2_2.x)
                    Read cte2 as cte2_2",
    );
}

#[test]
fn a_plan_relies_on_what_deleted_a_part_of_it() {
    let plan = lowered(get(A).filter([col(0).is_null()]).project([2]).distinct());
    assert_eq!(plan.root, Plan::Constant(Vec::new()));
    let (collection, columns) = (CollectionId(A), vec![0, 2]);
    assert_eq!(
        plan.relies_on,
        [Reliance { collection, columns, not_null: vec![0], keys: vec![vec![0]] }]
    );
}

#[test]
fn calls_that_depend_on_chance_or_the_session_are_refused() {
    for name in ["random", "current_database"] {
        let plan = get(A).map([call(name, Vec::new())]);
        let error = crate::lower(plan, &Catalog, &FixedContext::default()).unwrap_err();
        assert_eq!((error.state, error.hint.is_some()), (SqlState::FEATURE_NOT_SUPPORTED, true));
    }
}

fn every_operator() -> Relation {
    let distinct_count = Aggregate { distinct: true, ..aggregate("count", col(1)) };
    let totals = get(A).reduce(Vec::new(), vec![aggregate("min", col(2)), distinct_count]);
    let lists = get(B).reduce(vec![col(1)], vec![aggregate("array_agg", col(2))]);
    let length = call_on("cardinality", &[Type::array_of(Type::Int4)], vec![col(1)]);
    let lists = lists.select([col(0), length]);
    let ranks = window(top_k(view(INDEXED, get(C).filter([risky(1)])), &[1], 2, 3), "rank");
    let failing = Relation::Values { rows: vec![vec![int(1), divide(int(1), int(0))]], arity: 2 };
    let both = Relation::Intersect { left: Box::new(totals), right: Box::new(lists) };
    let new = Relation::Except {
        left: Box::new(series(ranks, col(3)).project([0, 4])),
        right: Box::new(local(0, 2)),
    };
    Relation::LetRec {
        bindings: vec![(LocalId(0), both.union(failing).union(new))],
        limit: Some(RecursionLimit::ReturnAt(4)),
        body: Box::new(local(0, 2)),
    }
}

#[test]
fn every_operator_is_explained() {
    let plan = lowered(every_operator());
    insta::assert_snapshot!(crate::explain_pinned(&plan, &Catalog).text().join("\n"));
}
