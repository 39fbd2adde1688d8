//! Changes to the catalog.

use std::sync::Arc;

use freshet_repr::{ObjectId, Result, bail};

use crate::{Catalog, Item, Object};

#[derive(Clone, Debug)]
pub enum Operation {
    Create(Arc<Object>),
    /// Gives an object a new definition under its id. Its dependents stay.
    Replace(Arc<Object>),
    Drop(ObjectId),
}

impl Operation {
    pub fn target(&self) -> ObjectId {
        match self {
            Operation::Create(object) | Operation::Replace(object) => object.id,
            Operation::Drop(id) => *id,
        }
    }
}

impl Catalog {
    /// Applies one operation, or refuses it if the catalog would become inconsistent.
    ///
    /// A transaction applies its operations to its snapshot, and again at commit to the newest
    /// catalog, where a refusal means that another transaction got in between.
    pub fn apply(&mut self, operation: &Operation) -> Result<()> {
        match operation {
            Operation::Create(object) => {
                self.check_place(object)?;
                if let Item::UniqueKey(unique) = &object.item {
                    self.check_unique_key(unique)?;
                }
                self.insert(Arc::clone(object));
            }
            Operation::Replace(object) => {
                self.check_exists(object.id)?;
                self.check_place(object)?;
                self.remove(object.id);
                self.insert(Arc::clone(object));
            }
            Operation::Drop(id) => {
                let object = self.check_exists(*id)?;
                if self.dependents(*id).next().is_some() {
                    let (kind, name) = (object.item.kind(), &object.name);
                    bail!(
                        DEPENDENT_OBJECTS_STILL_EXIST,
                        "cannot drop {kind} {name} because other objects depend on it"
                    );
                }
                self.remove(*id);
            }
        }
        Ok(())
    }

    fn check_exists(&self, id: ObjectId) -> Result<&Arc<Object>> {
        match self.get(id) {
            Some(object) => Ok(object),
            None => bail!(UNDEFINED_OBJECT, "object {id} does not exist"),
        }
    }

    fn check_place(&self, object: &Object) -> Result<()> {
        let name = object.full_name();
        if self.find(&name).is_some_and(|other| other.id != object.id) {
            return Err(name.0.taken(&name.1));
        }
        object.dependencies().try_for_each(|id| self.check_exists(id).map(drop))
    }
}
