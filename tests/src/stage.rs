//! A server whose stage `s` is a folder within its `--file-root`.

use std::path::PathBuf;

use postgres::Client;
use tempfile::TempDir;

use crate::{Server, Sql};

pub struct Staged {
    pub client: Client,
    pub server: Server,
    pub root: TempDir,
}

impl Staged {
    pub fn start(sql: &str) -> Staged {
        let root = TempDir::with_prefix("freshet-files-").unwrap();
        let server = Server::with_flags(&["--file-root", root.path().to_str().unwrap()]);
        let mut client = server.connect();
        client.run(&format!("CREATE STAGE s URL = 'file://{}/s/'; {sql}", root.path().display()));
        Staged { client, server, root }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("s").join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Loads into `t`, and returns each file with its status and rows.
    #[track_caller]
    pub fn load(&mut self, from: &str) -> Vec<String> {
        let report = self.client.rows(&format!("COPY INTO t FROM {from}"));
        report.iter().map(|row| Vec::from_iter(row.split('|').take(3)).join(" ")).collect()
    }

    /// With SIGKILL.
    pub fn restart(&mut self) {
        self.server.restart();
        self.client = self.server.connect();
    }
}
