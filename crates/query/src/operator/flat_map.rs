//! Set-returning functions.

use std::rc::Rc;

use freshet_expr::Volatility;
use freshet_plan::logical::{Expansion, TableCall};
use freshet_repr::Diff;

use crate::node::{Node, any_volatile};
use crate::runtime::Runtime;
use crate::scratch::Scratch;
use crate::stream;

pub fn new(runtime: &Rc<Runtime>, input: Node, calls: Vec<TableCall>, ordinality: bool) -> Node {
    let volatile = calls.iter().any(|call| {
        call.function.volatility() == Volatility::Volatile || any_volatile(&call.arguments)
    });
    let added: usize = calls.iter().map(|call| call.function.columns().len()).sum();
    let arity = input.arity + added + usize::from(ordinality);
    let (runtime, calls) = (Rc::clone(runtime), Rc::new(calls));
    input.feeding(volatile, &runtime).then(arity, move |mut rows| {
        let (runtime, calls) = (Rc::clone(&runtime), Rc::clone(&calls));
        let mut scratch = Scratch::default();
        let mut current: Option<(Expansion, Diff)> = None;
        Ok(stream::generate(move || {
            loop {
                runtime.tick()?;
                if let Some((expansion, count)) = &mut current
                    && let Some(row) = expansion.next_row()?
                {
                    return Ok(Some((row, *count)));
                }
                let Some((row, count)) = stream::pull(&mut rows)? else { return Ok(None) };
                let expansion = scratch.with(row.iter(), |columns, arena| {
                    Expansion::new(&calls, ordinality, columns, arena, runtime.context())
                });
                current = Some((expansion?, count));
            }
        }))
    })
}
