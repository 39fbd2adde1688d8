//! Window functions, a partition at a time.

use std::rc::Rc;

use freshet_expr::Window;
use freshet_repr::{Result, Row};

use crate::groups::Groups;
use crate::meter::Meter;
use crate::node::Node;
use crate::overflow::Overflow;
use crate::runtime::{Reservation, Runtime};
use crate::store::RowStore;
use crate::{Rows, stream};

pub fn new(runtime: &Rc<Runtime>, input: Node, window: Window, meter: Meter) -> Node {
    let arity = input.arity + window.calls.len();
    let (runtime, window) = (Rc::clone(runtime), Rc::new(window));
    input.then(arity, move |rows| run(&runtime, &window, rows, Some(&meter)))
}

/// With a meter, it may go to disk.
fn run(
    runtime: &Rc<Runtime>,
    window: &Rc<Window>,
    mut rows: Rows,
    meter: Option<&Meter>,
) -> Result<Rows> {
    let (mut all, mut groups) = (RowStore::new(runtime), Groups::new(runtime));
    let mut memory = Reservation::new(runtime);
    let mut partitions: Vec<Vec<usize>> = Vec::new();
    while let Some((row, count)) = stream::pull(&mut rows)? {
        let partition = groups.number(&row, &window.partition_by)?;
        if partition == partitions.len() {
            memory.grow(size_of::<Vec<usize>>())?;
            partitions.push(Vec::new());
        }
        memory.grow(size_of::<usize>())?;
        partitions[partition].push(all.len());
        all.push(row.as_ref(), count)?;
        if let Some(meter) =
            meter.filter(|_| partitions.len() > 1 && runtime.should_spill(all.bytes()))
        {
            meter.note_spill();
            drop((groups, partitions, memory));
            return run_on_disk(runtime, window, Box::new(all.into_stream().chain(rows)));
        }
    }
    let (window, partitions) = (Rc::clone(window), partitions.into_iter());
    Ok(stream::concat(partitions.map(move |it| evaluate(&window, &all, &it, memory.runtime()))))
}

fn run_on_disk(runtime: &Rc<Runtime>, window: &Rc<Window>, mut rows: Rows) -> Result<Rows> {
    let mut overflow = Overflow::new(runtime);
    while let Some((row, count)) = stream::pull(&mut rows)? {
        let key = window.partition_by.iter().filter_map(|column| row.iter().nth(*column));
        overflow.push(key, row.as_ref(), count)?;
    }
    let (runtime, window) = (Rc::clone(runtime), Rc::clone(window));
    Ok(overflow.in_batches(move |rows| run(&runtime, &window, rows, None)))
}

fn evaluate(
    window: &Window,
    all: &RowStore,
    members: &[usize],
    runtime: &Rc<Runtime>,
) -> Result<Rows> {
    let mut memory = Reservation::new(runtime);
    let mut partition = Vec::new();
    for member in members {
        let (row, count) = (all.row(*member), all.count(*member));
        let copies = usize::try_from(count).unwrap_or(usize::MAX);
        // Each copy becomes a row of the output.
        memory.grow(copies.saturating_mul(2 * size_of::<Row>() + row.bytes().len()))?;
        partition.extend(std::iter::repeat_n(row, copies));
    }
    let mut output = window.eval_partition(&partition, runtime.context())?.into_iter();
    Ok(stream::generate(move || {
        memory.runtime().tick()?;
        Ok(output.next().map(|row| (row, 1)))
    }))
}
