//! A column's definition: its type, and where its value comes from when a write gives none.

use freshet_bind::{Assigned, Clause, RowScope};
use freshet_catalog::{ColumnDefault, DefaultKind, Item, Operation, OwningColumn, Table};
use freshet_expr::{CastContext, Scalar, cast};
use freshet_repr::{Column, Datum, Error, ObjectId, Registry, Result, Type, bail, error};
use freshet_syntax::ast::{Expr, Spanned};
use freshet_syntax::syntax::{ColumnDefinition, ColumnValue, Identity, SequenceOptions};
use freshet_syntax::tokenizer::Span;
use freshet_syntax::{locate, type_name};

use super::StatementBinder;
use super::create::Place;
use super::sequence::new_sequence;

pub(crate) struct DefinedColumn {
    pub column: Column,
    /// Absent for a generated column, until [`StatementBinder::generation`] can see all the others.
    pub default: Option<ColumnDefault>,
    /// Creates the sequence of a serial or identity column. It comes before the table's operation.
    pub sequence: Option<Operation>,
}

pub(crate) fn check_storable(Column { name, ty, .. }: &Column) -> Result<()> {
    if matches!(ty.element().unwrap_or(ty), Type::Void | Type::Unknown | Type::Record(_)) {
        bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {ty}");
    }
    Ok(())
}

fn serial_type(written: &ColumnDefinition) -> Result<Option<Type>> {
    let name = type_name(&written.data_type)?;
    let ty = match &*name.name.to_string() {
        "smallserial" | "serial2" => Type::Int2,
        "serial" | "serial4" => Type::Int4,
        "bigserial" | "serial8" => Type::Int8,
        _ => return Ok(None),
    };
    if name.array {
        let error = error!(FEATURE_NOT_SUPPORTED, "array of serial is not implemented");
        return Err(locate(error, name.name.span()));
    }
    name.typmod(&ty).map(|_| Some(ty))
}

impl StatementBinder<'_> {
    /// The column that will have this `number` in `table`, without its constraints. What it depends
    /// on joins the binder's dependencies.
    pub(crate) fn define_column(
        &mut self,
        table: &Place,
        number: usize,
        written: &ColumnDefinition,
    ) -> Result<DefinedColumn> {
        let serial = serial_type(written)?;
        let (ty, typmod) = match &serial {
            Some(ty) => (ty.clone(), -1),
            None => self.binder.data_type(&written.data_type)?,
        };
        let nullable = written.not_null != Some(true) && serial.is_none();
        let column = Column { name: written.name.value.clone(), ty, typmod, nullable };
        check_storable(&column)?;
        let conflict = |what| {
            let (column, table) = (&column.name, &table.name);
            error!(SYNTAX_ERROR, "{what} for column \"{column}\" of table \"{table}\"")
        };
        let (default, sequence) = match (&written.value, serial) {
            (Some(_), Some(_)) => return Err(conflict("multiple default values specified")),
            (None, Some(_)) if written.not_null == Some(false) => {
                return Err(conflict("conflicting NULL/NOT NULL declarations"));
            }
            (None, Some(_)) => {
                let options = SequenceOptions::default();
                Some(self.counting(table, (number, &column), &options, None)?).unzip()
            }
            (Some(ColumnValue::Identity(identity)), None) => {
                Some(self.identity(table, (number, &column), identity)?).unzip()
            }
            (Some(ColumnValue::Default(value, span)), None) => {
                (Some(self.column_default(&column, value, *span)?), None)
            }
            (Some(ColumnValue::Generated(..)) | None, None) => (None, None),
        };
        Ok(DefinedColumn { column, default, sequence })
    }

    pub(crate) fn column_default(
        &mut self,
        column: &Column,
        value: &Expr,
        span: Span,
    ) -> Result<ColumnDefault> {
        // The modifier is a step of its own, which a change of type takes away again. Only an
        // interval needs it to read a literal.
        let ty = &column.ty;
        let typmod = if *ty.element().unwrap_or(ty) == Type::Interval { column.typmod } else { -1 };
        let plain = Column { typmod, ..column.clone() };
        let (mut value, _) =
            self.binder.standalone(value, Clause::Default, None, Assigned::Column(&plain))?;
        if typmod != column.typmod && value.as_literal() != Some(Datum::Null) {
            value = cast(value, ty, ty, column.typmod, CastContext::Assignment)
                .ok_or_else(|| Error::internal("a type has no cast to itself"))?;
        }
        let (id, sql) = (ObjectId(self.new_id()), self.statement.excerpt(span).to_owned());
        Ok(ColumnDefault { id, sql, value, kind: DefaultKind::Plain })
    }

    /// The expression of the generated column `number`. `pending` are the columns that are
    /// generated although `table` does not say so yet.
    pub(crate) fn generation(
        &mut self,
        (name, table): (&str, &Table),
        number: usize,
        pending: &[usize],
        written: &Expr,
        span: Span,
    ) -> Result<ColumnDefault> {
        let scope = RowScope { name, columns: &table.columns, object: None };
        let assigned = Assigned::Column(&table.columns[number]);
        let (value, _) =
            self.binder.standalone(written, Clause::Generation, Some(&scope), assigned)?;
        let is_generated =
            |it: &usize| *it == number || pending.contains(it) || table.is_generated(*it);
        if let Some(other) = value.support().into_iter().find(is_generated) {
            return Err(error!(
                INVALID_OBJECT_DEFINITION,
                "cannot use generated column \"{}\" in column generation expression",
                table.columns[other].name
            )
            .with_detail("A generated column cannot reference another generated column."));
        }
        // As in PostgreSQL, the cast to the column's type is exempt.
        let (uncast, _) =
            self.binder.standalone(written, Clause::Generation, Some(&scope), Assigned::Any)?;
        if !uncast.passes_as_immutable() {
            bail!(INVALID_OBJECT_DEFINITION, "generation expression is not immutable");
        }
        let (id, sql) = (ObjectId(self.new_id()), self.statement.excerpt(span).to_owned());
        Ok(ColumnDefault { id, sql, value, kind: DefaultKind::Generated })
    }

    /// The default of an identity column, and the operation that creates its sequence.
    pub(crate) fn identity(
        &mut self,
        table: &Place,
        column: (usize, &Column),
        Identity { always, options }: &Identity,
    ) -> Result<(ColumnDefault, Operation)> {
        if !matches!(column.1.ty, Type::Int2 | Type::Int4 | Type::Int8) {
            bail!(
                INVALID_PARAMETER_VALUE,
                "identity column type must be smallint, integer, or bigint"
            );
        }
        if options.data_type.is_some() {
            bail!(SYNTAX_ERROR, "conflicting or redundant options");
        }
        if options.owned_by.is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence");
        }
        self.counting(table, column, options, Some(*always))
    }

    /// A default that takes its values from a new sequence. `always` is set for an identity.
    pub(crate) fn counting(
        &mut self,
        table: &Place,
        (number, column): (usize, &Column),
        options: &SequenceOptions,
        always: Option<bool>,
    ) -> Result<(ColumnDefault, Operation)> {
        let name = match options.name.as_ref().map(freshet_bind::name_parts).transpose()? {
            Some(mut parts) => parts.pop().unwrap_or_default(),
            None => self.generate_name(table.parent, (&table.name, &column.name, "seq")),
        };
        let place = self.claim_relation(table.parent, name)?;
        let mut sequence = new_sequence(column.ty.clone(), options, || self.new_id())?;
        sequence.owner = Some(OwningColumn { table: table.id, column: number });

        let class = Scalar::literal(Datum::Int(place.id.0 as i64), Type::Reg(Registry::Class));
        let value = self.binder.next_value(class, column)?;
        let quoted = freshet_expr::quote_identifier(&place.name).replace('\'', "''");
        let kind = always.map_or(DefaultKind::Plain, |always| DefaultKind::Identity {
            always,
            sequence: place.id,
        });
        let (id, sql) = (ObjectId(self.new_id()), format!("nextval('{quoted}'::regclass)"));

        let of_table = std::mem::take(&mut self.binder.dependencies);
        let operation = self.create(place, Item::Sequence(sequence));
        self.binder.dependencies = of_table;
        self.binder.dependencies.insert(operation.target());
        Ok((ColumnDefault { id, sql, value, kind }, operation))
    }

    pub(crate) fn depend_on_type(&mut self, ty: &Type) {
        if let Type::Enum(labels) = ty.element().unwrap_or(ty) {
            self.binder.dependencies.insert(labels.id);
        }
    }
}
