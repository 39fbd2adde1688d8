//! Publications.

use super::{Ident, NamedOption, ObjectName, Span};

/// What follows `FOR`, `ADD`, `SET` or `DROP`.
#[derive(Debug, Default)]
pub struct PublishedObjects {
    pub tables: Vec<PublishedTable>,
    /// `None` is the current one.
    pub schemas: Vec<Option<Ident>>,
}

#[derive(Debug)]
pub struct PublishedTable {
    pub name: ObjectName,
    pub columns: Vec<Ident>,
    pub filter: Option<Span>,
}

#[derive(Debug)]
pub enum PublicationChange {
    Add(PublishedObjects),
    Set(PublishedObjects),
    Drop(PublishedObjects),
    Options(Vec<NamedOption>),
}
