//! Enum types. Every use of one carries its definition, and every value its label and its place in
//! the order, so all of those must follow a change.

pub mod drop;

use std::collections::HashSet;
use std::sync::Arc;

use freshet_bind::naming::quote_string;
use freshet_bind::{bind_definition, find_mentions, with_string_replaced};
use freshet_catalog::{Index, Item, Namespace, Object, UniqueKey, View};
use freshet_expr::{CastContext, Scalar, cast, resolve_function};
use freshet_plan::logical::Relation;
use freshet_repr::{
    Arena, Datum, EnumType, Error, ObjectId, Result, Row, TimeZone, Type, bail, codec, error,
};
use freshet_syntax::MAX_NAME_BYTES;
use freshet_syntax::tree::NewName;

use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at};
use crate::object::show::comma_list;
use crate::table::revision::{Values, revise, start_revision};

pub fn create(draft: &mut Draft<'_>, name: &NewName, labels: &[String]) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Type, name)? else { return Ok(()) };
    let mut seen = HashSet::new();
    for label in labels {
        check_label(label)?;
        if !seen.insert(label) {
            bail!(UNIQUE_VIOLATION, "enum label \"{label}\" used more than once");
        }
    }
    let ty = EnumType { id: place.id, name: place.name.clone(), labels: labels.to_vec() };
    create_at(draft, place, Item::Enum(Arc::new(ty)))
}

fn check_label(label: &str) -> Result<()> {
    if label.len() > MAX_NAME_BYTES {
        return Err(error!(INVALID_NAME, "invalid enum label \"{label}\"")
            .with_detail(format!("Labels must be {MAX_NAME_BYTES} bytes or less.")));
    }
    Ok(())
}

pub fn sql(name: &str, ty: &EnumType) -> String {
    format!(
        "CREATE TYPE {name} AS ENUM ({})",
        comma_list(ty.labels.iter().map(|it| quote_string(it)))
    )
}

/// From the values of an enum to those of its next definition.
struct Relabelling<'a> {
    new: Type,
    renamed: Option<(&'a str, &'a str)>,
}

fn enum_of(object: &Object) -> Result<&Arc<EnumType>> {
    match &object.item {
        Item::Enum(labels) => Ok(labels),
        _ => bail!(WRONG_OBJECT_TYPE, "{} is not an enum", object.name),
    }
}

fn position_of(labels: &EnumType, label: &str) -> Result<usize> {
    let place = labels.labels.iter().position(|other| other == label);
    place
        .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "\"{label}\" is not an existing enum label"))
}

fn taken(label: &str) -> Error {
    error!(DUPLICATE_OBJECT, "enum label \"{label}\" already exists")
}

fn mentions(ty: &Type, labels: &EnumType) -> bool {
    match ty.element().unwrap_or(ty) {
        Type::Enum(other) => other.id == labels.id,
        Type::Record(fields) => fields.iter().any(|field| mentions(&field.ty, labels)),
        _ => false,
    }
}

/// Whether the query lists the labels, or makes values of the type out of text.
fn reads_labels(query: &Relation, labels: &EnumType) -> bool {
    let makes = |from: &[Type], to: &Type| {
        mentions(to, labels) && !from.iter().any(|it| mentions(it, labels))
    };
    let mut found = query.any(&mut |node| {
        let Relation::FlatMap { calls, .. } = node else { return false };
        let made = calls.iter().filter(|call| call.function.name().starts_with("json"));
        made.flat_map(|call| call.function.columns()).any(|column| mentions(&column.ty, labels))
    });
    query.visit_scalars(&mut |scalar, _| {
        found |= scalar.contains(|node| {
            matches!(node, Scalar::Call(call, _) if makes(call.argument_types(), call.returns())
                || (call.name().starts_with("enum_") && mentions(call.returns(), labels)))
        });
    });
    found
}

fn labels_relied_on(labels: &EnumType, reader: &Object) -> Error {
    let (ty, kind, name) = (&labels.name, reader.item.kind(), &reader.name);
    error!(
        DEPENDENT_OBJECTS_STILL_EXIST,
        "cannot alter type {ty} because the plan of {kind} {name} relies on its labels"
    )
    .with_hint(format!(
        "Drop the {kind}, alter the type and create the {kind} again, in one transaction."
    ))
}

impl Relabelling<'_> {
    /// `None` unless `ty` is the enum or an array of it.
    fn convert(&self, value: Scalar, ty: &Type) -> Result<Option<Scalar>> {
        if ty.element().unwrap_or(ty).oid() != self.new.oid() {
            return Ok(None);
        }
        let is_array = ty.element().is_some();
        let shaped = |ty: Type| if is_array { Type::array_of(ty) } else { ty };
        let (text, new) = (shaped(Type::Text), shaped(self.new.clone()));
        let no_cast = || Error::internal("an enum has no cast to and from text");
        let mut value = cast(value, ty, &text, -1, CastContext::Explicit).ok_or_else(no_cast)?;
        if let Some((from, to)) = self.renamed {
            let [from, to] =
                [from, to].map(|label| Scalar::literal(Datum::Text(label), Type::Text));
            value = if is_array {
                let replace =
                    resolve_function("array_replace", &[text.clone(), Type::Text, Type::Text])?;
                freshet_bind::apply(replace.routine, vec![value, from, to])?
            } else {
                let is_renamed = value.clone().compare(freshet_expr::Comparison::Eq, from);
                Scalar::Case { branches: vec![(is_renamed, to)], otherwise: Box::new(value) }
            };
        }
        cast(value, &text, &new, -1, CastContext::Explicit).ok_or_else(no_cast).map(Some)
    }

    fn constant(&self, value: Datum<'_>, ty: &Type) -> Result<Row> {
        let (literal, arena) = (Scalar::literal(value, ty.clone()), Arena::new());
        let converted = self.convert(literal.clone(), ty)?.unwrap_or(literal);
        Ok(Row::pack([converted.eval(&[], &arena, &freshet_expr::FixedContext::default())?]))
    }

    /// The new text of a value of `old` or of an array of it, unless that stays the same.
    fn respell(&self, text: &str, old: &EnumType) -> Option<String> {
        let (old, arena) = (Type::Enum(Arc::new(old.clone())), Arena::new());
        [old.clone(), Type::array_of(old)].into_iter().find_map(|ty| {
            let value = codec::parse_text(text, &ty, &TimeZone::UTC, &arena).ok()?;
            let converted = self.constant(value, &ty).ok()?;
            let [before, after] = [value, converted.iter().next()?].map(|value| {
                let mut text = String::new();
                codec::write_text(value, &ty, &TimeZone::UTC, &mut text).ok().map(|()| text)
            });
            after.filter(|after| Some(after) != before.as_ref())
        })
    }

    fn constants_in(&self, scalar: &mut Scalar) -> Result<()> {
        scalar.children_mut().into_iter().try_for_each(|child| self.constants_in(child))?;
        match scalar {
            Scalar::Literal(literal) => {
                let value = self.constant(literal.datum(), &literal.ty)?;
                *scalar =
                    Scalar::literal(value.iter().next().unwrap_or(Datum::Null), literal.ty.clone());
            }
            Scalar::InSet(_, ty, values) => {
                // No change of labels reorders them.
                let converted =
                    values.iter().flat_map(Row::iter).map(|value| self.constant(value, ty));
                *values = converted.collect::<Result<_>>()?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn expressions_of(item: &mut Item) -> Vec<&mut Scalar> {
    match item {
        Item::Table(table) => {
            let key = table.partitioning.iter_mut().flat_map(|it| &mut it.key);
            let bound = table.partition.iter_mut().flat_map(|it| it.bound.values_mut());
            table
                .defaults
                .iter_mut()
                .flatten()
                .map(|it| &mut it.value)
                .chain(key)
                .chain(bound)
                .collect()
        }
        Item::Check(check) => vec![&mut check.condition],
        Item::Index(Index { key, form, .. }) | Item::UniqueKey(UniqueKey { key, form, .. }) => {
            key.iter_mut().chain(&mut form.predicate).collect()
        }
        _ => Vec::new(),
    }
}

pub fn add_label(
    draft: &mut Draft<'_>,
    object: &Object,
    label: &str,
    if_not_exists: bool,
    neighbour: Option<&(String, bool)>,
) -> Result<()> {
    let old = enum_of(object)?;
    check_label(label)?;
    if position_of(old, label).is_ok() {
        return draft.skip_or_fail(if_not_exists, taken(label));
    }
    let place = match neighbour {
        Some((neighbour, is_after)) => position_of(old, neighbour)? + usize::from(*is_after),
        None => old.labels.len(),
    };
    let mut new = EnumType::clone(old);
    new.labels.insert(place, label.to_owned());
    if place < old.labels.len() {
        return relabel(draft, old, new, None);
    }
    for user in users_of(draft, old) {
        let query = user.item.indexed().or(user.item.view().map(|view| view.collection));
        let query = query
            .filter(|id| draft.catalog.owner_of(*id).is_some_and(|it| it.item.view().is_some()));
        if let Some(query) = query.filter(|_| user.item.plan().is_some())
            && reads_labels(&bind_definition(&draft.catalog, query)?, old)
        {
            return Err(labels_relied_on(old, &user));
        }
    }
    replace_enum(draft, old, new)
}

pub fn rename_label(draft: &mut Draft<'_>, object: &Object, from: &str, to: &str) -> Result<()> {
    let old = enum_of(object)?;
    check_label(to)?;
    let mut new = EnumType::clone(old);
    to.clone_into(&mut new.labels[position_of(old, from)?]);
    if position_of(old, to).is_ok() {
        return Err(taken(to));
    }
    relabel(draft, old, new, Some((from, to)))
}

/// The type, and all that depends on it in any way.
fn users_of(draft: &mut Draft<'_>, labels: &EnumType) -> Vec<Arc<Object>> {
    let users = draft.catalog.with_dependents(&[labels.id]);
    draft.reads.depended_on.extend(users.iter().map(|user| user.id));
    users.into_iter().rev().cloned().collect()
}

/// For a change that leaves every value as it is.
pub fn replace_enum(draft: &mut Draft<'_>, old: &EnumType, new: EnumType) -> Result<()> {
    draft.change(old.id, |it| it.item = Item::Enum(Arc::new(new)))?;
    for user in users_of(draft, old) {
        match draft.catalog.relinked(&user, old.id)? {
            Some(changed) => draft.change(user.id, |user| user.item = changed.item)?,
            None if user.item.view().is_some() => draft.change(user.id, |_| {})?,
            None => {}
        }
    }
    Ok(())
}

/// For a change after which stored values have to be written again.
fn relabel(
    draft: &mut Draft<'_>,
    old: &EnumType,
    new: EnumType,
    renamed: Option<(&str, &str)>,
) -> Result<()> {
    let users = users_of(draft, old);
    for user in &users {
        let is_on_table =
            |on| draft.catalog.owner_of(on).is_some_and(|it| matches!(it.item, Item::Table(_)));
        let holds_values = match &user.item {
            Item::UniqueKey(unique) => std::iter::zip(&unique.key, &unique.columns)
                .any(|(part, column)| part.as_column().is_none() && mentions(&column.ty, old)),
            item if item.plan().is_none() || item.indexed().is_some_and(is_on_table) => false,
            _ => draft.catalog.relinked(user, old.id)?.is_some(),
        };
        if holds_values {
            return Err(labels_relied_on(old, user));
        }
    }
    let relabelling = Relabelling { new: Type::Enum(Arc::new(new.clone())), renamed };
    replace_enum(draft, old, new)?;
    for user in &users {
        let mut user = Arc::unwrap_or_clone(draft.get(user.id)?);
        let mut is_changed = false;
        for expression in expressions_of(&mut user.item) {
            let before = expression.clone();
            relabelling.constants_in(expression)?;
            is_changed |= *expression != before;
        }
        if is_changed {
            draft.replace(user)?;
        }
    }
    for table in users.iter().filter(|user| matches!(user.item, Item::Table(_))) {
        let mut revision = start_revision(draft, &draft.get(table.id)?)?;
        for (index, revised) in revision.columns.iter_mut().enumerate() {
            if let Some(value) = relabelling.convert(Scalar::Column(index), &revised.column.ty)? {
                revised.values = Values::Computed(value);
            }
        }
        if (0..revision.columns.len()).any(|column| revision.converts(column)) {
            revise(draft, &revision)?;
        }
    }
    users.iter().try_for_each(|user| relabel_view(draft, user.id, old, &relabelling))
}

/// Renames the label in a view's text. Binding finds each place, as a constant that is invalid.
fn relabel_view(
    draft: &mut Draft<'_>,
    id: ObjectId,
    old: &EnumType,
    relabelling: &Relabelling<'_>,
) -> Result<()> {
    loop {
        draft.session.context.check_interrupt()?;
        let object = draft.get(id)?;
        let Some(View { definition, .. }) = object.item.view() else { return Ok(()) };
        let Err(invalid) = find_mentions(&draft.catalog, definition) else { return Ok(()) };
        let position = invalid.position.unwrap_or_default();
        let respell = |text: &str| relabelling.respell(text, old);
        let Some(sql) = with_string_replaced(&definition.sql, position, respell)? else {
            return Err(labels_relied_on(old, &object));
        };
        draft.change(id, |view| {
            view.item.view_mut().into_iter().for_each(|it| it.definition.sql.clone_from(&sql));
        })?;
    }
}
