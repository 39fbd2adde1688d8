//! Calling users' functions and procedures.
//!
//! A query that calls a volatile function cannot hold the session, since the function needs it. So the
//! session is *lent*: it lies on a desk, from which each call takes it, and the query runs on an *understudy*
//! that reads as the statement found the tables. Any other function runs on an understudy itself, so its
//! query can stay lazy.

pub mod detached;
mod host;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::{Catalog, Object, Privileges, Routine, RoutineBody};
use freshet_expr::{Function, Literal, Scalar, Volatility};
use freshet_plpgsql::{Host, Instance, Program, Reach, TriggerCall};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Arena, Datum, Error, ObjectId, Result, Row, Type, error, stack};

use crate::executor::{Outcome, Tag, substitute};
use crate::session::Session;
use crate::settings::Settings;
use crate::transaction::Transaction;

const MAX_DEPTH: usize = 2000;
/// Past this, a session compiles its routines anew.
const MAX_COMPILED: usize = 4096;

/// Where a session is among the calls of routines.
#[derive(Clone, Copy, Default)]
pub struct Nesting {
    pub depth: usize,
    pub triggers: i32,
    /// Whether `COMMIT` is allowed.
    may_end: bool,
    /// Within a function that is not volatile, the snapshot stays and nothing is written.
    pub is_stable: bool,
    pub is_understudy: bool,
}

#[derive(Default)]
pub struct Routines {
    /// By the routine, and a digest of what it is compiled for.
    compiled: RefCell<HashMap<(ObjectId, u64), Rc<Compiled>>>,
    desk: RefCell<Option<Box<Session>>>,
}

struct Compiled {
    object: Arc<Object>,
    /// For a trigger.
    relation: Option<Arc<Object>>,
    /// Of the arguments, and then of the result.
    types: Vec<Type>,
    instance: Instance<Session>,
    /// The last caller who was found to have `EXECUTE`.
    allowed: RefCell<Option<(Catalog, ObjectId)>>,
    /// The settings of the last caller, and what the routine has made of them.
    entered: RefCell<Option<(Catalog, [Rc<Settings>; 2])>>,
}

impl Routines {
    pub fn forget(&self) {
        self.compiled.take();
    }

    /// Runs `work` on the session that is lent, if there is one.
    pub fn with_lent<T>(&self, work: impl FnOnce(&mut Session) -> T) -> Option<T> {
        let mut taken = Taken { desk: &self.desk, session: self.desk.take() };
        taken.session.as_deref_mut().map(work)
    }
}

/// This and the next put the session back even after a panic.
struct Taken<'a> {
    desk: &'a RefCell<Option<Box<Session>>>,
    session: Option<Box<Session>>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.desk.replace(self.session.take());
    }
}

struct Loan<'a> {
    place: &'a mut Session,
    /// What lay on the desk before.
    earlier: Option<Box<Session>>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some(mut lent) = self.place.effects.routines.desk.replace(self.earlier.take()) {
            std::mem::swap(self.place, &mut lent);
        }
    }
}

fn routine_of(catalog: &Catalog, id: ObjectId) -> Result<(&Arc<Object>, &Routine)> {
    let found = catalog.get(id).and_then(|object| Some((object, object.item.routine()?)));
    found.ok_or_else(|| error!(UNDEFINED_FUNCTION, "function with OID {id} does not exist"))
}

fn called_id(function: &Function) -> Result<ObjectId> {
    function
        .user_routine()
        .map(|it| it.id)
        .ok_or_else(|| Error::internal("it is a built-in function"))
}

fn compile<H: Host>(
    object: &Object,
    routine: &Routine,
    (arguments, returns): (&[Type], &Type),
) -> Result<Instance<H>> {
    let name = &object.name;
    let title = match routine.language() {
        "sql" => format!("SQL function \"{name}\""),
        _ => {
            let inputs = routine
                .inputs()
                .zip(arguments)
                .map(|(own, given)| own.ty.value().map_or(given, |it| &it.ty).to_string());
            format!("PL/pgSQL function {name}({})", Vec::from_iter(inputs).join(","))
        }
    };
    Ok(Instance::new(
        Rc::new(Program::of_routine(name, routine)?),
        &title,
        Some(routine),
        (arguments, returns),
    ))
}

fn too_deep() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded")
        .with_hint("Functions or triggers call each other too deeply.")
}

impl Session {
    /// One that shares this session's locks, notices and effects, and can only read.
    pub fn understudy(&self, transaction: Option<Transaction>) -> Box<Session> {
        let nesting =
            Nesting { is_stable: true, is_understudy: true, may_end: false, ..self.nesting };
        Box::new(self.copy_with(self.block.understudy(transaction), nesting))
    }

    /// Calls `work` with an understudy, while volatile functions can take the session.
    pub fn lend<T>(
        &mut self,
        transaction: Option<Transaction>,
        work: impl FnOnce(&mut Session) -> T,
    ) -> T {
        let mut lent = self.understudy(transaction);
        std::mem::swap(self, &mut lent);
        let earlier = self.effects.routines.desk.replace(Some(lent));
        let loan = Loan { place: self, earlier };
        work(loan.place)
    }

    fn compiled(
        &self,
        id: ObjectId,
        relation: Option<&Arc<Object>>,
        (arguments, returns): (&[Type], &Type),
    ) -> Result<Rc<Compiled>> {
        let (catalog, all) = (self.catalog(), &self.effects.routines.compiled);
        let ((object, routine), types) =
            (routine_of(&catalog, id)?, || arguments.iter().chain([returns]));
        let digest = types().fold(relation.map_or(0, |it| it.id.0), |sum, ty| {
            sum.wrapping_mul(31).wrapping_add(ty.oid().into())
        });
        let is_current = |it: &&Rc<Compiled>| {
            Arc::ptr_eq(&it.object, object)
                && it.relation.as_ref().map(Arc::as_ptr) == relation.map(Arc::as_ptr)
                && it.types.iter().eq(types())
        };
        if let Some(known) = all.borrow().get(&(id, digest)).filter(is_current) {
            return Ok(Rc::clone(known));
        }
        let row_type = relation.and_then(|it| it.row_type());
        let compiled = Rc::new(Compiled {
            object: Arc::clone(object),
            relation: relation.cloned(),
            types: types().cloned().collect(),
            instance: compile(object, routine, (arguments, row_type.as_ref().unwrap_or(returns)))?,
            allowed: RefCell::default(),
            entered: RefCell::default(),
        });
        if all.borrow().len() >= MAX_COMPILED {
            self.effects.routines.forget();
        }
        all.borrow_mut().insert((id, digest), Rc::clone(&compiled));
        Ok(compiled)
    }

    fn nested<T>(
        &mut self,
        nesting: Nesting,
        run: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        if nesting.depth >= stack::scaled(MAX_DEPTH) || stack::is_half_used() {
            return Err(too_deep());
        }
        self.interrupt.check()?;
        let outer =
            std::mem::replace(&mut self.nesting, Nesting { depth: nesting.depth + 1, ..nesting });
        let in_batch = std::mem::replace(&mut self.block.in_batch, true);
        let outcome = self.apply_effects().and_then(|()| run(self));
        let outcome = outcome.and_then(|value| self.apply_effects().map(|()| value));
        (self.nesting, self.block.in_batch) = (outer, in_batch);
        outcome
    }

    /// Runs the body as the routine's owner and under its settings, if it says so.
    fn enter<T>(
        &mut self,
        compiled: &Compiled,
        mut nesting: Nesting,
        run: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let routine =
            compiled.object.item.routine().ok_or_else(|| Error::internal("it is no routine"))?;
        nesting.is_stable |= routine.traits.volatility != Volatility::Volatile;
        // A body of the standard form has its names from where it was created.
        let is_elsewhere = matches!(routine.body, RoutineBody::StandardSql(_))
            && *self.settings.current().search_path != *routine.search_path;
        let mut own = Cow::Borrowed(&routine.traits);
        if is_elsewhere {
            let path = Vec::from_iter(routine.search_path.iter().map(|it| quote_identifier(it)))
                .join(", ");
            own.to_mut().settings.insert(0, ("search_path".to_owned(), path));
        } else if !routine.has_own_settings() {
            return self.nested(nesting, run);
        }
        self.apply_effects()?;
        let (catalog, outer) = (self.catalog(), Rc::clone(self.settings.current()));
        let known = compiled
            .entered
            .take()
            .filter(|(then, [own, _])| then.is_same(&catalog) && Rc::ptr_eq(own, &outer));
        let inner = match known {
            Some((_, [_, inner])) => inner,
            None => {
                let definer =
                    routine.traits.is_security_definer.then_some(compiled.object.rights.owner);
                Rc::new(outer.for_routine(definer, &own.settings, &catalog)?)
            }
        };
        compiled.entered.replace(Some((catalog, [outer, Rc::clone(&inner)])));
        let entry = self.settings.enter(inner);
        let outcome = self.nested(Nesting { may_end: false, ..nesting }, run);
        self.settings.leave(entry, &own, &self.catalog()).and(outcome)
    }

    fn call(
        &mut self,
        function: &Function,
        arguments: &[Datum<'_>],
        may_end: bool,
    ) -> Result<Vec<Row>> {
        let compiled = self.compiled(
            called_id(function)?,
            None,
            (function.argument_types(), function.returns()),
        )?;
        let (catalog, user) = (self.catalog(), self.settings.current().identity.user);
        if !compiled
            .allowed
            .borrow()
            .as_ref()
            .is_some_and(|(then, role)| then.is_same(&catalog) && *role == user)
        {
            catalog
                .authority(user, self.database)
                .require(Privileges::EXECUTE, &compiled.object)?;
            compiled.allowed.replace(Some((catalog, user)));
        }
        self.enter(&compiled, Nesting { may_end, ..self.nesting }, |this| {
            compiled.instance.call(this, arguments)
        })
    }

    pub fn call_function(
        &mut self,
        function: &Function,
        arguments: &[Datum<'_>],
    ) -> Result<Vec<Row>> {
        self.call(function, arguments, false)
    }

    pub fn call_trigger(
        &mut self,
        relation: &Arc<Object>,
        call: &TriggerCall<'_>,
    ) -> Result<Option<Row>> {
        let compiled = self.compiled(call.trigger.function, Some(relation), (&[], &Type::Void))?;
        let nesting =
            Nesting { may_end: false, triggers: self.nesting.triggers + 1, ..self.nesting };
        self.enter(&compiled, nesting, |this| compiled.instance.fire(this, call))
    }

    fn may_end(&self) -> bool {
        if self.nesting.depth == 0 { !self.block.in_block() } else { self.nesting.may_end }
    }

    pub fn call_procedure(
        &mut self,
        function: &Function,
        arguments: Vec<Scalar>,
        parameters: &[Literal],
    ) -> Result<Outcome> {
        let (arena, mut values) = (Arena::new(), Row::default());
        for mut argument in arguments {
            substitute(&mut argument, parameters);
            self.evaluating(Reach::of(&argument), |context| {
                argument.eval(&[], &arena, context).map(|it| values.push(it))
            })?;
        }
        let results = self.call(function, &Vec::from_iter(values.iter()), self.may_end())?;
        Ok(match results.first().map(|it| it.as_ref().first()) {
            Some(Datum::Record(outputs)) => Outcome::of(vec![outputs.to_row()], Tag::Plain("CALL")),
            _ => Outcome::Done("CALL".into()),
        })
    }

    /// `DO`.
    pub fn run_block(&mut self, text: &str) -> Result<Outcome> {
        let instance = Instance::new(
            Rc::new(Program::of_block(text)?),
            "PL/pgSQL function inline_code_block",
            None,
            (&[], &Type::Void),
        );
        self.nested(Nesting { may_end: self.may_end(), ..self.nesting }, |this| {
            instance.call(this, &[])
        })?;
        Ok(Outcome::Done("DO".into()))
    }
}
