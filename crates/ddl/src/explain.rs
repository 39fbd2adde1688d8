//! `EXPLAIN` of a materialized view or index.

use std::sync::Arc;

use freshet_bind::{Command, Described, explained};
use freshet_catalog::Object;
use freshet_repr::Result;
use freshet_syntax::syntax::Aspect;

use crate::StatementBinder;
use crate::replan::pinned;

impl StatementBinder<'_> {
    pub(crate) fn explain_object(
        &mut self,
        object: Arc<Object>,
        aspect: Aspect,
        as_json: bool,
    ) -> Result<Described> {
        let (plan, cluster) = pinned(&object)?;
        let relation = self.context.catalog.table_of(&object).unwrap_or(&object);
        self.binder.needs.add_whole(freshet_catalog::Privileges::SELECT, relation);
        let plan = match aspect {
            Aspect::Replanned => self.plan_anew(self.context.catalog, &object)?,
            Aspect::Pinned | Aspect::Measured => Arc::clone(plan),
        };
        let explanation = freshet_plan::explain_pinned(&plan, &self.context.environment(cluster));
        let measured = (aspect == Aspect::Measured).then_some(object);
        Ok(explained(Command::ExplainPlan { explanation, measured, as_json }, as_json))
    }
}
