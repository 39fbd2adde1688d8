//! The client's messages as requests.

use bytes::BytesMut;
use freshet_repr::Charset;
use freshet_repr::{Error, Result, bail, codec, error};
use freshet_session::{Bind, Format, Request, Target};
use pgwire::messages::{DecodeContext, PgWireFrontendMessage as Message, ProtocolVersion};

const MAX_LARGE_MESSAGE: usize = 256 << 20;
const MAX_SMALL_MESSAGE: usize = 10_000;

/// The length that a message of this type may have.
pub fn max_length(kind: u8) -> Result<usize> {
    match kind {
        b'Q' | b'P' | b'B' | b'F' | b'd' => Ok(MAX_LARGE_MESSAGE),
        b'C' | b'D' | b'E' | b'H' | b'S' | b'X' | b'c' | b'f' => Ok(MAX_SMALL_MESSAGE),
        _ => bail!(PROTOCOL_VIOLATION, "invalid frontend message type {kind}"),
    }
}

/// Takes one whole message, with its type and length.

pub fn decode(frame: BytesMut, charset: Option<&Charset>) -> Request {
    let awaits_ready = matches!(frame[0], b'Q' | b'F');

    let frame = match charset {
        Some(charset) => crate::transcode::from_client(frame, charset),
        None => Ok(frame),
    };
    frame.and_then(try_decode).unwrap_or_else(|error| Request::Invalid { error, awaits_ready })
}

fn try_decode(mut frame: BytesMut) -> Result<Request> {
    match frame[0] {
        b'F' => return Err(Error::unsupported("the function call message")),
        b'Q' if !skip_strings(&frame[5..], 1)?.is_empty() => return Err(malformed()),
        b'E' | b'f' => _ = skip_strings(&frame[5..], 1)?,
        b'P' | b'B' => _ = skip_strings(&frame[5..], 2)?,
        b'C' | b'D' => _ = skip_strings(frame.get(6..).unwrap_or_default(), 1)?,
        _ => {}
    }
    let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
    context.awaiting_frontend_ssl = false;
    context.awaiting_frontend_startup = false;
    let message = Message::decode(&mut frame, &context).ok().flatten();
    let truncated = || error!(PROTOCOL_VIOLATION, "insufficient data left in message");
    Ok(match message.ok_or_else(truncated)? {
        Message::Query(query) => Request::Query(query.query),
        Message::Parse(parse) => Request::Parse {
            name: parse.name.unwrap_or_default(),
            text: parse.query,
            type_oids: parse.type_oids,
        },
        Message::Bind(bind) => Request::Bind(Bind {
            portal: bind.portal_name.unwrap_or_default(),
            statement: bind.statement_name.unwrap_or_default(),
            parameter_formats: formats(&bind.parameter_format_codes)?,
            parameters: bind.parameters,
            result_formats: formats(&bind.result_column_format_codes)?,
        }),
        Message::Describe(describe) => Request::Describe(
            target(describe.target_type, "DESCRIBE")?,
            describe.name.unwrap_or_default(),
        ),
        Message::Close(close) => {
            Request::Close(target(close.target_type, "CLOSE")?, close.name.unwrap_or_default())
        }
        Message::Execute(execute) => Request::Execute {
            portal: execute.name.unwrap_or_default(),
            limit: (execute.max_rows > 0).then_some(execute.max_rows as u64),
        },
        Message::Flush(_) => Request::Flush,
        Message::Sync(_) => Request::Sync,
        Message::Terminate(_) => Request::Terminate,
        Message::CopyData(copy) => Request::CopyData(copy.data),
        Message::CopyDone(_) => Request::CopyDone,
        Message::CopyFail(failure) => Request::CopyFail(failure.message),
        _ => return Err(malformed()),
    })
}

/// Checks `count` strings, since `pgwire` replaces bad UTF-8 and reads an unterminated one as empty.
fn skip_strings(mut body: &[u8], count: usize) -> Result<&[u8]> {
    for _ in 0..count {
        let Ok(string) = std::ffi::CStr::from_bytes_until_nul(body) else {
            bail!(PROTOCOL_VIOLATION, "invalid string in message");
        };
        body = &body[codec::utf8(string.to_bytes())?.len() + 1..];
    }
    Ok(body)
}

fn malformed() -> Error {
    error!(PROTOCOL_VIOLATION, "invalid message format")
}

fn formats(codes: &[i16]) -> Result<Vec<Format>> {
    let format = |code: &i16| match code {
        0 => Ok(Format::Text),
        1 => Ok(Format::Binary),
        _ => bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}"),
    };
    codes.iter().map(format).collect()
}

fn target(kind: u8, message: &str) -> Result<Target> {
    match kind {
        b'S' => Ok(Target::Statement),
        b'P' => Ok(Target::Portal),
        _ => bail!(PROTOCOL_VIOLATION, "invalid {message} message subtype {kind}"),
    }
}
