//! The names in values of `regclass` and its kin.

use std::cell::RefCell;

use freshet_catalog::{CatalogReads, Namespace, Object};
use freshet_expr::Literal;
use freshet_repr::codec::{self, TextContext};
use freshet_repr::{
    Arena, Datum, ObjectId, Registry, Result, SqlState, TimeZone, Type, bail, error,
};
use freshet_syntax::tree::{Ident, Position, TypeName};
use freshet_syntax::{parse_type, parse_types};

use crate::names::{Names, missing_relation};
use crate::naming::{Naming, Routine, pseudo_type_named, routine, routines_named};
use crate::{Resolver, refuse, without_position};

/// Resolves the names in a literal, so that the statement depends on what they mean.
struct LiteralContext<'b, 'a> {
    time_zone: TimeZone,
    names: RefCell<&'b mut Resolver<'a>>,
}

impl TextContext for LiteralContext<'_, '_> {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn object_id(&self, registry: Registry, name: &str) -> Result<u32> {
        self.names.borrow_mut().object_id(registry, name)
    }
}

impl<'a> Naming<'a> {
    pub(crate) fn resolver(&self) -> Resolver<'a> {
        Resolver {
            database: self.database,
            temporary_schema: self.temporary_schema.to_owned(),
            ..Resolver::over(self.catalog, Names::SearchPath(self.search_path), TimeZone::default())
        }
    }

    /// With the names that were looked up on the way.
    pub fn object_id(&self, registry: Registry, name: &str) -> (Result<u32>, CatalogReads) {
        let mut names = self.resolver();
        (names.object_id(registry, name), names.reads)
    }

    /// Whether its bare name finds a relation, type or routine.
    pub fn is_visible(&self, object: &Object) -> bool {
        let is_type = matches!(object.full_name().0, Namespace::Type(_));
        if is_type && Type::from_catalog_name(&object.name).is_some() {
            return false;
        }
        let namespace = if is_type { Namespace::Type } else { Namespace::Relation };
        if object.item.routine().is_some() {
            let rivals =
                self.resolver().routines(&Ident::new(&object.name).into()).unwrap_or_default();
            let first = rivals.iter().find(|it| it.full_name().1 == object.full_name().1);
            let takes_the_same = |it: &&Routine| {
                object.item.routine().is_some_and(|own| {
                    own.inputs().map(|it| it.ty.oid(self.catalog)).eq(it.arguments.iter().copied())
                })
            };
            return first.is_some_and(|it| it.id == object.id)
                && !routines_named(&object.name).iter().any(takes_the_same);
        }
        let found = self.resolver().find_object(&Ident::new(&object.name).into(), namespace);
        found.is_ok_and(|found| found.is_some_and(|found| found.id == object.id))
    }
}

/// The parts of a name or list. Unlike in a statement, a bare part may be a keyword or hold any sign.
pub fn split_names(text: &str, separator: char) -> Result<Vec<String>> {
    let invalid = || error!(INVALID_NAME, "invalid name syntax");
    let (mut parts, mut rest) = (Vec::new(), codec::trim(text));
    loop {
        let mut part = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let (inside, after) = quoted.split_once('"').ok_or_else(invalid)?;
                part.push_str(inside);
                part.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|c| c == separator || codec::is_space(c)).unwrap_or(rest.len());
            (part, rest) = (rest[..end].to_ascii_lowercase(), &rest[end..]);
            if part.is_empty() {
                return Err(invalid());
            }
        }
        parts.push(codec::truncate_name(&part).to_owned());
        match codec::trim(rest) {
            "" => return Ok(parts),
            more => rest = codec::trim(more.strip_prefix(separator).ok_or_else(invalid)?),
        }
    }
}

fn one_name(text: &str) -> Result<String> {
    match <[String; 1]>::try_from(split_names(text, '.')?) {
        Ok([name]) => Ok(name),
        Err(_) => bail!(INVALID_NAME, "invalid name syntax"),
    }
}

/// A name without the schema `pg_catalog`.
fn builtin_name(text: &str) -> Result<String> {
    Ok(match &split_names(text, '.')?[..] {
        [schema, name] if schema == "pg_catalog" => name.clone(),
        parts => parts.join("."),
    })
}

impl Resolver<'_> {
    /// Reads a literal of a type whose text names objects.
    pub(crate) fn parse_names<'t>(
        &mut self,
        text: &'t str,
        ty: &Type,
        position: Position,
        arena: &'t Arena,
    ) -> Result<Datum<'t>> {
        // Positions inside the literal are not those of the definition.
        let mut mentions = self.mentions.take();
        let context =
            LiteralContext { time_zone: self.time_zone.clone(), names: RefCell::new(self) };
        let datum = codec::parse_text(text, ty, &context, arena)?;
        if let Some(mentions) = &mut mentions {
            mentions.literals.push((position.0, Literal::new(datum, ty.clone())));
        }
        self.mentions = mentions;
        Ok(datum)
    }

    fn object_id(&mut self, registry: Registry, text: &str) -> Result<u32> {
        let found = match registry {
            Registry::Class | Registry::Namespace => self.dependency(registry, text),
            Registry::Type => parse_type(text).and_then(|name| self.type_oid(&name)),
            Registry::Role => self.catalog.role_named(&one_name(text)?).map(|it| it.id.0 as u32),

            Registry::Collation => {
                let parts = crate::split_names(text, '.')?
                    .into_iter()
                    .map(freshet_syntax::tree::Ident::new);
                self.collation_named(&freshet_syntax::tree::ObjectName(parts.collect()))
            }
            Registry::Proc => match self.overloads(text)?[..] {
                [(only, _)] => Ok(only),
                [] => bail!(UNDEFINED_FUNCTION, "function \"{text}\" does not exist"),
                _ => bail!(AMBIGUOUS_FUNCTION, "more than one function named \"{text}\""),
            },
            Registry::Procedure => self.routine(text),
        };
        found.map_err(without_position)
    }

    /// A relation or schema. A view's definition keeps what the name meant.
    fn dependency(&mut self, registry: Registry, text: &str) -> Result<u32> {
        let key = format!("{text}::{}", Type::Reg(registry));
        let id = match (self.source, registry) {
            (Names::Stored(stored), _) if let Some(id) = stored.types.get(&key) => *id,
            (_, Registry::Namespace) => self.schema(&one_name(text)?, Position::default())?,
            _ => self.relation_id(&split_names(text, '.')?)?,
        };
        self.dependencies.insert(id);
        self.meanings.types.insert(key, id);
        Ok(id.0 as u32)
    }

    pub(crate) fn relation_id(&mut self, parts: &[String]) -> Result<ObjectId> {
        let name = &parts.iter().cloned().collect();
        self.given_schema(name)?;
        Ok(self.find_object(name, Namespace::Relation)?.ok_or_else(|| missing_relation(name))?.id)
    }

    /// A type of PostgreSQL's that `pg_type` lacks is missing like any other, so probes find none.
    fn type_oid(&mut self, name: &TypeName) -> Result<u32> {
        let text = name.to_string();
        if let Some(oid) = pseudo_type_named(text.trim_start_matches("pg_catalog.")) {
            return Ok(oid);
        }
        match self.column_type(name) {
            Err(error) if error.state == SqlState::FEATURE_NOT_SUPPORTED => {
                bail!(UNDEFINED_OBJECT, "type \"{text}\" does not exist")
            }
            found => Ok(self.catalog.type_oid(&found?)),
        }
    }

    /// The OID of each routine of this name, with those of the types that it takes.
    fn overloads(&mut self, text: &str) -> Result<Vec<(u32, Vec<u32>)>> {
        let mut found = Vec::from_iter(
            routines_named(&builtin_name(text)?).iter().map(|it| (it.oid, it.arguments.clone())),
        );
        let name = split_names(text, '.')?.into_iter().collect();

        let source = if self.is_resolving_afresh() { self.routines(&name)? } else { Vec::new() };
        for object in source {
            let inputs = object.item.routine().into_iter().flat_map(|it| it.inputs());
            found.push((object.id.0 as u32, inputs.map(|it| it.ty.oid(self.catalog)).collect()));
        }
        refuse(
            self.is_defining() && found.iter().any(|it| routine(it.0).is_none()),
            "the OID of a user's function in a view",
        )?;
        Ok(found)
    }

    /// `name(type, …)`.
    fn routine(&mut self, text: &str) -> Result<u32> {
        let Some((name, rest)) = text.split_once('(') else {
            bail!(INVALID_TEXT_REPRESENTATION, "expected a left parenthesis");
        };
        let Some(list) = codec::trim(rest).strip_suffix(')') else {
            bail!(INVALID_TEXT_REPRESENTATION, "expected a right parenthesis");
        };
        let arguments = parse_types(list)?.into_iter().map(|name| self.type_oid(&name));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        match self.overloads(name)?.into_iter().find(|(_, own)| *own == arguments) {
            Some((oid, _)) => Ok(oid),
            None => bail!(UNDEFINED_FUNCTION, "function \"{text}\" does not exist"),
        }
    }
}
