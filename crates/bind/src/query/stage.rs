//! A stage in `FROM`.
//!
//! For `SELECT id FROM @s/day.parquet`, the first file is opened now, to learn its columns. The plan
//! calls a table function, which lists the stage again and reads all its files for those columns.

use std::sync::Arc;

use freshet_catalog::stage::{Location, StageScan, Wanted, metadata_columns};
use freshet_catalog::{Object, ObjectKind, Privileges};
use freshet_expr::{Scalar, TableFunction};
use freshet_plan::logical::TableCall;
use freshet_repr::{Datum, Error, Result, Type};
use freshet_syntax::tree::{Alias, Position, StageOptions, StagePath};

use crate::Binder;
use crate::planner::rows::Rows;
use crate::planner::sets::flat_map;
use crate::query::cte::declared_columns;
use crate::query::{Output, check_width};
use crate::scope::Field;
use crate::statement::file_format::{apply_to_columns, file_choice, reading_format};
use crate::typing::Typed;

impl Binder<'_> {
    /// With the stage, on which the role must have each of these privileges.
    pub(crate) fn location(
        &mut self,
        path: &StagePath,
        privileges: impl IntoIterator<Item = Privileges>,
    ) -> Result<(Location, Arc<Object>)> {
        let stage = self.names.object(ObjectKind::Stage, &path.stage)?;
        privileges.into_iter().try_for_each(|it| self.names.authority.require(it, &stage))?;
        Ok((self.names.catalog.location(&stage, &path.prefix)?, stage))
    }

    pub(crate) fn stage_range(
        &mut self,
        path: &StagePath,
        options: &StageOptions,
        alias: Option<&Alias>,
    ) -> Result<Rows> {
        let Some(upstreams) = self.upstreams.filter(|_| !self.names.is_defining()) else {
            let error =
                Error::unsupported("a stage in a view").with_hint("Load its files into a table.");
            return Err(path.stage.position().mark(error));
        };
        let (from, stage) = self.location(path, [Privileges::SELECT])?;
        let (choice, mut format) =
            (file_choice(&options.others)?, reading_format(path, &options.format)?);
        let declaration = alias.filter(|it| it.columns.iter().any(|(_, ty)| ty.is_some()));
        let wanted = match declaration {
            Some(alias) => {
                if let Some((name, _)) = alias.columns.iter().find(|(_, ty)| ty.is_none()) {
                    fail!(name.position(), SYNTAX_ERROR, "column \"{}\" needs a type", name.value);
                }
                let columns = declared_columns(&mut self.names, alias)?;
                Wanted { columns, places: None, are_listed: true, are_inferred: false }
            }
            None if format.decimal.is_some() || format.date_order.is_some() => {
                return Err(Error::unsupported("DECIMAL or DATE_ORDER for columns without types")
                    .with_hint(
                        "Declare the columns, as in FROM @s (…) AS f (amount numeric, day date).",
                    ));
            }
            None => upstreams.file_columns(&from, &choice, &mut format)?,
        };
        let width = wanted.columns.len();
        check_width(width)?;
        self.planner.spend(width)?;
        apply_to_columns(&mut format, &options.format, &wanted)?;

        let fields = Field::of_columns(&wanted.columns, None);
        let function =
            TableFunction::stage_rows([&wanted.columns[..], &metadata_columns()].concat());
        let scan = StageScan { stage: stage.id, prefix: from.prefix, choice, format, wanted };
        let arguments = vec![Scalar::literal(Datum::Text(&scan.to_text()?), Type::Text)];
        let mut rows = Rows::unit();
        flat_map(&mut rows, vec![TableCall { function, arguments }]);
        let output = Output { arity: rows.relation.arity(), ..Output::new(rows.relation, fields) };
        let name = alias.map_or(&stage.name, |alias| &alias.name.value);
        let mut rows =
            self.add_range(output, Some(name), alias.filter(|_| declaration.is_none()))?;
        let metadata = Vec::from_iter((width..).zip(metadata_columns()).map(|(place, column)| {
            let slot = Scalar::Column(self.slot_at(&mut rows, place));
            Field { name: column.name, value: Typed::new(slot, column.ty, Position::default()) }
        }));
        if let Some(range) = self.scopes.level().ranges.last_mut() {
            (range.metadata, range.is_stage) = (metadata, true);
        }
        Ok(rows)
    }
}
