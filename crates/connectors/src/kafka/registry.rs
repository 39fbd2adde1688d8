//! A client of Confluent's schema registry.
//!
//! A record that starts with `00 00 00 00 08` was written under the schema at `/schemas/ids/8`. If
//! that has `"references": [{"name": "Address", "subject": "address", "version": 1}]`, it needs
//! the one at `/subjects/address/versions/1`, and so on.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use freshet_catalog::Access;
use freshet_catalog::source::SchemaText;
use freshet_repr::{Error, Result, SqlState, bail, error};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use freshet_files::tls;

const TIMEOUT: Duration = Duration::from_secs(10);
/// More schemas than this are forgotten and asked for again.
const MAX_WRITERS: usize = 1024;
const MAX_REFERENCES: usize = 1000;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Registry {
    agent: Agent,
    url: String,
    authorization: Option<String>,
}

#[derive(Deserialize)]
struct Answer {
    id: Option<u32>,
    schema: Option<String>,
    /// Avro has none.
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(CONNECTION_FAILURE, "the schema registry has failed: {cause}")
}

fn missing(what: impl std::fmt::Display) -> Error {
    error!(UNDEFINED_OBJECT, "the schema registry has no {what}")
}

/// Whether the registry lacks something, which it may have later.
pub fn is_missing(cause: &Error) -> bool {
    cause.state == SqlState::UNDEFINED_OBJECT
}

fn versions_of(subject: &str) -> String {
    format!("subjects/{}/versions", utf8_percent_encode(subject, ESCAPED))
}

fn owned_certificates(pem: Option<&str>) -> Result<Vec<Certificate<'static>>> {
    Ok(tls::trusted(pem)?.iter().map(|it| Certificate::from_der(it).to_owned()).collect())
}

fn tls_config(access: &Access) -> Result<TlsConfig> {
    let roots = owned_certificates(access.get("ssl certificate authority"))?;
    let mut identity = None;
    if let Some((chain, key)) = access.get("ssl certificate").zip(access.get("ssl key")) {
        let key = PrivateKey::from_pem(key.as_bytes())
            .map_err(|_| error!(INVALID_PARAMETER_VALUE, "SSL KEY is no private key in PEM"))?;
        identity = Some(ClientCert::new_with_certs(&owned_certificates(Some(chain))?, key));
    }
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(tls::provider());
    Ok(config.root_certs(RootCerts::Specific(Arc::new(roots))).client_cert(identity).build())
}

impl Registry {
    pub fn new(access: &Access) -> Result<Registry> {
        let url = access.get("url").unwrap_or_default().trim_end_matches('/').to_owned();
        let mut config =
            Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(TIMEOUT));
        if url.starts_with("https") {
            config = config.tls_config(tls_config(access)?);
        }
        let login = access
            .get("username")
            .map(|user| format!("{user}:{}", access.get("password").unwrap_or_default()));
        let authorization =
            login.map(|login| format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login)));
        Ok(Registry { agent: config.build().into(), url, authorization })
    }

    /// `None` if it has no such thing.
    fn ask(&self, path: &str, body: Option<String>) -> Result<Option<Answer>> {
        let method = if body.is_some() { "POST" } else { "GET" };
        let mut request =
            ureq::http::Request::builder().method(method).uri(format!("{}/{path}", self.url));
        request = request.header("Content-Type", "application/vnd.schemaregistry.v1+json");
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let response = match body {
            Some(body) => self.agent.run(request.body(body).map_err(failed)?),
            None => self.agent.run(request.body(()).map_err(failed)?),
        };
        match response {
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            response => {
                let text =
                    response.and_then(|mut it| it.body_mut().read_to_string()).map_err(failed)?;
                serde_json::from_str(&text).map(Some).map_err(failed)
            }
        }
    }

    /// Adds what the answer refers to, each after its own references, and returns its text.
    fn follow(
        &self,
        answer: Answer,
        seen: &mut BTreeSet<Reference>,
        found: &mut Vec<(String, String)>,
    ) -> Result<String> {
        for reference in answer.references.unwrap_or_default() {
            if !seen.insert(reference.clone()) {
                continue;
            } else if seen.len() > MAX_REFERENCES {
                return Err(failed(format_args!("a schema has over {MAX_REFERENCES} references")));
            }
            let Reference { name, subject, version } = reference;
            // A subject may have been deleted while schemas still refer to it.
            let answer =
                self.ask(&format!("{}/{version}?deleted=true", versions_of(&subject)), None)?;
            let answer =
                answer.ok_or_else(|| missing(format!("version {version} of \"{subject}\"")))?;
            let text = self.follow(answer, seen, found)?;
            found.push((name, text));
        }
        answer.schema.ok_or_else(|| failed("its answer has no schema"))
    }

    fn with_references(&self, answer: Answer) -> Result<SchemaText> {
        let mut references = Vec::new();
        let text = self.follow(answer, &mut BTreeSet::new(), &mut references)?;
        Ok(SchemaText { text, references })
    }

    fn schema(&self, id: u32) -> Result<SchemaText> {
        let answer = self.ask(&format!("schemas/ids/{id}"), None)?;
        self.with_references(answer.ok_or_else(|| missing(format!("schema {id}")))?)
    }

    /// `kind` is the registry's word for a format.
    pub fn latest(&self, subject: &str, kind: &str) -> Result<SchemaText> {
        let answer = self.ask(&format!("{}/latest", versions_of(subject)), None)?;
        let answer = answer.ok_or_else(|| missing(format!("subject \"{subject}\"")))?;
        let own = answer.kind.as_deref().unwrap_or("AVRO");
        if own != kind {
            bail!(
                WRONG_OBJECT_TYPE,
                "the schema of \"{subject}\" is for {own}, and not for {kind}"
            );
        }
        self.with_references(answer)
    }

    /// Returns the schema's id.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let body = serde_json::json!({ "schema": schema }).to_string();
        let answer = self.ask(&versions_of(subject), Some(body))?;
        answer.and_then(|answer| answer.id).ok_or_else(|| failed("it gave a schema no id"))
    }
}

/// The schemas that records were written under.
pub struct Writers<S> {
    registry: Registry,
    parse: fn(&SchemaText) -> Result<S>,
    /// Only those that were found, since they never change.
    by_id: HashMap<u32, Result<S>>,
}

impl<S> Writers<S> {
    pub fn new(registry: Registry, parse: fn(&SchemaText) -> Result<S>) -> Writers<S> {
        Writers { registry, parse, by_id: HashMap::new() }
    }

    /// A record's schema, and its bytes after the id. The outer error is the registry's.
    pub fn of<'a>(&mut self, record: &'a [u8]) -> Result<Result<(&S, &'a [u8])>> {
        let [0, a, b, c, d, body @ ..] = record else {
            return Ok(Err(error!(DATA_EXCEPTION, "it does not start with a schema's id")));
        };
        let id = u32::from_be_bytes([*a, *b, *c, *d]);
        if !self.by_id.contains_key(&id) {
            let text = match self.registry.schema(id) {
                Err(cause) if is_missing(&cause) => return Ok(Err(cause)),
                text => text?,
            };
            if self.by_id.len() >= MAX_WRITERS {
                self.by_id.clear();
            }
            self.by_id.insert(id, (self.parse)(&text));
        }
        Ok(self.by_id[&id].as_ref().map(|schema| (schema, body)).map_err(Clone::clone))
    }
}
