//! The relation that a statement writes, and the views through which it does.

use std::sync::Arc;

use freshet_catalog::{
    Catalog, CheckOption, Event, Item, Object, PolicyCommand, Privileges, Table, builtin,
};
use freshet_expr::Scalar;
use freshet_plan::logical::{ApplyKind, Relation};
use freshet_repr::{ObjectId, Result, error};
use freshet_syntax::tree::{Alias, Ident, Target};

use crate::object::{denied, table_of};
use crate::planner::rows::Rows;
use crate::policy::fenced;
use crate::view::updatable::Updatable;
use crate::write::per_row::{one_row, per_row_of};
use crate::{Binder, PerRow, ROW, RowCheck, WriteAction};

pub struct Changed<'a> {
    /// As the statement names it.
    pub object: &'a Arc<Object>,
    pub alias: Option<&'a Ident>,
    /// A table, or a view with an `INSTEAD OF` trigger.
    pub base: Arc<Object>,
    /// For each column of `object`, that of `base` which it is.
    pub places: Vec<Option<usize>>,
    /// From `object` downwards.
    layers: Vec<Layer>,
    /// Whose policies hold for `base`.
    role: ObjectId,
}

struct Layer {
    view: Arc<Object>,
    updatable: Updatable,
    /// As whom it reads and writes what lies beneath it.
    role: ObjectId,
    is_checked: bool,
}

fn verb(event: Event) -> (&'static str, &'static str) {
    match event {
        Event::Insert => ("insert into", "inserting into"),
        Event::Update => ("update", "updating"),
        Event::Delete | Event::Truncate => ("delete from", "deleting from"),
    }
}

fn command_of(event: Event) -> (PolicyCommand, Privileges) {
    match event {
        Event::Insert => (PolicyCommand::Insert, Privileges::INSERT),
        Event::Update => (PolicyCommand::Update, Privileges::UPDATE),
        Event::Delete | Event::Truncate => (PolicyCommand::Delete, Privileges::DELETE),
    }
}

impl<'a> Changed<'a> {
    pub fn table(object: &'a Arc<Object>, role: ObjectId) -> Changed<'a> {
        let places = (0..object.item.columns().len()).map(Some).collect();
        Changed { object, alias: None, base: Arc::clone(object), places, layers: Vec::new(), role }
    }

    pub fn new(
        binder: &mut Binder<'_>,
        object: &'a Arc<Object>,
        written: &'a Target,
        event: Event,
    ) -> Result<Changed<'a>> {
        let (catalog, user) = (binder.names.catalog, binder.names.authority.role);
        let (mut target, mut cascades) =
            (Changed { alias: written.alias.as_ref(), ..Changed::table(object, user) }, false);
        loop {
            let object = Arc::clone(&target.base);
            let Item::View(view) = &object.item else { return table_of(&object).map(|_| target) };
            binder.names.reads.objects.insert(object.id);
            binder.names.reads.constrained.insert(view.collection);
            if builtin::is_system(object.id) {
                return Err(denied(&object));
            } else if catalog.has_instead_of(object.id, event) {
                return Ok(target);
            }
            let ((verb, verbing), name) = (verb(event), &object.name);
            let refusal = |reason| {
                error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot {verb} view \"{name}\"")
                    .with_detail(format!("{reason} are not automatically updatable."))
                    .with_hint(format!(
                        "To enable {verbing} the view, provide an INSTEAD OF {} trigger.",
                        event.word()
                    ))
            };
            let mut updatable = Updatable::of(&mut binder.names, view)?.map_err(refusal)?;
            if event != Event::Delete && updatable.places.iter().all(Option::is_none) {
                return Err(refusal("Views that have no updatable columns"));
            }
            target.role =
                if view.options.is_invoker == Some(true) { user } else { object.rights.owner };
            binder.names.secure(&mut updatable.query, target.role)?;
            target
                .places
                .iter_mut()
                .for_each(|place| *place = place.and_then(|it| updatable.places[it]));
            target.base = Arc::clone(&updatable.beneath);
            let is_checked = cascades || view.options.check.is_some();
            cascades |= view.options.check == Some(CheckOption::Cascaded);
            target.layers.push(Layer {
                view: Arc::clone(&object),
                updatable,
                role: target.role,
                is_checked,
            });
        }
    }

    pub fn name(&self) -> &str {
        self.alias.map_or(&self.object.name, |alias| &alias.value)
    }

    /// The number of the base's visible columns.
    pub fn width(&self) -> usize {
        self.base.item.columns().len()
    }

    /// With a row id.
    pub fn arity(&self) -> usize {
        self.base.item.table().map_or(self.width(), Table::arity)
    }

    pub fn default_of(&self, catalog: &Catalog, column: usize) -> Scalar {
        let null = || Scalar::null(self.base.item.columns()[column].ty.clone());
        self.base.item.table().map_or_else(null, |table| catalog.default_of(table, column))
    }

    /// The base's column for one that the statement writes.
    pub fn place(&self, column: usize, event: Event) -> Result<usize> {
        self.places[column].ok_or_else(|| {
            let (column, view) = (&self.object.item.columns()[column].name, &self.object.name);
            error!(
                FEATURE_NOT_SUPPORTED,
                "cannot {} column \"{column}\" of view \"{view}\"",
                verb(event).0
            )
            .with_detail(
                "View columns that are not columns of their base relation are not updatable.",
            )
        })
    }

    /// Notes that the statement writes these of its columns, and checks that each view may.
    pub fn require(
        &self,
        binder: &mut Binder<'_>,
        event: Event,
        mut columns: Vec<usize>,
    ) -> Result<()> {
        let (privilege, names) = (command_of(event).1, &mut binder.names);
        names.needs.add_at(privilege, self.object, columns.iter().copied());
        for Layer { updatable, role, .. } in &self.layers {
            columns = columns.into_iter().filter_map(|it| updatable.places[it]).collect();
            let numbers =
                columns.iter().map(|it| updatable.beneath.item.column_number(*it)).collect();
            if !names.catalog.authority(*role, names.database).may_on(
                privilege,
                &updatable.beneath,
                &numbers,
            ) {
                return Err(freshet_catalog::denied(&updatable.beneath));
            }
        }
        Ok(())
    }

    /// `rows` start with the base's visible columns. The result has the columns of the view at `layer`, and then all of theirs.
    fn lifted(
        &self,
        rows: Relation,
        layer: usize,
        is_filtered: impl Fn(usize) -> bool,
        has_fences: bool,
    ) -> Relation {
        let count = rows.arity();
        let layers = self.layers.iter().enumerate().skip(layer).rev();
        layers.fold(rows.project((0..self.width()).chain(0..count)), |rows, (at, layer)| {
            let rows = layer.updatable.over(rows, count, is_filtered(at));
            let is_barrier =
                layer.view.item.view().is_some_and(|it| it.options.is_barrier == Some(true));
            if has_fences && is_barrier { fenced(rows) } else { rows }
        })
    }

    /// Brings the relation into scope. Its columns are read from `rows`, which start with the base's visible ones.
    pub(crate) fn range_over(
        &self,
        binder: &mut Binder<'_>,
        rows: Relation,
        is_filtered: bool,
    ) -> Result<Rows> {
        let alias = self.alias.map(|name| Alias { name: name.clone(), columns: Vec::new() });
        let own = binder.object_range(self.object, (&self.object.name, alias.as_ref()), false)?;
        if self.layers.is_empty() {
            return Ok(Rows { arity: rows.arity(), relation: rows, ..own });
        }
        let (count, width) = (rows.arity(), self.places.len());
        let lifted = self.lifted(
            rows,
            0,
            |_| is_filtered,
            is_filtered && binder.names.catalog.has_routines(),
        );
        let relation = binder.set_aside(lifted.project((width..width + count).chain(0..width)));
        let places = own.places.iter().map(|(slot, place)| (*slot, count + place)).collect();
        Ok(Rows { places, ..Rows::new(relation, count + width) })
    }

    /// The rows that exist, and what stands for the base among them until [`Changed::restrict`].
    pub(crate) fn existing_rows(&self, binder: &mut Binder<'_>) -> Result<(Rows, Relation)> {
        let collection = self.base.item.relation().map_or(ROW, |it| it.0);
        let base = binder.set_aside(Relation::Get { collection, arity: self.arity() });
        Ok((self.range_over(binder, base.clone(), true)?, base))
    }

    fn is_read(&self, binder: &Binder<'_>) -> bool {
        binder.names.needs.clone().take(Privileges::SELECT, self.object.id).is_some()
    }

    /// Once the statement is bound to `whole`: leaves the existing rows that policies let it change.
    pub(crate) fn restrict(
        &self,
        binder: &mut Binder<'_>,
        (base, whole): (&Relation, &Relation),
        event: Option<Event>,
    ) -> Result<()> {
        let Some(rows) = binder.aside_mut(base).map(Relation::take) else { return Ok(()) };
        let reading = (event.is_none() || self.is_read(binder)).then_some(PolicyCommand::Select);
        let commands = Vec::from_iter(event.map(|it| command_of(it).0).into_iter().chain(reading));
        binder.names.consider_fences(whole);
        let rows = binder.names.restricted(&self.base, rows, self.role, &commands)?;
        binder.aside_mut(base).into_iter().for_each(|it| it.clone_from(&rows));
        Ok(())
    }

    /// With the checks of the new row. Call it once all that may read the relation is bound.
    pub(crate) fn action(
        &self,
        binder: &mut Binder<'_>,
        event: Event,
        assigned: Vec<usize>,
    ) -> Result<WriteAction> {
        let mut action = WriteAction { assigned, ..WriteAction::unchecked(event) };
        if event == Event::Delete {
            return Ok(action);
        }
        action.new_checks = self.policy_checks(binder, command_of(event).0, true)?;
        if self.base.rights.row_security.is_enabled && self.is_read(binder) {
            action.new_checks.extend(self.policy_checks(binder, PolicyCommand::Select, false)?);
        }
        for (at, layer) in self.layers.iter().enumerate().rev().filter(|(_, it)| it.is_checked) {
            let passing = binder.set_aside(self.lifted(
                one_row(self.width()),
                at,
                |layer| layer == at,
                false,
            ));
            let holds = PerRow::Query(
                binder.close(Relation::unit().apply(passing.project([]), ApplyKind::Exists))?,
            );
            let error = error!(
                WITH_CHECK_OPTION_VIOLATION,
                "new row violates check option for view \"{}\"", layer.view.name
            );
            action.new_checks.push(RowCheck { holds, error });
        }
        Ok(action)
    }

    /// For a row that is found without a filter, as by `ON CONFLICT` and `MERGE`.
    pub(crate) fn check_old_row(
        &self,
        binder: &mut Binder<'_>,
        action: &mut WriteAction,
    ) -> Result<()> {
        for command in [command_of(action.event).0, PolicyCommand::Select] {
            action.old_checks.extend(self.policy_checks(binder, command, false)?);
        }
        Ok(())
    }

    fn policy_checks(
        &self,
        binder: &mut Binder<'_>,
        command: PolicyCommand,
        is_new: bool,
    ) -> Result<Vec<RowCheck>> {
        if !self.base.rights.row_security.is_enabled {
            return Ok(Vec::new());
        }
        let checks = binder.names.policy_checks(&self.base, self.role, (command, is_new))?;
        let check = |(verdict, error)| Ok(RowCheck { holds: per_row_of(binder, verdict)?, error });
        checks.into_iter().map(check).collect()
    }

    pub(crate) fn is_through_views(&self) -> bool {
        !self.layers.is_empty()
    }
}
