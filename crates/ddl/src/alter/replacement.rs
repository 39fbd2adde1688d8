//! `APPLY REPLACEMENT` and `REPLAN`: another plan for an object that goes on as it is.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{Item, Object, Operation, Privileges};
use freshet_repr::{CollectionId, ObjectId, Result, bail, error};
use freshet_syntax::ast::ObjectName;
use freshet_syntax::syntax::ObjectKind;

use super::Draft;
use super::revision::collections_in;
use crate::AlterStep;
use crate::replan::{indexed_rows, pinned};

impl Draft<'_, '_> {
    pub(crate) fn replan(&mut self, object: &Object) -> Result<()> {
        let plan = self.outer.plan_anew(&self.catalog, object)?;
        let has_warning = object.item.plan_history().is_some_and(|it| it.warning.is_some());
        if plan == *pinned(object)?.0 && !has_warning {
            let (kind, name) = (object.item.kind(), &object.name);
            let notice =
                error!(SUCCESSFUL_COMPLETION, "the plan of {kind} \"{name}\" stays as it is");
            self.outer.notices.push(notice);
            return Ok(());
        }
        let members = Some(object.item.group()).filter(|it| !it.is_empty());
        let members = members.unwrap_or(std::slice::from_ref(&object.id));
        for id in members {
            let mut member = Object::clone(&*self.get(*id)?);
            member.item.pin(Arc::clone(&plan), None);
            self.apply(Operation::Replace(Arc::new(member)))?;
        }
        self.steps.push(AlterStep::Rehearse { object: members[0], replacement: None });
        Ok(())
    }

    pub(crate) fn apply_replacement(&mut self, target: &Object, name: &ObjectName) -> Result<()> {
        let mut replacement =
            Object::clone(&*self.outer.own_object(ObjectKind::MaterializedView, name)?);
        let (old, new) = match (&target.item, replacement.item.clone()) {
            (Item::MaterializedView(old), Item::MaterializedView(new))
                if new.replaces == Some(target.id) =>
            {
                (old, new)
            }
            _ => {
                let (name, target) = (&replacement.name, &target.name);
                bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not a replacement for \"{target}\"")
            }
        };
        replacement.depends_on.remove(&target.id);
        self.outer.check_replacement(&replacement, target)?;
        let dropped = self.outer.drop_objects(&[replacement.id], false);
        self.apply_all(
            dropped.map_err(|it| it.with_hint("Drop those first, or let them read the view."))?,
        )?;

        self.outer.authority.require_on(Privileges::CREATE, ObjectId(new.cluster.0))?;

        let is_widened = new.view.columns.len() > old.view.columns.len();
        let collection =
            if is_widened { CollectionId(self.outer.new_id()) } else { old.view.collection };
        let readers = self.pinned_readers(target);
        let read: BTreeSet<_> = readers
            .iter()
            .filter_map(|it| it.item.plan())
            .flat_map(|it| collections_in(it))
            .collect();
        let mut former = target.item.versions();
        former.retain(|it| it.collection != collection && read.contains(&it.collection));
        self.change(target.id, |object| {
            object.depends_on = replacement.depends_on;
            object.item.pin(new.plan, None);
            if let Item::MaterializedView(view) = &mut object.item {
                (view.view, view.cluster, view.former) = (new.view, new.cluster, former);
                view.view.collection = collection;
            }
        })?;
        if is_widened {
            self.move_indexes(old.view.collection, collection)?;
            self.outdate_dependents(&[target.id])?;
        }
        self.steps
            .push(AlterStep::Rehearse { object: target.id, replacement: Some(replacement.id) });
        Ok(())
    }

    fn move_indexes(&mut self, from: CollectionId, to: CollectionId) -> Result<()> {
        for mut object in Vec::from_iter(self.catalog.indexing(from).map(|it| Object::clone(it))) {
            let Item::Index(index) = &mut object.item else { continue };
            let rows = indexed_rows(&self.catalog, to)?;
            (index.on, index.plan) = (to, self.bind(|binder| binder.pin(rows, index.cluster))?);
            self.apply(Operation::Replace(Arc::new(object)))?;
        }
        Ok(())
    }
}
