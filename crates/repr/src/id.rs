//! Identifiers. All are drawn from one sequence, and none is used twice.

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A named thing in the catalog. The number is also its OID.
    ObjectId
}
id! {
    /// What plans refer to: one schema version of a shard, or a view.
    CollectionId
}
id! {
    /// A durable collection of updates.
    ShardId
}
id! {
    /// A set of workers.
    ClusterId
}
