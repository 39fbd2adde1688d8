//! `CREATE TABLE`.

use freshet_repr::{Error, Result, error};
use sqlparser::ast::Ident;
use sqlparser::tokenizer::{Span, Token};

use super::marks::locate;
use super::reader::Reader;
use super::syntax::{ColumnDefinition, CreateTable, KeyConstraint};

impl CreateTable {
    fn own_name(&self) -> &str {
        let last = self.name.name.0.last().and_then(|part| part.as_ident());
        last.map_or("", |name| &name.value)
    }

    fn set_key(&mut self, key: KeyConstraint, span: Span) -> Result<()> {
        if self.primary_key.replace(key).is_none() {
            return Ok(());
        }
        let table = self.own_name();
        let error = error!(
            INVALID_TABLE_DEFINITION,
            "multiple primary keys for table \"{table}\" are not allowed"
        );
        Err(locate(error, span))
    }

    fn column_conflict(&self, what: &str, column: &Ident, span: Span) -> Error {
        let (column, table) = (&column.value, self.own_name());
        locate(error!(SYNTAX_ERROR, "{what} for column \"{column}\" of table \"{table}\""), span)
    }
}

impl Reader<'_, '_> {
    pub(super) fn table(&mut self) -> Result<CreateTable> {
        let name = self.new_name()?;
        let mut table = CreateTable {
            name,
            columns: Vec::new(),
            primary_key: None,
            unique_keys: Vec::new(),
            retain_history: 0,
        };
        self.refuse_other_forms()?;
        self.parenthesized_list_or_empty(|reader| reader.table_element(&mut table))?;
        self.refuse(&["inherits", "partition by", "using"])?;
        table.retain_history = self.storage_options()?;
        self.eat("without oids");
        self.refuse(&["on commit", "tablespace"])?;
        self.refuse_other_forms()?;
        Ok(table)
    }

    fn refuse_other_forms(&self) -> Result<()> {
        let lists_bare_names = *self.peek() == Token::LParen
            && matches!(self.peek_at(1), Token::Word(_))
            && matches!(self.peek_at(2), Token::Comma | Token::RParen);
        let mut after_names = 0;
        while lists_bare_names && !matches!(self.peek_at(after_names), Token::RParen | Token::EOF) {
            after_names += 1;
        }
        let form = match self.word_at(after_names + usize::from(lists_bare_names)) {
            "as" => "AS",
            "of" => "OF",
            "partition" => "PARTITION OF",
            "from" => "FROM SOURCE",
            _ => return Ok(()),
        };
        Err(self.unsupported(format!("CREATE TABLE {form}")))
    }

    fn table_element(&mut self, table: &mut CreateTable) -> Result<()> {
        let span = self.span();
        let name = self.after("constraint", Self::identifier)?;
        self.refuse(&["check", "foreign key", "like", "exclude using"])?;
        if name.is_none() && !self.at_key() {
            return self.column(table);
        }
        self.key(table, name, None, span)
    }

    fn at_key(&self) -> bool {
        matches!(self.word(), "primary" | "unique")
    }

    /// `PRIMARY KEY` or `UNIQUE`, on `column` or else on those that it lists.
    fn key(
        &mut self,
        table: &mut CreateTable,
        name: Option<Ident>,
        column: Option<&Ident>,
        span: Span,
    ) -> Result<()> {
        let is_primary = !self.eat("unique");
        if is_primary {
            self.expect("primary key")?;
        } else {
            self.nulls_distinct()?;
        }
        let columns = match column {
            Some(column) => vec![column.clone()],
            None => self.parenthesized_list(Self::identifier)?,
        };
        while self.eat_any(&["not deferrable", "initially immediate"]).is_some() {}
        self.refuse(&["include", "with", "using index", "deferrable", "initially deferred"])?;
        let key = KeyConstraint { name, columns };
        if is_primary {
            return table.set_key(key, span);
        }
        table.unique_keys.push(key);
        Ok(())
    }

    pub(super) fn nulls_distinct(&mut self) -> Result<()> {
        self.eat("nulls distinct");
        self.refuse(&["nulls not distinct"])
    }

    fn column(&mut self, table: &mut CreateTable) -> Result<()> {
        let (name, data_type) = (self.identifier()?, self.data_type()?);
        let (mut not_null, mut default) = (None, None);
        while !matches!(self.peek(), Token::Comma | Token::RParen) {
            let span = self.span();
            let constraint = self.after("constraint", Self::identifier)?;
            self.refuse(&["check", "references", "generated", "compression"])?;
            if self.at_key() {
                self.key(table, constraint, Some(&name), span)?;
                continue;
            }
            match self.eat_any(&["default", "collate", "null", "not null"]) {
                Some("default") => {
                    let start = self.span();
                    let value = (self.restricted_expression()?, self.span_since(start));
                    if default.replace(value).is_some() {
                        let what = "multiple default values specified";
                        return Err(table.column_conflict(what, &name, span));
                    }
                }
                Some("collate") => self.collation()?,
                Some(words) => {
                    let declared = words == "not null";
                    if not_null.replace(declared) == Some(!declared) {
                        let what = "conflicting NULL/NOT NULL declarations";
                        return Err(table.column_conflict(what, &name, span));
                    }
                }
                None => return Err(self.unexpected()),
            }
        }
        let not_null = not_null == Some(true);
        table.columns.push(ColumnDefinition { name, data_type, not_null, default });
        Ok(())
    }

    /// Text always sorts by code point.
    fn collation(&mut self) -> Result<()> {
        if self.eat("pg_catalog") {
            self.expect_token(&Token::Period)?;
        }
        let name = self.label()?;
        match &*name.value {
            "C" | "POSIX" | "default" | "ucs_basic" => Ok(()),
            _ => Err(locate(Error::unsupported(format_args!("collation {name}")), name.span)),
        }
    }
}
