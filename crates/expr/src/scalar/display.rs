//! Expressions as `EXPLAIN` shows them.

use freshet_repr::quote::quote_string;
use freshet_repr::{Datum, TimeZone, Type, codec};

use super::Scalar;
use crate::{Function, Usage};

type Names<'a> = &'a dyn Fn(usize) -> String;

impl Scalar {
    /// SQL-like text, with `name` giving the name of each column.
    pub fn display(&self, name: &dyn Fn(usize) -> String) -> String {
        match self {
            Scalar::Column(column) => name(*column),
            Scalar::Outer { level, column } => format!("outer{level}.#{column}"),
            Scalar::Parameter(index) => format!("${}", index + 1),
            Scalar::Literal(literal) => constant(literal.datum(), &literal.ty),
            Scalar::Error(error) => format!("error({})", quote_string(&error.message)),
            Scalar::Call(function, arguments) => call(function, arguments, name),
            Scalar::Compare(comparison, left, right) => {
                format!("{} {} {}", left.operand(name), comparison.symbol(), right.operand(name))
            }
            Scalar::IsNull(operand) => format!("{} IS NULL", operand.operand(name)),
            Scalar::Not(operand) => match &**operand {
                Scalar::IsNull(operand) => format!("{} IS NOT NULL", operand.operand(name)),
                _ => format!("NOT {}", operand.operand(name)),
            },
            Scalar::And(terms) => connect(terms, " AND ", name),
            Scalar::Or(terms) => connect(terms, " OR ", name),
            Scalar::Case { branches, otherwise } => {
                let mut text = String::from("CASE");
                for (condition, result) in branches {
                    text += &format!(" WHEN {} THEN ", condition.display(name));
                    text += &result.display(name);
                }
                format!("{text} ELSE {} END", otherwise.display(name))
            }
            Scalar::Coalesce(operands) => format!("coalesce({})", list(operands, name)),
            Scalar::Guard(operand) => format!("guard({})", operand.display(name)),
            Scalar::InSet(needle, ty, values) => {
                let values = values.iter().flat_map(|value| value.iter());
                let values: Vec<_> = values.map(|value| constant(value, ty)).collect();
                format!("{} IN ({})", needle.operand(name), values.join(", "))
            }
        }
    }

    /// The text, in parentheses if an operator beside it could take it apart.
    fn operand(&self, name: Names) -> String {
        let is_compound = match self {
            Scalar::Call(function, _) => {
                function.declaration().usage == Usage::Operator
                    || matches!(function.name(), "any" | "all")
            }
            Scalar::Compare(..) | Scalar::IsNull(_) | Scalar::InSet(..) => true,
            Scalar::Not(_) | Scalar::And(_) | Scalar::Or(_) => true,
            _ => false,
        };
        if is_compound { format!("({})", self.display(name)) } else { self.display(name) }
    }
}

fn call(function: &Function, arguments: &[Scalar], name: Names) -> String {
    let symbol = function.name();
    match (function.declaration().usage, arguments) {
        (Usage::Operator, [only]) => format!("{symbol}{}", only.operand(name)),
        (Usage::Operator, [left, right]) => {
            format!("{} {symbol} {}", left.operand(name), right.operand(name))
        }
        (_, [value]) if symbol.starts_with("::") => {
            format!("{}::{}", value.operand(name), function.returns())
        }
        (_, [value, modifier, _]) if symbol == "typmod" => {
            let Some(Datum::Int(typmod)) = modifier.as_literal() else {
                return value.display(name);
            };
            format!("{}::{}", value.operand(name), function.returns().format(typmod as i32))
        }
        (_, [value, array]) if matches!(symbol, "any" | "all") => {
            let operands = [
                value.operand(name),
                format!("{} ({})", symbol.to_uppercase(), array.display(name)),
            ];
            function.0.lambdas.iter().map(|test| test.display(&|at| operands[at].clone())).collect()
        }
        _ => format!("{}({})", function.shown_name(), list(arguments, name)),
    }
}

fn list(scalars: &[Scalar], name: Names) -> String {
    scalars.iter().map(|scalar| scalar.display(name)).collect::<Vec<_>>().join(", ")
}

fn connect(terms: &[Scalar], word: &str, name: Names) -> String {
    let term = |term: &Scalar| match term {
        Scalar::And(_) | Scalar::Or(_) => term.operand(name),
        _ => term.display(name),
    };
    terms.iter().map(term).collect::<Vec<_>>().join(word)
}

fn constant(datum: Datum<'_>, ty: &Type) -> String {
    let mut text = String::new();
    match datum {
        Datum::Null => return "NULL".into(),
        Datum::Bool(value) => return value.to_string(),
        Datum::Int(value) => return value.to_string(),
        Datum::Text(text) => return quote_string(text),
        _ if codec::write_text(datum, ty, &TimeZone::UTC, &mut text).is_err() => {
            text = "...".into()
        }
        _ => {}
    }
    let is_number = matches!(datum, Datum::Float(_) | Datum::Numeric(_));
    if is_number && text.ends_with(|last: char| last.is_ascii_digit()) {
        return text;
    }
    format!("{}::{ty}", quote_string(&text))
}
