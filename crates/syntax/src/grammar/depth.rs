//! Bounds how deep the tree gets, since all that reads it recurses.
//!
//! Chains count, as they become deep trees: `a + b + c` has three levels, and so has
//! `a JOIN b JOIN c`. Lists do not.

use freshet_repr::{Error, Result, error, stack};

use super::Reader;

/// The limit for an expression, and again for the queries around it.
const MAX_DEPTH: usize = 2000;

/// A query becomes several nodes of a plan.
pub(super) const QUERY_LEVELS: usize = 8;

/// `BETWEEN SYMMETRIC` repeats its operands, so nesting it doubles the tree each time.
const MAX_REPEATED_TOKENS: usize = 100_000;

/// It takes less than half of a full stack, even in a debug build.
fn max_depth() -> usize {
    MAX_DEPTH.min(stack::scaled(2 * MAX_DEPTH))
}

#[derive(Clone, Copy)]
pub(super) enum Nesting {
    Expression,
    Query,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    /// Of the node being read.
    node: usize,
    /// Of its deepest leaf so far.
    leaf: usize,
}

impl Reader {
    /// Runs `read` further down the tree.
    pub(super) fn descend<T>(
        &mut self,
        nesting: Nesting,
        levels: usize,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.depths[nesting as usize];
        self.depths[nesting as usize] = Depth { node: outer.node + levels, leaf: outer.node };
        self.deepen(nesting, levels)?;
        let item = read(self)?;
        let depth = &mut self.depths[nesting as usize];
        *depth = Depth { node: outer.node, leaf: outer.leaf.max(depth.leaf) };
        Ok(item)
    }

    /// Notes that what the node has so far goes under new ones.
    pub(super) fn deepen(&mut self, nesting: Nesting, levels: usize) -> Result<()> {
        let depth = &mut self.depths[nesting as usize];
        depth.leaf += levels;
        if depth.leaf > max_depth() { Err(self.too_deep()) } else { Ok(()) }
    }

    pub(super) fn is_in_subquery(&self) -> bool {
        self.depths[Nesting::Query as usize].node > 0
    }

    /// How many tokens the tree holds so far.
    pub(super) fn size(&self) -> usize {
        self.parser.index() + self.repeated_tokens
    }

    /// Notes that the tree will hold twice what it has gained since it had this size.
    pub(super) fn repeat_since(&mut self, size: usize) -> Result<()> {
        self.repeated_tokens += self.size() - size;
        if self.repeated_tokens > MAX_REPEATED_TOKENS { Err(self.too_deep()) } else { Ok(()) }
    }

    fn too_deep(&self) -> Error {
        let error = error!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded");
        let hint = "The statement nests too deeply, or chains too many operators. Split it up.";
        self.position().mark(error.with_hint(hint))
    }
}
