//! Expressions: operators, by PostgreSQL's precedence.

use freshet_repr::{Result, error};
use sqlparser::ast::{BinaryOperator, Expr, Ident, InTarget, UnaryOperator, Value, ValueWithSpan};
use sqlparser::tokenizer::{Span, Token};

use super::calls::call;
use super::marks::{locate, mark_operator};
use super::operands::{cast, string_literal};
use super::reader::{Reader, word_of};
use super::shape::{max_depth, too_deep};

/// `BETWEEN SYMMETRIC` repeats its operands, so nesting it doubles the tree each time.
const MAX_REPEATED_TOKENS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Lowest,
    Or,
    And,
    Not,
    Is,
    Comparison,
    /// `BETWEEN`, `IN`, `LIKE` and their kin.
    Pattern,
    Other,
    Sum,
    Product,
    Power,
    At,
    Collate,
    Sign,
    Cast,
}

/// Whether operators made of words may appear. They may not where `AND`, `IN` or `NOT` ends
/// the expression.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Words {
    Allowed,
    Barred,
}

fn symbol(token: &Token) -> Option<(&str, Precedence)> {
    Some(match token {
        Token::Eq => ("=", Precedence::Comparison),
        Token::Neq => ("<>", Precedence::Comparison),
        Token::Lt => ("<", Precedence::Comparison),
        Token::LtEq => ("<=", Precedence::Comparison),
        Token::Gt => (">", Precedence::Comparison),
        Token::GtEq => (">=", Precedence::Comparison),
        Token::Plus => ("+", Precedence::Sum),
        Token::Minus => ("-", Precedence::Sum),
        Token::Mul => ("*", Precedence::Product),
        Token::Div => ("/", Precedence::Product),
        Token::Mod => ("%", Precedence::Product),
        Token::Caret => ("^", Precedence::Power),
        Token::CustomBinaryOperator(name) => (name, Precedence::Other),
        _ => return None,
    })
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

fn unary(op: UnaryOperator, operand: Expr) -> Expr {
    Expr::UnaryOp { op, expr: Box::new(operand) }
}

/// A long chain of `AND` or `OR` stays shallow.
fn balance(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let right = terms.split_off(terms.len() / 2);
    binary(balance(terms, op), op.clone(), balance(right, op))
}

/// The sign joins a number, so that `-2147483648` is an `int4`.
fn negate(operand: Expr, span: Span) -> Expr {
    let Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) = &operand else {
        return unary(UnaryOperator::Minus, operand);
    };
    let negated = digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned);
    Expr::Value(Value::Number(negated, false).with_span(span))
}

impl Reader<'_, '_> {
    pub(super) fn expression(&mut self) -> Result<Expr> {
        self.above(Precedence::Lowest, Words::Allowed)
    }

    /// An expression that a keyword such as `AND`, `IN` or `NOT` ends.
    pub(super) fn restricted_expression(&mut self) -> Result<Expr> {
        self.above(Precedence::Lowest, Words::Barred)
    }

    /// Runs `read` one level further down the tree.
    pub(super) fn descend<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let state = self.dialect;
        let depth = state.depth.get();
        state.depth.set(depth + 1);
        let deepest = state.deepest.replace(depth);
        let item = self.deepen().and_then(|()| read(self));
        state.depth.set(depth);
        state.deepest.set(deepest.max(state.deepest.get()));
        item
    }

    /// Notes that all of the expression so far goes under a new node.
    pub(super) fn deepen(&self) -> Result<()> {
        let deepest = self.dialect.deepest.get() + 1;
        self.dialect.deepest.set(deepest);
        if deepest > max_depth() { Err(locate(too_deep(), self.span())) } else { Ok(()) }
    }

    /// An expression whose operators all bind tighter than `floor`.
    fn above(&mut self, floor: Precedence, words: Words) -> Result<Expr> {
        self.descend(|reader| {
            let start = reader.parser.index();
            let mut left = reader.prefixed(words)?;
            while let Some(precedence) = reader.next_precedence(words).filter(|it| *it > floor) {
                reader.deepen()?;
                left = reader.infix(left, start, precedence, words)?;
            }
            Ok(left)
        })
    }

    /// The right operand of an operator. Comparisons and their kin do not chain.
    fn right_operand(&mut self, precedence: Precedence, words: Words) -> Result<Expr> {
        let operand = self.above(precedence, words)?;
        let chains = !(Precedence::Is..=Precedence::Pattern).contains(&precedence);
        if !chains && self.next_precedence(words) == Some(precedence) {
            return Err(self.unexpected());
        }
        Ok(operand)
    }

    fn at_qualified_operator(&self) -> bool {
        self.word() == "operator" && *self.peek_at(1) == Token::LParen
    }

    fn next_precedence(&self, words: Words) -> Option<Precedence> {
        let is_pattern = |word| matches!(word, "between" | "in" | "like" | "ilike" | "similar");
        Some(match self.word() {
            "" if *self.peek() == Token::DoubleColon => Precedence::Cast,
            "" => symbol(self.peek())?.1,
            _ if self.at_qualified_operator() => Precedence::Other,
            _ if self.at("is distinct") || self.at("is not distinct") => Precedence::Is,
            _ if words == Words::Barred => return None,
            "or" => Precedence::Or,
            "and" => Precedence::And,
            "is" | "isnull" | "notnull" => Precedence::Is,
            "not" if is_pattern(self.word_at(1)) => Precedence::Pattern,
            "similar" if self.word_at(1) != "to" => return None,
            word if is_pattern(word) => Precedence::Pattern,
            "at" if self.word_at(1) == "time" => Precedence::At,
            "collate" => Precedence::Collate,
            _ => return None,
        })
    }

    /// A symbol, bare or as `OPERATOR(pg_catalog.+)`.
    fn operator(&mut self) -> Result<String> {
        if self.eat("operator") {
            return self.parenthesized(|reader| {
                if matches!(reader.peek(), Token::Word(_)) {
                    let schema = reader.identifier()?;
                    if schema.value != "pg_catalog" {
                        let error = error!(UNDEFINED_FUNCTION, "schema {schema} has no operators");
                        return Err(locate(error, schema.span));
                    }
                    reader.expect_token(&Token::Period)?;
                }
                reader.symbol()
            });
        }
        self.symbol()
    }

    fn symbol(&mut self) -> Result<String> {
        let name = symbol(self.peek()).ok_or_else(|| self.unexpected())?.0.to_owned();
        self.advance();
        Ok(name)
    }

    fn prefixed(&mut self, words: Words) -> Result<Expr> {
        let span = self.span();
        let precedence = match self.peek() {
            Token::Plus | Token::Minus => Precedence::Sign,
            Token::CustomBinaryOperator(_) => Precedence::Other,
            _ if self.at_qualified_operator() => Precedence::Other,
            _ if words == Words::Allowed && self.word() == "not" => {
                self.advance();
                return Ok(unary(UnaryOperator::Not, self.above(Precedence::Not, words)?));
            }
            _ => return self.operand(),
        };
        let name = self.operator()?;
        let operand = self.above(precedence, words)?;
        let operator = match &*name {
            "-" => return Ok(negate(operand, span)),
            "+" => UnaryOperator::Plus,
            "~" => UnaryOperator::BitwiseNot,
            "@" => UnaryOperator::PGAbs,
            "|/" => UnaryOperator::PGSquareRoot,
            "||/" => UnaryOperator::PGCubeRoot,
            _ => {
                let error = error!(UNDEFINED_FUNCTION, "prefix operator does not exist: {name}");
                return Err(locate(error, span));
            }
        };
        Ok(unary(operator, operand))
    }

    /// `start` is the index of the first token of `left`.
    fn infix(
        &mut self,
        left: Expr,
        start: usize,
        precedence: Precedence,
        words: Words,
    ) -> Result<Expr> {
        let span = self.span();
        match precedence {
            Precedence::Or => self.connective(left, "or", &BinaryOperator::Or, precedence),
            Precedence::And => self.connective(left, "and", &BinaryOperator::And, precedence),
            Precedence::Is => self.test(left, words),
            Precedence::Pattern => self.pattern(left, start),
            Precedence::At => {
                self.expect("at time zone")?;
                let zone = self.above(precedence, words)?;
                Ok(call("timezone", span, vec![zone, left]))
            }
            Precedence::Collate => {
                self.advance();
                Ok(Expr::Collate { expr: Box::new(left), collation: self.name()? })
            }
            Precedence::Cast => {
                self.advance();
                Ok(cast(left, self.data_type()?))
            }
            _ => {
                let op = mark_operator(&self.operator()?, span);
                if self.at_quantifier() {
                    return self.quantified(left, op);
                }
                Ok(binary(left, op, self.right_operand(precedence, words)?))
            }
        }
    }

    fn connective(
        &mut self,
        first: Expr,
        word: &str,
        op: &BinaryOperator,
        precedence: Precedence,
    ) -> Result<Expr> {
        let mut terms = vec![first];
        while self.eat(word) {
            terms.push(self.above(precedence, Words::Allowed)?);
        }
        (0..terms.len().ilog2()).try_for_each(|_| self.deepen())?;
        Ok(balance(terms, op))
    }

    fn at_quantifier(&self) -> bool {
        matches!(self.word(), "any" | "some" | "all")
    }

    fn quantified(&mut self, left: Expr, compare_op: BinaryOperator) -> Result<Expr> {
        let is_all = self.word() == "all";
        self.advance();
        let right = Box::new(if self.at_subquery() {
            Expr::Subquery(self.subquery()?)
        } else {
            self.parenthesized(Self::expression)?
        });
        let left = Box::new(left);
        Ok(if is_all {
            Expr::AllOp { left, compare_op, right }
        } else {
            Expr::AnyOp { left, compare_op, right, is_some: false }
        })
    }

    /// `IS …`, `ISNULL` and `NOTNULL`.
    fn test(&mut self, operand: Expr, words: Words) -> Result<Expr> {
        let operand = Box::new(operand);
        let span = self.span();
        let negated = match self.eat_any(&["isnull", "notnull", "is not", "is"]) {
            Some("isnull") => return Ok(Expr::IsNull(operand)),
            Some("notnull") => return Ok(Expr::IsNotNull(operand)),
            words => words == Some("is not"),
        };
        if self.eat("distinct") {
            self.expect("from")?;
            let other = Box::new(self.right_operand(Precedence::Is, words)?);
            let test = if negated { Expr::IsNotDistinctFrom } else { Expr::IsDistinctFrom };
            return Ok(test(operand, other));
        }
        self.refuse(&["document"])?;
        let form = self.eat_any(&["nfc", "nfd", "nfkc", "nfkd"]);
        if form.is_some() || self.at("normalized") {
            self.expect("normalized")?;
            let form = string_literal(form.unwrap_or("nfc").to_ascii_uppercase(), span);
            let test = call("is_normalized", span, vec![*operand, form]);
            return Ok(if negated { unary(UnaryOperator::Not, test) } else { test });
        }
        let test = match (self.word(), negated) {
            ("null", false) => Expr::IsNull,
            ("null", true) => Expr::IsNotNull,
            ("true", false) => Expr::IsTrue,
            ("true", true) => Expr::IsNotTrue,
            ("false", false) => Expr::IsFalse,
            ("false", true) => Expr::IsNotFalse,
            ("unknown", false) => Expr::IsUnknown,
            ("unknown", true) => Expr::IsNotUnknown,
            _ => return Err(self.unexpected()),
        };
        self.advance();
        Ok(test(operand))
    }

    fn pattern(&mut self, left: Expr, start: usize) -> Result<Expr> {
        let span = self.span();
        let negated = self.eat("not");
        let Ident { value: word, .. } = self.label()?;
        let (name, escaper) = match &*word {
            "between" => return self.between(left, start, negated),
            "in" => {
                let target = if self.at_subquery() {
                    InTarget::Subquery(self.subquery()?)
                } else {
                    InTarget::List(self.parenthesized_list(Self::expression)?)
                };
                return Ok(Expr::In { expr: Box::new(left), target, negated, global: false });
            }
            "like" => ("!~~", "like_escape"),
            "ilike" => ("!~~*", "like_escape"),
            _ => ("!~", "similar_to_escape"),
        };
        let op = mark_operator(&name[usize::from(!negated)..], span);
        let is_similar = word == "similar";
        if is_similar {
            self.expect("to")?;
        } else if self.at_quantifier() {
            return self.quantified(left, op);
        }
        let operand = |reader: &mut Self| reader.right_operand(Precedence::Pattern, Words::Allowed);
        let mut pattern = operand(self)?;
        let escape = self.after("escape", operand)?;
        if is_similar || escape.is_some() {
            pattern = call(escaper, span, [pattern].into_iter().chain(escape).collect());
        }
        Ok(binary(left, op, pattern))
    }

    fn between(&mut self, operand: Expr, start: usize, negated: bool) -> Result<Expr> {
        let symmetric = self.eat_any(&["symmetric", "asymmetric"]) == Some("symmetric");
        let low = self.restricted_expression()?;
        self.expect("and")?;
        let high = self.right_operand(Precedence::Pattern, Words::Allowed)?;
        let between = |operand, low, high| Expr::Between {
            expr: Box::new(operand),
            negated,
            low: Box::new(low),
            high: Box::new(high),
        };
        if !symmetric {
            return Ok(between(operand, low, high));
        }
        self.count_repetition(start)?;
        let forward = between(operand.clone(), low.clone(), high.clone());
        let op = if negated { BinaryOperator::And } else { BinaryOperator::Or };
        Ok(binary(forward, op, between(operand, high, low)))
    }

    /// Notes that the tree will hold twice what has been read from the token at `start` on.
    fn count_repetition(&mut self, start: usize) -> Result<()> {
        let tokens = start..self.parser.index();
        let is_repetition =
            |index: &usize| word_of(&self.parser.token_at(*index).token) == "symmetric";
        let doublings = tokens.clone().filter(is_repetition).count().min(20);
        let repeated = self.dialect.repeated_tokens.get() + (tokens.len() << doublings);
        self.dialect.repeated_tokens.set(repeated);
        if repeated > MAX_REPEATED_TOKENS {
            Err(locate(too_deep(), self.span()))
        } else {
            self.deepen()
        }
    }
}
