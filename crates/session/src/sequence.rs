//! Sequences, as one session uses them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use freshet_catalog::{Catalog, Item, Object, Operation, Privileges, Sequence};
use freshet_expr::SequenceCall;
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_system::SessionCatalog;

use crate::settings::Settings;

#[derive(Default)]
pub struct Sequences {
    /// What `currval` gives.
    current: RefCell<HashMap<ObjectId, i64>>,
    /// The sequence of `lastval`.
    last: Cell<Option<ObjectId>>,
    /// The sequences that the running statement creates, which its catalog lacks.
    created: RefCell<Vec<Arc<Object>>>,
}

impl Sequences {
    pub fn discard(&self) {
        self.current.take();
        self.last.set(None);
    }

    /// Runs `apply`, in which the sequences that `operations` create can be used already.
    pub fn creating<T>(
        &self,
        operations: Vec<Operation>,
        apply: impl FnOnce(Vec<Operation>) -> T,
    ) -> T {
        for operation in &operations {
            if let Operation::Create(object) = operation
                && matches!(object.item, Item::Sequence(_))
            {
                self.created.borrow_mut().push(Arc::clone(object));
            }
        }
        let result = apply(operations);
        self.created.take();
        result
    }

    pub fn call(
        &self,
        call: SequenceCall,
        session: &SessionCatalog,
        settings: &Settings,
    ) -> Result<i64> {
        let catalog = &session.catalog;
        let id = match call {
            SequenceCall::Next(oid) | SequenceCall::Current(oid) | SequenceCall::Set(oid, ..) => {
                ObjectId(oid.into())
            }
            SequenceCall::Last => {
                self.last.get().filter(|id| catalog.get(*id).is_some()).ok_or_else(|| {
                    error!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "lastval is not yet defined in this session"
                    )
                })?
            }
        };
        let created = self.created.borrow();
        let Some(object) = catalog.get(id).or_else(|| created.iter().find(|it| it.id == id)) else {
            bail!(UNDEFINED_TABLE, "relation with OID {id} does not exist");
        };
        let name = &object.name;
        let Item::Sequence(sequence) = &object.item else {
            bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not a sequence");
        };
        if session.is_foreign_temporary(object) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot access temporary tables of other sessions");
        }
        let authority = session.authority();
        let enough = match call {
            SequenceCall::Next(_) => Privileges::USAGE | Privileges::UPDATE,
            SequenceCall::Set(..) => Privileges::UPDATE,
            SequenceCall::Current(_) | SequenceCall::Last => Privileges::USAGE | Privileges::SELECT,
        };
        // Who may write an identity column needs nothing on its sequence.
        let fills_identity = || {
            let table = catalog.identity_of(object).and_then(|column| catalog.get(column.table));
            let writes = Privileges::INSERT | Privileges::UPDATE;
            matches!(call, SequenceCall::Next(_))
                && table.is_some_and(|table| authority.may_on(writes, table, &Default::default()))
        };
        if !authority.may(enough, object) && !fills_identity() {
            return Err(freshet_catalog::denied(object));
        }
        let check_writable = |function| {
            let refusal = settings.check_writable(function).err();
            refusal.filter(|_| !catalog.is_temporary(object)).map_or(Ok(()), Err)
        };
        match call {
            SequenceCall::Next(_) => {
                check_writable("nextval()")?;
                let value = session.coordinator.next_value(sequence)?;
                let value = value.ok_or_else(|| exhausted(name, sequence))?;
                self.last.set(Some(id));
                Ok(self.remember(id, value, catalog))
            }
            SequenceCall::Set(_, value, is_called) => {
                check_writable("setval()")?;
                let Sequence { min, max, .. } = *sequence;
                if !(min..=max).contains(&value) {
                    bail!(
                        NUMERIC_VALUE_OUT_OF_RANGE,
                        "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
                    );
                }
                session.coordinator.set_value(sequence, value, is_called)?;
                Ok(if is_called { self.remember(id, value, catalog) } else { value })
            }
            SequenceCall::Current(_) | SequenceCall::Last => {
                self.current.borrow().get(&id).copied().ok_or_else(|| {
                    error!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "currval of sequence \"{name}\" is not yet defined in this session"
                    )
                })
            }
        }
    }

    fn remember(&self, id: ObjectId, value: i64, catalog: &Catalog) -> i64 {
        const FIRST_SWEEP: usize = 1024;
        let mut current = self.current.borrow_mut();
        if current.len() >= FIRST_SWEEP && current.len() == current.capacity() {
            current.retain(|id, _| catalog.get(*id).is_some());
            let kept = current.len();
            current.reserve(kept);
        }
        current.insert(id, value);
        value
    }
}

fn exhausted(name: &str, sequence: &Sequence) -> freshet_repr::Error {
    let (end, bound) = match sequence.increment > 0 {
        true => ("maximum", sequence.max),
        false => ("minimum", sequence.min),
    };
    error!(
        SEQUENCE_GENERATOR_LIMIT_EXCEEDED,
        "nextval: reached {end} value of sequence \"{name}\" ({bound})"
    )
}
