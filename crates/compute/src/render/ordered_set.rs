//! Percentiles and `mode`. Each group keeps its values in a tree that counts them.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use freshet_expr::{Aggregate, ColumnOrder, Ranked, Scalar};
use freshet_repr::{Datum, Diff, Error, Result, Row, RowRef};
use smallvec::{SmallVec, smallvec};

use super::stateful::{Emit, Stateful};
use super::{Renderer, Rows};
use crate::evaluator::{Evaluator, Key, Scratch};
use crate::protocol::Footprint;
use crate::summary_tree::{Child, Item, Node, Size};

/// About what a group takes besides its values.
const GROUP_BYTES: u64 = 512;

struct Value {
    order: Box<[u8]>,
    /// In the order of their bytes, each with its copies.
    spellings: SmallVec<[(Row, Diff); 1]>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    all: Diff,
    /// Of the most frequent value.
    most: Diff,
}

impl Counts {
    fn and(self, other: Counts) -> Counts {
        Counts { all: self.all.wrapping_add(other.all), most: self.most.max(other.most) }
    }
}

impl Value {
    fn counts(&self) -> Counts {
        let all = self.spellings.iter().fold(0, |all: Diff, (_, copies)| all.wrapping_add(*copies));
        Counts { all, most: all }
    }
}

impl Item for Value {
    type Summary = Counts;

    fn key(&self) -> &[u8] {
        &self.order
    }

    fn absorb(&mut self, change: Value) {
        for (spelling, diff) in change.spellings {
            match self.spellings.binary_search_by(|(known, _)| known.cmp(&spelling)) {
                Ok(at) => self.spellings[at].1 = self.spellings[at].1.wrapping_add(diff),
                Err(at) => self.spellings.insert(at, (spelling, diff)),
            }
        }
        self.spellings.retain(|(_, copies)| *copies != 0);
    }

    fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    fn summarize(values: &[Value]) -> Counts {
        values.iter().map(Value::counts).fold(Counts::default(), Counts::and)
    }

    fn combine(children: &[Child<Value>]) -> Counts {
        children.iter().map(|child| child.summary).fold(Counts::default(), Counts::and)
    }

    fn bytes(&self) -> usize {
        size_of::<Value>() + 2 * self.order.len()
    }
}

impl Node<Value> {
    fn counts(&self) -> Counts {
        match self {
            Node::Leaf(values) => Value::summarize(values),
            Node::Inner(children) => Value::combine(children),
        }
    }

    /// Goes down into the first part that `has_it`.
    fn find(&self, has_it: &mut dyn FnMut(Counts) -> bool) -> Option<&Value> {
        match self {
            Node::Leaf(values) => values.iter().find(|value| has_it(value.counts())),
            Node::Inner(children) => {
                children.iter().find(|it| has_it(it.summary))?.node.find(has_it)
            }
        }
    }
}

impl Ranked for Node<Value> {
    fn count(&self) -> Diff {
        self.counts().all
    }

    fn nth(&self, row: Diff) -> Datum<'_> {
        let mut row = row.min(self.count() - 1);
        let mut is_among = |count: Diff| {
            let is_among = row < count;
            row -= if is_among { 0 } else { count };
            is_among
        };
        let value = self.find(&mut |counts| is_among(counts.all));
        let spelling =
            value.and_then(|it| it.spellings.iter().find(|(_, copies)| is_among(*copies)));
        spelling.map_or(Datum::Null, |(spelling, _)| spelling.as_ref().first())
    }

    fn most_frequent(&self) -> Datum<'_> {
        let most = self.counts().most;
        let value = self.find(&mut |counts| counts.most == most);
        value.map_or(Datum::Null, |value| value.spellings[0].0.as_ref().first())
    }
}

#[derive(Default)]
struct Group {
    /// Each spelling of the key, with a record of the direct arguments if the row passes the filter.
    heads: BTreeMap<(Row, Row), Diff>,
    values: Node<Value>,
}

struct OrderedSets {
    aggregates: Rc<[Aggregate]>,
    order: ColumnOrder,
    evaluator: Evaluator,
    groups: HashMap<Row, Group>,
    size: Size,
}

impl OrderedSets {
    fn result(&mut self, key: RowRef<'_>, group: &Group) -> Option<Result<Row>> {
        let ((spelled, _), _) = group.heads.first_key_value()?;
        let direct = group.heads.keys().find_map(|(_, direct)| match direct.as_ref().first() {
            Datum::Record(arguments) => Some(arguments),
            _ => None,
        });
        Some(self.evaluator.run(&[], |Scratch { arena, context, .. }| {
            let mut row = Key::spelling(key, spelled.as_ref()).to_row();
            for (at, Aggregate { function, .. }) in self.aggregates.iter().enumerate() {
                let direct = direct.and_then(|arguments| arguments.iter().nth(at));
                let result = direct.map(|it| function.pick(it, &group.values, arena, *context));
                row.push(result.unwrap_or(Ok(Datum::Null))?);
            }
            Ok(row)
        }))
    }
}

impl Stateful for OrderedSets {
    fn apply(&mut self, key: RowRef<'_>, changes: &[(RowRef<'_>, Diff)], emit: Emit<'_>) {
        let mut group = self.groups.remove(&key.to_row()).unwrap_or_default();
        let (before, mut values) = (self.result(key, &group), Vec::new());
        for (row, diff) in changes {
            let ((spelled, rest), diff) = (row.split_at(1), *diff);
            let (Datum::Record(spelled), (direct, value)) = (spelled.first(), rest.split_at(1))
            else {
                continue;
            };
            let head = (spelled.to_row(), direct.to_row());
            let count = group.heads.get(&head).map_or(diff, |count| count.wrapping_add(diff));
            _ = if count == 0 {
                group.heads.remove(&head)
            } else {
                group.heads.insert(head, count)
            };
            if !value.first().is_null() {
                let mut order = Vec::new();
                self.order.push_key(&mut order, value.first());
                values.push(Value {
                    order: order.into(),
                    spellings: smallvec![(value.to_row(), diff)],
                });
            }
        }
        group.values.update(values, &mut self.size);
        let after = self.result(key, &group);
        if before != after {
            before.into_iter().for_each(|result| emit(result, -1));
            after.into_iter().for_each(|result| emit(result, 1));
        }
        self.groups.extend((!group.heads.is_empty()).then(|| (key.to_row(), group)));
    }

    fn footprint(&self) -> Footprint {
        let groups = Footprint { rows: 0, bytes: self.groups.len() as u64 * GROUP_BYTES };
        [self.size.footprint(), groups].into_iter().sum()
    }
}

impl<'scope> Renderer<'scope> {
    /// For aggregates that share one ordered set, outside loops.
    pub(super) fn ordered_sets(
        &mut self,
        input: Rows<'scope>,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
    ) -> Rows<'scope> {
        let (_, order) = aggregates[0].ordered_set().expect("it is called WITHIN GROUP");
        let scalars = key.iter().chain(aggregates.iter().flat_map(Aggregate::scalars));
        let (calls, mut evaluator) = (Rc::clone(&aggregates), self.evaluator.reading(scalars));
        let values = self.try_pack(input, "AggregateInputs", move |row, stamp, diff, router| {
            evaluator.run(&[row], |scratch| {
                let (key, Scratch { columns, arena, context }) = (scratch.key(&key)?, scratch);
                let mut value = Datum::Null;
                let passes = calls[0].eval_inputs(columns, arena, *context, |last| value = last)?;
                let mut direct = Row::default();
                for call in calls.iter().filter(|_| passes) {
                    let argument = call.inputs.split_last().and_then(|(_, direct)| direct.first());
                    direct.push(
                        argument.map_or(Ok(Datum::Null), |it| it.eval(columns, arena, *context))?,
                    );
                }
                let direct = if passes { Datum::Record(direct.as_ref()) } else { Datum::Null };
                let value = Row::pack([Datum::Record(key.spelled.as_ref()), direct, value]);
                router.push(key.canonical.as_ref(), value.as_ref(), stamp, diff);
                Ok::<_, Error>(())
            })
        });
        let (evaluator, (groups, size)) = (self.evaluator.clone(), Default::default());
        self.stateful(
            values,
            "OrderedSets",
            OrderedSets { aggregates, order, evaluator, groups, size },
        )
    }
}
