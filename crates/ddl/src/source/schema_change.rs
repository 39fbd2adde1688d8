//! Making a table like the PostgreSQL table that it follows, as that is now.
//!
//! Upstream runs `ALTER TABLE t ALTER id TYPE bigint, RENAME a TO b`. Columns are paired by their
//! numbers there, so `a` is renamed here too, the table gets a version with a wider `id`, and the views
//! that read `id` get new plans. The source commits that, with the rows if they have to change.

use std::sync::Arc;

use freshet_bind::{AlterStep, BindContext};
use freshet_catalog::source::{
    Arrival, Export, Offer, Origin, Replica, Revising, SchemaChange, UpstreamColumn,
    converts_losslessly, widens,
};
use freshet_catalog::{Item, Object, Operation, Table};
use freshet_expr::Scalar;
use freshet_repr::{Column, Error, ObjectId, Result, Type, error};
use freshet_syntax::tree::{Ddl, Syntax};

use crate::draft::Draft;
use crate::object::drop::drop_objects;
use crate::object::{describe, outdate_dependents};
use crate::pinned_plan::readers::follow_table;
use crate::source::mirror::arriving_column;
use crate::table::carry::{attached_objects, columns_in};
use crate::table::column::views_reading;
use crate::table::revision::{RevisedColumn, Revision, Values, any_table, revise};

pub fn follow_upstream(
    context: &BindContext<'_>,
    table: &Object,
    offer: &Offer,
    revising: Revising,
) -> Result<SchemaChange> {
    let statement = freshet_syntax::parse("ALTER TABLE t REFRESH SCHEMA")?.remove(0);
    let mut draft = Draft::new(context, &statement);
    let origin = table.item.origin();
    let (Some(old), Some(new), Some(source), Some(schema)) = (
        origin.and_then(|it| it.export()?.replica()),
        offer.replica(),
        origin.and_then(Origin::source),
        table.parent,
    ) else {
        return Err(Error::internal("a table follows no PostgreSQL table"));
    };
    draft.reads.objects.insert(table.id);
    let is_refresh = revising == Revising::Refresh;
    Comparison { table, home: (source, schema), old, new, offer, is_refresh }.follow(&mut draft)?;
    let operations = |step: AlterStep| match step {
        AlterStep::Catalog(operations) => operations,
        AlterStep::Revise { table, .. } => vec![Operation::Replace(table)],
        // The others are for a transaction that goes on, or for rows that the source replaces.
        _ => Vec::new(),
    };
    let operations = draft.steps.into_iter().flat_map(operations).collect();
    Ok(SchemaChange { operations, reads: Arc::new(draft.reads), notices: draft.notices })
}

struct Comparison<'a> {
    table: &'a Object,
    /// Its source and its schema.
    home: (ObjectId, ObjectId),
    old: &'a Replica,
    new: &'a Replica,
    offer: &'a Offer,
    is_refresh: bool,
}

fn cannot_follow(message: String) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{message}")
}

impl Comparison<'_> {
    fn title(&self) -> String {
        format!("upstream table \"{}.{}\"", self.new.schema, self.new.name)
    }

    /// For each column of the table, the offer's. A refresh also pairs those of one name.
    fn pair(&self) -> Vec<Option<usize>> {
        let is_same_table = self.old.oid == self.new.oid;
        let by_number = |ours| self.new.place_of(ours).filter(|_| is_same_table);
        let mut places = Vec::from_iter(self.old.columns.iter().map(by_number));
        for (index, ours) in self.old.columns.iter().enumerate().filter(|_| self.is_refresh) {
            let namesake = self.new.columns.iter().position(|it| it.name == ours.name);
            places[index] = places[index].or(namesake.filter(|at| !places.contains(&Some(*at))));
        }
        places
    }

    /// Columns that the table's own list has left out never count as new.
    fn last_number(&self) -> i16 {
        let may_have_list = || match freshet_syntax::parse(&self.table.create_sql).as_deref() {
            Ok([statement])
                if let Syntax::Ddl(ddl) = &*statement.syntax
                    && let Ddl::CreateSourceTable(create) = &**ddl =>
            {
                !create.shape.columns.is_empty()
            }
            _ => self.table.item.origin().is_some_and(|it| it.kind() == "table"),
        };
        let ours = self.old.columns.iter().filter_map(|it| self.new.place_of(it));
        match self.old.last_number {
            0 if may_have_list() => self.new.last_number,
            0 => ours.map(|at| self.new.columns[at].number).max().unwrap_or(0),
            // In a table that has been made anew, numbers say nothing.
            _ if self.old.oid != self.new.oid && may_have_list() => self.new.last_number,
            _ if self.old.oid != self.new.oid => 0,
            known => known,
        }
    }

    fn follow(&self, draft: &mut Draft<'_>) -> Result<()> {
        let (id, places) = (self.table.id, self.pair());
        let mut columns = Vec::new();
        for (index, place) in places.iter().enumerate() {
            match place {
                Some(place) => columns.push(self.kept_column(draft, index, *place)?),
                None => self.give_up_column(draft, index)?,
            }
        }
        let mut places = Vec::from_iter(places.into_iter().flatten());
        self.rename(&mut columns, &places);
        for place in (0..self.new.columns.len()).filter(|_| self.is_refresh) {
            let is_wanted = self.new.columns[place].number > self.last_number()
                || self.offer.needed.contains(&place);
            if is_wanted && !places.contains(&place) {
                columns.push(self.new_column(draft, place, &columns)?);
                places.push(place);
            }
        }
        let mut revision = Revision { columns, ..Revision::of(&draft.get(id)?, String::new())? };
        revision.key = self.key(any_table(self.table)?, &places)?;
        revision.replans_readers = true;
        let replica = Replica {
            columns: places.iter().map(|at| self.new.columns[*at].clone()).collect(),
            is_partitioned: self.new.is_partitioned
                || (self.old.is_partitioned && !self.is_refresh),
            last_number: if self.is_refresh { self.new.last_number } else { self.last_number() },
            ..self.new.clone()
        };
        carry_out(draft, revision, replica)
    }

    fn kept_column(
        &self,
        draft: &mut Draft<'_>,
        index: usize,
        place: usize,
    ) -> Result<RevisedColumn> {
        let ours = &any_table(self.table)?.columns[index];
        let declared = |it: &UpstreamColumn| (it.type_oid, it.modifier);
        let is_alike = declared(&self.old.columns[index]) == declared(&self.new.columns[place]);
        let stays_text =
            ours.ty == Type::Text && is_alike && self.offer.arrivals[place] != Arrival::Builtin;
        let mut theirs = match stays_text {
            true => Column { nullable: self.offer.columns[place].nullable, ..ours.clone() },
            false => arriving_column(draft, self.home, self.offer, place)?,
        };
        theirs.nullable |= ours.nullable && !self.is_refresh;
        theirs.name.clone_from(&ours.name);
        let values = if (ours.ty.oid(), ours.typmod) == (theirs.ty.oid(), theirs.typmod) {
            Values::Kept
        } else if widens(ours, &theirs) {
            Values::Retyped
        } else if self.is_refresh || converts_losslessly(ours, &theirs) {
            // The source writes the rows.
            Values::Computed(Scalar::null(theirs.ty.clone()))
        } else if converts_losslessly(&theirs, ours) {
            (theirs.ty, theirs.typmod) = (ours.ty.clone(), ours.typmod);
            Values::Kept
        } else {
            let (name, title) = (&self.new.columns[place].name, self.title());
            let [from, to] = [ours, &theirs].map(|it| it.ty.format(it.typmod));
            let to = if let Arrival::Text(lacking) = &self.offer.arrivals[place] {
                lacking
            } else {
                &to
            };
            return Err(cannot_follow(format!(
                "column \"{name}\" of {title} has changed its type from {from} to {to}"
            )));
        };
        Ok(RevisedColumn { column: theirs, default: None, from: Some(index), values })
    }

    /// Its indexes go with it.
    fn give_up_column(&self, draft: &mut Draft<'_>, index: usize) -> Result<()> {
        let (UpstreamColumn { name, number, .. }, title) = (&self.old.columns[index], self.title());
        if *number == 0 && !self.is_refresh {
            return Err(cannot_follow(format!(
                "column \"{name}\" of {title} has been dropped or renamed"
            )));
        }
        let object = draft.get(self.table.id)?;
        if let Some(view) = views_reading(draft, &object, index).first() {
            let view = describe(draft, view);
            return Err(error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "column \"{name}\" of {title} has been dropped, and {view} reads it"
            )
            .with_hint(format!("Replace or drop {view}.")));
        }
        let mut indexes = attached_objects(draft, &object);
        indexes.retain(|it| columns_in(it, object.id).contains(&index));
        drop_objects(draft, &Vec::from_iter(indexes.iter().map(|it| it.id)), false)
    }

    /// A column keeps a name that it was given here.
    fn rename(&self, columns: &mut [RevisedColumn], places: &[usize]) {
        let name = |(it, place): (&RevisedColumn, &usize)| {
            let is_upstreams =
                it.from.is_some_and(|at| self.old.columns[at].name == it.column.name);
            if is_upstreams { &self.new.columns[*place].name } else { &it.column.name }.clone()
        };
        let names = Vec::from_iter(columns.iter().zip(places).map(name));
        if std::collections::BTreeSet::from_iter(&names).len() == names.len() {
            columns.iter_mut().zip(names).for_each(|(it, name)| it.column.name = name);
        }
    }

    fn new_column(
        &self,
        draft: &mut Draft<'_>,
        place: usize,
        others: &[RevisedColumn],
    ) -> Result<RevisedColumn> {
        let (column, table) =
            (arriving_column(draft, self.home, self.offer, place)?, &self.table.name);
        let name = &column.name;
        if others.iter().any(|it| it.column.name == *name) {
            return Err(error!(
                DUPLICATE_COLUMN,
                "column \"{name}\" of relation \"{table}\" already exists"
            )
            .with_hint("Rename it, since upstream has a new column of that name."));
        }
        draft.notice(format!("table \"{table}\" gets column \"{name}\""));
        Ok(RevisedColumn { column, default: None, from: None, values: Values::Constant(None) })
    }

    /// `places` has the offer's column for each of the next version.
    fn key(&self, table: &Table, places: &[usize]) -> Result<Vec<usize>> {
        let place = |part: &usize| places.iter().position(|it| it == part);
        let theirs =
            self.offer.key.iter().map(place).collect::<Option<Vec<_>>>().unwrap_or_default();
        if self.is_refresh {
            return Ok(theirs);
        }
        let (title, is_keyed) = (self.title(), table.arity() == table.columns.len());
        if self.new.is_partitioned && !self.old.is_partitioned {
            return Err(cannot_follow(format!("another table now inherits from {title}")));
        }
        if !is_keyed {
            return Ok(Vec::new());
        }
        let ours =
            table.key_columns().into_iter().map(|at| self.new.place_of(&self.old.columns[at]));
        match ours.eq(self.offer.key.iter().copied().map(Some)) {
            true => Ok(theirs),
            false => Err(cannot_follow(format!("the primary key of {title} has changed"))),
        }
    }
}

fn carry_out(draft: &mut Draft<'_>, mut revision: Revision, replica: Replica) -> Result<()> {
    let before = Arc::clone(&revision.old);
    let (mut object, old) = (Object::clone(&before), any_table(&before)?);
    let mut table = old.clone();
    let mut is_revised = revision.moves_rows(old) || revision.columns.len() != old.columns.len();
    for RevisedColumn { column, from, values, .. } in &revision.columns {
        let former = from.map(|at| &mut table.columns[at]);
        is_revised |= !matches!(values, Values::Kept)
            || former.as_ref().is_none_or(|it| it.nullable != column.nullable);
        former.into_iter().for_each(|it| it.name.clone_from(&column.name));
    }
    let is_renamed = table.columns != old.columns;
    if let Some(Origin::Export { export, .. }) = table.origin.as_deref_mut() {
        if !is_revised && !is_renamed && export.replica() == Some(&replica) {
            return Ok(());
        }
        let reference = |it: &Replica| (it.schema.clone(), it.name.clone());
        if is_renamed || export.replica().map(reference) != Some(reference(&replica)) {
            object.create_sql.clear();
        }
        *export = Export::Replica(replica);
    }
    object.item = Item::Table(table);
    revision.old = Arc::new(object);
    draft.apply(Operation::Replace(Arc::clone(&revision.old)))?;
    if is_renamed {
        outdate_dependents(draft, &[before.id])?;
    }
    if is_revised {
        revise(draft, &revision)?;
        follow_table(draft, &revision.old)?;
    }
    Ok(())
}
