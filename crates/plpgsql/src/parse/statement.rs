//! Assignments, control structures, and the statements that run SQL.

use freshet_repr::quote::double_quote;
use freshet_repr::{Result, Type, error};
use freshet_syntax::parse_assignment;
use freshet_syntax::tree::SessionCommand;

use super::Parser;
use crate::program::{Action, Iteration, Place, Receivers, Source, Sql, Step, VariableType};

impl Parser<'_> {
    pub(super) fn is_at_assignment(&self) -> bool {
        let length = (2 * self.dotted().len()).saturating_sub(1);
        length > 0 && matches!(self.word_at(length), ":=" | "=" | "[")
    }

    /// Without its semicolon. `NULL` is none.
    pub(super) fn action(&mut self) -> Result<Option<Action>> {
        let label = self.label()?;
        match self.word() {
            "declare" | "begin" => return self.block(label).map(|it| Some(Action::Block(it))),
            "loop" | "while" | "for" | "foreach" => return self.repetition(label).map(Some),
            _ if !label.is_empty() || self.at >= self.pieces.len() => return Err(self.unexpected()),
            _ if self.is_at_assignment() && !matches!(self.word(), "if" | "case") => {
                return self.assignment().map(Some);
            }
            _ => {}
        }
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "null", "if", "case", "exit", "continue", "return", "raise", "assert", "execute", "perform", "get", "open", "fetch",
            "move", "close", "commit", "rollback",
        ];
        Ok(Some(match self.eat_any(WORDS) {
            Some("null") => return Ok(None),
            Some("if") => self.condition_chain()?,
            Some("case") => self.case()?,
            Some(word @ ("exit" | "continue")) => self.leave(word)?,
            Some("return") => self.result()?,
            Some("raise") => self.raise()?,
            Some("assert") => {
                Action::Assert(self.expression(&[";", ","])?, self.expression_after(",", &[";"])?)
            }
            Some("execute") => self.execute()?,
            Some("perform") => Action::Perform(self.expression(&[";"])?),
            Some("get") => self.diagnostics()?,
            Some("open") => self.open()?,
            Some(word @ ("fetch" | "move")) => self.fetch(word == "fetch")?,
            Some("close") => Action::Close(self.cursor_variable()?),
            Some(word) => {
                let chain = self.eat_any(&["and chain", "and no chain"]) == Some("and chain");
                self.may_end_transactions = true;
                Action::End(if word == "commit" {
                    SessionCommand::Commit { chain }
                } else {
                    SessionCommand::Rollback { chain }
                })
            }
            None if matches!(self.word(), "call" | "do") => {
                self.may_end_transactions = true;
                Action::Call(self.statement(&[";"])?)
            }
            None => self.embedded()?,
        }))
    }

    pub(super) fn statement(&mut self, ends: &[&str]) -> Result<Sql> {
        let text = self.text_until(ends)?;
        self.sql(text.to_owned())
    }

    fn assignment(&mut self) -> Result<Action> {
        let (start, used) = (self.at, self.next_variable().map_or(1, |it| it.1));
        let place = self.place()?;
        if self.eat_any(&[":=", "="]).is_some() {
            return Ok(Action::Assign(place, self.expression(&[";"])?));
        }
        let whole = self.text_of(start..start + 2 * used - 1);
        self.at = start + 2 * used - 1;
        let part = format!("({whole}){}", self.text_until(&[":=", "="])?);
        self.at += 1;
        let value = self.text_until(&[";"])?;
        let sql = self.parsed(format!("{part} := {value}"), parse_assignment(&part, value))?;
        Ok(Action::Assign(Place { field: None, ..place }, sql))
    }

    fn then_steps(&mut self) -> Result<Vec<Step>> {
        self.expect("then").and_then(|()| self.steps())
    }

    fn condition_chain(&mut self) -> Result<Action> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.eat_any(&["elsif", "elseif"]).is_some() {
            branches.push((self.expression(&["then"])?, self.then_steps()?));
        }
        let otherwise = Some(if self.eat("else") { self.steps()? } else { Vec::new() });
        self.expect("end if").map(|()| Action::Choose { operand: None, branches, otherwise })
    }

    fn case(&mut self) -> Result<Action> {
        const OPERAND: &str = "operand of case";
        let (outer, value) =
            (self.scope, (!self.is_at("when")).then(|| self.expression(&["when"])).transpose()?);
        let operand = value.map(|value| (self.declare(OPERAND, VariableType::Any), value));
        let mut branches = Vec::new();
        while branches.is_empty() || self.is_at("when") {
            self.expect("when")?;
            let text = self.text_until(&["then"])?;
            let condition = if operand.is_some() {
                format!("SELECT {} IN ({text})", double_quote(OPERAND))
            } else {
                format!("SELECT {text}")
            };
            branches.push((self.sql(condition)?, self.then_steps()?));
        }
        let otherwise = self.eat("else").then(|| self.steps()).transpose()?;
        self.scope = outer;
        self.expect("end case").map(|()| Action::Choose { operand, branches, otherwise })
    }

    fn repetition(&mut self, label: String) -> Result<Action> {
        let (over, steps) = self.labelled(&label, true, |parser| {
            let over = match parser.eat_any(&["while", "foreach", "for"]) {
                Some("while") => Iteration::While(parser.expression(&["loop"])?),
                Some("foreach") => {
                    let (into, has_slice) = (parser.receivers(false)?, parser.eat("slice"));
                    let slice = if has_slice {
                        parser.word().parse().map_err(|_| parser.unexpected())?
                    } else {
                        0
                    };
                    parser.at += usize::from(has_slice);
                    parser.expect("in array")?;
                    Iteration::Elements { into, slice, array: parser.expression(&["loop"])? }
                }
                Some(_) => parser.iteration()?,
                None => Iteration::Forever,
            };
            parser.expect("loop")?;
            let steps = parser.steps()?;
            parser.expect("end loop").map(|()| (Box::new(over), steps))
        })?;
        Ok(Action::Loop { label, over, steps })
    }

    /// What follows `FOR`. Only what comes after `IN` tells whether the name before it is new.
    fn iteration(&mut self) -> Result<Iteration> {
        let start = self.at;
        self.text_until(&["in"])?;
        let name = (self.at == start + 1)
            .then(|| self.pieces[start].0.word().map(str::to_owned))
            .flatten();
        self.at += 1;
        let new_name = |parser: &Self| {
            name.clone()
                .ok_or_else(|| parser.fault("this FOR loop must have only one target variable"))
        };
        if self.next_variable().is_some_and(|(id, _)| {
            matches!(self.variables[id].ty, VariableType::Fixed(Type::RefCursor))
                || self.is_declared_cursor(id)
        }) && matches!(self.word_at(2 * self.dotted().len() - 1), "(" | "loop")
        {
            let opening = self.bound_opening()?;
            let variable = self.declare(&new_name(self)?, VariableType::Fixed(Type::any_record()));
            return Ok(Iteration::Cursor(
                Receivers { places: vec![Place { variable, field: None }], is_strict: false },
                opening,
            ));
        }
        let (is_reverse, first) = (self.eat("reverse"), self.at);
        self.text_until(&["loop", ".."])?;
        let is_range = self.is_at("..");
        self.at = first;
        if is_range {
            let from = self.expression(&[".."])?;
            self.at += 1;
            let (to, by) =
                (self.expression(&["loop", "by"])?, self.expression_after("by", &["loop"])?);
            let variable = self.declare(&new_name(self)?, VariableType::Fixed(Type::Int4));
            return Ok(Iteration::Integers { variable, is_reverse, from, to, by });
        } else if is_reverse {
            return Err(self.fault("cannot specify REVERSE in query FOR loop"));
        }
        self.at = start;
        if self.next_variable().is_none() {
            let message = "loop variable of loop over rows must be a record variable or list of scalar variables";
            return Err(self.locate(error!(DATATYPE_MISMATCH, "{message}")));
        }
        let into = self.receivers(false)?;
        self.expect("in")?;
        Ok(Iteration::Rows(into, self.source("loop")?))
    }

    /// A query, or `EXECUTE` with the text of one.
    pub(super) fn source(&mut self, end: &str) -> Result<Source> {
        if !self.eat("execute") {
            return self.statement(&[end]).map(Source::Static);
        }
        let text = self.expression(&[end, "using"])?;
        let using = if self.eat("using") {
            self.list(|parser| parser.expression(&[end, ","]))?
        } else {
            Vec::new()
        };
        Ok(Source::Dynamic { text, using })
    }

    pub(super) fn receivers(&mut self, may_be_strict: bool) -> Result<Receivers> {
        Ok(Receivers {
            is_strict: may_be_strict && self.eat("strict"),
            places: self.list(Self::place)?,
        })
    }

    fn leave(&mut self, word: &str) -> Result<Action> {
        let (continues, word) = (word == "continue", word.to_ascii_uppercase());
        let label =
            (!matches!(self.word(), ";" | "when")).then(|| self.identifier()).transpose()?;
        let own = self
            .labels
            .iter()
            .rfind(|(own, is_loop)| label.as_ref().map_or(*is_loop, |it| it == own));
        match (&label, own) {
            (None, None) => Err(self.fault(format_args!("{word} cannot be used outside a loop"))),
            (Some(label), None) => Err(self.fault(format_args!("there is no label \"{label}\" attached to any block or loop enclosing this statement"))),
            (Some(label), Some((_, false))) if continues => Err(self.fault(format_args!("block label \"{label}\" cannot be used in CONTINUE"))),
            _ => Ok(Action::Leave { continues, label, condition: self.expression_after("when", &[";"])? }),
        }
    }

    fn result(&mut self) -> Result<Action> {
        let (is_set, has_outputs) =
            (self.routine.is_some_and(|it| it.returns_set), !self.outputs.is_empty());
        let word =
            self.next_variable().is_none().then(|| self.eat_any(&["next", "query"])).flatten();
        let mismatch = |parser: &Self, message: String| {
            Err(parser.locate(error!(DATATYPE_MISMATCH, "{message}")))
        };
        let verb = if word.is_some() { "RETURN NEXT" } else { "RETURN" };
        let refusal = match self.routine.map(|it| &it.returns) {
            _ if let (Some(word), false) = (word, is_set) => {
                return mismatch(
                    self,
                    format!(
                        "cannot use RETURN {} in a non-SETOF function",
                        word.to_ascii_uppercase()
                    ),
                );
            }
            _ if word == Some("query") => return self.source(";").map(Action::ReturnQuery),
            _ if is_set && word.is_none() => Some("function returning set"),
            Some(None) if !self.is_at(";") => {
                return Err(self.fault("RETURN cannot have a parameter in a procedure"));
            }
            _ if has_outputs => Some("function with OUT parameters"),
            Some(Some(ty)) if !ty.is(&Type::Void) => None,
            Some(_) | None => Some("function returning void"),
        };
        let value = match refusal {
            Some(_) if self.is_at(";") => None,
            Some(kind) => {
                return mismatch(self, format!("{verb} cannot have a parameter in {kind}"));
            }
            None => Some(self.expression(&[";"])?),
        };
        Ok(if word.is_some() { Action::ReturnNext(value) } else { Action::Return(value) })
    }

    fn execute(&mut self) -> Result<Action> {
        let (text, mut into, mut using) =
            (self.expression(&[";", "into", "using"])?, None, Vec::new());
        while !self.is_at(";") {
            if into.is_none() && self.eat("into") {
                into = Some(self.receivers(true)?);
            } else if using.is_empty() && self.eat("using") {
                using = self.list(|parser| parser.expression(&[";", ",", "into"]))?;
            } else {
                return Err(self.unexpected());
            }
        }
        Ok(Action::Run(Source::Dynamic { text, using }, into))
    }

    /// Any other statement, which may have `INTO` anywhere.
    fn embedded(&mut self) -> Result<Action> {
        let (start, mut into, mut atomic_depth) = (self.at, None, 0);
        let (mut text, mut copied, mut follows_verb) = (String::new(), self.at, false);
        while self.word() != ";" || atomic_depth > 0 {
            if self.at >= self.pieces.len() {
                return Err(self.fault("unexpected end of function definition at end of input"));
            } else if self.word() == "into" && !follows_verb && self.at > start {
                text += self.text_of(copied..self.at);
                self.at += 1;
                if into.replace(self.receivers(true)?).is_some() {
                    return Err(self.fault("INTO specified more than once"));
                }
                text.push(' ');
                copied = self.at;
                continue;
            }
            atomic_depth += match self.word() {
                "begin" if self.word_at(1) == "atomic" => 1,
                "case" if atomic_depth > 0 => 1,
                "end" if atomic_depth > 0 => -1,
                _ => 0,
            };
            follows_verb = matches!(self.word(), "insert" | "merge" | "copy");
            self.at += 1;
        }
        text += self.text_of(copied..self.at);
        if start == self.at {
            return Err(self.unexpected());
        }
        Ok(Action::Run(Source::Static(self.sql(text)?), into))
    }
}
