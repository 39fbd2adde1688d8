//! Nexmark's auctions: each query is a materialized view while the events arrive in commits.

use std::fmt::Write;

use ::nexmark::EventGenerator;
use ::nexmark::config::NexmarkConfig;
use ::nexmark::event::{Auction, Bid, Event, Person};
use anyhow::Result;

use super::handwritten::Handwritten;
use super::report::{Figure, Reach};
use super::{Bench, Session, check_rows, timed};

const SCHEMA: &str = "
    CREATE TABLE person (
        id bigint, name text, email_address text, credit_card text, city text, state text,
        date_time timestamp, extra text);
    CREATE TABLE auction (
        id bigint, item_name text, description text, initial_bid bigint, reserve bigint,
        date_time timestamp, expires timestamp, seller bigint, category bigint, extra text);
    CREATE TABLE bid (
        auction bigint, bidder bigint, price bigint, channel text, url text, date_time timestamp,
        extra text)";

/// One query for each paragraph, from q0 on.
const QUERIES: &str = include_str!("nexmark.sql");
const WRITTEN_BY_HAND: [&str; 3] = ["q3", "q4", "q7"];
const COMMITS: usize = 20;

/// Each table with its new rows.
type Commit = [(&'static str, String); 3];

pub fn parts() -> Vec<String> {
    (0..10).map(|number| format!("q{number}")).collect()
}

pub fn run(bench: &Bench) -> Result<()> {
    let events = bench.size(1_000_000, 1000) / COMMITS * COMMITS;
    let commits = generate(events)?;
    let postgres = bench.postgres();
    let mut oracle = postgres.as_ref().map(|it| bench.connect(it.endpoint())).transpose()?;
    match &mut oracle {
        Some(oracle) => {
            oracle.run(SCHEMA)?;
            load(oracle, &commits)?;
            oracle.vacuum()?;
        }
        None => bench.report.left_out("the check of these results", "it needs PostgreSQL"),
    }
    let queries = parts().into_iter().zip(QUERIES.split("\n\n"));
    for (name, query) in queries.filter(|(name, _)| bench.wants(name)) {
        let expected = oracle.as_mut().map(|oracle| oracle.rows(query)).transpose()?;
        let check = |what: &str, rows: &[String]| {
            expected.iter().try_for_each(|it| check_rows(&format!("{what} {name}"), rows, it))
        };
        let mut peers = Vec::new();
        for engine in ["differential", "dbsp"].iter().filter(|_| WRITTEN_BY_HAND.contains(&&*name))
        {
            let Some(mut peer) = Handwritten::start(bench, engine, &name)? else { continue };
            let facts: Vec<_> = commits.iter().map(facts).collect();
            let theirs = bench.attempt(|| {
                let feed =
                    || facts.iter().try_for_each(|it| peer.send(it).and_then(|()| peer.commit()));
                let ((), time) = timed(feed)?;
                check(&format!("{engine}'s"), &peer.rows_starting_with("")?)?;
                Ok(Figure::rate(events, time))
            })?;
            let reach = if name == "q7" { Reach::Better(1.0) } else { Reach::Within(2.0) };
            peers.push((*engine, Some(theirs), Some(reach)));
        }

        let server = bench.freshet();
        let session = &mut bench.connect(server.endpoint())?;
        session.run(&format!("{SCHEMA}; CREATE MATERIALIZED VIEW result AS {query}"))?;
        let ours = bench.attempt(|| {
            let ((), time) = timed(|| {
                load(session, &commits)?;
                session.run("SELECT * FROM result LIMIT 1")
            })?;
            check("Freshet's", &session.rows("SELECT * FROM result")?)?;
            Ok(Figure::rate(events, time))
        })?;
        bench.report.compare(&format!("{name}, events"), ours, &peers);
        bench.report_footprint(&server);
    }
    Ok(())
}

fn load(session: &mut Session, commits: &[Commit]) -> Result<()> {
    commits.iter().try_for_each(|tables| session.commit(tables))
}

fn facts(commit: &Commit) -> String {
    let rows = commit.iter().flat_map(|(table, rows)| rows.lines().map(move |row| (table, row)));
    rows.map(|(table, row)| format!("+{table}|{row}\n")).collect()
}

fn generate(events: usize) -> Result<Vec<Commit>> {
    let config = NexmarkConfig { base_time: 1_700_000_000_000, ..NexmarkConfig::default() };
    let empty = ["person", "auction", "bid"].map(|table| (table, String::new()));
    let mut commits = vec![empty; COMMITS];
    let text = |millis: u64| {
        jiff::Timestamp::from_millisecond(millis as i64).map(|time| time.strftime("%F %T%.f"))
    };
    for (number, event) in EventGenerator::new(config).take(events).enumerate() {
        let [(_, people), (_, auctions), (_, bids)] = &mut commits[number * COMMITS / events];
        match event {
            Event::Person(it) => {
                let Person { id, name, email_address, credit_card, city, state, extra, .. } = &it;
                let time = text(it.date_time)?;
                write!(people, "{id}|{name}|{email_address}|{credit_card}|")?;
                writeln!(people, "{city}|{state}|{time}|{extra}")?;
            }
            Event::Auction(it) => {
                let Auction { id, item_name, description, initial_bid, reserve, .. } = &it;
                let (start, end) = (text(it.date_time)?, text(it.expires)?);
                write!(auctions, "{id}|{item_name}|{description}|{initial_bid}|{reserve}|")?;
                writeln!(auctions, "{start}|{end}|{}|{}|{}", it.seller, it.category, it.extra)?;
            }
            Event::Bid(Bid { auction, bidder, price, channel, url, date_time, extra }) => {
                let time = text(date_time)?;
                writeln!(bids, "{auction}|{bidder}|{price}|{channel}|{url}|{time}|{extra}")?;
            }
        }
    }
    Ok(commits)
}
