//! psql's own commands, held against what it prints for PostgreSQL.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use freshet_tests::{Endpoint, Postgres, Server, Sql};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

pub const SHOP: &str = include_str!("fixtures/shop.sql");

/// The commands that have the same output in both servers.
#[rustfmt::skip]
const SAME: &[&str] = &[
    r"\d", r"\dt", r"\dt sales.*", r"\dv", r"\dm sales.*", r"\di", r"\di sales.*", r"\ds",
    r"\dn (public|sales)", r"\dn+ sales", r"\df", r"\df+", r"\l freshet", r"\du", r"\du+", r"\dT", r"\dT+",
    r"\dd", r"\dp", r"\da", r"\do", r"\dD", r"\dy", r"\dRp", r"\dRs", r"\des", r"\dX", r"\dP", r"\ddp",
    r"\d public.*", r"\d sales.*", r"\d+ customers", r"\d+ products", r"\d+ notes", r"\d+ sales.order*",
    r#"\d+ sales."Order Lines""#, r"\d+ customers_*", r"\d pg_catalog.pg_nothing",
    r"SELECT id, email, tags, joined FROM customers \gdesc",
];

/// What psql shows of the objects of `shop.sql`, command by command.
pub fn descriptions(server: Endpoint) -> Vec<String> {
    let script = SAME.iter().map(|command| format!("\\echo ====\n{command}\n")).collect::<String>();
    let settings = "\\set ON_ERROR_STOP off\n\\pset tuples_only off\n\\pset format aligned\n";
    let mut client = server.connect();
    client.run("ALTER SCHEMA public OWNER TO freshet");
    server.psql(&format!("{settings}{script}")).split("====\n").skip(1).map(Into::into).collect()
}

#[track_caller]
pub fn assert_described_alike(server: Endpoint, reference: Endpoint) {
    let (actual, expected) = (descriptions(server), descriptions(reference));
    assert_eq!((actual.len(), expected.len()), (SAME.len(), SAME.len()));
    for ((command, actual), expected) in SAME.iter().zip(actual).zip(expected) {
        assert!(actual == expected, "{command} printed\n{actual}\nand not\n{expected}");
    }
}

#[test]
fn describes_a_schema_as_for_postgresql() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = [server.endpoint(), postgres.endpoint()];
    both.iter().for_each(|endpoint| drop(endpoint.psql(SHOP)));
    assert_described_alike(both[0], both[1]);

    // Sizes follow the storage.
    let without_size = |line: &str| {
        let mut fields: Vec<_> = line.split('|').collect();
        fields.remove(fields.len() - 2);
        fields.join("|")
    };
    let lists = "\\d+\n\\dt+ sales.*\n\\dv+\n\\dm+ sales.*\n\\di+";
    let [actual, expected] =
        both.map(|it| Vec::from_iter(it.psql(lists).lines().map(without_size)));
    assert_eq!(actual, expected);

    let definitions = "\\pset tuples_only off\n\\d+ open_orders\n\\sv open_orders\n\\df pi";
    assert_eq!(both[0].psql(definitions), both[1].psql(definitions));
}

#[test]
fn copies_files_in_both_directions() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rows");
    let both = [server.endpoint(), postgres.endpoint()];
    both.iter().for_each(|endpoint| drop(endpoint.psql(SHOP)));
    for options in ["", "csv header", "(format binary)"] {
        let [actual, expected] = both.map(|endpoint| {
            let path = file.display();
            let rows = endpoint.psql(&format!(
                "\\copy (SELECT * FROM customers ORDER BY id) TO '{path}' {options}
                 CREATE TEMP TABLE copied (LIKE customers);
                 \\copy copied FROM '{path}' {options}
                 SELECT * FROM copied ORDER BY id;"
            ));
            (std::fs::read(&file).unwrap(), rows)
        });
        assert_eq!(actual, expected, "{options}");
    }
}

/// psql on a terminal.
struct Terminal {
    psql: Child,
    screen: File,
}

const PROMPT: &str = "ready>";
/// Never typed, so it shows only in what psql prints.
const MARK: &str = "echoed:";

impl Terminal {
    fn open(server: Endpoint) -> Terminal {
        let screen = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&screen, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&screen).and_then(|()| pty::unlockpt(&screen)).unwrap();
        let path = pty::ptsname(&screen, Vec::new()).unwrap().into_string().unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = || rustix::fs::open(&path, flags, Mode::empty()).unwrap();
        let mut command = server.psql_command();
        command.args(["-AtP", "pager=off", "-v", "HISTFILE=/dev/null", "-v"]);
        command
            .arg(format!("PROMPT1={PROMPT}"))
            .args(["-v", &format!("mark={MARK}")])
            .env("TERM", "vt100");
        let psql = command.stdin(device()).stdout(device()).stderr(device()).spawn().unwrap();
        let mut terminal = Terminal { psql, screen: screen.into() };
        terminal.read_until(PROMPT);
        terminal
    }

    fn read_until(&mut self, end: &str) -> String {
        let mut shown = Vec::new();
        while !shown.ends_with(end.as_bytes()) {
            let mut byte = [0];
            let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
            let ready = poll(&mut [PollFd::new(&self.screen, PollFlags::IN)], Some(&patience));
            let is_read = ready == Ok(1) && self.screen.read_exact(&mut byte).is_ok();
            assert!(is_read, "psql showed only {:?}", String::from_utf8_lossy(&shown));
            shown.extend(byte);
        }
        String::from_utf8_lossy(&shown).into_owned()
    }

    /// Types the keys, and returns the line that they have made, without running it.
    fn complete(&mut self, keys: &str) -> String {
        // Control-A goes to the start of the line.
        writeln!(self.screen, "{keys}\x01\\echo :mark ").unwrap();
        self.read_until(MARK);
        self.read_until(PROMPT).lines().next().unwrap().trim().to_owned()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.psql.kill();
        let _ = self.psql.wait();
    }
}

#[test]
fn completes_names_on_a_terminal() {
    let server = Server::start();
    server.endpoint().psql(SHOP);
    let mut terminal = Terminal::open(server.endpoint());
    for (typed, completed) in [
        ("SELECT * FROM prod", "SELECT * FROM products"),
        ("SELECT * FROM sal", "SELECT * FROM sales."),
        ("SELECT * FROM sales.rev", "SELECT * FROM sales.revenue"),
        ("SELECT * FROM sales.\"Or", "SELECT * FROM sales.\"Order Lines\""),
        ("SELECT * FROM pg_namesp", "SELECT * FROM pg_namespace"),
        ("SELECT * FROM customers WHERE ema", "SELECT * FROM customers WHERE email"),
        ("UPDATE products SET shel", "UPDATE products SET shelf_life"),
        ("DROP VIEW open", "DROP VIEW open_orders"),
        ("DROP INDEX customers_lo", "DROP INDEX customers_lower_email"),
        ("DROP SCHEMA sa", "DROP SCHEMA sales"),
        ("DROP TYPE sta", "DROP TYPE status"),
        ("DROP DATABASE fr", "DROP DATABASE freshet"),
        ("DROP FUNCTION string_to_a", "DROP FUNCTION string_to_array"),
        (
            "ALTER TABLE products DROP CONSTRAINT not_",
            "ALTER TABLE products DROP CONSTRAINT not_negative",
        ),
        ("ALTER TABLE notes OWNER TO fre", "ALTER TABLE notes OWNER TO freshet"),
        ("ALTER TYPE status RENAME VALUE 'pa", "ALTER TYPE status RENAME VALUE paid"),
        ("SET statement_t", "SET statement_timeout"),
        ("SET timezone TO 'Europe/Amst", "SET timezone TO Europe/Amsterdam"),
    ] {
        assert_eq!(terminal.complete(&format!("{typed}\t")), completed);
    }
}
