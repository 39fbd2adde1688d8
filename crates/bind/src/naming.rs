//! From the catalog back to SQL: names, types, expressions and definitions, as PostgreSQL spells them.

mod body;
mod definition;
mod expression;
mod partition;
pub(crate) mod query;
mod routine;
mod row_type;
mod rule;
mod spelling;
mod user_routine;

use freshet_catalog::{Catalog, Item, Namespace, Object};
use freshet_repr::codec::Styles;
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, ObjectId, Registry, Type, USER_ARRAY_OID_BIT};
use freshet_syntax::tree::Ident;

pub use self::definition::IndexView;
pub(crate) use self::routine::pseudo_type_named;
pub use self::routine::routines_named;
pub use self::routine::{PSEUDO_TYPES, Routine, pattern_oid, routine, routines, type_routine};
pub use self::row_type::RowType;

/// Gives each object the shortest name that finds it.
#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub catalog: &'a Catalog,
    pub database: ObjectId,
    pub search_path: &'a [String],
    /// The name of the session's schema for temporary objects, or nothing.
    pub temporary_schema: &'a str,
    pub styles: Styles,
}

impl Naming<'_> {
    /// The quoted name of a relation or type, with its schema unless the search path finds it.
    pub fn qualified(&self, object: &Object) -> String {
        match self.is_visible(object) {
            true => quote_identifier(&object.name).into_owned(),
            false => self.fully_qualified(object),
        }
    }

    pub fn fully_qualified(&self, object: &Object) -> String {
        let name = quote_identifier(&object.name);
        match self.catalog.schema_of(object) {
            Some(schema) => format!("{}.{name}", quote_identifier(&schema.name)),
            None => name.into_owned(),
        }
    }

    /// As the `pg_get_` functions write it: only the pretty style leaves out a schema.
    pub fn relation_name(&self, relation: &Object, pretty: bool) -> String {
        if pretty { self.qualified(relation) } else { self.fully_qualified(relation) }
    }

    /// A name that means the type with just this modifier, which is -1 for none.
    pub fn format_type(&self, ty: &Type, typmod: i32) -> String {
        match ty {
            Type::Array(element) => format!("{}[]", self.format_type(element, typmod)),
            Type::User(ty) if let Some(object) = self.catalog.get(ty.id) => self.qualified(object),
            // A bare `character` or `bit` has the length 1.
            Type::Bpchar if typmod < 0 => "bpchar".to_owned(),
            Type::Bit if typmod < 0 => "\"bit\"".to_owned(),
            _ => ty.format(typmod),
        }
    }

    /// That of an extension is named with its schema, unless the search path has that.
    pub(crate) fn builtin_function(&self, name: &str) -> String {
        let extension = freshet_expr::declarations_named(name).next().and_then(|it| it.extension);
        match extension.and_then(|it| self.catalog.extension_schema(self.database, it)) {
            Some(schema) if !self.search_path.contains(&schema.name) => {
                format!("{}.{}", quote_identifier(&schema.name), quote_identifier(name))
            }
            _ => quote_identifier(name).into_owned(),
        }
    }

    /// As it was declared, which may be by a domain.
    pub fn column_type(&self, column: &Column) -> String {
        let declared = column.domain.and_then(|_| self.type_name(self.catalog.type_oid(column)));
        declared.unwrap_or_else(|| self.format_type(&column.ty, column.typmod))
    }

    /// The name of any type in `pg_type`, where no modifier is meant.
    pub fn type_name(&self, oid: u32) -> Option<String> {
        let domain = self
            .catalog
            .get(ObjectId((oid & !USER_ARRAY_OID_BIT).into()))
            .filter(|it| it.item.domain().is_some());
        if let Some(domain) = domain {
            return Some(
                self.qualified(domain) + if oid & USER_ARRAY_OID_BIT == 0 { "" } else { "[]" },
            );
        }
        let pseudo =
            || PSEUDO_TYPES.iter().chain(&routine::NAMED_TYPES).find(|pseudo| pseudo.0 == oid);
        Some(match self.catalog.type_by_oid(oid) {
            Some(ty) if matches!(ty.element().unwrap_or(&ty), Type::Bpchar | Type::Bit) => {
                ty.format(-1)
            }
            Some(ty) => self.format_type(&ty, -1),

            None => quote_identifier(pseudo()?.1).into_owned(),
        })
    }

    /// The text of a `regclass` or one of its kin.

    pub fn collation_name(&self, oid: u32) -> Option<String> {
        match freshet_catalog::builtin_collation(oid) {
            Some((name, _)) => Some(quote_identifier(name).into_owned()),
            None => self
                .catalog
                .collation(oid)
                .and(self.catalog.get(ObjectId(oid.into())))
                .map(|it| self.qualified(it)),
        }
    }

    pub fn object_name(&self, registry: Registry, oid: u32) -> Option<String> {
        let object = self.catalog.get(ObjectId(oid.into()));
        let quoted = |name| quote_identifier(name).into_owned();
        match registry {
            Registry::Class => object
                .filter(|object| matches!(object.full_name().0, Namespace::Relation(_)))
                .map(|object| self.qualified(object)),
            Registry::Namespace => object
                .filter(|object| matches!(object.item, Item::Schema))
                .map(|schema| quoted(&schema.name)),
            Registry::Type => self.type_name(oid),
            Registry::Role => {
                object.filter(|it| it.item.role().is_some()).map(|it| quoted(&it.name))
            }

            Registry::Collation => self.collation_name(oid),
            Registry::Proc
                if let Some(object) = object.filter(|it| it.item.routine().is_some()) =>
            {
                let rivals =
                    self.resolver().routines(&Ident::new(&object.name).into()).unwrap_or_default();
                let is_alone = rivals.len() == 1 && routines_named(&object.name).is_empty();
                Some(if is_alone { self.qualified(object) } else { self.fully_qualified(object) })
            }
            Registry::Procedure
                if let Some(object) = object.filter(|it| it.item.routine().is_some()) =>
            {
                Some(self.signature(object))
            }
            Registry::Proc => {
                routine(oid).map(|routine| match routines_named(routine.name).len() {
                    1 => quoted(routine.name),
                    _ => format!("{}.{}", routine.schema, quoted(routine.name)),
                })
            }
            Registry::Procedure => routine(oid).map(|routine| {
                let types = routine.arguments.iter().filter_map(|oid| self.type_name(*oid));
                format!("{}({})", quoted(routine.name), types.collect::<Vec<_>>().join(","))
            }),
        }
    }
}
