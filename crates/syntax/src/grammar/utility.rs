//! `LOCK`, `VACUUM`, `ANALYZE`, `REINDEX` and `CHECKPOINT`.

use crate::tree::Ddl;
use freshet_catalog::ObjectKind;
use freshet_repr::{LockMode, LockWait, Result};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{Syntax, TableLock, Upkeep, UpkeepSyntax};

impl Reader {
    pub(super) fn lock(&mut self) -> Result<Syntax> {
        const MODES: &[(&str, LockMode)] = &[
            ("access share", LockMode::AccessShare),
            ("row share", LockMode::RowShare),
            ("row exclusive", LockMode::RowExclusive),
            ("share update exclusive", LockMode::ShareUpdateExclusive),
            ("share row exclusive", LockMode::ShareRowExclusive),
            ("share", LockMode::Share),
            ("exclusive", LockMode::Exclusive),
            ("access exclusive", LockMode::AccessExclusive),
        ];
        self.advance();
        self.eat("table");
        let names = self.list(|reader| {
            let (is_only, name) = (reader.eat("only"), reader.name()?);
            reader.eat_token(&Token::Mul);
            Ok((name, is_only))
        })?;
        let mut mode = LockMode::AccessExclusive;
        if self.eat("in") {
            mode = self.choose(MODES).ok_or_else(|| self.unexpected())?;
            self.expect("mode")?;
        }
        let wait = if self.eat("nowait") { LockWait::NoWait } else { LockWait::Block };
        Ok(Syntax::Lock(TableLock { names, mode, wait }))
    }

    pub(super) fn reindex(&mut self) -> Result<Syntax> {
        self.advance();
        if *self.peek() == Token::LParen {
            for option in self.options()? {
                match &*option.name.value {
                    "concurrently" | "verbose" => drop(option.boolean()?),
                    _ => return Err(option.unrecognized()),
                }
            }
        }
        let kinds = [
            ("index", ObjectKind::Index),
            ("table", ObjectKind::Table),
            ("schema", ObjectKind::Schema),
            ("database", ObjectKind::Database),
            ("system", ObjectKind::Database),
        ];
        let kind = self.choose(&kinds).ok_or_else(|| self.unexpected())?;
        self.eat("concurrently");
        Ok(Ddl::Reindex(kind, self.name()?).into())
    }

    pub(super) fn upkeep(&mut self) -> Result<Syntax> {
        let kind = match self.word() {
            "vacuum" => Upkeep::Vacuum,
            "checkpoint" => Upkeep::Checkpoint,
            _ => Upkeep::Analyze,
        };
        self.advance();
        let mut upkeep =
            UpkeepSyntax { kind, relations: Vec::new(), analyzes: kind == Upkeep::Analyze };
        if kind == Upkeep::Checkpoint {
            return Ok(Syntax::Upkeep(upkeep));
        }
        if *self.peek() == Token::LParen {
            for option in self.options()? {
                match (&*option.name.value, kind) {
                    ("analyze" | "analyse", Upkeep::Vacuum) => {
                        upkeep.analyzes = option.boolean()?
                    }
                    ("index_cleanup" | "parallel", Upkeep::Vacuum) => {}
                    ("verbose" | "skip_locked", _)
                    | (
                        "full" | "freeze" | "disable_page_skipping" | "process_toast" | "truncate",
                        Upkeep::Vacuum,
                    ) => drop(option.boolean()?),
                    _ => return Err(option.unrecognized()),
                }
            }
        } else if kind == Upkeep::Vacuum {
            for word in ["full", "freeze", "verbose"] {
                self.eat(word);
            }
            upkeep.analyzes = self.eat_any(&["analyze", "analyse"]).is_some();
        } else {
            self.eat("verbose");
        }
        if !self.at_end() {
            upkeep.relations =
                self.list(|reader| Ok((reader.name()?, reader.optional_list(Self::identifier)?)))?;
        }
        Ok(Syntax::Upkeep(upkeep))
    }
}
