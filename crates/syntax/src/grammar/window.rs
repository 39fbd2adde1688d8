//! What follows `OVER`, or a name in `WINDOW`.

use freshet_expr::{FrameExclusion, FrameUnits};
use freshet_repr::Result;
use sqlparser::ast::WindowFrameUnits;

use super::Reader;
use crate::tree::{Frame, FrameBound, Window};

impl Reader {
    /// With its parentheses.
    pub(super) fn window(&mut self) -> Result<Window> {
        self.parenthesized(|reader| {
            let has_base = reader.at_identifier() && !reader.at("partition") && !reader.at_frame();
            let base = has_base.then(|| reader.identifier()).transpose()?;
            let partition_by = reader.list_by("partition", Self::expression)?;
            let order_by = reader.order_by()?;
            let frame = reader.at_frame().then(|| reader.frame()).transpose()?;
            Ok(Window { base, partition_by, order_by, frame })
        })
    }

    fn at_frame(&self) -> bool {
        matches!(self.word(), "rows" | "range" | "groups")
    }

    fn frame(&mut self) -> Result<Frame> {
        let units = match self.parser.parse_window_frame_units().map_err(|_| self.unexpected())? {
            WindowFrameUnits::Rows => FrameUnits::Rows,
            WindowFrameUnits::Range => FrameUnits::Range,
            WindowFrameUnits::Groups => FrameUnits::Groups,
        };
        let (start, end) = match self.eat("between") {
            true => (self.frame_bound()?, self.behind("and", Self::frame_bound)?),
            false => (self.frame_bound()?, FrameBound::CurrentRow),
        };
        let choices = ["current row", "group", "ties", "no others"];
        let exclusion = match self.after("exclude", |reader| reader.expect_any(&choices))? {
            Some("current row") => FrameExclusion::CurrentRow,
            Some("group") => FrameExclusion::Group,
            Some("ties") => FrameExclusion::Ties,
            _ => FrameExclusion::NoOthers,
        };
        Ok(Frame { units, start, end, exclusion })
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        const SIDES: &[&str] = &["preceding", "following"];
        if self.eat("current row") {
            return Ok(FrameBound::CurrentRow);
        }
        let is_unbounded = SIDES.contains(&self.word_at(1)) && self.eat("unbounded");
        let offset = (!is_unbounded).then(|| self.expression()).transpose()?;
        Ok(match self.expect_any(SIDES)? {
            "preceding" => FrameBound::Preceding(offset),
            _ => FrameBound::Following(offset),
        })
    }
}
