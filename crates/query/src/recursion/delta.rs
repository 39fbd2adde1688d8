//! Evaluating only what a round adds to a binding: semi-naive evaluation.
//!
//! Suppose that since a binding was last evaluated, the variables that it reads through monotone
//! operators have only grown, and everything else that it reads is as it was. Then its value has
//! only grown too, by exactly the rows that the new ones give. This is checked before each round;
//! where it does not hold, the operators forget what they have seen and give the whole value.
//!
//! In `reach = edges UNION (reach JOIN edges)`, a round thus joins only the pairs that the last one
//! found, and gives those that it has not given before.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use freshet_plan::logical::{JoinKind, LocalId, Relation};
use freshet_repr::Result;

use super::symmetric_join::SymmetricJoin;
use super::variable::Variable;
use crate::compile::Compiler;
use crate::node::{Node, Operator, Stamp, Version, any_volatile};
use crate::operator::join::condition::Condition;
use crate::operator::linear::Steps;
use crate::operator::set::{self, Seen};
use crate::operator::{flat_map, join, shared};
use crate::runtime::Runtime;
use crate::store::Multiset;
use crate::{Rows, stream};

/// The variables of one loop.
pub type Variables = HashMap<LocalId, Rc<Variable>>;

/// Something that remembers earlier rounds.
pub trait RoundState {
    /// Whether all that came of those rounds still stands.
    fn holds(&self) -> bool;

    fn forget(&self);
}

pub struct Delta {
    runtime: Rc<Runtime>,
    /// Each time it is opened, it gives the rows that it has not given yet.
    root: Node,
    states: Vec<Rc<dyn RoundState>>,
    pass: Version,
}

impl Delta {
    pub fn new(compiler: &mut Compiler, variables: &Variables, value: Relation) -> Result<Delta> {
        let (runtime, pass) = (Rc::clone(&compiler.runtime), Version::default());
        let (root, states) = compiler.unmetered(value, |compiler, value| {
            let mut builder = Builder { compiler, variables, states: Vec::new(), pass: &pass };
            builder.delta(value).map(|root| (root, builder.states))
        })?;
        Ok(Delta { runtime, root, states, pass })
    }

    /// Records that `node` changes with whatever the binding reads.
    pub fn read_by(&self, node: Node) -> Node {
        node.reading(&self.root).enclosing(&self.pass)
    }

    /// The rows added since the last evaluation; `None` if more than that may have changed.
    pub fn since_last(&self) -> Result<Option<Multiset>> {
        if !self.can_continue() {
            return Ok(None);
        }
        let added = self.run();
        // A `DISTINCT` learns only on the way that it has to take a spelling back.
        if self.can_continue() { added.map(Some) } else { Ok(None) }
    }

    pub fn all(&self) -> Result<Multiset> {
        self.restart();
        self.run()
    }

    pub fn restart(&self) {
        self.states.iter().for_each(|state| state.forget());
    }

    fn can_continue(&self) -> bool {
        self.root.stamp().is_some() && self.states.iter().all(|state| state.holds())
    }

    fn run(&self) -> Result<Multiset> {
        self.pass.advance();
        let (mut rows, mut multiset) = (self.root.open()?, Multiset::new(&self.runtime));
        while let Some((row, count)) = stream::pull(&mut rows)? {
            multiset.add(row.as_ref(), count)?;
        }
        Ok(multiset)
    }
}

struct Builder<'a> {
    compiler: &'a mut Compiler,
    variables: &'a Variables,
    states: Vec<Rc<dyn RoundState>>,
    pass: &'a Version,
}

impl Builder<'_> {
    /// Whether a variable reaches the top of `relation` through monotone operators.
    fn grows(&self, relation: &Relation) -> bool {
        match relation {
            Relation::Local { id, .. } => self.variables.contains_key(id),
            Relation::Map { input, .. }
            | Relation::Filter { input, .. }
            | Relation::Project { input, .. }
            | Relation::FlatMap { input, .. }
            | Relation::Distinct { input } => self.grows(input),
            Relation::Union { inputs } => inputs.iter().any(|input| self.grows(input)),
            Relation::Join { on, .. } if any_volatile(on) => false,
            Relation::Join { left, right, kind, .. } => match kind {
                JoinKind::Inner | JoinKind::Semi => self.grows(left) || self.grows(right),
                JoinKind::Left | JoinKind::Anti => self.grows(left),
                JoinKind::Full => false,
            },
            _ => false,
        }
    }

    fn delta(&mut self, relation: Relation) -> Result<Node> {
        if !self.grows(&relation) {
            return self.once(relation);
        }
        let runtime = &Rc::clone(&self.compiler.runtime);
        let (mut steps, relation) = Steps::peel(relation);
        let node = match relation {
            Relation::Local { id, arity } => {
                let variable = Rc::clone(&self.variables[&id]);
                self.remembering(Unread { variable, read: Cell::new(None) }, arity)
            }
            Relation::FlatMap { input, calls, ordinality } => {
                flat_map::new(runtime, self.delta(*input)?, calls, ordinality)
            }
            Relation::Union { inputs } => {
                let inputs = inputs.into_iter().map(|input| self.delta(input));
                set::union(inputs.collect::<Result<_>>()?)
            }
            Relation::Distinct { input } => {
                let (input, seen) = (self.delta(*input)?, RefCell::new(Seen::new(runtime)));
                let unseen = Unseen { runtime: Rc::clone(runtime), input: input.clone(), seen };
                self.remembering(unseen, input.arity).reading(&input)
            }
            Relation::Join { left, right, kind, on } => {
                let right_grows =
                    matches!(kind, JoinKind::Inner | JoinKind::Semi) && self.grows(&right);
                let inputs = match (kind, right_grows) {
                    (_, false) => [self.delta(*left)?, self.fixed(*right)?],
                    (JoinKind::Inner, true) if !self.grows(&left) => {
                        [self.fixed(*left)?, self.delta(*right)?]
                    }
                    (_, true) => {
                        let inputs = [self.delta(*left)?, self.delta(*right)?];
                        let condition = Condition::new(runtime, &inputs, kind, on, &mut steps);
                        let arity = condition.output_arity;
                        let join = SymmetricJoin::new(inputs.clone(), condition);
                        let node = inputs.iter().fold(self.remembering(join, arity), Node::reading);
                        return Ok(steps.over(runtime, node));
                    }
                };
                return Ok(join::new(runtime, inputs, (kind, on), steps, Default::default()));
            }
            more_steps => self.delta(more_steps)?,
        };
        Ok(steps.over(runtime, node))
    }

    /// All rows of something that must stay as it is.
    fn fixed(&mut self, relation: Relation) -> Result<Node> {
        let node = self.compiler.compile(relation)?;
        self.states.push(Rc::new(Fixed { node: node.clone(), stamp: Cell::new(None) }));
        Ok(node)
    }

    /// The delta of something that must stay as it is: all of it, and then nothing.
    fn once(&mut self, relation: Relation) -> Result<Node> {
        let input = self.fixed(relation)?;
        let once = Once {
            replay: shared::share(&self.compiler.runtime, input.clone()),
            input: input.clone(),
            stamp: Cell::new(None),
            is_given: Cell::new(false),
        };
        Ok(self.remembering(once, input.arity).reading(&input))
    }

    fn remembering(
        &mut self,
        operator: impl Operator + RoundState + 'static,
        arity: usize,
    ) -> Node {
        let operator = Rc::new(operator);
        self.states.push(operator.clone());
        Node::new(operator, arity).changing_with(self.pass)
    }
}

struct Fixed {
    node: Node,
    stamp: Cell<Option<Stamp>>,
}

impl RoundState for Fixed {
    fn holds(&self) -> bool {
        self.node.is_unchanged_since(self.stamp.get())
    }

    fn forget(&self) {
        self.stamp.set(self.node.stamp());
    }
}

struct Once {
    input: Node,
    /// Holds the rows, once they turn out to be wanted again.
    replay: Node,
    stamp: Cell<Option<Stamp>>,
    is_given: Cell<bool>,
}

impl Operator for Once {
    fn open(self: Rc<Self>) -> Result<Rows> {
        if self.is_given.replace(true) {
            return Ok(stream::empty());
        }
        let is_unchanged = self.input.is_unchanged_since(self.stamp.replace(self.input.stamp()));
        if is_unchanged { self.replay.open() } else { self.input.open() }
    }
}

impl RoundState for Once {
    fn holds(&self) -> bool {
        true
    }

    fn forget(&self) {
        self.is_given.set(false);
    }
}

/// The rows appended to a variable.
struct Unread {
    variable: Rc<Variable>,
    /// Which of the variable's lists has been read, and how far.
    read: Cell<Option<(u64, usize)>>,
}

impl Operator for Unread {
    fn open(self: Rc<Self>) -> Result<Rows> {
        let read = self.read.replace(Some((self.variable.replacements(), self.variable.len())));
        Ok(self.variable.read_from(read.map_or(0, |(_, length)| length)))
    }
}

impl RoundState for Unread {
    fn holds(&self) -> bool {
        self.read.get().is_none_or(|(list, _)| list == self.variable.replacements())
    }

    fn forget(&self) {
        self.read.set(None);
    }
}

/// The delta of a `DISTINCT`.
struct Unseen {
    runtime: Rc<Runtime>,
    input: Node,
    seen: RefCell<Seen>,
}

impl Operator for Unseen {
    fn open(self: Rc<Self>) -> Result<Rows> {
        let mut rows = self.input.open()?;
        Ok(stream::generate(move || self.seen.borrow_mut().next_unseen(&mut rows)))
    }
}

impl RoundState for Unseen {
    fn holds(&self) -> bool {
        !self.seen.borrow().is_respelled()
    }

    fn forget(&self) {
        self.seen.replace(Seen::new(&self.runtime));
    }
}
