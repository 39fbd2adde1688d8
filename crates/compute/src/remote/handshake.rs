//! Both ends of a connection prove that they know the secret, without sending it, and then that
//! they are the same build. The caller goes first, so a stranger learns nothing to guess against.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::wire;

pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("FRESHET_BUILD"), ")");
/// For each step before the cluster runs.
pub const PATIENCE: Duration = Duration::from_secs(5);

const GREETING: [u8; 8] = *b"freshet1";

#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub secret: &'a str,
    pub version: &'a str,
}

type Nonces = [[u8; 32]; 2];

fn read<const N: usize>(mut socket: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

/// Returns the own nonce and the other's.
fn greet(mut socket: &TcpStream) -> io::Result<Nonces> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let own: [u8; 32] = rand::random();
    socket.write_all(&[&GREETING[..], &own].concat())?;
    if read(socket)? != GREETING {
        return Err(io::Error::other("it does not speak the protocol of Freshet's workers"));
    }
    Ok([own, read(socket)?])
}

impl Credentials<'_> {
    /// `nonces` has the caller's first.
    fn proof(self, role: &[u8; 6], nonces: Nonces) -> Hmac<Sha256> {
        let keyed = Hmac::new_from_slice(self.secret.as_bytes());
        let keyed: Hmac<Sha256> = keyed.expect("any length will do for a key");
        keyed.chain_update(role).chain_update(nonces.as_flattened())
    }

    fn compare_versions(self, mut socket: &TcpStream) -> io::Result<()> {
        wire::send(&mut socket, &self.version)?;
        match (wire::receive::<String>(&mut socket)?, self.version) {
            (other, own) if other == own => Ok(()),
            (other, own) => Err(io::Error::other(format!("it is version {other}, and not {own}"))),
        }
    }

    pub fn call(self, address: &str) -> io::Result<TcpStream> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
        }
        let mut socket = socket?;
        let nonces = greet(&socket)?;
        socket.write_all(&self.proof(b"caller", nonces).finalize().into_bytes())?;
        let proof = self.proof(b"callee", nonces).verify_slice(&read::<32>(&socket)?);
        proof.map_err(|_| io::Error::other("it has another secret"))?;
        self.compare_versions(&socket).map(|()| socket)
    }

    pub fn answer(self, mut socket: &TcpStream) -> io::Result<()> {
        let [own, other] = greet(socket)?;
        if self.proof(b"caller", [other, own]).verify_slice(&read::<32>(socket)?).is_err() {
            socket.write_all(&[0; 32])?;
            return Err(io::Error::other("it has another secret"));
        }
        socket.write_all(&self.proof(b"callee", [other, own]).finalize().into_bytes())?;
        self.compare_versions(socket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the caller and the callee make of each other.
    fn meet(caller: Credentials<'_>, callee: Credentials<'_>) -> [Result<(), String>; 2] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::scope(|scope| {
            let answered = scope.spawn(|| callee.answer(&listener.accept().unwrap().0));
            let called = caller.call(&address).map(drop);
            [called, answered.join().unwrap()].map(|it| it.map_err(|error| error.to_string()))
        })
    }

    #[test]
    fn both_ends_need_the_same_secret_and_version() {
        let own = Credentials { secret: "s", version: "1" };
        assert_eq!(meet(own, own), [Ok(()), Ok(())]);
        let refused = Err("it has another secret".to_owned());
        assert_eq!(
            meet(Credentials { secret: "t", version: "2" }, own),
            [refused.clone(), refused]
        );
        let refused = ["it is version 1, and not 2", "it is version 2, and not 1"];
        assert_eq!(
            meet(Credentials { version: "2", ..own }, own),
            refused.map(|it| Err(it.into()))
        );
    }
}
