//! A PostgreSQL that publishes all its tables, and a Freshet whose source `s` follows it.

use postgres::Client;

use crate::{Endpoint, Postgres, Server, Sql, await_rows, eventually};

pub struct Replication {
    pub upstream: Client,
    pub client: Client,
    pub server: Server,
    pub postgres: Postgres,
}

/// Creates the connection `pg`, and the source `s` for the publication `p`.
pub fn source_sql(upstream: Endpoint) -> String {
    format!(
        "CREATE CONNECTION pg TO POSTGRES (HOST '127.0.0.1', PORT {}, USER 'freshet', DATABASE 'freshet');
         CREATE SOURCE s FROM POSTGRES CONNECTION pg (PUBLICATION 'p')",
        upstream.address.port()
    )
}

/// What follows `CONNECTION` in a PostgreSQL's subscription.
pub fn link_to(publisher: Endpoint) -> String {
    format!("'host=127.0.0.1 port={} user=freshet dbname=freshet'", publisher.address.port())
}

impl Replication {
    pub const SETTINGS: [&str; 3] = ["fsync=off", "jit=off", "wal_level=logical"];

    /// Runs `schema` upstream, and then `here` in the transaction that creates the source.
    pub fn start(schema: &str, here: &str) -> Replication {
        Replication::of(Postgres::with_settings(&Self::SETTINGS), schema, here)
    }

    pub fn of(postgres: Postgres, schema: &str, here: &str) -> Replication {
        let server = Server::start();
        let (mut upstream, mut client) = (postgres.connect(), server.connect());
        upstream.run(&format!("CREATE PUBLICATION p FOR ALL TABLES; {schema}"));
        client.run(&format!("BEGIN; {}; {here}; COMMIT", source_sql(postgres.endpoint())));
        Replication { upstream, client, server, postgres }
    }

    /// Waits until `sql` has the rows here that it has upstream.
    #[track_caller]
    pub fn converge(&mut self, sql: &str) {
        await_rows(&mut self.client, sql, &self.upstream.rows(sql));
    }

    /// Runs `change` upstream, and waits until these tables are as they are there.
    #[track_caller]
    pub fn change(&mut self, change: &str, tables: &[&str]) {
        self.upstream.run(change);
        for table in tables {
            self.converge(&format!("SELECT * FROM {table}"));
        }
    }

    /// Runs `change` upstream. Right after it, under `wait_for_upstream`, each query has the rows and the
    /// columns here that it has there.
    #[track_caller]
    pub fn check(&mut self, change: &str, queries: &[&str]) {
        self.upstream.run(change);
        self.client.run("SET wait_for_upstream = on");
        for query in queries {
            assert_eq!(
                self.client.sorted_rows(query),
                self.upstream.sorted_rows(query),
                "{query} after {change}"
            );
            let [ours, theirs] = [&mut self.client, &mut self.upstream].map(|client| {
                let statement = client.prepare(query).unwrap();
                Vec::from_iter(
                    statement
                        .columns()
                        .iter()
                        .map(|it| format!("{} {}", it.name(), it.type_().name())),
                )
            });
            assert_eq!(ours, theirs, "{query} after {change}");
        }
    }

    /// Waits for this status in a relation of `freshet_catalog`, and returns the error.
    pub fn await_status(&mut self, relation: &str, name: &str, status: &str) -> String {
        let sql = format!(
            "SELECT error FROM freshet_catalog.{relation} WHERE (name, status) = ('{name}', '{status}')"
        );
        eventually(|| self.client.rows(&sql).pop())
    }

    /// With SIGKILL.
    pub fn restart_freshet(&mut self) {
        self.server.restart();
        self.client = self.server.connect();
    }

    /// With SIGKILL.
    pub fn restart_postgres(&mut self) {
        self.postgres.restart();
        self.upstream = self.postgres.connect();
    }
}
