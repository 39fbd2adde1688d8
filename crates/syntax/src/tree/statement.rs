//! Statements as they were written.

use std::sync::Arc;

use freshet_catalog::{Class, ObjectKind, PartForm, Secret, System};

use super::{
    Change, ClusterOptions, Commented, CopyCluster, CopyIndex, CopyView, CreateSequence,
    CreateSink, CreateSource, CreateSourceTable, CreateSourceTables, CreateTable, CreateTableAs,
    CursorOptions, Expr, Grantable, Granting, Ident, Insert, LoadSyntax, Modify, NamedOption,
    ObjectName, Phrases, PrivilegeList, Query, RoleChange, RoleName, RoleOptions, SessionCommand,
    Span, StageOptions, StagePath, Truncate, TypeName, UnloadSource, Upkeep, WithWrites,
    spells_secret,
};
use crate::tree::{
    CreateAggregate, CreateDomain, CreatePolicy, CreateRoutine, CreateTrigger, Merge, Subject,
};

#[derive(Debug)]
pub enum Syntax {
    Session(SessionCommand),
    Select {
        query: Box<Query>,
        as_of: Option<Box<Expr>>,
    },
    Insert(Box<Insert>),
    Modify(Box<Modify>),
    With(Box<WithWrites>),
    Truncate(Truncate),
    CreateTableAs(Box<CreateTableAs>),
    SetConstraints {
        names: Option<Vec<ObjectName>>,
        deferred: bool,
    },
    Subscribe(Box<Subscribe>),
    CopyFrom {
        copy: CopyTable,
        options: Vec<NamedOption>,
        selection: Option<Box<Expr>>,
    },
    CopyTable {
        copy: CopyTable,
        options: Vec<NamedOption>,
    },
    CopyQuery {
        query: Box<Syntax>,
        options: Vec<NamedOption>,
    },
    List(StagePath),
    Load(Box<LoadSyntax>),
    Unload {
        to: StagePath,
        query: UnloadSource,
        options: StageOptions,
    },
    Declare {
        name: String,
        options: CursorOptions,
        query: Box<Syntax>,
    },
    Lock(TableLock),
    Upkeep(UpkeepSyntax),
    Prepare {
        name: String,
        parameters: Vec<TypeName>,
        statement: Arc<Syntax>,
    },
    Execute {
        name: String,
        arguments: Vec<Expr>,
    },
    Explain {
        statement: Arc<Syntax>,
        start: Span,
        options: ExplainOptions,
    },
    ExplainObject {
        kind: ObjectKind,
        name: ObjectName,
        aspect: Aspect,
        format: ExplainFormat,
    },
    ShowReplacements(Option<Ident>),
    ShowObjects {
        kind: ObjectKind,
        schema: Option<Ident>,
    },
    ShowCreate(ObjectKind, Subject),
    MigrateSources,
    Backup(String),
    /// In PL/pgSQL.
    Do(String),
    Call(Box<super::Call>),
    Merge(Box<Merge>),
    Notification(Notification),
    Ddl(Box<Ddl>),
}

#[derive(Clone, Copy, Debug)]
pub struct ExplainOptions {
    pub analyzes: bool,
    pub format: ExplainFormat,
    pub has_estimates: bool,
    pub has_timing: bool,
    pub has_summary: bool,
    pub has_settings: bool,
}

/// What `EXPLAIN` shows of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Pinned,
    Measured,
    Replanned,
}

impl Syntax {
    /// What stands for its text, if that holds a secret.
    pub fn redacted(&self) -> Option<&'static str> {
        let Syntax::Ddl(ddl) = self else { return None };
        Some(match &**ddl {
            Ddl::CreateSecret(..) => "CREATE SECRET",
            Ddl::Alter { change: Change::Secret(_), .. } => "ALTER SECRET",
            Ddl::CreateConnection(.., options) if spells_secret(options) => "CREATE CONNECTION",
            Ddl::Alter { change: Change::ConnectionOptions(it), .. } if spells_secret(it) => {
                "ALTER CONNECTION"
            }
            Ddl::CreateRole(_, options) if options.password.is_some() => "CREATE ROLE",
            Ddl::AlterRole(_, RoleChange::Options(it)) if it.password.is_some() => "ALTER ROLE",
            _ => return None,
        })
    }
}

impl From<Ddl> for Syntax {
    fn from(ddl: Ddl) -> Syntax {
        Syntax::Ddl(Box::new(ddl))
    }
}

#[derive(Debug)]
pub struct Subscribe {
    pub source: SubscribeSource,
    pub upsert_key: Option<Vec<Ident>>,
    pub snapshot: bool,
    pub progress: bool,
    pub as_of: Option<Expr>,
    pub up_to: Option<Expr>,
}

#[derive(Debug)]
pub enum SubscribeSource {
    Relation(ObjectName),
    Query(Box<Query>),
}

#[derive(Debug)]
pub struct CopyTable {
    pub name: ObjectName,
    /// Empty for all of them.
    pub columns: Vec<Ident>,
}

#[derive(Debug)]
pub enum Ddl {
    CreateDatabase(NewName, Vec<NamedOption>),
    DropDatabase {
        name: Ident,
        if_exists: bool,
        force: bool,
    },
    CreateSchema {
        name: Option<Ident>,
        if_not_exists: bool,
        owner: RoleName,
    },
    CreateTable(CreateTable),
    CreateSequence(CreateSequence),
    CreateView(CreateView),
    CreateRecursiveViews(RecursiveViews),
    CreateIndex(CreateIndex),
    CreateIndexes(Vec<CreateIndex>),
    /// With its schema and its version.
    CreateExtension(NewName, Option<Ident>, Option<String>),
    CreateEnum {
        name: NewName,
        labels: Vec<String>,
    },
    CreateComposite(NewName, Vec<(Ident, TypeName)>),
    CreateCollation {
        name: NewName,
        original: Option<ObjectName>,
        options: Vec<NamedOption>,
    },
    /// Without `objects`, it is for all tables.
    CreatePublication {
        name: NewName,
        objects: Option<super::PublishedObjects>,
        options: Vec<NamedOption>,
    },
    CreateWebhookTable(Box<(CreateTable, super::WebhookClauses)>),
    CreateStatistics {
        name: NewName,
        kinds: Vec<Ident>,
        parts: Vec<Expr>,
        table: ObjectName,
    },
    /// `DROP … IF EXISTS` for a kind of object that only PostgreSQL has.
    DropAbsent {
        kind: &'static str,
        subject: Span,
    },
    Reindex(ObjectKind, ObjectName),
    CreateDomain(CreateDomain),
    CreateRoutine(CreateRoutine),
    CreateAggregate(CreateAggregate),
    CreateTrigger(CreateTrigger),
    CreatePolicy(CreatePolicy),
    CreateSecret(NewName, Secret),
    CreateCluster(NewName, ClusterOptions),
    CreateConnection(NewName, System, Phrases),
    CreateSource(CreateSource),
    CreateSourceTable(CreateSourceTable),
    CreateSourceTables(CreateSourceTables),
    CreateSink(CreateSink),
    CreateStage {
        name: NewName,
        url: String,
        connection: Option<ObjectName>,
    },
    CopyView(CopyView),
    CopyIndex(CopyIndex),
    CopyCluster(CopyCluster),
    Refresh(ObjectName),
    Drop {
        kind: ObjectKind,
        names: Vec<Subject>,
        if_exists: bool,
        cascade: bool,
        is_concurrent: bool,
    },
    Alter {
        kind: ObjectKind,
        name: Subject,
        if_exists: bool,
        is_only: bool,
        change: Change,
    },
    Comment(Commented, Option<String>),
    CreateRole(NewName, RoleOptions),
    AlterRole(RoleName, RoleChange),
    /// Without a name it resets all settings, and without values the named one.
    AlterSystem(Option<String>, Vec<String>),
    DropRoles {
        roles: Vec<RoleName>,
        if_exists: bool,
    },
    Membership {
        groups: Vec<RoleName>,
        members: Vec<RoleName>,
        how: Granting,
    },
    Privileges {
        on: Grantable,
        list: PrivilegeList,
    },
    Defaults {
        creators: Vec<RoleName>,
        schemas: Vec<Ident>,
        class: Class,
        list: PrivilegeList,
    },
    Reassign {
        from: Vec<RoleName>,
        to: RoleName,
    },
    DropOwned {
        roles: Vec<RoleName>,
        cascade: bool,
    },
}

#[derive(Debug)]
pub struct NewName {
    pub name: ObjectName,
    pub if_not_exists: bool,
}

#[derive(Debug)]
pub struct CreateView {
    pub name: NewName,
    pub kind: ViewKind,
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
    pub query_span: Span,
}

#[derive(Debug)]
pub enum ViewKind {
    /// Each option is `name=value`.
    Plain {
        or_replace: bool,
        is_temporary: bool,
        options: Vec<String>,
    },
    Materialized(Placement),
}

/// Where and how a materialized view is kept.
#[derive(Debug)]
pub struct Placement {
    pub cluster: Option<Ident>,
    pub retain_history: u64,
    /// The view that it is a replacement for.
    pub replaces: Option<ObjectName>,
    pub or_replace: bool,
}

#[derive(Debug)]
pub struct CreateIndex {
    pub unique: bool,
    pub name: Option<Ident>,
    pub if_not_exists: bool,
    pub cluster: Option<Ident>,
    pub on: ObjectName,
    pub is_only: bool,
    /// `None` is `btree`.
    pub method: Option<String>,
    /// `None` for a default index.
    pub key: Option<Vec<(Expr, PartForm)>>,
    pub include: Vec<Ident>,
    pub nulls_distinct: bool,
    pub parameters: Vec<String>,
    pub predicate: Option<Box<Expr>>,
    /// All of it but the word `CREATE`.
    pub span: Span,
}

#[derive(Debug)]
pub struct RecursiveViews {
    pub if_not_exists: bool,
    pub cluster: Option<Ident>,
    pub names: Vec<ObjectName>,
    /// The limit and the views. But for the names' schemas, it can follow `WITH MUTUALLY RECURSIVE`.
    pub block: Span,
}

/// A statement that tidies PostgreSQL's storage or statistics.
#[derive(Debug)]
pub struct UpkeepSyntax {
    pub kind: Upkeep,
    /// Each with the columns to analyze.
    pub relations: Vec<(ObjectName, Vec<Ident>)>,
    pub analyzes: bool,
}

/// `LOCK`.
#[derive(Clone, Debug)]
pub struct TableLock {
    /// Each with whether it has `ONLY`.
    pub names: Vec<(ObjectName, bool)>,
    pub mode: freshet_repr::LockMode,
    pub wait: freshet_repr::LockWait,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Notification {
    Listen(String),
    /// `None` is all channels.
    Unlisten(Option<String>),
    /// With its payload.
    Notify(String, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExplainFormat {
    Text,
    Json,
    Xml,
    Yaml,
}
