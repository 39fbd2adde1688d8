//! `LOCK`, `VACUUM`, `ANALYZE` and `CHECKPOINT`.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{Syntax, Upkeep, UpkeepSyntax};

impl Reader {
    pub(super) fn lock(&mut self) -> Result<Syntax> {
        const BESIDE_WRITERS: &[&str] =
            &["access share", "row share", "row exclusive", "share update exclusive"];
        const AGAINST_WRITERS: &[&str] =
            &["share row exclusive", "share", "exclusive", "access exclusive"];
        self.advance();
        self.eat("table");
        let names = self.list(|reader| {
            reader.eat("only");
            let name = reader.name()?;
            reader.eat_token(&Token::Mul);
            Ok(name)
        })?;
        let has_mode = self.eat("in");
        let excludes_writers = !has_mode || self.eat_any(BESIDE_WRITERS).is_none();
        if has_mode && excludes_writers && self.eat_any(AGAINST_WRITERS).is_none() {
            return Err(self.unexpected());
        } else if has_mode {
            self.expect("mode")?;
        }
        self.eat("nowait");
        Ok(Syntax::Lock { names, excludes_writers })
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
