//! The variables of a function, as the statements in its body see them.
//!
//! In `UPDATE t SET n = n + step WHERE k = r.k`, `step` and `r.k` become parameters.

use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Column, Result, Row, SqlState};
use freshet_syntax::Statement;
use freshet_syntax::tree::Syntax;
use freshet_syntax::tree::{Ident, ObjectName, Position};

use crate::expression::column::ambiguous_column;
use crate::expression::record::field;
use crate::routine::inline::Inlining;
use crate::typing::Typed;
use crate::{BindContext, Binder};

pub struct Variable {
    pub parameter: usize,
    /// Only its type counts.
    pub column: Column,
    /// How many parts of the name it takes. The others are its fields.
    pub parts: usize,
}

/// What a name means that is both a variable and a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precedence {
    Neither,
    Variable,
    Column,
}

pub trait Variables {
    /// `$1` is a name too.
    fn named(&self, parts: &[Ident]) -> Result<Option<Variable>>;

    fn precedence(&self) -> Precedence;

    /// A transition table of a trigger.
    fn relation(&self, _name: &str) -> Option<(Vec<Column>, Vec<Row>)> {
        None
    }

    /// The name of the cursor that a variable holds.
    fn cursor(&self, _variable: &Ident) -> Option<String> {
        None
    }
}

/// The value of a query that only computes one, over the parameters. `None` for any other statement.
pub fn bind_expression(
    statement: &Statement,
    context: &BindContext<'_>,
) -> Result<Option<(Scalar, Column)>> {
    let Syntax::Select { query, as_of: None } = &*statement.syntax else { return Ok(None) };
    if query.first_select().is_none_or(|select| !select.from.is_empty()) {
        return Ok(None);
    }
    let mut binder = Binder::new(context, None);
    binder.names.inlining = Inlining::Once(context.search_path);
    let output = binder.resolved(query)?;
    binder.finish()?;
    let [field] = &output.fields[..] else { return Ok(None) };
    let column = field.column();
    Ok(sole_value(&output.visible()).map(|scalar| (scalar, column)))
}

/// The expression that is all that a relation of one column computes.
pub(crate) fn sole_value(relation: &Relation) -> Option<Scalar> {
    match relation {
        Relation::Map { input, scalars } if input.is_unit() && scalars.len() == 1 => {
            Some(scalars[0].clone())
        }
        _ => None,
    }
}

impl Binder<'_> {
    pub(crate) fn variable(
        &mut self,
        parts: &[Ident],
        position: Position,
    ) -> Result<Option<Typed>> {
        let found = match (self.inlined.last(), self.variables) {
            (Some(inlined), _) => inlined.argument(parts),
            (None, Some(variables)) => {
                variables.named(parts)?.map(|Variable { parameter, column, parts }| {
                    (Typed::of(Scalar::Parameter(parameter), &column, position), parts)
                })
            }
            (None, None) => None,
        };
        let Some((value, used)) = found else { return Ok(None) };
        parts[used..].iter().try_fold(Typed { position, ..value }, field).map(Some)
    }

    /// A variable, a column, or the whole row of something in `FROM`.
    pub(crate) fn column_reference(&mut self, written: &ObjectName) -> Result<Typed> {
        let Some(variable) = self.variable(&written.0, written.position()).transpose() else {
            return self.column(written);
        };
        let precedence = self
            .variables
            .filter(|_| self.inlined.is_empty())
            .map_or(Precedence::Column, Variables::precedence);
        if precedence == Precedence::Variable {
            return variable;
        }
        match self.column(written) {
            Ok(_) if precedence == Precedence::Neither && variable.is_ok() => {
                let error = ambiguous_column(&written.to_string());
                Err(written.position().mark(error.with_detail(
                    "It could refer to either a PL/pgSQL variable or a table column.",
                )))
            }
            Err(error) if error.state != SqlState::AMBIGUOUS_COLUMN => variable,
            column => column,
        }
    }
}
