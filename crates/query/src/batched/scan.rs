//! Reading a collection in batches.

use std::rc::Rc;

use freshet_batch::Pipeline;
use freshet_expr::Mfp;
use freshet_repr::vector::Request;
use freshet_repr::{CollectionId, Error, error};

use super::{Batched, settled};
use crate::meter::Meter;
use crate::runtime::Runtime;
use crate::{Batches, Filter};

/// About how many rows of a segment are scanned in the time that one takes by row.
const BATCH_GAIN: f64 = 40.0;

/// No fault of batches: a collection cannot be streamed in them, or be read in them at all.
pub fn needs_rows() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "a collection has to be read by row")
}

impl Batches {
    /// What a scan counts as against searches, in the time that one row takes by row.
    pub(crate) fn cost_of(&self, rows: f64) -> f64 {
        if self.has_segments && self.is_reading_free {
            rows / BATCH_GAIN + self.least_cost
        } else {
            rows
        }
    }
}

impl Batched {
    /// `meter` counts the rows before `mfp`.
    pub fn scan(
        runtime: &Rc<Runtime>,
        (collection, filter): (CollectionId, &Rc<Filter>),
        mfp: &Mfp,
        meter: &Meter,
        is_for_rows: bool,
    ) -> Option<Batched> {
        let (source, filter, mfp) =
            (Rc::clone(&runtime.source), Rc::clone(filter), settled(mfp.clone(), runtime)?);
        let mut request = Request {
            columns: vec![false; mfp.input_arity],
            ranges: freshet_batch::ranges(&mfp),
            is_ordered: false,
        };
        mfp.demand().into_iter().for_each(|column| request.columns[column] = true);
        let arity = mfp.input_arity;
        let scan = Batched::new(is_for_rows, move |job, is_streamed| {
            match source.morsels(collection, &filter, is_streamed)? {
                Some(morsels) => Ok(Pipeline::new(job, morsels, request.clone())),
                None if is_streamed => Err(needs_rows()),
                None => super::hold_rows(source.scan(collection, &filter)?, arity, job),
            }
        });
        scan.metered(meter).then(&mfp, runtime)
    }
}
