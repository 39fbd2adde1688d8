//! Operators and casts, from their declarations.

use freshet_bind::naming::{Routine, pattern_oid};
use freshet_catalog::builtin::{PG_CATALOG, SUPERUSER_ID};
use freshet_expr::{CastContext, Parameter, RoutineKind, Usage, declarations};

use crate::declaration::{Declaration, relations};

/// Operators and casts are numbered from here.
const FIRST_OID: u32 = 9000;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 2617 pg_operator of Server
            for (oid, operator) in (numbered().filter(|(_, it)| it.usage == Usage::Operator)) {
            oid: oid = oid,
            oprname: name = operator.name,
            oprnamespace: oid = PG_CATALOG,
            oprowner: oid = SUPERUSER_ID,
            oprkind: char = if operator.parameters.len() == 1 { "l" } else { "b" },
            oprcanmerge: bool = false,
            oprcanhash: bool = operator.name == "=",
            oprleft: oid = operator.parameters.iter().nth_back(1).map_or(0, |it| pattern_oid(&it.pattern)),
            oprright: oid = operator.parameters.last().map_or(0, |it| pattern_oid(&it.pattern)),
            oprresult: oid = pattern_oid(&operator.returns),
            oprcom: oid = 0,
            oprnegate: oid = 0,
            oprcode: regproc = 0,
            oprrest: regproc = 0,
            oprjoin: regproc = 0,
        }
        table 2605 pg_cast of Server
            for (oid, cast) in (numbered().filter(|(_, it)| matches!(it.usage, Usage::Cast(_)))) {
            oid: oid = oid,
            castsource: oid = pattern_oid(&cast.parameters[0].pattern),
            casttarget: oid = pattern_oid(&cast.returns),
            castfunc: oid = 0,
            castcontext: char = match cast.usage {
                Usage::Cast(CastContext::Implicit) => "i",
                Usage::Cast(CastContext::Assignment) => "a",
                Usage::Cast(CastContext::Explicit) | Usage::Function | Usage::Operator | Usage::Internal => "e",
            },
            castmethod: char = "f",
        }
    }
}

pub fn kind(routine: &Routine) -> RoutineKind {
    routine.declaration.map_or(RoutineKind::Scalar, |declared| declared.kind())
}

pub fn is_strict(routine: &Routine) -> bool {
    routine.declaration.is_none_or(|declared| declared.is_strict())
}

pub fn parameters(routine: &Routine) -> &'static [Parameter] {
    routine.declaration.map_or(&[], |declared| &declared.parameters)
}

fn numbered() -> impl Iterator<Item = (u32, &'static freshet_expr::Declaration)> {
    (FIRST_OID..).zip(declarations())
}
