//! What a collection depends on, through any number of views.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use freshet_repr::Time;
use freshet_storage::Shard;
use parking_lot::RwLock;

use crate::Collection;

/// Counts the views that have been given other inputs. That changes the lineage of all above them.
static REDEFINITIONS: AtomicU64 = AtomicU64::new(1);

#[derive(Default)]
pub struct Lineage {
    /// The tables beneath it. A table depends on itself.
    pub bases: Vec<Arc<Shard>>,
    /// Whether it can change as time passes, with no commit.
    pub follows_clock: bool,
    /// The last time at which it, or a view beneath it, got another plan. The rest holds from then.
    pub redefined_at: Time,
}

impl Lineage {
    pub fn of<'a>(inputs: impl IntoIterator<Item = &'a Arc<Collection>>) -> Lineage {
        let (mut all, mut bases) = (Lineage::default(), BTreeMap::new());
        for input in inputs.into_iter().map(|input| input.lineage()) {
            bases.extend(input.bases.iter().map(|base| (base.id, Arc::clone(base))));
            all.follows_clock |= input.follows_clock;
            all.redefined_at = all.redefined_at.max(input.redefined_at);
        }
        Lineage { bases: bases.into_values().collect(), ..all }
    }

    /// Whether nothing that it depends on has changed at `time` or later.
    pub fn is_still_from(&self, time: Time) -> bool {
        !self.follows_clock
            && self.redefined_at < time
            && self.bases.iter().all(|base| base.upper() <= time)
    }
}

/// What a view's own plan reads.
#[derive(Clone)]
pub struct Parents {
    pub inputs: Vec<Arc<Collection>>,
    pub reads_clock: bool,
    pub pinned_at: Time,
}

pub enum Ancestry {
    Table(Arc<Lineage>),
    /// With the lineage as of some count of redefinitions.
    View(RwLock<Parents>, RwLock<(u64, Arc<Lineage>)>),
}

impl Ancestry {
    pub fn of_table(shard: &Arc<Shard>) -> Ancestry {
        Ancestry::Table(Arc::new(Lineage { bases: vec![Arc::clone(shard)], ..Lineage::default() }))
    }

    pub fn of_view(parents: Parents) -> Ancestry {
        Ancestry::View(RwLock::new(parents), RwLock::default())
    }

    /// Of several views, the inputs must go first, so that there is never a cycle.
    pub fn redefine(&self, new: Parents) {
        if let Ancestry::View(parents, _) = self {
            *parents.write() = new;
            REDEFINITIONS.fetch_add(1, Ordering::AcqRel);
        }
    }

    pub fn inputs(&self) -> Vec<Arc<Collection>> {
        match self {
            Ancestry::Table(_) => Vec::new(),
            Ancestry::View(parents, _) => parents.read().inputs.clone(),
        }
    }

    pub fn lineage(&self) -> Arc<Lineage> {
        let (parents, known) = match self {
            Ancestry::Table(lineage) => return Arc::clone(lineage),
            Ancestry::View(parents, known) => (parents, known),
        };
        let count = REDEFINITIONS.load(Ordering::Acquire);
        if let (as_of, lineage) = &*known.read()
            && *as_of == count
        {
            return Arc::clone(lineage);
        }
        let Parents { inputs, reads_clock, pinned_at } = parents.read().clone();
        let mut lineage = Lineage::of(&inputs);
        lineage.follows_clock |= reads_clock;
        lineage.redefined_at = lineage.redefined_at.max(pinned_at);
        let lineage = Arc::new(lineage);
        *known.write() = (count, Arc::clone(&lineage));
        lineage
    }
}
