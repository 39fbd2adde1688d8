//! Statements about the session: transactions, settings and cursors.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::keywords::{Category, category};
use crate::tree::{Discard, Motion, Notification, SessionCommand, TransactionModes, duration};

/// Settings that the SQL standard spells in words of its own.
const SPELLED_SETTINGS: [(&str, &str); 3] = [
    ("time zone", "timezone"),
    ("transaction isolation level", "transaction_isolation"),
    ("session authorization", "session_authorization"),
];

impl Reader {
    pub(super) fn session_command(&mut self) -> Result<SessionCommand> {
        self.refuse(&["commit prepared", "rollback prepared"])?;
        let first = self.label()?.value;
        if matches!(&*first, "begin" | "commit" | "end" | "rollback" | "abort") {
            self.eat_any(&["work", "transaction"]);
        }
        Ok(match &*first {
            "begin" => SessionCommand::Begin { modes: self.transaction_modes()?, tag: "BEGIN" },
            "start" => {
                self.expect("transaction")?;
                SessionCommand::Begin { modes: self.transaction_modes()?, tag: "START TRANSACTION" }
            }
            "commit" | "end" => SessionCommand::Commit { chain: self.chain() },
            "rollback" if self.eat("to") => SessionCommand::RollbackTo(self.savepoint()?),
            "rollback" | "abort" => SessionCommand::Rollback { chain: self.chain() },
            "savepoint" => SessionCommand::Savepoint(self.identifier()?.value),
            "release" => SessionCommand::Release(self.savepoint()?),
            "set" => self.set()?,
            "reset" => SessionCommand::Reset(self.setting_or_all()?),
            "discard" => SessionCommand::Discard(
                match self.expect_any(&["all", "plans", "sequences", "temp", "temporary"])? {
                    "all" => Discard::All,
                    "plans" => Discard::Plans,
                    "sequences" => Discard::Sequences,
                    _ => Discard::Temp,
                },
            ),

            "close" => SessionCommand::Close(self.name_or_all()?),
            "deallocate" => {
                self.noise_word("prepare");
                SessionCommand::Deallocate(self.name_or_all()?)
            }
            _ => self.fetch(first == "move")?,
        })
    }

    pub(super) fn notification(&mut self) -> Result<Notification> {
        Ok(match self.expect_any(&["listen", "unlisten", "notify"])? {
            "listen" => Notification::Listen(self.identifier()?.value),
            "unlisten" if self.eat_token(&Token::Mul) => Notification::Unlisten(None),
            "unlisten" => Notification::Unlisten(Some(self.identifier()?.value)),
            _ => {
                let channel = self.identifier()?.value;
                let payload = self.eat_token(&Token::Comma).then(|| self.string()).transpose()?;
                Notification::Notify(channel, payload.unwrap_or_default())
            }
        })
    }

    /// Passes over an optional word, unless it is the name that must follow.
    fn noise_word(&mut self, word: &str) -> bool {
        matches!(self.peek_at(1), Token::Word(_) | Token::Number(..) | Token::Minus | Token::Plus)
            && self.word_at(1) != "with"
            && self.eat(word)
    }

    fn savepoint(&mut self) -> Result<String> {
        self.noise_word("savepoint");
        Ok(self.identifier()?.value)
    }

    fn name_or_all(&mut self) -> Result<Option<String>> {
        if self.eat("all") { Ok(None) } else { Ok(Some(self.identifier()?.value)) }
    }

    fn chain(&mut self) -> bool {
        self.eat_any(&["and chain", "and no chain"]) == Some("and chain")
    }

    fn transaction_modes(&mut self) -> Result<TransactionModes> {
        const LEVELS: &[&str] =
            &["serializable", "repeatable read", "read committed", "read uncommitted"];
        let mut modes = TransactionModes::default();
        let mut needs_mode = !self.at_end();
        while needs_mode {
            if self.eat("isolation") {
                self.expect("level")?;
                modes.isolation = Some(self.expect_any(LEVELS)?);
            } else if self.eat("read") {
                modes.read_only = Some(self.either("only", "write")?);
            } else {
                modes.deferrable = Some(!self.eat("not"));
                self.expect("deferrable")?;
            }
            needs_mode = self.eat_token(&Token::Comma) || !self.at_end();
        }
        Ok(modes)
    }

    pub(super) fn setting(&mut self) -> Result<String> {
        if let Some(name) = self.choose(&SPELLED_SETTINGS) {
            return Ok(name.to_owned());
        }
        let mut name = self.identifier()?.value;
        while self.eat_token(&Token::Period) {
            name = name + "." + &self.identifier()?.value;
        }
        Ok(name.to_ascii_lowercase())
    }

    pub(super) fn setting_or_all(&mut self) -> Result<Option<String>> {
        if self.eat("all") { Ok(None) } else { self.setting().map(Some) }
    }

    fn at_assignment(&self, ahead: usize) -> bool {
        self.word_at(ahead) == "to" || matches!(self.peek_at(ahead), Token::Eq | Token::Period)
    }

    fn set(&mut self) -> Result<SessionCommand> {
        let has_scope = !self.at_assignment(1)
            && !matches!(self.word_at(1), "authorization" | "characteristics");
        let local = has_scope && self.eat_any(&["session", "local"]) == Some("local");
        let set = |name: &str, values| SessionCommand::Set { name: name.to_owned(), values, local };
        if !self.at_assignment(1) {
            if self.eat("transaction snapshot") {
                return self.string().map(SessionCommand::ImportSnapshot);
            }
            let session = self.eat("session characteristics as");
            if session || self.at("transaction") {
                self.expect("transaction")?;
                if self.at_end() {
                    return Err(self.unexpected());
                }
                let modes = self.transaction_modes()?;
                return Ok(SessionCommand::SetTransaction { modes, session });
            }
            let spelled =
                ["time zone", "schema", "names", "role", "xml option", "session authorization"];
            match self.eat_any(&spelled) {
                Some("role") => return Ok(set("role", self.setting_values()?)),
                Some("xml option") => return Ok(set("xmloption", self.setting_values()?)),
                Some("time zone") => return Ok(set("timezone", self.time_zone()?)),
                Some("schema") => return Ok(set("search_path", vec![self.string()?])),
                Some("names") if self.at_end() => return Ok(set("client_encoding", Vec::new())),
                Some("names") => return Ok(set("client_encoding", self.setting_values()?)),
                Some(_) => return Ok(set("session_authorization", self.setting_values()?)),
                None => {}
            }
        }
        let name = self.setting()?;
        self.refuse(&["from current"])?;
        if !self.eat("to") {
            self.expect_token(&Token::Eq)?;
        }
        Ok(set(&name, self.setting_values()?))
    }

    fn setting_values(&mut self) -> Result<Vec<String>> {
        if self.eat("default") {
            return Ok(Vec::new());
        }
        self.list(|reader| match reader.word() {
            "" | "true" | "false" | "on" => reader.constant(),
            word if category(word) == Category::Reserved => Err(reader.unexpected()),
            _ => reader.constant(),
        })
    }

    fn time_zone(&mut self) -> Result<Vec<String>> {
        if self.eat_any(&["local", "default"]).is_some() {
            return Ok(Vec::new());
        }
        if !self.eat("interval") {
            return Ok(vec![self.constant()?]);
        }
        let offset = self.string()?.replace('\'', "''");
        let has_unit = self.eat_any(&["hour to minute", "hour"]).is_some();
        let unit = if has_unit && !offset.contains(':') { " hours" } else { "" };
        Ok(vec![format!("INTERVAL '{offset}{unit}'")])
    }

    fn motion(&mut self) -> Result<Motion> {
        const WORDS: [&str; 8] =
            ["next", "prior", "first", "last", "absolute", "relative", "forward", "backward"];
        let is_backward = match WORDS.into_iter().find(|word| self.noise_word(word)) {
            Some("next") => return Ok(Motion::Forward(Some(1))),
            Some("prior") => return Ok(Motion::Backward(Some(1))),
            Some("first") => return Ok(Motion::Absolute(1)),
            Some("last") => return Ok(Motion::Absolute(-1)),
            Some("absolute") => return self.signed_integer().map(Motion::Absolute),
            Some("relative") => return self.signed_integer().map(Motion::Relative),
            word => word == Some("backward"),
        };
        let count = match self.peek() {
            Token::Plus | Token::Minus | Token::Number(..) => Some(self.signed_integer()?),
            _ => (!self.eat("all")).then_some(1),
        };
        Ok(match count {
            Some(0) => Motion::Relative(0),
            _ if is_backward == count.is_some_and(i64::is_negative) => {
                Motion::Forward(count.map(i64::unsigned_abs))
            }
            _ => Motion::Backward(count.map(i64::unsigned_abs)),
        })
    }

    fn fetch(&mut self, skip: bool) -> Result<SessionCommand> {
        let motion = self.motion()?;
        self.eat_any(&["from", "in"]);
        let cursor = self.identifier()?.value;
        let mut timeout = None;
        for option in self.after("with", Self::options)?.unwrap_or_default() {
            match &*option.name.value {
                "timeout" => timeout = Some(duration(option.text()?)?),
                _ => return Err(option.unrecognized()),
            }
        }
        Ok(SessionCommand::Fetch { cursor, motion, timeout, skip })
    }
}
