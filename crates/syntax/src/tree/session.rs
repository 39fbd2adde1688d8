//! Statements and clauses whose meaning does not depend on the catalog.

use std::time::Duration;

#[derive(Clone, Debug)]
pub enum SessionCommand {
    /// `tag` is `BEGIN` or `START TRANSACTION`.
    Begin {
        modes: TransactionModes,
        tag: &'static str,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// With `session`, `SET SESSION CHARACTERISTICS AS TRANSACTION`.
    /// `SET TRANSACTION SNAPSHOT`.
    ImportSnapshot(String),
    SetTransaction {
        modes: TransactionModes,
        session: bool,
    },
    /// No values means `DEFAULT`. `SET TIME ZONE` and its kin arrive under the setting's name.
    Set {
        name: String,
        values: Vec<String>,
        local: bool,
    },
    /// `None` is `ALL`, here and below.
    Reset(Option<String>),
    Show(Option<String>),
    Close(Option<String>),
    Deallocate(Option<String>),
    Discard(Discard),

    /// With `skip`, it is `MOVE`.
    Fetch {
        cursor: String,
        motion: Motion,
        timeout: Option<Duration>,
        skip: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Discard {
    All,
    Plans,
    Sequences,
    Temp,
}

/// A count is never 0, and `None` is `ALL`.
#[derive(Clone, Copy, Debug)]
pub enum Motion {
    Forward(Option<u64>),
    Backward(Option<u64>),
    /// From the end if negative.
    Absolute(i64),
    Relative(i64),
}

#[derive(Clone, Debug, Default)]
pub struct TransactionModes {
    /// In lower case, as `SHOW transaction_isolation` spells it.
    pub isolation: Option<&'static str>,
    pub read_only: Option<bool>,
    pub deferrable: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CursorOptions {
    pub is_binary: bool,
    /// `None` if the statement does not say.
    pub scroll: Option<bool>,
    /// It says both. That is no syntax error, so the statements before it still run.
    pub is_contradictory: bool,
    pub is_held: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upkeep {
    Vacuum,
    Analyze,
    Checkpoint,
}
