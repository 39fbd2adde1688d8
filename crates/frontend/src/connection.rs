//! A blocking socket with its buffers, as the client of a session.

use freshet_repr::Charset;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use freshet_repr::{Error, Interrupt, Result, bail, error};
use freshet_session::{Client, Peer, Request, Response};
use pgwire::messages::response::SslResponse;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::ServerConnection;

use crate::decode::{decode, max_length};
use crate::encode::Output;
use crate::registry::Registration;
use crate::spin::Spinner;
use crate::tls::{self, Certificate};

const READ_SIZE: usize = 64 << 10;
/// A deadline that is further off than this needs no system call of its own.
const LONGEST_READ: Duration = Duration::from_secs(30);
const LONGEST_DISCARD: Duration = Duration::from_secs(10);
/// A client that is silent for this long has sent all that it had.
const PAUSE: Duration = Duration::from_millis(250);
/// The type and the length of a message.
const HEADER: usize = 5;

pub struct Connection {
    /// Present once the session has listened for notifications.
    alarm: Option<UnixDatagram>,
    socket: Arc<TcpStream>,
    interrupt: Interrupt,
    scratch: Box<[u8]>,
    spinner: Spinner,
    tls: Option<Box<ServerConnection>>,
    /// That of the certificate which the client was shown.
    pub binding: Option<Vec<u8>>,
    pub max_sessions: usize,
    pub input: BytesMut,
    pub output: Output,
}

/// How a wait for input ended.
#[derive(PartialEq, Eq)]
pub enum Wait {
    Filled,
    TimedOut,
    Closed,
}

impl Connection {
    pub fn new(socket: Arc<TcpStream>, registration: &Registration) -> io::Result<Connection> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        // A client that has stopped reading must not keep its session from ending.
        socket.set_write_timeout(Some(Interrupt::POLL))?;
        socket.set_read_timeout(Some(LONGEST_READ))?;
        Ok(Connection {
            socket,
            alarm: None,
            interrupt: registration.interrupt.clone(),
            scratch: vec![0; READ_SIZE].into(),
            spinner: Spinner::default(),
            tls: None,
            binding: None,
            max_sessions: registration.registry.max_sessions,
            input: BytesMut::new(),
            output: Output::new(registration.key),
        })
    }

    /// From here on, all goes through it.
    pub fn encrypt(&mut self, certificate: &Certificate) -> Result<()> {
        // Anybody on the way could have put that there.
        if !self.input.is_empty() {
            bail!(PROTOCOL_VIOLATION, "received unencrypted data after SSL request");
        }
        self.output.message(&SslResponse::Accept);
        self.flush()?;
        let tls =
            ServerConnection::new(Arc::clone(&certificate.config)).map_err(Error::internal)?;
        (self.tls, self.binding) = (Some(Box::new(tls)), certificate.binding.clone());
        Ok(())
    }

    pub fn peer(&self) -> Result<Peer> {
        let address = self.socket.peer_addr().map_err(lost)?;
        Ok(Peer { address, tls: self.tls.as_deref().and_then(|it| tls::describe(it)) })
    }

    /// Waits until `input` has `count` bytes. It grows with what arrives, not with what is announced.
    pub fn fill(&mut self, count: usize, deadline: Option<Instant>) -> Result<Wait> {
        while self.input.len() < count {
            let near = deadline.filter(|deadline| *deadline < Instant::now() + LONGEST_READ);
            let is_polled = near.is_some() || self.alarm.is_some();
            let read = match is_polled.then(|| self.is_readable_by(deadline)) {
                Some(Ok(false)) => return Ok(Wait::TimedOut),
                Some(Err(error)) => Err(error),
                _ => (&*self.socket).read(&mut self.scratch),
            };
            match read {
                Ok(0) => return Ok(Wait::Closed),
                Ok(length) if self.tls.is_some() => self.decrypt(length)?,
                Ok(length) => self.input.extend_from_slice(&self.scratch[..length]),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Err(error) => return Err(lost(error)),
            }
        }
        Ok(Wait::Filled)
    }

    /// Takes the start of `scratch`, and answers any part of the handshake in it.
    fn decrypt(&mut self, length: usize) -> Result<()> {
        let (Some(tls), mut received) = (&mut self.tls, &self.scratch[..length]) else {
            return Ok(());
        };
        while !received.is_empty() && tls.read_tls(&mut received).map_err(lost)? > 0 {
            let state = tls.process_new_packets().map_err(|error| lost(io::Error::other(error)))?;
            let start = self.input.len();
            self.input.resize(start + state.plaintext_bytes_to_read(), 0);
            tls.reader().read_exact(&mut self.input[start..]).map_err(lost)?;
        }
        while tls.wants_write() {
            written(tls.write_tls(&mut &*self.socket), &self.interrupt)?;
        }
        Ok(())
    }

    /// Also false if it is woken first.
    fn is_readable_by(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let left = deadline.map(|it| it.checked_duration_since(Instant::now()));
        // A client that never pauses must not outlast the deadline either.
        if left == Some(None) {
            return Ok(false);
        }
        let timeout = left.flatten().and_then(|it| Timespec::try_from(it).ok());
        let mut watched = vec![PollFd::new(&self.socket, PollFlags::IN)];
        watched.extend(self.alarm.as_ref().map(|it| PollFd::new(it, PollFlags::IN)));
        poll(&mut watched, timeout.as_ref())?;
        if let Some(alarm) = self.alarm.as_ref().filter(|_| watched[0].revents().is_empty()) {
            let _ = alarm.recv(&mut [0]);
        }
        Ok(!watched[0].revents().is_empty())
    }

    /// The bytes that the next message needs, as far as the input tells.
    fn needed(&self) -> Result<usize> {
        let Some(mut header) = self.input.get(..HEADER) else { return Ok(HEADER) };
        let (limit, length) = (max_length(header.get_u8())?, header.get_u32() as usize);
        if length < 4 {
            bail!(PROTOCOL_VIOLATION, "invalid message length");
        }
        if length > limit {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "a message of {length} bytes exceeds the limit of {limit}"
            );
        }
        Ok(1 + length)
    }

    /// Lets the client finish sending. Closing with input unread would reset the connection, and lose the error.
    fn discard_input(&mut self) {
        let end = Instant::now() + LONGEST_DISCARD;
        loop {
            self.input = BytesMut::new();
            if !matches!(self.fill(1, Some(end.min(Instant::now() + PAUSE))), Ok(Wait::Filled)) {
                return;
            }
        }
    }
}

impl Client for Connection {
    fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Request>> {
        loop {
            let needed = self.needed().inspect_err(|_| self.discard_input())?;
            if self.input.len() >= needed {
                let frame = self.input.split_to(needed);
                if needed > 16 * READ_SIZE {
                    // Lets go of the large buffer together with its message.
                    self.input = BytesMut::from(&*self.input);
                }
                return Ok(Some(decode(frame, self.output.charset.as_deref())));
            }
            // The buffer doubles, and the message is copied out of it.
            freshet_repr::memory::check_room(3 * needed).inspect_err(|_| self.discard_input())?;
            if self.input.is_empty() {
                self.spinner.wait(&self.socket);
            }
            match self.fill(needed, deadline)? {
                Wait::Filled => {}
                Wait::TimedOut => return Ok(None),
                Wait::Closed => return Ok(Some(Request::Terminate)),
            }
        }
    }

    fn set_charset(&mut self, charset: Option<&Arc<Charset>>) {
        self.output.charset = charset.cloned();
    }

    fn charset(&self) -> Option<Arc<Charset>> {
        self.output.charset.clone()
    }

    fn terminator(&self) -> Box<dyn Fn() + Send> {
        let (socket, interrupt) = (Arc::clone(&self.socket), self.interrupt.clone());
        Box::new(move || crate::registry::terminate(&socket, &interrupt))
    }

    fn waker(&mut self) -> Result<Box<dyn Fn() + Send>> {
        let (alarm, bell) = UnixDatagram::pair().map_err(lost)?;
        alarm.set_nonblocking(true).and_then(|()| bell.set_nonblocking(true)).map_err(lost)?;
        self.alarm = Some(alarm);
        // If it is full, it rings already.
        Ok(Box::new(move || _ = bell.send(&[0])))
    }

    fn has_request(&self) -> bool {
        self.needed().is_ok_and(|needed| self.input.len() >= needed)
    }

    fn send(&mut self, response: Response<'_>) {
        self.output.put(response);
    }

    fn queued(&self) -> usize {
        self.output.bytes.len()
    }

    fn retract(&mut self, size: usize) {
        self.output.bytes.truncate(size);
    }

    fn flush(&mut self) -> Result<()> {
        let bytes = &mut self.output.bytes;
        let is_large = bytes.len() > 64 * READ_SIZE;
        let mut socket = &*self.socket;
        while !bytes.is_empty() {
            let Some(tls) = &mut self.tls else {
                bytes.advance(written(socket.write(bytes), &self.interrupt)?);
                continue;
            };
            let length = tls.writer().write(bytes).map_err(lost)?;
            bytes.advance(length);
            if length == 0 && !tls.wants_write() {
                bail!(CONNECTION_FAILURE, "the TLS handshake has not finished");
            }
            while tls.wants_write() {
                written(tls.write_tls(&mut socket), &self.interrupt)?;
            }
        }
        if is_large {
            self.output.release_memory();
        }
        self.output.failure.take().map_or(Ok(()), Err)
    }
}

/// The bytes that a write has taken. One that has timed out is tried again, unless the session is to end.
fn written(outcome: io::Result<usize>, interrupt: &Interrupt) -> Result<usize> {
    outcome.or_else(|error| match error.kind() {
        _ if interrupt.is_fatal() => interrupt.check().map(|()| 0),
        ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => Ok(0),
        _ => Err(lost(error)),
    })
}

fn lost(error: io::Error) -> Error {
    error!(CONNECTION_FAILURE, "connection to client lost: {error}")
}
