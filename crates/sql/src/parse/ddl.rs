//! `CREATE`, `DROP` and `REFRESH`.

use freshet_repr::{Result, bail, error};
use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::Token;

use super::marks::locate;
use super::options::duration;
use super::reader::Reader;
use super::syntax::{CreateIndex, CreateView, Ddl, NewName, ObjectKind, ViewKind};

/// How the names of the other kinds of object start, PostgreSQL's and those planned for Freshet.
#[rustfmt::skip]
const OTHER_KINDS: &[&str] = &[
    "access method", "aggregate", "cast", "collation", "connection", "constraint trigger",
    "conversion", "default conversion", "domain", "event trigger", "extension", "foreign",
    "function", "global", "group", "language", "local",
    "operator", "owned", "policy", "procedural", "procedure", "publication", "recursive view",
    "replacement", "role", "routine", "rule", "secret", "sequence", "server", "sink", "source",
    "stage", "statistics", "subscription", "tablespace", "temp", "temporary", "text search",
    "transform", "trigger", "trusted", "unlogged", "user",
];

impl Reader<'_, '_> {
    /// The kind of object that `verb` is about.
    pub(super) fn object_kind(&mut self, verb: &str) -> Result<ObjectKind> {
        if let Some(words) = OTHER_KINDS.iter().find(|words| self.at(words)) {
            return Err(self.unsupported(format!("{verb} {}", words.to_ascii_uppercase())));
        }
        let found = ObjectKind::ALL.into_iter().find(|(_, word, _)| self.eat(word));
        found.map(|(kind, ..)| kind).ok_or_else(|| self.unexpected())
    }

    pub(super) fn create(&mut self) -> Result<Ddl> {
        self.advance();
        if self.eat("indexes") {
            return self.list(Self::index).map(Ddl::CreateIndexes);
        }
        if self.at("index") || self.at("default index") || self.at("unique") {
            return self.index().map(Ddl::CreateIndex);
        }
        if self.eat("mutually recursive materialized views") {
            return self.recursive_views().map(Ddl::CreateRecursiveViews);
        }
        let or_replace = self.eat("or replace");
        let span = self.span();
        match self.object_kind("CREATE")? {
            ObjectKind::View => self.view(Some(or_replace)),
            _ if or_replace => Err(super::reader::unexpected_at(span)),
            ObjectKind::MaterializedView => self.view(None),
            ObjectKind::Table => self.table().map(Ddl::CreateTable),
            ObjectKind::Schema => {
                let if_not_exists = self.eat("if not exists");
                self.refuse(&["authorization"])?;
                let name = self.identifier()?;
                self.refuse(&["authorization"])?;
                if self.at("create") || self.at("grant") {
                    return Err(self.unsupported("a statement within CREATE SCHEMA"));
                }
                Ok(Ddl::CreateSchema { name, if_not_exists })
            }
            ObjectKind::Type => {
                let name = self.new_name()?;
                if !self.eat("as enum") {
                    return Err(self.unsupported("CREATE TYPE other than AS ENUM"));
                }
                Ok(Ddl::CreateEnum {
                    name,
                    labels: self.parenthesized_list_or_empty(Self::string)?,
                })
            }
            kind => Err(self.unsupported(format!("CREATE {}", kind.word().to_ascii_uppercase()))),
        }
    }

    pub(super) fn new_name(&mut self) -> Result<NewName> {
        Ok(NewName { if_not_exists: self.eat("if not exists"), name: self.name()? })
    }

    pub(super) fn in_cluster(&mut self) -> Result<Option<Ident>> {
        self.after("in cluster", Self::label)
    }

    /// `WITH (RETAIN HISTORY FOR '1h')`, in microseconds.
    pub(super) fn storage_options(&mut self) -> Result<u64> {
        if !self.eat("with") {
            return Ok(0);
        }
        let mut history = None;
        self.parenthesized_list(|reader| {
            let span = reader.span();
            if !reader.eat("retain") {
                return reader.storage_parameter();
            }
            reader.expect("history")?;
            reader.eat_token(&Token::Eq);
            reader.expect("for")?;
            let length = duration(&reader.string()?).map_err(|error| locate(error, span))?;
            if history.replace(length).is_some() {
                return Err(locate(error!(SYNTAX_ERROR, "conflicting or redundant options"), span));
            }
            Ok(())
        })?;
        Ok(history.map_or(0, |length| length.as_micros() as u64))
    }

    /// `fillfactor` tunes PostgreSQL's pages and changes no result.
    fn storage_parameter(&mut self) -> Result<()> {
        if !self.eat("fillfactor") {
            let name = self.label()?;
            let error =
                error!(FEATURE_NOT_SUPPORTED, "parameter \"{}\" is not supported", name.value);
            return Err(locate(error, name.span));
        }
        self.expect_token(&Token::Eq)?;
        let value = self.constant()?;
        if !matches!(value.parse(), Ok(10..=100)) {
            bail!(INVALID_PARAMETER_VALUE, "value {value} out of bounds for option \"fillfactor\"");
        }
        Ok(())
    }

    /// A materialized view has no `or_replace`.
    fn view(&mut self, or_replace: Option<bool>) -> Result<Ddl> {
        let name = self.new_name()?;
        let columns = self.optional_list(Self::identifier)?;
        let kind = match or_replace {
            Some(true) if name.if_not_exists => {
                bail!(SYNTAX_ERROR, "OR REPLACE and IF NOT EXISTS cannot be used together")
            }
            Some(_) if self.at("with") => return Err(self.unsupported("an option of a view")),
            Some(or_replace) => ViewKind::Plain { or_replace },
            None => {
                let (cluster, retain_history) = (self.in_cluster()?, self.storage_options()?);
                self.refuse(&["copy", "tablespace", "using"])?;
                ViewKind::Materialized { cluster, retain_history }
            }
        };
        self.expect("as")?;
        let start = self.span();
        let query = self.query()?;
        let query_span = self.span_since(start);
        match kind {
            ViewKind::Plain { .. } => {
                self.refuse(&["with check", "with cascaded check", "with local check"])?;
            }
            ViewKind::Materialized { .. } => self.with_data(),
        }
        Ok(Ddl::CreateView(CreateView { name, kind, columns, query, query_span }))
    }

    /// A materialized view is always current, with either choice.
    fn with_data(&mut self) {
        self.eat_any(&["with data", "with no data"]);
    }

    pub(super) fn refresh(&mut self) -> Result<Ddl> {
        self.expect("refresh materialized view")?;
        self.eat("concurrently");
        let name = self.name()?;
        self.with_data();
        Ok(Ddl::Refresh(name))
    }

    fn index(&mut self) -> Result<CreateIndex> {
        let start = self.span();
        let is_default = self.eat("default");
        let unique = !is_default && self.eat("unique");
        self.expect("index")?;
        // Building an index never blocks writers.
        self.eat("concurrently");
        let if_not_exists = self.eat("if not exists");
        let has_name = self.at_identifier() || (if_not_exists && !is_default);
        let name = has_name.then(|| self.identifier()).transpose()?;
        let cluster = self.in_cluster()?;
        self.refuse(&["copy"])?;
        self.expect("on")?;
        let on = self.table_name()?;
        let key = if is_default {
            None
        } else {
            if self.eat("using") && self.eat_any(&["btree", "hash"]).is_none() {
                return Err(self.unsupported("an index method other than btree and hash"));
            }
            Some(self.parenthesized_list(Self::index_element)?)
        };
        self.nulls_distinct()?;
        self.refuse(&["include", "tablespace"])?;
        if self.at("with") || self.at("where") {
            return Err(
                self.unsupported(format!("{} in an index", self.word().to_ascii_uppercase()))
            );
        }
        Ok(CreateIndex {
            unique,
            name,
            if_not_exists,
            cluster,
            on,
            key,
            span: self.span_since(start),
        })
    }

    /// An index serves no ordering, so the direction of a key makes no difference.
    fn index_element(&mut self) -> Result<Expr> {
        let key = self.expression()?;
        if self.at_identifier() && !self.at("nulls") {
            return Err(self.unsupported("an operator class"));
        }
        self.eat_any(&["asc", "desc"]);
        self.eat_any(&["nulls first", "nulls last"]);
        Ok(key)
    }

    pub(super) fn drop(&mut self) -> Result<Ddl> {
        self.advance();
        let kind = self.object_kind("DROP")?;
        match kind {
            ObjectKind::Cluster | ObjectKind::Database => {
                return Err(self.unsupported(format!("DROP {}", kind.word().to_ascii_uppercase())));
            }
            ObjectKind::Index => drop(self.eat("concurrently")),
            _ => {}
        }
        let if_exists = self.eat("if exists");
        let names = self.list(|reader| match kind {
            ObjectKind::Schema => Ok(reader.identifier()?.into()),
            _ => reader.name(),
        })?;
        let cascade = self.eat_any(&["cascade", "restrict"]) == Some("cascade");
        Ok(Ddl::Drop { kind, names, if_exists, cascade })
    }
}
