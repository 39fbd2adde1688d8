//! Avro records as rows. Each is resolved to the schema that its table was created with.

mod binary;
mod resolve;
mod schema;

use freshet_catalog::source::SchemaText;
use freshet_repr::{Arena, Column, Error, Result, Type, error};

pub use self::binary::Input;
use self::resolve::Resolver;
pub use self::schema::Schema;
use self::schema::{Node, NodeId};
use super::value::Value;

pub fn invalid(cause: impl std::fmt::Display) -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "invalid Avro: {cause}")
}

pub struct AvroReader {
    schema: Schema,
    /// The root, or the `after` of a Debezium change.
    row: NodeId,
    knows_connect: bool,
}

impl AvroReader {
    pub fn new(text: &SchemaText, is_change: bool, knows_connect: bool) -> Result<AvroReader> {
        let mut schema = Schema::parse(text)?;
        let row = match is_change {
            false => Some(schema.root),
            true => schema.keep_only("after").filter(|after| schema.record(*after).is_some()),
        };
        let row = row.ok_or_else(|| {
            error!(
                INVALID_OBJECT_DEFINITION,
                "the schema has no record \"after\", as Debezium's has"
            )
        })?;
        Ok(AvroReader { schema, row, knows_connect })
    }

    /// What is not a record is one column, with this name.
    pub fn columns(&self, name: &str) -> Vec<Column> {
        let column = |name: &str, node| Column::new(name, self.type_of(node));
        match self.schema.record(self.row) {
            Some(record) => record.fields.iter().map(|it| column(&it.name, it.node)).collect(),
            None => vec![column(name, self.row)],
        }
    }

    fn type_of(&self, node: NodeId) -> Type {
        match &self.schema[self.schema.plain(node)] {
            Node::Scalar(scalar) => {
                scalar.logical.as_ref().map_or(scalar.primitive.ty(), |it| it.ty())
            }
            Node::Enum { .. } => Type::Text,
            Node::Record(record) if record.is_decimal() => Type::Numeric,
            Node::Null | Node::Array(_) | Node::Map(_) | Node::Union(_) | Node::Record(_) => {
                Type::Jsonb
            }
        }
    }

    /// The values of the columns. A deletion has none.
    pub fn read<'a>(
        &'a self,
        writer: &'a Schema,
        body: &'a [u8],
        arena: &'a Arena,
    ) -> Result<Option<Vec<Value<'a>>>> {
        let mut value = Resolver::read((writer, &self.schema), self.knows_connect, body, arena)?;
        if let (Value::Object(change), true) = (&mut value, self.row != self.schema.root) {
            value = change.pop().map_or(Value::Null, |(_, after)| after);
        }
        Ok(match (value, self.schema.record(self.row)) {
            (Value::Null, Some(_)) => None,
            (Value::Object(members), Some(_)) => Some(members.into_iter().map(|it| it.1).collect()),
            (value, _) => Some(vec![value]),
        })
    }
}

#[cfg(test)]
mod tests;
