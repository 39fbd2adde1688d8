//! `CREATE SEQUENCE`, and the options that it shares with `ALTER SEQUENCE` and identity columns.

use freshet_repr::{Arena, Datum, Error, Result, TimeZone, Type, codec, error};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{AlterSequence, CreateSequence, Ddl, Persistence, SequenceOptions, locate};

impl Reader {
    pub(super) fn create_sequence(&mut self, persistence: Persistence) -> Result<Ddl> {
        let (name, mut options) = (self.new_name()?, SequenceOptions::default());
        while self.sequence_option(&mut options)? {}
        Ok(Ddl::CreateSequence(CreateSequence { name, persistence, options }))
    }

    /// Whether this is the form of `ALTER SEQUENCE` that changes its options.
    pub(super) fn at_sequence_change(&self) -> bool {
        let mut ahead = if self.at("alter sequence if exists") { 5 } else { 3 };
        while *self.peek_at(ahead) == Token::Period {
            ahead += 2;
        }
        self.at("alter sequence") && !matches!(self.word_at(ahead), "rename" | "owner" | "set")
    }

    pub(super) fn alter_sequence(&mut self) -> Result<Ddl> {
        self.expect("alter sequence")?;
        let (if_exists, name) = (self.eat("if exists"), self.name()?);
        let options = self.some_sequence_options()?;
        Ok(Ddl::AlterSequence(AlterSequence { name, if_exists, options }))
    }

    pub(super) fn some_sequence_options(&mut self) -> Result<SequenceOptions> {
        let mut options = SequenceOptions::default();
        if !self.sequence_option(&mut options)? {
            return Err(self.unexpected());
        }
        while self.sequence_option(&mut options)? {}
        Ok(options)
    }

    /// Adds the next option, if there is one.
    pub(super) fn sequence_option(&mut self, options: &mut SequenceOptions) -> Result<bool> {
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "as", "cache", "cycle", "increment by", "increment", "maxvalue", "minvalue", "no cycle",
            "no maxvalue", "no minvalue", "owned by", "restart with", "restart", "sequence name",
            "start with", "start",
        ];
        let span = self.span();
        let Some(words) = self.eat_any(WORDS) else { return Ok(false) };
        let at_number = matches!(self.peek(), Token::Number(..) | Token::Minus | Token::Plus);
        let is_repeated = match words {
            "as" => options.data_type.replace(self.type_name()?).is_some(),
            "cache" => options.cache.replace(self.bigint()?).is_some(),
            "cycle" | "no cycle" => options.cycle.replace(words == "cycle").is_some(),
            "increment by" | "increment" => options.increment.replace(self.bigint()?).is_some(),
            "maxvalue" => options.max.replace(Some(self.bigint()?)).is_some(),
            "minvalue" => options.min.replace(Some(self.bigint()?)).is_some(),
            "no maxvalue" => options.max.replace(None).is_some(),
            "no minvalue" => options.min.replace(None).is_some(),
            "owned by" if self.eat("none") => options.owned_by.replace(None).is_some(),
            "owned by" => options.owned_by.replace(Some(self.name()?)).is_some(),
            "restart" if !at_number => options.restart.replace(None).is_some(),
            "restart with" | "restart" => options.restart.replace(Some(self.bigint()?)).is_some(),
            "sequence name" => options.name.replace(self.name()?).is_some(),
            _ => options.start.replace(self.bigint()?).is_some(),
        };
        if is_repeated {
            return Err(locate(error!(SYNTAX_ERROR, "conflicting or redundant options"), span));
        }
        Ok(true)
    }

    fn bigint(&mut self) -> Result<i64> {
        if !matches!(self.peek(), Token::Number(..) | Token::Minus | Token::Plus) {
            return Err(self.unexpected());
        }
        match codec::parse_text(&self.constant()?, &Type::Int8, &TimeZone::UTC, &Arena::new())? {
            Datum::Int(value) => Ok(value),
            _ => Err(Error::internal("a bigint was read as another type")),
        }
    }
}
