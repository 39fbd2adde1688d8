//! Binding the SQL of a body once, and evaluating its expressions.

use std::cell::RefCell;
use std::rc::Rc;

use freshet_bind::bind_expression;
use freshet_expr::Scalar;
use freshet_repr::{Column, Datum, Result, Row, Type, bail, codec};
use smallvec::SmallVec;

use super::scope::{References, Scope};
use super::word::Word;
use super::{Frame, Value};
use crate::host::{Executed, Host, Purpose, Reach};
use crate::program::Sql;

/// What a piece of SQL was last bound to.
pub(crate) struct Site<H: Host> {
    stamp: H::Stamp,
    pub(super) references: RefCell<References>,
    /// For an expression that needs no plan. Its columns are the references.
    simple: Option<(Scalar, Type, Reach)>,
    /// The same over bare words, and whether it is a boolean.
    word: Option<(Word, bool)>,
    plan: H::Plan,
}

impl<'a, H: Host> Frame<'a, H> {
    /// Calls `work` with the host, and with the variables that the place `names` sees.
    pub(super) fn with_scope<T>(
        &mut self,
        names: usize,
        references: &RefCell<References>,
        work: impl FnOnce(&mut H, Scope<'_>) -> T,
    ) -> T {
        let Frame { instance, host, types, trigger, values, .. } = self;
        work(
            host,
            Scope {
                program: &instance.program,
                names,
                values,
                declared: &types.declared,
                references,
                trigger: *trigger,
            },
        )
    }

    #[inline]
    fn is_current(&self, site: &Site<H>) -> bool {
        let References { all, are_for_one_run } = &*site.references.borrow();
        !are_for_one_run
            && self.host.holds(&site.stamp)
            && all.iter().all(|it| match (&self.values[it.variable].ty, &it.ty) {
                (Type::Int4, Type::Int4) | (Type::Int8, Type::Int8) => true,
                (own, bound) => own == bound,
            })
    }

    #[inline]
    pub(super) fn site(&mut self, sql: &Sql, is_expression: bool) -> Result<Rc<Site<H>>> {
        if let Some(site) = &*self.instance.sites[sql.site].borrow()
            && self.is_current(site)
        {
            return Ok(Rc::clone(site));
        }
        self.new_site(sql, is_expression)
    }

    #[cold]
    fn new_site(&mut self, sql: &Sql, is_expression: bool) -> Result<Rc<Site<H>>> {
        let (statement, references) =
            (sql.statement.as_ref().map_err(Clone::clone)?, RefCell::<References>::default());
        let bind = |host: &mut H, scope: Scope<'_>| {
            host.binding(Some(&scope), |context| bind_expression(statement, context))
        };
        let simple =
            if is_expression { self.with_scope(sql.scope, &references, bind)? } else { None };
        let simple = simple.map(|(mut scalar, column)| {
            scalar.visit_mut(&mut |node| {
                if let Scalar::Parameter(index) = *node {
                    *node = Scalar::Column(index);
                }
            });
            let reach = Reach::of(&scalar);
            (scalar, column.ty, reach)
        });
        let word = simple.as_ref().and_then(|(scalar, ty, _)| {
            let is_word = matches!(ty, Type::Bool | Type::Int2 | Type::Int4 | Type::Int8);
            let word = is_word.then(|| Word::compile(scalar, &references.borrow().all))?;
            Some((word?, *ty == Type::Bool))
        });
        let site = Rc::new(Site {
            word,
            stamp: self.host.stamp(),
            references,
            simple,
            plan: H::Plan::default(),
        });
        self.instance.sites[sql.site].replace(Some(Rc::clone(&site)));
        Ok(site)
    }

    pub(super) fn execute_at(
        &mut self,
        (sql, site): (&Sql, &Site<H>),
        purpose: Purpose<'_>,
    ) -> Result<Executed> {
        let (statement, is_sql) =
            (sql.statement.as_ref().map_err(Clone::clone)?, self.instance.program.is_sql);
        let executed = self.with_scope(sql.scope, &site.references, |host, scope| {
            host.execute(statement, &site.plan, &scope, purpose)
        });
        executed.map_err(|error| {
            if is_sql {
                error
            } else {
                error.within(format_args!("SQL statement \"{}\"", sql.text.trim_end()))
            }
        })
    }

    pub(super) fn execute(&mut self, sql: &Sql, purpose: Purpose<'_>) -> Result<Executed> {
        let site = self.site(sql, false)?;
        self.execute_at((sql, &site), purpose)
    }

    /// The value of an expression that has been bound before, if words are enough to compute it.
    #[inline]
    pub(super) fn word(&self, sql: &Sql, is_boolean: bool) -> Option<i64> {
        let site = self.instance.sites[sql.site].borrow();
        let site = site.as_ref()?;
        let (word, _) = site.word.as_ref().filter(|it| it.1 == is_boolean)?;
        self.is_current(site).then(|| word.eval(&self.values))?
    }

    /// The value of an expression, if it needs no plan.
    #[inline]
    pub(super) fn simple_value(&mut self, site: &Site<H>) -> Option<Result<Value>> {
        let (scalar, ty, reach) = site.simple.as_ref()?;
        let Frame { host, values, arena, .. } = self;
        arena.reset();
        let columns: SmallVec<[_; 8]> =
            site.references.borrow().all.iter().map(|it| it.read(values)).collect();
        Some(host.evaluating(*reach, |context| {
            Ok(Value::new(scalar.eval(&columns, arena, context)?, ty.clone()))
        }))
    }

    #[inline]
    pub(super) fn value(&mut self, sql: &Sql) -> Result<Value> {
        let site = self.site(sql, true)?;
        self.simple_value(&site).unwrap_or_else(|| self.queried_value(sql, &site))
    }

    fn queried_value(&mut self, sql: &Sql, site: &Site<H>) -> Result<Value> {
        let Executed { columns, mut rows, .. } = self.execute_at((sql, site), Purpose::Run)?;
        let columns = columns.unwrap_or_default();
        let [column] = &columns[..] else {
            bail!(SYNTAX_ERROR, "query returned {} columns", columns.len())
        };
        let row = rows.next().transpose()?.unwrap_or_else(|| Row::pack([Datum::Null]));
        if rows.next().transpose()?.is_some() {
            bail!(CARDINALITY_VIOLATION, "query returned more than one row");
        }
        Ok(Value { row, ty: column.ty.clone() })
    }

    /// Cast to `ty`, as a row of one column.
    #[inline]
    pub(super) fn value_as(&mut self, sql: &Sql, ty: Type) -> Result<Row> {
        match self.value(sql)? {
            value if value.ty == ty => Ok(value.row),
            value => self.converted(value, &Column::new("", ty)),
        }
    }

    #[inline]
    pub(super) fn holds(&mut self, condition: &Sql) -> Result<bool> {
        if let Some(truth) = self.word(condition, true) {
            return Ok(truth == 1);
        }
        Ok(matches!(self.value_as(condition, Type::Bool)?.as_ref().first(), Datum::Bool(true)))
    }

    /// `what` is named in the error for NULL.
    pub(super) fn integer(&mut self, sql: &Sql, what: &str) -> Result<i64> {
        match self.value_as(sql, Type::Int4)?.as_ref().first() {
            Datum::Int(number) => Ok(number),
            _ => bail!(NULL_VALUE_NOT_ALLOWED, "{what} cannot be null"),
        }
    }

    /// The text form of its value.
    pub(super) fn text(&mut self, sql: &Sql) -> Result<Option<String>> {
        let (value, mut text) = (self.value(sql)?, String::new());
        if value.datum().is_null() {
            return Ok(None);
        }
        self.host.evaluating(
            Reach { session: value.ty.names_objects(), routines: false },
            |context| codec::write_text(value.datum(), &value.ty, &context, &mut text),
        )?;
        Ok(Some(text))
    }
}
