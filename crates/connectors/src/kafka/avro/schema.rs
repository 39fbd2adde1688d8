//! Avro's schemas, with the attributes by which Kafka Connect names its types. `apache-avro` drops those.
//!
//! `["null", {"type": "int", "connect.name": "io.debezium.time.Date"}]` is three nodes: `Null`, a
//! `Scalar` that is an `Int` and a `Date`, and the `Union` of the two. A named type is one node
//! wherever it is used, so a recursive schema is a cycle.

use foldhash::{HashMap, HashMapExt};
use freshet_catalog::source::SchemaText;
use freshet_repr::{Result, Type};
use serde_json::Value as Json;

use super::invalid;
use crate::kafka::logical::{Logical, Unit, VARIABLE_DECIMAL};

#[derive(Clone, Copy, PartialEq)]
pub struct NodeId(usize);

pub struct Schema {
    nodes: Vec<Node>,
    pub root: NodeId,
}

pub enum Node {
    Null,
    Scalar(Scalar),
    Enum { name: Name, symbols: Vec<String>, default: Option<String> },
    Array(NodeId),
    Map(NodeId),
    Union(Vec<NodeId>),
    Record(Record),
}

pub struct Scalar {
    pub primitive: Primitive,
    /// That of a `Fixed`.
    pub name: Option<Name>,
    pub logical: Option<Logical>,
    /// Whether only `connect.name` gives `logical`.
    pub is_connects: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    /// Bytes that hold the unscaled number and the scale.
    BigDecimal,
}

#[derive(Clone, Default)]
pub struct Name {
    pub full: String,
    /// Full names too.
    pub aliases: Vec<String>,
}

#[derive(Default)]
pub struct Record {
    pub name: Name,
    pub fields: Vec<Field>,
    /// Of the fields, by their names and by their aliases.
    pub places: HashMap<String, usize>,
    pub aliased: HashMap<String, usize>,
}

pub struct Field {
    pub name: String,
    pub node: NodeId,
    pub default: Option<Json>,
}

impl Name {
    /// Whether a reader of this name takes what was written under the other, in any namespace.
    pub fn admits(&self, written: &Name) -> bool {
        let is_same = |own: &String| own.rsplit('.').next() == written.full.rsplit('.').next();
        is_same(&self.full) || self.aliases.iter().any(is_same)
    }
}

impl Node {
    pub fn name(&self) -> Option<&Name> {
        match self {
            Node::Scalar(scalar) => scalar.name.as_ref(),
            Node::Enum { name, .. } | Node::Record(Record { name, .. }) => Some(name),
            Node::Null | Node::Array(_) | Node::Map(_) | Node::Union(_) => None,
        }
    }

    /// For an error's message.
    pub fn describe(&self) -> String {
        match self {
            Node::Null => "null".to_owned(),
            Node::Scalar(Scalar { primitive, logical: None, .. }) => {
                format!("{primitive:?}").to_lowercase()
            }
            Node::Scalar(Scalar { primitive, logical: Some(logical), .. }) => {
                format!("{primitive:?} ({logical:?})").to_lowercase()
            }
            Node::Enum { name, .. } => format!("enum {}", name.full),
            Node::Array(_) => "array".to_owned(),
            Node::Map(_) => "map".to_owned(),
            Node::Union(_) => "union".to_owned(),
            Node::Record(record) => format!("record {}", record.name.full),
        }
    }
}

impl Record {
    pub fn is_decimal(&self) -> bool {
        self.name.full == VARIABLE_DECIMAL
    }
}

impl Primitive {
    pub fn ty(self) -> Type {
        match self {
            Primitive::Boolean => Type::Bool,
            Primitive::Int => Type::Int4,
            Primitive::Long => Type::Int8,
            Primitive::Float => Type::Float4,
            Primitive::Double => Type::Float8,
            Primitive::Bytes | Primitive::Fixed(_) => Type::Bytea,
            Primitive::String => Type::Text,
            Primitive::BigDecimal => Type::Numeric,
        }
    }

    /// A logical type on any other is passed over, as the specification says.
    fn carries(self, logical: &Logical) -> bool {
        use Primitive::{Bytes, Fixed, Int, Long, String};
        match logical {
            Logical::Date | Logical::Time(Unit::Millis) => self == Int,
            Logical::Time(_)
            | Logical::Timestamp(_)
            | Logical::Instant(_)
            | Logical::Duration(_) => self == Long,
            Logical::CalendarDuration => self == Fixed(12),
            Logical::Decimal { .. } => matches!(self, Bytes | Fixed(_)),
            Logical::Uuid => matches!(self, String | Bytes | Fixed(16)),
            Logical::Json | Logical::Iso(_) => self == String,
        }
    }
}

impl std::ops::Index<NodeId> for Schema {
    type Output = Node;

    fn index(&self, NodeId(at): NodeId) -> &Node {
        &self.nodes[at]
    }
}

impl Schema {
    pub fn parse(SchemaText { text, references }: &SchemaText) -> Result<Schema> {
        let mut parser = Parser { nodes: Vec::new(), named: HashMap::new() };
        let mut parse = |text: &str| parser.node(&serde_json::from_str(text).map_err(invalid)?, "");
        references.iter().try_for_each(|(_, text)| parse(text).map(drop))?;
        let root = parse(text)?;
        Ok(Schema { nodes: parser.nodes, root })
    }

    /// Without a union with null around it.
    pub fn plain(&self, id: NodeId) -> NodeId {
        let Node::Union(branches) = &self[id] else { return id };
        let mut others = branches.iter().filter(|branch| !matches!(self[**branch], Node::Null));
        match (others.next(), others.next()) {
            (Some(only), None) => *only,
            _ => id,
        }
    }

    pub fn record(&self, id: NodeId) -> Option<&Record> {
        if let Node::Record(record) = &self[self.plain(id)] { Some(record) } else { None }
    }

    /// Makes the root a record of only this field, which every writer must have. Returns the field's node.
    pub fn keep_only(&mut self, name: &str) -> Option<NodeId> {
        let root = self.plain(self.root);
        let Node::Record(record) = &mut self.nodes[root.0] else { return None };
        let node = record.fields[*record.places.get(name)?].node;
        record.fields = vec![Field { name: name.to_owned(), node, default: None }];
        (record.places, record.aliased) =
            (HashMap::from_iter([(name.to_owned(), 0)]), HashMap::new());
        Some(node)
    }
}

struct Parser {
    nodes: Vec<Node>,
    named: HashMap<String, NodeId>,
}

fn strings(json: &Json) -> impl Iterator<Item = &str> {
    json.as_array().into_iter().flatten().filter_map(Json::as_str)
}

fn qualified(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}

fn name_of(json: &Json, namespace: &str) -> Result<Name> {
    let name = json["name"].as_str().ok_or_else(|| invalid("a named type has no name"))?;
    let full = qualified(name, json["namespace"].as_str().unwrap_or(namespace));
    let aliases = strings(&json["aliases"]).map(|it| qualified(it, namespace_of(&full))).collect();
    Ok(Name { full, aliases })
}

fn logical_type(json: &Json) -> Option<Logical> {
    use Unit::{Micros, Millis, Nanos};
    Some(match json["logicalType"].as_str()? {
        "date" => Logical::Date,
        "time-millis" => Logical::Time(Millis),
        "time-micros" => Logical::Time(Micros),
        "timestamp-millis" => Logical::Instant(Millis),
        "timestamp-micros" => Logical::Instant(Micros),
        "timestamp-nanos" => Logical::Instant(Nanos),
        "local-timestamp-millis" => Logical::Timestamp(Millis),
        "local-timestamp-micros" => Logical::Timestamp(Micros),
        "local-timestamp-nanos" => Logical::Timestamp(Nanos),
        "duration" => Logical::CalendarDuration,
        "uuid" => Logical::Uuid,
        "decimal" => {
            let (scale, precision) =
                (json["scale"].as_i64().unwrap_or(0), json["precision"].as_i64()?);
            (precision > 0 && (0..=precision).contains(&scale))
                .then_some(Logical::Decimal { scale })?
        }
        _ => return None,
    })
}

fn scalar(primitive: Primitive, name: Option<Name>, json: &Json) -> Node {
    let own = logical_type(json).filter(|it| primitive.carries(it));
    let connects = json["connect.name"].as_str().and_then(Logical::of_connect_name);
    let is_connects = own.is_none();
    let logical = own.or(connects.filter(|it| primitive.carries(it)));
    Node::Scalar(Scalar { primitive, name, logical, is_connects })
}

impl Parser {
    fn add(&mut self, node: Node) -> NodeId {
        let id = NodeId(self.nodes.len());
        self.named.extend(node.name().map(|name| (name.full.clone(), id)));
        self.nodes.push(node);
        id
    }

    /// `serde_json` bounds the depth.
    fn node(&mut self, json: &Json, namespace: &str) -> Result<NodeId> {
        let kind = match (json, &json["type"]) {
            (Json::String(kind), _) | (_, Json::String(kind)) => &**kind,
            (Json::Array(branches), _) => return self.union(branches, namespace),
            (_, inner @ (Json::Object(_) | Json::Array(_))) => return self.node(inner, namespace),
            _ => return Err(invalid("a schema has no type")),
        };
        let primitive = |primitive| scalar(primitive, None, json);
        let node = match kind {
            "null" => Node::Null,
            "boolean" => primitive(Primitive::Boolean),
            "int" => primitive(Primitive::Int),
            "long" => primitive(Primitive::Long),
            "float" => primitive(Primitive::Float),
            "double" => primitive(Primitive::Double),
            "bytes" if json["logicalType"] == "big-decimal" => primitive(Primitive::BigDecimal),
            "bytes" => primitive(Primitive::Bytes),
            "string" => primitive(Primitive::String),
            "fixed" if let Some(size) = json["size"].as_u64() => {
                scalar(Primitive::Fixed(size as usize), Some(name_of(json, namespace)?), json)
            }
            "enum" if json.is_object() => Node::Enum {
                name: name_of(json, namespace)?,
                symbols: strings(&json["symbols"]).map(str::to_owned).collect(),
                default: json["default"].as_str().map(str::to_owned),
            },
            "array" if json.is_object() => Node::Array(self.node(&json["items"], namespace)?),
            "map" if json.is_object() => Node::Map(self.node(&json["values"], namespace)?),
            "record" | "error" if json.is_object() => return self.record(json, namespace),
            name => {
                let found = self.named.get(&qualified(name, namespace)).or(self.named.get(name));
                return found.copied().ok_or_else(|| invalid(format_args!("unknown type {name}")));
            }
        };
        Ok(self.add(node))
    }

    fn union(&mut self, branches: &[Json], namespace: &str) -> Result<NodeId> {
        let branches =
            branches.iter().map(|it| self.node(it, namespace)).collect::<Result<Vec<_>>>()?;
        if branches.iter().any(|branch| matches!(self.nodes[branch.0], Node::Union(_))) {
            return Err(invalid("a union has a union as a branch"));
        }
        Ok(self.add(Node::Union(branches)))
    }

    fn record(&mut self, json: &Json, namespace: &str) -> Result<NodeId> {
        let name = name_of(json, namespace)?;
        // Its fields may refer to it.
        let id = self.add(Node::Record(Record { name: name.clone(), ..Record::default() }));
        let mut record = Record { name, ..Record::default() };
        for field in json["fields"].as_array().ok_or_else(|| invalid("a record has no fields"))? {
            let name =
                field["name"].as_str().filter(|name| !name.is_empty() && !name.contains('\0'));
            let name = name.ok_or_else(|| invalid("a field has no name"))?;
            let place = record.fields.len();
            if record.places.insert(name.to_owned(), place).is_some() {
                return Err(invalid(format_args!("a record has the field {name} twice")));
            }
            record
                .aliased
                .extend(strings(&field["aliases"]).map(|alias| (alias.to_owned(), place)));
            let node = self.node(&field["type"], namespace_of(&record.name.full))?;
            let default = field.get("default").cloned();
            record.fields.push(Field { name: name.to_owned(), node, default });
        }
        self.nodes[id.0] = Node::Record(record);
        Ok(id)
    }
}
