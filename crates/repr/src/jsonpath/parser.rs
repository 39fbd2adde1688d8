//! Reading a `jsonpath`.

use super::lexer::{self, Token, syntax_error};
use super::{Node, PRIMARY, Path, Step, precedence_of};
use crate::stack::descend;
use crate::{Error, Result, Type, bail, codec};

/// Of operands and steps. It bounds the depth of the tree, and of its evaluation.
const MAX_PARTS: usize = 10_000;
const METHODS: [&str; 8] =
    ["abs", "ceiling", "datetime", "double", "floor", "keyvalue", "size", "type"];

struct Parser<'t> {
    token: Token,
    /// The text from the token on, and that after it.
    at: &'t str,
    rest: &'t str,
    parts: usize,
    filters: usize,
    subscripts: usize,
}

impl Path {
    pub fn parse(text: &str) -> Result<Path> {
        let mut parser =
            Parser { token: Token::End, at: text, rest: text, parts: 0, filters: 0, subscripts: 0 };
        parser.advance()?;
        if parser.token == Token::End {
            return Err(codec::invalid_syntax(&Type::JsonPath, text));
        }
        let is_strict = !parser.eat("lax")? && parser.eat("strict")?;
        let root = parser.expression(0)?;
        parser.require(parser.token == Token::End).map(|()| Path { is_strict, root })
    }
}

impl Parser<'_> {
    fn advance(&mut self) -> Result<Token> {
        self.at = self.rest.trim_start();
        Ok(std::mem::replace(&mut self.token, lexer::next(&mut self.rest)?))
    }

    fn require(&self, holds: bool) -> Result<()> {
        if holds { Ok(()) } else { Err(syntax_error(self.at)) }
    }

    fn eat(&mut self, wanted: &str) -> Result<bool> {
        let is_next = match &self.token {
            Token::Symbol(symbol) => *symbol == wanted,
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            _ => false,
        };
        if is_next { self.advance().map(|_| true) } else { Ok(false) }
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        self.eat(wanted).and_then(|is_next| self.require(is_next))
    }

    fn string(&mut self) -> Result<String> {
        let at = self.at;
        if let Token::String(text) = self.advance()? { Ok(text) } else { Err(syntax_error(at)) }
    }

    fn count_part(&mut self) -> Result<()> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            bail!(STATEMENT_TOO_COMPLEX, "jsonpath is too large");
        }
        Ok(())
    }

    fn of_kind(&mut self, is_predicate: bool, floor: u8) -> Result<Node> {
        let node = self.expression(floor)?;
        self.require(node.is_predicate() == is_predicate).map(|()| node)
    }

    fn enclosed(&mut self, is_predicate: bool) -> Result<Box<Node>> {
        self.expect("(")?;
        let inner = self.of_kind(is_predicate, 0)?;
        self.expect(")").map(|()| Box::new(inner))
    }

    /// Reads the operators of at least the precedence `floor`.
    fn expression(&mut self, floor: u8) -> Result<Node> {
        self.count_part()?;
        let mut left = descend(|| self.operand())?;
        loop {
            let takes_text = floor <= 2 && !left.is_predicate();
            left = if let Token::Symbol(symbol) = self.token
                && let Some(own) = precedence_of(symbol).filter(|it| *it >= floor)
            {
                self.require(left.is_predicate() == (own < 2))?;
                self.advance()?;
                Node::Binary(symbol, Box::new([left, self.of_kind(own < 2, own + 1)?]))
            } else if takes_text && self.eat("starts")? {
                self.expect("with")?;
                self.require(matches!(self.token, Token::String(_) | Token::Variable(_)))?;
                Node::Binary("starts with", Box::new([left, self.primary()?]))
            } else if takes_text && self.eat("like_regex")? {
                let (pattern, flags) = (
                    self.string()?,
                    if self.eat("flag")? { self.string()? } else { String::new() },
                );
                if !flags.chars().all(|it| "ismxq".contains(it)) {
                    bail!(
                        SYNTAX_ERROR,
                        "invalid input syntax for type jsonpath: unrecognized flag in LIKE_REGEX predicate"
                    );
                } else if flags.contains('x') && !flags.contains('q') {
                    return Err(Error::unsupported(
                        "the XQuery \"x\" flag (expanded regular expressions)",
                    ));
                }
                Node::LikeRegex {
                    text: Box::new(left),
                    pattern,
                    flags: "ismxq".chars().filter(|it| flags.contains(*it)).collect(),
                }
            } else {
                return Ok(left);
            };
        }
    }

    fn operand(&mut self) -> Result<Node> {
        if let Token::Symbol(sign @ ("+" | "-")) = self.token {
            self.advance()?;
            return Ok(match self.of_kind(false, PRIMARY)? {
                Node::Number(number) => {
                    Node::Number(if sign == "-" { number.neg() } else { number })
                }
                operand => Node::Signed(sign, Box::new(operand)),
            });
        } else if self.eat("!")? {
            return Ok(Node::Not(if self.eat("exists")? {
                Box::new(Node::Exists(self.enclosed(false)?))
            } else {
                self.enclosed(true)?
            }));
        } else if self.eat("exists")? {
            return self.enclosed(false).map(Node::Exists);
        }
        let (mut head, mut steps) = match self.primary()? {
            Node::Chain(head, steps) => (head, steps),
            head => (Box::new(head), Vec::new()),
        };
        if steps.is_empty() && head.is_predicate() && self.eat("is")? {
            *head = Node::IsUnknown(Box::new(std::mem::replace(&mut head, Node::Null)));
            return self.expect("unknown").map(|()| *head);
        }
        while let Some(step) = self.step()? {
            self.count_part()?;
            steps.push(step);
        }
        Ok(if steps.is_empty() { *head } else { Node::Chain(head, steps) })
    }

    fn primary(&mut self) -> Result<Node> {
        let at = self.at;
        Ok(match self.advance()? {
            Token::Symbol("$") => Node::Root,
            Token::Symbol("@") if self.filters == 0 => {
                bail!(SYNTAX_ERROR, "@ is not allowed in root expressions")
            }
            Token::Symbol("@") => Node::Current,
            Token::Symbol("(") => {
                self.expression(0).and_then(|inner| self.expect(")").map(|()| inner))?
            }
            Token::Variable(name) => Node::Variable(name),
            Token::String(text) => Node::String(text),
            Token::Number(number, _) => Node::Number(number),
            Token::Word(word) if word == "null" => Node::Null,
            Token::Word(word) if let Ok(truth) = word.parse() => Node::Bool(truth),
            Token::Word(word) if word.eq_ignore_ascii_case("last") => match self.subscripts {
                0 => bail!(SYNTAX_ERROR, "LAST is allowed only in array subscripts"),
                _ => Node::Last,
            },
            _ => return Err(syntax_error(at)),
        })
    }

    fn depth(&mut self) -> Result<u32> {
        let at = self.at;
        match self.advance()? {
            Token::Number(number, true) => number.to_integer::<i32>("integer").map(|it| it as u32),
            Token::Word(word) if word.eq_ignore_ascii_case("last") => Ok(u32::MAX),
            _ => Err(syntax_error(at)),
        }
    }

    fn step(&mut self) -> Result<Option<Step>> {
        if self.eat("?")? {
            self.filters += 1;
            let condition = self.enclosed(true)?;
            self.filters -= 1;
            return Ok(Some(Step::Filter(*condition)));
        } else if self.eat("[")? {
            if self.eat("*")? {
                return self.expect("]").map(|()| Some(Step::AnyElement));
            }
            self.subscripts += 1;
            let mut all = Vec::new();
            while all.is_empty() || self.eat(",")? {
                all.push((
                    self.of_kind(false, 0)?,
                    if self.eat("to")? { Some(self.of_kind(false, 0)?) } else { None },
                ));
            }
            self.subscripts -= 1;
            return self.expect("]").map(|()| Some(Step::Elements(all)));
        } else if !self.eat(".")? {
            return Ok(None);
        }
        let at = self.at;
        Ok(Some(match self.advance()? {
            Token::Symbol("*") => Step::AnyKey,
            Token::Symbol("**") if self.eat("{")? => {
                let least = self.depth()?;
                let most = if self.eat("to")? { self.depth()? } else { least };
                self.expect("}").map(|()| Step::Descendants(least, most))?
            }
            Token::Symbol("**") => Step::Descendants(0, u32::MAX),
            Token::Word(word)
                if let Some(name) =
                    METHODS.into_iter().find(|it| it.eq_ignore_ascii_case(&word))
                    && self.eat("(")? =>
            {
                let has_template = name == "datetime" && matches!(self.token, Token::String(_));
                let template = has_template.then(|| self.string()).transpose()?;
                self.expect(")").map(|()| Step::Method(name, template))?
            }
            Token::Word(key) | Token::String(key) => Step::Key(key),
            _ => return Err(syntax_error(at)),
        }))
    }
}
