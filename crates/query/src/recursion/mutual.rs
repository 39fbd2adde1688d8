//! `WITH MUTUALLY RECURSIVE`: rounds in which each binding is replaced in turn.

use std::rc::Rc;

use freshet_plan::logical::{LocalId, RecursionLimit, Relation};
use freshet_repr::Result;

use super::delta::{Delta, Variables};
use super::variable::Variable;
use crate::Rows;
use crate::compile::Compiler;
use crate::node::{Node, Operator};
use crate::runtime::Runtime;
use crate::store::RowStore;

struct Loop {
    runtime: Rc<Runtime>,
    bindings: Vec<Binding>,
    limit: Option<RecursionLimit>,
    body: Node,
}

struct Binding {
    variable: Rc<Variable>,
    value: Delta,
}

pub fn new(
    compiler: &mut Compiler,
    bindings: Vec<(LocalId, Relation)>,
    limit: Option<RecursionLimit>,
    body: Relation,
) -> Result<Node> {
    let runtime = Rc::clone(&compiler.runtime);
    let mut variables = Variables::default();
    for (id, value) in &bindings {
        let variable = Variable::new(&runtime);
        compiler.bind(*id, variable.reader(value.arity()));
        variables.insert(*id, variable);
    }
    let bindings = bindings.into_iter().map(|(id, value)| {
        let value = Delta::new(compiler, &variables, value)?;
        Ok(Binding { variable: Rc::clone(&variables[&id]), value })
    });
    let bindings = bindings.collect::<Result<_>>()?;
    let looped = Rc::new(Loop { runtime, bindings, limit, body: compiler.compile(body)? });
    let node = Node::new(looped.clone(), looped.body.arity).reading(&looped.body);
    let node = looped.bindings.iter().fold(node, |node, binding| binding.value.read_by(node));
    Ok(variables.values().fold(node, |node, variable| node.enclosing(&variable.version)))
}

impl Operator for Loop {
    fn open(self: Rc<Self>) -> Result<Rows> {
        for binding in &self.bindings {
            binding.variable.replace(RowStore::new(&self.runtime));
        }
        for round in 1.. {
            if matches!(self.limit, Some(RecursionLimit::ReturnAt(last)) if round > last) {
                break;
            }
            self.runtime.tick()?;
            let mut changed = false;
            for binding in &self.bindings {
                changed |= binding.update(round == 1)?;
            }
            if !changed {
                break;
            }
            if let Some(RecursionLimit::ErrorAt(last)) = self.limit
                && round >= last
            {
                return Err(RecursionLimit::exceeded(last));
            }
        }
        // Only the values are needed from here on.
        self.bindings.iter().for_each(|binding| binding.value.restart());
        self.body.open()
    }
}

impl Binding {
    /// Gives the variable its value for this round. Returns whether that changed it.
    fn update(&self, is_first_round: bool) -> Result<bool> {
        if !is_first_round && let Some(added) = self.value.since_last()? {
            return self.variable.extend(added.rows().iter());
        }
        self.variable.assign(self.value.all()?)
    }
}
