//! Binding a statement once for all the times that a client sends it anew.
//!
//! The second `DELETE FROM t WHERE k = 7`, whatever its number, is prepared as `… WHERE k = $1`, and
//! later ones run that. Whenever this could make a difference, the statement is bound from its own text.

use std::rc::Rc;

use foldhash::HashMap;
use freshet_bind::{Command, type_of_number};
use freshet_expr::Literal;
use freshet_repr::{Arena, Error, Result, Type, codec, memory};
use freshet_syntax::tree::Constant;
use freshet_syntax::{MAX_REPEATABLE_BYTES, Statement, Template};

use crate::dispatch::Caller;
use crate::executor::Outcome;
use crate::prepared::{Columns, Planned, Prepared};
use crate::session::Session;

/// Past this, or its part of the memory, a session forgets all that it has kept.
const MAX_BYTES: usize = 1 << 20;
const PARTS_OF_MEMORY: u64 = 4096;
/// After a failure, so many runs go by before the next try.
const RUNS_AFTER_FAILURE: u32 = 100;

/// A template's shape or the text of a `Parse`, and the OIDs of the types that are given.
type Key = (String, Vec<u32>);

#[derive(Default)]
pub struct Reusable {
    by_key: HashMap<Key, Entry>,
    /// Of all that has been added since it was empty.
    bytes: usize,
}

enum Entry {
    /// The runs before it is prepared.
    Waiting(u32),
    /// It is never bound again, since that would keep the types of its parameters.
    Prepared(Rc<Prepared>),
}

/// A statement of a simple query, as a prepared one with its arguments.
pub struct Instance {
    prepared: Rc<Prepared>,
    constants: Vec<Constant>,
    text: String,
}

impl Reusable {
    /// `before` is the thread's balance from before the entry was made.
    fn insert(&mut self, key: Key, entry: Entry, before: isize) {
        let bytes = (memory::balance() - before).max(0) as usize + key.0.len() + 128;
        let part = memory::available().map_or(usize::MAX, |all| (all / PARTS_OF_MEMORY) as usize);
        let limit = MAX_BYTES.min(part);
        if self.bytes + bytes > limit {
            *self = Reusable::default();
        }
        let entry = if bytes > limit / 4 { Entry::Waiting(RUNS_AFTER_FAILURE) } else { entry };
        self.bytes += bytes;
        self.by_key.insert(key, entry);
    }
}

/// Whether a constant of this type is read just as a parameter is.
fn reads_alike(ty: &Type) -> bool {
    !ty.names_objects()
        && !matches!(ty, Type::Unknown | Type::Interval)
        && !ty.element().unwrap_or(ty).is_record()
}

fn is_reusable(prepared: &Prepared) -> bool {
    let is_plain = |command: &Command| {
        matches!(command, Command::Select { .. } | Command::Write(_) | Command::SelectAfter { .. })
    };
    prepared.statement.as_ref().is_some_and(|it| it.is_repeatable)
        && prepared.was_bound(|bound| is_plain(&bound.command) && bound.notices.is_empty())
}

impl Session {
    /// For `Parse`: what `prepare` has given for the same request, if that still holds.
    pub fn prepare_once(
        &mut self,
        (text, type_oids): (&str, &[u32]),
        prepare: impl FnOnce(&Session) -> Result<Prepared>,
    ) -> Result<Prepared> {
        if text.len() > MAX_REPEATABLE_BYTES || text.contains('\0') {
            return prepare(self);
        }
        let key = (text.to_owned(), type_oids.to_vec());
        let known = self.reusable.by_key.get(&key);
        if let Some(Entry::Prepared(prepared)) = known
            && prepared.current(self).is_some()
        {
            return self.block.admit(None).map(|()| Prepared::clone(prepared));
        }
        let (is_known, before) = (known.is_some(), memory::balance());
        let prepared = prepare(self)?;
        if is_known && is_reusable(&prepared) {
            self.reusable.insert(key, Entry::Prepared(Rc::new(prepared.clone())), before);
        } else if !is_known {
            self.reusable.insert(key, Entry::Waiting(0), memory::balance());
        }
        Ok(prepared)
    }

    /// For a simple query that need not be parsed.
    pub fn instance_of(&mut self, text: &str) -> Option<(Statement, Instance)> {
        let template = Template::of(text)?;
        let types = Vec::from_iter(template.constants.iter().map(|constant| match constant {
            Constant::Number(digits) => type_of_number(digits),
            Constant::String(_) | Constant::Boolean(_) | Constant::Null => Type::Unknown,
        }));
        let key = (template.shape(), types.iter().map(Type::oid).collect());
        let prepared = match self.reusable.by_key.get_mut(&key) {
            None => {
                self.reusable.insert(key, Entry::Waiting(0), memory::balance());
                return None;
            }
            Some(Entry::Waiting(runs @ 1..)) => {
                *runs -= 1;
                return None;
            }
            Some(Entry::Waiting(0)) => None,
            Some(Entry::Prepared(prepared)) => Some(Rc::clone(prepared)),
        };
        let prepared = prepared.filter(|it| it.current(self).is_some());
        let prepared = prepared.or_else(|| self.prepare_template(key, &template, types))?;
        let statement = template.instance_of(prepared.statement.as_ref()?);
        Some((statement, Instance { prepared, constants: template.constants, text: text.into() }))
    }

    fn prepare_template(
        &mut self,
        key: Key,
        template: &Template<'_>,
        types: Vec<Type>,
    ) -> Option<Rc<Prepared>> {
        let before = memory::balance();
        let prepared = template.parse().and_then(|it| Prepared::new(Some(it), types, self)).ok();
        let prepared =
            prepared.filter(|it| is_reusable(it) && it.parameters.iter().all(reads_alike));
        let prepared = prepared.map(Rc::new);
        let entry = prepared.clone().map_or(Entry::Waiting(RUNS_AFTER_FAILURE), Entry::Prepared);
        self.reusable.insert(key, entry, before);
        prepared
    }

    /// As [`Session::start`].
    pub fn start_instance(
        &mut self,
        instance: &Instance,
        caller: &mut dyn Caller,
    ) -> Result<(Columns, Outcome)> {
        self.block.admit(None)?;
        self.take_snapshot()?;
        let (arguments, mut columns) = (self.arguments(instance).ok(), None);
        let bind = |this: &Session| {
            if let Some(planned) = arguments.as_ref().and_then(|_| instance.prepared.current(this))
            {
                return Ok(planned);
            }
            let statement = freshet_syntax::parse(&instance.text)?.pop();
            let statement = statement.ok_or_else(|| Error::internal("a statement has gone"))?;
            Ok(Planned::new(this.bind(&statement, None)?, &statement, this))
        };
        let outcome = self.run_restarting(bind, |this, planned, session_context| {
            columns.clone_from(&planned.columns);
            let arguments = arguments.as_deref().unwrap_or_default();
            this.start_planned(&planned, arguments, session_context, caller)
        })?;
        Ok((columns, outcome))
    }

    fn arguments(&self, Instance { prepared, constants, .. }: &Instance) -> Result<Vec<Literal>> {
        let (arena, context) = (Arena::new(), self.text_context(prepared.parameters.iter()));
        let read = |(constant, ty): (&Constant, &Type)| {
            let (Constant::Number(text) | Constant::String(text)) = constant else {
                return Err(Error::internal("a constant has no text"));
            };
            Ok(Literal::new(codec::parse_text(text, ty, &*context, &arena)?, ty.clone()))
        };
        constants.iter().zip(&prepared.parameters).map(read).collect()
    }
}
