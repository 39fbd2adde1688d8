//! The flags of `freshet serve`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

#[derive(Args)]
pub struct Flags {
    /// Where the data is kept; created when missing, locked while in use.
    #[arg(long, env = "FRESHET_DATA_DIR", value_name = "DIR", default_value = "./freshet-data")]
    pub data_dir: PathBuf,

    /// The address for PostgreSQL clients; port 0 picks a free one.
    #[arg(long, env = "FRESHET_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:6875")]
    pub listen: String,

    /// The address for HTTP: the console, /v1/sql, shapes, /healthz and /metrics.
    #[arg(long, env = "FRESHET_HTTP_LISTEN", value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:6876")]
    pub http_listen: String,

    /// A name by which the console and /v1/sql may be reached, beside localhost and IP addresses.
    #[arg(long, env = "FRESHET_HTTP_HOST", value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = host_name)]
    pub http_host: Vec<String>,

    /// Turns /v1/sql and the console off.
    #[arg(long, env = "FRESHET_NO_HTTP_SQL")]
    pub no_http_sql: bool,

    /// Gives the superuser `freshet` this password. From then on, every login needs one.
    #[arg(long, env = "FRESHET_PASSWORD", value_name = "TEXT", hide_env_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub password: Option<String>,

    /// The same, from the first line of a file.
    #[arg(long, env = "FRESHET_PASSWORD_FILE", value_name = "FILE", conflicts_with = "password")]
    pub password_file: Option<PathBuf>,

    /// While the superuser has no password, lets in other machines too without one.
    #[arg(long, env = "FRESHET_TRUST_NETWORK")]
    pub trust_network: bool,

    /// The certificate and its chain, in PEM. HTTP, and SQL from other machines, then use TLS.
    #[arg(long, env = "FRESHET_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM.
    #[arg(long, env = "FRESHET_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// How long a client may take to log in.
    #[arg(long, env = "FRESHET_LOGIN_TIMEOUT", value_name = "SECONDS", default_value = "60")]
    pub login_timeout: NonZeroU32,

    /// The key that seals secrets; made when missing [default: KEY in the data folder]
    #[arg(long, env = "FRESHET_KEY_FILE", value_name = "FILE")]
    pub key_file: Option<PathBuf>,

    /// The folder in which BACKUP TO makes its folders.
    #[arg(long, env = "FRESHET_BACKUP_DIR", value_name = "DIR")]
    pub backup_dir: Option<PathBuf>,

    /// Starts although the write-ahead log is damaged, and loses the commits from the damage on.
    #[arg(long, env = "FRESHET_ACCEPT_LOG_DAMAGE")]
    pub accept_log_damage: bool,

    /// Threads of a cluster that gives no number, such as `default` [default: the number of cores]
    #[arg(long, env = "FRESHET_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub workers: Option<u16>,

    /// The memory that the server may use [default: the machine's, or its control group's]
    #[arg(long, env = "FRESHET_MEMORY", value_name = "MEGABYTES")]
    #[arg(value_parser = clap::value_parser!(u32).range(128..))]
    pub memory: Option<u32>,

    /// How much of the state of views stays in memory; the rest goes to disk [default: 40% of --memory]
    #[arg(long, env = "FRESHET_STATE_MEMORY", value_name = "MEGABYTES")]
    pub state_memory: Option<u32>,

    /// How long a view that changes waits before it saves its state; 0 also saves the smallest.
    #[arg(
        long,
        env = "FRESHET_SAVE_INTERVAL",
        value_name = "MILLISECONDS",
        default_value = "2000"
    )]
    pub save_interval: u32,

    /// The state of one view or index, past which it is suspended [default: a quarter of the disk]
    #[arg(long, env = "FRESHET_DATAFLOW_MEMORY", value_name = "MEGABYTES")]
    pub dataflow_memory: Option<NonZeroU32>,

    /// The history of one relation that a reader may hold [default: 4096, or a tenth of the disk]
    #[arg(long, env = "FRESHET_HISTORY_LIMIT", value_name = "MEGABYTES")]
    pub history_limit: Option<NonZeroU32>,

    /// The rows from which a table gets column segments and is read in batches [default: 16384]
    #[arg(long, env = "FRESHET_SEGMENT_ROWS", value_name = "ROWS")]
    pub segment_rows: Option<u64>,

    /// The most sessions at one time.
    #[arg(long, env = "FRESHET_MAX_CONNECTIONS", value_name = "N", default_value = "2000")]
    pub max_connections: NonZeroUsize,

    /// The only folder that file:// stages may read and write.
    #[arg(long, env = "FRESHET_FILE_ROOT", value_name = "DIR")]
    pub file_root: Option<PathBuf>,

    /// Turns /v1/shape on, for requests that carry this as `secret`.
    #[arg(long, env = "FRESHET_SHAPE_SECRET", value_name = "SECRET", hide_env_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub shape_secret: Option<String>,

    /// Turns /v1/shape on for everybody who can reach it.
    #[arg(long, env = "FRESHET_SHAPE_OPEN", conflicts_with = "shape_secret")]
    pub shape_open: bool,

    /// The role as which shapes are read. Turning them on requires it.
    #[arg(long, env = "FRESHET_SHAPE_ROLE", value_name = "ROLE")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub shape_role: Option<String>,

    /// The database that has the relations of shapes.
    #[arg(long, env = "FRESHET_SHAPE_DATABASE", value_name = "NAME", default_value = "freshet")]
    pub shape_database: String,

    /// How long a shape outlasts its last request.
    #[arg(long, env = "FRESHET_SHAPE_EXPIRY", value_name = "SECONDS", default_value = "600")]
    pub shape_expiry: NonZeroU32,

    #[command(flatten)]
    pub logging: crate::Logging,
}

fn host_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
    match !text.is_empty() && text.chars().all(is_allowed) {
        true => Ok(text.to_owned()),
        false => Err("give a name such as db.example.com, without a scheme or a port"),
    }
}
