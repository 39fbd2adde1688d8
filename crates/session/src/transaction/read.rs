//! What one statement reads: shards and indexes at the snapshot, under the transaction's writes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use freshet_catalog::{Index, Item, Object, Table, UniqueKey};
use freshet_coordinator::{Collection, Coordinator, Lineage, Snapshot};
use freshet_expr::{Context, Scalar, Volatility};
use freshet_plan::Condition;
use freshet_plan::logical::Relation;
use freshet_plan::physical::Plan;
use freshet_query::{Filter, Rows, Source};
use freshet_repr::datetime::{IntervalStyle, timestamp_of};
use freshet_repr::{
    CollectionId, Datum, Diff, Error, ObjectId, Result, Row, RowRef, Time, TimeZone, Update, bail,
};
use freshet_storage::{Hold, ReadAt, Scan, Shard};
use freshet_system::SessionCatalog;
use freshet_table::{ReadSet, Tables, WriteSet};

use super::{Savepoint, SessionContext, Transaction, ViewReads, with_environment};

/// A view's shard is offered for look-ups by up to this many of its leading columns.
const MAX_VIEW_PREFIX: usize = 4;

#[derive(Clone)]
pub struct Reader {
    /// What [`Reader::has_maintained_style`] has found out.
    ignores_style: RefCell<BTreeMap<CollectionId, bool>>,
    this: Weak<Reader>,
    coordinator: Arc<Coordinator>,
    snapshot: Arc<Snapshot>,
    private: Savepoint,
    reads: Rc<RefCell<ReadSet>>,
    view_reads: Rc<RefCell<ViewReads>>,
    session_context: SessionContext,
    time: Time,
    /// Only for `AS OF`, whose time the snapshot does not hold. It sees no uncommitted writes.
    holds: Option<Rc<RefCell<Vec<Hold>>>>,
}

/// The rows that a read is for: those whose `key`, if any, has `values` and that pass `filter`.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    key: &'a [Scalar],
    values: RowRef<'a>,
    filter: &'a Filter,
}

impl<'a> Wanted<'a> {
    fn passing(filter: &'a Filter) -> Wanted<'a> {
        Wanted { key: &[], values: RowRef::default(), filter }
    }
}

/// Makes a stream of rows out of a source of pages. It ends after an error.
fn paged(mut next_page: impl FnMut() -> Result<Option<Vec<(Row, Diff)>>> + 'static) -> Rows {
    let mut has_failed = false;
    let pages = std::iter::from_fn(move || {
        let page = if has_failed { None } else { next_page().transpose() };
        has_failed |= matches!(page, Some(Err(_)));
        page
    });
    Box::new(pages.flat_map(|page| {
        let (rows, error) =
            page.map_or_else(|error| (Vec::new(), Some(Err(error))), |rows| (rows, None));
        rows.into_iter().map(Ok).chain(error)
    }))
}

fn once_each(rows: impl IntoIterator<Item = Row> + 'static) -> Rows {
    Box::new(rows.into_iter().map(|row| Ok((row, 1))))
}

impl Reader {
    pub fn new(
        transaction: &Transaction,
        as_of: Option<Time>,
        session_context: &SessionContext,
    ) -> Rc<Reader> {
        let mut private = transaction.private.clone();
        if as_of.is_some() {
            private.writes = WriteSet::default();
        }
        Rc::new_cyclic(|this| Reader {
            ignores_style: RefCell::default(),
            this: Weak::clone(this),
            coordinator: Arc::clone(&transaction.coordinator),
            snapshot: Arc::clone(&transaction.snapshot),
            private,
            reads: Rc::clone(&transaction.reads),
            view_reads: Rc::clone(&transaction.view_reads),
            session_context: session_context.clone(),
            time: as_of.unwrap_or(transaction.time()),
            holds: as_of.map(|_| Rc::default()),
        })
    }

    fn shared(&self) -> Rc<Reader> {
        self.this.upgrade().expect("a reader exists only inside its Rc")
    }

    pub fn optimize(&self, relation: Relation) -> Result<Relation> {
        let SessionContext { cluster, context, .. } = &self.session_context;
        with_environment(&self.coordinator, &self.private.catalog, *cluster, |environment| {
            freshet_plan::optimize(relation, environment, &**context)
        })
    }

    pub fn execute(&self, relation: Relation) -> Result<Rows> {
        let SessionContext { context, memory_limit, .. } = &self.session_context;
        freshet_query::execute(relation, self.shared(), Rc::clone(context), *memory_limit)
    }

    /// For `AS OF`: holds all that `relation` reads, or fails if its history is gone.
    pub fn hold_all(&self, relation: &Relation) -> Result<()> {
        let Some(holds) = &self.holds else { return Ok(()) };
        for id in relation.collections() {
            match (self.snapshot.collection(id), self.item(id)?) {
                (Some(collection), _) => holds.borrow_mut().push(collection.shard.hold(self.time)?),
                (None, Item::View(_)) => {}
                (None, Item::System(_)) => {
                    return Err(Error::unsupported("AS OF on a system relation"));
                }
                (None, _) => bail!(
                    INVALID_PARAMETER_VALUE,
                    "a relation has no history before the commit that creates it"
                ),
            }
        }
        Ok(())
    }

    fn object(&self, collection: CollectionId) -> Result<&Object> {
        let object = self.private.catalog.owner_of(collection).map(|object| &**object);
        object.ok_or_else(|| Error::internal(format!("collection {collection} is unknown")))
    }

    fn item(&self, collection: CollectionId) -> Result<&Item> {
        self.object(collection).map(|object| &object.item)
    }

    fn tables(&self) -> Tables<'_> {
        self.private.tables(&self.snapshot, &self.reads, self.time)
    }

    fn subject(&self) -> Result<&SessionCatalog> {
        let subject = self.session_context.subject.as_deref();
        subject.ok_or_else(|| Error::internal("a system relation was read without a session"))
    }

    fn condition<'a>(&self, filter: &'a Filter) -> &'a Condition {
        filter.condition(&*self.session_context.context)
    }

    fn note_table(&self, shard: &Arc<Shard>, Wanted { key, values, filter }: Wanted<'_>) {
        let (condition, mut reads) = (self.condition(filter), self.reads.borrow_mut());
        reads.table(shard, self.snapshot.time()).selections.add(key, values, condition);
    }

    /// Notes a read of a maintained view, unless the transaction has changed something beneath its
    /// `inputs`. Then what is maintained does not apply, and this returns false.
    fn note_view(
        &self,
        view: CollectionId,
        inputs: &[Arc<Collection>],
        wanted: Wanted<'_>,
    ) -> bool {
        let is_changed = |base: &Arc<Shard>| self.private.writes.changes(base.id);
        // After a later replacement, nothing tells which tables it had at the snapshot.
        let is_affected = |lineage: Arc<Lineage>| {
            lineage.redefined_at > self.snapshot.time() || lineage.bases.iter().any(is_changed)
        };
        if (self.holds.is_none() && self.private.redefined.contains(&view))
            || (!self.private.writes.is_empty()
                && inputs.iter().any(|it| is_affected(it.lineage())))
        {
            return false;
        }
        let (condition, mut reads) = (self.condition(wanted.filter), self.view_reads.borrow_mut());
        let selections = reads.view(view, self.zone_of(view), inputs, self.session_context.cluster);
        selections.add(wanted.key, wanted.values, condition);
        true
    }

    /// A materialized view keeps the time zone that it was created under.
    fn zone_of(&self, view: CollectionId) -> &str {
        match self.item(view) {
            Ok(Item::MaterializedView(materialized)) => &materialized.view.definition.time_zone,
            _ => self.session_context.context.time_zone().name(),
        }
    }

    fn checked_pages(
        &self,
        mut next_page: impl FnMut() -> Result<Option<Vec<(Row, Diff)>>> + 'static,
    ) -> Rows {
        let reader = self.shared();
        paged(move || {
            reader.session_context.interrupt.check()?;
            let page = next_page()?;
            reader.snapshot.check().map(|()| page)
        })
    }

    fn stored_rows(&self, mut scan: Scan) -> Rows {
        self.checked_pages(move || {
            let chunk = scan.next_chunk(|_| false)?;
            chunk.map(|chunk| chunk.into_iter().map(Update::into_result).collect()).transpose()
        })
    }

    /// The rows of a table whose stored key starts with the wanted values.
    fn table_rows(&self, table: &Table, wanted: Wanted<'_>) -> Result<Rows> {
        let (tables, object) = (self.tables(), self.object(table.collection)?);
        let shard = tables.shard(table.durable.shard)?;
        self.note_table(shard, wanted);
        // Only storage knows which partitions it had at another time.
        if self.holds.is_some() && table.partitioning.is_some() {
            return Ok(self.stored_rows(shard.scan(ReadAt::committed(self.time))));
        }
        let mut scan = tables.scan(object, wanted.values, self.condition(wanted.filter))?;
        Ok(self.checked_pages(move || scan.next_page()))
    }

    /// The unique keys that can find rows for this statement. They keep no history for `AS OF`.
    fn unique_keys(&self, table: CollectionId) -> impl Iterator<Item = &UniqueKey> {
        let keys = self.private.catalog.unique_keys(table).map(|(_, unique)| unique);
        keys.filter(|unique| {
            self.holds.is_none()
                && unique.durable.is_some()
                && unique.form.predicate.is_none()
                && unique.entry_key == unique.key.len()
                && self.means_the_same(&unique.key, &unique.time_zone)
        })
    }

    fn means_the_same(&self, key: &[Scalar], time_zone: &str) -> bool {
        let is_zone_same = self.session_context.context.time_zone().name() == time_zone;
        let is_style_same = |part: &Scalar| self.has_default_style() || !part.writes_intervals();
        key.iter().all(|part| {
            part.volatility() == Volatility::Immutable || (is_zone_same && is_style_same(part))
        })
    }

    /// Whether the session writes intervals as all that is maintained does.
    fn has_default_style(&self) -> bool {
        self.session_context.context.interval_style() == IntervalStyle::default()
    }

    /// Whether the rows of a plain view are those that its index holds, under this `IntervalStyle`.
    fn has_maintained_style(&self, view: CollectionId) -> bool {
        let ignores_style = || {
            let definition = freshet_bind::bind_definition(&self.private.catalog, view);
            definition.is_ok_and(|relation| {
                let mut writes = false;
                relation.visit_functions(&mut |function| writes |= function.writes_intervals());
                !writes
            })
        };
        self.has_default_style()
            || *self.ignores_style.borrow_mut().entry(view).or_insert_with(ignores_style)
    }

    /// The shard of a materialized view, once it is current, if it applies to this transaction.
    fn view_shard(&self, id: CollectionId, wanted: Wanted<'_>) -> Result<Option<&Arc<Shard>>> {
        let view = self.snapshot.collection(id);
        let Some(view) = view.filter(|view| self.note_view(id, std::slice::from_ref(view), wanted))
        else {
            return Ok(None);
        };
        Ok(view
            .wait_until_readable(self.time, &self.session_context.interrupt)?
            .then_some(&view.shard))
    }

    /// The reader's filter goes into the definition. Its choice of columns does not, since all of
    /// them break the ties of a limit.
    fn evaluate_definition(&self, view: CollectionId, filter: &Filter) -> Result<Rows> {
        let mut session_context = self.session_context.clone();
        if let Item::MaterializedView(_) = self.item(view)? {
            let (time_zone, now) = (TimeZone::parse(self.zone_of(view))?, timestamp_of(self.time));
            session_context.context =
                Rc::new(InZone { time_zone, now, session: session_context.context });
        }
        let relation = freshet_bind::bind_definition(&self.private.catalog, view)?;
        self.hold_all(&relation)?;
        let predicates = self.condition(filter).predicates(session_context.context.time_zone());
        let reader =
            Rc::new_cyclic(|this| Reader { this: this.clone(), session_context, ..self.clone() });
        reader.execute(reader.optimize(relation.filter(predicates))?)
    }

    /// The committed indexes whose keys mean the same as in this session's queries.
    fn indexes(&self, collection: CollectionId) -> impl Iterator<Item = (ObjectId, &Index)> {
        let time_zone = self.session_context.context.time_zone().name();
        let indexes = self.private.catalog.indexes_on(collection, self.session_context.cluster);
        indexes.filter(move |(id, index)| {
            matches!(self.snapshot.catalog().get(*id).map(|it| &it.item), Some(Item::Index(it)) if it.is_like(index))
                && self.means_the_same(&index.key, &index.plan.time_zone)
                && (matches!(index.plan.root, Plan::Get(_))
                    || (index.plan.time_zone == time_zone && self.has_maintained_style(index.on)))
        })
    }

    fn index_rows(&self, index: (ObjectId, &Index), wanted: Wanted<'_>) -> Result<Option<Rows>> {
        let Index { on, key, plan, .. } = index.1;
        let Item::Table(table) = self.item(*on)? else {
            // A plan that the transaction has pinned may read what it has created.
            let inputs = self.snapshot.inputs_of(plan);
            let applies = inputs.is_ok_and(|inputs| self.note_view(*on, &inputs, wanted));
            return if applies { self.committed_index_rows(index, wanted) } else { Ok(None) };
        };
        let tables = self.tables();
        self.note_table(tables.shard(table.durable.shard)?, wanted);
        if !self.private.writes.changes(table.durable.shard) {
            return self.committed_index_rows(index, wanted);
        }
        // The transaction may have corrected a row on which the index fails.
        if key.iter().any(Scalar::can_fail) {
            return Ok(None);
        }
        let Some(own) = tables.own_rows(self.object(*on)?)? else { return Ok(None) };
        let written = own.with_key(key, self.session_context.context.time_zone(), wanted.values);
        let Some(committed) = self.committed_index_rows(index, wanted)? else { return Ok(None) };
        let committed =
            committed.filter(move |row| !row.as_ref().is_ok_and(|(row, _)| own.replace(row)));
        Ok(Some(Box::new(committed.chain(once_each(written)))))
    }

    fn committed_index_rows(
        &self,
        (id, index): (ObjectId, &Index),
        wanted: Wanted<'_>,
    ) -> Result<Option<Rows>> {
        let key = (!wanted.key.is_empty()).then(|| wanted.values.to_row());
        // Scanning a shard is quicker than waiting for its index to be built.
        let wait = self.item(index.on)?.durable().is_none();
        let interrupt = self.session_context.interrupt.clone();
        let rows =
            self.coordinator.read_index((index.cluster, id), self.time, key, wait, &interrupt)?;
        Ok(rows.map(|mut rows| paged(move || rows.next_page(&interrupt))))
    }

    /// The columns by which the collection's shard is sorted, as far as equal values sort together.
    fn stored_order(&self, collection: CollectionId) -> Vec<usize> {
        match self.item(collection) {
            // Its row ids are spread over its leaves.
            Ok(Item::Table(table)) if table.partitioning.is_some() => Vec::new(),
            Ok(Item::Table(table)) => table.key_columns(),
            Ok(Item::MaterializedView(materialized)) => {
                let columns = materialized.view.columns.iter().take(MAX_VIEW_PREFIX);
                (0..columns.take_while(|column| column.ty.has_one_spelling()).count()).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Source for Reader {
    fn scan(&self, collection: CollectionId, filter: &Filter) -> Result<Rows> {
        let wanted = Wanted::passing(filter);
        match self.item(collection)? {
            Item::Table(table) => self.table_rows(table, wanted),
            Item::System(_) => self.subject()?.scan(collection).map(once_each),
            Item::Sequence(sequence) => {
                let (last, is_called) = self.coordinator.sequence_value(sequence);
                let row = Row::pack([Datum::Int(last), Datum::Int(0), Datum::Bool(is_called)]);
                Ok(once_each([row]))
            }
            _ => match self.view_shard(collection, wanted)? {
                Some(shard) => Ok(self.stored_rows(shard.scan(ReadAt::committed(self.time)))),
                None => self.evaluate_definition(collection, filter),
            },
        }
    }

    fn lookup_keys(&self, collection: CollectionId) -> Vec<Vec<Scalar>> {
        if let Ok(Item::System(_)) = self.item(collection) {
            return freshet_system::lookup_keys(collection);
        }
        let order: Vec<_> = self.stored_order(collection).into_iter().map(Scalar::Column).collect();
        let prefixes = (1..=order.len()).map(|length| order[..length].to_vec());
        let mut keys: Vec<_> =
            prefixes.chain(self.indexes(collection).map(|(_, index)| index.key.clone())).collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
        let primary = (matches!(self.item(collection), Ok(Item::Table(_))) && !order.is_empty())
            .then_some(order);
        let unique = self.unique_keys(collection).map(|unique| unique.key.clone());
        primary.into_iter().chain(unique).chain(keys).collect()
    }

    fn lookup(
        &self,
        collection: CollectionId,
        key: &[Scalar],
        values: &Row,
        filter: &Filter,
    ) -> Result<Option<Rows>> {
        let wanted = Wanted { key, values: values.as_ref(), filter };
        let order = self.stored_order(collection);
        let is_prefix = key.len() <= order.len()
            && key.iter().zip(&order).all(|(key, column)| key.as_column() == Some(*column));
        let table = match self.item(collection)? {
            Item::Table(table) => Some(table),
            Item::System(_) => {
                let rows = self.subject()?.lookup(collection, key, values)?;
                return Ok(Some(once_each(rows)));
            }
            _ => None,
        };
        if let Some(unique) = self.unique_keys(collection).find(|unique| unique.key == key)
            && let Some(durable) = unique.durable
        {
            let (tables, object) = (self.tables(), self.object(collection)?);
            let entry = tables.row(durable.shard, values.as_ref())?;
            let row = entry.map(|entry| tables.row_of_entry(object, key, &entry));
            return Ok(Some(once_each(row.transpose()?.flatten())));
        }
        if !is_prefix {
            let index = self.indexes(collection).find(|(_, index)| index.key == key);
            return index.map_or(Ok(None), |index| self.index_rows(index, wanted));
        }
        if let Some(table) = table {
            return Ok(Some(match key.len() == order.len() {
                true => once_each(self.tables().row(table.durable.shard, values.as_ref())?),
                false => self.table_rows(table, wanted)?,
            }));
        }
        let Some(shard) = self.view_shard(collection, wanted)? else { return Ok(None) };
        let at = ReadAt::committed(self.time);
        if shard.may_have_errors() {
            self.stored_rows(shard.scan_errors(at.clone())).next().transpose()?;
        }
        Ok(Some(self.stored_rows(shard.scan_view_prefix(at, values.as_ref()))))
    }

    fn scan_view(&self, collection: CollectionId, filter: &Filter) -> Result<Option<Rows>> {
        let index = self.indexes(collection).next();
        match index.map_or(Ok(None), |index| self.index_rows(index, Wanted::passing(filter)))? {
            None if !self.condition(filter).is_trivial() => {
                self.evaluate_definition(collection, filter).map(Some)
            }
            rows => Ok(rows),
        }
    }

    fn estimated_rows(&self, collection: CollectionId) -> Option<u64> {
        let stored = self.snapshot.collection(collection).map(|it| it.shard.row_count());
        stored.or_else(|| self.subject().ok()?.estimated_rows(collection))
    }
}

/// The context of a materialized view's definition: the time zone that it was created under, and
/// the time at which it is read.
struct InZone {
    time_zone: TimeZone,
    now: i64,
    session: Rc<dyn Context>,
}

impl Context for InZone {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn transaction_timestamp(&self) -> Result<i64> {
        Ok(self.now)
    }

    fn read_timestamp(&self) -> Result<i64> {
        Ok(self.now)
    }

    fn check_interrupt(&self) -> Result<()> {
        self.session.check_interrupt()
    }
}
