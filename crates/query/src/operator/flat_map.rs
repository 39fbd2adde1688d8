//! Set-returning functions.

use std::rc::Rc;

use freshet_expr::Volatility;
use freshet_plan::logical::TableCall;
use freshet_repr::{Datum, Diff, Result, Row};

use crate::node::{Node, any_volatile};
use crate::runtime::Runtime;
use crate::scratch::Scratch;
use crate::stream::{self, Pulled};

type Output = std::iter::Fuse<Box<dyn Iterator<Item = Result<Row>>>>;

struct FlatMap {
    runtime: Rc<Runtime>,
    calls: Vec<TableCall>,
    /// For each call, what stands in for its columns once it has ended.
    paddings: Vec<Row>,
    ordinality: bool,
}

/// The calls in progress for one input row.
#[derive(Default)]
struct Expansion {
    row: Row,
    count: Diff,
    outputs: Vec<Output>,
    ordinal: i64,
}

pub fn new(runtime: &Rc<Runtime>, input: Node, calls: Vec<TableCall>, ordinality: bool) -> Node {
    let volatile = calls.iter().any(|call| {
        call.function.volatility() == Volatility::Volatile || any_volatile(&call.arguments)
    });
    let widths = calls.iter().map(|call| call.function.columns().len());
    let arity = input.arity + widths.clone().sum::<usize>() + usize::from(ordinality);
    let paddings = widths.map(nulls).collect();
    let flat_map = Rc::new(FlatMap { runtime: Rc::clone(runtime), calls, paddings, ordinality });
    input.feeding(volatile, runtime).then(arity, move |mut rows| {
        let flat_map = Rc::clone(&flat_map);
        let (mut expansion, mut scratch) = (Expansion::default(), Scratch::default());
        Ok(stream::generate(move || {
            loop {
                if let Some(row) = flat_map.advance(&mut expansion)? {
                    return Ok(Some(row));
                }
                let Some((row, count)) = stream::pull(&mut rows)? else { return Ok(None) };
                let outputs = flat_map.call(&row, &mut scratch)?;
                expansion = Expansion { row, count, outputs, ordinal: 0 };
            }
        }))
    })
}

pub fn nulls(arity: usize) -> Row {
    Row::pack(std::iter::repeat_n(Datum::Null, arity))
}

impl FlatMap {
    fn call(&self, row: &Row, scratch: &mut Scratch) -> Result<Vec<Output>> {
        let context = self.runtime.context();
        scratch.with(row.iter(), |columns, arena| {
            let outputs = self.calls.iter().map(|call| {
                let arguments = call.arguments.iter().map(|it| it.eval(columns, arena, context));
                Ok(call.function.eval(&arguments.collect::<Result<Vec<_>>>()?, context)?.fuse())
            });
            outputs.collect()
        })
    }

    fn advance(&self, expansion: &mut Expansion) -> Pulled {
        self.runtime.tick()?;
        let (mut row, mut any) = (expansion.row.clone(), false);
        for (output, padding) in expansion.outputs.iter_mut().zip(&self.paddings) {
            let columns = output.next().transpose()?;
            any |= columns.is_some();
            row.append(columns.as_ref().unwrap_or(padding).as_ref());
        }
        if self.ordinality {
            expansion.ordinal += 1;
            row.push(Datum::Int(expansion.ordinal));
        }
        Ok(any.then_some((row, expansion.count)))
    }
}
