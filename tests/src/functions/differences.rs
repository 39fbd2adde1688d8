//! Where Freshet differs from PostgreSQL 15 on purpose.

use super::Outcome;

pub fn is_known(expression: &str, ours: &Outcome, theirs: &Outcome) -> bool {
    let calls = |name: &str| expression.starts_with(&format!("\"{name}\"("));
    let has = |text: &str| expression.contains(text);
    let refusal = ours.as_ref().err();
    let refuses = |start: &str| refusal.is_some_and(|error| error.message.starts_with(start));
    let known = [
        // PostgreSQL lets these overflow and wrap around.
        refuses("interval out of range")
            && theirs.is_ok()
            && (calls("make_interval") || has(" - ")),
        has("'2562047788:00:54.775807'")
            && (calls("timezone")
                || ours.as_ref().is_ok_and(|rows| rows.concat().starts_with("time "))),
        calls("to_char")
            && (has("'178956970 years")
                || has("2147483647 days")
                || has("2147483648 days")
                || has("'2562047788:"))
            && ours.is_ok(),
        refuses("malformed array literal: \"[")
            && theirs.as_ref().is_err_and(|error| error.state == "2202E")
            && expression.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 10),
        // It takes an infinity for a finite time here, or never ends.
        calls("age") && has("infinity") && refuses("timestamp out of range"),
        calls("generate_series") && has("infinity") && refuses("step size cannot equal zero"),
        // It takes nearly any text with a digit for a POSIX time zone.
        refuses("time zone")
            && refusal.is_some_and(|e| e.message.contains(|c: char| c.is_ascii_digit())),
        // It notices a field or element without an order only when it has to compare one.
        refuses("could not identify") && has("json") && theirs.is_ok(),
        // It has further overloads, for types that Freshet lacks.
        theirs.as_ref().is_err_and(|error| error.state == "42725")
            && (calls("bit_count") || calls("trunc")),
        // It rounds on the way.
        (calls("cbrt") || expression.starts_with("||/"))
            && differ_by(ours, theirs, |value| value.abs() * 5e-16),
        calls("width_bucket")
            && !has("[]")
            && differ_by(ours, theirs, |_| 1.0)
            && rounds(expression),
    ];
    known.contains(&true)
}

/// Whether an argument has an exponent, or more digits than a float holds.
fn rounds(expression: &str) -> bool {
    expression
        .split('\'')
        .skip(1)
        .step_by(2)
        .any(|number| number.contains('e') || number.len() > 15)
}

fn differ_by(ours: &Outcome, theirs: &Outcome, most: impl Fn(f64) -> f64) -> bool {
    let number =
        |outcome: &Outcome| outcome.as_ref().ok()?.first()?.split_once('|')?.1.parse::<f64>().ok();
    number(ours).zip(number(theirs)).is_some_and(|(a, b)| (a - b).abs() <= most(b))
}
