//! What functions may ask of the catalog.

use freshet_repr::{Registry, Result};

/// An object, as a function's argument gives it.
#[derive(Clone, Copy, Debug)]
pub enum Reference<'a> {
    Name(&'a str),
    Number(u32),
}

impl<'a> From<&'a str> for Reference<'a> {
    fn from(name: &'a str) -> Self {
        Reference::Name(name)
    }
}

impl From<u32> for Reference<'_> {
    fn from(oid: u32) -> Self {
        Reference::Number(oid)
    }
}

impl From<i16> for Reference<'_> {
    fn from(column: i16) -> Self {
        Reference::Number(column.max(0) as u32)
    }
}

/// Something of which the catalog can give the SQL.
#[derive(Clone, Copy, Debug)]
pub enum Defined<'a> {
    Constraint,
    /// The whole statement for column 0, or else that part of the key.
    Index {
        column: i32,
    },
    View,
    Rule,
    PartitionKey,
    PartitionConstraint,
    /// A `pg_node_tree` over the columns of the relation.
    Expression(&'a str),
    Arguments {
        with_defaults: bool,
    },
    Result,
    Function,
    /// That of a function in the standard's form.
    Body,
    Trigger,
    Statistics,
    StatisticsColumns,
}

/// What privileges are held on.
#[derive(Clone, Copy, Debug)]
pub enum Securable<'a> {
    Table,
    AnyColumn,
    Column(Reference<'a>),
    Sequence,
    Schema,
    Database,
    Function,
    Type,
    Role,
    Parameter,
}

/// What a function does with a replication slot.
#[derive(Clone, Copy, Debug)]
pub enum SlotCall<'a> {
    Create { plugin: &'a str, is_temporary: bool },
    Advance(u64),
    Drop,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct RelationSize {
    pub own: i64,
    pub indexes: i64,
}

/// The catalog as the statement sees it. `None` says that no such object has the OID.
pub trait SystemCatalog {
    /// Qualified unless the search path finds it.
    fn object_name(&self, registry: Registry, oid: u32) -> Option<String>;

    fn object_id(&self, registry: Registry, name: &str) -> Result<u32>;

    /// Whether its bare name finds it.
    fn is_visible(&self, registry: Registry, oid: u32) -> Option<bool>;

    fn format_type(&self, oid: u32, typmod: Option<i32>) -> Option<String>;

    /// Not quoted.
    fn role_name(&self, oid: u32) -> Option<String>;

    /// `pretty` leaves out the parentheses that are not needed.
    fn definition(&self, what: Defined<'_>, oid: u32, pretty: bool) -> Result<Option<String>>;

    /// The comment on an object, or on a column from 1, if it is listed in the catalog `class`.
    fn description(&self, oid: u32, class: Option<&str>, column: i32) -> Option<String>;

    /// Whether `role`, or else the session's, holds any of the comma-separated `privileges`.
    fn has_privilege(
        &self,
        role: Option<Reference<'_>>,
        kind: Securable<'_>,
        object: Reference<'_>,
        privileges: &str,
    ) -> Result<Option<bool>>;

    /// The qualified name of the sequence that the column owns.
    fn serial_sequence(&self, table: &str, column: &str) -> Result<Option<String>>;

    /// The relation and those above it, if it is in a tree of partitions.
    fn partition_ancestors(&self, oid: u32) -> Vec<u32>;

    fn partition_tree(&self, oid: u32) -> Vec<freshet_repr::Row>;

    /// The leaf of a row of a partitioned table. Each value comes after the number of its column.
    fn leaf_of(&self, table: u32, row: &[freshet_repr::Datum<'_>]) -> Result<Option<u32>>;

    fn file_of(&self, relation: u32) -> Option<u32>;
    fn relation_size(&self, oid: u32) -> Option<RelationSize>;

    fn database_size(&self, database: Reference<'_>) -> Result<Option<i64>>;

    /// Of this role, database and statement. 0 stands for all.
    fn forget_statements(&self, role: u32, database: u32, fingerprint: i64) -> Result<()>;

    /// Whether policies apply to the session's role when it reads the relation.
    fn has_active_policies(&self, relation: u32) -> bool;

    /// The events that it takes, as `pg_relation_is_updatable` gives them.
    fn updatable_events(&self, oid: u32, column: Option<i16>, with_triggers: bool) -> i32;

    fn server_start(&self) -> i64;
    /// False if the session is still there after so many milliseconds.
    fn await_exit(&self, process_id: i32, patience: u64) -> Result<bool>;
    /// The place after all that has committed.
    fn next_lsn(&self) -> u64;
    /// Returns the place that the slot is at.
    fn change_slot(&self, name: &str, call: SlotCall<'_>) -> Result<u64>;
    fn publication_tables(&self, publication: &str) -> Result<Vec<freshet_repr::Row>>;
    fn identity_index(&self, relation: u32) -> Option<u32>;

    /// Whether it is a user's table that outlives the session.
    fn is_publishable(&self, oid: u32) -> Option<bool>;

    /// The schema of the session's temporary objects, once it has one.
    fn temporary_schema(&self) -> Option<u32>;

    /// Whether it holds the temporary objects of any session.
    fn is_temporary_schema(&self, oid: u32) -> bool;

    /// The words that are not names everywhere, each with its `pg_get_keywords` category.
    fn keywords(&self) -> Vec<(&'static str, char)>;
}
