//! Searching an index as a transaction sees it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_catalog::Object;
use freshet_plan::index::{Entry, EntryBuffer, IndexKind, IndexLayout, KeyRange, Search, Target};
use freshet_repr::{Arena, Datum, Diff, Interrupt, Result, Row, RowRef, Time, Update, error};
use freshet_storage::{Hold, Shard};

use super::StoredIndex;
use super::cursor::{EntryCursor, EntrySources, Found, ScannedRows, pass};
use super::inverted::Postings;
use crate::reads::{OpenRanges, ReadRanges};
use crate::scan::Part;
use crate::{Overlay, Server, Tables};

const MAX_PAGE_ROWS: usize = 2048;
/// A page of wide rows ends early.
const MAX_PAGE_BYTES: usize = 1 << 20;

/// The entries and rows of one shard: the relation's own, or a leaf's.
pub struct IndexedPart {
    /// `None` for a view, whose entries have all its columns.
    rows: Option<Part>,
    sources: EntrySources,
    index: Option<Arc<StoredIndex>>,
    _hold: Option<Hold>,
}

impl IndexedPart {
    /// `None` if the index cannot answer for `time`.
    pub fn committed(
        index: &Arc<StoredIndex>,
        time: Time,
        server: &dyn Server,
        interrupt: &Interrupt,
    ) -> Result<Option<IndexedPart>> {
        // The indexer meets the same failure, and reports it. This reader can scan.
        if index.catch_up(time, server, interrupt).is_err() {
            return interrupt.check().map(|()| None);
        }
        // A later build may have taken its place, and then starts after `time`.
        let Some(entries) = index.entries().filter(|_| !index.is_behind(time)) else {
            return Ok(None);
        };
        let hold = entries.hold_earliest(time);
        if hold.time() > time || StoredIndex::fault(&entries, time)?.is_some() {
            return Ok(None);
        }
        let sources = EntrySources { shards: vec![(entries, time)], ..EntrySources::default() };
        Ok(Some(IndexedPart {
            rows: None,
            sources,
            index: Some(Arc::clone(index)),
            _hold: Some(hold),
        }))
    }

    /// With uncommitted `changes` of a view's rows. `None` if the entries of one cannot be made.
    pub fn with_changes(mut self, layout: &IndexLayout, changes: &[Update]) -> Option<IndexedPart> {
        let (entries, mut buffer) = (&mut self.sources.in_memory, EntryBuffer::default());
        for Update { row, diff, .. } in changes.iter().filter(|update| !update.is_error) {
            let made = layout.entries(row.iter(), &mut buffer, |entry| {
                let count = entries.remove(entry).unwrap_or(0) + diff;
                entries.extend((count != 0).then(|| (entry.to_vec(), count)));
                Ok(())
            });
            made.flatten().ok()?;
        }
        Some(self)
    }
}

impl Tables<'_> {
    /// The rows of `leaf`, which is `table` or lies beneath it. Without an index they are searched by
    /// their primary key. `layout` is over the leaf's columns.
    pub fn indexed_part(
        &self,
        (table, leaf): (&Object, &Object),
        (layout, index): (&Arc<IndexLayout>, Option<&Arc<StoredIndex>>),
        server: &dyn Server,
        interrupt: &Interrupt,
    ) -> Result<Option<IndexedPart>> {
        let rows = self.part(table, leaf)?;
        let mut part = IndexedPart {
            rows: None,
            sources: Default::default(),
            index: index.cloned(),
            _hold: None,
        };
        if let Some(index) = index {
            if !rows.overlay.began_empty_at(self.time) {
                let committed = IndexedPart::committed(index, self.time, server, interrupt)?;
                let Some(committed) = committed else { return Ok(None) };
                part = committed;
            }
            let label = &index.label;
            let Some(in_memory) = rows.overlay.entry_changes(label, layout) else {
                return Ok(None);
            };
            part.sources.in_memory = in_memory;
            for shard in rows.overlay.staged_entries((label, layout), server, interrupt)? {
                if shard.may_have_errors() {
                    return Ok(None);
                }
                part.sources.shards.push((shard, Time::MAX));
            }
        }
        Ok(Some(IndexedPart { rows: Some(rows), ..part }))
    }
}

/// It never shows writes that are made after it.
pub struct IndexReader {
    /// Over the columns of the relation that is read.
    layout: Arc<IndexLayout>,
    /// For each of those columns, its place among the values of an entry.
    places: Vec<Option<usize>>,
    parts: Vec<IndexedPart>,
    base: Arc<Shard>,
    time: Time,
    interrupt: Interrupt,
}

impl IndexReader {
    pub fn new(
        (layout, arity): (Arc<IndexLayout>, usize),
        parts: Vec<IndexedPart>,
        (base, time): (Arc<Shard>, Time),
        interrupt: Interrupt,
    ) -> Rc<IndexReader> {
        let places = (0..arity).map(|column| layout.stored.iter().position(|it| *it == column));
        Rc::new(IndexReader { places: places.collect(), layout, parts, base, time, interrupt })
    }

    /// What is pulled of its ranges goes into `read`.
    pub fn search(self: &Rc<Self>, search: Search, read: Option<&Arc<ReadRanges>>) -> IndexScan {
        let usages = self.parts.iter().filter_map(|part| Some(&part.index.as_ref()?.usage));
        for usage in usages.chain([&self.base.usage]) {
            usage.searches.fetch_add(1, Ordering::Relaxed);
        }
        let (mut ranges, postings) = match search.target {
            Target::Ranges(ranges) => (ranges, Vec::new()),
            Target::Terms(terms) => {
                (Vec::new(), self.parts.iter().map(|_| Postings::new(&terms)).collect())
            }
        };
        let open = read.map(|read| read.begin(ranges.clone()));
        if !search.is_backward {
            ranges.reverse();
        }
        IndexScan {
            reader: Rc::clone(self),
            is_backward: search.is_backward,
            needs_rows: search.needs_rows && !self.base.is_view(),
            page_rows: search.wanted.clamp(1, MAX_PAGE_ROWS),
            ranges,
            postings,
            cursor: Cursor::Entries(EntryCursor::default()),
            unfetched: VecDeque::new(),
            page: VecDeque::new(),
            open,
            last: None,
            found_rows: 0,
        }
    }

    fn row_of(&self, entry: &Row) -> Row {
        let values = Vec::from_iter(Entry::read(entry.bytes()).values.iter());
        Row::pack(self.places.iter().map(|place| place.map_or(Datum::Null, |at| values[at])))
    }

    /// Moves the first entries to `page`, each with its row.
    fn fetch(
        &self,
        entries: &mut VecDeque<Found>,
        page: &mut VecDeque<(Row, Found)>,
    ) -> Result<()> {
        let (storage, count, mut bytes) = (self.base.storage(), entries.len(), 0);
        let mut probes = std::collections::BTreeMap::new();
        while let Some(found) = entries.pop_front_if(|_| bytes < MAX_PAGE_BYTES) {
            let Some(part @ Part { overlay, .. }) = &self.parts[found.part].rows else { continue };
            let (values, _) =
                Entry::read(found.entry.bytes()).values.split_at(self.layout.row_key.len());
            let (key, at) = (overlay.shard.key_prefix(values), || overlay.read_at(self.time));
            let row = match overlay.get(&key) {
                Some(own) => own.cloned(),
                None => {
                    let probe = probes.entry(found.part).or_insert_with(|| storage.probe(at()));
                    probe.fetch(&overlay.shard, &key, count)?
                }
            };
            let row = row.ok_or_else(|| {
                error!(DATA_CORRUPTED, "an index has an entry for a row that its table lacks")
                    .with_hint("Drop the index and create it again.")
            })?;
            bytes += row.bytes().len();
            page.push_back((part.as_the_tables(row), found));
        }
        Ok(())
    }
}

enum Cursor {
    Entries(EntryCursor),
    Rows(Box<RowCursor>),
}

/// A range of a table's rows by their key.
struct RowCursor {
    stored: ScannedRows,
    next_stored: Option<Row>,
    /// What is left of the range, as stored keys. `None` once the transaction has no more rows there.
    own: Option<KeyRange>,
    next_own: Option<(Vec<u8>, Row)>,
}

impl RowCursor {
    fn open(overlay: &Overlay, time: Time, range: &KeyRange, scan: &IndexScan) -> RowCursor {
        let (shard, at) = (&overlay.shard, overlay.read_at(time));
        let stored = shard.scan_range(at, range.bounds(), scan.is_backward, scan.page_rows);
        let own = overlay.has_changes().then(|| {
            let prefix = shard.key_prefix(RowRef::default());
            let end = range.end.as_ref().map(|end| [&prefix[..], end].concat());
            KeyRange { start: [&prefix[..], &range.start].concat(), end }
        });
        RowCursor { stored: ScannedRows::new(stored), next_stored: None, own, next_own: None }
    }

    fn next(
        &mut self,
        overlay: &Overlay,
        is_backward: bool,
        interrupt: &Interrupt,
    ) -> Result<Option<Row>> {
        while self.next_stored.is_none() && !self.stored.is_finished() {
            let next = self.stored.poll(|key| overlay.get(key).is_some())?;
            self.next_stored =
                next.map_or_else(|| interrupt.check().map(|()| None), |it| Ok(Some(it.row)))?;
        }
        if let (None, Some(range)) = (&self.next_own, &mut self.own) {
            self.next_own = overlay.first_within(range, is_backward);
            match &self.next_own {
                Some((key, _)) => pass(range, key, is_backward),
                None => self.own = None,
            }
        }
        let comes_first = |(key, _): &mut (Vec<u8>, Row)| {
            let stored = self.next_stored.as_ref();
            stored
                .is_none_or(|row| (*key < overlay.shard.key_of(row.as_ref(), false)) != is_backward)
        };
        let own = self.next_own.take_if(comes_first);
        Ok(own.map(|(_, row)| row).or_else(|| self.next_stored.take()))
    }
}

pub struct IndexScan {
    reader: Rc<IndexReader>,
    is_backward: bool,
    needs_rows: bool,
    page_rows: usize,
    /// Those that have not been begun, the last first.
    ranges: Vec<KeyRange>,
    /// For each part that has not been finished.
    postings: Vec<Postings>,
    cursor: Cursor,
    unfetched: VecDeque<Found>,
    page: VecDeque<(Row, Found)>,
    /// `None` once all of its ranges count as read.
    open: Option<OpenRanges>,
    /// The entry that was pulled last, or the row if there are no entries.
    last: Option<Row>,
    found_rows: u64,
}

impl IndexScan {
    pub fn next_row(&mut self) -> Result<Option<(Row, Diff)>> {
        let next = self.pull();
        match next {
            Ok(Some(_)) => self.found_rows += 1,
            Ok(None) | Err(_) => self.open = None,
        }
        next
    }

    fn pull(&mut self) -> Result<Option<(Row, Diff)>> {
        if self.reader.layout.kind == IndexKind::Primary {
            let row = self.next_of_table()?;
            if self.open.is_some() {
                self.last.clone_from(&row);
            }
            return Ok(row.map(|row| (row, 1)));
        }
        let next = match self.needs_rows {
            true => self.fill_page().map(|()| self.page.pop_front())?,
            false => self.next_entry()?.map(|found| (self.reader.row_of(&found.entry), found)),
        };
        Ok(next.map(|(row, found)| {
            self.last = Some(found.entry);
            (row, found.count)
        }))
    }

    fn next_of_table(&mut self) -> Result<Option<Row>> {
        loop {
            let IndexReader { parts, time, interrupt, .. } = &*self.reader;
            let Some(Part { overlay, .. }) = &parts[0].rows else { return Ok(None) };
            if let Cursor::Rows(cursor) = &mut self.cursor
                && let Some(row) = cursor.next(overlay, self.is_backward, interrupt)?
            {
                return Ok(Some(row));
            }
            let Some(range) = self.ranges.pop() else { return Ok(None) };
            interrupt.check()?;
            self.cursor = Cursor::Rows(Box::new(RowCursor::open(overlay, *time, &range, self)));
        }
    }

    fn next_entry(&mut self) -> Result<Option<Found>> {
        let IndexReader { parts, interrupt, .. } = &*self.reader;
        while let Some(part) = self.postings.len().checked_sub(1) {
            match self.postings[part].next((part, &parts[part].sources), interrupt)? {
                None => self.postings.truncate(part),
                found => return Ok(found),
            }
        }
        loop {
            if let Cursor::Entries(cursor) = &mut self.cursor
                && let Some(found) = cursor.next()?
            {
                return Ok(Some(found));
            }
            let Some(range) = self.ranges.pop() else { return Ok(None) };
            interrupt.check()?;
            let sources = parts.iter().map(|part| &part.sources).enumerate();
            let cursor = EntryCursor::open(sources, &range, self.is_backward, self.page_rows)?;
            self.cursor = Cursor::Entries(cursor);
        }
    }

    fn fill_page(&mut self) -> Result<()> {
        if !self.page.is_empty() {
            return Ok(());
        }
        if self.unfetched.is_empty() {
            while self.unfetched.len() < self.page_rows
                && let Some(found) = self.next_entry()?
            {
                self.unfetched.push_back(found);
            }
            self.page_rows = MAX_PAGE_ROWS.min(2 * self.page_rows);
        }
        self.reader.fetch(&mut self.unfetched, &mut self.page)
    }

    fn last_key(&self) -> Option<Vec<u8>> {
        let (layout, last, mut key) = (&self.reader.layout, self.last.as_ref()?, Vec::new());
        if layout.kind != IndexKind::Primary {
            return Some(Entry::read(last.bytes()).key.to_vec());
        }
        layout
            .push_key(&mut key, &Vec::from_iter(last.iter()), &Arena::new(), &layout.context)
            .ok()?;
        Some(key)
    }
}

impl Drop for IndexScan {
    fn drop(&mut self) {
        let own = self.reader.parts.first().and_then(|part| part.index.as_ref());
        let own = own.filter(|_| self.reader.parts.len() == 1).map(|index| &index.usage);
        for usage in own.into_iter().chain([&self.reader.base.usage]) {
            usage.found_rows.fetch_add(self.found_rows, Ordering::Relaxed);
        }
        if let Some(open) = self.open.take() {
            open.end_at(self.last_key(), self.is_backward);
        }
    }
}
