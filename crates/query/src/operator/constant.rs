//! Rows that the plan itself holds.

use std::rc::Rc;

use freshet_expr::Scalar;
use freshet_repr::{Arena, Row};

use crate::node::Node;
use crate::runtime::Runtime;
use crate::stream;

pub fn rows(runtime: &Rc<Runtime>, rows: Vec<Row>, arity: usize) -> Node {
    let (runtime, rows) = (Rc::clone(runtime), Rc::new(rows));
    let open = move || {
        let rows = Rc::clone(&rows);
        Ok(stream::indexed(&runtime, 0..rows.len(), move |at| Ok(Some((rows[at].clone(), 1)))))
    };
    Node::new(Rc::new(open), arity)
}

pub fn values(runtime: &Rc<Runtime>, rows: Vec<Vec<Scalar>>, arity: usize) -> Node {
    let (runtime, rows) = (Rc::clone(runtime), Rc::new(rows));
    let open = move || {
        let (session, rows, mut arena) = (Rc::clone(&runtime), Rc::clone(&rows), Arena::new());
        Ok(stream::indexed(&runtime, 0..rows.len(), move |at| {
            arena.reset();
            let mut row = Row::default();
            for scalar in &rows[at] {
                row.push(scalar.eval(&[], &arena, session.context())?);
            }
            Ok(Some((row, 1)))
        }))
    };
    Node::new(Rc::new(open), arity)
}
