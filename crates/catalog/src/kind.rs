//! The kinds of object, and what sets each apart.
//!
//! The row for `Stage` is all that `DROP STAGE`, `SHOW STAGES`, `ALTER STAGE … RENAME`, `GRANT … ON
//! STAGE` and `COMMENT ON STAGE` know of stages: the words, where names are unique, and which
//! privileges there are.

use std::sync::Arc;

use freshet_repr::{Error, ObjectId, UserType, error};

use crate::domain::Domain;
use crate::policy::Policy;
use crate::routine::Routine;
use crate::source::{Origin, Sink};
use crate::stage::Stage;
use crate::trigger::Trigger;
use crate::{
    Check, Cluster, Connection, Database, Durable, ForeignKey, Index, MaterializedView, Privileges,
    Role, Sealed, Sequence, SystemRelation, Table, UniqueKey, View,
};

struct Facts {
    word: &'static str,
    plural: &'static str,
    /// From the object's parent.
    namespace: fn(ObjectId) -> Namespace,
    class: Option<Class>,
}

macro_rules! kinds {
    ($($kind:ident: $word:literal, $plural:literal, $namespace:expr, $class:expr;)*) => {
        /// What a statement can name after `CREATE`, `ALTER` or `DROP`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ObjectKind { $($kind),* }

        impl ObjectKind {
            pub const ALL: &[ObjectKind] = &[$(ObjectKind::$kind),*];
        }

        const FACTS: &[Facts] =
            &[$(Facts { word: $word, plural: $plural, namespace: $namespace, class: $class }),*];
    };
}

kinds! {
    Database: "database", "databases", |_| Namespace::Database, Some(Class::Database);
    Role: "role", "roles", |_| Namespace::Role, None;
    Cluster: "cluster", "clusters", |_| Namespace::Cluster, Some(Class::Cluster);
    Schema: "schema", "schemas", Namespace::Schema, Some(Class::Schema);
    Table: "table", "tables", Namespace::Relation, Some(Class::Relation);
    View: "view", "views", Namespace::Relation, Some(Class::Relation);
    MaterializedView:
        "materialized view", "materialized views", Namespace::Relation, Some(Class::Relation);
    Source: "source", "sources", Namespace::Relation, Some(Class::Relation);
    Index: "index", "indexes", Namespace::Relation, None;
    Sequence: "sequence", "sequences", Namespace::Relation, Some(Class::Sequence);
    Type: "type", "types", Namespace::Type, Some(Class::Type);
    Secret: "secret", "secrets", Namespace::Secret, Some(Class::Credential);
    Connection: "connection", "connections", Namespace::Connection, Some(Class::Credential);
    Sink: "sink", "sinks", Namespace::Sink, None;
    Stage: "stage", "stages", Namespace::Stage, Some(Class::Stage);
    Extension: "extension", "extensions", Namespace::Extension, None;
    Publication: "publication", "publications", Namespace::Publication, None;
    Domain: "domain", "domains", Namespace::Type, Some(Class::Type);
    Function: "function", "functions", Namespace::Routine, Some(Class::Function);
    Procedure: "procedure", "procedures", Namespace::Routine, Some(Class::Function);
    Aggregate: "aggregate", "aggregates", Namespace::Routine, Some(Class::Function);
    Routine: "routine", "routines", Namespace::Routine, Some(Class::Function);
    Collation: "collation", "collations", Namespace::Collation, None;
    Statistics: "statistics", "statistics objects", Namespace::Statistics, None;
    Trigger: "trigger", "triggers", Namespace::Trigger, None;
    Policy: "policy", "policies", Namespace::Policy, None;
}

impl ObjectKind {
    pub fn word(self) -> &'static str {
        FACTS[self as usize].word
    }

    pub fn plural(self) -> &'static str {
        FACTS[self as usize].plural
    }

    /// From the parent of an object, if it has one, to where its name is unique.
    pub fn namespace(self) -> fn(ObjectId) -> Namespace {
        FACTS[self as usize].namespace
    }

    pub fn is_in_schema(self) -> bool {
        !matches!(
            self,
            ObjectKind::Database
                | ObjectKind::Role
                | ObjectKind::Cluster
                | ObjectKind::Schema
                | ObjectKind::Extension
                | ObjectKind::Publication
                | ObjectKind::Trigger
                | ObjectKind::Policy
        )
    }

    pub fn is_routine(self) -> bool {
        matches!(self.namespace()(ObjectId(0)), Namespace::Routine(_))
    }

    /// Whether a statement names it together with a relation.
    pub fn is_rule(self) -> bool {
        matches!(self, ObjectKind::Trigger | ObjectKind::Policy)
    }

    /// Whether a statement about this kind may name an object of the other.
    pub fn covers(self, other: ObjectKind) -> bool {
        self == other
            || (self == ObjectKind::Routine && other.is_routine())
            || (self, other) == (ObjectKind::Type, ObjectKind::Domain)
    }

    pub fn is_relation(self) -> bool {
        matches!(self.namespace()(ObjectId(0)), Namespace::Relation(_))
    }
}

#[derive(Clone, Debug)]
pub enum Item {
    Database(Database),
    Role(Role),
    Schema,
    Cluster(Cluster),
    Secret(Sealed),
    Connection(Connection),
    Sink(Sink),
    Stage(Stage),
    Collation(crate::Collation),
    Statistics(crate::ExtendedStatistics),
    /// Its name says which. Its parent is a database.
    Extension,
    Publication(crate::Publication),
    /// The one shard in which sources, sinks and loads keep their notes. Nobody can name it.
    Ledger(Durable),
    /// What `ALTER SYSTEM SET` gives each session.
    Configuration(std::collections::BTreeMap<String, String>),
    Table(Table),
    View(View),
    MaterializedView(MaterializedView),
    Index(Index),
    UniqueKey(UniqueKey),
    Check(Check),
    ForeignKey(ForeignKey),
    Sequence(Sequence),
    Type(Arc<UserType>),
    Domain(Box<Domain>),
    Routine(Box<Routine>),
    /// This and the next three are *rules*. Their parent is a relation.
    Trigger(Box<Trigger>),
    Policy(Box<Policy>),
    PublicationMember(Box<crate::PublicationMember>),
    Webhook(Box<crate::Webhook>),
    System(SystemRelation),
}

impl Item {
    /// `None` for what has no `CREATE` of its own.
    pub fn object_kind(&self) -> Option<ObjectKind> {
        Some(match self {
            Item::Database(_) => ObjectKind::Database,
            Item::Role(_) => ObjectKind::Role,
            Item::Schema => ObjectKind::Schema,
            Item::Cluster(_) => ObjectKind::Cluster,
            Item::Secret(_) => ObjectKind::Secret,
            Item::Connection(_) => ObjectKind::Connection,
            Item::Sink(_) => ObjectKind::Sink,
            Item::Stage(_) => ObjectKind::Stage,
            Item::Collation(_) => ObjectKind::Collation,
            Item::Statistics(_) => ObjectKind::Statistics,
            Item::Extension => ObjectKind::Extension,
            Item::Table(_) if self.origin().is_some_and(|it| it.kind() != "table") => {
                ObjectKind::Source
            }
            Item::Table(_) => ObjectKind::Table,
            Item::View(_) | Item::System(_) => ObjectKind::View,
            Item::MaterializedView(_) => ObjectKind::MaterializedView,
            Item::Index(_) | Item::UniqueKey(_) => ObjectKind::Index,
            Item::Sequence(_) => ObjectKind::Sequence,
            Item::Type(_) => ObjectKind::Type,
            Item::Domain(_) => ObjectKind::Domain,
            Item::Routine(routine) => routine.object_kind(),
            Item::Trigger(_) => ObjectKind::Trigger,
            Item::Policy(_) => ObjectKind::Policy,
            Item::Publication(_) => ObjectKind::Publication,
            Item::Check(_)
            | Item::ForeignKey(_)
            | Item::Ledger(_)
            | Item::Configuration(_)
            | Item::PublicationMember(_)
            | Item::Webhook(_) => {
                return None;
            }
        })
    }

    /// The word for it in messages and in `freshet_catalog.objects`.
    pub fn kind(&self) -> &'static str {
        let other = match self {
            Item::Ledger(_) => "ledger",
            Item::Configuration(_) => "configuration",
            Item::PublicationMember(_) => "publication member",
            Item::Webhook(_) => "webhook",
            _ => "constraint",
        };
        self.origin()
            .map(Origin::kind)
            .or(self.object_kind().map(ObjectKind::word))
            .unwrap_or(other)
    }

    pub(crate) fn namespace(&self, parent: ObjectId) -> Namespace {
        match self.object_kind() {
            Some(kind) => kind.namespace()(parent),
            None if matches!(self, Item::Ledger(_) | Item::Configuration(_)) => Namespace::Hidden,
            None if let Item::PublicationMember(it) = self => {
                Namespace::Member(it.publication, parent)
            }
            None if let Item::Webhook(_) = self => Namespace::Webhook(parent),
            None => Namespace::Constraint(parent),
        }
    }

    pub fn is_rule(&self) -> bool {
        matches!(
            self,
            Item::Trigger(_) | Item::Policy(_) | Item::PublicationMember(_) | Item::Webhook(_)
        )
    }

    /// `None` for what has no privileges.
    pub fn class(&self) -> Option<Class> {
        FACTS[self.object_kind()? as usize].class
    }
}

/// The sets within which names are unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Namespace {
    Database,
    Role,
    Cluster,
    /// Within a database.
    Schema(ObjectId),
    /// Relations and indexes within a schema.
    Relation(ObjectId),
    /// Within a schema.
    Type(ObjectId),
    Secret(ObjectId),
    Connection(ObjectId),
    Sink(ObjectId),
    Stage(ObjectId),
    Collation(ObjectId),
    Statistics(ObjectId),
    Routine(ObjectId),
    /// This and the next within a relation.
    Trigger(ObjectId),
    Policy(ObjectId),
    /// This and the next within a database.
    Extension(ObjectId),
    Publication(ObjectId),
    /// A table has one at most.
    Webhook(ObjectId),
    /// A publication and a relation, which it has once.
    Member(ObjectId, ObjectId),
    Hidden,
    /// The checks and foreign keys of a table.
    Constraint(ObjectId),
}

impl Namespace {
    /// The error for a second object of this name.
    pub fn taken(self, name: &str) -> Error {
        let word = match self {
            Namespace::Database => {
                return error!(DUPLICATE_DATABASE, "database \"{name}\" already exists");
            }
            Namespace::Schema(_) => {
                return error!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists");
            }
            Namespace::Relation(_) | Namespace::Hidden => {
                return error!(DUPLICATE_TABLE, "relation \"{name}\" already exists");
            }
            Namespace::Routine(_) => {
                let name = name.split('\0').next().unwrap_or(name);
                return error!(
                    DUPLICATE_FUNCTION,
                    "function \"{name}\" already exists with same argument types"
                );
            }
            Namespace::Trigger(_) => "trigger",
            Namespace::Policy(_) => "policy",
            Namespace::Constraint(_) => "constraint",
            Namespace::Role => "role",
            Namespace::Cluster => "cluster",
            Namespace::Type(_) => "type",
            Namespace::Secret(_) => "secret",
            Namespace::Connection(_) => "connection",
            Namespace::Sink(_) => "sink",
            Namespace::Stage(_) => "stage",
            Namespace::Collation(_) => "collation",
            Namespace::Statistics(_) => "statistics object",
            Namespace::Extension(_) => "extension",
            Namespace::Webhook(_) => "webhook",
            Namespace::Publication(_) | Namespace::Member(..) => "publication",
        };
        error!(DUPLICATE_OBJECT, "{word} \"{name}\" already exists")
    }
}

/// Objects of one class have the same privileges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Relation,
    Sequence,
    Schema,
    Database,
    Type,
    Function,
    Cluster,
    /// Secrets and connections.
    Credential,
    Stage,
}

impl Class {
    /// As in `pg_default_acl`.
    pub fn letter(self) -> &'static str {
        match self {
            Class::Sequence => "S",
            Class::Schema => "n",
            Class::Type => "T",
            Class::Function => "f",
            Class::Relation
            | Class::Database
            | Class::Cluster
            | Class::Credential
            | Class::Stage => "r",
        }
    }

    pub fn privileges(self) -> Privileges {
        Privileges::of(match self {
            Class::Relation => "arwdDxt",
            Class::Sequence => "rwU",
            Class::Schema | Class::Cluster => "UC",
            Class::Database => "CTc",
            Class::Type | Class::Credential => "U",
            Class::Function => "X",
            Class::Stage => "ard",
        })
    }
}
