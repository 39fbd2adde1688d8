//! What some publications have of each relation, for one role.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use freshet_bind::{BindContext, bind_published, key_of, replica_identity, row_condition};
use freshet_catalog::{Item, Object, Published, PublishedAction, ReplicaIdentity};
use freshet_coordinator::{Collection, Snapshot};
use freshet_expr::Scalar;
use freshet_repr::{Error, Result, Time, bail};

/// A relation as the subscriber knows it.
pub struct Target {
    pub relation: Arc<Object>,
    pub schema: String,
    pub columns: Vec<usize>,
    /// Of the types of users, by their OIDs.
    pub type_schemas: BTreeMap<u32, String>,
    /// By which the subscriber finds a row, unless it takes all `columns`.
    pub identity: Option<Vec<usize>>,
    /// A retraction and an insertion that agree in these are an update. One may be the row id.
    pub key: Option<Vec<usize>>,
    /// The columns of its other unique keys.
    pub unique: Vec<usize>,
    /// For an insertion, an update and a deletion: which rows are published, if any are.
    pub filters: [Option<Scalar>; 3],
    pub truncates: bool,
    pub is_filtered_by_policies: bool,
    pub since: Time,
    /// Those that have its rows, each with the places of the target's columns if they are in another order.
    pub leaves: Vec<(Arc<Collection>, Option<Vec<usize>>)>,
}

/// The targets under one catalog.
pub struct Plan {
    pub(crate) targets: Vec<Target>,
    pub(crate) time: Time,
    /// The time from which there may be another catalog.
    pub(crate) end: Arc<OnceLock<Time>>,
}

/// `context` has the catalog of `snapshot`. `None` if there is a newer one already.
pub fn plan(
    publications: &[String],
    snapshot: &Snapshot,
    context: &BindContext<'_>,
) -> Result<Option<Plan>> {
    let Some(end) = snapshot.catalog_end() else { return Ok(None) };
    let (catalog, mut by_relation) = (snapshot.catalog(), BTreeMap::<_, Vec<_>>::new());
    for name in publications {
        let object = catalog.publication_named(context.database, name)?;
        let actions = object.item.publication().map_or(&[][..], |it| &it.actions);
        catalog
            .published(object)
            .into_iter()
            .for_each(|it| by_relation.entry(it.relation.id).or_default().push((it, actions)));
    }
    let topmost = by_relation.iter().filter(|(id, _)| {
        catalog.lineage(**id).skip(1).all(|it| !by_relation.contains_key(&it.id))
    });
    let targets = topmost.map(|(_, all)| target(all, snapshot, context)).collect::<Result<_>>()?;
    Ok(Some(Plan { targets, time: snapshot.time(), end }))
}

fn target(
    all: &[(Published<'_>, &[PublishedAction])],
    snapshot: &Snapshot,
    context: &BindContext<'_>,
) -> Result<Target> {
    let (catalog, relation, columns) = (snapshot.catalog(), all[0].0.relation, all[0].0.columns());
    if all.iter().any(|it| it.0.columns() != columns) {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "cannot use different column lists for table \"{}\" in different publications",
            relation.name
        );
    }
    relation.item.plan().map_or(Ok(()), |plan| plan.check_all_stored())?;
    let policies = bind_published(relation, &columns, context)?;
    let filter = |action| {
        let filters = all
            .iter()
            .filter(|it| it.1.contains(&action))
            .map(|it| it.0.member.and_then(|it| it.1.filter.as_ref()));
        let filters =
            filters.map(|it| it.map_or(Ok(Scalar::boolean(true)), |it| row_condition(catalog, it)));
        let filters = filters.collect::<Result<Vec<_>>>()?;
        // A filter must not fail on a row that the policies hide.
        let guarded = |filter| Scalar::Case {
            branches: vec![(policies.clone(), filter)],
            otherwise: Box::new(Scalar::boolean(false)),
        };
        let is_open = policies == Scalar::boolean(true);
        Ok::<_, Error>(
            (!filters.is_empty())
                .then(|| Scalar::disjunction(filters))
                .map(|it| if is_open { it } else { guarded(it) }),
        )
    };
    let identity = replica_identity(relation, catalog)?;
    let key = identity.clone().or(key_of(relation, catalog)?);
    let indexes = relation.item.relation().into_iter().flat_map(|it| catalog.indexing(it.0));
    let unique = indexes
        .filter(|it| catalog.unique_columns(it) != key || key.is_none())
        .filter_map(|it| match &it.item {
            Item::UniqueKey(it) => Some(it.key.iter().chain(&it.form.predicate)),
            Item::Index(it) if it.nulls_distinct.is_some() => {
                Some(it.key.iter().chain(&it.form.predicate))
            }
            _ => None,
        });
    let leaf = |leaf: &Arc<Object>| {
        let (id, own) = leaf.item.relation()?;
        let places = relation
            .item
            .columns()
            .iter()
            .filter_map(|column| own.iter().position(|it| it.name == column.name));
        let places = Vec::from_iter(places.chain([own.len()]));
        Some((Arc::clone(snapshot.collection(id)?), (!places.is_sorted()).then_some(places)))
    };
    let type_schema = |column: &freshet_repr::Column| {
        let freshet_repr::Type::User(ty) = column.ty.element().unwrap_or(&column.ty) else {
            return None;
        };
        Some((column.ty.oid(), catalog.schema_of(catalog.get(ty.id)?)?.name.clone()))
    };
    Ok(Target {
        relation: Arc::clone(relation),
        schema: catalog.schema_of(relation).map(|it| it.name.clone()).unwrap_or_default(),
        identity: identity.filter(|key| key.iter().all(|at| columns.contains(at))),
        unique: unique.flatten().flat_map(Scalar::support).collect(),
        type_schemas: relation.item.columns().iter().filter_map(type_schema).collect(),
        key,
        columns,
        filters: [
            filter(PublishedAction::Insert)?,
            filter(PublishedAction::Update)?,
            filter(PublishedAction::Delete)?,
        ],
        truncates: all.iter().any(|it| it.1.contains(&PublishedAction::Truncate)),
        is_filtered_by_policies: policies != Scalar::boolean(true),
        since: all.iter().map(|it| it.0.since).fold(Time::MAX, Time::min),
        leaves: catalog.leaves_of(relation.id).filter_map(leaf).collect(),
    })
}

impl Target {
    pub fn width(&self) -> usize {
        self.relation.item.columns().len()
    }

    /// As `pg_class.relreplident`.
    pub fn identity_letter(&self) -> u8 {
        match (&self.identity, self.relation.identity) {
            (None, _) => b'f',
            (Some(_), ReplicaIdentity::Index(_)) => b'i',
            (Some(_), _) => b'd',
        }
    }
}
