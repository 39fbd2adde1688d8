//! The functions, procedures and aggregates that users define.

use std::sync::Arc;

use freshet_expr::{Pattern, Volatility};
use freshet_repr::{Column, ObjectId, Type, USER_ARRAY_OID_BIT};

use crate::{Catalog, Item, Name, Namespace, Object, ObjectKind};

#[derive(Clone, Debug)]
pub struct Routine {
    pub parameters: Vec<RoutineParameter>,
    /// `None` for a procedure. With several output parameters it is `record`.
    pub returns: Option<RoutineType>,
    pub returns_set: bool,
    pub body: RoutineBody,
    pub traits: RoutineTraits,
    /// That of the session that created it. Its names have this meaning where no session calls it.
    pub search_path: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct RoutineParameter {
    /// Empty if it has none.
    pub name: String,
    pub mode: Mode,
    pub ty: RoutineType,
    /// The text of an expression.
    pub default: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    In,
    Out,
    InOut,
    Variadic,
    /// A column of `RETURNS TABLE`.
    Table,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RoutineType {
    /// Only its type and its domain count.
    Value(Column),
    /// `trigger`, or a polymorphic type.
    Pseudo(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum RoutineBody {
    Sql(String),
    /// From `RETURN` or `BEGIN ATOMIC` on.
    StandardSql(String),
    Plpgsql(String),
    Aggregate(Box<UserAggregate>),
}

/// Each function is a user's, by its id, or else the built-in one of that name.
#[derive(Clone, Debug, PartialEq)]
pub struct UserAggregate {
    pub step: (String, Option<ObjectId>),
    pub finish: Option<(String, Option<ObjectId>)>,
    pub state: RoutineType,
    pub initial: Option<String>,
}

#[derive(Clone, Debug)]
pub struct RoutineTraits {
    pub volatility: Volatility,
    pub is_strict: bool,
    pub is_security_definer: bool,
    /// This and the next three are only remembered.
    pub is_leakproof: bool,
    pub parallel: String,
    pub cost: Option<f64>,
    pub rows: Option<f64>,
    pub settings: Vec<(String, String)>,
}

impl Default for RoutineTraits {
    fn default() -> RoutineTraits {
        let (is_strict, is_security_definer, is_leakproof, cost, rows, settings) =
            Default::default();
        let (volatility, parallel) = (Volatility::Volatile, "unsafe".to_owned());
        RoutineTraits {
            volatility,
            is_strict,
            is_security_definer,
            is_leakproof,
            parallel,
            cost,
            rows,
            settings,
        }
    }
}

impl Mode {
    pub fn is_input(self) -> bool {
        matches!(self, Mode::In | Mode::InOut | Mode::Variadic)
    }

    pub fn is_output(self) -> bool {
        matches!(self, Mode::Out | Mode::InOut | Mode::Table)
    }
}

/// Each with its OID.
const POLYMORPHIC: [(Pattern, u32); 8] = [
    (Pattern::AnyRange, 3831),
    (Pattern::AnyMultirange, 4537),
    (Pattern::AnyArray, 2277),
    (Pattern::AnyElement, 2283),
    (Pattern::AnyNonArray, 2776),
    (Pattern::AnyEnum, 3500),
    (Pattern::AnyCompatible, 5077),
    (Pattern::AnyCompatibleArray, 5078),
];
const TRIGGER_OID: u32 = 2279;

impl RoutineType {
    pub fn of(ty: Type) -> RoutineType {
        RoutineType::Value(Column::new("", ty))
    }

    pub fn pseudo(name: &str) -> Option<RoutineType> {
        let ty = RoutineType::Pseudo(name.to_owned());
        (ty.is_trigger() || ty.polymorphic().is_some()).then_some(ty)
    }

    fn polymorphic(&self) -> Option<(Pattern, u32)> {
        let RoutineType::Pseudo(name) = self else { return None };
        POLYMORPHIC.into_iter().find(|(pattern, _)| pattern.to_string() == *name)
    }

    pub fn is_polymorphic(&self) -> bool {
        matches!(self, RoutineType::Pseudo(_)) && !self.is_trigger()
    }

    pub fn is_trigger(&self) -> bool {
        matches!(self, RoutineType::Pseudo(name) if name == "trigger")
    }

    pub fn value(&self) -> Option<&Column> {
        if let RoutineType::Value(column) = self { Some(column) } else { None }
    }

    pub fn is(&self, ty: &Type) -> bool {
        self.value().is_some_and(|it| it.ty == *ty)
    }

    /// A relation's rows have the columns that they have in `catalog`.
    pub fn pattern(&self, catalog: &Catalog) -> Pattern {
        match self {
            RoutineType::Value(column) if column.ty.is_any_record() => Pattern::Record,
            RoutineType::Value(column) => Pattern::Exact(catalog.present_type(&column.ty)),
            RoutineType::Pseudo(_) => {
                self.polymorphic().map_or(Pattern::Exact(Type::Void), |it| it.0)
            }
        }
    }

    pub fn oid(&self, catalog: &Catalog) -> u32 {
        self.value().map_or_else(|| self.key(), |column| catalog.type_oid(column))
    }

    /// What tells overloads apart.
    fn key(&self) -> u32 {
        match self {
            RoutineType::Value(Column { domain: Some(id), ty, .. }) => {
                id.0 as u32 | if ty.element().is_some() { USER_ARRAY_OID_BIT } else { 0 }
            }
            RoutineType::Value(column) => column.ty.oid(),
            RoutineType::Pseudo(_) => self.polymorphic().map_or(TRIGGER_OID, |it| it.1),
        }
    }

    pub fn is_same(&self, other: &RoutineType) -> bool {
        self.key() == other.key()
    }
}

impl Routine {
    pub fn object_kind(&self) -> ObjectKind {
        match (&self.body, &self.returns) {
            (RoutineBody::Aggregate(_), _) => ObjectKind::Aggregate,
            (_, None) => ObjectKind::Procedure,
            (_, Some(_)) => ObjectKind::Function,
        }
    }

    pub fn inputs(&self) -> impl Iterator<Item = &RoutineParameter> {
        self.parameters.iter().filter(|it| it.mode.is_input())
    }

    pub fn outputs(&self) -> impl Iterator<Item = &RoutineParameter> {
        self.parameters.iter().filter(|it| it.mode.is_output())
    }

    /// Those that a call gives. That of a procedure gives its outputs too.
    pub fn arguments(&self) -> impl Iterator<Item = &RoutineParameter> {
        self.parameters.iter().filter(|it| it.mode.is_input() || self.returns.is_none())
    }

    /// Its name among the overloads in its schema. No name has a NUL.
    pub fn unique_name(&self, name: &str) -> String {
        self.inputs().fold(format!("{name}\0"), |all, it| format!("{all}{},", it.ty.key()))
    }

    pub fn language(&self) -> &'static str {
        match self.body {
            RoutineBody::Sql(_) | RoutineBody::StandardSql(_) => "sql",
            RoutineBody::Plpgsql(_) => "plpgsql",
            RoutineBody::Aggregate(_) => "internal",
        }
    }

    /// Empty for an aggregate.
    pub fn text(&self) -> &str {
        match &self.body {
            RoutineBody::Sql(text)
            | RoutineBody::StandardSql(text)
            | RoutineBody::Plpgsql(text) => text,
            RoutineBody::Aggregate(_) => "",
        }
    }

    /// Whether it runs with other settings, or as another role, than its caller.
    pub fn has_own_settings(&self) -> bool {
        self.traits.is_security_definer || !self.traits.settings.is_empty()
    }
}

impl Item {
    pub fn routine(&self) -> Option<&Routine> {
        if let Item::Routine(routine) = self { Some(routine) } else { None }
    }
}

impl Catalog {
    /// The overloads of a name in one schema.
    pub fn routines_named(
        &self,
        schema: ObjectId,
        name: &str,
    ) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let name = |end| Name(Namespace::Routine(schema), format!("{name}{end}"));
        self.named_between(name('\0'), name('\u{1}'))
    }

    /// Whether the definition of `object` names a routine.
    pub fn uses_routines(&self, object: &Object) -> bool {
        self.has_routines()
            && object
                .depends_on
                .iter()
                .any(|id| self.get(*id).is_some_and(|it| it.item.routine().is_some()))
    }
}
