//! Functions, operators and casts, from their declarations.

use freshet_bind::naming::{Routine, pattern_oid, routines};
use freshet_catalog::builtin::{INFORMATION_SCHEMA, PG_CATALOG, SUPERUSER_ID};
use freshet_expr::{CastContext, Parameter, RoutineKind, Usage, declarations};

use crate::declaration::{Declaration, NULL, Vector, relations, unless_empty};

/// Operators and casts are numbered from here.
const FIRST_OID: u32 = 9000;

const INTERNAL_LANGUAGE: u32 = 12;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 1255 pg_proc of Server for routine in (routines()) {
            oid: oid = routine.oid,
            proname: name = routine.name,
            pronamespace: oid = if routine.schema == "pg_catalog" { PG_CATALOG } else { INFORMATION_SCHEMA },
            proowner: oid = SUPERUSER_ID,
            prolang: oid = INTERNAL_LANGUAGE,
            procost: float4 = 1f32,
            prorows: float4 = if kind(routine) == RoutineKind::Table { 1000f32 } else { 0.0 },
            provariadic: oid = (parameters(routine).last().filter(|last| last.variadic))
                .map_or(0, |last| pattern_oid(&last.pattern)),
            prosupport: regproc = 0,
            prokind: char = match kind(routine) {
                RoutineKind::Scalar | RoutineKind::Table => "f",
                RoutineKind::Aggregate => "a",
                RoutineKind::Window => "w",
            },
            prosecdef: bool = false,
            proleakproof: bool = false,
            proisstrict: bool = is_strict(routine),
            proretset: bool = kind(routine) == RoutineKind::Table,
            provolatile: char = routine.volatility.letter(),
            proparallel: char = "s",
            pronargs: int2 = routine.arguments.len(),
            pronargdefaults: int2 = parameters(routine).iter().filter(|it| it.default.is_some()).count(),
            prorettype: oid = routine.returns,
            proargtypes: oidvector = Vector(routine.arguments.clone()),
            proallargtypes: _oid = NULL,
            proargmodes: _char = NULL,
            proargnames: _text = unless_empty(&Vec::from_iter(parameters(routine).iter().map(|it| it.name))),
            proargdefaults: pg_node_tree = NULL,
            protrftypes: _oid = NULL,
            prosrc: text = routine.name,
            probin: text = NULL,
            prosqlbody: pg_node_tree = NULL,
            proconfig: _text = NULL,
            proacl: _aclitem = NULL,
        }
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
        table 2612 pg_language of Server for () in ([()]) {
            oid: oid = INTERNAL_LANGUAGE,
            lanname: name = "internal",
            lanowner: oid = SUPERUSER_ID,
            lanispl: bool = false,
            lanpltrusted: bool = false,
            lanplcallfoid: oid = 0,
            laninline: oid = 0,
            lanvalidator: oid = 0,
            lanacl: _aclitem = NULL,
        }
    }
}

pub fn kind(routine: &Routine) -> RoutineKind {
    routine.declaration.map_or(RoutineKind::Scalar, |declared| declared.kind())
}

pub fn is_strict(routine: &Routine) -> bool {
    routine.declaration.is_none_or(|declared| declared.is_strict())
}

fn parameters(routine: &Routine) -> &'static [Parameter] {
    routine.declaration.map_or(&[], |declared| &declared.parameters)
}

fn numbered() -> impl Iterator<Item = (u32, &'static freshet_expr::Declaration)> {
    (FIRST_OID..).zip(declarations())
}
