//! Reading a topic. Its offsets are kept here, with the rows, and never in Kafka.
//!
//! Say the source is at offset 70 and gets a second table. A consumer of its own gives that table the
//! records before 70, which commit as its first contents. Then one consumer reads on for both.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::source::TopicStart;
use freshet_repr::{Datum, Error, Interrupt, Result, Row, SqlState};
use freshet_table::{Intake, newest_rows};
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};

use super::lag::Marks;
use super::recipients::Recipients;
use super::topic::{Description, Event, Offsets, Topic, is_loss, loss};
use crate::ledger::{self, Note};
use crate::progress::Copied;
use crate::{Ingestion, SourceTable, Task};

/// How often the topic is looked at for its ends, new partitions and another id, and old rows are removed.
const SURVEY: Duration = Duration::from_secs(1);
/// Records gather for this long at most before they are committed.
const GATHERING: Duration = Duration::from_millis(50);

/// Which topic the offsets are of.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Bearings {
    topic_id: Option<[i64; 2]>,
    /// A time is looked up once, so that all tables start alike.
    starts: Offsets,
}

struct Reading<'a> {
    task: &'a Task<Ingestion>,
    spec: &'a Ingestion,
    name: &'a str,
    topic: Topic<'a>,
    intake: Intake<'a>,
    recipients: Recipients<'a>,
    bearings: Bearings,
    /// The next to read.
    offsets: Offsets,
}

fn stored_offsets(spec: &Ingestion) -> Result<Offsets> {
    let pair = |row: &Row| match Vec::from_iter(row.iter())[..] {
        [Datum::Int(partition), Datum::Int(offset)] => Some((partition as i32, offset)),
        _ => None,
    };
    Ok(newest_rows(&spec.progress)?.iter().filter_map(pair).collect())
}

/// Returns once the source has failed, or has other tables or connections.
pub fn consume(task: &Task<Ingestion>, name: &str, start: &TopicStart) -> Result<()> {
    let (spec, mut intake) = (&*task.spec(), Intake::new(&*task.host));
    let (loaded, new) = task.tables(spec);
    let recipients = Recipients::new(task, &loaded, spec)?;
    // Rows grow old while the brokers are away too.
    while recipients.remove_old_rows(&mut intake)? {
        task.interrupt.check()?;
    }
    let noted = ledger::note(task.host.ledger(), task.owner, Note::Topic)?;
    let mut reading = Reading {
        task,
        spec,
        name,
        topic: Topic::open(name, &spec.access())?,
        intake,
        recipients,
        bearings: noted.unwrap_or_default(),
        offsets: stored_offsets(spec)?,
    };
    let outcome = reading.find_bearings(loaded.is_empty().then_some(start));
    match outcome.and_then(|()| reading.load(&new)).and_then(|()| reading.follow()) {
        // Without a table, nothing is lost.
        Err(cause) if is_loss(&cause) && !task.tables(spec).0.is_empty() => {
            let cause = Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, cause.to_string());
            let hint =
                "Records have expired unread, or the topic is a new one. Create the source anew.";
            task.fail(task.owner, cause.with_hint(hint))
        }
        outcome => outcome,
    }
}

impl Reading<'_> {
    /// With a `start`, no table has anything yet, so the source begins anew at the topic's end.
    fn find_bearings(&mut self, start: Option<&TopicStart>) -> Result<()> {
        let Some(start) = start else { return self.partitions().map(drop) };
        let Description { partitions, id } = self.topic.describe()?;
        self.offsets = self.topic.look_up(partitions.iter().copied(), Offset::End)?;
        let starts = match start {
            TopicStart::Offsets(offsets) => (0..).zip(offsets.iter().copied()).collect(),
            TopicStart::Timestamp(millis) => {
                let found = self.topic.look_up(partitions, Offset::Offset(*millis))?;
                self.offsets.clone().into_iter().chain(found).collect()
            }
        };
        self.note(Bearings { topic_id: id, starts })
    }

    fn note(&mut self, bearings: Bearings) -> Result<()> {
        if bearings != self.bearings {
            ledger::set_note(&*self.task.host, self.task.owner, Note::Topic, &bearings)?;
            self.bearings = bearings;
        }
        Ok(())
    }

    /// Fails if the topic is another than the one that has been read.
    fn partitions(&mut self) -> Result<Vec<i32>> {
        let Description { partitions, id } = self.topic.describe()?;
        if id.zip(self.bearings.topic_id).is_some_and(|(id, known)| id != known) {
            return Err(loss(format!(
                "topic \"{}\" has been deleted and created again",
                self.name
            )));
        } else if self.bearings.topic_id.is_none() {
            self.note(Bearings { topic_id: id, ..self.bearings.clone() })?;
        }
        Ok(partitions)
    }

    fn seal(&mut self) -> Result<()> {
        let row = |(partition, offset): (&i32, &i64)| {
            Row::pack([Datum::Int((*partition).into()), Datum::Int(*offset)])
        };
        self.recipients.finish(&mut self.intake)?;
        self.intake.seal_at(&self.spec.progress, self.offsets.iter().map(row).collect()).map(drop)
    }

    /// Gives new tables all that the others have had.
    fn load(&mut self, tables: &[Arc<SourceTable>]) -> Result<()> {
        let mut recipients = Recipients::new(self.task, tables, self.spec)?;
        if !tables.is_empty() {
            // If records expire under this consumer, the next attempt starts after them.
            let passing =
                |cause: Error| Error::new(SqlState::CONNECTION_FAILURE, cause.to_string());
            let progress = &self.task.progress;
            let show =
                |copied| tables.iter().for_each(|it| progress.set_copied(it.owner(), copied));
            let outcome = self.read_history(&mut recipients, |copied| show(Some(copied)));
            show(None);
            outcome.map_err(|it| if is_loss(&it) { passing(it) } else { it })?;
        }
        self.recipients.append(recipients);
        self.recipients.starts.clone_from(&self.bearings.starts);
        self.seal()?;
        self.intake.commit_loaded(tables.iter().map(|table| Arc::clone(&table.shard)))
    }

    fn read_history(
        &mut self,
        recipients: &mut Recipients<'_>,
        show: impl Fn(Copied),
    ) -> Result<()> {
        let mut topic = Topic::open(self.name, &self.spec.access())?;
        let mut firsts = topic.look_up(self.offsets.keys().copied(), Offset::Beginning)?;
        for (partition, first) in &mut firsts {
            *first = self.bearings.starts.get(partition).map_or(*first, |start| *start.max(first));
        }
        let mut ends = self.offsets.clone();
        ends.retain(|partition, end| firsts.get(partition).is_some_and(|first| first < end));
        topic.read_from(ends.keys().map(|it| (*it, firsts[it])).collect())?;
        let estimate = ends.iter().map(|(partition, end)| (end - firsts[partition]) as u64).sum();
        let mut copied = Copied { rows: 0, estimate: Some(estimate) };
        while !ends.is_empty() {
            self.task.interrupt.check()?;
            show(copied);
            match topic.poll(Interrupt::POLL)? {
                Some(Event::Record(record)) => {
                    let Some(end) = ends.get(&record.partition()).copied() else { continue };
                    if record.offset() < end {
                        recipients.take(&record, &mut self.intake)?;
                        copied.rows += 1;
                    }
                    if record.offset() + 1 >= end {
                        ends.remove(&record.partition());
                    }
                }
                // The last offsets may be those of markers, or of records that have been compacted away.
                Some(Event::End(partition)) => _ = ends.remove(&partition),
                Some(Event::Overlap) | None => {}
            }
        }
        Ok(())
    }

    fn ends(&self) -> Result<Offsets> {
        self.topic.look_up(self.offsets.keys().copied(), Offset::End)
    }

    fn follow(&mut self) -> Result<()> {
        let mut marks = Marks::new(&self.task.progress, self.ends()?, self.spec.progress.upper());
        self.topic.read_from(self.offsets.clone())?;
        let (mut next_survey, mut has_old_rows) = (Instant::now(), false);
        while self.spec.is_like(&self.task.spec()) {
            self.task.interrupt.check()?;
            let (before, ticket) = (self.offsets.clone(), marks.new_ticket());
            let is_due = Instant::now() >= next_survey;
            if is_due || ticket.is_some() {
                let time = self.task.host.new_stamp();
                self.add_partitions()?;
                marks.add(time, self.ends()?, ticket);
                marks.report(&before);
                self.task.set_running();
            }
            if is_due {
                (next_survey, has_old_rows) = (Instant::now() + SURVEY, true);
            }
            has_old_rows = has_old_rows && self.recipients.remove_old_rows(&mut self.intake)?;
            self.gather(&mut marks)?;
            if self.offsets != before {
                self.seal()?;
                self.intake.commit()?;
            }
            marks.report(&self.offsets);
        }
        Ok(())
    }

    /// Each is read from its very first offset, so that records which have expired there are missed loudly.
    fn add_partitions(&mut self) -> Result<()> {
        for partition in self.partitions()? {
            if let std::collections::btree_map::Entry::Vacant(entry) = self.offsets.entry(partition)
            {
                self.topic.read_from([(partition, *entry.insert(0))].into())?;
            }
        }
        Ok(())
    }

    /// Takes the records that have come.
    fn gather(&mut self, marks: &mut Marks<'_>) -> Result<()> {
        let (mut deadline, mut has_ends) = (None, false);
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let wait = if deadline.is_some() { Duration::ZERO } else { Interrupt::POLL };
            let Some(event) = self.topic.poll(wait)? else { break };
            deadline.get_or_insert_with(|| Instant::now() + GATHERING);
            match event {
                Event::Record(record) => {
                    self.recipients.take(&record, &mut self.intake)?;
                    self.offsets.insert(record.partition(), record.offset() + 1);
                }
                Event::End(partition) => {
                    marks.pass(partition);
                    has_ends = true;
                }
                Event::Overlap => {}
            }
        }
        if has_ends {
            self.offsets.extend(self.topic.positions()?);
        }
        Ok(())
    }
}
