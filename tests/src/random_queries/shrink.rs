//! Making a failing scenario smaller while it fails in the same way.

use std::time::Instant;

use super::check::{Checker, Fault};
use super::scenario::Scenario;
use super::tree::{Role, Tree};
use super::types::Type;

struct Shrinker<'a> {
    checker: &'a mut Checker,
    best: Scenario,
    fault: Fault,
    deadline: Instant,
}

pub fn shrink(
    checker: &mut Checker,
    scenario: &Scenario,
    fault: Fault,
    deadline: Instant,
) -> (Scenario, Fault) {
    let blamed = fault.query.clone();
    let mut shrinker = Shrinker { checker, best: scenario.clone(), fault, deadline };
    shrinker.best.transactions.truncate(shrinker.fault.transactions.max(1));
    shrinker.attempt(|it| it.queries.retain(|query| Some(&query.name) == blamed.as_ref()));
    shrinker.drop_items(|it| &mut it.queries);
    let mut size = usize::MAX;
    while shrinker.best.to_string().len() < size {
        size = shrinker.best.to_string().len();
        shrinker.round();
    }
    (shrinker.best, shrinker.fault)
}

impl Shrinker<'_> {
    fn round(&mut self) {
        self.attempt(drop_unread);
        // Most faults do not need the history, only the data that it leaves.
        self.attempt(|it| {
            let later = it.transactions.split_off(1).into_iter().filter(|later| later.commits);
            it.transactions[0].statements.extend(later.flat_map(|later| later.statements));
        });
        for query in 0..self.best.queries.len() {
            self.simplify(true, |it| &mut it.queries[query].tree);
        }
        self.attempt(drop_unread);
        for view in 0..self.best.views.len() {
            self.attempt(|it| it.views[view].indexed = false);
            self.attempt(|it| it.views[view].materialized = false);
            self.simplify(false, |it| &mut it.views[view].query);
        }
        for index in 0..self.best.transactions.len() {
            self.drop_items(|it| &mut it.transactions[index].statements);
        }
        self.drop_items(|it| &mut it.schema);
    }

    /// Keeps the change if the fault stays.
    fn attempt(&mut self, change: impl FnOnce(&mut Scenario)) -> bool {
        let mut candidate = self.best.clone();
        change(&mut candidate);
        if Instant::now() > self.deadline || candidate.to_string() == self.best.to_string() {
            return false;
        }
        let last = candidate.transactions.len();
        let (faults, _) = self.checker.check(&candidate);
        let Some(fault) = faults.into_iter().find(|fault| fault.kind == self.fault.kind) else {
            return false;
        };
        // The script ends with the reads that show the fault.
        let later = &mut candidate.transactions[fault.transactions.clamp(1, last)..];
        later.iter_mut().for_each(|transaction| transaction.statements.clear());
        (self.best, self.fault) = (candidate, fault);
        true
    }

    /// Drops runs of items, the longest first.
    fn drop_items<T>(&mut self, list: impl Fn(&mut Scenario) -> &mut Vec<T>) {
        let mut run = list(&mut self.best).len();
        while run > 0 {
            let mut start = 0;
            while start < list(&mut self.best).len() {
                let end = list(&mut self.best).len().min(start + run);
                if !self.attempt(|it| drop(list(it).drain(start..end))) {
                    start = end;
                }
            }
            run /= 2;
        }
    }

    /// Replaces the nodes of a tree by shorter ones, parents first.
    fn simplify(&mut self, any_columns: bool, root: impl Fn(&mut Scenario) -> &mut Tree) {
        let mut index = 0;
        while Instant::now() < self.deadline {
            let tree = root(&mut self.best).clone();
            let nodes = tree.nodes();
            let Some(&node) = nodes.get(index) else { break };
            // Some expressions must be repeated, as those of a `GROUP BY` are.
            let is_repeated = nodes.iter().filter(|other| **other == node).count() > 1;
            let replaced = stand_ins(node, any_columns && index == 0).iter().any(|new| {
                let mut replace = |picks: &dyn Fn(&Tree) -> bool| {
                    self.attempt(|it| *root(it) = tree.replacing(picks, new))
                };
                replace(&|other| std::ptr::eq(other, node))
                    || is_repeated && replace(&|other| other == node)
            });
            index += usize::from(!replaced);
        }
    }
}

/// Shorter trees that can take the place of `node`, the shortest first.
fn stand_ins(node: &Tree, any_columns: bool) -> Vec<Tree> {
    let plainest = |ty: &Type| Tree::value(*ty, ty.literal(Some(ty.plainest_value())));
    let mut trees = match &node.role {
        Role::Fixed => return Vec::new(),
        Role::Optional => vec![Tree::text("")],
        Role::From => Vec::new(),
        Role::Value(ty) => vec![plainest(ty)],
        Role::Query(types) => {
            let values = Tree::list(types.iter().map(plainest).collect());
            vec![Tree::new(node.role.clone(), "SELECT $0", [values])]
        }
    };
    let fits = |inner: &Tree| match inner.role {
        Role::Optional => false,
        Role::Query(_) if any_columns => true,
        _ => inner.role == node.role,
    };
    trees.extend(nearest(node, &fits).into_iter().cloned());
    let length = node.to_string().len();
    trees.retain(|tree| tree.to_string().len() < length);
    trees.sort_by_cached_key(|tree| tree.to_string().len());
    trees.dedup();
    trees
}

/// The topmost trees below `node` that fit.
fn nearest<'a>(node: &'a Tree, fits: &dyn Fn(&Tree) -> bool) -> Vec<&'a Tree> {
    let below = |child| if fits(child) { vec![child] } else { nearest(child, fits) };
    node.children.iter().flat_map(below).collect()
}

/// Drops the views and tables that no query reads, and the statements about them.
fn drop_unread(scenario: &mut Scenario) {
    let words = |sql: &str| -> Vec<String> {
        sql.split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect()
    };
    let mut read: Vec<_> =
        scenario.queries.iter().flat_map(|it| words(&it.tree.to_string())).collect();
    for view in scenario.views.iter().rev() {
        if read.contains(&view.name) {
            read.extend(words(&view.query.to_string()));
        }
    }
    scenario.views.retain(|view| read.contains(&view.name));
    let is_about_read = |sql: &String| {
        words(sql).iter().all(|word| !word.starts_with("table") || read.contains(word))
    };
    scenario.schema.retain(is_about_read);
    scenario.transactions.iter_mut().for_each(|it| it.statements.retain(is_about_read));
}
