//! A declaration at concrete types, and the description by which it is stored and sent.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use freshet_repr::{Arena, Datum, Result, Type};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::declaration::{self, Declaration, Pattern};
use crate::function::Call;
use crate::{AggregateFunction, Context, Function, Scalar, TableFunction, WindowFunction};

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Description", try_from = "Description")]
pub(crate) struct Instance(Arc<Parts>);

pub(crate) struct Parts {
    pub declaration: &'static Declaration,
    pub arguments: Vec<Type>,
    pub returns: Type,
    /// Closed expressions that the body applies to elements or fields, such as their cast.
    pub lambdas: Vec<Scalar>,
    /// For a call that names or omits arguments: each parameter's value, as a column of the given
    /// arguments or a default. Empty for any other call.
    pub placement: Vec<Scalar>,
}

impl Instance {
    pub fn new(declaration: &'static Declaration, arguments: Vec<Type>, returns: Type) -> Instance {
        let (lambdas, placement) = (Vec::new(), Vec::new());
        Parts { declaration, arguments, returns, lambdas, placement }.into()
    }

    /// The declaration that this crate makes under `name`, which has no overloads.
    pub fn builtin(name: &str, arguments: Vec<Type>, returns: Type, lambdas: Vec<Scalar>) -> Self {
        let declaration = declaration::declarations_named(name).next().expect("it is declared");
        Parts { declaration, arguments, returns, lambdas, placement: Vec::new() }.into()
    }

    /// Runs a body on the arguments of a call.
    #[inline]
    pub fn invoke<'a, T>(
        &'a self,
        body: fn(&Call<'a, '_>, &[Datum<'a>]) -> Result<T>,
        given: &[Datum<'a>],
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<T> {
        let call = Call { arena, context, instance: self };
        if self.placement.is_empty() {
            return body(&call, given);
        }
        let placed = self.placement.iter().map(|value| value.eval(given, arena, context));
        body(&call, &placed.collect::<Result<SmallVec<[_; 8]>>>()?)
    }

    fn identity(&self) -> (&str, &[Type], &Type, &[Scalar], &[Scalar]) {
        (self.declaration.name, &self.arguments, &self.returns, &self.lambdas, &self.placement)
    }
}

impl From<Parts> for Instance {
    fn from(parts: Parts) -> Instance {
        Instance(Arc::new(parts))
    }
}

impl std::ops::Deref for Instance {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Ord for Instance {
    fn cmp(&self, other: &Instance) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl PartialOrd for Instance {
    fn partial_cmp(&self, other: &Instance) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Instance {
    fn eq(&self, other: &Instance) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Instance {}

impl Hash for Instance {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.declaration.name.hash(state);
    }
}

impl std::fmt::Debug for Instance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.declaration.signature())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub signature: String,
    /// Those of the arguments and then the result, unless the signature says them all.
    pub types: Vec<Type>,
    pub lambdas: Vec<Scalar>,
    pub placement: Vec<Scalar>,
}

/// A function of any kind.
pub trait Described: Sized {
    fn describe(&self) -> Description;
    fn resolve(description: Description) -> Result<Self, String>;
}

macro_rules! described {
    ($($kind:ident),*) => {$(
        impl Described for $kind {
            fn describe(&self) -> Description {
                self.0.clone().into()
            }

            fn resolve(description: Description) -> Result<Self, String> {
                description.try_into().map($kind)
            }
        }
    )*};
}

described!(Function, AggregateFunction, WindowFunction, TableFunction);

fn declared_types(declaration: &Declaration) -> Option<Vec<Type>> {
    let patterns = declaration.parameters.iter().map(|parameter| &parameter.pattern);
    let exact = |pattern: &Pattern| match pattern {
        Pattern::Exact(ty) if !declaration.is_variadic() => Some(ty.clone()),
        _ => None,
    };
    patterns.chain([&declaration.returns]).map(exact).collect()
}

impl From<Instance> for Description {
    fn from(instance: Instance) -> Description {
        let types = match declared_types(instance.declaration) {
            Some(_) => Vec::new(),
            None => instance.arguments.iter().chain([&instance.returns]).cloned().collect(),
        };
        let (lambdas, placement) = (instance.lambdas.clone(), instance.placement.clone());
        Description { signature: instance.declaration.signature(), types, lambdas, placement }
    }
}

impl TryFrom<Description> for Instance {
    type Error = String;

    fn try_from(description: Description) -> Result<Instance, String> {
        let Description { signature, types, lambdas, placement } = description;
        let declaration = declaration::by_signature(&signature)
            .ok_or_else(|| format!("this version has no function {signature}"))?;
        let mut types = declared_types(declaration).unwrap_or(types);
        let returns = types.pop().ok_or_else(|| format!("{signature} lacks its types"))?;
        Ok(Parts { declaration, arguments: types, returns, lambdas, placement }.into())
    }
}
