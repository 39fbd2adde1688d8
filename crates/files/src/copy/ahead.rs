//! Parsing the lines of a large `COPY` on other threads, while the session writes the earlier ones.
//!
//! A decoder stops at the first line of a block that it cannot parse, be it for an error, a large
//! value or a name that only the session knows. The session parses the rest of that block itself.

use std::collections::VecDeque;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use freshet_catalog::load::CopyFrom;
use freshet_expr::Context;
use freshet_repr::codec::{self, TextSettings};
use freshet_repr::{Error, Result, Row, RowRef, memory};

use super::input::Input;
use super::lines::Lines;
use super::parse::LineParser;

/// The session writes rows about as fast as one thread parses them, unless they are wide.
const MAX_DECODERS: usize = 3;
const BLOCK_BYTES: usize = 64 << 10;
/// With less, the threads wake each other so often that the system keeps them on one core.
const MAX_PENDING_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Block {
    text: Vec<u8>,
    /// Where each line ends in `text`, and its number.
    lines: Vec<(usize, u64)>,
    /// The values of the first lines, and where those of each end.
    values: Row,
    ends: Vec<usize>,
}

impl Block {
    fn parse(&mut self, parser: &mut LineParser, settings: &TextSettings) {
        let mut start = 0;
        for (end, _) in &self.lines {
            let line = &self.text[std::mem::replace(&mut start, *end)..*end];
            // Only the session's own memory is held to a limit.
            if line.len().max(self.values.bytes().len()) > 4 * BLOCK_BYTES
                || codec::utf8(line).is_err()
                || parser.parse(line, settings, &mut self.values).is_err()
            {
                return;
            }
            self.ends.push(self.values.bytes().len());
        }
    }
}

pub struct Line<'a> {
    pub text: &'a [u8],
    pub number: u64,
    /// If it has been parsed.
    pub values: Option<RowRef<'a>>,
}

pub struct ReadAhead {
    decoders: Sender<(Block, Sender<Block>)>,
    pending: VecDeque<Receiver<Block>>,
    pending_bytes: usize,
    current: Block,
    /// The lines of `current` that have been given out.
    taken: usize,
    /// What follows the pending lines.
    end: Option<Result<()>>,
}

impl ReadAhead {
    /// `None` without a second core, or a thread for it.
    pub fn start(copy: &CopyFrom, context: &dyn Context) -> Option<ReadAhead> {
        let spare_cores = std::thread::available_parallelism().ok()?.get().checked_sub(2)? + 1;
        let (decoders, work) = unbounded::<(Block, Sender<Block>)>();
        for work in vec![work; spare_cores.min(MAX_DECODERS)] {
            let (time_zone, styles) = (context.time_zone().clone(), context.styles());
            let (mut parser, settings) =
                (LineParser::new(copy), TextSettings { time_zone, styles });
            let decode = move || {
                for (mut block, back) in work {
                    block.parse(&mut parser, &settings);
                    _ = back.send(block);
                }
            };
            let thread = std::thread::Builder::new().name("decoder".to_owned());
            thread.stack_size(freshet_repr::stack::FULL_SIZE).spawn(decode).ok()?;
        }
        let (pending, current) = Default::default();
        Some(ReadAhead { decoders, pending, pending_bytes: 0, current, taken: 0, end: None })
    }

    pub fn next(&mut self, lines: &mut Lines, input: &mut Input<'_>) -> Result<Option<Line<'_>>> {
        while self.taken == self.current.lines.len() {
            self.taken = 0;
            let mut spent = Some(std::mem::take(&mut self.current));
            while self.end.is_none() && self.pending_bytes < memory::buffer_size(MAX_PENDING_BYTES)
            {
                self.hand_out(spent.take().unwrap_or_default(), lines, input);
            }
            let Some(next) = self.pending.pop_front() else {
                return self.end.replace(Ok(())).unwrap_or(Ok(())).map(|()| None);
            };
            self.current = next.recv().map_err(|_| Error::internal("a decoder has ended"))?;
            self.pending_bytes -= self.current.text.len() + self.current.lines.len();
        }
        let (Block { text, lines, values, ends }, at) = (&self.current, self.taken);
        self.taken += 1;
        let (before, (end, number)) = (at.checked_sub(1), lines[at]);
        let values = ends.get(at).map(|end| &values.bytes()[before.map_or(0, |it| ends[it])..*end]);
        let text = &text[before.map_or(0, |it| lines[it].0)..end];
        Ok(Some(Line { text, number, values: values.map(RowRef::from_bytes) }))
    }

    /// Blocks are used again, so that no memory is taken on one thread and freed on another.
    fn hand_out(&mut self, mut block: Block, lines: &mut Lines, input: &mut Input<'_>) {
        block.text.clear();
        block.lines.clear();
        block.values.clear();
        block.ends.clear();
        while self.end.is_none() && block.text.len() + block.lines.len() < BLOCK_BYTES {
            match lines.next(input) {
                Ok(Some(line)) => {
                    block.text.extend_from_slice(line);
                    block.lines.push((block.text.len(), lines.number));
                }
                end => self.end = Some(end.map(drop)),
            }
        }
        let (back, parsed) = bounded(1);
        self.pending_bytes += block.text.len() + block.lines.len();
        self.pending.push_back(parsed);
        _ = self.decoders.send((block, back));
    }
}
