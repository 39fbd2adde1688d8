//! One call, while it runs: its variables, its blocks and its results.

mod assign;
mod expression;
mod raise;
mod repeat;
mod scope;
mod sql;
mod word;

pub(crate) use self::expression::Site;
pub(crate) use self::scope::Scope;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use freshet_catalog::Moment;
use freshet_repr::{Arena, Column, Datum, Error, Result, Row, Type, bail, error, memory};
use freshet_syntax::tree::SessionCommand;

use crate::host::Host;
use crate::instance::{Instance, TriggerCall, Types};
use crate::program::{Action, Block, Place, Step, VariableId};

pub(crate) struct Value {
    /// Of one column.
    pub row: Row,
    pub ty: Type,
}

impl Value {
    pub fn new(datum: Datum<'_>, ty: Type) -> Value {
        Value { row: Row::pack([datum]), ty }
    }

    #[inline]
    fn set_integer(&mut self, number: i64) {
        self.row.clear();
        self.row.push(Datum::Int(number));
    }

    #[inline]
    fn datum(&self) -> Datum<'_> {
        self.row.as_ref().first()
    }
}

/// How a step has ended.
enum Flow<'p> {
    Next,
    /// `EXIT` or `CONTINUE`, with its label.
    Leave {
        continues: bool,
        label: Option<&'p str>,
    },
    Return,
}

/// Where a call is.
struct Trace {
    title: Rc<str>,
    is_sql: bool,
    line: Cell<usize>,
    doing: Cell<&'static str>,
}

thread_local! {
    /// The calls under way, outermost first.
    static CALLS: RefCell<Vec<Rc<Trace>>> = const { RefCell::new(Vec::new()) };
}

impl std::fmt::Display for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.is_sql, self.line.get(), self.doing.get()) {
            (true, number, _) => write!(f, "{} statement {number}", self.title),
            (false, 0, doing) => write!(f, "{}", format!("{} {doing}", self.title).trim_end()),
            (false, line, doing) if doing.starts_with("during") => {
                write!(f, "{} line {line} {doing}", self.title)
            }
            (false, line, doing) => write!(f, "{} line {line} at {doing}", self.title),
        }
    }
}

pub(crate) struct Frame<'a, H: Host> {
    instance: &'a Instance<H>,
    host: &'a mut H,
    types: Rc<Types>,
    trigger: Option<&'a TriggerCall<'a>>,
    pub values: Vec<Value>,
    results: Vec<Row>,
    result_bytes: usize,
    row_count: u64,
    /// Those under way over the rows that a write has returned.
    writing_loops: usize,
    /// Those whose handlers are running.
    caught: Vec<Error>,
    /// Set while an error is on its way that has this call in its context already.
    is_located: bool,
    trace: Rc<Trace>,
    arena: Arena,
}

impl<H: Host> Drop for Frame<'_, H> {
    fn drop(&mut self) {
        CALLS.with_borrow_mut(Vec::pop);
    }
}

impl<'a, H: Host> Frame<'a, H> {
    pub fn new(
        instance: &'a Instance<H>,
        host: &'a mut H,
        types: Rc<Types>,
        trigger: Option<&'a TriggerCall<'a>>,
    ) -> Self {
        let mut values =
            Vec::from_iter(types.declared.iter().map(|it| Value::new(Datum::Null, it.ty.clone())));
        values[instance.program.found].row = Row::pack([Datum::Bool(false)]);
        let (title, is_sql) = (Rc::clone(&instance.title), instance.program.is_sql);
        let trace = Rc::new(Trace { title, is_sql, line: Cell::new(0), doing: Cell::new("") });
        CALLS.with_borrow_mut(|calls| calls.push(Rc::clone(&trace)));
        let (results, result_bytes, row_count, caught, is_located, arena) = Default::default();
        Frame {
            instance,
            host,
            types,
            trigger,
            values,
            results,
            result_bytes,
            row_count,
            writing_loops: 0,
            caught,
            is_located,
            trace,
            arena,
        }
    }

    pub fn run(mut self) -> Result<Vec<Row>> {
        let outcome = self.block(&self.instance.program.body).and_then(|_| self.finish());
        outcome.map_err(|error| self.locate(error)).map(|()| std::mem::take(&mut self.results))
    }

    fn finish(&mut self) -> Result<()> {
        let Instance { program, returns, returns_set, .. } = self.instance;
        self.note(0, "");
        if *returns_set || !self.results.is_empty() {
            Ok(())
        } else if program.is_sql {
            self.add_result(Row::pack([Datum::Null]))
        } else if returns.ty == Type::Void {
            self.add_result(Row::pack([Datum::Text("")]))
        } else if program.outputs.is_empty() {
            let kind = if self.trigger.is_some() { "trigger procedure" } else { "function" };
            bail!(
                FUNCTION_EXECUTED_NO_RETURN_STATEMENT,
                "control reached end of {kind} without RETURN"
            )
        } else {
            self.return_outputs()
        }
    }

    #[inline]
    fn note(&self, line: usize, doing: &'static str) {
        self.trace.line.set(line);
        self.trace.doing.set(doing);
    }

    fn locate(&mut self, error: Error) -> Error {
        if std::mem::take(&mut self.is_located) { error } else { error.within(&self.trace) }
    }

    fn set_found(&mut self, is_found: bool) {
        self.values[self.instance.program.found].row = Row::pack([Datum::Bool(is_found)]);
    }

    fn initialize(&mut self, id: VariableId) -> Result<()> {
        let (variable, place) =
            (&self.instance.program.variables[id], Place { variable: id, field: None });
        self.note(variable.line, "during statement block local variable initialization");
        self.values[id] = Value::new(Datum::Null, self.types.declared[id].ty.clone());
        let value = match &variable.default {
            Some(default) => self.value(default)?,
            None if variable.cursor.is_some() => {
                Value::new(Datum::Text(&variable.name), Type::RefCursor)
            }
            None if self.types.declared[id].domain.is_some() => {
                Value::new(Datum::Null, self.values[id].ty.clone())
            }
            None => return Ok(()),
        };
        self.assign(&place, value)
    }

    fn block(&mut self, block: &'a Block) -> Result<Flow<'a>> {
        block.variables.iter().try_for_each(|id| self.initialize(*id))?;
        let flow = match &block.handlers {
            None => self.steps(&block.steps)?,
            Some(handlers) => {
                self.host.begin_block()?;
                let outcome = self.steps(&block.steps);
                self.host.end_block(outcome.is_err());
                outcome.or_else(|error| self.handle(handlers, error))?
            }
        };
        Ok(match flow {
            Flow::Leave { continues: false, label: Some(label) } if label == block.label => {
                Flow::Next
            }
            flow => flow,
        })
    }

    fn steps(&mut self, steps: &'a [Step]) -> Result<Flow<'a>> {
        for step in steps {
            self.note(step.line, step.action.noun());
            match self.step(step)? {
                Flow::Next => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Next)
    }

    fn step(&mut self, step: &'a Step) -> Result<Flow<'a>> {
        match &step.action {
            Action::Block(block) => return self.block(block),
            Action::Assign(place, value) => {
                if self.assign_integer(place, value).is_none() {
                    self.value(value).and_then(|value| self.assign(place, value))?
                }
            }
            Action::Choose { operand, branches, otherwise } => {
                if let Some((id, value)) = operand {
                    self.values[*id] = self.value(value)?;
                }
                for (condition, steps) in branches {
                    if self.holds(condition)? {
                        return self.steps(steps);
                    }
                }
                let missing = || {
                    error!(CASE_NOT_FOUND, "case not found")
                        .with_hint("CASE statement is missing ELSE part.")
                };
                return self.steps(otherwise.as_ref().ok_or_else(missing)?);
            }
            Action::Loop { label, over, steps } => return self.repeat(step, (label, steps), over),
            Action::Leave { continues, label, condition } => {
                if condition.as_ref().map_or(Ok(true), |it| self.holds(it))? {
                    return Ok(Flow::Leave { continues: *continues, label: label.as_deref() });
                }
            }
            Action::Return(None) => return Ok(Flow::Return),
            Action::Return(Some(value)) => {
                return self
                    .value(value)
                    .and_then(|it| self.return_value(it))
                    .map(|()| Flow::Return);
            }
            Action::ReturnNext(None) => self.return_outputs()?,
            Action::ReturnNext(Some(value)) => {
                self.value(value).and_then(|it| self.return_next(it))?
            }
            Action::ReturnQuery(source) => self.return_query(source)?,
            Action::Result(sql) => self.sql_result(sql)?,
            Action::Raise(raise) => self.raise(raise)?,
            Action::Assert(condition, message) => self.assert(condition, message.as_ref())?,
            Action::Run(source, into) => self.run_statement(source, into.as_ref())?,
            Action::Perform(sql) => self.perform(sql)?,
            Action::Call(sql) => self.call(sql)?,
            Action::Diagnostics { is_stacked, items } => self.diagnostics(*is_stacked, items)?,
            Action::Open(opening) => self.open(opening).map(drop)?,
            Action::Fetch { cursor, direction, into } => {
                self.fetch(*cursor, direction, into.as_ref())?
            }
            Action::Close(cursor) => self
                .host
                .command(&SessionCommand::Close(Some(self.cursor_name(*cursor)?)))
                .map(drop)?,
            Action::End(_) if self.writing_loops > 0 => {
                bail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "cannot perform transaction commands inside a cursor loop that is not read-only"
                )
            }
            Action::End(command) => self.host.command(command).map(drop)?,
        }
        Ok(Flow::Next)
    }

    fn add_result(&mut self, value: Row) -> Result<()> {
        self.result_bytes += size_of::<Row>() + value.bytes().len();
        memory::check_growth(self.result_bytes)?;
        self.results.push(value);
        Ok(())
    }

    fn return_outputs(&mut self) -> Result<()> {
        let fields = self.instance.program.outputs.iter().map(|id| self.values[*id].datum());
        let row = Row::pack(fields);
        let is_record = self.instance.is_procedure || self.instance.program.outputs.len() > 1;
        self.add_result(if is_record { Row::pack([Datum::Record(row.as_ref())]) } else { row })
    }

    /// A set has a row of NULLs in place of a missing one.
    fn return_next(&mut self, mut value: Value) -> Result<()> {
        let ty = &self.instance.returns.ty;
        if value.datum().is_null() && value.ty.is_any_record() {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the record is not assigned yet");
        } else if value.datum().is_null() && !ty.fields().is_empty() {
            value = Value::new(
                Datum::Record(Row::pack(ty.fields().iter().map(|_| Datum::Null)).as_ref()),
                ty.clone(),
            );
        }
        self.return_value(value)
    }

    fn return_value(&mut self, value: Value) -> Result<()> {
        let returns = &self.instance.returns;
        let is_ignored = self.trigger.is_some_and(|it| it.trigger.moment == Moment::After);
        if let Some(call) = self.trigger.filter(|it| {
            it.trigger.moment == Moment::Before && !it.trigger.is_for_rows && value.ty.is_record()
        }) && !value.datum().is_null()
        {
            bail!(
                TRIGGER_PROTOCOL_VIOLATED,
                "{} STATEMENT trigger cannot return a value",
                call.trigger.moment.word()
            );
        } else if returns.ty.is_record() && !value.datum().is_null() {
            if !value.ty.is_record() {
                bail!(
                    DATATYPE_MISMATCH,
                    "cannot return non-composite value from function returning composite type"
                );
            } else if !returns.ty.is_any_record() && !value.ty.is_any_record() {
                let what = if self.trigger.is_some() {
                    "returned row structure does not match the structure of the triggering table"
                } else {
                    "returned record type does not match expected record type"
                };
                check_structure(value.ty.fields(), returns.ty.fields(), what)?;
            }
        }
        if !self.instance.returns_set {
            self.note(0, "while casting return value to function's return type");
        }
        let value =
            if is_ignored { Row::pack([Datum::Null]) } else { self.converted(value, returns)? };
        self.add_result(value)
    }
}

/// Rows that are returned must have just the types that are expected.
fn check_structure(found: &[Column], expected: &[Column], what: &str) -> Result<()> {
    let detail = match found
        .iter()
        .zip(expected)
        .position(|(own, it)| own.ty.oid() != it.ty.oid() && own.ty != Type::Unknown)
    {
        Some(at) => format!(
            "Returned type {} does not match expected type {} in column {}.",
            found[at].ty,
            expected[at].ty,
            at + 1
        ),
        None if found.len() == expected.len() => return Ok(()),
        None => format!(
            "Number of returned columns ({}) does not match expected column count ({}).",
            found.len(),
            expected.len()
        ),
    };
    Err(error!(DATATYPE_MISMATCH, "{what}").with_detail(detail))
}
