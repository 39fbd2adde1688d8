//! Webhooks.

use freshet_catalog::BodyFormat;

use super::{Expr, ObjectName, Span};

#[derive(Debug)]
pub struct WebhookClauses {
    pub span: Span,
    pub format: BodyFormat,
    pub headers: Vec<String>,
    /// Each `SECRET s` in it is a parameter, and has its name in `secrets`.
    pub check: Expr,
    pub secrets: Vec<ObjectName>,
    pub key: Option<Expr>,
    /// In microseconds.
    pub retention: Option<u64>,
}
