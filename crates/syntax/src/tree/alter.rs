//! `ALTER` and `COMMENT`, as they were written.

use freshet_catalog::{Firing, ObjectKind, Secret, Timing};

use super::{
    BoundSyntax, ClusterOptions, ColumnDefinition, Expr, Ident, Identity, NamedOption, ObjectName,
    Phrases, RoleName, SequenceOptions, Spanned, TableConstraint, TypeName,
};
use crate::tree::{
    AttributeChange, DomainChange, PolicyClauses, RoutineOption, Subject, TriggerChoice,
};

#[derive(Debug)]
pub enum Commented {
    Object(ObjectKind, Subject),
    DomainCheck(ObjectName, Ident),
    Column(ObjectName, Ident),
    Constraint(ObjectName, Ident),
}

#[derive(Debug)]
pub enum Change {
    Rename(Ident),
    SetSchema(Ident),
    RenameColumn(Ident, Ident),
    RenameConstraint(Ident, Ident),
    /// Of all that is no relation.
    Owner(RoleName),
    Actions(Vec<TableAction>),
    /// The neighbour is a label, and whether the new one comes after it.
    AddLabel {
        label: String,
        if_not_exists: bool,
        neighbour: Option<(String, bool)>,
    },
    RenameLabel(String, String),
    Attributes(Vec<AttributeChange>),
    Domain(Box<DomainChange>),
    RoutineOptions(Vec<RoutineOption>),
    Policy(PolicyClauses),
    /// `None` drops it.
    Webhook(Option<Box<super::WebhookClauses>>),
    Publication(super::PublicationChange),
    Replan,
    RefreshSchema,
    Pause,
    Resume,
    ApplyReplacement(ObjectName),
    Swap(Ident),
    SequenceOptions(Box<SequenceOptions>),
    ClusterOptions(ClusterOptions),
    Secret(Secret),
    ConnectionOptions(Phrases),
    DatabaseOptions(Vec<NamedOption>),
    /// Without values it resets, and without a name it resets all.
    Setting(Option<String>, Vec<String>),
}

#[derive(Debug)]
pub enum TableAction {
    Owner(RoleName),
    AddColumn {
        column: Box<ColumnDefinition>,
        if_not_exists: bool,
    },
    DropColumn {
        name: Ident,
        if_exists: bool,
        cascade: bool,
    },
    Column(Ident, ColumnAction),
    AddConstraint(Box<TableConstraint>),
    /// `PRIMARY KEY USING INDEX` or `UNIQUE USING INDEX`.
    AdoptIndex {
        name: Option<Ident>,
        is_primary: bool,
        index: Ident,
        timing: Timing,
    },
    DropConstraint {
        name: Ident,
        if_exists: bool,
        cascade: bool,
    },
    ValidateConstraint(Ident),
    AlterConstraint(Ident, Timing),
    /// Without a bound, of an index.
    Attach(ObjectName, Option<BoundSyntax>),
    Detach(ObjectName),
    SetLogged(bool),
    Tune(Tuning),
}

#[derive(Debug)]
pub enum Tuning {
    /// `SET (...)`, each as `name=value`, or the names of `RESET (...)`.
    Parameters {
        given: Vec<String>,
        is_set: bool,
    },
    /// It asks for what is so in any case.
    AsItIs,
    Triggers(TriggerChoice, Firing),
    RowSecurity(bool),
    ForcedRowSecurity(bool),
    ClusterOn(Ident),
    Identity(freshet_catalog::ReplicaIdentity),
    IdentityIndex(Ident),
    /// With its words.
    Other(&'static str),
}

#[derive(Debug)]
pub enum ColumnAction {
    Retype(Box<Retype>),
    SetNotNull(bool),
    SetDefault(Box<Spanned>),
    DropDefault,
    AddIdentity(Box<Identity>),
    SetIdentity { always: Option<bool>, options: Box<SequenceOptions> },
    DropIdentity { if_exists: bool },
    DropExpression { if_exists: bool },
    Tune(&'static str),
}

#[derive(Debug)]
pub struct Retype {
    pub data_type: TypeName,
    pub using: Option<Expr>,
}
