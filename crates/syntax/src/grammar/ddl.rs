//! `CREATE`, `DROP` and `REFRESH`.

use freshet_catalog::{ObjectKind, Secret};
use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use super::{Reader, unexpected_at};
use crate::tree::{
    CopyView, CreateView, Ddl, Ident, NewName, Persistence, Placement, RecursiveViews, RoleName,
    Syntax, ViewKind,
};

/// How the names of the other kinds of object start, which only PostgreSQL has.
#[rustfmt::skip]
const OTHER_KINDS: &[&str] = &[
    "access method",
"cast", "conversion", "default conversion", "event trigger", "foreign",
    "group", "language", "operator", "owned", "procedural",  "recursive view", "rule",
"server", "subscription", "tablespace", "text search", "transform", "trusted", "user",
];

/// The whole names of those.
#[rustfmt::skip]
const ABSENT_KINDS: &[&str] = &[
    "access method", "cast", "conversion", "event trigger", "foreign data wrapper", "foreign table",
    "language", "operator class", "operator family", "operator", "procedural language",  "rule",
    "server", "subscription", "tablespace", "text search configuration", "text search dictionary",
    "text search parser", "text search template", "transform", "user mapping",
];

impl Reader {
    /// The kind of object that `verb` is about.
    pub(super) fn object_kind(&mut self, verb: &str) -> Result<ObjectKind> {
        self.refuse_after(verb, OTHER_KINDS)?;
        if verb == "ALTER" {
            self.refuse_after(verb, &["extension"])?;
        }
        if self.eat("replacement materialized view") {
            return Ok(ObjectKind::MaterializedView);
        }
        let found = ObjectKind::ALL.iter().find(|kind| self.eat(kind.word()));
        found.copied().ok_or_else(|| self.unexpected())
    }

    pub(super) fn create(&mut self) -> Result<Syntax> {
        self.advance();
        let (span, or_replace) = (self.span(), self.eat("or replace"));
        let persistence = self.persistence();
        let ddl = if self.eat("view") {
            if persistence == Persistence::Unlogged {
                bail!(SYNTAX_ERROR, "views cannot be unlogged because they do not have storage");
            }
            self.plain_view(or_replace, persistence == Persistence::Temporary)?
        } else if or_replace
            && persistence == Persistence::Permanent
            && self.eat("materialized view")
        {
            self.materialized_view(false, true)?
        } else if persistence == Persistence::Permanent
            && let Some(words) = self.eat_any(&[
                "function",
                "procedure",
                "aggregate",
                "trigger",
                "constraint trigger",
            ])
        {
            match words {
                "aggregate" => self.create_aggregate(or_replace)?,
                "function" | "procedure" => {
                    self.create_routine(words == "procedure", or_replace)?
                }
                _ => self.create_trigger(words != "trigger", or_replace)?,
            }
        } else if !or_replace && self.eat("table") {
            return self.table(persistence);
        } else if !or_replace && self.eat("sequence") {
            self.create_sequence(persistence)?
        } else if or_replace || persistence != Persistence::Permanent {
            let span = if or_replace { self.span() } else { span };
            return self.object_kind("CREATE").and(Err(unexpected_at(span)));
        } else {
            self.create_other()?
        };
        Ok(ddl.into())
    }

    fn extension(&mut self) -> Result<Ddl> {
        let name = self.new_bare_name(Self::identifier)?;
        let (mut schema, mut version) = (None, None);
        self.eat("with");
        // None needs another, so `CASCADE` has nothing to do.
        while let Some(word) = self.eat_any(&["cascade", "schema", "version"]) {
            match word {
                "schema" => schema = Some(self.identifier()?),
                "version" if self.at_string() => version = Some(self.string()?),
                "version" => version = Some(self.identifier()?.value),
                _ => {}
            }
        }
        Ok(Ddl::CreateExtension(name, schema, version))
    }

    fn create_other(&mut self) -> Result<Ddl> {
        if let Some(word) = self.role_word() {
            return self.create_role(word == "user");
        }
        if self.eat("tables") {
            return self.source_tables();
        }
        if self.eat("indexes") {
            return self.list(Self::index).map(Ddl::CreateIndexes);
        }
        if self.eat("replacement materialized view") {
            return self.materialized_view(true, false);
        }
        if let Some(copy) = self.index_copy()? {
            return Ok(Ddl::CopyIndex(copy));
        }
        if self.at("index") || self.at("default index") || self.at("unique") {
            return self.index().map(Ddl::CreateIndex);
        }
        if self.eat("mutually recursive materialized views") {
            return self.recursive_views().map(Ddl::CreateRecursiveViews);
        }
        match self.object_kind("CREATE")? {
            ObjectKind::MaterializedView => self.materialized_view(false, false),
            ObjectKind::Database => self.create_database(),
            ObjectKind::Cluster => self.create_cluster(),
            ObjectKind::Connection => self.create_connection(),
            ObjectKind::Source => self.create_source(),
            ObjectKind::Sink => self.create_sink(),
            ObjectKind::Stage => self.create_stage(),
            ObjectKind::Extension => self.extension(),
            ObjectKind::Domain => self.create_domain(),
            ObjectKind::Collation => {
                let (name, original) = (self.new_name()?, self.after("from", Self::name)?);
                let options = if original.is_some() { Vec::new() } else { self.options()? };
                Ok(Ddl::CreateCollation { name, original, options })
            }
            ObjectKind::Statistics => {
                let (name, kinds) = (self.new_name()?, self.optional_list(Self::identifier)?);
                let parts = self.behind("on", |reader| reader.list(Self::expression))?;
                Ok(Ddl::CreateStatistics {
                    name,
                    kinds,
                    parts,
                    table: self.behind("from", Self::name)?,
                })
            }
            ObjectKind::Policy => self.create_policy(),
            ObjectKind::Publication => self.create_publication(),
            ObjectKind::Secret => Ok(Ddl::CreateSecret(
                self.new_name()?,
                Secret::new(self.behind("as", Self::string)?),
            )),
            ObjectKind::Schema => {
                let if_not_exists = self.eat("if not exists");
                let name = (!self.at("authorization")).then(|| self.identifier()).transpose()?;
                let owner = self.after("authorization", Self::role)?.unwrap_or(RoleName::Current);
                if self.at("create") || self.at("grant") {
                    return Err(self.unsupported("a statement within CREATE SCHEMA"));
                }
                Ok(Ddl::CreateSchema { name, if_not_exists, owner })
            }
            ObjectKind::Type => {
                let name = self.new_name()?;
                if *self.peek_at(1) == Token::LParen && self.eat("as") {
                    return Ok(Ddl::CreateComposite(
                        name,
                        self.parenthesized_list_or_empty(Self::attribute)?,
                    ));
                } else if !self.eat("as enum") {
                    return Err(self.unsupported("a base, range or shell type"));
                }
                let labels = self.parenthesized_list_or_empty(Self::string)?;
                Ok(Ddl::CreateEnum { name, labels })
            }
            kind => Err(self.unsupported(format!("CREATE {}", kind.word().to_ascii_uppercase()))),
        }
    }

    pub(super) fn new_name(&mut self) -> Result<NewName> {
        Ok(NewName { if_not_exists: self.eat("if not exists"), name: self.name()? })
    }

    /// Of what lies in no schema.
    pub(super) fn new_bare_name(
        &mut self,
        name: fn(&mut Self) -> Result<Ident>,
    ) -> Result<NewName> {
        Ok(NewName { if_not_exists: self.eat("if not exists"), name: name(self)?.into() })
    }

    pub(super) fn in_cluster(&mut self) -> Result<Option<Ident>> {
        self.after("in cluster", Self::label)
    }

    fn plain_view(&mut self, or_replace: bool, is_temporary: bool) -> Result<Ddl> {
        let (name, columns) = (self.new_name()?, self.optional_list(Self::identifier)?);
        let options = self.after("with", Self::view_options)?.unwrap_or_default();
        self.view(name, columns, ViewKind::Plain { or_replace, is_temporary, options })
    }

    pub(super) fn view_options(&mut self) -> Result<Vec<String>> {
        self.parenthesized_list(|reader| {
            let name = reader.parameter_name()?;
            let value =
                if reader.eat_token(&Token::Eq) { reader.constant()? } else { "true".to_owned() };
            Ok(format!("{name}={value}"))
        })
    }

    fn materialized_view(&mut self, is_replacement: bool, or_replace: bool) -> Result<Ddl> {
        let (name, mut columns) = (self.new_name()?, self.optional_list(Self::identifier)?);
        let replaces = is_replacement.then(|| self.behind("for", Self::name)).transpose()?;
        if is_replacement && columns.is_empty() {
            columns = self.optional_list(Self::identifier)?;
        }
        let cluster = self.in_cluster()?;
        // A view keeps its shard, and with it its history, whatever replaces its definition.
        let retain_history =
            if is_replacement { 0 } else { self.storage_options()?.retain_history };
        self.refuse(&["tablespace", "using"])?;
        let placement = Placement { cluster, retain_history, replaces, or_replace };
        if or_replace || !self.eat("copy") {
            return self.view(name, columns, ViewKind::Materialized(placement));
        }
        let (original, replace) = (self.name()?, self.stand_ins()?);
        Ok(Ddl::CopyView(CopyView { name, columns, placement, original, replace }))
    }

    fn recursive_views(&mut self) -> Result<RecursiveViews> {
        let (if_not_exists, cluster) = (self.eat("if not exists"), self.in_cluster()?);
        let start = self.span();
        self.recursion_limit()?;
        let names = self.list(|reader| {
            let name = reader.name()?;
            reader.optional_list(Self::maybe_typed)?;
            reader.behind("as", Self::subquery).map(|_| name)
        })?;
        Ok(RecursiveViews { if_not_exists, cluster, names, block: self.span_since(start) })
    }

    fn view(&mut self, name: NewName, columns: Vec<Ident>, mut kind: ViewKind) -> Result<Ddl> {
        let (ViewKind::Plain { or_replace, .. }
        | ViewKind::Materialized(Placement { or_replace, .. })) = kind;
        if or_replace && name.if_not_exists {
            bail!(SYNTAX_ERROR, "OR REPLACE and IF NOT EXISTS cannot be used together")
        }
        self.expect("as")?;
        let (query, query_span) = self.spanned(Self::query)?;
        match &mut kind {
            ViewKind::Plain { options, .. } => {
                let levels = [
                    ("with check option", "cascaded"),
                    ("with cascaded check option", "cascaded"),
                    ("with local check option", "local"),
                ];
                options.extend(self.choose(&levels).map(|level| format!("check_option={level}")));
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

    /// `DROP … IF EXISTS` for a kind of object that cannot exist here.
    fn drop_absent(&mut self) -> Result<Option<Ddl>> {
        let is_next = |kind: &&&str| self.at(&format!("{kind} if exists"));
        let Some(kind) = ABSENT_KINDS.iter().find(is_next) else { return Ok(None) };
        self.expect(&format!("{kind} if exists"))?;
        let start = self.span();
        while !self.at_end() && !self.at("cascade") && !self.at("restrict") {
            self.advance();
        }
        let subject = self.span_since(start);
        self.cascades();
        Ok(Some(Ddl::DropAbsent { kind, subject }))
    }

    pub(super) fn drop(&mut self) -> Result<Ddl> {
        self.advance();

        if !self.at("user mapping if exists") && self.role_word().is_some() {
            return Ok(Ddl::DropRoles { if_exists: self.eat("if exists"), roles: self.roles()? });
        } else if self.eat("owned") {
            let roles = self.behind("by", Self::roles)?;
            return Ok(Ddl::DropOwned { roles, cascade: self.cascades() });
        }

        if let Some(ddl) = self.drop_absent()? {
            return Ok(ddl);
        }
        let kind = self.object_kind("DROP")?;
        if kind == ObjectKind::Database {
            return self.drop_database();
        }
        let is_concurrent = kind == ObjectKind::Index && self.eat("concurrently");
        let if_exists = self.eat("if exists");
        let names = self.list(|reader| match kind {
            ObjectKind::Type => Ok(reader.element_type()?.name.into()),
            _ => reader.subject(kind),
        })?;
        let cascade = self.cascades();
        Ok(Ddl::Drop { kind, names, if_exists, cascade, is_concurrent })
    }
}
