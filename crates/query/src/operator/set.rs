//! `UNION ALL`, `EXCEPT ALL`, `INTERSECT ALL` and `DISTINCT`.

use std::collections::VecDeque;
use std::rc::Rc;

use freshet_repr::{Diff, Result};

use crate::Rows;
use crate::groups::{Arrival, Groups};
use crate::meter::Meter;
use crate::node::Node;
use crate::overflow::Overflow;
use crate::runtime::Runtime;
use crate::stream::{self, Pulled};

pub fn union(inputs: Vec<Node>) -> Node {
    let inputs: Rc<[Node]> = inputs.into();
    let opened = Rc::clone(&inputs);
    let open = move || {
        let inputs = Rc::clone(&opened);
        Ok(stream::concat((0..inputs.len()).map(move |index| inputs[index].open())))
    };
    let arity = inputs.first().map_or(0, |first| first.arity);
    inputs.iter().fold(Node::new(Rc::new(open), arity), Node::reading)
}

/// Says how many copies of a row there are, from its counts on the two sides.
type Copies = fn(Diff, Diff) -> Diff;

pub fn except(runtime: &Rc<Runtime>, inputs: [Node; 2], meter: Meter) -> Node {
    compare_counts(runtime, inputs, meter, |left, right| left - right)
}

pub fn intersect(runtime: &Rc<Runtime>, inputs: [Node; 2], meter: Meter) -> Node {
    compare_counts(runtime, inputs, meter, Diff::min)
}

fn compare_counts(
    runtime: &Rc<Runtime>,
    [left, right]: [Node; 2],
    meter: Meter,
    copies: Copies,
) -> Node {
    let (runtime, arity, other) = (Rc::clone(runtime), left.arity, right.clone());
    let node = left.then(arity, move |mut left| {
        let mut groups = Groups::new(&runtime);
        while !runtime.should_spill(groups.bytes()) {
            let Some((row, count)) = stream::pull(&mut left)? else {
                let right = if groups.len() == 0 { stream::empty() } else { other.open()? };
                return kept_rows(&runtime, groups, negated(right), copies);
            };
            groups.add(row.as_ref(), count)?;
        }
        meter.note_spill();
        let mut overflow = Overflow::new(&runtime);
        let held = (0..groups.len()).map(move |at| Ok((groups.key(at).to_row(), groups.count(at))));
        for row in held.chain(left).chain(negated(other.open()?)) {
            row.and_then(|(row, count)| overflow.push(row.iter(), row.as_ref(), count))?;
        }
        let runtime = Rc::clone(&runtime);
        Ok(overflow
            .in_batches(move |rows| kept_rows(&runtime, Groups::new(&runtime), rows, copies)))
    });
    node.reading(&right)
}

fn negated(rows: Rows) -> Rows {
    Box::new(rows.map(|row| row.map(|(row, count)| (row, -count))))
}

/// `groups` has rows of the left side. In `rows`, those of the right side have negative counts, and
/// come after the equal ones of the left.
fn kept_rows(
    runtime: &Rc<Runtime>,
    mut groups: Groups,
    mut rows: Rows,
    copies: Copies,
) -> Result<Rows> {
    let mut right_counts: Vec<Diff> = vec![0; groups.len()];
    while let Some((row, count)) = stream::pull(&mut rows)? {
        if count > 0 {
            groups.add(row.as_ref(), count)?;
            right_counts.resize(groups.len(), 0);
        } else if let Some(group) = groups.find(row.as_ref()) {
            right_counts[group] = right_counts[group].saturating_sub(count);
        }
    }
    Ok(stream::indexed(runtime, 0..groups.len(), move |group| {
        let count = copies(groups.count(group), right_counts[group]);
        Ok((count > 0).then(|| (groups.key(group).to_row(), count)))
    }))
}

pub fn distinct(runtime: &Rc<Runtime>, input: Node, meter: Meter) -> Node {
    let (runtime, arity) = (Rc::clone(runtime), input.arity);
    input.then(arity, move |mut rows| {
        if arity == 0 {
            // There is only one row without columns, so `EXISTS` stops at its first.
            rows = Box::new(rows.take(1));
        }
        let (mut seen, mut rest) = (Some(Seen::new(&runtime)), stream::empty());
        seen.iter_mut().for_each(|seen| seen.may_spill = true);
        let meter = meter.clone();
        Ok(stream::generate(move || {
            if let Some(row) = seen.as_mut().map_or(Ok(None), |seen| seen.next_unseen(&mut rows))? {
                return Ok(Some(row));
            }
            if let Some(Seen { overflow: Some(overflow), runtime, .. }) = seen.take() {
                meter.note_spill();
                rest = overflow.in_batches(move |mut rows| {
                    let mut seen = Seen::new(&runtime);
                    Ok(stream::generate(move || seen.next_unseen(&mut rows)))
                });
            }
            stream::pull(&mut rest)
        }))
    })
}

/// The rows that have passed, out of one stream or of several in turn.
pub struct Seen {
    runtime: Rc<Runtime>,
    groups: Groups,
    /// Groups that wait for the stream's end, where their least spelling is known.
    waiting: VecDeque<usize>,
    /// How many groups earlier streams have brought.
    settled: usize,
    respelled: bool,
    may_spill: bool,
    /// Once it is set, it gets the rows of all further groups.
    overflow: Option<Overflow>,
}

impl Seen {
    pub fn new(runtime: &Rc<Runtime>) -> Seen {
        Seen {
            runtime: Rc::clone(runtime),
            groups: Groups::new(runtime),
            waiting: VecDeque::new(),
            settled: 0,
            respelled: false,
            may_spill: false,
            overflow: None,
        }
    }

    /// Whether a stream brought a lesser spelling of a row that an earlier one had passed on.
    pub fn is_respelled(&self) -> bool {
        self.respelled
    }

    pub fn next_unseen(&mut self, rows: &mut Rows) -> Pulled {
        while let Some((row, _)) = stream::pull(rows)? {
            if self.may_spill && self.runtime.should_spill(self.groups.bytes()) {
                self.overflow.get_or_insert_with(|| Overflow::new(&self.runtime));
            }
            if let Some(overflow) = &mut self.overflow
                && self.groups.find(row.as_ref()).is_none()
            {
                overflow.push(row.iter(), row.as_ref(), 1)?;
                continue;
            }
            match self.groups.add(row.as_ref(), 0)? {
                (_, Arrival::First) => return Ok(Some((row, 1))),
                (group, Arrival::FirstSpelling) => self.waiting.push_back(group),
                (group, Arrival::LesserSpelling) => self.respelled |= group < self.settled,
                (_, Arrival::Again) => {}
            }
        }
        *rows = stream::empty();
        self.settled = self.groups.len();
        self.runtime.tick()?;
        Ok(self.waiting.pop_front().map(|group| (self.groups.key(group).to_row(), 1)))
    }
}
