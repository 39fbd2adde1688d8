//! `ALTER`, `COMMENT`, `CREATE DATABASE` and `DROP DATABASE`.

use freshet_catalog::{ObjectKind, Secret};
use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use super::options::add_option;
use super::{Reader, unexpected_at};
use crate::tree::{
    Change, Commented, Ddl, Ident, NamedOption, ObjectName, OptionValue, SessionCommand,
};

impl Reader {
    pub(super) fn create_database(&mut self) -> Result<Ddl> {
        Ok(Ddl::CreateDatabase(self.new_bare_name(Self::identifier)?, self.database_options()?))
    }

    pub(super) fn drop_database(&mut self) -> Result<Ddl> {
        let (if_exists, name) = (self.eat("if exists"), self.identifier()?);
        let force = self.eat("with") || *self.peek() == Token::LParen;
        if force {
            self.parenthesized_list(|reader| reader.expect("force"))?;
        }
        Ok(Ddl::DropDatabase { name, if_exists, force })
    }

    pub(super) fn name_of_kind(&mut self, kind: ObjectKind) -> Result<ObjectName> {
        if kind.is_in_schema() { self.name() } else { self.bare_name(kind).map(Into::into) }
    }

    /// A cluster may be called `default`.
    fn bare_name(&mut self, kind: ObjectKind) -> Result<Ident> {
        if kind == ObjectKind::Cluster { self.label() } else { self.identifier() }
    }

    pub(super) fn alter(&mut self) -> Result<Ddl> {
        self.advance();
        if self.eat("default privileges") {
            return self.default_privileges();
        } else if self.role_word().is_some() {
            return self.alter_role();
        } else if self.eat("system") {
            return self.setting_change().map(|(name, values)| Ddl::AlterSystem(name, values));
        }
        self.refuse_after("ALTER", &["large object"])?;
        let kind = self.object_kind("ALTER")?;
        self.refuse(&["all in tablespace"])?;
        let is_relation = kind.is_relation();
        let if_exists =
            !matches!(kind, ObjectKind::Type | ObjectKind::Schema | ObjectKind::Database)
                && self.eat("if exists");
        let is_only = self.at("only");
        let name = match kind {
            ObjectKind::Table => self.table_name()?.into(),
            _ => self.subject(kind)?,
        };
        let change = if self.eat("rename to") {
            Change::Rename(self.bare_name(kind)?)
        } else if kind.is_in_schema() && self.eat("set schema") {
            Change::SetSchema(self.identifier()?)
        } else if is_relation && self.eat("rename constraint") {
            Change::RenameConstraint(self.identifier()?, self.behind("to", Self::identifier)?)
        } else if is_relation && self.eat("rename") {
            self.eat("column");
            Change::RenameColumn(self.identifier()?, self.behind("to", Self::identifier)?)
        } else if matches!(kind, ObjectKind::MaterializedView | ObjectKind::Index)
            && self.eat("replan")
        {
            Change::Replan
        } else if kind == ObjectKind::MaterializedView && self.eat("apply replacement") {
            Change::ApplyReplacement(self.name()?)
        } else if matches!(kind, ObjectKind::Source | ObjectKind::Sink | ObjectKind::Cluster)
            && let Some(word) = self.eat_any(&["pause", "resume"])
        {
            if word == "pause" { Change::Pause } else { Change::Resume }
        } else if matches!(kind, ObjectKind::Table | ObjectKind::Source)
            && self.eat("refresh schema")
        {
            Change::RefreshSchema
        } else if kind == ObjectKind::Table && self.eat("set webhook") {
            Change::Webhook(Some(Box::new(self.webhook_clauses()?)))
        } else if kind == ObjectKind::Table && self.eat("reset webhook") {
            Change::Webhook(None)
        } else if kind == ObjectKind::Sequence && !matches!(self.word(), "owner" | "set") {
            Change::SequenceOptions(Box::new(self.some_sequence_options()?))
        } else if is_relation {
            Change::Actions(self.list(|reader| reader.table_action(kind, &name))?)
        } else if self.eat("owner to") {
            Change::Owner(self.role()?)
        } else {
            match kind {
                ObjectKind::Type if self.word_at(1) == "attribute" => {
                    Change::Attributes(self.list(Self::attribute_change)?)
                }
                ObjectKind::Type => self.label_change()?,
                ObjectKind::Domain => Change::Domain(Box::new(self.domain_change()?)),
                ObjectKind::Policy => Change::Policy(self.policy_clauses()?),
                ObjectKind::Function | ObjectKind::Procedure | ObjectKind::Routine => {
                    Change::RoutineOptions(self.routine_options()?)
                }
                ObjectKind::Database => self.database_change()?,
                ObjectKind::Publication => Change::Publication(self.publication_change()?),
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
        Ok(Ddl::Alter { kind, name, if_exists, is_only, change })
    }

    fn label_change(&mut self) -> Result<Change> {
        if self.eat("rename value") {
            return Ok(Change::RenameLabel(self.string()?, self.behind("to", Self::string)?));
        }
        self.refuse(&["set"])?;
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
            SessionCommand::Set { name, values, local: false } => Ok((Some(name), values)),
            SessionCommand::Reset(name) => Ok((name, Vec::new())),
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

    pub(super) fn comment(&mut self) -> Result<Ddl> {
        self.expect("comment on")?;
        self.refuse(&["large object"])?;
        let subject = if self.eat("column") {
            match self.name()?.split_last() {
                Some((relation, column)) => Commented::Column(relation, column.clone()),
                None => bail!(SYNTAX_ERROR, "column name must be qualified"),
            }
        } else if self.eat("constraint") {
            let name = self.identifier()?;
            self.expect("on")?;
            match self.is_identifier(1) && self.eat("domain") {
                true => Commented::DomainCheck(self.name()?, name),
                false => Commented::Constraint(self.name()?, name),
            }
        } else {
            let kind = self.object_kind("COMMENT ON")?;
            Commented::Object(kind, self.subject(kind)?)
        };
        self.expect("is")?;
        let text = (!self.eat("null")).then(|| self.string()).transpose()?;
        Ok(Ddl::Comment(subject, text.filter(|text| !text.is_empty())))
    }
}
