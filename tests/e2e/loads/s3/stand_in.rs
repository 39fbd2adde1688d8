//! A bucket `files` with what MinIO cannot be made to have: any key, downloads that break off, and
//! no `DeleteObjects`. It checks no signature.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// No answer to a download has more.
const BYTES_PER_CONNECTION: usize = 1000;

type Objects = Mutex<BTreeMap<String, String>>;

pub struct StandIn {
    pub address: SocketAddr,
    objects: Arc<Objects>,
}

fn etag(content: &str) -> String {
    format!("\"{:x}\"", BuildHasherDefault::<DefaultHasher>::new().hash_one(content))
}

fn listing(objects: &BTreeMap<String, String>) -> String {
    let entries = String::from_iter(objects.iter().map(|(key, content)| {
        format!(
            "<Contents><Key>{key}</Key><Size>{}</Size><ETag>{}</ETag><LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>",
            content.len(),
            etag(content)
        )
    }));
    format!("<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>")
}

fn answer(mut socket: &TcpStream, objects: &Objects) -> std::io::Result<()> {
    let lines = BufReader::new(socket).lines().map_while(Result::ok);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let Some(first) = request.first() else { return Ok(()) };
    let [method, target, _] = Vec::from_iter(first.split(' '))[..] else { panic!("{first}") };
    let header = |name: &str| request.iter().find_map(|line| line.strip_prefix(name));
    let (mut objects, key) = (objects.lock().unwrap(), target.strip_prefix("/files/"));
    let mut reply = |status: &str, headers: &str, length: usize, body: &str| {
        write!(
            socket,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
        )
    };
    match (method, key.map(|key| (key, objects.get(key).cloned()))) {
        ("GET", None) => reply("200 OK", "", listing(&objects).len(), &listing(&objects)),
        (_, None) => reply("501 Not Implemented", "", 0, ""),
        (_, Some((_, None))) => reply("404 Not Found", "", 0, ""),
        (_, Some((_, Some(content))))
            if header("if-match: ").is_some_and(|it| it != etag(&content)) =>
        {
            reply("412 Precondition Failed", "", 0, "")
        }
        ("DELETE", Some((key, _))) => {
            objects.remove(key);
            reply("204 No Content", "", 0, "")
        }
        (_, Some((_, Some(content)))) => {
            let start = header("range: bytes=").map(|it| it.trim_end_matches('-').parse().unwrap());
            let rest = &content[start.unwrap_or(0)..];
            let sent = if method == "HEAD" { 0 } else { rest.len().min(BYTES_PER_CONNECTION) };
            let status = if start.is_some() { "206 Partial Content" } else { "200 OK" };
            reply(status, &format!("ETag: {}\r\n", etag(&content)), rest.len(), &rest[..sent])
        }
    }
}

impl StandIn {
    pub fn start() -> StandIn {
        let (listener, objects) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let stand_in =
            StandIn { address: listener.local_addr().unwrap(), objects: Arc::clone(&objects) };
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| _ = answer(&it, &objects))
        });
        stand_in
    }

    pub fn put(&self, key: &str, content: &str) {
        self.objects.lock().unwrap().insert(key.to_owned(), content.to_owned());
    }

    pub fn keys(&self) -> Vec<String> {
        self.objects.lock().unwrap().keys().cloned().collect()
    }

    /// Creates a stage for its folder `in`.
    pub fn stage(&self, name: &str) -> String {
        format!(
            "CREATE SECRET {name}_key AS 'x';
             CREATE CONNECTION {name}_aws TO AWS (ACCESS KEY ID 'x', SECRET ACCESS KEY SECRET {name}_key, ENDPOINT 'http://{}');
             CREATE STAGE {name} URL = 's3://files/in/' CONNECTION = {name}_aws;",
            self.address
        )
    }
}
