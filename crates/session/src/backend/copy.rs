//! `COPY FROM STDIN` and `COPY TO STDOUT`.

mod decode;
mod encode;
mod fields;
mod input;
mod lines;

use std::time::Instant;

use bytes::Bytes;
use freshet_bind::{CopyFormat, CopyFrom, CopyOptions, WriteKind};
use freshet_repr::{Column, Interrupt, Result, bail};

use self::decode::Decoder;
pub use self::encode::Encoder;
use self::input::Input;
use crate::client::{Client, Format, Request, Response};
use crate::retry::keep_chunk;
use crate::session::{Session, connection_lost};
use crate::stream::Stream;
use crate::transaction::Surroundings;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

fn wire_format(options: &CopyOptions) -> Format {
    if options.format == CopyFormat::Binary { Format::Binary } else { Format::Text }
}

impl Session<'_> {
    pub fn copy_from(&mut self, copy: &CopyFrom, surroundings: &Surroundings) -> Result<u64> {
        let mut kept = self.kept_copy_input().map(Vec::into_iter);
        if kept.is_none() {
            let format = wire_format(&copy.options);
            self.client.send(Response::CopyIn { format, columns: copy.columns.len() });
            self.flush_before_copy()?;
        }
        let mut received = || -> Result<_> {
            match &mut kept {
                Some(kept) => Ok(kept.next()),
                None => Ok(next_chunk(self.client, &self.interrupt)?
                    .inspect(|chunk| keep_chunk(&mut self.attempt, chunk))),
            }
        };
        let mut chunks = || match (received()?, &copy.options.charset) {
            (Some(chunk), Some(charset)) => Ok(Some(charset.decode(&chunk)?.into())),
            (chunk, _) => Ok(chunk),
        };
        let mut decoder = Decoder::new(copy, Input::new(&mut chunks), &*surroundings.context);
        let transaction = self.block.open()?;
        let count =
            transaction.write(&copy.table, WriteKind::Insert, &mut decoder, None, surroundings);
        count.map_err(|error| decoder.locate(error))
    }

    pub fn copy_to(
        &mut self,
        stream: &mut Stream,
        columns: &[Column],
        options: &CopyOptions,
    ) -> Result<u64> {
        let format = wire_format(options);
        self.client.send(Response::CopyOut { format, columns: columns.len() });
        let context = self.text_context(columns.iter().map(|column| &column.ty));
        let mut encoder = Encoder::new(columns, options, &*context);
        if let Some(header) = encoder.header()? {
            self.client.send(Response::CopyData(header));
        }
        let count = self.drain(stream, None, |client, row| {
            client.send(Response::CopyData(encoder.row(row)?));
            Ok(())
        })?;
        if let Some(trailer) = encoder.trailer() {
            self.client.send(Response::CopyData(trailer));
        }
        self.client.send(Response::CopyDone);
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
            Some(Request::Terminate) => return Err(connection_lost(interrupt)),
            Some(_) => {
                interrupt.disconnect();
                bail!(PROTOCOL_VIOLATION, "unexpected message type during COPY from stdin");
            }
        }
    }
}
