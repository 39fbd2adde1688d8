//! What makes two shapes equal.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use freshet_bind::{BoundShape, key_of};
use freshet_catalog::Catalog;
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Column, Error, Result, Type, bail, numeric_modifier};
use serde::Serialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct Definition {
    pub collection: CollectionId,
    /// The schema and the name.
    pub relation: [String; 2],
    /// With any hidden row id.
    pub columns: Vec<Column>,
    pub filter: Scalar,
    /// What gives its rows, if not `filter`. Such a shape has a dataflow, and ends with the process.
    #[serde(skip)]
    pub query: Option<Query>,
    pub selected: Vec<usize>,
    /// Without one, rows are told apart by all their values and a number for each copy.
    pub key: Option<Vec<usize>>,
    /// Whether messages have a digest in place of the key, since they must not show its columns.
    pub hides_key: bool,
    pub is_full: bool,
    /// The header that describes the selected columns.
    pub schema: Arc<str>,
}

#[derive(PartialEq, Eq)]
pub struct Query(pub Relation);

impl Hash for Query {
    fn hash<H: Hasher>(&self, state: &mut H) {
        format!("{:?}", self.0).hash(state);
    }
}

impl Definition {
    /// Another run of the server gets the same for a shape with the same messages.
    pub fn digest(&self) -> Result<String> {
        Ok(hex::encode(Sha256::digest(serde_json::to_vec(self).map_err(Error::internal)?)))
    }

    pub fn rows(&self) -> Relation {
        let whole = || Relation::Get { collection: self.collection, arity: self.columns.len() };
        self.query.as_ref().map_or_else(|| whole().filter([self.filter.clone()]), |it| it.0.clone())
    }

    pub fn new(bound: BoundShape, is_full: bool, catalog: &Catalog) -> Result<Definition> {
        let BoundShape { object, filter, query, selected } = bound;
        let (Some((collection, _)), Some(schema)) =
            (object.item.relation(), catalog.schema_of(&object))
        else {
            return Err(Error::internal("a shape is of no relation"));
        };
        let (columns, primary) = (object.item.stored_columns(), catalog.primary_key(&object));
        if let Some(missing) = primary.iter().flatten().find(|it| !selected.contains(it)) {
            let name = &columns[*missing].name;
            bail!(INVALID_PARAMETER_VALUE, "columns must include \"{name}\" of the primary key");
        }
        let key = key_of(&object, catalog)?;
        let shown_key = key.as_ref().filter(|key| key.iter().all(|it| selected.contains(it)));
        let hides_key = shown_key.is_none() && object.item.view().is_some();
        let describe = |index: &usize| {
            let place = shown_key.and_then(|key| key.iter().position(|part| part == index));
            (columns[*index].name.clone(), describe(&columns[*index], place))
        };
        let header = Value::Object(selected.iter().map(describe).collect());
        Ok(Definition {
            collection,
            relation: [schema.name.clone(), object.name.clone()],
            columns,
            filter,
            query: query.map(Query),
            selected,
            key,
            hides_key,
            is_full,
            schema: in_ascii(&header.to_string()).into(),
        })
    }
}

fn describe(column: &Column, place_in_key: Option<usize>) -> Value {
    let element = if let Type::Array(element) = &column.ty { Some(&**element) } else { None };
    let ty = element.unwrap_or(&column.ty);
    let mut fields = Map::from_iter([("type".to_owned(), json!(ty.catalog_name()))]);
    let mut add = |name: &str, value: Value| drop(fields.insert(name.to_owned(), value));
    element.inspect(|_| add("dims", json!(1)));
    place_in_key.inspect(|place| add("pk_index", json!(place)));
    if !column.nullable {
        add("not_null", json!(true));
    }
    match (ty, column.typmod) {
        (_, ..0) => {}
        (Type::Varchar, typmod) => add("max_length", json!(typmod - 4)),
        (Type::Bpchar, typmod) => add("length", json!(typmod - 4)),
        (Type::Time | Type::Timestamp | Type::TimestampTz, digits) => {
            add("precision", json!(digits))
        }
        (Type::Numeric, typmod) => {
            let (precision, scale) = numeric_modifier(typmod);
            add("precision", json!(precision));
            add("scale", json!(scale));
        }
        _ => {}
    }
    Value::Object(fields)
}

/// The same JSON, fit for a header.
fn in_ascii(json: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(spell).collect()
}
