//! Schema resolution: reading what was written under one schema as a value of another.
//!
//! Both schemas are walked together, so the writer's names and scales are at hand. For a writer's
//! `Paid {name: string, amount: decimal(10,2)}`, a reader's union takes its branch `Paid`, whose
//! `full_name` gets the name through an alias, and whose `decimal(10,4)` gets 12.34 as 12.34.

use freshet_repr::{Arena, Datum, Error, Result, Type, codec};
use serde_json::Value as Json;

use super::binary::Input;
use super::invalid;
use super::schema::{Node, NodeId, Primitive, Record, Scalar, Schema};
use crate::kafka::logical::Logical;
use crate::kafka::value::Value;

const MAX_DEPTH: usize = 500;
/// Some values take no bytes, so a short record could stand for any number of them.
const FREE_VALUES: usize = 1 << 20;
const VALUES_PER_BYTE: usize = 16;

pub struct Resolver<'a> {
    writer: &'a Schema,
    reader: &'a Schema,
    /// Whether the types that only Kafka Connect names come as such.
    knows_connect: bool,
    input: Input<'a>,
    arena: &'a Arena,
    values_left: usize,
}

fn mismatch(written: &Node, wanted: &Node) -> Error {
    let (written, wanted) = (written.describe(), wanted.describe());
    invalid(format_args!("{written} was written where the table's schema has {wanted}"))
}

/// Besides Avro's promotions, a `long` passes as an `int` while its value fits.
fn promotes(written: Primitive, wanted: Primitive) -> bool {
    use Primitive::{BigDecimal, Bytes, Double, Float, Int, Long, String};
    written == wanted
        || matches!(
            (written, wanted),
            (Int | Long, Int | Long | Float | Double)
                | (Float, Double)
                | (String | BigDecimal, Bytes)
                | (Bytes, String)
        )
}

/// How well a branch of the reader's suits what was written: 0 is best.
fn distance(written: &Node, wanted: &Node) -> Option<u8> {
    if let Some((written, wanted)) = written.name().zip(wanted.name())
        && !wanted.admits(written)
    {
        return None;
    }
    let by_name = u8::from(written.name().map(|it| &it.full) != wanted.name().map(|it| &it.full));
    match (written, wanted) {
        (Node::Scalar(written), Node::Scalar(wanted)) => {
            match (written.primitive, wanted.primitive) {
                (written, wanted) if written == wanted => Some(by_name),
                (Primitive::Long, Primitive::Int) => Some(3),
                (written, wanted) => promotes(written, wanted).then_some(2),
            }
        }
        _ => (std::mem::discriminant(written) == std::mem::discriminant(wanted)).then_some(by_name),
    }
}

impl<'a> Resolver<'a> {
    pub fn read(
        (writer, reader): (&'a Schema, &'a Schema),
        knows_connect: bool,
        bytes: &'a [u8],
        arena: &'a Arena,
    ) -> Result<Value<'a>> {
        let (input, values_left) = (Input(bytes), FREE_VALUES + VALUES_PER_BYTE * bytes.len());
        let mut resolver = Resolver { writer, reader, knows_connect, input, arena, values_left };
        let value = resolver.value(writer.root, reader.root, 0)?;
        resolver
            .input
            .0
            .is_empty()
            .then_some(value)
            .ok_or_else(|| invalid("bytes follow the record"))
    }

    fn count(&mut self, depth: usize) -> Result<()> {
        self.values_left = self.values_left.saturating_sub(1);
        match (self.values_left, depth) {
            (0, _) => Err(invalid("the record has too many values for its size")),
            (_, MAX_DEPTH..) => {
                Err(invalid(format_args!("values nest over {MAX_DEPTH} levels deep")))
            }
            _ => Ok(()),
        }
    }

    fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while let count @ 1.. = self.input.block()? {
            for _ in 0..count {
                items.push(item(self)?);
            }
        }
        Ok(items)
    }

    fn value(&mut self, written: NodeId, wanted: NodeId, depth: usize) -> Result<Value<'a>> {
        self.count(depth)?;
        let (writer, reader, depth) = (self.writer, self.reader, depth + 1);
        let written = match &writer[written] {
            Node::Union(branches) => &writer[*self.input.choice(branches)?],
            written => written,
        };
        let branches = match &reader[wanted] {
            Node::Union(branches) => &branches[..],
            _ => std::slice::from_ref(&wanted),
        };
        let suited = branches.iter().filter_map(|it| Some((distance(written, &reader[*it])?, *it)));
        let Some((_, branch)) = suited.min_by_key(|(distance, _)| *distance) else {
            return Err(mismatch(written, &reader[reader.plain(wanted)]));
        };
        match (written, &reader[branch]) {
            (Node::Null, Node::Null) => Ok(Value::Null),
            (Node::Scalar(from), wanted @ Node::Scalar(to)) => {
                let datum = self.input.primitive(from.primitive)?;
                self.scalar(datum, from, to)?.ok_or_else(|| mismatch(written, wanted))
            }
            (Node::Enum { symbols, .. }, Node::Enum { symbols: known, default, .. }) => {
                let symbol = self.input.choice(symbols)?;
                let known = known.iter().find(|it| *it == symbol).or(default.as_ref());
                let unknown = || invalid(format_args!("the table's schema has no symbol {symbol}"));
                Value::text(known.ok_or_else(unknown)?.as_bytes())
            }
            (Node::Array(from), Node::Array(to)) => {
                self.items(|this| this.value(*from, *to, depth)).map(Value::Array)
            }
            (Node::Map(from), Node::Map(to)) => self
                .items(|this| {
                    Ok((codec::utf8(this.input.bytes()?)?, this.value(*from, *to, depth)?))
                })
                .map(Value::Object),
            (Node::Record(from), Node::Record(to)) => self.record(from, to, depth),
            (written, wanted) => Err(mismatch(written, wanted)),
        }
    }

    /// `None` if the two stand for different things.
    fn scalar(&self, datum: Datum<'a>, from: &Scalar, to: &Scalar) -> Result<Option<Value<'a>>> {
        let promoted = match (datum, to.primitive) {
            (Datum::Int(number), Primitive::Int) if i32::try_from(number).is_err() => {
                return Err(invalid(format_args!("{number} is out of range for an int")));
            }
            (Datum::Int(number), Primitive::Float) => Datum::Float((number as f32).into()),
            (Datum::Int(number), Primitive::Double) => Datum::Float(number as f64),
            (Datum::Bytes(bytes), Primitive::String) => Datum::Text(codec::utf8(bytes)?),
            (Datum::Bytes(bytes), Primitive::BigDecimal) => {
                return Input(bytes).big_decimal(self.arena).map(Some);
            }
            _ => datum,
        };
        let bare = Value::Scalar(promoted, to.primitive.ty());
        let Some(wanted) = &to.logical else { return Ok(Some(bare)) };
        // The writer's has the unit and the scale.
        let written = from.logical.as_ref().unwrap_or(wanted);
        if to.is_connects && !self.knows_connect {
            return Ok((written == wanted).then_some(bare));
        }
        let is_alike = written.ty() == wanted.ty() && from.primitive != Primitive::BigDecimal;
        is_alike.then(|| written.read(promoted, self.arena)).transpose()
    }

    fn record(&mut self, from: &'a Record, to: &'a Record, depth: usize) -> Result<Value<'a>> {
        let mut values = Vec::from_iter(to.fields.iter().map(|_| None));
        for field in &from.fields {
            let is_unwritten = |at: &&usize| !from.places.contains_key(&to.fields[**at].name);
            let aliased = || to.aliased.get(&field.name).filter(is_unwritten);
            match to.places.get(&field.name).or_else(aliased) {
                Some(at) => {
                    values[*at] = Some(self.value(field.node, to.fields[*at].node, depth)?)
                }
                None => self.skip(field.node, depth)?,
            }
        }
        self.filled(to, values, depth)
    }

    /// With defaults for the fields that have no value.
    fn filled(
        &mut self,
        record: &'a Record,
        values: Vec<Option<Value<'a>>>,
        depth: usize,
    ) -> Result<Value<'a>> {
        let mut members = Vec::with_capacity(values.len());
        for (field, value) in record.fields.iter().zip(values) {
            let value = match (value, &field.default) {
                (None, Some(default)) => self.default(field.node, default, depth)?,
                (value, _) => value,
            };
            let missing =
                || invalid(format_args!("the field {} has no value and no default", field.name));
            members.push((&*field.name, value.ok_or_else(missing)?));
        }
        match members[..] {
            [
                ("scale", Value::Scalar(Datum::Int(scale), _)),
                ("value", Value::Scalar(unscaled, _)),
            ] if self.knows_connect && record.is_decimal() => {
                Logical::Decimal { scale }.read(unscaled, self.arena)
            }
            _ => Ok(Value::Object(members)),
        }
    }

    /// `None` if the JSON is not of that type.
    fn default(&mut self, node: NodeId, json: &'a Json, depth: usize) -> Result<Option<Value<'a>>> {
        self.count(depth)?;
        let (reader, depth) = (self.reader, depth + 1);
        Ok(match (&reader[node], json) {
            (Node::Null, Json::Null) => Some(Value::Null),
            (Node::Scalar(scalar), _) => match self.written_form(scalar.primitive, json) {
                Some(datum) => self.scalar(datum, scalar, scalar)?,
                None => None,
            },
            (Node::Enum { .. }, Json::String(symbol)) => Some(Value::text(symbol.as_bytes())?),
            (Node::Array(item), Json::Array(items)) => {
                let items = items.iter().map(|it| self.default(*item, it, depth));
                items.collect::<Result<Option<_>>>()?.map(Value::Array)
            }
            (Node::Map(member), Json::Object(members)) => {
                let members = members.iter().map(|(name, it)| {
                    Ok(Some(codec::utf8(name.as_bytes())?).zip(self.default(*member, it, depth)?))
                });
                members.collect::<Result<Option<_>>>()?.map(Value::Object)
            }
            (Node::Union(branches), _) => branches
                .iter()
                .find_map(|it| self.default(*it, json, depth).transpose())
                .transpose()?,
            (Node::Record(record), Json::Object(members)) => {
                let given = record.fields.iter().map(|field| {
                    members
                        .get(&field.name)
                        .map_or(Ok(None), |it| self.default(field.node, it, depth))
                });
                let given = given.collect::<Result<_>>()?;
                Some(self.filled(record, given, depth)?)
            }
            _ => None,
        })
    }

    /// A default as [`Input::primitive`] would give it.
    fn written_form(&self, primitive: Primitive, json: &'a Json) -> Option<Datum<'a>> {
        Some(match primitive {
            Primitive::Boolean => Datum::Bool(json.as_bool()?),
            Primitive::Int | Primitive::Long => Datum::Int(json.as_i64()?),
            Primitive::Float | Primitive::Double => {
                let number = json.as_f64().or_else(|| json.as_str()?.parse().ok())?;
                Datum::Float(if primitive.ty() == Type::Float4 {
                    (number as f32).into()
                } else {
                    number
                })
            }
            Primitive::String => Datum::Bytes(json.as_str()?.as_bytes()),
            Primitive::Bytes | Primitive::Fixed(_) | Primitive::BigDecimal => {
                let bytes = json.as_str()?.chars().map(|it| u8::try_from(it).ok());
                Datum::Bytes(self.arena.alloc_slice_copy(&bytes.collect::<Option<Vec<_>>>()?))
            }
        })
    }

    fn skip(&mut self, written: NodeId, depth: usize) -> Result<()> {
        self.count(depth)?;
        let (writer, depth) = (self.writer, depth + 1);
        match &writer[written] {
            Node::Null => Ok(()),
            Node::Scalar(scalar) => self.input.primitive(scalar.primitive).map(drop),
            Node::Enum { symbols, .. } => self.input.choice(symbols).map(drop),
            Node::Array(item) => self.items(|this| this.skip(*item, depth)).map(drop),
            Node::Map(member) => self
                .items(|this| this.input.bytes().and_then(|_| this.skip(*member, depth)))
                .map(drop),
            Node::Union(branches) => {
                let branch = *self.input.choice(branches)?;
                self.skip(branch, depth)
            }
            Node::Record(record) => {
                record.fields.iter().try_for_each(|it| self.skip(it.node, depth))
            }
        }
    }
}
