//! The candidates of one large group: a B-tree over its arranged values, which holds no copy of them.
//!
//! A node stands for a range of values, and has the few of them that could win. A new value only meets
//! those. The range of a leaf is read, and split if it has grown, only when one of its candidates goes.
//! So a group that only grows stays a single leaf.

use bincode::Options;
use freshet_repr::{Diff, Row, RowRef};
use serde::{Deserialize, Serialize};

use super::Thin;
use crate::arrangement::{Hashed, TraceCursor};
use crate::paged_map::PagedMap;
use crate::stamp::Moment;

/// The values that a leaf is made with.
pub const LEAF_VALUES: usize = 64;
/// After so many leaves have come of one, the next are twice as large. Each is split in its own time.
const DOUBLING_LEAVES: usize = 1024;
/// A node that gets twice as many children is split.
const FAN_IN: usize = 16;

/// What a key of the map starts with: the root of a group, or the children of a node.
const ROOT: u8 = 0;
const CHILDREN: u8 = 1;

type Counted<'a> = (RowRef<'a>, Diff);

#[derive(Serialize, Deserialize)]
pub struct Node {
    /// No value lies between two nodes.
    least: Row,
    greatest: Row,
    /// In order.
    candidates: Vec<(Row, Diff)>,
    /// The number under which the map has them.
    children: Option<u64>,
}

impl Node {
    fn candidates(&self) -> impl Iterator<Item = Counted<'_>> {
        self.candidates.iter().map(|(value, count)| (value.as_ref(), *count))
    }

    fn has_candidate(&self, value: RowRef<'_>) -> bool {
        self.candidates.binary_search_by(|(own, _)| own.as_ref().cmp(&value)).is_ok()
    }
}

/// The trees of all groups.
pub struct Forest {
    nodes: PagedMap,
    thin: Box<Thin>,
    /// `None` until it is needed.
    next_number: Option<u64>,
}

fn root_key(key: Hashed<'_>) -> Vec<u8> {
    let mut bytes = vec![ROOT];
    key.push_to(&mut bytes);
    bytes
}

fn children_key(number: u64) -> Vec<u8> {
    [&[CHILDREN][..], &number.to_be_bytes()].concat()
}

impl Forest {
    pub fn new(nodes: PagedMap, thin: Box<Thin>) -> Forest {
        Forest { nodes, thin, next_number: None }
    }

    fn read<T: serde::de::DeserializeOwned>(&self, key: &[u8]) -> Option<T> {
        Some(
            bincode::options()
                .deserialize(self.nodes.get(key)?.value())
                .expect("it was written here"),
        )
    }

    fn write(&self, key: &[u8], item: Option<&impl Serialize>) {
        self.nodes.update(key, |_, value| {
            item.inspect(|item| {
                bincode::options().serialize_into(value, item).expect("it is rows")
            });
        });
    }

    pub fn tree(&self, key: Hashed<'_>) -> Option<Node> {
        (self.nodes.len() > 0).then(|| self.read(&root_key(key)))?
    }

    /// `values` has the earlier batches, and then the one with the changes.
    pub fn edit<'a>(
        &'a mut self,
        root: Option<Node>,
        key: Hashed<'a>,
        values: &'a mut TraceCursor,
    ) -> Editor<'a> {
        let mut editor = Editor { forest: self, key, values, applied: (0, None), root };
        if editor.root.is_none() {
            editor.values.seek(key);
            let leaves = editor.read_leaves(usize::MAX);
            editor.set_root(leaves);
        }
        editor
    }

    fn take_children(&mut self, number: u64) -> Vec<Node> {
        let children = self.read(&children_key(number)).expect("its parent refers to it");
        self.nodes.put(&children_key(number), &[]);
        children
    }

    fn put_children(&mut self, children: &[Node]) -> u64 {
        let next = self.next_number.get_or_insert_with(|| {
            let last =
                self.nodes.before(&[CHILDREN + 1]).next().filter(|it| it.key()[0] == CHILDREN);
            last.and_then(|it| Some(u64::from_be_bytes(*it.key().last_chunk()?) + 1)).unwrap_or(0)
        });
        let number = std::mem::replace(next, *next + 1);
        self.write(&children_key(number), Some(&children));
        number
    }
}

fn node(thin: &mut Thin, (least, greatest): (RowRef<'_>, RowRef<'_>), all: &[Counted<'_>]) -> Node {
    let mut candidates = Vec::new();
    thin(all, &mut candidates);
    candidates.sort_unstable();
    Node { least: least.to_row(), greatest: greatest.to_row(), candidates, children: None }
}

fn leaf(thin: &mut Thin, values: &[Counted<'_>]) -> Option<Node> {
    let present = Vec::from_iter(values.iter().copied().filter(|(_, count)| *count > 0));
    Some(node(thin, (present.first()?.0, present.last()?.0), &present))
}

/// The leaf with more values, none of which takes a candidate away.
fn grown(thin: &mut Thin, leaf: &Node, changes: &[Counted<'_>]) -> Node {
    let mut all =
        Vec::from_iter(leaf.candidates().chain(changes.iter().copied().filter(|it| it.1 > 0)));
    // This sort merges the runs that it finds.
    all.sort_by_key(|(value, _)| *value);
    all.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        kept.1 += if is_same { next.1 } else { 0 };
        is_same
    });
    node(thin, hull(leaf, changes), &all)
}

fn hull<'a>(leaf: &'a Node, changes: &[Counted<'a>]) -> (RowRef<'a>, RowRef<'a>) {
    let (least, greatest) = (leaf.least.as_ref(), leaf.greatest.as_ref());
    (
        changes.first().map_or(least, |(first, _)| least.min(*first)),
        changes.last().map_or(greatest, |(last, _)| greatest.max(*last)),
    )
}

/// The tree of one group, while a batch changes it.
pub struct Editor<'a> {
    forest: &'a mut Forest,
    key: Hashed<'a>,
    values: &'a mut TraceCursor,
    /// The last change that the tree has, by time and then by value.
    applied: (Moment, Option<Row>),
    root: Option<Node>,
}

impl Editor<'_> {
    /// `changes` are in order, and follow all earlier ones.
    pub fn update(&mut self, time: Moment, changes: &[Counted<'_>]) {
        let Some((last, _)) = changes.last() else { return };
        self.applied = (time, Some(last.to_row()));
        let mut level = Vec::from_iter(self.root.take());
        match level.is_empty() {
            true => level.extend(leaf(&mut self.forest.thin, changes)),
            false => self.update_siblings(&mut level, changes),
        }
        self.set_root(level);
    }

    fn set_root(&mut self, mut level: Vec<Node>) {
        while level.len() > 1 {
            level = self.parents(level);
        }
        self.root = level.pop();
    }

    /// None if the group is empty.
    pub fn candidates(&self) -> Vec<Counted<'_>> {
        self.root.iter().flat_map(Node::candidates).collect()
    }

    pub fn finish(self) {
        self.forest.write(&root_key(self.key), self.root.as_ref());
    }

    /// Of the values that the cursor has gone to, with `size` of them in the first ones.
    fn read_leaves(&mut self, size: usize) -> Vec<Node> {
        let Editor { values, forest, applied: (time, last), .. } = self;
        let (mut leaves, mut room) = (Vec::<Node>::new(), 0);
        while values.next_piece() {
            let count = |same: &[_]| {
                let value = values.value(same[0]);
                let counts = same.iter().flat_map(|place| {
                    let (is_new, last) =
                        (values.is_in_last_batch(*place), last.as_ref().map(Row::as_ref));
                    let updates = values.updates(std::slice::from_ref(place));
                    let applied = (*time, last);
                    updates
                        .filter(move |(stamp, _)| !is_new || (stamp.time, Some(value)) <= applied)
                });
                (value, counts.map(|(_, diff)| diff).sum::<Diff>())
            };
            let piece =
                Vec::from_iter(values.by_value().map(count).filter(|(_, count)| *count > 0));
            let mut rest = &piece[..];
            while !rest.is_empty() {
                let open = leaves.pop_if(|_| room > 0);
                if open.is_none() {
                    room = size.saturating_mul(1 << (leaves.len() / DOUBLING_LEAVES));
                }
                let own = rest.split_off(..room.min(rest.len())).unwrap_or_default();
                room -= own.len();
                match open {
                    Some(open) => leaves.push(grown(&mut forest.thin, &open, own)),
                    None => leaves.extend(leaf(&mut forest.thin, own)),
                }
            }
        }
        leaves
    }

    /// An only child stands in the place of its parent.
    fn parents(&mut self, nodes: Vec<Node>) -> Vec<Node> {
        let size = if nodes.len() < 2 * FAN_IN { nodes.len() } else { FAN_IN };
        let mut nodes = nodes.into_iter();
        let parent = || {
            let mut children = Vec::from_iter(nodes.by_ref().take(size));
            let [first, .., last] = &children[..] else { return children.pop() };
            let all = Vec::from_iter(children.iter().flat_map(Node::candidates));
            let parent =
                node(&mut self.forest.thin, (first.least.as_ref(), last.greatest.as_ref()), &all);
            Some(Node { children: Some(self.forest.put_children(&children)), ..parent })
        };
        std::iter::from_fn(parent).collect()
    }

    fn update_siblings(&mut self, siblings: &mut Vec<Node>, mut changes: &[Counted<'_>]) {
        while let Some((last, _)) = changes.last() {
            let at = siblings[1..].partition_point(|node| node.least.as_ref() <= *last);
            let (node, own) = (siblings.remove(at), &mut &[][..]);
            let is_earlier = |(value, _): &Counted<'_>| at > 0 && *value < node.least.as_ref();
            (changes, *own) = changes.split_at(changes.partition_point(is_earlier));
            let successors = match node.children {
                None => self.update_leaf(&node, own),
                Some(number) => {
                    let mut children = self.forest.take_children(number);
                    self.update_siblings(&mut children, own);
                    self.parents(children)
                }
            };
            siblings.splice(at..at, successors);
        }
    }

    fn update_leaf(&mut self, old: &Node, changes: &[Counted<'_>]) -> Vec<Node> {
        let (least, greatest) = (old.least.as_ref(), old.greatest.as_ref());
        // A leaf that grew across many values that have gone would read them again and again.
        let mut is_far = |from, to, new: usize| {
            self.values.seek_between(self.key, from, to);
            self.values.has_more_than(new + LEAF_VALUES)
        };
        let below = changes.partition_point(|(value, _)| *value < least);
        let below = if below > 0 && is_far(changes[0].0, least, below) { below } else { 0 };
        let above = changes.len() - changes.partition_point(|(value, _)| *value <= greatest);
        let last = changes[changes.len() - 1].0;
        let above = if above > 0 && is_far(greatest, last, above) { above } else { 0 };
        let (below, rest) = changes.split_at(below);
        let (own, above) = rest.split_at(rest.len() - above);

        let mut leaves = Vec::from_iter(leaf(&mut self.forest.thin, below));
        if own.iter().any(|(value, diff)| *diff < 0 && old.has_candidate(*value)) {
            let (least, greatest) = hull(old, own);
            self.values.seek_between(self.key, least, greatest);
            leaves.extend(self.read_leaves(LEAF_VALUES));
        } else {
            leaves.push(grown(&mut self.forest.thin, old, own));
        }
        leaves.extend(leaf(&mut self.forest.thin, above));
        leaves
    }
}
