//! `ALTER`, `COMMENT`, `CREATE DATABASE` and `DROP DATABASE`.

use freshet_catalog::{ObjectKind, Secret};
use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use super::options::add_option;
use super::{Reader, unexpected_at};
use crate::tree::{
    Alteration, Change, Commented, Ident, NamedOption, ObjectName, OptionValue, SessionCommand,
};

impl Reader {
    pub(super) fn at_alteration(&self) -> bool {
        matches!(self.word(), "alter" | "comment")
            || self.at_access()
            || (matches!(self.word(), "create" | "drop") && self.word_at(1) == "database")
    }

    pub(super) fn alteration(&mut self) -> Result<Alteration> {
        if self.at_access() {
            return self.access().map(Alteration::Access);
        }
        match self.eat_any(&["alter", "comment", "create database", "drop database"]) {
            Some("alter") => self.alter(),
            Some("comment") => self.comment(),
            Some("create database") => {
                let (if_not_exists, name) = (self.eat("if not exists"), self.identifier()?);
                let options = self.database_options()?;
                Ok(Alteration::CreateDatabase { name, if_not_exists, options })
            }
            _ => {
                let (if_exists, name) = (self.eat("if exists"), self.identifier()?);
                let force = self.eat("with") || *self.peek() == Token::LParen;
                if force {
                    self.parenthesized_list(|reader| reader.expect("force"))?;
                }
                Ok(Alteration::DropDatabase { name, if_exists, force })
            }
        }
    }

    pub(super) fn name_of_kind(&mut self, kind: ObjectKind) -> Result<ObjectName> {
        if kind.is_in_schema() { self.name() } else { self.bare_name(kind).map(Into::into) }
    }

    /// A cluster may be called `default`.
    fn bare_name(&mut self, kind: ObjectKind) -> Result<Ident> {
        if kind == ObjectKind::Cluster { self.label() } else { self.identifier() }
    }

    fn alter(&mut self) -> Result<Alteration> {
        for words in ["large object", "system"] {
            if self.at(words) {
                return Err(self.unsupported(format!("ALTER {}", words.to_ascii_uppercase())));
            }
        }
        let kind = self.object_kind("ALTER")?;
        self.refuse(&["all in tablespace"])?;
        let is_relation = kind.is_relation();
        let if_exists =
            !matches!(kind, ObjectKind::Type | ObjectKind::Schema | ObjectKind::Database)
                && self.eat("if exists");
        let is_only = self.at("only");
        let name = match kind {
            ObjectKind::Table => self.table_name()?,
            _ => self.name_of_kind(kind)?,
        };
        let change = if self.eat("rename to") {
            Change::Rename(self.bare_name(kind)?)
        } else if kind.is_in_schema() && self.eat("set schema") {
            Change::SetSchema(self.identifier()?)
        } else if is_relation && self.eat("rename constraint") {
            self.old_and_new(Self::identifier)
                .map(|(old, new)| Change::RenameConstraint(old, new))?
        } else if is_relation && self.eat("rename") {
            self.eat("column");
            self.old_and_new(Self::identifier).map(|(old, new)| Change::RenameColumn(old, new))?
        } else if matches!(kind, ObjectKind::MaterializedView | ObjectKind::Index)
            && self.eat("replan")
        {
            Change::Replan
        } else if kind == ObjectKind::MaterializedView && self.eat("apply replacement") {
            Change::ApplyReplacement(self.name()?)
        } else if matches!(kind, ObjectKind::Source | ObjectKind::Sink)
            && let Some(word) = self.eat_any(&["pause", "resume"])
        {
            if word == "pause" { Change::Pause } else { Change::Resume }
        } else if matches!(kind, ObjectKind::Table | ObjectKind::Source)
            && self.eat("refresh schema")
        {
            Change::RefreshSchema
        } else if is_relation {
            Change::Actions(self.list(|reader| reader.table_action(kind, &name))?)
        } else if self.eat("owner to") {
            Change::Owner(self.role()?)
        } else {
            match kind {
                ObjectKind::Type => self.label_change()?,
                ObjectKind::Database => self.database_change()?,
                ObjectKind::Schema | ObjectKind::Cluster if self.eat("swap with") => {
                    Change::Swap(self.bare_name(kind)?)
                }
                ObjectKind::Cluster if self.eat("set") => {
                    Change::ClusterOptions(self.cluster_options()?)
                }
                ObjectKind::Connection if self.eat("set") => {
                    Change::ConnectionOptions(self.phrases()?)
                }
                ObjectKind::Secret if self.eat("as") => Change::Secret(Secret::new(self.string()?)),
                _ => return Err(self.unexpected()),
            }
        };
        Ok(Alteration::Alter { kind, name, if_exists, is_only, change })
    }

    fn old_and_new<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<(T, T)> {
        let old = item(self)?;
        self.expect("to")?;
        Ok((old, item(self)?))
    }

    fn label_change(&mut self) -> Result<Change> {
        if self.eat("rename value") {
            return self.old_and_new(Self::string).map(|(old, new)| Change::RenameLabel(old, new));
        }
        self.refuse(&[
            "add attribute",
            "alter attribute",
            "drop attribute",
            "rename attribute",
            "set",
        ])?;
        self.expect("add value")?;
        let (if_not_exists, label) = (self.eat("if not exists"), self.string()?);
        let side = self.eat_any(&["before", "after"]);
        let neighbour = side.map(|side| self.string().map(|label| (label, side == "after")));
        Ok(Change::AddLabel { label, if_not_exists, neighbour: neighbour.transpose()? })
    }

    fn database_change(&mut self) -> Result<Change> {
        self.refuse(&["set tablespace", "refresh collation"])?;
        if !matches!(self.word(), "set" | "reset") {
            return self.database_options().map(Change::DatabaseOptions);
        }
        self.setting_change().map(|(name, values)| Change::Setting(name, values))
    }

    pub(super) fn setting_change(&mut self) -> Result<(Option<String>, Vec<String>)> {
        let span = self.span();
        match self.session_command()? {
            Some(SessionCommand::Set { name, values, local: false }) => Ok((Some(name), values)),
            Some(SessionCommand::Reset(name)) => Ok((name, Vec::new())),
            _ => Err(unexpected_at(span)),
        }
    }

    /// One that is `DEFAULT` has no value.
    fn database_options(&mut self) -> Result<Vec<NamedOption>> {
        self.eat("with");
        let mut options = Vec::new();
        while !self.at_end() {
            let name = match (self.span(), self.eat("connection limit")) {
                (span, true) => Ident::with_span(span, "connection_limit"),
                _ => self.label()?,
            };
            self.eat_token(&Token::Eq);
            let value = match self.eat("default") {
                true => OptionValue::Absent,
                false => OptionValue::Text(self.constant()?),
            };
            add_option(&mut options, NamedOption { name, value })?;
        }
        Ok(options)
    }

    fn comment(&mut self) -> Result<Alteration> {
        self.expect("on")?;
        self.refuse(&["large object"])?;
        let subject = if self.eat("column") {
            let mut relation = self.name()?;
            let column = relation.0.pop();
            match column.filter(|_| !relation.0.is_empty()) {
                Some(column) => Commented::Column(relation, column),
                None => bail!(SYNTAX_ERROR, "column name must be qualified"),
            }
        } else if self.eat("constraint") {
            let name = self.identifier()?;
            self.expect("on")?;
            self.refuse(&["domain"])?;
            Commented::Constraint(self.name()?, name)
        } else {
            let kind = self.object_kind("COMMENT ON")?;
            Commented::Object(kind, self.name_of_kind(kind)?)
        };
        self.expect("is")?;
        let text = if self.eat("null") { String::new() } else { self.string()? };
        Ok(Alteration::Comment(subject, text))
    }
}
