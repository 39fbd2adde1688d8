//! A client of S3 that takes all that it knows from a connection, and nothing from the environment.
//!
//! `object_store` signs all requests and makes the uploads. It makes no others, since its paths
//! cannot spell keys such as `a//b` or `a/`, and one of those would fail a whole listing.

mod download;
mod listing;

use std::fmt::Display;
use std::time::Duration;

use freshet_catalog::Access;
use freshet_repr::{Error, Result, SqlState, error};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, HttpRequestBody, HttpResponse};
use object_store::{ClientOptions, RetryConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_LENGTH, ETAG, HeaderName, IF_MATCH, LAST_MODIFIED};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;

pub use self::download::Download;
use self::listing::Page;
use super::store::{StagedFile, changed, modified_at};
use crate::tls;

const MAX_RETRIES: u32 = 4;
/// What a signature wants to be escaped in a query, and in a path.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub struct Bucket {
    name: String,
    /// `None` for Amazon's own.
    endpoint: Option<String>,
    region: String,
    credential: AwsCredential,
    client: HttpClient,
}

#[derive(Debug)]
struct Connector(HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

#[derive(Default)]
struct Retries(u32);

impl Retries {
    /// Waits longer each time. Returns whether to try again.
    async fn pause(&mut self) -> bool {
        self.0 += 1;
        if self.0 <= MAX_RETRIES {
            tokio::time::sleep(Duration::from_millis(50 << self.0)).await;
        }
        self.0 <= MAX_RETRIES
    }
}

fn invalid(cause: impl Display) -> Error {
    error!(INVALID_PARAMETER_VALUE, "cannot set up S3: {cause}")
}

fn unreachable(cause: &(dyn std::error::Error + 'static)) -> Error {
    let root = std::iter::successors(Some(cause), |it| it.source()).last().unwrap_or(cause);
    error!(CONNECTION_FAILURE, "S3 cannot be reached: {root}")
}

/// Of a refusal only the code is shown: the rest may quote the request, with its token.
async fn accepted(response: HttpResponse) -> Result<HttpResponse> {
    #[derive(Deserialize)]
    struct Refusal {
        #[serde(rename = "Code")]
        code: String,
    }
    let status = response.status();
    let state = match status {
        _ if status.is_success() => return Ok(response),
        StatusCode::PRECONDITION_FAILED => return Err(changed()),
        StatusCode::NOT_FOUND => SqlState::UNDEFINED_FILE,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => SqlState::INSUFFICIENT_PRIVILEGE,
        _ => SqlState::CONNECTION_FAILURE,
    };
    let body = response.into_body().bytes().await.unwrap_or_default();
    let code = quick_xml::de::from_reader(&body[..])
        .map(|Refusal { code }| format!(" ({:.100})", code.escape_debug().to_string()));
    let error = Error::new(state, format!("S3 answered {status}{}", code.unwrap_or_default()));
    Err(if status.is_redirection() { error.with_hint("Check REGION and ENDPOINT.") } else { error })
}

fn client(access: &Access) -> Result<HttpClient> {
    let mut roots = rustls::RootCertStore::empty();
    if access.get("endpoint").is_none_or(|url| url.starts_with("https")) {
        roots.add_parsable_certificates(tls::trusted(access.get("ssl certificate authority"))?);
    }
    let config = rustls::ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions();
    let config = config.map_err(invalid)?.with_root_certificates(roots).with_no_client_auth();
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(config)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .http1_only()
        .connect_timeout(Duration::from_secs(5))
        .read_timeout(Duration::from_secs(60));
    builder.build().map(HttpClient::new).map_err(invalid)
}

impl Bucket {
    pub fn open(name: String, access: &Access) -> Result<Bucket> {
        let text = |option| access.get(option).unwrap_or_default();
        // The signer would panic on them in a header.
        if ["access key id", "session token"]
            .iter()
            .any(|option| !text(option).bytes().all(|it| it.is_ascii_graphic()))
        {
            return Err(invalid("its key id or token has a space or another odd character"));
        }
        let region = access.get("region").unwrap_or("us-east-1").to_owned();
        if !region.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it)) {
            return Err(invalid("its region has a space or another odd character"));
        }
        let endpoint = access.get("endpoint").map(Url::parse).transpose().map_err(invalid)?;
        if endpoint.as_ref().is_some_and(|url| !matches!(url.scheme(), "http" | "https")) {
            return Err(invalid("its endpoint must start with https:// or http://"));
        }
        let endpoint = endpoint
            .map(|url| url.origin().ascii_serialization() + url.path().trim_end_matches('/'));
        let credential = AwsCredential {
            key_id: text("access key id").to_owned(),
            secret_key: text("secret access key").to_owned(),
            token: access.get("session token").map(str::to_owned),
        };
        Ok(Bucket { name, endpoint, region, credential, client: client(access)? })
    }

    /// Amazon has one set of bucket names for all its regions.
    pub fn service(&self) -> &str {
        self.endpoint.as_deref().unwrap_or("https://s3.amazonaws.com")
    }

    fn base_url(&self) -> String {
        self.endpoint.clone().unwrap_or_else(|| format!("https://s3.{}.amazonaws.com", self.region))
    }

    fn url_of(&self, key: &str) -> Result<String> {
        // A URL would resolve them, and so name another object.
        if key.split('/').any(|part| part == "." || part == "..") {
            return Err(Error::unsupported("a key with the part \".\" or \"..\""));
        }
        Ok(format!("{}/{}/{}", self.base_url(), self.name, utf8_percent_encode(key, IN_PATH)))
    }

    /// Tries again after failures that tend to pass.
    async fn send(
        &self,
        method: Method,
        url: &str,
        headers: &[(HeaderName, String)],
    ) -> Result<HttpResponse> {
        let (url, mut retries) = (Url::parse(url).map_err(invalid)?, Retries::default());
        loop {
            let mut request = HttpRequest::new(HttpRequestBody::empty());
            *request.method_mut() = method.clone();
            *request.uri_mut() = url.as_str().parse().map_err(invalid)?;
            for (name, value) in headers {
                request.headers_mut().insert(name, value.parse().map_err(invalid)?);
            }
            let signer = AwsAuthorizer::new(&self.credential, "s3", &self.region);
            signer.try_authorize(&mut request, None).map_err(invalid)?;
            let outcome = self.client.execute(request).await;
            let may_pass = outcome.as_ref().map_or(true, |response| {
                matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504)
            });
            if !may_pass || !retries.pause().await {
                return outcome.map_err(|cause| unreachable(&cause));
            }
        }
    }

    pub async fn list(&self, prefix: &str, continuation: Option<&str>) -> Result<Page> {
        let parameter = |name, value| format!("&{name}={}", utf8_percent_encode(value, IN_QUERY));
        let url = format!(
            "{}/{}?list-type=2&encoding-type=url{}{}",
            self.base_url(),
            self.name,
            parameter("prefix", prefix),
            continuation.map(|token| parameter("continuation-token", token)).unwrap_or_default()
        );
        let response = accepted(self.send(Method::GET, &url, &[]).await?).await?;
        Page::parse(&response.into_body().bytes().await.map_err(|cause| unreachable(&cause))?)
    }

    pub async fn find(&self, key: &str, path: &str) -> Result<Option<StagedFile>> {
        let response = self.send(Method::HEAD, &self.url_of(key)?, &[]).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let response = accepted(response).await?;
        let header = |name| response.headers().get(name).and_then(|it| it.to_str().ok());
        let size = header(CONTENT_LENGTH).and_then(|it| it.parse().ok());
        let size =
            size.ok_or_else(|| error!(CONNECTION_FAILURE, "S3 did not tell a file's size"))?;
        let time = header(LAST_MODIFIED).and_then(|it| jiff::fmt::rfc2822::parse(it).ok());
        let at = modified_at(time.map(|it| it.timestamp()).unwrap_or_default());
        Ok(Some(StagedFile::tagged(path.to_owned(), size, header(ETAG), at)))
    }

    /// Leaves an object that has been replaced.
    pub async fn delete(&self, key: &str, file: &StagedFile) -> Result<()> {
        // Many stores ignore the condition of a deletion, and some refuse it.
        match self.find(key, &file.path).await? {
            None => return Ok(()),
            Some(now) if now.version != file.version => return Err(changed()),
            Some(_) => {}
        }
        let (url, condition) = (self.url_of(key)?, (IF_MATCH, format!("\"{}\"", file.version)));
        let mut response = self.send(Method::DELETE, &url, &[condition]).await?;
        if response.status() == StatusCode::NOT_IMPLEMENTED {
            response = self.send(Method::DELETE, &url, &[]).await?;
        }
        accepted(response).await.map(drop)
    }

    pub fn uploader(&self) -> Result<AmazonS3> {
        let mut builder = AmazonS3Builder::new()
            .with_endpoint(self.base_url())
            .with_bucket_name(&self.name)
            .with_region(&self.region)
            .with_access_key_id(&self.credential.key_id)
            .with_secret_access_key(&self.credential.secret_key)
            .with_allow_http(true)
            .with_retry(RetryConfig { max_retries: MAX_RETRIES as usize, ..RetryConfig::default() })
            .with_http_connector(Connector(self.client.clone()));
        if let Some(token) = &self.credential.token {
            builder = builder.with_token(token);
        }
        builder.build().map_err(invalid)
    }
}
