//! Running an immutable function where there is no session: in a dataflow, or for an index.
//!
//! It sees only its package, so it can read no table, and whatever has no fixed result is refused. Nobody can
//! cancel it, so each call has a deadline, past which its dataflow is suspended.

mod source;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use freshet_bind::{BindContext, Command, Variables};
use freshet_catalog::{Catalog, builtin};
use freshet_expr::{Context, Function};
use freshet_plan::logical::Relation;
use freshet_plpgsql::{Arguments, Executed, Host, Instance, Level, Purpose, Reach};
use freshet_repr::{
    ClusterId, Column, Datum, Error, ObjectId, Result, Row, SqlState, TimeZone, error, memory,
    stack,
};
use freshet_syntax::Statement;
use freshet_syntax::tree::SessionCommand;

use self::source::Nothing;
use super::host::{not_volatile, plain};
use super::{called_id, compile, routine_of, too_deep};
use crate::stream::repeat_rows;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const CHECKS_PER_LOOK: u32 = 256;
const MAX_DEPTH: usize = 500;
const MEMORY_LIMIT: usize = 256 << 20;
/// Of the functions that a thread keeps compiled.
const MAX_KEPT: usize = 64;

thread_local! {
    static KEPT: RefCell<Vec<(Function, Rc<World>)>> = const { RefCell::new(Vec::new()) };
}

/// One function with all that it may call.
struct World {
    catalog: Catalog,
    time_zone: TimeZone,
    instances: RefCell<Vec<(Function, Rc<Instance<Detached>>)>>,
    depth: Cell<usize>,
    checks: Cell<u32>,
    /// Set at the first look at the clock.
    deadline: Cell<Option<Instant>>,
}

#[derive(Clone)]
struct Detached {
    world: Rc<World>,
    routine: ObjectId,
}

impl World {
    fn new(catalog: Catalog, time_zone: &TimeZone) -> Rc<World> {
        let (instances, depth, checks, deadline) = Default::default();
        Rc::new(World { catalog, time_zone: time_zone.clone(), instances, depth, checks, deadline })
    }

    fn call(self: &Rc<World>, function: &Function, arguments: &[Datum<'_>]) -> Result<Vec<Row>> {
        let (id, depth) = (called_id(function)?, self.depth.get());
        if depth >= MAX_DEPTH || (depth > 0 && stack::is_half_used()) {
            return Err(too_deep());
        } else if depth == 0 {
            self.deadline.set(None);
        }
        let types = (function.argument_types(), function.returns());
        let is_same = |(own, _): &&(Function, _)| {
            called_id(own).is_ok_and(|it| it == id)
                && (own.argument_types(), own.returns()) == types
        };
        let known = self.instances.borrow().iter().find(is_same).map(|it| Rc::clone(&it.1));
        let instance = match known {
            Some(instance) => instance,
            None => {
                let (object, routine) = routine_of(&self.catalog, id)?;
                let instance = Rc::new(compile(object, routine, types)?);
                self.instances.borrow_mut().push((function.clone(), Rc::clone(&instance)));
                instance
            }
        };
        let host = &mut Detached { world: Rc::clone(self), routine: id };
        host.check()?;
        self.depth.set(depth + 1);
        let rows = instance.call(host, arguments);
        self.depth.set(depth);
        rows
    }
}

/// Lets this process run functions out of their packages.
pub fn install_detached_calls() {
    freshet_expr::install_detached_calls(call_packaged);
}

fn call_packaged(
    function: &Function,
    arguments: &[Datum<'_>],
    context: &dyn Context,
) -> Result<Vec<Row>> {
    let Some(package) = function.user_routine().and_then(|it| it.package.as_ref()) else {
        return Err(Error::unsupported(format!(
            "calling {}() where there is no session",
            function.shown_name()
        )));
    };
    let is_same = |(own, world): &&(Function, Rc<World>)| {
        own.user_routine()
            .and_then(|it| it.package.as_ref())
            .is_some_and(|own| std::ptr::eq(own, package))
            && world.time_zone.name() == context.time_zone().name()
    };
    if let Some(world) =
        KEPT.with_borrow(|kept| kept.iter().find(is_same).map(|it| Rc::clone(&it.1)))
    {
        return world.call(function, arguments);
    }
    let world = World::new(Catalog::of_package(package)?, context.time_zone());
    KEPT.with_borrow_mut(|kept| {
        kept.truncate(MAX_KEPT - 1);
        kept.insert(0, (function.clone(), Rc::clone(&world)));
    });
    world.call(function, arguments)
}

/// For a call while a statement is still being bound.
pub fn call_in(
    catalog: &Catalog,
    function: &Function,
    arguments: &[Datum<'_>],
    time_zone: &TimeZone,
) -> Result<Vec<Row>> {
    World::new(catalog.clone(), time_zone).call(function, arguments)
}

fn not_immutable(what: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "a function that runs as IMMUTABLE cannot {what}")
}

fn check_reach(reach: Reach) -> Result<()> {
    if reach.session {
        Err(not_immutable("call a built-in function that is stable or volatile"))
    } else {
        Ok(())
    }
}

impl Context for Detached {
    fn time_zone(&self) -> &TimeZone {
        &self.world.time_zone
    }

    fn call_routine(&self, function: &Function, arguments: &[Datum<'_>]) -> Result<Vec<Row>> {
        self.world.call(function, arguments)
    }

    fn check_interrupt(&self) -> Result<()> {
        let World { checks, deadline, catalog, .. } = &*self.world;
        if checks.replace(checks.get().wrapping_add(1)) % CHECKS_PER_LOOK != CHECKS_PER_LOOK - 1 {
            return Ok(());
        }
        let now = Instant::now();
        deadline.set(deadline.get().or(Some(now + TIME_LIMIT)));
        if deadline.get().is_some_and(|it| now > it) {
            let (name, seconds) =
                (&routine_of(catalog, self.routine)?.0.name, TIME_LIMIT.as_secs());
            let error = error!(
                QUERY_CANCELED,
                "a call of function {name}() took more than {seconds} seconds"
            );
            memory::give_up(&error);
            return Err(error);
        }
        memory::check()
    }
}

impl Host for Detached {
    type Stamp = ();
    type Plan = RefCell<Option<(Relation, Option<std::sync::Arc<[Column]>>)>>;

    fn stamp(&self) {}

    fn holds(&self, (): &()) -> bool {
        true
    }

    fn binding<T>(
        &mut self,
        variables: Option<&dyn Variables>,
        bind: impl FnOnce(&BindContext<'_>) -> Result<T>,
    ) -> Result<T> {
        let catalog = &self.world.catalog;
        let (object, routine) = routine_of(catalog, self.routine)?;
        bind(&BindContext {
            catalog,
            database: catalog.schema_of(object).and_then(|it| it.parent).unwrap_or(object.id),
            role: builtin::SUPERUSER_ID,
            session_role: builtin::SUPERUSER_ID,
            search_path: &routine.search_path,
            cluster: ClusterId(0),
            context: self,
            new_id: &|| 0,
            upstreams: None,
            contents: &Nothing,
            variables,
            cursors: None,
        })
        .map_err(|error| match error.state {
            SqlState::UNDEFINED_TABLE => {
                not_immutable("read or write a table").with_detail(&*error.message)
            }
            _ => error,
        })
    }

    #[inline]
    fn evaluating<T>(
        &mut self,
        reach: Reach,
        evaluate: impl FnOnce(&dyn Context) -> Result<T>,
    ) -> Result<T> {
        check_reach(reach).and_then(|()| evaluate(self))
    }

    fn execute(
        &mut self,
        statement: &Statement,
        plan: &Self::Plan,
        arguments: &dyn Arguments,
        _: Purpose<'_>,
    ) -> Result<Executed> {
        let known = plan.borrow().clone();
        let (mut relation, columns) = match known {
            Some(known) => known,
            None if statement.is_ddl() || statement.session_command().is_some() => {
                return not_volatile(statement);
            }
            None => {
                let bound = self.binding(Some(arguments), |context| {
                    freshet_ddl::bind(statement, None, context)
                })?;
                let Command::Select { relation, .. } = bound.command else {
                    return not_volatile(statement);
                };
                if !relation.collections().is_empty() {
                    return Err(not_immutable("read or write a table"));
                }
                let mut reach = Reach::default();
                relation.visit_functions(&mut |function| reach.add(function));
                check_reach(reach)?;
                plan.borrow_mut().insert((relation, plain(&bound.columns.map(Rc::from)))).clone()
            }
        };
        relation.bind_parameters(&arguments.values());
        let relation = self.binding(None, |it| {
            freshet_plan::optimize(relation, &it.environment(it.cluster), it.context)
        })?;
        let rows = freshet_query::execute(
            relation,
            Rc::new(Nothing),
            Rc::new(self.clone()),
            MEMORY_LIMIT,
        )?;
        Ok(Executed { columns, rows: Box::new(repeat_rows(rows)), ..Executed::done(None) })
    }

    fn command(&mut self, _: &SessionCommand) -> Result<Executed> {
        Err(not_immutable("use a cursor or end a transaction"))
    }

    fn name_cursor(&mut self) -> String {
        String::new()
    }

    fn begin_block(&mut self) -> Result<()> {
        Ok(())
    }

    fn end_block(&mut self, _: bool) {}

    /// There is no client to tell.
    fn report(&mut self, _: Level, _: Error) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn check(&mut self) -> Result<()> {
        self.check_interrupt()
    }
}
