//! Clients of either server: the `postgres` crate and psql.

use std::fmt;
use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use postgres::{Client, Config, NoTls, SimpleQueryMessage};

/// Where a server takes SQL, as user `freshet` in database `freshet`.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub address: SocketAddr,
}

impl Endpoint {
    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.host(&self.address.ip().to_string()).port(self.address.port());
        config.user("freshet").dbname("freshet");
        config
    }

    pub fn try_connect(&self) -> Result<Client, SqlError> {
        Ok(self.config().connect(NoTls)?)
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        self.try_connect().expect("the server takes a connection")
    }

    /// A client that finds this server by `PGHOST` and its kin, with none of the user's own settings.
    pub fn client_command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut path = vec![crate::peer::programs().unwrap()];
        path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::join_paths(path).unwrap());
        command.env("PGHOST", self.address.ip().to_string());
        command.env("PGPORT", self.address.port().to_string());
        command.envs([("PGUSER", "freshet"), ("PGDATABASE", "freshet"), ("LC_ALL", "C.UTF-8")]);
        command
    }

    /// psql for this server, untouched by the user's own PostgreSQL settings.
    pub fn psql_command(&self) -> Command {
        let mut command = Command::new(crate::peer::programs().unwrap().join("psql"));
        command.env_clear().env("PGCLIENTENCODING", "UTF8");
        command.args(["--no-psqlrc", "-v", "ON_ERROR_STOP=1", "-U", "freshet", "-d", "freshet"]);
        command.args(["-h", &self.address.ip().to_string()]);
        command.args(["-p", &self.address.port().to_string()]);
        command
    }

    /// Runs a script that must succeed in psql, and returns its rows as `a|b` lines.
    #[track_caller]
    pub fn psql(&self, script: &str) -> String {
        let mut command = self.psql_command();
        command.args(["--quiet", "--no-align", "--tuples-only"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut psql = command.spawn().expect("psql starts");
        let mut input = psql.stdin.take().expect("stdin is piped");
        let output = std::thread::scope(|scope| {
            // psql stops reading at an error, which its status then reports.
            scope.spawn(move || input.write_all(script.as_bytes()));
            psql.wait_with_output().expect("psql ends")
        });
        assert!(output.status.success(), "psql: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).expect("psql prints UTF-8")
    }
}

/// An error from the server, or of the connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    /// The SQLSTATE; empty when the server sent none.
    pub state: String,
    pub message: String,
    pub hint: Option<String>,
}

impl SqlError {
    /// An error that the server did not send.
    pub fn local(message: impl Into<String>) -> Self {
        SqlError { state: String::new(), message: message.into(), hint: None }
    }
}

impl From<postgres::Error> for SqlError {
    fn from(error: postgres::Error) -> Self {
        match error.as_db_error() {
            Some(error) => SqlError {
                state: error.code().code().to_owned(),
                message: error.message().to_owned(),
                hint: error.hint().map(str::to_owned),
            },
            None => SqlError::local(format!("{:#}", anyhow::Error::from(error))),
        }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state.as_str() {
            "" => f.write_str(&self.message),
            state => write!(f, "{} ({state})", self.message),
        }
    }
}

impl std::error::Error for SqlError {}

/// A row in the server's text spelling.
pub type TextRow = Vec<Option<String>>;

/// What the last statement of a simple query returned.
#[derive(Default)]
pub struct Answer {
    /// The number of columns, if the statement returns rows.
    pub width: Option<usize>,
    pub rows: Vec<TextRow>,
    /// The count in the command tag.
    pub count: u64,
}

/// Runs `sql` with the simple protocol.
pub fn answer(client: &mut Client, sql: &str) -> Result<Answer, SqlError> {
    let (mut last, mut next) = (Answer::default(), Answer::default());
    for message in client.simple_query(sql)? {
        match message {
            SimpleQueryMessage::RowDescription(columns) => next.width = Some(columns.len()),
            SimpleQueryMessage::Row(row) => {
                next.rows.push((0..row.len()).map(|i| row.get(i).map(str::to_owned)).collect());
            }
            SimpleQueryMessage::CommandComplete(count) => {
                last = Answer { count, ..std::mem::take(&mut next) };
            }
            _ => {}
        }
    }
    Ok(last)
}

/// Shorthands for tests, over the simple protocol. A row is `a|b`, with `NULL` for null.
pub trait Sql {
    fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, SqlError>;

    /// The rows of the last statement of `sql`, which must succeed.
    #[track_caller]
    fn rows(&mut self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql:.2000}"),
        }
    }

    #[track_caller]
    fn sorted_rows(&mut self, sql: &str) -> Vec<String> {
        let mut rows = self.rows(sql);
        rows.sort_unstable();
        rows
    }

    /// The only row.
    #[track_caller]
    fn row(&mut self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql} returned {rows:?}");
        rows.remove(0)
    }

    /// Runs statements that must succeed.
    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// The SQLSTATE of a statement that must fail.
    #[track_caller]
    fn error_state(&mut self, sql: &str) -> String {
        match self.try_rows(sql) {
            Ok(rows) => panic!("{sql} succeeded with {rows:?}"),
            Err(error) if error.state.is_empty() => panic!("{error}\nin: {sql:.2000}"),
            Err(error) => error.state,
        }
    }
}

impl Sql for Client {
    fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, SqlError> {
        let line = |row: &TextRow| {
            row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        Ok(answer(self, sql)?.rows.iter().map(line).collect())
    }
}
