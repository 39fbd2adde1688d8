//! Row-level security: filters on what a statement reads, and checks of what it writes.
//!
//! A query is bound without a thought of policies. Then each table in it is replaced by its rows that pass
//! them: for the current user in the statement itself, and for its owner within a view.

use std::sync::Arc;

use freshet_catalog::{Catalog, Definition, Item, Needs, Object, PolicyCommand, Privileges};
use freshet_expr::{Context, Scalar};
use freshet_plan::logical::{Relation, Slice};
use freshet_repr::{Arena, CollectionId, Error, ObjectId, Result, bail, error};
use freshet_syntax::parse_query;
use freshet_syntax::tree::{Expr, FromItem, Query, QueryBody};

use crate::planner::rows::Rows;
use crate::provenance::restriction;
use crate::routine::inline::Inlining;
use crate::view::stored_binder;
use crate::{Binder, Clause, ROW, Resolver, without_position};

/// The ids from here on stand for the parts that are set aside.
const FIRST_SET_ASIDE: u64 = u64::MAX / 2;
/// Stands for the rows that a policy is applied to.
const SUBJECT: CollectionId = CollectionId(FIRST_SET_ASIDE - 1);

fn select_of(query: &Query) -> Result<(&[FromItem], &Expr)> {
    match &query.body {
        QueryBody::Select(select) if let Some(condition) = &select.selection => {
            Ok((&select.from, condition))
        }
        _ => Err(Error::internal("a rule has no condition")),
    }
}

/// The `WHEN` of a trigger, over the stored columns of the old row and then of the new one.
pub fn trigger_condition(catalog: &Catalog, definition: &Definition) -> Result<Scalar> {
    if definition.bound.get().is_none() {
        let condition = row_condition(catalog, definition)?;
        definition.bound.get_or_init(|| Arc::new(Relation::unit().filter([condition])));
    }
    match definition.bound.get().map(|it| &**it) {
        Some(Relation::Filter { predicates, .. }) => Ok(predicates[0].clone()),
        _ => Err(Error::internal("a trigger has no condition")),
    }
}

/// That of a rule which can have no subquery.
pub fn row_condition(catalog: &Catalog, definition: &Definition) -> Result<Scalar> {
    let query = parse_query(&definition.sql)?;
    Ok(stored_binder(catalog, definition)?.stored_condition(&query, None)?.1)
}

/// Binds the text of a new rule's condition. `from` is what it can read.
pub fn rule_condition(
    binder: &mut Binder<'_>,
    from: &str,
    condition: &str,
    clause: Clause,
) -> Result<Definition> {
    let sql = format!("SELECT FROM {from} WHERE {condition}");
    let (query, needs) = (parse_query(&sql)?, std::mem::take(&mut binder.names.needs));
    let (from, condition) = select_of(&query)?;
    let checked = binder.in_level(clause, |binder| {
        binder.join_all(Rows::unit(), from)?;
        binder.clause_condition(condition, clause)
    });
    let definition =
        checked.and_then(|_| binder.definition(&sql, &query)).map_err(without_position)?.1;
    binder.names.needs = needs;
    Ok(definition)
}

/// Whether a user's function in it could be called for a row before all filters have passed that.
fn shows_rows_to_functions(mut relation: &Relation) -> bool {
    while let Relation::Project { input, .. } | Relation::Map { input, .. } = relation {
        relation = input;
    }
    let mut shows = false;
    relation.visit_functions(&mut |function| {
        function.visit_user_routines(&mut |call, _| shows |= !call.argument_types().is_empty());
    });
    shows
}

/// No filter moves through a slice.
pub(crate) fn fenced(rows: Relation) -> Relation {
    let slice = Slice { offset: Some(Scalar::int8(0)), limit: None, with_ties: false };
    Relation::Limit { input: Box::new(rows), slice }
}

pub(crate) fn replace_get(relation: &mut Relation, id: CollectionId, rows: &Relation) {
    relation.visit_mut(&mut |node| {
        if matches!(node, Relation::Get { collection, .. } if *collection == id) {
            node.clone_from(rows);
        }
    });
}

/// What one command's policies ask of a row.
struct Demands {
    /// The row with further columns.
    rows: Relation,
    /// One of the permissive ones, and then each restrictive one with its name.
    conditions: Vec<(Scalar, Option<String>)>,
}

impl Resolver<'_> {
    /// Decides whether the rows that policies or barriers let through must be kept apart from the rest of `relation`.
    pub(crate) fn consider_fences(&mut self, relation: &Relation) {
        if self.catalog.has_routines()
            && self.is_resolving_afresh()
            && !self.is_defining()
            && self.inlining != Inlining::Maintained
        {
            let named = Vec::from_iter(
                relation
                    .collections()
                    .into_iter()
                    .filter_map(|id| Some(self.catalog.owner_of(id)?.id)),
            );
            let calls = |it: &&Arc<Object>| {
                matches!(it.item, Item::View(_)) && self.catalog.uses_routines(it)
            };
            self.needs_fences |= shows_rows_to_functions(relation)
                || self.catalog.with_dependencies(&named).iter().any(calls);
        }
    }

    /// Leaves of each table in `relation` the rows that `role` may read.
    pub(crate) fn secure(&mut self, relation: &mut Relation, role: ObjectId) -> Result<()> {
        if !self.catalog.has_secured() && self.inlining != Inlining::Maintained {
            return Ok(());
        }
        let (catalog, mut outcome) = (self.catalog, Ok(()));
        relation.visit_mut(&mut |node| {
            if let Relation::Get { collection, .. } = *node
                && let Some(object) = catalog
                    .owner_of(collection)
                    .filter(|it| it.item.durable().is_some() && outcome.is_ok())
            {
                outcome = self
                    .restricted(object, node.take(), role, &[PolicyCommand::Select])
                    .map(|rows| *node = rows);
            }
        });
        outcome
    }

    /// Those of the object's `rows` that pass the policies of each of the commands.
    pub(crate) fn restricted(
        &mut self,
        object: &Object,
        mut rows: Relation,
        role: ObjectId,
        commands: &[PolicyCommand],
    ) -> Result<Relation> {
        let authority = self.catalog.authority(role, self.database);
        if self.inlining == Inlining::Maintained {
            self.provenance.restrictions.push((role, object.id, restriction(&authority, object)));
        }
        if !authority.is_restricted(object) {
            return Ok(rows);
        }
        let arity = rows.arity();
        for command in commands {
            let Demands { rows: mut wider, conditions } =
                self.demands(object, arity, role, (*command, false))?;
            replace_get(&mut wider, SUBJECT, &rows);
            rows = wider
                .filter(conditions.into_iter().flat_map(|(it, _)| it.into_conjuncts()))
                .project(0..arity);
        }
        Ok(if self.needs_fences { fenced(rows) } else { rows })
    }

    /// For a row that is written, each a relation over [`ROW`] with its verdict, and the error for one that fails.
    pub(crate) fn policy_checks(
        &mut self,
        object: &Object,
        role: ObjectId,
        (command, is_new): (PolicyCommand, bool),
    ) -> Result<Vec<(Relation, Error)>> {
        if !self.catalog.authority(role, self.database).is_restricted(object) {
            return Ok(Vec::new());
        }
        let (width, arity) = (object.item.columns().len(), object.item.stored_columns().len());
        let Demands { mut rows, conditions } =
            self.demands(object, arity, role, (command, is_new))?;
        let row = Relation::Get { collection: ROW, arity: width }
            .map((width..arity).map(|_| Scalar::int8(0)));
        replace_get(&mut rows, SUBJECT, &row);
        let part =
            if is_new || command == PolicyCommand::Select { "" } else { " (USING expression)" };
        let check = |(condition, name): (Scalar, Option<String>)| {
            let (name, table) =
                (name.map(|it| format!(" \"{it}\"")).unwrap_or_default(), &object.name);
            let error = error!(
                INSUFFICIENT_PRIVILEGE,
                "new row violates row-level security policy{name}{part} for table \"{table}\""
            );
            (rows.clone().select([condition]), error)
        };
        Ok(conditions.into_iter().map(check).collect())
    }

    fn demands(
        &mut self,
        object: &Object,
        arity: usize,
        role: ObjectId,
        (command, is_new): (PolicyCommand, bool),
    ) -> Result<Demands> {
        let (authority, name) = (self.catalog.authority(role, self.database), &object.name);
        if self.session.is_some_and(|it| {
            it.setting("row_security").is_ok_and(|it| it.as_deref() == Some("off"))
        }) && !self.is_defining()
        {
            bail!(
                INSUFFICIENT_PRIVILEGE,
                "query would be affected by row-level security policy for table \"{name}\""
            );
        } else if self.applying.contains(&object.id) {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "infinite recursion detected in policy for relation \"{name}\""
            );
        }
        let mut rows = Relation::Get { collection: SUBJECT, arity };
        let (mut permissive, mut conditions) = (Vec::new(), Vec::new());
        for (own, policy) in authority.policies(object, command) {
            let Some(definition) =
                policy.check.as_ref().filter(|_| is_new).or(policy.using.as_ref())
            else {
                continue;
            };
            let mut needs = Needs::of(definition);
            needs.take(Privileges::SELECT, object.id);
            needs.check(&authority)?;
            self.reads.objects.insert(own.id);
            let mut binder = self.nested_binder(definition, role)?;
            let (wider, condition) = binder
                .stored_condition(&*parse_query(&definition.sql)?, Some(rows))
                .map_err(without_position)?;
            self.absorb(binder.names);
            rows = wider;
            match policy.is_permissive {
                true => permissive.push(condition),
                false => conditions.push((condition, Some(own.name.clone()))),
            }
        }
        conditions.insert(0, (Scalar::disjunction(permissive), None));
        self.applying.push(object.id);
        let secured = self.secure(&mut rows, role);
        self.applying.pop();
        // A subscription has the user and the settings that it began with.
        if let Some(session) = self.session.filter(|_| self.inlining == Inlining::Maintained) {
            rows.visit_scalars_mut(&mut |node, _| pin_to_session(node, session));
            conditions
                .iter_mut()
                .for_each(|(it, _)| it.visit_mut(&mut |node| pin_to_session(node, session)));
        }
        secured.map(|()| Demands { rows, conditions })
    }
}

fn pin_to_session(node: &mut Scalar, session: &dyn Context) {
    const PINNED: [&str; 7] = [
        "current_setting",
        "current_user",
        "current_role",
        "user",
        "session_user",
        "current_database",
        "current_catalog",
    ];
    if let Scalar::Call(function, arguments) = &*node
        && PINNED.contains(&function.name())
        && arguments.iter().all(|it| it.as_literal().is_some())
    {
        let (ty, arena) = (function.returns().clone(), Arena::new());
        *node = node
            .eval(&[], &arena, session)
            .map_or_else(Scalar::Error, |value| Scalar::literal(value, ty));
    }
}

impl Binder<'_> {
    /// The `WHERE` of a rule's query. `rows` stand in for its `FROM`, and may have further columns.
    fn stored_condition(
        &mut self,
        query: &Query,
        rows: Option<Relation>,
    ) -> Result<(Relation, Scalar)> {
        let (from, condition) = select_of(query)?;
        self.in_level(Clause::Where, |binder| {
            let mut own = binder.join_all(Rows::unit(), from)?;
            if let Some(rows) = rows {
                (own.arity, own.relation) = (rows.arity(), rows);
            }
            let condition = binder.clause_condition(condition, Clause::Where)?;
            let condition = binder.planner.place(&mut own, condition)?;
            Ok((own.relation, condition))
        })
    }

    /// What stands for `relation` until the statement's own tables have got their policies.
    pub(crate) fn set_aside(&mut self, relation: Relation) -> Relation {
        if !self.names.catalog.has_secured() {
            return relation;
        }
        let (collection, arity) =
            (CollectionId(FIRST_SET_ASIDE + self.set_aside.len() as u64), relation.arity());
        self.set_aside.push(relation);
        Relation::Get { collection, arity }
    }

    /// What `stand_in` stands for, if it has been set aside.
    pub(crate) fn aside_mut(&mut self, stand_in: &Relation) -> Option<&mut Relation> {
        let Relation::Get { collection, .. } = stand_in else { return None };
        self.set_aside.get_mut(collection.0.checked_sub(FIRST_SET_ASIDE)? as usize)
    }

    pub(crate) fn apply_policies(&mut self, relation: &mut Relation) -> Result<()> {
        self.names.consider_fences(relation);
        self.names.secure(relation, self.names.authority.role)?;
        for (at, part) in self.set_aside.iter().enumerate().rev() {
            replace_get(relation, CollectionId(FIRST_SET_ASIDE + at as u64), part);
        }
        Ok(())
    }
}
