//! Triggers and policies.

use freshet_catalog::{Event, Firing, Moment, PolicyCommand};
use freshet_repr::{Result, bail};

use super::Reader;
use crate::tree::{CreatePolicy, CreateTrigger, Ddl, PolicyClauses, Span, TriggerChoice, Tuning};

impl Reader {
    pub(super) fn create_trigger(&mut self, is_constraint: bool, or_replace: bool) -> Result<Ddl> {
        if is_constraint && or_replace {
            return Err(self.unsupported("CREATE OR REPLACE CONSTRAINT TRIGGER"));
        }
        let name = self.new_bare_name(Self::identifier)?;
        let moments = [
            ("after", Moment::After),
            ("before", Moment::Before),
            ("instead of", Moment::InsteadOf),
        ];
        let moment = self
            .choose(&moments[..if is_constraint { 1 } else { 3 }])
            .ok_or_else(|| self.unexpected())?;
        let (mut events, mut columns) = (Vec::new(), Vec::new());
        while events.is_empty() || self.eat("or") {
            let all = [
                ("insert", Event::Insert),
                ("update", Event::Update),
                ("delete", Event::Delete),
                ("truncate", Event::Truncate),
            ];
            let event = self.choose(&all).ok_or_else(|| self.unexpected())?;
            if events.contains(&event) {
                bail!(SYNTAX_ERROR, "duplicate trigger events specified");
            } else if event == Event::Update && self.eat("of") {
                columns = self.list(Self::identifier)?;
            }
            events.push(event);
        }
        events.sort();
        let on = self.behind("on", Self::name)?;
        self.refuse_after("a constraint trigger with", &["from"])?;
        let timing = is_constraint.then(|| self.timing()).transpose()?;
        let (mut old_table, mut new_table) = (None, None);
        if !is_constraint && self.eat("referencing") {
            while (old_table.is_none() && new_table.is_none())
                || matches!(self.word(), "old" | "new")
            {
                let is_old = self.either("old", "new")?;
                self.refuse_after("a transition", &["row"])?;
                self.expect("table")?;
                self.eat("as");
                let (table, word) =
                    if is_old { (&mut old_table, "OLD") } else { (&mut new_table, "NEW") };
                if table.replace(self.identifier()?.value).is_some() {
                    bail!(
                        INVALID_OBJECT_DEFINITION,
                        "{word} TABLE cannot be specified multiple times"
                    );
                }
            }
        }
        let is_for_rows = match is_constraint {
            true => self.expect("for each row").map(|()| true)?,
            false => {
                self.eat_any(&["for each", "for"]).is_some() && self.either("row", "statement")?
            }
        };
        let condition = self.after("when", Self::condition_text)?;
        self.expect_any(&["execute function", "execute procedure"])?;
        let (function, arguments) =
            (self.routine_name()?, self.parenthesized_list_or_empty(Self::constant)?);
        Ok(Ddl::CreateTrigger(CreateTrigger {
            name,
            or_replace,
            on,
            moment,
            events,
            columns,
            is_for_rows,
            condition,
            old_table,
            new_table,
            timing,
            function,
            arguments,
        }))
    }

    /// Where an expression in parentheses lies.
    pub(super) fn condition_text(&mut self) -> Result<Span> {
        self.parenthesized(|reader| Ok(reader.spanned(Self::expression)?.1))
    }

    pub(super) fn create_policy(&mut self) -> Result<Ddl> {
        let (name, on) = (self.new_bare_name(Self::identifier)?, self.behind("on", Self::name)?);
        let is_permissive = !self.eat("as") || self.either("permissive", "restrictive")?;
        let commands = [
            ("all", PolicyCommand::All),
            ("select", PolicyCommand::Select),
            ("insert", PolicyCommand::Insert),
            ("update", PolicyCommand::Update),
            ("delete", PolicyCommand::Delete),
        ];
        let command = self
            .after("for", |reader| reader.choose(&commands).ok_or_else(|| reader.unexpected()))?;
        let command = command.unwrap_or(PolicyCommand::All);
        Ok(Ddl::CreatePolicy(CreatePolicy {
            name,
            on,
            is_permissive,
            command,
            clauses: self.policy_clauses()?,
        }))
    }

    pub(super) fn policy_clauses(&mut self) -> Result<PolicyClauses> {
        Ok(PolicyClauses {
            roles: self.after("to", Self::roles)?,
            using: self.after("using", Self::condition_text)?,
            check: self.after("with check", Self::condition_text)?,
        })
    }

    /// The actions of `ALTER TABLE` that turn rules on and off.
    pub(super) fn rule_switch(&mut self) -> Result<Option<Tuning>> {
        if let Some(is_on) = self
            .choose(&[("enable row level security", true), ("disable row level security", false)])
        {
            return Ok(Some(Tuning::RowSecurity(is_on)));
        } else if let Some(is_on) = self
            .choose(&[("force row level security", true), ("no force row level security", false)])
        {
            return Ok(Some(Tuning::ForcedRowSecurity(is_on)));
        }
        let firings = [
            ("enable trigger", Firing::Origin),
            ("enable replica trigger", Firing::Replica),
            ("enable always trigger", Firing::Always),
            ("disable trigger", Firing::Disabled),
        ];
        let Some(firing) = self.choose(&firings) else { return Ok(None) };
        let takes_many = matches!(firing, Firing::Origin | Firing::Disabled);
        let choice = match takes_many.then(|| self.eat_any(&["all", "user"])).flatten() {
            Some("all") => TriggerChoice::All,
            Some(_) => TriggerChoice::User,
            None => TriggerChoice::Named(self.identifier()?),
        };
        Ok(Some(Tuning::Triggers(choice, firing)))
    }
}
