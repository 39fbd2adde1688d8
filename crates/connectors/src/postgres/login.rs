//! Opening a connection to PostgreSQL: TLS, then a password.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::BytesMut;
use freshet_catalog::Access;
use freshet_repr::{Interrupt, Result, bail, error};
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;

use super::client::{Client, PATIENCE, Socket, broken};
use super::message::{Cursor, garbled};
use super::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Values come in the text that Freshet reads, and no setting of the role cuts a long copy short.
const SETTINGS: [(&str, &str); 18] = [
    ("application_name", "freshet"),
    ("bytea_output", "hex"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("extra_float_digits", "3"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("IntervalStyle", "postgres"),
    ("jit", "off"),
    ("lock_timeout", "0"),
    ("plan_cache_mode", "force_generic_plan"),
    ("row_security", "off"),
    ("search_path", "pg_catalog"),
    ("standard_conforming_strings", "on"),
    ("statement_timeout", "0"),
    // A commit of ours must not wait for a standby, which may be ourselves.
    ("synchronous_commit", "local"),
    ("TimeZone", "UTC"),
    // A source does not read while it repairs a table. It notices a dead server itself.
    // With 0, the server would look for our replies after every change that it sends.
    ("wal_sender_timeout", "24d"),
];

/// The first is unknown before PostgreSQL 17. And a database of `SQL_ASCII` may hold any bytes: if it
/// checked them, one value would stop the stream of all tables.
const LATER_SETTINGS: &str = "
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout';
    SELECT set_config('client_encoding', 'SQL_ASCII', false) WHERE getdatabaseencoding() = 'SQL_ASCII'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Queries,
    Replication,
}

pub fn connect(access: &Access, purpose: Purpose, interrupt: &Interrupt) -> Result<Client> {
    let mode = access.get("ssl mode").unwrap_or("prefer");
    let (socket, is_offered) = open(access, mode != "disable")?;
    let client = match (is_offered, mode) {
        (true, _) => tls::secure(socket, access, mode)
            .and_then(|it| log_in(Socket::Secure(it), access, purpose, interrupt)),
        (false, "disable" | "prefer") => log_in(Socket::Plain(socket), access, purpose, interrupt),
        (false, _) => {
            bail!(CONNECTION_FAILURE, "cannot connect to PostgreSQL: it does not offer TLS")
        }
    };
    // As libpq does. With an authority, a refused certificate is no reason to do without TLS.
    let may_be_plain =
        is_offered && mode == "prefer" && access.get("ssl certificate authority").is_none();
    let mut client = match client {
        Err(first) if may_be_plain => {
            log_in(Socket::Plain(open(access, false)?.0), access, purpose, interrupt)
                .map_err(|second| first.with_detail(format!("Without TLS: {second}")))
        }
        outcome => outcome,
    }?;
    client.query(LATER_SETTINGS)?;
    client.is_freshet =
        client.value("SELECT version()", 0)?.is_some_and(|it| it.contains("Freshet"));
    Ok(client)
}

fn log_in(
    socket: Socket,
    access: &Access,
    purpose: Purpose,
    interrupt: &Interrupt,
) -> Result<Client> {
    let option = |name| access.get(name).unwrap_or_default();
    let mut client = Client::over(socket, interrupt)?;
    let names = [("user", option("user")), ("database", option("database"))];
    let replication = (purpose == Purpose::Replication).then_some(("replication", "database"));
    let mut startup = BytesMut::new();
    frontend::startup_message(names.into_iter().chain(SETTINGS).chain(replication), &mut startup)
        .map_err(broken)?;
    client.write(&startup)?;
    authenticate(&mut client, option("user"), access.get("password"))?;
    while client.receive()?.0 != b'Z' {}
    Ok(client)
}

/// Also returns whether the server has agreed to TLS.
fn open(access: &Access, asks_for_tls: bool) -> Result<(TcpStream, bool)> {
    let host = access.get("host").unwrap_or_default();
    let port = access.get("port").and_then(|port| port.parse().ok()).unwrap_or(5432);
    let failed = |cause| {
        error!(CONNECTION_FAILURE, "cannot connect to PostgreSQL at {host}:{port}: {cause}")
    };
    let mut socket = Err(io::Error::other("its name has no address"));
    for address in (host, port).to_socket_addrs().map_err(failed)? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let mut socket = socket.map_err(failed)?;
    socket.set_nodelay(true).and(socket.set_write_timeout(Some(PATIENCE))).map_err(failed)?;
    socket.set_read_timeout(Some(CONNECT_TIMEOUT)).map_err(failed)?;

    let mut answer = [b'N'];
    if asks_for_tls {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer)).map_err(failed)?;
    }
    Ok((socket, answer == *b"S"))
}

fn authenticate(client: &mut Client, user: &str, password: Option<&str>) -> Result<()> {
    let missing = || error!(INVALID_AUTHORIZATION_SPECIFICATION, "PostgreSQL asks for a password");
    let password = || password.map(str::as_bytes).ok_or_else(missing);
    let mut scram: Option<sasl::ScramSha256> = None;
    loop {
        let (b'R', body) = client.receive()? else { return Err(garbled("a request to log in")) };
        let (mut cursor, mut answer) = (Cursor(body), BytesMut::new());
        let written = match (cursor.u32()?, &mut scram) {
            // Once SCRAM has begun, the server must prove itself too.
            (0, None) => return Ok(()),
            (3, None) => frontend::password_message(password()?, &mut answer),
            (5, None) => {
                let hash = md5_hash(user.as_bytes(), password()?, cursor.array()?);
                frontend::password_message(hash.as_bytes(), &mut answer)
            }
            (10, None) => {
                let begun = scram.insert(sasl::ScramSha256::new(
                    password()?,
                    sasl::ChannelBinding::unsupported(),
                ));
                frontend::sasl_initial_response(sasl::SCRAM_SHA_256, begun.message(), &mut answer)
            }
            (11, Some(begun)) => begun
                .update(cursor.0)
                .and_then(|()| frontend::sasl_response(begun.message(), &mut answer)),
            (12, Some(begun)) => begun.finish(cursor.0).map(|()| scram = None),
            (method, _) => bail!(
                FEATURE_NOT_SUPPORTED,
                "PostgreSQL's way to log in ({method}) is not supported"
            ),
        };
        written.map_err(broken)?;
        client.write(&answer)?;
    }
}
