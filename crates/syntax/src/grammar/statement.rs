//! Chooses a statement by its first words, and reads those that wrap a query.

use std::sync::Arc;

use freshet_catalog::ObjectKind;
use freshet_repr::{Error, Result};
use sqlparser::tokenizer::Token;

use super::table::lift_into;
use super::{Reader, unexpected_at};
use crate::tree::{
    CursorOptions, Expr, Position, SessionCommand, Subscribe, SubscribeSource, Syntax, With,
};

impl Reader {
    pub(crate) fn statement(&mut self) -> Result<Syntax> {
        let statement = match self.word() {
            "alter" if self.at("alter system migrate") => self
                .expect("alter system migrate sources to tables")
                .map(|()| Syntax::MigrateSources),
            "alter" => self.alter().map(Syntax::from),
            "create" => self.create(),
            "drop" => self.drop().map(Syntax::from),
            "comment" => self.comment().map(Syntax::from),
            "grant" | "revoke" => self.grant().map(Syntax::from),
            "reassign" => self.reassign().map(Syntax::from),
            "refresh" => self.refresh().map(Syntax::from),
            "set" if self.at("set constraints") => self.set_constraints(),
            "abort" | "begin" | "close" | "commit" | "deallocate" | "discard" | "end" | "fetch"
            | "move" | "release" | "reset" | "rollback" | "savepoint" | "set" | "start" => {
                self.session_command().map(Syntax::Session)
            }
            "truncate" => self.truncate(),
            "copy" => self.copy(),
            "declare" => self.declare(),
            "prepare" => self.prepare(),
            "execute" => self.execute(),
            "explain" => self.explain(),
            "show" => self.show(),
            "list" => self.behind("list", Self::stage_path).map(Syntax::List),
            "lock" => self.lock(),
            "analyse" | "analyze" | "checkpoint" | "vacuum" => self.upkeep(),

            "reindex" => self.reindex(),
            "backup" => self.behind("backup to", Self::string).map(Syntax::Backup),
            "listen" | "notify" | "unlisten" => self.notification().map(Syntax::Notification),
            "do" => self.anonymous_block(),
            "call" => self.behind("call", Self::application).map(Syntax::Call),
            "cluster" | "import" | "load" | "security" => {
                Err(self.unsupported(self.word().to_ascii_uppercase()))
            }
            _ => self.query_or_write().and_then(lift_into),
        }?;
        if self.at_end() { Ok(statement) } else { Err(self.unexpected()) }
    }

    pub(super) fn query_or_write(&mut self) -> Result<Syntax> {
        if self.eat("subscribe") {
            return self.subscribe();
        }
        self.led_by_with()
    }

    /// The statement that starts at `position`, once its `WITH` has been read.
    pub(super) fn after_with(&mut self, with: Option<With>, position: Position) -> Result<Syntax> {
        match self.word() {
            "merge" => self.merge(with),
            "insert" => self.insert(with),
            "update" | "delete" => self.modify(with),
            _ => {
                let query = self.query_after(with, position)?;
                Ok(Syntax::Select { query, as_of: self.as_of()?.map(Box::new) })
            }
        }
    }

    fn as_of(&mut self) -> Result<Option<Expr>> {
        if self.is_in_subquery() { Ok(None) } else { self.after("as of", Self::expression) }
    }

    fn subscribe(&mut self) -> Result<Syntax> {
        self.eat("to");
        let source = match self.peek() {
            Token::LParen => SubscribeSource::Query(self.subquery()?),
            _ => SubscribeSource::Relation(self.name()?),
        };
        let upsert_key = self.after("envelope", |reader| {
            reader.expect("upsert")?;
            let key = |reader: &mut Self| reader.parenthesized_list(Self::identifier);
            reader.parenthesized(|reader| reader.behind("key", key))
        })?;
        let (mut snapshot, mut progress) = (true, false);
        for option in self.after("with", Self::options)?.unwrap_or_default() {
            match &*option.name.value {
                "snapshot" => snapshot = option.boolean()?,
                "progress" => progress = option.boolean()?,
                _ => return Err(option.unrecognized()),
            }
        }
        let as_of = self.as_of()?;
        let up_to = self.after("up to", Self::expression)?;
        let subscribe = Subscribe { source, upsert_key, snapshot, progress, as_of, up_to };
        Ok(Syntax::Subscribe(Box::new(subscribe)))
    }

    pub(super) fn declare(&mut self) -> Result<Syntax> {
        let name = self.behind("declare", Self::identifier)?.value;
        let mut options = CursorOptions::default();
        let words = ["binary", "insensitive", "asensitive", "no scroll", "scroll"];
        while let Some(word) = self.eat_any(&words) {
            options.is_binary |= word == "binary";
            let scrolls = word == "scroll";
            options.is_contradictory |=
                word.ends_with("scroll") && options.scroll.replace(scrolls) == Some(!scrolls);
        }
        self.expect("cursor")?;
        options.is_held = self.eat_any(&["with hold", "without hold"]) == Some("with hold");
        self.expect("for")?;
        let span = self.span();
        match self.query_or_write()? {
            Syntax::Subscribe(_) if options.scroll == Some(true) => {
                Err(Error::unsupported("a SCROLL cursor over SUBSCRIBE"))
            }
            query @ (Syntax::Select { .. } | Syntax::Subscribe(_)) => {
                Ok(Syntax::Declare { name, options, query: Box::new(query) })
            }
            Syntax::With(_) => Err(Error::unsupported("a data-modifying statement in a cursor")),
            _ => Err(unexpected_at(span)),
        }
    }

    fn prepare(&mut self) -> Result<Syntax> {
        if self.word_at(1) == "transaction" && self.word_at(2) != "as" {
            return Err(self.unsupported("PREPARE TRANSACTION"));
        }
        let name = self.behind("prepare", Self::identifier)?.value;
        let parameters = self.optional_list(Self::type_name)?;
        let statement = Arc::new(self.behind("as", Self::query_or_write)?);
        Ok(Syntax::Prepare { name, parameters, statement })
    }

    pub(super) fn execute(&mut self) -> Result<Syntax> {
        let name = self.behind("execute", Self::identifier)?.value;
        Ok(Syntax::Execute { name, arguments: self.optional_list(Self::expression)? })
    }

    fn show(&mut self) -> Result<Syntax> {
        self.advance();
        if self.eat("create") {
            let kind = self.object_kind("SHOW CREATE")?;
            return Ok(Syntax::ShowCreate(kind, self.subject(kind)?));
        }
        if self.eat_any(&["replacements", "replacement materialized views"]).is_some() {
            return self.after("from", Self::identifier).map(Syntax::ShowReplacements);
        }
        let Some(&kind) = ObjectKind::ALL.iter().find(|kind| self.eat(kind.plural())) else {
            return Ok(Syntax::Session(SessionCommand::Show(self.setting_or_all()?)));
        };
        let schema = if kind.is_in_schema() { self.after("from", Self::identifier)? } else { None };
        Ok(Syntax::ShowObjects { kind, schema })
    }
}
