//! `CREATE STATISTICS`.

use freshet_bind::{Assigned, Clause, Naming, RowScope};
use freshet_catalog::{ExtendedStatistics, Item, Namespace};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Result, bail};
use freshet_syntax::tree::{Expr, Ident, NewName, ObjectName};

use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at};

const MAX_PARTS: usize = 8;

pub fn create(
    draft: &mut Draft<'_>,
    name: &NewName,
    kinds: &[Ident],
    parts: &[Expr],
    table: &ObjectName,
) -> Result<()> {
    let table = draft.own_relation(table)?;
    if table.item.durable().is_none() || table.item.relation().is_none() {
        bail!(WRONG_OBJECT_TYPE, "cannot define statistics for relation \"{}\"", table.name);
    }
    let kinds = Vec::from_iter(kinds.iter().map(|it| it.value.clone()));
    if let Some(kind) =
        kinds.iter().find(|it| !matches!(it.as_str(), "ndistinct" | "dependencies" | "mcv"))
    {
        bail!(SYNTAX_ERROR, "unrecognized statistics kind \"{kind}\"");
    } else if parts.len() > MAX_PARTS {
        bail!(TOO_MANY_COLUMNS, "cannot have more than {MAX_PARTS} columns in statistics");
    }
    let (mut columns, mut expressions) = (Vec::new(), Vec::new());
    for part in parts {
        let (part, _) = draft.expression(
            part,
            Clause::Index,
            Some(&RowScope::of(&table)),
            Assigned::Resolved,
        )?;
        match part.uncollated().as_column().map(|at| table.item.column_number(at)) {
            Some(number) if columns.contains(&number) => {
                bail!(DUPLICATE_COLUMN, "duplicate column name in statistics definition")
            }
            Some(number) => columns.push(number),
            None => expressions.push(draft.context().naming().key_part(
                &part,
                table.item.columns(),
                false,
            )?),
        }
    }
    if columns.len() < 2 && expressions.is_empty() {
        bail!(INVALID_OBJECT_DEFINITION, "extended statistics require at least 2 columns");
    }
    columns.sort_unstable();
    let Some(place) = claim_in_schema(draft, Namespace::Statistics, name)? else { return Ok(()) };
    draft.dependencies = [table.id].into();
    create_at(
        draft,
        place,
        Item::Statistics(ExtendedStatistics { table: table.id, kinds, columns, expressions }),
    )
}

/// Its columns and expressions, as `ON` lists them.
pub fn parts_sql(naming: Naming<'_>, statistics: &ExtendedStatistics) -> String {
    let table = naming.catalog.get(statistics.table).map(|it| &it.item);
    let name = |number: &i16| {
        Some(quote_identifier(&table?.columns()[table?.column_index(*number)?].name).into_owned())
    };
    Vec::from_iter(statistics.columns.iter().filter_map(name).chain(statistics.expressions.clone()))
        .join(", ")
}

pub fn sql(naming: Naming<'_>, name: &str, statistics: &ExtendedStatistics) -> String {
    let kinds = if matches!(statistics.kinds.len(), 0 | 3) {
        String::new()
    } else {
        format!(" ({})", statistics.kinds.join(", "))
    };
    let table =
        naming.catalog.get(statistics.table).map(|it| naming.qualified(it)).unwrap_or_default();
    format!("CREATE STATISTICS {name}{kinds} ON {} FROM {table}", parts_sql(naming, statistics))
}
