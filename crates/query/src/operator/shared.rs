//! Rows that are computed once, as far as anyone reads, for several readers.

use std::cell::RefCell;
use std::rc::Rc;

use freshet_plan::logical::{LocalId, Relation};
use freshet_repr::Result;

use crate::batched::Batched;
use crate::compile::Compiler;
use crate::node::{Node, Operator, Stamp, Version};
use crate::runtime::Runtime;
use crate::store::RowStore;
use crate::{Rows, stream};

/// `Let`.
pub fn bind(
    compiler: &mut Compiler,
    id: LocalId,
    value: Relation,
    (body, wanted): (Relation, &crate::order::Wanted),
) -> Result<Node> {
    let value = compiler.compile(value)?;
    if value.stamp().is_some() {
        let batched = value.batched.as_ref().map(Batched::shared);
        compiler.bind(id, share(&compiler.runtime, value).or_batched(&compiler.runtime, batched));
        return compiler.compile_for(body, wanted);
    }
    // All readers see one evaluation of a volatile value, which lasts until the body starts anew.
    let (evaluation, arity) = (Version::default(), value.arity);
    let value = Node::new(Rc::new(move || value.open()), arity).changing_with(&evaluation);
    compiler.bind(id, share(&compiler.runtime, value));
    let body = compiler.compile(body)?;
    let arity = body.arity;
    let open = move || {
        evaluation.advance();
        body.open()
    };
    Ok(Node::new(Rc::new(open), arity).volatile_if(true))
}

/// A node with the rows of `input` that may be open any number of times at once.
pub fn share(runtime: &Rc<Runtime>, input: Node) -> Node {
    let shared =
        Shared { runtime: Rc::clone(runtime), input: input.clone(), current: RefCell::new(None) };
    Node::new(Rc::new(shared), input.arity).reading(&input)
}

struct Shared {
    runtime: Rc<Runtime>,
    input: Node,
    current: RefCell<Option<Rc<RefCell<Evaluation>>>>,
}

struct Evaluation {
    stamp: Option<Stamp>,
    read: RowStore,
    /// An error stays, for each reader that gets this far.
    unread: Result<Rows>,
}

impl Operator for Shared {
    fn open(self: Rc<Self>) -> Result<Rows> {
        let valid =
            self.current.take().filter(|it| self.input.is_unchanged_since(it.borrow().stamp));
        let evaluation = valid.unwrap_or_else(|| {
            let (stamp, read) = (self.input.stamp(), RowStore::new(&self.runtime));
            Rc::new(RefCell::new(Evaluation { stamp, read, unread: self.input.open() }))
        });
        self.current.replace(Some(Rc::clone(&evaluation)));
        let mut position = 0;
        Ok(stream::generate(move || {
            self.runtime.tick()?;
            let Evaluation { read, unread, .. } = &mut *evaluation.borrow_mut();
            if position == read.len() {
                match read.fill(unread.as_mut().map_err(|error| error.clone())?, 1) {
                    Ok(false) => {}
                    Ok(true) => {
                        *unread = Ok(stream::empty());
                        return Ok(None);
                    }
                    Err(error) => {
                        *unread = Err(error.clone());
                        return Err(error);
                    }
                }
            }
            position += 1;
            Ok(Some(read.get(position - 1)))
        }))
    }
}
