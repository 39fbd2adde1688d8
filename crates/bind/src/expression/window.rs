//! Window definitions and window calls.

use std::rc::Rc;

use freshet_expr::{
    CastContext, Frame, FrameBound, FrameExclusion, FrameUnits, Scalar, WindowCall, WindowFunction,
};
use freshet_repr::{Result, Type, bail, error};
use freshet_syntax::tree::{self, Ident, Over};

use super::conditional::misplaced_set;
use crate::expression::call::Call;
use crate::planner::rows::SortKey;
use crate::planner::slot::{Slot, Slots};
use crate::query::grouping::group_key;
use crate::query::ordering::sort_key;
use crate::typing::Typed;
use crate::{Binder, Clause};

#[derive(Clone, Default)]
pub(crate) struct WindowDefinition {
    partition: Vec<Scalar>,
    order: Vec<(SortKey, Type)>,
    frame: Option<Frame>,
}

impl WindowDefinition {
    pub fn keys(&self) -> impl Iterator<Item = &Scalar> {
        self.partition.iter().chain(self.order.iter().map(|(key, _)| &key.value))
    }
}

fn check_bounds(start: &tree::FrameBound, end: &tree::FrameBound) -> Result<()> {
    use tree::FrameBound::{CurrentRow, Following, Preceding};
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

/// Whether `written` may build on the window `base`, which has this `name`.
fn check_refinement(written: &tree::Window, base: &WindowDefinition, name: &Ident) -> Result<()> {
    let problem = if !written.partition_by.is_empty() {
        format!("cannot override PARTITION BY clause of window \"{name}\"")
    } else if !written.order_by.is_empty() && !base.order.is_empty() {
        format!("cannot override ORDER BY clause of window \"{name}\"")
    } else if base.frame.is_some() {
        format!("cannot copy window \"{name}\" because it has a frame clause")
    } else {
        return Ok(());
    };
    fail!(name.position(), WINDOWING_ERROR, "{problem}")
}

fn check_call(slots: &Slots, call: &Call<'_>, arguments: &[Scalar], clause: Clause) -> Result<()> {
    let error = if call.written.distinct {
        error!(FEATURE_NOT_SUPPORTED, "DISTINCT is not implemented for window functions")
    } else if !call.written.order_by.is_empty() {
        error!(FEATURE_NOT_SUPPORTED, "aggregate ORDER BY is not implemented for window functions")
    } else if slots.any(arguments, Slot::is_set) {
        let message = "window function calls cannot contain set-returning function calls";
        misplaced_set(call.position, message.to_owned())
    } else if slots.any(arguments, Slot::is_window) {
        error!(WINDOWING_ERROR, "window function calls cannot be nested")
    } else if !clause.allows_windows() {
        error!(WINDOWING_ERROR, "window functions are not allowed in {}", clause.name())
    } else {
        return Ok(());
    };
    Err(call.position.mark(error))
}

/// The types to which a `RANGE` key and its offset are cast before one is added to the other.
fn range_types(key: &Type, offset: &Typed) -> Result<(Type, Type)> {
    Ok(match key {
        Type::Int2 | Type::Int4 if offset.ty == Type::Unknown => (Type::Int8, key.clone()),
        Type::Int2 | Type::Int4 | Type::Int8 => (Type::Int8, Type::Int8),
        Type::Numeric => (Type::Numeric, Type::Numeric),
        Type::Float4 | Type::Float8 => (Type::Float8, Type::Float8),
        Type::Date | Type::Timestamp | Type::TimestampTz => (key.clone(), Type::Interval),
        // A time would wrap around at midnight.
        Type::Time | Type::Interval => (Type::Interval, Type::Interval),
        _ => fail!(
            offset.position,
            FEATURE_NOT_SUPPORTED,
            "RANGE with offset PRECEDING/FOLLOWING is not supported for column type {key}"
        ),
    })
}

impl Binder<'_> {
    /// The `WINDOW` clause.
    pub(crate) fn define_windows(&mut self, definitions: &[(Ident, tree::Window)]) -> Result<()> {
        for (name, window) in definitions {
            let (name, position) = (&name.value, name.position());
            if self.scopes.level().windows.contains_key(name) {
                fail!(position, WINDOWING_ERROR, "window \"{name}\" is already defined");
            }
            let window = self.window(window)?;
            self.scopes.level().windows.insert(name.clone(), Rc::new(window));
        }
        Ok(())
    }

    fn named_window(&mut self, name: &Ident) -> Result<WindowDefinition> {
        match self.scopes.level().windows.get(&name.value) {
            Some(window) => Ok(WindowDefinition::clone(window)),
            None => fail!(name.position(), UNDEFINED_OBJECT, "window \"{name}\" does not exist"),
        }
    }

    fn window(&mut self, written: &tree::Window) -> Result<WindowDefinition> {
        let tree::Window { base, partition_by, order_by, frame } = written;
        let mut window = WindowDefinition::default();
        if let Some(base) = base {
            window = self.named_window(base)?;
            check_refinement(written, &window, base)?;
        }
        self.in_clause(Clause::WindowDefinition, |binder| {
            for key in order_by {
                let value = binder.expr(&key.value)?;
                let value = binder.typing().resolve(value)?;
                let ty = value.ty.clone();
                window.order.push((sort_key(&mut binder.typing(), value, key)?, ty));
            }
            for expr in partition_by {
                let value = binder.expr(expr)?;
                window.partition.push(group_key(&mut binder.typing(), value)?);
            }
            Ok(())
        })?;
        if let Some(frame) = frame {
            window.frame = Some(self.frame(frame, &mut window.order)?);
        }
        Ok(window)
    }

    fn frame(&mut self, frame: &tree::Frame, order: &mut [(SortKey, Type)]) -> Result<Frame> {
        let tree::Frame { units, ref start, ref end, exclusion } = *frame;
        check_bounds(start, end)?;
        let word = Clause::WindowFrame(units).name().trim_start_matches("window ");
        if units == FrameUnits::Groups && order.is_empty() {
            bail!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause");
        }
        let mut bind = |bound: &tree::FrameBound| -> Result<FrameBound> {
            let (offset, preceding) = match bound {
                tree::FrameBound::CurrentRow => return Ok(FrameBound::CurrentRow),
                tree::FrameBound::Preceding(None) => return Ok(FrameBound::UnboundedPreceding),
                tree::FrameBound::Following(None) => return Ok(FrameBound::UnboundedFollowing),
                tree::FrameBound::Preceding(Some(offset)) => (offset, true),
                tree::FrameBound::Following(Some(offset)) => (offset, false),
            };
            let offset = self.constant_argument(offset, Clause::WindowFrame(units), word)?;
            let edge = match units {
                FrameUnits::Range => self.range_edge(order, offset, preceding)?,
                FrameUnits::Rows | FrameUnits::Groups => {
                    self.typing().coerce_operand(offset, &Type::Int8, word)?
                }
            };
            Ok(if preceding { FrameBound::Preceding(edge) } else { FrameBound::Following(edge) })
        };
        Ok(Frame { units, start: bind(start)?, end: bind(end)?, exclusion })
    }

    /// The current row's key, moved by `offset`.
    fn range_edge(
        &mut self,
        order: &mut [(SortKey, Type)],
        offset: Typed,
        preceding: bool,
    ) -> Result<Scalar> {
        let [(key, ty)] = order else {
            bail!(
                WINDOWING_ERROR,
                "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column"
            );
        };
        let ((key_type, offset_type), position) = (range_types(ty, &offset)?, offset.position);
        let offset = self.typing().coerce_or(offset, &offset_type, -1, CastContext::Implicit, |found| {
            error!(
                FEATURE_NOT_SUPPORTED,
                "RANGE with offset PRECEDING/FOLLOWING is not supported for column type {ty} and offset type {found}"
            )
            .with_hint("Cast the offset value to an appropriate type.")
        })?;
        self.share(&mut key.value, 2)?;
        let current =
            self.typing().coerce(Typed::new(key.value.clone(), ty.clone(), position), &key_type)?;
        let operands = vec![
            Typed::new(current, key_type, position),
            Typed::new(offset, offset_type, position),
        ];
        let name = if preceding == key.descending { "+" } else { "-" };
        Ok(self.typing().operator(name, operands, position)?.scalar)
    }

    pub(crate) fn window_function(
        &mut self,
        call: &Call<'_>,
        function: WindowFunction,
        arguments: Vec<Scalar>,
    ) -> Result<Scalar> {
        let (name, position) = (&call.name, call.position);
        if !call.written.within_group.is_empty() {
            fail!(position, WRONG_OBJECT_TYPE, "window function {name} cannot have WITHIN GROUP");
        } else if call.written.over.is_none() {
            fail!(position, WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause");
        } else if call.written.filter.is_some() {
            fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "FILTER is not implemented for non-aggregate window functions"
            );
        }
        self.window_call(call, WindowCall::Function(function, arguments))
    }

    pub(crate) fn window_call(&mut self, named: &Call<'_>, call: WindowCall) -> Result<Scalar> {
        let (clause, over) = (self.scopes.level().clause, &named.written.over);
        let arguments = match &call {
            WindowCall::Function(_, arguments) => arguments,
            WindowCall::Aggregate(aggregate) => &aggregate.inputs,
        };
        check_call(&self.planner.slots, named, arguments, clause)?;
        let WindowDefinition { partition, order, frame } = match over {
            Some(Over::Named(name)) => self.named_window(name)?,
            Some(Over::Window(window)) => self.window(window)?,
            None => WindowDefinition::default(),
        };
        self.planner.spend(partition.len() + order.len())?;
        let frame = frame.unwrap_or(Frame {
            units: FrameUnits::Range,
            start: FrameBound::UnboundedPreceding,
            end: FrameBound::CurrentRow,
            exclusion: FrameExclusion::NoOthers,
        });
        let (level, order) = (self.scopes.depth(), order.into_iter().map(|(key, _)| key).collect());
        Ok(self.planner.slots.add(Slot::Window { level, partition, order, call, frame }))
    }
}
