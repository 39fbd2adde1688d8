//! Nexmark's queries 3, 4 and 7. A fact is a table's name, then a row of it.

use anyhow::{Context, Result};
use differential_dataflow::operators::CountTotal;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::Collection;

const WINDOW_MILLIS: i64 = 10_000;

/// The table's name and the first values.
fn fields<const N: usize>(fact: &str) -> Result<[&str; N]> {
    let (mut values, mut fields) = (fact.split('|'), [""; N]);
    for field in &mut fields {
        *field = values.next().context("a short row")?;
    }
    Ok(fields)
}

fn millis(text: &str) -> Result<i64> {
    Ok(Offset::UTC.to_timestamp(text.parse::<DateTime>()?)?.as_millisecond())
}

/// A fact of one of a join's two inputs, behind its key.
type Sided<A, B> = (u64, Result<A, B>);
type Keyed<'scope, V> = Collection<'scope, (u64, V)>;

fn sides<'scope, A: Clone + 'static, B: Clone + 'static>(
    facts: Collection<'scope, Sided<A, B>>,
) -> (Keyed<'scope, A>, Keyed<'scope, B>) {
    let left = facts.clone().flat_map(|(key, side)| Some((key, side.ok()?)));
    (left, facts.flat_map(|(key, side)| Some((key, side.err()?))))
}

pub fn parse_for_q3(fact: &str) -> Result<Option<Sided<String, u64>>> {
    Ok(match fields(fact)? {
        ["person"] => match fields(fact)? {
            [_, id, name, _, _, city, state @ ("or" | "id" | "ca")] => {
                Some((id.parse()?, Ok(format!("{name}|{city}|{state}"))))
            }
            _ => None,
        },
        ["auction"] => match fields(fact)? {
            [_, id, _, _, _, _, _, _, seller, "10"] => Some((seller.parse()?, Err(id.parse()?))),
            _ => None,
        },
        _ => None,
    })
}

pub fn q3(facts: Collection<'_, Sided<String, u64>>) -> Collection<'_, String> {
    let (sellers, auctions) = sides(facts);
    sellers.join_map(auctions, |_, seller, auction| format!("{seller}|{auction}"))
}

/// An auction's category, start and end, or a bid's price and time.
type Sale = Sided<(u32, i64, i64), (i64, i64)>;

pub fn parse_for_q4(fact: &str) -> Result<Option<Sale>> {
    Ok(match fields(fact)? {
        ["auction"] => {
            let [_, id, _, _, _, _, start, end, _, category] = fields(fact)?;
            Some((id.parse()?, Ok((category.parse()?, millis(start)?, millis(end)?))))
        }
        ["bid"] => {
            let [_, auction, _, price, _, _, time] = fields(fact)?;
            Some((auction.parse()?, Err((price.parse()?, millis(time)?))))
        }
        _ => None,
    })
}

pub fn q4(facts: Collection<'_, Sale>) -> Collection<'_, String> {
    let (auctions, bids) = sides(facts);
    let valid = auctions.join_core(bids.arrange_by_key(), |id, &(category, start, end), bid| {
        (start..=end).contains(&bid.1).then_some(((*id, category), bid.0))
    });
    let winning = valid.reduce(|_, prices, best| best.push((*prices[prices.len() - 1].0, 1isize)));
    let sums = winning.explode(|((_, category), price)| Some((category, (price as isize, 1isize))));
    sums.count_total().map(|(category, (sum, count))| format!("{category}|{}", sum / count))
}

/// The price, then the time and the row to show.
type Bid = (i64, (i64, String));

pub fn parse_for_q7(fact: &str) -> Result<Option<Bid>> {
    if fields(fact)? != ["bid"] {
        return Ok(None);
    }
    let [_, auction, bidder, price, _, _, time, extra] = fields(fact)?;
    let shown = [auction, price, bidder, time, extra].join("|");
    Ok(Some((price.parse()?, (millis(time)?, shown))))
}

pub fn q7(bids: Collection<'_, Bid>) -> Collection<'_, String> {
    // Two levels, so that a batch does not read all the prices of its window.
    let prices = bids.clone().map(|(price, (time, _))| ((time / WINDOW_MILLIS, time / 100), price));
    let highest = prices
        .reduce(|_, prices, best| best.push((*prices[prices.len() - 1].0, 1isize)))
        .map(|((window, _), price)| (window, price))
        .reduce(|_, prices, best| best.push((*prices[prices.len() - 1].0, 1isize)))
        .map(|(window, price)| (price, window * WINDOW_MILLIS));
    bids.join_core(highest.arrange_by_key(), |_, (time, shown), start| {
        (*start..=start + WINDOW_MILLIS).contains(time).then(|| shown.clone())
    })
}
