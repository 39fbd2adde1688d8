//! A query's text, edited token by token. All that lies between the tokens stays.

use std::collections::BTreeMap;
use std::ops::Range;

use freshet_repr::Result;
use freshet_repr::quote::quote_identifier;
use freshet_syntax::tree::Span;
use freshet_syntax::{Lexeme, lexemes};

pub struct Text<'a> {
    sql: &'a str,
    tokens: Vec<(Lexeme, Span)>,
    /// By its first token, the end of what is replaced, and the replacement.
    replacements: BTreeMap<usize, (usize, String)>,
    /// What follows a token.
    additions: BTreeMap<usize, String>,
}

impl<'a> Text<'a> {
    pub fn new(sql: &'a str) -> Result<Text<'a>> {
        let (replacements, additions) = Default::default();
        Ok(Text { sql, tokens: lexemes(sql)?, replacements, additions })
    }

    pub fn tokens_of(&self, span: Span) -> Range<usize> {
        let before = |position| self.tokens.partition_point(|(_, token)| token.start < position);
        before(span.start)..before(span.end)
    }

    fn token_at(&self, position: usize) -> Option<usize> {
        self.tokens.binary_search_by_key(&position, |(_, span)| span.start).ok()
    }

    fn token(&self, index: usize) -> &Lexeme {
        self.tokens.get(index).map_or(&Lexeme::Other, |(token, _)| token)
    }

    /// The text of an unquoted word, and nothing for any other token.
    fn word(&self, index: usize) -> &str {
        match self.token(index) {
            Lexeme::Word { value, is_quoted: false } => value,
            _ => "",
        }
    }

    /// The string constant at `position`, or after the name of a type there, and its token.
    pub fn string_at(&self, position: usize) -> Option<(usize, &str)> {
        let is_name =
            |index: &usize| matches!(self.token(*index), Lexeme::Word { .. } | Lexeme::Period);
        let index = (self.token_at(position)?..).find(|index| !is_name(index))?;
        match self.token(index) {
            Lexeme::String(text) => Some((index, text)),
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

    /// Replaces these `parts` of the dotted name at `position`, unless they would stay the same.
    pub fn replace_name(&mut self, position: usize, parts: Range<usize>, text: String) {
        let Some(first) = self.token_at(position) else { return };
        let tokens = first + parts.start * 2..first + parts.end * 2 - 1;
        let part = |index| match self.token(index) {
            Lexeme::Word { value, .. } => Some(quote_identifier(value)),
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
            let Lexeme::Word { value, .. } = self.token(end - 1) else { return false };
            let name = quote_identifier(value);
            let is_kept = *text == name || text.ends_with(&format!(".{name}"));
            !is_kept && *self.token(*end) != Lexeme::Period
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
        *self.token(item.end - 1) == Lexeme::Star || self.word(item.start) == "table"
    }

    pub fn replace_star(&mut self, item: Range<usize>, list: String) {
        let is_table = self.word(item.start) == "table";
        self.replace(item, if is_table { format!("SELECT {list} FROM") } else { list });
    }

    pub fn finish(self) -> String {
        let offsets: Vec<_> = self.sql.char_indices().map(|(at, _)| at).collect();
        let offset = |position: usize| offsets.get(position - 1).map_or(self.sql.len(), |at| *at);
        let (mut sql, mut copied, mut index) = (String::new(), 0, 0);
        while let Some(token) = self.tokens.get(index) {
            index += 1;
            if let Some((end, text)) = self.replacements.get(&(index - 1)) {
                sql.push_str(&self.sql[copied..offset(token.1.start)]);
                // `SELECT*FROM` and `FROM"t"` have no space to keep words apart.
                let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
                sql.extend(sql.ends_with(is_word).then_some(' '));
                sql.push_str(text);
                index = *end;
                copied = offset(self.tokens[index - 1].1.end);
                sql.extend(self.sql[copied..].starts_with(is_word).then_some(' '));
            }
            if let Some(text) = self.additions.get(&(index - 1)) {
                let end = offset(self.tokens[index - 1].1.end).max(copied);
                sql.push_str(&self.sql[copied..end]);
                sql.push_str(text);
                sql.extend(self.sql[end..].starts_with(char::is_alphabetic).then_some(' '));
                copied = end;
            }
        }
        sql + &self.sql[copied..]
    }
}
