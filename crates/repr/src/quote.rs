//! Names and strings as SQL text: `order` is `"order"`, and `it's` is `'it''s'`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

/// The words that PostgreSQL does not take as a bare name everywhere.
pub const KEYWORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit \
    boolean both case cast char character check coalesce collate collation column concurrently \
    constraint create cross current_catalog current_date current_role current_schema current_time \
    current_timestamp current_user dec decimal default deferrable desc distinct do else end \
    except exists extract false fetch float for foreign freeze from full grant greatest group \
    grouping having ilike in initially inner inout int integer intersect interval into is isnull \
    join lateral leading least left like limit localtime localtimestamp national natural nchar \
    none normalize not notnull null nullif numeric offset on only or order out outer overlaps \
    overlay placing position precision primary real references returning right row select \
    session_user setof similar smallint some substring symmetric table tablesample then time \
    timestamp to trailing treat trim true union unique user using values varchar variadic verbose \
    when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces \
    xmlparse xmlpi xmlroot xmlserialize xmltable";

/// The name, in double quotes unless it reads the same without.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| KEYWORDS.split(' ').collect());
    let is_plain = name.starts_with(|first| matches!(first, 'a'..='z' | '_'))
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
        && !WORDS.contains(name);
    if is_plain { name.into() } else { double_quote(name).into() }
}

pub fn double_quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// For a reader to which backslashes are ordinary, as under `standard_conforming_strings`.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
