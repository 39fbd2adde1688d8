//! What one statement reads: shards and indexes at the snapshot, under the transaction's writes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use freshet_catalog::{Contents, Index, Item, Object, Table, UniqueKey};
use freshet_coordinator::{Collection, Coordinator, Snapshot};
use freshet_expr::{Context, Scalar, Volatility};
use freshet_plan::logical::{Relation, RowMark};
use freshet_plan::physical::Plan;
use freshet_plan::statistics::Statistics;
use freshet_plan::{Condition, Environment, Size};
use freshet_query::{Batches, Filter, IndexReader, LookupKey, Methods, Rows, Source};
use freshet_repr::codec::Styles;
use freshet_repr::datetime::timestamp_of;
use freshet_repr::sorter::ScratchSpace;
use freshet_repr::vector::Morsel;
use freshet_repr::{
    CollectionId, Datum, Diff, Error, Interrupt, ObjectId, Result, Row, RowRef, Time, TimeZone,
    Update, bail,
};
use freshet_storage::{Hold, ReadAt, Scan, Shard, Way};
use freshet_system::SessionCatalog;
use freshet_table::locks::Locker;
use freshet_table::{ReadSet, Tables, WriteSet};

use super::scratch::LimitedSpace;
use super::view_effects::Effect;
use super::{OwnContents, Savepoint, SessionContext, Transaction, ViewReads};

/// A view's shard is offered for look-ups by up to this many of its leading columns.
const MAX_VIEW_PREFIX: usize = 4;

type HeldRows = Rc<[(Row, Diff)]>;

#[derive(Clone)]
pub struct Reader {
    /// What [`Reader::has_maintained_style`] has found out.
    ignores_style: RefCell<BTreeMap<CollectionId, bool>>,
    /// Of the transaction's writes.
    pub(super) effects: Rc<RefCell<BTreeMap<CollectionId, Effect>>>,
    /// The materialized views that were computed from their definitions within another's, and the rows that are held.
    evaluated: Rc<RefCell<BTreeMap<CollectionId, Option<HeldRows>>>>,
    pub(super) is_evaluating: bool,
    this: Weak<Reader>,
    pub(super) coordinator: Arc<Coordinator>,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) private: Savepoint,
    pub(super) reads: Rc<RefCell<ReadSet>>,
    view_reads: Rc<RefCell<ViewReads>>,
    locker: Rc<Locker>,
    pub(super) session_context: SessionContext,
    pub(super) time: Time,
    /// Whether no commit will check what it reads.
    pub(super) is_unchecked: bool,
    /// Only for `AS OF`, whose time the snapshot does not hold. It sees no uncommitted writes.
    pub(super) holds: Option<Rc<RefCell<Vec<Hold>>>>,
}

/// The rows that a read is for: those whose `key`, if any, has `values` and that pass `filter`.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    key: &'a [Scalar],
    values: RowRef<'a>,
    filter: &'a Filter,
}

impl<'a> Wanted<'a> {
    pub(super) fn passing(filter: &'a Filter) -> Wanted<'a> {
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
            effects: Rc::default(),
            evaluated: Rc::default(),
            is_evaluating: false,
            this: Weak::clone(this),
            coordinator: Arc::clone(&transaction.coordinator),
            snapshot: Arc::clone(&transaction.snapshot),
            private,
            reads: Rc::clone(&transaction.reads.tables),
            view_reads: Rc::clone(&transaction.reads.views),
            locker: Rc::clone(&transaction.locker),
            session_context: session_context.clone(),
            time: as_of.unwrap_or(transaction.time()),
            is_unchecked: transaction.has_only_to_read.get() || session_context.recorder.is_some(),
            holds: as_of.map(|_| Rc::default()),
        })
    }

    pub(super) fn shared(&self) -> Rc<Reader> {
        self.this.upgrade().expect("a reader exists only inside its Rc")
    }

    pub(super) fn planning<T>(&self, plan: impl FnOnce(&dyn Environment) -> T) -> T {
        self.private.planning(&self.snapshot, self.session_context.cluster, plan)
    }

    pub fn optimize(&self, relation: Relation) -> Result<Relation> {
        let context = &*self.session_context.context;
        self.planning(|environment| freshet_plan::optimize(relation, environment, context))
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

    pub(super) fn object(&self, collection: CollectionId) -> Result<&Object> {
        let object = self.private.catalog.owner_of(collection).map(|object| &**object);
        object.ok_or_else(|| Error::internal(format!("collection {collection} is unknown")))
    }

    fn item(&self, collection: CollectionId) -> Result<&Item> {
        self.object(collection).map(|object| &object.item)
    }

    pub(super) fn tables(&self) -> Tables<'_> {
        self.private.tables(&self.snapshot, (&self.reads, &self.locker), self.time)
    }

    fn subject(&self) -> Result<&SessionCatalog> {
        let subject = self.session_context.subject.as_deref();
        subject.ok_or_else(|| Error::internal("a system relation was read without a session"))
    }

    pub(super) fn condition<'a>(&self, filter: &'a Filter) -> &'a Condition {
        filter.condition(&*self.session_context.context)
    }

    pub(super) fn note_table(
        &self,
        shard: &Arc<Shard>,
        Wanted { key, values, filter }: Wanted<'_>,
    ) {
        let (condition, mut reads) = (self.condition(filter), self.reads.borrow_mut());
        reads.table(shard, self.snapshot.time()).selections.add(key, values, condition);
    }

    pub(super) fn note_view(
        &self,
        view: CollectionId,
        inputs: &[Arc<Collection>],
        wanted: Wanted<'_>,
    ) {
        let (condition, mut reads) = (self.condition(wanted.filter), self.view_reads.borrow_mut());
        let selections = reads.view(view, self.zone_of(view), inputs, self.session_context.cluster);
        selections.add(wanted.key, wanted.values, condition);
    }

    /// A materialized view keeps the time zone that it was created under.
    pub(super) fn zone_of(&self, view: CollectionId) -> &str {
        match self.item(view) {
            Ok(Item::MaterializedView(materialized)) => &materialized.view.definition.time_zone,
            _ => self.session_context.context.time_zone().name(),
        }
    }

    /// `counted` is the shard whose scan or search they are, if they are one.
    pub(super) fn checked_pages(
        &self,
        counted: Option<(&Arc<Shard>, Way)>,
        mut next_page: impl FnMut() -> Result<Option<Vec<(Row, Diff)>>> + 'static,
    ) -> Rows {
        counted.inspect(|(shard, way)| shard.usage.add(*way, 1, 0));
        let (reader, counted) =
            (self.shared(), counted.map(|(shard, way)| (Arc::clone(shard), way)));
        paged(move || {
            reader.session_context.interrupt.check()?;
            let page = next_page()?;
            if let Some(((shard, way), rows)) = counted.as_ref().zip(page.as_ref()) {
                shard.usage.add(*way, 0, rows.len() as u64);
            }
            reader.snapshot.check().map(|()| page)
        })
    }

    fn stored_rows(&self, counted: Option<(&Arc<Shard>, Way)>, mut scan: Scan) -> Rows {
        self.checked_pages(counted, move || {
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
            return Ok(self
                .stored_rows(Some((shard, Way::Scan)), shard.scan(ReadAt::committed(self.time))));
        }
        let mut scan = tables.scan(object, wanted.values, self.condition(wanted.filter))?;
        let way = if wanted.key.is_empty() { Way::Scan } else { Way::Search };
        Ok(self.checked_pages(Some((shard, way)), move || scan.next_page()))
    }

    fn found(&self, table: &Table, row: Option<Row>) -> Result<Rows> {
        self.tables().shard(table.durable.shard)?.usage.add(Way::Search, 1, row.is_some().into());
        Ok(once_each(row))
    }

    /// The unique keys that can find rows for this statement. They keep no history for `AS OF`.
    fn unique_keys(&self, table: CollectionId) -> impl Iterator<Item = (&Arc<Object>, &UniqueKey)> {
        self.private.catalog.unique_keys(table).filter(|(_, unique)| {
            self.holds.is_none()
                && unique.durable.is_some()
                && unique.form.predicate.is_none()
                && unique.entry_key == unique.key.len()
                && self.means_the_same(&unique.key, &unique.time_zone)
        })
    }

    pub(super) fn means_the_same<'a>(
        &self,
        key: impl IntoIterator<Item = &'a Scalar>,
        time_zone: &str,
    ) -> bool {
        let is_zone_same = self.session_context.context.time_zone().name() == time_zone;
        let is_style_same = |part: &Scalar| {
            self.has_default_style() || !part.writes_in_style(self.session_context.context.styles())
        };
        key.into_iter().all(|part| {
            part.volatility() == Volatility::Immutable || (is_zone_same && is_style_same(part))
        })
    }

    /// Whether the session writes values as all that is maintained does.
    fn has_default_style(&self) -> bool {
        self.session_context.context.styles() == Styles::default()
    }

    /// Whether the rows of a plain view are those that its index holds, under this the styles of text.
    fn has_maintained_style(&self, view: CollectionId) -> bool {
        let ignores_style = || {
            let definition = freshet_bind::bind_definition(&self.private.catalog, view);
            definition.is_ok_and(|relation| {
                let mut writes = false;
                relation.visit_functions(&mut |function| {
                    writes |= function.writes_in_style(self.session_context.context.styles())
                });
                !writes
            })
        };
        self.has_default_style()
            || *self.ignores_style.borrow_mut().entry(view).or_insert_with(ignores_style)
    }

    /// A materialized view that is read a second time is held, or a stack of self-joins would double at each level.
    fn evaluate_view(&self, view: CollectionId, filter: &Filter) -> Result<Rows> {
        let known = self.evaluated.borrow().get(&view).cloned();
        let rows: Rc<[_]> = match known {
            Some(Some(rows)) => rows,
            Some(None) if self.is_evaluating => {
                self.evaluate_definition(view, &Filter::default())?.collect::<Result<_>>()?
            }
            _ => {
                self.evaluated.borrow_mut().extend(self.is_evaluating.then_some((view, None)));
                return self.evaluate_definition(view, filter);
            }
        };
        self.evaluated.borrow_mut().insert(view, Some(Rc::clone(&rows)));
        Ok(Box::new((0..rows.len()).map(move |at| Ok(rows[at].clone()))))
    }

    /// The reader's filter goes into the definition. Its choice of columns does not, since all of
    /// them break the ties of a limit.
    fn evaluate_definition(&self, view: CollectionId, filter: &Filter) -> Result<Rows> {
        let reader = self.within_definition(view)?;
        let relation = freshet_bind::bind_definition(&self.private.catalog, view)?;
        self.hold_all(&relation)?;
        let predicates =
            self.condition(filter).predicates(reader.session_context.context.time_zone());
        reader.execute(reader.optimize(relation.filter(predicates))?)
    }

    pub(super) fn within_definition(&self, view: CollectionId) -> Result<Rc<Reader>> {
        let mut session_context = self.session_context.clone();
        if let Item::MaterializedView(_) = self.item(view)? {
            let (time_zone, now) = (TimeZone::parse(self.zone_of(view))?, timestamp_of(self.time));
            session_context.context =
                Rc::new(InZone { time_zone, now, session: session_context.context });
        }
        Ok(Rc::new_cyclic(|this| Reader {
            this: this.clone(),
            session_context,
            is_evaluating: true,
            ..self.clone()
        }))
    }

    /// No commit checks what it reads.
    pub(super) fn without_reads(&self) -> Rc<Reader> {
        let (reads, view_reads, evaluated) = Default::default();
        Rc::new_cyclic(|this| Reader {
            this: Weak::clone(this),
            reads,
            view_reads,
            evaluated,
            ..self.clone()
        })
    }

    /// The committed indexes of a plain view that have what this session would compute.
    fn arrangements(&self, view: CollectionId) -> impl Iterator<Item = (ObjectId, &Index)> {
        let time_zone = self.session_context.context.time_zone().name();
        let indexes = self.private.catalog.indexes_on(view, self.session_context.cluster);
        indexes.filter(move |(id, index)| {
            matches!(self.item(view), Ok(Item::View(_)))
                && matches!(self.snapshot.catalog().get(*id).map(|it| &it.item), Some(Item::Index(it)) if it.is_like(index))
                && self.means_the_same(&index.key, &index.plan.time_zone)
                && (matches!(index.plan.root, Plan::Get(_))
                    || (index.plan.time_zone == time_zone && self.has_maintained_style(index.on)))
        })
    }

    fn arranged_rows(
        &self,
        (id, index): (ObjectId, &Index),
        wanted: Wanted<'_>,
    ) -> Result<Option<Rows>> {
        // A plan that the transaction has pinned may read what it has created.
        let inputs = self.snapshot.inputs_of(&index.plan).ok();
        let Some(inputs) = inputs.filter(|inputs| !self.has_changed(index.on, inputs)) else {
            return Ok(None);
        };
        self.note_view(index.on, &inputs, wanted);
        let key = (!wanted.key.is_empty()).then(|| wanted.values.to_row());
        let interrupt = self.session_context.interrupt.clone();
        let rows = self.coordinator.read_index((index.cluster, id), self.time, key, &interrupt)?;
        Ok(rows.map(|mut rows| paged(move || rows.next_page(&interrupt))))
    }

    /// The columns by which the collection's shard is sorted, as far as equal values sort together.
    fn stored_order(&self, collection: CollectionId) -> Vec<usize> {
        match self.item(collection) {
            // Its row ids are spread over its leaves.
            Ok(Item::Table(table)) if table.partitioning.is_some() => Vec::new(),
            Ok(Item::Table(table)) => table.key_columns(),
            Ok(Item::MaterializedView(materialized)) => {
                let stored =
                    materialized.plan.on_read.first().map_or(usize::MAX, |(column, _)| *column);
                let columns = materialized.view.columns.iter().take(MAX_VIEW_PREFIX.min(stored));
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
            _ => match self.stored_view(collection, wanted)? {
                Some(view) => self.view_rows(&view, None),
                None => self.evaluate_view(collection, filter),
            },
        }
    }

    fn batches(&self, collection: CollectionId) -> Option<Batches> {
        self.batches_of(collection)
    }

    fn morsels(
        &self,
        collection: CollectionId,
        filter: &Filter,
        are_short: bool,
    ) -> Result<Option<Vec<Box<dyn Morsel>>>> {
        self.morsels_of(collection, filter, are_short)
    }

    fn interrupt(&self) -> Interrupt {
        self.session_context.interrupt.clone()
    }

    fn lookup_keys(&self, collection: CollectionId) -> Vec<LookupKey> {
        let (key, item) =
            (|parts, is_unique| LookupKey { parts, is_unique }, self.item(collection));
        if let Ok(Item::System(_)) = item {
            return freshet_system::lookup_keys(collection)
                .into_iter()
                .map(|it| key(it, false))
                .collect();
        }
        let order: Vec<_> = self.stored_order(collection).into_iter().map(Scalar::Column).collect();
        let is_key = |length| length == order.len() && matches!(item, Ok(Item::Table(_)));
        let prefixes =
            (1..=order.len()).map(|length| key(order[..length].to_vec(), is_key(length)));
        let unique = self.unique_keys(collection).map(|(_, unique)| key(unique.key.clone(), true));
        let arranged =
            self.arrangements(collection).map(|(_, index)| key(index.key.clone(), false));
        let mut keys = Vec::from_iter(prefixes.chain(unique).chain(arranged));
        keys.sort_by_key(|key| if key.is_unique { 0 } else { usize::MAX - key.parts.len() });
        keys
    }

    fn name_of_key(&self, collection: CollectionId, key: &[Scalar]) -> Option<String> {
        let catalog = &self.private.catalog;
        let mut unique = catalog.unique_keys(collection).filter(|(_, unique)| {
            unique.key == key || (unique.durable.is_none() && unique.key.starts_with(key))
        });
        let arranged = || self.arrangements(collection).find(|(_, index)| index.key == key);
        let object = unique.next().map(|(object, _)| object).or_else(|| catalog.get(arranged()?.0));
        object.map(|object| object.name.clone())
    }

    fn indexes(&self, collection: CollectionId) -> Vec<freshet_query::Index> {
        self.searchable_indexes(collection)
    }

    fn open_index(
        &self,
        collection: CollectionId,
        index: &freshet_query::Index,
        filter: &Rc<Filter>,
    ) -> Result<Option<Rc<dyn IndexReader>>> {
        self.open(collection, index, filter)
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
        if let Some(table) = table
            && let Some((index, unique)) = self.unique_keys(collection).find(|it| it.1.key == key)
            && let Some(durable) = unique.durable
        {
            let (tables, object) = (self.tables(), self.object(collection)?);
            let entry = tables.row(durable.shard, values.as_ref())?;
            let row =
                entry.map(|entry| tables.row_of_entry(object, key, &entry)).transpose()?.flatten();
            let stored = self.private.indexes.get(&index.id).and_then(|it| it.stored.as_ref());
            stored.inspect(|stored| stored.usage.add(Way::Search, 1, row.is_some().into()));
            return self.found(table, row).map(Some);
        }
        if !is_prefix {
            let index = self.arrangements(collection).find(|(_, index)| index.key == key);
            return index.map_or(Ok(None), |index| self.arranged_rows(index, wanted));
        }
        if let Some(table) = table {
            return Ok(Some(match key.len() == order.len() {
                true => {
                    self.found(table, self.tables().row(table.durable.shard, values.as_ref())?)?
                }
                false => self.table_rows(table, wanted)?,
            }));
        }
        let view = self.stored_view(collection, wanted)?;
        view.map(|view| self.view_rows(&view, Some(values.as_ref()))).transpose()
    }

    fn scan_view(&self, collection: CollectionId, filter: &Filter) -> Result<Option<Rows>> {
        let index = self.arrangements(collection).next();
        match index.map_or(Ok(None), |index| self.arranged_rows(index, Wanted::passing(filter)))? {
            None if !self.condition(filter).is_trivial() => {
                self.evaluate_definition(collection, filter).map(Some)
            }
            rows => Ok(rows),
        }
    }

    fn lock(&self, mark: &RowMark, row: &Row) -> Result<bool> {
        self.tables().lock_found_row(
            self.object(mark.collection)?,
            row.as_ref(),
            mark.strength.into(),
            mark.wait,
        )
    }

    fn without_read_set(&self) -> Rc<dyn Source> {
        self.without_reads()
    }

    fn estimated_rows(&self, collection: CollectionId) -> Option<u64> {
        let durable = self.item(collection).ok()?.durable();
        let stored =
            durable.and_then(|it| OwnContents(&self.snapshot, &self.private.writes).rows(it.shard));
        stored.or_else(|| self.subject().ok()?.estimated_rows(collection))
    }

    fn statistics(&self, collection: CollectionId) -> Option<Arc<Statistics>> {
        self.snapshot.statistics(collection)
    }

    fn is_not_null(&self, collection: CollectionId, column: usize) -> bool {
        self.planning(|environment| environment.is_not_null(collection, column))
    }

    fn size_of(&self, relation: &Relation) -> Size {
        self.planning(|environment| freshet_plan::size_of(relation, environment))
    }

    fn methods(&self) -> Methods {
        self.session_context.methods
    }

    fn scratch_space(&self) -> Arc<dyn ScratchSpace> {
        Arc::new(LimitedSpace {
            space: self.coordinator.scratch_space(),
            bytes: self.session_context.scratch_limit,
        })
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

    fn statement_timestamp(&self) -> Result<i64> {
        Ok(self.now)
    }

    fn read_timestamp(&self) -> Result<i64> {
        Ok(self.now)
    }

    fn check_interrupt(&self) -> Result<()> {
        self.session.check_interrupt()
    }
}
