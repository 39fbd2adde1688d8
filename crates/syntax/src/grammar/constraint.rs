//! Constraints, of a table or of one column.

use freshet_catalog::{Action, Timing};
use freshet_repr::{Result, error};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{ConstraintKind, Ident, KeyDefinition, Reference, Span, Syntax, TableConstraint};

const TIMINGS: [&str; 4] =
    ["deferrable", "not deferrable", "initially deferred", "initially immediate"];

impl Reader {
    pub(super) fn at_table_constraint(&self) -> bool {
        matches!(self.word(), "constraint" | "primary" | "unique" | "check" | "foreign")
            || self.at("exclude using")
            || (self.at("exclude") && *self.peek_at(1) == Token::LParen)
    }

    pub(super) fn table_constraint(&mut self) -> Result<TableConstraint> {
        let span = self.span();
        let name = self.after("constraint", Self::identifier)?;

        let kind = match self.eat("foreign key") {
            true => {
                let columns = self.parenthesized_list(Self::identifier)?;
                self.reference(columns)?
            }

            false if self.eat("exclude") => ConstraintKind::Exclusion(Box::new(self.exclusion()?)),
            false => self.key_or_check(None)?,
        };
        let mut is_valid = !self.eat("not valid");
        // No table has descendants that could inherit a check.
        if let ConstraintKind::Check(_) = kind {
            self.eat("no inherit");
        }
        let timing = self.timing()?;
        is_valid &= !self.eat("not valid");
        let refusal = match &kind {
            ConstraintKind::Check(_) if timing != Timing::NotDeferrable => {
                "CHECK constraints cannot be marked DEFERRABLE"
            }
            ConstraintKind::Key(KeyDefinition { is_primary: true, .. }) if !is_valid => {
                "PRIMARY KEY constraints cannot be marked NOT VALID"
            }
            ConstraintKind::Key(_) if !is_valid => "UNIQUE constraints cannot be marked NOT VALID",

            ConstraintKind::Exclusion(_) if !is_valid => {
                "EXCLUDE constraints cannot be marked NOT VALID"
            }
            ConstraintKind::Check(_)
            | ConstraintKind::Key(_)
            | ConstraintKind::ForeignKey(_)
            | ConstraintKind::Exclusion(_) => {
                return Ok(TableConstraint { name, kind, timing, is_valid, span });
            }
        };
        Err(error!(FEATURE_NOT_SUPPORTED, "{refusal}"))
    }

    pub(super) fn column_constraint(
        &mut self,
        name: Option<Ident>,
        column: &Ident,
        span: Span,
    ) -> Result<TableConstraint> {
        if let Some(words) = TIMINGS.iter().find(|words| self.at(words)) {
            fail!(span.position(), SYNTAX_ERROR, "misplaced {} clause", words.to_ascii_uppercase());
        }
        let kind = match self.at("references") {
            true => self.reference(vec![column.clone()])?,
            false => self.key_or_check(Some(column))?,
        };
        let timing = match kind {
            ConstraintKind::Check(_) => {
                self.eat("no inherit");
                Timing::NotDeferrable
            }

            _ => self.timing()?,
        };
        Ok(TableConstraint { name, kind, timing, is_valid: true, span })
    }

    /// A key is on `column`, or else on those that it lists.
    fn key_or_check(&mut self, column: Option<&Ident>) -> Result<ConstraintKind> {
        if self.eat("check") {
            return Ok(ConstraintKind::Check(Box::new(self.parenthesized(Self::expression)?)));
        }
        let is_primary = !self.either("unique", "primary key")?;
        let nulls_distinct = is_primary || self.nulls_distinct();
        let (columns, include) = match column {
            Some(column) => (vec![column.clone()], Vec::new()),
            None => {
                self.refuse(&["using index"])?;
                (self.parenthesized_list(Self::identifier)?, self.included()?)
            }
        };
        let parameters = self.index_parameters()?;
        self.after("using index tablespace", Self::tablespace)?;
        let key = KeyDefinition { is_primary, nulls_distinct, columns, include, parameters };
        Ok(ConstraintKind::Key(key))
    }

    pub(super) fn nulls_distinct(&mut self) -> bool {
        self.eat_any(&["nulls distinct", "nulls not distinct"]) != Some("nulls not distinct")
    }

    pub(super) fn included(&mut self) -> Result<Vec<Ident>> {
        let list = self.after("include", |reader| reader.parenthesized_list(Self::identifier))?;
        Ok(list.unwrap_or_default())
    }

    fn reference(&mut self, columns: Vec<Ident>) -> Result<ConstraintKind> {
        self.expect("references")?;
        let (table, referenced) = (self.name()?, self.optional_list(Self::identifier)?);
        self.refuse(&["match partial"])?;
        let match_full = self.eat_any(&["match full", "match simple"]) == Some("match full");
        let (mut on_update, mut on_delete, mut set_on_delete) = (None, None, Vec::new());
        loop {
            let span = self.span();
            if on_update.is_none() && self.eat("on update") {
                let (action, listed) = self.action()?;
                if !listed.is_empty() {
                    fail!(
                        span.position(),
                        FEATURE_NOT_SUPPORTED,
                        "a column list is only supported for ON DELETE actions"
                    );
                }
                on_update = Some(action);
            } else if on_delete.is_none() && self.eat("on delete") {
                let (action, listed) = self.action()?;
                (on_delete, set_on_delete) = (Some(action), listed);
            } else {
                break;
            }
        }
        Ok(ConstraintKind::ForeignKey(Reference {
            columns,
            table,
            referenced,
            match_full,
            on_update: on_update.unwrap_or_default(),
            on_delete: on_delete.unwrap_or_default(),
            set_on_delete,
        }))
    }

    /// With the columns that it sets, if it lists any.
    fn action(&mut self) -> Result<(Action, Vec<Ident>)> {
        let words = ["no action", "restrict", "cascade", "set null", "set default"];
        Ok(match self.eat_any(&words) {
            Some("no action") => (Action::NoAction, Vec::new()),
            Some("restrict") => (Action::Restrict, Vec::new()),
            Some("cascade") => (Action::Cascade, Vec::new()),
            Some("set null") => (Action::SetNull, self.optional_list(Self::identifier)?),
            Some(_) => (Action::SetDefault, self.optional_list(Self::identifier)?),
            None => return Err(self.unexpected()),
        })
    }

    /// `[NOT] DEFERRABLE` and `INITIALLY ...`, in any order.
    pub(super) fn timing(&mut self) -> Result<Timing> {
        let (mut deferrable, mut deferred) = (None, None);
        loop {
            let span = self.span();
            let Some(words) = self.eat_any(&TIMINGS) else { break };
            let choice =
                if words.starts_with("initially") { &mut deferred } else { &mut deferrable };
            let is_on = matches!(words, "deferrable" | "initially deferred");
            let problem = if choice.replace(is_on) == Some(!is_on) {
                "conflicting constraint properties"
            } else if (deferrable, deferred) == (Some(false), Some(true)) {
                "constraint declared INITIALLY DEFERRED must be DEFERRABLE"
            } else {
                continue;
            };
            fail!(span.position(), SYNTAX_ERROR, "{problem}");
        }
        Ok(match (deferrable, deferred) {
            (_, Some(true)) => Timing::InitiallyDeferred,
            (Some(true), _) => Timing::InitiallyImmediate,
            _ => Timing::NotDeferrable,
        })
    }

    pub(super) fn set_constraints(&mut self) -> Result<Syntax> {
        self.expect("set constraints")?;
        let names = if self.eat("all") { None } else { Some(self.list(Self::name)?) };
        Ok(Syntax::SetConstraints { names, deferred: self.either("deferred", "immediate")? })
    }
}
