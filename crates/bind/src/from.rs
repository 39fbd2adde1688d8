//! The items of `FROM`.

use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::{Item, NamedRelation, Object};
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Error, Result, Type, bail};
use freshet_syntax::ast::{
    ObjectName, Query, TableAlias, TableAliasColumnDef, TableFactor, TableFunctionArgs,
    TableWithJoins,
};

use super::coerce::Typed;
use super::mentions::RelationMention;
use super::names::missing_relation;
use super::query::Output;
use super::rows::Rows;
use super::scope::{Field, Range, open_columns};
use super::{Binder, Clause, NESTING_COST, Position, name_parts, refuse};

/// Renames the first of `fields` as `alias` says.
pub(super) fn rename(fields: &mut [Field], alias: &TableAlias, what: &str) -> Result<()> {
    let TableAlias { explicit: _, name, columns, at } = alias;
    refuse(at.is_some(), "AT in a table alias")?;
    if columns.len() > fields.len() {
        bail!(
            INVALID_COLUMN_REFERENCE,
            "{what} \"{}\" has {} columns available but {} columns specified",
            name.value,
            fields.len(),
            columns.len()
        );
    }
    for (field, TableAliasColumnDef { name, data_type }) in fields.iter_mut().zip(columns) {
        if data_type.is_some() {
            let position = Position::of(name.span);
            fail!(position, SYNTAX_ERROR, "a column definition list is not allowed here");
        }
        field.name.clone_from(&name.value);
    }
    Ok(())
}

impl Binder<'_> {
    /// Joins `items` to `rows`, and adds their ranges to the current query.
    pub(super) fn join_all(&mut self, mut rows: Rows, items: &[TableWithJoins]) -> Result<Rows> {
        for item in items {
            let first = self.level().ranges.len();
            let next = self.joined(item)?;
            self.check_distinct_names(0, first)?;
            rows = rows.product(next);
        }
        Ok(rows)
    }

    /// Checks that no range from `second` on is named like one in `first..second`.
    pub(super) fn check_distinct_names(&mut self, first: usize, second: usize) -> Result<()> {
        self.spend((second - first) / NESTING_COST)?;
        let (before, after) = self.level().ranges[first..].split_at(second - first);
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

    pub(super) fn table_factor(&mut self, factor: &TableFactor) -> Result<Rows> {
        self.spend(NESTING_COST)?;
        match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_directives,
                inheritance,
            } => {
                refuse(sample.is_some(), "TABLESAMPLE")?;
                let hinted = !with_hints.is_empty() || !index_directives.is_empty();
                let selective = version.is_some() || !partitions.is_empty() || json_path.is_some();
                if hinted || selective {
                    fail!(
                        Position::of_name(name),
                        SYNTAX_ERROR,
                        "a table in FROM takes no options"
                    );
                }
                match args {
                    Some(TableFunctionArgs { args, settings }) => {
                        refuse(settings.is_some(), "SETTINGS")?;
                        self.function_range(name, args, *with_ordinality, alias.as_ref())
                    }
                    None if *with_ordinality => {
                        bail!(SYNTAX_ERROR, "syntax error at or near \"WITH\"")
                    }
                    None => self.named_range(
                        name,
                        alias.as_ref(),
                        matches!(
                            inheritance,
                            Some(freshet_syntax::ast::TableInheritance::Only { .. })
                        ),
                    ),
                }
            }
            TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
                self.function_range(name, args, *with_ordinality, alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, sample } => {
                refuse(sample.is_some(), "TABLESAMPLE")?;
                self.subquery_range(subquery, *lateral, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let first = self.level().ranges.len();
                let rows = self.joined(table_with_joins)?;
                if let Some(alias) = alias {
                    self.alias_join(first, alias)?;
                }
                Ok(rows)
            }
            _ => Err(Error::unsupported("this kind of FROM item")),
        }
    }

    fn alias_join(&mut self, first: usize, alias: &TableAlias) -> Result<()> {
        let ranges = &mut self.level().ranges;
        let mut fields: Vec<_> = open_columns(&ranges[first..]).map(|f| Field::clone(f)).collect();
        rename(&mut fields, alias, "join expression")?;
        for range in &mut ranges[first..] {
            (range.columns_hidden, range.name_hidden) = (true, true);
        }
        let (name, width) = (Some(alias.name.value.clone()), fields.len());
        let columns = fields.into_iter().map(Into::into).collect();
        ranges.push(Range { name, columns, aliased: true, ..Range::default() });
        self.spend(width)
    }

    fn named_range(
        &mut self,
        name: &ObjectName,
        alias: Option<&TableAlias>,
        is_only: bool,
    ) -> Result<Rows> {
        let (parts, position) = (name_parts(name)?, Position::of_name(name));
        if let [name] = &parts[..]
            && let Some(output) = self.cte_reference(name, position)?
        {
            return self.add_range(output, Some(name), alias);
        }
        let Some((object, then)) = self.named_relation(&parts, position)? else {
            return Err(self.hint_at_later_cte(missing_relation(&parts, position), &parts));
        };
        self.check_reachable(&object)?;
        let name = parts.last().map_or("", String::as_str);
        let Some(then) = then else {
            return self
                .object_range(&object, (name, alias), is_only)
                .map_err(|error| position.mark(error));
        };
        let rows = self.object_range(&object, (name, None), is_only)?;
        self.restore_range(&object, then, alias)?;
        if let Some(mentions) = &mut self.mentions {
            let (position, is_aliased) = (position.0, alias.is_some());
            mentions.relations.push(RelationMention { position, parts, object, is_aliased });
        }
        Ok(rows)
    }

    /// Gives the last range the columns that its relation had when a definition named it.
    fn restore_range(
        &mut self,
        object: &Object,
        then: &NamedRelation,
        alias: Option<&TableAlias>,
    ) -> Result<()> {
        let Some(mut range) = self.level().ranges.pop() else { return Ok(()) };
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
            if let Some((mentions, present)) = self.mentions.as_mut().zip(present) {
                mentions.add_column(&field, &present.name);
            }
            fields.push(field);
        }
        if let Some(alias) = alias {
            rename(&mut fields, alias, "table")?;
            (range.name, range.aliased) = (Some(alias.name.value.clone()), true);
        }
        range.columns = fields.into_iter().map(Rc::new).collect();
        self.level().ranges.push(range);
        Ok(())
    }

    /// The rows of a relation, with a table's row id after the columns that get names.
    pub(super) fn object_range(
        &mut self,
        object: &Arc<Object>,
        (name, alias): (&str, Option<&TableAlias>),
        is_only: bool,
    ) -> Result<Rows> {
        let Some((collection, columns)) = object.item.relation() else {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is an {}", object.name, object.item.kind());
        };
        self.spend(columns.len())?;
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
        if let Some(range) = self.level().ranges.last_mut() {
            (range.object, range.witness) = (Some(object.clone()), witness);
        }
        Ok(rows)
    }

    fn subquery_range(
        &mut self,
        query: &Query,
        lateral: bool,
        alias: Option<&TableAlias>,
    ) -> Result<Rows> {
        let first = if lateral { 0 } else { self.level().ranges.len() };
        let mut output =
            self.seeing(first, Clause::FromSubquery, |binder| binder.resolved(query))?;
        output.number_values();
        self.add_range(output, None, alias)
    }

    /// Makes a query's result a range of the current query.
    pub(super) fn add_range(
        &mut self,
        output: Output,
        name: Option<&str>,
        alias: Option<&TableAlias>,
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
        self.level().ranges.push(range);
        Ok(rows)
    }
}
