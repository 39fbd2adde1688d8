//! Calls of the functions and aggregates that users define.
//!
//! A call names its routine by id, and the session runs it. A dataflow has no session and no catalog, so the
//! call of an immutable function also has a [`Package`] with all that it takes to run it.

use std::sync::{Arc, OnceLock};

use freshet_repr::{Datum, Error, ObjectId, Result, Row, Type};
use serde::{Deserialize, Serialize};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, declarations_named, functions};
use crate::function::Call;
use crate::instance::Instance;
use crate::scalar::copy_into;
use crate::{AggregateFunction, Context, Function, Scalar, TableFunction, Volatility};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserRoutine {
    pub id: ObjectId,
    /// As it was when the call was bound.
    pub name: String,
    pub package: Option<Package>,
}

/// The stored forms of a function, and of the functions, types and schemas that it may name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Package {
    pub entries: Vec<String>,
    pub objects: Vec<ObjectId>,
}

type DetachedCall = fn(&Function, &[Datum<'_>], &dyn Context) -> Result<Vec<Row>>;

static DETACHED_CALL: OnceLock<DetachedCall> = OnceLock::new();

/// Installs what runs a package. That takes a binder, which this crate must not know.
pub fn install_detached_calls(call: DetachedCall) {
    DETACHED_CALL.get_or_init(|| call);
}

pub(crate) fn call_detached(
    function: &Function,
    arguments: &[Datum<'_>],
    context: &dyn Context,
) -> Result<Vec<Row>> {
    let call = DETACHED_CALL.get().ok_or_else(|| Error::internal("nothing runs functions here"))?;
    call(function, arguments, context)
}

fn value<'a>(call: &Call<'a, '_>, arguments: &[Datum<'a>]) -> Result<Option<Datum<'a>>> {
    let rows = call.context.call_routine(call.function, arguments)?;
    Ok(rows.first().map(|row| copy_into(call.arena, row.as_ref().first())))
}

fn rows(call: &Call<'_, '_>, arguments: &[Datum<'_>]) -> Result<crate::table::Rows> {
    Ok(Box::new(call.context.call_routine(call.function, arguments)?.into_iter().map(Ok)))
}

pub(crate) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        internal "user_immutable" (all: Variadic<Any>) -> Result<Option<Any>> { value(call, all) }
        internal stable "user_stable" (all: Variadic<Any>) -> Result<Option<Any>> { value(call, all) }
        internal volatile "user_volatile" (all: Variadic<Any>) -> Result<Option<Any>> { value(call, all) }
        internal "user_immutable_set" (all: Variadic<Any>) -> ["": Any] { rows(call, all) }
        internal stable "user_stable_set" (all: Variadic<Any>) -> ["": Any] { rows(call, all) }
        internal volatile "user_volatile_set" (all: Variadic<Any>) -> ["": Any] { rows(call, all) }
    }
}

fn instance(
    name: &str,
    routine: UserRoutine,
    (arguments, returns): (Vec<Type>, Type),
    lambdas: Vec<Scalar>,
) -> Function {
    let declaration = declarations_named(name).next().expect("it is declared");
    let (placement, user) = (Vec::new(), Some(routine));
    Function(Arc::new(Instance {
        declaration,
        arguments,
        returns,
        lambdas,
        placement,
        user,
        ctype: Default::default(),
    }))
}

impl UserRoutine {
    pub fn scalar(self, volatility: Volatility, arguments: Vec<Type>, returns: Type) -> Function {
        let name = match volatility {
            Volatility::Immutable => "user_immutable",
            Volatility::Pinnable | Volatility::Stable => "user_stable",
            Volatility::Volatile => "user_volatile",
        };
        instance(name, self, (arguments, returns), Vec::new())
    }

    /// It has one column, which may be a record.
    pub fn set(self, volatility: Volatility, arguments: Vec<Type>, returns: Type) -> TableFunction {
        let name = match volatility {
            Volatility::Immutable => "user_immutable_set",
            Volatility::Pinnable | Volatility::Stable => "user_stable_set",
            Volatility::Volatile => "user_volatile_set",
        };
        instance(name, self, (arguments, returns), Vec::new()).into()
    }

    /// `steps` are the first state, the next from a state and the arguments, and the result from the last.
    pub fn aggregate(
        self,
        arguments: Vec<Type>,
        returns: Type,
        steps: [Scalar; 3],
    ) -> AggregateFunction {
        instance("user_aggregate", self, (arguments, returns), steps.into()).into()
    }
}

impl Function {
    pub fn user_routine(&self) -> Option<&UserRoutine> {
        self.0.user.as_ref()
    }

    /// For messages and plans.
    pub fn shown_name(&self) -> &str {
        self.user_routine().map_or(self.name(), |it| &it.name)
    }

    /// Visits itself if a user has defined it, and those that it applies.
    pub fn visit_user_routines(&self, f: &mut dyn FnMut(&Function, &UserRoutine)) {
        self.user_routine().inspect(|it| f(self, it));
        self.lambdas().iter().for_each(|lambda| lambda.visit_user_routines(f));
    }
}

impl Scalar {
    pub fn visit_user_routines(&self, f: &mut dyn FnMut(&Function, &UserRoutine)) {
        self.visit(&mut |node| {
            if let Scalar::Call(function, _) = node {
                function.visit_user_routines(f);
            }
        });
    }

    /// The greatest volatility among the users' routines that it calls.
    pub fn user_volatility(&self) -> Option<Volatility> {
        let mut found = None;
        self.visit_user_routines(&mut |function, _| found = found.max(Some(function.volatility())));
        found
    }
}
