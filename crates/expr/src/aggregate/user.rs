//! The aggregates that users make of functions.

use freshet_repr::{Arena, Datum, Error, Result, Row};

use super::{Group, Method, aggregate};
use crate::declaration::{Declaration, Pattern};
use crate::function::Call;
use crate::scalar::copy_into;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    list.push(aggregate("user_aggregate", &[], Pattern::Any, Method::Collect(fold)).internal());
}

fn fold<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    let [first, step, finish] = call.function.lambdas() else {
        return Err(Error::internal("an aggregate lacks its functions"));
    };
    let (mut arena, width) = (Arena::new(), call.argument_types().len());
    let mut state = Row::pack([first.eval(&[], &arena, call.context)?]);
    for (row, copies) in group {
        for _ in 0..*copies {
            call.context.check_interrupt()?;
            arena.reset();
            let inputs = Vec::from_iter(state.iter().chain(row.iter().take(width)));
            state = Row::pack([step.eval(&inputs, &arena, call.context)?]);
        }
    }
    Ok(copy_into(call.arena, finish.eval(&[state.as_ref().first()], &arena, call.context)?))
}
