//! PostgreSQL's types and functions that Freshet lacks. They fail as unsupported, not as unknown.

const TYPES: &str = "bit box cidr circle datemultirange daterange inet int4multirange int4range \
    int8multirange int8range jsonpath line lseg macaddr macaddr8 money nummultirange numrange path \
    pg_lsn pg_snapshot point polygon regconfig regdictionary timetz tsmultirange tsquery \
    tsrange tstzmultirange tstzrange tsvector txid_snapshot varbit xid8 xml";

const FUNCTIONS: &str = "array_to_tsvector is_normalized json_to_tsvector \
    jsonb_to_tsvector normalize parse_ident phraseto_tsquery plainto_tsquery range_agg \
    range_intersect_agg setseed setweight timeofday to_ascii to_tsquery to_tsvector unistr \
    websearch_to_tsquery";

const FUNCTION_PREFIXES: &str = "inet_ jsonb_path_ lo_ ts_ txid_ xml xpath";

pub(crate) fn is_absent_type(name: &str) -> bool {
    TYPES.split(' ').any(|absent| absent == name)
}

/// Ask only about a name that no declaration has.
pub(crate) fn is_absent_function(name: &str) -> bool {
    is_absent_type(name)
        || FUNCTIONS.split(' ').any(|absent| absent == name)
        || FUNCTION_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}
