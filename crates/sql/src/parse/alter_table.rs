//! The actions of `ALTER TABLE`.

use freshet_repr::{Error, Result};
use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::Token;

use super::reader::{Reader, unexpected_at};
use super::syntax::{ColumnAction, ColumnValue, Retype, SequenceOptions, TableAction};

#[rustfmt::skip]
const OTHER_ACTIONS: &[&str] = &[
    "attach partition", "depends on", "detach partition", "disable", "enable", "force", "inherit",
    "no", "not of", "of", "options", "replica identity", "set access method",
];

impl Reader<'_, '_> {
    pub(super) fn table_action(&mut self, table: &ObjectName) -> Result<TableAction> {
        if let Some(words) = OTHER_ACTIONS.iter().find(|words| self.at(words)) {
            return Err(self.unsupported(format!("ALTER TABLE {}", words.to_ascii_uppercase())));
        }
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "add", "alter constraint", "alter", "cluster on", "drop constraint", "drop", "owner to",
            "reset", "set logged", "set unlogged", "set tablespace", "set without cluster",
            "set without oids", "validate constraint",
        ];
        Ok(match self.eat_any(WORDS) {
            Some("add") if self.at_table_constraint() => self.added_constraint()?,
            Some("add") => {
                self.eat("column");
                let if_not_exists = self.eat("if not exists");
                let column = Box::new(self.column_definition(table)?);
                TableAction::AddColumn { column, if_not_exists }
            }
            Some("alter constraint") => {
                TableAction::AlterConstraint(self.identifier()?, self.timing()?)
            }
            Some("alter") => {
                self.eat("column");
                TableAction::Column(self.identifier()?, self.column_action()?)
            }
            Some("drop constraint") => {
                let (if_exists, name) = (self.eat("if exists"), self.identifier()?);
                TableAction::DropConstraint { name, if_exists, cascade: self.cascades() }
            }
            Some("drop") => {
                self.eat("column");
                let (if_exists, name) = (self.eat("if exists"), self.identifier()?);
                TableAction::DropColumn { name, if_exists, cascade: self.cascades() }
            }
            Some("owner to") => TableAction::Owner(self.role()?),
            Some("validate constraint") => TableAction::ValidateConstraint(self.identifier()?),
            Some("reset") => TableAction::ResetParameters(self.parenthesized_list(Self::label)?),
            Some(words @ ("set logged" | "set unlogged")) => {
                TableAction::SetLogged(words == "set logged")
            }
            Some("cluster on") => self.identifier().map(|_| TableAction::Tune("CLUSTER ON"))?,
            Some("set tablespace") => {
                self.tablespace().map(|_| TableAction::Tune("SET TABLESPACE"))?
            }
            Some(_) => TableAction::Tune("SET WITHOUT"),
            None if self.at("set") && *self.peek_at(1) == Token::LParen => {
                self.advance();
                let options = self.storage_list()?;
                if options.retain_history != 0 {
                    return Err(Error::unsupported("a change of RETAIN HISTORY"));
                }
                TableAction::SetParameters(options.parameters)
            }
            None => return Err(self.unexpected()),
        })
    }

    fn cascades(&mut self) -> bool {
        self.eat_any(&["cascade", "restrict"]) == Some("cascade")
    }

    fn added_constraint(&mut self) -> Result<TableAction> {
        let start = if self.at("constraint") { 2 } else { 0 };
        let is_primary = self.word_at(start) == "primary";
        if self.word_at(start + 1 + usize::from(is_primary)) != "using"
            || self.word_at(start) == "exclude"
        {
            return Ok(TableAction::AddConstraint(Box::new(self.table_constraint()?)));
        }
        let name = self.after("constraint", Self::identifier)?;
        self.expect(if is_primary { "primary key using index" } else { "unique using index" })?;
        let (index, timing) = (self.identifier()?, self.timing()?);
        Ok(TableAction::AdoptIndex { name, is_primary, index, timing })
    }

    fn column_action(&mut self) -> Result<ColumnAction> {
        self.refuse(&["options", "reset", "set compression"])?;
        if self.at("set") && *self.peek_at(1) == Token::LParen {
            return Err(self.unsupported("an option of a column"));
        }
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "add generated", "drop default", "drop expression", "drop identity", "drop not null",
            "set data type", "set default", "set not null", "set statistics", "set storage", "type",
        ];
        let span = self.span();
        Ok(match self.eat_any(WORDS) {
            Some("add generated") => match self.generated()? {
                ColumnValue::Identity(identity) => ColumnAction::AddIdentity(Box::new(identity)),
                _ => return Err(unexpected_at(span)),
            },
            Some("drop default") => ColumnAction::DropDefault,
            Some("drop expression") => {
                ColumnAction::DropExpression { if_exists: self.eat("if exists") }
            }
            Some("drop identity") => {
                ColumnAction::DropIdentity { if_exists: self.eat("if exists") }
            }
            Some("drop not null") => ColumnAction::SetNotNull(false),
            Some("set not null") => ColumnAction::SetNotNull(true),
            Some("set default") => {
                let start = self.span();
                ColumnAction::SetDefault(Box::new(self.expression()?), self.span_since(start))
            }
            Some("set statistics") => {
                self.constant().map(|_| ColumnAction::Tune("SET STATISTICS"))?
            }
            Some("set storage") => self.label().map(|_| ColumnAction::Tune("SET STORAGE"))?,
            Some(_) => {
                let data_type = self.data_type()?;
                self.after("collate", Self::collation)?;
                let using = self.after("using", Self::expression)?;
                ColumnAction::Retype(Box::new(Retype { data_type, using }))
            }
            None => self.identity_change()?,
        })
    }

    fn identity_change(&mut self) -> Result<ColumnAction> {
        let (mut always, mut options) = (None, SequenceOptions::default());
        loop {
            if self.eat("set generated") {
                let is_always = self.eat("always");
                if !is_always {
                    self.expect("by default")?;
                }
                always = Some(is_always);
            } else if !((self.at("restart") || self.eat("set"))
                && self.sequence_option(&mut options)?)
            {
                return Err(self.unexpected());
            }
            if !matches!(self.word(), "set" | "restart") {
                return Ok(ColumnAction::SetIdentity { always, options: Box::new(options) });
            }
        }
    }
}
