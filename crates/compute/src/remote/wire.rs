//! What passes over a link after the handshake: messages behind their length.

use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use crate::Memory;
use crate::protocol::{Command, Response};

pub const HEARTBEAT: Duration = Duration::from_millis(250);
pub const BUFFER_BYTES: usize = 64 << 10;

/// The first message of whoever calls a process.
#[derive(Serialize, Deserialize)]
pub enum Caller {
    /// It gets the number of workers on offer, or `None` if the process has a cluster.
    Controller,
    Peer {
        incarnation: u128,
        index: usize,
    },
}

/// The process answers once it has joined its peers, or says why it has not.
#[derive(Serialize, Deserialize)]
pub struct Membership {
    /// Tells this forming of the cluster from any other.
    pub incarnation: u128,
    pub addresses: Vec<String>,
    pub index: usize,
    pub workers: usize,
    pub timeout: Duration,
}

/// Each for one worker of the process, or for all. A heartbeat has none.
pub type Commands = Vec<(Option<usize>, Command)>;

#[derive(Serialize, Deserialize)]
pub enum Report {
    Response(Response),
    Heartbeat(Memory),
}

pub fn send(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 8];
    bincode::serialize_into(&mut frame, message).map_err(io::Error::other)?;
    let length = frame.len() as u64 - 8;
    frame[..8].copy_from_slice(&length.to_le_bytes());
    out.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let mut frame = Vec::with_capacity(length.min(4 << 20) as usize);
    if (input.take(length).read_to_end(&mut frame)? as u64) < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    bincode::deserialize(&frame).map_err(io::Error::other)
}

/// Sends what `queue` yields, and heartbeats between, until the queue or the channel is closed.
pub fn relay<T, M: Serialize>(
    queue: &Receiver<T>,
    channel: Channel,
    message: impl Fn(T) -> M,
    heartbeat: impl Fn() -> M,
) -> io::Result<()> {
    let (mut out, mut next_beat) =
        (BufWriter::with_capacity(BUFFER_BYTES, channel), Instant::now());
    loop {
        match queue.recv_deadline(next_beat) {
            Ok(item) => send(&mut out, &message(item))?,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        if Instant::now() >= next_beat {
            next_beat = Instant::now() + HEARTBEAT;
            send(&mut out, &heartbeat())?;
        }
        if queue.is_empty() {
            out.flush()?;
        }
    }
}

pub fn unknown_worker() -> io::Error {
    io::Error::other("it has named a worker that the cluster does not have")
}

/// In an operator's words.
pub fn cause(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "it does not answer".to_owned(),
        ErrorKind::UnexpectedEof => "it has closed the connection".to_owned(),
        _ => error.to_string(),
    }
}
