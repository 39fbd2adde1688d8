//! From a logical plan to operators.

use std::rc::Rc;

use foldhash::HashMap;
use freshet_expr::Volatility;
use freshet_plan::logical::{LocalId, Relation};
use freshet_repr::{Error, Result};

use crate::node::Node;
use crate::operator::linear::Steps;
use crate::operator::{
    access, constant, flat_map, join, reduce, set, shared, slice, sort, top_k, window,
};
use crate::recursion::{mutual, standard};
use crate::runtime::Runtime;

pub struct Compiler {
    pub runtime: Rc<Runtime>,
    locals: HashMap<LocalId, Node>,
}

impl Compiler {
    pub fn new(runtime: Rc<Runtime>) -> Compiler {
        Compiler { runtime, locals: HashMap::default() }
    }

    pub fn bind(&mut self, id: LocalId, node: Node) {
        self.locals.insert(id, node);
    }

    pub fn compile(&mut self, relation: Relation) -> Result<Node> {
        let runtime = &Rc::clone(&self.runtime);
        let (steps, relation) = Steps::peel(relation);
        let volatile = relation.node_volatility() == Volatility::Volatile;
        let node = match relation {
            Relation::Get { collection, .. } => {
                return Ok(access::new(runtime, collection, None, steps));
            }
            Relation::View { collection, definition } => {
                return Ok(access::new(runtime, collection, Some(*definition), steps));
            }
            Relation::Join { left, right, kind, on } => {
                let inputs = [self.compile(*left)?, self.compile(*right)?];
                return Ok(join::new(runtime, inputs, kind, on, steps));
            }
            Relation::Map { .. } | Relation::Filter { .. } | Relation::Project { .. } => {
                self.compile(relation)?
            }
            Relation::Values { rows, arity } => constant::values(runtime, rows, arity),
            Relation::Constant { rows, arity } => constant::rows(runtime, rows, arity),
            Relation::Local { id, .. } => (self.locals.get(&id).cloned())
                .ok_or_else(|| Error::internal("a plan reads a name that it does not bind"))?,
            Relation::Let { id, value, body } => shared::bind(self, id, *value, *body)?,
            Relation::LetRec { bindings, limit, body } => {
                mutual::new(self, bindings, limit, *body)?
            }
            Relation::RecursiveUnion { id, base, step, distinct } => {
                standard::new(self, id, *base, *step, distinct)?
            }
            Relation::FlatMap { input, calls, ordinality } => {
                flat_map::new(runtime, self.compile(*input)?, calls, ordinality)
            }
            Relation::Apply { .. } => return Err(Error::internal("a plan was not decorrelated")),
            Relation::Reduce { input, key, aggregates } => {
                reduce::new(runtime, self.compile(*input)?, key, aggregates)
            }
            Relation::Distinct { input } => set::distinct(runtime, self.compile(*input)?),
            Relation::Window { input, window } => {
                window::new(runtime, self.compile(*input)?, window)
            }
            Relation::Union { inputs } => {
                let inputs = inputs.into_iter().map(|input| self.compile(input));
                set::union(inputs.collect::<Result<_>>()?)
            }
            Relation::Except { left, right } => {
                set::except(runtime, self.compile(*left)?, self.compile(*right)?)
            }
            Relation::Intersect { left, right } => {
                set::intersect(runtime, self.compile(*left)?, self.compile(*right)?)
            }
            Relation::TopK { input, group, order_by, slice } => {
                top_k::new(runtime, self.compile(*input)?, group, order_by, slice)
            }
            Relation::Sort { input, order_by } => {
                sort::new(runtime, self.compile(*input)?, order_by)
            }
            Relation::Limit { input, slice } => slice::limit(runtime, self.compile(*input)?, slice),
        };
        Ok(steps.over(runtime, node.volatile_if(volatile)))
    }
}
