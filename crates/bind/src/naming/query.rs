//! A stored query in PostgreSQL's normal form: laid out alike, each column with its relation, each cast spelled out.
//!
//! It is written from the syntax tree, with what binding has noted of each name and type in it.

mod call;
mod expression;
mod from;
mod write;

use std::collections::HashMap;

use freshet_catalog::{Object, Routine};
use freshet_repr::quote::quote_identifier as quote;
use freshet_repr::{Error, Result, TimeZone, Type};
use freshet_syntax::tree::{
    Constant, Cte, Direction, Distinct, Expr, GroupItem, LockWait, Query, QueryBody, Recursion,
    Select, SelectItem, Selector, SetOperation, SetOperator, SortBy, With,
};

use super::Naming;
use super::expression::Writer;
use super::spelling::{Form, Spelled};
use crate::view::mentions::{ColumnName, Mentions, Reference, Target, address};

/// Stands for a line break of the layout, before which spaces are dropped. No SQL has a NUL.
const BREAK: char = '\0';
const STEP: usize = 8;
const MAX_INDENT: usize = 40;

pub(crate) struct QueryWriter<'a> {
    writer: Writer<'a>,
    mentions: &'a Mentions,
    /// By their positions.
    references: HashMap<usize, &'a Reference>,
    time_zone: TimeZone,
    indent: usize,
    /// Those in scope, each with its origin.
    ranges: Vec<(usize, String)>,
    with_items: Vec<String>,
    /// The routine whose parameters the text may name.
    pub routine: Option<(&'a Object, &'a Routine)>,
    /// Whether a relation has other columns than it had, so that `USING` and lists of names may mean others.
    pub is_outdated: bool,
    /// `BETWEEN` and `IN` repeat their operand, so nested ones would double the text at each level.
    nodes_left: usize,
    /// Whether columns go without their relation, as outside the subqueries of a policy.
    is_bare: bool,
    /// For the next select list, if it is a side of a set operation: the types of its literals.
    set_types: &'a [Type],
}

/// A column of a select list.
enum Output<'q> {
    Value(&'q Expr),
    /// With the name that it has by itself.
    Spelled(Spelled, String),
}

fn no_form<T>() -> Result<T> {
    Err(Error::unsupported("the normal form of this query"))
}

fn listed<T>(
    items: impl IntoIterator<Item = T>,
    spell: impl FnMut(T) -> Result<String>,
) -> Result<String> {
    Ok(items.into_iter().map(spell).collect::<Result<Vec<_>>>()?.join(", "))
}

fn quoted<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    Vec::from_iter(names.into_iter().map(|it| quote(it.as_ref()).into_owned())).join(", ")
}

pub(crate) fn laid_out(text: &str) -> String {
    let mut lines = Vec::from_iter(text.split(BREAK));
    let last = lines.pop().unwrap_or_default();
    String::from_iter(
        lines.into_iter().flat_map(|line| [line.trim_end_matches(' '), "\n"]).chain([last]),
    )
}

impl<'a> QueryWriter<'a> {
    pub fn new(
        naming: &'a Naming<'a>,
        mentions: &'a Mentions,
        time_zone: TimeZone,
        pretty: bool,
    ) -> QueryWriter<'a> {
        let references = mentions.references.iter().map(|it| (it.position, it)).collect();
        let (indent, ranges, with_items, routine, is_bare, set_types) = Default::default();
        QueryWriter {
            writer: Writer { naming, columns: &[], pretty },
            mentions,
            references,
            time_zone,
            indent,
            ranges,
            with_items,
            routine,
            is_bare,
            set_types,
            is_outdated: false,
            nodes_left: 1000 + 8 * mentions.values.len(),
        }
    }

    /// A new line at this depth, which past a limit grows more slowly and wraps around.
    fn line(depth: usize, more: usize) -> String {
        let depth = if depth < MAX_INDENT {
            depth
        } else {
            (MAX_INDENT + (depth - MAX_INDENT) / (STEP / 2)) % MAX_INDENT
        };
        format!("{BREAK}{}", " ".repeat(depth + more))
    }

    /// The line for a clause of the current query.
    fn clause(&self, more: usize, words: &str) -> String {
        Self::line(self.indent.saturating_sub(STEP), more) + words
    }

    fn wrapped(&self, items: Vec<String>) -> String {
        let start = |(at, item): (usize, &String)| match at {
            0 => " ".to_owned(),
            _ if item.starts_with(BREAK) => ",".to_owned(),
            _ => format!(",{}", self.clause(4, "")),
        };
        items.iter().enumerate().map(|it| start(it) + it.1).collect()
    }

    /// `names` are those that its columns shall have, if not their own.
    pub fn query(&mut self, query: &Query, names: Option<&[String]>) -> Result<String> {
        self.scoped(|this| this.query_in_scope(query, (names, true)))
    }

    /// One whose columns nobody names.
    fn subquery(&mut self, query: &Query) -> Result<String> {
        self.scoped(|this| this.query_in_scope(query, (None, false)))
    }

    fn scoped(&mut self, write: impl FnOnce(&mut Self) -> Result<String>) -> Result<String> {
        let outer = (
            self.indent,
            self.ranges.len(),
            self.with_items.len(),
            std::mem::take(&mut self.is_bare),
        );
        let sql = write(self);
        (self.indent, self.is_bare) = (outer.0, outer.3);
        self.ranges.truncate(outer.1);
        self.with_items.truncate(outer.2);
        sql
    }

    /// The `WHERE` of the query that a trigger or policy is stored as.
    pub fn condition(&mut self, select: &Select) -> Result<String> {
        self.name_ranges(&select.from)?;
        self.is_bare = self.ranges.len() == 1;
        select.selection.as_ref().map_or_else(no_form, |it| self.alone(it))
    }

    fn query_in_scope(
        &mut self,
        query: &Query,
        (names, are_seen): (Option<&[String]>, bool),
    ) -> Result<String> {
        let types = std::mem::take(&mut self.set_types);
        let mut sql = match &query.with[..] {
            [] => String::new(),
            [with] => self.with(with)?,
            _ => return no_form(),
        };
        let mut outputs = Vec::new();
        match &query.body {
            QueryBody::Select(select) => {
                self.indent += STEP;
                self.name_ranges(&select.from)?;
                outputs = self.outputs(&select.items, self.own_names(select)?)?;
                for ((output, _), ty) in outputs.iter_mut().zip(types) {
                    if let Output::Value(
                        value @ Expr::Constant(Constant::Null | Constant::String(_), _),
                    ) = output
                    {
                        *output = Output::Spelled(self.as_type(value, Some(ty))?, String::new());
                    }
                }
                sql += &self.select(select, &outputs, (names, are_seen))?;
            }
            QueryBody::Values(rows) => {
                self.indent += STEP;
                sql += &format!(" VALUES {}", self.values(rows)?);
            }
            QueryBody::SetOperation(operation) => {
                sql += &self.set_operation(operation, (names, are_seen))?
            }
        }
        if !query.order_by.is_empty() {
            let own = query
                .first_select()
                .map(|it| self.own_names(it))
                .transpose()?
                .unwrap_or_default()
                .concat();
            let order = listed(&query.order_by, |by| {
                let place = by
                    .value
                    .as_ident()
                    .and_then(|name| own.iter().position(|it| *it == name.value));
                let key = match (&query.body, place, &by.value) {
                    (QueryBody::Select(_), ..) => self.key(&by.value, &outputs, true)?,
                    (_, Some(place), _) => (place + 1).to_string(),
                    (_, None, Expr::Constant(Constant::Number(number), _)) => number.clone(),
                    _ => return no_form(),
                };
                Ok(key + &direction(by))
            })?;
            sql += &self.clause(1, &format!(" ORDER BY {order}"));
        }
        if let Some(offset) = &query.offset {
            sql += &(self.clause(0, " OFFSET ") + &self.alone(offset)?);
        }
        sql += &match &query.limit {
            None => String::new(),
            Some(limit) if limit.with_ties => {
                self.clause(0, " FETCH FIRST ")
                    + &self.spell(&limit.count)?.operand(Form::Cast, true, true)
                    + " ROWS WITH TIES"
            }
            Some(limit) if matches!(limit.count, Expr::Constant(Constant::Null, _)) => {
                self.clause(0, " LIMIT ALL")
            }
            Some(limit) => self.clause(0, " LIMIT ") + &self.alone(&limit.count)?,
        };
        for lock in &query.locks {
            let wait = match lock.wait {
                LockWait::Block => "",
                LockWait::NoWait => " NOWAIT",
                LockWait::SkipLocked => " SKIP LOCKED",
            };
            let of = if lock.of.is_empty() {
                String::new()
            } else {
                format!(" OF {}", quoted(lock.of.iter().map(|it| it.bare())))
            };
            sql += &self.clause(0, &format!(" {}{of}{wait}", lock.strength.clause()));
        }
        Ok(sql)
    }

    fn values(&mut self, rows: &[Vec<Expr>]) -> Result<String> {
        let columns =
            (0..rows[0].len()).map(|at| self.common(rows.iter().filter_map(|row| row.get(at))));
        let types = Vec::from_iter(columns);
        listed(rows, |row| {
            let values = row
                .iter()
                .zip(&types)
                .map(|(value, ty)| Ok(self.as_type(value, ty.as_ref())?.alone(self.writer.pretty)));
            Ok(format!("({})", values.collect::<Result<Vec<_>>>()?.join(",")))
        })
    }

    fn with(&mut self, with: &With) -> Result<String> {
        if matches!(with.recursion, Recursion::Mutual(_)) {
            return no_form();
        }
        self.with_items.extend(with.items.iter().map(|it| it.alias.name.value.clone()));
        self.indent += STEP;
        let items = listed(&with.items, |item| {
            let Cte { alias, query, traversal, is_materialized } = &**item;
            if traversal.search.is_some() || traversal.cycle.is_some() {
                return no_form();
            }
            let columns = if alias.columns.is_empty() {
                String::new()
            } else {
                format!("({})", quoted(alias.columns.iter().map(|it| &it.0.value)))
            };
            let kept = is_materialized
                .map_or("", |is| if is { "MATERIALIZED " } else { "NOT MATERIALIZED " });
            let line = Self::line(self.indent, 0);
            Ok(format!(
                "{}{columns} AS {kept}({line}{}{line})",
                quote(&alias.name.value),
                self.query(query, None)?
            ))
        })?;
        self.indent -= STEP;
        Ok(format!(
            " WITH {}{items}{}",
            if with.recursion == Recursion::Recursive { "RECURSIVE " } else { "" },
            Self::line(self.indent, 0)
        ))
    }

    fn set_operation(
        &mut self,
        operation: &SetOperation,
        (names, are_seen): (Option<&[String]>, bool),
    ) -> Result<String> {
        let SetOperation { operator, all, left, right } = operation;
        let mut side = |query: &Query, is_left: bool| {
            let has_tail =
                !(query.with.is_empty() && query.order_by.is_empty() && query.locks.is_empty())
                    || query.offset.is_some()
                    || query.limit.is_some();
            self.scoped(|this| match &query.body {
                QueryBody::SetOperation(inner)
                    if !has_tail
                        && (!is_left || (inner.operator, inner.all) != (*operator, *all)) =>
                {
                    this.indent += STEP;
                    let (start, sql) = (
                        Self::line(this.indent, 0),
                        this.set_operation(inner, (names, are_seen && is_left))?,
                    );
                    Ok(format!("({start}{sql}{})", Self::line(this.indent - STEP, 0)))
                }
                _ => {
                    this.set_types =
                        this.mentions.set_types.get(&address(operation)).map_or(&[], Vec::as_slice);
                    let sql = this.query_in_scope(query, (names, are_seen && is_left))?;
                    Ok(if has_tail { format!("({sql})") } else { sql })
                }
            })
        };
        let (left, right, line) =
            (side(left, true)?, side(right, false)?, Self::line(self.indent, 0));
        let word = match operator {
            SetOperator::Union => "UNION",
            SetOperator::Intersect => "INTERSECT",
            SetOperator::Except => "EXCEPT",
        };
        let is_nested = |side: &str| side.starts_with(&format!("({BREAK}"));
        let (before, after) = (
            if is_nested(&left) { " " } else { &line },
            if is_nested(&right) { " " } else { &line },
        );
        Ok(format!("{left}{before}{word}{}{after}{right}", if *all { " ALL" } else { "" }))
    }

    /// For each item, as the query was bound.
    fn own_names(&self, select: &Select) -> Result<Vec<Vec<String>>> {
        let list = self.mentions.selects.iter().find(|it| it.position == select.position.0);
        list.map_or_else(no_form, |it| Ok(it.items.iter().map(|item| item.names.clone()).collect()))
    }

    /// Each with its own name.
    fn outputs<'q>(
        &mut self,
        items: &'q [SelectItem],
        names: Vec<Vec<String>>,
    ) -> Result<Vec<(Output<'q>, String)>> {
        let mut outputs = Vec::new();
        for (item, names) in items.iter().zip(names) {
            match (&item.value, self.star(&item.value)) {
                (_, Some(columns)) => {
                    let spelled = columns
                        .iter()
                        .map(|it| Output::Spelled(self.column(it, Type::Void), it.present.clone()));
                    outputs.extend(spelled.zip(names));
                }
                (Expr::Indirection(root, selectors), _)
                    if let [selectors @ .., Selector::AllFields] = &selectors[..] =>
                {
                    let whole = self.selected(root, selectors)?.alone(self.writer.pretty);
                    let field = |name: String| {
                        (
                            Output::Spelled(
                                Spelled::new(
                                    format!("({whole}).{}", quote(&name)),
                                    Type::Void,
                                    Form::Call,
                                ),
                                String::new(),
                            ),
                            name,
                        )
                    };
                    outputs.extend(names.into_iter().map(field));
                }
                (value, _) => {
                    outputs.extend(names.into_iter().map(|name| (Output::Value(value), name)))
                }
            }
        }
        Ok(outputs)
    }

    fn star(&self, value: &Expr) -> Option<&'a [ColumnName]> {
        if let Target::Star(columns, _) = &self.reference(value)?.target {
            Some(columns)
        } else {
            None
        }
    }

    fn reference(&self, value: &Expr) -> Option<&'a Reference> {
        let position = match value {
            Expr::Star(name, _) | Expr::Column(name) if !name.0.is_empty() => name.position(),
            Expr::Star(_, position) => *position,
            _ => return None,
        };
        self.references.get(&position.0).copied()
    }

    /// With the name that it has by itself, if it is a column.
    fn output(&mut self, output: &Output<'_>) -> Result<(Spelled, Option<String>)> {
        Ok(match output {
            Output::Spelled(spelled, name) => (spelled.clone(), Some(name.clone())),
            Output::Value(value) => {
                let name = self.reference(value).and_then(|it| {
                    if let Target::Column(column) = &it.target {
                        Some(column.present.clone())
                    } else {
                        None
                    }
                });
                (self.listed_value(value)?, name)
            }
        })
    }

    fn select_list(
        &mut self,
        outputs: &[(Output<'_>, String)],
        (names, are_seen): (Option<&[String]>, bool),
    ) -> Result<String> {
        let mut items = Vec::new();
        for (at, (output, own)) in outputs.iter().enumerate() {
            let (name, (spelled, natural)) =
                (names.and_then(|it| it.get(at)).unwrap_or(own), self.output(output)?);
            let is_named = natural.map_or(!are_seen && name == "?column?", |it| it == *name);
            items.push(
                spelled.alone(self.writer.pretty)
                    + &if is_named { String::new() } else { format!(" AS {}", quote(name)) },
            );
        }
        Ok(self.wrapped(items))
    }

    fn select(
        &mut self,
        select: &Select,
        outputs: &[(Output<'_>, String)],
        naming: (Option<&[String]>, bool),
    ) -> Result<String> {
        let mut sql = match &select.distinct {
            None => " SELECT".to_owned(),
            Some(Distinct::Rows) => " SELECT DISTINCT".to_owned(),
            Some(Distinct::On(keys)) => {
                format!(" SELECT DISTINCT ON ({})", listed(keys, |it| self.key(it, outputs, true))?)
            }
        };
        sql += &self.select_list(outputs, naming)?;
        sql += &self.sources(" FROM", &select.from)?;
        sql += &self.where_clause(select.selection.as_ref())?;
        if let Some(group_by) = &select.group_by {
            let pretty = std::mem::take(&mut self.writer.pretty);
            let items = listed(&group_by.items, |it| self.group_item(it, outputs));
            self.writer.pretty = pretty;
            sql += &self.clause(
                1,
                &format!(
                    " GROUP BY {}{}",
                    if group_by.distinct { "DISTINCT " } else { "" },
                    items?
                ),
            );
        }
        if let Some(having) = &select.having {
            sql += &(self.clause(0, " HAVING ") + &self.alone(having)?);
        }
        if !select.windows.is_empty() {
            let windows = listed(&select.windows, |(name, window)| {
                Ok(format!("{} AS {}", quote(&name.value), self.window(window)?))
            })?;
            sql += &self.clause(1, &format!(" WINDOW {windows}"));
        }
        Ok(sql)
    }

    fn where_clause(&mut self, condition: Option<&Expr>) -> Result<String> {
        condition.map_or(Ok(String::new()), |it| Ok(self.clause(1, " WHERE ") + &self.alone(it)?))
    }

    fn group_item(&mut self, item: &GroupItem, outputs: &[(Output<'_>, String)]) -> Result<String> {
        let set = |this: &mut Self, value: &Expr| match value {
            Expr::Row(keys) => {
                Ok(format!("({})", listed(keys, |it| this.key(it, outputs, false))?))
            }
            key => this.key(key, outputs, false),
        };
        Ok(match item {
            GroupItem::Expr(value) => set(self, value)?,
            GroupItem::Rollup(sets) => format!("ROLLUP({})", listed(sets, |it| set(self, it))?),
            GroupItem::Cube(sets) => format!("CUBE({})", listed(sets, |it| set(self, it))?),
            GroupItem::Sets(items) => {
                let each = |item: &GroupItem| {
                    let sql = self.group_item(item, outputs)?;
                    Ok(if matches!(item, GroupItem::Expr(it) if !matches!(it, Expr::Row(_))) {
                        format!("({sql})")
                    } else {
                        sql
                    })
                };
                format!("GROUPING SETS ({})", listed(items, each)?)
            }
        })
    }

    /// What to sort or group by. A column of the result, named or numbered, is spelled out.
    fn key(
        &mut self,
        value: &Expr,
        outputs: &[(Output<'_>, String)],
        prefers_outputs: bool,
    ) -> Result<String> {
        let output = match value {
            Expr::Constant(Constant::Number(number), _) => {
                number.parse::<usize>().ok().and_then(|it| outputs.get(it.checked_sub(1)?))
            }
            _ if !prefers_outputs && self.reference(value).is_some() => None,
            _ => value.as_ident().and_then(|name| outputs.iter().find(|it| it.1 == name.value)),
        };
        let (spelled, name) = self.output(output.map_or(&Output::Value(value), |it| &it.0))?;
        let is_constant = matches!(
            output,
            Some((Output::Value(Expr::Constant(Constant::Number(_) | Constant::Boolean(_), _)), _))
        );
        Ok(match spelled.form {
            _ if is_constant && !spelled.sql.contains("::") => {
                format!("{}::{}", spelled.sql, spelled.ty)
            }
            Form::Value if name.is_some() || !self.writer.pretty => spelled.sql,
            _ => format!("({})", spelled.sql),
        })
    }
}

fn direction(by: &SortBy) -> String {
    let is_descending = matches!(&by.direction, Direction::Descending)
        || matches!(&by.direction, Direction::Using(it) if it.name == ">");
    let nulls = by
        .nulls_first
        .filter(|first| *first != is_descending)
        .map_or("", |first| if first { " NULLS FIRST" } else { " NULLS LAST" });
    format!("{}{nulls}", if is_descending { " DESC" } else { "" })
}
