//! Materialized views as a transaction sees them: what is stored, with the effect of its own writes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Item;
use freshet_coordinator::{Collection, MAX_TRIED_UPDATES, Uncommitted};
use freshet_expr::{ClockContext, Scalar};
use freshet_query::Rows;
use freshet_repr::datetime::timestamp_of;
use freshet_repr::{
    Arena, CollectionId, Datum, Diff, Error, Result, Row, RowRef, TimeZone, Update,
};
use freshet_storage::{ReadAt, Shard, Way};

use super::read::{Reader, Wanted};

/// `None` if only the definition can tell.
pub type Effect = Option<Arc<[Update]>>;

/// A view that can be read from its shard.
pub struct StoredView<'a> {
    pub id: CollectionId,
    pub shard: &'a Arc<Shard>,
    pub effect: Arc<[Update]>,
}

impl Reader {
    /// Once it is current. `None` if it does not apply to this transaction.
    pub(super) fn stored_view(
        &self,
        id: CollectionId,
        wanted: Wanted<'_>,
    ) -> Result<Option<StoredView<'_>>> {
        let Some((view, effect)) = self.snapshot.collection(id).zip(self.effect_on(id)?) else {
            return Ok(None);
        };
        self.note_view(id, std::slice::from_ref(view), wanted);
        let is_ready = self.holds.is_some() && view.quiet_upper(self.time) > self.time;
        if !is_ready && !view.wait_until_readable(self.time, &self.session_context.interrupt)? {
            return Ok(None);
        }
        if effect.is_empty() {
            self.check_unique_indexes(id)?;
        }
        Ok(Some(StoredView { id, shard: &view.shard, effect }))
    }

    /// Whether what is maintained of `view` from these `inputs` is not what the transaction sees.
    pub(super) fn has_changed(&self, view: CollectionId, inputs: &[Arc<Collection>]) -> bool {
        let is_changed = |base: &Arc<Shard>| self.private.writes.changes(base.id);
        // After a later replacement, nothing tells which tables it had at the snapshot.
        let is_affected = |input: &Arc<Collection>| {
            let lineage = input.lineage();
            lineage.redefined_at > self.snapshot.time() || lineage.bases.iter().any(is_changed)
        };
        (self.holds.is_none() && self.private.redefined.contains(&view))
            || (!self.private.writes.is_empty() && inputs.iter().any(is_affected))
    }

    /// Of the transaction's writes on a table or materialized view.
    fn effect_on(&self, id: CollectionId) -> Result<Effect> {
        let Some(collection) = self.snapshot.collection(id) else { return Ok(None) };
        if !self.has_changed(id, std::slice::from_ref(collection)) {
            return Ok(Some(Arc::default()));
        } else if let Some(known) = self.effects.borrow().get(&id) {
            return Ok(known.clone());
        }
        let effect =
            freshet_repr::stack::descend(|| self.find_effect(id, collection))?.map(Arc::from);
        self.effects.borrow_mut().insert(id, effect.clone());
        Ok(effect)
    }

    fn find_effect(
        &self,
        id: CollectionId,
        collection: &Arc<Collection>,
    ) -> Result<Option<Vec<Update>>> {
        let Some(object) = self.private.catalog.owner_of(id) else { return Ok(None) };
        let committed = self.snapshot.catalog().owner_of(id).and_then(|it| it.item.relation());
        if self.private.redefined.contains(&id)
            || committed.map(|it| it.0) != object.item.relation().map(|it| it.0)
        {
            return Ok(None);
        }
        let Item::MaterializedView(view) = &object.item else {
            let Some(version) = object.item.versions().into_iter().find(|it| it.collection == id)
            else {
                return Ok(None);
            };
            return self.tables().own_changes(object, &version, MAX_TRIED_UPDATES);
        };
        let mut inputs = BTreeMap::new();
        for input in view.plan.inputs() {
            let Some(effect) = self.effect_on(input)? else { return Ok(None) };
            inputs.insert(input, effect);
        }
        if inputs.values().all(|effect| effect.is_empty()) {
            return Ok((collection.lineage().redefined_at <= self.snapshot.time()).then(Vec::new));
        }
        let writes = &self.private.writes;
        let tables = BTreeSet::from_iter(writes.shards().filter(|shard| writes.changes(*shard)));
        let (changes, interrupt) =
            (Uncommitted { snapshot: self.time, inputs, tables }, &self.session_context.interrupt);
        if !collection.wait_until_readable(self.time, interrupt)? {
            return Ok(None);
        }
        let mut effect = self.coordinator.try_changes(collection, changes, interrupt)?;
        // An earlier version has fewer columns.
        for update in
            effect.iter_mut().flatten().filter(|it| !it.is_error && id != view.view.collection)
        {
            update.row = update.row.as_ref().split_at(collection.shard.arity()).0.to_row();
        }
        Ok(effect)
    }

    /// For a read of some of a view's rows, which fails as a scan would.
    pub(super) fn check_for_errors(
        &self,
        StoredView { id, shard, effect }: &StoredView<'_>,
    ) -> Result<()> {
        let mut own = BTreeMap::<&Row, Diff>::new();
        effect
            .iter()
            .filter(|it| it.is_error)
            .for_each(|it| *own.entry(&it.row).or_default() += it.diff);
        let mut stored =
            shard.may_have_errors().then(|| shard.scan_errors(ReadAt::committed(self.time)));
        while let Some(errors) =
            stored.as_mut().map(|it| it.next_chunk(|_| false)).transpose()?.flatten()
        {
            if let Some(error) =
                errors.iter().find(|it| it.diff + own.remove(&it.row).unwrap_or(0) != 0)
            {
                return Err(self.traced(*id, &error.row));
            }
        }
        own.into_iter()
            .find(|(_, diff)| *diff > 0)
            .map_or(Ok(()), |(error, _)| Err(self.traced(*id, error)))
    }

    /// All its rows, or those that start with `prefix`.
    pub(super) fn view_rows(
        &self,
        view: &StoredView<'_>,
        prefix: Option<RowRef<'_>>,
    ) -> Result<Rows> {
        self.check_for_errors(view)?;
        let (shard, at) = (view.shard, ReadAt::committed(self.time));
        let (way, mut scan) = match prefix {
            Some(prefix) => (Way::Search, shard.scan_view_prefix(at, prefix)),
            None => (Way::Scan, shard.scan(at)),
        };
        let is_wanted = |it: &&Update| {
            !it.is_error && it.row.bytes().starts_with(prefix.unwrap_or_default().bytes())
        };
        let mut own = BTreeMap::<Row, Diff>::new();
        view.effect
            .iter()
            .filter(is_wanted)
            .for_each(|it| *own.entry(it.row.clone()).or_default() += it.diff);
        let mut is_read = false;
        let rows = self.checked_pages(Some((shard, way)), move || {
            let chunk = if is_read { None } else { scan.next_chunk(|_| false)? };
            let Some(chunk) = chunk else {
                is_read = true;
                return Ok(
                    (!own.is_empty()).then(|| std::mem::take(&mut own).into_iter().collect())
                );
            };
            let rows =
                chunk.into_iter().filter(|it| !it.is_error).map(|Update { row, diff, .. }| {
                    let count = diff + own.remove(&row).unwrap_or(0);
                    (row, count)
                });
            Ok(Some(rows.filter(|(_, count)| *count != 0).collect()))
        });
        self.with_flowing_columns(view.id, rows)
    }

    /// Those of a materialized view that are computed when it is read.
    pub(super) fn flowing_columns(&self, view: CollectionId) -> &[(usize, Scalar)] {
        match self.private.catalog.owner_of(view).map(|it| &it.item) {
            Some(Item::MaterializedView(view)) => &view.plan.on_read,
            _ => &[],
        }
    }

    pub(super) fn with_flowing_columns(&self, view: CollectionId, rows: Rows) -> Result<Rows> {
        let columns: Rc<[_]> = match self.flowing_columns(view) {
            [] => return Ok(rows),
            columns => columns.into(),
        };
        let (time_zone, now, mut arena) =
            (TimeZone::parse(self.zone_of(view))?, timestamp_of(self.time), Arena::new());
        Ok(Box::new(rows.map(move |next| {
            let ((row, count), context) = (next?, ClockContext { time_zone: &time_zone, now });
            arena.reset();
            let mut values = Vec::from_iter(row.iter());
            for (column, value) in columns.iter() {
                // An index that lacks the column gives NULL.
                if let Some(Datum::Record(parts)) = values.get(*column) {
                    values[*column] =
                        value.eval(&Vec::from_iter(parts.iter()), &arena, &context)?;
                }
            }
            Ok::<_, Error>((Row::pack(values), count))
        })))
    }
}
