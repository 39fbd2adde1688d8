//! A system relation is declared once: each column with its type, beside its value.

use freshet_catalog::Object;
use freshet_repr::{Arena, Array, Column, Datum, Interval, ObjectId, Result, Row, Type, codec};

use crate::SessionCatalog;

#[derive(Clone)]
pub struct Declaration {
    /// The OID of the relation and the id of its collection. Stored views refer to it.
    pub id: u32,
    pub schema: ObjectId,
    pub name: &'static str,
    /// Whether it is shown as a view.
    pub is_view: bool,
    pub columns: Vec<Column>,
    pub about: About,
    /// The columns that give the OID or the name of the object that a row comes from, or of one of
    /// its indexes or constraints. A read by one of them looks at no other object.
    pub keys: Vec<usize>,
    /// Appends the rows that come from one object.
    pub rows: fn(&SessionCatalog, &Object, &mut Vec<Row>) -> Result<()>,
}

/// The objects that a relation's rows come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum About {
    /// None in particular: all rows come from the schema `pg_catalog`.
    Server,
    Databases,
    Roles,
    /// Databases and roles.
    Shared,
    Schemas,
    /// The session's database and its schemas.
    Homes,
    /// As `Objects`, and all databases and clusters.
    Grantable,
    /// Users' types, relations for the types of their rows, and the schema `pg_catalog` for the
    /// built-in ones.
    Types,
    /// Users' routines, and the schema `pg_catalog` for the built-in ones.
    Routines,
    /// The schemas of the session's database and all that is in them.
    Objects,
}

/// `ty` is the name in `pg_type`.
pub fn column(name: &str, ty: &str) -> Column {
    Column::new(name, Type::from_catalog_name(ty).expect("a system column has a built-in type"))
}

/// Adds relations of one schema to `list`. Their expressions see `session` and `object`.
///
/// ```text
/// relations! { list, PG_CATALOG, session, object;
///     table 2604 pg_attrdef of Objects [adrelid] for (number, default) in (defaults(object)) {
///         adrelid: oid = object.id,
///         adnum: int2 = number,
///     }
/// }
/// ```
macro_rules! relations {
    ($list:ident, $schema:expr, $session:ident, $object:ident; $(
        $kind:ident $id:literal $name:ident of $about:ident $([$($key:ident),+])?
            for $item:pat in ($items:expr) { $($column:ident: $ty:ident = $value:expr,)+ }
    )+) => {$({
        use $crate::declaration::{About, Declaration, Value, column};
        let columns = vec![$(column(stringify!($column), stringify!($ty))),+];
        let keys: &[&str] = &[$($(stringify!($key)),+)?];
        $list.push(Declaration {
            id: $id,
            schema: $schema,
            name: stringify!($name),
            is_view: stringify!($kind) == "view",
            about: About::$about,
            keys: (0..columns.len()).filter(|at| keys.contains(&&*columns[*at].name)).collect(),
            columns,
            rows: |$session, $object, rows| {
                let _ = ($session, $object);
                for $item in IntoIterator::into_iter($items) {
                    let mut row = freshet_repr::Row::default();
                    $(Value::push(&$value, &mut row);)+
                    rows.push(row);
                }
                Ok(())
            },
        });
    })+};
}

pub(crate) use relations;

/// What can be the value of a column.
pub trait Value {
    fn push(&self, row: &mut Row);
}

pub const NULL: Option<bool> = None;

/// An `int2vector` or `oidvector`.
pub struct Vector<T>(pub Vec<T>);

macro_rules! values {
    ($($($ty:ty),+ => |$value:ident| $datum:expr;)+) => {$($(
        impl Value for $ty {
            fn push(&self, row: &mut Row) {
                let $value = self;
                row.push($datum);
            }
        }
    )+)+};
}

values! {
    bool => |value| Datum::Bool(*value);
    i16, i32, u32 => |value| Datum::Int(i64::from(*value));
    i64 => |value| Datum::Int(*value);
    u64, usize => |value| Datum::Int(*value as i64);
    ObjectId => |id| Datum::Int(id.0 as i64);
    f32 => |value| Datum::Float(f64::from(*value));
    f64 => |value| Datum::Float(*value);
    str, String => |text| Datum::Text(text);
    Interval => |interval| Datum::Interval(*interval);
}

impl<T: Value + ?Sized> Value for &T {
    fn push(&self, row: &mut Row) {
        T::push(self, row);
    }
}

impl Value for Datum<'_> {
    fn push(&self, row: &mut Row) {
        row.push(*self);
    }
}

impl<T: Value> Value for Option<T> {
    fn push(&self, row: &mut Row) {
        match self {
            Some(value) => value.push(row),
            None => row.push(Datum::Null),
        }
    }
}

fn packed<T: Value>(values: &[T]) -> Row {
    let mut row = Row::default();
    values.iter().for_each(|value| value.push(&mut row));
    row
}

impl<T: Value> Value for [T] {
    fn push(&self, row: &mut Row) {
        row.push(Datum::Array(Array::list(&Arena::new(), packed(self).iter())));
    }
}

impl<T: Value> Value for Vec<T> {
    fn push(&self, row: &mut Row) {
        Value::push(&self[..], row);
    }
}

impl<T: Value> Value for Vector<T> {
    fn push(&self, row: &mut Row) {
        let (elements, arena) = (packed(&self.0), Arena::new());
        let vector = codec::vector(&Vec::from_iter(elements.iter()), &arena);
        row.push(vector.map_or(Datum::Null, Datum::Array));
    }
}

/// PostgreSQL has NULL in place of an empty list.
pub fn unless_empty<T>(values: &[T]) -> Option<&[T]> {
    Some(values).filter(|values| !values.is_empty())
}
