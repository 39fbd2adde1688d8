//! TPC-H's tables, as text for COPY.

use std::fmt::Display;

use tpchgen::distribution::Distributions;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen::text::TextPool;

pub const SCHEMA: &str = "
    CREATE TABLE region (r_regionkey int PRIMARY KEY, r_name char(25), r_comment varchar(152));
    CREATE TABLE nation (
        n_nationkey int PRIMARY KEY, n_name char(25), n_regionkey int, n_comment varchar(152));
    CREATE TABLE part (
        p_partkey int PRIMARY KEY, p_name varchar(55), p_mfgr char(25), p_brand char(10),
        p_type varchar(25), p_size int, p_container char(10), p_retailprice numeric(15, 2),
        p_comment varchar(23));
    CREATE TABLE supplier (
        s_suppkey int PRIMARY KEY, s_name char(25), s_address varchar(40), s_nationkey int,
        s_phone char(15), s_acctbal numeric(15, 2), s_comment varchar(101));
    CREATE TABLE partsupp (
        ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost numeric(15, 2),
        ps_comment varchar(199), PRIMARY KEY (ps_partkey, ps_suppkey));
    CREATE TABLE customer (
        c_custkey int PRIMARY KEY, c_name varchar(25), c_address varchar(40), c_nationkey int,
        c_phone char(15), c_acctbal numeric(15, 2), c_mktsegment char(10), c_comment varchar(117));
    CREATE TABLE orders (
        o_orderkey bigint PRIMARY KEY, o_custkey int, o_orderstatus char(1),
        o_totalprice numeric(15, 2), o_orderdate date, o_orderpriority char(15), o_clerk char(15),
        o_shippriority int, o_comment varchar(79));
    CREATE TABLE lineitem (
        l_orderkey bigint, l_partkey int, l_suppkey int, l_linenumber int,
        l_quantity numeric(15, 2), l_extendedprice numeric(15, 2), l_discount numeric(15, 2),
        l_tax numeric(15, 2), l_returnflag char(1), l_linestatus char(1), l_shipdate date,
        l_commitdate date, l_receiptdate date, l_shipinstruct char(25), l_shipmode char(10),
        l_comment varchar(44), PRIMARY KEY (l_orderkey, l_linenumber))";

pub struct Data {
    scale: f64,
    text: TextPool,
}

impl Data {
    pub fn new(scale: f64) -> Self {
        // Comments are cut from this pool. The standard one, of 300 MiB, is slow to generate.
        Data { scale, text: TextPool::new(1 << 20, Distributions::static_default()) }
    }

    pub fn all_but_orders(&self) -> Vec<(&'static str, String)> {
        let (scale, words, text) = (self.scale, Distributions::static_default(), &self.text);
        let region = RegionGenerator::new_with_distributions_and_text_pool(words, text);
        let nation = NationGenerator::new_with_distributions_and_text_pool(words, text);
        let part = PartGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
        let supplier =
            SupplierGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
        let partsupp = PartSuppGenerator::new_with_text_pool(scale, 1, 1, text);
        let customer =
            CustomerGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
        vec![
            ("region", lines(region.iter())),
            ("nation", lines(nation.iter())),
            ("part", lines(part.iter())),
            ("supplier", lines(supplier.iter())),
            ("partsupp", lines(partsupp.iter())),
            ("customer", lines(customer.iter())),
        ]
    }

    /// The `nth` of `parts` equal shares of the orders, with their line items.
    pub fn orders(&self, nth: i32, parts: i32) -> Vec<(&'static str, String)> {
        let (scale, words, text) = (self.scale, Distributions::static_default(), &self.text);
        let orders =
            OrderGenerator::new_with_distributions_and_text_pool(scale, nth, parts, words, text);
        let items =
            LineItemGenerator::new_with_distributions_and_text_pool(scale, nth, parts, words, text);
        vec![("orders", lines(orders.iter())), ("lineitem", lines(items.iter()))]
    }
}

/// The generator ends every value with `|`, the last one too.
fn lines(rows: impl Iterator<Item = impl Display>) -> String {
    rows.map(|row| row.to_string().trim_end_matches('|').to_owned() + "\n").collect()
}
