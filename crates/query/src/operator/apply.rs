//! A subquery that runs for each outer row.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Datum, Diff, Result, Row};

use super::access::Correlation;
use crate::node::Node;
use crate::runtime::Runtime;
use crate::stream::multiply_counts;
use crate::{Rows, stream};

/// Results of so few rows are remembered, until they take this many bytes.
const REMEMBERED_ROWS: usize = 16;
const REMEMBERED_BYTES: usize = 1 << 20;

/// Takes the predicates that read the outer row out of the filter of the one collection that `right`
/// reads. Returns them with the columns of the left input that the outer row has.
pub fn uncorrelate(right: &mut Relation) -> (Correlation, Vec<usize>) {
    let (mut predicates, mut columns) = (Vec::new(), Vec::new());
    right.visit_mut(&mut |node| {
        let Relation::Filter { input, predicates: all } = node else { return };
        let is_outer = |node: &Scalar| matches!(node, Scalar::Outer { .. });
        let arity = input.arity();
        for mut predicate in all.extract_if(.., |it| it.contains(is_outer)) {
            predicate.visit_mut(&mut |node| {
                if let Scalar::Outer { column, .. } = *node {
                    columns.extend((!columns.contains(&column)).then_some(column));
                    *node = Scalar::Column(
                        arity + columns.iter().take_while(|it| **it != column).count(),
                    );
                }
            });
            predicates.extend(predicate.into_conjuncts());
        }
    });
    (Correlation { predicates, arity: columns.len(), row: Rc::default() }, columns)
}

struct Subquery {
    runtime: Rc<Runtime>,
    right: Node,
    columns: Vec<usize>,
    outer: Rc<RefCell<Row>>,
    /// For a left row that has no other.
    padding: Option<Row>,
}

pub fn new(
    runtime: &Rc<Runtime>,
    [left, right]: [Node; 2],
    (outer, columns): (Rc<RefCell<Row>>, Vec<usize>),
    keeps_unmatched: bool,
) -> Node {
    let (arity, ordered) = (left.arity + right.arity, left.ordered);
    let padding = keeps_unmatched.then(|| Row::pack(std::iter::repeat_n(Datum::Null, right.arity)));
    let subquery =
        Rc::new(Subquery { runtime: Rc::clone(runtime), right, columns, outer, padding });
    let mut node = left.then(arity, move |mut rows| {
        let (subquery, mut remembered, mut bytes) = (Rc::clone(&subquery), HashMap::default(), 0);
        Ok(stream::concat(std::iter::from_fn(move || {
            let (row, count) = match rows.next()? {
                Ok(next) => next,
                Err(error) => return Some(Err(error)),
            };
            if bytes > REMEMBERED_BYTES {
                (remembered, bytes) = Default::default();
            }
            let results = subquery.run(&row, &mut remembered, &mut bytes);
            Some(results.map(|results| {
                Box::new(results.map(move |result| {
                    let ((right, copies), mut pair) = (result?, row.clone());
                    pair.append(right.as_ref());
                    Ok((pair, multiply_counts(count, copies)?))
                })) as Rows
            }))
        })))
    });
    node.ordered = crate::order::Ordered { is_strict: false, ..ordered };
    node
}

impl Subquery {
    fn run(
        &self,
        left: &Row,
        remembered: &mut HashMap<Row, Vec<(Row, Diff)>>,
        bytes: &mut usize,
    ) -> Result<Rows> {
        self.runtime.tick()?;
        let outer = Row::pack(self.columns.iter().filter_map(|column| left.iter().nth(*column)));
        if let Some(known) = remembered.get(&outer) {
            return Ok(Box::new(known.clone().into_iter().map(Ok)));
        }
        self.outer.replace(outer.clone());
        let mut rows = self.right.open()?;
        let mut first = rows.by_ref().take(REMEMBERED_ROWS + 1).collect::<Result<Vec<_>>>()?;
        if first.len() > REMEMBERED_ROWS {
            return Ok(Box::new(first.into_iter().map(Ok).chain(rows)));
        }
        first.extend(self.padding.clone().filter(|_| first.is_empty()).map(|row| (row, 1)));
        let rows = first.iter().map(|(row, _)| row).chain([&outer]);
        *bytes += rows.map(|row| 2 * size_of::<Row>() + row.bytes().len()).sum::<usize>();
        remembered.insert(outer, first.clone());
        Ok(Box::new(first.into_iter().map(Ok)))
    }
}
