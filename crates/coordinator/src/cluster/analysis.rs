//! `EXPLAIN ANALYZE`: adding up what the workers have measured of a dataflow's operators.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use crossbeam_channel::Sender;
use freshet_compute::Workers;
use freshet_compute::protocol::{Command, PeekId};
use freshet_plan::Measures;
use freshet_repr::{Interrupt, ObjectId, Result};

use super::dataflow::Dataflow;
use super::status::await_answer;
use super::{Cluster, Message};

pub struct AnalysisRequest {
    id: PeekId,
    pub object: ObjectId,
    revision: u64,
    answer: Sender<Vec<Measures>>,
}

struct Analysis {
    sums: Vec<Measures>,
    awaited_workers: usize,
    answer: Sender<Vec<Measures>>,
}

#[derive(Default)]
pub struct Analyses(BTreeMap<PeekId, Analysis>);

impl Cluster {
    /// `None` if no dataflow runs this revision of the object's plan.
    pub fn analyze(
        &self,
        (object, revision): (ObjectId, u64),
        interrupt: &Interrupt,
    ) -> Result<Option<Vec<Measures>>> {
        let id = PeekId(self.next_request.fetch_add(1, Ordering::Relaxed));
        let (answer, answers) = crossbeam_channel::bounded(1);
        self.send(Message::Analyze(AnalysisRequest { id, object, revision, answer }));
        await_answer(&answers, interrupt)
    }
}

impl Analyses {
    pub fn start(&mut self, dataflow: &Dataflow, request: AnalysisRequest, workers: &mut Workers) {
        let AnalysisRequest { id, revision, answer, .. } = request;
        if workers.are_present() && dataflow.recipe.revision == revision {
            let (mut sums, awaited_workers) = (dataflow.filtered_out(), workers.count());
            let percent_built =
                (!dataflow.is_built()).then(|| (100.0 * dataflow.status(None).progress) as u8);
            sums.push(Measures { percent_built, ..Measures::default() });
            self.0.insert(id, Analysis { sums, awaited_workers, answer });
            workers.broadcast(&Command::Analyze(dataflow.run, id));
        }
    }

    pub fn add(&mut self, id: PeekId, measures: Vec<Measures>) {
        let Some(mut analysis) = self.0.remove(&id).filter(|_| !measures.is_empty()) else {
            return;
        };
        analysis.sums.resize(measures.len(), Measures::default());
        analysis.sums.iter_mut().zip(measures).for_each(|(sum, part)| *sum += part);
        analysis.awaited_workers -= 1;
        match analysis.awaited_workers {
            0 => drop(analysis.answer.try_send(analysis.sums)),
            _ => drop(self.0.insert(id, analysis)),
        }
    }
}
