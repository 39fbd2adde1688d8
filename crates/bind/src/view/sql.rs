//! The query of a view, with the names that things have now.
//!
//! It is given in its [normal form](crate::naming::query), if it has one. Else this edits the names in its text, and
//! binds the result to see that it means the same. If it does not, because a new column or name has
//! come to hide another, a more cautious style is tried.

use freshet_catalog::{Definition, NamedRelation, Object, View};
use freshet_expr::Literal;
use freshet_repr::quote::{quote_identifier as quote, quote_string};
use freshet_repr::{ObjectId, Result, codec};
use freshet_syntax::parse_query;
use freshet_syntax::tree::Query;

use super::stored_binder;
use crate::names::spelling;
use crate::naming::Naming;
use crate::naming::query::{QueryWriter, laid_out};
use crate::view::mentions::{
    ColumnName, ItemMention, Mentions, RangeName, Reference, RelationMention, Target,
};
use crate::view::text::Text;
use crate::view::{bind_text, find_mentions};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// Only what has another name now is changed.
    Plain,
    /// Each column is also named with its relation.
    Qualified,
    /// Each changed relation is read through a subquery that gives it its old names.
    Wrapped,
}

/// The view's query, as it must be written under the search path to give the view's columns.
pub fn view_sql(naming: Naming<'_>, view: &View, pretty: bool) -> Result<String> {
    let (definition, names) =
        (&view.definition, Vec::from_iter(view.columns.iter().map(|it| it.name.clone())));
    let normal =
        normal_form(naming, definition, pretty, |writer, query| writer.query(query, Some(&names)));
    let normal = normal
        .ok()
        .filter(|sql| bind_text(naming, &definition.time_zone, sql).is_ok_and(|it| it.1 == names));
    normal.map_or_else(|| edited_sql(naming, view).map(|sql| format!(" {sql}")), Ok)
}

pub(crate) fn normal_form(
    naming: Naming<'_>,
    definition: &Definition,
    pretty: bool,
    write: impl FnOnce(&mut QueryWriter<'_>, &Query) -> Result<String>,
) -> Result<String> {
    let (query, mut binder) =
        (parse_query(&definition.sql)?, stored_binder(naming.catalog, definition)?);
    binder.names.mentions = Some(Box::default());
    binder.resolved(&query)?;
    let mentions = binder.names.mentions.unwrap_or_default();
    let mut writer = QueryWriter::new(&naming, &mentions, binder.names.time_zone, pretty);
    writer.is_outdated = definition.relations.values().any(|then| {
        let Some(item) = naming.catalog.get(then.object).map(|it| &it.item) else { return true };
        let present =
            item.columns().iter().enumerate().map(|(at, it)| (&it.name, item.column_number(at)));
        !present.eq(then.columns.iter().map(|it| (&it.0, it.1)))
    });
    write(&mut writer, &query).map(|it| laid_out(&it))
}

/// As it was written, but for the names that have changed.
pub fn edited_sql(naming: Naming<'_>, view: &View) -> Result<String> {
    let definition = &view.definition;
    let ((relation, own_names), mentions) = find_mentions(naming.catalog, definition)?;
    let names: Vec<_> = view.columns.iter().map(|column| column.name.clone()).collect();
    let write = |style: Style, names: &[String]| -> Result<String> {
        let naming =
            if style == Style::Wrapped { Naming { search_path: &[], ..naming } } else { naming };
        let text = Text::new(&definition.sql)?;
        let mut editor = Editor { text, naming, view, style, aliased: Vec::new() };
        editor.edit(&mentions, names);
        Ok(editor.text.finish())
    };
    let means = |sql: &str, names: &[String]| {
        let meaning = bind_text(naming, &definition.time_zone, sql);
        meaning.is_ok_and(|meaning| meaning.0 == relation && meaning.1 == names)
    };
    let with_names = |sql: String| {
        if names == own_names {
            return sql;
        }
        let names: Vec<_> = names.iter().map(|name| quote(name)).collect();
        format!("SELECT * FROM ({sql}) AS query ({})", names.join(", "))
    };
    for style in [Style::Plain, Style::Qualified] {
        let sql = write(style, &names)?;
        if means(&sql, &names) {
            return Ok(sql);
        }
        let sql = write(style, &own_names)?;
        if means(&sql, &own_names) {
            return Ok(with_names(sql));
        }
    }
    write(Style::Wrapped, &own_names).map(with_names)
}

struct Editor<'a> {
    text: Text<'a>,
    naming: Naming<'a>,
    view: &'a View,
    style: Style,
    /// The relations that have been given an alias.
    aliased: Vec<ObjectId>,
}

fn with_alias(expression: String, own_name: &str, name: &str) -> String {
    if own_name == name { expression } else { format!("{expression} AS {}", quote(name)) }
}

impl Editor<'_> {
    /// `names` are those that the query's columns shall have.
    fn edit(&mut self, mentions: &Mentions, names: &[String]) {
        mentions.relations.iter().for_each(|mention| self.relation(mention));
        for (position, parts, id) in &mentions.types {
            if let Some(object) = self.naming.catalog.get(*id) {
                self.text.replace_name(*position, 0..*parts, self.naming.qualified(object));
            }
        }
        mentions.literals.iter().for_each(|(position, value)| self.constant(*position, value));
        mentions.references.iter().for_each(|reference| self.reference(reference));

        for select in &mentions.selects {
            let mut wanted =
                if Some(select.position) == mentions.first_select { names } else { &[] };
            for ItemMention { span, names: own, has_alias } in &select.items {
                let names = wanted.split_off(..own.len()).unwrap_or(own);
                let tokens = self.text.tokens_of(*span);
                let is_here = |reference: &&Reference| reference.position == span.start;
                match (mentions.references.iter().find(is_here).map(|it| &it.target), names) {
                    (Some(Target::Star(columns, is_outdated)), _)
                        if self.text.is_star(&tokens)
                            && (names != own || (*is_outdated && self.style != Style::Wrapped)) =>
                    {
                        let named = |(column, name): (&ColumnName, &String)| {
                            with_alias(self.column(column, true), self.name(column), name)
                        };
                        let list: Vec<_> = columns.iter().zip(names).map(named).collect();
                        self.text.replace_star(tokens, list.join(", "));
                    }
                    (_, [name]) if *has_alias && names != own => {
                        self.text.replace(tokens.end - 1..tokens.end, quote(name).into_owned());
                    }
                    (_, [name]) if !has_alias && !self.text.is_star(&tokens) => {
                        let is_named_otherwise = name != "?column?" && self.text.renames(&tokens);
                        if names != own || is_named_otherwise {
                            self.text.append(tokens.end - 1, format!(" AS {}", quote(name)));
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    pub(crate) fn relation(&mut self, mention: &RelationMention) {
        let RelationMention { position, parts, object, is_aliased } = mention;
        let mut name = self.naming.qualified(object);
        if self.style == Style::Wrapped {
            let then = self.view.definition.relations.get(&spelling(parts));
            let columns = then.and_then(|then| columns_as_then(object, then));
            let bare = parts.last().unwrap_or(&object.name);
            let needs_alias = !is_aliased && (columns.is_some() || *bare != object.name);
            if let Some(columns) = columns {
                name = format!("(SELECT {columns} FROM {name})");
            }
            if needs_alias {
                self.aliased.push(object.id);
                name = format!("{name} AS {}", quote(bare));
            }
            self.text.make_from_item(*position);
        }
        self.text.replace_name(*position, 0..parts.len(), name);
    }

    pub(crate) fn constant(&mut self, position: usize, value: &Literal) {
        let mut name = String::new();
        if codec::write_text(value.datum(), &value.ty, &self.naming, &mut name).is_ok()
            && let Some((token, _)) = self.text.string_at(position).filter(|it| it.1 != name)
        {
            self.text.replace(token..token + 1, quote_string(&name));
        }
    }

    pub(crate) fn range(&self, range: &RangeName) -> String {
        let object = range.object.as_ref().filter(|_| self.style != Style::Wrapped);
        quote(object.map_or(&range.written, |object| &object.name)).into_owned()
    }

    fn name<'c>(&self, column: &'c ColumnName) -> &'c str {
        if self.style == Style::Wrapped { &column.written } else { &column.present }
    }

    fn column(&self, column: &ColumnName, qualify: bool) -> String {
        let name = quote(self.name(column));
        match column.range.as_ref().filter(|_| qualify) {
            Some(range) => format!("{}.{name}", self.range(range)),
            None => name.into_owned(),
        }
    }

    fn reference(&mut self, Reference { position, qualifiers, range, target }: &Reference) {
        if let Some(range) = range {
            // Two relations of one name are told apart by their schemas.
            let name = match range.object.as_ref().filter(|_| *qualifiers > 1) {
                Some(object) if !self.aliased.contains(&object.id) => {
                    self.naming.fully_qualified(object)
                }
                _ => self.range(range),
            };
            self.text.replace_name(*position, 0..*qualifiers, name);
        }
        if let Target::Column(column) = target {
            let qualify = self.style == Style::Qualified && *qualifiers == 0;
            let part = *qualifiers..qualifiers + 1;
            self.text.replace_name(*position, part, self.column(column, qualify));
        }
    }
}

/// The select list that gives a relation the columns that it had, unless it has just those.
fn columns_as_then(object: &Object, then: &NamedRelation) -> Option<String> {
    let (_, columns) = object.item.relation()?;
    let present = |number| Some(&columns[object.item.column_index(number)?].name);
    let is_same = columns.len() == then.columns.len()
        && then.columns.iter().all(|(name, number)| present(*number) == Some(name));
    let item = |(name, number): &(String, i16)| match present(*number) {
        Some(present) => with_alias(quote(present).into_owned(), present, name),
        None => format!("NULL AS {}", quote(name)),
    };
    (!is_same).then(|| then.columns.iter().map(item).collect::<Vec<_>>().join(", "))
}

/// `sql` with another string in place of the one that starts at `position`. `None` if there is no
/// string, or `replace` has no other for it.
pub fn with_string_replaced(
    sql: &str,
    position: usize,
    replace: impl FnOnce(&str) -> Option<String>,
) -> Result<Option<String>> {
    let mut text = Text::new(sql)?;
    let Some((token, old)) = text.string_at(position) else { return Ok(None) };
    let Some(new) = replace(old) else { return Ok(None) };
    text.replace(token..token + 1, quote_string(&new));
    Ok(Some(text.finish()))
}
