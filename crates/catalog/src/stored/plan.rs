//! Stored plans and expressions. The types of the same names in memory say what the fields mean.

use freshet_repr::Datum;
use std::borrow::Borrow;

use freshet_expr::Description;
use freshet_plan::logical::LocalId;
use freshet_repr::{CollectionId, Error, ObjectId, Result, Row};
use serde::{Deserialize, Serialize};

use super::form::{Form, forms};
use super::types::{Type, UserTypes};

mod live {
    pub use freshet_expr::*;
    pub use freshet_plan::logical::{RecursionLimit, Slice, TableCall};
    pub use freshet_plan::physical::*;
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Literal {
    value: Row,
    #[serde(rename = "type")]
    ty: Type,
}

impl Form<live::Literal> for Literal {
    fn of(live::Literal { value, ty }: &live::Literal) -> Literal {
        Literal { value: value.clone(), ty: Form::of(ty) }
    }

    fn load(self, types: &mut UserTypes<'_>) -> Result<live::Literal> {
        let (ty, value) = (self.ty.load(types)?, self.value);
        Ok(match (&mut types.renumbering, &ty, value.iter().next()) {
            (
                Some(renumbering),
                freshet_repr::Type::Oid | freshet_repr::Type::Reg(_),
                Some(Datum::Int(oid)),
            ) => live::Literal::new(Datum::Int(renumbering.oid(oid as u32).into()), ty),
            _ => live::Literal { value, ty },
        })
    }
}

/// An object of a package.
#[derive(Serialize, Deserialize)]
pub struct Entry(String);

impl Form<String> for Entry {
    fn of(entry: &String) -> Entry {
        Entry(entry.clone())
    }

    fn load(self, types: &mut UserTypes<'_>) -> Result<String> {
        match types.renumbering {
            Some(_) => super::package_entry(
                &super::parse::<super::object::Object>(self.0.as_bytes())?.load(types)?,
            ),
            None => Ok(self.0),
        }
    }
}

/// The parts of a [`Description`], for a function of any kind.
#[derive(Serialize, Deserialize)]
pub struct Function(
    String,
    Vec<Type>,
    Vec<Scalar>,
    Vec<Scalar>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Box<UserRoutine>>,
);

impl<Live: Borrow<live::Function> + From<live::Function>> Form<Live> for Function {
    fn of(live: &Live) -> Function {
        let Description { signature, types, lambdas, placement, user } =
            live.borrow().clone().into();
        Function(
            signature,
            Form::of(&types),
            Form::of(&lambdas),
            Form::of(&placement),
            Form::of(&user.map(Box::new)),
        )
    }

    fn load(self, known: &mut UserTypes<'_>) -> Result<Live> {
        let Function(signature, types, lambdas, placement, user) = self;
        let user = user.map(|it| UserRoutine::load(*it, known)).transpose()?;
        let (types, lambdas, placement) =
            (types.load(known)?, lambdas.load(known)?, placement.load(known)?);
        let function =
            live::Function::try_from(Description { signature, types, lambdas, placement, user });
        function.map(Live::from).map_err(super::unreadable)
    }
}

forms! {
    struct PinnedPlan {
        root: Plan, time_zone: String, relies_on: Vec<Reliance>, parts: Vec<usize>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] on_read: Vec<(usize, Scalar)>
    }
    struct Reliance {
        collection: CollectionId, columns: Vec<usize>, not_null: Vec<usize>, keys: Vec<Vec<usize>>
    }
    enum Plan {
        Constant(rows: Vec<(Row, i64)>), Fail(error: Error), Get(id: CollectionId), Local(id: LocalId),
        View { collection: CollectionId, definition: Box<Plan> },
        Let { id: LocalId, value: Box<Plan>, body: Box<Plan> },
        LetRec { bindings: Vec<(LocalId, Plan)>, limit: Option<RecursionLimit>, body: Box<Plan> },
        Mfp { input: Box<Plan>, mfp: Mfp },
        Temporal { input: Box<Plan>, bounds: Vec<TimeBound> },
        Clocked { input: Box<Plan>, mfp: Mfp },
        FlatMap { input: Box<Plan>, calls: Vec<TableCall>, ordinality: bool },
        Join { left: Box<Plan>, right: Box<Plan>, keys: Vec<JoinKey>, then: Mfp },
        RangeJoin {
            left: Box<Plan>, right: Box<Plan>, keys: Vec<JoinKey>, bounds: Vec<JoinBound>, then: Mfp
        },
        Lookup { left: Box<Plan>, right: Box<Plan>, keys: Vec<JoinKey>, then: Mfp, sees_before: bool },
        Reduce { input: Box<Plan>, key: Vec<Scalar>, aggregates: Vec<Aggregate>, by: Maintenance },
        TopK { input: Box<Plan>, group: Vec<usize>, order_by: Vec<ColumnOrder>, slice: Slice },
        Window { input: Box<Plan>, window: Window },
        Distinct(input: Box<Plan>), Union(inputs: Vec<Plan>), Negate(input: Box<Plan>),
        Except { left: Box<Plan>, right: Box<Plan> }, Intersect { left: Box<Plan>, right: Box<Plan> }
    }
    enum RecursionLimit { ReturnAt(rounds: u64), ErrorAt(rounds: u64) }
    struct Mfp {
        input_arity: usize, maps: Vec<Scalar>, filters: Vec<(usize, Scalar)>, projection: Vec<usize>
    }
    struct TimeBound { offset: i64, comparison: Comparison, value: Scalar, is_guard: bool }
    struct TableCall { function: Function, arguments: Vec<Scalar> }
    struct JoinBound { left: Scalar, comparison: Comparison, right: Scalar, passes_null: bool }
    struct JoinKey { left: Scalar, right: Scalar, nulls_match: bool }
    struct Aggregate {
        function: Function, inputs: Vec<Scalar>, order_by: Vec<ColumnOrder>, distinct: bool,
        filter: Option<Scalar>
    }
    enum Maintenance { Accumulate, Select, Collect }
    struct ColumnOrder { column: usize, descending: bool, nulls_first: bool }
    struct Slice { offset: Option<Scalar>, limit: Option<Scalar>, with_ties: bool }
    struct Window { partition_by: Vec<usize>, order_by: Vec<ColumnOrder>, calls: Vec<(WindowCall, Frame)> }
    enum WindowCall { Function(function: Function, arguments: Vec<Scalar>), Aggregate(it: Aggregate) }
    struct Frame { units: FrameUnits, start: FrameBound, end: FrameBound, exclusion: FrameExclusion }
    enum FrameUnits { Rows, Range, Groups }
    enum FrameBound {
        UnboundedPreceding, Preceding(it: Scalar), CurrentRow, Following(it: Scalar), UnboundedFollowing
    }
    enum FrameExclusion { NoOthers, CurrentRow, Group, Ties }

    enum Scalar {
        Column(index: usize), Outer { level: usize, column: usize }, Parameter(index: usize),
        Literal(it: Literal), Error(error: Error), Call(function: Function, arguments: Vec<Scalar>),
        Compare(comparison: Comparison, left: Box<Scalar>, right: Box<Scalar>),
        IsNull(it: Box<Scalar>), Not(it: Box<Scalar>), And(terms: Vec<Scalar>), Or(terms: Vec<Scalar>),
        Case { branches: Vec<(Scalar, Scalar)>, otherwise: Box<Scalar> }, Coalesce(terms: Vec<Scalar>),
        InSet(needle: Box<Scalar>, ty: Type, values: Vec<Row>), Guard(it: Box<Scalar>)
    }
    struct UserRoutine { id: ObjectId, name: String, package: Option<Package> }
    struct Package { entries: Vec<Entry>, objects: Vec<ObjectId> }
    enum Volatility { Immutable, Pinnable, Stable, Volatile }
    enum Comparison { Eq, NotEq, Lt, LtEq, Gt, GtEq, NotDistinct }
}
