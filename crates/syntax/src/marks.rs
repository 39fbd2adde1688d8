//! How PostgreSQL's constructs sit in `sqlparser`'s tree where it has no field for them.
//!
//! A mark is text that no query can hold, since queries have no NUL.

use freshet_expr::FrameExclusion;
use freshet_plan::logical::RecursionLimit;
use freshet_repr::Error;
use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    WindowSpec, With,
};
use sqlparser::tokenizer::{Location, Span, Token};

/// The name of the table function whose arguments are the calls of `ROWS FROM (…)`.
pub const ROWS_FROM: &str = "\0rows from";

/// The name of the argument that was written `VARIADIC array`.
pub const VARIADIC: &str = "\0variadic";

/// What `DEFAULT` is as an expression: an identifier of this name.
pub const DEFAULT: &str = "\0default";

/// An identifier of this name is the first item of `GROUP BY DISTINCT`.
pub const DISTINCT_SETS: &str = "\0distinct";

/// The function around a `LIMIT` that was written `FETCH FIRST count ROWS WITH TIES`.
pub(super) const WITH_TIES: &str = "\0with ties";

/// The words `AS OF`, where they lead a time and not an alias.
pub(super) const AS_OF: Token = Token::Char('\0');

pub(super) fn span_of(start: u64, end: u64) -> Span {
    Span::new(Location::new(1, start), Location::new(1, end))
}

/// Places an error. Every token is on line 1, at the column that counts characters from 1.
pub fn locate(error: Error, span: Span) -> Error {
    match span.start.column {
        0 => error,
        position => error.at(position as usize),
    }
}

/// The text of the `WITH` token of `WITH MUTUALLY RECURSIVE`.
pub(super) fn mark_mutual_recursion(limit: Option<RecursionLimit>) -> String {
    match limit {
        None => "\0with".to_owned(),
        Some(RecursionLimit::ReturnAt(rounds)) => format!("\0with<{rounds}"),
        Some(RecursionLimit::ErrorAt(rounds)) => format!("\0with!{rounds}"),
    }
}

/// `Some` for `WITH MUTUALLY RECURSIVE`, with its limit if it has one.
pub fn mutual_recursion(with: &With) -> Option<Option<RecursionLimit>> {
    let Token::Word(word) = &with.with_token.0.token else { return None };
    let limit = word.value.strip_prefix("\0with")?;
    let rounds = |prefix| limit.strip_prefix(prefix)?.parse().ok();
    Some(rounds('<').map(RecursionLimit::ReturnAt).or(rounds('!').map(RecursionLimit::ErrorAt)))
}

/// The name that leads a window with an `EXCLUDE` clause, whose first word is `exclusion`.
pub(super) fn mark_exclusion(base: &str, exclusion: &str) -> String {
    format!("{base}\0{exclusion}")
}

/// The window that `window` refines, and the `EXCLUDE` clause of its frame.
pub fn window_base(window: &WindowSpec) -> (Option<Ident>, FrameExclusion) {
    let Some(name) = &window.window_name else { return (None, FrameExclusion::NoOthers) };
    let Some((base, exclusion)) = name.value.split_once('\0') else {
        return (Some(name.clone()), FrameExclusion::NoOthers);
    };
    let exclusion = match exclusion {
        "current" => FrameExclusion::CurrentRow,
        "group" => FrameExclusion::Group,
        "ties" => FrameExclusion::Ties,
        _ => FrameExclusion::NoOthers,
    };
    ((!base.is_empty()).then(|| Ident::with_span(name.span, base)), exclusion)
}

/// The count of a `LIMIT`, and whether it is `WITH TIES`.
pub fn limit_count(limit: &Expr) -> (&Expr, bool) {
    if let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = limit
        && name.0.first().and_then(|part| part.as_ident()).is_some_and(|it| it.value == WITH_TIES)
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(count))] = &*list.args
    {
        return (count, true);
    }
    (limit, false)
}

/// An operator other than `AND` and `OR`, with the place where it was written.
pub(super) fn mark_operator(name: &str, span: Span) -> BinaryOperator {
    BinaryOperator::Custom(format!("{name}\0{}", span.start.column))
}

fn operator_parts(operator: &BinaryOperator) -> Option<(&str, &str)> {
    let BinaryOperator::Custom(marked) = operator else { return None };
    marked.split_once('\0')
}

/// The operator as `pg_operator` spells it; `None` for `AND` and `OR`.
pub fn operator_name(operator: &BinaryOperator) -> Option<&str> {
    operator_parts(operator).map(|(name, _)| name)
}

pub fn operator_span(operator: &BinaryOperator) -> Span {
    let position = operator_parts(operator).and_then(|(_, position)| position.parse().ok());
    position.map_or_else(Span::empty, |position| span_of(position, position))
}
