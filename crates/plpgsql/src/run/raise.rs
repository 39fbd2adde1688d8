//! Raising errors, catching them, and asking about them.

use freshet_repr::{Datum, Error, Result, Row, SqlState, Type, bail, codec, error};

use super::{CALLS, Flow, Frame, Value};
use crate::condition::{state_of_code, states_named};
use crate::host::{Host, Level, Reach};
use crate::program::{Diagnostic, Handlers, Place, Raise, Sql};

/// By the word that `RAISE` has for it.
fn field<'e>(error: &'e mut Error, word: &str) -> &'e mut Option<String> {
    match word {
        "detail" => &mut error.detail,
        "hint" => &mut error.hint,
        "column" => &mut error.column,
        "constraint" => &mut error.constraint,
        "datatype" => &mut error.data_type,
        "table" => &mut error.table,
        "schema" => &mut error.schema,
        _ => &mut error.context,
    }
}

fn calls(skipped: usize) -> Vec<String> {
    CALLS.with_borrow(|calls| calls.iter().rev().skip(skipped).map(ToString::to_string).collect())
}

impl<'a, H: Host> Frame<'a, H> {
    pub(super) fn handle(&mut self, handlers: &'a Handlers, error: Error) -> Result<Flow<'a>> {
        let mut clauses = handlers.clauses.iter();
        let Some((_, steps)) =
            clauses.find(|(conditions, _)| conditions.iter().any(|it| it.catches(error.state)))
        else {
            return Err(error);
        };
        for (id, text) in handlers.variables.iter().zip([error.state.code(), &error.message]) {
            self.values[*id].row = Row::pack([Datum::Text(text)]);
        }
        let error = self.locate(error);
        self.caught.push(error);
        let outcome = self.steps(steps);
        self.caught.pop();
        outcome
    }

    pub(super) fn raise(
        &mut self,
        Raise { level, condition, format, values, options }: &Raise,
    ) -> Result<()> {
        if condition.is_none() && format.is_empty() && options.is_empty() {
            self.is_located = !self.caught.is_empty();
            return Err(self.caught.last().cloned().unwrap_or_else(|| {
                error!(
                    STACKED_DIAGNOSTICS_ACCESSED_WITHOUT_ACTIVE_HANDLER,
                    "RAISE without parameters cannot be used outside an exception handler"
                )
            }));
        }
        let (mut condition, mut message) = (condition.clone(), format.first().cloned());
        for (value, text) in values.iter().zip(format.iter().skip(1)) {
            let value = self.text(value)?;
            message
                .iter_mut()
                .for_each(|message| message.extend([value.as_deref().unwrap_or("<NULL>"), text]));
        }
        let mut error = match level {
            None => error!(RAISE_EXCEPTION, ""),
            Some(Level::Warning) => error!(WARNING, ""),
            Some(Level::Debug | Level::Log | Level::Info | Level::Notice) => {
                error!(SUCCESSFUL_COMPLETION, "")
            }
        };
        for (word, value) in options {
            let Some(text) = self.text(value)? else {
                bail!(NULL_VALUE_NOT_ALLOWED, "RAISE statement option cannot be null")
            };
            let is_repeated = match *word {
                "errcode" => condition
                    .replace((
                        state_of_code(&text)
                            .map_or_else(|| states_named(&text).map(|it| it[0]), Ok)?,
                        text,
                    ))
                    .is_some(),
                "message" => message.replace(text).is_some(),
                _ => field(&mut error, word).replace(text).is_some(),
            };
            if is_repeated {
                bail!(
                    SYNTAX_ERROR,
                    "RAISE option already specified: {}",
                    word.to_ascii_uppercase()
                );
            }
        }
        let (state, name) = condition.unzip();
        error.state =
            state.filter(|it| *it != SqlState::SUCCESSFUL_COMPLETION).unwrap_or(error.state);
        error.message = message.or(name).unwrap_or_else(|| error.state.code().to_owned());
        match level {
            Some(level) => self.host.report(*level, error.within(&self.trace)),
            None => Err(error),
        }
    }

    pub(super) fn assert(&mut self, condition: &Sql, message: Option<&Sql>) -> Result<()> {
        let setting = self
            .host
            .evaluating(Reach { session: true, routines: false }, |context| {
                context.setting("plpgsql.check_asserts")
            })
            .ok()
            .flatten();
        if setting.is_some_and(|it| codec::parse_bool(&it) == Some(false))
            || self.holds(condition)?
        {
            return Ok(());
        }
        let message = message.map(|it| self.text(it)).transpose()?.flatten();
        bail!(ASSERT_FAILURE, "{}", message.as_deref().unwrap_or("assertion failed"))
    }

    pub(super) fn diagnostics(
        &mut self,
        is_stacked: bool,
        items: &[(Place, Diagnostic)],
    ) -> Result<()> {
        let mut error = self.caught.last().cloned();
        if is_stacked && error.is_none() {
            bail!(
                STACKED_DIAGNOSTICS_ACCESSED_WITHOUT_ACTIVE_HANDLER,
                "GET STACKED DIAGNOSTICS cannot be used outside an exception handler"
            );
        }
        for (place, item) in items {
            let text = match (*item, &mut error) {
                (Diagnostic::RowCount, _) => {
                    self.assign(place, Value::new(Datum::Int(self.row_count as i64), Type::Int8))?;
                    continue;
                }
                (Diagnostic::Field("errcode"), Some(error)) => error.state.code().to_owned(),
                (Diagnostic::Field("message"), Some(error)) => error.message.clone(),
                (Diagnostic::Field("context"), Some(error)) => {
                    Vec::from_iter(error.context.iter().cloned().chain(calls(1))).join("\n")
                }
                (Diagnostic::Field(word), Some(error)) => {
                    field(error, word).clone().unwrap_or_default()
                }
                (Diagnostic::Context | Diagnostic::Field(_), _) => calls(0).join("\n"),
            };
            self.assign(place, Value::new(Datum::Text(&text), Type::Text))?;
        }
        Ok(())
    }
}
