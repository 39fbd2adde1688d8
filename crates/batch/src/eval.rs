//! Evaluating an expression over a batch. It evaluates no part for a row that would not reach it.

use std::borrow::Cow;
use std::sync::Arc;

use freshet_expr::{Context, Function, Scalar};
use freshet_repr::vector::{Batch, Lane, Positions, Vector, VectorBuilder, Words, extent};
use freshet_repr::{Arena, Datum, Error, Result, memory};

use crate::compare::compare;
use crate::scaled;

/// A function is applied to the distinct values of a column if there are this many rows for each.
const ROWS_PER_VALUE: usize = 2;
/// The most that one vector of results may take. Rows that wide gain nothing from batches.
const MAX_RESULT_BYTES: usize = 8 * memory::SMALL;

/// `batch` is not empty.
pub fn eval(scalar: &Scalar, batch: &Batch, context: &dyn Context) -> Result<Vector> {
    let (len, eval) = (batch.len, |scalar: &Scalar| eval(scalar, batch, context));
    Ok(match scalar {
        Scalar::Column(column) => batch.columns[*column].clone(),
        Scalar::Outer { .. } | Scalar::Parameter(_) => {
            return Err(Error::internal("a name has no value"));
        }
        Scalar::Literal(literal) => Vector::Constant(literal.value.clone()),
        Scalar::Error(error) => return Err(error.clone()),
        Scalar::Call(function, arguments) => {
            call(function, &arguments.iter().map(eval).collect::<Result<Vec<_>>>()?, len, context)?
        }
        Scalar::Compare(comparison, left, right) => {
            compare(*comparison, [eval(left)?, eval(right)?], len)?
        }
        Scalar::IsNull(operand) => {
            let operand = eval(operand)?;
            Words::new(Lane::Bool, (0..len).map(|at| operand.is_null(at).into()).collect()).into()
        }
        Scalar::Not(operand) => {
            let mut truth = truth(&eval(operand)?, len).into_owned();
            truth.words.iter_mut().for_each(|word| *word ^= 1);
            clear_nulls(&mut truth);
            truth.into()
        }
        Scalar::And(operands) => connect(operands, false, batch, context)?,
        Scalar::Or(operands) => connect(operands, true, batch, context)?,
        Scalar::Case { branches, otherwise } => {
            let (mut open, mut parts) = (all_rows(len), Vec::new());
            for (condition, result) in branches {
                let holds =
                    truth(&eval_rows(condition, batch, &open, context)?, open.len()).into_owned();
                let chosen = rows_where(&open, |at| holds.words[at] != 0);
                open = rows_where(&open, |at| holds.words[at] == 0);
                parts.push((eval_rows(result, batch, &chosen, context)?, chosen));
            }
            parts.push((eval_rows(otherwise, batch, &open, context)?, open));
            interleave(parts, len)
        }
        Scalar::Coalesce(operands) => {
            let (mut open, mut parts) = (all_rows(len), Vec::new());
            for operand in operands {
                let values = eval_rows(operand, batch, &open, context)?;
                let rest = rows_where(&open, |at| values.is_null(at));
                parts.push((values, std::mem::replace(&mut open, rest)));
            }
            interleave(parts, len)
        }
        Scalar::InSet(needle, _, values) => by_value(&[eval(needle)?], len, &|needle, _, out| {
            out.push(Scalar::search(needle[0], values));
            Ok(())
        })?,
        Scalar::Guard(operand) => eval(operand)?,
    })
}

/// For some of the rows, in ascending order.
pub fn eval_rows(
    scalar: &Scalar,
    batch: &Batch,
    rows: &Positions,
    context: &dyn Context,
) -> Result<Vector> {
    match rows.len() {
        0 => Ok(Vector::null()),
        len if len == batch.len => eval(scalar, batch, context),
        _ => {
            let read = scalar.support();
            eval(scalar, &batch.pick_only(rows, |column| read.contains(&column)), context)
        }
    }
}

pub fn all_rows(len: usize) -> Positions {
    Arc::new((0..len as u32).collect())
}

/// `test` takes a place in `rows`. The loop has no branch, which would often be guessed wrong.
#[inline]
pub fn rows_where(rows: &[u32], test: impl Fn(usize) -> bool) -> Positions {
    let (mut kept, mut count) = (vec![0; rows.len()], 0);
    for (at, row) in rows.iter().enumerate() {
        kept[count] = *row;
        count += usize::from(test(at));
    }
    kept.truncate(count);
    Arc::new(kept)
}

/// The values as words, if they have a lane.
pub fn as_words(vector: &Vector, len: usize) -> Option<Cow<'_, Words>> {
    match vector {
        Vector::Words(words) => Some(Cow::Borrowed(words)),
        Vector::Constant(value) => {
            let (lane, word) = Lane::split(value.as_ref().first())?;
            Some(Cow::Owned(Words::new(lane, vec![word; len])))
        }
        Vector::Packed(_) | Vector::Dictionary(..) => None,
    }
}

/// Booleans have a lane, unless all are NULL.
pub fn truth(vector: &Vector, len: usize) -> Cow<'_, Words> {
    let unknown =
        || Cow::Owned(Words { lane: Lane::Bool, words: vec![0; len], nulls: vec![true; len] });
    as_words(vector, len).unwrap_or_else(unknown)
}

pub fn clear_nulls(Words { words, nulls, .. }: &mut Words) {
    words.iter_mut().zip(nulls).for_each(|(word, is_null)| *word &= i64::from(*is_null) - 1);
}

/// Where any is NULL.
pub fn any_null<'a>(all: impl IntoIterator<Item = &'a Words>) -> Vec<bool> {
    let mut any = Vec::new();
    for Words { nulls, .. } in all {
        any.resize(any.len().max(nulls.len()), false);
        any.iter_mut().zip(nulls).for_each(|(any, is_null)| *any |= is_null);
    }
    any
}

/// AND or OR, which an operand that is `decisive` settles.
fn connect(
    operands: &[Scalar],
    decisive: bool,
    batch: &Batch,
    context: &dyn Context,
) -> Result<Vector> {
    let (mut open, decisive) = (all_rows(batch.len), i64::from(decisive));
    let mut is_unknown = Vec::new();
    for operand in operands {
        let values = eval_rows(operand, batch, &open, context)?;
        let values = truth(&values, open.len());
        if !values.nulls.is_empty() {
            is_unknown.resize(batch.len, false);
            open.iter().zip(&values.nulls).for_each(|(row, it)| is_unknown[*row as usize] |= it);
        }
        open = rows_where(&open, |at| (values.words[at] != decisive) | values.is_null(at));
        if open.is_empty() {
            break;
        }
    }
    let (words, nulls) = (vec![decisive; batch.len], vec![false; is_unknown.len()]);
    let mut outcome = Words { lane: Lane::Bool, words, nulls };
    for row in open.iter().map(|row| *row as usize) {
        match is_unknown.get(row) {
            Some(true) => (outcome.words[row], outcome.nulls[row]) = (0, true),
            Some(false) | None => outcome.words[row] = 1 - decisive,
        }
    }
    Ok(outcome.into())
}

/// Each part has the values of its rows. Of several parts that have a row, the last counts.
fn interleave(mut parts: Vec<(Vector, Positions)>, len: usize) -> Vector {
    parts.retain(|(_, rows)| !rows.is_empty());
    if let [(only, _)] = &parts[..] {
        return only.clone();
    }
    let (mut all, mut places, mut count) = (VectorBuilder::default(), vec![0; len], 0);
    for (values, rows) in parts {
        let step = u32::from(!matches!(values, Vector::Constant(_)));
        (0..).zip(rows.iter()).for_each(|(at, row)| places[*row as usize] = count + at * step);
        let added = if step == 0 { 1 } else { rows.len() };
        all.extend(&values, added);
        count += added as u32;
    }
    all.finish().pick(&Arc::new(places))
}

fn call(
    function: &Function,
    arguments: &[Vector],
    len: usize,
    context: &dyn Context,
) -> Result<Vector> {
    if let ([only], true) = (arguments, function.keeps_datum()) {
        return Ok(only.clone());
    }
    if (function.has_lanes() || function.scaled().is_some())
        && arguments.iter().any(|it| matches!(it, Vector::Words(_)))
        && let Some(inputs) =
            arguments.iter().map(|it| as_words(it, len)).collect::<Option<Vec<_>>>()
        && let Some(result) = call_on_words(function, &inputs, context)
    {
        return Ok(result.into());
    }
    by_value(arguments, len, &|values, arena, out| {
        function.eval(values, arena, context).map(|it| out.push(it))
    })
}

fn call_on_words(
    function: &Function,
    inputs: &[Cow<'_, Words>],
    context: &dyn Context,
) -> Option<Words> {
    let nulls = any_null(inputs.iter().map(|it| &**it));
    let mut inputs = Vec::from_iter(inputs.iter().map(|it| Cow::Borrowed(&**it)));
    // What stands for NULL could make the function fail, so those rows repeat another.
    if nulls.contains(&true) {
        let other = nulls.iter().position(|is_null| !is_null)?;
        for Words { words, .. } in inputs.iter_mut().map(Cow::to_mut) {
            let spare = words[other];
            words
                .iter_mut()
                .zip(&nulls)
                .for_each(|(it, is_null)| *it = if *is_null { spare } else { *it });
        }
    }
    let inputs = Vec::from_iter(inputs.iter().map(|it| &**it));
    let result = match function.scaled() {
        Some(operation) => scaled::apply(operation, &inputs)?,
        None => function.eval_words(&inputs, context)?,
    };
    let mut result = Words { nulls, ..result };
    clear_nulls(&mut result);
    Some(result)
}

/// Pushes the result for the values of one row.
pub type ValueFunction<'f> = &'f dyn Fn(&[Datum<'_>], &Arena, &mut VectorBuilder) -> Result<()>;

/// Applies `function` to each row, or to each distinct value where those are few.
pub fn by_value(arguments: &[Vector], len: usize, function: ValueFunction<'_>) -> Result<Vector> {
    let mut varying =
        arguments.iter().enumerate().filter(|(_, it)| !matches!(it, Vector::Constant(_)));
    match (varying.next(), varying.next()) {
        (None, _) => {
            let only = Batch { len: 1, columns: vec![each_row(arguments, 1, function)?] };
            return Ok(Vector::Constant(only.rows().next().unwrap_or_default()));
        }
        (Some((place, only)), None) if let Some((values, count, codes)) = few_values(only, len) => {
            let mut arguments = arguments.to_vec();
            arguments[place] = values;
            // The value that fails may be of no row.
            if let Ok(results) = each_row(&arguments, count, function) {
                return Ok(results.pick(&codes));
            }
        }
        _ => {}
    }
    each_row(arguments, len, function)
}

/// Values among which are all that the vector has, their number, and each row's place among them.
pub fn few_values(vector: &Vector, len: usize) -> Option<(Vector, usize, Positions)> {
    let most = len / ROWS_PER_VALUE;
    match vector {
        Vector::Dictionary(entries, codes) if entries.count() <= most => {
            Some((Vector::Packed(Arc::clone(entries)), entries.count(), Arc::clone(codes)))
        }
        Vector::Words(values) if values.nulls.is_empty() => {
            let (least, greatest) = extent(&values.words);
            (greatest.abs_diff(least) < most as u64).then_some(())?;
            let all = Vec::from_iter(least..=greatest);
            let codes = values.words.iter().map(|word| word.wrapping_sub(least) as u32).collect();
            let count = all.len();
            Some((Words::new(values.lane, all).into(), count, Arc::new(codes)))
        }
        Vector::Constant(_) | Vector::Words(_) | Vector::Packed(_) | Vector::Dictionary(..) => None,
    }
}

fn each_row(arguments: &[Vector], len: usize, function: ValueFunction<'_>) -> Result<Vector> {
    /// The rows that share the arena before it is emptied.
    const STRIDE: usize = 16;
    let (mut results, mut arena) = (VectorBuilder::default(), Arena::new());
    for start in (0..len).step_by(STRIDE) {
        let mut values = Vec::from_iter(arguments.iter().map(|it| it.datum(start, &arena)));
        for at in start..len.min(start + STRIDE) {
            for (value, argument) in values.iter_mut().zip(arguments) {
                if !matches!(argument, Vector::Constant(_)) {
                    *value = argument.datum(at, &arena);
                }
            }
            function(&values, &arena, &mut results)?;
            if results.size() > MAX_RESULT_BYTES {
                freshet_repr::bail!(OUT_OF_MEMORY, "the values are too large for a batch");
            }
        }
        drop(values);
        arena.reset();
    }
    Ok(results.finish())
}
