//! How to reach another system.

use std::collections::BTreeMap;

use freshet_repr::{Error, ObjectId, Result};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Item, Secret};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Postgres,
    Kafka,
    SchemaRegistry,
    Aws,
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub system: System,
    /// By their words, in lower case.
    pub options: BTreeMap<String, ConnectionOption>,
}

#[derive(Clone, Debug)]
pub enum ConnectionOption {
    Text(String),
    Secret(ObjectId),
}

/// A connection's options, with the texts of its secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access(BTreeMap<String, Secret>);

impl System {
    pub const ALL: [(System, &str); 4] = [
        (System::Postgres, "postgres"),
        (System::Kafka, "kafka"),
        (System::SchemaRegistry, "schema registry"),
        (System::Aws, "aws"),
    ];

    pub fn words(self) -> &'static str {
        System::ALL[self as usize].1
    }
}

impl Access {
    pub fn get(&self, option: &str) -> Option<&str> {
        self.0.get(option).map(Secret::reveal)
    }
}

impl Catalog {
    /// For an id that a definition has.
    pub fn access(&self, connection: ObjectId) -> Result<Access> {
        let Some(Item::Connection(connection)) = self.get(connection).map(|it| &it.item) else {
            return Err(Error::internal("a connection has gone"));
        };
        let resolve = |(name, option): (&String, &ConnectionOption)| match option {
            ConnectionOption::Text(text) => Ok((name.clone(), Secret::new(text.clone()))),
            ConnectionOption::Secret(id) => Ok((name.clone(), self.secret(*id)?)),
        };
        connection.options.iter().map(resolve).collect::<Result<_>>().map(Access)
    }
}
