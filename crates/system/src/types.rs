//! Types.

use freshet_bind::naming::{PSEUDO_TYPES, RowType, type_routine};
use freshet_catalog::builtin::{PG_CATALOG, SUPERUSER_ID};
use freshet_catalog::{Domain, Item, Object};
use freshet_repr::{Category, Column, Label, Type, USER_ARRAY_OID_BIT, UserKind, codec};

use crate::declaration::{Declaration, relations};
use crate::definitions::Tree;

/// The only one of text search.
const DEFAULT_PARSER: u32 = 3722;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 1247 pg_type of Types for Listed { oid, name, ty, is_pseudo, row, domain } in (types_of(object)) {
            oid: oid = oid,
            typname: name = codec::truncate_name(&name),
            typnamespace: oid = if object.id == PG_CATALOG { Some(PG_CATALOG) } else { object.parent },
            typowner: oid = session.catalog.owning_role(object),
            typlen: int2 = ty.length(),
            typbyval: bool = Storage::of(&ty).by_value,
            typtype: char = match ty.element().unwrap_or(&ty) {
                _ if domain.is_some() => "d",
                _ if row.is_some() && ty.element().is_none() => "c",
                _ if object.item.domain().is_some() || row.is_some() => "b",
                Type::Void | Type::Unknown | Type::Record(_) => "p",
                _ if let Type::User(ty) = &ty => ty.letter(),
                _ if let Type::Range(_) = ty => "r",
                _ if let Type::Multirange(_) = ty => "m",
                _ => "b",
            },
            typcategory: char = match (row, ty.element()) {
                (Some(_), None) => 'C',
                (None, Some(Type::Record(_))) => Category::Pseudo.letter(),
                _ => Category::of(&ty).letter(),
            }.to_string(),
            typispreferred: bool = ty.declaration().is_preferred,
            typisdefined: bool = true,
            typdelim: char = ",",
            typrelid: oid = if row.is_some_and(|row| row.oid == oid) || (matches!(ty, Type::User(_)) && fields_of(object).is_some()) { object.id.0 } else { 0 },
            typsubscript: regproc = 0,
            typelem: oid = match ty.element() {
                _ if object.item.domain().is_some() => if domain.is_some() { 0 } else { object.id.0 as u32 },
                Some(element) => row.map_or(element.oid(), |row| row.oid),
                None if ty == Type::Name => Type::Char.oid(),
                None => 0,
            },
            typarray: oid = match ty.element() {
                _ if domain.is_some() => oid | USER_ARRAY_OID_BIT,
                Some(_) => 0,
                None => row.map_or(Type::array_of(ty.clone()).oid(), |row| row.array),
            },
            typinput: regproc = if is_pseudo { 0 } else { type_routine(&ty, "in") },
            typoutput: regproc = if is_pseudo { 0 } else { type_routine(&ty, "out") },
            typreceive: regproc = if is_pseudo { 0 } else { type_routine(&ty, "recv") },
            typsend: regproc = if is_pseudo { 0 } else { type_routine(&ty, "send") },
            typmodin: regproc = 0,
            typmodout: regproc = 0,
            typanalyze: regproc = 0,
            typalign: char = Storage::of(&ty).alignment,
            typstorage: char = Storage::of(&ty).strategy,
            typnotnull: bool = domain.is_some_and(|it| it.is_not_null),
            typbasetype: oid = domain.map_or(0, |it| session.catalog.type_oid(&it.base)),
            typtypmod: int4 = domain.filter(|it| it.base.domain.is_none()).map_or(-1, |it| it.base.typmod),
            typndims: int4 = 0,
            typcollation: oid = domain.and_then(|it| it.base.collation).unwrap_or(collation_of(&ty)),
            typdefaultbin: pg_node_tree = domain.and_then(|it| it.default.as_ref()).map(|_| Tree::Defaults(object.id)),
            typdefault: text = domain.and_then(|_| session.tree_sql(Tree::Defaults(object.id), false)).transpose()?,
            typacl: _aclitem = session.acl(object.rights.grants.as_ref().filter(|_| matches!(ty, Type::User(_)) || domain.is_some())),
        }
        table 3501 pg_enum of Types for (place, label) in ((1u32..).zip(labels(object))) {
            // Nothing refers to a label by its OID.
            oid: oid = (object.id.0 as u32).wrapping_mul(1024).wrapping_add(place),
            enumtypid: oid = object.id,
            enumsortorder: float4 = place as f32,
            enumlabel: name = &label.text,
        }
        table 3541 pg_range of Server for subtype in (freshet_repr::range::Subtype::ALL) {
            rngtypid: oid = Type::Range(subtype).oid(),
            rngsubtype: oid = subtype.ty().oid(),
            rngmultitypid: oid = Type::Multirange(subtype).oid(),
            rngcollation: oid = 0,
            rngsubopc: oid = 0,
            rngcanonical: regproc = 0,
            rngsubdiff: regproc = 0,
        }
        table 3602 pg_ts_config of Server for (oid, name) in (freshet_repr::search::CONFIGURATIONS) {
            oid: oid = oid,
            cfgname: name = name,
            cfgnamespace: oid = PG_CATALOG,
            cfgowner: oid = SUPERUSER_ID,
            cfgparser: oid = DEFAULT_PARSER,
        }
    }
}

struct Listed<'a> {
    domain: Option<&'a Domain>,
    oid: u32,
    name: String,
    /// `void` stands in for a type that only signatures have.
    ty: Type,
    is_pseudo: bool,
    /// Set for the type of a relation's rows and for its array. `record` stands in for it.
    row: Option<RowType>,
}

/// Those of a composite type, which PostgreSQL also lists as a relation.
pub fn fields_of(object: &Object) -> Option<&[Column]> {
    if let UserKind::Composite(fields) = &object.item.user_type()?.kind {
        Some(fields)
    } else {
        None
    }
}

fn types_of(object: &Object) -> Vec<Listed<'_>> {
    let listed = |oid, name, ty, row| Listed { oid, name, ty, is_pseudo: false, row, domain: None };
    let real = |ty: Type| listed(ty.oid(), ty.catalog_name(), ty, None);
    let pseudo = |(oid, name): (u32, &str)| Listed {
        is_pseudo: true,
        ..listed(oid, name.to_owned(), Type::Void, None)
    };
    let (name, array_name) = (object.name.clone(), format!("_{}", object.name));
    match &object.item {
        Item::Type(ty) => {
            let ty = Type::User(ty.clone());
            let array = Listed { name: array_name, ..real(Type::array_of(ty.clone())) };
            vec![Listed { name, ..real(ty) }, array]
        }
        Item::Domain(domain) => {
            let (oid, ty) = (object.id.0 as u32, &domain.base.ty);
            let array = listed(
                oid | USER_ARRAY_OID_BIT,
                array_name,
                Type::array_of(ty.element().unwrap_or(ty).clone()),
                None,
            );
            vec![Listed { domain: Some(domain), ..listed(oid, name, ty.clone(), None) }, array]
        }
        _ if let Some(row) = RowType::of(object) => {
            let record = Type::Record([].into());
            let array = listed(row.array, array_name, Type::array_of(record.clone()), Some(row));
            vec![listed(row.oid, name, record, Some(row)), array]
        }
        _ => Type::builtins().map(real).chain(PSEUDO_TYPES.map(pseudo)).collect(),
    }
}

fn labels(object: &Object) -> &[Label] {
    object.item.user_type().and_then(|ty| ty.as_enum()).map_or(&[], |ty| &ty.labels)
}

pub fn collation_of(ty: &Type) -> u32 {
    match ty.element().unwrap_or(ty) {
        Type::Name => freshet_catalog::C_COLLATION,
        ty if ty.is_string() || *ty == Type::NodeTree => freshet_catalog::DEFAULT_COLLATION,
        _ => 0,
    }
}

/// How PostgreSQL stores a type. `pg_dump` writes down where a column differs from its type.
pub struct Storage {
    pub by_value: bool,
    pub alignment: &'static str,
    pub strategy: &'static str,
}

impl Storage {
    pub fn of(ty: &Type) -> Storage {
        Storage {
            by_value: (1..=8).contains(&ty.length()),
            alignment: match ty.element() {
                Some(element) if element.declaration().alignment == "d" => "d",
                _ => ty.declaration().alignment,
            },
            strategy: match ty {
                Type::Numeric => "m",
                Type::Int2Vector | Type::OidVector => "p",
                _ if ty.length() == -1 => "x",
                _ => "p",
            },
        }
    }
}
