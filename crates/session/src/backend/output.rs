//! What the client gets, and when it leaves.

use freshet_repr::codec::{self, TextContext};
use freshet_repr::{Charset, Datum};
use std::borrow::Cow;
use std::rc::Rc;
use std::time::Instant;

use freshet_bind::OutputColumn;
use freshet_coordinator::StatementKey;
use freshet_repr::datetime::wall_clock;
use freshet_repr::{Result, Row, error, memory};
use freshet_syntax::Statement;

use super::Backend;
use crate::client::{Client, Format, Response, Severity, Status};
use crate::executor::{Outcome, Tag};
use crate::session::Session;
use crate::stream::{Next, Stream};

/// Output is written in pieces of about this size.
const WRITE_SIZE: usize = 64 << 10;
/// The output that is held back for a retry of a transaction that has only read so far.
const HELD_FOR_READER: usize = 1 << 20;
const HELD_FOR_WRITER: usize = 64 << 20;
const SHOWN_QUERY_BYTES: usize = 1024;

impl Backend<'_> {
    /// After any notices that have come up before it.
    pub(super) fn send(&mut self, response: Response<'_>) {
        self.send_notices();
        self.pipeline.client.send(response);
    }

    pub(super) fn send_notices(&mut self) {
        self.pipeline.send_notices(&mut self.session.notices);
    }

    /// Does what a statement has left to do, for up to `limit` rows. Returns its tag, and whether the
    /// limit was reached.
    pub(super) fn finish(
        &mut self,
        outcome: Outcome,
        columns: &[OutputColumn],
        formats: &[Format],
        limit: Option<u64>,
    ) -> Result<(Cow<'static, str>, bool)> {
        self.pipeline.client.set_charset(self.session.settings.current().charset.as_ref());
        self.send_notices();
        let counted = |tag, count| (Tag::Counted(tag).with_count(count), false);
        let finished = match outcome {
            Outcome::Done(tag) => (tag, false),
            Outcome::Rows(stream, tag) => {
                let text = &*self.session.text_context(columns.iter().map(|it| &it.column.ty));

                let charset = self.pipeline.client.charset();
                let count = self.drain(stream, limit, |client, row| {
                    match &charset {
                        None => client.send(Response::Row { row, columns, formats, text }),
                        Some(charset) => client.send(Response::ConvertedRow(&converted(
                            row, columns, formats, text, charset,
                        )?)),
                    }
                    Ok(())
                })?;
                (tag.with_count(count), Some(count) == limit)
            }
            Outcome::Skip(stream) => counted("MOVE", self.drain(stream, None, |_, _| Ok(()))?),
            Outcome::CopyIn(copy) => counted("COPY", self.copy_in(&copy)?),
            Outcome::CopyOut(stream, columns, options) => {
                counted("COPY", self.copy_out(stream, &columns, &options)?)
            }
        };
        self.session.apply_effects().map(|()| finished)
    }

    /// Hands up to `limit` rows to `emit`, and returns their number.
    pub(super) fn drain(
        &mut self,
        mut stream: Stream,
        limit: Option<u64>,
        mut emit: impl FnMut(&mut dyn Client, &Row) -> Result<()>,
    ) -> Result<u64> {
        let mut count = 0;
        while Some(count) != limit {
            match stream.next(None, &self.session.interrupt)? {
                Next::Row(row) => {
                    // Its message can be larger, and goes to a buffer that doubles.
                    memory::check_room(3 * row.bytes().len()).and_then(|()| memory::check())?;
                    emit(self.pipeline.client, &row)?;
                    count += 1;
                    if count % 256 == 0 {
                        self.session.interrupt.check()?;
                    }
                    self.flush_if_full()?;
                }
                Next::Pause if self.pipeline.client.can_stream() => self.flush()?,
                Next::Pause => {
                    return Err(error!(FEATURE_NOT_SUPPORTED, "a subscription needs a stream")
                        .with_hint("Send the header \"Accept: application/x-ndjson\"."));
                }
                Next::Warning(warning) => {
                    let settings = self.session.settings.current();
                    self.session.notices.push(Severity::Warning, warning, settings);
                    self.send_notices();
                    self.flush()?;
                }
                Next::End => break,
            }
        }
        Ok(count)
    }

    pub(super) fn flush_if_full(&mut self) -> Result<()> {
        let queued = self.pipeline.client.queued();
        if queued < WRITE_SIZE {
            return Ok(());
        }
        let limit = match self.session.attempt.as_ref().filter(|_| self.pipeline.can_replay()) {
            None => WRITE_SIZE,
            Some(attempt) if attempt.losses > 0 || self.session.block.has_written() => {
                memory::buffer_size(HELD_FOR_WRITER).max(HELD_FOR_READER)
            }
            Some(_) => HELD_FOR_READER,
        };
        if queued < limit { Ok(()) } else { self.flush() }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.end_attempt();
        self.session.interrupt.note_wait();
        self.flush_due = false;
        self.pipeline.client.flush().inspect_err(|_| self.session.interrupt.disconnect())
    }

    pub(super) fn ready(&mut self) {
        self.show_waiting();
        self.send_notices();
        self.queue_notifications();
        self.report_settings();
        self.pipeline.client.send(Response::Ready(self.session.block.status));
        self.flush_due = true;
    }

    /// They go out only between transactions.
    fn queue_notifications(&mut self) {
        let Session { block, effects, attempt, .. } = &self.session;
        if block.status == Status::Idle && !block.has_snapshot() && attempt.is_none() {
            for message in effects.listener.borrow().iter().flat_map(|it| it.take()) {
                self.pipeline.client.send(Response::Notification(&message));
                self.flush_due = true;
            }
        }
    }

    /// Before it waits for the client.
    pub(super) fn send_notifications(&mut self) -> Result<()> {
        if let Some(listener) = &*self.session.effects.listener.borrow() {
            listener.wake_with(|| self.pipeline.client.waker())?;
        }
        self.queue_notifications();
        Ok(())
    }

    pub(super) fn report_settings(&mut self) {
        let current = self.session.settings.current();
        if self.reported.as_ref().is_some_and(|reported| Rc::ptr_eq(reported, current)) {
            return;
        }

        self.pipeline.client.set_charset(current.charset.as_ref());
        for (name, value) in current.to_report(self.reported.as_deref()) {
            self.pipeline.client.send(Response::Setting { name, value });
        }
        let application = current.get("application_name").unwrap_or_default();
        application.clone_into(&mut self.slot.edit().application);
        self.reported = Some(Rc::clone(current));
    }

    pub(super) fn show_running(&self, statement: &Statement) {
        self.show_text(statement.text());
    }

    pub(super) fn show_text(&self, text: &str) {
        let mut activity = self.slot.edit();
        text[..text.floor_char_boundary(SHOWN_QUERY_BYTES)].clone_into(&mut activity.query);
        (activity.state, activity.changed_at) = ("active", self.session.request_timestamp);
        activity.query_start = Some(self.session.request_timestamp);
        activity.transaction_start = self.session.block.started_at;
    }

    /// For `pg_stat_statements`.
    pub(super) fn note_run(&self, statement: &Statement, start: Instant, tag: &str) {
        let Session { coordinator, database, settings, .. } = &self.session;
        let (role, fingerprint) = (settings.current().identity.user, statement.fingerprint);
        let rows = tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0);
        let key = StatementKey { role, database: *database, fingerprint };
        coordinator.statements.note(key, (start.elapsed(), rows), || statement.normalized());
    }

    pub(super) fn show_waiting(&self) {
        let mut activity = self.slot.edit();
        activity.changed_at = wall_clock();
        (activity.state, activity.transaction_start) = match self.session.block.status {
            Status::Idle => ("idle", None),
            Status::InBlock => ("idle in transaction", self.session.block.started_at),
            Status::Failed => ("idle in transaction (aborted)", None),
        };
    }
}

fn converted(
    row: &Row,
    columns: &[OutputColumn],
    formats: &[Format],
    context: &dyn TextContext,
    charset: &Charset,
) -> Result<Vec<Option<Vec<u8>>>> {
    let value = |(index, (datum, output)): (usize, (Datum<'_>, &OutputColumn))| {
        let (ty, mut text, mut binary) = (&output.column.ty, String::new(), Vec::new());
        match Format::of(formats, index) {
            _ if datum.is_null() => return Ok(None),
            Format::Text => codec::write_text(datum, ty, context, &mut text)
                .and_then(|()| charset.encode(&text)),
            Format::Binary => {
                codec::write_binary(datum, ty, &mut binary);
                let encode = |bytes: &[u8]| {
                    if bytes.is_ascii() {
                        Ok(bytes.to_vec())
                    } else {
                        charset.encode(codec::utf8(bytes)?)
                    }
                };
                codec::transcode_binary(&binary, ty, &encode)
            }
        }
        .map(Some)
    };
    row.iter().zip(columns).enumerate().map(value).collect()
}
