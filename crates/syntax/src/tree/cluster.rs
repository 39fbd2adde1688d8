//! Clusters and copies, as they were written.

use std::time::Duration;

use super::{Ident, NewName, ObjectName, Placement};

#[derive(Debug, Default)]
pub struct ClusterOptions {
    pub workers: Option<i64>,
    pub addresses: Option<Vec<String>>,
    pub secret: Option<ObjectName>,
    pub timeout: Option<Duration>,
}

#[derive(Debug)]
pub struct CopyView {
    pub name: NewName,
    pub columns: Vec<Ident>,
    pub placement: Placement,
    pub original: ObjectName,
    /// Each input with its stand-in.
    pub replace: Vec<(ObjectName, ObjectName)>,
}

#[derive(Debug)]
pub struct CopyIndex {
    pub name: Ident,
    pub if_not_exists: bool,
    pub cluster: Option<Ident>,
    pub original: ObjectName,
}

#[derive(Debug)]
pub struct CopyCluster {
    pub old: Ident,
    pub new: Ident,
    pub options: Option<ClusterOptions>,
    pub schema: Ident,
}
