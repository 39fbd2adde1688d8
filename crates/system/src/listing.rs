//! Where PostgreSQL's catalog lists each kind of object.

use freshet_catalog::{Item, Object};

use crate::DECLARATIONS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Database,
    Role,
    Schema,
    Type,
    Extension,
    Collation,
    Statistics,
    Publication,
    PublicationMember,
    Constraint,
    Routine,
    Trigger,
    Policy,
    /// With its `pg_class.relkind`, but for telling apart what is partitioned.
    Relation(&'static str),
    /// PostgreSQL has nothing of the kind.
    None,
}

impl Listing {
    pub fn of(object: &Object) -> Listing {
        let is_view = || DECLARATIONS.get(&object.id.0).is_some_and(|it| it.is_view);
        match object.item {
            Item::Database(_) => Listing::Database,
            Item::Role(_) => Listing::Role,
            Item::Schema => Listing::Schema,
            Item::Type(_) | Item::Domain(_) => Listing::Type,
            Item::Routine(_) => Listing::Routine,
            Item::Trigger(_) => Listing::Trigger,
            Item::Policy(_) => Listing::Policy,
            Item::Extension => Listing::Extension,
            Item::Collation(_) => Listing::Collation,
            Item::Statistics(_) => Listing::Statistics,
            Item::Publication(_) => Listing::Publication,
            Item::PublicationMember(_) => Listing::PublicationMember,
            Item::Check(_) | Item::ForeignKey(_) => Listing::Constraint,
            Item::System(_) if is_view() => Listing::Relation("v"),
            Item::Table(_) | Item::System(_) => Listing::Relation("r"),
            Item::View(_) => Listing::Relation("v"),
            Item::MaterializedView(_) => Listing::Relation("m"),
            Item::Index(_) | Item::UniqueKey(_) => Listing::Relation("i"),
            Item::Sequence(_) => Listing::Relation("S"),
            // Not named one by one, so that a kind of our own needs nothing here.
            _ => Listing::None,
        }
    }
}
