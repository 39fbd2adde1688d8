//! `CREATE INDEX`.

use crate::tree::Exclusion;
use freshet_catalog::PartForm;
use freshet_catalog::builtin;
use freshet_repr::{Result, bail};

use super::Reader;
use crate::tree::{CopyIndex, CreateIndex, Expr};

impl Reader {
    /// `INDEX i [IN CLUSTER c] COPY original`, if it is next.
    pub(super) fn index_copy(&mut self) -> Result<Option<CopyIndex>> {
        let name_at = if self.at("index if not exists") { 4 } else { 1 };
        let copy_at = name_at + if self.word_at(name_at + 1) == "in" { 4 } else { 1 };
        if self.word_at(copy_at) != "copy"
            || self.word_at(copy_at + 1) == "on"
            || self.word_at(name_at) == "on"
            || !self.eat("index")
        {
            return Ok(None);
        }
        let (if_not_exists, name, cluster) =
            (self.eat("if not exists"), self.identifier()?, self.in_cluster()?);
        self.expect("copy")?;
        Ok(Some(CopyIndex { name, if_not_exists, cluster, original: self.name()? }))
    }

    pub(super) fn index(&mut self) -> Result<CreateIndex> {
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
        self.expect("on")?;
        let (is_only, on) = (self.at("only"), self.table_name()?);
        let (method, key) = match is_default {
            true => (None, None),
            false => (self.method(unique)?, Some(self.parenthesized_list(Self::index_part)?)),
        };
        let (include, nulls_distinct) = (self.included()?, self.nulls_distinct());
        let parameters = self.index_parameters()?;
        self.after("tablespace", Self::tablespace)?;
        let predicate = self.after("where", Self::expression)?.map(Box::new);
        Ok(CreateIndex {
            unique,
            name,
            if_not_exists,
            cluster,
            on,
            is_only,
            method,
            key,
            include,
            nulls_distinct,
            parameters,
            predicate,
            span: self.span_since(start),
        })
    }

    /// `None` is `btree`.
    fn method(&mut self, unique: bool) -> Result<Option<String>> {
        let Some(method) = self.after("using", Self::identifier)? else { return Ok(None) };
        match &*method.value {
            "btree" => Ok(None),
            name @ ("hash" | "gin" | "brin" | "gist" | "spgist") if unique => bail!(
                FEATURE_NOT_SUPPORTED,
                "access method \"{name}\" does not support unique indexes"
            ),
            "hash" | "gin" | "brin" | "gist" | "spgist" => Ok(Some(method.value)),
            name => bail!(UNDEFINED_OBJECT, "access method \"{name}\" does not exist"),
        }
    }

    /// With its operator class, if it names one.
    pub(super) fn classed_expression(&mut self) -> Result<(Expr, Option<String>)> {
        let value = self.expression()?;
        let mut operator_class = None;
        if self.at_identifier() && !self.at("nulls") {
            let name = self.name()?.to_string();
            // That of an extension is named with the extension's schema.
            let bare = name.rsplit('.').next().unwrap_or_default();
            if builtin::operator_class(bare).is_none() {
                bail!(UNDEFINED_OBJECT, "operator class \"{name}\" does not exist");
            }
            operator_class = Some(bare.to_owned());
        }
        Ok((value, operator_class))
    }

    fn index_part(&mut self) -> Result<(Expr, PartForm)> {
        let (value, operator_class) = self.classed_expression()?;
        let descending = self.eat_any(&["asc", "desc"]) == Some("desc");
        let nulls = self.eat_any(&["nulls first", "nulls last"]);
        let nulls_first = nulls.map_or(descending, |words| words == "nulls first");
        Ok((value, PartForm { operator_class, excludes: None, descending, nulls_first }))
    }

    /// What follows `EXCLUDE`.
    pub(super) fn exclusion(&mut self) -> Result<Exclusion> {
        let method = self.method(false)?;
        let key = self.parenthesized_list(|reader| {
            let (value, form) = reader.index_part()?;
            let operator = reader.behind("with", Self::operator)?.name;
            Ok((value, PartForm { excludes: Some(operator.replace("!=", "<>")), ..form }))
        })?;
        let (include, parameters) = (self.included()?, self.index_parameters()?);
        self.after("using index tablespace", Self::tablespace)?;
        let predicate = self.after("where", |reader| reader.parenthesized(Self::expression))?;
        Ok(Exclusion { method, key, include, parameters, predicate })
    }
}
