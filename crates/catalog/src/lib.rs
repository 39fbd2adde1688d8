//! Immutable catalog snapshots and the operations between them.

mod authority;
pub mod builtin;
mod cluster;
mod collation;
mod connection;
mod constraint;
mod database;
mod default;
mod domain;
mod dropping;
mod environment;
mod index;
mod kind;
mod layout;
pub mod load;
mod object;
mod operation;
pub mod partition;
mod policy;
mod publication;
mod reads;
mod rights;
mod role;
mod routine;
mod secret;
mod sequence;
mod snapshot;
pub mod source;
pub mod stage;
mod statistics;
pub mod stored;
mod trigger;
mod user_type;
mod webhook;

pub use self::collation::{
    C_COLLATION, Collation, DEFAULT_COLLATION, builtin_collation, builtin_collations,
};
pub use self::statistics::ExtendedStatistics;
pub use authority::{Authority, Needs, denied};
pub use cluster::{Cluster, Remote};
pub use connection::{Access, Connection, ConnectionOption, System};
pub use constraint::{
    Action, Check, ForeignKey, IndexForm, KeyConstraint, PartForm, Timing, UniqueKey,
};
pub use database::Database;
pub use default::is_mutable_generation;
pub use domain::{Domain, DomainCheck};
pub use environment::{CatalogEnvironment, Contents};
pub use kind::{Class, Item, Namespace, ObjectKind};
pub use layout::{FormerVersion, Layout, Loss, Slot, reads_alike};
pub use object::{
    CheckOption, ColumnDefault, Comments, DefaultKind, Definition, Durable, Index,
    MaterializedView, Name, NamedRelation, Object, OnCommit, PlanHistory, RESULTS_VERSION,
    SystemRelation, TEMPORARY_SCHEMA_PREFIX, Table, TableKey, TableOptions, View, ViewOptions,
    temporary_schema_name,
};
pub use operation::Operation;
pub use policy::{Policy, PolicyCommand, RowSecurity};
pub use reads::CatalogReads;
pub use rights::{DefaultGrants, Grant, Privileges, Rights};
pub use role::{Attribute, Membership, Role};
pub use routine::{
    Mode, Routine, RoutineBody, RoutineParameter, RoutineTraits, RoutineType, UserAggregate,
};
pub use secret::{Sealed, SealingKey, Secret};
pub use sequence::{Counter, OwningColumn, Sequence};
pub use snapshot::Catalog;
pub use trigger::{Event, Firing, Moment, Trigger};
pub use user_type::TypeReliance;

pub use self::publication::{
    AT_COMMIT, Publication, PublicationMember, Published, PublishedAction, PublishedSchema,
    ReplicaIdentity,
};

pub use self::webhook::{BodyFormat, Webhook, WebhookSecret};
