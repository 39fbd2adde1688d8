//! `FOR UPDATE` and its kin: which rows of which tables a query locks.
//!
//! Each item of `FROM` that a clause covers hands on the stored columns of its tables, also out of a
//! subquery or a view. The rows are locked after they are sorted, and before `LIMIT` counts them.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{Authority, Catalog, Item, Object, PolicyCommand, Privileges, builtin};
use freshet_expr::Scalar;
use freshet_plan::logical::{ApplyKind, JoinKind, Relation, RowMark};
use freshet_repr::{CollectionId, Error, LockStrength, Result, TimeZone, bail, error};
use freshet_syntax::tree::RowLock;

use crate::names::Names;
use crate::planner::rows::Rows;
use crate::planner::slot::{Slot, unplaced_in};
use crate::query::Tail;
use crate::view::template;
use crate::{Binder, Resolver, refuse};

/// Each table with the places of its stored columns.
type Exposed = Vec<(CollectionId, Vec<usize>)>;

fn nullable_side(strength: LockStrength) -> Error {
    let clause = strength.clause();
    error!(
        FEATURE_NOT_SUPPORTED,
        "{clause} cannot be applied to the nullable side of an outer join"
    )
}

/// Appends to `relation` what it has dropped of its tables' columns.
pub(crate) fn expose(
    relation: &mut Relation,
    strength: LockStrength,
    catalog: &Catalog,
) -> Result<Exposed> {
    let not_allowed =
        |what| error!(FEATURE_NOT_SUPPORTED, "{} is not allowed with {what}", strength.clause());
    // How many inputs have rows of tables, and from which of those on an outer join may blank them.
    let (inputs, optional) = match relation {
        Relation::Get { collection, arity } => {
            let Some(object) = catalog.owner_of(*collection) else { return Ok(Vec::new()) };
            return match object.item {
                Item::Table(_) => Ok(vec![(*collection, (0..*arity).collect())]),
                Item::MaterializedView(_) | Item::Sequence(_) => {
                    bail!(
                        WRONG_OBJECT_TYPE,
                        "cannot lock rows in {} \"{}\"",
                        object.item.kind(),
                        object.name
                    )
                }
                _ => Ok(Vec::new()),
            };
        }
        Relation::Values { .. } | Relation::Constant { .. } | Relation::Local { .. } => {
            return Ok(Vec::new());
        }
        Relation::View { definition, .. } => {
            *relation = definition.take();
            return expose(relation, strength, catalog);
        }
        Relation::Let { body, .. } | Relation::LetRec { body, .. } => {
            return expose(body, strength, catalog);
        }
        Relation::Project { input, columns } => {
            let mut exposed = expose(input, strength, catalog)?;
            for place in exposed.iter_mut().flat_map(|(_, places)| places) {
                let next = columns.len();
                columns.push(std::mem::replace(place, next));
            }
            return Ok(exposed);
        }
        Relation::Reduce { key, .. } if key.is_empty() => {
            return Err(not_allowed("aggregate functions"));
        }
        Relation::Reduce { .. } => return Err(not_allowed("GROUP BY clause")),
        Relation::Distinct { .. } => return Err(not_allowed("DISTINCT clause")),
        Relation::TopK { group, .. } if !group.is_empty() => {
            return Err(not_allowed("DISTINCT clause"));
        }
        Relation::Window { .. } => return Err(not_allowed("window functions")),
        Relation::Union { .. }
        | Relation::Except { .. }
        | Relation::Intersect { .. }
        | Relation::RecursiveUnion { .. } => {
            return Err(not_allowed("UNION/INTERSECT/EXCEPT"));
        }
        Relation::Join { kind: JoinKind::Inner, .. }
        | Relation::Apply { kind: ApplyKind::Inner, .. } => (2, 2),
        Relation::Join { kind: JoinKind::Left, .. }
        | Relation::Apply { kind: ApplyKind::Left, .. } => (2, 1),
        Relation::Join { kind: JoinKind::Full, .. } => (2, 0),
        Relation::Join { kind: JoinKind::Semi | JoinKind::Anti, .. }
        | Relation::Apply {
            kind: ApplyKind::Scalar | ApplyKind::Exists | ApplyKind::Any, ..
        }
        | Relation::Map { .. }
        | Relation::Filter { .. }
        | Relation::FlatMap { .. }
        | Relation::TopK { .. }
        | Relation::Sort { .. }
        | Relation::Limit { .. }
        | Relation::Lock { .. } => (1, 1),
    };
    let (arity, first_arity) = (relation.arity(), relation.children()[0].arity());
    let (mut exposed, mut offset) = (Exposed::new(), 0);
    for (nth, input) in relation.children_mut().into_iter().take(inputs).enumerate() {
        for (collection, places) in expose(input, strength, catalog)? {
            if nth >= optional {
                return Err(nullable_side(strength));
            }
            exposed.push((collection, places.into_iter().map(|place| offset + place).collect()));
        }
        offset += input.arity();
    }
    let growth = relation.children()[0].arity() - first_arity;
    let moved = |column: usize| if column < first_arity { column } else { column + growth };
    relation.for_each_scalar_mut(|scalar| scalar.permute(moved));
    let mut columns = Vec::from_iter((0..arity).map(moved));
    for place in exposed.iter_mut().flat_map(|(_, places)| places) {
        let next = columns.len();
        columns.push(std::mem::replace(place, next));
    }
    *relation = relation.take().project(columns);
    Ok(exposed)
}

/// Each view has to be allowed to update what lies beneath it.
fn check_lockable(user: &Authority<'_>, catalog: &Catalog, view: &Object) -> Result<()> {
    let (mut pending, mut seen) = (vec![view], BTreeSet::new());
    while let Some(object) = pending.pop() {
        let Item::View(view) = &object.item else { continue };
        let role =
            if view.options.is_invoker == Some(true) { user.role } else { object.rights.owner };
        let mut names =
            Resolver::over(catalog, Names::Stored(&view.definition), TimeZone::default());
        let mut query = Relation::clone(&*template(&mut names, &view.definition)?);
        let exposed = expose(&mut query, LockStrength::Update, catalog)
            .unwrap_or_default()
            .into_iter()
            .map(|it| it.0);
        let views = query
            .collections()
            .into_iter()
            .filter_map(|id| catalog.owner_of(id))
            .filter(|it| matches!(it.item, Item::View(_)));
        for beneath in exposed
            .filter_map(|id| catalog.owner_of(id))
            .chain(views)
            .filter(|it| !builtin::is_system(it.id))
        {
            if !catalog.authority(role, user.database).may_on(
                Privileges::UPDATE,
                beneath,
                &BTreeSet::new(),
            ) {
                return Err(freshet_catalog::denied(beneath));
            }
            pending.extend(seen.insert(beneath.id).then_some(&**beneath));
        }
    }
    Ok(())
}

impl Binder<'_> {
    /// Only a row that could be updated can be locked.
    fn restrict_to_lockable(&mut self, relation: &mut Relation) -> Result<()> {
        let (catalog, role) = (self.names.catalog, self.names.authority.role);
        let Relation::Get { collection, .. } = *relation else {
            return self.names.secure(relation, role);
        };
        let Some(table) = catalog.owner_of(collection) else { return Ok(()) };
        // What the statement does with the rows is not known yet.
        self.names.needs_fences |=
            catalog.has_routines() && self.names.authority.is_restricted(table);
        *relation = self.names.restricted(
            table,
            relation.take(),
            role,
            &[PolicyCommand::Select, PolicyCommand::Update],
        )?;
        Ok(())
    }

    /// For the item of `FROM` that has become the last range.
    pub(crate) fn mark_for_locking(&mut self, mut rows: Rows) -> Result<Rows> {
        let level = self.scopes.level();
        let Some(range) = level.ranges.last().filter(|_| !level.locks.is_empty()) else {
            return Ok(rows);
        };
        let covers = |it: &&RowLock| {
            it.of.is_empty() || it.of.iter().any(|name| range.name.as_deref() == Some(name.bare()))
        };
        let clauses = level.locks.iter().filter(covers);
        let Some((strength, wait)) =
            clauses.map(|it| (it.strength, it.wait)).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
        else {
            return Ok(rows);
        };
        let catalog = self.names.catalog;
        let named = rows.relation.collections().into_iter().filter_map(|id| catalog.owner_of(id));
        let is_users = |it: &&Arc<Object>| !it.parent.is_some_and(builtin::is_system);
        let views =
            Vec::from_iter(named.filter(|it| matches!(it.item, Item::View(_))).filter(is_users));
        let has_views = !views.is_empty();
        // A definition is bound without those of the views that it names.
        refuse(
            has_views && self.names.is_defining(),
            &format!("{} of a view within a view", strength.clause()),
        )?;
        let exposed = expose(&mut rows.relation.clone(), strength, catalog);
        if !self.names.is_resolving_afresh() && exposed.is_err() {
            // A view of an earlier release may have a clause that was never applied.
            return Ok(rows);
        }
        let tables = exposed?.into_iter().filter_map(|(id, _)| catalog.owner_of(id));
        views
            .iter()
            .filter(|_| self.names.is_resolving_afresh())
            .try_for_each(|view| check_lockable(&self.names.authority, catalog, view))?;
        for object in tables.chain(views) {
            self.names.needs.add(Privileges::UPDATE, object.id, []);
        }
        let is_secured =
            catalog.has_secured() && self.names.is_resolving_afresh() && !self.names.is_defining();
        if is_secured {
            self.restrict_to_lockable(&mut rows.relation)?;
        }
        if has_views && self.names.is_resolving_afresh() {
            rows.relation = self.with_views_expanded(rows.relation)?;
        }
        let exposed = expose(&mut rows.relation, strength, catalog)?;
        if is_secured && unplaced_in(&rows.relation).is_empty() {
            rows.relation = self.set_aside(rows.relation);
        } else {
            refuse(
                is_secured && has_views,
                "locking the rows of a view in a lateral subquery, beside row security",
            )?;
        }
        rows.arity = rows.relation.arity();
        for (collection, places) in exposed {
            let row = places
                .into_iter()
                .map(|place| Scalar::Column(self.slot_at(&mut rows, place)))
                .collect();
            let level = self.scopes.level();
            level.marks.push((level.ranges.len() - 1, RowMark { collection, row, strength, wait }));
        }
        Ok(rows)
    }

    /// Those of the query whose clauses are all bound, over its slots.
    pub(crate) fn row_marks(&mut self, tail: Tail<'_>, outputs: &[Scalar]) -> Result<Vec<RowMark>> {
        let (is_new, slots) = (self.names.is_resolving_afresh(), &self.planner.slots);
        let (has_windows, has_sets) =
            (slots.any(outputs, Slot::is_window), slots.any(outputs, Slot::is_set));
        tail.refuse_locks(has_windows, "window functions")?;
        tail.refuse_locks(has_sets && is_new, "set-returning functions in the target list")?;
        let level = self.scopes.level();
        for RowLock { strength, of, wait: _ } in tail.locks {
            for table in of {
                let (clause, at) = (strength.clause(), table.position());
                if table.unqualified().is_none() {
                    fail!(at, SYNTAX_ERROR, "{clause} must specify unqualified relation names");
                } else if !level
                    .ranges
                    .iter()
                    .any(|range| range.name.as_deref() == Some(table.bare()))
                {
                    fail!(
                        at,
                        UNDEFINED_TABLE,
                        "relation \"{table}\" in {clause} clause not found in FROM clause"
                    );
                }
            }
        }
        let mut marks = Vec::new();
        for (range, mark) in std::mem::take(&mut level.marks) {
            match level.ranges[range].optional {
                true if is_new => return Err(nullable_side(mark.strength)),
                true => {}
                false => marks.push(mark),
            }
        }
        Ok(marks)
    }
}
