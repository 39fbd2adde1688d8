//! `tsquery`. It is held as its text, which is empty for a query without terms.

use std::fmt::Write;

use super::{check_lexeme, letter_of, read_lexeme, syntax_error, weight_of, write_lexeme};
use crate::codec::{Reader, is_space};
use crate::stack::descend;
use crate::{Arena, Datum, Result, Type, bail, error};

const MAX_DISTANCE: u32 = 1 << 14;
/// It bounds the depth of a tree too.
const MAX_NODES: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub lexeme: String,
    /// A bit for each weight that counts. None means all.
    pub weights: u8,
    pub is_prefix: bool,
}

/// From the loosest to the tightest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    Phrase(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Term(Term),
    /// A stop word, which only keeps its place in a phrase until the query is written.
    Gap,
    Not(Box<Query>),
    Binary(Operator, Box<[Query; 2]>),
}

impl Operator {
    pub fn phrase(distance: i64) -> Result<Operator> {
        match u32::try_from(distance) {
            Ok(distance @ ..=MAX_DISTANCE) => Ok(Operator::Phrase(distance)),
            _ => bail!(
                INVALID_PARAMETER_VALUE,
                "distance in phrase operator must be an integer value between zero and {MAX_DISTANCE} inclusive"
            ),
        }
    }

    fn precedence(self) -> u8 {
        match self {
            Operator::Or => 1,
            Operator::And => 2,
            Operator::Phrase(_) => 3,
        }
    }
}

pub fn check_nodes(count: usize) -> Result<()> {
    if count > MAX_NODES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "tsquery is too large");
    }
    Ok(())
}

struct Parser<'t> {
    text: &'t str,
    rest: &'t str,
    nodes: usize,
    meaning: &'t mut dyn FnMut(Term) -> Result<Query>,
}

impl Parser<'_> {
    fn eat(&mut self, symbol: char) -> bool {
        self.rest = self.rest.trim_start_matches(is_space);
        self.rest.strip_prefix(symbol).inspect(|after| self.rest = after).is_some()
    }

    fn operator(&mut self) -> Result<Option<Operator>> {
        if self.eat('<') {
            let inner = self.rest.split_once('>').filter(|it| {
                it.0 == "-" || (!it.0.is_empty() && it.0.bytes().all(|it| it.is_ascii_digit()))
            });
            let distance;
            (distance, self.rest) = inner.ok_or_else(|| syntax_error("tsquery", self.text))?;
            return Operator::phrase(if distance == "-" {
                1
            } else {
                distance.parse().unwrap_or(-1)
            })
            .map(Some);
        }
        Ok([('&', Operator::And), ('|', Operator::Or)]
            .into_iter()
            .find(|it| self.eat(it.0))
            .map(|it| it.1))
    }

    /// Reads the operators that bind tighter than `floor`.
    fn expression(&mut self, floor: u8) -> Result<Query> {
        let mut left = descend(|| self.operand())?;
        loop {
            let before = self.rest;
            let Some(operator) = self.operator()?.filter(|it| it.precedence() > floor) else {
                self.rest = before;
                return Ok(left);
            };
            left = left.joined(operator, self.expression(operator.precedence())?);
        }
    }

    fn operand(&mut self) -> Result<Query> {
        self.nodes += 1;
        check_nodes(self.nodes)?;
        if self.eat('!') {
            return Ok(Query::Not(Box::new(descend(|| self.operand())?)));
        } else if self.eat('(') {
            let inner = self.expression(0)?;
            return self
                .eat(')')
                .then_some(inner)
                .ok_or_else(|| syntax_error("tsquery", self.text));
        }
        let lexeme = (!self.rest.starts_with(':'))
            .then(|| read_lexeme(&mut self.rest, |c| "!&|()<".contains(c)));
        let mut term = Term {
            lexeme: lexeme.flatten().ok_or_else(|| syntax_error("tsquery", self.text))?,
            weights: 0,
            is_prefix: false,
        };
        if let Some(marks) = self.rest.strip_prefix(':') {
            self.rest = marks.trim_start_matches(|c| c == '*' || weight_of(c).is_some());
            let marks = &marks[..marks.len() - self.rest.len()];
            (term.weights, term.is_prefix) = (
                marks.chars().filter_map(weight_of).fold(0, |all, it| all | 1 << it),
                marks.contains('*'),
            );
        }
        (self.meaning)(term)
    }
}

impl Query {
    pub fn joined(self, operator: Operator, right: Query) -> Query {
        Query::Binary(operator, Box::new([self, right]))
    }

    /// `meaning` gives what stands for each term. Text without any is a gap.
    pub fn read(text: &str, meaning: &mut dyn FnMut(Term) -> Result<Query>) -> Result<Query> {
        let mut parser = Parser { text, rest: text, nodes: 0, meaning };
        let query = if text.chars().all(is_space) {
            return Ok(Query::Gap);
        } else {
            parser.expression(0)?
        };
        parser
            .rest
            .chars()
            .all(is_space)
            .then_some(query)
            .ok_or_else(|| syntax_error("tsquery", text))
    }

    pub fn parse(text: &str) -> Result<Query> {
        Query::read(text, &mut |term| check_lexeme(&term.lexeme).map(|()| Query::Term(term)))
    }

    /// Each node before its operands, the right one first.
    pub fn nodes(&self) -> impl Iterator<Item = &Query> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            match node {
                Query::Not(operand) => pending.push(operand),
                Query::Binary(_, operands) => pending.extend(operands.iter()),
                Query::Term(_) | Query::Gap => {}
            }
            Some(node)
        })
        .filter(|it| !matches!(it, Query::Gap))
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.nodes().filter_map(|it| if let Query::Term(term) = it { Some(term) } else { None })
    }

    /// With the distances that its gaps add before and after it.
    fn without_gaps(self) -> (Query, u32, u32) {
        descend(|| match self {
            Query::Term(_) | Query::Gap => (self, 0, 0),
            Query::Not(operand) => match operand.without_gaps() {
                gap @ (Query::Gap, ..) => gap,
                (operand, before, after) => (Query::Not(Box::new(operand)), before, after),
            },
            Query::Binary(operator, operands) => {
                let [(left, before, after_left), (right, before_right, after)] =
                    operands.map(Query::without_gaps);
                let own = if let Operator::Phrase(own) = operator {
                    Some(own + after_left + before_right)
                } else {
                    None
                };
                match (left, right, own) {
                    (Query::Gap, Query::Gap, _) => (
                        Query::Gap,
                        own.unwrap_or(before.max(after)),
                        own.unwrap_or(before.max(after)),
                    ),
                    (Query::Gap, right, _) => (right, own.unwrap_or(before_right), after),
                    (left, Query::Gap, _) => (left, before, own.unwrap_or(after_left)),
                    (left, right, Some(own)) => {
                        (left.joined(Operator::Phrase(own.min(MAX_DISTANCE)), right), before, after)
                    }
                    (left, right, None) => (left.joined(operator, right), 0, 0),
                }
            }
        })
    }

    /// It is in parentheses if it binds looser than `floor`.
    fn write(&self, floor: u8, out: &mut String) {
        descend(|| match self {
            Query::Gap => {}
            Query::Term(Term { lexeme, weights, is_prefix }) => {
                write_lexeme(lexeme, out);
                out.extend(
                    (*weights != 0 || *is_prefix)
                        .then_some(':')
                        .into_iter()
                        .chain(is_prefix.then_some('*')),
                );
                out.extend((0..4).rev().filter(|it| weights >> it & 1 == 1).map(letter_of));
            }
            Query::Not(operand) => {
                out.push('!');
                operand.write(u8::MAX, out);
            }
            Query::Binary(operator, operands) => {
                let (own, is_phrase) =
                    (operator.precedence(), matches!(operator, Operator::Phrase(_)));
                out.extend((own < floor).then_some("( "));
                operands[0].write(own, out);
                _ = match operator {
                    Operator::Or => out.write_str(" | "),
                    Operator::And => out.write_str(" & "),
                    Operator::Phrase(1) => out.write_str(" <-> "),
                    Operator::Phrase(distance) => write!(out, " <{distance}> "),
                };
                operands[1].write(own + u8::from(is_phrase), out);
                out.extend((own < floor).then_some(" )"));
            }
        })
    }

    pub fn into_text(self, arena: &Arena) -> Result<&str> {
        // Reading counts each parenthesis too.
        check_nodes(2 * self.nodes().count())?;
        let mut text = String::new();
        self.without_gaps().0.write(0, &mut text);
        Ok(arena.alloc_str(&text))
    }
}

/// The numbers of the binary form.
const TERM: u8 = 1;
const OPERATOR: u8 = 2;
const NOT: u8 = 1;
const AND: u8 = 2;
const OR: u8 = 3;
const PHRASE: u8 = 4;

pub(crate) fn receive<'a>(
    reader: &mut Reader<'a>,
    _: &Type,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    fn node(reader: &mut Reader<'_>, left: &mut usize) -> Result<Query> {
        let malformed = || error!(INVALID_BINARY_REPRESENTATION, "invalid tsquery");
        *left = left.checked_sub(1).ok_or_else(malformed)?;
        let operator = match reader.take()? {
            [TERM, weights @ ..16] => {
                let term = Term {
                    weights,
                    is_prefix: reader.take()? != [0],
                    lexeme: reader.terminated()?.to_owned(),
                };
                check_lexeme(&term.lexeme)?;
                return (!term.lexeme.is_empty())
                    .then_some(Query::Term(term))
                    .ok_or_else(malformed);
            }
            [OPERATOR, NOT] => return Ok(Query::Not(Box::new(descend(|| node(reader, left))?))),
            [OPERATOR, AND] => Operator::And,
            [OPERATOR, OR] => Operator::Or,
            [OPERATOR, PHRASE] => Operator::phrase(u16::from_be_bytes(reader.take()?).into())?,
            _ => return Err(malformed()),
        };
        let right = descend(|| node(reader, left))?;
        Ok(descend(|| node(reader, left))?.joined(operator, right))
    }
    let mut count = reader.int4()? as usize;
    check_nodes(count)?;
    (if count == 0 { Query::Gap } else { node(reader, &mut count)? })
        .into_text(arena)
        .map(Datum::Text)
}

pub(crate) fn send(datum: Datum<'_>, _: &Type, out: &mut Vec<u8>) {
    let Datum::Text(text) = datum else { return };
    let query = Query::parse(text).unwrap_or(Query::Gap);
    out.extend((query.nodes().count() as i32).to_be_bytes());
    for node in query.nodes() {
        match node {
            Query::Gap => {}
            Query::Term(term) => out.extend(
                [TERM, term.weights, term.is_prefix.into()]
                    .into_iter()
                    .chain(term.lexeme.bytes())
                    .chain([0]),
            ),
            Query::Not(_) => out.extend([OPERATOR, NOT]),
            Query::Binary(Operator::And, _) => out.extend([OPERATOR, AND]),
            Query::Binary(Operator::Or, _) => out.extend([OPERATOR, OR]),
            Query::Binary(Operator::Phrase(distance), _) => {
                out.extend([OPERATOR, PHRASE].into_iter().chain((*distance as u16).to_be_bytes()))
            }
        }
    }
}
