//! An ordered map of bytes to bytes, for the state of operators that change it in place.
//!
//! It is a B-tree whose leaves are pages. Its inner nodes stay in memory, are copied when a saved state
//! shares them, and can say something of all the values beneath them, such as their sum.

mod leaf;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::cmp::Ordering;
use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use freshet_repr::Diff;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::leaf::{BLOCK_ENTRIES, Leaf};
use crate::pages::{Page, Shelf};
use crate::saving::{Captured, SectionReader, SectionWriter};

const MAX_CHILDREN: usize = 24;
/// A leaf is smaller than a chunk, since each change writes a whole one again.
const LEAVES_A_PAGE: usize = 8;

pub trait Summary: Clone + Default + Send + Sync + Serialize + DeserializeOwned + 'static {
    fn add_value(&mut self, value: &[u8]);

    fn add(&mut self, later: &Self);
}

impl Summary for () {
    fn add_value(&mut self, _: &[u8]) {}

    fn add(&mut self, (): &()) {}
}

type Bound = Arc<[u8]>;
/// Of a leaf and of the next one.
type Bounds<'a> = [Option<&'a Bound>; 2];

#[derive(Clone)]
struct Child<S: Summary> {
    /// Its keys are not below this, unless it is the first of its parent.
    bound: Bound,
    summary: OnceLock<S>,
    node: Node<S>,
}

/// Only the root is ever empty.
#[derive(Clone)]
enum Node<S: Summary> {
    Leaf(Page<Leaf<S>>),
    Inner(Arc<Vec<Child<S>>>),
}

#[derive(Clone)]
pub struct Tree<S: Summary> {
    root: Arc<Vec<Child<S>>>,
    entries: usize,
    shelf: Arc<Shelf>,
}

/// A clone is the same map. No value is empty.
#[derive(Clone)]
pub struct PagedMap<S: Summary = ()> {
    tree: Rc<RefCell<Tree<S>>>,
    scratch: RefCell<Vec<u8>>,
}

/// It keeps its leaf in memory, and a change to that leaf has to copy it.
pub struct Entry<S: Summary = ()> {
    leaf: Arc<Leaf<S>>,
    at: usize,
}

/// What a search comes upon.
pub enum Part<'a, S> {
    /// Of some entries that are all within its range.
    Several(&'a S),
    One {
        key: &'a [u8],
        value: &'a [u8],
    },
}

pub enum Step {
    /// Shows what it consists of.
    Enter,
    Pass,
    Stop,
}

/// The count that a value starts with.
pub fn count_in(value: &[u8]) -> Diff {
    value.first_chunk().map_or(0, |bytes| Diff::from_le_bytes(*bytes))
}

impl<S: Summary> Entry<S> {
    pub fn key(&self) -> &[u8] {
        self.leaf.key(self.at)
    }

    pub fn value(&self) -> &[u8] {
        self.leaf.value(self.at)
    }
}

impl<S: Summary> Child<S> {
    fn new(bound: Bound, node: Node<S>) -> Child<S> {
        Child { bound, summary: OnceLock::new(), node }
    }

    fn summary(&self) -> &S {
        self.summary.get_or_init(|| match &self.node {
            Node::Leaf(page) => {
                let leaf = page.get();
                leaf.summarize(0..leaf.len())
            }
            Node::Inner(children) => {
                let mut summary = S::default();
                children.iter().for_each(|child| summary.add(child.summary()));
                summary
            }
        })
    }
}

/// As `cmp`. Keys are short, so a call of `memcmp` would cost more than the comparison.
#[inline]
fn compare(mut left: &[u8], mut right: &[u8]) -> Ordering {
    while let Some(((a, rest), (b, others))) =
        left.split_first_chunk().zip(right.split_first_chunk())
    {
        if a != b {
            return u64::from_be_bytes(*a).cmp(&u64::from_be_bytes(*b));
        }
        (left, right) = (rest, others);
    }
    left.iter().cmp(right)
}

/// The last child whose bound `is_before`.
#[inline]
fn position<S: Summary>(children: &[Child<S>], is_before: impl Fn(&[u8]) -> bool) -> usize {
    let later = &children[1..];
    // Builds append.
    if later.last().is_none_or(|last| is_before(&last.bound)) {
        return later.len();
    }
    later.partition_point(|child| is_before(&child.bound))
}

impl<S: Summary> Tree<S> {
    /// The last leaf whose bound `is_before`.
    fn leaf(&self, is_before: impl Fn(&[u8]) -> bool) -> Option<(Arc<Leaf<S>>, Bounds<'_>)> {
        let (mut children, mut bounds) = (Some(&self.root).filter(|it| !it.is_empty())?, [None; 2]);
        loop {
            let at = position(children, &is_before);
            bounds[0] = (at > 0).then_some(&children[at].bound).or(bounds[0]);
            bounds[1] = children.get(at + 1).map(|next| &next.bound).or(bounds[1]);
            match &children[at].node {
                Node::Leaf(page) => return Some((page.get(), bounds)),
                Node::Inner(inner) => children = inner,
            }
        }
    }
}

/// `edit` returns what the leaf has split off.
fn edit_in<S: Summary>(
    children: &mut Arc<Vec<Child<S>>>,
    key: &[u8],
    edit: &mut dyn FnMut(&mut Leaf<S>) -> Option<Leaf<S>>,
) {
    let children = Arc::make_mut(children);
    let at = position(children, |bound| compare(bound, key).is_le());
    let child = &mut children[at];
    child.summary.take();
    let (is_empty, sibling) = match &mut child.node {
        Node::Leaf(page) => {
            let (is_empty, later) = page.modify(|leaf| {
                let later = edit(leaf).map(|later| {
                    // It will seldom change again, and may be on disk when a search needs this.
                    child.summary = leaf.summarize(0..leaf.len()).into();
                    let (last, first) = (leaf.key(leaf.len() - 1), later.key(0));
                    let shared = last.iter().zip(first).take_while(|(a, b)| a == b).count();
                    (Bound::from(&first[..=shared]), later)
                });
                (leaf.len() == 0, later)
            });
            (
                is_empty,
                later.map(|(bound, it)| Child::new(bound, Node::Leaf(Page::new(it, page.shelf())))),
            )
        }
        Node::Inner(inner) => {
            edit_in(inner, key, edit);
            (inner.is_empty(), split_if_full(inner))
        }
    };
    if is_empty {
        children.remove(at);
    } else if let Some(sibling) = sibling {
        children.insert(at + 1, sibling);
    }
}

fn split_if_full<S: Summary>(children: &mut Arc<Vec<Child<S>>>) -> Option<Child<S>> {
    (children.len() > MAX_CHILDREN).then(|| {
        let later = Arc::make_mut(children).split_off(MAX_CHILDREN / 2 + 1);
        parent(later)
    })
}

fn parent<S: Summary>(children: Vec<Child<S>>) -> Child<S> {
    Child::new(Arc::clone(&children[0].bound), Node::Inner(Arc::new(children)))
}

/// `is_cut` says whether the children may have keys below the range, and above it.
fn search_in<S: Summary>(
    children: &[Child<S>],
    range @ (from, through): (&[u8], &[u8]),
    is_cut: [bool; 2],
    visit: &mut impl FnMut(Part<'_, S>) -> Step,
) -> ControlFlow<()> {
    let is_not_above = |key: &[u8]| compare(&key[..key.len().min(through.len())], through).is_le();
    let enters = |step| match step {
        Step::Enter => ControlFlow::Continue(true),
        Step::Pass => ControlFlow::Continue(false),
        Step::Stop => ControlFlow::Break(()),
    };
    let first =
        if is_cut[0] { position(children, |bound| compare(bound, from).is_le()) } else { 0 };
    let last = if is_cut[1] { position(children, is_not_above) } else { children.len() - 1 };
    for (at, child) in children.iter().enumerate().take(last + 1).skip(first) {
        let is_cut = [is_cut[0] && at == first, is_cut[1] && at == last];
        if is_cut == [false; 2] && !enters(visit(Part::Several(child.summary())))? {
            continue;
        }
        let leaf = match &child.node {
            Node::Leaf(page) => page.get(),
            Node::Inner(inner) => {
                search_in(inner, range, is_cut, visit)?;
                continue;
            }
        };
        let mut at =
            if is_cut[0] { leaf.partition_point(|key| compare(key, from).is_lt()) } else { 0 };
        let end = if is_cut[1] { leaf.partition_point(is_not_above) } else { leaf.len() };
        while at < end {
            let is_block = at % BLOCK_ENTRIES == 0 && at + BLOCK_ENTRIES <= end;
            if is_block && !enters(visit(Part::Several(&leaf.blocks()[at / BLOCK_ENTRIES])))? {
                at += BLOCK_ENTRIES;
            } else {
                enters(visit(Part::One { key: leaf.key(at), value: leaf.value(at) }))?;
                at += 1;
            }
        }
    }
    ControlFlow::Continue(())
}

impl<S: Summary> PagedMap<S> {
    pub fn new(shelf: &Arc<Shelf>, saved: Option<SectionReader>) -> PagedMap<S> {
        let (mut level, mut entries) = (Vec::new(), 0);
        if let Some(mut section) = saved {
            entries = section.take();
            while let Some((bound, summary)) = section.take::<Option<(Vec<u8>, Option<S>)>>() {
                let (node, summary) =
                    (Node::Leaf(section.take_page(shelf)), summary.map(OnceLock::from));
                level.push(Child {
                    bound: bound.into(),
                    summary: summary.unwrap_or_default(),
                    node,
                });
            }
        }
        while level.len() > MAX_CHILDREN {
            let mut children = level.into_iter().peekable();
            let next = || {
                children
                    .peek()
                    .is_some()
                    .then(|| parent(children.by_ref().take(MAX_CHILDREN).collect()))
            };
            level = std::iter::from_fn(next).collect();
        }
        let tree = Tree { root: Arc::new(level), entries, shelf: Arc::clone(shelf) };
        PagedMap { tree: Rc::new(RefCell::new(tree)), scratch: RefCell::default() }
    }

    pub fn len(&self) -> usize {
        self.tree.borrow().entries
    }

    pub fn capture(&self) -> Tree<S> {
        self.tree.borrow().clone()
    }

    pub fn get(&self, key: &[u8]) -> Option<Entry<S>> {
        let (leaf, _) = self.tree.borrow().leaf(|bound| compare(bound, key).is_le())?;
        leaf.find(key).ok().map(|at| Entry { leaf, at })
    }

    /// `change` gets the key's value, and writes the next one. Either is empty if there is no entry.
    pub fn update(&self, key: &[u8], change: impl FnOnce(&[u8], &mut Vec<u8>)) {
        let Tree { root, entries, shelf } = &mut *self.tree.borrow_mut();
        if root.is_empty() {
            let leaf = Node::Leaf(Page::new(Leaf::default(), shelf));
            Arc::make_mut(root).push(Child::new(Bound::default(), leaf));
        }
        let (mut change, value) = (Some(change), &mut *self.scratch.borrow_mut());
        edit_in(root, key, &mut |leaf| {
            let found = leaf.find(key);
            value.clear();
            change.take()?(found.map_or(&[], |at| leaf.value(at)), value);
            *entries = *entries + usize::from(!value.is_empty()) - usize::from(found.is_ok());
            leaf.set(found, key, value);
            let limit = (shelf.page_bytes / LEAVES_A_PAGE).max(128);
            leaf.split_if_full(found.unwrap_or_else(|at| at), limit)
        });
        if let Some(sibling) = split_if_full(root) {
            *root = Arc::new(vec![
                Child::new(Bound::default(), Node::Inner(Arc::clone(root))),
                sibling,
            ]);
        } else if let [Child { node: Node::Inner(only), .. }] = &root[..] {
            *root = Arc::clone(only);
        }
    }

    pub fn put(&self, key: &[u8], value: &[u8]) {
        self.update(key, |_, next| next.extend_from_slice(value));
    }

    /// For values that are a count and then `rest`. Returns the count that it had. At 0 the entry goes.
    pub fn add(&self, key: &[u8], diff: Diff, rest: &[u8]) -> Diff {
        let mut before = 0;
        self.update(key, |value, next| {
            before = count_in(value);
            if before.wrapping_add(diff) != 0 {
                next.extend(before.wrapping_add(diff).to_le_bytes());
                next.extend_from_slice(rest);
            }
        });
        before
    }

    /// The entries from `key` on. The map may change meanwhile, up to the last key that was given.
    pub fn from(&self, key: &[u8]) -> impl Iterator<Item = Entry<S>> + use<S> {
        let tree = Rc::clone(&self.tree);
        let seek = move |key: &[u8]| {
            let tree = tree.borrow();
            let (leaf, [_, next]) = tree.leaf(|bound| compare(bound, key).is_le())?;
            Some((leaf.partition_point(|it| it < key)..leaf.len(), leaf, next.cloned()))
        };
        let mut place = seek(key);
        std::iter::from_fn(move || {
            loop {
                let (entries, leaf, next) = place.as_mut()?;
                match entries.next() {
                    Some(at) => return Some(Entry { leaf: Arc::clone(leaf), at }),
                    None => place = next.as_ref().and_then(|next| seek(next)),
                }
            }
        })
    }

    /// The entries before `key`, from the last one backwards.
    pub fn before(&self, key: &[u8]) -> impl Iterator<Item = Entry<S>> + use<S> {
        let tree = Rc::clone(&self.tree);
        let seek = move |key: &[u8]| {
            let tree = tree.borrow();
            let (leaf, [own, _]) = tree.leaf(|bound| bound < key)?;
            Some((0..leaf.partition_point(|it| it < key), leaf, own.cloned()))
        };
        let mut place = seek(key);
        std::iter::from_fn(move || {
            loop {
                let (entries, leaf, own) = place.as_mut()?;
                match entries.next_back() {
                    Some(at) => return Some(Entry { leaf: Arc::clone(leaf), at }),
                    None => place = own.as_ref().and_then(|own| seek(own)),
                }
            }
        })
    }

    /// Goes through the keys from `from` up to the last that starts with `through`, or would come before that.
    pub fn search(&self, from: &[u8], through: &[u8], mut visit: impl FnMut(Part<'_, S>) -> Step) {
        let root = &self.tree.borrow().root;
        if !root.is_empty() {
            let _ = search_in(root, (from, through), [!from.is_empty(), true], &mut visit);
        }
    }
}

fn write_leaves<S: Summary>(
    children: &[Child<S>],
    first: &[u8],
    section: &mut SectionWriter,
) -> io::Result<()> {
    children.iter().enumerate().try_for_each(|(at, child)| {
        let bound = if at == 0 { first } else { &child.bound };
        match &child.node {
            Node::Leaf(page) => section
                .put(&Some((bound, child.summary.get())))
                .and_then(|()| section.put_page(page)),
            Node::Inner(inner) => write_leaves(inner, bound, section),
        }
    })
}

impl<S: Summary> Captured for Tree<S> {
    fn write(&self, section: &mut SectionWriter) -> io::Result<()> {
        section.put(&self.entries)?;
        write_leaves(&self.root, &[], section)?;
        section.put(&None::<()>)
    }
}
