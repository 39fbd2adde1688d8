//! Compiled operators, and knowing when one would give the same rows again.

use std::cell::Cell;
use std::rc::Rc;

use freshet_expr::{Scalar, Volatility};
use freshet_repr::Result;

use crate::batched::Batched;
use crate::meter::Meter;
use crate::operator::access::Read;
use crate::order::Ordered;
use crate::runtime::Runtime;
use crate::{Rows, stream};

pub trait Operator {
    /// Starts the rows, and may do all of the work. A stream from an earlier call is not read again.
    fn open(self: Rc<Self>) -> Result<Rows>;
}

impl<F: Fn() -> Result<Rows>> Operator for F {
    fn open(self: Rc<Self>) -> Result<Rows> {
        self()
    }
}

/// Counts the changes of something that a loop changes.
#[derive(Clone, Default)]
pub struct Version(Rc<Cell<u64>>);

impl Version {
    pub fn advance(&self) {
        self.0.set(self.0.get() + 1);
    }

    fn is(&self, other: &Version) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

/// Stands for the rows of one node at one moment: equal stamps mean equal rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(u64);

#[derive(Clone)]
pub struct Node {
    operator: Rc<dyn Operator>,
    pub arity: usize,
    /// Everything changeable that the rows depend on.
    versions: Vec<Version>,
    volatile: bool,
    /// Set if the node reads a collection directly.
    pub read: Option<Rc<Read>>,
    pub ordered: Ordered,
    pub batched: Option<Batched>,
}

impl Node {
    pub fn new(operator: Rc<dyn Operator>, arity: usize) -> Node {
        let (versions, read, ordered, batched) = Default::default();
        Node { operator, arity, versions, volatile: false, read, ordered, batched }
    }

    /// A node that makes its rows from those of this one.
    pub fn then(self, arity: usize, rows: impl Fn(Rows) -> Result<Rows> + 'static) -> Node {
        let input = self.operator;
        let operator = Rc::new(move || rows(Rc::clone(&input).open()?));
        Node { operator, arity, read: None, ordered: Ordered::default(), batched: None, ..self }
    }

    pub fn metered(self, meter: Meter) -> Node {
        if !meter.is_running() {
            return self;
        }
        let (input, batched) = (self.operator, self.batched.map(|it| it.metered(&meter)));
        let operator = Rc::new(move || meter.measure(|| Rc::clone(&input).open()));
        Node { operator, read: None, batched, ..self }
    }

    /// Gives it a second way to its rows, which it tries first.
    pub fn or_batched(self, runtime: &Rc<Runtime>, batched: Option<Batched>) -> Node {
        let Some(first) = batched.clone() else { return self };
        let runtime = Rc::clone(runtime);
        Node { batched, ..self.trying_first(move || first.rows(&runtime)) }
    }

    pub fn trying_first(self, first: impl Fn() -> Option<Rows> + 'static) -> Node {
        let other = self.operator;
        let operator = Rc::new(move || first().map_or_else(|| Rc::clone(&other).open(), Ok));
        Node { operator, ..self }
    }

    /// Whether its rows are the same each time.
    pub fn is_fixed(&self) -> bool {
        !self.volatile && self.versions.is_empty()
    }

    /// Records that the rows change whenever those of `input` do.
    pub fn reading(mut self, input: &Node) -> Node {
        self.volatile |= input.volatile;
        input.versions.iter().fold(self, Node::changing_with)
    }

    pub fn changing_with(mut self, version: &Version) -> Node {
        if !self.versions.iter().any(|known| known.is(version)) {
            self.versions.push(version.clone());
        }
        self
    }

    /// Records that `version` changes only inside this node, the same way each time.
    pub fn enclosing(mut self, version: &Version) -> Node {
        self.versions.retain(|known| !known.is(version));
        self
    }

    pub fn volatile_if(mut self, volatile: bool) -> Node {
        self.volatile |= volatile;
        self
    }

    /// Prepares the input of an operator whose expressions may be `volatile`: those run once for
    /// each copy of a row.
    pub fn feeding(self, volatile: bool, runtime: &Rc<Runtime>) -> Node {
        if !volatile {
            return self;
        }
        let (arity, runtime) = (self.arity, Rc::clone(runtime));
        self.then(arity, move |rows| Ok(stream::one_by_one(&runtime, rows))).volatile_if(true)
    }

    pub fn open(&self) -> Result<Rows> {
        Rc::clone(&self.operator).open()
    }

    /// `None` if the rows may differ each time.
    pub fn stamp(&self) -> Option<Stamp> {
        // Versions only rise, so their sum stays the same only if each does.
        (!self.volatile).then(|| Stamp(self.versions.iter().map(|version| version.0.get()).sum()))
    }

    pub fn is_unchanged_since(&self, stamp: Option<Stamp>) -> bool {
        stamp.is_some() && stamp == self.stamp()
    }
}

pub fn any_volatile<'a>(scalars: impl IntoIterator<Item = &'a Scalar>) -> bool {
    scalars.into_iter().any(|scalar| scalar.volatility() == Volatility::Volatile)
}

/// How many leading columns must be unpacked to evaluate `scalars`.
pub fn width<'a>(scalars: impl IntoIterator<Item = &'a Scalar>) -> usize {
    scalars.into_iter().map(Scalar::width).max().unwrap_or(0)
}
