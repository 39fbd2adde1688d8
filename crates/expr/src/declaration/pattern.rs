//! The types in a signature.

use freshet_repr::Type;

/// A type, or one of PostgreSQL's pseudo-types.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Exact(Type),
    /// Any type at all, unrelated to the other arguments.
    Any,
    /// This and the next five agree on one element type, without casts.
    AnyElement,
    AnyArray,
    AnyNonArray,
    AnyEnum,
    AnyRange,
    AnyMultirange,
    /// This and the next are cast to one common element type.
    AnyCompatible,
    AnyCompatibleArray,
    Record,
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Pattern::Exact(Type::Array(element)) => {
                return write!(f, "{}[]", element.catalog_name());
            }
            Pattern::Exact(ty) => return f.write_str(&ty.catalog_name()),
            Pattern::Any => "any",
            Pattern::AnyElement => "anyelement",
            Pattern::AnyArray => "anyarray",
            Pattern::AnyNonArray => "anynonarray",
            Pattern::AnyEnum => "anyenum",
            Pattern::AnyRange => "anyrange",
            Pattern::AnyMultirange => "anymultirange",
            Pattern::AnyCompatible => "anycompatible",
            Pattern::AnyCompatibleArray => "anycompatiblearray",
            Pattern::Record => "record",
        })
    }
}
