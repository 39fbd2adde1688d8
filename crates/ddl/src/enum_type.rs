//! Changes to an enum. Every use of the type carries its definition, and every value its label and
//! its place in the order, so all of those must follow.

mod drop;

use std::sync::Arc;

use freshet_bind::with_string_replaced;
use freshet_bind::{bind_definition, find_mentions};
use freshet_catalog::{Index, Item, Object, Operation, UniqueKey, View};
use freshet_expr::{CastContext, Scalar, cast, resolve_function};
use freshet_plan::logical::Relation;
use freshet_repr::{
    Arena, Datum, EnumType, Error, ObjectId, Result, Row, TimeZone, Type, bail, codec, error,
};

use crate::alter::Draft;
use crate::alter::revision::Values;
use crate::create::check_label;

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

fn place_of(labels: &EnumType, label: &str) -> Result<usize> {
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

fn pinned(labels: &EnumType, reader: &Object) -> Error {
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

impl Draft<'_, '_> {
    pub(crate) fn add_label(
        &mut self,
        object: &Object,
        label: &str,
        if_not_exists: bool,
        neighbour: Option<&(String, bool)>,
    ) -> Result<()> {
        let old = enum_of(object)?;
        check_label(label)?;
        if place_of(old, label).is_ok() {
            return self.skip_or_fail(if_not_exists, taken(label));
        }
        let place = match neighbour {
            Some((neighbour, is_after)) => place_of(old, neighbour)? + usize::from(*is_after),
            None => old.labels.len(),
        };
        let mut new = EnumType::clone(old);
        new.labels.insert(place, label.to_owned());
        if place < old.labels.len() {
            return self.relabel(old, new, None);
        }
        for user in self.users_of(old) {
            let query = user.item.indexed().or(user.item.view().map(|view| view.collection));
            let query = query
                .filter(|id| self.catalog.owner_of(*id).is_some_and(|it| it.item.view().is_some()));
            if let Some(query) = query.filter(|_| user.item.plan().is_some())
                && reads_labels(&bind_definition(&self.catalog, query)?, old)
            {
                return Err(pinned(old, &user));
            }
        }
        self.replace_enum(old, new)
    }

    pub(crate) fn rename_label(&mut self, object: &Object, from: &str, to: &str) -> Result<()> {
        let old = enum_of(object)?;
        check_label(to)?;
        let mut new = EnumType::clone(old);
        to.clone_into(&mut new.labels[place_of(old, from)?]);
        if place_of(old, to).is_ok() {
            return Err(taken(to));
        }
        self.relabel(old, new, Some((from, to)))
    }

    /// The type, and all that depends on it in any way.
    fn users_of(&mut self, labels: &EnumType) -> Vec<Arc<Object>> {
        let users = self.catalog.with_dependents(&[labels.id]);
        self.outer.binder.reads.depended_on.extend(users.iter().map(|user| user.id));
        users.into_iter().rev().cloned().collect()
    }

    /// For a change that leaves every value as it is.
    pub(crate) fn replace_enum(&mut self, old: &EnumType, new: EnumType) -> Result<()> {
        self.change(old.id, |it| it.item = Item::Enum(Arc::new(new)))?;
        for user in self.users_of(old) {
            match self.catalog.relinked(&user, old.id)? {
                Some(changed) => self.change(user.id, |user| user.item = changed.item)?,
                None if user.item.view().is_some() => self.change(user.id, |_| {})?,
                None => {}
            }
        }
        Ok(())
    }

    /// For a change after which stored values have to be written again.
    fn relabel(
        &mut self,
        old: &EnumType,
        new: EnumType,
        renamed: Option<(&str, &str)>,
    ) -> Result<()> {
        let users = self.users_of(old);
        for user in &users {
            let is_on_table =
                |on| self.catalog.owner_of(on).is_some_and(|it| matches!(it.item, Item::Table(_)));
            let holds_values = match &user.item {
                Item::UniqueKey(unique) => std::iter::zip(&unique.key, &unique.columns)
                    .any(|(part, column)| part.as_column().is_none() && mentions(&column.ty, old)),
                item if item.plan().is_none() || item.indexed().is_some_and(is_on_table) => false,
                _ => self.catalog.relinked(user, old.id)?.is_some(),
            };
            if holds_values {
                return Err(pinned(old, user));
            }
        }
        let relabelling = Relabelling { new: Type::Enum(Arc::new(new.clone())), renamed };
        self.replace_enum(old, new)?;
        for user in &users {
            let mut user = Arc::unwrap_or_clone(self.get(user.id)?);
            let mut is_changed = false;
            for expression in expressions_of(&mut user.item) {
                let before = expression.clone();
                relabelling.constants_in(expression)?;
                is_changed |= *expression != before;
            }
            if is_changed {
                self.apply(Operation::Replace(Arc::new(user)))?;
            }
        }
        for table in users.iter().filter(|user| matches!(user.item, Item::Table(_))) {
            let mut revision = self.revision(&self.get(table.id)?)?;
            for (index, revised) in revision.columns.iter_mut().enumerate() {
                if let Some(value) =
                    relabelling.convert(Scalar::Column(index), &revised.column.ty)?
                {
                    revised.values = Values::Computed(value);
                }
            }
            if (0..revision.columns.len()).any(|column| revision.converts(column)) {
                self.revise(&revision)?;
            }
        }
        users.iter().try_for_each(|user| self.relabel_view(user.id, old, &relabelling))
    }

    /// Renames the label in a view's text. Binding finds each place, as a constant that is invalid.
    fn relabel_view(
        &mut self,
        id: ObjectId,
        old: &EnumType,
        relabelling: &Relabelling<'_>,
    ) -> Result<()> {
        loop {
            self.outer.context.context.check_interrupt()?;
            let object = self.get(id)?;
            let Some(View { definition, .. }) = object.item.view() else { return Ok(()) };
            let Err(invalid) = find_mentions(&self.catalog, definition) else { return Ok(()) };
            let position = invalid.position.unwrap_or_default();
            let respell = |text: &str| relabelling.respell(text, old);
            let Some(sql) = with_string_replaced(&definition.sql, position, respell)? else {
                return Err(pinned(old, &object));
            };
            self.change(id, |view| {
                view.item.view_mut().into_iter().for_each(|it| it.definition.sql.clone_from(&sql));
            })?;
        }
    }
}
