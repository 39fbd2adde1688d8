//! The bytes of one version of an object, however often the connection drops.

use bytes::Bytes;
use freshet_repr::{Result, bail, error};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use object_store::client::HttpError;
use reqwest::header::{IF_MATCH, RANGE};
use reqwest::{Method, StatusCode};

use super::{Bucket, Retries, accepted};
use crate::store::StagedFile;

pub struct Download<'a> {
    bucket: &'a Bucket,
    url: String,
    file: &'a StagedFile,
    received: u64,
    body: Option<BoxStream<'static, Result<Bytes, HttpError>>>,
}

impl<'a> Download<'a> {
    pub fn new(bucket: &'a Bucket, key: &str, file: &'a StagedFile) -> Result<Download<'a>> {
        Ok(Download { bucket, url: bucket.url_of(key)?, file, received: 0, body: None })
    }

    async fn request_rest(&self) -> Result<BoxStream<'static, Result<Bytes, HttpError>>> {
        let mut headers = vec![(IF_MATCH, format!("\"{}\"", self.file.version))];
        headers.extend((self.received > 0).then(|| (RANGE, format!("bytes={}-", self.received))));
        let response = accepted(self.bucket.send(Method::GET, &self.url, &headers).await?).await?;
        if self.received > 0 && response.status() != StatusCode::PARTIAL_CONTENT {
            bail!(CONNECTION_FAILURE, "the download broke off, and the store cannot resume it");
        }
        Ok(response.into_body().bytes_stream())
    }

    /// `None` at the end. Only failures with no byte between them count against the retries.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut retries = Retries::default();
        while self.received < self.file.size {
            let mut body = match self.body.take() {
                Some(body) => body,
                None => self.request_rest().await?,
            };
            let cause = match body.next().await {
                Some(Ok(bytes)) => {
                    (self.received, self.body) = (self.received + bytes.len() as u64, Some(body));
                    return Ok(Some(bytes));
                }
                Some(Err(cause)) => cause.to_string(),
                None => "it ends early".to_owned(),
            };
            if !retries.pause().await {
                return Err(error!(CONNECTION_FAILURE, "the download broke off: {cause}"));
            }
        }
        Ok(None)
    }
}
