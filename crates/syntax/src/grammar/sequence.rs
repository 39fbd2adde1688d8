//! `CREATE SEQUENCE`, and the options that it shares with `ALTER SEQUENCE` and identity columns.

use freshet_repr::{Arena, Datum, Error, Result, TimeZone, Type, codec};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::options::set_once;
use crate::tree::{CreateSequence, Ddl, Persistence, SequenceOptions};

impl Reader {
    pub(super) fn create_sequence(&mut self, persistence: Persistence) -> Result<Ddl> {
        let (name, mut options) = (self.new_name()?, SequenceOptions::default());
        while self.sequence_option(&mut options)? {}
        Ok(Ddl::CreateSequence(CreateSequence { name, persistence, options }))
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
        match words {
            "as" => set_once(&mut options.data_type, self.type_name()?, span),
            "cache" => set_once(&mut options.cache, self.bigint()?, span),
            "cycle" | "no cycle" => set_once(&mut options.cycle, words == "cycle", span),
            "increment by" | "increment" => set_once(&mut options.increment, self.bigint()?, span),
            "maxvalue" => set_once(&mut options.max, Some(self.bigint()?), span),
            "minvalue" => set_once(&mut options.min, Some(self.bigint()?), span),
            "no maxvalue" => set_once(&mut options.max, None, span),
            "no minvalue" => set_once(&mut options.min, None, span),
            "owned by" if self.eat("none") => set_once(&mut options.owned_by, None, span),
            "owned by" => set_once(&mut options.owned_by, Some(self.name()?), span),
            "restart" if !at_number => set_once(&mut options.restart, None, span),
            "restart with" | "restart" => {
                set_once(&mut options.restart, Some(self.bigint()?), span)
            }
            "sequence name" => set_once(&mut options.name, self.name()?, span),
            _ => set_once(&mut options.start, self.bigint()?, span),
        }?;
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
