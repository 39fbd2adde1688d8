//! A page of `ListObjectsV2`.

use freshet_repr::{Result, error};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::store::{StagedFile, modified_at};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page {
    #[serde(default)]
    contents: Vec<Entry>,
    encoding_type: Option<String>,
    /// Required, so that a page of some other service is not taken for an empty folder.
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: String,
    size: u64,
    last_modified: String,
    #[serde(rename = "ETag")]
    etag: Option<String>,
}

impl Page {
    pub fn parse(body: &[u8]) -> Result<Page> {
        quick_xml::de::from_reader(body)
            .map_err(|_| error!(CONNECTION_FAILURE, "the endpoint's answer is no listing of S3"))
    }

    /// What asks for the next page, if there is one.
    pub fn continuation(&self) -> Result<Option<String>> {
        let token = self.next_continuation_token.clone().filter(|it| !it.is_empty());
        let cut_off = || error!(CONNECTION_FAILURE, "the endpoint's listing breaks off");
        self.is_truncated.then(|| token.ok_or_else(cut_off)).transpose()
    }

    /// Those within `folder`, without the empty objects that only stand for folders.
    pub fn files(self, folder: &str) -> impl Iterator<Item = StagedFile> {
        let is_encoded = self.encoding_type.is_some_and(|it| it == "url");
        self.contents.into_iter().filter_map(move |Entry { mut key, size, last_modified, etag }| {
            if is_encoded {
                key = percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
            }
            if size == 0 && (key.ends_with('/') || key.ends_with("_$folder$")) {
                return None;
            }
            let path = key.strip_prefix(folder)?.replace('\0', "\u{fffd}");
            let at = modified_at(last_modified.parse().unwrap_or_default());
            Some(StagedFile::tagged(path, size, etag.as_deref(), at))
        })
    }
}
