//! CSV as people save it.

use freshet_tests::{Sql, SqlError, Staged};

const TABLE: &str = "CREATE TABLE t (id int NOT NULL, full_name text, amount numeric, day date)";
const CLEAN: &str = "id,full_name,amount,day\n1,\"Zoë, \"\"Z\"\"\",1234.5,2024-02-01\n2,,,\n";
const ROWS: [&str; 2] = ["1|Zoë, \"Z\"|1234.5|2024-02-01", "2|NULL|NULL|NULL"];

fn read(
    it: &mut Staged,
    content: impl AsRef<[u8]>,
    options: &str,
) -> Result<Vec<String>, SqlError> {
    it.put("f.csv", content);
    it.client.try_rows(&format!("TRUNCATE t; COPY INTO t FROM @s FILE_FORMAT = (TYPE = CSV {options}); SELECT * FROM t ORDER BY 1"))
}

#[test]
fn common_variations_load_like_the_clean_file() {
    let mut it = Staged::start(TABLE);
    let with =
        |delimiter: &str| CLEAN.replace(',', delimiter).replace(&format!("ë{delimiter}"), "ë,");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{}", with("\t")).encode_utf16().flat_map(bytes))
    };
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        with(", "),
        with(";"),
        with("\t"),
        with("|"),
        format!("sep=;\r\n{}", with(";")),
        format!("\n \n{}", CLEAN.replace('\n', "\n\n,,,\n")),
        CLEAN.replace('\n', ",\n"),
        format!("Payments, by id\nexported today;;\n\n{}", with(";")),
        " Day ,AMOUNT,Full Name,Id\n2024-02-01,1234.5, \"Zoë, \"\"Z\"\"\",1\n,,,2".to_owned(),
    ];
    for content in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
    {
        assert_eq!(
            read(&mut it, &content, ", HEADER = true"),
            Ok(ROWS.map(String::from).into()),
            "{}",
            String::from_utf8_lossy(&content)
        );
    }
    assert_eq!(read(&mut it, with(";").split_once('\n').unwrap().1, "").unwrap(), ROWS);
    assert_eq!(
        read(&mut it, "1,5\" disk,,\n2,3\" disk,,", "").unwrap(),
        ["1|5\" disk|NULL|NULL", "2|3\" disk|NULL|NULL"]
    );
    assert_eq!(read(&mut it, "", ", HEADER = true").unwrap(), [""; 0]);
}

/// The values are those of PostgreSQL's `convert_from`, where it knows the name.
#[test]
fn an_encoding_means_what_it_means_in_postgresql() {
    let mut it = Staged::start("CREATE TABLE t (a text)");
    let cases: [(&str, &[u8], &str); 10] = [
        ("LATIN1", b"\x80\xeb", "\u{80}ë"),
        ("iso-8859-1", b"\x80\xeb", "\u{80}ë"),
        ("LATIN5", b"\x80\xf0", "\u{80}ğ"),
        ("LATIN9", b"\xa4", "€"),
        ("WIN1252", b"\x80\xeb", "€ë"),
        ("WIN866", b"\x80", "А"),
        ("SJIS", b"\x82\xa0", "あ"),
        ("UNICODE", b"\xc3\xab", "ë"),
        ("cp1252", b"\x80", "€"),
        ("UTF16LE", b"\xac\x20", "€"),
    ];
    for (name, content, text) in cases {
        assert_eq!(
            read(&mut it, content, &format!(", ENCODING = '{name}'")).unwrap(),
            [text],
            "{name}"
        );
    }
    let gap = read(&mut it, b"a\nb\x81", ", ENCODING = 'WIN1252'").unwrap_err();
    assert!(gap.state == "22P05" && gap.message.contains("line 2"), "{gap}");
    assert_eq!(read(&mut it, "a", ", ENCODING = 'JOHAB'").unwrap_err().state, "0A000");
}

#[test]
fn what_is_ambiguous_is_refused_with_the_option_that_settles_it() {
    let mut it = Staged::start(TABLE);
    let cases: [(&[u8], &str, &str, &str); 9] = [
        (b"1;a;1.234,5;", "line 1, column \"amount\"", "DECIMAL = ','", "1|a|1234.5|NULL"),
        (b"1,a,\"1,234\",", "line 1, column \"amount\"", "DECIMAL = '.'", "1|a|1234|NULL"),
        (b"\n1,a,,01/02/2024", "line 2, column \"day\"", "DATE_ORDER = DMY", "1|a|NULL|2024-02-01"),
        (b"1,a,,1.2.24", "line 1, column \"day\"", "DATE_ORDER = MDY", "1|a|NULL|2024-01-02"),
        (b"1,Zo\xeb,,", "line 1", "ENCODING = 'WIN1252'", "1|Zoë|NULL|NULL"),
        (b"1,a,NA,NA", "line 1, column \"amount\"", "NULL = 'NA'", "1|a|NULL|NULL"),
        (b"1,\"a\\\"b\\\\\",,", "line 1", "ESCAPE = '\\'", "1|a\"b\\|NULL|NULL"),
        (b"A \"title\n1,a,,", "line 1", "SKIP = 1", "1|a|NULL|NULL"),
        (b"id,full_name,amount,day\n1,a,,", "line 1", "HEADER = true", "1|a|NULL|NULL"),
    ];
    for (content, place, option, row) in cases {
        let error = read(&mut it, content, "").unwrap_err();
        assert!(error.message.starts_with(&format!("file \"f.csv\", {place}")), "{error}");
        assert!(
            error.hint.as_ref().unwrap().contains(option.split(' ').next().unwrap()),
            "{error:?}"
        );
        assert_eq!(read(&mut it, content, &format!(", {option}")).unwrap(), [row]);
    }
    for (content, options) in [
        ("1;a;1.5;", ", DECIMAL = ','"),
        ("1,a,,,extra", ""),
        ("1,a,", ""),
        ("1,\"a,,\n2,b,,", ""),
        ("id,name,amount,day\n1,a,,", ", HEADER"),
        ("id,full_name,amount,day,more\n1,a,,,", ", HEADER"),
        ("1,a,,", ", HEADER"),
    ] {
        assert!(read(&mut it, content, options).unwrap_err().state.starts_with("22"), "{content}");
    }

    it.client.run("DROP TABLE t; CREATE TABLE t (a text, b text)");
    for (content, option, row) in [
        ("a;b,c", "DELIMITER = ';'", "a|b,c"),
        (",", "SKIP_BLANK_LINES = false", "NULL|NULL"),
        ("'a,b',\"", "QUOTE = ''''", "a,b|\""),
    ] {
        assert!(
            read(&mut it, content, "")
                .unwrap_err()
                .hint
                .unwrap()
                .contains(option.split(' ').next().unwrap())
        );
        assert_eq!(read(&mut it, content, &format!(", {option}")).unwrap(), [row]);
    }
    it.client.run("ALTER TABLE t DROP b");
    assert_eq!(read(&mut it, "\"\"\n\"\\.\"\n\nz;\n", "").unwrap(), ["", "\\.", "z;", "NULL"]);
}

#[test]
fn quoted_line_breaks_survive_the_borders_of_blocks() {
    let mut it = Staged::start(super::TABLE);
    let text = String::from_iter(
        (0..60_000).map(|k| format!("{k},\"é\r\n\"\"{}\"\r\n", "x".repeat(k % 40))),
    );
    assert_eq!(read(&mut it, &text, "").unwrap().len(), 60_000);
    assert_eq!(
        it.client.row("SELECT bool_and(v = E'é\\r\\n\"' || repeat('x', k % 40)) FROM t"),
        "t"
    );
    assert!(read(&mut it, text + "last", "").unwrap_err().message.contains("line 120001:"));
}

#[test]
fn a_row_above_the_header_is_never_taken_for_a_title() {
    let mut it = Staged::start("CREATE TABLE t (id int, amt int)");
    for (content, line) in [
        ("1,100\n2,200\nid,amt\n3,300", 1),
        ("Sales\n1,oops\nid,amt\n3,300", 2),
        ("1;\nid;amt\n3;300", 1),
    ] {
        let error = read(&mut it, content, ", HEADER = true").unwrap_err();
        assert!(error.message.contains(&format!("line {line}: the line is above")), "{error}");
    }
    assert_eq!(
        read(&mut it, "1,100\nid,amt\n3,300", ", HEADER = true, SKIP = 1").unwrap(),
        ["3|300"]
    );
    // The header lacks a name, and so looks like a title.
    it.put("f.csv", "id,amt\n1,100,x\n2,200,y\n");
    let from = "(SELECT $1, $2 FROM @s) FORCE = true FILE_FORMAT";
    assert_eq!(
        it.client.error_state(&format!("COPY INTO t FROM {from} = (HEADER = true)")),
        "22P04"
    );
    assert_eq!(it.load(&format!("{from} = (SKIP = 1)")), ["f.csv reloaded 2"]);

    it.client.run("DROP TABLE t; CREATE TABLE t (a text, b text)");
    assert_eq!(read(&mut it, "x,y\na,b\nz,w", ", HEADER = true").unwrap_err().state, "22P04");
    assert_eq!(read(&mut it, "Report,\n,\na,b\nz,w", ", HEADER = true").unwrap(), ["z|w"]);
}

#[test]
fn a_stray_quote_costs_its_own_line_or_else_each_lost_line_counts() {
    let mut it = Staged::start("CREATE TABLE t (k int, v text)");
    for (count, later, loaded) in [
        (3000, "1001,\"ok\"", 2999),
        (3000, "1001,ok", 2999),
        (100_000, "1001,ok", 99_999),
        (3000, "1001,\",ok", 2000),
    ] {
        let line = |k| match k {
            2 => "2,\"oops\n".to_owned(),
            1001 => format!("{later}\n"),
            _ => format!("{k},fine\n"),
        };
        it.put("f.csv", String::from_iter((1..=count).map(line)));
        let report = it.client.row("TRUNCATE t; COPY INTO t FROM @s ON_ERROR = CONTINUE");
        let start = format!("f.csv|loaded|{loaded}|{}|", count - loaded);
        assert!(report.starts_with(&start) && report.ends_with("|2"), "{report}");
    }
}

#[test]
fn each_hint_names_options_that_load_the_file() {
    let mut it = Staged::start("CREATE TABLE t (a int, b int)");
    for (content, kind, options, row) in [
        (r#""1","""#, "CSV", "FORCE_NULL = *", "1|NULL"),
        (r#"1,"NA""#, "CSV", "NULL = 'NA', FORCE_NULL = *", "1|NULL"),
        ("1;1.000", "CSV", "DECIMAL = ','", "1|1000"),
        ("1;1.000", "CSV", "DECIMAL = '.'", "1|1"),
        (r#"{"a": 1, "b": "n/a"}"#, "NDJSON", "NULL = 'n/a'", "1|NULL"),
        (r#"{"a": 1.000, "b": "1.000"}"#, "NDJSON", "DECIMAL = ','", "1|1000"),
    ] {
        it.put("f", content);
        let load = format!("TRUNCATE t; COPY INTO t FROM @s FILE_FORMAT = (TYPE = {kind}");
        let error = it.client.try_rows(&format!("{load})")).unwrap_err();
        assert!(error.hint.as_ref().is_some_and(|hint| hint.contains(options)), "{error:?}");
        assert_eq!(it.client.row(&format!("{load}, {options}); TABLE t")), row);
    }
}

#[test]
fn nulls_can_be_forced_as_in_copy_and_whole_numbers_may_have_a_point() {
    let mut it = Staged::start("CREATE TABLE t (a bigint, b text, c text)");
    let content = "1.0,\"\",\"\"\n-1234.000,,\n";
    assert_eq!(read(&mut it, content, ", FORCE_NULL (b)").unwrap(), ["-1234|NULL|NULL", "1|NULL|"]);
    assert_eq!(read(&mut it, content, ", FORCE_NOT_NULL = (c)").unwrap(), ["-1234|NULL|", "1||"]);
    assert_eq!(read(&mut it, content, ", FORCE_NULL (d)").unwrap_err().state, "42P10");
    assert_eq!(read(&mut it, "1.5,,", "").unwrap_err().state, "22P02");
}
