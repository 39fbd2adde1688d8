//! Streaming one side of a join past the table of the other.

use std::rc::Rc;

use freshet_plan::logical::JoinKind;
use freshet_repr::{Diff, Row};

use super::condition::Side;
use super::table::{Candidates, KeySpace, Table};
use crate::Rows;
use crate::stream::{self, Pulled, multiply_counts};

struct Probe {
    table: Rc<Table>,
    /// `None` once it has ended, or can change nothing more.
    input: Option<Rows>,
    current: Option<Current>,
    /// Which of the table's rows have a match; empty where that does not matter.
    matched: Vec<bool>,
    unmatched: usize,
    /// The rows of the table that are still to be passed on if they have no match.
    leftovers: std::ops::Range<usize>,
    /// Whether the table holds the left side of a semi-join or anti-join.
    filters_table: bool,
    /// How many rows have been streamed, and for each row of the table the last that has met it.
    streamed: u64,
    last_tried: Vec<u64>,
    space: KeySpace,
}

/// The streamed row whose matches are being found.
struct Current {
    row: Row,
    count: Diff,
    candidates: Candidates,
    matched: bool,
}

pub fn start(table: Rc<Table>, input: Rows) -> Rows {
    let length = table.rows().len();
    let keeps_unmatched = table.condition.keeps_unmatched(table.side);
    let filters_table = table.condition.filters_left() && table.side == Side::Left;
    let mut probe = Probe {
        table,
        input: Some(input),
        current: None,
        matched: vec![false; if keeps_unmatched || filters_table { length } else { 0 }],
        unmatched: length,
        leftovers: 0..if keeps_unmatched { length } else { 0 },
        filters_table,
        streamed: 0,
        last_tried: Vec::new(),
        space: KeySpace::default(),
    };
    stream::generate(move || probe.next())
}

impl Probe {
    fn next(&mut self) -> Pulled {
        loop {
            if let Some(row) = self.next_match()? {
                return Ok(Some(row));
            }
            if let Some(row) = self.finish_current() {
                return Ok(Some(row));
            }
            if self.filters_table && self.unmatched == 0 {
                return Ok(None);
            }
            let Some((row, count)) = self.input.as_mut().map_or(Ok(None), stream::pull)? else {
                self.input = None;
                return self.next_leftover();
            };
            self.streamed += 1;
            let candidates = self.table.candidates(row.as_ref(), &mut self.space)?;
            self.current = Some(Current { row, count, candidates, matched: false });
        }
    }

    fn next_match(&mut self) -> Pulled {
        let Some(current) = &mut self.current else { return Ok(None) };
        let (table, condition) = (&*self.table, &*self.table.condition);
        while let Some(index) = table.next_of(&mut current.candidates) {
            if matches!(&current.candidates, Candidates::Search(indexes, _) if indexes.len() > 1) {
                self.last_tried.resize(table.rows().len(), 0);
                if std::mem::replace(&mut self.last_tried[index], self.streamed) == self.streamed {
                    continue;
                }
            }
            if self.filters_table && self.matched[index] {
                if condition.is_only_keys() {
                    // Rows with one key all found their match together.
                    break;
                }
                condition.runtime.tick()?;
                continue;
            }
            let Some(pair) = table.pair(index, current.row.as_ref(), &mut self.space)? else {
                continue;
            };
            current.matched = true;
            if let Some(matched) = self.matched.get_mut(index) {
                *matched = true;
            }
            if !condition.filters_left() {
                return Ok(Some((
                    pair,
                    multiply_counts(current.count, table.rows().count(index))?,
                )));
            }
            if !self.filters_table {
                break;
            }
            self.unmatched -= 1;
            if condition.kind == JoinKind::Semi {
                return Ok(Some(table.rows().get(index)));
            }
        }
        Ok(None)
    }

    fn finish_current(&mut self) -> Option<(Row, Diff)> {
        let Current { row, count, matched, .. } = self.current.take()?;
        let (condition, side) = (&self.table.condition, self.table.side.other());
        if matched {
            return (condition.kind == JoinKind::Semi && side == Side::Left)
                .then_some((row, count));
        }
        condition.keeps_unmatched(side).then(|| (condition.unmatched(side, row.as_ref()), count))
    }

    fn next_leftover(&mut self) -> Pulled {
        let Table { condition, side, .. } = &*self.table;
        condition.runtime.tick()?;
        let rows = self.table.rows();
        let index = self.leftovers.find(|index| !self.matched[*index]);
        Ok(index.map(|index| (condition.unmatched(*side, rows.row(index)), rows.count(index))))
    }
}
