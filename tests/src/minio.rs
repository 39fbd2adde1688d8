//! A real S3 server on loopback, with the bucket `files`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Instant;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::Process;
use crate::{eventually, settings};

pub struct Minio {
    process: Option<Process>,
    pub address: SocketAddr,
    folder: TempDir,
}

impl Minio {
    pub const USER: &str = "freshet";
    pub const PASSWORD: &str = "swordfish-of-minio";

    fn program() -> std::path::PathBuf {
        settings::repository().join("tests/clients/minio")
    }

    pub fn start() -> Minio {
        assert!(Minio::program().exists(), "`make setup` found neither minio nor micromamba");
        let folder = TempDir::with_prefix("freshet-minio-").unwrap();
        std::fs::create_dir_all(folder.path().join("data/files")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut minio = Minio { process: None, address, folder };
        minio.restart();
        minio
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(Minio::program());
        command.args(["server", "data", "--quiet", "--address", &self.address.to_string()]);
        command.current_dir(&self.folder).env_clear().env("HOME", self.folder.path());
        command.envs([
            ("MINIO_ROOT_USER", Minio::USER),
            ("MINIO_ROOT_PASSWORD", Minio::PASSWORD),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        let (process, started) = (
            self.process.insert(Process::spawn(command, Signal::KILL, None).unwrap()),
            Instant::now(),
        );
        eventually(|| {
            assert!(started.elapsed() < settings::test_timeout(), "{}", process.log());
            let (mut socket, mut answer) = (TcpStream::connect(self.address).ok()?, String::new());
            socket
                .write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n")
                .ok()?;
            socket.read_to_string(&mut answer).ok().filter(|_| answer.starts_with("HTTP/1.0 200"))
        });
    }
}
