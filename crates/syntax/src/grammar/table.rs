//! `CREATE TABLE`, `CREATE TABLE AS` and `SELECT INTO`.

use freshet_catalog::OnCommit;
use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::{Reader, unexpected_at};
use crate::tree::{
    ColumnDefinition, ColumnValue, CreateTable, CreateTableAs, Ddl, Ident, Identity, Like, NewName,
    ObjectName, Persistence, Query, QueryBody, StorageOptions, Syntax, TableElement, TableHeading,
    TypeName, column_conflict, locate,
};

const LIKE_OPTIONS: [&str; 9] = [
    "comments",
    "compression",
    "constraints",
    "defaults",
    "generated",
    "identity",
    "indexes",
    "statistics",
    "storage",
];

impl Reader {
    pub(super) fn persistence(&mut self) -> Persistence {
        if matches!(self.word_at(1), "temp" | "temporary") {
            self.eat_any(&["local", "global"]);
        }
        match self.eat_any(&["temp", "temporary"]) {
            Some(_) => Persistence::Temporary,
            None if self.eat("unlogged") => Persistence::Unlogged,
            None => Persistence::Permanent,
        }
    }

    pub(super) fn table(&mut self, persistence: Persistence) -> Result<Syntax> {
        let name = self.new_name()?;
        if self.at_source_table() {
            if persistence != Persistence::Permanent {
                return Err(self.unsupported("a temporary or unlogged table from a source"));
            }
            return self.source_table(name).map(Syntax::from);
        }
        if self.eat("from webhook") {
            return self.webhook_table(name, persistence).map(Syntax::from);
        }
        self.refuse(&["of"])?;
        let lists_bare_names = matches!(self.peek_at(1), Token::Word(_))
            && matches!(self.peek_at(2), Token::Comma | Token::RParen);
        let table = name.name.clone();
        let (partition_of, elements) = if self.eat("partition of") {
            self.partition_of(&table).map(|(of, elements)| (Some(of), elements))?
        } else if *self.peek() != Token::LParen || lists_bare_names {
            return self.table_as(name, persistence);
        } else {
            (None, self.parenthesized_list_or_empty(|reader| reader.table_element(&table))?)
        };
        self.refuse(&["inherits"])?;
        let partition_by = self.after("partition by", Self::partition_by)?;
        let heading = self.heading(name, persistence)?;
        Ok(Ddl::CreateTable(CreateTable { heading, elements, partition_by, partition_of }).into())
    }

    pub(super) fn heading(
        &mut self,
        name: NewName,
        persistence: Persistence,
    ) -> Result<TableHeading> {
        if self.eat("using") && !self.eat("heap") {
            return Err(self.unsupported("a table access method other than heap"));
        }
        let storage = self.storage_options()?;
        self.eat("without oids");
        let on_commit = self.after("on commit", |reader| {
            match reader.eat_any(&["preserve rows", "delete rows", "drop"]) {
                Some("drop") => Ok(OnCommit::Drop),
                Some("delete rows") => Ok(OnCommit::DeleteRows),
                Some(_) => Ok(OnCommit::PreserveRows),
                None => Err(reader.unexpected()),
            }
        })?;
        self.after("tablespace", Self::tablespace)?;
        Ok(TableHeading { name, persistence, storage, on_commit })
    }

    fn table_as(&mut self, name: NewName, persistence: Persistence) -> Result<Syntax> {
        let columns = self.optional_list(Self::identifier)?;
        let heading = self.heading(name, persistence)?;
        self.expect("as")?;
        self.refuse(&["execute"])?;
        let span = self.span();
        let mut query = self.query_or_write()?;
        if query_of(&mut query).is_none() {
            return Err(unexpected_at(span));
        }
        let with_data = self.eat_any(&["with data", "with no data"]) != Some("with no data");
        Ok(Syntax::CreateTableAs(Box::new(CreateTableAs { heading, columns, query, with_data })))
    }

    pub(super) fn table_element(&mut self, table: &ObjectName) -> Result<TableElement> {
        if self.eat("like") {
            return self.like_clause().map(TableElement::Like);
        }
        Ok(match self.at_table_constraint() {
            true => TableElement::Constraint(Box::new(self.table_constraint()?)),
            false => TableElement::Column(Box::new(self.column_definition(table)?)),
        })
    }

    fn like_clause(&mut self) -> Result<Like> {
        let (source, mut including) = (self.name()?, Vec::new());
        while let Some(verb) = self.eat_any(&["including", "excluding"]) {
            let named = match self.eat_any(&LIKE_OPTIONS) {
                Some(option) => vec![option],
                None => self.expect("all").map(|()| LIKE_OPTIONS.to_vec())?,
            };
            including.retain(|option| !named.contains(option));
            including.extend(named.into_iter().filter(|_| verb == "including"));
        }
        Ok(Like { source, including })
    }

    /// A column of `table`, with its constraints.
    pub(super) fn column_definition(&mut self, table: &ObjectName) -> Result<ColumnDefinition> {
        let (name, data_type) = (self.identifier()?, self.type_name()?);
        self.refuse(&["compression"])?;
        self.column_options(table, name, data_type)
    }

    pub(super) fn column_options(
        &mut self,
        table: &ObjectName,
        name: Ident,
        mut data_type: TypeName,
    ) -> Result<ColumnDefinition> {
        let (mut not_null, mut value, mut constraints) = (None, None, Vec::new());
        while !self.at_end() && !matches!(self.peek(), Token::Comma | Token::RParen) {
            let span = self.span();
            let conflict =
                |what: &str| locate(column_conflict(what, &name.value, table.bare()), span);
            let label = self.after("constraint", Self::identifier)?;
            let (mut nullness, mut given) = (None, None);
            match self.eat_any(&["default", "generated", "collate", "null", "not null"]) {
                Some("default") => {
                    given = Some(ColumnValue::Default(self.spanned(Self::restricted_expression)?))
                }
                Some("generated") => {
                    given = Some(self.generated()?);
                    nullness = matches!(given, Some(ColumnValue::Identity(_))).then_some(true);
                }
                Some("collate") => self.collation(&mut data_type)?,
                Some(words) => nullness = Some(words == "not null"),
                None => constraints.push(self.column_constraint(label, &name, span)?),
            }
            if let Some((first, second)) = value.as_ref().zip(given.as_ref()) {
                return Err(conflict(value_conflict(first, second)));
            }
            if not_null.zip(nullness).is_some_and(|(first, second)| first != second) {
                return Err(conflict("conflicting NULL/NOT NULL declarations"));
            }
            (not_null, value) = (not_null.or(nullness), value.or(given));
        }
        Ok(ColumnDefinition { name, data_type, not_null, value, constraints })
    }

    /// What follows `GENERATED`.
    pub(super) fn generated(&mut self) -> Result<ColumnValue> {
        let when = self.span();
        let always = self.eat("always");
        self.expect(if always { "as" } else { "by default as" })?;
        if self.eat("identity") {
            let options = match self.peek() {
                Token::LParen => self.parenthesized(Self::some_sequence_options)?,
                _ => Default::default(),
            };
            return Ok(ColumnValue::Identity(Identity { always, options }));
        }
        let value = self.parenthesized(|reader| reader.spanned(Self::expression))?;
        self.expect("stored")?;
        if !always {
            fail!(
                when.position(),
                SYNTAX_ERROR,
                "for a generated column, GENERATED ALWAYS must be specified"
            );
        }
        Ok(ColumnValue::Generated(value))
    }

    /// What follows `COLLATE`.
    pub(super) fn collation(&mut self, ty: &mut TypeName) -> Result<()> {
        ty.collation = Some(Box::new(self.name()?));
        Ok(())
    }
}

fn value_conflict(first: &ColumnValue, second: &ColumnValue) -> &'static str {
    use ColumnValue::{Default, Generated, Identity};
    match (first, second) {
        (Default(..), Default(..)) => "multiple default values specified",
        (Identity(_), Identity(_)) => "multiple identity specifications",
        (Generated(..), Generated(..)) => "multiple generation clauses specified",
        (Default(..), Identity(_)) | (Identity(_), Default(..)) => {
            "both default and identity specified"
        }
        (Default(..), _) | (_, Default(..)) => "both default and generation expression specified",
        _ => "both identity and generation expression specified",
    }
}

/// The query that a statement is, if it is one.
fn query_of(statement: &mut Syntax) -> Option<&mut Query> {
    match statement {
        Syntax::Select { query, .. } => Some(query),
        Syntax::With(with) => query_of(&mut with.body),
        _ => None,
    }
}

fn take_into(query: &mut Query) -> Option<(Persistence, ObjectName)> {
    match &mut query.body {
        QueryBody::Select(select) => select.into.take(),
        QueryBody::Values(_) => None,
        QueryBody::SetOperation(operation) => take_into(&mut operation.left),
    }
}

/// Turns `SELECT INTO` into the `CREATE TABLE AS` that it stands for.
pub(super) fn lift_into(mut query: Syntax) -> Result<Syntax> {
    let Some((persistence, name)) = query_of(&mut query).and_then(take_into) else {
        return Ok(query);
    };
    let (name, storage) = (NewName { name, if_not_exists: false }, StorageOptions::default());
    let heading = TableHeading { name, persistence, storage, on_commit: None };
    let create = CreateTableAs { heading, columns: Vec::new(), query, with_data: true };
    Ok(Syntax::CreateTableAs(Box::new(create)))
}
