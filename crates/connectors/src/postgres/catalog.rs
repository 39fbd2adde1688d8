//! What upstream's catalog has about some tables, as one query gives it.

use std::collections::BTreeMap;

use freshet_catalog::source::{Arrival, UpstreamEnum};
use freshet_repr::quote::quote_string;
use freshet_repr::{Column, Result, Type};
use serde::Deserialize;

use super::client::Client;
use super::message::garbled;

#[derive(Deserialize)]
pub struct Rows {
    pub publication: Option<Publication>,
    pub snapshot: String,
    pub relations: Vec<Relation>,
    pub types: Vec<UpstreamType>,
}

#[derive(Deserialize)]
pub struct Publication {
    pub name: String,
    pub oid: u32,
    pub version: String,
    pub has_all_tables: bool,
    pub has_all_changes: bool,
    pub is_via_root: bool,
    /// `None` before PostgreSQL 18, which never publishes generated columns.
    pub has_generated: Option<bool>,
}

#[derive(Deserialize)]
pub struct Relation {
    pub root: u32,
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub kind: char,
    pub is_partition: bool,
    pub is_logged: bool,
    pub is_full: bool,
    pub file: u32,
    pub last_number: i16,
    /// Changes whenever it, or a table above it, is attached or published anew.
    pub path: String,
    pub is_listed: bool,
    pub is_filtered: bool,
    pub columns: Vec<Attribute>,
    pub keys: Vec<Key>,
}

#[derive(Deserialize)]
pub struct Attribute {
    pub number: i16,
    pub name: String,
    /// Changes with anything about the column.
    pub version: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// As `attgenerated`.
    pub generated: String,
    pub is_required: bool,
}

#[derive(Deserialize)]
pub struct Key {
    pub is_primary: bool,
    pub is_identity: bool,
    numbers: Vec<i16>,
}

#[derive(Deserialize)]
pub struct UpstreamType {
    oid: u32,
    name: String,
    kind: char,
    base: u32,
    modifier: i32,
    element: u32,
    /// The types that it is made of.
    parts: Vec<u32>,
    pub labels: Vec<Label>,
    /// The version of each.
    fields: Vec<String>,
}

#[derive(Deserialize)]
pub struct Label {
    pub oid: u32,
    pub text: String,
    pub version: String,
}

pub struct Types(BTreeMap<u32, UpstreamType>);

/// Which transactions a query has seen.
#[derive(Clone)]
pub struct Visibility {
    end: u32,
    running: Vec<u32>,
}

/// The parts of the query that differ. A Freshet's transactions are numbered by their times, and its views have keys but no index.
const OF_POSTGRES: [&str; 3] = ["pg_current_snapshot()::text", "relreplident = 'f'", ""];
const OF_FRESHET: [&str; 3] = [
    "format('0:%s:', (extract(epoch FROM mz_now()) * 1e6)::int8 + 1)",
    "NOT EXISTS (SELECT FROM freshet_catalog.replica_identities WHERE id = c.oid)",
    "UNION ALL SELECT false, true, columns FROM freshet_catalog.replica_identities WHERE id = c.oid",
];

impl Rows {
    pub fn read(client: &mut Client, publication: &str, roots: &[u32]) -> Result<Rows> {
        let roots = Vec::from_iter(roots.iter().map(u32::to_string)).join(",");
        // Planning it takes several times as long as running it.
        if !std::mem::replace(&mut client.has_survey, true) {
            let [snapshot, is_full, other_keys] =
                if client.is_freshet { OF_FRESHET } else { OF_POSTGRES };
            let sql = format!(
                include_str!("catalog.sql"),
                snapshot = snapshot,
                is_full = is_full,
                other_keys = other_keys
            );
            client.query(&format!("PREPARE survey (name, oid[]) AS\n{sql}"))?;
        }
        let json = client
            .value(&format!("EXECUTE survey ({}, '{{{roots}}}')", quote_string(publication)), 0)?;
        serde_json::from_str(&json.unwrap_or_default()).map_err(|_| garbled("a row of its catalog"))
    }
}

impl Relation {
    pub fn title(&self) -> String {
        format!("upstream table \"{}.{}\"", self.schema, self.name)
    }

    pub fn column(&self, number: i16) -> Option<&Attribute> {
        self.columns.binary_search_by_key(&number, |it| it.number).ok().map(|at| &self.columns[at])
    }

    pub fn key(&self, is_wanted: impl Fn(&Key) -> bool) -> Option<Vec<&Attribute>> {
        self.keys
            .iter()
            .find(|key| is_wanted(key))?
            .numbers
            .iter()
            .map(|it| self.column(*it))
            .collect()
    }
}

impl Types {
    pub fn new(types: Vec<UpstreamType>) -> Types {
        Types(types.into_iter().map(|it| (it.oid, it)).collect())
    }

    /// Beneath all domains, with its modifier.
    fn base(&self, oid: u32, modifier: i32) -> (u32, i32) {
        match self.0.get(&oid).filter(|it| it.kind == 'd') {
            Some(domain) => self.base(domain.base, domain.modifier.max(modifier)),
            None => (oid, modifier),
        }
    }

    /// The type itself or its element, and whether it is an array of that.
    fn element(&self, oid: u32) -> Option<(&UpstreamType, bool)> {
        let ty = self.0.get(&self.base(oid, -1).0)?;
        match ty.element {
            0 => Some((ty, false)),
            element => self.0.get(&self.base(element, -1).0).zip(Some(true)),
        }
    }

    pub fn labels(&self, oid: u32) -> &[Label] {
        self.element(oid).map_or(&[], |(ty, _)| &ty.labels)
    }

    /// Types that Freshet lacks, and those that name upstream objects, arrive as text.
    pub fn arrival(&self, oid: u32, modifier: i32) -> (Column, Arrival) {
        let is_kept = |ty: &Type| {
            let element = ty.element().unwrap_or(ty);
            !ty.names_objects()
                && !matches!(
                    element,
                    Type::AclItem
                        | Type::NodeTree
                        | Type::RegConfig
                        | Type::Record(_)
                        | Type::Unknown
                        | Type::Void
                )
        };
        // Later OIDs mean other types on each server.
        let (base, typmod) = self.base(oid, modifier);
        if let Some(ty) = Type::from_oid(base).filter(|ty| base < 10_000 && is_kept(ty)) {
            let arrival = if may_be_text(ty.element().unwrap_or(&ty)) {
                Arrival::Optional
            } else {
                Arrival::Builtin
            };
            return (Column { typmod, ..Column::new("", ty) }, arrival);
        }
        let arrival = match self.element(oid) {
            Some((UpstreamType { oid, name, kind: 'e', labels, .. }, is_array)) => {
                let labels = labels.iter().map(|it| (it.oid, it.text.clone())).collect();
                Arrival::Enum {
                    definition: UpstreamEnum { oid: *oid, name: name.clone(), labels },
                    is_array,
                }
            }
            Some((UpstreamType { name, kind: 'b', .. }, is_array))
                if let Some(ty) =
                    Type::from_catalog_name(name).filter(|it| it.extension().is_some()) =>
            {
                return (
                    Column::new("", if is_array { Type::array_of(ty) } else { ty }),
                    Arrival::Optional,
                );
            }
            Some((ty, is_array)) => {
                Arrival::Text(ty.name.clone() + if is_array { "[]" } else { "" })
            }
            None => Arrival::Text(oid.to_string()),
        };
        (Column::new("", Type::Text), arrival)
    }

    /// Changes when the text of stored values does, which streams nothing: with the labels and the
    /// fields of the type, at any depth.
    pub fn version(&self, oid: u32) -> String {
        let Some(ty) = self.0.get(&oid) else { return String::new() };
        let own =
            ty.labels.iter().map(|it| &it.version).chain(&ty.fields).map(|it| format!("{it} "));
        own.chain(ty.parts.iter().map(|part| self.version(*part))).collect()
    }
}

impl Visibility {
    /// From the text of a `pg_snapshot`. The stream has only the lower halves of its numbers.
    pub fn parse(text: &str) -> Result<Visibility> {
        let numbers = text.split([':', ',']).skip(1).filter(|it| !it.is_empty());
        let numbers = numbers
            .map(|it| it.parse::<u64>().ok().map(|it| it as u32))
            .collect::<Option<Vec<_>>>();
        match numbers.as_deref() {
            Some([end, running @ ..]) => Ok(Visibility { end: *end, running: running.to_vec() }),
            _ => Err(garbled("a snapshot")),
        }
    }

    pub fn includes(&self, transaction: u32) -> bool {
        self.end.wrapping_sub(transaction).cast_signed() > 0 && !self.running.contains(&transaction)
    }
}

/// Tables of format 1 hold these as text, and go on doing so.
fn may_be_text(ty: &Type) -> bool {
    use Type::*;
    matches!(
        ty,
        Inet | Cidr
            | MacAddr
            | MacAddr8
            | Bit
            | VarBit
            | TimeTz
            | Range(_)
            | Multirange(_)
            | JsonPath
            | TsVector
            | TsQuery
    )
}
