//! What lets HTTP requests add rows to a table.

use freshet_expr::Scalar;
use freshet_repr::{Column, ObjectId, Type};

use crate::{Catalog, Item, Object};

/// It is a rule of its table.
#[derive(Clone, Debug)]
pub struct Webhook {
    /// As they were written.
    pub clauses: String,
    pub format: BodyFormat,
    /// The numbers of the table's columns for [`Webhook::written_columns`].
    pub columns: Vec<i16>,
    /// Those that are stored, in lower case.
    pub headers: Vec<String>,
    /// This and `key` are over [`BodyFormat::scope`]. Its parameters are the `secrets`.
    pub check: Scalar,
    pub secrets: Vec<WebhookSecret>,
    pub key: Option<Scalar>,
    /// In microseconds.
    pub retention: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct WebhookSecret {
    pub secret: ObjectId,
    /// It is `bytea`, and else `text`.
    pub is_bytes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyFormat {
    Json,
    JsonArray,
    Text,
    Bytes,
}

impl BodyFormat {
    pub fn ty(self) -> Type {
        match self {
            BodyFormat::Json | BodyFormat::JsonArray => Type::Jsonb,
            BodyFormat::Text => Type::Text,
            BodyFormat::Bytes => Type::Bytea,
        }
    }

    /// What a webhook's expressions can read.
    pub fn scope(self) -> [Column; 3] {
        [
            Column::new("body", self.ty()),
            Column::new("raw_body", Type::Bytea),
            Column::new("headers", Type::Jsonb),
        ]
    }
}

impl Webhook {
    pub fn written_columns(format: BodyFormat, has_key: bool) -> Vec<(&'static str, Type)> {
        let columns =
            [("body", format.ty()), ("headers", Type::Jsonb), ("received_at", Type::TimestampTz)];
        columns.into_iter().chain(has_key.then_some(("key", Type::Text))).collect()
    }
}

impl Item {
    pub fn webhook(&self) -> Option<&Webhook> {
        if let Item::Webhook(webhook) = self { Some(webhook) } else { None }
    }
}

impl Catalog {
    pub fn webhook_of(&self, table: ObjectId) -> Option<(&Object, &Webhook)> {
        self.rules(table).find_map(|it| Some((&**it, it.item.webhook()?)))
    }
}
