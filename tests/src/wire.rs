//! A client that sends and shows single protocol messages.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut};

use crate::Endpoint;

const PROTOCOL_3_0: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80877102;

pub struct Wire {
    socket: BufReader<TcpStream>,
    endpoint: Endpoint,
    cancel_key: Vec<u8>,
}

impl Wire {
    /// A connection on which nothing has been sent.
    pub fn open(endpoint: Endpoint) -> Wire {
        let socket = TcpStream::connect(endpoint.address).expect("the server takes a connection");
        socket.set_nodelay(true).unwrap();
        Wire { socket: BufReader::new(socket), endpoint, cancel_key: Vec::new() }
    }

    /// A session that is ready for queries.
    #[track_caller]
    pub fn connect(endpoint: Endpoint) -> Wire {
        let mut wire = Wire::open(endpoint);
        let greeting = wire.log_in(&[("user", "freshet")]);
        assert_eq!(greeting.last().map(String::as_str), Some("Ready I"), "{greeting:?}");
        wire
    }

    pub fn log_in(&mut self, parameters: &[(&str, &str)]) -> Vec<String> {
        let pairs = parameters.iter().map(|(name, value)| format!("{name}\0{value}\0"));
        self.send_packet(PROTOCOL_3_0, format!("{}\0", pairs.collect::<String>()).as_bytes());
        self.read_through("Ready")
    }

    /// Sends one of the messages without a type, which open a connection.
    pub fn send_packet(&mut self, code: u32, body: &[u8]) {
        let length = 8 + body.len() as u32;
        self.send_bytes(&[&length.to_be_bytes(), &code.to_be_bytes(), body].concat());
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).expect("the server reads");
    }

    /// Sends, in one write, a message for each line of `script`. `tests/conversations/README.md`
    /// has the notation.
    pub fn send(&mut self, script: &str) {
        let lines = script.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let lines = lines.filter(|line| !line.is_empty());
        self.send_bytes(&lines.flat_map(encode).collect::<Vec<_>>());
    }

    /// Sends `script`, and reads up to the next `Ready`.
    pub fn exchange(&mut self, script: &str) -> Vec<String> {
        self.send(script);
        self.read_through("Ready")
    }

    pub fn read_byte(&mut self) -> Option<u8> {
        let mut byte = [0];
        self.socket.read_exact(&mut byte).ok().map(|()| byte[0])
    }

    /// The next message as a line of text, unless the server has closed the connection.
    pub fn read(&mut self) -> Option<String> {
        let (kind, mut length) = (self.read_byte()?, [0; 4]);
        self.socket.read_exact(&mut length).ok()?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        self.socket.read_exact(&mut body).ok()?;
        if kind == b'K' {
            self.cancel_key.clone_from(&body);
        }
        Some(show(kind, &body))
    }

    /// Reads up to the first message that starts with `last`, a `Ready`, or the connection's end.
    pub fn read_through(&mut self, last: &str) -> Vec<String> {
        let mut messages = Vec::new();
        let ends = |message: &String| message.starts_with(last) || message.starts_with("Ready");
        while !messages.last().is_some_and(ends) {
            let Some(message) = self.read() else { break };
            messages.push(message);
        }
        messages
    }

    pub fn read_to_end(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.read()).collect()
    }

    /// The process id and the secret.
    pub fn cancel_key(&self) -> Vec<u8> {
        self.cancel_key.clone()
    }

    /// Returns once the server has dealt with the request.
    pub fn cancel(&self, key: &[u8]) {
        let mut request = Wire::open(self.endpoint);
        request.send_packet(CANCEL_REQUEST, key);
        assert_eq!(request.read(), None, "a cancel request has no answer");
    }
}

fn encode(line: &str) -> Vec<u8> {
    let (name, mut rest) = line.split_once(' ').unwrap_or((line, ""));
    let mut word = || {
        let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
        rest = after;
        if word == "-" { "" } else { word }
    };
    let string = |text: &str| [text.as_bytes(), b"\0"].concat();
    let (kind, body) = match name {
        "Query" => (b'Q', string(rest)),
        "Parse" => {
            let (name, types) = (string(word()), list(word(), 4));
            (b'P', [name, string(rest), types].concat())
        }
        "Bind" => {
            let mut body = [string(word()), string(word()), list(word(), 2)].concat();
            let result_formats = list(word(), 2);
            body.put_u16(rest.split_whitespace().count() as u16);
            for value in rest.split_whitespace() {
                let bytes = (value != "NULL").then(|| unescape(value));
                body.put_i32(bytes.as_ref().map_or(-1, |bytes| bytes.len() as i32));
                body.extend(bytes.unwrap_or_default());
            }
            (b'B', [body, result_formats].concat())
        }
        "Describe" | "Close" => (name.as_bytes()[0], [word().into(), string(word())].concat()),
        "Execute" => {
            let (portal, limit) = (string(word()), word().parse().unwrap_or(0i32));
            (b'E', [portal, limit.to_be_bytes().into()].concat())
        }
        "Flush" => (b'H', Vec::new()),
        "Sync" => (b'S', Vec::new()),
        "Terminate" => (b'X', Vec::new()),
        "CopyData" => (b'd', unescape(rest)),
        "CopyDone" => (b'c', Vec::new()),
        "CopyFail" => (b'f', string(rest)),
        "Raw" => (word().as_bytes()[0], unescape(rest)),
        _ => panic!("no such message: {line}"),
    };
    [&[kind][..], &(4 + body.len() as u32).to_be_bytes(), &body].concat()
}

/// A count, then the comma-separated numbers at `width` bytes each.
fn list(numbers: &str, width: usize) -> Vec<u8> {
    let numbers: Vec<_> = numbers.split_terminator(',').collect();
    let mut bytes = (numbers.len() as u16).to_be_bytes().to_vec();
    numbers.iter().for_each(|number| bytes.put_int(number.parse().expect("a number"), width));
    bytes
}

/// The inverse of `escape_ascii`.
fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Ok(byte) = rest.try_get_u8() {
        bytes.push(match (byte == b'\\').then(|| rest.get_u8()) {
            None => byte,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'x') => {
                let digits = rest.copy_to_bytes(2);
                u8::from_str_radix(str::from_utf8(&digits).unwrap(), 16).expect("two hex digits")
            }
            Some(other) => other,
        });
    }
    bytes
}

fn get_string(body: &mut &[u8]) -> String {
    let string = std::ffi::CStr::from_bytes_until_nul(body).expect("a terminated string");
    *body = &body[string.count_bytes() + 1..];
    string.to_str().expect("UTF-8").to_owned()
}

fn get_list(body: &mut &[u8], item: impl Fn(&mut &[u8]) -> String) -> String {
    (0..body.get_u16()).map(|_| item(body)).collect::<Vec<_>>().join("|")
}

/// Leaves out what differs between any two servers: table OIDs, keys and source locations.
fn show(kind: u8, mut body: &[u8]) -> String {
    let body = &mut body;
    let column = |body: &mut &[u8]| {
        let (name, is_stored, number) = (get_string(body), body.get_u32() != 0, body.get_i16());
        let (oid, size, typmod) = (body.get_u32(), body.get_i16(), body.get_i32());
        format!("{name} {is_stored} {number} {oid} {size} {typmod} {}", body.get_i16())
    };
    let value = |body: &mut &[u8]| match usize::try_from(body.get_i32()) {
        Ok(length) => body.copy_to_bytes(length).escape_ascii().to_string(),
        Err(_) => "NULL".to_owned(),
    };
    match kind {
        b'1' => "Parsed".to_owned(),
        b'2' => "Bound".to_owned(),
        b'3' => "Closed".to_owned(),
        b'n' => "NoData".to_owned(),
        b's' => "Suspended".to_owned(),
        b'I' => "Empty".to_owned(),
        b'K' => "Key".to_owned(),
        b'c' => "CopyDone".to_owned(),
        b'Z' => format!("Ready {}", body.escape_ascii()),
        b'C' => format!("Complete {}", get_string(body)),
        b'S' => format!("Setting {}={}", get_string(body), get_string(body)),
        b't' => format!("Parameters {}", get_list(body, |body| body.get_u32().to_string())),
        b'T' => format!("Columns {}", get_list(body, column)),
        b'D' => format!("Row {}", get_list(body, value)),
        b'G' => format!("CopyIn {}", body.escape_ascii()),
        b'H' => format!("CopyOut {}", body.escape_ascii()),
        b'd' => format!("CopyData {}", body.escape_ascii()),
        b'E' | b'N' => {
            let mut words = Vec::new();
            while let code @ 1.. = body.get_u8() {
                match (code, get_string(body)) {
                    (b'S' | b'C' | b'M', text) => words.push(text),
                    (b'V' | b'F' | b'L' | b'R', _) => {}
                    (_, text) => words.push(format!("[{}: {text}]", char::from(code))),
                }
            }
            words.join(" ")
        }
        _ => format!("{} {}", char::from(kind), body.escape_ascii()),
    }
}
