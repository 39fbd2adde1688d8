//! Filters and projections pushed down to where an input is read,
//! so that workers get only what their plan can use.

mod batches;
mod sums;

use std::collections::BTreeSet;

use freshet_batch::Pass;
use freshet_expr::{FixedContext, Mfp};
use freshet_plan::physical::PinnedPlan;
use freshet_repr::vector::Request;
use freshet_repr::{CollectionId, Datum, Row, RowRef, TimeZone};

pub use self::batches::Thinned;
use self::sums::Summing;
pub use self::sums::summing_operator;
use crate::evaluator::{Evaluator, Scratch};

/// Drops the rows that no reader in a plan keeps, and puts NULL where none reads. Each reader makes
/// of a thinned row just what it makes of the whole one, so a whole row can retract a thinned one.
pub struct Pushdown {
    /// Empty if some reader takes every row.
    filters: Vec<Mfp>,
    /// For each column, whether it is read.
    is_read: Vec<bool>,
    /// The NULLs that follow the last column that is read, and their number.
    unread_end: (Row, usize),
    time_zone: TimeZone,
    /// For blocks.
    request: Request,
    summing: Option<Summing>,
    /// All its readers, if they are passes. A block goes through those whole.
    passes: Vec<Pass>,
}

/// Applies a pushdown on one thread.
pub struct PushdownEvaluator<'a> {
    pushdown: &'a Pushdown,
    evaluator: Evaluator,
    output: Row,
}

impl Pushdown {
    /// `arity` is that of `input`. `None` if the plan cannot run.
    pub fn of(plan: &PinnedPlan, input: CollectionId, arity: usize) -> Option<Pushdown> {
        let readers = plan.reading_passes(input);
        let (is_thinned, summing) = (readers.is_some(), Summing::of(plan, input, arity));
        let readers = Vec::from_iter(readers.into_iter().flatten().map(|(_, mfp)| mfp));
        let passes = readers.iter().map(|mfp| Pass::new(Mfp::clone(mfp))).collect();
        let demand: BTreeSet<_> = match &summing {
            _ if is_thinned => readers.iter().flat_map(|mfp| mfp.demand()).collect(),
            Some(summing) => summing.demand().into_iter().collect(),
            None => (0..arity).collect(),
        };
        let is_read = Vec::from_iter((0..arity).map(|it| demand.contains(&it)));
        let unread = is_read.iter().rev().take_while(|is_read| !**is_read).count();
        let unread_end = (Row::pack(vec![Datum::Null; unread]), unread);
        let all_filter = is_thinned && readers.iter().all(|mfp| mfp.filters().len() > 0);
        let filters = readers.into_iter().filter(|_| all_filter).map(|mfp| mfp.clone().project([]));
        let filters = Vec::from_iter(filters);
        let ranges =
            if let [only] = &filters[..] { freshet_batch::ranges(only) } else { Vec::new() };
        let request = Request { columns: is_read.clone(), ranges, is_ordered: false };
        let time_zone = TimeZone::parse(&plan.time_zone).ok()?;
        Some(Pushdown { filters, is_read, unread_end, time_zone, request, summing, passes })
    }

    /// It keeps all.
    pub fn whole(arity: usize) -> Pushdown {
        let (filters, unread_end, time_zone, summing, passes) = Default::default();
        let request = Request { columns: vec![true; arity], ..Request::default() };
        Pushdown {
            filters,
            is_read: vec![true; arity],
            unread_end,
            time_zone,
            request,
            summing,
            passes,
        }
    }

    pub fn evaluator(&self) -> PushdownEvaluator<'_> {
        let evaluator = Evaluator::new(FixedContext { time_zone: self.time_zone.clone() });
        let evaluator = evaluator.unpacking(self.filters.iter().flat_map(Mfp::demand));
        PushdownEvaluator { pushdown: self, evaluator, output: Row::default() }
    }
}

impl PushdownEvaluator<'_> {
    #[inline]
    pub fn apply(&mut self, row: RowRef<'_>) -> Option<Row> {
        let Pushdown { filters, is_read, unread_end, .. } = self.pushdown;
        if !filters.is_empty() {
            let is_kept = self.evaluator.run(&[row], |Scratch { columns, arena, context }| {
                columns.resize(is_read.len(), Datum::Null);
                // The dataflow raises the error itself.
                Ok(filters.iter().any(|mfp| mfp.extend(columns, arena, *context).unwrap_or(true)))
            });
            if matches!(is_kept, Ok(false)) {
                return None;
            }
        }
        if !is_read.contains(&false) {
            return Some(row.to_row());
        }
        self.output.clear();
        let mut datums = row.iter();
        for is_read in &is_read[..is_read.len() - unread_end.1] {
            match datums.next_packed() {
                Some(column) if *is_read => self.output.append(column),
                _ => self.output.push(Datum::Null),
            }
        }
        self.output.append(unread_end.0.as_ref());
        Some(self.output.clone())
    }
}
