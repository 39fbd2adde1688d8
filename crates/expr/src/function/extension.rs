//! What PostgreSQL has in extensions.

mod citext;
mod crypto;
mod fuzzy;
mod hstore;
mod ltree;
mod trigram;
mod unaccent;
pub(super) mod uuid;

use crate::declaration::Declaration;

type Declare = fn(&mut Vec<Declaration>);

pub(super) fn declare(list: &mut Vec<Declaration>) {
    let extensions: [(&str, Declare); 8] = [
        ("citext", citext::declare),
        ("fuzzystrmatch", fuzzy::declare),
        ("hstore", hstore::declare),
        ("ltree", ltree::declare),
        ("pg_trgm", |list| super::declare_lettered(list, trigram::declare)),
        ("pgcrypto", crypto::declare),
        ("unaccent", unaccent::declare),
        ("uuid-ossp", uuid::declare),
    ];
    for (name, declare) in extensions {
        let first = list.len();
        declare(list);
        list[first..].iter_mut().for_each(|it| it.extension = Some(name));
    }
}
