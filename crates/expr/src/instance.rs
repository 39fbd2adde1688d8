//! A declaration at concrete types, and the description by which it is stored and sent.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use freshet_repr::{Arena, Ctype, Datum, Result, Type};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::declaration::{self, Declaration, Pattern};
use crate::function::Call;
use crate::user::UserRoutine;
use crate::{AggregateFunction, Context, Function, Scalar, TableFunction, WindowFunction};

#[derive(Clone)]
pub(crate) struct Instance {
    pub declaration: &'static Declaration,
    pub arguments: Vec<Type>,
    pub returns: Type,
    /// Closed expressions that the body applies to elements or fields, such as their cast.
    pub lambdas: Vec<Scalar>,
    /// For a call that names or omits arguments: each parameter's value, as a column of the given
    /// arguments or a default. Empty for any other call.
    pub placement: Vec<Scalar>,
    pub user: Option<UserRoutine>,
    pub ctype: Ctype,
}

/// It ends the stored signature of a function that goes by Unicode's letters.
const UNICODE_SUFFIX: &str = " in unicode";

impl Function {
    pub(crate) fn under(self, ctype: Ctype) -> Function {
        let is_changed = self.declaration().reads_ctype && ctype != self.0.ctype;
        if is_changed {
            Function(Arc::new(Instance { ctype, ..Instance::clone(&self.0) }))
        } else {
            self
        }
    }
    pub(crate) fn new(
        declaration: &'static Declaration,
        arguments: Vec<Type>,
        returns: Type,
    ) -> Self {
        let (lambdas, placement) = (Vec::new(), Vec::new());
        Function(Arc::new(Instance {
            declaration,
            arguments,
            returns,
            lambdas,
            placement,
            user: None,
            ctype: Ctype::Ascii,
        }))
    }

    /// The declaration that this crate makes under `name`, which has no overloads.
    pub(crate) fn builtin(
        name: &str,
        arguments: Vec<Type>,
        returns: Type,
        lambdas: Vec<Scalar>,
    ) -> Self {
        let declaration = declaration::declarations_named(name)
            .find(|it| it.extension.is_none())
            .expect("it is declared");
        Function(Arc::new(Instance {
            declaration,
            arguments,
            returns,
            lambdas,
            placement: Vec::new(),
            user: None,
            ctype: Ctype::Ascii,
        }))
    }

    /// Runs a body on the arguments of a call.
    #[inline]
    pub(crate) fn invoke<'a, T>(
        &'a self,
        body: fn(&Call<'a, '_>, &[Datum<'a>]) -> Result<T>,
        given: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<T> {
        let call = Call { arena, context, function: self };
        if self.placement().is_empty() {
            return body(&call, given);
        }
        let placed = self.placement().iter().map(|value| value.eval(given, arena, context));
        body(&call, &placed.collect::<Result<SmallVec<[_; 8]>>>()?)
    }

    fn identity(&self) -> impl Ord {
        let name = (self.name(), self.user_routine().map(|it| it.id), self.0.ctype);
        (name, self.argument_types(), self.returns(), self.lambdas(), self.placement())
    }
}

impl Ord for Function {
    fn cmp(&self, other: &Function) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl PartialOrd for Function {
    fn partial_cmp(&self, other: &Function) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Function) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.declaration().signature())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub signature: String,
    /// Those of the arguments and then the result, unless the signature says them all.
    pub types: Vec<Type>,
    pub lambdas: Vec<Scalar>,
    pub placement: Vec<Scalar>,
    pub user: Option<UserRoutine>,
}

/// A function of another kind tells of itself as a scalar one does, and is stored as one.
macro_rules! wrap_function {
    ($($kind:ident),*) => {$(
        impl From<Function> for $kind {
            fn from(function: Function) -> $kind {
                $kind(function)
            }
        }

        impl Borrow<Function> for $kind {
            fn borrow(&self) -> &Function {
                &self.0
            }
        }

        impl Deref for $kind {
            type Target = Function;

            fn deref(&self) -> &Function {
                &self.0
            }
        }
    )*};
}

wrap_function!(AggregateFunction, WindowFunction, TableFunction);

pub(crate) fn declared_types(declaration: &Declaration) -> Option<Vec<Type>> {
    let patterns = declaration.parameters.iter().map(|parameter| &parameter.pattern);
    let exact = |pattern: &Pattern| match pattern {
        Pattern::Exact(ty) if !declaration.is_variadic() => Some(ty.clone()),
        _ => None,
    };
    patterns.chain([&declaration.returns]).map(exact).collect()
}

impl From<Function> for Description {
    fn from(Function(instance): Function) -> Description {
        let types = match declared_types(instance.declaration) {
            Some(_) => Vec::new(),
            None => instance.arguments.iter().chain([&instance.returns]).cloned().collect(),
        };
        let (lambdas, placement) = (instance.lambdas.clone(), instance.placement.clone());
        let suffix = if instance.ctype == Ctype::Unicode { UNICODE_SUFFIX } else { "" };
        let (signature, user) = (instance.declaration.signature() + suffix, instance.user.clone());
        Description { signature, types, lambdas, placement, user }
    }
}

impl TryFrom<Description> for Function {
    type Error = String;

    fn try_from(description: Description) -> Result<Function, String> {
        let Description { signature, types, lambdas, placement, user } = description;
        let (own, ctype) = signature
            .strip_suffix(UNICODE_SUFFIX)
            .map_or((&*signature, Ctype::Ascii), |it| (it, Ctype::Unicode));
        let declaration = declaration::by_signature(own)
            .ok_or_else(|| format!("this version has no function {signature}"))?;
        let mut types = declared_types(declaration).unwrap_or(types);
        let returns = types.pop().ok_or_else(|| format!("{signature} lacks its types"))?;
        Ok(Function(Arc::new(Instance {
            declaration,
            arguments: types,
            returns,
            lambdas,
            placement,
            user,
            ctype,
        })))
    }
}
