//! Cursors: their declarations, `OPEN`, `FETCH` and `MOVE`.

use freshet_repr::{Result, Type, error};
use freshet_syntax::tree::Motion;

use super::Parser;
use crate::program::{
    Action, BoundCursor, Direction, Opening, Source, Sql, VariableId, VariableType,
};

fn signed(count: i64) -> Motion {
    match count {
        0 => Motion::Relative(0),
        1.. => Motion::Forward(Some(count.unsigned_abs())),
        _ => Motion::Backward(Some(count.unsigned_abs())),
    }
}

impl Parser<'_> {
    /// The start of a `DECLARE`, with what the text says about scrolling.
    fn scroll(&mut self) -> &'static str {
        match self.eat_any(&["no scroll", "scroll"]) {
            Some("scroll") => "DECLARE c SCROLL CURSOR FOR ",
            Some(_) => "DECLARE c NO SCROLL CURSOR FOR ",
            None => "DECLARE c CURSOR FOR ",
        }
    }

    fn cursor_query(&mut self, start: &str) -> Result<Sql> {
        let text = self.text_until(&[";"])?;
        self.sql(format!("{start}{text}"))
    }

    /// The rest of a declaration, if it is that of a cursor.
    pub(super) fn bound_cursor(&mut self, name: &str) -> Result<Option<VariableId>> {
        if !["cursor", "scroll cursor", "no scroll cursor"].iter().any(|words| self.is_at(words)) {
            return Ok(None);
        }
        let (start, outer, mut parameters) = (self.scroll(), self.scope, Vec::new());
        self.expect("cursor")?;
        self.name(name, None);
        if self.eat("(") {
            parameters = self.list(|parser| {
                let (name, ty) = (parser.new_name()?, parser.variable_type(&[")", ","])?);
                Ok(parser.declare(&name, ty))
            })?;
            self.expect(")")?;
        }
        self.expect_any(&["for", "is"])?;
        let query = self.cursor_query(start)?;
        self.scope = outer;
        let id = self.declare(name, VariableType::Fixed(Type::RefCursor));
        self.variables[id].cursor = Some(BoundCursor { parameters, query });
        Ok(Some(id))
    }

    pub(super) fn is_declared_cursor(&self, id: VariableId) -> bool {
        match &self.variables[id].ty {
            VariableType::Written(ty) => ty.name.name.bare() == "refcursor",
            VariableType::Parameter => {
                self.routine.is_some_and(|it| it.parameters[id].ty.is(&Type::RefCursor))
            }
            ty => matches!(ty, VariableType::Fixed(Type::RefCursor)),
        }
    }

    pub(super) fn cursor_variable(&mut self) -> Result<VariableId> {
        let (id, used) = self.next_variable().ok_or_else(|| self.unknown_variable())?;
        if !self.is_declared_cursor(id) && !matches!(self.variables[id].ty, VariableType::Like(..))
        {
            return Err(self.locate(error!(
                DATATYPE_MISMATCH,
                "variable \"{}\" must be of type cursor or refcursor", self.variables[id].name
            )));
        }
        self.at += 2 * used - 1;
        Ok(id)
    }

    /// A cursor that has its query, and the values of its parameters.
    pub(super) fn bound_opening(&mut self) -> Result<Opening> {
        let cursor = self.cursor_variable()?;
        let name = self.variables[cursor].name.clone();
        let Some(BoundCursor { parameters, .. }) = &self.variables[cursor].cursor else {
            return Err(self.fault("cursor FOR loop must use a bound cursor variable"));
        };
        let names = Vec::from_iter(parameters.iter().map(|id| self.variables[*id].name.clone()));
        if self.eat("(") == names.is_empty() {
            return Err(self.fault(format_args!(
                "cursor \"{name}\" has {}arguments",
                if names.is_empty() { "no " } else { "" }
            )));
        }
        let mut arguments = Vec::from_iter(names.iter().map(|_| None));
        for number in 0..names.len() {
            let mut place = number;
            if let Some(own) = self.name_at(0).filter(|_| self.word_at(1) == ":=") {
                let unknown = || {
                    self.fault(format_args!("cursor \"{name}\" has no argument named \"{own}\""))
                };
                place = names.iter().position(|it| it == own).ok_or_else(unknown)?;
                self.at += 2;
            }
            if arguments[place].replace(self.expression(&[")", ","])?).is_some() {
                return Err(self.fault(format_args!(
                    "value for parameter \"{}\" of cursor \"{name}\" specified more than once",
                    names[place]
                )));
            }
            let is_last = number + 1 == names.len();
            if !self.eat(if is_last { ")" } else { "," }) {
                return Err(self.fault(format_args!(
                    "{} arguments for cursor \"{name}\"",
                    if is_last { "too many" } else { "not enough" }
                )));
            }
        }
        Ok(Opening { cursor, arguments: arguments.into_iter().flatten().collect(), query: None })
    }

    pub(super) fn open(&mut self) -> Result<Action> {
        if self.next_variable().is_some_and(|(id, _)| self.variables[id].cursor.is_some()) {
            return self.bound_opening().map(Action::Open);
        }
        let (cursor, start) = (self.cursor_variable()?, self.scroll());
        self.expect("for")?;
        let query = if self.is_at("execute") {
            self.source(";")?
        } else {
            Source::Static(self.cursor_query(start)?)
        };
        Ok(Action::Open(Opening { cursor, arguments: Vec::new(), query: Some((query, start)) }))
    }

    pub(super) fn fetch(&mut self, has_receivers: bool) -> Result<Action> {
        const ENDS: &[&str] = &["from", "in"];
        let is_at_cursor = |parser: &Self| {
            matches!(parser.word(), "from" | "in") || parser.next_variable().is_some()
        };
        #[rustfmt::skip]
        const WORDS: &[&str] = &["next", "prior", "first", "last", "absolute", "relative", "all", "forward all", "backward all", "forward", "backward"];
        let word = if self.next_variable().is_some() { None } else { self.eat_any(WORDS) };
        let direction = match word {
            Some("first") => Direction::Fixed(Motion::Absolute(1)),
            Some("last") => Direction::Fixed(Motion::Absolute(-1)),
            Some("absolute") => Direction::Counted(self.expression(ENDS)?, Motion::Absolute),
            Some("relative") => Direction::Counted(self.expression(ENDS)?, Motion::Relative),
            Some("all" | "forward all") => Direction::Fixed(Motion::Forward(None)),
            Some("backward all") => Direction::Fixed(Motion::Backward(None)),
            Some("backward") if !ENDS.contains(&self.word()) => {
                Direction::Counted(self.expression(ENDS)?, |count| signed(-count))
            }
            Some("forward") if !ENDS.contains(&self.word()) => {
                Direction::Counted(self.expression(ENDS)?, signed)
            }
            None if !is_at_cursor(self) => Direction::Counted(self.expression(ENDS)?, signed),
            Some("prior" | "backward") => Direction::Fixed(Motion::Backward(Some(1))),
            Some(_) | None => Direction::Fixed(Motion::Forward(Some(1))),
        };
        let takes_many =
            matches!(direction, Direction::Fixed(Motion::Forward(None) | Motion::Backward(None)))
                || (matches!(direction, Direction::Counted(..))
                    && !matches!(word, Some("absolute" | "relative")));
        if takes_many && has_receivers {
            return Err(self.locate(error!(
                FEATURE_NOT_SUPPORTED,
                "FETCH statement cannot return multiple rows"
            )));
        }
        self.eat_any(&["from", "in"]);
        let cursor = self.cursor_variable()?;
        let into = has_receivers
            .then(|| self.expect("into").and_then(|()| self.receivers(false)))
            .transpose()?;
        Ok(Action::Fetch { cursor, direction, into })
    }
}
