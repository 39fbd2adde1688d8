//! Rows for which an operator has no memory. They come back from the disk by key, a few keys at a time.

use std::cell::RefCell;
use std::rc::Rc;

use freshet_repr::sorter::{Record, Sorted, Sorter};
use freshet_repr::{Datum, Diff, Result, RowRef, key};

use crate::runtime::Runtime;
use crate::{Rows, stream};

/// A batch ends with the key that takes it past this size.
const BATCH_BYTES: usize = 64 << 10;
/// Each key ends with it, so that the rows of a key stay in the order of their arrival.
const NUMBER_BYTES: usize = size_of::<u64>();

pub struct Overflow {
    runtime: Rc<Runtime>,
    sorter: Sorter,
    key: Vec<u8>,
    rows: u64,
    pub bytes: usize,
}

impl Overflow {
    pub fn new(runtime: &Rc<Runtime>) -> Overflow {
        let (runtime, sorter) = (Rc::clone(runtime), runtime.sorter());
        Overflow { runtime, sorter, key: Vec::new(), rows: 0, bytes: 0 }
    }

    /// All keys have as many values.
    pub fn push<'a>(
        &mut self,
        key: impl IntoIterator<Item = Datum<'a>>,
        row: RowRef<'_>,
        count: Diff,
    ) -> Result<()> {
        self.key.clear();
        key.into_iter().for_each(|value| key::push(&mut self.key, value));
        self.key.extend(self.rows.to_be_bytes());
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.bytes().len());
        let record = Record { key: &self.key, value: row.bytes(), count };
        self.sorter.push(record, &|| self.runtime.context().check_interrupt())
    }

    fn finish(&mut self) -> Result<Sorted> {
        self.sorter.finish(&|| self.runtime.context().check_interrupt())
    }

    /// In the order of their keys.
    pub fn into_rows(mut self) -> Result<Rows> {
        Ok(sorted_rows(self.finish()?, self.runtime))
    }

    /// What `process` makes of each batch, which has all the rows of its keys. It reads them all.
    pub fn in_batches(mut self, mut process: impl FnMut(Rows) -> Result<Rows> + 'static) -> Rows {
        let batches = std::iter::once_with(move || {
            let sorted = self.finish()?;
            let mut rest = Batches { sorted, key: Vec::new(), ahead: None };
            rest.advance()?;
            let (rest, runtime) = (Rc::new(RefCell::new(rest)), self.runtime);
            Ok(stream::concat(std::iter::from_fn(move || {
                rest.borrow().ahead.as_ref()?;
                let (rest, runtime, mut bytes) = (Rc::clone(&rest), Rc::clone(&runtime), 0);
                Some(process(stream::generate(move || {
                    runtime.tick()?;
                    let mut rest = rest.borrow_mut();
                    let goes_on =
                        |(_, is_new_key): &mut (_, bool)| !*is_new_key || bytes < BATCH_BYTES;
                    let Some((row, _)) = rest.ahead.take_if(goes_on) else { return Ok(None) };
                    bytes += size_of_val(&row) + row.0.bytes().len();
                    rest.advance().map(|()| Some(row))
                })))
            })))
        });
        stream::concat(batches)
    }
}

struct Batches {
    sorted: Sorted,
    key: Vec<u8>,
    /// The next row, and whether it has another key than the one before.
    ahead: Option<((freshet_repr::Row, Diff), bool)>,
}

impl Batches {
    fn advance(&mut self) -> Result<()> {
        self.ahead = self.sorted.next_record()?.map(|Record { key, value, count }| {
            let key = &key[..key.len() - NUMBER_BYTES];
            let is_new_key = key != self.key;
            key.clone_into(&mut self.key);
            ((RowRef::from_bytes(value).to_row(), count), is_new_key)
        });
        Ok(())
    }
}

/// Of records whose values are rows.
pub fn sorted_rows(mut sorted: Sorted, runtime: Rc<Runtime>) -> Rows {
    stream::generate(move || {
        runtime.tick()?;
        Ok(sorted.next_record()?.map(|it| (RowRef::from_bytes(it.value).to_row(), it.count)))
    })
}
