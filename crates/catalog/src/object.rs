//! What the catalog holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{ClusterId, CollectionId, Column, ObjectId, ShardId, Type};

use crate::partition::{Partition, Partitioning};
use crate::source::{Origin, Sink};
use crate::{FormerVersion, IndexForm, Item, Layout, Namespace, Rights, Sequence, UniqueKey};

pub const TEMPORARY_SCHEMA_PREFIX: &str = "pg_temp_";

pub fn temporary_schema_name(process_id: i32) -> String {
    format!("{TEMPORARY_SCHEMA_PREFIX}{process_id}")
}

#[derive(Clone, Debug)]
pub struct Object {
    pub id: ObjectId,
    /// The schema of a relation or type; the database of a schema; the table of a check or
    /// foreign key.
    pub parent: Option<ObjectId>,
    pub name: String,
    /// The statement that created it, as the user wrote it. Empty once an `ALTER` outdates that.
    pub create_sql: String,
    /// What the definition names. The parent is a dependency too, but is not listed.
    pub depends_on: BTreeSet<ObjectId>,
    pub comments: Comments,
    pub rights: Rights,
    pub item: Item,
    /// Since when a source or sink is paused, as a `timestamptz`.
    pub paused_at: Option<i64>,
    /// Of a table or materialized view.
    pub identity: crate::ReplicaIdentity,
}

#[derive(Clone, Debug, Default)]
pub struct Comments {
    pub own: Option<String>,
    /// By column number.
    pub columns: BTreeMap<i16, String>,
    /// On the constraint of a [`UniqueKey`], whose own comment is that of the index.
    pub constraint: Option<String>,
}

/// The part of an object that storage keeps. A plain view has none.
#[derive(Clone, Copy, Debug)]
pub struct Durable {
    pub shard: ShardId,
    /// `RETAIN HISTORY`, in microseconds.
    pub retain_history: u64,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub collection: CollectionId,
    pub durable: Durable,
    pub columns: Vec<Column>,
    /// By column.
    pub defaults: Vec<Option<ColumnDefault>>,
    pub key: TableKey,
    pub options: TableOptions,
    /// `None` while the stored rows are just those of the collection.
    pub layout: Option<Layout>,
    /// Set if a source writes it.
    pub origin: Option<Box<Origin>>,
    /// With either of these, it is stored by a row id.
    pub partitioning: Option<Box<Partitioning>>,
    pub partition: Option<Box<Partition>>,
}

#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    /// `WITH (...)`, each as `name=value`. These and `unlogged` are only remembered.
    pub storage: Vec<String>,
    pub unlogged: bool,
    /// Of a temporary table.
    pub on_commit: OnCommit,
    /// The foreign keys that ignore its changes, since `DISABLE TRIGGER ALL`.
    pub suspended_keys: BTreeSet<ObjectId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnCommit {
    #[default]
    PreserveRows,
    DeleteRows,
    Drop,
}

#[derive(Clone, Debug)]
pub enum TableKey {
    /// The constraint is the table's [`UniqueKey`] that has no shard.
    Primary { columns: Vec<usize> },
    /// The collection has a hidden `int8` column after the table's own, which the server fills.
    RowId,
}

#[derive(Clone, Debug)]
pub struct ColumnDefault {
    /// Its OID.
    pub id: ObjectId,
    pub sql: String,
    /// Already cast to the column's type.
    pub value: Scalar,
    pub kind: DefaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultKind {
    Plain,
    /// The value is the next one of the sequence, which the column owns.
    Identity {
        always: bool,
        sequence: ObjectId,
    },
    /// `GENERATED ALWAYS AS (...) STORED`. The value reads the other columns of the row.
    Generated,
}

#[derive(Clone, Debug)]
pub struct View {
    pub collection: CollectionId,
    pub columns: Vec<Column>,
    pub definition: Definition,
    pub options: ViewOptions,
}

/// Those of a plain view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ViewOptions {
    pub check: Option<CheckOption>,
    /// `None` where the option is not given.
    pub is_barrier: Option<bool>,
    /// Whether it reads with the privileges and policies of the current user, and not of its owner.
    pub is_invoker: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckOption {
    Local,
    Cascaded,
}

impl CheckOption {
    pub fn word(self) -> &'static str {
        if self == CheckOption::Local { "local" } else { "cascaded" }
    }
}

impl ViewOptions {
    /// Each as `name=value`.
    pub fn listed(self) -> Vec<String> {
        let flags = [("security_barrier", self.is_barrier), ("security_invoker", self.is_invoker)];
        let flags =
            flags.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        flags.chain(self.check.map(|it| format!("check_option={}", it.word()))).collect()
    }
}

#[derive(Clone, Debug)]
pub struct MaterializedView {
    pub view: View,
    pub durable: Durable,
    pub cluster: ClusterId,
    pub plan: Arc<PinnedPlan>,
    /// For mutually recursive views, all that share the plan and its dataflow, in the order of the
    /// plan's parts.
    pub group: Vec<ObjectId>,
    pub history: PlanHistory,
    /// The view whose place it is meant to take.
    pub replaces: Option<ObjectId>,
    /// The versions with fewer columns that pinned plans read.
    pub former: Vec<FormerVersion>,
}

/// It rises when a plan can give other rows than it did, so that stored views are computed again.
pub const RESULTS_VERSION: u8 = 2;

#[derive(Clone, Debug)]
pub struct PlanHistory {
    /// How often another plan has been pinned.
    pub revision: u64,
    /// Why the server has pinned this one unasked.
    pub warning: Option<String>,
    /// The [`RESULTS_VERSION`] of the rows that it has stored.
    pub results_version: u8,
}

impl Default for PlanHistory {
    fn default() -> PlanHistory {
        PlanHistory { revision: 0, warning: None, results_version: RESULTS_VERSION }
    }
}

#[derive(Clone, Debug)]
pub struct Index {
    pub on: CollectionId,
    pub key: Vec<Scalar>,
    pub cluster: ClusterId,
    /// Yields the rows of `on`.
    pub plan: Arc<PinnedPlan>,
    pub form: IndexForm,
    /// Set for a unique index on a materialized view. That of a table is a [`UniqueKey`].
    pub nulls_distinct: Option<bool>,
    pub history: PlanHistory,
}

/// A relation whose rows the session computes when it is read.
#[derive(Clone, Debug)]
pub struct SystemRelation {
    pub collection: CollectionId,
    pub columns: Vec<Column>,
}

/// A query's text with everything that gave it its meaning, so that it binds alike every time.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub sql: String,
    /// What each relation name meant, by the name as it is written.
    pub relations: BTreeMap<String, NamedRelation>,
    /// The columns that it mentions, each by its relation and its number.
    pub columns_read: BTreeSet<(ObjectId, i16)>,
    /// What the name of each type of a user meant. A function is here under its name and its id.
    pub types: BTreeMap<String, ObjectId>,
    pub time_zone: String,
    /// That of its database.
    pub ctype: freshet_repr::Ctype,
    pub collation: Option<crate::Collation>,
    /// The bound query, kept by the binder. Views inside it are left for it to expand at each use.
    pub bound: OnceLock<Arc<Relation>>,
}

/// A relation as a definition found it.
#[derive(Clone, Debug)]
pub struct NamedRelation {
    pub object: ObjectId,
    /// The name and the number of each column that it had.
    pub columns: Vec<(String, i16)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub Namespace, pub String);

impl Object {
    pub fn builtin(id: ObjectId, parent: Option<ObjectId>, name: &str, item: Item) -> Object {
        let (create_sql, depends_on, comments, rights, paused_at, identity) = Default::default();
        let name = name.to_owned();
        Object {
            id,
            parent,
            name,
            create_sql,
            depends_on,
            comments,
            rights,
            item,
            paused_at,
            identity,
        }
    }

    pub fn full_name(&self) -> Name {
        let namespace = self.item.namespace(self.parent.unwrap_or(self.id));
        Name(
            namespace,
            self.item.routine().map_or_else(|| self.name.clone(), |it| it.unique_name(&self.name)),
        )
    }

    /// Whether it is the schema of one session's temporary objects. Users cannot make such a name.
    pub fn is_temporary_schema(&self) -> bool {
        matches!(self.item, Item::Schema) && self.name.starts_with(TEMPORARY_SCHEMA_PREFIX)
    }

    /// The relations that a check, foreign key, rule or owned sequence is about.
    pub fn attached_to(&self) -> impl Iterator<Item = ObjectId> + use<> {
        let tables = match &self.item {
            Item::Check(_)
            | Item::Trigger(_)
            | Item::Policy(_)
            | Item::PublicationMember(_)
            | Item::Webhook(_) => [self.parent, None],
            Item::ForeignKey(key) => [self.parent, Some(key.referenced_table)],
            Item::Sequence(sequence) => [sequence.owner.map(|owner| owner.table), None],
            Item::Statistics(statistics) => [Some(statistics.table), None],
            _ => [None, None],
        };
        tables.into_iter().flatten()
    }

    /// Everything that must outlive this object.
    pub fn dependencies(&self) -> impl Iterator<Item = ObjectId> + '_ {
        let cluster = self.item.cluster().map(|cluster| ObjectId(cluster.0));
        self.depends_on
            .iter()
            .copied()
            .chain(self.parent)
            .chain(cluster)
            .chain(self.roles_needed())
            .chain(self.item.partition().map(|it| it.parent))
    }
}

impl Item {
    /// The id and the visible columns of anything that a query can read.
    pub fn relation(&self) -> Option<(CollectionId, &[Column])> {
        match self {
            Item::Table(Table { collection, columns, .. })
            | Item::System(SystemRelation { collection, columns }) => Some((*collection, columns)),
            Item::Sequence(sequence) => Some((sequence.collection, Sequence::columns())),
            _ => self.view().map(|view| (view.collection, &*view.columns)),
        }
    }

    /// The visible columns, if it is a relation.
    pub fn columns(&self) -> &[Column] {
        self.relation().map_or(&[], |(_, columns)| columns)
    }

    pub fn table(&self) -> Option<&Table> {
        if let Item::Table(table) = self { Some(table) } else { None }
    }

    /// The columns of the collection, hidden ones included.
    pub fn stored_columns(&self) -> Vec<Column> {
        let mut columns = self.columns().to_vec();
        if let Item::Table(Table { key: TableKey::RowId, .. }) = self {
            columns.push(Column { nullable: false, ..Column::new("row id", Type::Int8) });
        }
        columns
    }

    /// The definition of a plain or materialized view.
    pub fn view(&self) -> Option<&View> {
        match self {
            Item::View(view) | Item::MaterializedView(MaterializedView { view, .. }) => Some(view),
            _ => None,
        }
    }

    pub fn view_mut(&mut self) -> Option<&mut View> {
        match self {
            Item::View(view) | Item::MaterializedView(MaterializedView { view, .. }) => Some(view),
            _ => None,
        }
    }

    /// That of a view, or the conditions of a rule.
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        let all = match self {
            Item::Trigger(trigger) => [trigger.condition.as_ref(), None],
            Item::Policy(policy) => [policy.using.as_ref(), policy.check.as_ref()],
            Item::PublicationMember(member) => [member.filter.as_ref(), None],
            _ => [self.view().map(|it| &it.definition), None],
        };
        all.into_iter().flatten()
    }

    pub fn definitions_mut(&mut self) -> impl Iterator<Item = &mut Definition> {
        let all = match self {
            Item::Trigger(trigger) => [trigger.condition.as_mut(), None],
            Item::Policy(policy) => [policy.using.as_mut(), policy.check.as_mut()],
            Item::PublicationMember(member) => [member.filter.as_mut(), None],
            other => [other.view_mut().map(|it| &mut it.definition), None],
        };
        all.into_iter().flatten()
    }

    /// Whether a definition of it mentions the column with this number.
    pub fn reads_column(&self, own_parent: Option<ObjectId>, column: (ObjectId, i16)) -> bool {
        let listed = match self {
            Item::Trigger(it) => &it.columns[..],
            Item::PublicationMember(it) => &it.columns,
            Item::Webhook(it) => &it.columns,
            _ => &[],
        };
        self.definitions().any(|it| it.columns_read.contains(&column))
            || (own_parent == Some(column.0) && listed.contains(&column.1))
    }

    pub fn plan(&self) -> Option<&Arc<PinnedPlan>> {
        match self {
            Item::MaterializedView(MaterializedView { plan, .. })
            | Item::Index(Index { plan, .. })
            | Item::Sink(Sink { plan, .. }) => Some(plan),
            _ => None,
        }
    }

    pub fn plan_history(&self) -> Option<&PlanHistory> {
        match self {
            Item::MaterializedView(MaterializedView { history, .. })
            | Item::Index(Index { history, .. }) => Some(history),
            _ => None,
        }
    }

    /// Gives a materialized view or index its next plan.
    pub fn pin(&mut self, next: Arc<PinnedPlan>, warning: Option<String>) {
        if let Item::MaterializedView(MaterializedView { plan, history, .. })
        | Item::Index(Index { plan, history, .. }) = self
        {
            let revision = history.revision + 1;
            (*plan, *history) = (next, PlanHistory { revision, warning, ..PlanHistory::default() });
        }
    }

    /// Whether it is a later state of `earlier` that has had another plan pinned since.
    pub fn is_repinned(&self, earlier: &Item) -> bool {
        let revision = |item: &Item| item.plan_history().map(|history| history.revision);
        revision(self) != revision(earlier)
    }

    /// The mutually recursive views among which this is one.
    pub fn group(&self) -> &[ObjectId] {
        match self {
            Item::MaterializedView(view) => &view.group,
            _ => &[],
        }
    }

    pub fn durable(&self) -> Option<Durable> {
        match self {
            Item::Table(table) => Some(table.durable),
            Item::MaterializedView(view) => Some(view.durable),
            Item::Ledger(durable) => Some(*durable),
            Item::UniqueKey(unique) => unique.durable,
            Item::ForeignKey(key) => Some(key.durable),
            _ => None,
        }
    }

    /// The collection that an index or unique key belongs to.
    pub fn indexed(&self) -> Option<CollectionId> {
        match self {
            Item::Index(Index { on, .. }) | Item::UniqueKey(UniqueKey { on, .. }) => Some(*on),
            _ => None,
        }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        match self {
            Item::MaterializedView(view) => Some(view.cluster),
            Item::Index(index) => Some(index.cluster),
            _ => None,
        }
    }
}

impl MaterializedView {
    pub fn new(view: View, durable: Durable, cluster: ClusterId, plan: Arc<PinnedPlan>) -> Self {
        let (group, history, replaces, former) = Default::default();
        MaterializedView { view, durable, cluster, plan, group, history, replaces, former }
    }
}

impl Index {
    /// Whether both have the same arrangement.
    pub fn is_like(&self, other: &Index) -> bool {
        (self.on, &self.key) == (other.on, &other.key)
    }
}

impl Table {
    /// The number of columns of the collection, a hidden row id included.
    pub fn arity(&self) -> usize {
        self.columns.len() + usize::from(matches!(self.key, TableKey::RowId))
    }

    /// The columns of the collection under which rows are stored.
    pub fn key_columns(&self) -> Vec<usize> {
        match &self.key {
            TableKey::Primary { columns } => columns.clone(),
            TableKey::RowId => vec![self.columns.len()],
        }
    }
}
