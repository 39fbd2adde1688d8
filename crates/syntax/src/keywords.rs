//! Which words are keywords, and where PostgreSQL lets them serve as names.

use freshet_repr::quote::KEYWORDS;
use sqlparser::keywords::Keyword;

/// What an unquoted word may name, as `pg_get_keywords` says. Any word can be a label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Category {
    /// Also a word that is no keyword.
    Unreserved,
    /// A column or relation, but no function.
    ColumnName,
    /// A function, but no column or relation.
    FunctionName,
    Reserved,
}

#[rustfmt::skip]
pub(super) fn category(word: &str) -> Category {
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
        | "with" => Category::Reserved,
        "authorization" | "binary" | "collation" | "concurrently" | "cross" | "current_schema"
        | "freeze" | "full" | "ilike" | "inner" | "is" | "isnull" | "join" | "left" | "like"
        | "natural" | "notnull" | "outer" | "overlaps" | "right" | "similar" | "tablesample"
        | "verbose" => Category::FunctionName,
        "between" | "bigint" | "bit" | "boolean" | "char" | "character" | "coalesce" | "dec"
        | "decimal" | "exists" | "extract" | "float" | "greatest" | "grouping" | "inout" | "int"
        | "integer" | "interval" | "least" | "national" | "nchar" | "none" | "normalize" | "nullif"
        | "numeric" | "out" | "overlay" | "position" | "precision" | "real" | "row" | "setof"
        | "smallint" | "substring" | "time" | "timestamp" | "treat" | "trim" | "values" | "varchar"
        | "xmlattributes" | "xmlconcat" | "xmlelement" | "xmlexists" | "xmlforest"
        | "xmlnamespaces" | "xmlparse" | "xmlpi" | "xmlroot" | "xmlserialize"
        | "xmltable" => Category::ColumnName,
        _ => Category::Unreserved,
    }
}

/// The words that are not names everywhere, each with the letter of its category.
pub fn keywords() -> Vec<(&'static str, char)> {
    let letter = |word| match category(word) {
        Category::Unreserved => 'U',
        Category::ColumnName => 'C',
        Category::FunctionName => 'T',
        Category::Reserved => 'R',
    };
    KEYWORDS.split(' ').map(|word| (word, letter(word))).collect()
}

/// Whether a [`Category::ColumnName`] is read as a call before a parenthesis all the same. The names of
/// types make casts, which PostgreSQL takes only in quotes, but which stored views may have.
#[rustfmt::skip]
pub(super) fn is_called_like_a_function(word: &str) -> bool {
    matches!(
        word,
        "coalesce" | "greatest" | "grouping" | "least" | "nullif"
        | "char" | "interval" | "numeric" | "time" | "timestamp" | "varchar"
    )
}

/// Whether the word calls a function without parentheses.
#[rustfmt::skip]
pub fn is_value_function(word: &str) -> bool {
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

/// The keywords of the clauses that `sqlparser` reads. To it all other words are names, so it never
/// takes one for a clause of another dialect.
pub(super) fn sqlparser_keyword(word: &str) -> Keyword {
    match word {
        "all" => Keyword::ALL,
        "asc" => Keyword::ASC,
        "desc" => Keyword::DESC,
        "distinct" => Keyword::DISTINCT,
        "except" => Keyword::EXCEPT,
        "groups" => Keyword::GROUPS,
        "intersect" => Keyword::INTERSECT,
        "range" => Keyword::RANGE,
        "rows" => Keyword::ROWS,
        "union" => Keyword::UNION,
        _ => Keyword::NoKeyword,
    }
}
