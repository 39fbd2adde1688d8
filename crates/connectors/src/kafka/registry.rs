//! A client of Confluent's schema registry.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use freshet_catalog::Access;
use freshet_repr::{Error, Result, error};
use serde::Deserialize;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::tls;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Registry {
    agent: Agent,
    url: String,
    authorization: Option<String>,
}

#[derive(Deserialize)]
struct Answer {
    id: Option<u32>,
    schema: Option<String>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    error!(CONNECTION_FAILURE, "the schema registry has failed: {cause}")
}

impl Registry {
    pub fn new(access: &Access) -> Result<Registry> {
        let url = access.get("url").unwrap_or_default().trim_end_matches('/').to_owned();
        let roots = if url.starts_with("https") {
            tls::trusted(access.get("ssl certificate authority"))?
        } else {
            Vec::new()
        };
        let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(tls::provider());
        let config = Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::Specific(Arc::new(roots))).build());
        let config = config.proxy(None).max_redirects(0).timeout_global(Some(TIMEOUT));
        let login = access
            .get("username")
            .map(|user| format!("{user}:{}", access.get("password").unwrap_or_default()));
        let authorization =
            login.map(|login| format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login)));
        Ok(Registry { agent: config.build().into(), url, authorization })
    }

    /// `None` if it has no such thing. A subject is a topic's name, which needs no escaping.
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

    pub fn schema(&self, id: u32) -> Result<Option<String>> {
        Ok(self.ask(&format!("schemas/ids/{id}"), None)?.and_then(|answer| answer.schema))
    }

    pub fn latest(&self, subject: &str) -> Result<Option<String>> {
        Ok(self
            .ask(&format!("subjects/{subject}/versions/latest"), None)?
            .and_then(|answer| answer.schema))
    }

    /// Returns the schema's id.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let body = serde_json::json!({ "schema": schema }).to_string();
        let answer = self.ask(&format!("subjects/{subject}/versions"), Some(body))?;
        answer.and_then(|answer| answer.id).ok_or_else(|| failed("it gave a schema no id"))
    }
}
