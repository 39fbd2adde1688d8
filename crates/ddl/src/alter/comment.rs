//! `COMMENT ON`.

use std::sync::Arc;

use freshet_catalog::{Item, Object, Operation, builtin};
use freshet_repr::{Result, bail, error};
use freshet_syntax::syntax::{Commented, ObjectKind};

use super::{Draft, column_of};
use crate::check_kind;

impl Draft<'_, '_> {
    pub(crate) fn comment(&mut self, subject: &Commented, text: &str) -> Result<()> {
        let text = (!text.is_empty()).then(|| text.to_owned());
        let (kind, name) = match subject {
            Commented::Object(kind, name) => (*kind, name),
            Commented::Column(name, _) | Commented::Constraint(name, _) => {
                (ObjectKind::Table, name)
            }
        };
        let mut object = match self.look_up(kind, name)? {
            // A dump that is restored under another name must not fail.
            Err(missing) if kind == ObjectKind::Database => {
                self.outer.notices.push(error!(WARNING, "{missing}"));
                return Ok(());
            }
            found => Arc::unwrap_or_clone(found?),
        };
        self.outer.binder.check_reachable(&object)?;
        match object.item {
            Item::Role(_) => self.require_role_keeper(&object, "comment on role")?,
            _ => self.outer.authority.require_owner(&object)?,
        }
        // These are made anew at each start.
        if builtin::is_system(object.id)
            && (object.parent.is_some() || builtin::is_predefined_role(object.id))
        {
            return Err(crate::denied(&object));
        }
        match subject {
            Commented::Object(..) => {
                check_kind(&object, kind)?;
                object.comments.own = text;
            }
            Commented::Column(_, column) => {
                if !matches!(object.item, Item::Table(_)) && object.item.view().is_none() {
                    bail!(WRONG_OBJECT_TYPE, "cannot set comment on relation \"{}\"", object.name);
                }
                let number = object.item.column_number(column_of(&object, column)?);
                object.comments.columns.remove(&number);
                object.comments.columns.extend(text.map(|text| (number, text)));
            }
            Commented::Constraint(_, constraint) => {
                object = Object::clone(&*self.named_constraint(&object, &constraint.value)?);
                match object.item {
                    Item::UniqueKey(_) => object.comments.constraint = text,
                    _ => object.comments.own = text,
                }
            }
        }
        self.apply(Operation::Replace(Arc::new(object)))
    }
}
