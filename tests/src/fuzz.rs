//! Mutates valid input of each kind that clients send, and sends it to the real server. Whatever
//! it answers, that must be no internal error, and what it has accepted must read back.

use anyhow::{Result, ensure};
use freshet_repr::Type;
use postgres::Client;
use rand::prelude::*;

use crate::functions::Values;
use crate::{Server, Sql, SqlError, Wire};

#[derive(clap::Args)]
pub struct Options {
    /// For each kind of input.
    #[arg(long, default_value_t = 100_000)]
    pub inputs: usize,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

const TYPES: &[&str] = &[
    "bool",
    "int2",
    "int4",
    "int8",
    "oid",
    "float4",
    "float8",
    "numeric",
    "text",
    "bpchar",
    "bytea",
    "uuid",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "interval",
    "json",
    "jsonb",
    "_int4",
    "_text",
    "_numeric",
];

#[rustfmt::skip]
const FRAGMENTS: &[&[u8]] = &[
    b"\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x80\0\0\0", b"\0\0\0\x01", b"\xc3\xa9", b"\\", b"\\.", b"\\N",
    b"\"", b"'", b",", b"\t", b"\n", b"\r", b"{", b"}", b"[", b"]", b"(", b")", b":", b"-", b"+", b".", b"e", b" ",
    b"9223372036854775807", b"2147483648", b"e999999", b" BC", b"infinity", b"\\u0000", b"\\ud800", b"[1:2147483647]=",
];

pub fn mutate(bytes: &mut Vec<u8>, random: &mut StdRng) {
    for _ in 0..random.random_range(1..4) {
        let mut stretch = || {
            let start = random.random_range(0..=bytes.len());
            start..bytes.len().min(start + [0, 1, 1, 2, 4, 8, 1000].choose(random).unwrap())
        };
        let (hole, other) = (stretch(), stretch());
        let filling = match random.random_range(0..5) {
            0 => Vec::new(),
            1 => bytes[other].repeat(random.random_range(1..20)),
            2 => Vec::from_iter(hole.clone().map(|_| random.random::<u8>())),
            _ => FRAGMENTS.choose(random).unwrap().to_vec(),
        };
        bytes.splice(hole, filling);
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn check<T>(outcome: Result<T, SqlError>, input: &[u8]) -> Result<Option<T>> {
    if let Err(error) = &outcome {
        ensure!(
            !error.state.is_empty() && !error.state.starts_with("XX"),
            "{error} for {}",
            input.escape_ascii()
        );
    }
    Ok(outcome.ok())
}

fn copy_in(client: &mut Client, sql: &str, bytes: &[u8]) -> Result<u64, SqlError> {
    let mut writer = client.copy_in(sql)?;
    // A refusal shows at the end.
    let _ = std::io::Write::write_all(&mut writer, bytes);
    Ok(writer.finish()?)
}

fn copy_out(client: &mut Client, sql: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut client.copy_out(sql)?, &mut bytes)?;
    Ok(bytes)
}

/// Returns how many of the mutated inputs were accepted.
pub fn run(server: &Server, options: &Options) -> Result<usize> {
    let (client, values) = (&mut server.connect(), &mut Values::new(options.seed));
    client.run("SET statement_timeout = '20s'");
    let mut accepted = 0;
    for _ in 0..options.inputs.div_ceil(30) {
        let names =
            Vec::from_iter((0..values.random.random_range(1..3)).map(|_| values.pick(TYPES)));
        let column = |(at, name): (usize, &&str)| {
            let text = values.of_type(&Type::from_catalog_name(name).expect("a built-in type"));
            format!("{}::{name} AS c{at}", quoted(&text))
        };
        let query =
            format!("SELECT {}", Vec::from_iter(names.iter().enumerate().map(column)).join(", "));
        if client
            .try_rows(&format!("DROP TABLE IF EXISTS t; CREATE TEMP TABLE t AS {query}"))
            .is_err()
        {
            continue;
        }
        for format in ["text", "csv", "binary"] {
            let valid = copy_out(client, &format!("COPY ({query}) TO STDOUT (FORMAT {format})"))?;
            for _ in 0..30 {
                // Past the signature, mostly.
                let kept = if format == "binary" && values.chance(90) { 25 } else { 0 };
                let mut tail = valid[kept.min(valid.len())..].to_vec();
                mutate(&mut tail, &mut values.random);
                let mut input = [&valid[..kept.min(valid.len())], &tail].concat();
                if kept > 0 && names.len() == 1 && tail.len() >= 2 {
                    input[21..25].copy_from_slice(&(tail.len() as u32 - 2).to_be_bytes());
                }
                client.run("BEGIN; DELETE FROM t");
                if check(
                    copy_in(client, &format!("COPY t FROM STDIN (FORMAT {format})"), &input),
                    &input,
                )?
                .is_some()
                {
                    accepted += 1;
                    check_round_trips(client, &input)?;
                }
                client.run("ROLLBACK");
            }
        }
        send_garbled_messages(server, &query, &mut values.random)?;
    }
    println!("{accepted} mutated inputs were accepted, and read back");
    Ok(accepted)
}

/// Through the packed row, and both forms of each value.
fn check_round_trips(client: &mut Client, input: &[u8]) -> Result<()> {
    let rows = client.sorted_rows("TABLE t");
    for format in ["text", "binary"] {
        let bytes = copy_out(client, &format!("COPY t TO STDOUT (FORMAT {format})"))?;
        client.run("DELETE FROM t");
        let again = copy_in(client, &format!("COPY t FROM STDIN (FORMAT {format})"), &bytes);
        let again = again.map(|_| client.sorted_rows("TABLE t"));
        ensure!(
            again.as_ref() == Ok(&rows),
            "{} gave {rows:?}, and as {format} {again:?}",
            input.escape_ascii()
        );
    }
    Ok(())
}

fn send_garbled_messages(server: &Server, query: &str, random: &mut StdRng) -> Result<()> {
    let bodies: [(u8, &[u8]); 5] = [
        (b'Q', &[query.as_bytes(), b"\0"].concat()),
        (b'P', b"\0SELECT $1::int4[], $2\0\0\x02\0\0\0\0\0\0\x06\xa4"),
        (b'B', b"\0\0\0\x02\0\0\0\x01\0\x02\0\0\0\x03{1}\0\0\0\x0a\0\x01\0\0\0\0\0\0\0\x07\0\x01\0\x01"),
        (b'D', b"P\0"),
        (b'E', b"\0\0\0\0\0"),
    ];
    let mut wire = Wire::connect(server.endpoint());
    let mut sent = Vec::new();
    for _ in 0..30 {
        let garbled = random.random_range(0..bodies.len());
        for (at, (kind, body)) in bodies.iter().enumerate() {
            let mut body = body.to_vec();
            if at == garbled {
                mutate(&mut body, random);
            }
            body.truncate(if at < 3 { 50_000 } else { 5_000 });
            sent.extend([&[*kind][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat());
        }
        sent.extend(b"S\0\0\0\x04");
    }
    wire.send_bytes(&[&sent[..], b"X\0\0\0\x04"].concat());
    let fault = wire
        .read_to_end()
        .into_iter()
        .find(|it| it.starts_with("ERROR XX") || it.starts_with("FATAL"));
    ensure!(fault.is_none(), "{fault:?} for {}", sent.escape_ascii());
    Ok(())
}
