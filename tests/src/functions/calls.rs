//! What to compare: an expression for each declaration, and for each type's codecs.

use freshet_expr::{Declaration, Pattern, RoutineKind, Usage, declarations};
use freshet_repr::range::Subtype;
use freshet_repr::{Column, ObjectId, Type};
use rand::Rng;

use super::values::Values;

pub const SET_UP: &str = r#"
    CREATE EXTENSION citext; CREATE EXTENSION fuzzystrmatch; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
    CREATE EXTENSION pg_trgm; CREATE EXTENSION pgcrypto; CREATE EXTENSION unaccent; CREATE EXTENSION "uuid-ossp";
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')"#;

pub enum Subject {
    Declared(&'static Declaration),
    /// Reading text, valid or not.
    Input(Type),
    /// Fitting to a modifier, and casts to any other type.
    Conversion(Type),
    Binary(Type),
}

fn mood() -> Type {
    Type::enumeration(ObjectId(0), "mood", &["sad", "ok", "happy"])
}

/// Whether it is one of the types of the catalogs, whose values differ from server to server.
fn describes_catalog(ty: &Type) -> bool {
    use Type::*;
    let is_own = |ty: &Type| {
        matches!(ty, Char | Reg(_) | Int2Vector | OidVector | AclItem | NodeTree | Xid | RefCursor)
    };
    is_own(ty) || ty.element().is_some_and(is_own)
}

/// The types that hold data, other than records.
fn types() -> Vec<Type> {
    let holds_data = |ty: &Type| {
        !matches!(ty.element().unwrap_or(ty), Type::Void | Type::Unknown | Type::Record(_))
    };
    Type::builtins().filter(|ty| holds_data(ty) && !describes_catalog(ty)).chain([mood()]).collect()
}

pub fn subjects() -> Vec<Subject> {
    let declared = declarations().iter().filter(|declaration| {
        matches!(declaration.kind(), RoutineKind::Scalar | RoutineKind::Table)
            && declaration.volatility.is_maintainable()
            && declaration.usage != Usage::Internal
            && !(declaration.parameters.iter().map(|parameter| &parameter.pattern))
                .chain([&declaration.returns])
                .any(|pattern| matches!(pattern, Pattern::Exact(ty) if describes_catalog(ty)))
    });
    let codecs = [Subject::Input, Subject::Conversion];
    let codecs = codecs.into_iter().flat_map(|subject| types().into_iter().map(subject));
    // The binary form of an array has the OID of its elements.
    let has_fixed_oids =
        |ty: &Type| *ty != mood() && ty.element().and_then(Type::extension).is_none();
    let binary = types().into_iter().filter(has_fixed_oids).map(Subject::Binary);
    declared.map(Subject::Declared).chain(codecs).chain(binary).collect()
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A name for the type that has no implied length.
pub fn type_name(ty: &Type) -> String {
    let own = || if *ty == Type::Bit { "\"bit\"".to_owned() } else { ty.catalog_name() };
    ty.element().map_or_else(own, |element| format!("{}[]", type_name(element)))
}

impl Subject {
    pub fn name(&self) -> String {
        match self {
            Subject::Declared(declaration) => declaration.signature(),
            Subject::Input(ty) => format!("input of {}", type_name(ty)),
            Subject::Conversion(ty) => format!("conversion of {}", type_name(ty)),
            Subject::Binary(ty) => format!("binary form of {}", type_name(ty)),
        }
    }

    pub fn expression(&self, values: &mut Values) -> String {
        match self {
            Subject::Declared(declaration) => call(declaration, values),
            Subject::Input(ty) => format!("{}::text::{}", quote(&values.input(ty)), type_name(ty)),
            Subject::Conversion(ty) => {
                let target =
                    modified(ty, values).unwrap_or_else(|| type_name(&values.pick(&types())));
                format!("{}::{target}", literal(ty, values))
            }
            Subject::Binary(ty) => literal(ty, values),
        }
    }
}

fn modified(ty: &Type, values: &mut Values) -> Option<String> {
    let modifiers: &[&str] = match ty {
        _ if values.chance(50) => return None,
        Type::Array(element) => return modified(element, values).map(|name| name + "[]"),
        Type::Numeric => &["(1)", "(3,2)", "(5,5)", "(2,4)", "(4,-2)", "(50,20)"],
        Type::Varchar | Type::Bpchar | Type::Bit | Type::VarBit => &["(1)", "(3)", "(8)"],
        Type::Time | Type::TimeTz | Type::Timestamp | Type::TimestampTz => &["(0)", "(2)", "(5)"],
        Type::Interval => {
            &["(0)", " year", " month", " day", " hour", " day to minute", " second(1)"]
        }
        _ => return None,
    };
    Some(type_name(ty) + values.pick(modifiers))
}

fn literal(ty: &Type, values: &mut Values) -> String {
    match ty {
        Type::Record(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|field| nullable(&field.ty, None, values)).collect();
            format!("(SELECT r FROM (VALUES ({})) AS r)", fields.join(", "))
        }
        _ => format!("{}::{}", quote(&values.of_type(ty)), type_name(ty)),
    }
}

fn nullable(ty: &Type, text: Option<String>, values: &mut Values) -> String {
    match text {
        _ if values.chance(4) && !matches!(ty, Type::Record(_)) => {
            format!("NULL::{}", type_name(ty))
        }
        Some(text) => format!("{}::{}", quote(&text), type_name(ty)),
        None => literal(ty, values),
    }
}

fn call(declaration: &Declaration, values: &mut Values) -> String {
    let scalars: Vec<_> = types().into_iter().filter(|ty| ty.element().is_none()).collect();
    let subtype = values.pick(&Subtype::ALL);
    let element = if declaration
        .parameters
        .iter()
        .any(|it| matches!(it.pattern, Pattern::AnyRange | Pattern::AnyMultirange))
    {
        subtype.ty().clone()
    } else if values.chance(60) {
        values.pick(&[Type::Int4, Type::Text])
    } else {
        values.pick(&scalars)
    };
    let record =
        Type::Record([element.clone(), values.pick(&types())].map(|ty| Column::new("", ty)).into());
    let extra = if declaration.is_variadic() { values.random.random_range(0..4) } else { 0 };
    let last = declaration.parameters.last().into_iter().cycle().take(extra);
    let given = declaration.parameters.len()
        - values.random.random_range(
            0..=declaration.parameters.iter().filter(|each| each.default.is_some()).count(),
        );
    let arguments = declaration.parameters[..given].iter().chain(last).map(|parameter| {
        let ty = match &parameter.pattern {
            Pattern::Exact(ty) => ty.clone(),
            Pattern::Any if values.chance(10) => record.clone(),
            Pattern::Any if values.chance(50) => values.pick(&types()),
            Pattern::Any | Pattern::AnyElement | Pattern::AnyNonArray | Pattern::AnyCompatible => {
                element.clone()
            }
            Pattern::AnyArray | Pattern::AnyCompatibleArray => Type::array_of(element.clone()),
            Pattern::AnyEnum => mood(),
            Pattern::AnyRange => Type::Range(subtype),
            Pattern::AnyMultirange => Type::Multirange(subtype),
            Pattern::Record => record.clone(),
        };
        // An argument of no type, or of another, tries the choice among overloads.
        let is_plain = matches!(parameter.pattern, Pattern::Exact(_))
            && !matches!(declaration.usage, Usage::Cast(_));
        match matches!(ty, Type::Text | Type::Name)
            .then(|| special_text(declaration, parameter.name, values))
            .flatten()
        {
            None if is_plain && values.chance(4) => quote(&values.of_type(&ty)),
            None if is_plain && values.chance(4) => literal(&values.pick(&scalars), values),
            text => nullable(&ty, text, values),
        }
    });
    let (name, arguments) = (declaration.name, arguments.collect::<Vec<_>>());
    match (declaration.usage, &arguments[..]) {
        (Usage::Cast(_), [value]) => format!("{value}::{}", declaration.returns),
        (Usage::Operator, [operand]) => format!("{name} {operand}"),
        (Usage::Operator, [left, right]) => format!("{left} {name} {right}"),
        _ => format!("\"{}\"({})", name.replace('.', "\".\""), arguments.join(", ")),
    }
}

/// Text with a syntax of its own, such as a template or a unit.
fn special_text(declaration: &Declaration, parameter: &str, values: &mut Values) -> Option<String> {
    let name = declaration.name;
    let pool = match (name, &declaration.parameters[0].pattern) {
        ("to_date" | "to_timestamp", _)
        | ("to_char", Pattern::Exact(Type::Timestamp | Type::TimestampTz | Type::Interval)) => {
            format!("date {parameter}")
        }
        ("to_char" | "to_number", _) => format!("number {parameter}"),
        ("make_timestamptz", _) => "zone".to_owned(),
        ("decode", _) => format!("encode.{parameter}"),
        _ => format!("{name}.{parameter}"),
    };
    values.draw(&pool).or_else(|| values.draw(parameter))
}
