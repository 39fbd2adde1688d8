//! Expressions: function calls. Those with a syntax of their own become plain ones, so
//! `position(a IN b)` is `position(b, a)`.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use super::operand::{cast, number, string};
use crate::keywords::is_value_function;
use crate::tree::{Argument, Call, Expr, Ident, ObjectName, Over, Span, TypeName};

pub(super) fn call(name: &str, span: Span, arguments: Vec<Expr>) -> Expr {
    let name = Ident::with_span(span, name).into();
    let arguments = arguments.into_iter().map(|value| Argument { name: None, value }).collect();
    Expr::Call(Box::new(Call { name, arguments, ..Call::default() }))
}

/// The name of the function to call, and its arguments.
type Plain = (&'static str, Vec<Expr>);

impl Reader {
    /// Whether the name of a function and a parenthesis are next.
    pub(super) fn at_call(&self) -> bool {
        let length = self.name_length();
        *self.peek_at(length) == Token::LParen
            && if length == 1 { self.at_function_name() } else { self.at_identifier() }
    }

    /// A name and its arguments.
    pub(super) fn application(&mut self) -> Result<Box<Call>> {
        let name: ObjectName =
            if self.at_identifier() { self.name()? } else { self.label()?.into() };
        let mut call = Box::new(Call { name, ..Call::default() });
        self.parenthesized(|reader| reader.arguments(&mut call))?;
        Ok(call)
    }

    /// An [`application`](Reader::application), with what aggregates and window functions add.
    pub(super) fn call(&mut self) -> Result<Expr> {
        let mut call = self.application()?;
        if self.eat("within") {
            self.expect("group")?;
            let keys = |reader: &mut Self| reader.list(Self::sort_by);
            call.within_group = self.parenthesized(|reader| reader.behind("order by", keys))?;
        }
        call.filter = self.after("filter", |reader| {
            reader.parenthesized(|reader| reader.behind("where", Self::expression))
        })?;
        call.over = self.after("over", |reader| match reader.peek() {
            Token::LParen => Ok(Over::Window(Box::new(reader.window()?))),
            _ => reader.identifier().map(Over::Named),
        })?;
        Ok(Expr::Call(call))
    }

    fn arguments(&mut self, call: &mut Call) -> Result<()> {
        call.is_star = self.eat_token(&Token::Mul);
        if call.is_star || *self.peek() == Token::RParen {
            return Ok(());
        }
        call.distinct = self.eat_any(&["distinct", "all"]) == Some("distinct");
        loop {
            call.is_variadic = self.eat("variadic");
            call.arguments.push(self.argument()?);
            if call.is_variadic || !self.eat_token(&Token::Comma) {
                break;
            }
        }
        call.order_by = self.order_by()?;
        Ok(())
    }

    fn argument(&mut self) -> Result<Argument> {
        let name = (*self.peek_at(1) == Token::RArrow).then(|| self.label()).transpose()?;
        if name.is_some() {
            self.advance();
        }
        Ok(Argument { name, value: self.expression()? })
    }

    /// Reads a call that has keywords among its arguments, or no parentheses, if one is next.
    pub(super) fn special_call(&mut self) -> Result<Option<Expr>> {
        let span = self.span();
        let arguments = match (self.word(), *self.peek_at(1) == Token::LParen) {
            ("current_time" | "current_timestamp" | "localtime" | "localtimestamp", true) => {
                let name = self.label()?;
                let precision = number(self.parenthesized(Self::integer)?, span);
                return Ok(Some(call(&name.value, span, vec![precision])));
            }
            (word, false) if is_value_function(word) => {
                return Ok(Some(call(&self.label()?.value, span, Vec::new())));
            }
            ("cast", _) => return self.cast().map(Some),
            ("try_cast", true) => {
                self.advance();
                let parts = self.parenthesized(|it| {
                    Ok((it.expression()?, it.behind("as", Self::type_name)?))
                })?;
                return Ok(Some(Expr::TryCast(Box::new(parts.0), Box::new(parts.1))));
            }
            ("collation", false) if self.word_at(1) == "for" => {
                return Err(self.unsupported("COLLATION FOR"));
            }
            ("xmlconcat" | "xmlelement" | "xmlexists" | "xmlforest" | "xmlparse", true)
            | ("xmlpi" | "xmlroot" | "xmlserialize" | "xmltable" | "treat", true) => {
                return Err(self.unsupported(self.word().to_ascii_uppercase()));
            }
            ("extract", true) => Self::extract,
            ("normalize", true) => Self::normalize,
            ("overlay", true) => Self::overlay,
            ("position", true) => Self::position_in,
            ("substring", true) => Self::substring,
            ("trim", true) => Self::trim,
            _ => return Ok(None),
        };
        self.advance();
        let (name, arguments) = self.parenthesized(arguments)?;
        Ok(Some(call(name, span, arguments)))
    }

    fn cast(&mut self) -> Result<Expr> {
        self.advance();
        self.parenthesized(|it| Ok(cast(it.expression()?, it.behind("as", Self::type_name)?)))
    }

    /// Adds the arguments that follow after commas.
    fn and_the_rest(&mut self, mut arguments: Vec<Expr>) -> Result<Vec<Expr>> {
        if self.eat_token(&Token::Comma) {
            arguments.extend(self.list(Self::expression)?);
        }
        Ok(arguments)
    }

    fn extract(&mut self) -> Result<Plain> {
        let span = self.span();
        let field = if self.at_string() { self.string()? } else { self.identifier()?.value };
        Ok(("extract", vec![string(field, span), self.behind("from", Self::expression)?]))
    }

    fn normalize(&mut self) -> Result<Plain> {
        let mut arguments = vec![self.expression()?];
        if self.eat_token(&Token::Comma) {
            let span = self.span();
            let form = self.expect_any(&["nfc", "nfd", "nfkc", "nfkd"])?;
            arguments.push(string(form.to_ascii_uppercase(), span));
        }
        Ok(("normalize", arguments))
    }

    fn overlay(&mut self) -> Result<Plain> {
        let mut arguments = vec![self.expression()?];
        if !self.eat("placing") {
            return Ok(("overlay", self.and_the_rest(arguments)?));
        }
        arguments.extend([self.expression()?, self.behind("from", Self::expression)?]);
        arguments.extend(self.after("for", Self::expression)?);
        Ok(("overlay", arguments))
    }

    fn position_in(&mut self) -> Result<Plain> {
        let needle = self.restricted_expression()?;
        Ok(("position", vec![self.behind("in", Self::restricted_expression)?, needle]))
    }

    fn substring(&mut self) -> Result<Plain> {
        let mut arguments = vec![self.expression()?];
        let span = self.span();
        if self.eat("similar") {
            arguments.extend([self.expression()?, self.behind("escape", Self::expression)?]);
        } else if self.eat("from") {
            arguments.push(self.expression()?);
            arguments.extend(self.after("for", Self::expression)?);
        } else if let Some(count) = self.after("for", Self::expression)? {
            arguments.extend(match self.after("from", Self::expression)? {
                Some(start) => [start, count],
                None => {
                    let name = Ident::with_span(span, "int4").into();
                    [number(1, span), cast(count, TypeName { name, ..TypeName::default() })]
                }
            });
        } else {
            arguments = self.and_the_rest(arguments)?;
        }
        Ok(("substring", arguments))
    }

    fn trim(&mut self) -> Result<Plain> {
        let name = match self.eat_any(&["both", "leading", "trailing"]) {
            Some("leading") => "ltrim",
            Some("trailing") => "rtrim",
            _ => "btrim",
        };
        if self.eat("from") {
            return Ok((name, self.list(Self::expression)?));
        }
        let first = self.expression()?;
        let Some(mut arguments) = self.after("from", |reader| reader.list(Self::expression))?
        else {
            return Ok((name, self.and_the_rest(vec![first])?));
        };
        arguments.push(first);
        Ok((name, arguments))
    }
}
