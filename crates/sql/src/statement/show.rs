//! Statements that describe the catalog and its plans: `SHOW` and `EXPLAIN`.

use freshet_catalog::{Index, Item, Object, UniqueKey};
use freshet_plan::logical::Relation;
use freshet_repr::{Column, Datum, Error, ObjectId, Result, Row, Type, error};
use sqlparser::ast::{Ident, ObjectName};

use super::{Described, StatementBinder, computed};
use crate::parse::syntax::{ObjectKind, Syntax};
use crate::{Command, OutputColumn};

const PLAN_COLUMN: &str = "QUERY PLAN";

fn text_columns(names: &[&str]) -> Option<Vec<OutputColumn>> {
    Some(names.iter().map(|name| computed(Column::new(*name, Type::Text))).collect())
}

/// A result that is already known, in this order.
fn texts(
    names: &[&str],
    rows: impl IntoIterator<Item = Vec<Option<String>>>,
    tag: &'static str,
) -> Described {
    let pack = |row: Vec<Option<String>>| {
        Row::pack(row.iter().map(|text| text.as_deref().map_or(Datum::Null, Datum::Text)))
    };
    let relation =
        Relation::Constant { rows: rows.into_iter().map(pack).collect(), arity: names.len() };
    (Command::Select { relation, as_of: None, tag }, text_columns(names))
}

impl StatementBinder<'_> {
    pub(super) fn explain(&mut self, statement: &Syntax) -> Result<Described> {
        let relation = match self.command(statement)?.0 {
            Command::Select { relation, .. } | Command::SelectAfter { relation, .. } => relation,
            Command::Write(write) => write.source,
            _ => return Err(Error::unsupported("EXPLAIN of this statement")),
        };
        Ok((Command::Explain(relation), text_columns(&[PLAN_COLUMN])))
    }

    pub(super) fn explain_object(
        &mut self,
        kind: ObjectKind,
        name: &ObjectName,
    ) -> Result<Described> {
        let object = self.object(kind, name)?;
        let (plan, cluster) = match &object.item {
            Item::MaterializedView(view) => (&view.plan, view.cluster),
            Item::Index(index) => (&index.plan, index.cluster),
            _ => {
                let error = error!(WRONG_OBJECT_TYPE, "index \"{}\" has no plan", object.name);
                return Err(error
                    .with_detail("A unique index is written by each commit, not by a dataflow."));
            }
        };
        let lines = freshet_plan::explain_pinned(plan, &self.environment(cluster));
        Ok(texts(&[PLAN_COLUMN], lines.into_iter().map(|line| vec![Some(line)]), "EXPLAIN"))
    }

    pub(super) fn show_create(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Described> {
        let object = self.object(kind, name)?;
        self.binder.reads.depended_on.insert(object.id);
        let Some(sql) = self.naming().create_sql(&object)? else {
            return Err(Error::unsupported("SHOW CREATE of a built-in object"));
        };
        let row = vec![Some(object.name.clone()), Some(sql)];
        Ok(texts(&["name", "create_sql"], [row], "SHOW"))
    }

    pub(super) fn show_objects(
        &mut self,
        kind: ObjectKind,
        schema: Option<&Ident>,
    ) -> Result<Described> {
        self.binder.reads.everything = true;
        let catalog = self.context.catalog;
        let schema = match schema {
            Some(name) => Some(self.object(ObjectKind::Schema, &name.clone().into())?),
            None => self.context.search_path.iter().find_map(|name| self.binder.find_schema(name)),
        };
        let is_listed = |object: &&std::sync::Arc<Object>| {
            object.item.kind() == kind.word()
                && (kind != ObjectKind::Schema || catalog.is_in(self.context.database, object))
                && (!kind.is_in_schema() || object.parent == schema.as_ref().map(|it| it.id))
        };
        let mut rows: Vec<_> =
            catalog.objects().filter(is_listed).map(|it| self.listed(it)).collect();
        rows.sort();
        let names: &[&str] = match kind {
            ObjectKind::MaterializedView => &["name", "cluster"],
            ObjectKind::Index => &["name", "on", "cluster", "key"],
            _ => &["name"],
        };
        Ok(texts(names, rows, "SHOW"))
    }

    fn listed(&self, object: &Object) -> Vec<Option<String>> {
        let catalog = self.context.catalog;
        let cluster = object.item.cluster().and_then(|cluster| catalog.get(ObjectId(cluster.0)));
        let cluster = cluster.map(|cluster| cluster.name.clone());
        let name = Some(object.name.clone());
        match &object.item {
            Item::Index(Index { on, key, .. }) | Item::UniqueKey(UniqueKey { on, key, .. })
                if let Some(on) = catalog.owner_of(*on) =>
            {
                let columns = on.item.stored_columns();
                let parts = key.iter().map(|part| part.display(&|it| columns[it].name.clone()));
                let key = parts.collect::<Vec<_>>().join(", ");
                vec![name, Some(on.name.clone()), cluster, Some(key)]
            }
            Item::MaterializedView(_) => vec![name, cluster],
            _ => vec![name],
        }
    }
}
