//! A B-tree whose inner nodes say something of all the items beneath them, such as their number.

/// The items of a leaf, or the children of another node.
const MAX_WIDTH: usize = 32;

pub trait Item: Sized {
    type Summary;

    /// Items are in the order of these.
    fn key(&self) -> &[u8];

    /// Takes in a change that has the same key.
    fn absorb(&mut self, change: Self);

    fn is_empty(&self) -> bool;

    fn summarize(items: &[Self]) -> Self::Summary;

    fn combine(children: &[Child<Self>]) -> Self::Summary;

    /// The memory that it takes.
    fn bytes(&self) -> usize;
}

pub enum Node<T: Item> {
    Leaf(Vec<T>),
    Inner(Vec<Child<T>>),
}

/// It is never empty.
pub struct Child<T: Item> {
    pub first_key: Box<[u8]>,
    pub summary: T::Summary,
    pub node: Node<T>,
}

/// What some trees hold.
#[derive(Clone, Copy, Default)]
pub struct Size {
    items: usize,
    bytes: usize,
}

impl Size {
    pub fn footprint(self) -> crate::protocol::Footprint {
        crate::protocol::Footprint { rows: self.items as u64, bytes: self.bytes as u64 }
    }
}

impl<T: Item> Default for Node<T> {
    fn default() -> Self {
        Node::Leaf(Vec::new())
    }
}

impl<T: Item> Node<T> {
    pub fn update(&mut self, mut changes: Vec<T>, size: &mut Size) {
        changes.sort_unstable_by(|a, b| a.key().cmp(b.key()));
        let mut children = std::mem::take(self).merge(&mut changes.into_iter(), usize::MAX, size);
        while children.len() > 1 {
            children = split(children, Node::Inner);
        }
        *self = children.pop().map(|child| child.node).unwrap_or_default();
        while let Node::Inner(children) = self
            && children.len() == 1
        {
            *self = children.remove(0).node;
        }
    }

    /// Takes up to `count` changes, and returns what stands in its place.
    fn merge(
        self,
        changes: &mut std::vec::IntoIter<T>,
        count: usize,
        size: &mut Size,
    ) -> Vec<Child<T>> {
        let mut count = count.min(changes.len());
        match self {
            Node::Leaf(items) => {
                let mut merged: Vec<T> = Vec::with_capacity(items.len() + count);
                let mut items = items.into_iter();
                for change in changes.take(count) {
                    let earlier = items.as_slice().partition_point(|it| it.key() <= change.key());
                    merged.extend(items.by_ref().take(earlier));
                    let item = match merged.pop_if(|last| last.key() == change.key()) {
                        Some(mut item) => {
                            *size =
                                Size { items: size.items - 1, bytes: size.bytes - item.bytes() };
                            item.absorb(change);
                            item
                        }
                        None => change,
                    };
                    if !item.is_empty() {
                        *size = Size { items: size.items + 1, bytes: size.bytes + item.bytes() };
                        merged.push(item);
                    }
                }
                merged.extend(items);
                split(merged, Node::Leaf)
            }
            Node::Inner(children) => {
                let (mut merged, mut children) =
                    (Vec::with_capacity(children.len()), children.into_iter());
                while count > 0 {
                    let (key, later) = (changes.as_slice()[0].key(), &children.as_slice()[1..]);
                    let passed = later.partition_point(|child| *child.first_key <= *key);
                    merged.extend(children.by_ref().take(passed));
                    let Some(child) = children.next() else { break };
                    let own = children.as_slice().first().map_or(count, |next| {
                        changes.as_slice()[..count]
                            .partition_point(|it| *it.key() < *next.first_key)
                    });
                    merged.extend(child.node.merge(changes, own, size));
                    count -= own;
                }
                merged.extend(children);
                split(merged, Node::Inner)
            }
        }
    }
}

/// Into as few nodes as there can be, all about equally full.
fn split<T: Item, P>(parts: Vec<P>, node: fn(Vec<P>) -> Node<T>) -> Vec<Child<T>> {
    let child = |parts| {
        let node = node(parts);
        let (first_key, summary) = match &node {
            Node::Leaf(items) => (items[0].key().into(), T::summarize(items)),
            Node::Inner(children) => (children[0].first_key.clone(), T::combine(children)),
        };
        Child { first_key, summary, node }
    };
    let (nodes, mut parts) = (parts.len().div_ceil(MAX_WIDTH), parts.into_iter());
    let next = |left: usize| {
        let width = parts.len() / left;
        child(parts.by_ref().take(width).collect())
    };
    (1..=nodes).rev().map(next).collect()
}
