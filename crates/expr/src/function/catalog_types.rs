//! Casts of the types that PostgreSQL has for its catalogs.

use freshet_repr::codec::{byte_of_char, char_of_byte};
use freshet_repr::{Datum, Error, Registry, Result, SqlState, Type, codec, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        implicit keeps_datum "::" for T in [Char, NodeTree] (value: T) -> Text { value }
        assignment keeps_datum "::" (value: Char) -> Varchar { value }
        assignment "::" for T in [Text, Varchar, Bpchar] (value: T) -> Char {
            char_of_byte(byte_of_char(value), call.arena)
        }
        explicit "::" (value: Char) -> Int4 { (byte_of_char(value) as i8).into() }
        explicit "::" (value: Int4) -> Result<Char> {
            let byte = i8::try_from(value)
                .map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "\"char\" out of range"))?;
            Ok(char_of_byte(byte as u8, call.arena))
        }
        internal "name_subscript" (name: Name, index: Int4) -> Option<Char> {
            let index = usize::try_from(index).ok().filter(|index| *index < 64)?;
            Some(char_of_byte(name.as_bytes().get(index).copied().unwrap_or(0), call.arena))
        }
        implicit keeps_datum "::" (value: RegProc) -> RegProcedure { value }
        implicit keeps_datum "::" (value: RegProcedure) -> RegProc { value }
        implicit stable "::" for T in [Text, Varchar] (name: T) -> Result<RegClass> {
            reference(call, name)
        }
    }
    macro_rules! references {
        ($($marker:ident),*) => {$(functions! { list, call;
            implicit keeps_datum "::" (value: Oid) -> $marker { value }
            implicit keeps_datum "::" (value: $marker) -> Oid { value }
            implicit "::" for T in [Int2, Int4] (value: T) -> $marker { value as u32 }
            implicit "::" (value: Int8) -> Result<$marker> {
                value.try_into().map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "OID out of range"))
            }
            assignment "::" (value: $marker) -> Int4 { value as i32 }
            assignment keeps_datum "::" (value: $marker) -> Int8 { value.into() }
        })*};
    }
    references!(
        RegClass,
        RegCollation,
        RegConfig,
        RegNamespace,
        RegProc,
        RegProcedure,
        RegRole,
        RegType
    );
    functions! { list, call;
        stable "to_regclass" (name: Text) -> Result<Option<RegClass>> { find(call, name) }
        stable "to_regcollation" (name: Text) -> Result<Option<RegCollation>> { find(call, name) }
        stable "to_regnamespace" (name: Text) -> Result<Option<RegNamespace>> { find(call, name) }
        stable "to_regproc" (name: Text) -> Result<Option<RegProc>> { find(call, name) }
        stable "to_regprocedure" (name: Text) -> Result<Option<RegProcedure>> { find(call, name) }
        stable "to_regrole" (name: Text) -> Result<Option<RegRole>> { find(call, name) }
        stable "to_regtype" (name: Text) -> Result<Option<RegType>> { find(call, name) }
    }
}

fn reference<'a>(call: &Call<'a, '_>, name: &'a str) -> Result<u32> {
    match codec::parse_text(name, &Type::Reg(Registry::Class), &call.context, call.arena)? {
        Datum::Int(oid) => Ok(oid as u32),
        _ => Err(Error::internal("a regclass parsed as another type")),
    }
}

/// A name that means nothing gives `None`, but one that is malformed still fails.
fn find(call: &Call, name: &str) -> Result<Option<u32>> {
    let Type::Reg(registry) = call.returns() else {
        return Err(Error::internal("a look-up returns no reference"));
    };
    let missing = [
        SqlState::UNDEFINED_TABLE,
        SqlState::UNDEFINED_OBJECT,
        SqlState::UNDEFINED_FUNCTION,
        SqlState::AMBIGUOUS_FUNCTION,
        SqlState::INVALID_SCHEMA_NAME,
    ];
    match call.context.system_catalog()?.object_id(*registry, name) {
        Err(error) if missing.contains(&error.state) => Ok(None),
        found => found.map(Some),
    }
}
