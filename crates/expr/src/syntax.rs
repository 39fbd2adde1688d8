//! Expressions that SQL spells with syntax of their own. The caller has cast all operands.

use freshet_repr::{Column, Datum, Result, Type};

use crate::{Function, Scalar};

pub(crate) fn call(name: &str, types: Vec<Type>, returns: Type, arguments: Vec<Scalar>) -> Scalar {
    Scalar::Call(Function::builtin(name, types, returns, Vec::new()), arguments)
}

fn int4(value: i32) -> Scalar {
    Scalar::literal(Datum::Int(value.into()), Type::Int4)
}

/// `ARRAY[…]` of items of type `item`. Items that are arrays give it a further dimension.
pub fn array(items: Vec<Scalar>, item: &Type) -> Scalar {
    let name = if item.element().is_some() { "array_of_arrays" } else { "array" };
    call(name, vec![item.clone()], Type::array_of(item.clone()), items)
}

/// `ARRAY[…]::oidvector`, or `int2vector`, which is `ty`.
pub fn vector(array: Scalar, ty: &Type) -> Scalar {
    call("::vector", vec![Type::array_of(ty.clone())], ty.clone(), vec![array])
}

/// `ROW(…)`, whose type is the record `ty`.
pub fn row(fields: Vec<Scalar>, ty: &Type) -> Scalar {
    call("row", Vec::new(), ty.clone(), fields)
}

/// `tableoid` of a partitioned table: its OID, and then the number and the value of each column.
pub fn leaf_of(arguments: Vec<Scalar>) -> Scalar {
    call("leaf_of", Vec::new(), Type::Oid, arguments)
}

/// `xmin` of a row with these columns.
pub fn row_version(columns: Vec<Scalar>) -> Scalar {
    call("row_version", Vec::new(), Type::Xid, columns)
}

/// `ctid` of a row that is stored under this key.
pub fn row_address(key: Vec<Scalar>) -> Scalar {
    call("row_address", Vec::new(), Type::Tid, key)
}

/// The field at `index`, from 0, of a record with these `fields`.
pub fn field(record: Scalar, fields: &[Column], index: usize) -> Scalar {
    call("field", Vec::new(), fields[index].ty.clone(), vec![record, int4(index as i32)])
}

/// `array[i][j]…`, with `int4` subscripts.
pub fn subscript(array: Scalar, element: &Type, subscripts: Vec<Scalar>) -> Scalar {
    call("subscript", Vec::new(), element.clone(), [array].into_iter().chain(subscripts).collect())
}

/// The record, of type `ty`, with another value at `index`.
pub fn with_field(record: Scalar, ty: &Type, index: usize, value: Scalar) -> Scalar {
    call("with_field", Vec::new(), ty.clone(), vec![record, int4(index as i32), value])
}

/// The array, of type `ty`, with another value at these subscripts.
pub fn with_element(array: Scalar, ty: &Type, subscripts: Vec<Scalar>, value: Scalar) -> Scalar {
    call(
        "with_element",
        Vec::new(),
        ty.clone(),
        [array, value].into_iter().chain(subscripts).collect(),
    )
}

/// The array, of type `ty`, with the elements of `values` within the bounds of a [`slice`].
pub fn with_slice(array: Scalar, ty: &Type, bounds: Bounds, values: Scalar) -> Scalar {
    call(
        "with_slice",
        Vec::new(),
        ty.clone(),
        [array, values].into_iter().chain(flatten(bounds)).collect(),
    )
}

/// The text form of the value, which a cast to `text` does not always give.
pub fn output(value: Scalar, ty: &Type) -> Scalar {
    call("::output", vec![ty.clone()], Type::Text, vec![value])
}

/// `guard` is over `Column(0)`. It gives that back, or fails.
pub fn checked(value: Scalar, guard: Scalar, ty: &Type) -> Scalar {
    Scalar::Call(Function::builtin("checked", Vec::new(), ty.clone(), vec![guard]), vec![value])
}

/// The guard of an array from that of its elements, or of a record from those of its fields.
pub fn guard_of_parts(guards: Vec<Scalar>, ty: &Type) -> Scalar {
    let name = if ty.is_record() { "::record" } else { "::array" };
    Scalar::Call(
        Function::builtin(name, vec![ty.clone()], ty.clone(), guards),
        vec![Scalar::Column(0)],
    )
}

/// For each dimension. `None` is an omitted one.
pub type Bounds = Vec<(Option<Scalar>, Option<Scalar>)>;

fn flatten(bounds: Bounds) -> impl Iterator<Item = Scalar> {
    bounds.into_iter().flat_map(|(lower, upper)| {
        [lower.unwrap_or_else(|| int4(i32::MIN)), upper.unwrap_or_else(|| int4(i32::MAX))]
    })
}

/// `name[i]`: its byte at an `int4` index, from 0.
pub fn name_subscript(name: Scalar, index: Scalar) -> Scalar {
    call("name_subscript", vec![Type::Name, Type::Int4], Type::Char, vec![name, index])
}

/// `array[a:b][c:d]…`, with `int4` bounds.
pub fn slice(array: Scalar, element: &Type, bounds: Bounds) -> Scalar {
    let arguments = [array].into_iter().chain(flatten(bounds)).collect();
    call("slice", Vec::new(), Type::array_of(element.clone()), arguments)
}

fn with_test(name: &str, test: Scalar, returns: Type, arguments: [Scalar; 2]) -> Scalar {
    Scalar::Call(Function::builtin(name, Vec::new(), returns, vec![test]), arguments.into())
}

/// `value op ANY (array)`. `test` is the operator and its casts, over `Column(0)` for the value
/// and `Column(1)` for an element; it reads nothing else.
pub fn any(value: Scalar, test: Scalar, array: Scalar) -> Scalar {
    with_test("any", test, Type::Bool, [value, array])
}

/// Whether it is `= ANY`, with no cast on either side.
pub fn is_equals_any(function: &crate::Function) -> bool {
    let [value, element] = [0, 1].map(Scalar::Column);
    let test = value.clone().compare(crate::Comparison::Eq, element.clone());
    matches!(any(value, test, element), Scalar::Call(expected, _) if expected == *function)
}

/// `value op ALL (array)`, as [`any`].
pub fn all(value: Scalar, test: Scalar, array: Scalar) -> Scalar {
    with_test("all", test, Type::Bool, [value, array])
}

/// `NULLIF(value, other)`, where `value` has type `ty`. `equal` is `Column(0) = Column(1)`.
pub fn nullif(value: Scalar, other: Scalar, equal: Scalar, ty: &Type) -> Scalar {
    with_test("nullif", equal, ty.clone(), [value, other])
}

/// `try_cast(value AS to)`, where `cast` is that cast of `Column(0)`.
pub fn try_cast(value: Scalar, from: &Type, cast: Scalar, to: &Type) -> Scalar {
    Scalar::Call(
        Function::builtin("try_cast", vec![from.clone()], to.clone(), vec![cast]),
        vec![value],
    )
}

/// `pg_input_is_valid(text, 'ty')`.
pub fn is_valid_input(text: Scalar, ty: &Type, typmod: i32) -> Scalar {
    let mut input = call("::input", vec![Type::Text], ty.clone(), vec![Scalar::Column(0)]);
    if typmod >= 0 {
        input = call(
            "typmod",
            Vec::new(),
            ty.clone(),
            vec![input, int4(typmod), Scalar::boolean(false)],
        );
    }
    Scalar::Call(
        Function::builtin("is_valid_input", vec![Type::Text], Type::Bool, vec![input]),
        vec![text],
    )
}

pub fn greatest(values: Vec<Scalar>, ty: &Type) -> Scalar {
    call("greatest", Vec::new(), ty.clone(), values)
}

pub fn least(values: Vec<Scalar>, ty: &Type) -> Scalar {
    call("least", Vec::new(), ty.clone(), values)
}

/// `value IS [NOT] NULL`, which for a record asks about every field.
pub fn is_null(value: Scalar, ty: &Type, negated: bool) -> Scalar {
    match (ty.is_record(), negated) {
        (true, false) => call("all_fields_null", vec![ty.clone()], Type::Bool, vec![value]),
        (true, true) => call("no_field_null", vec![ty.clone()], Type::Bool, vec![value]),
        (false, false) => value.is_null(),
        (false, true) => !value.is_null(),
    }
}

/// `value`, or error 21000 if `count` exceeds 1.
pub fn at_most_one_row(count: Scalar, value: Scalar) -> Scalar {
    call("at_most_one_row", Vec::new(), Type::Unknown, vec![count, value])
}

/// Checks that values of `ty` can be compared, as grouping, `DISTINCT` and set operations need, or
/// `ordered`, as sorting needs.
pub fn check_comparable(ty: &Type, ordered: bool) -> Result<()> {
    if incomparable_part(ty).is_none() {
        return Ok(());
    }
    let kind = if ordered { "an ordering" } else { "an equality" };
    freshet_repr::bail!(UNDEFINED_FUNCTION, "could not identify {kind} operator for type {ty}")
}

pub(crate) fn incomparable_part(ty: &Type) -> Option<&Type> {
    match ty {
        Type::Json | Type::JsonPath | Type::Lquery | Type::Void => Some(ty),
        Type::Array(element) => incomparable_part(element),
        _ => ty.fields().iter().find_map(|field| incomparable_part(&field.ty)),
    }
}
