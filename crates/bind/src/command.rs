//! What a bound statement asks the session to do.

mod alteration;
mod write;

use freshet_syntax::tree::ExplainFormat;
use std::sync::Arc;

use freshet_catalog::load::{CopyFrom, CopyOptions, Load, Unload};
use freshet_catalog::stage::Location;
use freshet_catalog::{CatalogReads, Needs, Object, Operation};
use freshet_expr::{Function, Scalar};
use freshet_plan::Explanation;
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Column, Error, LockMode, LockWait, ObjectId, Row, Type};
use freshet_syntax::Statement;
use freshet_syntax::tree::{CursorOptions, ExplainOptions, Notification, Upkeep};

use crate::provenance::Provenance;

pub use self::alteration::*;
pub use self::write::*;

#[derive(Clone, Debug)]
pub struct Bound {
    pub command: Command,
    pub parameters: Vec<Type>,
    /// `None` for a statement that returns no rows.
    pub columns: Option<Vec<OutputColumn>>,
    pub reads: Arc<CatalogReads>,
    /// To be sent when the statement runs.
    pub notices: Vec<Error>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OutputColumn {
    pub column: Column,
    /// The relation and the column number, from 1, that it was read from unchanged.
    pub origin: Option<(ObjectId, i16)>,
}

/// Relations are not optimized yet, and may have parameters. A time is an `int8` expression.
#[derive(Clone, Debug)]
pub enum Command {
    /// Also `SHOW TABLES` and its kin, and `SHOW CREATE`.
    Select {
        relation: Relation,
        as_of: Option<Scalar>,
        tag: &'static str,
    },
    Write(Write),
    /// A query whose `WITH` writes.
    SelectAfter {
        with: Vec<(CollectionId, Step)>,
        relation: Relation,
    },
    /// `restarts` carry new ids, as `Ddl` does.
    Truncate {
        tables: Vec<Arc<Object>>,
        restarts: Vec<Operation>,
    },
    /// Likewise for `operations`.
    CreateTableAs {
        operations: Vec<Operation>,
        fill: Write,
    },
    /// `None` is `ALL`.
    SetConstraints {
        named: Option<Vec<ObjectId>>,
        deferred: bool,
    },
    /// Carries new ids, so it must be bound again for each run.
    Ddl {
        steps: Vec<AlterStep>,
        tag: String,
    },
    /// Likewise, and `report` says what has been done.
    Migrate {
        steps: Vec<AlterStep>,
        report: Vec<Row>,
    },
    Subscribe(Subscribe),
    CopyFrom(CopyFrom),
    /// `query` is a `Select`, a `Subscribe`, or a `Write` with `RETURNING`.
    CopyTo {
        query: Box<Command>,
        columns: Vec<Column>,
        options: CopyOptions,
    },
    List(Location),
    Load(Box<Load>),
    Unload(Box<Unload>),
    /// In PL/pgSQL.
    Do(String),
    /// `targets` has for each output the parameter that was given in its place.
    Call {
        function: Function,
        arguments: Vec<Scalar>,
        targets: Vec<Option<usize>>,
    },
    Notification(Notification),
    /// `query` is a `Select` or a `Subscribe`. After the `columns`, its rows have the stored key of each of the `tables`.
    Declare {
        tables: Vec<Arc<Object>>,
        name: String,
        text: String,
        query: Box<Command>,
        columns: Vec<OutputColumn>,
        options: CursorOptions,
    },
    /// With the name of a new folder.
    Backup(String),
    /// With what lies beneath the views and partitioned tables that it names.
    Lock {
        relations: Vec<Arc<Object>>,
        mode: LockMode,
        wait: LockWait,
    },
    /// Storage is tidied all the time, so what is left to do is to sample the `analyzed` relations.
    Upkeep {
        kind: Upkeep,
        analyzed: Vec<CollectionId>,
    },
    /// `command` is a query, a write, `CREATE TABLE AS`, `DECLARE` or `EXECUTE`.
    Explain {
        command: Box<Command>,
        options: ExplainOptions,
    },
    /// `EXPLAIN` of a pinned plan. With `measured`, the session adds what the dataflow of that
    /// object knows.
    ExplainPlan {
        explanation: Explanation,
        measured: Option<Arc<Object>>,
        format: ExplainFormat,
    },
    Prepare {
        name: String,
        parameters: Vec<Type>,
        statement: Box<Statement>,
    },
    /// The session casts each argument to the type of its parameter.
    Execute {
        name: String,
        arguments: Vec<(Scalar, Type)>,
    },
}

impl Command {
    /// Whether it has new ids, or holds only for the session as it was.
    pub fn is_for_one_run(&self) -> bool {
        match self {
            Command::Write(write) => write.follows_cursor,
            Command::Subscribe(subscribe) => !subscribe.provenance.is_plain(),
            Command::Truncate { restarts, .. } => !restarts.is_empty(),
            Command::Explain { command, .. }
            | Command::Declare { query: command, .. }
            | Command::CopyTo { query: command, .. } => command.is_for_one_run(),
            other => matches!(
                other,
                Command::Ddl { .. } | Command::Migrate { .. } | Command::CreateTableAs { .. }
            ),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Subscribe {
    pub source: SubscribeSource,
    /// It ends when its role no longer has these.
    pub needs: Needs,
    /// And when this no longer holds.
    pub provenance: Provenance,
    /// The data columns, without those that `SUBSCRIBE` puts before them.
    pub columns: Vec<Column>,
    /// For `ENVELOPE UPSERT`.
    pub upsert_key: Option<Vec<usize>>,
    pub snapshot: bool,
    pub progress: bool,
    pub as_of: Option<Scalar>,
    pub up_to: Option<Scalar>,
}

#[derive(Clone, Debug)]
pub enum SubscribeSource {
    /// A table or materialized view.
    Durable(CollectionId),
    /// A query or plain view.
    Query(Relation),
}
