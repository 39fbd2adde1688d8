//! Triggers and policies, as they were written.

use freshet_catalog::{Event, Moment, PolicyCommand, Timing};

use super::{Ident, NewName, ObjectName, RoleName, Span};

#[derive(Debug)]
pub struct CreateTrigger {
    pub name: NewName,
    pub or_replace: bool,
    pub on: ObjectName,
    pub moment: Moment,
    pub events: Vec<Event>,
    pub columns: Vec<Ident>,
    pub is_for_rows: bool,
    pub condition: Option<Span>,
    pub old_table: Option<String>,
    pub new_table: Option<String>,
    /// Set for a constraint trigger.
    pub timing: Option<Timing>,
    pub function: ObjectName,
    pub arguments: Vec<String>,
}

#[derive(Debug)]
pub struct CreatePolicy {
    pub name: NewName,
    pub on: ObjectName,
    pub is_permissive: bool,
    pub command: PolicyCommand,
    pub clauses: PolicyClauses,
}

#[derive(Debug)]
pub struct PolicyClauses {
    pub roles: Option<Vec<RoleName>>,
    pub using: Option<Span>,
    pub check: Option<Span>,
}

/// What `ENABLE` or `DISABLE TRIGGER` is about.
#[derive(Debug)]
pub enum TriggerChoice {
    Named(Ident),
    /// Without the foreign keys.
    User,
    All,
}
