//! A driver and psql, used as applications use them.

use std::io::{Read, Write};

use freshet_tests::{Server, Sql, Wire};
use postgres::binary_copy::BinaryCopyInWriter;
use postgres::types::Type;

#[test]
fn a_driver_prepares_binds_and_pages() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int8 PRIMARY KEY, name text, score float8, seen bool)");
    let insert = client.prepare("INSERT INTO t VALUES ($1, $2, $3, $4)").unwrap();
    assert_eq!(insert.params(), [Type::INT8, Type::TEXT, Type::FLOAT8, Type::BOOL]);
    for id in 0..5i64 {
        let name = (id != 3).then_some("it's");
        assert_eq!(client.execute(&insert, &[&id, &name, &0.5f64, &(id > 2)]).unwrap(), 1);
    }
    let row = client.query_one("SELECT name, score, seen FROM t WHERE id = $1", &[&3i64]).unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2)), (None::<String>, 0.5f64, true));

    let mut transaction = client.transaction().unwrap();
    let portal = transaction.bind("SELECT id FROM t ORDER BY id", &[]).unwrap();
    for expected in [&[0, 1][..], &[2, 3], &[4], &[]] {
        let page = transaction.query_portal(&portal, 2).unwrap();
        assert_eq!(page.iter().map(|row| row.get(0)).collect::<Vec<i64>>(), expected);
    }
}

#[test]
fn large_copies_round_trip_in_every_format() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (id int, v text)");
    let value = |id: i32| match id {
        0 => None,
        1 => Some("é\n".repeat(200_000)),
        _ => Some(format!("\"{id}\",\t\\.\r\n")),
    };
    let sink = client.copy_in("COPY t FROM STDIN (FORMAT binary)").unwrap();
    let mut writer = BinaryCopyInWriter::new(sink, &[Type::INT4, Type::TEXT]);
    (0..5000).for_each(|id| writer.write(&[&id, &value(id)]).unwrap());
    assert_eq!(writer.finish().unwrap(), 5000);

    for format in ["text", "csv", "binary"] {
        let mut data = Vec::new();
        let copy_out = format!("COPY t TO STDOUT (FORMAT {format})");
        client.copy_out(&copy_out).unwrap().read_to_end(&mut data).unwrap();
        let mut sink = client.copy_in(&format!("COPY u FROM STDIN (FORMAT {format})")).unwrap();
        data.chunks(4099).for_each(|chunk| sink.write_all(chunk).unwrap());
        assert_eq!(sink.finish().unwrap(), 5000);
        for row in client.query("DELETE FROM u RETURNING id, v", &[]).unwrap() {
            assert!(row.get::<_, Option<String>>(1) == value(row.get(0)), "{format}");
        }
    }
}

#[test]
fn psql_copies_a_file_in_and_out_and_pages_with_a_cursor() {
    let server = Server::start();
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.csv", "out.csv"].map(|name| folder.path().join(name));
    std::fs::write(&input, "id,note\r\n1,\"a, \"\"b\"\"\"\r\n2,\r\n3,\"\"\r\n").unwrap();
    let printed = server.endpoint().psql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, note text);\n\
         \\copy t FROM '{}' CSV HEADER\n\
         \\copy (SELECT * FROM t ORDER BY id) TO '{}' CSV\n\
         \\set FETCH_COUNT 2\n\
         SELECT id, note IS NULL FROM t ORDER BY id;\n",
        input.display(),
        output.display()
    ));
    assert_eq!(printed, "1|f\n2|t\n3|f\n");
    assert_eq!(std::fs::read_to_string(output).unwrap(), "1,\"a, \"\"b\"\"\"\n2,\n3,\"\"\n");
}

/// Each client gets exactly one answer to each statement, and no two see the same value.
#[test]
fn racing_implicit_transactions_are_retried_unseen() {
    const UPDATE: &str = "UPDATE t SET n = n + 1 RETURNING n";
    let server = Server::start();
    server.connect().run("CREATE TABLE t (n int); INSERT INTO t VALUES (0)");
    let scripts = [
        format!("Query {UPDATE}"),
        format!("Query SET LOCAL statement_timeout = '1h'; SELECT FROM t WHERE n < 0; {UPDATE}"),
        format!("Parse - - {UPDATE}\nBind\nDescribe P\nExecute\nSync"),
        format!("Parse s - {UPDATE}\nBind p s\nExecute p\nParse n -\nClose S n\nClose S s\nSync"),
        format!("Parse - - {UPDATE}\nBind\nExecute\nFlush\nSync"),
    ];
    let endpoint = server.endpoint();
    let clients = scripts.map(|script| {
        std::thread::spawn(move || {
            let mut wire = Wire::connect(endpoint);
            (0..40).flat_map(|_| wire.exchange(&script)).collect::<Vec<_>>()
        })
    });
    let messages: Vec<_> = clients.into_iter().flat_map(|client| client.join().unwrap()).collect();
    assert_eq!(messages.iter().find(|message| message.starts_with("ERROR")), None);
    let values = messages.iter().filter_map(|message| message.strip_prefix("Row ")?.parse().ok());
    let mut values: Vec<i32> = values.collect();
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(1..=200));
}

#[test]
fn a_transaction_whose_results_were_seen_is_not_retried() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int); INSERT INTO t VALUES (0)");
    let mut wire = Wire::connect(server.endpoint());
    wire.send("Parse - - INSERT INTO t SELECT max(n) + 1 FROM t RETURNING n\nBind\nExecute\nFlush");
    assert_eq!(wire.read_through("Complete"), ["Parsed", "Bound", "Row 1", "Complete INSERT 0 1"]);
    client.run("UPDATE t SET n = 10");
    assert!(wire.exchange("Sync")[0].starts_with("ERROR 40001"));
    assert_eq!(client.row("SELECT n FROM t"), "10");
}

#[test]
fn a_copy_that_loses_a_conflict_is_retried_from_its_kept_input() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int PRIMARY KEY)");
    let mut wire = Wire::connect(server.endpoint());
    wire.send("Query COPY t FROM STDIN");
    wire.read_through("CopyIn");
    // The name then means another table, and no lock on the first could prevent that.
    client.run("CREATE SCHEMA freshet; CREATE TABLE freshet.t (id int8 PRIMARY KEY); INSERT INTO t VALUES (3)");
    assert_eq!(wire.exchange("CopyData 1\\n2\\n\nCopyDone"), ["Complete COPY 2", "Ready I"]);
    assert_eq!(client.sorted_rows("SELECT id FROM t"), ["1", "2", "3"]);
}
