//! `SHOW` of objects.

use freshet_catalog::{Index, Item, Object, UniqueKey};
use freshet_plan::logical::Relation;
use freshet_repr::{Column, Datum, Error, ObjectId, Result, Row, Type};
use freshet_syntax::ast::{Ident, ObjectName};
use freshet_syntax::syntax::ObjectKind;

use super::{Described, StatementBinder, computed};
use crate::{Command, OutputColumn};

fn text_columns(names: &[&str]) -> Option<Vec<OutputColumn>> {
    Some(names.iter().map(|name| computed(Column::new(*name, Type::Text))).collect())
}

/// A result that is already known, in this order.
fn texts(names: &[&str], rows: impl IntoIterator<Item = Vec<Option<String>>>) -> Described {
    let pack = |row: Vec<Option<String>>| {
        Row::pack(row.iter().map(|text| text.as_deref().map_or(Datum::Null, Datum::Text)))
    };
    let relation =
        Relation::Constant { rows: rows.into_iter().map(pack).collect(), arity: names.len() };
    (Command::Select { relation, as_of: None, tag: "SHOW" }, text_columns(names))
}

impl<'a> StatementBinder<'a> {
    pub(crate) fn show_create(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Described> {
        let object = self.binder.object(kind, name)?;
        self.binder.reads.depended_on.insert(object.id);
        let Some(sql) = self.context.naming().create_sql(&object)? else {
            return Err(Error::unsupported("SHOW CREATE of a built-in object"));
        };
        let row = vec![Some(object.name.clone()), Some(sql)];
        Ok(texts(&["name", "create_sql"], [row]))
    }

    /// The objects of a kind in the schema that is named, or else in the current one.
    fn objects_of(&mut self, kind: ObjectKind, schema: Option<&Ident>) -> Result<Vec<&'a Object>> {
        self.binder.reads.everything = true;
        let catalog = self.context.catalog;
        let schema = match schema {
            Some(name) => Some(self.binder.object(ObjectKind::Schema, &name.clone().into())?),
            None => self.context.search_path.iter().find_map(|name| self.binder.find_schema(name)),
        };
        let is_listed = |object: &&Object| {
            object.item.kind() == kind.word()
                && (kind != ObjectKind::Schema || catalog.is_in(self.context.database, object))
                && (!kind.is_in_schema() || object.parent == schema.as_ref().map(|it| it.id))
        };
        Ok(catalog.objects().map(|object| &**object).filter(is_listed).collect())
    }

    pub(crate) fn show_replacements(&mut self, schema: Option<&Ident>) -> Result<Described> {
        let views = self.objects_of(ObjectKind::MaterializedView, schema)?;
        let row = |object: &Object| {
            let Item::MaterializedView(view) = &object.item else { return None };
            let target = self.context.naming().qualified(self.context.catalog.get(view.replaces?)?);
            Some([self.listed(object), vec![Some(target)]].concat())
        };
        let mut rows: Vec<_> = views.into_iter().filter_map(row).collect();
        rows.sort();
        Ok(texts(&["name", "cluster", "for"], rows))
    }

    pub(crate) fn show_objects(
        &mut self,
        kind: ObjectKind,
        schema: Option<&Ident>,
    ) -> Result<Described> {
        let mut rows: Vec<_> =
            self.objects_of(kind, schema)?.into_iter().map(|it| self.listed(it)).collect();
        rows.sort();
        let names: &[&str] = match kind {
            ObjectKind::MaterializedView => &["name", "cluster"],
            ObjectKind::Index => &["name", "on", "cluster", "key"],
            _ => &["name"],
        };
        Ok(texts(names, rows))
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
