//! Functions, procedures and aggregates, built-in ones and users' alike.

use freshet_bind::naming::{Routine as Builtin, pattern_oid, routines, routines_named};
use freshet_catalog::builtin::{INFORMATION_SCHEMA, PG_CATALOG, SUPERUSER_ID};
use freshet_catalog::{Mode, Object, Routine, RoutineBody, RoutineTraits, UserAggregate};
use freshet_expr::RoutineKind;
use freshet_repr::{ObjectId, Type};

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, Vector, relations, unless_empty};
use crate::definitions::Tree;
use crate::routines::{is_strict, kind, parameters};

const LANGUAGES: [(u32, &str); 3] = [(12, "internal"), (14, "sql"), (13600, "plpgsql")];

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 1255 pg_proc of Routines for it in (session.procedures(object)) {
            oid: oid = it.oid,
            proname: name = it.name,
            pronamespace: oid = it.schema,
            proowner: oid = object.rights.owner,
            prolang: oid = LANGUAGES.iter().find(|(_, name)| *name == it.language()).map(|it| it.0),
            procost: float4 = it.traits.cost.unwrap_or(if it.language() == "internal" { 1.0 } else { 100.0 }) as f32,
            prorows: float4 = it.traits.rows.unwrap_or(if it.returns_set { 1000.0 } else { 0.0 }) as f32,
            provariadic: oid = it.variadic,
            prosupport: regproc = 0,
            prokind: char = it.kind,
            prosecdef: bool = it.traits.is_security_definer,
            proleakproof: bool = it.traits.is_leakproof,
            proisstrict: bool = it.traits.is_strict,
            proretset: bool = it.returns_set,
            provolatile: char = it.traits.volatility.letter(),
            proparallel: char = &it.traits.parallel[..1],
            pronargs: int2 = it.arguments.len(),
            pronargdefaults: int2 = it.defaults,
            prorettype: oid = it.returns,
            proargtypes: oidvector = Vector(it.arguments.clone()),
            proallargtypes: _oid = it.with_modes().map(|own| Vec::from_iter(own.parameters.iter().map(|it| it.ty.oid(&session.catalog)))),
            proargmodes: _char = it.with_modes().map(|own| Vec::from_iter(own.parameters.iter().map(|it| mode(it.mode).0))),
            proargnames: _text = it.names.iter().any(|name| !name.is_empty()).then_some(&it.names),
            proargdefaults: pg_node_tree = (it.own.is_some() && it.defaults > 0).then_some(Tree::Defaults(object.id)),
            protrftypes: _oid = NULL,
            prosrc: text = it.source(),
            probin: text = NULL,
            prosqlbody: pg_node_tree = it.own.filter(|own| matches!(own.body, RoutineBody::StandardSql(_))).map(|_| Tree::Query(object.id)),
            proconfig: _text = unless_empty(&Vec::from_iter(it.traits.settings.iter().map(|(name, value)| format!("{name}={value}")))),
            proacl: _aclitem = session.acl(it.own.and(object.rights.grants.as_ref())),
        }
        table 2600 pg_aggregate of Routines for it in (aggregate(object)) {
            aggfnoid: regproc = object.id,
            aggkind: char = "n",
            aggnumdirectargs: int2 = 0,
            aggtransfn: regproc = session.support_oid(&it.step, it),
            aggfinalfn: regproc = it.finish.as_ref().map_or(0, |finish| session.support_oid(finish, it)),
            aggcombinefn: regproc = 0,
            aggserialfn: regproc = 0,
            aggdeserialfn: regproc = 0,
            aggmtransfn: regproc = 0,
            aggminvtransfn: regproc = 0,
            aggmfinalfn: regproc = 0,
            aggfinalextra: bool = false,
            aggmfinalextra: bool = false,
            aggfinalmodify: char = "r",
            aggmfinalmodify: char = "r",
            aggsortop: oid = 0,
            aggtranstype: oid = it.state.oid(&session.catalog),
            aggtransspace: int4 = 0,
            aggmtranstype: oid = 0,
            aggmtransspace: int4 = 0,
            agginitval: text = it.initial,
            aggminitval: text = NULL,
        }
        table 2612 pg_language of Server for (oid, name) in (LANGUAGES) {
            oid: oid = oid,
            lanname: name = name,
            lanowner: oid = SUPERUSER_ID,
            lanispl: bool = name == "plpgsql",
            lanpltrusted: bool = name != "internal",
            lanplcallfoid: oid = 0,
            laninline: oid = 0,
            lanvalidator: oid = 0,
            lanacl: _aclitem = NULL,
        }
    }
    relations! { list, INFORMATION_SCHEMA, session, object;
        view 13008 routines of Routines for it in (session.procedures(object)) {
            specific_catalog: name = session.database_name(),
            specific_schema: name = session.name_of(it.schema),
            specific_name: name = format!("{}_{}", it.name, it.oid),
            routine_catalog: name = session.database_name(),
            routine_schema: name = session.name_of(it.schema),
            routine_name: name = it.name,
            routine_type: varchar = if it.kind == "p" { "PROCEDURE" } else { "FUNCTION" },
            data_type: varchar = session.naming().type_name(it.returns).filter(|_| it.kind != "p"),
            routine_body: varchar = if it.language() == "sql" { "SQL" } else { "EXTERNAL" },
            routine_definition: varchar = (it.own.is_none() || session.authority().owns(object)).then(|| it.source()),
            external_language: varchar = it.language().to_ascii_uppercase(),
        }
        view 13110 parameters of Routines for (number, it) in ((1u32..).zip(object.item.routine().into_iter().flat_map(|it| &it.parameters))) {
            specific_catalog: name = session.database_name(),
            specific_schema: name = session.schema_name(object),
            specific_name: name = format!("{}_{}", object.name, object.id),
            ordinal_position: int4 = number,
            parameter_mode: varchar = mode(it.mode).1,
            parameter_name: name = Some(&it.name).filter(|name| !name.is_empty()),
            data_type: varchar = session.naming().routine_type(&it.ty),
            parameter_default: varchar = object.item.routine().filter(|_| session.authority().owns(object)).and_then(|own| session.naming().parameter_default((object, own), it)),
        }
    }
}

/// Its letter in `pg_proc`, and its word in the standard.
fn mode(mode: Mode) -> (&'static str, &'static str) {
    match mode {
        Mode::In => ("i", "IN"),
        Mode::Out => ("o", "OUT"),
        Mode::InOut => ("b", "INOUT"),
        Mode::Variadic => ("v", "IN"),
        Mode::Table => ("t", "OUT"),
    }
}

fn aggregate(object: &Object) -> Option<&UserAggregate> {
    if let RoutineBody::Aggregate(aggregate) = &object.item.routine()?.body {
        Some(aggregate)
    } else {
        None
    }
}

struct Listed<'a> {
    oid: u32,
    name: &'a str,
    schema: ObjectId,
    kind: &'static str,
    arguments: Vec<u32>,
    names: Vec<&'a str>,
    defaults: usize,
    /// The type of the elements of a variadic argument.
    variadic: u32,
    returns: u32,
    returns_set: bool,
    traits: RoutineTraits,
    own: Option<&'a Routine>,
}

impl<'a> Listed<'a> {
    fn of_builtin(routine: &'a Builtin) -> Listed<'a> {
        Listed {
            oid: routine.oid,
            name: routine.name,
            schema: if routine.schema == "pg_catalog" { PG_CATALOG } else { INFORMATION_SCHEMA },
            kind: match kind(routine) {
                RoutineKind::Scalar | RoutineKind::Table => "f",
                RoutineKind::Aggregate => "a",
                RoutineKind::Window => "w",
            },
            arguments: routine.arguments.clone(),
            names: parameters(routine).iter().map(|it| it.name).collect(),
            defaults: parameters(routine).iter().filter(|it| it.default.is_some()).count(),
            variadic: parameters(routine)
                .last()
                .filter(|last| last.variadic)
                .map_or(0, |last| pattern_oid(&last.pattern)),
            returns: routine.returns,
            returns_set: kind(routine) == RoutineKind::Table,
            traits: RoutineTraits {
                volatility: routine.volatility,
                is_strict: is_strict(routine),
                parallel: "safe".to_owned(),
                ..RoutineTraits::default()
            },
            own: None,
        }
    }

    fn language(&self) -> &'static str {
        self.own.map_or("internal", Routine::language)
    }

    fn source(&self) -> &'a str {
        match self.own.map(|it| &it.body) {
            None => self.name,
            Some(RoutineBody::Sql(text) | RoutineBody::Plpgsql(text)) => text,
            Some(RoutineBody::StandardSql(_)) => "",
            Some(RoutineBody::Aggregate(_)) => "aggregate_dummy",
        }
    }

    fn with_modes(&self) -> Option<&'a Routine> {
        self.own.filter(|own| own.parameters.iter().any(|it| it.mode != Mode::In))
    }
}

impl SessionCatalog {
    fn procedures<'a>(&self, object: &'a Object) -> Vec<Listed<'a>> {
        let Some((routine, schema)) = object.item.routine().zip(object.parent) else {
            return routines().iter().map(Listed::of_builtin).collect();
        };
        let (catalog, variadic) =
            (&self.catalog, routine.inputs().find(|it| it.mode == Mode::Variadic));
        let without_result =
            if routine.outputs().count() > 0 { Type::any_record() } else { Type::Void };
        vec![Listed {
            oid: object.id.0 as u32,
            name: &object.name,
            schema,
            kind: if aggregate(object).is_some() {
                "a"
            } else if routine.returns.is_none() {
                "p"
            } else {
                "f"
            },
            arguments: routine.inputs().map(|it| it.ty.oid(catalog)).collect(),
            names: routine.parameters.iter().map(|it| &*it.name).collect(),
            defaults: routine.inputs().filter(|it| it.default.is_some()).count(),
            variadic: variadic.map_or(0, |it| {
                it.ty
                    .value()
                    .and_then(|it| it.ty.element())
                    .map_or(pattern_oid(&freshet_expr::Pattern::AnyElement), Type::oid)
            }),
            returns: routine.returns.as_ref().map_or(without_result.oid(), |it| it.oid(catalog)),
            returns_set: routine.returns_set,
            traits: routine.traits.clone(),
            own: Some(routine),
        }]
    }

    fn support_oid(
        &self,
        (name, id): &(String, Option<ObjectId>),
        aggregate: &UserAggregate,
    ) -> u32 {
        let (all, state) = (routines_named(name), aggregate.state.oid(&self.catalog));
        let builtin = all.iter().find(|it| it.arguments.first() == Some(&state)).or(all.first());
        id.map(|it| it.0 as u32).or(builtin.map(|it| it.oid)).unwrap_or(0)
    }
}
