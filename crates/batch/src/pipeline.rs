//! Morsels, and the steps that each of their batches passes without being held.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use freshet_expr::{Context, Mfp};
use freshet_repr::vector::{BATCH_ROWS, Batch, BatchBuilder, Morsel, Request};
use freshet_repr::{Arena, Result, Row};

use crate::filter::Pass;
use crate::job::{Job, Reservation};
use crate::join::{Join, Probe};
use crate::reduce::Reduce;

/// The most morsels that a stream reads ahead, while they give few rows.
const MAX_WAVE: usize = 64;

/// The rows that have passed a place.
pub type Tally = Arc<AtomicU64>;

pub struct Pipeline {
    job: Arc<Job>,
    morsels: Vec<Box<dyn Morsel>>,
    request: Request,
    steps: Vec<Step>,
    arity: usize,
}

enum Step {
    Pass(Pass),
    Probe(Box<Probe>),
    Count(Tally),
}

/// Some rows of a large batch.
struct Slice(Arc<(Batch, Reservation)>, usize);

impl Morsel for Slice {
    fn read(self: Box<Self>, _: &Request, each: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        each(slice(&self.0.0, self.1))
    }
}

fn slice(batch: &Batch, start: usize) -> Batch {
    match batch.len <= BATCH_ROWS {
        true => batch.clone(),
        false => batch
            .pick(&Arc::new((start as u32..batch.len.min(start + BATCH_ROWS) as u32).collect())),
    }
}

/// A batch of any length, as batches of the usual one.
pub fn cut(batch: &Batch) -> impl Iterator<Item = Batch> {
    (0..batch.len).step_by(BATCH_ROWS).map(|start| slice(batch, start))
}

fn push(
    steps: &[Step],
    mut batch: Batch,
    job: &Job,
    each: &mut dyn FnMut(Batch) -> Result<()>,
) -> Result<()> {
    for (at, step) in steps.iter().enumerate() {
        match step {
            Step::Pass(pass) => batch = pass.apply(batch, job)?,
            Step::Probe(probe) => {
                return probe.push(&batch, job, &mut |it| push(&steps[at + 1..], it, job, each));
            }
            Step::Count(tally) => _ = tally.fetch_add(batch.len as u64, Ordering::Relaxed),
        }
        if batch.len == 0 {
            return Ok(());
        }
    }
    each(batch)
}

impl Pipeline {
    pub fn new(job: &Arc<Job>, morsels: Vec<Box<dyn Morsel>>, request: Request) -> Pipeline {
        Pipeline {
            job: Arc::clone(job),
            morsels,
            arity: request.columns.len(),
            request,
            steps: Vec::new(),
        }
    }

    /// Of rows that are in memory.
    pub fn over(job: &Arc<Job>, held: &Arc<(Batch, Reservation)>) -> Pipeline {
        let morsel = |start| Box::new(Slice(Arc::clone(held), start)) as Box<dyn Morsel>;
        let request = Request { columns: vec![true; held.0.columns.len()], ..Request::default() };
        Pipeline::new(job, (0..held.0.len).step_by(BATCH_ROWS).map(morsel).collect(), request)
    }

    pub(crate) fn job(&self) -> &Arc<Job> {
        &self.job
    }

    pub fn then(mut self, mfp: Mfp) -> Pipeline {
        self.arity = mfp.output_arity();
        self.steps.extend((!mfp.is_identity()).then(|| Step::Pass(Pass::new(mfp))));
        self
    }

    pub fn counted(mut self, tally: Tally) -> Pipeline {
        self.steps.push(Step::Count(tally));
        self
    }

    /// Joins with `held`. `other` is the other side, which is not opened if it cannot matter.
    pub fn join(
        job: &Arc<Job>,
        (join, held): (Join, (Batch, Reservation)),
        other: impl FnOnce() -> Result<Pipeline>,
    ) -> Result<Pipeline> {
        let (arity, probe) = (join.demand.len(), Probe::new(join, held, job)?);
        let mut all = if probe.is_idle() {
            Pipeline::new(job, Vec::new(), Request::default())
        } else {
            other()?
        };
        all.steps.push(Step::Probe(Box::new(probe)));
        Ok(Pipeline { arity, ..all })
    }

    /// Each thread adds its batches to a state of its own.
    pub(crate) fn fold<S: Send>(
        self,
        new: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, Batch) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let Pipeline { job, morsels, request, steps, .. } = self;
        let mut states = job.fold(morsels, &new, |state, morsel| {
            morsel.read(&request, &mut |batch| {
                job.check_interrupt()?;
                push(&steps, batch, &job, &mut |batch| add(state, batch))
            })
        })?;
        for (at, step) in steps.iter().enumerate() {
            let Step::Probe(probe) = step else { continue };
            let spare = parking_lot::Mutex::new(states);
            let take = || spare.lock().pop().unwrap_or_else(&new);
            states = job.fold(probe.remaining(), take, |state, rows| {
                push(&steps[at + 1..], probe.alone(&rows), &job, &mut |batch| add(state, batch))
            })?;
            states.append(&mut spare.into_inner());
        }
        Ok(states)
    }

    /// All rows as one batch, in no order.
    pub fn collect(self) -> Result<(Batch, Reservation)> {
        let (job, arity) = (Arc::clone(&self.job), self.arity);
        let new = || (BatchBuilder::new(vec![true; arity]), Reservation::new(&job));
        let add = |(rows, memory): &mut (BatchBuilder, Reservation), batch: Batch| {
            rows.extend(&batch);
            memory.grow_to(rows.size() + rows.count())
        };
        let mut parts = self.fold(new, add)?;
        parts.sort_by_key(|(rows, _)| rows.count());
        let mut all = parts.pop().unwrap_or_else(new);
        parts.into_iter().try_for_each(|(mut rows, _memory)| add(&mut all, rows.take()))?;
        Ok((all.0.take(), all.1))
    }

    /// The keys, then the aggregates.
    pub fn reduce(self, reduce: &Reduce) -> Result<Pipeline> {
        let job = Arc::clone(&self.job);
        let new = || (reduce.start(), Reservation::new(&job));
        let mut parts = self.fold(new, |(reduction, memory), batch| {
            reduction.add(&batch, &*job)?;
            memory.grow_to(reduction.size())
        })?;
        parts.sort_by_key(|(reduction, _)| reduction.count());
        let (mut all, mut memory) = parts.pop().unwrap_or_else(new);
        for (part, _memory) in parts {
            job.check_interrupt()?;
            all.merge(part);
            memory.grow_to(all.size())?;
        }
        Ok(Pipeline::over(&job, &Arc::new((all.finish()?, memory))))
    }

    /// The rows as they are pulled, in the order of the morsels, of which none may be long. A join is
    /// done in full first. From then on, only what would fail by row fails.
    pub fn into_rows(mut self) -> Result<impl Iterator<Item = Result<Row>> + use<>> {
        if self.steps.iter().any(|step| matches!(step, Step::Probe(_))) {
            self = Pipeline::over(&Arc::clone(&self.job), &Arc::new(self.collect()?));
        }
        let Pipeline { job, morsels, request, steps, .. } = self;
        let (mut morsels, request) =
            (morsels.into_iter().enumerate(), Request { is_ordered: true, ..request });
        let (mut wave, mut ready) = (1, VecDeque::<Result<Batch>>::new());
        let batches = std::iter::from_fn(move || {
            while ready.is_empty() && morsels.len() > 0 {
                let read = |all: &mut Vec<_>, (place, morsel): (usize, Box<dyn Morsel>)| {
                    let outcome = morsel.read(&request, &mut |batch| {
                        job.check_interrupt()?;
                        push_exactly(&steps, batch, &job, &mut |batch| all.push((place, Ok(batch))))
                    });
                    all.extend(outcome.err().map(|error| (place, Err(error))));
                    Ok(())
                };
                let all = job.fold(morsels.by_ref().take(wave).collect(), Vec::new, read);
                let mut all = all
                    .map_or_else(|it| vec![(0, Err(it))], |it| it.into_iter().flatten().collect());
                all.sort_by_key(|(place, _)| *place);
                ready.extend(all.into_iter().map(|(_, batch)| batch));
                let rows = ready.iter().flatten().map(|batch| batch.len).sum::<usize>();
                wave =
                    if rows > 2 * BATCH_ROWS { wave.div_ceil(2) } else { MAX_WAVE.min(2 * wave) };
            }
            ready.pop_front()
        });
        Ok(batches.flat_map(|batch| {
            let (rows, error) =
                batch.map_or_else(|it| (Batch::default(), Some(Err(it))), |it| (it, None));
            rows.into_rows().map(Ok).chain(error)
        }))
    }
}

/// As `push` without a join. Where a batch fails, its rows go one by one, up to the first that fails.
fn push_exactly(
    steps: &[Step],
    batch: Batch,
    job: &Job,
    each: &mut dyn FnMut(Batch),
) -> Result<()> {
    let Some((step, later)) = steps.split_first().filter(|_| batch.len > 0) else {
        if batch.len > 0 {
            each(batch);
        }
        return Ok(());
    };
    let Step::Pass(pass) = step else {
        return push(&steps[..1], batch, job, &mut |batch| push_exactly(later, batch, job, each));
    };
    if let Ok(output) = pass.apply(batch.clone(), job) {
        return push_exactly(later, output, job, each);
    }
    let mut output = BatchBuilder::new(pass.mfp.projection.iter().map(|_| true));
    let outcome = batch.into_rows().try_for_each(|row| {
        let kept = pass.mfp.eval(&mut row.iter().collect(), &Arena::new(), job)?;
        kept.iter().for_each(|row| output.push(row.as_ref()));
        freshet_repr::memory::check_room(output.size())
    });
    push_exactly(later, output.take(), job, each).and(outcome)
}
