//! Which words are keywords, and where PostgreSQL lets them serve as names.

use sqlparser::keywords::Keyword;

/// What an unquoted word may name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reservation {
    Free,
    /// A function or type, but no column or relation.
    FunctionOnly,
    Reserved,
}

#[rustfmt::skip]
pub(super) fn reservation(word: &str) -> Reservation {
    match word {
        "all" | "analyse" | "analyze" | "and" | "any" | "array" | "as" | "asc" | "asymmetric"
        | "both" | "case" | "cast" | "check" | "collate" | "column" | "constraint" | "create"
        | "current_catalog" | "current_date" | "current_role" | "current_time"
        | "current_timestamp" | "current_user" | "default" | "deferrable" | "desc" | "distinct"
        | "do" | "else" | "end" | "except" | "false" | "fetch" | "for" | "foreign" | "from"
        | "grant" | "group" | "having" | "in" | "initially" | "intersect" | "into" | "lateral"
        | "leading" | "limit" | "localtime" | "localtimestamp" | "not" | "null" | "offset" | "on"
        | "only" | "or" | "order" | "placing" | "primary" | "references" | "returning" | "select"
        | "session_user" | "some" | "symmetric" | "table" | "then" | "to" | "trailing" | "true"
        | "union" | "unique" | "user" | "using" | "variadic" | "when" | "where" | "window"
        | "with" => Reservation::Reserved,
        "authorization" | "binary" | "collation" | "concurrently" | "cross" | "current_schema"
        | "freeze" | "full" | "ilike" | "inner" | "is" | "isnull" | "join" | "left" | "like"
        | "natural" | "notnull" | "outer" | "overlaps" | "right" | "similar" | "tablesample"
        | "verbose" => Reservation::FunctionOnly,
        _ => Reservation::Free,
    }
}

/// The words that are not names everywhere, each with its `pg_get_keywords` category.
pub fn keywords() -> Vec<(&'static str, char)> {
    let category = |word| match reservation(word) {
        Reservation::Reserved => 'R',
        Reservation::FunctionOnly => 'T',
        Reservation::Free => 'C',
    };
    freshet_expr::KEYWORDS.split(' ').map(|word| (word, category(word))).collect()
}

/// Whether the word calls a function without parentheses.
#[rustfmt::skip]
pub(super) fn is_value_function(word: &str) -> bool {
    matches!(
        word,
        "current_catalog" | "current_date" | "current_role" | "current_schema" | "current_time"
        | "current_timestamp" | "current_user" | "localtime" | "localtimestamp" | "session_user"
        | "user"
    )
}

/// Whether the word labels an output column only after `AS`.
#[rustfmt::skip]
pub(super) fn label_needs_as(word: &str) -> bool {
    matches!(
        word,
        "array" | "as" | "char" | "character" | "create" | "day" | "except" | "fetch" | "filter"
        | "for" | "from" | "grant" | "group" | "having" | "hour" | "intersect" | "into" | "isnull"
        | "limit" | "minute" | "month" | "notnull" | "offset" | "on" | "order" | "over"
        | "overlaps" | "precision" | "returning" | "second" | "to" | "union" | "varying" | "where"
        | "window" | "with" | "within" | "without" | "year"
    )
}

/// The keywords that `sqlparser` is shown. To it all other words are names, so it never takes
/// one for a clause of another dialect.
pub(super) fn query_keyword(word: &str) -> Keyword {
    match word {
        "all" => Keyword::ALL,
        "and" => Keyword::AND,
        "array" => Keyword::ARRAY,
        "as" => Keyword::AS,
        "asc" => Keyword::ASC,
        "between" => Keyword::BETWEEN,
        "by" => Keyword::BY,
        "cross" => Keyword::CROSS,
        "current" => Keyword::CURRENT,
        "desc" => Keyword::DESC,
        "distinct" => Keyword::DISTINCT,
        "except" => Keyword::EXCEPT,
        "fetch" => Keyword::FETCH,
        "first" => Keyword::FIRST,
        "following" => Keyword::FOLLOWING,
        "for" => Keyword::FOR,
        "from" => Keyword::FROM,
        "full" => Keyword::FULL,
        "group" => Keyword::GROUP,
        "groups" => Keyword::GROUPS,
        "having" => Keyword::HAVING,
        "inner" => Keyword::INNER,
        "intersect" => Keyword::INTERSECT,
        "into" => Keyword::INTO,
        "join" => Keyword::JOIN,
        "last" => Keyword::LAST,
        "lateral" => Keyword::LATERAL,
        "left" => Keyword::LEFT,
        "limit" => Keyword::LIMIT,
        "locked" => Keyword::LOCKED,
        "materialized" => Keyword::MATERIALIZED,
        "natural" => Keyword::NATURAL,
        "next" => Keyword::NEXT,
        "not" => Keyword::NOT,
        "nowait" => Keyword::NOWAIT,
        "nulls" => Keyword::NULLS,
        "of" => Keyword::OF,
        "offset" => Keyword::OFFSET,
        "on" => Keyword::ON,
        "only" => Keyword::ONLY,
        "order" => Keyword::ORDER,
        "ordinality" => Keyword::ORDINALITY,
        "outer" => Keyword::OUTER,
        "partition" => Keyword::PARTITION,
        "preceding" => Keyword::PRECEDING,
        "range" => Keyword::RANGE,
        "recursive" => Keyword::RECURSIVE,
        "right" => Keyword::RIGHT,
        "row" => Keyword::ROW,
        "rows" => Keyword::ROWS,
        "select" => Keyword::SELECT,
        "share" => Keyword::SHARE,
        "skip" => Keyword::SKIP,
        "ties" => Keyword::TIES,
        "unbounded" => Keyword::UNBOUNDED,
        "union" => Keyword::UNION,
        "using" => Keyword::USING,
        "values" => Keyword::VALUES,
        "where" => Keyword::WHERE,
        "window" => Keyword::WINDOW,
        "with" => Keyword::WITH,
        _ => Keyword::NoKeyword,
    }
}
