//! What Nexmark's queries 3, 4 and 7 need of a fact, which is a table's name, then a row of it.

use anyhow::{Context, Result};
use jiff::civil::DateTime;
use jiff::tz::Offset;

pub const WINDOW_MILLIS: i64 = 10_000;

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
pub type Sided<A, B> = (u64, Result<A, B>);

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

/// An auction's category, start and end, or a bid's price and time.
pub type Sale = Sided<(u32, i64, i64), (i64, i64)>;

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

/// The price, then the time and the row to show.
pub type Bid = (i64, (i64, String));

pub fn parse_for_q7(fact: &str) -> Result<Option<Bid>> {
    if fields(fact)? != ["bid"] {
        return Ok(None);
    }
    let [_, auction, bidder, price, _, _, time, extra] = fields(fact)?;
    let shown = [auction, price, bidder, time, extra].join("|");
    Ok(Some((price.parse()?, (millis(time)?, shown))))
}
