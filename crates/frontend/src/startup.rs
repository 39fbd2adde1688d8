//! The messages that open a connection.

use std::time::Instant;

use bytes::{Buf, BytesMut};
use freshet_repr::{Error, Result, bail, error};
use freshet_session::{Client, Login};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::response::SslResponse;
use pgwire::messages::startup::{GssEncRequest, NegotiateProtocolVersion, SslRequest, Startup};
use pgwire::messages::{DecodeContext, Message};

use crate::connection::{Connection, Wait};
use crate::registry::CancelKey;
use crate::tls::Tls;

const MAX_PACKET: usize = 10_000;

pub enum Opening {
    /// The client left, or took too long.
    Nothing,
    Cancel(CancelKey),
    Login(Login),
}

pub fn read_opening(
    connection: &mut Connection,
    process_id: i32,
    mut tls: Option<&Tls>,
    deadline: Instant,
) -> Result<Opening> {
    let deadline = Some(deadline);
    // A client may ask once for each of the two kinds of encryption.
    for _ in 0..3 {
        if connection.fill(4, deadline)? != Wait::Filled {
            return Ok(Opening::Nothing);
        }
        let length = (&connection.input[..]).get_u32() as usize;
        if !(8..=MAX_PACKET).contains(&length) {
            bail!(PROTOCOL_VIOLATION, "invalid length of startup packet");
        }
        if connection.fill(length, deadline)? != Wait::Filled {
            return Ok(Opening::Nothing);
        }
        let packet = connection.input.split_to(length);
        if CancelRequest::is_cancel_request_packet(&packet) {
            let mut key = &packet[8..];
            return Ok(match key.len() {
                8 => {
                    Opening::Cancel(CancelKey { process_id: key.get_i32(), secret: key.get_i32() })
                }
                _ => Opening::Nothing,
            });
        }
        if !SslRequest::is_ssl_request_packet(&packet)
            && !GssEncRequest::is_gss_enc_request_packet(&packet)
        {
            return read_login(connection, packet, process_id).map(Opening::Login);
        }
        if let Some(tls) = tls.take_if(|_| SslRequest::is_ssl_request_packet(&packet)) {
            connection.encrypt(&tls.certificate())?;
        } else {
            connection.output.message(&SslResponse::Refuse);
            connection.flush()?;
        }
    }
    bail!(PROTOCOL_VIOLATION, "too many requests for encryption")
}

fn read_login(connection: &mut Connection, mut packet: BytesMut, process_id: i32) -> Result<Login> {
    let mut version = &packet[4..];
    let (major, minor) = (version.get_u16(), version.get_u16());
    if major != 3 {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "unsupported frontend protocol {major}.{minor}: server supports 3.0 to 3.0"
        );
    }
    let is_terminated = packet.ends_with(&[0]);
    let startup = Startup::decode(&mut packet, &DecodeContext::default()).ok().flatten();
    let mut parameters = startup
        .filter(|_| is_terminated)
        .ok_or_else(|| {
            error!(
                PROTOCOL_VIOLATION,
                "invalid startup packet layout: expected terminator as last byte"
            )
        })?
        .parameters;

    let extensions = parameters.extract_if(.., |name, _| name.starts_with("_pq_."));
    let extensions: Vec<_> = extensions.map(|(name, _)| name).collect();
    if minor > 0 || !extensions.is_empty() {
        let version = Startup::PROTOCOL_VERSION_3_0;
        connection.output.message(&NegotiateProtocolVersion::new(version, extensions));
    }

    let mut take = |name: &str| parameters.remove(name).filter(|value| !value.is_empty());
    let Some(user) = take("user") else {
        bail!(
            INVALID_AUTHORIZATION_SPECIFICATION,
            "no PostgreSQL user name specified in startup packet"
        );
    };
    let database = take("database").unwrap_or_else(|| user.clone());
    let is_replication = match take("replication").as_deref() {
        Some("database") => true,
        Some(mode) if freshet_repr::codec::parse_bool(mode) != Some(false) => {
            return Err(Error::unsupported("physical replication")
                .with_hint("For logical replication, connect with replication=database."));
        }
        _ => false,
    };
    let mut settings = parse_options(&take("options").unwrap_or_default())?;
    settings.extend(parameters);
    Ok(Login {
        user,
        role: None,
        peer: connection.peer()?,
        database,
        settings,
        process_id,
        max_connections: connection.max_sessions,
        is_replication,
    })
}

/// Reads `-c name=value` and `--name=value`, where a backslash keeps a space within a word.
fn parse_options(options: &str) -> Result<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (_, Some(word)) if !character.is_ascii_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let mut words = words.iter().map(String::as_str).filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let assignment = match word {
            "-c" => words.next(),
            _ => word.strip_prefix("-c").or(word.strip_prefix("--")),
        };
        let Some((name, value)) = assignment.and_then(|text| text.split_once('=')) else {
            bail!(SYNTAX_ERROR, "invalid command-line argument for server process: {word}");
        };
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}
