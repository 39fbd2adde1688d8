//! `ALTER { SOURCE | SINK } … { PAUSE | RESUME }`.

use std::sync::Arc;

use freshet_catalog::{Object, Operation};
use freshet_repr::{Result, error};

use super::Draft;

impl Draft<'_, '_> {
    pub(crate) fn set_paused(&mut self, object: &Object, is_paused: bool) -> Result<()> {
        if let Some(source) = self.catalog.source_of(object).filter(|it| it.id != object.id) {
            return Err(error!(WRONG_OBJECT_TYPE, "\"{}\" is not a source", object.name)
                .with_hint(format!("It is a part of the source \"{}\".", source.name)));
        }
        let now = self.outer.context.context.statement_timestamp()?;
        let paused_at = is_paused.then(|| object.paused_at.unwrap_or(now));
        self.apply(Operation::Replace(Arc::new(Object { paused_at, ..object.clone() })))
    }
}
