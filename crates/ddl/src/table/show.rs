//! The statement that would create a table as it is now.

use freshet_bind::Naming;
use freshet_catalog::{ColumnDefault, DefaultKind, Item, Object, Table};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Error, Result};

use crate::object::show::{qualified_name, storage_options};
use crate::sequence::sequence_options;

pub fn sql(naming: Naming<'_>, object: &Object, table: &Table) -> Result<String> {
    let mut elements = Vec::new();
    for (column, default) in table.columns.iter().zip(&table.defaults) {
        let ty = naming.column_type(column);
        let mut element = format!("{} {ty}", quote_identifier(&column.name));

        if let Some(name) = column.collation.and_then(|oid| naming.collation_name(oid)) {
            element += &format!(" COLLATE {name}");
        }
        if let Some(default) = default {
            element += &format!(" {}", value_clause(naming, default, table)?);
        }
        elements.push(element + if column.nullable { "" } else { " NOT NULL" });
    }
    for dependent in naming.catalog.dependents(object.id) {
        if naming.catalog.constrained_by(dependent).is_some_and(|owner| owner.id == object.id) {
            elements.push(constraint_sql(naming, dependent)?);
        }
    }
    let (name, key) = (naming.fully_qualified(object), naming.partition_key(object).transpose()?);
    let attachment = table.partition.as_ref().map(|it| {
        let (parent, bound) = (qualified_name(naming, it.parent), naming.bound(&it.bound, &naming));
        format!("; ALTER TABLE {parent} ATTACH PARTITION {name} {bound}")
    });
    let webhook = naming
        .catalog
        .webhook_of(object.id)
        .map(|it| format!("; ALTER TABLE {name} SET WEBHOOK {}", it.1.clauses));
    Ok(format!(
        "CREATE {}TABLE {name} ({}){}{}{}{}",
        if table.options.unlogged { "UNLOGGED " } else { "" },
        elements.join(", "),
        key.map(|key| format!(" PARTITION BY {key}")).unwrap_or_default(),
        storage_options(table.durable, &table.options.storage),
        attachment.unwrap_or_default(),
        webhook.unwrap_or_default()
    ))
}

pub fn constraint_sql(naming: Naming<'_>, object: &Object) -> Result<String> {
    let definition = naming.constraint_definition(object, true)?.unwrap_or_default();
    Ok(format!("CONSTRAINT {} {definition}", quote_identifier(&object.name)))
}

fn value_clause(naming: Naming<'_>, default: &ColumnDefault, table: &Table) -> Result<String> {
    let value = naming.default_value(default, &table.columns, false)?;
    Ok(match default.kind {
        DefaultKind::Plain => format!("DEFAULT {value}"),
        DefaultKind::Generated => format!("GENERATED ALWAYS AS ({value}) STORED"),
        DefaultKind::Identity { always, sequence } => {
            let Some(Item::Sequence(sequence)) = naming.catalog.get(sequence).map(|it| &it.item)
            else {
                return Err(Error::internal("an identity column has no sequence"));
            };
            let when = if always { "ALWAYS" } else { "BY DEFAULT" };
            format!("GENERATED {when} AS IDENTITY ({})", sequence_options(sequence))
        }
    })
}
