//! A blocking connection to PostgreSQL, whose waits can be interrupted.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use freshet_repr::{Error, Interrupt, Result, SqlState, error};
use openssl::ssl::SslStream;
use rustix::event::{PollFd, PollFlags, poll};

use super::message::{Cursor, garbled};

const READ_BYTES: usize = 128 << 10;
/// PostgreSQL sends nothing longer.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// How long a server may owe an answer, unless it is known to be at work.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub enum Socket {
    Plain(TcpStream),
    Secure(SslStream<TcpStream>),
}

pub struct Client {
    socket: Socket,
    /// What has been received and not returned is `buffer[start..end]`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    pub interrupt: Interrupt,
    pub patience: Duration,
    /// Whether the query of the catalog is prepared.
    pub has_survey: bool,
    /// Whether the server is another Freshet, which publishes views too.
    pub is_freshet: bool,
}

pub type TextRow = Vec<Option<String>>;

pub fn broken(cause: io::Error) -> Error {
    error!(CONNECTION_FAILURE, "the connection to PostgreSQL has failed: {cause}")
}

/// From an `ErrorResponse`.
fn reported(body: &[u8]) -> Error {
    let field = |code| {
        let found = body.split(|byte| *byte == 0).find(|field| field.first() == Some(&code));
        found.map(|field| String::from_utf8_lossy(&field[1..]).into_owned())
    };
    let state = field(b'C').and_then(|code| SqlState::from_code(&code));
    let message = format!("PostgreSQL says: {}", field(b'M').unwrap_or_default());
    let mut error = Error::new(state.unwrap_or(SqlState::CONNECTION_FAILURE), message);
    (error.detail, error.hint) = (field(b'D'), field(b'H'));
    error
}

impl Client {
    pub fn over(socket: Socket, interrupt: &Interrupt) -> Result<Client> {
        let (buffer, interrupt) = (vec![0; READ_BYTES], interrupt.clone());
        let client = Client {
            socket,
            buffer,
            start: 0,
            end: 0,
            interrupt,
            patience: PATIENCE,
            has_survey: false,
            is_freshet: false,
        };
        client.tcp().set_read_timeout(Some(Interrupt::POLL)).map_err(broken).map(|()| client)
    }

    fn tcp(&self) -> &TcpStream {
        match &self.socket {
            Socket::Plain(socket) => socket,
            Socket::Secure(stream) => stream.get_ref(),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = match &mut self.socket {
            Socket::Plain(socket) => socket.write_all(bytes),
            Socket::Secure(stream) => stream.write_all(bytes),
        };
        written.map_err(broken)
    }

    pub fn send(&mut self, tag: u8, body: &[u8]) -> Result<()> {
        self.write(&[&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat())
    }

    /// The bytes of the next message, as far as that is known.
    fn wanted(&self) -> usize {
        let header = self.buffer[self.start..self.end].first_chunk::<5>();
        header.map_or(5, |[_, length @ ..]| 5.max(1 + u32::from_be_bytes(*length) as usize))
    }

    /// Pauses if messages trickle in. The server sends each by itself, at less than half the cost
    /// once the connection's window is full and they leave in bulk.
    pub fn let_messages_gather(&self, pause: Duration) {
        if self.wanted() > self.end - self.start && self.end < READ_BYTES / 4 {
            std::thread::sleep(pause);
        }
    }

    /// Waits for a moment, or until `bell` can be read. Returns whether the server has sent more.
    pub fn wait(&self, bell: &UnixStream) -> Result<bool> {
        let mut both = [PollFd::new(self.tcp(), PollFlags::IN), PollFd::new(bell, PollFlags::IN)];
        match poll(&mut both, Interrupt::POLL.try_into().ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(!both[0].revents().is_empty()),
            Err(cause) => Err(broken(cause.into())),
        }
    }

    pub fn close(&self) {
        let _ = self.tcp().shutdown(Shutdown::Both);
    }

    /// Whether a whole message is there. If it `waits`, that is for a moment at most.
    pub fn has_message(&mut self, waits: bool) -> Result<bool> {
        while self.wanted() > self.end - self.start {
            self.interrupt.check()?;
            if self.wanted() > MAX_MESSAGE_BYTES {
                return Err(garbled("the length of a message"));
            }
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            // It grows with what arrives, and not with what a length claims.
            self.buffer.resize(READ_BYTES.max(self.wanted().min(2 * self.end)), 0);
            self.buffer.shrink_to(2 * self.buffer.len());
            let set_hasty =
                |this: &Self, on| if waits { Ok(()) } else { this.tcp().set_nonblocking(on) };
            set_hasty(self, true).map_err(broken)?;
            let read = match &mut self.socket {
                Socket::Plain(socket) => socket.read(&mut self.buffer[self.end..]),
                Socket::Secure(stream) => stream.read(&mut self.buffer[self.end..]),
            };
            set_hasty(self, false).map_err(broken)?;
            match read {
                Ok(0) => return Err(broken(io::Error::other("the server has closed it"))),
                Ok(count) => self.end += count,
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => {
                        return Ok(false);
                    }
                    _ => return Err(broken(error)),
                },
            }
        }
        Ok(true)
    }

    /// The tag and body of the next message. An `ErrorResponse` is an error.
    pub fn receive(&mut self) -> Result<(u8, &[u8])> {
        let mut since = None;
        while !self.has_message(true)? {
            if since.get_or_insert_with(Instant::now).elapsed() > self.patience {
                return Err(broken(ErrorKind::TimedOut.into()));
            }
        }
        let (start, length) = (self.start, self.wanted());
        self.start += length;
        match (self.buffer[start], &self.buffer[start + 5..start + length]) {
            (b'E', body) => Err(reported(body)),
            message => Ok(message),
        }
    }

    pub fn start_query(&mut self, sql: &str) -> Result<()> {
        self.send(b'Q', &[sql.as_bytes(), &[0]].concat())
    }

    /// After an error, the connection is of no more use.
    pub fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.start_query(sql)?;
        let mut rows = Vec::new();
        loop {
            match self.receive()? {
                (b'D', body) => {
                    let mut cursor = Cursor(body);
                    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
                    let row = (0..cursor.u16()?).map(|_| Ok(cursor.counted()?.map(text)));
                    rows.push(row.collect::<Result<_>>()?);
                }
                (b'Z', _) => return Ok(rows),
                _ => {}
            }
        }
    }

    /// One column of the first row.
    pub fn value(&mut self, sql: &str, column: usize) -> Result<Option<String>> {
        Ok(self.query(sql)?.first().and_then(|row| row.get(column)?.clone()))
    }
}
