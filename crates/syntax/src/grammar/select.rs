//! `SELECT`, up to its `WINDOW` clause.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use super::depth::Nesting;
use crate::keywords::label_needs_as;
use crate::tree::{
    Distinct, Expr, GroupBy, GroupItem, ObjectName, Persistence, Select, SelectItem, Span,
};

fn star(span: Span) -> SelectItem {
    SelectItem { value: Expr::Star(ObjectName::default(), span.position()), alias: None, span }
}

impl Reader {
    /// `TABLE` stands for `SELECT * FROM`. PostgreSQL allows only a name after it, but stored views
    /// may have any clause there.
    pub(super) fn select(&mut self) -> Result<Box<Select>> {
        let mut select = Box::new(Select { position: self.position(), ..Select::default() });
        let (span, is_table) = (self.span(), self.at("table"));
        self.advance();
        if is_table {
            (select.items, select.from) = (vec![star(span)], self.sources()?);
        } else {
            self.select_head(&mut select)?;
        }
        self.select_tail(&mut select).map(|()| select)
    }

    fn select_head(&mut self, select: &mut Select) -> Result<()> {
        select.distinct = match self.eat_any(&["distinct on", "distinct", "all"]) {
            Some("distinct on") => Some(Distinct::On(self.parenthesized_list(Self::expression)?)),
            Some("distinct") => Some(Distinct::Rows),
            _ => None,
        };
        if select.distinct.is_some() || !self.ends_select_item(0) {
            select.items = self.list(Self::select_item)?;
        }
        select.into = self.after("into", Self::new_table)?;
        select.from = self.after("from", Self::sources)?.unwrap_or_default();
        Ok(())
    }

    fn select_tail(&mut self, select: &mut Select) -> Result<()> {
        select.selection = self.after("where", Self::expression)?;
        select.group_by = self.after("group", Self::group_by)?;
        select.having = self.after("having", Self::expression)?;
        let window = |it: &mut Self| Ok((it.identifier()?, it.behind("as", Self::window)?));
        select.windows = self.after("window", |reader| reader.list(window))?.unwrap_or_default();
        Ok(())
    }

    /// Whether the token this far ahead is one that follows an item of a select list.
    #[rustfmt::skip]
    pub(super) fn ends_select_item(&self, ahead: usize) -> bool {
        matches!(self.peek_at(ahead), Token::Comma | Token::RParen | Token::SemiColon | Token::EOF)
            || matches!(
                self.word_at(ahead),
                "as" | "except" | "fetch" | "for" | "from" | "group" | "having" | "intersect"
                | "into" | "limit" | "offset" | "on" | "order" | "returning" | "union" | "where"
                | "window" | "with"
            )
    }

    pub(super) fn select_item(&mut self) -> Result<SelectItem> {
        let start = self.span();
        if self.eat_token(&Token::Mul) {
            return Ok(star(start));
        }
        let value = self.labelled_expression()?;
        let is_bare = matches!(self.peek(), Token::Word(_)) && !label_needs_as(self.word());
        let alias = (is_bare || self.eat_as()).then(|| self.label()).transpose()?;
        Ok(SelectItem { value, alias, span: self.span_since(start) })
    }

    /// What follows `INTO`. A table may be called `temp`.
    fn new_table(&mut self) -> Result<(Persistence, ObjectName)> {
        let has_kind = self.word_at(1) == "table" || self.is_identifier(1);
        let persistence = if has_kind { self.persistence() } else { Persistence::Permanent };
        self.eat("table");
        Ok((persistence, self.name()?))
    }

    fn group_by(&mut self) -> Result<GroupBy> {
        self.expect("by")?;
        let distinct = self.eat_any(&["distinct", "all"]) == Some("distinct");
        Ok(GroupBy { distinct, items: self.list(Self::group_item)? })
    }

    fn group_item(&mut self) -> Result<GroupItem> {
        if self.eat("grouping sets") {
            let items = |reader: &mut Self| reader.parenthesized_list(Self::group_item);
            return self.descend(Nesting::Expression, 1, items).map(GroupItem::Sets);
        }
        let kind = match (self.word(), self.peek_at(1)) {
            ("cube", Token::LParen) => GroupItem::Cube,
            ("rollup", Token::LParen) => GroupItem::Rollup,
            (_, Token::RParen) if *self.peek() == Token::LParen => {
                return self.parenthesized(|_| Ok(GroupItem::Expr(Expr::Row(Vec::new()))));
            }
            _ => return self.expression().map(GroupItem::Expr),
        };
        self.advance();
        self.parenthesized_list(Self::expression).map(kind)
    }
}
