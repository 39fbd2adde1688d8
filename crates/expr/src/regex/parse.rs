//! The syntax of PostgreSQL's advanced regular expressions.

use freshet_repr::Ctype;
use freshet_repr::{Error, Result, codec};
use regex_syntax::hir::{Class, ClassUnicode, Hir, Look};

use super::node::{Kind, Node, Preference};
use super::{Options, class, invalid, too_complex};

const MAX_BOUND: u32 = 255;
const MAX_DEPTH: usize = 100;
const MAX_GROUPS: usize = 1000;
const MAX_NODES: usize = 100_000;

/// The tree, and the number of its groups.
pub(super) fn parse(pattern: &str, options: Options) -> Result<(Node, usize)> {
    let mut parser =
        Parser { rest: pattern, options, closed: Vec::new(), depth: 0, lookarounds: 0, nodes: 0 };
    parser.prefixes()?;
    if parser.options.is_literal {
        parser.spend(parser.rest.len())?;
        let characters = parser.rest.chars().map(|c| parser.class(class::range(c, c), false));
        return Ok((Node::new(Kind::Sequence(characters.collect()), None), 0));
    }
    let root = parser.alternatives()?;
    if !parser.rest.is_empty() {
        return Err(invalid("parentheses () not balanced"));
    }
    Ok((root, parser.closed.len()))
}

struct Parser<'p> {
    rest: &'p str,
    options: Options,
    /// For each group so far, its shape and size, once it has ended.
    closed: Vec<Option<(Hir, usize)>>,
    depth: usize,
    /// How many lookarounds enclose this place.
    lookarounds: usize,
    nodes: usize,
}

enum Escape {
    Character(char),
    Class(ClassUnicode),
    Anchor(Look),
    Backreference(usize),
}

fn bad_escape() -> Error {
    invalid("invalid escape \\ sequence")
}

fn open_bracket() -> Error {
    invalid("brackets [] not balanced")
}

impl Parser<'_> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Reads up to `most` digits; none if there are fewer than `least`. Too large a value saturates.
    fn number(&mut self, radix: u32, least: usize, most: usize) -> Option<u32> {
        let count = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = (count >= least).then(|| self.rest.split_at(count))?;
        self.rest = rest;
        Some(u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
    }

    fn spend(&mut self, nodes: usize) -> Result<()> {
        self.nodes += nodes;
        if self.nodes > MAX_NODES { Err(too_complex(())) } else { Ok(()) }
    }

    fn prefixes(&mut self) -> Result<()> {
        if self.options.is_literal || self.eat("***=") {
            self.options.is_literal = true;
            return Ok(());
        }
        self.eat("***:");
        if let Some(rest) = self.rest.strip_prefix("(?")
            && rest.starts_with(|first: char| first.is_ascii_alphabetic())
        {
            self.rest = rest;
            while !self.eat(")") {
                if !self.next().map_or(Ok(false), |letter| self.options.apply(letter))? {
                    return Err(invalid("invalid embedded option"));
                }
            }
        }
        Ok(())
    }

    fn skip_comments(&mut self) {
        loop {
            let end = match self.rest.chars().next() {
                _ if self.rest.starts_with("(?#") => ')',
                Some('#') if self.options.is_expanded => '\n',
                Some(space) if self.options.is_expanded && codec::is_space(space) => space,
                _ => return,
            };
            self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn alternatives(&mut self) -> Result<Node> {
        let first = self.branch()?;
        if !self.rest.starts_with('|') {
            return Ok(first);
        }
        let mut branches = vec![first];
        while self.eat("|") {
            branches.push(self.branch()?);
        }
        Ok(Node::new(Kind::Alternatives(branches), Some(Preference::Longest)))
    }

    /// A run of items with no group inside and one preference divides the text as a whole.
    fn branch(&mut self) -> Result<Node> {
        let (mut parts, mut run, mut preference) = (Vec::new(), Vec::new(), None);
        let sequence = |items| Node::new(Kind::Sequence(items), None);
        loop {
            self.spend(1)?;
            self.skip_comments();
            if self.rest.is_empty() || self.rest.starts_with(['|', ')']) {
                parts.extend((!run.is_empty()).then(|| sequence(run)));
                return Ok(sequence(parts));
            }
            let item = self.item()?;
            if item.needs_dissection() || item.is_mixed || item.clashes_with(preference) {
                parts.extend((!run.is_empty()).then(|| sequence(std::mem::take(&mut run))));
                parts.push(item);
                preference = None;
            } else {
                preference = preference.or(item.preference);
                run.push(item);
            }
        }
    }

    fn at_quantifier(&self) -> bool {
        matches!(self.rest.as_bytes(), [b'*' | b'+' | b'?', ..] | [b'{', b'0'..=b'9', ..])
    }

    fn item(&mut self) -> Result<Node> {
        if self.at_quantifier() {
            return Err(invalid("quantifier operand invalid"));
        }
        let anchor = |look| Ok(Node::atom(Hir::look(look)));
        let by_line = self.options.anchors_at_newline;
        let atom = match self.next().unwrap_or_default() {
            '^' => return anchor(if by_line { Look::StartLF } else { Look::Start }),
            '$' => return anchor(if by_line { Look::EndLF } else { Look::End }),
            '[' if self.eat("[:<:]]") => return self.anchor(Look::WordStartAscii),
            '[' if self.eat("[:>:]]") => return self.anchor(Look::WordEndAscii),
            '[' => self.bracket()?,
            '.' => self.class(ClassUnicode::empty(), true),
            '(' if self.eat("?=") => return self.lookaround(true, false),
            '(' if self.eat("?!") => return self.lookaround(true, true),
            '(' if self.eat("?<=") => return self.lookaround(false, false),
            '(' if self.eat("?<!") => return self.lookaround(false, true),
            '(' if self.eat("?:") || self.lookarounds > 0 => self.parenthesized()?,
            '(' => {
                self.closed.push(None);
                let group = self.closed.len();
                let item = Box::new(self.parenthesized()?);
                self.closed[group - 1] = Some((item.shape(), item.size));
                Node::new(Kind::Capture(group, item), None)
            }
            '\\' => match self.escape()? {
                Escape::Character(c) => self.class(class::range(c, c), false),
                Escape::Class(class) => self.class(class, false),
                Escape::Anchor(look) => return self.anchor(look),
                Escape::Backreference(group) => {
                    let closed = self.closed.get(group - 1).filter(|_| self.lookarounds == 0);
                    let (shape, size) = closed
                        .cloned()
                        .flatten()
                        .ok_or_else(|| invalid("invalid backreference number"))?;
                    self.spend(size)?;
                    let ignores_case = self.options.ignores_case.then_some(self.options.ctype);
                    Node::new(Kind::Backreference { group, ignores_case, shape, size }, None)
                }
            },
            c => self.class(class::range(c, c), false),
        };
        self.skip_comments();
        if self.at_quantifier() { self.quantified(atom) } else { Ok(atom) }
    }

    /// The automata know only where ASCII words start and end.
    fn anchor(&mut self, look: Look) -> Result<Node> {
        let spelled = match (self.options.ctype, look) {
            (Ctype::Unicode, Look::WordStartAscii) => r"(?<!\w)(?=\w))",
            (Ctype::Unicode, Look::WordEndAscii) => r"(?<=\w)(?!\w))",
            (Ctype::Unicode, Look::WordAscii) => r"(?<!\w)(?=\w)|(?<=\w)(?!\w))",
            (Ctype::Unicode, Look::WordAsciiNegate) => r"(?<=\w)(?=\w)|(?<!\w)(?!\w))",
            _ => return Ok(Node::atom(Hir::look(look))),
        };
        let rest = std::mem::replace(&mut self.rest, spelled);
        self.parenthesized().inspect(|_| self.rest = rest)
    }

    fn parenthesized(&mut self) -> Result<Node> {
        self.depth += 1;
        if self.depth > MAX_DEPTH || self.closed.len() > MAX_GROUPS {
            return Err(too_complex(()));
        }
        let inside = self.alternatives()?;
        self.depth -= 1;
        if self.eat(")") { Ok(inside) } else { Err(invalid("parentheses () not balanced")) }
    }

    fn lookaround(&mut self, is_ahead: bool, is_negated: bool) -> Result<Node> {
        self.lookarounds += 1;
        let item = Box::new(self.parenthesized()?);
        self.lookarounds -= 1;
        let reach = item.shape().properties().maximum_len();
        Ok(Node::new(Kind::Lookaround { item, is_ahead, is_negated, reach }, None))
    }

    fn quantified(&mut self, atom: Node) -> Result<Node> {
        let (min, max, is_fixed) = match self.next() {
            Some('*') => (0, None, false),
            Some('+') => (1, None, false),
            Some('?') => (0, Some(1), false),
            _ => self.bounds()?,
        };
        let preference = if self.eat("?") { Preference::Shortest } else { Preference::Longest };
        let preference = (!is_fixed).then_some(preference);
        let repeat =
            |item, min, max| Node::new(Kind::Repeat { item: Box::new(item), min, max }, preference);
        Ok(match (min, max) {
            (0, Some(0)) => Node::atom(Hir::empty()),
            (1, Some(1)) => Node::new(Kind::Sequence(vec![atom]), preference),
            // Only the last repetition captures, and the ones before it take their share first.
            (1.., _) if !atom.groups.is_empty() && !atom.has_backreference => {
                self.spend(atom.size)?;
                let mut before = repeat(atom.clone(), min - 1, max.map(|max| max - 1));
                before.groups = 0..0;
                Node::new(Kind::Sequence(vec![before, atom]), preference)
            }
            _ => repeat(atom, min, max),
        })
    }

    /// What follows `{`: the least and most repetitions, and whether one number gave both.
    fn bounds(&mut self) -> Result<(u32, Option<u32>, bool)> {
        let min = self.number(10, 1, usize::MAX).unwrap_or(0);
        let is_fixed = !self.eat(",");
        let max = if is_fixed { Some(min) } else { self.number(10, 1, usize::MAX) };
        if self.rest.is_empty() {
            return Err(invalid("braces {} not balanced"));
        }
        if !self.eat("}") || !(min..=MAX_BOUND).contains(&max.unwrap_or(min)) {
            return Err(invalid("invalid repetition count(s)"));
        }
        Ok((min, max, is_fixed))
    }

    fn escape(&mut self) -> Result<Escape> {
        let before = self.rest;
        let letter = self.next().ok_or_else(bad_escape)?;
        let code = match letter {
            'A' => return Ok(Escape::Anchor(Look::Start)),
            'Z' => return Ok(Escape::Anchor(Look::End)),
            'm' => return Ok(Escape::Anchor(Look::WordStartAscii)),
            'M' => return Ok(Escape::Anchor(Look::WordEndAscii)),
            'y' => return Ok(Escape::Anchor(Look::WordAscii)),
            'Y' => return Ok(Escape::Anchor(Look::WordAsciiNegate)),
            'a' => Some(0x07),
            'b' => Some(0x08),
            't' => Some(0x09),
            'n' => Some(0x0a),
            'v' => Some(0x0b),
            'f' => Some(0x0c),
            'r' => Some(0x0d),
            'e' => Some(0x1b),
            'B' => Some('\\'.into()),
            'c' => self.next().map(|c| u32::from(c) & 0x1f),
            'u' => self.number(16, 4, 4),
            'U' => self.number(16, 8, 8),
            'x' => self.number(16, 1, usize::MAX),
            '0'..='9' => {
                self.rest = before;
                let group = self.number(10, 1, usize::MAX).unwrap_or(0) as usize;
                if letter != '0' && group <= self.closed.len().max(9) {
                    return Ok(Escape::Backreference(group));
                }
                self.rest = before;
                self.number(8, 1, if letter > '3' { 2 } else { 3 })
            }
            _ if letter.is_ascii_alphabetic() => {
                return class::shorthand(letter, self.options.ctype)
                    .map(Escape::Class)
                    .ok_or_else(bad_escape);
            }
            _ => Some(letter.into()),
        };
        code.and_then(char::from_u32).map(Escape::Character).ok_or_else(bad_escape)
    }

    fn bracket(&mut self) -> Result<Node> {
        let is_negated = self.eat("^");
        let (mut members, mut is_first) = (ClassUnicode::empty(), true);
        let bad_range = || invalid("invalid character range");
        while std::mem::take(&mut is_first) || !self.eat("]") {
            self.spend(1)?;
            let member = self.member()?;
            let at_dash =
                |parser: &Self| parser.rest.starts_with('-') && !parser.rest.starts_with("-]");
            members.union(&match member {
                Escape::Character(first) if at_dash(self) => {
                    self.next();
                    match self.member()? {
                        Escape::Character(last) if first <= last && !at_dash(self) => {
                            class::range(first, last)
                        }
                        _ => return Err(bad_range()),
                    }
                }
                Escape::Character(c) => class::range(c, c),
                Escape::Class(_) if at_dash(self) => return Err(bad_range()),
                Escape::Class(class) => class,
                Escape::Anchor(_) | Escape::Backreference(_) => return Err(bad_escape()),
            });
        }
        Ok(self.class(members, is_negated))
    }

    fn member(&mut self) -> Result<Escape> {
        let end = match self.next().ok_or_else(open_bracket)? {
            '\\' => return self.escape(),
            '[' if self.eat(":") => ":]",
            '[' if self.eat(".") => ".]",
            '[' if self.eat("=") => "=]",
            c => return Ok(Escape::Character(c)),
        };
        let (name, rest) = self.rest.split_once(end).ok_or_else(open_bracket)?;
        self.rest = rest;
        match name.parse() {
            _ if end == ":]" => class::named(name, self.options.ctype).map(Escape::Class),
            Ok(c) => Ok(Escape::Character(c)),
            Err(_) => Err(Error::unsupported("a named collating element in a regular expression")),
        }
    }

    fn class(&self, mut class: ClassUnicode, is_negated: bool) -> Node {
        if self.options.ignores_case {
            class::fold_case(&mut class, self.options.ctype);
        }
        if is_negated {
            if self.options.stops_at_newline {
                class.union(&class::range('\n', '\n'));
            }
            class.negate();
        }
        Node::atom(Hir::class(Class::Unicode(class)))
    }
}
