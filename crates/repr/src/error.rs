//! The one error type. It is also data: a view that fails holds its errors as rows.

mod sql_state;

use serde::{Deserialize, Serialize};

pub use self::sql_state::SqlState;
use crate::{Datum, Row, RowRef};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error or notice, with the fields that PostgreSQL sends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Error(Box<Fields>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fields {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// Counts characters of the query text, from 1.
    pub position: Option<usize>,
    pub context: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    pub routine: Option<String>,
    #[serde(skip)]
    pub data_type: Option<String>,
}

/// Builds an [`Error`]: `error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist")`.
#[macro_export]
macro_rules! error {
    ($state:ident, $($message:tt)+) => {
        $crate::Error::new($crate::SqlState::$state, format!($($message)+))
    };
}

/// Returns early with the [`error!`] of the same arguments.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => { return Err($crate::error!($($arguments)+)) };
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Error {
        Error(Box::new(Fields {
            state,
            message: message.into(),
            detail: None,
            hint: None,
            position: None,
            context: None,
            schema: None,
            table: None,
            column: None,
            constraint: None,
            routine: None,
            data_type: None,
        }))
    }

    pub fn unsupported(feature: impl std::fmt::Display) -> Error {
        error!(FEATURE_NOT_SUPPORTED, "{feature} is not supported")
    }

    pub fn too_many_copies() -> Error {
        let message = format!("a row occurs more than {} times", crate::Diff::MAX);
        Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
    }

    /// A broken invariant: a fault of the server, never of the input.
    pub fn internal(message: impl std::fmt::Display) -> Error {
        error!(INTERNAL_ERROR, "internal error: {message}")
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Error {
        self.detail = Some(detail.into());
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Error {
        self.hint = Some(hint.into());
        self
    }

    pub fn with_context(mut self, context: impl Into<String>) -> Error {
        self.context = Some(context.into());
        self
    }

    /// Adds a line to the context, for the next caller outwards.
    pub fn within(mut self, line: impl std::fmt::Display) -> Error {
        // An endless recursion has a line for each level.
        const MAX_BYTES: usize = 16 << 10;
        self.position = None;
        match &mut self.context {
            Some(context) if context.len() > MAX_BYTES => {}
            Some(context) => *context += &format!("\n{line}"),
            None => self.context = Some(line.to_string()),
        }
        self
    }

    /// Sets the position, unless a more exact one is already there.
    pub fn at(mut self, position: usize) -> Error {
        self.position.get_or_insert(position);
        self
    }

    /// The form in which dataflows and shards hold an error.
    pub fn to_row(&self) -> Row {
        Row::pack([
            Datum::Text(self.state.code()),
            Datum::Text(&self.message),
            self.detail.as_deref().map_or(Datum::Null, Datum::Text),
            self.hint.as_deref().map_or(Datum::Null, Datum::Text),
        ])
    }

    pub fn from_row(row: RowRef<'_>) -> Error {
        let mut texts = row.iter().map(|datum| match datum {
            Datum::Text(text) => Some(text.to_owned()),
            _ => None,
        });
        let mut next = || texts.next().flatten();
        let state = next().and_then(|code| SqlState::from_code(&code));
        let mut error =
            Error::new(state.unwrap_or(SqlState::DATA_CORRUPTED), next().unwrap_or_default());
        error.detail = next();
        error.hint = next();
        error
    }
}

impl std::ops::Deref for Error {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0
    }
}

impl std::ops::DerefMut for Error {
    fn deref_mut(&mut self) -> &mut Fields {
        &mut self.0
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
