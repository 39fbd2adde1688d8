//! A small schema registry, after Confluent's description of its API.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Registry {
    pub address: SocketAddr,
    /// Each subject with what is answered for one of its versions. A schema's id is its place.
    schemas: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Registry {
    pub fn start() -> Registry {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry =
            Registry { address: listener.local_addr().unwrap(), schemas: Arc::default() };
        let server = registry.clone();
        std::thread::spawn(move || {
            listener.incoming().for_each(|it| _ = server.answer(it.unwrap()))
        });
        registry
    }

    pub fn register(&self, subject: &str, avro: &Value) -> u32 {
        self.register_text(subject, "AVRO", &avro.to_string(), &[])
    }

    /// Each reference is a name, and the subject whose first version it stands for.
    pub fn register_text(
        &self,
        subject: &str,
        kind: &str,
        text: &str,
        references: &[(&str, &str)],
    ) -> u32 {
        let reference = |(name, subject): &(&str, &str)| json!({ "name": name, "subject": subject, "version": 1 });
        let mut answer = json!({ "schema": text });
        if !references.is_empty() {
            answer["references"] = references.iter().map(reference).collect();
        }
        if kind != "AVRO" {
            answer["schemaType"] = kind.into();
        }
        let mut schemas = self.schemas.lock().unwrap();
        schemas.push((subject.to_owned(), answer));
        schemas.len() as u32 - 1
    }

    pub fn schema(&self, id: u32) -> String {
        self.schemas.lock().unwrap()[id as usize].1["schema"].as_str().unwrap().to_owned()
    }

    fn find(&self, request: &str, body: &[u8]) -> Option<Value> {
        match Vec::from_iter(request.split([' ', '/', '?']))[..] {
            ["GET", "", "schemas", "ids", id, ..] => {
                Some(self.schemas.lock().unwrap().get(id.parse::<usize>().ok()?)?.1.clone())
            }
            ["GET", "", "subjects", subject, "versions", version, ..] => {
                let (schemas, subject) =
                    (self.schemas.lock().unwrap(), subject.replace("%2F", "/"));
                let mut versions =
                    schemas.iter().filter(|it| it.0 == subject).map(|it| it.1.clone());
                match version {
                    "latest" => versions.next_back(),
                    number => versions.nth(number.parse::<usize>().ok()? - 1),
                }
            }
            ["POST", "", "subjects", subject, "versions", ..] => {
                let body: Value = serde_json::from_slice(body).ok()?;
                Some(
                    json!({ "id": self.register_text(subject, "AVRO", body["schema"].as_str()?, &[]) }),
                )
            }
            _ => None,
        }
    }

    fn answer(&self, mut socket: TcpStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(&socket);
        let head = Vec::from_iter(
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let length = head
            .iter()
            .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let found = head.first().and_then(|request| self.find(request, &body));
        let (status, body) =
            found.map_or(("404 Not Found", String::new()), |it| ("200 OK", it.to_string()));
        let length = body.len();
        write!(
            socket,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        )
    }
}
