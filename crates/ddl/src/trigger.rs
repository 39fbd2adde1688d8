//! `CREATE TRIGGER`, and enabling triggers.

mod builtin_functions;

use std::mem::take;

use freshet_bind::{Clause, rule_condition, trigger_condition};
use freshet_catalog::{
    Catalog, Definition, Event, Firing, Item, Moment, Name, Namespace, Object, ObjectKind,
    Privileges, RoutineType, Trigger, builtin, denied,
};
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::tree::{CreateTrigger, Subject, TriggerChoice};
use freshet_syntax::{Lexeme, pieces};

use crate::draft::Draft;
use crate::object::create::{Place, create_at};
use crate::table::column::column_of;

pub fn create(draft: &mut Draft<'_>, written: &CreateTrigger) -> Result<()> {
    let (on, name) = (&draft.relation(&written.on)?, written.name.name.bare());
    if builtin::is_system(on.id) {
        return Err(denied(on));
    }
    check_form(on, written)?;
    draft.authority.require(Privileges::TRIGGER, on)?;
    let subject = Subject { parameters: Some(Vec::new()), ..written.function.clone().into() };
    let function =
        match draft.bind(|binder| binder.names.look_up_subject(ObjectKind::Function, &subject))? {
            Ok(function) => function,
            Err(missing) => builtin_functions::find(draft, &written.function)?.ok_or(missing)?,
        };
    draft.authority.require(Privileges::EXECUTE, &function)?;
    if !function
        .item
        .routine()
        .and_then(|it| it.returns.as_ref())
        .is_some_and(RoutineType::is_trigger)
    {
        bail!(INVALID_OBJECT_DEFINITION, "function {} must return type trigger", written.function);
    }
    draft.dependencies.insert(function.id);
    let mut columns = Vec::new();
    for column in &written.columns {
        let number = on.item.column_number(column_of(on, column)?);
        if columns.contains(&number) {
            bail!(DUPLICATE_COLUMN, "column \"{column}\" specified more than once");
        }
        columns.push(number);
    }
    let trigger = Item::Trigger(Box::new(Trigger {
        function: function.id,
        arguments: written.arguments.clone(),
        moment: written.moment,
        events: written.events.clone(),
        columns,
        is_for_rows: written.is_for_rows,
        condition: bind_condition(draft, on, written)?,
        old_table: written.old_table.clone(),
        new_table: written.new_table.clone(),
        timing: written.timing,
        firing: Firing::Origin,
    }));
    let is_inherited = is_taken_in_tree(&draft.catalog, on.id, name, written.is_for_rows);
    match draft.find(Name(Namespace::Trigger(on.id), name.to_owned())) {
        None if !is_inherited => create_at(
            draft,
            Place { id: ObjectId(draft.new_id()), parent: on.id, name: name.to_owned() },
            trigger,
        ),
        Some(old)
            if written.or_replace && old.item.trigger().is_some_and(|it| it.timing.is_none()) =>
        {
            let (create_sql, depends_on) =
                (draft.statement.text().to_owned(), take(&mut draft.dependencies));
            draft.replace(Object { create_sql, depends_on, item: trigger, ..Object::clone(&old) })
        }
        _ => bail!(
            DUPLICATE_OBJECT,
            "trigger \"{name}\" for relation \"{}\" already exists",
            on.name
        ),
    }
}

/// A trigger for rows has its name in each partition too.
fn is_taken_in_tree(catalog: &Catalog, table: ObjectId, name: &str, is_for_rows: bool) -> bool {
    let above = catalog
        .lineage(table)
        .skip(1)
        .flat_map(|it| catalog.triggers(it.id))
        .filter(|it| it.1.is_for_rows);
    let below = catalog.tree(table).into_iter().filter(|it| is_for_rows && it.id != table);
    above.chain(below.flat_map(|it| catalog.triggers(it.id))).any(|(object, _)| object.name == name)
}

/// After a table has been attached, or one of its triggers renamed.
pub fn check_names(catalog: &Catalog, table: &Object) -> Result<()> {
    for member in catalog.tree(table.id) {
        for (object, trigger) in catalog.triggers(member.id) {
            if is_taken_in_tree(catalog, member.id, &object.name, trigger.is_for_rows) {
                bail!(
                    DUPLICATE_OBJECT,
                    "trigger \"{}\" for relation \"{}\" already exists",
                    object.name,
                    member.name
                );
            } else if trigger.is_for_rows
                && member.item.is_in_tree()
                && (trigger.old_table.is_some() || trigger.new_table.is_some())
            {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "trigger \"{}\" prevents table \"{}\" from becoming a partition",
                    object.name,
                    member.name
                );
            }
        }
    }
    Ok(())
}

fn check_form(on: &Object, written: &CreateTrigger) -> Result<()> {
    let CreateTrigger { moment, events, is_for_rows, old_table, new_table, .. } = written;
    let (has_transitions, is_instead) =
        (old_table.is_some() || new_table.is_some(), *moment == Moment::InsteadOf);
    let wrong = |detail| {
        Err(error!(WRONG_OBJECT_TYPE, "\"{}\" is a {}", on.name, on.item.kind())
            .with_detail(detail))
    };
    match &on.item {
        Item::Table(table) if table.origin.is_some() => {
            return Err(Error::unsupported("a trigger on a table that a source writes"));
        }
        Item::Table(_) if is_instead => return wrong("Tables cannot have INSTEAD OF triggers."),
        Item::View(_) if !is_instead && *is_for_rows => {
            return wrong("Views cannot have row-level BEFORE or AFTER triggers.");
        }
        Item::View(_) if events.contains(&Event::Truncate) => {
            return wrong("Views cannot have TRUNCATE triggers.");
        }
        Item::View(_) if has_transitions => {
            return wrong("Triggers on views cannot have transition tables.");
        }
        Item::Table(_) | Item::View(_) => {}
        _ => return wrong("It cannot have triggers."),
    }
    let unsupported = [
        (
            *is_for_rows && events.contains(&Event::Truncate),
            "TRUNCATE FOR EACH ROW triggers are not supported",
        ),
        (is_instead && !is_for_rows, "INSTEAD OF triggers must be FOR EACH ROW"),
        (
            is_instead && written.condition.is_some(),
            "INSTEAD OF triggers cannot have WHEN conditions",
        ),
        (is_instead && !written.columns.is_empty(), "INSTEAD OF triggers cannot have column lists"),
        (
            written.or_replace && written.timing.is_some(),
            "CREATE OR REPLACE CONSTRAINT TRIGGER is not supported",
        ),
        (
            has_transitions && *is_for_rows && on.item.is_in_tree(),
            "ROW triggers with transition tables are not supported on partitions",
        ),
        (
            has_transitions && events.contains(&Event::Truncate),
            "TRUNCATE triggers with transition tables are not supported",
        ),
        (
            has_transitions && events.len() > 1,
            "transition tables cannot be specified for triggers with more than one event",
        ),
        (
            has_transitions && !written.columns.is_empty(),
            "transition tables cannot be specified for triggers with column lists",
        ),
    ];
    let invalid = [
        (
            has_transitions && *moment != Moment::After,
            "transition table name can only be specified for an AFTER trigger",
        ),
        (
            new_table.is_some() && events.contains(&Event::Delete),
            "NEW TABLE can only be specified for an INSERT or UPDATE trigger",
        ),
        (
            old_table.is_some() && events.contains(&Event::Insert),
            "OLD TABLE can only be specified for a DELETE or UPDATE trigger",
        ),
        (
            has_transitions && old_table == new_table,
            "OLD TABLE name and NEW TABLE name cannot be the same",
        ),
    ];
    if let Some((_, problem)) = unsupported.into_iter().find(|it| it.0) {
        bail!(FEATURE_NOT_SUPPORTED, "{problem}");
    }
    invalid
        .into_iter()
        .find(|it| it.0)
        .map_or(Ok(()), |(_, problem)| Err(error!(INVALID_OBJECT_DEFINITION, "{problem}")))
}

fn bind_condition(
    draft: &mut Draft<'_>,
    on: &Object,
    written: &CreateTrigger,
) -> Result<Option<Definition>> {
    let Some(span) = written.condition else { return Ok(None) };
    let (name, text) =
        (draft.context().naming().fully_qualified(on), draft.statement.excerpt(span));
    let definition = draft.bind(|binder| {
        rule_condition(
            binder,
            &format!("{name} AS old, {name} AS new"),
            text,
            Clause::TriggerCondition,
        )
    })?;
    let words = pieces(text)?
        .into_iter()
        .filter_map(|(it, _)| if let Lexeme::Word { value, .. } = it { Some(value) } else { None });
    if written.moment == Moment::Before
        && Vec::from_iter(words).windows(2).any(|it| it == ["new", "tableoid"])
    {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "BEFORE trigger's WHEN condition cannot reference NEW system columns"
        );
    }
    let arity = on.item.stored_columns().len();
    for column in trigger_condition(&draft.catalog, &definition)?.support() {
        let is_generated = || {
            on.item
                .table()
                .is_some_and(|it| it.generated_columns().any(|(own, _)| own + arity == column))
        };
        let problem = match column < arity {
            _ if !written.is_for_rows => {
                "statement trigger's WHEN condition cannot reference column values"
            }
            true if written.events.contains(&Event::Insert) => {
                "INSERT trigger's WHEN condition cannot reference OLD values"
            }
            false if written.events.contains(&Event::Delete) => {
                "DELETE trigger's WHEN condition cannot reference NEW values"
            }
            false if written.moment == Moment::Before && is_generated() => {
                "BEFORE trigger's WHEN condition cannot reference NEW generated columns"
            }
            _ => continue,
        };
        bail!(INVALID_OBJECT_DEFINITION, "{problem}");
    }
    Ok(Some(definition))
}

/// Of the table itself. `is_named` is false for a partition beneath the one that the statement names.
pub fn set_firing(
    draft: &mut Draft<'_>,
    table: &Object,
    (choice, firing): (&TriggerChoice, Firing),
    is_named: bool,
) -> Result<()> {
    let is_chosen =
        |it: &Object| !matches!(choice, TriggerChoice::Named(name) if name.value != it.name);
    let own = Vec::from_iter(
        draft.catalog.triggers(table.id).filter(|it| is_chosen(it.0)).map(|it| it.0.id),
    );
    let above = draft.catalog.lineage(table.id).skip(1).filter(|_| is_named);
    if above
        .flat_map(|it| draft.catalog.triggers(it.id))
        .any(|(object, it)| it.is_for_rows && it.firing != firing && is_chosen(object))
    {
        return Err(Error::unsupported(
            "enabling or disabling a partitioned table's trigger for one partition",
        ));
    } else if let TriggerChoice::Named(name) = choice
        && own.is_empty()
        && is_named
    {
        bail!(UNDEFINED_OBJECT, "trigger \"{name}\" for table \"{}\" does not exist", table.name);
    }
    own.into_iter().try_for_each(|id| {
        draft.change(id, |it| {
            if let Item::Trigger(trigger) = &mut it.item {
                trigger.firing = firing;
            }
        })
    })
}
