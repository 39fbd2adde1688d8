//! What SQL does not show: how much is read, and when evaluation stops.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use freshet_expr::{Aggregate, ColumnOrder, Comparison, Context, Routine, Scalar};
use freshet_expr::{resolve_function, resolve_operator};
use freshet_plan::Size;
use freshet_plan::logical::{JoinKind, LocalId, Relation, Slice};
use freshet_plan::statistics::Statistics;
use freshet_repr::Interrupt;
use freshet_repr::sorter::ScratchSpace;
use freshet_repr::vector::Morsel;
use freshet_repr::{CollectionId, Datum, Diff, Result, Row, SqlState, TimeZone, Type, bail};

use crate::{Batches, Filter, Index, IndexReader, LookupKey, Methods, Rows, Source, execute};

const ROWS: i64 = 10_000;
const PLENTY: usize = 1 << 30;

/// One table of `(n, n % 10)` for each `n` below `ROWS`, with a key on its first column.
#[derive(Default)]
struct Numbers {
    zone: TimeZone,
    scanned: Rc<Cell<i64>>,
    lookups: Cell<usize>,
    /// The key cannot be used beyond this many look-ups.
    closes_after: Option<usize>,
    /// The statement is cancelled after this many polls.
    polls_left: Option<Cell<u32>>,
}

fn number(n: i64) -> Result<(Row, Diff)> {
    Ok((Row::pack([Datum::Int(n), Datum::Int(n % 10)]), 1))
}

impl Source for Numbers {
    fn batches(&self, _: CollectionId) -> Option<Batches> {
        None
    }

    fn morsels(
        &self,
        _: CollectionId,
        _: &Filter,
        _: bool,
    ) -> Result<Option<Vec<Box<dyn Morsel>>>> {
        Ok(None)
    }

    fn interrupt(&self) -> Interrupt {
        Interrupt::default()
    }

    fn scan(&self, _: CollectionId, _: &Filter) -> Result<Rows> {
        let scanned = Rc::clone(&self.scanned);
        Ok(Box::new((0..ROWS).inspect(move |_| scanned.update(|count| count + 1)).map(number)))
    }

    fn lookup_keys(&self, _: CollectionId) -> Vec<LookupKey> {
        vec![LookupKey { parts: vec![Scalar::Column(0)], is_unique: true }]
    }

    fn lock(&self, _: &freshet_plan::logical::RowMark, _: &Row) -> Result<bool> {
        unreachable!("these plans lock nothing")
    }

    fn without_read_set(&self) -> Rc<dyn Source> {
        unreachable!("these plans lock nothing")
    }

    fn name_of_key(&self, _: CollectionId, _: &[Scalar]) -> Option<String> {
        None
    }

    fn indexes(&self, _: CollectionId) -> Vec<Index> {
        Vec::new()
    }

    fn open_index(
        &self,
        _: CollectionId,
        _: &Index,
        _: &Rc<Filter>,
    ) -> Result<Option<Rc<dyn IndexReader>>> {
        Ok(None)
    }

    fn lookup(
        &self,
        _: CollectionId,
        _: &[Scalar],
        values: &Row,
        _: &Filter,
    ) -> Result<Option<Rows>> {
        if self.closes_after == Some(self.lookups.get()) {
            return Ok(None);
        }
        self.lookups.update(|count| count + 1);
        let Some(Datum::Int(n)) = values.iter().next() else { panic!("looked up {values:?}") };
        Ok(Some(Box::new((0..ROWS).contains(&n).then(|| number(n)).into_iter())))
    }

    fn scan_view(&self, _: CollectionId, _: &Filter) -> Result<Option<Rows>> {
        Ok(None)
    }

    fn estimated_rows(&self, _: CollectionId) -> Option<u64> {
        Some(ROWS.unsigned_abs())
    }

    fn statistics(&self, _: CollectionId) -> Option<Arc<Statistics>> {
        None
    }

    fn is_not_null(&self, _: CollectionId, _: usize) -> bool {
        true
    }

    fn size_of(&self, _: &Relation) -> Size {
        Size { rows: ROWS as f64, has_at_most_one_row: false }
    }

    fn methods(&self) -> Methods {
        Methods::default()
    }

    fn scratch_space(&self) -> Arc<dyn ScratchSpace> {
        Arc::new(TemporaryFiles)
    }
}

struct TemporaryFiles;

impl ScratchSpace for TemporaryFiles {
    fn new_file(&self) -> std::io::Result<std::fs::File> {
        tempfile::tempfile()
    }

    fn check_scratch_room(&self, _: u64) -> Result<()> {
        Ok(())
    }
}

impl Context for Numbers {
    fn time_zone(&self) -> &TimeZone {
        &self.zone
    }

    fn check_interrupt(&self) -> Result<()> {
        if self
            .polls_left
            .as_ref()
            .is_some_and(|left| left.replace(left.get().saturating_sub(1)) == 0)
        {
            bail!(QUERY_CANCELED, "cancelled");
        }
        Ok(())
    }
}

/// The first column of each copy of a row, in order of value.
fn run(relation: Relation, numbers: &Rc<Numbers>, memory_limit: usize) -> Result<Vec<i64>> {
    let mut firsts = Vec::new();
    for row in execute(relation, numbers.clone(), numbers.clone(), memory_limit)? {
        let (row, count) = row?;
        let Some(Datum::Int(first)) = row.iter().next() else { panic!("got {row:?}") };
        firsts.extend((0..count).map(|_| first));
    }
    firsts.sort_unstable();
    Ok(firsts)
}

/// The result, the number of rows scanned and the number of look-ups.
fn reads(relation: Relation) -> (Vec<i64>, i64, usize) {
    let numbers = Rc::default();
    (run(relation, &numbers, PLENTY).unwrap(), numbers.scanned.get(), numbers.lookups.get())
}

fn table() -> Relation {
    Relation::Get { collection: CollectionId(1), arity: 2 }
}

fn rows(values: impl IntoIterator<Item = i64>) -> Vec<Row> {
    values.into_iter().map(|n| Row::pack([Datum::Int(n)])).collect()
}

fn constant(values: impl IntoIterator<Item = i64>) -> Relation {
    Relation::Constant { rows: rows(values), arity: 1 }
}

fn equals(column: usize, value: Scalar) -> Scalar {
    Scalar::Column(column).compare(Comparison::Eq, value)
}

fn key_in(values: impl IntoIterator<Item = i64>) -> Relation {
    table().filter([Scalar::in_set(Scalar::Column(0), Type::Int8, rows(values))])
}

fn operator(name: &str, left: Scalar, right: Scalar) -> Scalar {
    let routine = resolve_operator(name, &[Type::Int8, Type::Int8]).unwrap().routine;
    let Routine::Scalar(function) = routine else { panic!("{name} is {routine:?}") };
    Scalar::Call(function, vec![left, right])
}

fn first(count: i64) -> Slice {
    Slice { offset: None, limit: Some(Scalar::int8(count)), with_ties: false }
}

fn local() -> Relation {
    Relation::Local { id: LocalId(0), arity: 1 }
}

fn successors() -> Relation {
    local().select([operator("+", Scalar::Column(0), Scalar::int8(1))])
}

#[test]
fn a_fixed_key_is_looked_up_once_for_each_value() {
    let computed = operator("+", Scalar::int8(3), Scalar::int8(4));
    assert_eq!(reads(table().filter([equals(0, computed)])), (vec![7], 0, 1));
    assert_eq!(reads(key_in([5, -1, 6])), (vec![5, 6], 0, 3));
    let either = Scalar::disjunction([1, 2, 1].map(|n| equals(1, Scalar::int8(n))));
    assert_eq!(reads(table().project([1, 0]).filter([either])), (vec![1, 2], 0, 2));
    assert_eq!(reads(table().filter([equals(0, Scalar::null(Type::Int8))])), (vec![], 0, 0));
}

#[test]
fn a_branch_that_fixes_nothing_needs_a_scan() {
    let either = Scalar::disjunction([equals(0, Scalar::int8(1)), equals(1, Scalar::int8(11))]);
    assert_eq!(reads(table().filter([either])), (vec![1], ROWS, 0));
}

#[test]
fn a_key_that_closes_midway_neither_loses_nor_repeats_rows() {
    for open_for in 0..3 {
        let numbers = Rc::new(Numbers { closes_after: Some(open_for), ..Numbers::default() });
        assert_eq!(run(key_in([1, 2, 3]), &numbers, PLENTY).unwrap(), [1, 2, 3]);
    }
}

#[test]
fn a_join_looks_up_few_keys_and_scans_for_many() {
    let on = |column| vec![equals(0, Scalar::Column(column))];
    let few = || constant([4, 4, -1]);
    assert_eq!(reads(few().join(table(), JoinKind::Left, on(1))), (vec![-1, 4, 4], 0, 3));
    assert_eq!(reads(few().join(table(), JoinKind::Anti, on(1))), (vec![-1], 0, 3));
    assert_eq!(reads(table().join(few(), JoinKind::Semi, on(2))), (vec![4], 0, 2));
    let many = constant(0..5000).join(table(), JoinKind::Inner, on(1));
    assert_eq!(reads(many), ((0..5000).collect(), ROWS, 0));
}

#[test]
fn a_join_holds_its_smaller_side() {
    let small = || constant([3]);
    for (left, right, on) in [(small(), table(), (0, 2)), (table(), small(), (1, 2))] {
        let join = left.join(right, JoinKind::Inner, vec![equals(on.0, Scalar::Column(on.1))]);
        assert_eq!(run(join, &Rc::default(), 40_000).unwrap().len(), 1000);
    }
}

#[test]
fn joins_equal_nested_loops_whichever_side_is_held() {
    use JoinKind::*;
    let key = |column| operator("%", Scalar::Column(column), Scalar::int8(500));
    let on = [
        key(0).compare(Comparison::Eq, key(1)),
        Scalar::Column(0).compare(Comparison::Gt, Scalar::Column(1)),
    ];
    let (short, long) = ([3, 3, 503, 700, 700, 499, 2000], (0..1100).map(|n| n / 2 * 3 + 1));
    let (short, long) = (short.to_vec(), long.collect::<Vec<_>>());
    for (left, right) in [(&short, &long), (&long, &short)] {
        for (kind, terms) in
            [Inner, Left, Full, Semi, Anti].into_iter().flat_map(|it| [(it, 1), (it, 2)])
        {
            let matches = |l: i64, r: i64| l % 500 == r % 500 && (terms == 1 || l > r);
            let mut expected = Vec::new();
            for &l in left {
                let found = right.iter().filter(|r| matches(l, **r)).count();
                let copies = match kind {
                    Inner => found,
                    Left | Full => found.max(1),
                    Semi => found.min(1),
                    Anti => 1 - found.min(1),
                };
                expected.extend(std::iter::repeat_n(l, copies));
            }
            let lonely =
                right.iter().filter(|r| kind == Full && !left.iter().any(|l| matches(*l, **r)));
            expected.extend(lonely.map(|_| -1));
            expected.sort_unstable();
            let join =
                constant(left.clone()).join(constant(right.clone()), kind, on[..terms].to_vec());
            let firsts = join.select([Scalar::Coalesce(vec![Scalar::Column(0), Scalar::int8(-1)])]);
            assert_eq!(reads(firsts).0, expected, "{kind:?} with {terms} terms");
        }
    }
}

#[test]
fn a_key_that_fails_counts_only_where_nothing_rejects_the_pair() {
    let key = equals(1, operator("/", Scalar::int8(6), Scalar::Column(0)));
    let guard = Scalar::Column(0).compare(Comparison::NotEq, Scalar::int8(0));
    let join = |on| constant([0, 2]).join(constant([3]), JoinKind::Inner, on);
    assert_eq!(reads(join(vec![key.clone(), guard])).0, [2]);
    let error = run(join(vec![key]), &Rc::default(), PLENTY).unwrap_err();
    assert_eq!(error.state, SqlState::DIVISION_BY_ZERO);
}

#[test]
fn readers_of_a_let_share_what_they_need_of_it() {
    let prefix = |count| Relation::Limit { input: Box::new(local()), slice: first(count) };
    let both = table().project([0]).let_in(LocalId(0), prefix(2).union(prefix(3)));
    assert_eq!(reads(both), (vec![0, 0, 1, 1, 2], 3, 0));
}

#[test]
fn a_loop_scans_an_unchanging_input_at_most_twice() {
    let step =
        successors().join(table().project([1]), JoinKind::Semi, vec![equals(0, Scalar::Column(1))]);
    let (base, step) = (Box::new(constant([0])), Box::new(step));
    let (result, scanned, _) =
        reads(Relation::RecursiveUnion { id: LocalId(0), base, step, distinct: false });
    assert_eq!(result, (0..10).collect::<Vec<_>>());
    assert!(scanned <= 2 * ROWS, "scanned {scanned} rows");
}

#[test]
fn a_sort_and_a_top_k_need_little_memory() {
    let input = Box::new(table());
    let order_by = vec![ColumnOrder { column: 1, descending: true, nulls_first: true }];
    let sort = Relation::Sort { input: input.clone(), order_by: order_by.clone() };
    assert_eq!(run(sort, &Rc::default(), 1000).unwrap().len() as i64, ROWS);
    let top = Relation::TopK { input, group: Vec::new(), order_by, slice: first(3) };
    assert_eq!(run(top, &Rc::default(), 1000).unwrap(), [9, 19, 29]);
}

#[test]
fn endless_work_is_cancelled_or_runs_out_of_memory() {
    let count = |input: Relation| input.reduce(Vec::new(), vec![Aggregate::count_rows()]);
    let value = constant([0]).union(successors());
    let growing = Relation::LetRec {
        bindings: vec![(LocalId(0), value)],
        limit: None,
        body: Box::new(local()),
    };
    let error = run(growing.clone(), &Rc::default(), 10_000).unwrap_err();
    assert_eq!(error.state, SqlState::OUT_OF_MEMORY);

    let cross = |left: Relation| left.join(table(), JoinKind::Inner, Vec::new());
    for endless in [growing, count(cross(cross(table())))] {
        let numbers = Rc::new(Numbers { polls_left: Some(Cell::new(1000)), ..Numbers::default() });
        assert_eq!(run(endless, &numbers, PLENTY).unwrap_err().state, SqlState::QUERY_CANCELED);
    }
}

#[test]
fn a_volatile_call_runs_for_each_copy_of_a_row() {
    let Routine::Scalar(random) = resolve_function("random", &[]).unwrap().routine else {
        panic!()
    };
    let (left, right) = (Box::new(constant([1; 50])), Box::new(constant([])));
    let drawn = Relation::Except { left, right }.map([Scalar::Call(random, Vec::new())]);
    assert_eq!(reads(drawn.distinct()).0.len(), 50);
}
