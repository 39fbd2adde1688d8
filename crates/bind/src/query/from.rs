//! The items of `FROM`.

use crate::view::mentions::address;
use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::{Item, NamedRelation, Object};
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Error, Result, Type, bail, error};
use freshet_syntax::tree::{Alias, FromItem, ObjectName, Position};

use crate::names::missing_relation;
use crate::planner::NESTING_COST;
use crate::planner::rows::Rows;
use crate::query::Output;
use crate::scope::{Field, Range, open_columns};
use crate::typing::Typed;
use crate::view::mentions::RelationMention;
use crate::{Binder, Clause};

pub(crate) fn wrong_count(what: &str, Alias { name, columns }: &Alias, available: usize) -> Error {
    error!(
        INVALID_COLUMN_REFERENCE,
        "{what} \"{name}\" has {available} columns available but {} columns specified",
        columns.len()
    )
}

/// Renames the first of `fields` as `alias` says.
pub(crate) fn rename(fields: &mut [Field], alias: &Alias, what: &str) -> Result<()> {
    if alias.columns.len() > fields.len() {
        return Err(wrong_count(what, alias, fields.len()));
    }
    for (field, (name, data_type)) in fields.iter_mut().zip(&alias.columns) {
        if data_type.is_some() {
            fail!(name.position(), SYNTAX_ERROR, "a column definition list is not allowed here");
        }
        field.name.clone_from(&name.value);
    }
    Ok(())
}

impl Binder<'_> {
    /// Joins `items` to `rows`, and adds their ranges to the current query.
    pub(crate) fn join_all(&mut self, mut rows: Rows, items: &[FromItem]) -> Result<Rows> {
        for item in items {
            let first = self.scopes.level().ranges.len();
            let next = self.item_rows(item)?;
            self.check_distinct_names(0, first)?;
            rows = rows.product(next);
        }
        Ok(rows)
    }

    /// Checks that no range from `second` on is named like one in `first..second`.
    pub(crate) fn check_distinct_names(&mut self, first: usize, second: usize) -> Result<()> {
        self.planner.spend((second - first) / NESTING_COST)?;
        let (before, after) = self.scopes.level().ranges[first..].split_at(second - first);
        let table = |range: &Range| range.object.as_ref().filter(|_| !range.aliased).map(|o| o.id);
        for new in after.iter().filter(|range| !range.name_hidden) {
            let Some(name) = &new.name else { continue };
            let clashes = |old: &Range| {
                let other_table = table(old).zip(table(new)).is_some_and(|(a, b)| a != b);
                old.name == new.name && !old.name_hidden && !other_table
            };
            if before.iter().any(clashes) {
                bail!(DUPLICATE_ALIAS, "table name \"{name}\" specified more than once");
            }
        }
        Ok(())
    }

    pub(crate) fn item_rows(&mut self, item: &FromItem) -> Result<Rows> {
        let rows = self.rows_of_item(item)?;
        let is_range = !matches!(item, FromItem::Join(join) if join.alias.is_none());
        if let Some((mentions, range)) = self
            .names
            .mentions
            .as_mut()
            .zip(self.scopes.level().ranges.last_mut())
            .filter(|_| is_range)
        {
            range.origin = address(item);
            let columns = range.columns.iter().map(|it| it.name.clone()).collect();
            mentions.ranges.extend(range.name.clone().map(|name| (range.origin, (name, columns))));
        }
        Ok(rows)
    }

    fn rows_of_item(&mut self, item: &FromItem) -> Result<Rows> {
        self.planner.spend(if matches!(item, FromItem::Join(_)) { 0 } else { NESTING_COST })?;
        match item {
            FromItem::Relation { name, is_only, alias } => {
                let rows = self.named_range(name, alias.as_ref(), *is_only)?;
                self.mark_for_locking(rows)
            }
            FromItem::Subquery { query, is_lateral, alias } => {
                let first = if *is_lateral { 0 } else { self.scopes.level().ranges.len() };
                let mut output =
                    self.seeing(first, Clause::FromSubquery, |it| it.resolved(query))?;
                output.number_values();
                let rows = self.add_range(output, None, alias.as_ref())?;
                self.mark_for_locking(rows)
            }
            FromItem::Functions { calls, has_ordinality, alias } => {
                self.function_range(calls, *has_ordinality, alias.as_ref())
            }
            FromItem::Stage { path, options, alias } => {
                self.stage_range(path, options, alias.as_ref())
            }
            FromItem::Join(join) => {
                let first = self.scopes.level().ranges.len();
                let rows = self.joined(join)?;
                join.alias.iter().try_for_each(|alias| self.alias_join(first, alias))?;
                Ok(rows)
            }
        }
    }

    fn alias_join(&mut self, first: usize, alias: &Alias) -> Result<()> {
        let ranges = &mut self.scopes.level().ranges;
        let mut fields: Vec<_> = open_columns(&ranges[first..]).map(|f| Field::clone(f)).collect();
        rename(&mut fields, alias, "join expression")?;
        for range in &mut ranges[first..] {
            (range.columns_hidden, range.name_hidden) = (true, true);
        }
        let (name, width) = (Some(alias.name.value.clone()), fields.len());
        let columns = fields.into_iter().map(Into::into).collect();
        ranges.push(Range { name, columns, aliased: true, ..Range::default() });
        self.planner.spend(width)
    }

    fn named_range(
        &mut self,
        name: &ObjectName,
        alias: Option<&Alias>,
        is_only: bool,
    ) -> Result<Rows> {
        let (bare, position) = (name.bare(), name.position());
        if let Some(name) = name.unqualified()
            && let Some((output, hidden)) = self.cte_reference(name)?
        {
            let rows = self.add_range(output, Some(bare), alias)?;
            if let Some(range) = self.scopes.level().ranges.last_mut() {
                let hidden = range.columns.split_off(range.columns.len() - hidden);
                range.metadata = hidden.into_iter().map(Rc::unwrap_or_clone).collect();
            }
            return Ok(rows);
        }
        let variables =
            self.variables.filter(|_| self.inlined.is_empty() && name.unqualified().is_some());
        if let Some((columns, rows)) = variables.and_then(|it| it.relation(bare)) {
            let relation = Relation::Constant { rows, arity: columns.len() };
            return self.add_range(
                Output::new(relation, Field::of_columns(&columns, None)),
                Some(bare),
                alias,
            );
        }
        let Some((object, then)) = self.names.named_relation(name)? else {
            return Err(self.ctes.hint_at_later_cte(missing_relation(name), name));
        };
        self.names.check_reachable(&object)?;
        if let Some(mentions) = &mut self.names.mentions {
            let (position, parts, object, is_aliased) =
                (position.0, name.parts(), Arc::clone(&object), alias.is_some());
            mentions.relations.push(RelationMention { position, parts, object, is_aliased });
        }
        let Some(then) = then else {
            return self
                .object_range(&object, (bare, alias), is_only)
                .map_err(|it| position.mark(it));
        };
        let rows = self.object_range(&object, (bare, None), is_only)?;
        self.restore_range(&object, then, alias).map(|()| rows)
    }

    /// Gives the last range the columns that its relation had when a definition named it.
    fn restore_range(
        &mut self,
        object: &Object,
        then: &NamedRelation,
        alias: Option<&Alias>,
    ) -> Result<()> {
        let Some(mut range) = self.scopes.level().ranges.pop() else { return Ok(()) };
        let names = range.columns.iter().enumerate();
        let names = names.map(|(index, field)| (&field.name, object.item.column_number(index)));
        range.is_outdated = !names.eq(then.columns.iter().map(|(name, number)| (name, *number)));
        let mut fields = Vec::new();
        for (name, number) in &then.columns {
            let present = object.item.column_index(*number).map(|index| &range.columns[index]);
            // Nothing mentions a dropped column, but an alias may count it.
            let dropped = || Typed::new(Scalar::null(Type::Text), Type::Text, Position::default());
            let value = present.map_or_else(dropped, |field| field.value.clone());
            let field = Field { name: name.clone(), value };
            if let Some((mentions, present)) = self.names.mentions.as_mut().zip(present) {
                mentions.add_column(&field, &present.name);
            }
            fields.push(field);
        }
        if let Some(alias) = alias {
            rename(&mut fields, alias, "table")?;
            (range.name, range.aliased) = (Some(alias.name.value.clone()), true);
        }
        range.columns = fields.into_iter().map(Rc::new).collect();
        self.scopes.level().ranges.push(range);
        Ok(())
    }

    /// The rows of a relation, with a table's row id after the columns that get names.
    pub(crate) fn object_range(
        &mut self,
        object: &Arc<Object>,
        (name, alias): (&str, Option<&Alias>),
        is_only: bool,
    ) -> Result<Rows> {
        let Some((collection, columns)) = object.item.relation() else {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is an {}", object.name, object.item.kind());
        };
        self.planner.spend(columns.len())?;
        let (arity, key) = match &object.item {
            Item::Table(table) => (table.arity(), table.key_columns().first().copied()),
            Item::System(_) | Item::Sequence(_) => {
                (columns.len(), columns.iter().position(|column| !column.nullable))
            }
            _ => (columns.len(), None),
        };
        // A plain view is a `Get` too, until the whole statement is bound.
        let mut relation = Relation::Get { collection, arity };
        if is_only && object.item.partitioning().is_some() {
            relation = relation.filter([freshet_expr::Scalar::boolean(false)]);
        }
        let fields = Field::of_columns(columns, Some(object));
        let output = Output { arity, ..Output::new(relation, fields) };
        let mut rows = self.add_range(output, Some(name), alias)?;
        let witness = key.map(|column| self.slot_at(&mut rows, column));
        if let Some(range) = self.scopes.level().ranges.last_mut() {
            (range.object, range.witness) = (Some(object.clone()), witness);
        }
        Ok(rows)
    }

    /// Makes a query's result a range of the current query.
    pub(crate) fn add_range(
        &mut self,
        output: Output,
        name: Option<&str>,
        alias: Option<&Alias>,
    ) -> Result<Rows> {
        let Output { relation, arity, mut fields, order } = output;
        if let Some(alias) = alias {
            rename(&mut fields, alias, "table")?;
        }
        let mut rows = Rows::new(relation, arity);
        rows.order = order;
        let columns = self.name_columns(&mut rows, fields);
        let name = alias.map(|alias| &*alias.name.value).or(name).map(str::to_owned);
        let range = Range { name, columns, aliased: alias.is_some(), ..Range::default() };
        self.scopes.level().ranges.push(range);
        Ok(rows)
    }
}
