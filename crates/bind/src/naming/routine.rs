//! The functions of `pg_proc`, and their OIDs.

use std::collections::HashMap;
use std::sync::LazyLock;

use freshet_expr::{Declaration, Pattern, Usage, Volatility, declarations};
use freshet_repr::{Category, ObjectId, Type};

/// Functions are numbered from here, so a version that adds one can renumber others.
const FIRST_OID: u32 = 7000;

const CSTRING: u32 = 2275;
const INTERNAL: u32 = 2281;
const ANY_ARRAY: u32 = 2277;
const ANY_ENUM: u32 = 3500;

/// Types that do not exist here, but that tools name as a `regtype` to tell them from others.
pub const NAMED_TYPES: [(u32, &str); 3] = [(142, "xml"), (600, "point"), (790, "money")];

/// The types that only signatures have.
pub const PSEUDO_TYPES: [(u32, &str); 12] = [
    (3831, "anyrange"),
    (4537, "anymultirange"),
    (2279, "trigger"),
    (CSTRING, "cstring"),
    (2276, "any"),
    (ANY_ARRAY, "anyarray"),
    (INTERNAL, "internal"),
    (2283, "anyelement"),
    (2776, "anynonarray"),
    (ANY_ENUM, "anyenum"),
    (5077, "anycompatible"),
    (5078, "anycompatiblearray"),
];

pub struct Routine {
    pub oid: u32,
    pub schema: &'static str,
    pub name: &'static str,
    pub arguments: Vec<u32>,
    pub returns: u32,
    pub volatility: Volatility,
    /// `None` for the codec of a type. Drivers tell types apart by these, but none can be called.
    pub declaration: Option<&'static Declaration>,
}

struct Routines {
    all: Vec<Routine>,
    /// With their schema, unless that is `pg_catalog`.
    by_name: HashMap<&'static str, Vec<usize>>,
}

static ROUTINES: LazyLock<Routines> = LazyLock::new(|| {
    let mut routines = Routines { all: Vec::new(), by_name: HashMap::new() };
    let mut add = |full_name: &'static str, arguments, returns, volatility, declaration| {
        let (schema, name) = full_name.split_once('.').unwrap_or(("pg_catalog", full_name));
        let oid = FIRST_OID + routines.all.len() as u32;
        routines.by_name.entry(full_name).or_default().push(routines.all.len());
        let routine = Routine { oid, schema, name, arguments, returns, volatility, declaration };
        routines.all.push(routine);
    };
    let plain = Type::builtins().filter(|ty| !matches!(ty, Type::Array(_)));
    let plain = plain.map(|ty| (ty.oid(), ty));
    let any_enum = Type::enumeration(ObjectId(0), "enum", &[""; 0]);
    let generic = [(ANY_ARRAY, Type::array_of(Type::Unknown)), (ANY_ENUM, any_enum)];
    for (oid, ty) in plain.chain(generic) {
        let read_from = |source| [vec![source], codec_options(&ty)].concat();
        let codecs = [
            ("in", read_from(CSTRING), oid, Volatility::of_input(&ty)),
            (
                "out",
                vec![oid],
                CSTRING,
                if ty == Type::Bytea { Volatility::Immutable } else { Volatility::of_output(&ty) },
            ),
            ("recv", read_from(INTERNAL), oid, binary_volatility(&ty)),
            ("send", vec![oid], Type::Bytea.oid(), binary_volatility(&ty)),
        ];
        for (suffix, arguments, returns, volatility) in codecs {
            add((codec_stem(&ty) + suffix).leak(), arguments, returns, volatility, None);
        }
    }
    for declared in declarations().iter().filter(|declared| declared.usage == Usage::Function) {
        let arguments = declared.parameters.iter().map(|each| pattern_oid(&each.pattern)).collect();
        let returns = pattern_oid(&declared.returns);
        add(declared.name, arguments, returns, declared.marking(), Some(declared));
    }
    routines
});

/// The further arguments of the codecs that read a type: which type is meant, and its modifier.
fn codec_options(ty: &Type) -> Vec<u32> {
    use Type::*;
    match ty {
        Bpchar | Varchar | Numeric | Array(_) | Record(_) => vec![Oid.oid(), Int4.oid()],
        Time | Timestamp | TimestampTz | Interval => vec![Oid.oid(), Int4.oid()],
        User(_) => vec![Oid.oid()],
        _ => Vec::new(),
    }
}

/// A binary form that may hold text depends on the client's encoding.
fn binary_volatility(ty: &Type) -> Volatility {
    use Type::*;
    let has_text = Category::of(ty) == Category::String
        || matches!(ty, NodeTree | Array(_) | Record(_) | User(_));
    if has_text { Volatility::Pinnable } else { Volatility::Immutable }
}

/// What the names of a type's codecs start with.
fn codec_stem(ty: &Type) -> String {
    use Type::*;
    match ty {
        Array(_) => "array_".to_owned(),
        Bool | Int2 | Int4 | Int8 | Float4 | Float8 | Oid | Bytea | Unknown | Char | Reg(_)
        | Int2Vector | OidVector | AclItem | Xid | Xid8 | Lsn | Tid | RefCursor => {
            ty.catalog_name()
        }
        _ if ty.is_string() => ty.catalog_name(),
        _ => format!("{}_", ty.catalog_name()),
    }
}

pub fn pattern_oid(pattern: &Pattern) -> u32 {
    match pattern {
        Pattern::Exact(ty) => ty.oid(),
        Pattern::Record => Type::Record([].into()).oid(),
        pseudo => pseudo_type_named(&pseudo.to_string()).unwrap_or(0),
    }
}

pub(crate) fn pseudo_type_named(name: &str) -> Option<u32> {
    PSEUDO_TYPES
        .iter()
        .chain(&NAMED_TYPES)
        .find(|pseudo| pseudo.1 == name.trim_matches('"'))
        .map(|pseudo| pseudo.0)
}

pub fn routines() -> &'static [Routine] {
    &ROUTINES.all
}

pub fn routine(oid: u32) -> Option<&'static Routine> {
    ROUTINES.all.get(oid.checked_sub(FIRST_OID)? as usize)
}

pub fn routines_named(name: &str) -> Vec<&'static Routine> {
    ROUTINES.by_name.get(name).into_iter().flatten().map(|&index| &ROUTINES.all[index]).collect()
}

/// The OID of a type's codec: `in`, `out`, `recv` or `send`.
pub fn type_routine(ty: &Type, suffix: &str) -> u32 {
    routines_named(&(codec_stem(ty) + suffix)).first().map_or(0, |routine| routine.oid)
}
