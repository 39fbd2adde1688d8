//! A plain HTTP client of `/v1/shape`, which keeps a copy of the rows.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::{Map, Value};
use ureq::Agent;
use ureq::http::HeaderMap;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).and_then(|value| value.to_str().ok());
        value.unwrap_or_else(|| panic!("no {name} with {}: {:.300}", self.status, self.body))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect("the body is JSON")
    }
}

pub struct Http {
    pub address: SocketAddr,
    agent: Agent,
}

impl Http {
    pub fn new(address: SocketAddr) -> Http {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        Http { address, agent: config.build().into() }
    }

    pub fn try_get(
        &self,
        path: &str,
        query: &[(&str, &str)],
        headers: &[(&str, &str)],
    ) -> Result<Reply, ureq::Error> {
        let request = self.agent.get(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let (head, mut body) = request.query_pairs(query.iter().copied()).call()?.into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_string()?;
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    /// Returns the status.
    pub fn post(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<u16, ureq::Error> {
        let request = self.agent.post(format!("http://{}{path}", self.address));
        let mut response = headers
            .iter()
            .fold(request, |it, (name, value)| it.header(*name, *value))
            .send(body)?;
        response.body_mut().read_to_vec().map(|_| response.status().as_u16())
    }

    #[track_caller]
    pub fn get(&self, path: &str, query: &[(&str, &str)]) -> Reply {
        self.try_get(path, query, &[]).expect("the server answers")
    }
}

pub struct Shape {
    pub http: Http,
    query: Vec<(String, String)>,
    pub handle: String,
    pub offset: String,
    pub is_up_to_date: bool,
    pub refetches: usize,
    rows: BTreeMap<String, Map<String, Value>>,
}

impl Shape {
    pub fn new(address: SocketAddr, query: &[(&str, &str)]) -> Shape {
        Shape {
            http: Http::new(address),
            query: query.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect(),
            handle: String::new(),
            offset: "-1".into(),
            is_up_to_date: false,
            refetches: 0,
            rows: BTreeMap::new(),
        }
    }

    /// Makes one request and applies its messages, each of which must fit the rows so far.
    pub fn try_step(&mut self, is_live: bool) -> Result<Reply, ureq::Error> {
        let mut query = Vec::from_iter(self.query.iter().map(|it| (&*it.0, &*it.1)));
        query.extend([("offset", &*self.offset), ("handle", &*self.handle)]);
        query.extend(is_live.then_some(("live", "true")));
        let reply = self.http.try_get("/v1/shape", &query, &[])?;
        self.is_up_to_date = reply.headers.contains_key("electric-up-to-date");
        match reply.status {
            200 => self.offset = reply.header("electric-offset").into(),
            409 => {
                assert_ne!(reply.header("electric-handle"), self.handle);
                (self.offset, self.refetches) = ("-1".into(), self.refetches + 1);
                self.rows.clear();
            }
            _ => return Ok(reply),
        }
        self.handle = reply.header("electric-handle").into();
        for message in reply.json().as_array().expect("a list") {
            let Some(key) = message["key"].as_str() else { continue };
            let value = message["value"].as_object().expect("a value").clone();
            match message["headers"]["operation"].as_str() {
                Some("insert") => assert!(self.rows.insert(key.into(), value).is_none(), "{key}"),
                Some("update") => self.rows.get_mut(key).expect("a known key").extend(value),
                _ => assert!(self.rows.remove(key).is_some(), "{message}"),
            }
        }
        Ok(reply)
    }

    #[track_caller]
    pub fn step(&mut self, is_live: bool) -> Reply {
        let reply = self.try_step(is_live).expect("the server answers");
        assert!(matches!(reply.status, 200 | 409), "{}: {}", reply.status, reply.body);
        reply
    }

    /// Reads until it is told that it is up to date.
    #[track_caller]
    pub fn sync(&mut self) -> &mut Shape {
        while !self.step(false).headers.contains_key("electric-up-to-date") {}
        self
    }

    /// Sorted, as [`Sql`](crate::Sql) spells them. `columns` has commas between the names.
    pub fn rows(&self, columns: &str) -> Vec<String> {
        let line = |row: &Map<String, Value>| {
            let values = columns.split(',').map(|it| row[it.trim()].as_str().unwrap_or("NULL"));
            Vec::from_iter(values).join("|")
        };
        let mut rows = Vec::from_iter(self.rows.values().map(line));
        rows.sort_unstable();
        rows
    }
}
