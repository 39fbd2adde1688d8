//! Stored objects. The types of the same names in memory say what the fields mean.

use std::collections::BTreeMap;

use freshet_repr::{ClusterId, CollectionId, ObjectId, Row, ShardId};

use super::form::{Form, forms};
use super::plan::{PinnedPlan, Scalar, Volatility};
use super::types::{Column, Type, UserType};
use crate::{Privileges, Sealed, Secret, SystemRelation};

mod live {
    pub use crate::{partition::*, source::*, stage::*, *};
    pub use freshet_repr::Ctype;
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[expect(clippy::derivable_impls, reason = "`forms!` takes no attribute on a variant")]
impl Default for Ctype {
    fn default() -> Ctype {
        Ctype::Ascii
    }
}

#[expect(clippy::derivable_impls, reason = "`forms!` takes no attribute on a variant")]
impl Default for ReplicaIdentity {
    fn default() -> ReplicaIdentity {
        ReplicaIdentity::Default
    }
}

impl Object {
    /// Its id and what it depends on, if it is a type.
    pub fn as_type(&self) -> Option<(ObjectId, &[ObjectId])> {
        matches!(self.item, Item::Type(_)).then_some((self.id, &self.depends_on))
    }
}

forms! {
    struct Object {
        id: ObjectId, parent: Option<ObjectId>, name: String, create_sql: String,
        depends_on: Vec<ObjectId>, comments: Comments, rights: Rights, item: Item,
        paused_at: Option<i64>,
        #[serde(default, skip_serializing_if = "is_default")] identity: ReplicaIdentity
    }
    struct Comments { own: Option<String>, columns: BTreeMap<i16, String>, constraint: Option<String> }
    enum Item {
        Database(it: Database), Role(it: Role), Schema, Cluster(it: Cluster), Secret(it: Sealed),
        Connection(it: Connection), Sink(it: Sink),
        Stage(it: Stage), Collation(it: Collation),
        Statistics(it: ExtendedStatistics), Ledger(it: Durable),
        Table(it: Table), View(it: View), MaterializedView(it: MaterializedView), Index(it: Index),
        UniqueKey(it: UniqueKey), Check(it: Check), ForeignKey(it: ForeignKey),
        Sequence(it: Sequence), Type(it: Box<UserType>), Extension,
        Configuration(it: BTreeMap<String, String>),
        Domain(it: Box<Domain>), Routine(it: Box<Routine>), Trigger(it: Box<Trigger>), Policy(it: Box<Policy>),
        Publication(it: Publication), PublicationMember(it: Box<PublicationMember>), Webhook(it: Box<Webhook>),
        #[serde(skip)] System(it: SystemRelation)
    }
}

// Publications and webhooks.
forms! {
    struct Webhook {
        clauses: String, format: BodyFormat, columns: Vec<i16>, headers: Vec<String>, check: Scalar,
        secrets: Vec<WebhookSecret>, key: Option<Scalar>, retention: Option<u64>
    }
    struct WebhookSecret { secret: ObjectId, is_bytes: bool }
    enum BodyFormat { Json, JsonArray, Text, Bytes }
    struct Publication {
        all_tables: Option<u64>, schemas: Vec<PublishedSchema>, actions: Vec<PublishedAction>, is_via_root: bool
    }
    struct PublishedSchema { id: ObjectId, schema: ObjectId, since: u64 }
    enum PublishedAction { Insert, Update, Delete, Truncate }
    struct PublicationMember { publication: ObjectId, columns: Vec<i16>, filter: Option<Definition>, since: u64 }
    #[derive(PartialEq)]
    enum ReplicaIdentity { Default, Full, Nothing, Index(it: ObjectId) }
}

// Databases, roles, privileges and clusters.
forms! {
    #[derive(PartialEq)]
    enum Ctype { Ascii, Unicode }
    struct Database {
        settings: BTreeMap<String, String>, connection_limit: Option<u32>, allows_connections: bool,
        is_template: bool, #[serde(default, skip_serializing_if = "is_default")]
                ctype: Ctype,
        #[serde(default, skip_serializing_if = "Option::is_none")] collation: Option<Collation>
    }
    struct Collation { locale: String, is_icu: bool, is_deterministic: bool }
    struct ExtendedStatistics { table: ObjectId, kinds: Vec<String>, columns: Vec<i16>, expressions: Vec<String> }
    struct Role {
        attributes: Vec<Attribute>, connection_limit: Option<u32>, password: Option<Secret>,
        valid_until: Option<i64>, settings: BTreeMap<String, String>,
        member_of: BTreeMap<ObjectId, Membership>
    }
    enum Attribute { Superuser, Inherit, CreateRole, CreateDatabase, Login, Replication, BypassRowSecurity }
    struct Membership { grantor: ObjectId, is_admin: bool }
    struct Rights {
        owner: ObjectId, grants: Option<Vec<Grant>>, columns: BTreeMap<i16, Vec<Grant>>,
        defaults: Vec<DefaultGrants>,
        #[serde(default, skip_serializing_if = "is_default")] row_security: RowSecurity
    }
    struct Grant { grantee: ObjectId, grantor: ObjectId, held: Privileges, grantable: Privileges }
    struct DefaultGrants { id: ObjectId, creator: ObjectId, class: Class, grants: Vec<Grant> }
    enum Class { Relation, Sequence, Schema, Database, Type, Function, Cluster, Credential, Stage }
    struct Cluster { workers: Option<u16>, remote: Option<Remote> }
    struct Remote { addresses: Vec<String>, secret: ObjectId, timeout: u64 }
}

// Tables and sequences.
forms! {
    struct Durable { shard: ShardId, retain_history: u64 }
    struct Table {
        collection: CollectionId, durable: Durable, columns: Vec<Column>,
        defaults: Vec<Option<ColumnDefault>>, key: TableKey, options: TableOptions,
        layout: Option<Layout>, origin: Option<Box<Origin>>,
        partitioning: Option<Box<Partitioning>>, partition: Option<Box<Partition>>
    }
    struct ColumnDefault { id: ObjectId, sql: String, value: Scalar, kind: DefaultKind }
    enum DefaultKind { Plain, Identity { always: bool, sequence: ObjectId }, Generated }
    enum TableKey { Primary { columns: Vec<usize> }, RowId }
    struct TableOptions {
        storage: Vec<String>, unlogged: bool, on_commit: OnCommit, suspended_keys: Vec<ObjectId>
    }
    enum OnCommit { PreserveRows, DeleteRows, Drop }
    struct Layout {
        slots: Vec<Slot>, places: usize, last_number: i16, generation: u64, has_leftovers: bool,
        former: Vec<FormerVersion>
    }
    struct Slot { number: i16, place: usize, missing: Option<Row> }
    struct FormerVersion { collection: CollectionId, columns: Vec<Column>, slots: Vec<Slot> }
    struct Partitioning { strategy: Strategy, key: Vec<Scalar>, time_zone: Option<String> }
    enum Strategy { Range, List, Hash }
    struct Partition { parent: ObjectId, bound: Bound }
    enum Bound {
        Default, List(values: Vec<Scalar>), Range { from: Vec<Limit>, to: Vec<Limit> },
        Hash { modulus: u32, remainder: u32 }
    }
    enum Limit { Min, Value(it: Scalar), Max }
    struct Sequence {
        collection: CollectionId, #[serde(rename = "type")] ty: Type, start: i64, increment: i64,
        min: i64, max: i64, cache: i64, cycle: bool, owner: Option<OwningColumn>, counter: Counter
    }
    struct OwningColumn { table: ObjectId, column: usize }
    struct Counter { id: u64, first: i64; lifetime }
}

// Views, indexes and constraints.
forms! {
    struct View { collection: CollectionId, columns: Vec<Column>, definition: Definition,
        #[serde(default, skip_serializing_if = "is_default")] options: ViewOptions
    }
    #[derive(Default, PartialEq)]
    struct ViewOptions { check: Option<CheckOption>, is_barrier: Option<bool>, is_invoker: Option<bool> }
    #[derive(PartialEq)]
    enum CheckOption { Local, Cascaded }
    struct Definition {
        sql: String, relations: BTreeMap<String, NamedRelation>, columns_read: Vec<(ObjectId, i16)>,
        types: BTreeMap<String, ObjectId>, time_zone: String,
        #[serde(default, skip_serializing_if = "is_default")]
        ctype: Ctype,
        #[serde(default, skip_serializing_if = "Option::is_none")] collation: Option<Collation>; bound
    }
    struct NamedRelation { object: ObjectId, columns: Vec<(String, i16)> }
    struct MaterializedView {
        view: View, durable: Durable, cluster: ClusterId, plan: Box<PinnedPlan>, group: Vec<ObjectId>,
        history: PlanHistory, replaces: Option<ObjectId>, former: Vec<FormerVersion>
    }
    struct PlanHistory { revision: u64, warning: Option<String>, results_version: u8 }
    struct Index {
        on: CollectionId, key: Vec<Scalar>, cluster: ClusterId, plan: Box<PinnedPlan>,
        form: IndexForm, nulls_distinct: Option<bool>, history: PlanHistory
    }
    struct IndexForm {
        method: Option<String>, parts: Vec<PartForm>, include: Vec<usize>, predicate: Option<Scalar>,
        options: Vec<String>
    }
    struct PartForm {
        operator_class: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")] excludes: Option<String>,
        descending: bool, nulls_first: bool }
    struct UniqueKey {
        on: CollectionId, key: Vec<Scalar>, columns: Vec<Column>, time_zone: String,
        durable: Option<Durable>, entry_key: usize, constraint: Option<KeyConstraint>,
        nulls_distinct: bool, form: IndexForm
    }
    struct KeyConstraint { id: ObjectId, is_primary: bool, timing: Timing }
    enum Timing { NotDeferrable, InitiallyImmediate, InitiallyDeferred }
    struct Check { condition: Scalar, is_valid: bool }
    struct ForeignKey {
        columns: Vec<usize>, referenced_table: ObjectId, referenced_columns: Vec<usize>,
        referenced_key: ObjectId, key: Vec<Scalar>, durable: Durable, entry_arity: usize,
        match_full: bool, on_update: Action, on_delete: Action, set_on_delete: Vec<usize>,
        timing: Timing, is_valid: bool
    }
    enum Action { NoAction, Restrict, Cascade, SetNull, SetDefault }
}

// Domains, routines and rules.
forms! {
    struct Domain { base: Column, is_not_null: bool, default: Option<ColumnDefault>, checks: Vec<DomainCheck> }
    struct DomainCheck { id: ObjectId, name: String, condition: Scalar, is_valid: bool, comment: Option<String> }
    struct Routine {
        parameters: Vec<RoutineParameter>, returns: Option<RoutineType>, returns_set: bool, body: RoutineBody,
        traits: RoutineTraits, search_path: Vec<String>
    }
    struct RoutineParameter { name: String, mode: Mode, ty: RoutineType, default: Option<String> }
    enum Mode { In, Out, InOut, Variadic, Table }
    enum RoutineType { Value(it: Column), Pseudo(name: String) }
    enum RoutineBody { Sql(text: String), StandardSql(text: String), Plpgsql(text: String), Aggregate(it: Box<UserAggregate>) }
    struct UserAggregate {
        step: (String, Option<ObjectId>), finish: Option<(String, Option<ObjectId>)>, state: RoutineType,
        initial: Option<String>
    }
    struct RoutineTraits {
        volatility: Volatility, is_strict: bool, is_security_definer: bool, is_leakproof: bool, parallel: String,
        cost: Option<f64>, rows: Option<f64>, settings: Vec<(String, String)>
    }
    struct Trigger {
        function: ObjectId, arguments: Vec<String>, moment: Moment, events: Vec<Event>, columns: Vec<i16>,
        is_for_rows: bool, condition: Option<Definition>, old_table: Option<String>, new_table: Option<String>,
        timing: Option<Timing>, firing: Firing
    }
    enum Moment { Before, After, InsteadOf }
    enum Event { Insert, Delete, Update, Truncate }
    enum Firing { Origin, Replica, Always, Disabled }
    #[derive(Default, PartialEq)]
    struct RowSecurity { is_enabled: bool, is_forced: bool }
    struct Policy {
        command: PolicyCommand, is_permissive: bool, roles: Vec<ObjectId>, using: Option<Definition>,
        check: Option<Definition>
    }
    enum PolicyCommand { All, Select, Insert, Update, Delete }
}

// Other systems.
forms! {
    struct Connection { system: System, options: BTreeMap<String, ConnectionOption> }
    enum System { Postgres, Kafka, SchemaRegistry, Aws }
    enum ConnectionOption { Text(text: String), Secret(id: ObjectId) }
    struct Stage { url: String, connection: Option<ObjectId> }
    enum Origin {
        Source(upstream: Upstream), Export { source: ObjectId, export: Export, is_subsource: bool },
        OldSource { upstream: Upstream, progress: ObjectId, export: Option<Export> },
        Progress { source: ObjectId }
    }
    enum Upstream {
        Postgres { connection: ObjectId, publication: String, slot: String, enums: Vec<MirroredEnum> },
        Kafka { connection: ObjectId, topic: String, start: TopicStart }, Generator(it: Generator)
    }
    enum TopicStart { Offsets(offsets: Vec<i64>), Timestamp(millis: i64) }
    struct Generator { load: Load, tick: Option<u64>, up_to: Option<u64> }
    enum Load {
        Counter { max_cardinality: Option<u64> }, Tpch { scale_factor: f64 },
        Nexmark { events_per_tick: u64, first_time: u64 }
    }
    enum Export { Replica(it: Replica), Topic(layout: Box<TopicLayout>), Generated(table: String) }
    struct Replica {
        oid: u32, schema: String, name: String, is_partitioned: bool, columns: Vec<UpstreamColumn>,
        last_number: i16
    }
    struct UpstreamColumn { name: String, number: i16, type_oid: u32, modifier: i32 }
    struct MirroredEnum { id: ObjectId, oid: u32, labels: Vec<u32> }
    struct TopicLayout {
        key: Option<Encoding>, value: Encoding, envelope: Envelope, fields: Vec<Field>,
        retain_rows: Option<u64>, knows_connect: bool
    }
    struct Encoding { format: Format, columns: Vec<Column> }
    enum Format {
        Text, Bytes, Json { by_member: bool }, Csv { delimiter: u8 },
        Avro { registry: ObjectId, schema: SchemaText },
        Protobuf { registry: ObjectId, schema: SchemaText, message: String }
    }
    struct SchemaText { text: String, references: Vec<(String, String)> }
    enum Envelope { None, Upsert, Debezium }
    enum Field {
        Key(index: usize), Value(index: usize), Partition, Offset, Timestamp, Headers,
        Header { name: String, is_bytes: bool }
    }
    struct Sink {
        from: CollectionId, plan: Box<PinnedPlan>, connection: ObjectId, topic: String,
        value: Encoding, key: Vec<usize>, envelope: Envelope, headers: Option<usize>,
        ignores_deletes: bool, start: SinkStart
    }
    enum SinkStart { Snapshot, AtCommit, After(time: u64) }
}
