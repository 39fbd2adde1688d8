//! TPC-H's tables. Each step moves the oldest order, with its lines, to a new key.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use freshet_repr::{Arena, Column, Datum, Result, Row, TimeZone, Type, codec};
use tpchgen::distribution::Distributions;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen::text::TextPool;

use super::{Output, Shape, Workload};

/// A column is a name and a type: `i`nteger, `b`igint, `d`ate, `m`oney, or `c`har or `v`archar with a length.
#[rustfmt::skip]
const TABLES: [(&str, &str, &[usize]); 8] = [
    ("region", "r_regionkey:i r_name:c25 r_comment:v152", &[0]),
    ("nation", "n_nationkey:i n_name:c25 n_regionkey:i n_comment:v152", &[0]),
    ("part", "p_partkey:i p_name:v55 p_mfgr:c25 p_brand:c10 p_type:v25 p_size:i p_container:c10 \
        p_retailprice:m p_comment:v23", &[0]),
    ("supplier", "s_suppkey:i s_name:c25 s_address:v40 s_nationkey:i s_phone:c15 s_acctbal:m \
        s_comment:v101", &[0]),
    ("partsupp", "ps_partkey:i ps_suppkey:i ps_availqty:i ps_supplycost:m ps_comment:v199", &[0, 1]),
    ("customer", "c_custkey:i c_name:v25 c_address:v40 c_nationkey:i c_phone:c15 c_acctbal:m \
        c_mktsegment:c10 c_comment:v117", &[0]),
    ("orders", "o_orderkey:b o_custkey:i o_orderstatus:c1 o_totalprice:m o_orderdate:d \
        o_orderpriority:c15 o_clerk:c15 o_shippriority:i o_comment:v79", &[0]),
    ("lineitem", "l_orderkey:b l_partkey:i l_suppkey:i l_linenumber:i l_quantity:m \
        l_extendedprice:m l_discount:m l_tax:m l_returnflag:c1 l_linestatus:c1 l_shipdate:d \
        l_commitdate:d l_receiptdate:d l_shipinstruct:c25 l_shipmode:c10 l_comment:v44", &[0, 3]),
];

pub fn shapes() -> Vec<Shape> {
    let column = |written: &str| {
        let (name, ty) = written.split_once(':').unwrap_or_default();
        let length = ty[1..].parse().map_or(-1, |length: i32| length + 4);
        let (ty, typmod) = match &ty[..1] {
            "i" => (Type::Int4, -1),
            "b" => (Type::Int8, -1),
            "d" => (Type::Date, -1),
            "m" => (Type::Numeric, (15 << 16 | 2) + 4),
            "c" => (Type::Bpchar, length),
            _ => (Type::Varchar, length),
        };
        Column { typmod, ..Column::new(name, ty) }
    };
    TABLES.map(|(name, columns, key)| (name, columns.split(' ').map(column).collect(), key)).into()
}

pub struct Tpch {
    scale: f64,
    orders: u64,
    text: TextPool,
    columns: BTreeMap<&'static str, Vec<Column>>,
}

impl Tpch {
    pub fn new(scale: f64) -> Tpch {
        // Comments are cut from this pool. The standard one, of 300 MiB, is slow to generate.
        let text = TextPool::new(1 << 20, Distributions::static_default());
        let columns = shapes().into_iter().map(|(name, columns, _)| (name, columns)).collect();
        Tpch { scale, orders: (1_500_000.0 * scale) as u64, text, columns }
    }

    /// `moves` says how often the order has been moved, for a row that starts with its key.
    fn row(&self, table: &str, line: &dyn Display, moves: u64) -> Result<Row> {
        let (line, arena, mut row) = (line.to_string(), Arena::new(), Row::default());
        for (text, Column { ty, typmod, .. }) in line.split('|').zip(&self.columns[table]) {
            row.push(
                match codec::parse_modified(text, ty, *typmod, false, &TimeZone::default(), &arena)?
                {
                    // TPC-H uses a quarter of the keys.
                    Datum::Int(key) if row.bytes().is_empty() => {
                        Datum::Int(key + (moves * (4 * self.orders + 32)) as i64)
                    }
                    other => other,
                },
            );
        }
        Ok(row)
    }

    /// Shows `each` the rows of one of `parts` shares of the orders, each with its order's place in it.
    fn orders(
        &self,
        (part, parts): (i32, i32),
        output: &mut Output<'_, '_>,
        each: impl Fn(&mut Output<'_, '_>, &'static str, &dyn Display, u64) -> Result<()>,
    ) -> Result<()> {
        let (scale, words, text) = (self.scale, Distributions::static_default(), &self.text);
        if output.wants("orders") {
            let orders = OrderGenerator::new_with_distributions_and_text_pool(
                scale, part, parts, words, text,
            );
            orders
                .iter()
                .zip(0..)
                .try_for_each(|(order, place)| each(output, "orders", &order, place))?;
        }
        if output.wants("lineitem") {
            let items = LineItemGenerator::new_with_distributions_and_text_pool(
                scale, part, parts, words, text,
            );
            let mut begun = 0;
            for item in items.iter() {
                begun += u64::from(item.l_linenumber == 1);
                each(output, "lineitem", &item, begun - 1)?;
            }
        }
        Ok(())
    }

    fn add_all(
        &self,
        table: &'static str,
        lines: impl Iterator<Item = impl Display>,
        output: &mut Output<'_, '_>,
    ) -> Result<()> {
        let is_wanted = output.wants(table);
        lines
            .take_while(|_| is_wanted)
            .try_for_each(|line| output.add(table, &self.row(table, &line, 0)?))
    }
}

impl Workload for Tpch {
    fn fill(&self, offset: u64, output: &mut Output<'_, '_>) -> Result<()> {
        let (scale, words, text) = (self.scale, Distributions::static_default(), &self.text);
        self.add_all(
            "region",
            RegionGenerator::new_with_distributions_and_text_pool(words, text).iter(),
            output,
        )?;
        self.add_all(
            "nation",
            NationGenerator::new_with_distributions_and_text_pool(words, text).iter(),
            output,
        )?;
        let parts = PartGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
        self.add_all("part", parts.iter(), output)?;
        let suppliers =
            SupplierGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
        self.add_all("supplier", suppliers.iter(), output)?;
        let customers =
            CustomerGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
        self.add_all("customer", customers.iter(), output)?;
        // At small scales, a part can have one supplier twice.
        let (supplies, mut seen) =
            (PartSuppGenerator::new_with_text_pool(scale, 1, 1, text), Vec::new());
        let distinct = supplies.iter().filter(|supply| {
            seen.retain(|(part, _)| *part == supply.ps_partkey);
            let key = (supply.ps_partkey, supply.ps_suppkey);
            !seen.contains(&key) && *seen.push_mut(key) == key
        });
        self.add_all("partsupp", distinct, output)?;
        self.orders((1, 1), output, |output, table, line, place| {
            let moves = offset / self.orders + u64::from(place < offset % self.orders);
            output.add(table, &self.row(table, line, moves)?)
        })
    }

    fn advance(&self, mut offsets: Range<u64>, output: &mut Output<'_, '_>) -> Result<()> {
        offsets.try_for_each(|offset| {
            let (place, moves) = (offset % self.orders, offset / self.orders);
            self.orders((place as i32 + 1, self.orders as i32), output, |output, table, line, _| {
                output.remove(table, &self.row(table, line, moves)?)?;
                output.add(table, &self.row(table, line, moves + 1)?)
            })
        })
    }
}
