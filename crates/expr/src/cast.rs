//! The path from one type to another.

use std::sync::LazyLock;

use foldhash::HashMap;
use freshet_repr::{Category, Column, Datum, Type, error};

use crate::declaration::{Declaration, Pattern, Usage, declarations_named};
use crate::resolve::common_type::same_type;
use crate::{CastContext, Function, Scalar};

type Casts = HashMap<(&'static Type, &'static Type), (CastContext, &'static Declaration)>;

static DECLARED: LazyLock<Casts> = LazyLock::new(|| {
    let entry = |cast: &'static Declaration| match (&cast.parameters[0].pattern, &cast.returns) {
        (Pattern::Exact(from), Pattern::Exact(to)) if let Usage::Cast(context) = cast.usage => {
            Some(((from, to), (context, cast)))
        }
        _ => None,
    };
    declarations_named("::").filter_map(entry).collect()
});

/// Converts `value` and applies `typmod` (-1 for none), if `context` allows that cast. The caller
/// parses unknown literals itself, so that their errors have a position.
pub fn cast(
    value: Scalar,
    from: &Type,
    to: &Type,
    typmod: i32,
    context: CastContext,
) -> Option<Scalar> {
    if cast_context(from, to)? > context {
        return None;
    }
    if let (Type::Int4 | Type::Int8, Type::Bit, 0..) = (from, to, typmod) {
        let function =
            Function::builtin("::bits", vec![Type::Int8, Type::Int4], Type::Bit, Vec::new());
        return Some(Scalar::Call(
            function,
            vec![value, Scalar::literal(Datum::Int(typmod.into()), Type::Int4)],
        ));
    }
    let value = convert(value, from, to);
    if typmod < 0 {
        return Some(value);
    }
    let function = Function::builtin("typmod", Vec::new(), to.clone(), Vec::new());
    let typmod = Scalar::literal(Datum::Int(typmod.into()), Type::Int4);
    Some(Scalar::Call(
        function,
        vec![value, typmod, Scalar::boolean(context == CastContext::Explicit)],
    ))
}

impl Scalar {
    /// The value before it is fitted to a modifier by a cast that nobody wrote.
    pub fn without_implicit_modifier(&self) -> &Scalar {
        if let Scalar::Call(function, arguments) = self
            && let ("typmod", [inner, _, explicit]) = (function.name(), &arguments[..])
            && explicit.as_literal() == Some(Datum::Bool(false))
        {
            return inner;
        }
        self
    }
}

/// The least context that allows the cast, if there is such a cast.
pub fn cast_context(from: &Type, to: &Type) -> Option<CastContext> {
    if *from == Type::Unknown || same_type(from, to) {
        return Some(CastContext::Implicit);
    }
    if let Some((context, _)) = DECLARED.get(&(from, to)) {
        return Some(*context);
    }
    match (from, to) {
        (_, Type::Array(to)) if let Some(from) = from.element() => cast_context(from, to),
        // As in PostgreSQL, whether the fields fit shows only in the cast itself.
        (Type::Record(_), Type::User(_)) if to.is_record() => Some(CastContext::Implicit),
        _ if from.is_record() && to.is_any_record() => Some(CastContext::Implicit),
        (Type::User(old), Type::User(new)) if old.id == new.id => Some(CastContext::Implicit),
        (_, Type::Record(to)) if from.is_record() && from.fields().len() == to.len() => {
            let mut fields = from.fields().iter().zip(to.iter());
            fields.try_fold(CastContext::Implicit, |context, (from, to)| {
                Some(context.max(cast_context(&from.ty, &to.ty)?))
            })
        }
        _ if Category::of(to) == Category::String => Some(CastContext::Assignment),
        _ if Category::of(from) == Category::String => Some(CastContext::Explicit),
        _ => None,
    }
}

pub(crate) fn casts_implicitly(from: &Type, to: &Type) -> bool {
    cast_context(from, to) == Some(CastContext::Implicit)
}

/// Builds a cast that [`cast_context`] knows.
fn convert(value: Scalar, from: &Type, to: &Type) -> Scalar {
    let call = |name, value, from: &Type, to: &Type, lambdas| {
        Scalar::Call(Function::builtin(name, vec![from.clone()], to.clone(), lambdas), vec![value])
    };
    let by_parts = |name, value, parts: Vec<Scalar>| {
        if parts.iter().all(|part| part.as_column().is_some()) {
            relabel(value, to)
        } else {
            call(name, value, from, to, parts)
        }
    };
    if same_type(from, to) {
        return value;
    }
    if let Some(&(_, declaration)) = DECLARED.get(&(from, to)) {
        if declaration.keeps_datum {
            return relabel(value, to);
        }
        let function = Function::new(declaration, vec![from.clone()], to.clone());
        return Scalar::Call(function, vec![value]);
    }
    match (from, to) {
        (Type::Unknown, _) => convert(relabel(value, &Type::Text), &Type::Text, to),
        (_, Type::Array(to)) if let Some(from) = from.element() => {
            by_parts("::array", value, vec![convert(Scalar::Column(0), from, to)])
        }
        _ if from.is_record() && to.is_any_record() => value,
        _ if from.is_record() && to.is_record() && !from.is_any_record() => {
            let field = |(from, to): (&Column, &Column)| {
                let typmod =
                    if (&from.ty, from.typmod) == (&to.ty, to.typmod) { -1 } else { to.typmod };
                let fitted = |context| cast(Scalar::Column(0), &from.ty, &to.ty, typmod, context);
                fitted(CastContext::Assignment).or_else(|| fitted(CastContext::Explicit))
            };
            let fields: Option<Vec<_>> = from.fields().iter().zip(to.fields()).map(field).collect();
            match fields.filter(|_| from.fields().len() == to.fields().len()) {
                Some(fields) => by_parts("::record", value, fields),
                None => Scalar::Error(error!(CANNOT_COERCE, "cannot cast type {from} to {to}")),
            }
        }
        (Type::Text | Type::Varchar | Type::Name, _) => {
            call("::input", value, &Type::Text, to, Vec::new())
        }
        _ => convert(call("::output", value, from, &Type::Text, Vec::new()), &Type::Text, to),
    }
}

/// A cast that leaves the datum alone needs no call, so keys and indexes still match.
fn relabel(mut value: Scalar, to: &Type) -> Scalar {
    if let Scalar::Literal(literal) = &mut value {
        literal.ty = to.clone();
    }
    value
}
