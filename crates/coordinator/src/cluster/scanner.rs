//! The threads that read the first contents of large inputs, so that the controller stays free.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_channel::Sender;
use freshet_compute::Pushdown;
use freshet_compute::protocol::{DataflowId, Input};
use freshet_repr::{Diff, Error, Result, RowRef, Update, stack};
use freshet_storage::Scan;

use super::{Mailbox, Message};

const MAX_THREADS: usize = 8;
/// A task ends after this many chunks of its scan, or once it has this many bytes of output.
const TASK_CHUNKS: usize = 4;
const TASK_BYTES: usize = 256 << 10;

pub struct Task {
    pub run: DataflowId,
    pub input: Input,
    pub scan: Scan,
    pub pushdown: Option<Arc<Pushdown>>,
}

pub struct Scanned {
    pub task: Task,
    pub outcome: Result<Portion>,
}

#[derive(Default)]
pub struct Portion {
    pub updates: Vec<Update>,
    /// The rows that the pushdown has kept back.
    pub filtered_out: Diff,
    pub is_last: bool,
}

/// Its threads start with the first task, and end with it. The outbox bounds the tasks.
pub struct Scanner {
    pub threads: usize,
    tasks: Option<Sender<Task>>,
}

impl Scanner {
    pub fn new() -> Scanner {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Scanner { threads: cores.min(MAX_THREADS), tasks: None }
    }

    /// The answer is a [`Message::Scanned`].
    pub fn submit(&mut self, task: Task, mailbox: &Mailbox) -> Result<()> {
        let tasks = match &self.tasks {
            Some(tasks) => tasks,
            None => self.tasks.insert(start(self.threads, mailbox)?),
        };
        tasks.send(task).map_err(Error::internal)
    }
}

fn start(threads: usize, mailbox: &Mailbox) -> Result<Sender<Task>> {
    let (sender, tasks) = crossbeam_channel::unbounded::<Task>();
    for _ in 0..threads {
        let (tasks, mailbox) = (tasks.clone(), mailbox.clone());
        let work = move || {
            for mut task in tasks {
                let outcome = catch_unwind(AssertUnwindSafe(|| task.read()));
                let outcome =
                    outcome.unwrap_or_else(|_| Err(Error::internal("a scan has panicked")));
                mailbox.send(Message::Scanned(Scanned { task, outcome }));
            }
        };
        stack::thread("scanner").spawn(work).map_err(Error::internal)?;
    }
    Ok(sender)
}

impl Task {
    fn read(&mut self) -> Result<Portion> {
        let (mut portion, mut bytes) = (Portion::default(), 0);
        let mut evaluator = self.pushdown.as_deref().map(Pushdown::evaluator);
        let mut filter = |row: RowRef<'_>, count| {
            let kept = evaluator.as_mut().map_or_else(|| Some(row.to_row()), |it| it.apply(row));
            portion.filtered_out += if kept.is_none() { count } else { 0 };
            kept
        };
        for _ in 0..TASK_CHUNKS {
            let chunk = self.scan.next_filtered(&mut filter)?;
            portion.is_last = chunk.is_none();
            bytes += chunk.iter().flatten().map(Update::size).sum::<usize>();
            portion.updates.append(&mut chunk.unwrap_or_default());
            if portion.is_last || bytes >= TASK_BYTES {
                break;
            }
        }
        Ok(portion)
    }
}
