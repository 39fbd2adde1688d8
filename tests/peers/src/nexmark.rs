//! Nexmark's queries 3, 4 and 7.

use differential_dataflow::operators::CountTotal;

use crate::Collection;
use crate::events::{Bid, Sale, Sided, WINDOW_MILLIS};

type Keyed<'scope, V> = Collection<'scope, (u64, V)>;

fn sides<'scope, A: Clone + 'static, B: Clone + 'static>(
    facts: Collection<'scope, Sided<A, B>>,
) -> (Keyed<'scope, A>, Keyed<'scope, B>) {
    let left = facts.clone().flat_map(|(key, side)| Some((key, side.ok()?)));
    (left, facts.flat_map(|(key, side)| Some((key, side.err()?))))
}

pub fn q3(facts: Collection<'_, Sided<String, u64>>) -> Collection<'_, String> {
    let (sellers, auctions) = sides(facts);
    sellers.join_map(auctions, |_, seller, auction| format!("{seller}|{auction}"))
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
