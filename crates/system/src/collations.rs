//! Collations.

use freshet_catalog::builtin::{INFORMATION_SCHEMA, PG_CATALOG};
use freshet_catalog::{Collation, DEFAULT_COLLATION, Item, Object, builtin_collations};
use freshet_repr::collator::VERSION;

use crate::declaration::{Declaration, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 3456 pg_collation of Objects for (oid, name, it) in (collations(object)) {
            oid: oid = oid,
            collname: name = name,
            collnamespace: oid = if object.id == PG_CATALOG { Some(PG_CATALOG) } else { object.parent },
            collowner: oid = object.rights.owner,
            collprovider: char = if oid == DEFAULT_COLLATION { "d" } else if it.is_icu { "i" } else { "c" },
            collisdeterministic: bool = it.is_deterministic,
            collencoding: int4 = if it.is_icu || !it.is_linguistic() || oid == DEFAULT_COLLATION { -1 } else { 6 },
            collcollate: text = (oid != DEFAULT_COLLATION && !it.is_icu).then_some(&*it.locale),
            collctype: text = (oid != DEFAULT_COLLATION && !it.is_icu).then_some(&*it.locale),
            colliculocale: text = it.is_icu.then_some(&*it.locale),
            collversion: text = (oid != DEFAULT_COLLATION && it.is_linguistic()).then_some(VERSION),
        }
    }
    relations! { list, INFORMATION_SCHEMA, session, object;
        view 13012 collations of Objects for (_, name, _) in (collations(object)) {
            collation_catalog: name = session.database_name(),
            collation_schema: name = if object.id == PG_CATALOG { Some("pg_catalog") } else { session.schema_name(object) },
            collation_name: name = name,
            pad_attribute: varchar = "NO PAD",
        }
    }
}

fn collations(object: &Object) -> Vec<(u32, &str, &Collation)> {
    match &object.item {
        Item::Collation(collation) => vec![(object.id.0 as u32, &object.name, collation)],
        _ if object.id == PG_CATALOG => {
            builtin_collations().iter().map(|(oid, name, it)| (*oid, &**name, it)).collect()
        }
        _ => Vec::new(),
    }
}
