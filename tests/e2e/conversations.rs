//! The same messages, sent to Freshet and to PostgreSQL, get the same answers.

use freshet_tests::{Postgres, Server, Wire};
use rand::prelude::*;

const POSTGRES_SETTINGS: &[&str] =
    &["fsync=off", "jit=off", "default_transaction_isolation=serializable"];

/// Sends each script on a connection of its own, and reports all whose answers differ.
fn compare<'a>(scripts: impl IntoIterator<Item = &'a str>) {
    let (server, postgres) = (Server::start(), Postgres::with_settings(POSTGRES_SETTINGS));
    let mut report = String::new();
    for script in scripts {
        let [actual, expected] = [server.endpoint(), postgres.endpoint()].map(|endpoint| {
            let mut wire = Wire::connect(endpoint);
            wire.send(&format!("{script}\nTerminate"));
            wire.read_to_end()
        });
        let [mut actual, mut expected] = [&actual, &expected]
            .map(|messages| messages.split_inclusive(|message| message.starts_with("Ready")));
        let answers = std::iter::from_fn(|| Some((actual.next(), expected.next())));
        let differences: String = answers
            .take_while(|pair| *pair != (None, None))
            .filter(|(actual, expected)| actual != expected)
            .map(|(actual, expected)| format!("Freshet:    {actual:?}\nPostgreSQL: {expected:?}\n"))
            .collect();
        if !differences.is_empty() {
            report += &format!("\n{script}\n{differences}");
        }
    }
    assert!(report.is_empty(), "{report}");
}

macro_rules! conversations {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            let file = include_str!(concat!("../conversations/", stringify!($name), ".txt"));
            compare(file.split("\n\n"));
        }
    )*};
}

conversations!(copy, cursors, extended_query, settings, simple_query, utility);

#[test]
fn random_motions_of_a_cursor() {
    const PLAIN: [&str; 6] = ["NEXT", "PRIOR", "FIRST", "LAST", "ALL", "BACKWARD ALL"];
    const COUNTED: [&str; 5] = ["", "ABSOLUTE", "RELATIVE", "FORWARD", "BACKWARD"];
    let mut random = StdRng::seed_from_u64(1);
    let script = |rows| {
        let query = format!("SELECT * FROM generate_series(1, {rows})");
        let mut script = format!("Query DECLARE c SCROLL CURSOR WITH HOLD FOR {query}");
        for _ in 0..400 {
            let verb = ["FETCH", "MOVE"].choose(&mut random).unwrap();
            let motion = match random.random_range(-7..=10) {
                8.. => PLAIN.choose(&mut random).unwrap().to_string(),
                count => format!("{} {count}", COUNTED.choose(&mut random).unwrap()),
            };
            script += &format!("\nQuery {verb} {motion} c");
        }
        script
    };
    compare([0, 1, 5, 20].map(script).iter().map(String::as_str));
}

#[test]
fn every_byte_of_every_character_set() {
    const NAMES: &str = "LATIN1 LATIN2 LATIN3 LATIN4 LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 \
        ISO_8859_5 ISO_8859_6 ISO_8859_7 ISO_8859_8 KOI8R WIN866 WIN874 WIN1250 WIN1251 \
        windows-1252 WIN1253 WIN1254 WIN1256 WIN1257 WIN1258";
    let there_and_back = |name: &str, byte: u8| {
        let text = format!("convert_from('\\x{byte:x}', '{name}')");
        format!("Query SELECT {text}, convert_to({text}, '{name}')")
    };
    let queries =
        NAMES.split(' ').flat_map(|name| (0x80..=0xff).map(|byte| there_and_back(name, byte)));
    let scripts = Vec::from_iter(Vec::from_iter(queries).chunks(128).map(|set| set.join("\n")));
    compare(scripts.iter().map(String::as_str));
}

#[test]
fn encodings_have_the_same_names_and_numbers() {
    compare([
        "Query SELECT name, pg_char_to_encoding(name) \
            FROM generate_series(-1, 43) AS number, pg_encoding_to_char(number) AS name",
        "Query SELECT name, pg_char_to_encoding(name) FROM unnest(string_to_array('abc alt ascii \
            cp1252 euc-kr gb2312 ibm866 ISO-8859-1 iso88599 iso885910 iso885911 iso885916 koi8 \
            KOI8-U l1 La.tin_1 mskanji Shift_JIS tcvn tcvn5712 unicode utf-8 utf-16 vscii win win932 \
            win936 win949 win950 windows-866 windows-932 windows-1255 windows-1258', ' ')) AS name",
    ]);
}

#[test]
fn random_copy_input_cut_into_random_chunks() {
    const OPTIONS: [&str; 6] = [
        "FORMAT text, DELIMITER ','",
        "FORMAT text, DELIMITER ',', NULL 'a', HEADER",
        "FORMAT csv",
        "FORMAT csv, ESCAPE '\\', HEADER",
        "FORMAT csv, NULL 'a', FORCE_NULL (a)",
        "FORMAT csv, QUOTE '''', FORCE_NOT_NULL (a)",
    ];
    const PIECES: [&str; 20] = [
        "a", "a", "é", " ", ",", "\"", "\"", "\"\"", "'", "\\", "\\\\", "\\N", "\\.", ".", "\\x4",
        "\\101", "\\t", "\t", "\n", "\r",
    ];
    let mut random = StdRng::seed_from_u64(1);
    let mut script = || {
        let options = OPTIONS.choose(&mut random).unwrap();
        let ending = ["\n", "\n", "\r\n", "\r"].choose(&mut random).unwrap();
        let columns = &["a", "b"][..random.random_range(1..=2)];
        let mut input = String::new();
        for field in 1..=random.random_range(0..5) * columns.len() {
            for _ in 0..random.random_range(0..4) {
                input += PIECES.choose(&mut random).unwrap();
            }
            input += if field % columns.len() == 0 { ending } else { "," };
        }
        if random.random_bool(0.3) {
            input.pop();
        }
        let chunks = input.as_bytes().chunks(random.random_range(1..9)).map(|chunk| {
            format!("CopyData {}\n", chunk.escape_ascii().to_string().replace(' ', "\\x20"))
        });
        let columns = columns.join(", ");
        let output = options.split(", FORCE").next().unwrap();
        format!(
            "Query BEGIN; COPY t ({columns}) FROM STDIN ({options})\n{}CopyDone\n\
             Query COPY (SELECT {columns} FROM t ORDER BY {columns}) TO STDOUT ({output})\n\
             Query ROLLBACK\n",
            chunks.collect::<String>()
        )
    };
    let scripts: Vec<String> = (0..200).map(|_| (0..10).map(|_| script()).collect()).collect();
    let create = "Query CREATE TABLE t (a text, b text)";
    compare([create].into_iter().chain(scripts.iter().map(String::as_str)));
}
