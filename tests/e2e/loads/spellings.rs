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
