//! The text within messages, for a client whose encoding is not UTF-8.

use bytes::{BufMut, BytesMut};
use freshet_repr::{Charset, Result};

/// The type and the length of a message.
const HEADER: usize = 5;
/// What follows the name of a column in a `RowDescription`.
const COLUMN_BYTES: usize = 18;

/// Converts the names and the query in a client's message. Its parameters need their types.
pub fn from_client(frame: BytesMut, charset: &Charset) -> Result<BytesMut> {
    let (start, count) = match frame[0] {
        b'Q' | b'E' | b'f' => (HEADER, 1),
        b'P' | b'B' => (HEADER, 2),
        b'C' | b'D' => (HEADER + 1, 1),
        _ => return Ok(frame),
    };
    let Some((head, body)) = frame.split_at_checked(start) else { return Ok(frame) };
    let length = body.split_inclusive(|byte| *byte == 0).take(count).map(<[u8]>::len).sum();
    let mut converted = BytesMut::from(head);
    converted.put_slice(charset.decode(&body[..length])?.as_bytes());
    converted.put_slice(&body[length..]);
    correct_length(&mut converted);
    Ok(converted)
}

/// Converts the server's message at `start`, which is the last in `bytes`. Rows need their types.
pub fn to_client(bytes: &mut BytesMut, start: usize, charset: &Charset) {
    let (fixed, between) = match bytes[start] {
        b'E' | b'N' | b'S' => (0, 0),
        b'A' => (4, 0),
        b'T' => (2, COLUMN_BYTES),
        _ => return,
    };
    let body = bytes.split_off(start + HEADER + fixed);
    let mut rest = &body[..];
    while let Some(end) = rest.iter().position(|byte| *byte == 0) {
        // An error about a character that the client lacks must still reach it.
        for character in String::from_utf8_lossy(&rest[..end]).chars() {
            let encoded = charset.encode(character.encode_utf8(&mut [0; 4]));
            bytes.put_slice(encoded.as_deref().unwrap_or(b"?"));
        }
        bytes.put_slice(&rest[end..end + 1 + between]);
        rest = &rest[end + 1 + between..];
    }
    correct_length(&mut bytes[start..]);
}

fn correct_length(message: &mut [u8]) {
    let length = (message.len() - 1) as u32;
    message[1..HEADER].copy_from_slice(&length.to_be_bytes());
}
