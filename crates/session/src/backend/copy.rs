//! The messages of `COPY FROM STDIN` and `COPY TO STDOUT`.

use crate::calls::Calls;
use freshet_repr::{Charset, DatumKind, Error, Type};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use freshet_catalog::load::{CopyFormat, CopyFrom, CopyOptions};
use freshet_files::CopyEncoder;
use freshet_repr::{Column, Interrupt, Result, bail};

use super::Backend;
use crate::client::{Client, Format, Request, Response};
use crate::stream::Stream;
use crate::table_locks::{Effect, TableLocks};

fn wire_format(options: &CopyOptions) -> Format {
    if options.format == CopyFormat::Binary { Format::Binary } else { Format::Text }
}

impl Backend<'_> {
    /// The client's encoding, if the data is to be converted to and from that.
    fn copy_charset<'c>(
        &self,
        options: &CopyOptions,
        mut columns: impl Iterator<Item = &'c Column>,
    ) -> Result<Option<Arc<Charset>>> {
        let charset = self.pipeline.client.charset().filter(|_| !options.names_encoding);
        if charset.is_none() || options.format != CopyFormat::Binary {
            return Ok(charset);
        }
        let is_plain = |ty: &Type| ty.length() > 0 || matches!(ty, Type::Numeric | Type::Bytea);
        match columns.all(|column| {
            is_plain(&column.ty)
                && column.ty.datum_kind() != DatumKind::Enum
                && !column.ty.is_string()
        }) {
            true => Ok(None),
            false => Err(Error::unsupported("a binary COPY of text in this client encoding")),
        }
    }

    pub(super) fn copy_in(&mut self, copy: &CopyFrom) -> Result<u64> {
        let charset = self.copy_charset(
            &copy.options,
            copy.columns.iter().map(|it| &copy.table.item.columns()[*it]),
        )?;
        let session_context =
            &self.session.calling_context(Calls::of_copy(&copy.table, &self.session.catalog()));
        let (pipeline, interrupt) = (&mut self.pipeline, &session_context.interrupt);
        let mut kept = pipeline.kept_copy_input().map(Vec::into_iter);
        if kept.is_none() {
            let format = wire_format(&copy.options);
            pipeline.client.send(Response::CopyIn { format, columns: copy.columns.len() });
            self.flush_due = false;
            interrupt.note_wait();
            // The client may take any time, so nobody should wait for a lock that it has given back.
            self.session.effects.locks.borrow_mut().release_surplus();
            pipeline.begin_copy().inspect_err(|_| interrupt.disconnect())?;
        }
        let mut chunks = || match &mut kept {
            Some(kept) => Ok(kept.next()),
            None => {
                Ok(next_chunk(pipeline.client, interrupt)?.inspect(|it| pipeline.keep_chunk(it)))
            }
        };

        let mut converted = || match (chunks()?, &charset) {
            (Some(chunk), Some(charset)) => Ok(Some(charset.decode(&chunk)?.into())),
            (chunk, _) => Ok::<_, Error>(chunk),
        };
        let count = self.session.copy_from(copy, &mut converted, session_context)?;
        self.session
            .end_statement(&TableLocks { effect: Effect::Changes, ..TableLocks::default() })
            .map(|()| count)
    }

    pub(super) fn copy_out(
        &mut self,
        stream: Stream,
        columns: &[Column],
        options: &CopyOptions,
    ) -> Result<u64> {
        let converting;
        let options = match self.copy_charset(options, columns.iter())? {
            Some(charset) => {
                converting =
                    CopyOptions { charset: Some(Charset::clone(&charset)), ..options.clone() };
                &converting
            }
            None => options,
        };
        let format = wire_format(options);
        self.send(Response::CopyOut { format, columns: columns.len() });
        let context = self.session.text_context(columns.iter().map(|column| &column.ty));
        let mut encoder = CopyEncoder::new(columns, options, &*context);
        if let Some(header) = encoder.header()? {
            self.send(Response::CopyData(header));
        }
        let count = self.drain(stream, None, |client, row| {
            client.send(Response::CopyData(encoder.row(row)?));
            Ok(())
        })?;
        if let Some(trailer) = encoder.trailer() {
            self.send(Response::CopyData(trailer));
        }
        self.send(Response::CopyDone);
        Ok(count)
    }
}

fn next_chunk(client: &mut dyn Client, interrupt: &Interrupt) -> Result<Option<Bytes>> {
    loop {
        interrupt.check()?;
        let deadline = (!client.has_request()).then(|| Instant::now() + Interrupt::POLL);
        match client.receive(deadline).inspect_err(|_| interrupt.disconnect())? {
            Some(Request::CopyData(chunk)) => return Ok(Some(chunk)),
            Some(Request::CopyDone) => return Ok(None),
            Some(Request::CopyFail(reason)) => {
                bail!(QUERY_CANCELED, "COPY from stdin failed: {reason}")
            }
            // Drivers send these after every statement, before they know that it is a `COPY`.
            Some(Request::Flush | Request::Sync) | None => {}
            Some(Request::Terminate) => {
                interrupt.disconnect();
                interrupt.check()?;
                bail!(CONNECTION_FAILURE, "connection lost");
            }
            Some(_) => {
                interrupt.disconnect();
                bail!(PROTOCOL_VIOLATION, "unexpected message type during COPY from stdin");
            }
        }
    }
}
