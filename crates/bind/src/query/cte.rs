//! `WITH`: plain, `RECURSIVE` and `MUTUALLY RECURSIVE`.

use std::collections::HashSet;
use std::sync::Arc;

use freshet_expr::{CastContext, Scalar};
use freshet_plan::logical::{LocalId, RecursionLimit, Relation};
use freshet_repr::{Column, Error, Result, Type, bail, error};
use freshet_syntax::tree::{
    self, Alias, Ident, ObjectName, Position, QueryBody, Recursion, SetOperation, SetOperator,
    TypeName, With,
};

use super::from::wrong_count;
use crate::object::repeated_column;
use crate::planner::rows::RowOrder;
use crate::planner::slot::node_size;
use crate::planner::{NESTING_COST, too_complex};
use crate::query::from::rename;
use crate::query::set_operation::{align, union};
use crate::query::{Output, Tail, check_width, resolve_fields};
use crate::scope::Field;
use crate::{Binder, Resolver, Typing};

/// How many items of `WITH RECURSIVE` may wait for later ones at a time.
const MAX_WAITING: usize = 100;

/// The `WITH` items in scope.
#[derive(Default)]
pub(crate) struct Ctes {
    /// Outermost first.
    items: Vec<Cte>,
    /// The names of plain items that are not in scope yet, for a hint.
    later: Vec<String>,
    /// The references that recursive terms under way have made to themselves.
    references: Vec<SelfReference>,
    /// The bound items of the lists under way, each after those that it reads.
    values: Vec<(LocalId, Relation)>,
    waiting: usize,
}

struct Cte {
    name: String,
    id: LocalId,
    state: State,
    /// Whether it waits for another item of its list to be bound.
    waits: bool,
}

enum State {
    /// An item of `WITH RECURSIVE`, which is bound when it is first needed.
    Unbound {
        syntax: Arc<tree::Cte>,
        list_end: usize,
        levels: usize,
    },
    /// Being bound, and not a `UNION`.
    Opaque,
    BaseTerm(Arc<tree::Cte>),
    /// The last so many fields are those of `SEARCH` and `CYCLE`.
    RecursiveTerm(LocalId, Vec<Field>, usize),
    Bound {
        fields: Vec<Field>,
        arity: usize,
        order: RowOrder,
    },
    /// A statement that writes, and has no `RETURNING`.
    Silent,
}

struct SelfReference {
    id: LocalId,
    name: String,
    position: Position,
    /// That of the query whose `FROM` has it.
    depth: usize,
}

fn misplaced(name: &str, place: &str, position: Position) -> Error {
    position.mark(error!(
        INVALID_RECURSION,
        "recursive reference to query \"{name}\" must not appear {place}"
    ))
}

impl Ctes {
    pub fn mark(&self) -> usize {
        self.references.len()
    }

    /// Fails if a recursive term has referred to itself since `mark`.
    pub fn forbid_since(&self, mark: usize, construct: &str) -> Result<()> {
        let Some(found) = self.references.get(mark) else { return Ok(()) };
        Err(misplaced(&found.name, &format!("within {construct}"), found.position))
    }

    /// Whether the query at `depth` has referred to its own recursive term since `mark`.
    pub fn recurses_since(&self, mark: usize, depth: usize) -> bool {
        self.references.iter().skip(mark).any(|reference| reference.depth == depth)
    }

    pub fn hint_at_later_cte(&self, error: Error, name: &ObjectName) -> Error {
        match name.unqualified() {
            Some(name) if self.later.contains(&name.value) => error
                .with_detail(format!(
                    "There is a WITH item named \"{name}\", but it cannot be referenced from this part of the query."
                ))
                .with_hint("Use WITH RECURSIVE, or re-order the WITH items to remove forward references."),
            _ => error,
        }
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub fn truncate(&mut self, count: usize) {
        self.items.truncate(count);
    }

    pub fn has_since(&self, first: usize, name: &str) -> bool {
        self.items[first..].iter().any(|item| item.name == name)
    }

    /// Adds a statement that writes, with the `fields` of its `RETURNING`.
    pub fn push_written(
        &mut self,
        alias: &Alias,
        id: LocalId,
        fields: Option<Vec<Field>>,
    ) -> Result<()> {
        let mut state = State::Silent;
        if let Some(mut fields) = fields {
            name_fields(&mut fields, alias)?;
            state = State::Bound { arity: fields.len(), fields, order: RowOrder::default() };
        }
        self.items.push(Cte { name: alias.name.value.clone(), id, state, waits: false });
        Ok(())
    }

    fn push(&mut self, syntax: &tree::Cte, id: LocalId, state: State) {
        self.items.push(Cte { name: syntax.alias.name.value.clone(), id, state, waits: false });
    }
}

pub(crate) fn repeated_item(Alias { name, .. }: &Alias) -> Error {
    let error = error!(DUPLICATE_ALIAS, "WITH query name \"{name}\" specified more than once");
    name.position().mark(error)
}

pub(super) fn name_fields(fields: &mut [Field], alias: &Alias) -> Result<()> {
    rename(fields, alias, "WITH query").map_err(|error| alias.name.position().mark(error))
}

impl Binder<'_> {
    /// Binds `body` with the items of `lists` in scope.
    pub(crate) fn with(
        &mut self,
        lists: &[With],
        body: impl FnOnce(&mut Self) -> Result<Output>,
    ) -> Result<Output> {
        let Some((with, inner)) = lists.split_first() else { return body(self) };
        let body = |binder: &mut Self| binder.with(inner, body);
        let first = self.ctes.items.len();
        let output = match with.recursion {
            Recursion::Mutual(limit) => {
                self.check_list(&with.items)?;
                self.mutually_recursive(&with.items, limit, body)?
            }
            Recursion::None | Recursion::Recursive => {
                let values = self.lasting_items(with)?;
                let mut output = body(self)?;
                for (id, value) in values.into_iter().rev() {
                    output.relation = value.let_in(id, output.relation);
                }
                output
            }
        };
        self.ctes.items.truncate(first);
        Ok(output)
    }

    /// Binds the items of `with` and leaves them in scope. Each value comes after those that it reads.
    pub(crate) fn lasting_items(&mut self, with: &With) -> Result<Vec<(LocalId, Relation)>> {
        let (list, first) = (&with.items, self.ctes.items.len());
        self.check_list(list)?;
        match with.recursion {
            Recursion::None => self.plain_list(list)?,
            Recursion::Recursive => self.recursive_list(list)?,
            Recursion::Mutual(limit) => {
                let nothing = |_: &mut Self| Ok(Output::new(Relation::unit(), Vec::new()));
                let whole = self.mutually_recursive(list, limit, nothing)?.relation;
                return self.each_binding(whole, first);
            }
        }
        let own: HashSet<_> = self.ctes.items[first..].iter().map(|item| item.id).collect();
        Ok(self.ctes.values.extract_if(.., |(id, _)| own.contains(id)).collect())
    }

    /// Gives each of the items from `first` on a copy of the loop `whole` that yields it.
    fn each_binding(&mut self, whole: Relation, first: usize) -> Result<Vec<(LocalId, Relation)>> {
        let Relation::LetRec { bindings, limit, .. } = whole else { return Ok(Vec::new()) };
        let mut size = 0;
        bindings.iter().for_each(|(_, value)| value.visit(&mut |node| size += node_size(node)));
        self.planner.spend(size.saturating_mul(bindings.len()))?;
        let mut values = Vec::new();
        for (index, (id, value)) in bindings.iter().enumerate() {
            let body = Box::new(Relation::Local { id: *id, arity: value.arity() });
            let copy = self.planner.new_local();
            self.ctes.items[first + index].id = copy;
            values.push((copy, Relation::LetRec { bindings: bindings.clone(), limit, body }));
        }
        Ok(values)
    }

    fn check_list(&mut self, list: &[Arc<tree::Cte>]) -> Result<()> {
        let mut names = HashSet::new();
        for alias in list.iter().map(|cte| &cte.alias) {
            self.planner.spend(NESTING_COST)?;

            if !names.insert(&alias.name.value) {
                return Err(repeated_item(alias));
            }
        }
        Ok(())
    }

    fn plain_list(&mut self, list: &[Arc<tree::Cte>]) -> Result<()> {
        self.ctes.later.extend(list.iter().rev().map(|cte| cte.alias.name.value.clone()));
        for cte in list {
            let id = self.planner.new_local();
            let state = self.define(cte, id, None)?;
            self.ctes.later.pop();
            self.ctes.push(cte, id, state);
        }
        Ok(())
    }

    fn define(&mut self, cte: &tree::Cte, id: LocalId, defines: Option<usize>) -> Result<State> {
        let mut output = self.defining(&cte.query, defines)?;
        output.number_values();
        let Output { relation, arity, mut fields, order } = output;
        if (cte.traversal.search.is_some() || cte.traversal.cycle.is_some())
            && !matches!(relation, Relation::RecursiveUnion { .. })
        {
            fail!(cte.alias.name.position(), SYNTAX_ERROR, "WITH query is not recursive");
        }
        resolve_fields(&mut self.typing(), &mut fields)?;
        name_fields(&mut fields, &cte.alias)?;
        self.ctes.values.push((id, relation));
        Ok(State::Bound { fields, arity, order })
    }

    fn recursive_list(&mut self, list: &[Arc<tree::Cte>]) -> Result<()> {
        let (first, levels) = (self.ctes.items.len(), self.scopes.levels.len());
        let list_end = first + list.len();
        for cte in list {
            let id = self.planner.new_local();
            self.ctes.push(cte, id, State::Unbound { syntax: Arc::clone(cte), list_end, levels });
        }
        (first..list_end).try_for_each(|index| self.bind_item(index))
    }

    /// Binds an item of `WITH RECURSIVE`, if that is still to do, in the scope of its list.
    fn bind_item(&mut self, index: usize) -> Result<()> {
        let State::Unbound { syntax, list_end, levels } = &self.ctes.items[index].state else {
            return Ok(());
        };
        let (syntax, list_end, levels) = (syntax.clone(), *list_end, *levels);
        let is_union = matches!(&syntax.query.body, QueryBody::SetOperation(it) if it.operator == SetOperator::Union);
        self.ctes.items[index].state =
            if is_union { State::BaseTerm(syntax.clone()) } else { State::Opaque };
        let inner_items = self.ctes.items.split_off(list_end);
        let inner_levels = self.scopes.levels.split_off(levels);
        let state = self.define(&syntax, self.ctes.items[index].id, Some(index));
        self.scopes.levels.extend(inner_levels);
        self.ctes.items.truncate(list_end);
        self.ctes.items.extend(inner_items);
        self.ctes.items[index].state = state?;
        Ok(())
    }

    /// Binds a later item of a list while the earlier one that needs it waits.
    fn bind_early(&mut self, index: usize, list_end: usize) -> Result<()> {
        if self.ctes.waiting == MAX_WAITING || freshet_repr::stack::is_half_used() {
            return Err(too_complex());
        }
        let under_way =
            |item: &Cte| !matches!(item.state, State::Unbound { .. } | State::Bound { .. });
        let waiter =
            self.ctes.items[..list_end].iter().rposition(|item| under_way(item) && !item.waits);
        let set =
            |ctes: &mut Ctes, waits| waiter.inspect(|waiter| ctes.items[*waiter].waits = waits);
        set(&mut self.ctes, true);
        self.ctes.waiting += 1;
        self.bind_item(index)?;
        self.ctes.waiting -= 1;
        set(&mut self.ctes, false);
        Ok(())
    }

    /// The rows of the `WITH` item of this name, if there is one, and how many of its last columns `*` leaves out.
    pub(crate) fn cte_reference(&mut self, name: &Ident) -> Result<Option<(Output, usize)>> {
        let (name, position) = (&*name.value, name.position());
        self.planner.spend(self.ctes.items.len() / NESTING_COST)?;
        let Some(index) = self.ctes.items.iter().rposition(|item| item.name == name) else {
            return Ok(None);
        };
        if let State::Unbound { list_end, .. } = self.ctes.items[index].state {
            self.bind_early(index, list_end)?;
        }
        let Cte { id, state, waits, .. } = &self.ctes.items[index];
        let hidden = if let State::RecursiveTerm(_, _, hidden) = state { *hidden } else { 0 };
        let output = match state {
            _ if *waits => fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "mutual recursion between WITH items is not implemented"
            ),
            State::Bound { fields, arity, order } => {
                let relation = Relation::Local { id: *id, arity: *arity };
                Output { relation, arity: *arity, fields: fields.clone(), order: order.clone() }
            }
            State::RecursiveTerm(id, fields, _) => {
                if self.ctes.references.iter().any(|reference| reference.id == *id) {
                    return Err(misplaced(name, "more than once", position));
                }
                let depth = self.scopes.depth();
                let reference = SelfReference { id: *id, name: name.to_owned(), position, depth };
                self.ctes.references.push(reference);
                Output::new(Relation::Local { id: *id, arity: fields.len() }, fields.clone())
            }
            State::Silent => fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "WITH query \"{name}\" does not have a RETURNING clause"
            ),
            State::BaseTerm(_) => {
                return Err(misplaced(name, "within its non-recursive term", position));
            }
            State::Opaque | State::Unbound { .. } => fail!(
                position,
                INVALID_RECURSION,
                "recursive query \"{name}\" does not have the form non-recursive-term UNION [ALL] recursive-term"
            ),
        };
        self.planner.spend(output.arity)?;
        Ok(Some((output, hidden)))
    }

    /// The `UNION` that defines item `index` of `WITH RECURSIVE`; it need not be recursive.
    pub(crate) fn recursive_union(
        &mut self,
        index: usize,
        SetOperation { left: base, right: step, all, .. }: &SetOperation,
        tail: Tail<'_>,
    ) -> Result<Output> {
        let State::BaseTerm(syntax) = &self.ctes.items[index].state else {
            return Err(Error::internal("a recursive query is bound twice"));
        };
        let syntax = syntax.clone();
        let mut base = self.unresolved(base)?;
        let width = base.fields.len();
        let traversing = self.traversing_step(&syntax, &mut base, step)?;
        let mut working = base.fields.clone();
        for (place, Field { value, .. }) in working.iter_mut().enumerate() {
            value.scalar = Scalar::Column(place);
            if value.ty == Type::Unknown {
                value.ty = Type::Text;
            }
        }
        name_fields(&mut working, &syntax.alias)?;
        let id = self.planner.new_local();
        self.ctes.items[index].state =
            State::RecursiveTerm(id, working.clone(), working.len() - width);
        let step = self.unresolved(traversing.as_deref().unwrap_or(step))?;
        self.ctes.items[index].state = State::Opaque;
        let recursive = self.ctes.references.extract_if(.., |found| found.id == id).count() > 0;
        let (base, step, fields) = align(&mut self.typing(), "UNION", base, step, !all)?;

        for field in fields.iter().filter(|_| !all) {
            if self.names.equality_of(&field.value)?.is_some() {
                return Err(crate::expression::collation::needs_bytes("UNION in WITH RECURSIVE"));
            }
        }
        if !recursive {
            return Ok(Output::new(union(base, step, *all), fields));
        }
        let clauses = [
            (!tail.order_by.is_empty(), "ORDER BY"),
            (tail.offset.is_some(), "OFFSET"),
            (tail.limit.is_some(), "LIMIT"),
        ];
        if let Some((_, clause)) = clauses.iter().find(|(present, _)| *present) {
            bail!(FEATURE_NOT_SUPPORTED, "{clause} in a recursive query is not implemented");
        }
        for (number, (first, overall)) in (1..).zip(working.iter().zip(&fields)) {
            let (first, overall) = (&first.value, &overall.value);
            if (&first.ty, first.typmod) != (&overall.ty, overall.typmod) {
                let mismatch = error!(
                    DATATYPE_MISMATCH,
                    "recursive query \"{}\" column {number} has type {} in non-recursive term but type {} overall",
                    syntax.alias.name.value,
                    first.ty.format(first.typmod),
                    overall.ty.format(overall.typmod)
                );
                let hint = "Cast the output of the non-recursive term to the correct type.";
                return Err(first.position.mark(mismatch.with_hint(hint)));
            }
        }
        let (base, step) = (Box::new(base), Box::new(step));
        Ok(Output::new(Relation::RecursiveUnion { id, base, step, distinct: !all }, fields))
    }

    fn mutually_recursive(
        &mut self,
        list: &[Arc<tree::Cte>],
        limit: Option<RecursionLimit>,
        body: impl FnOnce(&mut Self) -> Result<Output>,
    ) -> Result<Output> {
        let mut declared = Vec::new();
        for cte in list {
            let (id, columns) =
                (self.planner.new_local(), declared_columns(&mut self.names, &cte.alias)?);
            let (fields, arity) = (Field::of_columns(&columns, None), columns.len());
            self.ctes.push(cte, id, State::Bound { fields, arity, order: RowOrder::default() });
            declared.push((id, columns));
        }
        let references = self.ctes.mark();
        let mut bindings = Vec::new();
        for (cte, (id, columns)) in list.iter().zip(declared) {
            let output = self.unresolved(&cte.query)?;
            bindings
                .push((id, cast_to_declared(&mut self.typing(), output, &columns, &cte.alias)?));
        }
        self.ctes.forbid_since(references, "WITH MUTUALLY RECURSIVE")?;
        let output = body(self)?;
        let relation = Relation::LetRec { bindings, limit, body: Box::new(output.relation) };
        Ok(Output { relation, ..output })
    }
}

pub(crate) fn declared_columns(names: &mut Resolver<'_>, alias: &Alias) -> Result<Vec<Column>> {
    let Alias { name: query, columns } = alias;
    check_width(columns.len())?;
    let untyped = |position: Position| {
        let problem =
            format!("recursive query \"{query}\" must declare its columns and their types");
        let hint = format!("Write {query} (column type, ...) AS (query).");
        position.mark(error!(SYNTAX_ERROR, "{problem}").with_hint(hint))
    };
    if columns.is_empty() {
        return Err(untyped(query.position()));
    }
    let mut seen = HashSet::new();
    let declare = |(name, data_type): &(Ident, Option<TypeName>)| {
        let (name, position) = (name.value.clone(), name.position());
        if !seen.insert(name.clone()) {
            return Err(position.mark(repeated_column(&name)));
        }
        let (ty, typmod) = names.data_type(data_type.as_ref().ok_or_else(|| untyped(position))?)?;
        Ok(Column { typmod, ..Column::new(name, ty) })
    };
    columns.iter().map(declare).collect()
}

fn cast_to_declared(
    typing: &mut Typing<'_, '_>,
    output: Output,
    columns: &[Column],
    alias: &Alias,
) -> Result<Relation> {
    let name = &alias.name;
    if output.fields.len() != columns.len() {
        return Err(name.position().mark(wrong_count("WITH query", alias, output.fields.len())));
    }
    let cast = |(field, column): (&Field, &Column)| {
        let (value, context) = (field.value.clone(), CastContext::Assignment);
        typing.coerce_or(value, &column.ty, column.typmod, context, |found| {
            error!(
                DATATYPE_MISMATCH,
                "column \"{}\" of recursive query \"{name}\" is of type {} but expression is of type {found}",
                column.name,
                column.ty
            )
            .with_hint("You will need to rewrite or cast the expression.")
        })
    };
    let scalars = output.fields.iter().zip(columns).map(cast).collect::<Result<_>>()?;
    Ok(output.select(scalars))
}
