//! Plain views, and what materialized ones share with them.
//!
//! `CREATE VIEW v AS SELECT * FROM t` keeps the query's text with what each name in it meant, so
//! that it binds alike after `t` is renamed or gains a column.

use std::mem::take;

use freshet_bind::object::check_columns;
use freshet_bind::{Binder, plain_columns, updatable};
use freshet_catalog::{CheckOption, Item, Name, Namespace, Object, View, ViewOptions};
use freshet_plan::logical::Relation;
use freshet_repr::{
    Arena, CollectionId, Column, Datum, Error, ObjectId, Result, TimeZone, Type, bail, codec, error,
};
use freshet_syntax::tree::{CreateView, Ident, Query, ViewKind};

use crate::composite::check_unstored;
use crate::draft::Draft;
use crate::object::create::create_at;
use crate::pinned_plan::readers::follow_view;
use crate::pinned_plan::sources::maintained;
use crate::schema::creation_target;

pub fn create(
    draft: &mut Draft<'_>,
    create: &CreateView,
    or_replace: bool,
    is_temporary: bool,
) -> Result<()> {
    let mut target = creation_target(draft, &create.name.name, is_temporary)?;
    if !target.is_temporary && reads_temporary(draft, &create.query) {
        draft.notice(format!("view \"{}\" will be a temporary view", target.name));
        target = creation_target(draft, &create.name.name, true)?;
    }
    if or_replace
        && let Some(old) = draft.find(Name(Namespace::Relation(target.schema), target.name.clone()))
    {
        return replace(draft, &old, create);
    }
    let Some(place) = target.claim(draft, create.name.if_not_exists)? else { return Ok(()) };
    let (view, _) = define_view(draft, create, CollectionId(draft.new_id()))?;
    create_at(draft, place, Item::View(view))
}

fn replace(draft: &mut Draft<'_>, old: &Object, create: &CreateView) -> Result<()> {
    let Item::View(View { collection, columns, .. }) = &old.item else {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a view", old.name);
    };
    draft.authority.require_owner(old)?;
    let (view, _) = define_view(draft, create, *collection)?;
    check_extends(columns, &view.columns)?;
    let (create_sql, depends_on) =
        (draft.statement.text().to_owned(), take(&mut draft.dependencies));
    let new = Object { create_sql, depends_on, item: Item::View(view), ..old.clone() };
    let above = Vec::from_iter(draft.catalog.with_dependents(&[old.id]).iter().map(|it| it.id));
    if above.iter().any(|id| new.depends_on.contains(id)) {
        bail!(INVALID_OBJECT_DEFINITION, "view \"{}\" would depend on itself", old.name);
    }
    draft.reads.depended_on.extend(above);
    if new.item.columns().len() > columns.len() {
        check_unstored(draft, old, new.item.columns())?;
    }
    draft.replace(new)?;
    follow_view(draft, old.id)
}

pub fn define_view(
    draft: &mut Draft<'_>,
    create: &CreateView,
    collection: CollectionId,
) -> Result<(View, Relation)> {
    let sql = draft.statement.excerpt(create.query_span);
    let (query, definition) = draft.bind(|binder| binder.definition(sql, &create.query))?;
    // They are checked when it is read or maintained, as those of its owner.
    draft.needs = Default::default();
    let mut columns = plain_columns(query.columns);
    if create.columns.len() > columns.len() && matches!(create.kind, ViewKind::Plain { .. }) {
        bail!(SYNTAX_ERROR, "CREATE VIEW specifies more column names than columns");
    }
    name_columns(&mut columns, &create.columns)?;
    columns.iter_mut().for_each(|column| column.nullable = true);
    let mut view = View { collection, columns, definition, options: ViewOptions::default() };
    let ViewKind::Plain { options, .. } = &create.kind else {
        return maintained(draft, &view.definition, query.relation)
            .map(|relation| (view, relation));
    };
    set_options(draft, &mut view, options, true).map(|()| (view, query.relation))
}

/// Each is `name=value`.
pub fn set_options(
    draft: &Draft<'_>,
    view: &mut View,
    given: &[String],
    is_set: bool,
) -> Result<()> {
    for option in given {
        let (name, value) = option.split_once('=').unwrap_or((option, "true"));
        let invalid =
            || error!(INVALID_PARAMETER_VALUE, "invalid value for option \"{name}\": {value}");
        let flag = || {
            Ok::<_, Error>(
                codec::parse_text(value, &Type::Bool, &TimeZone::UTC, &Arena::new())
                    .map_err(|_| invalid())?
                    == Datum::Bool(true),
            )
        };
        let level = || {
            [CheckOption::Local, CheckOption::Cascaded]
                .into_iter()
                .find(|it| it.word().eq_ignore_ascii_case(value))
                .ok_or_else(invalid)
        };
        match name {
            "security_barrier" => view.options.is_barrier = is_set.then(flag).transpose()?,
            "security_invoker" => view.options.is_invoker = is_set.then(flag).transpose()?,
            "check_option" => view.options.check = is_set.then(level).transpose()?,
            _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\""),
        }
    }
    if view.options.check.is_some() && updatable(&draft.catalog, view)?.is_err() {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "WITH CHECK OPTION is supported only on automatically updatable views"
        );
    }
    Ok(())
}

pub fn alter_options(
    draft: &mut Draft<'_>,
    object: &Object,
    mut view: View,
    (given, is_set): (&[String], bool),
) -> Result<()> {
    set_options(draft, &mut view, given, is_set)?;
    draft.change(object.id, |it| it.item = Item::View(view))?;
    follow_view(draft, object.id)
}

/// Whether `query` names a temporary object.
pub fn reads_temporary(draft: &Draft<'_>, query: &Query) -> bool {
    let (catalog, context) = (&draft.catalog, draft.context());
    let mut binder = Binder::new(&context, None);
    let is_temporary = |id: &ObjectId| catalog.get(*id).is_some_and(|it| catalog.is_temporary(it));
    binder.names.find_schema("pg_temp").is_some()
        && binder.query(query).is_ok()
        && binder.names.dependencies.iter().any(is_temporary)
}

/// Gives the first columns these names.
pub fn name_columns(columns: &mut [Column], names: &[Ident]) -> Result<()> {
    if names.len() > columns.len() {
        bail!(SYNTAX_ERROR, "too many column names were specified");
    }
    for (column, name) in columns.iter_mut().zip(names) {
        column.name.clone_from(&name.value);
    }
    check_columns(columns)
}

/// A replaced view keeps its columns, and may gain more after them.
pub fn check_extends(old: &[Column], new: &[Column]) -> Result<()> {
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
