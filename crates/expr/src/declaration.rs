//! A function is declared once, beside its body. Overload resolution, evaluation, stored plans
//! and the manual all read that declaration.

#[cfg(test)]
mod manual;
pub(crate) mod marker;
mod pattern;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use foldhash::HashMap;
use freshet_repr::vector::{Lane, Words};
use freshet_repr::{Datum, Result, Type};

pub use self::pattern::Pattern;
use crate::function::{Call, CastContext};
use crate::table::Rows;
use crate::volatility::TextUse;
use crate::{Comparison, Volatility, aggregate, function, window};

pub(crate) type ScalarBody = for<'a> fn(&Call<'a, '_>, &[Datum<'a>]) -> Result<Datum<'a>>;
/// Fills its last argument, and says whether each row had a result that is not NULL.
pub(crate) type WordsBody = fn(&Call<'_, '_>, &[&Words], &mut [i64]) -> bool;
pub(crate) type TableBody = for<'a> fn(&Call<'a, '_>, &[Datum<'a>]) -> Result<Rows>;

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Scalar(ScalarBody),
    Compare(Comparison),
    Aggregate(aggregate::Method),
    Window(window::Method),
    Table(TableBody, Vec<(&'static str, Pattern)>),
}

/// What a function does to `numeric` values that are held as scaled integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scaled {
    Add,
    Subtract,
    Multiply,
    FromInteger,
}

/// What an aggregate makes of the count and the sum of integers or scaled integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    Count,
    Sum,
    Average,
}

/// How SQL reaches a declaration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Function,
    Operator,
    Cast(CastContext),
    /// Only through syntax of its own, never by name.
    Internal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RoutineKind {
    Scalar,
    Aggregate,
    Window,
    Table,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub pattern: Pattern,
    /// Whether the body sees NULL, which otherwise makes the result NULL.
    pub takes_null: bool,
    /// Whether it stands for one or more trailing arguments.
    pub variadic: bool,
    /// The text form of the value that it has when a call leaves it out.
    pub default: Option<&'static str>,
}

impl Parameter {
    pub(crate) fn new(name: &'static str, pattern: Pattern) -> Parameter {
        Parameter { name, pattern, takes_null: false, variadic: false, default: None }
    }

    pub(crate) fn list(parameters: &[(&'static str, Pattern)]) -> Vec<Parameter> {
        parameters.iter().map(|(name, pattern)| Parameter::new(name, pattern.clone())).collect()
    }
}

/// One overload of a function, operator or cast.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    pub returns: Pattern,
    pub usage: Usage,
    pub volatility: Volatility,
    /// Whether PostgreSQL calls it `IMMUTABLE`, although it is not.
    pub(crate) is_marked_immutable: bool,
    pub(crate) text_use: Option<TextUse>,
    pub can_fail: bool,
    /// Whether the result can be NULL when no argument is.
    pub can_return_null: bool,
    /// Whether it is a cast that leaves the datum as it is.
    pub(crate) keeps_datum: bool,
    /// Whether it goes by which characters are letters, or by their case.
    pub(crate) reads_ctype: bool,
    /// The one that has it in PostgreSQL.
    pub extension: Option<&'static str>,
    pub(crate) body: Body,
    /// The body as a loop, with the lane of its result, if all its types have lanes.
    pub(crate) over_words: Option<(WordsBody, Lane)>,
    pub(crate) scaled: Option<Scaled>,
    pub(crate) total: Option<Total>,
}

impl Declaration {
    pub(crate) fn new(
        name: &'static str,
        parameters: Vec<Parameter>,
        returns: Pattern,
        body: Body,
    ) -> Declaration {
        let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        Declaration {
            name,
            parameters,
            returns,
            usage: if is_word { Usage::Function } else { Usage::Operator },
            volatility: Volatility::Immutable,
            is_marked_immutable: false,
            text_use: None,
            can_fail: true,
            can_return_null: true,
            keeps_datum: false,
            reads_ctype: false,
            extension: None,
            body,
            over_words: None,
            scaled: None,
            total: None,
        }
    }

    pub(crate) fn scaled(self, operation: Scaled) -> Declaration {
        Declaration { scaled: Some(operation), ..self }
    }

    pub(crate) fn pinnable(self) -> Declaration {
        Declaration { volatility: Volatility::Pinnable, ..self }
    }

    /// The overloads that take or give a `timestamptz` read the time zone.
    pub(crate) fn zoned(self) -> Declaration {
        let instant = Pattern::Exact(Type::TimestampTz);
        let takes_one = self.parameters.iter().any(|it| it.pattern == instant);
        if takes_one || self.returns == instant { self.pinnable() } else { self }
    }

    pub(crate) fn marked_immutable(self) -> Declaration {
        Declaration { is_marked_immutable: true, ..self }
    }

    pub(crate) fn writes_text(self) -> Declaration {
        Declaration { text_use: Some(TextUse::Writes), ..self.pinnable() }
    }

    pub(crate) fn casts_to_text(self) -> Declaration {
        Declaration { text_use: Some(TextUse::CastsTo), ..self.pinnable() }
    }

    pub(crate) fn casts_from_text(self) -> Declaration {
        Declaration { text_use: Some(TextUse::CastsFrom), ..self.pinnable() }
    }

    pub(crate) fn stable(self) -> Declaration {
        Declaration { volatility: Volatility::Stable, ..self }
    }

    pub(crate) fn volatile(self) -> Declaration {
        Declaration { volatility: Volatility::Volatile, ..self }
    }

    pub(crate) fn internal(self) -> Declaration {
        Declaration { usage: Usage::Internal, ..self }
    }

    pub(crate) fn implicit(self) -> Declaration {
        Declaration { usage: Usage::Cast(CastContext::Implicit), ..self }
    }

    pub(crate) fn assignment(self) -> Declaration {
        Declaration { usage: Usage::Cast(CastContext::Assignment), ..self }
    }

    pub(crate) fn explicit(self) -> Declaration {
        Declaration { usage: Usage::Cast(CastContext::Explicit), ..self }
    }

    pub(crate) fn lettered(self) -> Declaration {
        Declaration { reads_ctype: true, ..self }
    }

    pub(crate) fn keeps_datum(self) -> Declaration {
        Declaration { keeps_datum: true, ..self }
    }

    /// Gives the last parameters the values in `list`, such as `1, ''`.
    pub(crate) fn defaults(mut self, list: &'static str) -> Declaration {
        for (parameter, value) in self.parameters.iter_mut().rev().zip(list.rsplit(", ")) {
            parameter.default = Some(value.trim_matches('\''));
        }
        self
    }

    /// The volatility that `pg_proc` shows.
    pub fn marking(&self) -> Volatility {
        if self.is_marked_immutable { Volatility::Immutable } else { self.volatility }
    }

    pub fn kind(&self) -> RoutineKind {
        match self.body {
            Body::Scalar(_) | Body::Compare(_) => RoutineKind::Scalar,
            Body::Aggregate(_) => RoutineKind::Aggregate,
            Body::Window(_) => RoutineKind::Window,
            Body::Table(..) => RoutineKind::Table,
        }
    }

    /// The columns of a table function.
    pub fn columns(&self) -> &[(&'static str, Pattern)] {
        if let Body::Table(_, columns) = &self.body { columns } else { &[] }
    }

    pub fn is_strict(&self) -> bool {
        self.parameters.iter().all(|parameter| !parameter.takes_null)
    }

    pub fn is_variadic(&self) -> bool {
        self.parameters.last().is_some_and(|parameter| parameter.variadic)
    }

    /// What stored plans call it, such as `lpad(text, int4) text`. This never changes.
    pub fn signature(&self) -> String {
        let parameters: Vec<_> = (self.parameters.iter())
            .map(|each| format!("{}{}", each.pattern, if each.variadic { "..." } else { "" }))
            .collect();
        format!("{}({}) {}", self.name, parameters.join(", "), self.returns)
    }
}

struct Registry {
    all: Vec<Declaration>,
    by_name: HashMap<&'static str, Vec<usize>>,
    by_signature: HashMap<String, usize>,
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut all = Vec::new();
    function::declare(&mut all);
    aggregate::declare(&mut all);
    window::declare(&mut all);
    crate::user::declare(&mut all);
    let mut by_name = HashMap::<_, Vec<_>>::default();
    let mut by_signature = HashMap::default();
    for (index, declaration) in all.iter().enumerate() {
        by_name.entry(declaration.name).or_default().push(index);
        by_signature.insert(declaration.signature(), index);
    }
    Registry { all, by_name, by_signature }
});

/// Every function, operator and cast.
pub fn declarations() -> &'static [Declaration] {
    &REGISTRY.all
}

/// The overloads of one name.
pub fn declarations_named(name: &str) -> impl Iterator<Item = &'static Declaration> + use<> {
    REGISTRY.by_name.get(name).into_iter().flatten().map(|&index| &REGISTRY.all[index])
}

pub(crate) fn by_signature(signature: &str) -> Option<&'static Declaration> {
    REGISTRY.by_signature.get(signature).map(|&index| &REGISTRY.all[index])
}

/// Adds declarations to `list`; each body sees its [`Call`] under the name `call`.
///
/// ```text
/// functions! { list, call;
///     "starts_with" | "^@" (text: Text, prefix: Text) -> Bool { text.starts_with(prefix) }
///     "abs" for T in [Int2, Int4, Int8] (value: T) -> Result<T> { ... }
///     stable "current_database" () -> Result<Name> { ... }
///     implicit "::" (value: Int4) -> Float8 { value as f64 }
///     "unnest" (array: AnyArray) -> ["": AnyElement] { Ok(Box::new(...)) }
/// }
/// ```
///
/// The types are those of [`marker`], all of which must be in scope. A parameter that is no `Option` is strict, and only a
/// `Result` can fail. A list of columns in place of the result type makes a table function.
/// Leading words are methods of [`Declaration`].
macro_rules! functions {
    ($list:ident, $call:ident; $(
        $($flag:ident $(($setting:expr))?)* $($name:literal)|+ $(for $T:ident in $types:tt)? ($($parameters:tt)*)
            -> $([$($columns:tt)*])? $($returns:ident $(<$($inner:ty),+>)?)? $body:block
    )*) => {$(
        $crate::declaration::functions!(@each [$($T $types)?] {
            let declaration = $crate::declaration::functions!(
                @declare $call ($($parameters)*)
                ($([$($columns)*])? $($returns $(<$($inner),+>)?)?) $body
            );
            for name in [$($name),+] {
                $list.push(declaration(name)$(.$flag($($setting)?))*);
            }
        });
    )*};
    (@each [] $block:block) => { $block };
    (@each [$T:ident [$($each:ty),+]] $block:block) => {$({
        type $T = $each;
        $block
    })+};
    (@declare $call:ident ($($parameter:ident: $ty:ty),* $(,)?)
        ([$($column:literal: $of:ty),+ $(,)?]) $body:block) => {{
        $crate::declaration::functions!(
            @body $call ($($parameter: $ty),*) -> $crate::table::Rows,
            $crate::declaration::marker::no_rows, $body
        );
        |name| $crate::declaration::marker::table(
            name,
            vec![$(<$ty>::parameter(stringify!($parameter))),*],
            vec![$(($column, <$of>::pattern())),+],
            body,
        )
    }};
    (@declare $call:ident ($($parameter:ident: $ty:ty),* $(,)?) ($returns:ty) $body:block) => {{
        $crate::declaration::functions!(
            @body $call ($($parameter: $ty),*) -> freshet_repr::Datum<'a>, null_result,
            { <$returns as Output>::run($call.arena, || $body) }
        );
        fn over_words(
            call: &$crate::function::Call<'_, '_>,
            inputs: &[&freshet_repr::vector::Words],
            output: &mut [i64],
        ) -> bool {
            let [$($parameter),*] = inputs else { return false };
            $(let $parameter = &$parameter.words[..output.len()];)*
            (0..output.len()).all(|at| {
                let result = body(call, &[$(<$ty>::of_word($parameter[at], call.arena)),*]);
                word_of(result).map(|word| output[at] = word).is_some()
            })
        }
        const LANE: Option<freshet_repr::vector::Lane> =
            result_lane(&[$(<$ty as Argument>::LANE),*], <<$returns as Output>::Base as SqlType>::LANE);
        |name| Declaration {
            // The others are never compiled.
            over_words: if const { LANE.is_some() } { LANE.map(|lane| (over_words as _, lane)) } else { None },
            ..scalar::<$returns>(name, vec![$(<$ty>::parameter(stringify!($parameter))),*], body)
        }
    }};
    (@body $call:ident ($($parameter:ident: $ty:ty),*) -> $result:ty, $on_null:path, $body:block) => {
        #[inline]
        fn body<'a>(
            $call: &$crate::function::Call<'a, '_>,
            arguments: &[freshet_repr::Datum<'a>],
        ) -> freshet_repr::Result<$result> {
            let rest = &mut { arguments };
            $(let Some($parameter) = <$ty as Argument>::take(rest) else {
                return $on_null($call, arguments);
            };)*
            let _ = ($call, rest);
            $body
        }
    };
}

pub(crate) use functions;
