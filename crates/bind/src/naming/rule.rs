//! The definitions of triggers and policies, as PostgreSQL spells them.

use freshet_catalog::{Definition, Event, Object, Policy, Timing, Trigger, View};
use freshet_repr::quote::{quote_identifier, quote_string};
use freshet_repr::{CollectionId, Error, Result};
use freshet_syntax::pieces;

use super::Naming;
use crate::view::sql::{edited_sql, normal_form};

impl Naming<'_> {
    /// The condition of a rule, with the names that things have now.
    pub fn rule_condition(&self, definition: &Definition, pretty: bool) -> Result<String> {
        let normal = normal_form(*self, definition, pretty, |writer, query| {
            writer.condition(
                query.first_select().ok_or_else(|| Error::internal("a rule has no query"))?,
            )
        });
        normal.or_else(|_| self.edited_condition(definition))
    }

    fn edited_condition(&self, definition: &Definition) -> Result<String> {
        let (columns, options) = Default::default();
        let sql = edited_sql(
            *self,
            &View { collection: CollectionId(0), columns, definition: definition.clone(), options },
        )?;
        let (mut depth, pieces) = (0, pieces(&sql)?);
        let is_where = |(_, range): &&(_, std::ops::Range<usize>)| {
            let text = &sql[range.clone()];
            depth += i32::from(text == "(") - i32::from(text == ")");
            depth == 0 && text == "WHERE"
        };
        let start = pieces.iter().find(is_where).map_or(0, |(_, range)| range.end);
        Ok(format!("({})", sql[start..].trim()))
    }

    /// `pg_get_triggerdef`.
    pub fn trigger_sql(&self, object: &Object, trigger: &Trigger, pretty: bool) -> Result<String> {
        let (table, function) = (self.catalog.table_of(object), self.catalog.get(trigger.function));
        let (table, function) =
            table.zip(function).ok_or_else(|| Error::internal("a trigger has lost its table"))?;
        let column = |number: &i16| {
            Some(quote_identifier(&table.item.columns()[table.item.column_index(*number)?].name))
        };
        let event = |event: &Event| match event {
            Event::Update if !trigger.columns.is_empty() => format!(
                "UPDATE OF {}",
                Vec::from_iter(trigger.columns.iter().filter_map(column)).join(", ")
            ),
            event => event.word().to_owned(),
        };
        let mut sql = format!(
            "CREATE {}TRIGGER {} {} {} ON {} ",
            if trigger.timing.is_some() { "CONSTRAINT " } else { "" },
            quote_identifier(&object.name),
            trigger.moment.word(),
            Vec::from_iter(trigger.events.iter().map(event)).join(" OR "),
            self.relation_name(table, pretty),
        );
        sql += match trigger.timing {
            None => "",
            Some(Timing::NotDeferrable) => "NOT DEFERRABLE INITIALLY IMMEDIATE ",
            Some(Timing::InitiallyImmediate) => "DEFERRABLE INITIALLY IMMEDIATE ",
            Some(Timing::InitiallyDeferred) => "DEFERRABLE INITIALLY DEFERRED ",
        };
        let tables = [("OLD", &trigger.old_table), ("NEW", &trigger.new_table)].into_iter();
        let tables = String::from_iter(tables.filter_map(|(age, name)| {
            Some(format!("{age} TABLE AS {} ", quote_identifier(name.as_ref()?)))
        }));
        sql.extend((!tables.is_empty()).then(|| format!("REFERENCING {tables}")));
        sql += if trigger.is_for_rows { "FOR EACH ROW " } else { "FOR EACH STATEMENT " };
        if let Some(condition) = &trigger.condition {
            sql += &format!("WHEN ({}) ", self.rule_condition(condition, pretty)?);
        }
        let arguments =
            Vec::from_iter(trigger.arguments.iter().map(|it| quote_string(it))).join(", ");
        Ok(format!("{sql}EXECUTE FUNCTION {}({arguments})", self.qualified(function)))
    }

    pub fn policy_sql(&self, object: &Object, policy: &Policy) -> Result<String> {
        let table = self.catalog.table_of(object).map(|it| self.qualified(it)).unwrap_or_default();
        let roles = Vec::from_iter(
            policy
                .roles
                .iter()
                .filter_map(|id| Some(quote_identifier(&self.catalog.get(*id)?.name))),
        );
        let mut sql = format!(
            "CREATE POLICY {} ON {table} AS {} FOR {} TO {}",
            quote_identifier(&object.name),
            if policy.is_permissive { "PERMISSIVE" } else { "RESTRICTIVE" },
            policy.command.word(),
            if roles.is_empty() { "PUBLIC".to_owned() } else { roles.join(", ") },
        );
        for (words, condition) in [("USING", &policy.using), ("WITH CHECK", &policy.check)] {
            sql.extend(
                condition
                    .as_ref()
                    .map(|it| self.rule_condition(it, false))
                    .transpose()?
                    .map(|it| format!(" {words} ({it})")),
            );
        }
        Ok(sql)
    }
}
