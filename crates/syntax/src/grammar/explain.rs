//! `EXPLAIN` and its options.

use std::sync::Arc;

use freshet_catalog::ObjectKind;
use freshet_repr::{Error, Result, bail};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::table::lift_into;
use crate::tree::{Aspect, ExplainFormat, ExplainOptions, Syntax};

impl Reader {
    pub(super) fn explain(&mut self) -> Result<Syntax> {
        self.advance();
        let options = self.explain_options()?;
        let aspect = match options.analyzes {
            true => Aspect::Measured,
            false if self.eat("replan") => Aspect::Replanned,
            false => Aspect::Pinned,
        };
        for kind in [ObjectKind::MaterializedView, ObjectKind::Index] {
            if self.eat(kind.word()) {
                let (name, format) = (self.name()?, options.format);
                return Ok(Syntax::ExplainObject { kind, name, aspect, format });
            }
        }
        if aspect == Aspect::Replanned {
            return Err(self.unexpected());
        }
        self.refuse_after("EXPLAIN", &["refresh", "subscribe"])?;
        let start = self.span();
        let statement = match self.word() {
            "create" => self.create(),
            "declare" => self.declare(),
            "execute" => self.execute(),
            _ => self.query_or_write().and_then(lift_into),
        }?;
        if let Syntax::Ddl(_) = statement {
            let error = Error::unsupported("EXPLAIN of this definition");
            return Err(
                error.with_hint("EXPLAIN its query, or create it and EXPLAIN MATERIALIZED VIEW.")
            );
        }
        Ok(Syntax::Explain { statement: Arc::new(statement), start, options })
    }

    fn explain_options(&mut self) -> Result<ExplainOptions> {
        let (mut analyzes, mut format, mut has_estimates, mut has_settings) =
            (false, ExplainFormat::Text, true, false);
        let (mut timing, mut summary, mut wal) = (None, None, None);
        if *self.peek() == Token::LParen && !self.at_subquery() {
            for option in self.options()? {
                match &*option.name.value {
                    "analyze" | "analyse" => analyzes = option.boolean()?,
                    "costs" => has_estimates = option.boolean()?,
                    "settings" => has_settings = option.boolean()?,
                    "summary" => summary = Some(option.boolean()?),
                    "timing" => timing = Some(option.boolean()?),
                    "wal" => wal = Some(option.boolean()?),
                    // Every expression is shown anyway, and there are no buffers to count.
                    "buffers" | "verbose" => drop(option.boolean()?),
                    "format" => {
                        format = match &*option.text()?.to_ascii_lowercase() {
                            "text" => ExplainFormat::Text,
                            "json" => ExplainFormat::Json,
                            "xml" => ExplainFormat::Xml,
                            "yaml" => ExplainFormat::Yaml,
                            other => bail!(
                                INVALID_PARAMETER_VALUE,
                                "unrecognized value for EXPLAIN option \"format\": \"{other}\""
                            ),
                        }
                    }
                    _ => return Err(option.unrecognized()),
                }
            }
        } else {
            analyzes = self.eat_any(&["analyze", "analyse"]).is_some();
            self.eat("verbose");
        }
        for (name, value) in [("WAL", wal), ("TIMING", timing)] {
            if value == Some(true) && !analyzes {
                bail!(INVALID_PARAMETER_VALUE, "EXPLAIN option {name} requires ANALYZE");
            }
        }
        let (has_timing, has_summary) = (timing.unwrap_or(analyzes), summary.unwrap_or(analyzes));
        Ok(ExplainOptions {
            analyzes,
            format,
            has_estimates,
            has_timing,
            has_summary,
            has_settings,
        })
    }
}
