//! Which triggers a write fires, and the firings that wait for the end of its statement or transaction.

use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::partition::places_in;
use freshet_catalog::{Catalog, Event, Moment, Object, Trigger};
use freshet_expr::Scalar;
use freshet_plpgsql::{Host, Reach, TriggerCall};
use freshet_repr::{Arena, Datum, Error, Result, Row};

use crate::session::Session;

/// The old row and the new one, each with the visible columns of the table that the statement writes.
pub type Pair<'a> = [Option<&'a Row>; 2];

/// A trigger, for one kind of write to one relation.
pub struct Armed {
    object: Arc<Object>,
    event: Event,
    /// The one that it fires for, which may be a partition of its own.
    relation: Arc<Object>,
    schema: String,
    /// Of the columns of `relation` among those of the written table, and the reverse, if these are two.
    places: Option<[Vec<usize>; 2]>,
    /// Over both rows of the written table.
    condition: Option<Scalar>,
}

#[derive(Default)]
pub struct Triggers {
    /// `INSTEAD OF` too.
    pub before: Vec<Rc<Armed>>,
    pub after: Vec<Rc<Armed>>,
}

pub struct Firing {
    pub armed: Rc<Armed>,
    pub rows: [Option<Row>; 2],
}

fn project(row: &Row, places: &[usize]) -> Row {
    let values = Vec::from_iter(row.iter());
    Row::pack(places.iter().map(|at| values[*at]))
}

/// Whether an update of these columns of `table` counts for the `UPDATE OF` of a trigger on `owner`.
fn is_about(trigger: &Trigger, owner: &Object, table: &Object, assigned: &[usize]) -> bool {
    let generated = table.item.table().into_iter().flat_map(|it| it.generated_columns());
    let follows = generated
        .filter(|(_, value)| value.support().iter().any(|it| assigned.contains(it)))
        .map(|it| it.0);
    let mut names =
        assigned.iter().copied().chain(follows).map(|at| &table.item.columns()[at].name);
    let listed = || {
        trigger
            .columns
            .iter()
            .filter_map(|it| Some(&owner.item.columns()[owner.item.column_index(*it)?].name))
    };
    trigger.columns.is_empty() || names.any(|name| listed().any(|it| it == name))
}

impl Session {
    /// For the statement, or else for its rows in `leaf`. Each list is in the order of the names.
    pub fn triggers(
        &self,
        (table, leaf): (&Arc<Object>, Option<&Arc<Object>>),
        event: Event,
        assigned: &[usize],
    ) -> Result<Triggers> {
        let (catalog, relation) = (&self.catalog(), leaf.unwrap_or(table));
        let owners = catalog.lineage(relation.id).take(if leaf.is_some() { usize::MAX } else { 1 });
        let mut all = Vec::from_iter(owners.flat_map(|owner| {
            catalog.triggers(owner.id).map(move |(object, it)| (owner, object, it))
        }));
        all.retain(|(owner, _, it)| {
            it.is_for_rows == leaf.is_some()
                && it.events.contains(&event)
                && it.is_enabled(self.settings.current().is_replica)
                && (event != Event::Update || is_about(it, owner, table, assigned))
        });
        all.sort_by_key(|(_, object, _)| &object.name);
        let mut triggers = Triggers::default();
        for (owner, object, trigger) in all {
            let list = if trigger.moment == Moment::After {
                &mut triggers.after
            } else {
                &mut triggers.before
            };
            list.push(Rc::new(Armed {
                object: Arc::clone(object),
                event,
                relation: Arc::clone(relation),
                schema: catalog.schema_of(relation).map(|it| it.name.clone()).unwrap_or_default(),
                places: (relation.id != table.id)
                    .then(|| [places_in(table, relation), places_in(relation, table)]),
                condition: condition(catalog, trigger, owner, table)?,
            }));
        }
        Ok(triggers)
    }

    /// Whether its `WHEN` holds.
    pub fn is_due(&mut self, armed: &Armed, rows: Pair<'_>) -> Result<bool> {
        let Some(condition) = &armed.condition else { return Ok(true) };
        let (width, arena) = (armed.relation.item.columns().len(), Arena::new());
        let padded = |row: Option<&'_ Row>| {
            Row::pack(
                row.into_iter()
                    .flat_map(Row::iter)
                    .chain(std::iter::repeat(Datum::Null))
                    .take(width),
            )
        };
        let rows = rows.map(padded);
        let values = Vec::from_iter(rows.iter().flat_map(Row::iter));
        self.evaluating(Reach::of(condition), |context| {
            Ok(condition.eval(&values, &arena, context)? == Datum::Bool(true))
        })
    }

    pub fn fire(
        &mut self,
        armed: &Armed,
        rows: Pair<'_>,
        transitions: [&[Row]; 2],
    ) -> Result<Option<Row>> {
        let Armed { object, event, relation, schema, places, condition: _ } = armed;
        let own =
            places.as_ref().map(|[places, _]| rows.map(|row| row.map(|row| project(row, places))));
        let [old, new] = own.as_ref().map_or(rows, |own| own.each_ref().map(Option::as_ref));
        let call = TriggerCall {
            name: &object.name,
            trigger: armed.trigger()?,
            event: *event,
            table: relation,
            schema,
            old,
            new,
            transitions,
        };
        let returned = self.call_trigger(relation, &call)?;
        Ok(match places {
            Some([_, places]) => returned.map(|row| project(&row, places)),
            None => returned,
        })
    }

    /// Each passes its row on to the next. `None` if one has returned NULL; else the new row, or for a deletion the old one.
    pub fn fire_before(
        &mut self,
        triggers: &Triggers,
        old: Option<&Row>,
        mut new: Option<Row>,
    ) -> Result<Option<Row>> {
        for armed in &triggers.before {
            if self.is_due(armed, [old, new.as_ref()])? {
                let Some(returned) = self.fire(armed, [old, new.as_ref()], [&[]; 2])? else {
                    return Ok(None);
                };
                new = new.map(|_| returned);
            }
        }
        Ok(new.or_else(|| old.cloned()))
    }

    /// Those of a statement that keeps no rows for them.
    pub fn fire_all(&mut self, triggers: &[Rc<Armed>]) -> Result<()> {
        for armed in triggers {
            if self.is_due(armed, [None; 2])? {
                self.fire(armed, [None; 2], [&[]; 2])?;
            }
        }
        Ok(())
    }

    /// Fires it, unless it is to wait for the commit.
    pub fn fire_or_defer(&mut self, firing: Rc<Firing>, transitions: [&[Row]; 2]) -> Result<()> {
        let (transaction, Firing { armed, rows }) = (self.block.open()?, &*firing);
        if transaction.is_deferred(&armed.object) {
            transaction.agenda_mut().firings.push_back(firing);
            return Ok(());
        } else if transaction.catalog().get(armed.object.id).is_none() {
            return Ok(());
        }
        self.fire(armed, rows.each_ref().map(Option::as_ref), transitions).map(drop)
    }

    /// After `SET CONSTRAINTS`, and before the commit.
    pub fn fire_undeferred(&mut self) -> Result<()> {
        if self.block.open()?.agenda().is_none_or(|it| it.firings.is_empty()) {
            return Ok(());
        }
        let firings = std::mem::take(&mut self.block.open()?.agenda_mut().firings);
        firings.into_iter().try_for_each(|firing| self.fire_or_defer(firing, [&[]; 2]))
    }
}

fn condition(
    catalog: &Catalog,
    trigger: &Trigger,
    owner: &Object,
    table: &Object,
) -> Result<Option<Scalar>> {
    let Some(definition) = &trigger.condition else { return Ok(None) };
    let mut condition = freshet_bind::trigger_condition(catalog, definition)?;
    let (places, arity) = (places_in(table, owner), owner.item.stored_columns().len());
    condition.visit_mut(&mut |node| {
        if let Scalar::Column(at) = node {
            *at = *at / arity * places.len() + places.get(*at % arity).unwrap_or(&0);
        }
    });
    Ok(Some(condition))
}

impl Armed {
    pub fn trigger(&self) -> Result<&Trigger> {
        self.object.item.trigger().ok_or_else(|| Error::internal("it is no trigger"))
    }

    pub fn relation(&self) -> &Object {
        &self.relation
    }

    /// Whether it wants the old rows of its statement, and the new ones.
    pub fn transitions(&self) -> [bool; 2] {
        self.trigger().map_or([false; 2], |it| [it.old_table.is_some(), it.new_table.is_some()])
    }
}
