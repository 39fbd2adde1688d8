//! The actions of `ALTER TABLE`.

use freshet_catalog::ObjectKind;
use freshet_catalog::ReplicaIdentity;
use freshet_repr::{Error, Result, bail};
use sqlparser::tokenizer::Token;

use super::{Reader, unexpected_at};
use crate::tree::{
    ColumnAction, ColumnValue, ObjectName, Retype, SequenceOptions, StorageOptions, TableAction,
    Tuning,
};

#[rustfmt::skip]
const OTHER_ACTIONS: &[&str] = &[
    "depends on", "disable", "enable", "force", "inherit",
    "no", "not of", "of", "options", "set access method",
];

#[rustfmt::skip]
const ALWAYS_SO: &[&str] = &[
    "set access method heap", "set without cluster", "set without oids",
];

impl Reader {
    fn tuning(&mut self, kind: ObjectKind) -> Result<Option<Tuning>> {
        if self.eat_any(ALWAYS_SO).is_some() {
            return Ok(Some(Tuning::AsItIs));
        }
        if let Some(switch) = self.rule_switch()? {
            return Ok(Some(switch));
        }
        if self.at("set") && *self.peek_at(1) == Token::LParen {
            self.advance();
            return Ok(Some(Tuning::Parameters { given: self.parameters_of(kind)?, is_set: true }));
        }
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "cluster on", "replica identity default", "replica identity full",
            "replica identity nothing", "replica identity using index", "reset", "set tablespace",
        ];
        let Some(words) = self.eat_any(WORDS) else { return Ok(None) };
        Ok(Some(match words {
            "cluster on" => Tuning::ClusterOn(self.identifier()?),
            "replica identity default" => Tuning::Identity(ReplicaIdentity::Default),
            "replica identity full" => Tuning::Identity(ReplicaIdentity::Full),
            "replica identity nothing" => Tuning::Identity(ReplicaIdentity::Nothing),
            "replica identity using index" => Tuning::IdentityIndex(self.identifier()?),
            "reset" => Tuning::Parameters {
                given: self.parenthesized_list(Self::parameter_name)?,
                is_set: false,
            },
            _ => self.tablespace().map(|()| Tuning::AsItIs)?,
        }))
    }

    fn parameters_of(&mut self, kind: ObjectKind) -> Result<Vec<String>> {
        match kind {
            ObjectKind::View => self.view_options(),
            ObjectKind::Index => self.index_parameter_list(),
            _ => match self.storage_list()? {
                StorageOptions { retain_history: 0, parameters } => Ok(parameters),
                _ => Err(Error::unsupported("a change of RETAIN HISTORY")),
            },
        }
    }

    pub(super) fn table_action(
        &mut self,
        kind: ObjectKind,
        table: &ObjectName,
    ) -> Result<TableAction> {
        if let Some(tuning) = self.tuning(kind)? {
            return Ok(TableAction::Tune(tuning));
        }
        if let Some(action) = self.partition_action()? {
            return Ok(action);
        }
        self.refuse_after("ALTER TABLE", OTHER_ACTIONS)?;
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "add", "alter constraint", "alter", "drop constraint", "drop", "owner to", "set logged",
            "set unlogged", "validate constraint",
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
            Some(words) => TableAction::SetLogged(words == "set logged"),
            None => return Err(self.unexpected()),
        })
    }

    pub(super) fn cascades(&mut self) -> bool {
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
        self.refuse(&["options", "reset"])?;
        if self.at("set") && *self.peek_at(1) == Token::LParen {
            return Err(self.unsupported("an option of a column"));
        }
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "add generated", "drop default", "drop expression", "drop identity", "drop not null",
            "set compression", "set data type", "set default", "set not null", "set statistics", "set storage", "type",
        ];
        let span = self.span();
        Ok(match self.eat_any(WORDS) {
            Some("add generated") => match self.generated()? {
                ColumnValue::Identity(identity) => ColumnAction::AddIdentity(Box::new(identity)),
                ColumnValue::Default(_) | ColumnValue::Generated(_) => {
                    return Err(unexpected_at(span));
                }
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
                ColumnAction::SetDefault(Box::new(self.spanned(Self::expression)?))
            }
            Some("set statistics") => match self.constant()?.parse::<i32>() {
                Ok(-1..) => ColumnAction::Tune("SET STATISTICS"),
                Ok(target) => {
                    bail!(INVALID_PARAMETER_VALUE, "statistics target {target} is too low")
                }
                Err(_) => return Err(unexpected_at(span)),
            },
            Some("set storage") => match &*self.label()?.value {
                "plain" | "external" | "extended" | "main" => ColumnAction::Tune("SET STORAGE"),
                other => bail!(INVALID_PARAMETER_VALUE, "invalid storage type \"{other}\""),
            },
            Some("set compression") => match &*self.label()?.value {
                "default" | "pglz" | "lz4" => ColumnAction::Tune("SET COMPRESSION"),
                other => bail!(INVALID_PARAMETER_VALUE, "invalid compression method \"{other}\""),
            },
            Some(_) => {
                let mut data_type = self.type_name()?;
                self.after("collate", |it| it.collation(&mut data_type))?;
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
                always = Some(self.either("always", "by default")?);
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
