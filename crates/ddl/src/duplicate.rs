//! Copies of materialized views, indexes and whole clusters. A copy has its original's plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_catalog::{Catalog, Item, MaterializedView, Namespace, Object, Operation};
use freshet_plan::Environment;
use freshet_plan::physical::{PinnedPlan, Reliance};
use freshet_repr::{ClusterId, CollectionId, Error, ObjectId, Result, bail, error};
use freshet_syntax::ast::ObjectName;
use freshet_syntax::syntax::{ClusterOptions, CopyCluster, CopyIndex, CopyView, ObjectKind};

use super::StatementBinder;
use super::create::Place;
use super::redirection::Redirection;
use super::replan::pinned;
use super::view::name_columns;

/// `roots`, and the plain views that `next` leads to from them through plain views.
fn through_views<'a>(
    roots: &[&'a Arc<Object>],
    next: impl Fn(&'a Object) -> Vec<&'a Arc<Object>>,
) -> BTreeSet<ObjectId> {
    let (mut found, mut pending) = (BTreeSet::new(), roots.to_vec());
    while let Some(object) = pending.pop() {
        if found.insert(object.id) {
            pending.extend(next(object).into_iter().filter(|it| matches!(it.item, Item::View(_))));
        }
    }
    found
}

fn inputs<'a>(catalog: &'a Catalog, object: &Object) -> Vec<&'a Arc<Object>> {
    object.depends_on.iter().filter_map(|id| catalog.get(*id)).collect()
}

impl<'a> StatementBinder<'a> {
    fn duplicate(&mut self, original: &Object, place: Place, cluster: ClusterId) -> Object {
        self.binder.reads.objects.insert(original.id);
        self.rely_on_inputs(self.context.catalog, original);
        let (mut item, mut depends_on) = (original.item.clone(), original.depends_on.clone());
        item.view_mut().into_iter().for_each(|view| view.collection = CollectionId(self.new_id()));
        match &mut item {
            Item::MaterializedView(view) => {
                depends_on.retain(|id| Some(*id) != view.replaces);
                let (durable, plan) =
                    (self.new_shard(view.durable.retain_history), Arc::clone(&view.plan));
                *view = MaterializedView::new(view.view.clone(), durable, cluster, plan);
            }
            Item::Index(index) => (index.cluster, index.history) = (cluster, Default::default()),
            _ => {}
        }
        self.own(Object {
            depends_on,
            ..Object::builtin(place.id, Some(place.parent), &place.name, item)
        })
    }

    pub(crate) fn copy_index(&mut self, copy: &CopyIndex) -> Result<Option<Operation>> {
        let original = self.binder.object(ObjectKind::Index, &copy.original)?;
        self.binder.check_reachable(&original)?;
        pinned(&original)?;
        let cluster = self.cluster(copy.cluster.as_ref())?;
        let schema = original.parent.ok_or_else(|| Error::internal("an index is in no schema"))?;
        let place =
            self.claim(Namespace::Relation, (schema, copy.name.value.clone()), copy.if_not_exists)?;
        Ok(place
            .map(|place| Operation::Create(Arc::new(self.duplicate(&original, place, cluster)))))
    }

    pub(crate) fn copy_view(&mut self, copy: &CopyView) -> Result<Option<Operation>> {
        let Some(place) = self.claim_in_schema(Namespace::Relation, &copy.name)? else {
            return Ok(None);
        };
        let original = self.binder.object(ObjectKind::MaterializedView, &copy.original)?;
        if !original.item.group().is_empty() {
            return Err(Error::unsupported("a copy of one of several mutually recursive views")
                .with_hint("COPY CLUSTER copies them together."));
        }
        let (cluster, target) = self.placement(&copy.placement)?;
        let mut object = self.duplicate(&original, place, cluster);
        if self.context.catalog.is_temporary(&object) {
            bail!(FEATURE_NOT_SUPPORTED, "a materialized view cannot be temporary");
        }
        if let Item::MaterializedView(view) = &mut object.item {
            name_columns(&mut view.view.columns, &copy.columns)?;
            if copy.placement.retain_history != 0 || target.is_some() {
                view.durable.retain_history = copy.placement.retain_history;
            }
        }
        if !copy.replace.is_empty() {
            let stand_ins = self.stand_ins(&object, &copy.replace)?;
            self.redirect(&mut object, stand_ins)?;
        }
        self.create_for(object, target).map(Some)
    }

    fn stand_ins(
        &mut self,
        view: &Object,
        pairs: &[(ObjectName, ObjectName)],
    ) -> Result<BTreeMap<ObjectId, Arc<Object>>> {
        let named = view.item.view().map(|view| &view.definition.relations);
        let mut stand_ins = BTreeMap::new();
        for (input, stand_in) in pairs {
            let (input, stand_in) = (self.binder.relation(input)?, self.binder.relation(stand_in)?);
            let (name, other) = (&input.name, &stand_in.name);
            if !named.is_some_and(|named| named.values().any(|it| it.object == input.id)) {
                bail!(INVALID_OBJECT_DEFINITION, "the definition does not name \"{name}\"");
            }
            let types = |object: &Object| {
                let (_, columns) = object.item.relation()?;
                Some(Vec::from_iter(columns.iter().map(|it| it.ty.format(it.typmod))).join(", "))
            };
            let oids = |object: &Object| {
                object
                    .item
                    .relation()
                    .map(|it| Vec::from_iter(it.1.iter().map(|it| (it.ty.oid(), it.typmod))))
            };
            if oids(&input) != oids(&stand_in) {
                let [wanted, found] = [&input, &stand_in].map(|it| types(it).unwrap_or_default());
                return Err(error!(
                    DATATYPE_MISMATCH,
                    "\"{other}\" does not have the column types of \"{name}\""
                )
                .with_detail(format!("It has ({found}), and needs ({wanted}).")));
            }
            if self.context.catalog.is_temporary(&stand_in) {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "materialized views must not use temporary tables or views"
                );
            }
            self.binder.dependencies.insert(stand_in.id);
            if stand_ins.insert(input.id, stand_in).is_some() {
                bail!(SYNTAX_ERROR, "\"{name}\" is replaced more than once");
            }
        }
        self.binder.check_maintainable().map(|()| stand_ins)
    }

    /// Where the plan cannot simply be pointed at the stand-ins, it serves only if the optimizer
    /// makes the same of them.
    fn redirect(
        &mut self,
        view: &mut Object,
        stand_ins: BTreeMap<ObjectId, Arc<Object>>,
    ) -> Result<()> {
        let (catalog, original) = (self.context.catalog, Arc::clone(pinned(view)?.0));
        let inlined =
            inputs(catalog, view).into_iter().filter(|it| matches!(it.item, Item::View(_)));
        let inlined = through_views(&Vec::from_iter(inlined), |it| inputs(catalog, it));
        let is_built_in = |(id, stand_in): &(&ObjectId, &Arc<Object>)| {
            let is_read_by =
                |view: &ObjectId| catalog.get(*view).is_some_and(|it| it.depends_on.contains(id));
            matches!(stand_in.item, Item::View(_))
                || inlined.contains(id)
                || inlined.iter().any(is_read_by)
        };
        let built_in = stand_ins.iter().find(is_built_in).and_then(|(id, _)| catalog.get(*id));
        Redirection { catalog, stand_ins }.apply(view);

        let mut with_copy = catalog.clone();
        with_copy.apply(&Operation::Create(Arc::new(view.clone())))?;
        let fresh = self.plan_anew(&with_copy, view)?;
        let (redirected, obstacle) = match built_in {
            Some(input) => (&original, Some(built_in_error(input))),
            None => (pinned(view)?.0, self.unmet_reliance(pinned(view)?)),
        };
        let Some(obstacle) = obstacle else { return Ok(()) };
        if fresh.fingerprint() != redirected.fingerprint() {
            return Err(obstacle.with_hint("CREATE MATERIALIZED VIEW ... AS makes a new plan."));
        }
        if let Item::MaterializedView(view) = &mut view.item {
            view.plan = fresh;
        }
        Ok(())
    }

    fn unmet_reliance(&self, (plan, cluster): (&Arc<PinnedPlan>, ClusterId)) -> Option<Error> {
        let environment = self.context.environment(cluster);
        let is_present = |reliance: &&Reliance| {
            let owner = self.context.catalog.owner_of(reliance.collection);
            owner.and_then(|it| it.item.relation()).is_some_and(|it| it.0 == reliance.collection)
        };
        plan.relies_on.iter().filter(is_present).find_map(
            |Reliance { collection, not_null, keys, .. }| {
                let ((name, columns), own_keys) =
                    (environment.names(*collection), environment.unique_keys(*collection));
                let column = |at: &usize| columns.get(*at).map_or("row id", String::as_str);
                let is_key = |key: &&Vec<usize>| {
                    own_keys.iter().any(|own| own.iter().all(|it| key.contains(it)))
                };
                let key = keys.iter().find(|key| !is_key(key));
                let key = key.map(|key| {
                    format!("the key ({})", Vec::from_iter(key.iter().map(column)).join(", "))
                });
                let nullable = not_null.iter().find(|at| {
                    **at >= columns.len() || !environment.is_not_null(*collection, **at)
                });
                let what =
                    key.or_else(|| Some(format!("column {} being NOT NULL", column(nullable?))))?;
                Some(error!(
                    INVALID_OBJECT_DEFINITION,
                    "the plan relies on {what}, which \"{name}\" lacks"
                ))
            },
        )
    }

    pub(crate) fn copy_cluster(&mut self, copy: &CopyCluster) -> Result<Vec<Operation>> {
        let old = self.binder.object(ObjectKind::Cluster, &copy.old.clone().into())?;
        let mut like_old = ClusterOptions::default();
        match &old.item {
            Item::Cluster(cluster) if cluster.remote.is_none() => like_old.workers = cluster.workers.map(Into::into),
            _ if copy.options.is_some() => {}
            _ => self.notices.push(
                error!(SUCCESSFUL_COMPLETION, "cluster \"{}\" runs in the server", copy.new.value)
                    .with_hint("To give it worker processes, write its ADDRESSES and SECRET after its name."),
            ),
        }
        let new =
            self.create_cluster(&copy.new, false, copy.options.as_ref().unwrap_or(&like_old))?;
        let new = Arc::new(new.ok_or_else(|| Error::internal("a cluster was skipped"))?);
        let (cluster, mut operations) = (ClusterId(new.id.0), vec![Operation::Create(new)]);
        if self.binder.find_schema(&copy.schema.value).is_none() {
            operations.extend(self.create_schema(&copy.schema.value, self.context.role, false)?);
        }
        let schema = match &mut operations[1..] {
            [Operation::Create(schema)] => {
                Arc::make_mut(schema).create_sql.clear();
                schema.id
            }
            _ => {
                self.binder.creation_schema(&vec![copy.schema.clone(), copy.new.clone()].into())?.0
            }
        };

        let originals = self.contents_of(&old);
        let place = |original: &&Arc<Object>| {
            Ok((original.id, self.claim_relation(schema, original.name.clone())?))
        };
        let mut places = originals.iter().map(place).collect::<Result<BTreeMap<_, _>>>()?;
        let ids: BTreeMap<_, _> = places.iter().map(|(id, place)| (*id, place.id)).collect();
        let mut redirection =
            Redirection { catalog: self.context.catalog, stand_ins: BTreeMap::new() };
        for (original, place) in
            originals.iter().filter_map(|it| Some((it, places.remove(&it.id)?)))
        {
            let mut object = self.duplicate(original, place, cluster);
            redirection.apply(&mut object);
            if let Item::MaterializedView(view) = &mut object.item {
                view.group =
                    original.item.group().iter().filter_map(|id| ids.get(id).copied()).collect();
            }
            let object = Arc::new(object);
            redirection.stand_ins.insert(original.id, Arc::clone(&object));
            operations.push(Operation::Create(object));
        }
        Ok(operations)
    }

    /// What a copy of the cluster has, each after its inputs. A notice lists what it has not.
    fn contents_of(&mut self, cluster: &Object) -> Vec<&'a Arc<Object>> {
        self.binder.reads.depended_on.insert(cluster.id);
        let (catalog, database) = (self.context.catalog, self.context.database);
        let is_copied = |object: &&Arc<Object>| {
            let is_replacement =
                matches!(&object.item, Item::MaterializedView(it) if it.replaces.is_some());
            let is_own = catalog.is_in(database, object) && !catalog.is_temporary(object);
            object.item.plan().is_some() && is_own && !is_replacement
        };
        let (mut roots, others): (Vec<_>, Vec<_>) =
            catalog.dependents(cluster.id).partition(is_copied);
        let beneath = catalog.with_dependencies(&Vec::from_iter(roots.iter().map(|it| it.id)));
        let sources = beneath.into_iter().filter(|it| it.item.kind() == "source");
        let sinks = roots
            .iter()
            .flat_map(|it| catalog.dependents(it.id))
            .filter(|it| it.item.kind() == "sink");
        let others = Vec::from_iter(
            others.into_iter().chain(sources).chain(sinks).map(|it| self.describe(it)),
        );
        if !others.is_empty() {
            self.notices.push(error!(
                SUCCESSFUL_COMPLETION,
                "these stay where they are: {}",
                others.join(", ")
            ));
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
}

fn built_in_error(input: &Object) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "cannot replace \"{}\" without changing the plan", input.name)
        .with_detail("A plan has the definitions of plain views built in.")
}
