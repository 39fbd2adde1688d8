//! Window definitions and window calls.

use std::rc::Rc;

use freshet_expr::{
    Aggregate, Comparison, Frame, FrameBound, FrameExclusion, FrameUnits, Scalar, Window,
    WindowCall, WindowFunction,
};
use freshet_plan::logical::Relation;
use freshet_repr::{Datum, Interval, Result, Type, bail, error};
use sqlparser::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, WindowFrame, WindowFrameBound,
    WindowFrameUnits, WindowSpec, WindowType,
};

use super::call::Call;
use super::coerce::Typed;
use super::conditional::LATERAL_HINT;
use super::ordering::SortKey;
use super::rows::Rows;
use super::slot::Slot;
use super::{Binder, Clause, NESTING_COST, Position};
use crate::parse;

/// The functions whose result depends on the order of peers, and on no frame.
const POSITIONAL: [&str; 4] = ["row_number", "ntile", "lag", "lead"];

#[derive(Clone, Default)]
pub(super) struct WindowDefinition {
    partition: Vec<Scalar>,
    order: Vec<(SortKey, Type)>,
    frame: Option<Frame>,
}

pub(super) fn edge(bound: &FrameBound) -> Option<&Scalar> {
    match bound {
        FrameBound::Preceding(edge) | FrameBound::Following(edge) => Some(edge),
        _ => None,
    }
}

fn offset_of(bound: &WindowFrameBound) -> Option<&Expr> {
    match bound {
        WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => {
            offset.as_deref()
        }
        WindowFrameBound::CurrentRow => None,
    }
}

fn check_bounds(start: &WindowFrameBound, end: &WindowFrameBound) -> Result<()> {
    use WindowFrameBound::{CurrentRow, Following, Preceding};
    let problem = match (start, end) {
        (Following(None), _) => "frame start cannot be UNBOUNDED FOLLOWING",
        (_, Preceding(None)) => "frame end cannot be UNBOUNDED PRECEDING",
        (CurrentRow, Preceding(_)) => "frame starting from current row cannot have preceding rows",
        (Following(_), Preceding(_) | CurrentRow) => {
            "frame starting from following row cannot have preceding rows"
        }
        _ => return Ok(()),
    };
    bail!(WINDOWING_ERROR, "{problem}")
}

/// The type of an offset from a `RANGE` key, and a type in which adding it neither wraps around
/// nor overflows.
fn range_types(key: &Type, offset: &Typed) -> Result<(Type, Type)> {
    let small = |ty: &Type| matches!(ty, Type::Int2 | Type::Int4);
    Ok(match (key, &offset.ty) {
        (_, offset) if small(key) && (small(offset) || *offset == Type::Unknown) => {
            (Type::Int4, Type::Int8)
        }
        (Type::Int2 | Type::Int4 | Type::Int8, _) => (Type::Int8, Type::Numeric),
        (Type::Numeric, _) => (Type::Numeric, Type::Numeric),
        (Type::Float4 | Type::Float8, _) => (Type::Float8, Type::Float8),
        (Type::Date, _) => (Type::Interval, Type::Timestamp),
        (Type::Time | Type::Interval, _) => (Type::Interval, Type::Interval),
        (Type::Timestamp | Type::TimestampTz, _) => (Type::Interval, key.clone()),
        _ => fail!(
            offset.position,
            FEATURE_NOT_SUPPORTED,
            "RANGE with offset PRECEDING/FOLLOWING is not supported for column type {key}"
        ),
    })
}

impl Binder<'_> {
    /// The `WINDOW` clause.
    pub(super) fn define_windows(&mut self, definitions: &[NamedWindowDefinition]) -> Result<()> {
        for NamedWindowDefinition(name, window) in definitions {
            let (name, position) = (&name.value, Position::of(name.span));
            if self.level().windows.contains_key(name) {
                fail!(position, WINDOWING_ERROR, "window \"{name}\" is already defined");
            }
            let NamedWindowExpr::WindowSpec(spec) = window else {
                fail!(position, SYNTAX_ERROR, "a window definition needs parentheses");
            };
            let window = self.window(spec)?;
            self.level().windows.insert(name.clone(), Rc::new(window));
        }
        Ok(())
    }

    fn named_window(&mut self, name: &Ident) -> Result<WindowDefinition> {
        match self.level().windows.get(&name.value) {
            Some(window) => Ok(WindowDefinition::clone(window)),
            None => fail!(
                Position::of(name.span),
                UNDEFINED_OBJECT,
                "window \"{}\" does not exist",
                name.value
            ),
        }
    }

    fn window(&mut self, spec: &WindowSpec) -> Result<WindowDefinition> {
        let WindowSpec { window_name: _, partition_by, order_by, window_frame } = spec;
        let (base, exclusion) = parse::window_base(spec);
        let mut window = WindowDefinition::default();
        if let Some(base) = base {
            window = self.named_window(&base)?;
            let (name, position) = (&base.value, Position::of(base.span));
            if !partition_by.is_empty() {
                fail!(
                    position,
                    WINDOWING_ERROR,
                    "cannot override PARTITION BY clause of window \"{name}\""
                );
            } else if !order_by.is_empty() && !window.order.is_empty() {
                fail!(
                    position,
                    WINDOWING_ERROR,
                    "cannot override ORDER BY clause of window \"{name}\""
                );
            } else if window.frame.is_some() {
                fail!(
                    position,
                    WINDOWING_ERROR,
                    "cannot copy window \"{name}\" because it has a frame clause"
                );
            }
        }
        self.in_clause(Clause::WindowDefinition, |binder| {
            for key in order_by {
                let value = binder.expr(&key.expr)?;
                let value = binder.resolve(value)?;
                let ty = value.ty.clone();
                window.order.push((binder.sort_key(value, key)?, ty));
            }
            for expr in partition_by {
                let value = binder.expr(expr)?;
                window.partition.push(binder.group_key(value)?);
            }
            Ok(())
        })?;
        if let Some(frame) = window_frame {
            window.frame = Some(self.frame(frame, exclusion, &mut window.order)?);
        }
        Ok(window)
    }

    fn frame(
        &mut self,
        WindowFrame { units, start_bound: start, end_bound }: &WindowFrame,
        exclusion: FrameExclusion,
        order: &mut [(SortKey, Type)],
    ) -> Result<Frame> {
        let end = end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
        check_bounds(start, end)?;
        let (units, word) = match units {
            WindowFrameUnits::Rows => (FrameUnits::Rows, "ROWS"),
            WindowFrameUnits::Range => (FrameUnits::Range, "RANGE"),
            WindowFrameUnits::Groups => (FrameUnits::Groups, "GROUPS"),
        };
        if units == FrameUnits::Groups && order.is_empty() {
            bail!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause");
        }
        let mut offsets = [None, None];
        for (offset, bound) in offsets.iter_mut().zip([start, end]) {
            let Some(expr) = offset_of(bound) else { continue };
            *offset = Some(self.constant_argument(expr, Clause::WindowFrame(word), word)?);
        }
        if units == FrameUnits::Range && offsets.iter().any(Option::is_some) {
            let [(key, ty)] = order else {
                bail!(
                    WINDOWING_ERROR,
                    "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column"
                );
            };
            self.range_edges(key, ty, &mut offsets, [start, end])?;
        }
        let mut bound = |bound: &WindowFrameBound, offset: Option<Typed>| {
            let offset = offset.map(|offset| match units {
                FrameUnits::Range => Ok(offset.scalar),
                _ => self.coerce_operand(offset, &Type::Int8, word),
            });
            Result::Ok(match (bound, offset.transpose()?) {
                (WindowFrameBound::CurrentRow, _) => FrameBound::CurrentRow,
                (WindowFrameBound::Preceding(_), None) => FrameBound::UnboundedPreceding,
                (WindowFrameBound::Following(_), None) => FrameBound::UnboundedFollowing,
                (WindowFrameBound::Preceding(_), Some(edge)) => FrameBound::Preceding(edge),
                (WindowFrameBound::Following(_), Some(edge)) => FrameBound::Following(edge),
            })
        };
        let [first, second] = offsets;
        let bounds: [Result<FrameBound>; 2] = [bound(start, first), bound(end, second)];
        let [start, end] = bounds;
        Ok(Frame { units, start: start?, end: end?, exclusion })
    }

    /// Turns the offsets of a `RANGE` frame into its edges, and widens the key to their type.
    fn range_edges(
        &mut self,
        key: &mut SortKey,
        key_type: &Type,
        offsets: &mut [Option<Typed>; 2],
        bounds: [&WindowFrameBound; 2],
    ) -> Result<()> {
        let types = offsets.iter().flatten().map(|offset| range_types(key_type, offset));
        // Of the integer types, the wider ones sort later.
        let Some((offset_type, wide)) = types.collect::<Result<Vec<_>>>()?.into_iter().max() else {
            return Ok(());
        };
        key.value = self
            .coerce(Typed::new(key.value.clone(), key_type.clone(), Position::default()), &wide)?;
        for ((offset, bound), side) in offsets.iter_mut().zip(bounds).zip(["starting", "ending"]) {
            let Some(written) = offset.take() else { continue };
            let position = written.position;
            let context = freshet_expr::CastContext::Implicit;
            let size = self.coerce_or(written, &offset_type, -1, context, |found| {
                error!(
                    FEATURE_NOT_SUPPORTED,
                    "RANGE with offset PRECEDING/FOLLOWING is not supported for column type {key_type} and offset type {found}"
                )
                .with_hint("Cast the offset value to an appropriate type.")
            })?;
            let size = self.checked_size(Typed::new(size, offset_type.clone(), position), side)?;
            let backwards = matches!(bound, WindowFrameBound::Preceding(_)) != key.descending;
            let operands = vec![Typed::new(key.value.clone(), wide.clone(), position), size];
            *offset = Some(self.operator(if backwards { "-" } else { "+" }, operands, position)?);
        }
        Ok(())
    }

    /// `size`, or the error for one that is NULL, negative or not a number.
    fn checked_size(&mut self, mut size: Typed, side: &str) -> Result<Typed> {
        self.share(&mut size.scalar, 4)?;
        let constant = |binder: &mut Self, text| {
            binder.coerce(Typed::literal(Datum::Text(text), Type::Unknown, size.position), &size.ty)
        };
        let zero = match size.ty {
            Type::Interval => Scalar::literal(Datum::Interval(Interval::default()), Type::Interval),
            _ => constant(self, "0")?,
        };
        let mut invalid = vec![size.scalar.clone().compare(Comparison::Lt, zero)];
        if matches!(size.ty, Type::Numeric | Type::Float8) {
            invalid.push(size.scalar.clone().compare(Comparison::Eq, constant(self, "NaN")?));
        }
        let null = error!(NULL_VALUE_NOT_ALLOWED, "frame {side} offset must not be null");
        let negative = error!(
            INVALID_PRECEDING_OR_FOLLOWING_SIZE,
            "invalid preceding or following size in window function"
        );
        let branches = vec![
            (size.scalar.clone().is_null(), Scalar::Error(null)),
            (Scalar::disjunction(invalid), Scalar::Error(negative)),
        ];
        Ok(Typed { scalar: Scalar::Case { branches, otherwise: Box::new(size.scalar) }, ..size })
    }

    pub(super) fn window_function(
        &mut self,
        call: &Call<'_>,
        function: WindowFunction,
        arguments: Vec<Scalar>,
    ) -> Result<Scalar> {
        let (name, position) = (&call.name, call.position);
        if !call.within_group.is_empty() {
            fail!(position, WRONG_OBJECT_TYPE, "window function {name} cannot have WITHIN GROUP");
        } else if call.over.is_none() {
            fail!(position, WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause");
        } else if call.filter.is_some() {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "FILTER is not implemented for non-aggregate window functions"
            );
        }
        self.window_call(call, WindowCall::Function(function, arguments))
    }

    pub(super) fn window_aggregate(
        &mut self,
        call: &Call<'_>,
        aggregate: Aggregate,
    ) -> Result<Scalar> {
        self.window_call(call, WindowCall::Aggregate(aggregate))
    }

    fn window_call(&mut self, written: &Call<'_>, call: WindowCall) -> Result<Scalar> {
        let (position, clause) = (written.position, self.level().clause);
        if written.distinct {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "DISTINCT is not implemented for window functions"
            );
        } else if !written.order_by.is_empty() {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "aggregate ORDER BY is not implemented for window functions"
            );
        }
        let arguments = match &call {
            WindowCall::Function(_, arguments) => arguments,
            WindowCall::Aggregate(aggregate) => &aggregate.inputs,
        };
        if self.slots.any(arguments, |slot| matches!(slot, Slot::Set { .. })) {
            let error = error!(
                FEATURE_NOT_SUPPORTED,
                "window function calls cannot contain set-returning function calls"
            );
            return Err(position.mark(error.with_hint(LATERAL_HINT)));
        } else if self.slots.any(arguments, |slot| matches!(slot, Slot::Window { .. })) {
            fail!(position, WINDOWING_ERROR, "window function calls cannot be nested");
        } else if !clause.allows_windows() {
            fail!(
                position,
                WINDOWING_ERROR,
                "window functions are not allowed in {}",
                clause.name()
            );
        }
        let WindowDefinition { partition, order, frame } = match written.over {
            Some(WindowType::NamedWindow(name)) => self.named_window(name)?,
            Some(WindowType::WindowSpec(spec)) => self.window(spec)?,
            None => WindowDefinition::default(),
        };
        self.spend(partition.len() + order.len())?;
        let frame = frame.unwrap_or(Frame {
            units: FrameUnits::Range,
            start: FrameBound::UnboundedPreceding,
            end: FrameBound::CurrentRow,
            exclusion: FrameExclusion::NoOthers,
        });
        let (level, order) = (self.depth(), order.into_iter().map(|(key, _)| key).collect());
        Ok(self.slots.add(Slot::Window { level, partition, order, call, frame }))
    }

    /// Computes the window calls of `scalars`; those with one partitioning and order share a pass.
    pub(super) fn compute_windows(&mut self, rows: &mut Rows, scalars: &[Scalar]) -> Result<()> {
        let mut passes: Vec<(Window, Vec<usize>)> = Vec::new();
        let mut keys = std::collections::HashMap::new();
        for (id, slot) in self.slots.reachable(scalars, |_, slot| !slot.is_aggregate()) {
            let Slot::Window { partition, order, call, frame, .. } = &*slot else { continue };
            let mut column = |key: &Scalar| match keys.get(key) {
                Some(column) => Ok(*column),
                None => {
                    self.expand_sets(rows, std::slice::from_ref(key))?;
                    let column = self.place_column(rows, key.clone())?;
                    Ok(*keys.entry(key.clone()).or_insert(column))
                }
            };
            let partition_by = partition.iter().map(&mut column).collect::<Result<Vec<_>>>()?;
            let order_by = order.iter().map(|key| Ok(key.at(column(&key.value)?)));
            let mut order_by = order_by.collect::<Result<Vec<_>>>()?;
            let (mut call, mut frame) = (call.clone(), frame.clone());
            let positional = match &mut call {
                WindowCall::Function(function, arguments) => {
                    self.place_filtered(rows, arguments, None)?;
                    POSITIONAL.contains(&function.name())
                }
                WindowCall::Aggregate(Aggregate { inputs, filter, .. }) => {
                    self.place_filtered(rows, inputs, filter.as_mut())?;
                    false
                }
            };
            if order_by.is_empty() && (positional || frame.units == FrameUnits::Rows) {
                order_by.clone_from(&rows.order.by);
            }
            for bound in [&mut frame.start, &mut frame.end] {
                if let FrameBound::Preceding(edge) | FrameBound::Following(edge) = bound {
                    self.place_filtered(rows, std::slice::from_mut(edge), None)?;
                }
            }
            let same = |(window, _): &&mut (Window, _)| {
                window.partition_by == partition_by && window.order_by == order_by
            };
            match passes.iter_mut().find(same) {
                Some((window, slots)) => {
                    window.calls.push((call, frame));
                    slots.push(id);
                }
                None => passes.push((
                    Window { partition_by, order_by, calls: vec![(call, frame)] },
                    vec![id],
                )),
            }
            self.spend(NESTING_COST + passes.len())?;
        }
        for (window, slots) in passes {
            let first = rows
                .extend(slots.len(), |input| Relation::Window { input: Box::new(input), window });
            rows.places.extend(slots.into_iter().zip(first..));
        }
        Ok(())
    }
}
