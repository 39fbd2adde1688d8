//! Subqueries in expressions. Each becomes a slot, and an `Apply` where that is placed.

use freshet_expr::{Aggregate, ColumnOrder, Routine, Scalar, resolve_function, syntax};
use freshet_plan::logical::{ApplyKind, Relation};
use freshet_repr::{Error, Result, Type};
use freshet_syntax::tree::{Operator, Query};

use crate::Binder;
use crate::expression::negate_if;
use crate::expression::predicate::Operand;
use crate::expression::record::record;
use crate::planner::rows::Rows;
use crate::planner::slot::{Slot, UNPLACED};
use crate::query::Output;
use crate::typing::Typed;

impl Binder<'_> {
    fn subquery(&mut self, query: &Query) -> Result<Output> {
        if let Some(clause) = self.scopes.level().clause.standalone_name() {
            fail!(query.position, FEATURE_NOT_SUPPORTED, "cannot use subquery in {clause}");
        }
        let (references, first_slot) = (self.ctes.mark(), self.planner.slots.next_id());
        let output = self.resolved(query)?;
        self.planner.slots.forget_inner(first_slot, &output.relation);
        self.ctes.forbid_since(references, "a subquery")?;
        Ok(output)
    }

    fn one_column(&mut self, query: &Query) -> Result<(Output, Typed)> {
        let (output, position) = (self.subquery(query)?, query.position);
        let [field] = &output.fields[..] else {
            fail!(position, SYNTAX_ERROR, "subquery must return only one column");
        };
        self.subquery_column.clone_from(&field.name);
        let value = Typed { position, origin: None, ..field.value.clone() };
        Ok((output, value))
    }

    pub(crate) fn scalar_subquery(&mut self, query: &Query) -> Result<Typed> {
        let (output, value) = self.one_column(query)?;
        let scalar = self.planner.slots.subquery(output.visible(), ApplyKind::Scalar);
        Ok(Typed { scalar, ..value })
    }

    /// The columns of the one row of `query`, or NULLs.
    pub(crate) fn row_subquery(&mut self, query: &Query) -> Result<Vec<Typed>> {
        let output = self.subquery(query)?;
        let record = record(output.fields.clone(), query.position)?;
        let scalar =
            self.planner.slots.subquery(output.select(vec![record.scalar]), ApplyKind::Scalar);
        let fields = self.fields_of(Typed { scalar, ..record })?;
        Ok(fields.into_iter().map(|field| field.value).collect())
    }

    pub(crate) fn exists(&mut self, query: &Query) -> Result<Typed> {
        let mut relation = self.subquery(query)?.relation;
        // Nothing that only computes or orders the columns matters, not even its errors.
        while let Relation::Project { input, .. } | Relation::Map { input, .. } = relation {
            relation = *input;
        }
        let exists = self.planner.slots.subquery(relation.project([]), ApplyKind::Exists);
        Ok(Typed::boolean(exists, query.position))
    }

    /// `ARRAY(query)`.
    pub(crate) fn array_subquery(&mut self, query: &Query) -> Result<Typed> {
        let (mut output, item) = self.one_column(query)?;
        output.number_values();
        let Output { relation, order, .. } = output;
        let resolved = resolve_function("array_agg", std::slice::from_ref(&item.ty))?;
        let Routine::Aggregate(function) = resolved.routine else {
            return Err(Error::internal("array_agg is no aggregate"));
        };
        let mut call = Aggregate::new(function, vec![Scalar::Column(0)]);
        for key in order.by {
            call.order_by.push(ColumnOrder { column: call.inputs.len(), ..key });
            call.inputs.push(Scalar::Column(key.column));
        }
        let empty = syntax::array(Vec::new(), item.ty.element().unwrap_or(&item.ty));
        let array = Scalar::Coalesce(vec![Scalar::Column(0), empty]);
        let relation = relation.reduce(Vec::new(), vec![call]).select([array]);
        let scalar = self.planner.slots.subquery(relation, ApplyKind::Scalar);
        Ok(Typed { scalar, ty: Type::array_of(item.ty), domain: None, ..item })
    }

    /// The relation of `left op row` for each row of `query`.
    pub(crate) fn test_each_row(
        &mut self,
        mut left: Operand,
        &Operator { ref name, position }: &Operator,
        negated: bool,
        query: &Query,
    ) -> Result<Relation> {
        let Output { relation, arity, fields, order: _ } = self.subquery(query)?;
        let mut left = left.values().to_vec();
        if left.len() != fields.len() {
            let amount = if fields.len() > left.len() { "many" } else { "few" };
            fail!(position, SYNTAX_ERROR, "subquery has too {amount} columns");
        }
        // The query around computes the left side, so the test reads plain slots of it.
        for Typed { scalar, .. } in &mut left {
            if !matches!(scalar, Scalar::Literal(_) | Scalar::Parameter(_)) {
                *scalar = self.planner.slots.add(Slot::Shared(scalar.clone()));
            }
        }
        let mut rows = Rows::new(relation, arity);
        let right = self.name_columns(&mut rows, fields);
        let right = right.iter().map(|field| field.value.clone()).collect();
        let mut test = negate_if(negated, self.compare_rows(name, left, right, position)?);
        test.substitute(|slot| match rows.places.get(&slot) {
            Some(column) => Scalar::Column(*column),
            None => Scalar::Outer { level: UNPLACED, column: slot },
        });
        Ok(rows.relation.select([test]))
    }
}
