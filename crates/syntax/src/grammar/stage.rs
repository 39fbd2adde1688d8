//! `CREATE STAGE`, `LIST`, `COPY INTO`, and a stage in `FROM`.

use freshet_repr::Result;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Reader;
use super::options::add_option;
use crate::lexer::word_of;
use crate::tree::{
    CopyTable, Ddl, Ident, LoadSyntax, StageOptions, StagePath, Syntax, Target, UnloadSource,
};

fn is_at_sign(token: &Token) -> bool {
    matches!(token, Token::CustomBinaryOperator(name) if name == "@")
}

/// Whether these tokens of a statement end with the name of a stage, after which a path may follow.
pub(crate) fn ends_with_stage(tokens: &[TokenWithSpan]) -> bool {
    let word = |at: usize| tokens.get(at).map_or("", |it| word_of(&it.token));
    // A name has three parts at most.
    let start = [1, 3, 5]
        .into_iter()
        .filter_map(|length| tokens.len().checked_sub(length + 2))
        .find(|at| is_at_sign(&tokens[at + 1].token));
    start.is_some_and(|at| {
        tokens[at + 3..].iter().step_by(2).all(|it| it.token == Token::Period)
            && match word(at) {
                "list" => at == 0,
                "into" => at == 1,
                "join" => true,
                "from" => !takes_value(&tokens[..at]),
                _ => false,
            }
    })
}

/// Whether a value follows the `FROM` after these tokens, as in `substring(s FROM @a/2)`, where `@` is
/// the absolute value.
fn takes_value(tokens: &[TokenWithSpan]) -> bool {
    let mut depth = 0;
    for (at, it) in tokens.iter().enumerate().rev() {
        match (&it.token, word_of(&it.token)) {
            (_, "distinct") if at + 1 == tokens.len() => return true,
            (_, "select" | "update" | "copy") if depth == 0 => return false,
            (Token::LParen, _) if depth == 0 => return true,
            (Token::LParen, _) => depth -= 1,
            (Token::RParen, _) => depth += 1,
            _ => {}
        }
    }
    false
}

impl Reader {
    pub(super) fn create_stage(&mut self) -> Result<Ddl> {
        let name = self.new_name()?;
        self.expect("url")?;
        self.eat_token(&Token::Eq);
        let url = self.string()?;
        let connection = self.after("connection", |reader| {
            reader.eat_token(&Token::Eq);
            reader.name()
        })?;
        Ok(Ddl::CreateStage { name, url, connection })
    }

    pub(super) fn at_stage(&self) -> bool {
        is_at_sign(self.peek())
    }

    /// As in `(FILE_FORMAT => (TYPE = CSV), PATTERN => '…')`. A type alone can stand for the format.
    pub(super) fn scan_options(&mut self) -> Result<StageOptions> {
        let mut options = StageOptions::default();
        self.optional_list(|reader| {
            let name = reader.label()?;
            if !reader.eat_token(&Token::RArrow) {
                reader.expect_token(&Token::Eq)?;
            }
            if name.value != "file_format" {
                add_option(&mut options.others, reader.option_value(name, true)?)
            } else if *reader.peek() == Token::LParen {
                reader.options()?.into_iter().try_for_each(|it| add_option(&mut options.format, it))
            } else {
                let name = Ident::with_span(name.span, "type");
                add_option(&mut options.format, reader.option_value(name, true)?)
            }
        })?;
        Ok(options)
    }

    pub(super) fn stage_path(&mut self) -> Result<StagePath> {
        self.expect_token(&Token::CustomBinaryOperator("@".to_owned()))?;
        let stage = self.name()?;
        Ok(StagePath {
            stage,
            prefix: if self.at_string() { self.string()? } else { String::new() },
        })
    }

    pub(super) fn copy_into(&mut self) -> Result<Syntax> {
        if self.at_stage() {
            let to = self.stage_path()?;
            self.expect("from")?;
            let query = match self.peek() {
                Token::LParen => UnloadSource::Query(self.subquery()?),
                _ => UnloadSource::Relation(self.name()?),
            };
            let mut options = StageOptions::default();
            while !self.at_end() {
                self.stage_option(&mut options)?;
            }
            return Ok(Syntax::Unload { to, query, options });
        }
        let into = CopyTable { name: self.name()?, columns: self.optional_list(Self::identifier)? };
        self.expect("from")?;
        let mut options = StageOptions::default();
        let (values, from, selection) = match self.peek() {
            Token::LParen => self.parenthesized(|reader| {
                reader.expect("select")?;
                reader.refuse(&["distinct"])?;
                let values = reader.list(|reader| {
                    let value = reader.expression()?;
                    reader.after("as", Self::label).map(|_| value)
                })?;
                reader.expect("from")?;
                let from = reader.stage_path()?;
                options = reader.scan_options()?;
                let selection = reader.after("where", Self::expression)?;
                reader.refuse(&["group by", "join", "limit", "order by", "union"])?;
                Ok((values, from, selection))
            })?,
            _ => (Vec::new(), self.stage_path()?, None),
        };
        let (mut metadata, mut on_conflict) = (Vec::new(), None);
        while !self.at_end() {
            if on_conflict.is_none() && self.at("on conflict") {
                let target = Target { is_only: false, name: into.name.clone(), alias: None };
                on_conflict = Some(self.on_conflict(&target)?);
            } else if metadata.is_empty() && self.eat("include_metadata") {
                self.eat_token(&Token::Eq);
                metadata = self.parenthesized_list(|reader| {
                    let column = reader.identifier()?;
                    reader.expect_token(&Token::Eq)?;
                    Ok((column, reader.expression()?))
                })?;
            } else {
                self.stage_option(&mut options)?;
            }
        }
        let load = LoadSyntax { into, values, from, selection, options, metadata, on_conflict };
        Ok(Syntax::Load(Box::new(load)))
    }

    fn stage_option(&mut self, options: &mut StageOptions) -> Result<()> {
        if !self.eat("file_format") {
            return add_option(&mut options.others, self.option()?);
        }
        self.eat_token(&Token::Eq);
        self.options()?.into_iter().try_for_each(|it| add_option(&mut options.format, it))
    }
}
