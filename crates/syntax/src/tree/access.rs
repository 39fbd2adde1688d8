//! Statements about roles and privileges, as they were written.

use freshet_catalog::{Attribute, Class, ObjectKind, Secret};

use super::Ident;
use crate::tree::Subject;

#[derive(Clone, Debug)]
pub enum RoleName {
    Named(String),
    Current,
    Session,
    Public,
}

#[derive(Debug)]
pub enum RoleChange {
    Options(RoleOptions),
    Rename(String),
    /// As [`Change::Setting`](super::Change::Setting).
    Setting(Option<String>, Vec<String>),
}

#[derive(Debug, Default)]
pub struct RoleOptions {
    pub attributes: Vec<(Attribute, bool)>,
    pub connection_limit: Option<i64>,
    /// The inner `None` is `NULL`.
    pub password: Option<Option<Secret>>,
    pub valid_until: Option<String>,
    pub groups: Vec<RoleName>,
    pub members: Vec<RoleName>,
    pub admins: Vec<RoleName>,
}

/// What `GRANT` and `REVOKE` share.
#[derive(Clone, Debug, Default)]
pub struct Granting {
    pub revokes: bool,
    /// A grant includes the right to pass it on, and a revocation takes only that.
    pub is_about_option: bool,
    pub cascade: bool,
    pub grantor: Option<RoleName>,
}

/// A privilege's word, or `all`, with its columns.
pub type Granted = (String, Vec<Ident>);

#[derive(Debug)]
pub struct PrivilegeList {
    pub privileges: Vec<Granted>,
    pub grantees: Vec<RoleName>,
    pub how: Granting,
}

#[derive(Debug)]
pub enum Grantable {
    Named(ObjectKind, Vec<Subject>),
    /// With the kind of routine, if the statement is about one.
    AllIn(Class, Option<ObjectKind>, Vec<Ident>),
}
