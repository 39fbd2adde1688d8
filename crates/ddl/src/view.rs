//! `CREATE VIEW` and `CREATE MATERIALIZED VIEW`.

use std::sync::Arc;

use freshet_catalog::{Item, MaterializedView, Name, Namespace, Object, Operation, View};
use freshet_plan::logical::Relation;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{ClusterId, CollectionId, Column, Error, ObjectId, Result, bail, error};
use freshet_syntax::ast::Ident;
use freshet_syntax::syntax::{CreateView, ObjectKind, Placement, ViewKind};

use super::create::Place;
use super::{StatementBinder, check_columns, plain_columns};

impl StatementBinder<'_> {
    pub(crate) fn create_view(&mut self, create: &CreateView) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        let is_temporary = matches!(create.kind, ViewKind::Plain { is_temporary: true, .. });
        let mut home = self.home(&create.name.name, is_temporary, &mut operations)?;
        if home.is_temporary && matches!(create.kind, ViewKind::Materialized { .. }) {
            bail!(FEATURE_NOT_SUPPORTED, "a materialized view cannot be temporary");
        }
        if !home.is_temporary && self.reads_temporary(&create.query) {
            if matches!(create.kind, ViewKind::Materialized { .. }) {
                return Err(error!(
                    FEATURE_NOT_SUPPORTED,
                    "materialized views must not use temporary tables or views"
                )
                .with_hint("A plain view can."));
            }
            let name = &home.name;
            self.notices
                .push(error!(SUCCESSFUL_COMPLETION, "view \"{name}\" will be a temporary view"));
            home = self.home(&create.name.name, true, &mut operations)?;
        }
        operations.extend(self.view_in(home.schema, home.name, create)?);
        Ok(operations)
    }

    fn view_in(
        &mut self,
        schema: ObjectId,
        name: String,
        create: &CreateView,
    ) -> Result<Option<Operation>> {
        if matches!(create.kind, ViewKind::Plain { or_replace: true, .. })
            && let Some(old) = self.binder.find(Name(Namespace::Relation(schema), name.clone()))
        {
            let Item::View(View { collection, columns, .. }) = &old.item else {
                bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not a view");
            };
            self.authority.require_owner(&old)?;
            let (view, _) = self.view(create, *collection)?;
            check_extends(columns, &view.columns)?;
            let mut object =
                self.new_object(Place { id: old.id, parent: schema, name }, Item::View(view));
            (object.comments, object.rights) = (old.comments.clone(), old.rights.clone());
            self.context.catalog.check_replaceable(&object)?;
            let above = self.context.catalog.with_dependents(&[old.id]);
            self.binder.reads.depended_on.extend(above.iter().map(|object| object.id));
            return Ok(Some(Operation::Replace(Arc::new(object))));
        }
        let Some(place) =
            self.claim(Namespace::Relation, (schema, name), create.name.if_not_exists)?
        else {
            return Ok(None);
        };
        let (view, relation) = self.view(create, CollectionId(self.new_id()))?;
        let ViewKind::Materialized(placement) = &create.kind else {
            return Ok(Some(self.create(place, Item::View(view))));
        };
        let (cluster, target) = self.placement(placement)?;
        let (plan, durable) =
            (self.pin(relation, cluster)?, self.new_shard(placement.retain_history));
        let item = Item::MaterializedView(MaterializedView::new(view, durable, cluster, plan));
        let object = self.new_object(place, item);
        self.create_for(object, target).map(Some)
    }

    /// The cluster, and the view that is to be replaced. A replacement runs beside that by default.
    pub(crate) fn placement(
        &mut self,
        placement: &Placement,
    ) -> Result<(ClusterId, Option<Arc<Object>>)> {
        let target =
            placement.replaces.as_ref().map(|it| self.own_object(ObjectKind::MaterializedView, it));
        let target = target.transpose()?;
        let beside = target
            .as_ref()
            .and_then(|it| it.item.cluster())
            .filter(|_| placement.cluster.is_none());
        Ok((beside.map_or_else(|| self.cluster(placement.cluster.as_ref()), Ok)?, target))
    }

    /// Creates a materialized view, as a replacement if it has a `target`.
    pub(crate) fn create_for(
        &mut self,
        mut object: Object,
        target: Option<Arc<Object>>,
    ) -> Result<Operation> {
        if let Some(target) = target {
            self.check_replacement(&object, &target)?;
            object.depends_on.insert(target.id);
            if let Item::MaterializedView(view) = &mut object.item {
                view.replaces = Some(target.id);
            }
        }
        Ok(Operation::Create(Arc::new(object)))
    }

    /// `replacement` depends only on what its query names.
    pub(crate) fn check_replacement(
        &mut self,
        replacement: &Object,
        target: &Object,
    ) -> Result<()> {
        let (catalog, name) = (self.context.catalog, &target.name);
        let (Item::MaterializedView(old), Some(new)) = (&target.item, replacement.item.view())
        else {
            return Err(Error::internal("only materialized views are replaced"));
        };
        if old.replaces.is_some() {
            bail!(WRONG_OBJECT_TYPE, "\"{name}\" is itself a replacement");
        }
        if !old.group.is_empty() {
            return Err(Error::unsupported("replacing one of several mutually recursive views"));
        }
        self.rely_on_inputs(catalog, replacement);
        let inputs = Vec::from_iter(replacement.depends_on.iter().copied());
        if catalog.with_dependencies(&inputs).iter().any(|input| input.id == target.id) {
            bail!(INVALID_OBJECT_DEFINITION, "materialized view \"{name}\" would depend on itself");
        }
        check_extends(&old.view.columns, &new.columns)
    }

    fn view(&mut self, create: &CreateView, collection: CollectionId) -> Result<(View, Relation)> {
        let sql = self.statement.excerpt(create.query_span);
        let (query, definition) = self.binder.definition(sql, &create.query)?;
        // They are checked when it is read or maintained, as those of its owner.
        self.binder.needs = Default::default();
        let mut columns = plain_columns(query.columns);
        if create.columns.len() > columns.len() && matches!(create.kind, ViewKind::Plain { .. }) {
            bail!(SYNTAX_ERROR, "CREATE VIEW specifies more column names than columns");
        }
        name_columns(&mut columns, &create.columns)?;
        columns.iter_mut().for_each(|column| column.nullable = true);
        Ok((View { collection, columns, definition }, query.relation))
    }

    /// The cluster of `IN CLUSTER`, or else the session's.
    pub(crate) fn cluster(&mut self, name: Option<&Ident>) -> Result<ClusterId> {
        match name {
            Some(name) => {
                Ok(ClusterId(self.binder.object(ObjectKind::Cluster, &name.clone().into())?.id.0))
            }
            None => self.context.session_cluster(),
        }
    }

    /// The plan that maintains `relation`, whose names are the binder's dependencies.
    pub(crate) fn pin(
        &mut self,
        relation: Relation,
        cluster: ClusterId,
    ) -> Result<Arc<PinnedPlan>> {
        self.binder.check_maintainable()?;
        let (environment, context) = (self.context.environment(cluster), self.context.context);
        freshet_plan::lower(relation, &environment, context).map(Arc::new)
    }
}

/// Gives the first columns these names.
pub(crate) fn name_columns(columns: &mut [Column], names: &[Ident]) -> Result<()> {
    if names.len() > columns.len() {
        bail!(SYNTAX_ERROR, "too many column names were specified");
    }
    for (column, name) in columns.iter_mut().zip(names) {
        column.name.clone_from(&name.value);
    }
    check_columns(columns)
}

/// A replaced view keeps its columns, and may gain more after them.
fn check_extends(old: &[Column], new: &[Column]) -> Result<()> {
    if new.len() < old.len() {
        bail!(INVALID_TABLE_DEFINITION, "cannot drop columns from view");
    }
    for (old, new) in old.iter().zip(new) {
        let name = &old.name;
        if *name != new.name {
            let new = &new.name;
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot change name of view column \"{name}\" to \"{new}\""
            );
        }
        if (&old.ty, old.typmod) != (&new.ty, new.typmod) {
            let (old, new) = (old.ty.format(old.typmod), new.ty.format(new.typmod));
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot change data type of view column \"{name}\" from {old} to {new}"
            );
        }
    }
    Ok(())
}
