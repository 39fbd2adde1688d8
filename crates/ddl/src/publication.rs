//! Publications, and the replica identities of what they have.

use std::collections::BTreeSet;

use freshet_bind::object::{column_numbers, missing_column, wrong_kind};
use freshet_bind::{Clause, Naming, row_condition, rule_condition};
use freshet_catalog::{
    AT_COMMIT, Item, Namespace, Object, ObjectKind, Publication, PublicationMember,
    PublishedAction, PublishedSchema, ReplicaIdentity, builtin,
};
use freshet_expr::Scalar;
use freshet_repr::quote::quote_identifier;
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::tree::{
    Ident, NamedOption, NewName, PublicationChange, PublishedObjects, PublishedTable,
};

use crate::draft::Draft;
use crate::object::create::{Place, claim, create_at};
use crate::object::drop::drop_objects;

pub fn create(
    draft: &mut Draft<'_>,
    new: &NewName,
    objects: Option<&PublishedObjects>,
    options: &[NamedOption],
) -> Result<()> {
    let name = (draft.session.database, new.name.bare().to_owned());
    let Some(place) = claim(draft, Namespace::Publication, name, new.if_not_exists)? else {
        return Ok(());
    };
    if objects.is_none() {
        draft.authority.require_superuser("create FOR ALL TABLES publication")?;
    }
    let (id, actions) = (place.id, PublishedAction::ALL.map(|it| it.0).into());
    let mut publication = Publication {
        all_tables: objects.is_none().then_some(AT_COMMIT),
        schemas: Vec::new(),
        actions,
        is_via_root: false,
    };
    set_options(&mut publication, options)?;
    create_at(draft, place, Item::Publication(publication))?;
    objects.map_or(Ok(()), |objects| add(draft, id, objects, &[]))
}

fn set_options(publication: &mut Publication, options: &[NamedOption]) -> Result<()> {
    let action = |word: &str| {
        let found = PublishedAction::ALL.iter().find(|it| it.1.eq_ignore_ascii_case(word));
        found.map(|it| it.0).ok_or_else(|| {
            error!(
                SYNTAX_ERROR,
                "unrecognized value for publication option \"publish\": \"{word}\""
            )
        })
    };
    for option in options {
        match &*option.name.value {
            "publish" => {
                let words = option.text()?.split(',').map(str::trim).filter(|it| !it.is_empty());
                publication.actions = words.map(action).collect::<Result<_>>()?;
            }
            "publish_via_partition_root" => publication.is_via_root = option.boolean()?,
            other => bail!(SYNTAX_ERROR, "unrecognized publication parameter: \"{other}\""),
        }
    }
    Ok(())
}

fn change(
    draft: &mut Draft<'_>,
    id: ObjectId,
    change: impl FnOnce(&mut Publication) -> Result<()>,
) -> Result<()> {
    let mut item = draft.get(id)?.item.clone();
    if let Item::Publication(publication) = &mut item {
        change(publication)?;
    }
    draft.change(id, |object| object.item = item)
}

pub fn alter(draft: &mut Draft<'_>, object: &Object, what: &PublicationChange) -> Result<()> {
    let (id, name) = (object.id, &object.name);
    let members = draft.dependents(id);
    match what {
        PublicationChange::Options(options) => {
            change(draft, id, |it| set_options(it, options)).and_then(|()| check(draft, id))
        }
        _ if object.item.publication().is_some_and(|it| it.all_tables.is_some()) => Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "publication \"{name}\" is defined as FOR ALL TABLES"
        )
        .with_detail("Tables cannot be added to or dropped from FOR ALL TABLES publications.")),
        PublicationChange::Add(objects) => add(draft, id, objects, &[]),
        PublicationChange::Set(objects) => {
            // What stays has been published without a break.
            let tables = members
                .iter()
                .filter_map(|it| Some((it.parent?, it.item.publication_member()?.since)));
            let schemas = object.item.publication().into_iter().flat_map(|it| &it.schemas);
            let former = Vec::from_iter(tables.chain(schemas.map(|it| (it.schema, it.since))));
            drop_objects(draft, &Vec::from_iter(members.iter().map(|it| it.id)), false)?;
            change(draft, id, |it| {
                it.schemas.clear();
                Ok(())
            })?;
            add(draft, id, objects, &former)
        }
        PublicationChange::Drop(PublishedObjects { tables, schemas }) => {
            for table in tables {
                if table.filter.is_some() || !table.columns.is_empty() {
                    bail!(
                        SYNTAX_ERROR,
                        "cannot use a WHERE clause or column list when removing a table from a publication"
                    );
                }
                let relation = draft.relation(&table.name)?;
                let Some(member) = members.iter().find(|it| it.parent == Some(relation.id)) else {
                    bail!(
                        UNDEFINED_OBJECT,
                        "relation \"{}\" is not part of the publication",
                        relation.name
                    );
                };
                drop_objects(draft, &[member.id], false)?;
            }
            let schemas = schemas.iter().map(|it| schema(draft, it)).collect::<Result<Vec<_>>>()?;
            change(draft, id, |publication| {
                for schema in schemas {
                    if publication.schemas.extract_if(.., |it| it.schema == schema.id).count() == 0
                    {
                        bail!(
                            UNDEFINED_OBJECT,
                            "tables from schema \"{}\" are not part of the publication",
                            schema.name
                        );
                    }
                }
                Ok(())
            })
        }
    }
}

fn schema(draft: &mut Draft<'_>, name: &Option<Ident>) -> Result<std::sync::Arc<Object>> {
    match name {
        Some(name) => draft.object(ObjectKind::Schema, &name.clone().into()),
        None => {
            let current = draft.session.search_path.iter().find_map(|name| draft.find_schema(name));
            current.ok_or_else(|| {
                error!(INVALID_SCHEMA_NAME, "no schema has been selected for CURRENT_SCHEMA")
            })
        }
    }
}

/// `former` says since when some of them have been published.
fn add(
    draft: &mut Draft<'_>,
    id: ObjectId,
    objects: &PublishedObjects,
    former: &[(ObjectId, u64)],
) -> Result<()> {
    let (name, mut seen) = (draft.get(id)?.name.clone(), BTreeSet::new());
    let since = |id| former.iter().find(|it| it.0 == id).map_or(AT_COMMIT, |it| it.1);
    let mut added = Vec::new();
    for written in &objects.schemas {
        draft.authority.require_superuser("add or set schemas")?;
        let schema = schema(draft, written)?;
        if builtin::is_system(schema.id) || schema.is_temporary_schema() {
            bail!(INVALID_PARAMETER_VALUE, "cannot add schema \"{}\" to publication", schema.name);
        }
        let published = PublishedSchema {
            id: ObjectId(draft.new_id()),
            schema: schema.id,
            since: since(schema.id),
        };
        added.extend(seen.insert(schema.id).then_some((published, schema)));
    }
    change(draft, id, |publication| {
        for (published, schema) in added {
            if publication.schemas.iter().any(|it| it.schema == schema.id) {
                bail!(
                    DUPLICATE_OBJECT,
                    "schema \"{}\" is already member of publication \"{name}\"",
                    schema.name
                );
            }
            publication.schemas.push(published);
        }
        Ok(())
    })?;
    for written in &objects.tables {
        let relation = draft.own_relation(&written.name)?;
        let is_narrowed = |it: &PublicationMember| it.filter.is_some() || !it.columns.is_empty();
        let member = PublicationMember {
            since: since(relation.id),
            ..member(draft, id, &relation, written)?
        };
        let known = draft
            .catalog
            .rules(relation.id)
            .filter_map(|it| it.item.publication_member())
            .find(|it| it.publication == id);
        match (known, seen.insert(relation.id)) {
            (Some(known), false) if !is_narrowed(known) && !is_narrowed(&member) => continue,
            (Some(_), _) => bail!(
                DUPLICATE_OBJECT,
                "relation \"{}\" is already member of publication \"{name}\"",
                relation.name
            ),
            (None, _) => draft.dependencies.insert(id),
        };
        let place = Place { id: ObjectId(draft.new_id()), parent: relation.id, name: name.clone() };
        create_at(draft, place, Item::PublicationMember(Box::new(member)))?;
    }
    check(draft, id)
}

fn member(
    draft: &mut Draft<'_>,
    publication: ObjectId,
    relation: &Object,
    written: &PublishedTable,
) -> Result<PublicationMember> {
    let is_view = matches!(&relation.item, Item::MaterializedView(it) if it.replaces.is_none());
    if !(draft.catalog.is_publishable(relation) || is_view && !draft.catalog.is_temporary(relation))
    {
        return Err(error!(
            INVALID_PARAMETER_VALUE,
            "cannot add relation \"{}\" to publication", relation.name
        )
        .with_detail("A publication takes permanent, logged tables and materialized views."));
    }
    relation.item.plan().map_or(Ok(()), |plan| plan.check_all_stored())?;
    let repeated = |name: &str| {
        error!(DUPLICATE_OBJECT, "duplicate column \"{name}\" in publication column list")
    };
    let mut columns = column_numbers(
        relation.item.columns(),
        &written.columns,
        missing_column(relation),
        repeated,
    )?;
    if let Some(at) =
        columns.iter().find(|at| relation.item.table().is_some_and(|it| it.is_generated(**at)))
    {
        bail!(
            INVALID_COLUMN_REFERENCE,
            "cannot use generated column \"{}\" in publication column list",
            relation.item.columns()[*at].name
        );
    }
    columns.sort_unstable();
    let from = &draft.context().naming().fully_qualified(relation);
    let text = written.filter.map(|it| draft.statement.excerpt(it));
    let filter = text
        .map(|text| draft.bind(|binder| rule_condition(binder, from, text, Clause::Publication)))
        .transpose()?;
    let is_mutable = |node: &Scalar| matches!(node, Scalar::Call(function, _) if function.volatility() != freshet_expr::Volatility::Immutable);
    if filter
        .as_ref()
        .map(|it| row_condition(&draft.catalog, it))
        .transpose()?
        .is_some_and(|it| it.contains(is_mutable))
    {
        return Err(error!(FEATURE_NOT_SUPPORTED, "invalid publication WHERE expression")
            .with_detail("Mutable functions are not allowed."));
    }
    let columns = columns.into_iter().map(|at| relation.item.column_number(at)).collect();
    Ok(PublicationMember { publication, columns, filter, since: AT_COMMIT })
}

/// Refuses a filter or column list that would have no effect.
fn check(draft: &Draft<'_>, id: ObjectId) -> Result<()> {
    let (catalog, object) = (&draft.catalog, draft.get(id)?);
    let Some(publication) = object.item.publication() else { return Ok(()) };
    for (relation, member) in
        catalog.publication_members(id).filter_map(|(own, it)| Some((catalog.table_of(own)?, it)))
    {
        let (name, has_columns) = (&relation.name, !member.columns.is_empty());
        if has_columns && publication.schemas.iter().any(|it| catalog.get(it.schema).is_some()) {
            bail!(
                INVALID_PARAMETER_VALUE,
                "cannot use column list for relation \"{name}\" in a publication that has schemas"
            );
        } else if (has_columns || member.filter.is_some())
            && !publication.is_via_root
            && relation.item.table().is_some_and(|it| it.partitioning.is_some())
        {
            bail!(
                INVALID_PARAMETER_VALUE,
                "cannot use a WHERE clause or column list for partitioned table \"{name}\" when publish_via_partition_root is false"
            );
        }
    }
    Ok(())
}

pub fn set_identity(
    draft: &mut Draft<'_>,
    relation: &Object,
    identity: ReplicaIdentity,
) -> Result<()> {
    if !matches!(relation.item, Item::Table(_) | Item::MaterializedView(_)) {
        return Err(wrong_kind(
            format!(
                "ALTER action REPLICA IDENTITY cannot be performed on relation \"{}\"",
                relation.name
            ),
            relation,
        ));
    }
    draft.change(relation.id, |it| it.identity = identity)
}

pub fn set_identity_index(draft: &mut Draft<'_>, relation: &Object, index: &Object) -> Result<()> {
    let name = &index.name;
    let Some(columns) = draft.catalog.unique_columns(index) else {
        bail!(
            WRONG_OBJECT_TYPE,
            "cannot use index \"{name}\" as replica identity: it must be unique, and have no expression or predicate"
        );
    };
    if let Some(column) = columns
        .iter()
        .map(|at| &relation.item.columns()[*at])
        .find(|it| it.nullable && relation.item.table().is_some())
    {
        bail!(
            WRONG_OBJECT_TYPE,
            "index \"{name}\" cannot be used as replica identity because column \"{}\" is nullable",
            column.name
        );
    }
    set_identity(draft, relation, ReplicaIdentity::Index(index.id))
}

pub fn sql(naming: Naming<'_>, object: &Object, publication: &Publication) -> Result<String> {
    let (catalog, mut objects) = (naming.catalog, Vec::new());
    objects.extend(publication.all_tables.map(|_| "ALL TABLES".to_owned()));
    for (relation, member) in catalog
        .publication_members(object.id)
        .filter_map(|(own, it)| Some((catalog.table_of(own)?, it)))
    {
        let columns = member.columns.iter().filter_map(|it| relation.item.column_index(*it));
        let columns = crate::list_clause(
            "",
            columns.map(|at| quote_identifier(&relation.item.columns()[at].name)),
        );
        let filter =
            member.filter.as_ref().map(|it| naming.rule_condition(it, true)).transpose()?;
        objects.push(format!(
            "TABLE {}{columns}{}",
            naming.fully_qualified(relation),
            crate::list_clause(" WHERE", filter)
        ));
    }
    let schemas = publication.schemas.iter().filter_map(|it| catalog.get(it.schema));
    objects.extend(schemas.map(|it| format!("TABLES IN SCHEMA {}", quote_identifier(&it.name))));
    let actions = PublishedAction::ALL.iter().filter(|it| publication.actions.contains(&it.0));
    Ok(format!(
        "CREATE PUBLICATION {}{}{} WITH (publish = '{}', publish_via_partition_root = {})",
        quote_identifier(&object.name),
        if objects.is_empty() { "" } else { " FOR " },
        objects.join(", "),
        Vec::from_iter(actions.map(|it| it.1)).join(", "),
        publication.is_via_root
    ))
}
