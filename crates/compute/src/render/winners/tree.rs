//! The candidates of one large group: a B-tree over its arranged values, which holds no copy of them.
//!
//! A node stands for a range of values, and has the few of them that could win. A new value only meets
//! those. The range of a leaf is read, and split if it has grown, only when one of its candidates goes.
//! So a group that only grows stays a single leaf.

use std::ops::Range;

use freshet_repr::{Diff, Row, RowRef, memory};

use super::Thin;
use crate::arrangement::{self, Batch};
use crate::stamp::Moment;

/// The values that a leaf is made with.
pub const LEAF_VALUES: usize = 64;
/// A node that gets twice as many children is split.
const FAN_IN: usize = 16;

type Counted<'a> = (RowRef<'a>, Diff);

/// The values of a group, as of one time.
pub struct Values<'a> {
    /// Their positions in each batch.
    pub runs: Vec<(&'a Batch, Range<usize>)>,
    pub time: Moment,
}

fn partition_point(mut range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if is_before(middle) { range.start = middle + 1 } else { range.end = middle }
    }
    range.start
}

fn add_up(values: &mut Vec<Counted<'_>>) {
    // This sort merges the runs that it finds.
    values.sort_by_key(|(value, _)| *value);
    values.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        kept.1 += if is_same { next.1 } else { 0 };
        is_same
    });
}

impl<'a> Values<'a> {
    fn between(&self, least: RowRef<'_>, greatest: RowRef<'_>) -> Values<'a> {
        let narrow = |(batch, all): &(&'a Batch, Range<usize>)| {
            let start = partition_point(all.clone(), |at| arrangement::value(batch, at) < least);
            let is_within = |at| arrangement::value(batch, at) <= greatest;
            (*batch, start..partition_point(start..all.end, is_within))
        };
        Values { runs: self.runs.iter().map(narrow).collect(), time: self.time }
    }

    /// What reading them costs: a value counts in each batch, and so does one that has gone.
    pub fn stored(&self) -> usize {
        self.runs.iter().map(|(_, run)| run.len()).sum()
    }

    /// In order, with those that have gone. None if the dataflow is out of memory.
    fn read(&self) -> Vec<Counted<'a>> {
        let mut values = Vec::new();
        if memory::check_room(self.stored() * size_of::<Counted<'_>>()).is_err() {
            return values;
        }
        values.reserve_exact(self.stored());
        for (batch, run) in &self.runs {
            values.extend(run.clone().map(|at| {
                let updates = arrangement::updates(batch, at).filter(|it| it.0.time <= self.time);
                (arrangement::value(batch, at), updates.map(|(_, diff)| diff).sum::<Diff>())
            }));
        }
        add_up(&mut values);
        values
    }
}

struct Node {
    /// No value lies between two nodes.
    least: Row,
    greatest: Row,
    /// In order.
    candidates: Vec<(Row, Diff)>,
    children: Vec<Node>,
    /// With all beneath it.
    bytes: usize,
}

impl Node {
    fn candidates(&self) -> impl Iterator<Item = Counted<'_>> {
        self.candidates.iter().map(|(value, count)| (value.as_ref(), *count))
    }

    fn has_candidate(&self, value: RowRef<'_>) -> bool {
        self.candidates.binary_search_by(|(own, _)| own.as_ref().cmp(&value)).is_ok()
    }
}

#[derive(Default)]
pub struct Tree(Option<Node>);

impl Tree {
    pub fn of(values: &Values<'_>, thin: &mut Thin) -> Tree {
        Tree(Editor { values, thin }.leaf(&values.read()))
    }

    /// `changes` are in order, and `values` has them already.
    pub fn update(&mut self, changes: &[Counted<'_>], values: &Values<'_>, thin: &mut Thin) {
        let (mut editor, mut level) = (Editor { values, thin }, Vec::from_iter(self.0.take()));
        match level.is_empty() {
            true => level.extend(editor.leaf(changes)),
            false => editor.update(&mut level, changes),
        }
        while level.len() > 1 {
            level = editor.parents(level);
        }
        self.0 = level.pop();
        while let Some(mut root) = self.0.take_if(|root| root.children.len() == 1) {
            self.0 = root.children.pop();
        }
    }

    pub fn candidates(&self) -> Vec<Counted<'_>> {
        self.0.iter().flat_map(Node::candidates).collect()
    }

    /// 0 if the group is empty.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |root| root.bytes)
    }
}

struct Editor<'a, 'v> {
    values: &'a Values<'v>,
    thin: &'a mut Thin,
}

impl Editor<'_, '_> {
    fn node(&mut self, (least, greatest): (RowRef<'_>, RowRef<'_>), all: &[Counted<'_>]) -> Node {
        let mut candidates = Vec::new();
        (self.thin)(all, &mut candidates);
        candidates.sort_unstable();
        let rows = candidates.iter().map(|(value, _)| value.as_ref()).chain([least, greatest]);
        let bytes = size_of::<Node>()
            + size_of_val(&candidates[..])
            + rows.map(|row| row.bytes().len()).sum::<usize>();
        let (least, greatest) = (least.to_row(), greatest.to_row());
        Node { least, greatest, candidates, children: Vec::new(), bytes }
    }

    fn leaf(&mut self, values: &[Counted<'_>]) -> Option<Node> {
        let present = Vec::from_iter(values.iter().copied().filter(|(_, count)| *count > 0));
        Some(self.node((present.first()?.0, present.last()?.0), &present))
    }

    fn parents(&mut self, nodes: Vec<Node>) -> Vec<Node> {
        let size = if nodes.len() < 2 * FAN_IN { nodes.len() } else { FAN_IN };
        let mut nodes = nodes.into_iter();
        let parent = || {
            let children = Vec::from_iter(nodes.by_ref().take(size));
            let bounds = (children.first()?.least.as_ref(), children.last()?.greatest.as_ref());
            let all = Vec::from_iter(children.iter().flat_map(Node::candidates));
            let parent = self.node(bounds, &all);
            let bytes = parent.bytes + children.iter().map(|child| child.bytes).sum::<usize>();
            Some(Node { children, bytes, ..parent })
        };
        std::iter::from_fn(parent).collect()
    }

    fn update(&mut self, siblings: &mut Vec<Node>, mut changes: &[Counted<'_>]) {
        while let Some((last, _)) = changes.last() {
            let at = siblings[1..].partition_point(|node| node.least.as_ref() <= *last);
            let (mut node, own) = (siblings.remove(at), &mut &[][..]);
            let is_earlier = |(value, _): &Counted<'_>| at > 0 && *value < node.least.as_ref();
            (changes, *own) = changes.split_at(changes.partition_point(is_earlier));
            let successors = if node.children.is_empty() {
                self.update_leaf(&node, own)
            } else {
                self.update(&mut node.children, own);
                self.parents(node.children)
            };
            siblings.splice(at..at, successors);
        }
    }

    fn update_leaf(&mut self, leaf: &Node, changes: &[Counted<'_>]) -> Vec<Node> {
        let (least, greatest) = (leaf.least.as_ref(), leaf.greatest.as_ref());
        // A leaf that grew across many values that have gone would read them again and again.
        let is_far =
            |from, to, new: usize| self.values.between(from, to).stored() > new + LEAF_VALUES;
        let below = changes.partition_point(|(value, _)| *value < least);
        let below = if below > 0 && is_far(changes[0].0, least, below) { below } else { 0 };
        let above = changes.len() - changes.partition_point(|(value, _)| *value <= greatest);
        let last = changes[changes.len() - 1].0;
        let above = if above > 0 && is_far(greatest, last, above) { above } else { 0 };
        let (below, rest) = changes.split_at(below);
        let (own, above) = rest.split_at(rest.len() - above);

        let least = own.first().map_or(least, |(first, _)| least.min(*first));
        let greatest = own.last().map_or(greatest, |(last, _)| greatest.max(*last));
        let mut leaves = Vec::from_iter(self.leaf(below));
        if own.iter().any(|(value, diff)| *diff < 0 && leaf.has_candidate(*value)) {
            let values = self.values.between(least, greatest).read();
            leaves.extend(values.chunks(LEAF_VALUES).filter_map(|values| self.leaf(values)));
        } else {
            let new = own.iter().copied().filter(|(_, diff)| *diff > 0);
            let mut all = Vec::from_iter(leaf.candidates().chain(new));
            add_up(&mut all);
            leaves.push(self.node((least, greatest), &all));
        }
        leaves.extend(self.leaf(above));
        leaves
    }
}
