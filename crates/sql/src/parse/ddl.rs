//! `CREATE`, `DROP` and `REFRESH`.

use freshet_repr::{Result, bail};
use sqlparser::ast::Ident;

use super::reader::Reader;
use super::syntax::{CreateView, Ddl, NewName, ObjectKind, Persistence, Syntax, ViewKind};

/// How the names of the other kinds of object start, PostgreSQL's and those planned for Freshet.
#[rustfmt::skip]
const OTHER_KINDS: &[&str] = &[
    "access method", "aggregate", "cast", "collation", "connection", "constraint trigger",
    "conversion", "default conversion", "domain", "event trigger", "extension", "foreign",
    "function", "group", "language", 
    "operator", "owned", "policy", "procedural", "procedure", "publication", "recursive view",
    "replacement", "role", "routine", "rule", "secret", "server", "sink", "source",
    "stage", "statistics", "subscription", "tablespace", "text search",
    "transform", "trigger", "trusted", "user",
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

    pub(super) fn create(&mut self) -> Result<Syntax> {
        self.advance();
        let (span, or_replace) = (self.span(), self.eat("or replace"));
        let persistence = self.persistence();
        let ddl = if self.eat("view") {
            if persistence == Persistence::Unlogged {
                bail!(SYNTAX_ERROR, "views cannot be unlogged because they do not have storage");
            }
            self.view(Some((or_replace, persistence == Persistence::Temporary)))?
        } else if !or_replace && self.eat("table") {
            return self.table(persistence);
        } else if !or_replace && self.eat("sequence") {
            self.create_sequence(persistence)?
        } else if or_replace || persistence != Persistence::Permanent {
            let span = if or_replace { self.span() } else { span };
            return self.object_kind("CREATE").and(Err(super::reader::unexpected_at(span)));
        } else {
            self.create_other()?
        };
        Ok(Syntax::Ddl(Box::new(ddl)))
    }

    fn create_other(&mut self) -> Result<Ddl> {
        if self.eat("indexes") {
            return self.list(Self::index).map(Ddl::CreateIndexes);
        }
        if self.at("index") || self.at("default index") || self.at("unique") {
            return self.index().map(Ddl::CreateIndex);
        }
        if self.eat("mutually recursive materialized views") {
            return self.recursive_views().map(Ddl::CreateRecursiveViews);
        }
        match self.object_kind("CREATE")? {
            ObjectKind::MaterializedView => self.view(None),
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

    /// For a plain view, `plain` says whether it may replace one, and whether it is temporary.
    fn view(&mut self, plain: Option<(bool, bool)>) -> Result<Ddl> {
        let name = self.new_name()?;
        let columns = self.optional_list(Self::identifier)?;
        let kind = match plain {
            Some((true, _)) if name.if_not_exists => {
                bail!(SYNTAX_ERROR, "OR REPLACE and IF NOT EXISTS cannot be used together")
            }
            Some(_) if self.at("with") => return Err(self.unsupported("an option of a view")),
            Some((or_replace, is_temporary)) => ViewKind::Plain { or_replace, is_temporary },
            None => {
                let (cluster, retain_history) =
                    (self.in_cluster()?, self.storage_options()?.retain_history);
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

    pub(super) fn drop(&mut self) -> Result<Ddl> {
        self.advance();
        let kind = self.object_kind("DROP")?;
        match kind {
            ObjectKind::Cluster => {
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
