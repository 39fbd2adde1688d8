//! Several databases in one server.

use freshet_tests::{Server, Sql, SqlError, Wire};
use postgres::{Client, NoTls};

fn connect(server: &Server, database: &str) -> Result<Client, SqlError> {
    Ok(server.endpoint().config().dbname(database).connect(NoTls)?)
}

fn refusal(server: &Server, database: &str) -> String {
    connect(server, database).map(drop).unwrap_err().state
}

#[test]
fn each_database_has_its_own_objects_and_settings() {
    let mut server = Server::start();
    let admin = &mut connect(&server, "postgres").unwrap();
    admin.run(
        "CREATE DATABASE other ENCODING 'utf_8'; ALTER DATABASE other SET TIME ZONE 'Asia/Tokyo'",
    );
    for (database, value) in [("freshet", 1), ("other", 2)] {
        connect(&server, database).unwrap().run(&format!(
            "CREATE SCHEMA only_{database}; CREATE TABLE t AS SELECT {value} AS v;
             CREATE MATERIALIZED VIEW m AS SELECT sum(v) FROM t"
        ));
    }
    admin.run("ALTER DATABASE other RENAME TO second");

    server.restart();
    assert_eq!(refusal(&server, "other"), "3D000");
    let (first, second) = (&mut server.connect(), &mut connect(&server, "second").unwrap());
    second.run("INSERT INTO second.public.t VALUES (3)");
    let summary = "SELECT current_database(), current_setting('TimeZone'), (TABLE m), nspname
                   FROM pg_namespace WHERE nspname LIKE 'only%'";
    assert_eq!(first.row(summary), "freshet|UTC|1|only_freshet");
    assert_eq!(second.row(summary), "second|Asia/Tokyo|5|only_other");
    assert_eq!(second.row("SELECT count(*) FROM freshet_catalog.objects WHERE name = 'm'"), "1");
    assert!(!second.rows("SHOW SCHEMAS").contains(&"only_freshet".to_owned()));
    assert_eq!(second.rows("SHOW DATABASES"), ["freshet", "postgres", "second"]);
    assert_eq!(first.error_state("TABLE second.public.t"), "0A000");
    assert_eq!(first.error_state("CREATE DATABASE second"), "42P04");
    assert_eq!(first.error_state("CREATE DATABASE third ENCODING 'nothing'"), "42704");
    assert_eq!(first.error_state("CREATE DATABASE third ENCODING 'LATIN1'"), "0A000");
    assert_eq!(second.error_state("CREATE SCHEMA information_schema"), "42P06");

    first.run("ALTER DATABASE second RESET ALL");
    assert_eq!(connect(&server, "second").unwrap().row("SHOW TimeZone"), "UTC");
    first.run("ALTER DATABASE second ALLOW_CONNECTIONS false");
    assert_eq!(refusal(&server, "second"), "55000");
}

#[test]
fn a_database_in_use_is_dropped_only_by_force() {
    let mut server = Server::start();
    let admin = &mut server.connect();
    admin.run("CREATE DATABASE other");
    let user = &mut connect(&server, "other").unwrap();
    user.run(
        "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (k serial PRIMARY KEY, e e, p int REFERENCES t);
         CREATE MATERIALIZED VIEW m AS TABLE t; CREATE INDEX ON m (k); CREATE TEMP TABLE scratch ()",
    );
    assert_eq!(user.error_state("DROP DATABASE other"), "55006");
    assert_eq!(admin.error_state("DROP DATABASE other"), "55006");

    admin.run("DROP DATABASE other WITH (FORCE)");
    assert!(user.try_rows("SELECT 1").is_err());
    assert_eq!(admin.row("SELECT count(*) FROM freshet_catalog.dataflows"), "0");
    server.restart();
    assert_eq!(refusal(&server, "other"), "3D000");
    server.connect().run("CREATE DATABASE other");
    assert_eq!(connect(&server, "other").unwrap().error_state("TABLE t"), "42P01");
}

#[test]
fn a_session_that_slips_into_a_dropped_database_is_ended() {
    let server = Server::start();
    let admin = &mut server.connect();
    admin.run("CREATE DATABASE other");
    admin.run("BEGIN; DROP DATABASE other");
    let mut user = Wire::open(server.endpoint());
    user.log_in(&[("user", "freshet"), ("database", "other")]);
    admin.run("COMMIT");
    user.send("Query CREATE SCHEMA s");
    let answer = user.read_to_end();
    assert!(matches!(&answer[..], [only] if only.starts_with("FATAL 57P01")), "{answer:?}");
}
