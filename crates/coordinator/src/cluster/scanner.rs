//! The threads that read the first contents of large inputs and write large outputs, so that the controller stays free.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_channel::Sender;
use freshet_compute::protocol::{DataflowId, Input};
use freshet_compute::{Pushdown, Thinned};
use freshet_repr::{Diff, Error, Result, Row, RowRef, Time, Update, stack};
use freshet_storage::{BlockScan, Piece, Scan, Spill};

use super::{Mailbox, Message};

const MAX_THREADS: usize = 8;
/// A task ends after this many chunks of its scan, or once it has this many bytes of output.
const TASK_CHUNKS: usize = 4;
const TASK_BYTES: usize = 256 << 10;
const BLOCKS_PER_PART: usize = 16;

/// What one thread at a time reads of an input.
pub enum Part {
    Rows(Scan),
    Blocks(Vec<BlockScan>),
}

impl Part {
    pub fn all_of(pieces: Vec<Piece>) -> Vec<Part> {
        let mut parts = Vec::new();
        for piece in pieces {
            match (piece, parts.last_mut()) {
                (Piece::Rows(scan), _) => parts.push(Part::Rows(scan)),
                (Piece::Block(block), Some(Part::Blocks(blocks)))
                    if blocks.len() < BLOCKS_PER_PART =>
                {
                    blocks.push(block);
                }
                (Piece::Block(block), _) => parts.push(Part::Blocks(vec![block])),
            }
        }
        parts
    }
}

pub struct Task {
    pub run: DataflowId,
    pub input: Input,
    pub time: Time,
    pub part: Part,
    pub pushdown: Arc<Pushdown>,
}

pub struct Scanned {
    pub task: Task,
    pub outcome: Result<Portion>,
}

#[derive(Default)]
pub struct Portion {
    pub updates: Vec<Update>,
    /// For each pass that reads the input.
    pub passed: Vec<Vec<Update>>,
    pub sums: Vec<Update>,
    /// The rows that the pushdown has kept back, and how many of those are in `sums`.
    pub filtered_out: Diff,
    pub summed: Diff,
    pub is_last: bool,
}

type Work = Box<dyn FnOnce() -> Message + Send>;

/// Its threads start with the first task, and end with it. The outbox bounds the tasks.
pub struct Scanner {
    pub threads: usize,
    tasks: Option<Sender<Work>>,
}

impl Scanner {
    pub fn new() -> Scanner {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Scanner { threads: cores.min(MAX_THREADS), tasks: None }
    }

    /// The answer is a [`Message::Scanned`].
    pub fn scan(&mut self, mut task: Task, mailbox: &Mailbox) -> Result<()> {
        let scan = move || Message::Scanned(Scanned { outcome: caught(|| task.read()), task });
        self.submit(Box::new(scan), mailbox)
    }

    /// The answer is a [`Message::Spilled`].
    pub fn spill(&mut self, run: DataflowId, spills: Vec<Spill>, mailbox: &Mailbox) -> Result<()> {
        let spill =
            move || Message::Spilled(run, caught(|| spills.into_iter().try_for_each(Spill::write)));
        self.submit(Box::new(spill), mailbox)
    }

    fn submit(&mut self, task: Work, mailbox: &Mailbox) -> Result<()> {
        let tasks = match &self.tasks {
            Some(tasks) => tasks,
            None => self.tasks.insert(start(self.threads, mailbox)?),
        };
        tasks.send(task).map_err(Error::internal)
    }
}

fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::internal("a scanner has panicked")))
}

fn start(threads: usize, mailbox: &Mailbox) -> Result<Sender<Work>> {
    let (sender, tasks) = crossbeam_channel::unbounded::<Work>();
    for _ in 0..threads {
        let (tasks, mailbox) = (tasks.clone(), mailbox.clone());
        let work = move || tasks.into_iter().for_each(|task| mailbox.send(task()));
        stack::thread("scanner").spawn(work).map_err(Error::internal)?;
    }
    Ok(sender)
}

impl Task {
    fn read(&mut self) -> Result<Portion> {
        match &mut self.part {
            Part::Rows(scan) => read_rows(scan, &self.pushdown),
            Part::Blocks(blocks) => read_blocks(blocks, &self.pushdown, self.time),
        }
    }
}

fn read_rows(scan: &mut Scan, pushdown: &Pushdown) -> Result<Portion> {
    let (mut portion, mut bytes, mut evaluator) = (Portion::default(), 0, pushdown.evaluator());
    let mut filter = |row: RowRef<'_>, count| {
        let kept = evaluator.apply(row);
        portion.filtered_out += if kept.is_none() { count } else { 0 };
        kept
    };
    for _ in 0..TASK_CHUNKS {
        let chunk = scan.next_filtered(&mut filter)?;
        portion.is_last = chunk.is_none();
        bytes += chunk.iter().flatten().map(Update::size).sum::<usize>();
        portion.updates.append(&mut chunk.unwrap_or_default());
        if portion.is_last || bytes >= TASK_BYTES {
            break;
        }
    }
    Ok(portion)
}

fn read_blocks(blocks: &mut Vec<BlockScan>, pushdown: &Pushdown, time: Time) -> Result<Portion> {
    let (mut evaluator, mut scanned) = (pushdown.batch_evaluator(), 0);
    while let Some(block) = blocks.pop_if(|_| evaluator.size() < TASK_BYTES) {
        scanned += block.row_count();
        evaluator.read(Box::new(block))?;
    }
    let Thinned { rows, passed, sums, summed_rows } = evaluator.finish()?;
    let filtered_out = scanned - rows.len() as Diff;
    let updates = |rows: Vec<Row>| {
        rows.into_iter().map(|row| Update { time, is_error: false, row, diff: 1 }).collect()
    };
    Ok(Portion {
        updates: updates(rows),
        passed: passed.into_iter().map(updates).collect(),
        sums: updates(sums),
        filtered_out,
        summed: summed_rows as Diff,
        is_last: blocks.is_empty(),
    })
}
