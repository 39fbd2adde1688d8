//! What a bound `INSERT`, `UPDATE` or `DELETE` asks the session to do.

use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, ObjectId};

/// Stands for the one row that a [`PerRow::Query`] is about. The ids just below it stand for the
/// rows of [`Step`]s.
pub const ROW: CollectionId = CollectionId(u64::MAX);

#[derive(Clone, Debug)]
pub struct Write {
    /// Each after those that it reads. All plans read the tables as the statement found them.
    pub with: Vec<(CollectionId, Step)>,
    pub table: Arc<Object>,
    pub kind: WriteKind,
    /// Its rows are as `kind` says, followed by the columns of other tables that `returning` needs.
    pub source: Relation,
    pub on_conflict: Option<Box<OnConflict>>,
    /// Over the visible columns of the new row, or of the old one for `DELETE`, and then those others.
    pub returning: Option<PerRow>,
}

/// What the rows of [`Write::source`] are. Casts and defaults are applied; generated columns and
/// constraints are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    /// The visible columns of the new row.
    Insert,
    /// All columns of the old row, a row id included, then the visible columns of the new row.
    Update,
    /// All columns of the old row.
    Delete,
}

/// An item of `WITH` that must run exactly once.
#[derive(Clone, Debug)]
pub enum Step {
    Query(Relation),
    Write(Box<Write>),
}

/// Makes one row out of another.
#[derive(Clone, Debug)]
pub enum PerRow {
    Values(Vec<Scalar>),
    /// For expressions with subqueries.
    Query(Relation),
}

#[derive(Clone, Debug)]
pub struct OnConflict {
    /// The unique keys under which a conflict is no error.
    pub arbiters: Vec<ObjectId>,
    /// Without one, the keys that only a row's partition has count too.
    pub has_target: bool,
    /// `None` is `DO NOTHING`.
    pub update: Option<ConflictUpdate>,
}

/// Over the visible columns of the existing row, and then those of the proposed one.
#[derive(Clone, Debug)]
pub struct ConflictUpdate {
    pub condition: Option<PerRow>,
    pub values: PerRow,
}

impl Write {
    pub fn new(table: Arc<Object>, kind: WriteKind, source: Relation) -> Write {
        Write { with: Vec::new(), table, kind, source, on_conflict: None, returning: None }
    }

    /// Its source, and then the subqueries that run for each row.
    pub fn plans(&self) -> impl Iterator<Item = &Relation> {
        let updates = self.on_conflict.iter().flat_map(|on_conflict| &on_conflict.update);
        let updates = updates.flat_map(|it| it.condition.iter().chain([&it.values]));
        let queries = updates.chain(&self.returning).filter_map(|per_row| match per_row {
            PerRow::Query(query) => Some(query),
            PerRow::Values(_) => None,
        });
        std::iter::once(&self.source).chain(queries)
    }

    pub fn per_row_mut(&mut self) -> impl Iterator<Item = &mut PerRow> {
        let updates = self.on_conflict.iter_mut().flat_map(|on_conflict| &mut on_conflict.update);
        let updates = updates.flat_map(|it| it.condition.iter_mut().chain([&mut it.values]));
        updates.chain(&mut self.returning)
    }
}
