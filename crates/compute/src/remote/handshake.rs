//! Both ends of a connection prove that they know the secret, without sending it, and then that
//! they are the same build. The caller goes first, so a stranger learns nothing to guess against.
//! A proof holds for one TLS connection only, so somebody in between cannot pass it on.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::channel::Channel;
use super::wire;

pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("FRESHET_BUILD"), ")");
/// For each step before the cluster runs.
pub const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub secret: &'a str,
    pub version: &'a str,
}

fn read_proof(channel: &mut Channel) -> io::Result<[u8; 32]> {
    let mut proof = [0; 32];
    channel.read_exact(&mut proof).map(|()| proof)
}

fn prepared(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE)).map(|()| socket)
}

impl Credentials<'_> {
    fn proof(self, role: &[u8; 6], binding: [u8; 32]) -> Hmac<Sha256> {
        let keyed = Hmac::new_from_slice(self.secret.as_bytes());
        let keyed: Hmac<Sha256> = keyed.expect("any length will do for a key");
        keyed.chain_update(role).chain_update(binding)
    }

    fn compare_versions(self, mut channel: Channel) -> io::Result<Channel> {
        wire::send(&mut channel, &self.version)?;
        match (wire::receive::<String>(&mut channel)?, self.version) {
            (other, own) if other == own => Ok(channel),
            (other, own) => Err(io::Error::other(format!("it is version {other}, and not {own}"))),
        }
    }

    pub fn call(self, address: &str) -> io::Result<Channel> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
        }
        let mut channel = Channel::connect(prepared(socket?)?)?;
        let binding = channel.binding()?;
        channel.write_all(&self.proof(b"caller", binding).finalize().into_bytes())?;
        let proof = self.proof(b"callee", binding).verify_slice(&read_proof(&mut channel)?);
        proof.map_err(|_| io::Error::other("it has another secret"))?;
        self.compare_versions(channel)
    }

    pub fn answer(self, socket: TcpStream) -> io::Result<Channel> {
        let mut channel = Channel::accept(prepared(socket)?)?;
        let binding = channel.binding()?;
        if self.proof(b"caller", binding).verify_slice(&read_proof(&mut channel)?).is_err() {
            channel.write_all(&[0; 32])?;
            return Err(io::Error::other("it has another secret"));
        }
        channel.write_all(&self.proof(b"callee", binding).finalize().into_bytes())?;
        self.compare_versions(channel)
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
            let answered = scope.spawn(|| callee.answer(listener.accept().unwrap().0).map(drop));
            let called = caller.call(&address).map(drop);
            [called, answered.join().unwrap()].map(|it| it.map_err(|error| error.to_string()))
        })
    }

    #[test]
    fn a_proof_does_not_hold_on_another_connection() {
        let own = Credentials { secret: "s", version: "1" };
        let [relay, callee] = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        std::thread::scope(|scope| {
            let called = scope.spawn(|| own.call(&relay.local_addr().unwrap().to_string()).err());
            let answered = scope.spawn(|| own.answer(callee.accept().unwrap().0).err());
            let near = &mut Channel::accept(relay.accept().unwrap().0).unwrap();
            let far = TcpStream::connect(callee.local_addr().unwrap()).unwrap();
            let far = &mut Channel::connect(far).unwrap();
            far.write_all(&read_proof(near).unwrap()).unwrap();
            near.write_all(&read_proof(far).unwrap()).unwrap();
            for end in [called, answered] {
                assert_eq!(end.join().unwrap().unwrap().to_string(), "it has another secret");
            }
        });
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
