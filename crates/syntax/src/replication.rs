//! The commands of a replication connection. They are no SQL: `0/16B3748` is one token.

use freshet_repr::{Error, Result, bail, error, lsn};

/// Each with its value, if it has one.
pub type Options = Vec<(String, Option<String>)>;

#[derive(Debug, PartialEq, Eq)]
pub enum ReplicationCommand {
    IdentifySystem,
    CreateSlot { name: String, is_temporary: bool, plugin: String, options: Options },
    DropSlot { name: String, waits: bool },
    Start { slot: String, lsn: u64, options: Options },
}

/// `None` if it is SQL.
pub fn parse(text: &str) -> Result<Option<ReplicationCommand>> {
    let mut words = Words(text.trim_end_matches(|it: char| it == ';' || it.is_whitespace()));
    let physical = || Err(Error::unsupported("physical replication"));
    let command = match &*words.bare().to_ascii_uppercase() {
        "IDENTIFY_SYSTEM" => ReplicationCommand::IdentifySystem,
        "CREATE_REPLICATION_SLOT" => {
            let (name, is_temporary) = (words.name()?, words.eat("TEMPORARY"));
            if words.eat("PHYSICAL") {
                return physical();
            }
            words.expect("LOGICAL")?;
            let (plugin, mut options) = (words.name()?, words.options()?);
            let older = [
                ("EXPORT_SNAPSHOT", "export"),
                ("NOEXPORT_SNAPSHOT", "nothing"),
                ("USE_SNAPSHOT", "use"),
            ];
            options.extend(
                older
                    .iter()
                    .find(|it| words.eat(it.0))
                    .map(|it| ("snapshot".to_owned(), Some(it.1.to_owned()))),
            );
            options.extend(words.eat("TWO_PHASE").then(|| ("two_phase".to_owned(), None)));
            ReplicationCommand::CreateSlot { name, is_temporary, plugin, options }
        }
        "DROP_REPLICATION_SLOT" => {
            ReplicationCommand::DropSlot { name: words.name()?, waits: words.eat("WAIT") }
        }
        "START_REPLICATION" => {
            let slot = words.eat("SLOT").then(|| words.name()).transpose()?;
            let Some(slot) = slot.filter(|_| words.eat("LOGICAL")) else { return physical() };
            ReplicationCommand::Start {
                slot,
                lsn: lsn::parse(words.bare()).ok_or_else(malformed)?,
                options: words.options()?,
            }
        }
        "BASE_BACKUP" | "TIMELINE_HISTORY" | "READ_REPLICATION_SLOT" => return physical(),
        _ => return Ok(None),
    };
    if words.0.trim().is_empty() { Ok(Some(command)) } else { Err(malformed()) }
}

fn malformed() -> Error {
    error!(SYNTAX_ERROR, "syntax error in a replication command")
}

#[derive(Clone, Copy)]
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn bare(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let word;
        (word, self.0) = text.split_at(
            text.find(|it: char| !it.is_alphanumeric() && !"_$/".contains(it))
                .unwrap_or(text.len()),
        );
        word
    }

    fn eat(&mut self, word: &str) -> bool {
        let mut rest = *self;
        let is_next = rest.bare().eq_ignore_ascii_case(word);
        *self = if is_next { rest } else { *self };
        is_next
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        self.eat(word).then_some(()).ok_or_else(malformed)
    }

    fn eat_sign(&mut self, sign: char) -> bool {
        self.0.trim_start().strip_prefix(sign).map(|rest| self.0 = rest).is_some()
    }

    fn quoted(&mut self, quote: char) -> Result<Option<String>> {
        if !self.eat_sign(quote) {
            return Ok(None);
        }
        let mut text = String::new();
        loop {
            let (piece, rest) = self.0.split_once(quote).ok_or_else(malformed)?;
            text.push_str(piece);
            self.0 = rest.strip_prefix(quote).unwrap_or(rest);
            if self.0.len() == rest.len() {
                return Ok(Some(text));
            }
            text.push(quote);
        }
    }

    fn name(&mut self) -> Result<String> {
        let name = self.quoted('"')?.unwrap_or_else(|| self.bare().to_ascii_lowercase());
        if name.is_empty() { Err(malformed()) } else { Ok(name) }
    }

    fn options(&mut self) -> Result<Options> {
        let mut options = Options::new();
        if !self.eat_sign('(') {
            return Ok(options);
        }
        loop {
            let name = self.name()?;
            if options.len() > 32 || options.iter().any(|it| it.0 == name) {
                bail!(SYNTAX_ERROR, "conflicting or redundant options");
            }
            let value = self
                .quoted('\'')?
                .or_else(|| Some(self.bare().to_ascii_lowercase()).filter(|it| !it.is_empty()));
            options.push((name, value));
            if !self.eat_sign(',') {
                return if self.eat_sign(')') { Ok(options) } else { Err(malformed()) };
            }
        }
    }
}
