//! `WITH RECURSIVE`. Rows come out as they are found, so a reader can end an endless loop.

use std::rc::Rc;

use freshet_plan::logical::{LocalId, Relation};
use freshet_repr::Result;

use super::variable::Variable;
use crate::compile::Compiler;
use crate::node::Node;
use crate::operator::set::Seen;
use crate::store::RowStore;
use crate::stream;

pub fn new(
    compiler: &mut Compiler,
    id: LocalId,
    base: Relation,
    step: Relation,
    distinct: bool,
) -> Result<Node> {
    let runtime = Rc::clone(&compiler.runtime);
    let base = compiler.compile(base)?;
    let (arity, last_round) = (base.arity, Variable::new(&runtime));
    compiler.bind(id, last_round.reader(arity));
    let step = compiler.compile(step)?;
    let (version, opened) = (last_round.version.clone(), step.clone());
    let node = base.then(arity, move |mut rows| {
        let (runtime, step, last_round) = (runtime.clone(), opened.clone(), last_round.clone());
        let mut seen = distinct.then(|| Seen::new(&runtime));
        let (mut found, mut has_stepped) = (RowStore::new(&runtime), false);
        Ok(stream::generate(move || {
            loop {
                let next = match &mut seen {
                    Some(seen) => seen.next_unseen(&mut rows)?,
                    None => stream::pull(&mut rows)?,
                };
                if let Some((row, count)) = next {
                    found.push(row.as_ref(), count)?;
                    return Ok(Some((row, count)));
                }
                // The step runs at least once, since it may have rows of its own.
                if std::mem::replace(&mut has_stepped, true) && found.is_empty() {
                    return Ok(None);
                }
                runtime.tick()?;
                last_round.replace(std::mem::replace(&mut found, RowStore::new(&runtime)));
                rows = step.open()?;
            }
        }))
    });
    Ok(node.reading(&step).enclosing(&version))
}
