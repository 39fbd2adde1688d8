//! `COMMENT ON`.

use crate::object::look_up_subject;
use std::sync::Arc;

use freshet_bind::object::{check_kind, denied};
use freshet_catalog::{Item, Object, ObjectKind, builtin};
use freshet_repr::{Result, bail, error};
use freshet_syntax::tree::Commented;

use crate::draft::Draft;
use crate::object::look_up;
use crate::role::require_role_keeper;
use crate::table::column::column_of;
use crate::table::constraint::alter::named_constraint;

pub fn comment(draft: &mut Draft<'_>, subject: &Commented, text: Option<String>) -> Result<()> {
    let (kind, found) = match subject {
        Commented::Object(kind, name) => (*kind, look_up_subject(draft, *kind, name)?),
        Commented::DomainCheck(name, _) => {
            (ObjectKind::Domain, look_up(draft, ObjectKind::Domain, name)?)
        }
        Commented::Column(name, _) | Commented::Constraint(name, _) => {
            (ObjectKind::Table, look_up(draft, ObjectKind::Table, name)?)
        }
    };
    let mut object = match found {
        // A dump that is restored under another name must not fail.
        Err(missing) if kind == ObjectKind::Database => {
            draft.notices.push(error!(WARNING, "{missing}"));
            return Ok(());
        }
        found => Arc::unwrap_or_clone(found?),
    };
    match object.item.role() {
        Some(_) => require_role_keeper(draft, &object, "comment on role")?,
        None => draft.authority.require_owner(&object)?,
    }
    // These are made anew at each start.
    if builtin::is_system(object.id)
        && (object.parent.is_some() || builtin::is_predefined_role(object.id))
    {
        return Err(denied(&object));
    }
    match subject {
        Commented::Object(..) => {
            check_kind(&object, kind)?;
            object.comments.own = text;
        }
        Commented::DomainCheck(_, name) => {
            crate::domain::comment_on_check(&mut object, name, text)?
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
            object = Object::clone(&*named_constraint(draft, &object, &constraint.value)?);
            match object.item.indexed() {
                Some(_) => object.comments.constraint = text,
                None => object.comments.own = text,
            }
        }
    }
    draft.replace(object)
}
