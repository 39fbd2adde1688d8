//! The relations that list kinds of objects which Freshet does not have. Tools still join them.

use freshet_catalog::builtin::{INFORMATION_SCHEMA, PG_CATALOG};

use crate::declaration::{About, Declaration, column};

/// A line for each: `table` or `view`, the OID, the name, and then `column:type` for each column.
/// Lines that start with a space go on with the columns.
const RELATIONS: &str = include_str!("empty.txt");

pub fn declare(list: &mut Vec<Declaration>) {
    let mut words = RELATIONS.split_ascii_whitespace().peekable();
    while let (Some(kind), Some(id), Some(name)) = (words.next(), words.next(), words.next()) {
        let columns = std::iter::from_fn(|| words.next_if(|word| word.contains(':')));
        let columns = columns.filter_map(|word| word.split_once(':'));
        list.push(Declaration {
            id: id.parse().expect("a system relation has an OID"),
            schema: if name.starts_with("pg_") { PG_CATALOG } else { INFORMATION_SCHEMA },
            name,
            is_view: kind == "view",
            columns: columns.map(|(name, ty)| column(name, ty)).collect(),
            about: About::Server,
            keys: Vec::new(),
            rows: |_, _, _| Ok(()),
        });
    }
}
