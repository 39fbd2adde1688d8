//! Scalar functions. The files below declare them, one subject a file.

mod conditional;

use freshet_repr::{Arena, Datum, Error, Result, TimeZone, Type, bail};
use serde::{Deserialize, Serialize};

use crate::declaration::{Body, Declaration};
use crate::instance::Instance;
use crate::{Context, Scalar};

pub(crate) fn declare(list: &mut Vec<Declaration>) {
    conditional::declare(list);
}

/// A declared function at concrete argument types. Stored as its name and signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Function(pub(crate) Instance);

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

    pub fn volatility(&self) -> Volatility {
        self.0.lambdas.iter().map(Scalar::volatility).fold(self.0.declaration.volatility, Ord::max)
    }

    #[inline]
    pub fn eval<'a>(
        &'a self,
        arguments: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Datum<'a>> {
        match self.0.declaration.body {
            Body::Scalar(body) => body(&Call { arena, context, instance: &self.0 }, arguments),
            _ => Err(Error::internal(format_args!("{} is not a scalar function", self.name()))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    /// Depends on the arguments and the time zone only, so it may be maintained.
    Immutable,
    /// Depends on the session, but is fixed within a statement.
    Stable,
    Volatile,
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
    pub instance: &'a Instance,
}

impl<'a> Call<'a, '_> {
    pub fn name(&self) -> &'static str {
        self.instance.declaration.name
    }

    pub fn argument_types(&self) -> &'a [Type] {
        &self.instance.arguments
    }

    pub fn returns(&self) -> &'a Type {
        &self.instance.returns
    }

    pub fn zone(&self) -> &TimeZone {
        self.context.time_zone()
    }

    /// Copies a result into the arena.
    pub fn text(&self, text: impl AsRef<str>) -> &'a str {
        self.arena.alloc_str(text.as_ref())
    }

    pub fn bytes(&self, bytes: impl AsRef<[u8]>) -> &'a [u8] {
        self.arena.alloc_slice_copy(bytes.as_ref())
    }

    fn lambda(&self, index: usize, columns: &[Datum<'a>]) -> Result<Datum<'a>> {
        let lambda = self.instance.lambdas.get(index);
        let lambda = lambda.ok_or_else(|| Error::internal("a function lacks its lambda"))?;
        lambda.eval(columns, self.arena, self.context)
    }
}

/// The most bytes that a function puts in one value.
const MAX_VALUE_BYTES: usize = 256 << 20;

/// Refuses a result of `bytes` before anything allocates it.
pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "requested length too large");
    }
    Ok(())
}
