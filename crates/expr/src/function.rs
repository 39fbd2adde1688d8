//! Scalar functions. The files below declare them, one subject a file.

mod advisory;
mod arithmetic;
mod array;
mod assignment;
mod bits;
mod bytes;
pub(crate) mod catalog;
mod catalog_types;
mod collation;
mod system_columns;

mod comparison;
mod conditional;
mod constructor;
mod conversion;
mod datetime;
mod enumeration;
mod extension;
mod formatting;
mod json;
mod like;
mod mathematics;
mod network;
mod quoting;
mod range;
mod regexp;
mod replication;
mod search;
mod sequence;
mod series;
mod session;
mod text;
mod timing;
mod transcendental;

pub(crate) use freshet_repr::check_size;

use std::sync::Arc;

use freshet_repr::vector::Words;
use freshet_repr::{Arena, Datum, Error, Result, TimeZone, Type, codec};
use serde::{Deserialize, Serialize};

use crate::declaration::{Body, Declaration, Scaled};
use crate::instance::{Description, Instance};
use crate::{Context, Scalar};

pub use self::advisory::{AdvisoryLock, LockKey, LockRequest};
pub(crate) use self::arithmetic::check_float;
pub(crate) use self::conversion::narrow_float;
pub(crate) use self::datetime::Field;
pub use self::sequence::SequenceCall;
pub use self::session::POSTGRES_VERSION;
pub(crate) use self::transcendental::sqrt as numeric_sqrt;

pub(crate) fn declare(list: &mut Vec<Declaration>) {
    advisory::declare(list);
    arithmetic::declare(list);
    array::declare(list);
    assignment::declare(list);
    bytes::declare(list);
    catalog::declare(list);
    catalog_types::declare(list);
    bits::declare(list);
    extension::declare(list);
    network::declare(list);
    replication::declare(list);
    timing::declare(list);
    range::declare(list);
    search::declare(list);
    comparison::declare(list);
    conditional::declare(list);
    constructor::declare(list);
    conversion::declare(list);
    datetime::declare(list);
    enumeration::declare(list);
    formatting::declare(list);
    json::declare(list);
    like::declare(list);
    mathematics::declare(list);
    quoting::declare(list);
    declare_lettered(list, regexp::declare);
    sequence::declare(list);
    series::declare(list);

    session::declare(list);
    system_columns::declare(list);
    collation::declare(list);
    text::declare(list);
    transcendental::declare(list);
}

/// For a subject all of whose functions go by the database's `LC_CTYPE`.
fn declare_lettered(list: &mut Vec<Declaration>, declare: fn(&mut Vec<Declaration>)) {
    let first = list.len();
    declare(list);
    list[first..].iter_mut().for_each(|it| it.reads_ctype = true);
}

/// A declared function at concrete argument types. Stored as its name and signature.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Description", try_from = "Description")]
pub struct Function(pub(crate) Arc<Instance>);

impl Function {
    pub fn name(&self) -> &'static str {
        self.0.declaration.name
    }

    pub fn declaration(&self) -> &'static Declaration {
        self.0.declaration
    }

    pub fn argument_types(&self) -> &[Type] {
        &self.0.arguments
    }

    pub fn returns(&self) -> &Type {
        &self.0.returns
    }

    /// Whether any NULL argument makes the result NULL.
    pub fn is_strict(&self) -> bool {
        self.0.declaration.is_strict()
    }

    /// Whether the result can be NULL when no argument is.
    pub fn can_return_null(&self) -> bool {
        self.0.declaration.can_return_null
    }

    pub fn can_fail(&self) -> bool {
        self.0.declaration.can_fail
    }

    /// Whether it is `now()` under one of its names, or `mz_now()`.
    pub fn is_now(&self) -> bool {
        matches!(self.name(), "now" | "current_timestamp" | "transaction_timestamp" | "mz_now")
    }

    /// Whether some values of these arguments make it fail.
    pub(crate) fn can_fail_on(&self, arguments: &[Scalar]) -> bool {
        let lambdas_can_fail = || self.0.lambdas.iter().any(Scalar::can_fail);
        match (self.name(), arguments.last().and_then(Scalar::as_literal)) {
            _ if !self.can_fail() => false,
            ("any" | "all" | "nullif" | "::array" | "::record" | "checked", _) => {
                lambdas_can_fail()
            }
            // Only the least integer overflows, when divided by -1.
            ("/" | "%" | "mod", Some(Datum::Int(divisor))) => matches!(divisor, 0 | -1),
            ("~~" | "!~~" | "~~*" | "!~~*", Some(Datum::Text(pattern))) => pattern.ends_with('\\'),
            ("substring" | "substr", Some(Datum::Int(count))) => count < 0,
            _ => true,
        }
    }

    /// The closed expressions that it applies to elements or fields, such as the test of `ANY`.
    pub fn lambdas(&self) -> &[Scalar] {
        &self.0.lambdas
    }

    /// For a call that names or omits arguments, each parameter's value: a column of the given
    /// arguments, or a default. Empty for any other call.
    pub fn placement(&self) -> &[Scalar] {
        &self.0.placement
    }

    /// Whether it is a cast that leaves the datum as it is.
    pub fn keeps_datum(&self) -> bool {
        self.0.declaration.keeps_datum
    }

    pub fn scaled(&self) -> Option<Scaled> {
        self.0.declaration.scaled
    }

    pub fn has_lanes(&self) -> bool {
        self.0.declaration.over_words.is_some() && self.placement().is_empty()
    }

    /// For a function that has lanes, and inputs without NULL. `None` if some row fails or gives NULL.
    pub fn eval_words(&self, inputs: &[&Words], context: &dyn Context) -> Option<Words> {
        let ((body, lane), mut words) =
            (self.0.declaration.over_words?, vec![0; inputs.first()?.words.len()]);
        let call = Call { arena: &Arena::new(), context, function: self };
        body(&call, inputs, &mut words).then(|| Words::new(lane, words))
    }

    #[inline]
    pub fn eval<'a>(
        &'a self,
        arguments: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Datum<'a>> {
        match self.0.declaration.body {
            Body::Scalar(body) => self.invoke(body, arguments, arena, context),
            _ => Err(Error::internal(format_args!("{} is not a scalar function", self.name()))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CastContext {
    Implicit,
    Assignment,
    Explicit,
}

/// What a body can see besides its arguments.
pub(crate) struct Call<'a, 'c> {
    pub arena: &'a Arena,
    pub context: &'c dyn Context,
    pub function: &'a Function,
}

impl<'a> Call<'a, '_> {
    pub fn name(&self) -> &'static str {
        self.function.name()
    }

    pub fn argument_types(&self) -> &'a [Type] {
        self.function.argument_types()
    }

    pub fn returns(&self) -> &'a Type {
        self.function.returns()
    }

    pub fn zone(&self) -> &TimeZone {
        self.context.time_zone()
    }

    /// For a function that is declared as `lettered`. A `citext` has Unicode's case in every database.
    pub fn ctype(&self) -> freshet_repr::Ctype {
        let is_citext = self.function.declaration().extension == Some("citext");
        if is_citext { freshet_repr::Ctype::Unicode } else { self.function.0.ctype }
    }

    /// Copies a result into the arena.
    pub fn text(&self, text: impl AsRef<str>) -> &'a str {
        self.arena.alloc_str(text.as_ref())
    }

    /// As `text`, for a result that can be a multiple of its input in size.
    pub fn bounded_text(&self, text: impl AsRef<str>) -> Result<&'a str> {
        check_size(text.as_ref().len()).map(|()| self.text(text))
    }

    pub fn bytes(&self, bytes: impl AsRef<[u8]>) -> &'a [u8] {
        self.arena.alloc_slice_copy(bytes.as_ref())
    }

    /// The text form of a value that is not NULL.
    pub fn output(&self, value: Datum<'a>, ty: &Type) -> Result<&'a str> {
        if let Datum::Text(text) | Datum::Bpchar(text) | Datum::Citext(text) = value {
            return Ok(text);
        }
        let mut text = String::new();
        codec::write_text(value, ty, &self.context, &mut text)?;
        Ok(self.text(text))
    }

    fn lambda(&self, index: usize, columns: &[Datum<'a>]) -> Result<Datum<'a>> {
        let lambda = self.function.lambdas().get(index);
        let lambda = lambda.ok_or_else(|| Error::internal("a function lacks its lambda"))?;
        lambda.eval(columns, self.arena, self.context)
    }
}
