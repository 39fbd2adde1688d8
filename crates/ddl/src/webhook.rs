//! Webhooks. A table that is created with one is an ordinary table.

use freshet_bind::object::{column_named, table_of};
use freshet_bind::{Assigned, Clause, RowScope};
use freshet_catalog::{Item, Object, ObjectKind, Privileges, Webhook, WebhookSecret};
use freshet_repr::{Column, Error, ObjectId, Result, Type, bail};
use freshet_syntax::tree::{CreateTable, Ddl, Syntax, WebhookClauses};

use crate::draft::Draft;
use crate::object::create::{Place, create_at};
use crate::object::drop::drop_objects;

pub fn create_table(
    draft: &mut Draft<'_>,
    (table, clauses): &(CreateTable, WebhookClauses),
) -> Result<()> {
    crate::table::create(draft, table)?;
    let created = draft
        .operations()
        .filter_map(|it| draft.catalog.get(it.target()))
        .find(|it| it.item.table().is_some())
        .cloned();
    created.map_or(Ok(()), |table| set(draft, &table, Some(clauses)))
}

pub fn set(draft: &mut Draft<'_>, table: &Object, clauses: Option<&WebhookClauses>) -> Result<()> {
    table_of(table)?;
    let former = draft.dependents(table.id).into_iter().filter(|it| it.item.webhook().is_some());
    drop_objects(draft, &Vec::from_iter(former.map(|it| it.id)), false)?;
    if draft.operations().all(|it| it.target() != table.id) {
        draft.change(table.id, |_| {})?;
    }
    let Some(clauses) = clauses else { return Ok(()) };
    if !draft.catalog.is_publishable(table) {
        bail!(WRONG_OBJECT_TYPE, "a webhook needs a permanent, logged table");
    }
    let place = |(name, ty): (&str, Type)| match column_named(table, name)? {
        at if table.item.columns()[at].ty == ty => Ok(at),
        _ => bail!(DATATYPE_MISMATCH, "column \"{name}\" must be of type {ty} for this webhook"),
    };
    let columns = Webhook::written_columns(clauses.format, clauses.key.is_some())
        .into_iter()
        .map(place)
        .collect::<Result<Vec<_>>>()?;
    let indexes = crate::index::indexes_of(draft, table);
    if columns.get(3).is_some_and(|key| {
        indexes.iter().all(|it| draft.catalog.unique_columns(it) != Some(vec![*key]))
    }) {
        bail!(
            INVALID_COLUMN_REFERENCE,
            "the KEY of a webhook needs a unique constraint on column \"key\""
        );
    }
    let leads = |index: &Object| matches!(&index.item, Item::Index(it) if it.key.first().and_then(|it| it.as_column()) == Some(columns[2]));
    if clauses.retention.is_some() && !indexes.iter().any(|it| leads(it)) {
        index_by_arrival(draft, table)?;
    }
    let webhook =
        bind(draft, clauses, columns.into_iter().map(|at| table.item.column_number(at)).collect())?;
    let place = Place { id: ObjectId(draft.new_id()), parent: table.id, name: table.name.clone() };
    create_at(draft, place, Item::Webhook(Box::new(webhook)))
}

/// It finds the rows that are due.
fn index_by_arrival(draft: &mut Draft<'_>, table: &Object) -> Result<()> {
    let sql = format!(
        "CREATE INDEX ON {} (received_at)",
        draft.context().naming().fully_qualified(table)
    );
    let statements = freshet_syntax::parse(&sql)?;
    let Some(Syntax::Ddl(ddl)) = statements.first().map(|it| &*it.syntax) else {
        return Err(Error::internal(sql));
    };
    let Ddl::CreateIndex(index) = &**ddl else { return Err(Error::internal(sql)) };
    crate::index::create(draft, std::slice::from_ref(index))
}

fn bind(draft: &mut Draft<'_>, clauses: &WebhookClauses, columns: Vec<i16>) -> Result<Webhook> {
    let (scope, text) = (clauses.format.scope(), Column::new("key", Type::Text));
    let scope = Some(&RowScope { name: "request", columns: &scope, object: None });
    let ((check, _), types) = draft.bind(|binder| {
        binder.with_parameters(|it| {
            it.standalone(&clauses.check, Clause::Webhook, scope, Assigned::Condition)
        })
    })?;
    if types.len() != clauses.secrets.len() {
        bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", types.len());
    }
    let mut secrets = Vec::new();
    for (name, ty) in clauses.secrets.iter().zip(types) {
        let secret = draft.object(ObjectKind::Secret, name)?;
        draft.authority.require(Privileges::USAGE, &secret)?;
        if !matches!(ty, Type::Text | Type::Bytea | Type::Unknown) {
            bail!(
                DATATYPE_MISMATCH,
                "secret \"{}\" can only be used as text or bytea",
                secret.name
            );
        }
        draft.dependencies.insert(secret.id);
        secrets.push(WebhookSecret { secret: secret.id, is_bytes: ty == Type::Bytea });
    }
    // A user's function could store its argument, or raise it.
    let shows_secret = |node: &freshet_expr::Scalar| {
        let mut is_users = false;
        if let freshet_expr::Scalar::Call(function, _) = node {
            function.visit_user_routines(&mut |_, _| is_users = true);
            is_users |= function.volatility() == freshet_expr::Volatility::Volatile;
        }
        is_users && node.contains(|it| matches!(it, freshet_expr::Scalar::Parameter(_)))
    };
    if check.contains(shows_secret) {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "a secret can only be passed to built-in functions that are not volatile"
        );
    }
    let key = clauses
        .key
        .as_ref()
        .map(|key| draft.expression(key, Clause::Webhook, scope, Assigned::Column(&text)))
        .transpose()?;
    let WebhookClauses { format, retention, .. } = *clauses;
    let (headers, clauses) =
        (clauses.headers.clone(), draft.statement.excerpt(clauses.span).to_owned());
    Ok(Webhook {
        clauses,
        format,
        columns,
        headers,
        check,
        secrets,
        key: key.map(|it| it.0),
        retention,
    })
}
