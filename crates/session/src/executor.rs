//! Running a bound statement that reads or writes rows. It takes a transaction, and no session.

use crate::write::Writing;
use freshet_syntax::tree::ExplainFormat;
use std::borrow::Cow;
use std::rc::Rc;

use freshet_bind::{Command, Subscribe, Write, WriteKind};
use freshet_catalog::Object;
use freshet_catalog::load::{CopyFrom, CopyOptions};
use freshet_expr::{CastContext, Context, Literal, Scalar};
use freshet_plan::logical::Relation;
use freshet_plan::{Environment, Explanation};
use freshet_query::{DirectQuery, Rows};
use freshet_repr::{
    Arena, Column, Datum, Error, Result, Row, SqlState, Time, Type, bail, codec, error,
};

use crate::generic_plan::GenericPlan;
use crate::prepared::Planned;
use crate::settings::Settings;
use crate::stream::Stream;
use crate::subscription::Subscription;
use crate::transaction::{SessionContext, Transaction};
use crate::write::Found;

pub struct Executor<'a, 's> {
    pub transaction: &'s mut Transaction,
    pub settings: &'s Settings,
    pub parameters: &'a [Literal],
    pub session_context: &'a SessionContext,
}

/// What is left to the caller of a statement that has started.
pub enum Outcome {
    /// Nothing. With the command tag.
    Done(Cow<'static, str>),
    Rows(Stream, Tag),
    /// `MOVE`: these rows are only counted.
    Skip(Stream),
    /// The input is to go to [`Executor::copy_from`].
    CopyIn(Box<CopyFrom>),
    CopyOut(Stream, Vec<Column>, Box<CopyOptions>),
}

/// The command tag of a statement that returns rows.
#[derive(Clone, Copy)]
pub enum Tag {
    Plain(&'static str),
    Counted(&'static str),
}

impl Tag {
    pub fn with_count(self, count: u64) -> Cow<'static, str> {
        match self {
            Tag::Plain(tag) => tag.into(),
            Tag::Counted(tag) => format!("{tag} {count}").into(),
        }
    }
}

impl Outcome {
    pub fn of(rows: Vec<Row>, tag: Tag) -> Outcome {
        Outcome::Rows(Stream::of(rows), tag)
    }

    pub fn explained(explanation: &Explanation, format: ExplainFormat) -> Outcome {
        let texts = match format {
            ExplainFormat::Text => explanation.text(),
            ExplainFormat::Json => vec![explanation.json()],
            ExplainFormat::Xml => vec![explanation.xml()],
            ExplainFormat::Yaml => vec![explanation.yaml()],
        };
        let rows = texts.iter().map(|text| Row::pack([Datum::Text(text)]));
        Outcome::of(rows.collect(), Tag::Plain("EXPLAIN"))
    }

    pub fn into_stream(self) -> Result<Stream> {
        let Outcome::Rows(stream, _) = self else {
            return Err(Error::internal("a query returned no rows"));
        };
        Ok(stream)
    }
}

/// The one relation that a command reads, if it is of a kind that may be direct.
fn only_read(command: &Command) -> Option<&Relation> {
    if let Command::Select { relation, as_of: None, tag: "SELECT" } = command {
        return Some(relation);
    }
    let Command::Write(write) = command else { return None };
    (write.with.is_empty() && write.plans().count() == 1).then_some(&write.source)
}

impl Executor<'_, '_> {
    pub fn query(&self, relation: Relation, as_of: Option<Scalar>) -> Result<Rows> {
        self.query_with(relation, as_of, &GenericPlan::default())
    }

    pub fn query_with(
        &self,
        relation: Relation,
        as_of: Option<Scalar>,
        generic: &GenericPlan,
    ) -> Result<Rows> {
        let context = &*self.session_context.context;
        let as_of = as_of.map(|time| evaluate_time(time, self.parameters, context)).transpose()?;
        let optimize =
            |it: &dyn Environment| generic.optimize((relation, self.parameters), it, context);
        self.transaction.query_by(optimize, as_of, self.session_context)
    }

    pub fn subscribe(&self, subscribe: Subscribe) -> Result<Subscription> {
        let Executor { transaction, settings, parameters, session_context } = self;
        Subscription::start(transaction, subscribe, parameters, session_context, settings)
    }

    /// A prepared statement that reads or writes by one key, or inserts one row. `None` for others.
    pub fn start_direct(self, planned: &Planned) -> Result<Option<Outcome>> {
        let Executor { parameters, session_context, .. } = self;
        let command = &planned.bound.command;
        let is_refused = matches!(planned.direct.get(), Some(None))
            || planned.locks.calls.is_by_row()
            || (matches!(command, Command::Write(_)) && self.settings.is_read_only())
            || (matches!(command, Command::Select { .. }) && self.settings.max_staleness.is_some());
        let Some(relation) = only_read(command).filter(|_| !is_refused) else { return Ok(None) };
        let source = || self.transaction.source(session_context);
        let compile = || DirectQuery::new(relation, parameters.len(), &*source());
        let Some(query) = planned.direct.get_or_init(compile) else { return Ok(None) };
        let Some(rows) = query.run(parameters, source, Rc::clone(&session_context.context))? else {
            return Ok(None);
        };
        let Command::Write(Write { table, kind, on_conflict, returning, .. }) = command else {
            return Ok(Some(Outcome::Rows(Stream::query(rows), Tag::Counted("SELECT"))));
        };
        let write = Write {
            on_conflict: on_conflict.clone(),
            returning: returning.clone(),
            ..Write::new(table.clone(), *kind, Relation::empty(0))
        };
        let locker = Rc::clone(self.transaction.locker());
        let is_blind = returning.is_none() && *kind != WriteKind::Insert;
        let takes_offer = is_blind && *kind == WriteKind::Update && self.transaction.takes_offers();
        let keyed = query.keyed().filter(|_| takes_offer);
        let context = &*session_context.context;
        let on_offer = keyed.map(|query| move |row: Row| query.apply(parameters, &row, context));
        let found = Found { rows, on_offer: on_offer.as_ref().map(|it| it as _) };
        let write = || self.write(Writing::Write(write), Some(found)).map(Some);
        if is_blind { locker.blindly(write) } else { write() }
    }

    /// It does not wait for the dataflow, since one that is stuck is the most worth a look.
    pub fn analyze(
        &self,
        explanation: Explanation,
        object: Option<&Object>,
    ) -> Result<Explanation> {
        let Some(object) = object else { return Ok(explanation) };
        let (kind, name) = (object.item.kind(), &object.name);
        let Some(measures) =
            self.transaction.coordinator().analyze(object, &self.session_context.interrupt)?
        else {
            // No dataflow joins by its key.
            if self.transaction.snapshot().indexes().contains_key(&object.id) {
                return Ok(explanation);
            }
            return Err(error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "the plan of {kind} \"{name}\" is not running"
            )
            .with_hint(
                "A plan starts at COMMIT. freshet_catalog.dataflows tells why one has stopped.",
            ));
        };
        let verb = if object.item.indexed().is_some() { "Arrange" } else { "Write" };
        Ok(explanation.measured(&measures, &format!("{verb} {name}")))
    }
}

pub fn substitute(scalar: &mut Scalar, parameters: &[Literal]) {
    scalar.visit_mut(&mut |node| {
        if let Scalar::Parameter(index) = node
            && let Some(value) = parameters.get(*index)
        {
            *node = Scalar::Literal(value.clone());
        }
    });
}

pub fn evaluate_time(
    mut time: Scalar,
    parameters: &[Literal],
    context: &dyn Context,
) -> Result<Time> {
    substitute(&mut time, parameters);
    match time.eval(&[], &Arena::new(), context)? {
        Datum::Int(time) => Ok(time.max(0) as Time),
        _ => bail!(NULL_VALUE_NOT_ALLOWED, "a time must not be null"),
    }
}

/// The arguments of `EXECUTE`, as the parameters of the statement that it names.
pub fn evaluate_arguments(
    name: &str,
    types: &[Type],
    arguments: Vec<(Scalar, Type)>,
    parameters: &[Literal],
    context: &dyn Context,
) -> Result<Vec<Literal>> {
    let (expected, given) = (types.len(), arguments.len());
    // As in PostgreSQL, a statement without parameters ignores any arguments.
    if expected != given && expected > 0 {
        let message = format!("wrong number of parameters for prepared statement \"{name}\"");
        return Err(Error::new(SqlState::SYNTAX_ERROR, message)
            .with_detail(format!("Expected {expected} parameters but got {given}.")));
    }
    let arena = Arena::new();
    let mut values = Vec::new();
    for ((mut argument, from), to) in arguments.into_iter().zip(types) {
        substitute(&mut argument, parameters);
        if from != Type::Unknown {
            let cast = freshet_expr::cast(argument, &from, to, -1, CastContext::Assignment);
            argument = cast.ok_or_else(|| {
                let number = values.len() + 1;
                error!(
                    DATATYPE_MISMATCH,
                    "parameter ${number} of type {from} cannot be coerced to the expected type {to}"
                )
                .with_hint("You will need to rewrite or cast the expression.")
            })?;
        }
        let value = match argument.eval(&[], &arena, context)? {
            Datum::Text(text) if from == Type::Unknown => {
                codec::parse_text(text, to, &context, &arena)?
            }
            value => value,
        };
        values.push(Literal::new(value, to.clone()));
    }
    Ok(values)
}
