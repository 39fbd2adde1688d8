//! The updates of one transaction, added up and put in an order that breaks no key.
//!
//! Deletions go first and insertions last. In between, updates that change a unique column could still collide, as
//! when two rows swap their values. So if a relation has several of those, each is a deletion and an insertion.

use std::sync::Arc;

use freshet_expr::{Context, Scalar};
use freshet_repr::sorter::{Record, ScratchSpace, Sorted, Sorter};
use freshet_repr::{Arena, Datum, Diff, Interrupt, Result, Row, RowRef, key};

use crate::pgoutput::Transaction;
use crate::target::Target;

const SORTING_BYTES: usize = 16 << 20;

pub struct Batch<'a> {
    sorter: Sorter,
    context: &'a dyn Context,
    interrupt: &'a Interrupt,
    states: Vec<State>,
    /// The targets whose state may not be the default.
    marked: Vec<usize>,
    has_retractions: bool,
    key: Vec<u8>,
    arena: Arena,
}

/// Of a target, within the transaction.
#[derive(Clone, Copy, Default)]
struct State {
    /// Only what was added after the last one counts.
    truncations: u32,
    /// Whether its old rows may be of another version, with another key.
    is_crossing: bool,
    /// Whether its old rows are not known, so that all rows have to be sent anew.
    is_stale: bool,
    unique_changes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// With the updates that can collide with nothing.
    Deletions,
    UniqueChanges,
    Insertions,
}

/// A sorted record.
#[derive(Default)]
struct Entry {
    key: Vec<u8>,
    row: Vec<u8>,
    count: Diff,
}

impl Entry {
    /// False at the end.
    fn read(&mut self, sorted: &mut Sorted) -> Result<bool> {
        let Some(Record { key, value, count }) = sorted.next_record()? else { return Ok(false) };
        key.clone_into(&mut self.key);
        value.clone_into(&mut self.row);
        self.count = count;
        Ok(true)
    }

    fn row(&self) -> RowRef<'_> {
        RowRef::from_bytes(&self.row)
    }
}

impl<'a> Batch<'a> {
    pub fn new(
        scratch: Arc<dyn ScratchSpace>,
        targets: usize,
        context: &'a dyn Context,
        interrupt: &'a Interrupt,
    ) -> Batch<'a> {
        let (sorter, states) =
            (Sorter::new(scratch, SORTING_BYTES), vec![State::default(); targets]);
        let (marked, has_retractions, key, arena) = Default::default();
        Batch { sorter, context, interrupt, states, marked, has_retractions, key, arena }
    }

    fn mark(&mut self, target: usize) -> &mut State {
        self.marked.extend((self.marked.last() != Some(&target)).then_some(target));
        &mut self.states[target]
    }

    pub fn cross(&mut self, target: usize, is_stale: bool) {
        let state = self.mark(target);
        (state.is_crossing, state.is_stale) = (true, is_stale);
    }

    pub fn truncate(&mut self, target: usize) {
        self.mark(target).truncations += 1;
    }

    pub fn take_stale(&mut self) -> Vec<usize> {
        self.marked
            .iter()
            .copied()
            .filter(|it| std::mem::take(&mut self.states[*it].is_stale))
            .collect()
    }

    pub fn add(
        &mut self,
        (number, target): (usize, &Target),
        row: &Row,
        count: Diff,
    ) -> Result<()> {
        let (state, value) = (&mut self.states[number], row.as_ref().split_at(target.width()).0);
        // A row from before a rewrite has NULL in the columns that were written anew.
        if state.is_crossing
            && count < 0
            && target.relation.item.table().is_some_and(|it| it.generation() > 0)
        {
            let identity = target.identity.as_ref().unwrap_or(&target.columns);
            state.is_stale |=
                value.iter().enumerate().any(|(at, it)| it.is_null() && identity.contains(&at));
        }
        self.has_retractions |= count < 0;
        self.key.clear();
        push_number(&mut self.key, number as u32);
        push_number(&mut self.key, state.truncations);
        for at in key_in(target, state).unwrap_or_default() {
            key::push(&mut self.key, row.iter().nth(*at).unwrap_or(Datum::Null));
        }
        self.sorter.push(Record { key: &self.key, value: value.bytes(), count }, &|| {
            self.interrupt.check()
        })
    }

    /// Leaves it empty.
    pub fn send(&mut self, targets: &[Target], out: &mut Transaction<'_, '_>) -> Result<()> {
        self.marked.sort_unstable();
        self.marked.dedup();
        let truncated = self.marked.iter().filter(|it| self.states[**it].truncations > 0);
        out.truncate(&Vec::from_iter(truncated.map(|it| &targets[*it])))?;
        let mut sorted = self.sorter.finish(&|| self.interrupt.check())?;
        let mut next = Some(if std::mem::take(&mut self.has_retractions) {
            Pass::Deletions
        } else {
            Pass::Insertions
        });
        while let Some(pass) = next {
            let has_insertions = self.pass(pass, &mut sorted, targets, out)?;
            next = match pass {
                Pass::Deletions
                    if self.marked.iter().any(|it| self.states[*it].unique_changes > 0) =>
                {
                    Some(Pass::UniqueChanges)
                }
                Pass::Deletions | Pass::UniqueChanges => has_insertions.then_some(Pass::Insertions),
                Pass::Insertions => None,
            };
            sorted.rewind()?;
        }
        self.marked.drain(..).for_each(|it| self.states[it] = State::default());
        out.commit()
    }

    /// Returns whether there is anything to insert.
    fn pass(
        &mut self,
        pass: Pass,
        sorted: &mut Sorted,
        targets: &[Target],
        out: &mut Transaction<'_, '_>,
    ) -> Result<bool> {
        let (mut this, mut next, mut has_insertions) = (Entry::default(), Entry::default(), false);
        let mut has_this = this.read(sorted)?;
        while has_this {
            let (has_next, key) = (next.read(sorted)?, &mut &this.key[..]);
            let (number, truncations) = (take_number(key) as usize, take_number(key));
            let (target, state) = (&targets[number], self.states[number]);
            let is_pair = has_next
                && this.key == next.key
                && this.count * next.count == -1
                && key_in(target, &state).is_some();
            let (own, other) = (Some(this.row()), is_pair.then(|| next.row()));
            let (old, new) = if this.count < 0 { (own, other) } else { (other, own) };
            let filter = &target.filters[if is_pair { 1 } else { 2 * usize::from(this.count < 0) }];
            let filter = filter.as_ref().filter(|_| truncations == state.truncations);
            let (mut old, mut new) = (self.passing(filter, old)?, self.passing(filter, new)?);
            let is_whole = state.is_crossing;
            if let Some((before, after)) = old.zip(new) {
                let is_unique = differ(before, after, &target.unique);
                let is_split = is_unique
                    && state.unique_changes > 1
                    && target.filters.iter().all(Option::is_some);
                if is_unique && pass == Pass::Deletions {
                    self.mark(number).unique_changes += 1;
                } else if !is_split
                    && pass == [Pass::Deletions, Pass::UniqueChanges][usize::from(is_unique)]
                    && differ(before, after, &target.columns)
                {
                    out.change((target, is_whole), old, new)?;
                } else if is_split && pass == Pass::UniqueChanges {
                    out.change((target, is_whole), old, None)?;
                }
                (old, new) = (None, new.filter(|_| is_split));
            }
            has_insertions |= new.is_some();
            let (old, new) =
                (old.filter(|_| pass == Pass::Deletions), new.filter(|_| pass == Pass::Insertions));
            if old.or(new).is_some() {
                (0..this.count.abs()).try_for_each(|_| out.change((target, is_whole), old, new))?;
            }
            out.tend()?;
            std::mem::swap(&mut this, &mut next);
            has_this = if is_pair { this.read(sorted)? } else { has_next };
        }
        Ok(has_insertions)
    }

    fn passing<'r>(
        &mut self,
        filter: Option<&Scalar>,
        row: Option<RowRef<'r>>,
    ) -> Result<Option<RowRef<'r>>> {
        let Some((filter, values)) = filter.zip(row) else { return Ok(None) };
        if filter.as_literal() == Some(Datum::Bool(true)) {
            return Ok(row);
        }
        self.arena.reset();
        let passes = filter.eval(&Vec::from_iter(values.iter()), &self.arena, self.context)?
            == Datum::Bool(true);
        Ok(row.filter(|_| passes))
    }
}

/// A rewrite gives rows other ids.
fn key_in<'t>(target: &'t Target, state: &State) -> Option<&'t [usize]> {
    target
        .key
        .as_deref()
        .filter(|key| !state.is_crossing || key.iter().all(|at| *at < target.width()))
}

fn differ(one: RowRef<'_>, other: RowRef<'_>, columns: &[usize]) -> bool {
    let (mut one, mut other, mut at) = (one, other, 0);
    while !columns.is_empty() && !one.bytes().is_empty() {
        let ((first, rest), (other_first, other_rest)) = (one.split_at(1), other.split_at(1));
        if first.bytes() != other_first.bytes() && columns.contains(&at) {
            return true;
        }
        (one, other, at) = (rest, other_rest, at + 1);
    }
    false
}

/// Short, since the sorter is quickest if its first bytes decide.
fn push_number(key: &mut Vec<u8>, number: u32) {
    match u8::try_from(number) {
        Ok(byte) if byte < u8::MAX => key.push(byte),
        _ => key.extend([u8::MAX].into_iter().chain(number.to_be_bytes())),
    }
}

fn take_number(key: &mut &[u8]) -> u32 {
    match key.split_off_first() {
        Some(&u8::MAX) => {
            key.split_off(..4).and_then(|it| it.try_into().ok()).map_or(0, u32::from_be_bytes)
        }
        byte => byte.map_or(0, |it| u32::from(*it)),
    }
}
