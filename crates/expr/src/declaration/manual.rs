//! Writes `docs/reference/functions.md` from the declarations.

use std::collections::BTreeMap;

use super::{Body, Declaration, Parameter, RoutineKind, Usage, declarations};
use crate::{CastContext, Volatility};

const INTRODUCTION: &str = "\
# Functions, operators and casts

Each behaves as in [PostgreSQL 15](https://www.postgresql.org/docs/15/functions.html), and overloads
are chosen by the same rules. Each has PostgreSQL's volatility, which says where it may be used:

| Mark | Depends on | In an index, a partition key or a generated column | In a materialized view |
|---|---|---|---|
| none | Its arguments | Yes | Yes |
| ‡ | Settings too, such as `TimeZone` | No (42P17) | Yes, under the `TimeZone` of its creation and `IntervalStyle` `postgres` |
| † | The session, the catalog or chance | No (42P17) | No (0A000), but for [`now()` and its kin](views.md#the-clock) |

A cast to or from text counts as ‡ for dates, timestamps, intervals, enums, arrays and records, and as † for `regclass`
and its kin. `||`, `quote_literal` and `quote_nullable` count as such a cast of their argument.

`COALESCE`, `NULLIF`, `GREATEST`, `LEAST` and `CASE` work on any type. `=`, `<>`, `<`, `<=`, `>` and
`>=` compare every type but `json`, `jsonpath` and `lquery`. Every type casts to a string type on assignment, and from one
explicitly. An array casts as its elements do.

<!-- Generated: INSTA_UPDATE=always cargo test -p freshet-expr declaration -->
";

fn parameter(parameter: &Parameter) -> String {
    let Parameter { name, pattern, variadic, default, .. } = parameter;
    match default {
        Some(value) if value.parse::<f64>().is_ok() => format!("{name} {pattern} = {value}"),
        Some(value) => format!("{name} {pattern} = '{value}'"),
        None => format!("{name} {pattern}{}", if *variadic { ", ..." } else { "" }),
    }
}

fn overload(declaration: &Declaration) -> String {
    let Declaration { name, parameters, returns, .. } = declaration;
    let list =
        |parameters: &[Parameter]| parameters.iter().map(parameter).collect::<Vec<_>>().join(", ");
    let call = match (&parameters[..], &declaration.body) {
        ([only], _) if declaration.usage == Usage::Operator => format!("{name} {}", only.pattern),
        ([left, right], _) if declaration.usage == Usage::Operator => {
            format!("{} {name} {}", left.pattern, right.pattern)
        }
        ([direct @ .., sorted], Body::Aggregate(crate::aggregate::Method::OrderedSet(_))) => {
            format!("({}) WITHIN GROUP (ORDER BY {})", list(direct), sorted.pattern)
        }
        ([], Body::Aggregate(_)) => "(*)".into(),
        _ => format!("({})", list(parameters)),
    };
    let returns = match &declaration.body {
        Body::Table(_, columns) if columns.len() > 1 => {
            format!("({})", list(&Parameter::list(columns)))
        }
        _ => returns.to_string(),
    };
    format!("`{call} → {returns}`{}", mark(declaration))
}

fn mark(declaration: &Declaration) -> &'static str {
    match declaration.volatility {
        Volatility::Immutable => "",
        Volatility::Pinnable if declaration.is_marked_immutable => "",
        Volatility::Pinnable => " ‡",
        Volatility::Stable | Volatility::Volatile => " †",
    }
}

fn section(title: &str, belongs: impl Fn(&Declaration) -> bool) -> String {
    let mut overloads = BTreeMap::<_, Vec<_>>::new();
    for declaration in declarations().iter().filter(|declaration| belongs(declaration)) {
        overloads.entry(declaration.name).or_default().push(overload(declaration));
    }
    let lines = overloads.iter().map(|(name, all)| format!("- **`{name}`** {}\n", all.join(", ")));
    format!("\n## {title}\n\n{}", lines.collect::<String>())
}

fn casts() -> String {
    let mut targets = BTreeMap::<_, [Vec<_>; 3]>::new();
    for declaration in declarations() {
        if let Usage::Cast(context) = declaration.usage {
            let from = targets.entry(declaration.parameters[0].pattern.to_string()).or_default();
            let column = match context {
                CastContext::Implicit => 0,
                CastContext::Assignment => 1,
                CastContext::Explicit => 2,
            };
            from[column].push(format!("{}{}", declaration.returns, mark(declaration)));
        }
    }
    let rows = targets.into_iter().map(|(from, to)| {
        format!("| {from} | {} |\n", to.map(|types| types.join(", ")).join(" | "))
    });
    let head = "| From | Implicitly to | On assignment to | Explicitly to |\n|---|---|---|---|";
    format!("\n## Casts\n\n{head}\n{}", rows.collect::<String>())
}

#[test]
fn the_manual_lists_what_is_declared() {
    let of_kind = |kind| move |it: &Declaration| it.usage == Usage::Function && it.kind() == kind;
    let manual = [
        INTRODUCTION.into(),
        section("Scalar functions", of_kind(RoutineKind::Scalar)),
        section("Aggregates", of_kind(RoutineKind::Aggregate)),
        section("Window functions", of_kind(RoutineKind::Window)),
        section("Set-returning functions", of_kind(RoutineKind::Table)),
        section("Operators", |it| {
            it.usage == Usage::Operator && !matches!(it.body, Body::Compare(_))
        }),
        casts(),
    ]
    .concat();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/functions.md");
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(path, &manual).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == manual;
    assert!(
        is_current,
        "docs/reference/functions.md is stale: run this test with INSTA_UPDATE=always"
    );
}
