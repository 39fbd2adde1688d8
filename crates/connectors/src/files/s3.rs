//! A client of S3 that takes all that it knows from a connection, and nothing from the environment.

use std::time::Duration;

use freshet_catalog::Access;
use freshet_repr::{Result, error};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector};
use object_store::{ClientOptions, RetryConfig};

use crate::tls;

#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

pub fn open(bucket: &str, access: &Access) -> Result<AmazonS3> {
    let invalid = |cause: &dyn std::fmt::Display| {
        error!(INVALID_PARAMETER_VALUE, "cannot set up S3: {cause}")
    };
    let (endpoint, mut roots) = (access.get("endpoint"), rustls::RootCertStore::empty());
    if endpoint.is_none_or(|url| url.starts_with("https")) {
        roots.add_parsable_certificates(tls::trusted(access.get("ssl certificate authority"))?);
    }
    let config = rustls::ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions();
    let config =
        config.map_err(|it| invalid(&it))?.with_root_certificates(roots).with_no_client_auth();
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(config)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    let client = client
        .http1_only()
        .connect_timeout(Duration::from_secs(5))
        .read_timeout(Duration::from_secs(60));

    let text = |option| access.get(option).unwrap_or_default();
    // The client would panic on them in a header.
    if ["access key id", "session token"]
        .iter()
        .any(|option| !text(option).bytes().all(|it| it.is_ascii_graphic()))
    {
        return Err(invalid(&"its key id or token has a space or another odd character"));
    }
    endpoint.map(reqwest::Url::parse).transpose().map_err(|it| invalid(&it))?;
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(access.get("region").unwrap_or("us-east-1"))
        .with_access_key_id(text("access key id"))
        .with_secret_access_key(text("secret access key"))
        .with_allow_http(true)
        .with_retry(RetryConfig { max_retries: 4, ..RetryConfig::default() })
        .with_http_connector(Connector(client.build().map_err(|it| invalid(&it))?));
    if let Some(url) = endpoint {
        builder = builder.with_endpoint(url);
    }
    if let Some(token) = access.get("session token") {
        builder = builder.with_token(token);
    }
    builder.build().map_err(|it| invalid(&it))
}
