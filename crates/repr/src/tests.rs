//! Golden bytes of the stored formats, and laws that hold for random values of every type.

use std::sync::Arc;

use rand::prelude::*;

use crate::codec::{parse_binary, parse_text, write_binary, write_text};
use crate::datetime::{Civil, DAY, days_in_month};
use crate::numeric::{IBig, power_of_ten};
use crate::*;

fn mood() -> Type {
    let mut labels = EnumType::new(&["sad", "ok"]);
    [(1, "meh"), (0, "dire")].into_iter().for_each(|(index, text)| labels.insert(index, text));
    let kind = UserKind::Enum(labels);
    Type::User(Arc::new(UserType { id: ObjectId(20_000), name: "mood".to_owned(), kind }))
}

fn pair() -> Type {
    Type::Record([Column::new("a", Type::Numeric), Column::new("b", Type::Text)].into())
}

fn key_of(datum: Datum<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    key::push(&mut bytes, datum);
    bytes
}

#[test]
fn rows_and_keys_keep_their_bytes() {
    let long = "a".repeat(128);
    let cases: [(Type, &[&str]); 20] = [
        (Type::Bool, &["f", "t"]),
        (Type::Int8, &["-9223372036854775808", "-129", "-1", "0", "63", "64", "128", "65536"]),
        (Type::Float8, &["-1", "0", "1.5", "NaN"]),
        (Type::Numeric, &["-Infinity", "-1.50", "0.0", "1e-300", "128", "1e80", "Infinity", "NaN"]),
        (Type::Text, &["", "é", &long]),
        (Type::Bpchar, &["a "]),
        (Type::Citext, &["Ab"]),
        (Type::Bytea, &["\\x000102"]),
        (Type::Date, &["2000-01-02", "infinity"]),
        (Type::Time, &["00:00:01"]),
        (Type::Timestamp, &["1999-12-31 23:59:59"]),
        (Type::Interval, &["1 mon 2 days 3 us"]),
        (Type::Uuid, &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
        (Type::Json, &["[ 1]"]),
        (Type::Jsonb, &["[]", "null", r#"{"bb": [1.0, true], "c": "x"}"#]),
        (Type::array_of(Type::Int4), &["{}", "{1,NULL}", "[0:0][1:2]={{1,2}}"]),
        (Type::array_of(Type::Text), &["{a}"]),
        (pair(), &["(1,a)", "(,)"]),
        (mood(), &["dire", "meh", "ok"]),
        (Type::Void, &[""]),
    ];
    let (arena, mut lines) = (Arena::new(), Vec::new());
    let mut show = |name: String, datum| {
        let (row, key) = (hex::encode(Row::pack([datum]).bytes()), hex::encode(key_of(datum)));
        lines.push(format!("{name}\n  row {row}\n  key {key}"));
    };
    show("NULL".to_owned(), Datum::Null);
    for (ty, texts) in &cases {
        for text in *texts {
            show(format!("{ty} '{text}'"), parse_text(text, ty, &TimeZone::UTC, &arena).unwrap());
        }
    }
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn readable_formats_hold_a_row_as_hex() {
    let row = Row::pack([Datum::Int(1), Datum::Text("a"), Datum::Null]);
    assert_eq!(serde_json::to_string(&row).unwrap(), r#""41816100""#);
    assert_eq!(serde_json::from_str::<Row>(r#""41816100""#).unwrap(), row);
}

struct Generator<'a> {
    random: StdRng,
    arena: &'a Arena,
}

impl<'a> Generator<'a> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    /// Of any magnitude, so that small values often collide.
    fn int(&mut self, bits: u32) -> i64 {
        self.random.random::<i64>() >> self.random.random_range(64 - bits..64)
    }

    fn text(&mut self) -> &'a str {
        let pieces = ["a", "b", " ", "é", "\u{1}", "\"", "\\", ",", "{", ")", "NULL"];
        let length = self.pick(&[0, 1, 1, 2, 3, 100]);
        self.arena.alloc_str(&(0..length).map(|_| self.pick(&pieces)).collect::<String>())
    }

    fn numeric(&mut self) -> Numeric {
        let zeros = self.pick(&[0, 0, 1, 2, 19, 20, 38, 80, 300]);
        let value = IBig::from(self.int(64)) * power_of_ten(zeros) + self.pick(&[0, 0, 1, -1]);
        Numeric::new(value, self.pick(&[0, 1, 2, 5, zeros])).unwrap()
    }

    fn jsonb(&mut self, depth: u32) -> Jsonb<'a> {
        let (arena, length) = (self.arena, self.random.random_range(0..3));
        match self.random.random_range(0..if depth == 0 { 4 } else { 8 }) {
            0 => Jsonb::null(arena),
            1 => Jsonb::bool(arena, self.random.random()),
            2 => Jsonb::number(arena, self.numeric().pack(arena)),
            3 => Jsonb::string(arena, self.text()),
            4 | 5 => Jsonb::array(arena, (0..length).map(|_| self.jsonb(depth - 1))),
            _ => Jsonb::object(arena, (0..length).map(|_| (self.text(), self.jsonb(depth - 1)))),
        }
    }

    fn nullable(&mut self, ty: &Type) -> Datum<'a> {
        if self.random.random_ratio(1, 8) { Datum::Null } else { self.datum(ty) }
    }

    fn datum(&mut self, ty: &Type) -> Datum<'a> {
        let (arena, special) = (self.arena, self.random.random_ratio(1, 6));
        match ty {
            Type::Bool => Datum::Bool(self.random.random()),
            Type::Int8 => Datum::Int(self.int(64)),
            Type::Float8 if special => {
                Datum::Float(self.pick(&[0.0, -0.0, f64::NAN, f64::NEG_INFINITY]))
            }
            Type::Float8 => Datum::Float(self.int(64) as f64 * 10f64.powi(self.int(9) as i32)),
            Type::Float4 => {
                Datum::Float((self.int(32) as f32 * 10f32.powi(self.int(6) as i32)).into())
            }
            Type::Numeric if special => {
                let text = self.pick(&["NaN", "inf", "-inf", "0", "0.00"]);
                Datum::Numeric(Numeric::parse(text).unwrap().pack(arena))
            }
            Type::Numeric => Datum::Numeric(self.numeric().pack(arena)),
            Type::Text => Datum::Text(self.text()),
            Type::Bpchar => Datum::Bpchar(self.text()),
            Type::Citext if special => {
                Datum::Citext(self.pick(&["A", "a", "B", "_", "Ab", "aB", "É"]))
            }
            Type::Citext => Datum::Citext(self.text()),
            Type::Bytea => {
                let length = self.random.random_range(0..4);
                Datum::Bytes(arena.alloc_slice_fill_with(length, |_| self.pick(&[0, 1, 2, 255])))
            }
            Type::Date if special => Datum::Date(self.pick(&[i32::MIN, i32::MAX])),
            Type::Date => Datum::Date(self.int(22) as i32),
            Type::Time => Datum::Time(self.int(64).rem_euclid(DAY + 1)),
            Type::TimestampTz if special => Datum::Timestamp(self.pick(&[i64::MIN, i64::MAX])),
            Type::TimestampTz => Datum::Timestamp(self.int(58)),
            Type::Interval if special => {
                let (months, days) = (self.pick(&[0, 1]), self.pick(&[0, 30, -30]));
                Datum::Interval(Interval { months, days, micros: self.pick(&[0, 30 * DAY]) })
            }
            Type::Interval => {
                let (months, days) = (self.int(32) as i32, self.int(32) as i32);
                Datum::Interval(Interval { months, days, micros: self.int(63) })
            }
            Type::Uuid => Datum::Uuid(self.random.random()),
            Type::Jsonb => Datum::Jsonb(self.jsonb(2)),
            Type::Array(element) => {
                let dimensions: Vec<_> = (0..self.pick(&[0, 1, 1, 2, 3]))
                    .map(|_| Dimension {
                        lower: self.pick(&[1, 1, -1]),
                        length: self.pick(&[1, 2]),
                    })
                    .collect();
                let elements =
                    (0..Array::check(&dimensions).unwrap()).map(|_| self.nullable(element));
                Datum::Array(Array::new(arena, &dimensions, elements).unwrap())
            }
            Type::Record(fields) => Datum::Record(RowRef::pack_in(
                arena,
                fields.iter().map(|field| self.nullable(&field.ty)),
            )),
            _ => {
                let label = self.pick(&["dire", "sad", "meh", "ok"]);
                parse_text(label, ty, &TimeZone::UTC, arena).unwrap()
            }
        }
    }
}

fn for_random_values(check: impl Fn(&Type, &[Datum<'_>], &Arena)) {
    use Type::*;
    let scalars = [
        Bool,
        Int8,
        Float4,
        Float8,
        Numeric,
        Text,
        Bpchar,
        Citext,
        Bytea,
        Date,
        Time,
        TimestampTz,
        Interval,
        Uuid,
        Jsonb,
        pair(),
        mood(),
    ];
    for ty in scalars.clone().into_iter().chain(scalars.map(Type::array_of)) {
        let arena = Arena::new();
        let mut generator =
            Generator { random: StdRng::seed_from_u64(ty.oid().into()), arena: &arena };
        check(&ty, &Vec::from_iter((0..60).map(|_| generator.nullable(&ty))), &arena);
    }
}

#[test]
fn keys_and_canonical_rows_follow_the_order_of_datums() {
    for_random_values(|_, datums, arena| {
        let forms = datums.iter().map(|&d| (d, key_of(d), Row::pack([d.canonical(arena)])));
        let forms: Vec<_> = forms.collect();
        for (a, a_key, a_row) in &forms {
            assert_eq!(a.canonical(arena), *a);
            for (b, b_key, b_row) in &forms {
                assert_eq!(a_key.cmp(b_key), a.cmp(b), "{a:?} and {b:?}");
                assert_eq!(a_key.starts_with(b_key), a == b, "{a:?} and {b:?}");
                assert_eq!(a_row == b_row, a == b, "{a:?} and {b:?}");
            }
        }
    });
}

#[test]
fn an_enum_of_format_1_is_found_in_a_key_after_any_value() {
    let (ty, former) = (mood(), [0x3d, 0x21, 0x01]);
    for_random_values(|before, datums, arena| {
        // Format 1 has no such values.
        if *before.element().unwrap_or(before) == Type::Citext {
            return;
        }
        let present = key_of(parse_text("ok", &ty, &TimeZone::UTC, arena).unwrap());
        for start in datums.iter().map(|datum| key_of(*datum)) {
            let wanted = [&start[..], &present].concat();
            assert_eq!(key::upgraded(&wanted), None);
            assert_eq!(key::upgraded(&[&start[..], &former].concat()), Some(wanted));
        }
    });
}

#[test]
fn rows_give_back_their_datums() {
    for_random_values(|_, datums, _| {
        let row = Row::pack(datums.iter().copied());
        assert_eq!(format!("{row:?}"), format!("{datums:?}"));
        assert_eq!(row.iter().count(), datums.len());
        for (index, datum) in datums.iter().enumerate() {
            assert_eq!(row.iter().nth(index), Some(*datum));
            assert_eq!(row.as_ref().split_at(index).1.iter().next(), Some(*datum));
        }
    });
}

#[test]
fn text_and_binary_forms_read_back_the_same_spelling() {
    let zone = TimeZone::parse("Europe/Amsterdam").unwrap();
    for_random_values(|ty, datums, arena| {
        for &datum in datums.iter().filter(|datum| !datum.is_null()) {
            let (mut text, mut bytes) = (String::new(), Vec::new());
            write_text(datum, ty, &zone, &mut text).unwrap();
            write_binary(datum, ty, &mut bytes);
            for read in [parse_text(&text, ty, &zone, arena), parse_binary(&bytes, ty, arena)] {
                assert_eq!(read.map(|read| Row::pack([read])), Ok(Row::pack([datum])), "{text}");
            }
        }
    });
}

#[test]
fn damaged_input_is_refused_or_gives_a_value_that_reads_back() {
    for_random_values(|ty, datums, arena| {
        let (mut random, zone) = (StdRng::seed_from_u64(1), &TimeZone::UTC);
        for &datum in datums.iter().filter(|datum| !datum.is_null()) {
            let (mut text, mut bytes) = (String::new(), Vec::new());
            write_text(datum, ty, zone, &mut text).unwrap();
            write_binary(datum, ty, &mut bytes);
            let at = text.floor_char_boundary(random.random_range(0..=text.len()));
            text.insert_str(
                at,
                ["é", "-", ".", "\\", "\"", "99999999999", ":", "{"].choose(&mut random).unwrap(),
            );
            if let Some(byte) = bytes.choose_mut(&mut random) {
                *byte = random.random();
            }
            for read in [parse_text(&text, ty, zone, arena), parse_binary(&bytes, ty, arena)] {
                let Ok(value) = read else { continue };
                let mut written = Vec::new();
                write_binary(value, ty, &mut written);
                assert_eq!(parse_binary(&written, ty, arena), Ok(value));
            }
        }
    });
}

#[test]
fn numeric_division_inverts_multiplication_across_the_fast_path_limit() {
    let mut generator = Generator { random: StdRng::seed_from_u64(1), arena: &Arena::new() };
    for _ in 0..2000 {
        let (a, b) = (generator.numeric(), generator.numeric());
        assert_eq!(a.add(&b).unwrap().sub(&b).unwrap(), a);
        if !b.is_zero() {
            assert_eq!(a.mul(&b).unwrap().div(&b).unwrap(), a);
            let multiple = a.div_trunc(&b).unwrap().mul(&b).unwrap();
            assert_eq!(multiple.add(&a.rem(&b).unwrap()).unwrap(), a);
        }
    }
}

#[test]
fn the_calendar_counts_one_day_after_another() {
    // 401 BC is six cycles of 146,097 days before 2000.
    let mut days = -6 * 146_097;
    for (year, month) in (-400..401).flat_map(|year| (1..=12).map(move |month| (year, month))) {
        for day in 1..=days_in_month(year, month) {
            let civil = Civil { year, month, day };
            assert_eq!((civil.days(), Civil::from_days(days)), (days, civil));
            days += 1;
        }
    }
}

#[test]
fn a_zone_is_named_as_postgresql_names_it() {
    let cases = [
        ("utc", "UTC", 0),
        ("asia/kolkata", "Asia/Kolkata", 19_800),
        ("-7", "<-07>+07", -25_200),
        ("5.5", "<+05:30>-05:30", 19_800),
        ("INTERVAL '-08:00'", "<-08>+08", -28_800),
        ("+03:00", "+03:00", -10_800),
        ("gmt-2", "GMT-2", 7200),
    ];
    for (setting, name, offset) in cases {
        let zone = TimeZone::parse(setting).unwrap();
        assert_eq!((zone.name(), zone.offset(0)), (name, offset));
        assert_eq!(TimeZone::parse(name).unwrap().offset(0), offset);
    }
    assert_eq!(TimeZone::parse("Mars").unwrap_err().state, SqlState::INVALID_PARAMETER_VALUE);
}

#[test]
fn relative_input_needs_a_present() {
    let zone = TimeZone::parse("America/New_York").unwrap();
    let refused = datetime::parse_date("today", &zone).unwrap_err();
    assert_eq!(refused.state, SqlState::FEATURE_NOT_SUPPORTED);
    assert_eq!(datetime::parse_date("today", &zone.with_now(0)), Ok(-1));
    assert_eq!(datetime::parse_timestamptz("now", &zone.with_now(7)), Ok(7));
}
