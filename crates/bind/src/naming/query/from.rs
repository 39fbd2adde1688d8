//! The items of `FROM`, and the names by which columns refer to them.

use freshet_repr::Result;
use freshet_repr::quote::quote_identifier as quote;
use freshet_syntax::tree::{Alias, Expr, FromItem, Join, JoinCondition, JoinKind};

use super::{QueryWriter, listed, no_form, quoted};
use crate::view::mentions::{RangeName, RelationMention, address};

impl<'a> QueryWriter<'a> {
    fn relation(&self, item: &FromItem) -> Option<&'a RelationMention> {
        let FromItem::Relation { name, .. } = item else { return None };
        self.mentions.relations.iter().find(|it| it.position == name.position().0)
    }

    /// Gives each a name that nothing else in scope has.
    pub(super) fn name_ranges(&mut self, items: &[FromItem]) -> Result<()> {
        for item in items {
            let is_aliased = matches!(item, FromItem::Relation { alias: Some(_), .. });
            if let FromItem::Join(join) = item {
                [&join.left, &join.right]
                    .into_iter()
                    .try_for_each(|it| self.name_ranges(std::slice::from_ref(it)))?;
                if join.alias.is_none() {
                    continue;
                }
            }
            let Some((own, _)) = self.mentions.ranges.get(&address(item)) else { return no_form() };
            let own = self.relation(item).filter(|_| !is_aliased).map_or(own, |it| &it.object.name);
            self.add_range(address(item), own);
        }
        Ok(())
    }

    pub(super) fn add_range(&mut self, origin: usize, own: &str) {
        let mut names =
            std::iter::once(own.to_owned()).chain((1..).map(|number| format!("{own}_{number}")));
        let name = names.find(|name| self.ranges.iter().all(|it| it.1 != *name));
        self.ranges.extend(name.map(|name| (origin, name)));
    }

    pub(super) fn range_name(&self, range: &RangeName) -> String {
        let known = self.ranges.iter().rfind(|it| it.0 == range.origin && range.origin != 0);
        quote(known.map_or(&range.written, |it| &it.1)).into_owned()
    }

    pub(super) fn sources(&mut self, word: &str, items: &[FromItem]) -> Result<String> {
        let items = items.iter().map(|it| self.source(it)).collect::<Result<Vec<_>>>()?;
        Ok(if items.is_empty() {
            String::new()
        } else {
            self.clause(2, word) + &self.wrapped(items)
        })
    }

    /// Its name, and the names of its columns if it has to give them.
    fn alias(&self, item: &FromItem, names_columns: bool) -> Result<String> {
        let name = self.ranges.iter().rfind(|it| it.0 == address(item));
        let Some(((_, name), (_, columns))) = name.zip(self.mentions.ranges.get(&address(item)))
        else {
            return no_form();
        };
        Ok(if names_columns && !columns.is_empty() {
            format!(" {}({})", quote(name), quoted(columns))
        } else {
            format!(" {}", quote(name))
        })
    }

    fn source(&mut self, item: &FromItem) -> Result<String> {
        let renames =
            |alias: &Option<Alias>| alias.as_ref().is_some_and(|it| !it.columns.is_empty());
        match item {
            FromItem::Relation { alias, .. } if self.is_outdated && renames(alias) => no_form(),
            FromItem::Join(join) if self.is_outdated && join.alias.is_some() => no_form(),
            FromItem::Relation { name, is_only, alias } => {
                let (naming, object) =
                    (self.writer.naming, self.relation(item).map(|it| &it.object));
                let (bare, sql) = match object {
                    Some(object) if self.with_items.contains(&object.name) => {
                        (&*object.name, naming.fully_qualified(object))
                    }
                    Some(object) => (&*object.name, naming.qualified(object)),
                    None => (name.bare(), quote(name.bare()).into_owned()),
                };
                let own = self.alias(item, renames(alias))?;
                let is_needed = alias.is_some() || own[1..] != quote(bare);
                Ok(format!(
                    "{}{sql}{}",
                    if *is_only { "ONLY " } else { "" },
                    if is_needed { &own } else { "" }
                ))
            }
            FromItem::Subquery { query, is_lateral, alias } => Ok(format!(
                "{}({}){}",
                if *is_lateral { "LATERAL " } else { "" },
                self.query(query, None)?,
                self.alias(item, renames(alias))?
            )),
            FromItem::Functions { calls, has_ordinality, alias } => {
                self.functions(item, calls, *has_ordinality, alias.as_ref())
            }
            FromItem::Stage { .. } => no_form(),
            FromItem::Join(join) => {
                let sql = self.join(join)?;
                Ok(match &join.alias {
                    Some(_) => format!("({sql}){}", self.alias(item, renames(&join.alias))?),
                    None if self.writer.pretty => sql,
                    None => format!("({sql})"),
                })
            }
        }
    }

    fn functions(
        &mut self,
        item: &FromItem,
        calls: &[Expr],
        has_ordinality: bool,
        alias: Option<&Alias>,
    ) -> Result<String> {
        let mut arguments = Vec::new();
        let mut spelled = Vec::new();
        for call in calls {
            let own = if let Expr::Call(call) = call { Some(call) } else { None };
            let unnested = own.filter(|it| {
                it.name.bare() == "unnest" && it.columns.is_empty() && !self.is_users(it)
            });
            arguments.push(
                unnested
                    .map(|it| {
                        it.arguments
                            .iter()
                            .map(|it| self.alone(&it.value))
                            .collect::<Result<Vec<_>>>()
                    })
                    .transpose()?,
            );
            match (arguments.last().and_then(Option::as_ref), own) {
                (Some(arrays), _) => {
                    spelled.extend(arrays.iter().map(|it| format!("unnest({it})")))
                }
                (None, Some(own)) if !own.columns.is_empty() => spelled.push(format!(
                    "{} AS ({})",
                    self.alone(call)?,
                    self.definitions(&own.columns)?
                )),
                (None, _) => spelled.push(self.alone(call)?),
            }
        }
        let has_definitions = matches!(calls, [Expr::Call(call)] if !call.columns.is_empty());
        let sql = match (&spelled[..], arguments.into_iter().collect::<Option<Vec<_>>>()) {
            ([only], _) if !has_definitions => only.clone(),
            (_, Some(arrays)) => format!("UNNEST({})", arrays.concat().join(", ")),
            (_, None) => format!("ROWS FROM({})", spelled.join(", ")),
        };
        let own = match alias.filter(|it| it.columns.iter().any(|(_, ty)| ty.is_some())) {
            Some(alias) => {
                format!("{}({})", self.alias(item, false)?, self.definitions(&alias.columns)?)
            }
            None => self.alias(item, true)?,
        };
        let is_lateral = calls.iter().any(|it| self.has_columns(it));
        Ok(format!(
            "{}{sql}{}{own}",
            if is_lateral { "LATERAL " } else { "" },
            if has_ordinality { " WITH ORDINALITY" } else { "" }
        ))
    }

    fn definitions(
        &self,
        columns: &[(freshet_syntax::tree::Ident, Option<freshet_syntax::tree::TypeName>)],
    ) -> Result<String> {
        listed(columns, |(name, ty)| {
            Ok(format!(
                "{} {}",
                quote(&name.value),
                self.writer
                    .naming
                    .column_type(&ty.as_ref().map_or_else(no_form, |it| self.declared(it))?)
            ))
        })
    }

    fn join(&mut self, Join { kind, left, right, condition, alias: _ }: &Join) -> Result<String> {
        let words = match (kind, condition) {
            (JoinKind::Inner, JoinCondition::Cross) => " CROSS JOIN ",
            (JoinKind::Inner, _) => " JOIN ",
            (JoinKind::Left, _) => " LEFT JOIN ",
            (JoinKind::Right, _) => " RIGHT JOIN ",
            (JoinKind::Full, _) => " FULL JOIN ",
        };
        let is_enclosed =
            self.writer.pretty && matches!(right, FromItem::Join(join) if join.alias.is_none());
        let (left, right) = (self.source(left)?, self.source(right)?);
        let condition = match condition {
            JoinCondition::Cross => String::new(),
            JoinCondition::Natural => return no_form(),
            JoinCondition::Using { .. } if self.is_outdated => return no_form(),
            JoinCondition::On(it) if self.writer.pretty => format!(" ON {}", self.alone(it)?),
            JoinCondition::On(it) => format!(" ON ({})", self.alone(it)?),
            JoinCondition::Using { columns, alias } => {
                let alias = alias.as_ref().map(|it| format!(" AS {}", quote(&it.value)));
                format!(
                    " USING ({}){}",
                    quoted(columns.iter().map(|it| &it.value)),
                    alias.unwrap_or_default()
                )
            }
        };
        Ok(format!(
            "{left}{}{}{condition}",
            self.clause(4, words),
            if is_enclosed { format!("({right})") } else { right }
        ))
    }
}
