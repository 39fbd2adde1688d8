//! Names of schemas, relations and types.
//!
//! With the search path `app, public`, [`Resolver`] looks for the relation `t` among the session's temporary
//! objects, then in `pg_catalog`, `app` and `public`. It notes the names that it tried, since the
//! statement must be bound again if one of them comes to mean something else.

pub mod absent;
pub mod registry;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::expression::collation::{Derived, check_collatable};
use freshet_catalog::Collation;
use freshet_catalog::builtin::{self, PG_CATALOG};
use freshet_catalog::{
    Authority, Catalog, CatalogReads, Definition, Item, Name, NamedRelation, Namespace, Needs,
    Object, Privileges, TEMPORARY_SCHEMA_PREFIX, temporary_schema_name,
};
use freshet_expr::Context;
use freshet_repr::quote::double_quote;
use freshet_repr::{Column, Ctype, Error, ObjectId, Result, TimeZone, Type, bail, error};
use freshet_syntax::tree::{Ident, ObjectName, Position, TypeName};

use crate::names::absent::is_absent_type;
use crate::naming::Naming;
use crate::provenance::Provenance;
use crate::routine::inline::Inlining;
use crate::view::mentions::Mentions;
use crate::view::stored_binder;
use crate::{BindContext, Binder, refuse};

/// Looks names up for one statement, and keeps what that has read, needed and named.
pub struct Resolver<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) database: ObjectId,
    /// Stored definitions and the server's own look-ups are bound as the superuser.
    pub authority: Authority<'a>,
    pub needs: Needs,
    /// Naming a type takes a privilege only in a definition.
    pub guards_types: bool,
    /// The name of the session's schema for temporary objects, which may not exist.
    temporary_schema: String,
    pub(crate) source: Names<'a>,
    /// In which literals are read.
    pub(crate) time_zone: TimeZone,
    /// That of the database.
    pub(crate) ctype: Ctype,

    /// That of the database, unless it sorts by code point.
    pub(crate) default_collation: Option<&'a Collation>,
    /// While an expression is bound, the collation that its operands so far have given it.
    pub(crate) collation: Option<Derived>,
    pub reads: CatalogReads,
    /// The relations and types that queries, expressions and type names have named.
    pub dependencies: BTreeSet<ObjectId>,
    /// What the names so far have meant.
    pub(crate) meanings: Definition,
    /// Kept only when the text of a definition is to be brought up to date.
    pub(crate) mentions: Option<Box<Mentions>>,
    pub inlining: Inlining<'a>,
    /// What the bodies of inlined functions need. A view does not check those on its own.
    pub(crate) inlined_needs: Needs,
    /// Kept only for what is maintained.
    pub(crate) provenance: Provenance,
    /// Absent while a stored definition is bound on its own.
    pub(crate) session: Option<&'a dyn Context>,
    /// The tables whose policies are being applied.
    pub(crate) applying: Vec<ObjectId>,
    pub(crate) needs_fences: bool,
}

/// Where names get their meaning.
#[derive(Clone, Copy)]
pub(crate) enum Names<'a> {
    SearchPath(&'a [String]),
    /// From the time when a view was created.
    Stored(&'a Definition),
}

/// The key of a name in a [`Definition`].
pub fn spelling(parts: &[String]) -> String {
    let quote = |part: &String| match part.contains(['.', '"']) {
        true => double_quote(part),
        false => part.clone(),
    };
    parts.iter().map(quote).collect::<Vec<_>>().join(".")
}

/// It is found in every schema, wherever its extension was put, unless a user's type has its name.
pub(crate) fn extension_type(name: &str) -> Option<Type> {
    Type::from_catalog_name(name).filter(|ty| ty.extension().is_some())
}

pub(crate) fn lost(name: &str) -> Error {
    Error::internal(format_args!("a view's definition has no meaning for the name {name}"))
}

pub(crate) fn missing_relation(name: &ObjectName) -> Error {
    name.position().mark(error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist"))
}

impl<'a> Resolver<'a> {
    pub fn new(context: &'a BindContext<'a>) -> Resolver<'a> {
        let zone = context.context.time_zone();
        let now = context.context.transaction_timestamp();
        let zone = now.map_or_else(|_| zone.clone(), |now| zone.with_now(now));
        let mut names =
            Resolver::over(context.catalog, Names::SearchPath(context.search_path), zone);
        (names.database, names.session) = (context.database, Some(context.context));
        names.authority = context.catalog.authority(context.role, context.database);

        names.ctype = context.catalog.ctype(context.database);
        names.default_collation = context.catalog.default_collation(context.database);
        names.reads.objects.extend(&names.authority.roles);
        names.temporary_schema =
            context.context.backend_pid().map(temporary_schema_name).unwrap_or_default();
        names
    }

    pub(crate) fn over(
        catalog: &'a Catalog,
        source: Names<'a>,
        time_zone: TimeZone,
    ) -> Resolver<'a> {
        Resolver {
            catalog,
            database: builtin::DATABASE,
            authority: catalog.authority(builtin::SUPERUSER_ID, builtin::DATABASE),
            needs: Needs::default(),
            guards_types: false,
            temporary_schema: String::new(),
            source,
            time_zone,
            ctype: if let Names::Stored(definition) = source {
                definition.ctype
            } else {
                Ctype::default()
            },

            default_collation: if let Names::Stored(definition) = source {
                definition.collation.as_ref()
            } else {
                None
            },
            collation: None,
            reads: CatalogReads::default(),
            dependencies: BTreeSet::new(),
            meanings: Definition::default(),
            mentions: None,
            inlining: Inlining::Never,
            inlined_needs: Needs::default(),
            provenance: Provenance::default(),
            session: None,
            applying: Vec::new(),
            needs_fences: false,
        }
    }

    /// For a stored definition that becomes a part of the statement, where it runs as `role`.
    pub(crate) fn nested_binder<'d>(
        &self,
        definition: &'d Definition,
        role: ObjectId,
    ) -> Result<Binder<'d>>
    where
        'a: 'd,
    {
        let mut binder = stored_binder(self.catalog, definition)?;
        if self.inlining == Inlining::Maintained || role == self.authority.role {
            binder.names.inlining = self.inlining;
        }
        binder.names.temporary_schema.clone_from(&self.temporary_schema);
        binder.names.authority = self.authority.clone();
        Ok(binder)
    }

    /// Takes over what the functions that a nested binder has inlined rely on.
    pub(crate) fn absorb(&mut self, nested: Resolver<'_>) {
        self.inlined_needs.append(nested.inlined_needs);
        self.provenance.append(nested.provenance);
        self.reads.extend(&nested.reads);
    }

    pub(crate) fn note_source(&mut self, object: &Arc<Object>) {
        if self.inlining == Inlining::Maintained {
            self.provenance.objects.insert(object.id, Arc::clone(object));
        }
    }

    pub(crate) fn naming(&self) -> Naming<'_> {
        let (catalog, database, search_path) = (self.catalog, self.database, self.search_path());
        Naming {
            catalog,
            database,
            search_path,
            temporary_schema: &self.temporary_schema,
            styles: Default::default(),
        }
    }

    pub fn find(&mut self, name: Name) -> Option<Arc<Object>> {
        let found = self.catalog.find(&name).cloned();
        self.reads.names.insert(name);
        found
    }

    pub fn find_schema(&mut self, name: &str) -> Option<Arc<Object>> {
        // No other session creates or drops this one, so reading it cannot conflict.
        if name == "pg_temp" {
            return self.catalog.find_schema(self.database, &self.temporary_schema).cloned();
        }
        self.reads.names.insert(Name(Namespace::Schema(self.database), name.to_owned()));
        self.catalog.find_schema(self.database, name).cloned()
    }

    /// The search path passes over a schema that the role may not use.
    pub fn find_usable_schema(&mut self, name: &str) -> Option<Arc<Object>> {
        self.find_schema(name).filter(|schema| self.authority.may(Privileges::USAGE, schema))
    }

    /// Whether `pg_temp` comes before every schema of the search path that exists.
    pub fn path_starts_temporary(&self) -> bool {
        let exists = |name: &str| self.catalog.find_schema(self.database, name).is_some();
        let mut path = self.search_path().iter();
        path.find(|name| *name == "pg_temp" || exists(name)).is_some_and(|name| name == "pg_temp")
    }

    pub fn temporary_schema_name(&self) -> String {
        self.temporary_schema.clone()
    }

    /// The constraints that have this name in the first schema where any does.
    pub fn constraints_named(&mut self, name: &ObjectName) -> Result<Vec<Arc<Object>>> {
        let schemas = match self.given_schema(name)? {
            Some(schema) => vec![schema],
            None => {
                let path = [&["pg_temp".to_owned()], self.search_path()].concat();
                path.iter().filter_map(|schema| Some(self.find_usable_schema(schema)?.id)).collect()
            }
        };
        let within = |id| Vec::from_iter(self.catalog.constraints_named(id, name.bare()).cloned());
        Ok(schemas.into_iter().map(within).find(|found| !found.is_empty()).unwrap_or_default())
    }

    /// The schema that a name gives, which must exist.
    pub(crate) fn given_schema(&mut self, name: &ObjectName) -> Result<Option<ObjectId>> {
        self.qualifier(name)?.map(|schema| self.schema(schema, name.position())).transpose()
    }

    pub(crate) fn schema(&mut self, name: &str, position: Position) -> Result<ObjectId> {
        match self.find_schema(name) {
            Some(schema) => Ok(schema.id),
            None => fail!(position, INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"),
        }
    }

    fn search_path(&self) -> &'a [String] {
        match self.source {
            Names::SearchPath(path) => path,
            Names::Stored(_) => &[],
        }
    }

    /// The name of the schema, if one is given.
    pub(crate) fn qualifier<'n>(&self, name: &'n ObjectName) -> Result<Option<&'n str>> {
        let is_current = |database: &Ident| {
            matches!(self.source, Names::Stored(_))
                || self.catalog.get(self.database).is_some_and(|own| own.name == database.value)
        };
        Err(name.position().mark(match &name.0[..] {
            [_] => return Ok(None),
            [schema, _] => return Ok(Some(&schema.value)),
            [database, schema, _] if is_current(database) => return Ok(Some(&schema.value)),
            [_, _, _] => error!(
                FEATURE_NOT_SUPPORTED,
                "cross-database references are not implemented: \"{name}\""
            ),
            _ => error!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {name}"),
        }))
    }

    /// The schema in which an object of this name is created, and its bare name.
    pub fn creation_schema(&mut self, name: &ObjectName) -> Result<(ObjectId, String)> {
        let (bare, position, mut path) = (name.bare(), name.position(), self.search_path().iter());
        let given = self.given_schema(name)?;
        let Some(schema) =
            given.or_else(|| Some(path.find_map(|it| self.find_usable_schema(it))?.id))
        else {
            fail!(position, INVALID_SCHEMA_NAME, "no schema has been selected to create in");
        };
        if self.catalog.get(schema).is_some_and(|schema| self.is_foreign_temporary(&schema.name)) {
            fail!(
                position,
                INVALID_TABLE_DEFINITION,
                "cannot create relations in temporary schemas of other sessions"
            );
        }
        if builtin::is_system(schema) {
            let schema = self.catalog.get(schema).map_or("", |schema| &schema.name);
            let denied =
                error!(INSUFFICIENT_PRIVILEGE, "permission denied to create \"{schema}.{bare}\"");
            return Err(
                denied.with_detail("System catalog modifications are currently disallowed.")
            );
        }
        self.authority.require_on(Privileges::CREATE, schema)?;
        Ok((schema, bare.to_owned()))
    }

    fn is_foreign_temporary(&self, schema: &str) -> bool {
        schema.starts_with(TEMPORARY_SCHEMA_PREFIX) && schema != self.temporary_schema
    }

    /// `None` also when the schema is missing.
    pub fn find_object(
        &mut self,
        name: &ObjectName,
        namespace: fn(ObjectId) -> Namespace,
    ) -> Result<Option<Arc<Object>>> {
        let (schema, bare, position) = (self.qualifier(name)?, name.bare(), name.position());
        let within = |names: &mut Self, schema: &str| {
            let schema = names.find_usable_schema(schema)?;
            names.find(Name(namespace(schema.id), bare.to_owned()))
        };
        if let Some(schema) = schema.and_then(|name| self.find_schema(name)) {
            self.authority.require(Privileges::USAGE, &schema).map_err(|it| position.mark(it))?;
        }
        Ok(match (schema, self.source) {
            (Some(schema), _) => within(self, schema),
            (None, Names::Stored(_)) => None,
            (None, Names::SearchPath(path)) => {
                let implied = !path.iter().any(|schema| schema == "pg_catalog");
                let system = Name(namespace(PG_CATALOG), bare.to_owned());
                let system = self.catalog.find(&system).filter(|_| implied).cloned();
                let is_first = !path.iter().any(|schema| schema == "pg_temp");
                let temporary = is_first.then(|| within(self, "pg_temp")).flatten();
                temporary.or(system).or_else(|| path.iter().find_map(|schema| within(self, schema)))
            }
        })
    }

    /// A table, a view of any kind, or an index.
    pub fn relation(&mut self, name: &ObjectName) -> Result<Arc<Object>> {
        let object = self.find_object(name, Namespace::Relation)?;
        let object = object.ok_or_else(|| missing_relation(name))?;
        self.check_reachable(&object).map(|()| object)
    }

    /// One that the role must own.
    pub fn own_relation(&mut self, name: &ObjectName) -> Result<Arc<Object>> {
        let object = self.relation(name)?;
        self.authority.require_owner(&object).map(|()| object)
    }

    pub fn check_reachable(&self, object: &Object) -> Result<()> {
        let schema = object.parent.and_then(|id| self.catalog.get(id));
        if matches!(self.source, Names::SearchPath(_))
            && schema.is_some_and(|schema| self.is_foreign_temporary(&schema.name))
        {
            bail!(FEATURE_NOT_SUPPORTED, "cannot access temporary tables of other sessions");
        }
        Ok(())
    }

    /// A relation that a query names. For a stored definition, also what it was like then.
    pub(crate) fn named_relation(
        &mut self,
        name: &ObjectName,
    ) -> Result<Option<(Arc<Object>, Option<&'a NamedRelation>)>> {
        if let Names::Stored(stored) = self.source {
            let key = spelling(&name.parts());
            let named = stored.relations.get(&key);
            let object = named.and_then(|named| self.catalog.get(named.object));
            return Ok(Some((object.ok_or_else(|| lost(&key))?.clone(), named)));
        }
        let Some(object) = self.find_object(name, Namespace::Relation)? else {
            return Ok(None);
        };
        if let Some((_, columns)) = object.item.relation() {
            self.dependencies.insert(object.id);
            self.needs.add(Privileges::SELECT, object.id, []);
            if self.is_defining() {
                let numbers = (0..).map(|index| object.item.column_number(index));
                let columns = columns.iter().map(|it| it.name.clone()).zip(numbers).collect();
                let named = NamedRelation { object: object.id, columns };
                self.meanings.relations.insert(spelling(&name.parts()), named);
            }
        }
        Ok(Some((object, None)))
    }

    /// The type and its modifier, where a domain has no place.
    pub fn data_type(&mut self, written: &TypeName) -> Result<(Type, i32)> {
        let Column { ty, typmod, domain, .. } = self.column_type(written)?;
        refuse(domain.is_some(), "a domain in this place")
            .map_err(|it| written.name.position().mark(it))?;
        Ok((ty, typmod))
    }

    /// A column without a name.
    pub fn column_type(&mut self, written: &TypeName) -> Result<Column> {
        let (name, position) = (&written.name, written.name.position());
        let Some(mut column) = self.find_type(name)? else {
            if is_absent_type(name.bare()) {
                fail!(position, FEATURE_NOT_SUPPORTED, "the type {} is not supported", name.bare());
            }
            fail!(position, UNDEFINED_OBJECT, "type \"{written}\" does not exist");
        };
        if column.domain.is_none() {
            column.typmod = written.typmod(&column.ty).map_err(|error| position.mark(error))?;
        } else if !written.modifiers.is_empty() {
            fail!(position, SYNTAX_ERROR, "type modifier is not allowed for type \"{name}\"");
        } else if written.is_array && column.ty.element().is_some() {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "an array of a domain over an array is not supported"
            );
        }

        if let Some(name) = &written.collation {
            let oid = self.collation_named(name)?;
            check_collatable(&column.ty).map_err(|error| position.mark(error))?;
            column.collation = self.own_collation(oid);
        }
        if written.is_array {
            column.ty = Type::array_of(column.ty);
        }
        Ok(column)
    }

    /// For a name that is no token of the statement.
    pub(crate) fn data_type_in_string(&mut self, name: &str) -> Result<(Type, i32)> {
        let mentions = self.mentions.take();
        let found = freshet_syntax::parse_type(name).and_then(|written| self.data_type(&written));
        self.mentions = mentions;
        found.map_err(crate::without_position)
    }

    fn find_type(&mut self, name: &ObjectName) -> Result<Option<Column>> {
        let (bare, plain) = (name.bare(), |ty| Column::new("", ty));
        if self.qualifier(name)?.is_none_or(|schema| schema == "pg_catalog") {
            if bare == "record" {
                return Ok(Some(plain(Type::any_record())));
            }
            if let Some(ty) =
                Type::from_catalog_name(bare).filter(|_| extension_type(bare).is_none())
            {
                return Ok(Some(plain(ty)));
            }
        }
        // A type of the user's goes before these. `string` is Materialize's spelling.
        let fallback = extension_type(bare).or((name.parts() == ["string"]).then_some(Type::Text));
        let key = spelling(&name.parts());
        let object = match self.source {
            Names::Stored(stored) => {
                let object = stored.types.get(&key).and_then(|id| self.catalog.get(*id));
                if object.is_none() && fallback.is_none() {
                    return Err(lost(&key));
                }
                object.cloned()
            }
            Names::SearchPath(_) => {
                self.given_schema(name)?;
                match self.find_object(name, Namespace::Type)? {
                    None if fallback.is_none() => self.find_object(name, Namespace::Relation)?,
                    found => found,
                }
            }
        };
        let column = object.as_ref().and_then(|object| match &object.item {
            Item::Type(ty) => Some(plain(Type::User(ty.clone()))),
            Item::Domain(domain) => Some(Column { domain: Some(object.id), ..domain.base.clone() }),
            _ => object.row_type().map(plain),
        });
        let (Some(column), Some(Object { id, item, .. })) = (column, object.as_deref()) else {
            return Ok(fallback.map(plain));
        };
        if self.guards_types && item.relation().is_none() {
            self.authority.require_on(Privileges::USAGE, *id)?;
        }
        self.dependencies.insert(*id);
        self.meanings.types.insert(key, *id);
        if let Some(mentions) = &mut self.mentions {
            mentions.types.push((name.position().0, name.0.len(), *id));
        }
        Ok(Some(column))
    }

    /// False while a stored definition is bound.
    pub(crate) fn is_resolving_afresh(&self) -> bool {
        matches!(self.source, Names::SearchPath(_))
    }

    pub(crate) fn is_defining(&self) -> bool {
        !self.meanings.sql.is_empty()
    }

    /// Notes the relation's column that a value is: reading it takes a privilege, and a view keeps it
    /// from being dropped.
    pub(crate) fn note_read(&mut self, origin: Option<(ObjectId, i16)>) {
        origin.inspect(|(id, number)| self.needs.add(Privileges::SELECT, *id, [*number]));
        if self.is_defining() {
            self.meanings.columns_read.extend(origin);
        }
    }
}
