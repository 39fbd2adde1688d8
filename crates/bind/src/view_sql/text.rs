//! A query's text, edited token by token. All that lies between the tokens stays.

use std::collections::BTreeMap;
use std::ops::Range;

use freshet_repr::Result;
use freshet_syntax::tokenizer::{Token, TokenWithSpan, Word};

use freshet_syntax as parse;

/// The words that end a select list.
#[rustfmt::skip]
const AFTER_SELECT_LIST: [&str; 14] = [
    "except", "fetch", "for", "from", "group", "having", "intersect", "into", "limit", "offset",
    "order", "union", "where", "window",
];

pub struct Text<'a> {
    sql: &'a str,
    tokens: Vec<TokenWithSpan>,
    /// By its first token, the end of what is replaced, and the replacement.
    replacements: BTreeMap<usize, (usize, String)>,
    /// What follows a token.
    additions: BTreeMap<usize, String>,
}

impl<'a> Text<'a> {
    pub fn new(sql: &'a str) -> Result<Text<'a>> {
        let (replacements, additions) = Default::default();
        Ok(Text { sql, tokens: parse::tokens(sql)?, replacements, additions })
    }

    pub fn position(&self, token: usize) -> usize {
        self.tokens[token].span.start.column as usize
    }

    fn token_at(&self, position: usize) -> Option<usize> {
        self.tokens.binary_search_by_key(&position, |it| it.span.start.column as usize).ok()
    }

    fn token(&self, index: usize) -> &Token {
        self.tokens.get(index).map_or(&Token::EOF, |token| &token.token)
    }

    /// The text of an unquoted word, and nothing for any other token.
    fn word(&self, index: usize) -> &str {
        match self.token(index) {
            Token::Word(Word { value, quote_style: None, .. }) => value,
            _ => "",
        }
    }

    /// The string constant at `position`, or after the name of a type there, and its token.
    pub fn string_at(&self, position: usize) -> Option<(usize, &str)> {
        let is_name = |index: &usize| matches!(self.token(*index), Token::Word(_) | Token::Period);
        let index = (self.token_at(position)?..).find(|index| !is_name(index))?;
        match self.token(index) {
            Token::EscapedStringLiteral(text) => Some((index, text)),
            _ => None,
        }
    }

    pub fn replace(&mut self, tokens: Range<usize>, text: String) {
        self.replacements.retain(|first, _| !tokens.contains(first));
        self.replacements.insert(tokens.start, (tokens.end, text));
    }

    pub fn append(&mut self, token: usize, text: String) {
        self.additions.insert(token, text);
    }

    /// Replaces the first `parts` parts of the dotted name at `position`.
    pub fn replace_name(&mut self, position: usize, parts: usize, text: String) {
        if let Some(first) = self.token_at(position) {
            self.replace_words(first..first + parts * 2 - 1, text);
        }
    }

    /// Replaces the part that follows `skipped` others in the dotted name at `position`.
    pub fn replace_part(&mut self, position: usize, skipped: usize, text: String) {
        if let Some(first) = self.token_at(position) {
            self.replace_words(first + skipped * 2..first + skipped * 2 + 1, text);
        }
    }

    /// A name that stays the same keeps its spelling.
    fn replace_words(&mut self, tokens: Range<usize>, text: String) {
        let part = |index| match self.token(index) {
            Token::Word(word) => Some(freshet_expr::quote_identifier(&word.value)),
            _ => None,
        };
        let parts: Option<Vec<_>> = tokens.clone().step_by(2).map(part).collect();
        if parts.is_some_and(|parts| parts.join(".") != text) {
            self.replacements.insert(tokens.start, (tokens.end, text));
        }
    }

    /// Whether the last part of some name among the tokens has been replaced by another.
    pub fn renames(&self, tokens: &Range<usize>) -> bool {
        self.replacements.range(tokens.clone()).any(|(_, (end, text))| {
            let Token::Word(word) = self.token(end - 1) else { return false };
            let name = freshet_expr::quote_identifier(&word.value);
            let is_kept = *text == name || text.ends_with(&format!(".{name}"));
            !is_kept && *self.token(*end) != Token::Period
        })
    }

    /// Lets a subquery stand where the name of a relation stands at `position`.
    pub fn make_from_item(&mut self, position: usize) {
        let Some(before) = self.token_at(position).and_then(|at| at.checked_sub(1)) else { return };
        match self.word(before) {
            "table" => self.replace(before..before + 1, "SELECT * FROM".to_owned()),
            "only" => self.replace(before..before + 1, String::new()),
            _ => {}
        }
    }

    /// Whether the item is `*` or `name.*`.
    pub fn is_star(&self, item: &Range<usize>) -> bool {
        *self.token(item.end - 1) == Token::Mul || self.word(item.start) == "table"
    }

    pub fn replace_star(&mut self, item: Range<usize>, list: String) {
        let is_table = self.word(item.start) == "table";
        self.replace(item, if is_table { format!("SELECT {list} FROM") } else { list });
    }

    /// The position of the `SELECT` that names the query's columns, unless it is in parentheses.
    pub fn outermost_select(&self) -> Option<usize> {
        let mut depth = 0;
        let first = (0..self.tokens.len()).find(|index| {
            depth += self.nesting(*index);
            depth == 0 && matches!(self.word(*index), "select" | "table" | "values" | "union")
        });
        first.map(|index| self.position(index))
    }

    fn nesting(&self, index: usize) -> isize {
        match self.token(index) {
            Token::LParen | Token::LBracket => 1,
            Token::RParen | Token::RBracket => -1,
            _ => 0,
        }
    }

    /// The tokens of each item of the `SELECT` at `position`, if there are `count` of them.
    pub fn select_items(&self, position: usize, count: usize) -> Option<Vec<Range<usize>>> {
        let select = self.token_at(position)?;
        if self.word(select) == "table" {
            return Some(std::iter::once(select..select + 1).collect());
        }
        let mut start =
            select + 1 + usize::from(matches!(self.word(select + 1), "all" | "distinct"));
        if self.word(start) == "on" {
            let mut depth = 0;
            let is_close = |index: &usize| {
                depth += self.nesting(*index);
                depth == 0
            };
            start = (start + 1..self.tokens.len()).find(is_close)? + 1;
        }
        let (mut items, mut depth) = (Vec::new(), 0);
        let rest = start..=self.tokens.len();
        for index in rest {
            depth += self.nesting(index);
            let is_last =
                depth < 0 || index == self.tokens.len() || (depth == 0 && self.ends_list(index));
            if is_last || (depth == 0 && *self.token(index) == Token::Comma) {
                items.push(start..index);
                start = index + 1;
            }
            if is_last {
                break;
            }
        }
        (items.len() == count && !items.iter().any(Range::is_empty)).then_some(items)
    }

    fn ends_list(&self, index: usize) -> bool {
        let (before, word) = (self.word(index - 1), self.word(index));
        let is_name = before == "as" || *self.token(index - 1) == Token::Period;
        let is_operator = matches!((before, word), ("distinct", "from") | ("within", "group"));
        AFTER_SELECT_LIST.contains(&word) && !is_name && !is_operator
    }

    pub fn finish(self) -> String {
        let offsets: Vec<_> = self.sql.char_indices().map(|(at, _)| at).collect();
        let offset =
            |column: u64| offsets.get(column as usize - 1).map_or(self.sql.len(), |at| *at);
        let (mut sql, mut copied, mut index) = (String::new(), 0, 0);
        while let Some(token) = self.tokens.get(index) {
            index += 1;
            if let Some((end, text)) = self.replacements.get(&(index - 1)) {
                sql.push_str(&self.sql[copied..offset(token.span.start.column)]);
                // `SELECT*FROM` and `FROM"t"` have no space to keep words apart.
                let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
                sql.extend(sql.ends_with(is_word).then_some(' '));
                sql.push_str(text);
                index = *end;
                copied = offset(self.tokens[index - 1].span.end.column);
                sql.extend(self.sql[copied..].starts_with(is_word).then_some(' '));
            }
            if let Some(text) = self.additions.get(&(index - 1)) {
                let end = offset(self.tokens[index - 1].span.end.column).max(copied);
                sql.push_str(&self.sql[copied..end]);
                sql.push_str(text);
                sql.extend(self.sql[end..].starts_with(char::is_alphabetic).then_some(' '));
                copied = end;
            }
        }
        sql + &self.sql[copied..]
    }
}
