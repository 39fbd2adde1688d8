//! The meaning of `FlatMap`, for both executors.

use freshet_expr::Context;
use freshet_repr::{Arena, Datum, Result, Row};

use super::TableCall;

type Output = std::iter::Fuse<Box<dyn Iterator<Item = Result<Row>>>>;

/// The output rows for one input row.
pub struct Expansion {
    row: Row,
    /// Each with its number of columns.
    outputs: Vec<(Output, usize)>,
    ordinal: Option<i64>,
}

impl Expansion {
    /// Starts the calls on the unpacked input row.
    pub fn new<'a>(
        calls: &'a [TableCall],
        ordinality: bool,
        columns: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Expansion> {
        let start = |call: &'a TableCall| {
            let arguments = call.arguments.iter().map(|it| it.eval(columns, arena, context));
            let rows = call.function.eval(&arguments.collect::<Result<Vec<_>>>()?, context)?;
            Ok((rows.fuse(), call.function.columns().len()))
        };
        let outputs = calls.iter().map(start).collect::<Result<_>>()?;
        let row = Row::pack(columns.iter().copied());
        Ok(Expansion { row, outputs, ordinal: ordinality.then_some(0) })
    }

    pub fn next_row(&mut self) -> Result<Option<Row>> {
        let (mut row, mut any) = (self.row.clone(), false);
        for (output, width) in &mut self.outputs {
            match output.next().transpose()? {
                Some(columns) => {
                    any = true;
                    row.append(columns.as_ref());
                }
                None => row.extend(std::iter::repeat_n(Datum::Null, *width)),
            }
        }
        if let Some(ordinal) = &mut self.ordinal {
            *ordinal += 1;
            row.push(Datum::Int(*ordinal));
        }
        Ok(any.then_some(row))
    }
}
