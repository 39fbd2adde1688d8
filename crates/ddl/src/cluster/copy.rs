//! `COPY CLUSTER`: a new cluster with copies of the views and indexes of another, which read each
//! other as the originals do.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Cluster, Item, Object, ObjectKind};
use freshet_repr::{Result, error};
use freshet_syntax::tree::{ClusterOptions, CopyCluster, NewName, ObjectName, RoleName};

use crate::cluster::chosen_cluster;
use crate::draft::Draft;
use crate::object::create::claim_relation;
use crate::object::describe;
use crate::pinned_plan::substitution::Substitution;
use crate::pinned_plan::{copy_with_plan, inputs, through_views};
use crate::schema;

pub fn create(draft: &mut Draft<'_>, copy: &CopyCluster) -> Result<()> {
    let (old, name) =
        (draft.object(ObjectKind::Cluster, &copy.old.clone().into())?, &copy.new.value);
    let mut like_old = ClusterOptions::default();
    if let Item::Cluster(Cluster { workers, remote: None }) = &old.item {
        like_old.workers = workers.map(Into::into);
    } else if copy.options.is_none() {
        let hint = "To give it worker processes, write its ADDRESSES and SECRET after its name.";
        let notice = error!(SUCCESSFUL_COMPLETION, "cluster \"{name}\" runs in the server");
        draft.notices.push(notice.with_hint(hint));
    }
    let new = NewName { name: copy.new.clone().into(), if_not_exists: false };
    super::create(draft, &new, copy.options.as_ref().unwrap_or(&like_old))?;
    let cluster = chosen_cluster(draft, Some(&copy.new))?;
    if draft.find_schema(&copy.schema.value).is_none() {
        schema::create(draft, Some(&copy.schema), false, &RoleName::Current)?;
        let schema = draft.object(ObjectKind::Schema, &copy.schema.clone().into())?;
        draft.change(schema.id, |_| {})?;
    }
    let (schema, _) =
        draft.creation_schema(&ObjectName(vec![copy.schema.clone(), copy.new.clone()]))?;

    let originals = cluster_contents(draft, &old);
    let places = originals.iter().map(|it| claim_relation(draft, schema, it.name.clone()));
    let places = places.collect::<Result<Vec<_>>>()?;
    let ids = BTreeMap::from_iter(originals.iter().zip(&places).map(|(old, new)| (old.id, new.id)));
    let mut substitution =
        Substitution { catalog: draft.session.catalog, substitutes: BTreeMap::new() };
    for (original, place) in originals.into_iter().zip(places) {
        let mut object = copy_with_plan(draft, original, place, cluster);
        substitution.apply(&mut object);
        if let Item::MaterializedView(view) = &mut object.item {
            view.group =
                original.item.group().iter().filter_map(|id| ids.get(id).copied()).collect();
        }
        substitution.substitutes.insert(original.id, Arc::new(object.clone()));
        draft.create(object)?;
    }
    Ok(())
}

/// What a copy of the cluster has, each after its inputs. A notice lists what it has not.
fn cluster_contents<'a>(draft: &mut Draft<'a>, cluster: &Object) -> Vec<&'a Arc<Object>> {
    draft.reads.depended_on.insert(cluster.id);
    let (catalog, database) = (draft.session.catalog, draft.session.database);
    let is_copied = |object: &&Arc<Object>| {
        let is_replacement =
            matches!(&object.item, Item::MaterializedView(it) if it.replaces.is_some());
        let is_own = catalog.is_in(database, object) && !catalog.is_temporary(object);
        object.item.plan().is_some() && is_own && !is_replacement
    };
    let (mut roots, others): (Vec<_>, Vec<_>) = catalog.dependents(cluster.id).partition(is_copied);
    let beneath = catalog.with_dependencies(&Vec::from_iter(roots.iter().map(|it| it.id)));
    let sources = beneath.into_iter().filter(|it| it.item.kind() == "source");
    let sinks =
        roots.iter().flat_map(|it| catalog.dependents(it.id)).filter(|it| it.item.kind() == "sink");
    let others = Vec::from_iter(
        others.into_iter().chain(sources).chain(sinks).map(|it| describe(draft, it)),
    );
    if !others.is_empty() {
        draft.notice(format!("these stay where they are: {}", others.join(", ")));
    }
    let indexed = roots.iter().filter_map(|it| catalog.owner_of(it.item.indexed()?));
    roots.extend(Vec::from_iter(indexed.filter(|it| matches!(it.item, Item::View(_)))));
    let above = through_views(&roots, |it| catalog.dependents(it.id).collect());
    let beneath = through_views(&roots, |it| inputs(catalog, it));
    let wanted = Vec::from_iter(above.intersection(&beneath).copied());
    let mut ordered = catalog.with_dependencies(&wanted);
    ordered.retain(|object| wanted.binary_search(&object.id).is_ok());
    ordered
}
