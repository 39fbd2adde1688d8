//! `CREATE STAGE`, `LIST` and `COPY INTO`.

use freshet_repr::Result;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Reader;
use super::options::add_option;
use crate::lexer::word_of;
use crate::tree::{CopyTable, Ddl, LoadSyntax, StageOptions, StagePath, Syntax, UnloadSource};

fn is_at_sign(token: &Token) -> bool {
    matches!(token, Token::CustomBinaryOperator(name) if name == "@")
}

/// Whether these tokens of a statement end with the name of a stage, after which a path may follow.
pub(crate) fn ends_with_stage(tokens: &[TokenWithSpan]) -> bool {
    let word = |at: usize| tokens.get(at).map_or("", |it| word_of(&it.token));
    if !matches!((word(0), word(1)), ("list", _) | ("copy", "into")) {
        return false;
    }
    // A name has three parts at most.
    let start = [1, 3, 5]
        .into_iter()
        .filter_map(|length| tokens.len().checked_sub(length + 2))
        .find(|at| is_at_sign(&tokens[at + 1].token));
    start.is_some_and(|at| {
        matches!(word(at), "list" | "from" | "into")
            && tokens[at + 3..].iter().step_by(2).all(|it| it.token == Token::Period)
    })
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

    pub(super) fn stage_path(&mut self) -> Result<StagePath> {
        self.expect_token(&Token::CustomBinaryOperator("@".to_owned()))?;
        let stage = self.name()?;
        Ok(StagePath {
            stage,
            prefix: if self.at_string() { self.string()? } else { String::new() },
        })
    }

    pub(super) fn copy_into(&mut self) -> Result<Syntax> {
        if is_at_sign(self.peek()) {
            let to = self.stage_path()?;
            self.expect("from")?;
            let query = match self.peek() {
                Token::LParen => UnloadSource::Query(self.subquery()?),
                _ => UnloadSource::Relation(self.name()?),
            };
            return Ok(Syntax::Unload { to, query, options: self.stage_options()? });
        }
        let into = CopyTable { name: self.name()?, columns: self.optional_list(Self::identifier)? };
        self.expect("from")?;
        let (values, from, selection) = match self.peek() {
            Token::LParen => self.parenthesized(|reader| {
                reader.expect("select")?;
                reader.refuse(&["distinct"])?;
                let values = reader.list(|reader| {
                    let value = reader.expression()?;
                    reader.after("as", Self::label).map(|_| value)
                })?;
                reader.expect("from")?;
                let (from, selection) =
                    (reader.stage_path()?, reader.after("where", Self::expression)?);
                reader.refuse(&["group by", "join", "limit", "order by", "union"])?;
                Ok((values, from, selection))
            })?,
            _ => (Vec::new(), self.stage_path()?, None),
        };
        Ok(Syntax::Load(Box::new(LoadSyntax {
            into,
            values,
            from,
            selection,
            options: self.stage_options()?,
        })))
    }

    fn stage_options(&mut self) -> Result<StageOptions> {
        let mut options = StageOptions::default();
        while !self.at_end() {
            if self.eat("file_format") {
                self.eat_token(&Token::Eq);
                self.options()?
                    .into_iter()
                    .try_for_each(|it| add_option(&mut options.format, it))?;
            } else {
                add_option(&mut options.others, self.option()?)?;
            }
        }
        Ok(options)
    }
}
