//! A volume that really fills up.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use freshet_tests::{Http, Server, Sql, eventually};
use postgres::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

/// A `tmpfs` in a namespace of its own, which needs no privilege and goes with its process.
struct Volume {
    holder: Child,
    folder: TempDir,
}

impl Volume {
    fn new() -> Volume {
        let (folder, script) =
            (TempDir::new().unwrap(), "mount -t tmpfs -o size=100m none $0 && echo && cat");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(folder.path());
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let is_mounted = BufReader::new(holder.stdout.take().unwrap()).lines().next().is_some();
        assert!(is_mounted, "this machine allows no user namespace");
        Volume { holder, folder }
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.folder.path().display()).into()
    }

    fn server(&self) -> Server {
        self.server_with(&[])
    }

    fn server_with(&self, flags: &[&str]) -> Server {
        let link = self.folder.path().join("link");
        fs::create_dir(self.path().join("data")).unwrap();
        std::os::unix::fs::symlink(self.path().join("data"), &link).unwrap();
        let server = Server::from_folder(&link, flags);
        server.connect().run("CREATE TABLE big (v text); CREATE TABLE kept (k int)");
        server
    }

    fn fill_up(&self) {
        let mut other =
            File::options().append(true).create(true).open(self.path().join("other")).unwrap();
        let error = io::copy(&mut io::repeat(1), &mut other).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
    }
}

/// A megabyte that does not compress.
fn insert(client: &mut Client) -> Result<(), String> {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        let mut random = StdRng::seed_from_u64(1);
        let text = String::from_iter((0..100_000).map(|_| random.random_range('a'..='z')));
        format!("INSERT INTO big SELECT '{text}' FROM generate_series(1, 10)")
    });
    client.try_rows(&SQL).map(drop).map_err(|error| error.state)
}

/// Near the limit one write may fit and the next not, so this waits until the rows are gone.
fn await_room(server: &Server, client: &mut Client) {
    eventually(|| (server.disk_use() < 15 << 20).then_some(()));
    insert(client).unwrap();
    client.run("INSERT INTO kept VALUES (1)");
}

#[test]
#[cfg_attr(lacks_namespaces, ignore = "needs unshare, and user namespaces")]
fn its_own_data_never_leaves_the_server_without_a_way_out() {
    let volume = Volume::new();
    let mut server = volume.server();
    for (round, way_out) in
        ["TRUNCATE big", "DROP TABLE big; CREATE TABLE big (v text)"].iter().enumerate()
    {
        let client = &mut server.connect();
        let mut megabytes = 0;
        // The log's copy of the rows takes room too, until it is compacted.
        loop {
            match insert(client) {
                Ok(()) => megabytes += 1,
                Err(state) if state != "53100" => panic!("{state}"),
                Err(_) if megabytes < 55 => std::thread::sleep(Duration::from_millis(50)),
                Err(_) => break,
            }
        }
        let rows = client.row("SELECT count(*) FROM big");
        assert_eq!(rows, (10 * megabytes).to_string());
        if round == 1 {
            server.restart();
        }
        let client = &mut server.connect();
        assert_eq!(client.row("SELECT count(*) FROM big"), rows);
        client.run(way_out);
        await_room(&server, client);
        client.run("TRUNCATE big");
    }
    assert_eq!(server.connect().row("SELECT count(*) FROM kept"), "2");
}

#[test]
#[cfg_attr(lacks_namespaces, ignore = "needs unshare, and user namespaces")]
fn when_another_program_takes_the_last_byte_the_reserve_serves() {
    for is_running in [true, false] {
        let volume = Volume::new();
        let mut server = volume.server();
        let client = &mut server.connect();
        (0..40).for_each(|_| insert(client).unwrap());
        assert!(server.terminate().success());
        server.restart();
        insert(&mut server.connect()).unwrap();
        eventually(|| {
            fs::metadata(server.data_dir().join("RESERVE")).ok().filter(|it| it.len() > 0)
        });
        if is_running {
            // A program that goes on filling also takes what the server gives up.
            volume.fill_up();
            assert_eq!(insert(&mut server.connect()), Err("53100".to_owned()));
            volume.fill_up();
        } else {
            server.kill();
            volume.fill_up();
            server.restart();
        }
        let (client, http) = (&mut server.connect(), Http::new(server.http_address()));
        assert_eq!(insert(client), Err("53100".to_owned()));
        assert_eq!(http.get("/healthz", &[]).status, 503);
        assert_eq!(client.row("SELECT count(*) FROM big"), "410");
        client.run("TRUNCATE big");
        await_room(&server, client);
        assert_eq!(http.get("/healthz", &[]).status, 200);
    }
}

#[test]
#[cfg_attr(lacks_namespaces, ignore = "needs unshare, and user namespaces")]
fn state_that_fills_the_disk_suspends_its_view_and_commits_go_on() {
    let volume = Volume::new();
    let server = volume.server_with(&["--state-memory", "2", "--dataflow-memory", "1000"]);
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE size (n int); INSERT INTO size VALUES (1);
         CREATE MATERIALIZED VIEW small AS SELECT max(k) FROM kept;
         CREATE MATERIALIZED VIEW large AS SELECT count(*) FROM (
             SELECT DISTINCT i || v FROM size, generate_series(1, n) i, (SELECT DISTINCT left(v, 50000) AS v FROM big) b) d",
    );
    insert(client).unwrap();
    assert_eq!(client.row("TABLE large"), "1");
    client.run("UPDATE size SET n = 6000");
    let mut k = 0;
    eventually(|| {
        k += 1;
        client.run(&format!("INSERT INTO kept VALUES ({k})"));
        assert_eq!(client.row("TABLE small"), k.to_string());
        client.rows("SELECT id FROM freshet_catalog.dataflows WHERE error LIKE '%disk%'").pop()
    });
    assert_eq!(client.error_state("TABLE large"), "53100");
    client.run("UPDATE size SET n = 200");
    assert_eq!(eventually(|| client.try_rows("TABLE large").ok()), ["200"]);
}
