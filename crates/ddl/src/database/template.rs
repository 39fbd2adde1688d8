//! `CREATE DATABASE … TEMPLATE`.

use std::sync::Arc;

use freshet_bind::AlterStep;
use freshet_catalog::{Item, Object, Operation};
use freshet_repr::{Error, ObjectId, Result};

use crate::draft::Draft;
use crate::pinned_plan::replan;

/// Gives the new `database` all that the template has.
pub fn copy(draft: &mut Draft<'_>, template: &Object, database: ObjectId) -> Result<()> {
    let mut copies = draft.catalog.copied_objects([template.id, database], draft.session.new_id)?;
    // Two would share a slot or a topic.
    if let Some((object, _)) =
        copies.iter().find(|(it, _)| it.item.origin().is_some() || matches!(it.item, Item::Sink(_)))
    {
        let what =
            format!("copying a database with the {} \"{}\"", object.item.kind(), object.name);
        return Err(Error::unsupported(what));
    }
    let mut planning = draft.catalog.clone();
    for (_, copy) in &mut copies {
        match &mut copy.item {
            Item::Table(table) => table.layout.iter_mut().for_each(|layout| layout.former.clear()),
            Item::MaterializedView(view) => view.former.clear(),
            _ => {}
        }
        planning.apply(&Operation::Create(Arc::new(copy.clone())))?;
    }
    let mut contents = Vec::new();
    for (original, mut copy) in copies {
        if copy.item.plan().is_some() {
            let plan = Arc::new(replan(&planning, &copy, &(), draft.session.context)?);
            if let Item::MaterializedView(freshet_catalog::MaterializedView { plan: own, .. })
            | Item::Index(freshet_catalog::Index { plan: own, .. }) = &mut copy.item
            {
                *own = plan;
            }
        }
        contents.push((original, copy.id));
        draft.create(copy)?;
    }
    draft.steps.push(AlterStep::CopyContents(contents));
    Ok(())
}
