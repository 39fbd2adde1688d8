//! Gathering what it takes to run an immutable function where there is no catalog.
//!
//! A body finds its names only when it runs, and may even build them. So each of its words is taken for one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_catalog::stored::package_entry;
use freshet_catalog::{Database, Item, Name, Namespace, Object, Routine};
use freshet_expr::Package;
use freshet_repr::Result;
use freshet_syntax::{Lexeme, pieces};

use crate::names::Resolver;

fn words(routine: &Routine) -> BTreeSet<String> {
    let defaults = routine.parameters.iter().filter_map(|it| it.default.as_deref());
    let mut words = BTreeSet::new();
    for text in defaults.chain([routine.text()]) {
        let bare = text
            .split(|it: char| !it.is_alphanumeric() && it != '_' && it != '$')
            .map(|it| it.trim_matches('$').to_ascii_lowercase());
        let quoted =
            pieces(text).unwrap_or_default().into_iter().filter_map(|(lexeme, _)| match lexeme {
                Lexeme::Word { value, .. } => Some(value),
                _ => None,
            });
        words.extend(bare.chain(quoted));
    }
    words
}

impl Resolver<'_> {
    pub(crate) fn package(&mut self, root: &Arc<Object>) -> Result<Package> {
        let catalog = self.catalog;
        let database = catalog.schema_of(root).and_then(|it| it.parent).unwrap_or(self.database);
        let (mut found, mut pending) = (BTreeMap::new(), vec![root]);
        while let Some(object) = pending.pop() {
            let is_wanted = matches!(
                object.item,
                Item::Routine(_)
                    | Item::Type(_)
                    | Item::Domain(_)
                    | Item::Collation(_)
                    | Item::Schema
            );
            if !is_wanted || found.insert(object.id, object).is_some() {
                continue;
            }
            pending.extend(
                object.depends_on.iter().chain(&object.parent).filter_map(|id| catalog.get(*id)),
            );
            let Some(routine) = object.item.routine() else { continue };
            let words = words(routine);
            for schema in routine
                .search_path
                .iter()
                .chain(&words)
                .filter_map(|name| catalog.find_schema(database, name))
            {
                for word in &words {
                    pending.extend(catalog.routines_named(schema.id, word));
                    pending
                        .extend(catalog.find(&Name(Namespace::Collation(schema.id), word.clone())));
                    pending.extend(catalog.find(&Name(Namespace::Type(schema.id), word.clone())));
                }
            }
        }
        // Of its database a body needs only to know which characters are letters, and their order.
        let item = Item::Database(Database {
            ctype: catalog.ctype(database),
            collation: catalog.default_collation(database).cloned(),
            ..Database::default()
        });
        let home = Object::builtin(database, None, "", item);
        let entries = [&home]
            .into_iter()
            .chain(found.values().map(|it| &***it))
            .map(package_entry)
            .collect::<Result<_>>()?;
        found.retain(|_, it| !matches!(it.item, Item::Schema));
        found.values().for_each(|it| self.note_source(it));
        self.dependencies.extend(found.keys());
        Ok(Package { entries, objects: found.into_keys().collect() })
    }
}
