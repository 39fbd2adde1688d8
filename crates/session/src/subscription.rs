//! `SUBSCRIBE`.

use std::time::Instant;

use freshet_expr::Literal;
use freshet_repr::{Interrupt, Result, Row};
use freshet_sql::Subscribe;

use crate::transaction::{Surroundings, Transaction};

/// Dropping it frees its dataflow and its hold on history.
pub struct Subscription(());

pub enum Event {
    /// Finished output rows: all updates of one or more whole times, then any progress row.
    Rows(Vec<Row>),
    /// The deadline has passed.
    Idle,
    /// `UP TO` is reached.
    End,
}

impl Subscription {
    pub fn start(
        _transaction: &Transaction,
        _subscribe: Subscribe,
        _parameters: &[Literal],
        _surroundings: &Surroundings,
    ) -> Result<Subscription> {
        todo!()
    }

    /// Waits for output. With a deadline in the past it returns what is ready.
    pub fn next(&mut self, _deadline: Option<Instant>, _interrupt: &Interrupt) -> Result<Event> {
        todo!()
    }
}
