//! `dbsp-peer <query> <workers> [<folder> <megabytes>]`, where the last two turn its storage on.

#[path = "../../src/events.rs"]
mod events;
#[path = "../../src/lines.rs"]
mod lines;

use anyhow::{Result, bail};
use dbsp::circuit::{CircuitConfig, CircuitStorageConfig, StorageConfig, StorageOptions};
use dbsp::operator::Max;
use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::{Tup2, Tup3};
use dbsp::{DBData, OrdIndexedZSet, OrdZSet, RootCircuit, Runtime, Stream, ZWeight};

use crate::events::{Sided, WINDOW_MILLIS};
use crate::lines::{Output, Parse, Request};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Keyed<V> = Stream<RootCircuit, OrdIndexedZSet<u64, V>>;
type Shown = Stream<RootCircuit, OrdZSet<String>>;

fn main() -> Result<()> {
    let (name, workers) = lines::arguments()?;
    match &*name {
        "q3" => serve(workers, events::parse_for_q3, q3),
        "q4" => serve(workers, parse_for_q4, q4),
        "q7" => serve(workers, parse_for_q7, q7),
        "latest" => serve(workers, parse_for_latest, latest),
        _ => bail!("there is no query {name:?}"),
    }
}

fn serve<A: DBData, B: DBData>(
    workers: usize,
    parse: Parse<Sided<A, B>>,
    build: fn(Keyed<A>, Keyed<B>) -> Shown,
) -> Result<()> {
    let mut config = CircuitConfig::with_workers(workers);
    if let [folder, megabytes] = &std::env::args().skip(3).collect::<Vec<_>>()[..] {
        let megabytes: usize = megabytes.parse()?;
        let storage = CircuitStorageConfig::for_config(
            StorageConfig { path: folder.clone(), cache: Default::default() },
            StorageOptions { cache_mib: Some(megabytes * 2 / 5), ..StorageOptions::default() },
        )?;
        config = config.with_storage(Some(storage));
    }
    let (mut runtime, (left, right, changes)) = Runtime::init_circuit(config, move |circuit| {
        let (left_facts, left) = circuit.add_input_indexed_zset();
        let (right_facts, right) = circuit.add_input_indexed_zset();
        Ok((left, right, build(left_facts, right_facts).accumulate_output()))
    })?;
    let (output, mut lefts, mut rights) = (Output::default(), Vec::new(), Vec::new());
    lines::obey(parse, &output, |request| {
        match request {
            Request::Update((key, side), diff) => match side {
                Ok(fact) => lefts.push(Tup2(key, Tup2(fact, diff as ZWeight))),
                Err(fact) => rights.push(Tup2(key, Tup2(fact, diff as ZWeight))),
            },
            Request::Commit => {
                left.append(&mut lefts);
                right.append(&mut rights);
                runtime.transaction()?;
                let mut output = output.lock().unwrap();
                for (row, (), diff) in changes.concat().consolidate().iter() {
                    *output.entry(row).or_default() += diff as isize;
                }
            }
        }
        Ok(())
    })
}

fn q3(sellers: Keyed<String>, auctions: Keyed<u64>) -> Shown {
    sellers.join(&auctions, |_, seller, auction| format!("{seller}|{auction}"))
}

/// The category, the start and the end.
type Auction = Tup3<u32, i64, i64>;
/// The price and the time.
type Offer = Tup2<i64, i64>;

fn parse_for_q4(fact: &str) -> Result<Option<Sided<Auction, Offer>>> {
    let sale = events::parse_for_q4(fact)?;
    Ok(sale.map(|(key, side)| (key, side.map(Tup3::from).map_err(Tup2::from))))
}

fn q4(auctions: Keyed<Auction>, bids: Keyed<Offer>) -> Shown {
    let valid =
        auctions.join_index(&bids, |id, &Tup3(category, start, end), &Tup2(price, time)| {
            (start..=end).contains(&time).then_some((Tup2(*id, category), price))
        });
    valid
        .aggregate(Max)
        .map_index(|(Tup2(_, category), price)| (*category, *price))
        .aggregate_linear_postprocess(|price| Tup2(*price, 1i64), |Tup2(sum, count)| sum / count)
        .map(|(category, average)| format!("{category}|{average}"))
}

/// The time and the row to show, under the price.
type Bid = Tup2<i64, String>;

fn parse_for_q7(fact: &str) -> Result<Option<Sided<Bid, ()>>> {
    Ok(events::parse_for_q7(fact)?.map(|(price, bid)| (price as u64, Ok(Tup2::from(bid)))))
}

fn q7(bids: Keyed<Bid>, _: Keyed<()>) -> Shown {
    let highest = bids
        .map_index(|(price, Tup2(time, _))| (time / WINDOW_MILLIS, *price))
        .aggregate(Max)
        .map_index(|(window, price)| (*price, window * WINDOW_MILLIS));
    bids.join_flatmap(&highest, |_, Tup2(time, shown), start| {
        (*start..=start + WINDOW_MILLIS).contains(time).then(|| shown.clone())
    })
}

fn parse_for_latest(fact: &str) -> Result<Option<Sided<String, u64>>> {
    Ok(Some(match fact.split('|').collect::<Vec<_>>()[..] {
        ["fact", _, owner, tag] => (owner.parse()?, Ok(tag.to_owned())),
        ["owner", id, region] => (id.parse()?, Err(region.parse()?)),
        _ => bail!("cannot understand {fact:?}"),
    }))
}

fn latest(tags: Keyed<String>, regions: Keyed<u64>) -> Shown {
    tags.join_index(&regions, |owner, tag, region| Some((*owner, format!("{tag}{region}"))))
        .aggregate(Max)
        .map(|(owner, tag)| format!("{owner}|{tag}"))
}
