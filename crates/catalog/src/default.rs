//! The values of the columns that a write leaves out.

use freshet_expr::Scalar;
use freshet_repr::{Datum, ObjectId, Type};

use crate::{Catalog, ColumnDefault, DefaultKind, Table};

impl Table {
    /// What `DEFAULT` stands for. A generated column has NULL until its row is written.
    pub fn default_of(&self, column: usize) -> Scalar {
        match &self.defaults[column] {
            Some(default) if default.kind != DefaultKind::Generated => default.value.clone(),
            _ => Scalar::null(self.columns[column].ty.clone()),
        }
    }

    pub fn is_generated(&self, column: usize) -> bool {
        self.defaults[column].as_ref().is_some_and(|default| default.kind == DefaultKind::Generated)
    }

    /// Each with its expression.
    pub fn generated_columns(&self) -> impl Iterator<Item = (usize, &Scalar)> {
        self.defaults.iter().enumerate().filter_map(|(column, default)| {
            let default = default.as_ref().filter(|it| it.kind == DefaultKind::Generated)?;
            Some((column, &default.value))
        })
    }
}

impl Catalog {
    /// As [`Table::default_of`], but a column without a default has that of its domain.
    pub fn default_of(&self, table: &Table, column: usize) -> Scalar {
        let inherited = self
            .domain_default(&table.columns[column])
            .filter(|_| table.defaults[column].is_none());
        inherited.cloned().unwrap_or_else(|| table.default_of(column))
    }
}

/// Whether the value of a generated column breaks the rule that it be immutable. As in PostgreSQL,
/// the cast to the column's type may read the session's time zone.
pub fn is_mutable_generation(value: &Scalar) -> bool {
    let is_instant = |ty: &Type| *ty.element().unwrap_or(ty) == Type::TimestampTz;
    match value.without_implicit_modifier() {
        Scalar::Call(cast, operands)
            if cast.name().starts_with("::")
                && cast.argument_types().iter().chain([cast.returns()]).any(is_instant) =>
        {
            !operands.iter().all(Scalar::passes_as_immutable)
        }
        _ => !value.passes_as_immutable(),
    }
}

impl ColumnDefault {
    /// Whether the expression names this relation, type or function.
    pub fn names(&self, id: ObjectId) -> bool {
        self.value.contains(|node| match node {
            Scalar::Literal(literal) if matches!(literal.ty, Type::Reg(_)) => {
                literal.datum() == Datum::Int(id.0 as i64)
            }
            Scalar::Literal(literal) => literal.ty.uses(id),
            Scalar::Call(function, _) => {
                function.returns().uses(id) || function.user_routine().is_some_and(|it| it.id == id)
            }
            _ => false,
        })
    }
}
