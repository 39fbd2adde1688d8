//! What a bound `INSERT`, `UPDATE` or `DELETE` asks the session to do.

use std::sync::Arc;

use freshet_catalog::{Event, Object};
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Error, ObjectId};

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
    /// One for each action of a `MERGE`, and else one. The server's own writes have none.
    pub actions: Vec<WriteAction>,
    /// `WHERE CURRENT OF`.
    pub follows_cursor: bool,
}

/// What becomes of a row.
#[derive(Clone, Debug)]
pub struct WriteAction {
    pub event: Event,
    /// The columns that an update sets.
    pub assigned: Vec<usize>,
    /// Over the visible columns of the old row.
    pub old_checks: Vec<RowCheck>,
    pub new_checks: Vec<RowCheck>,
}

/// That of a policy, or of a view's `CHECK OPTION`.
#[derive(Clone, Debug)]
pub struct RowCheck {
    pub holds: PerRow,
    pub error: Error,
}

impl WriteAction {
    pub fn unchecked(event: Event) -> WriteAction {
        WriteAction { event, assigned: Vec::new(), old_checks: Vec::new(), new_checks: Vec::new() }
    }

    fn checks_mut(&mut self) -> impl Iterator<Item = &mut PerRow> {
        self.old_checks.iter_mut().chain(&mut self.new_checks).map(|it| &mut it.holds)
    }

    pub fn checks(&self) -> impl Iterator<Item = &RowCheck> {
        self.old_checks.iter().chain(&self.new_checks)
    }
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
    /// As for an update, and then the number of the action. What that does not need is NULL.
    Merge,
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
    pub action: WriteAction,
}

impl Write {
    pub fn new(table: Arc<Object>, kind: WriteKind, source: Relation) -> Write {
        let (with, on_conflict, returning, actions, follows_cursor) = Default::default();
        Write { with, table, kind, source, on_conflict, returning, actions, follows_cursor }
    }

    /// Those of its own and that of `ON CONFLICT`.
    pub fn all_actions(&self) -> impl Iterator<Item = &WriteAction> {
        self.actions
            .iter()
            .chain(self.on_conflict.iter().flat_map(|it| &it.update).map(|it| &it.action))
    }

    pub fn per_row(&self) -> impl Iterator<Item = &PerRow> {
        let updates = self.on_conflict.iter().flat_map(|on_conflict| &on_conflict.update);
        let updates = updates.flat_map(|it| it.condition.iter().chain([&it.values]));
        updates
            .chain(&self.returning)
            .chain(self.all_actions().flat_map(WriteAction::checks).map(|it| &it.holds))
    }

    /// Its source, and then the subqueries that run for each row.
    pub fn plans(&self) -> impl Iterator<Item = &Relation> {
        let queries = self.per_row().filter_map(|per_row| match per_row {
            PerRow::Query(query) => Some(query),
            PerRow::Values(_) => None,
        });
        std::iter::once(&self.source).chain(queries)
    }

    pub fn per_row_mut(&mut self) -> impl Iterator<Item = &mut PerRow> {
        let updates = self.on_conflict.iter_mut().flat_map(|on_conflict| &mut on_conflict.update);
        let updates = updates.flat_map(|it| {
            it.condition.iter_mut().chain([&mut it.values]).chain(it.action.checks_mut())
        });
        updates
            .chain(&mut self.returning)
            .chain(self.actions.iter_mut().flat_map(WriteAction::checks_mut))
    }
}
