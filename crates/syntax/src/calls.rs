//! Expressions: function calls. Those with a syntax of their own become plain ones.

use freshet_repr::Result;
use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgOperator,
    FunctionArgumentClause, FunctionArgumentList, FunctionArguments, Ident, ObjectName,
    OrderByExpr, Value, WindowType,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token};

use super::keywords::is_value_function;
use super::operands::{cast, string_literal};
use super::reader::Reader;
use super::types::named_type;

pub(super) fn function(name: ObjectName, args: FunctionArguments) -> Function {
    Function {
        name,
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args,
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }
}

pub(super) fn call(name: &str, span: Span, arguments: Vec<Expr>) -> Expr {
    let args =
        arguments.into_iter().map(|value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value)));
    let list = FunctionArgumentList {
        duplicate_treatment: None,
        args: args.collect(),
        clauses: Vec::new(),
    };
    Expr::Function(function(Ident::with_span(span, name).into(), FunctionArguments::List(list)))
}

/// The name of the function to call, and its arguments.
type Plain = (&'static str, Vec<Expr>);

impl Reader<'_, '_> {
    /// Reads on from the parenthesis after a function's name.
    pub(super) fn call(&mut self, name: ObjectName) -> Result<Expr> {
        let arguments = self.parenthesized(Self::arguments)?;
        let mut function = function(name, FunctionArguments::List(arguments));
        if self.eat("within group") {
            function.within_group = self.parenthesized(|reader| {
                reader.expect("order by")?;
                reader.sort_keys()
            })?;
        }
        if self.eat("filter") {
            function.filter = Some(Box::new(self.parenthesized(|reader| {
                reader.expect("where")?;
                reader.expression()
            })?));
        }
        if self.eat("over") {
            function.over = Some(if self.eat_token(&Token::LParen) {
                WindowType::WindowSpec(self.delegate(Parser::parse_window_spec)?)
            } else {
                WindowType::NamedWindow(self.identifier()?)
            });
        }
        Ok(Expr::Function(function))
    }

    fn sort_keys(&mut self) -> Result<Vec<OrderByExpr>> {
        self.list(|reader| reader.delegate(Parser::parse_order_by_expr))
    }

    fn arguments(&mut self) -> Result<FunctionArgumentList> {
        let mut list = FunctionArgumentList {
            duplicate_treatment: None,
            args: Vec::new(),
            clauses: Vec::new(),
        };
        if self.eat_token(&Token::Mul) {
            list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
        } else if *self.peek() != Token::RParen {
            if self.eat_any(&["distinct", "all"]) == Some("distinct") {
                list.duplicate_treatment = Some(DuplicateTreatment::Distinct);
            }
            list.args = self.list(Self::argument)?;
            let order_by = self.after("order by", Self::sort_keys)?;
            list.clauses.extend(order_by.map(FunctionArgumentClause::OrderBy));
        }
        Ok(list)
    }

    fn argument(&mut self) -> Result<FunctionArg> {
        if *self.peek_at(1) != Token::RArrow {
            return Ok(FunctionArg::Unnamed(FunctionArgExpr::Expr(self.expression()?)));
        }
        let name = self.label()?;
        self.advance();
        let arg = FunctionArgExpr::Expr(self.expression()?);
        Ok(FunctionArg::Named { name, arg, operator: FunctionArgOperator::RightArrow })
    }

    /// Reads a call that has keywords among its arguments, or no parentheses, if one is next.
    pub(super) fn special_call(&mut self) -> Result<Option<Expr>> {
        let span = self.span();
        let has_parentheses = *self.peek_at(1) == Token::LParen;
        let arguments = match (self.word(), has_parentheses) {
            ("current_time" | "current_timestamp" | "localtime" | "localtimestamp", true) => {
                let name = self.label()?;
                let digits = self.parenthesized(Self::integer)?.to_string();
                let precision = Expr::Value(Value::Number(digits, false).with_span(span));
                return Ok(Some(call(&name.value, span, vec![precision])));
            }
            (word, false) if is_value_function(word) => {
                let function = function(self.label()?.into(), FunctionArguments::None);
                return Ok(Some(Expr::Function(function)));
            }
            ("collation", false) if self.word_at(1) == "for" => {
                return Err(self.unsupported("COLLATION FOR"));
            }
            ("xmlconcat" | "xmlelement" | "xmlexists" | "xmlforest" | "xmlparse", true)
            | ("xmlpi" | "xmlroot" | "xmlserialize" | "treat", true) => {
                return Err(self.unsupported(self.word().to_ascii_uppercase()));
            }
            ("extract", true) => Self::extract,
            ("normalize", true) => Self::normalize,
            ("overlay", true) => Self::overlay,
            ("position", true) => Self::position,
            ("substring", true) => Self::substring,
            ("trim", true) => Self::trim,
            _ => return Ok(None),
        };
        self.advance();
        let (name, arguments) = self.parenthesized(arguments)?;
        Ok(Some(call(name, span, arguments)))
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
        self.expect("from")?;
        Ok(("extract", vec![string_literal(field, span), self.expression()?]))
    }

    fn normalize(&mut self) -> Result<Plain> {
        let mut arguments = vec![self.expression()?];
        if self.eat_token(&Token::Comma) {
            let span = self.span();
            let form = self.eat_any(&["nfc", "nfd", "nfkc", "nfkd"]);
            let form = form.ok_or_else(|| self.unexpected())?;
            arguments.push(string_literal(form.to_ascii_uppercase(), span));
        }
        Ok(("normalize", arguments))
    }

    fn overlay(&mut self) -> Result<Plain> {
        let mut arguments = vec![self.expression()?];
        if !self.eat("placing") {
            return Ok(("overlay", self.and_the_rest(arguments)?));
        }
        arguments.push(self.expression()?);
        self.expect("from")?;
        arguments.push(self.expression()?);
        arguments.extend(self.after("for", Self::expression)?);
        Ok(("overlay", arguments))
    }

    fn position(&mut self) -> Result<Plain> {
        let needle = self.restricted_expression()?;
        self.expect("in")?;
        Ok(("position", vec![self.restricted_expression()?, needle]))
    }

    fn substring(&mut self) -> Result<Plain> {
        let mut arguments = vec![self.expression()?];
        let span = self.span();
        if self.eat("similar") {
            arguments.push(self.expression()?);
            self.expect("escape")?;
            arguments.push(self.expression()?);
        } else if self.eat("from") {
            arguments.push(self.expression()?);
            arguments.extend(self.after("for", Self::expression)?);
        } else if let Some(count) = self.after("for", Self::expression)? {
            arguments.extend(match self.after("from", Self::expression)? {
                Some(start) => [start, count],
                None => {
                    let int4 = named_type(Ident::with_span(span, "int4").into(), Vec::new());
                    let one = Value::Number("1".to_owned(), false).with_span(span);
                    [Expr::Value(one), cast(count, int4)]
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
