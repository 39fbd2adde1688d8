//! Nexmark's people, auctions and bids. The offset counts events.

use std::ops::Range;

use freshet_repr::datetime::timestamp_of;
use freshet_repr::{Column, Datum, Result, Row, Type};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;

use super::{Output, Shape, Workload};

pub fn shapes() -> Vec<Shape> {
    let column = |name: &str| {
        let ty = match name {
            "date_time" | "expires" => Type::TimestampTz,
            "id" | "initial_bid" | "reserve" | "seller" | "category" | "auction" | "bidder"
            | "price" => Type::Int8,
            _ => Type::Text,
        };
        Column::new(name, ty)
    };
    let columns = |names: &str| names.split(' ').map(column).collect();
    vec![
        ("person", columns("id name email_address credit_card city state date_time extra"), &[0]),
        (
            "auction",
            columns(
                "id item_name description initial_bid reserve date_time expires seller category extra",
            ),
            &[0],
        ),
        ("bid", columns("auction bidder price channel url date_time extra"), &[]),
    ]
}

pub struct Nexmark(EventGenerator);

impl Nexmark {
    /// The times of the events advance as if `rate` came each second.
    pub fn new(base_time: u64, rate: u64) -> Nexmark {
        let (first_rate, next_rate) = (rate.max(1) as usize, rate.max(1) as usize);
        Nexmark(EventGenerator::new(NexmarkConfig {
            base_time,
            first_rate,
            next_rate,
            ..Default::default()
        }))
    }
}

impl Workload for Nexmark {
    fn fill(&self, offset: u64, output: &mut Output<'_, '_>) -> Result<()> {
        self.advance(0..offset, output)
    }

    fn advance(&self, offsets: Range<u64>, output: &mut Output<'_, '_>) -> Result<()> {
        use Datum::Text;
        let int = |number: usize| Datum::Int(number as i64);
        let time = |milliseconds: u64| Datum::Timestamp(timestamp_of(milliseconds * 1000));
        for (event, _) in self.0.clone().with_offset(offsets.start).zip(offsets) {
            #[rustfmt::skip]
            let (table, row) = match &event {
                Event::Person(it) => ("person", Row::pack([
                    int(it.id), Text(&it.name), Text(&it.email_address), Text(&it.credit_card),
                    Text(&it.city), Text(&it.state), time(it.date_time), Text(&it.extra),
                ])),
                Event::Auction(it) => ("auction", Row::pack([
                    int(it.id), Text(&it.item_name), Text(&it.description), int(it.initial_bid),
                    int(it.reserve), time(it.date_time), time(it.expires), int(it.seller),
                    int(it.category), Text(&it.extra),
                ])),
                Event::Bid(it) => ("bid", Row::pack([
                    int(it.auction), int(it.bidder), int(it.price), Text(&it.channel), Text(&it.url),
                    time(it.date_time), Text(&it.extra),
                ])),
            };
            output.add(table, &row)?;
        }
        Ok(())
    }
}
