//! A row behind bytes that sort as its partition and its `ORDER BY` do.

use std::cmp::Ordering;

use freshet_expr::{Sweep, Window, compare_rows};
use freshet_repr::RowRef;
use smallvec::SmallVec;

#[derive(Clone, PartialEq, Eq)]
pub struct Placed {
    bytes: Box<[u8]>,
    row_start: u32,
    /// Whether peers are in the reverse of their order.
    is_backward: bool,
}

impl Placed {
    pub fn new(partition: RowRef<'_>, row: RowRef<'_>, window: &Window) -> Placed {
        Placed::swept(partition, row, window, Sweep { by_peers: false, is_backward: false })
    }

    /// A sweep by peers needs no row.
    pub fn swept(partition: RowRef<'_>, row: RowRef<'_>, window: &Window, sweep: Sweep) -> Placed {
        let mut bytes = Vec::with_capacity(partition.bytes().len() + row.bytes().len() + 32);
        bytes.extend_from_slice(partition.bytes());
        let columns: SmallVec<[_; 16]> = row.iter().collect();
        window.order_by.iter().for_each(|by| by.push_key(&mut bytes, columns[by.column]));
        let row_start = u32::try_from(bytes.len()).expect("a row has at most a gigabyte");
        bytes.extend_from_slice(if sweep.by_peers { &[] } else { row.bytes() });
        Placed { bytes: bytes.into(), row_start, is_backward: sweep.is_backward }
    }

    fn order(&self) -> &[u8] {
        &self.bytes[..self.row_start as usize]
    }

    pub fn row(&self) -> RowRef<'_> {
        RowRef::from_bytes(&self.bytes[self.row_start as usize..])
    }

    pub fn is_in(&self, partition: RowRef<'_>) -> bool {
        self.bytes.starts_with(partition.bytes())
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }
}

impl Ord for Placed {
    fn cmp(&self, other: &Placed) -> Ordering {
        let (first, second) = if self.is_backward { (other, self) } else { (self, other) };
        self.order().cmp(other.order()).then_with(|| compare_rows(first.row(), second.row()))
    }
}

impl PartialOrd for Placed {
    fn partial_cmp(&self, other: &Placed) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
