//! Where Freshet differs from PostgreSQL 15 on purpose.

use super::Outcome;

pub fn is_known(expression: &str, ours: &Outcome, theirs: &Outcome) -> bool {
    let calls = |name: &str| expression.starts_with(&format!("\"{name}\"("));
    let has = |text: &str| expression.contains(text);
    let refusal = ours.as_ref().err();
    let refuses = |start: &str| refusal.is_some_and(|error| error.message.starts_with(start));
    let fails_with = |state: &str| theirs.as_ref().is_err_and(|error| error.state == state);
    let known = [
        // PostgreSQL lets these overflow and wrap around.
        refuses("interval out of range")
            && theirs.is_ok()
            && (calls("make_interval") || has(" - ") || has("2562047788:00:54.775807")),
        has("'2562047788:00:54.775807'")
            && (calls("timezone")
                || calls("overlaps")
                || ours.as_ref().is_ok_and(|rows| rows.concat().starts_with("time "))),
        calls("to_char")
            && (has("'178956970 years")
                || has("2147483647 days")
                || has("2147483648 days")
                || has("'2562047788:"))
            && ours.is_ok(),
        refuses("malformed array literal: \"[")
            && fails_with("2202E")
            && numbers(expression).any(|digits| digits.parse::<i32>().is_err()),
        calls("width_bucket") && *theirs == Ok(vec![format!("integer|{}", i32::MIN)]),
        calls("width_bucket") && has("'2147483647'") && fails_with("22003") && ours.is_ok(),
        calls("right") && has("'-2147483648'") && ours.is_ok(),
        calls("to_char") && has("V") && refuses("integer out of range") && theirs.is_ok(),
        // It compares a date that no timestamp can hold.
        (has("'5874897-12-31'") || has("'4714-11-24 BC'"))
            && refusal.is_some_and(|error| error.state == "22008")
            && theirs.as_ref().is_ok_and(|rows| rows.concat().starts_with("boolean|")),
        // Both refuse a call that has two faults, and each names another.
        refuses("value \"") && has("::oid") && fails_with("22P02"),
        refuses("invalid input syntax for type json") && fails_with("22P05"),
        refuses("regular expression option") && fails_with("22023"),
        refuses("could not identify") && fails_with("22004"),
        refuses("text search configuration") && (fails_with("22023") || fails_with("42601")),
        refuses("time out of range") && has("infinity") && fails_with("22007"),
        // It takes an infinity for a finite time here, or never ends.
        calls("age") && has("infinity") && refuses("timestamp out of range"),
        calls("generate_series") && has("infinity") && refuses("step size cannot equal zero"),
        // It takes nearly any text with a digit for a POSIX time zone.
        refuses("time zone")
            && refusal.is_some_and(|e| e.message.contains(|c: char| c.is_ascii_digit())),
        // It notices a field or element without an order only when it has to compare one.
        refuses("could not identify") && (has("json") || has("lquery")) && theirs.is_ok(),
        // It has further overloads, for types that Freshet lacks. And here an extension's overload wins no tie.
        fails_with("42725")
            && (refuses("operator does not exist") || is_untyped(expression) || has("' ?| '")),
        has("\"unaccent\"(") && fails_with("42883"),
        // It takes a call with one untyped argument for a cast.
        has("multirange\"('") && !has("::") && fails_with("22P02"),
        // It reports these faults of the input as internal errors, and cannot read its own empty query.
        fails_with("XX000")
            && (refuses("syntax error in hstore") || refuses("wrong flag") || has("::tsquery")),
        // It lacks the first, and takes only rows of its catalogs for the others.
        calls("constant_time_eq") && fails_with("42883"),
        has("\"_pg_truetyp") && fails_with("42846"),
        // It keeps another of two equal bounds.
        calls("nummultirange")
            && has("[1.0,1.00]")
            && has("[1,5)")
            && ours.is_ok()
            && theirs.is_ok(),
        // It overlooks a prefix mark when it compares queries.
        has(":*'::tsquery") && (has(" = ") || has(" <> ")) && ours.is_ok() && theirs.is_ok(),
        // It takes malformed addresses and ids, or their start.
        ["macaddr", "cidr", "::tid", "::xid8"].into_iter().any(has)
            && refuses("invalid input syntax")
            && theirs.is_ok(),
        // The order of these types means nothing, and neither does a distance past its limit.
        (has("::tsvector") || has("::tsquery") || has("::hstore"))
            && [" < ", " <= ", " > ", " >= "].into_iter().any(has)
            && ours.is_ok()
            && theirs.is_ok(),
        calls("levenshtein_less_equal") && ours.is_ok() && theirs.is_ok(),
        (calls("levenshtein") || calls("levenshtein_less_equal") || calls("subpath"))
            && has("21474836"),
        // It shows a hash for a trigram beyond ASCII.
        calls("show_trgm") && !expression.is_ascii() && ours.is_ok(),
        has("::hstore") && has("build_object") && fails_with("22023"),
        // It rounds on the way.
        (calls("cbrt") || calls("acosh") || expression.starts_with("||/"))
            && differ_by(ours, theirs, |value| value.abs() * 5e-16),
        calls("width_bucket")
            && !has("[]")
            && differ_by(ours, theirs, |_| 1.0)
            && rounds(expression),
    ];
    known.contains(&true)
}

/// Whether the left operand of an operator is a literal without a type.
fn is_untyped(expression: &str) -> bool {
    expression.starts_with('\'')
        && [" - ", " ? ", " ?& "].iter().any(|it| expression.contains(&format!("'{it}")))
}

fn numbers(expression: &str) -> impl Iterator<Item = &str> {
    expression.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty())
}

/// Whether an argument has an exponent, or more digits than a float holds.
fn rounds(expression: &str) -> bool {
    expression
        .split('\'')
        .skip(1)
        .step_by(2)
        .any(|number| number.contains('e') || number.len() >= 15)
}

fn differ_by(ours: &Outcome, theirs: &Outcome, most: impl Fn(f64) -> f64) -> bool {
    let number =
        |outcome: &Outcome| outcome.as_ref().ok()?.first()?.split_once('|')?.1.parse::<f64>().ok();
    number(ours).zip(number(theirs)).is_some_and(|(a, b)| (a - b).abs() <= most(b))
}
