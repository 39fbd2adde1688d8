//! The functions that exist only over a window.

use freshet_repr::{Datum, Result, Type, bail};

use super::Frame;
use super::partition::Partition;
use super::share::{self, tile};
use crate::Scalar;
use crate::declaration::{Body, Declaration, Parameter, Pattern};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Method {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    /// The direction in which the offset counts.
    Shift(i64),
    FirstValue,
    LastValue,
    NthValue,
}

pub(crate) fn declare(list: &mut Vec<Declaration>) {
    use Pattern::{AnyCompatible, AnyElement, Exact};
    share::declare(list);
    let mut declare = |name, parameters: &[(&'static str, Pattern)], returns, method| {
        let can_fail = matches!(method, Method::Ntile | Method::NthValue);
        let can_return_null = !parameters.is_empty();
        let declaration =
            Declaration::new(name, Parameter::list(parameters), returns, Body::Window(method));
        list.push(Declaration { can_fail, can_return_null, ..declaration });
    };
    declare("row_number", &[], Exact(Type::Int8), Method::RowNumber);
    declare("rank", &[], Exact(Type::Int8), Method::Rank);
    declare("dense_rank", &[], Exact(Type::Int8), Method::DenseRank);
    declare("percent_rank", &[], Exact(Type::Float8), Method::PercentRank);
    declare("cume_dist", &[], Exact(Type::Float8), Method::CumeDist);
    declare("ntile", &[("buckets", Exact(Type::Int4))], Exact(Type::Int4), Method::Ntile);
    let (value, offset) = (|| ("value", AnyElement), || ("offset", Exact(Type::Int4)));
    for (name, method) in [("lag", Method::Shift(-1)), ("lead", Method::Shift(1))] {
        declare(name, &[value()], AnyElement, method);
        declare(name, &[value(), offset()], AnyElement, method);
        let with_default = [("value", AnyCompatible), offset(), ("default", AnyCompatible)];
        declare(name, &with_default, AnyCompatible, method);
    }
    declare("first_value", &[value()], AnyElement, Method::FirstValue);
    declare("last_value", &[value()], AnyElement, Method::LastValue);
    declare("nth_value", &[value(), ("n", Exact(Type::Int4))], AnyElement, Method::NthValue);
}

impl<'a> Partition<'a, '_> {
    pub fn function(
        &self,
        method: Method,
        arguments: &'a [Scalar],
        frame: &'a Frame,
    ) -> Result<Vec<Datum<'a>>> {
        let argument = |index: usize, row: usize| self.eval(&arguments[index], row);
        let value_at = |row: Option<usize>| row.map_or(Ok(Datum::Null), |row| argument(0, row));
        let framed = |row| self.frame(frame, row).map(|pieces| pieces.into_iter().flatten());
        self.each_row(|row| match method {
            Method::RowNumber => Ok(Datum::Int(row as i64 + 1)),
            Method::Rank => Ok(Datum::Int(self.peers(row).start as i64 + 1)),
            Method::DenseRank => Ok(Datum::Int(self.group(row) as i64 + 1)),
            Method::PercentRank => {
                Ok(Datum::Float(self.peers(row).start as f64 / (self.len() - 1).max(1) as f64))
            }
            Method::CumeDist => Ok(Datum::Float(self.peers(row).end as f64 / self.len() as f64)),
            Method::Ntile => match argument(0, 0)? {
                Datum::Int(buckets @ 1..) => {
                    Ok(Datum::Int(tile(row, self.len(), buckets as usize)))
                }
                Datum::Null => Ok(Datum::Null),
                _ => {
                    bail!(INVALID_ARGUMENT_FOR_NTILE, "argument of ntile must be greater than zero")
                }
            },
            Method::Shift(direction) => {
                let offset = if arguments.len() > 1 { argument(1, row)? } else { Datum::Int(1) };
                let Datum::Int(offset) = offset else { return Ok(Datum::Null) };
                match usize::try_from(row as i64 + direction * offset) {
                    Ok(other) if other < self.len() => argument(0, other),
                    _ if arguments.len() > 2 => argument(2, row),
                    _ => Ok(Datum::Null),
                }
            }
            Method::FirstValue => value_at(framed(row)?.next()),
            Method::LastValue => value_at(framed(row)?.next_back()),
            Method::NthValue => match argument(1, row)? {
                Datum::Int(n @ 1..) => value_at(framed(row)?.nth(n as usize - 1)),
                Datum::Null => Ok(Datum::Null),
                _ => bail!(
                    INVALID_ARGUMENT_FOR_NTH_VALUE,
                    "argument of nth_value must be greater than zero"
                ),
            },
        })
    }
}
