//! PostgreSQL's types and functions that Freshet lacks. They fail as unsupported, not as unknown.

const TYPES: &str = "box circle line lseg ltxtquery money path pg_snapshot point polygon \
    regdictionary txid_snapshot
 xml";

const FUNCTIONS: &str = "armor dearmor decrypt decrypt_iv dmetaphone dmetaphone_alt encrypt encrypt_iv \
    hstore_to_json_loose hstore_to_jsonb_loose metaphone populate_record setseed to_ascii unistr";

const FUNCTION_PREFIXES: &str = "inet_ lo_ pgp_ ts_ txid_ xml xpath";

pub(crate) fn is_absent_type(name: &str) -> bool {
    TYPES.split(' ').any(|absent| absent == name)
}

/// Ask only about a name that no declaration has.
pub(crate) fn is_absent_function(name: &str) -> bool {
    is_absent_type(name)
        || FUNCTIONS.split(' ').any(|absent| absent == name)
        || FUNCTION_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}
