//! Making a client prove who it is.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use freshet_repr::{Error, ObjectId, Result, bail, codec, error};
use freshet_session::{
    Client, Coordinator, Credentials, Login, Peer, Verifier, credentials, may_log_in,
};
use pgwire::messages::startup::Authentication;

use crate::connection::{Connection, Wait};
use crate::scram::{self, BOUND_MECHANISM, Exchange, MECHANISM};
use crate::tls::Tls;

const MAX_MESSAGE: usize = 4096;

/// The rules for logging in.
pub struct Gate {
    /// With it, a client on another machine must use it.
    pub tls: Option<Tls>,
    /// Whether a client on another machine may do without a password, where one on this may.
    pub trusts_network: bool,
    pub login_time: Duration,
}

pub fn is_local(peer: SocketAddr) -> bool {
    peer.ip().to_canonical().is_loopback()
}

impl Gate {
    /// What the client must prove that it knows. `None` if it is trusted.
    fn challenge(
        &self,
        peer: &Peer,
        user: &str,
        credentials: Credentials,
    ) -> Result<Option<Verifier>> {
        let is_local = is_local(peer.address);
        if self.tls.is_some() && peer.tls.is_none() && !is_local {
            return Err(error!(INVALID_AUTHORIZATION_SPECIFICATION, "the server requires TLS")
                .with_hint("Connect with sslmode=require or stricter."));
        }
        Ok(self.verifier(is_local, user, credentials))
    }

    fn verifier(&self, is_local: bool, user: &str, credentials: Credentials) -> Option<Verifier> {
        match credentials {
            Credentials::None if is_local || self.trusts_network => None,
            Credentials::Password(verifier) => Some(verifier),
            Credentials::None | Credentials::Unusable => Some(scram::decoy(user)),
        }
    }

    /// Whether a client on another machine could log in with these. Takes a few milliseconds.
    pub(crate) fn admits(&self, coordinator: &Coordinator, user: &str, password: &[u8]) -> bool {
        let (credentials, role) = credentials(coordinator, user);
        self.verifier(false, user, credentials).is_none_or(|it| scram::is_password(it, password))
            && role.is_some_and(|role| may_log_in(coordinator, role))
    }

    /// The role of a client that sends its password as it is, if there is such a role.
    pub(crate) fn check_password(
        &self,
        coordinator: &Coordinator,
        (user, password): (&str, &[u8]),
        client: SocketAddr,
        is_local: bool,
    ) -> Result<Option<ObjectId>> {
        let (credentials, role) = credentials(coordinator, user);
        match self.verifier(is_local, user, credentials) {
            // No password is empty. Asking without one is how a client learns that it needs one.
            Some(_) if password.is_empty() => {
                bail!(INVALID_PASSWORD, "a password is required for user \"{user}\"")
            }
            Some(verifier) => match scram::is_password(verifier, password) {
                true => Ok(role),
                false => Err(refusal(user, client)),
            },
            None => Ok(role),
        }
    }

    /// Gives `login` its role.
    pub(crate) fn authenticate(
        &self,
        connection: &mut Connection,
        coordinator: &Coordinator,
        login: &mut Login,
        deadline: Instant,
    ) -> Result<()> {
        let (credentials, role) = credentials(coordinator, &login.user);
        let verifier = self.challenge(&login.peer, &login.user, credentials)?;
        if let Some(verifier) = verifier {
            let binding = connection.binding.clone();
            let binding = binding.as_deref();
            let offered = binding.map(|_| BOUND_MECHANISM).into_iter().chain([MECHANISM]);
            let offer = Authentication::SASL(offered.map(str::to_owned).collect());
            let first = ask(connection, &offer, deadline)?;
            let end = first.iter().position(|byte| *byte == 0).unwrap_or(first.len());
            let [mechanism, message] = [&first[..end], first.get(end + 5..).unwrap_or_default()];
            let (exchange, answer) =
                Exchange::start(verifier, codec::utf8(mechanism)?, codec::utf8(message)?, binding)?;
            let last = ask(connection, &Authentication::SASLContinue(answer.into()), deadline)?;
            let Some(proof) = exchange.finish(codec::utf8(&last)?)? else {
                return Err(refusal(&login.user, login.peer.address));
            };
            connection.output.message(&Authentication::SASLFinal(proof.into()));
        }
        login.role = role;
        connection.output.message(&Authentication::Ok);
        Ok(())
    }
}

fn refusal(user: &str, client: SocketAddr) -> Error {
    tracing::warn!(?user, %client, "a password was refused");
    error!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"")
}

/// Returns the body of the client's answer.
fn ask(
    connection: &mut Connection,
    question: &Authentication,
    deadline: Instant,
) -> Result<BytesMut> {
    connection.output.message(question);
    connection.flush()?;
    let mut take = |count| match connection.fill(count, Some(deadline))? {
        Wait::Filled => Ok(connection.input.split_to(count)),
        Wait::TimedOut => bail!(QUERY_CANCELED, "canceling authentication due to timeout"),
        Wait::Closed => bail!(CONNECTION_FAILURE, "the client has left"),
    };
    let mut header = take(5)?;
    match (header.get_u8(), header.get_u32() as usize) {
        (b'p', length @ 4..=MAX_MESSAGE) => take(length - 4),
        (kind, _) => bail!(PROTOCOL_VIOLATION, "expected SASL response, got message type {kind}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_trusted_unless_the_network_is() {
        for (address, is_local) in [
            ("127.0.0.1:1", true),
            ("[::1]:1", true),
            ("[::ffff:127.0.0.1]:1", true),
            ("192.0.2.1:1", false),
            ("[::ffff:192.0.2.1]:1", false),
            ("[2001:db8::1]:1", false),
        ] {
            let peer = Peer { address: address.parse().unwrap(), tls: None };
            for trusts_network in [false, true] {
                let gate = Gate { tls: None, trusts_network, login_time: Duration::ZERO };
                let is_trusted =
                    |credentials| gate.challenge(&peer, "u", credentials).unwrap().is_none();
                assert_eq!(is_trusted(Credentials::None), is_local || trusts_network, "{address}");
                assert!(!is_trusted(Credentials::Unusable));
            }
        }
    }
}
