//! The definitions of indexes and constraints.

use freshet_catalog::{Action, ForeignKey, IndexForm, Item, Object, Timing, UniqueKey};
use freshet_expr::Scalar;
use freshet_repr::quote::{quote_identifier, quote_string};
use freshet_repr::{Column, Result};

use super::Naming;
use crate::object::columns_of;

/// What an index and a unique key have in common.
#[derive(Clone, Copy)]
pub struct IndexView<'a> {
    pub object: &'a Object,
    pub relation: &'a Object,
    /// Of the relation.
    pub columns: &'a [Column],
    pub key: &'a [Scalar],
    pub form: &'a IndexForm,
    pub unique: Option<&'a UniqueKey>,
    /// Set if it is unique, which the index of a materialized view can be too.
    pub nulls_distinct: Option<bool>,
}

impl IndexView<'_> {
    pub fn method(&self) -> &str {
        self.form.method.as_deref().unwrap_or("btree")
    }

    /// The key, and then the included columns.
    pub fn parts(&self) -> Vec<Scalar> {
        let included = self.form.include.iter().map(|column| Scalar::Column(*column));

        self.key.iter().map(|part| part.uncollated().clone()).chain(included).collect()
    }

    fn include(&self) -> String {
        match &self.form.include[..] {
            [] => String::new(),
            included => format!(" INCLUDE ({})", names(self.columns, included)),
        }
    }

    fn options(&self) -> String {
        let options = self.form.options.iter().map(|option| match option.split_once('=') {
            Some((name, value)) if quote_identifier(value) != value => {
                format!("{name}={}", quote_string(value))
            }
            _ => option.clone(),
        });
        match self.form.options.is_empty() {
            true => String::new(),
            false => format!(" WITH ({})", Vec::from_iter(options).join(", ")),
        }
    }

    fn nulls(&self) -> &'static str {
        if self.nulls_distinct == Some(false) { " NULLS NOT DISTINCT" } else { "" }
    }
}

fn names(columns: &[Column], chosen: &[usize]) -> String {
    let names = chosen.iter().map(|index| quote_identifier(&columns[*index].name));
    names.collect::<Vec<_>>().join(", ")
}

fn timing(timing: Timing) -> &'static str {
    match timing {
        Timing::NotDeferrable => "",
        Timing::InitiallyImmediate => " DEFERRABLE",
        Timing::InitiallyDeferred => " DEFERRABLE INITIALLY DEFERRED",
    }
}

fn validity(is_valid: bool) -> &'static str {
    if is_valid { "" } else { " NOT VALID" }
}

impl<'a> Naming<'a> {
    pub fn index(&self, object: &'a Object) -> Option<IndexView<'a>> {
        let (on, key, form, unique, nulls_distinct) = match &object.item {
            Item::Index(index) => (index.on, &index.key, &index.form, None, index.nulls_distinct),
            Item::UniqueKey(unique) => (
                unique.on,
                &unique.key,
                &unique.form,
                Some(unique),
                Some(unique.nulls_distinct).filter(|_| !unique.is_exclusion()),
            ),
            _ => return None,
        };
        let relation = self.catalog.owner_of(on)?;
        Some(IndexView {
            object,
            relation,
            columns: columns_of(relation),
            key,
            form,
            unique,
            nulls_distinct,
        })
    }

    fn index_parts(&self, index: &IndexView<'_>, pretty: bool) -> Result<Vec<String>> {
        let mut parts = Vec::new();
        for (place, part) in index.key.iter().enumerate() {
            let form = index.form.parts.get(place).cloned().unwrap_or_default();
            let class = form.operator_class.as_deref().map(quote_identifier);
            let order = match (form.descending, form.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            let class = class.map(|class| format!(" {class}")).unwrap_or_default();
            parts.push(format!("{}{class}{order}", self.key_part(part, index.columns, pretty)?));
        }

        Ok(parts)
    }

    fn exclusion(&self, index: &IndexView<'_>, pretty: bool) -> Result<String> {
        let parts = self.index_parts(index, pretty)?.into_iter().zip(&index.form.parts);
        let parts = parts.map(|(part, form)| {
            format!("{part} WITH {}", form.excludes.as_deref().unwrap_or_default())
        });
        let parts = Vec::from_iter(parts).join(", ");
        let mut sql = format!(
            "EXCLUDE USING {} ({parts}){}{}",
            index.method(),
            index.include(),
            index.options()
        );
        if let Some(predicate) = &index.form.predicate {
            sql += &format!(" WHERE ({})", self.expression(predicate, index.columns, pretty)?);
        }
        Ok(sql + timing(index.object.item.timing()))
    }

    /// Its `CREATE INDEX`.
    pub fn index_definition(&self, index: &IndexView<'_>, pretty: bool) -> Result<String> {
        let parts = self.index_parts(index, pretty)?;
        let only = if index.relation.item.partitioning().is_some() { "ONLY " } else { "" };
        let mut sql = format!(
            "CREATE {}INDEX {} ON {only}{} USING {} ({}){}{}",
            if index.nulls_distinct.is_some() { "UNIQUE " } else { "" },
            quote_identifier(&index.object.name),
            self.relation_name(index.relation, pretty),
            index.method(),
            parts.join(", "),
            index.include(),
            index.nulls(),
        );

        sql += &index.options();
        if let Some(predicate) = &index.form.predicate {
            sql += &format!(" WHERE {}", self.expression(predicate, index.columns, pretty)?);
        }
        Ok(sql)
    }

    /// What follows `ADD CONSTRAINT name`, if the object is a constraint or the index of one.
    pub fn constraint_definition(
        &self,
        object: &'a Object,
        pretty: bool,
    ) -> Result<Option<String>> {
        let table = object.parent.and_then(|table| self.catalog.get(table)?.item.relation());
        Ok(match (&object.item, table) {
            (Item::Check(check), Some((_, columns))) => {
                let condition = self.expression(&check.condition, columns, pretty)?;
                Some(format!("CHECK ({condition}){}", validity(check.is_valid)))
            }
            (Item::ForeignKey(key), Some((_, columns))) => self.foreign_key(key, columns),

            (Item::UniqueKey(key), _) if key.is_exclusion() => {
                self.index(object).map(|index| self.exclusion(&index, pretty)).transpose()?
            }
            _ => self.index(object).and_then(|index| key_constraint(&index)),
        })
    }

    fn foreign_key(&self, key: &ForeignKey, columns: &[Column]) -> Option<String> {
        let referenced = self.catalog.get(key.referenced_table)?;
        let mut sql = format!(
            "FOREIGN KEY ({}) REFERENCES {}({}){}",
            names(columns, &key.columns),
            self.qualified(referenced),
            names(columns_of(referenced), &key.referenced_columns),
            if key.match_full { " MATCH FULL" } else { "" },
        );
        for (event, action) in [("UPDATE", key.on_update), ("DELETE", key.on_delete)] {
            let words = match action {
                Action::NoAction => continue,
                Action::Restrict => "RESTRICT",
                Action::Cascade => "CASCADE",
                Action::SetNull => "SET NULL",
                Action::SetDefault => "SET DEFAULT",
            };
            sql += &format!(" ON {event} {words}");
        }
        if !key.set_on_delete.is_empty() {
            sql += &format!(" ({})", names(columns, &key.set_on_delete));
        }
        Some(sql + timing(key.timing) + validity(key.is_valid))
    }
}

fn key_constraint(index: &IndexView<'_>) -> Option<String> {
    let (unique, constraint) = (index.unique?, index.unique?.constraint?);
    Some(format!(
        "{}{} ({}){}{}",
        if constraint.is_primary { "PRIMARY KEY" } else { "UNIQUE" },
        index.nulls(),
        names(index.columns, &unique.collated_columns()?),
        index.include(),
        timing(constraint.timing),
    ))
}
