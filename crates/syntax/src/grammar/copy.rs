//! `COPY`. Options in the old syntax become those of the new one.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use super::options::add_option;
use crate::tree::{CopyTable, Ident, NamedOption, OptionValue, Syntax};

impl Reader {
    pub(super) fn copy(&mut self) -> Result<Syntax> {
        if self.at("copy cluster") && self.word_at(3) == "to" {
            return self.copy_cluster().map(Syntax::from);
        }
        if self.eat("copy into") {
            return self.copy_into();
        }
        self.advance();
        if *self.peek() == Token::LParen {
            let query = Box::new(self.parenthesized(Self::query_or_write)?);
            self.expect("to")?;
            return Ok(Syntax::CopyQuery { query, options: self.copy_options(Vec::new())? });
        }
        let leading = if self.at("binary") { self.old_option()? } else { None };
        let copy = CopyTable { name: self.name()?, columns: self.optional_list(Self::identifier)? };
        let is_to = self.either("to", "from")?;
        let options = self.copy_options(Vec::from_iter(leading))?;
        if is_to {
            return Ok(Syntax::CopyTable { copy, options });
        }
        let selection = self.after("where", Self::expression)?.map(Box::new);
        Ok(Syntax::CopyFrom { copy, options, selection })
    }

    /// Reads on from the place of the data.
    fn copy_options(&mut self, mut options: Vec<NamedOption>) -> Result<Vec<NamedOption>> {
        if self.at_string() || self.at("program") {
            let error = self.unsupported("COPY with a file or program of the server");
            return Err(error.with_hint("Use STDIN or STDOUT, or psql's \\copy."));
        }
        self.expect_any(&["stdin", "stdout"])?;
        loop {
            self.eat("with");
            if *self.peek() == Token::LParen {
                let listed = self.options()?;
                listed.into_iter().try_for_each(|option| add_option(&mut options, option))?;
                return Ok(options);
            }
            let Some(option) = self.old_option()? else { return Ok(options) };
            add_option(&mut options, option)?;
        }
    }

    fn old_option(&mut self) -> Result<Option<NamedOption>> {
        const OPTIONS: &[&str] = &[
            "binary",
            "csv",
            "header",
            "freeze",
            "delimiter",
            "delimiters",
            "using delimiters",
            "null",
            "quote",
            "escape",
            "encoding",
            "force quote",
            "force not null",
            "force null",
        ];
        let span = self.span();
        let Some(words) = self.eat_any(OPTIONS) else { return Ok(None) };
        let (name, value) = match words {
            "binary" | "csv" => ("format", OptionValue::Text(words.to_owned())),
            "header" | "freeze" => (words, OptionValue::Absent),
            "force quote" if self.eat_token(&Token::Mul) => (words, OptionValue::Star),
            _ if words.starts_with("force") => {
                (words, OptionValue::Names(self.list(Self::identifier)?))
            }
            _ => {
                self.eat("as");
                let name = if words.ends_with("delimiters") { "delimiter" } else { words };
                (name, OptionValue::Text(self.string()?))
            }
        };
        Ok(Some(NamedOption { name: Ident::with_span(span, name.replace(' ', "_")), value }))
    }
}
