//! What a running body asks of whoever runs it.

use std::sync::Arc;

use freshet_bind::{BindContext, Variables};
use freshet_expr::{Context, Function, Literal, Scalar};
use freshet_repr::{Column, Error, Result, Row};
use freshet_syntax::Statement;
use freshet_syntax::tree::SessionCommand;

pub trait Host {
    /// All that the meaning of a name depends on.
    type Stamp;
    /// What it keeps of a statement between its runs.
    type Plan: Default;

    fn stamp(&self) -> Self::Stamp;

    fn holds(&self, stamp: &Self::Stamp) -> bool;

    fn binding<T>(
        &mut self,
        variables: Option<&dyn Variables>,
        bind: impl FnOnce(&BindContext<'_>) -> Result<T>,
    ) -> Result<T>;

    fn evaluating<T>(
        &mut self,
        reach: Reach,
        evaluate: impl FnOnce(&dyn Context) -> Result<T>,
    ) -> Result<T>;

    fn execute(
        &mut self,
        statement: &Statement,
        plan: &Self::Plan,
        arguments: &dyn Arguments,
        purpose: Purpose<'_>,
    ) -> Result<Executed>;

    /// `FETCH`, `MOVE`, `CLOSE`, `COMMIT` or `ROLLBACK`.
    fn command(&mut self, command: &SessionCommand) -> Result<Executed>;

    /// A name that no cursor has.
    fn name_cursor(&mut self) -> String;

    /// Starts what [`Host::end_block`] can undo.
    fn begin_block(&mut self) -> Result<()>;

    fn end_block(&mut self, is_undone: bool);

    fn report(&mut self, level: Level, message: Error) -> Result<()>;

    /// Fails once the body should stop. Each round of a loop asks.
    fn check(&mut self) -> Result<()>;
}

pub trait Arguments: Variables {
    /// Of the parameters that [`Variables::named`] has given out.
    fn values(&self) -> Vec<Literal>;
}

/// What an expression may do, besides compute a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// One of its built-in functions asks the session, or has no fixed result.
    pub session: bool,
    pub routines: bool,
}

impl Reach {
    pub fn of(scalar: &Scalar) -> Reach {
        let mut reach = Reach::default();
        scalar.visit(&mut |node| {
            if let Scalar::Call(function, _) = node {
                reach.add(function);
            }
        });
        reach
    }

    pub fn add(&mut self, function: &Function) {
        function.visit_user_routines(&mut |_, _| self.routines = true);
        self.session |=
            function.user_routine().is_none() && !function.volatility().is_maintainable();
    }
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Run,
    /// A `CALL` or `DO`, which may end the transaction if its caller may.
    Call,
    /// A `DECLARE`, whose cursor gets this name.
    Cursor(&'a str),
}

pub type Rows = Box<dyn Iterator<Item = Result<Row>>>;

pub struct Executed {
    /// `None` for a statement that returns no rows.
    pub columns: Option<Arc<[Column]>>,
    pub rows: Rows,
    /// Of the rows that it has written or passed over.
    pub count: Option<u64>,
    /// For each output of a `CALL`, the parameter that was given in its place.
    pub targets: Vec<Option<usize>>,
}

impl Executed {
    pub fn done(count: Option<u64>) -> Executed {
        Executed { columns: None, rows: Box::new(std::iter::empty()), count, targets: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Debug,
    Log,
    Info,
    Notice,
    Warning,
}
