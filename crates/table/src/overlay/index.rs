//! What a transaction's own writes do to the entries of an index, which has only committed ones.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_plan::index::{EntryBuffer, IndexLayout};
use freshet_repr::{Diff, Interrupt, Result, Row, Time};
use freshet_storage::Shard;

use super::Overlay;
use crate::Server;
use crate::index::{Label, index_stage};

/// For one state of the rows in memory. All copies of that state share them, so those that a
/// statement makes serve the later statements, whose writes keep them current.
#[derive(Clone, Default)]
pub struct Indexes(Option<Rc<RefCell<Vec<Index>>>>);

/// By the stamp of their stage. All later states of an overlay share them.
pub type StagedEntries = Rc<RefCell<BTreeMap<(Time, Label), Arc<Shard>>>>;

#[derive(Clone)]
struct Index {
    label: Label,
    layout: Arc<IndexLayout>,
    /// `None` once an expression has failed.
    changes: Option<imbl::OrdMap<Vec<u8>, Diff>>,
}

impl Index {
    fn replace(&mut self, old: Option<&Row>, new: Option<&Row>) {
        let mut buffer = EntryBuffer::default();
        for (row, diff) in [(old, -1), (new, 1)] {
            let Some((row, changes)) = row.zip(self.changes.as_mut()) else { continue };
            let made = self.layout.entries(row.iter(), &mut buffer, |entry| {
                match changes.remove(entry).unwrap_or(0) + diff {
                    0 => {}
                    count => _ = changes.insert(entry.to_vec(), count),
                }
                Ok(())
            });
            self.changes.take_if(|_| made.flatten().is_err());
        }
    }
}

impl Indexes {
    /// `old` is the row that the transaction has seen so far.
    pub fn set<'a>(&mut self, old: impl Fn() -> Option<&'a Row>, new: Option<&Row>) {
        for index in Rc::make_mut(self.0.get_or_insert_default()).get_mut() {
            index.replace(old(), new);
        }
    }
}

impl Overlay {
    /// By the rows in memory. `None` if the entries of one cannot be made.
    pub(crate) fn entry_changes(
        &self,
        label: &Label,
        layout: &Arc<IndexLayout>,
    ) -> Option<imbl::OrdMap<Vec<u8>, Diff>> {
        let Some(indexes) = &self.indexes.0 else { return Some(imbl::OrdMap::new()) };
        let mut indexes = indexes.borrow_mut();
        if let Some(known) = indexes.iter().find(|index| index.label == *label) {
            return known.changes.clone();
        }
        let changes = Some(imbl::OrdMap::new());
        let mut index = Index { label: *label, layout: Arc::clone(layout), changes };
        let rows = self.rows.values().map(|versions| (&versions.stored, &versions.current));
        for (old, new) in rows.chain(self.tail.iter().map(|it| (&it.old, &it.new))) {
            index.replace(old.as_ref(), new.as_ref());
        }
        indexes.push_mut(index).changes.clone()
    }

    /// A shard for each stage, which is made when it is first asked for.
    pub(crate) fn staged_entries(
        &self,
        (label, layout): (&Label, &IndexLayout),
        server: &dyn Server,
        interrupt: &Interrupt,
    ) -> Result<Vec<Arc<Shard>>> {
        let Some(known) = &self.staged_entries else { return Ok(Vec::new()) };
        let (mut known, mut shards) = (known.borrow_mut(), Vec::new());
        for stage in &self.stages {
            let make = || index_stage(layout, (stage, &self.shard), server.new_stamp(), interrupt);
            let shard = known.get(&(stage.stamp(), *label)).cloned().map_or_else(make, Ok)?;
            known.insert((stage.stamp(), *label), Arc::clone(&shard));
            shards.push(shard);
        }
        Ok(shards)
    }
}
