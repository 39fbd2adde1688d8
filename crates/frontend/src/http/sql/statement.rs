//! The body of a request, as what a PostgreSQL client would send.

use bytes::Bytes;
use freshet_repr::{Error, Result, bail, error};
use freshet_session::{Bind, Request, Target};
use serde_json::{Map, Value};

const DEFAULT_DATABASE: &str = "freshet";
/// As in PostgreSQL's protocol.
const MAX_PARAMETERS: usize = 65_535;

pub struct Statement {
    pub requests: Vec<Request>,
    pub database: String,
    pub settings: Vec<(String, String)>,
}

impl Statement {
    pub fn parse(body: Bytes) -> Result<Statement> {
        let mut fields: Map<_, _> = serde_json::from_slice(&body).map_err(|cause| {
            error!(PROTOCOL_VIOLATION, "the request is not a JSON object: {cause}")
        })?;
        let [sql, parameters, database, settings] = ["sql", "params", "database", "settings"]
            .map(|name| fields.remove(name).filter(|it| !it.is_null()));
        if let Some(name) = fields.keys().next() {
            return Err(error!(PROTOCOL_VIOLATION, "the request has the unknown field \"{name}\"")
                .with_hint("Its fields are \"sql\", \"params\", \"database\" and \"settings\"."));
        }
        let Some(Value::String(sql)) = sql else { return Err(mistyped("sql", "a string")) };
        let requests = match parameters {
            None => vec![Request::Query(without_nul(sql)?)],
            Some(Value::Array(values)) => with_parameters(without_nul(sql)?, values)?,
            Some(_) => return Err(mistyped("params", "an array")),
        };
        let database = match database {
            None => DEFAULT_DATABASE.to_owned(),
            Some(Value::String(name)) => name,
            Some(_) => return Err(mistyped("database", "a string")),
        };
        let setting = |(name, value)| Ok((without_nul(name)?, text_of(value)?));
        let settings = match settings {
            None => Vec::new(),
            Some(Value::Object(values)) => {
                values.into_iter().map(setting).collect::<Result<_>>()?
            }
            Some(_) => return Err(mistyped("settings", "an object")),
        };
        Ok(Statement { requests, database, settings })
    }
}

fn with_parameters(text: String, values: Vec<Value>) -> Result<Vec<Request>> {
    if values.len() > MAX_PARAMETERS {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a statement may have {MAX_PARAMETERS} parameters");
    }
    let parameter = |value: Value| (!value.is_null()).then(|| text_of(value).map(Bytes::from));
    let bind = Bind {
        portal: String::new(),
        statement: String::new(),
        parameter_formats: Vec::new(),
        parameters: values
            .into_iter()
            .map(|it| parameter(it).transpose())
            .collect::<Result<_>>()?,
        result_formats: Vec::new(),
    };
    Ok(vec![
        Request::Parse { name: String::new(), text, type_oids: Vec::new() },
        Request::Bind(bind),
        Request::Describe(Target::Portal, String::new()),
        Request::Execute { portal: String::new(), limit: None },
        Request::Sync,
    ])
}

/// A string stands for its contents, and any other value for its JSON.
fn text_of(value: Value) -> Result<String> {
    without_nul(if let Value::String(text) = value { text } else { value.to_string() })
}

/// PostgreSQL's protocol cannot carry one, so nothing behind it expects one.
fn without_nul(text: String) -> Result<String> {
    if text.contains('\0') {
        bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x00");
    }
    Ok(text)
}

fn mistyped(field: &str, expected: &str) -> Error {
    error!(PROTOCOL_VIOLATION, "the request's field \"{field}\" must be {expected}")
}
