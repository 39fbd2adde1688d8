//! Row-level security: which policies hold for whom.

use std::sync::Arc;

use freshet_repr::ObjectId;

use crate::authority::Authority;
use crate::object::Definition;
use crate::{Attribute, Catalog, Item, Object};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowSecurity {
    pub is_enabled: bool,
    /// For the relation's owner too.
    pub is_forced: bool,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub command: PolicyCommand,
    pub is_permissive: bool,
    /// Empty for everybody.
    pub roles: Vec<ObjectId>,
    /// Each is the `WHERE` of a query over the relation.
    pub using: Option<Definition>,
    pub check: Option<Definition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyCommand {
    All,
    Select,
    Insert,
    Update,
    Delete,
}

impl PolicyCommand {
    pub fn word(self) -> &'static str {
        match self {
            PolicyCommand::All => "ALL",
            PolicyCommand::Select => "SELECT",
            PolicyCommand::Insert => "INSERT",
            PolicyCommand::Update => "UPDATE",
            PolicyCommand::Delete => "DELETE",
        }
    }
}

impl Item {
    pub fn policy(&self) -> Option<&Policy> {
        if let Item::Policy(policy) = self { Some(policy) } else { None }
    }
}

impl Catalog {
    pub fn policies(&self, relation: ObjectId) -> impl Iterator<Item = (&Arc<Object>, &Policy)> {
        self.rules(relation).filter_map(|object| Some((object, object.item.policy()?)))
    }
}

impl<'a> Authority<'a> {
    /// Whether it gets only those rows of the relation that policies give it.
    pub fn is_restricted(&self, relation: &Object) -> bool {
        let RowSecurity { is_enabled, is_forced } = relation.rights.row_security;
        is_enabled
            && !self.has_attribute(Attribute::BypassRowSecurity)
            && (is_forced || !self.owns(relation))
    }

    /// Those that hold for it under this command, in the order of their names.
    pub fn policies(
        &self,
        relation: &Object,
        command: PolicyCommand,
    ) -> Vec<(&'a Arc<Object>, &'a Policy)> {
        let holds = |policy: &Policy| {
            [PolicyCommand::All, command].contains(&policy.command)
                && (policy.roles.is_empty() || policy.roles.iter().any(|role| self.acts_as(*role)))
        };
        let mut policies =
            Vec::from_iter(self.catalog.policies(relation.id).filter(|it| holds(it.1)));
        policies.sort_by_key(|(object, _)| &object.name);
        policies
    }
}
