//! `jsonpath`. It is held as its text, in the one spelling that [`Path`] displays.

mod lexer;
mod parser;

use std::fmt::{Display, Formatter, Result, Write};

use crate::stack::descend;
use crate::{Numeric, json};

pub struct Path {
    pub is_strict: bool,
    pub root: Node,
}

pub enum Node {
    Root,
    Current,
    Last,
    Variable(String),
    Null,
    Bool(bool),
    Number(Numeric),
    String(String),
    Chain(Box<Node>, Vec<Step>),
    /// With its symbol, or `starts with`.
    Binary(&'static str, Box<[Node; 2]>),
    /// `+` or `-`.
    Signed(&'static str, Box<Node>),
    Not(Box<Node>),
    IsUnknown(Box<Node>),
    Exists(Box<Node>),
    LikeRegex {
        text: Box<Node>,
        pattern: String,
        flags: String,
    },
}

pub enum Step {
    Key(String),
    AnyKey,
    AnyElement,
    /// Each is an index, or the first and last of several.
    Elements(Vec<(Node, Option<Node>)>),
    /// The least and greatest depth. `last` is `u32::MAX`.
    Descendants(u32, u32),
    Filter(Node),
    /// By its name. Only `datetime` has an argument.
    Method(&'static str, Option<String>),
}

const PRIMARY: u8 = 6;

/// `None` if it is no binary operator.
fn precedence_of(symbol: &str) -> Option<u8> {
    Some(match symbol {
        "||" => 0,
        "&&" => 1,
        "==" | "!=" | "<" | "<=" | ">" | ">=" | "starts with" => 2,
        "+" | "-" => 3,
        "*" | "/" | "%" => 4,
        _ => return None,
    })
}

fn quoted(text: &str) -> String {
    let mut out = String::new();
    json::write_string(text, &mut out);
    out
}

impl Node {
    pub fn is_predicate(&self) -> bool {
        self.precedence() <= 2
            || matches!(
                self,
                Node::Not(_) | Node::IsUnknown(_) | Node::Exists(_) | Node::LikeRegex { .. }
            )
    }

    fn precedence(&self) -> u8 {
        match self {
            Node::Binary(symbol, _) => precedence_of(symbol).unwrap_or(PRIMARY),
            Node::Signed(..) => PRIMARY - 1,
            _ => PRIMARY,
        }
    }

    /// An operator is in parentheses unless it binds tighter than `floor`.
    fn write_above(&self, floor: u8, f: &mut Formatter<'_>) -> Result {
        let is_operator =
            matches!(self, Node::Binary(..) | Node::Signed(..) | Node::LikeRegex { .. });
        if is_operator && self.precedence() <= floor { write!(f, "({self})") } else { self.fmt(f) }
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        descend(|| match self {
            Node::Root => f.write_char('$'),
            Node::Current => f.write_char('@'),
            Node::Last => f.write_str("last"),
            Node::Variable(name) => write!(f, "${}", quoted(name)),
            Node::Null => f.write_str("null"),
            Node::Bool(truth) => write!(f, "{truth}"),
            Node::Number(number) => write!(f, "{number}"),
            Node::String(text) => f.write_str(&quoted(text)),
            Node::Chain(head, steps) => {
                if head.is_predicate() || matches!(**head, Node::Number(_)) {
                    write!(f, "({head})")?
                } else {
                    head.write_above(PRIMARY, f)?
                }
                steps.iter().try_for_each(|it| it.fmt(f))
            }
            Node::Binary(symbol, operands) => {
                operands[0].write_above(self.precedence(), f)?;
                write!(f, " {symbol} ")?;
                operands[1].write_above(self.precedence(), f)
            }
            Node::Signed(sign, operand) => {
                f.write_str(sign).and_then(|()| operand.write_above(self.precedence(), f))
            }
            Node::Not(operand) => write!(f, "!({operand})"),
            Node::IsUnknown(operand) => write!(f, "({operand}) is unknown"),
            Node::Exists(operand) => write!(f, "exists ({operand})"),
            Node::LikeRegex { text, pattern, flags } => {
                text.write_above(PRIMARY, f)?;
                write!(f, " like_regex {}", quoted(pattern))?;
                if flags.is_empty() { Ok(()) } else { write!(f, " flag \"{flags}\"") }
            }
        })
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let depth =
            |depth: &u32| if *depth == u32::MAX { "last".to_owned() } else { depth.to_string() };
        match self {
            Step::Key(key) => write!(f, ".{}", quoted(key)),
            Step::AnyKey => f.write_str(".*"),
            Step::AnyElement => f.write_str("[*]"),
            Step::Elements(all) => {
                let one = |(from, to): &(Node, Option<Node>)| {
                    to.as_ref().map_or_else(|| from.to_string(), |to| format!("{from} to {to}"))
                };
                write!(f, "[{}]", Vec::from_iter(all.iter().map(one)).join(","))
            }
            Step::Descendants(0, u32::MAX) => f.write_str(".**"),
            Step::Descendants(least, most) if least == most => write!(f, ".**{{{}}}", depth(least)),
            Step::Descendants(least, most) => {
                write!(f, ".**{{{} to {}}}", depth(least), depth(most))
            }
            Step::Filter(condition) => write!(f, "?({condition})"),
            Step::Method(name, argument) => {
                write!(f, ".{name}({})", argument.as_deref().map(quoted).unwrap_or_default())
            }
        }
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(if self.is_strict { "strict " } else { "" })?;
        self.root.write_above(PRIMARY, f)
    }
}
