//! The one way that rows are written: by statements, `COPY`, loads and sources.
//!
//! Take `INSERT INTO orders VALUES (7, 'ann')`, where the name is unique and references `users`.
//!
//! 1. The transaction lends its [`WriteSet`] and [`ReadSet`] to a [`Workspace`].
//! 2. A `TableWriter` computes generated columns and tries `NOT NULL` and `CHECK`. For a partitioned
//!    table, its `PartitionTree` finds the leaf.
//! 3. An `IndexedWriter` puts the row under key 7, and the entry `('ann', 7)` into the unique key's shard.
//! 4. Each shard has a [`KeyedWriter`]. It locks the key, finds it free among the newest rows, and
//!    keeps the row in an [`Overlay`], which only this transaction sees.
//! 5. The row of `'ann'` is locked against removal. If `users` lacks it, that goes into the
//!    [`StatementChecks`], which are settled when the statement ends, or are deferred.
//! 6. At the commit each overlay becomes a `TableWrite`. The [`locks`] have kept those true, so only
//!    what queries have read, a [`TableRead`] for each shard, is checked against other commits.
//!
//! A source has no transaction and no constraints to check. Its [`Intake`] starts at step 3.

mod by_row;
mod checks;
mod entries;
mod establish;
mod exclusion;
pub mod index;
mod indexed;
mod intake;
mod keyed;
pub mod ledger;
pub mod locks;
mod morsels;
mod overlay;
mod own_changes;
mod partitions;
mod reads;
mod reference;
mod rewrite;
mod row_lock;
mod scan;
mod staging;
mod statement;
mod template;
mod unfiled;
mod upsert;
mod violation;
mod workspace;
mod write_set;
mod writer;

pub use by_row::{Cascade, Version};
pub use checks::StatementChecks;
pub use indexed::IndexedShard;
pub use intake::{Committer, Intake, newest_rows};
pub use keyed::KeyedWriter;
pub use overlay::Overlay;
pub use partitions::{has_own_copies, leaves_of, leaves_passing, memberships, needs_time_zone};
pub use reads::{Checker, ReadRanges, ReadSet, Selections, TableRead, conflict};
pub use scan::{TableScan, Tables};
pub use statement::{Change, Inserter, Recheck, RowAction, Written};
pub use upsert::{Conflict, Upsert, leaves_partition};
pub use workspace::{Server, Snapshot, StatementContext, Workspace};
pub use write_set::{WriteSet, WriteSetUndo};
