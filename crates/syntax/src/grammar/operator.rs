//! Expressions: operators, by PostgreSQL's precedence.
//!
//! In `a + b * c IS NULL`, [`Reader::above`] reads `a` and meets `+`. It then reads all that binds
//! tighter than a sum, which is `b * c`, and goes on to `IS NULL` with the sum as its operand.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use super::call::call;
use super::depth::Nesting;
use super::operand::{Parenthesized, cast, string};
use crate::tree::{Constant, Expr, Operator, Quantifier};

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

/// What a word such as `AND`, `IN` or `NOT` does after an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Words {
    Operate,
    /// It ends the expression.
    End,
    /// It is a label if the item of the select list ends with it.
    MayLabel,
}

impl Words {
    /// For an operand.
    fn within(self) -> Words {
        if self == Words::MayLabel { Words::Operate } else { self }
    }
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

fn negate_if(negated: bool, test: Expr) -> Expr {
    if negated { Expr::Not(Box::new(test)) } else { test }
}

/// `left AND right` or `left OR right`, in one flat list.
fn connect(left: Expr, is_and: bool, right: Expr) -> Expr {
    let terms = |side| match (side, is_and) {
        (Expr::And(terms), true) | (Expr::Or(terms), false) => terms,
        (term, _) => vec![term],
    };
    let mut all = terms(left);
    all.extend(terms(right));
    if is_and { Expr::And(all) } else { Expr::Or(all) }
}

impl Reader {
    pub(crate) fn expression(&mut self) -> Result<Expr> {
        self.above(Precedence::Lowest, Words::Operate)
    }

    /// An expression that a keyword such as `AND`, `IN` or `NOT` ends.
    pub(super) fn restricted_expression(&mut self) -> Result<Expr> {
        self.above(Precedence::Lowest, Words::End)
    }

    /// An expression that a label may follow without `AS`.
    pub(super) fn labelled_expression(&mut self) -> Result<Expr> {
        self.above(Precedence::Lowest, Words::MayLabel)
    }

    /// An expression whose operators all bind tighter than `floor`.
    fn above(&mut self, floor: Precedence, words: Words) -> Result<Expr> {
        self.descend(Nesting::Expression, 1, |reader| {
            let size = reader.size();
            let mut left = reader.prefixed(words.within())?;
            while let Some(precedence) = reader.next_precedence(words).filter(|it| *it > floor) {
                if !matches!(
                    (&left, precedence),
                    (Expr::And(_), Precedence::And) | (Expr::Or(_), Precedence::Or)
                ) {
                    reader.deepen(Nesting::Expression, 1)?;
                }
                left = reader.infix(left, size, precedence, words.within())?;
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
            "is" if self.at("is distinct") || self.at("is not distinct") => Precedence::Is,
            _ if words == Words::End => return None,
            "isnull" | "notnull" => Precedence::Is,
            _ if words == Words::MayLabel && self.ends_select_item(1) => return None,
            "or" => Precedence::Or,
            "and" => Precedence::And,
            "is" => Precedence::Is,
            "not" if is_pattern(self.word_at(1)) => Precedence::Pattern,
            "similar" if self.word_at(1) != "to" => return None,
            word if is_pattern(word) => Precedence::Pattern,
            "at" if self.word_at(1) == "time" => Precedence::At,
            "collate" => Precedence::Collate,
            _ => return None,
        })
    }

    /// A symbol, bare or as `OPERATOR(pg_catalog.+)`.
    pub(super) fn operator(&mut self) -> Result<Operator> {
        let position = self.position();
        if !self.eat("operator") {
            return Ok(Operator { name: self.symbol()?, position });
        }
        self.parenthesized(|reader| {
            let is_qualified = matches!(reader.peek(), Token::Word(_));
            let schema = is_qualified.then(|| reader.identifier()).transpose()?;
            if is_qualified {
                reader.expect_token(&Token::Period)?;
            }
            let name = reader.symbol()?;
            // A dump names those of `citext` with the schema of its extension.
            let may_be_citexts =
                ["=", "<>", "<", "<=", ">", ">="].contains(&&*name) || name.contains('~');
            if let Some(schema) = schema.filter(|it| it.value != "pg_catalog" && !may_be_citexts) {
                fail!(
                    schema.position(),
                    UNDEFINED_FUNCTION,
                    "schema {schema} has no operator {name}"
                );
            }
            Ok(Operator { name, position })
        })
    }

    fn symbol(&mut self) -> Result<String> {
        let name = symbol(self.peek()).ok_or_else(|| self.unexpected())?.0.to_owned();
        self.advance();
        Ok(name)
    }

    fn prefixed(&mut self, words: Words) -> Result<Expr> {
        let precedence = match self.peek() {
            Token::Plus | Token::Minus => Precedence::Sign,
            Token::CustomBinaryOperator(_) => Precedence::Other,
            _ if self.at_qualified_operator() => Precedence::Other,
            _ if words != Words::End && self.word() == "not" => {
                self.advance();
                return Ok(Expr::Not(Box::new(self.above(Precedence::Not, words)?)));
            }
            _ => return self.operand(),
        };
        let operator = self.operator()?;
        Ok(match self.above(precedence, words)? {
            // The sign joins a number, so that `-2147483648` is an `int4`.
            Expr::Constant(Constant::Number(digits), _) if operator.name == "-" => {
                let negated =
                    digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned);
                Expr::Constant(Constant::Number(negated), operator.position)
            }
            operand => Expr::Prefix(operator, Box::new(operand)),
        })
    }

    /// `size` is that of the tree before `left`.
    fn infix(
        &mut self,
        left: Expr,
        size: usize,
        precedence: Precedence,
        words: Words,
    ) -> Result<Expr> {
        let span = self.span();
        match precedence {
            Precedence::Or | Precedence::And => {
                self.advance();
                Ok(connect(left, precedence == Precedence::And, self.above(precedence, words)?))
            }
            Precedence::Is => self.test(Box::new(left), words),
            Precedence::Pattern => self.pattern(Box::new(left), size),
            Precedence::At => {
                self.expect("at time zone")?;
                Ok(call("timezone", span, vec![self.above(precedence, words)?, left]))
            }
            Precedence::Collate => {
                self.advance();
                Ok(Expr::Collate(Box::new(left), self.name()?))
            }
            Precedence::Cast => {
                self.advance();
                Ok(cast(left, self.type_name()?))
            }
            Precedence::Comparison
            | Precedence::Other
            | Precedence::Sum
            | Precedence::Product
            | Precedence::Power => {
                let (left, operator) = (Box::new(left), self.operator()?);
                if self.at_quantifier() {
                    return self.quantified(left, operator);
                }
                Ok(Expr::Infix(left, operator, Box::new(self.right_operand(precedence, words)?)))
            }
            Precedence::Lowest | Precedence::Not | Precedence::Sign => Err(self.unexpected()),
        }
    }

    fn at_quantifier(&self) -> bool {
        matches!(self.word(), "any" | "some" | "all")
    }

    fn quantified(&mut self, left: Box<Expr>, operator: Operator) -> Result<Expr> {
        let quantifier = if self.word() == "all" { Quantifier::All } else { Quantifier::Any };
        self.advance();
        let right = match self.query_or(|reader| Ok(vec![reader.expression()?]))? {
            Parenthesized::Query(query) => Expr::Subquery(query),
            Parenthesized::List(mut only) => only.remove(0),
        };
        Ok(Expr::Quantified { left, operator, quantifier, right: Box::new(right) })
    }

    /// `IS …`, `ISNULL` and `NOTNULL`.
    fn test(&mut self, operand: Box<Expr>, words: Words) -> Result<Expr> {
        let span = self.span();
        let negated = match self.eat_any(&["isnull", "notnull", "is not", "is"]) {
            Some("isnull") => return Ok(Expr::IsNull { operand, negated: false }),
            Some("notnull") => return Ok(Expr::IsNull { operand, negated: true }),
            words => words == Some("is not"),
        };
        if self.eat("distinct") {
            self.expect("from")?;
            let right = Box::new(self.right_operand(Precedence::Is, words)?);
            return Ok(Expr::IsDistinct { left: operand, right, negated });
        }
        self.refuse(&["document"])?;
        let form = self.eat_any(&["nfc", "nfd", "nfkc", "nfkd"]);
        if form.is_some() || self.at("normalized") {
            self.expect("normalized")?;
            let form = string(form.unwrap_or("nfc").to_ascii_uppercase(), span);
            return Ok(negate_if(negated, call("is_normalized", span, vec![*operand, form])));
        }
        Ok(match self.expect_any(&["null", "true", "false", "unknown"])? {
            "null" => Expr::IsNull { operand, negated },
            "unknown" => Expr::IsTruth { operand, truth: None, negated },
            word => Expr::IsTruth { operand, truth: Some(word == "true"), negated },
        })
    }

    fn pattern(&mut self, left: Box<Expr>, size: usize) -> Result<Expr> {
        let span = self.span();
        let operator = |name: &str| Operator { name: name.to_owned(), position: span.position() };
        let negated = self.eat("not");
        let word = self.expect_any(&["between", "in", "like", "ilike", "similar"])?;
        let (negative, escaper) = match word {
            "between" => return self.between(left, size, negated),
            "in" => return self.membership(left, operator("="), negated),
            "like" => ("!~~", "like_escape"),
            "ilike" => ("!~~*", "like_escape"),
            _ => ("!~", "similar_to_escape"),
        };
        let operator = operator(&negative[usize::from(!negated)..]);
        if word == "similar" {
            self.expect("to")?;
        } else if self.at_quantifier() {
            return self.quantified(left, operator);
        }
        let operand = |reader: &mut Self| reader.right_operand(Precedence::Pattern, Words::Operate);
        let mut pattern = operand(self)?;
        let escape = self.after("escape", operand)?;
        if word == "similar" || escape.is_some() {
            pattern = call(escaper, span, [pattern].into_iter().chain(escape).collect());
        }
        Ok(Expr::Infix(left, operator, Box::new(pattern)))
    }

    /// `IN (query)` is `= ANY (query)`.
    fn membership(&mut self, left: Box<Expr>, operator: Operator, negated: bool) -> Result<Expr> {
        Ok(match self.query_or(|reader| reader.list(Self::expression))? {
            Parenthesized::List(list) => Expr::InList { operand: left, list, negated },
            Parenthesized::Query(query) => {
                let (quantifier, right) = (Quantifier::Any, Box::new(Expr::Subquery(query)));
                negate_if(negated, Expr::Quantified { left, operator, quantifier, right })
            }
        })
    }

    fn between(&mut self, operand: Box<Expr>, size: usize, negated: bool) -> Result<Expr> {
        let symmetric = self.eat_any(&["symmetric", "asymmetric"]) == Some("symmetric");
        let low = Box::new(self.restricted_expression()?);
        self.expect("and")?;
        let high = Box::new(self.right_operand(Precedence::Pattern, Words::Operate)?);
        let between = |operand, low, high| Expr::Between { operand, low, high, negated };
        if !symmetric {
            return Ok(between(operand, low, high));
        }
        self.repeat_since(size)?;
        self.deepen(Nesting::Expression, 1)?;
        let forward = between(operand.clone(), low.clone(), high.clone());
        Ok(connect(forward, negated, between(operand, high, low)))
    }
}
