//! `CREATE TABLE … FROM WEBHOOK`.

use freshet_catalog::{BodyFormat, Webhook};
use freshet_repr::{Result, error};

use super::Reader;
use super::options::set_once;
use crate::tree::{CreateTable, Ddl, Expr, NewName, Persistence, WebhookClauses};

impl Reader {
    pub(super) fn webhook_table(&mut self, name: NewName, persistence: Persistence) -> Result<Ddl> {
        let clauses = self.webhook_clauses()?;
        let columns = Webhook::written_columns(clauses.format, clauses.key.is_some()).into_iter();
        let element = |(column, ty)| {
            let text = format!(
                "{column} pg_catalog.{} {}",
                freshet_repr::Type::catalog_name(&ty),
                if column == "key" { "UNIQUE" } else { "NOT NULL" }
            );
            crate::parse_whole(&text, |reader| reader.table_element(&name.name))
        };
        let elements = columns.map(element).collect::<Result<_>>()?;
        let table = CreateTable {
            heading: self.heading(name, persistence)?,
            elements,
            partition_by: None,
            partition_of: None,
        };
        Ok(Ddl::CreateWebhookTable(Box::new((table, clauses))))
    }

    pub(super) fn webhook_clauses(&mut self) -> Result<WebhookClauses> {
        let start = self.span();
        self.expect("body format")?;
        let formats = [
            ("json array", BodyFormat::JsonArray),
            ("json", BodyFormat::Json),
            ("text", BodyFormat::Text),
            ("bytes", BodyFormat::Bytes),
        ];
        let format = self.choose(&formats).ok_or_else(|| self.unexpected())?;
        let (mut headers, mut check, mut key, mut retention) = Default::default();
        while let (span, Some(clause)) =
            (self.span(), self.eat_any(&["include headers", "check", "key", "retain rows for"]))
        {
            match clause {
                "include headers" => {
                    set_once(&mut headers, self.parenthesized_list(Self::constant)?, span)?
                }
                "key" => set_once(&mut key, self.parenthesized(Self::expression)?, span)?,
                "check" => {
                    self.secrets = Some(Vec::new());
                    set_once(
                        &mut check,
                        (self.parenthesized(Self::expression)?, self.secrets.take()),
                        span,
                    )?;
                }
                _ => set_once(&mut retention, self.retention()?, span)?,
            }
        }
        let (check, secrets) = check.ok_or_else(|| {
            error!(SYNTAX_ERROR, "a webhook needs a CHECK").with_hint(
                "It decides who may add rows. CHECK (true) lets in anybody who reaches the port.",
            )
        })?;
        let headers =
            headers.into_iter().flatten().map(|it: String| it.to_ascii_lowercase()).collect();
        Ok(WebhookClauses {
            span: self.span_since(start),
            format,
            headers,
            check,
            secrets: secrets.unwrap_or_default(),
            key,
            retention,
        })
    }

    /// `SECRET s`, where that is allowed.
    pub(super) fn secret(&mut self) -> Result<Option<Expr>> {
        let position = self.position();
        if self.secrets.is_none() || !self.is_identifier(1) || !self.eat("secret") {
            return Ok(None);
        }
        let name = self.name()?;
        let secrets = self.secrets.get_or_insert_default();
        secrets.push(name);
        Ok(Some(Expr::Parameter(format!("${}", secrets.len()), position)))
    }
}
