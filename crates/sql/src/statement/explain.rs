//! `EXPLAIN`.

use std::sync::Arc;

use freshet_catalog::Object;
use freshet_repr::{Column, Error, Result, Type};

use super::replan::pinned;
use super::{Described, StatementBinder, computed};
use crate::Command;
use crate::parse::syntax::{Aspect, Syntax};

fn described(command: Command, as_json: bool) -> Described {
    let column = Column::new("QUERY PLAN", if as_json { Type::Json } else { Type::Text });
    (command, Some(vec![computed(column)]))
}

impl StatementBinder<'_> {
    pub(super) fn explain(&mut self, statement: &Syntax, as_json: bool) -> Result<Described> {
        let relation = match self.command(statement)?.0 {
            Command::Select { relation, .. } | Command::SelectAfter { relation, .. } => relation,
            Command::Write(write) => write.source,
            _ => return Err(Error::unsupported("EXPLAIN of this statement")),
        };
        Ok(described(Command::Explain { relation, as_json }, as_json))
    }

    pub(super) fn explain_object(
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
        let explanation = freshet_plan::explain_pinned(&plan, &self.environment(cluster));
        let measured = (aspect == Aspect::Measured).then_some(object);
        Ok(described(Command::ExplainPlan { explanation, measured, as_json }, as_json))
    }
}
