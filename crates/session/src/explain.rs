//! The parts of `EXPLAIN` that need more than the catalog.

use freshet_catalog::Object;
use freshet_expr::Literal;
use freshet_plan::Explanation;
use freshet_plan::logical::Relation;
use freshet_repr::{Datum, Result, Row, error};

use crate::execute::{Outcome, Tag};
use crate::session::Session;
use crate::stream::Stream;
use crate::transaction::{Surroundings, with_environment};

pub fn explained(explanation: &Explanation, as_json: bool) -> Outcome {
    let texts = if as_json { vec![explanation.json()] } else { explanation.text() };
    let rows = texts.iter().map(|text| Row::pack([Datum::Text(text)]));
    Outcome::Rows(Stream::of(rows.collect()), Tag::Plain("EXPLAIN"))
}

impl Session<'_> {
    pub fn explain(
        &mut self,
        mut relation: Relation,
        parameters: &[Literal],
        surroundings: &Surroundings,
    ) -> Result<Explanation> {
        relation.bind_parameters(parameters);
        let transaction = self.block.open()?;
        let relation = transaction.optimize(relation, surroundings)?;
        let (catalog, cluster) = (transaction.catalog(), surroundings.cluster);
        Ok(with_environment(self.coordinator, catalog, cluster, |environment| {
            freshet_plan::explain_relation(&relation, environment)
        }))
    }

    /// It does not wait for the dataflow, since one that is stuck is the most worth a look.
    pub fn analyze(&self, explanation: Explanation, object: &Object) -> Result<Explanation> {
        let (kind, name) = (object.item.kind(), &object.name);
        let Some(measures) = self.coordinator.analyze(object, &self.interrupt)? else {
            return Err(error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "the plan of {kind} \"{name}\" is not running"
            )
            .with_hint(
                "A plan starts at COMMIT. freshet_catalog.dataflows tells why one has stopped.",
            ));
        };
        let verb = if object.item.indexed().is_some() { "Arrange" } else { "Write" };
        Ok(explanation.measured(&measures, &format!("{verb} {name}")))
    }
}
