//! A shop's orders and customers under three views: small writes, and reads by key.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::report::{Figure, Outcome, Reach};
use super::{Bench, Session, check_rows, pgbench, timed};
use crate::Endpoint;

const TABLES: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, name text, region int);
    CREATE TABLE orders (id int PRIMARY KEY, customer int, amount int, note text)";

const REGIONS: usize = 20;
const LARGE: i64 = 900;

/// Each view's name, columns and query.
const VIEWS: [(&str, &str, &str); 3] = [
    (
        "by_customer",
        "customer, n, total",
        "SELECT customer, count(*) AS n, sum(amount) AS total FROM orders GROUP BY customer",
    ),
    (
        "by_region",
        "region, n, total",
        "SELECT c.region, count(*) AS n, sum(o.amount) AS total
         FROM orders o JOIN customers c ON c.id = o.customer GROUP BY c.region",
    ),
    (
        "large_orders",
        "id, customer, name, amount",
        "SELECT o.id, c.id AS customer, c.name, o.amount
         FROM orders o JOIN customers c ON c.id = o.customer WHERE o.amount > 900",
    ),
];

const UPDATE: &str = "UPDATE orders SET amount = amount + 1 WHERE id = $1";
const READ: &str = "SELECT total FROM by_customer WHERE customer = $1";

#[derive(Clone, Copy, PartialEq)]
enum System {
    Freshet,
    WithoutViews,
    Ivm,
    /// PostgreSQL with views that are never refreshed.
    Stale,
}

pub fn writes(bench: &Bench) -> Result<()> {
    let (mut plain, mut ivm) = (None, None);
    if let Some(postgres) = bench.postgres() {
        let mut shop = Shop::open(bench, postgres.endpoint(), System::WithoutViews)?;
        plain = Some(bench.attempt(|| shop.updates(pgbench::CLIENTS))?);

        let available = "SELECT name FROM pg_available_extensions WHERE name = 'pg_ivm'";
        if shop.session.rows(available)?.is_empty() {
            bench.report.left_out("pg_ivm", "this PostgreSQL does not have it");
        } else {
            postgres.reset();
            postgres.endpoint().psql(
                "CREATE EXTENSION pg_ivm;
                 ALTER DATABASE freshet SET session_preload_libraries = pg_ivm;
                 ALTER DATABASE freshet SET search_path = public, pgivm",
            );
            ivm = Some(Shop::open(bench, postgres.endpoint(), System::Ivm)?.both_loads()?);
        }
    }

    let server = bench.freshet();
    let mut shop = Shop::open(bench, server.endpoint(), System::Freshet)?;
    bench.settle(&server);
    let (updates, pairs) = shop.both_loads()?;
    let peers = [
        ("PostgreSQL, no views", plain, Some(Reach::Better(1.0))),
        ("pg_ivm", ivm.map(|it| it.0), Some(Reach::Better(20.0))),
    ];
    bench.report.compare("one-row UPDATEs, 8 clients", updates, &peers);
    let peers = [("pg_ivm", ivm.map(|it| it.1), Some(Reach::Better(5.0)))];
    bench.report.compare("UPDATE then read, 1 client", pairs, &peers);
    for clients in [64, 512].map(|full| bench.size(full, 9).min(full)) {
        bench.settle(&server);
        let many = bench.attempt(|| shop.updates(clients))?;
        let peers = [("8 clients", Some(updates), Some(Reach::Better(1.0)))];
        bench.report.compare(&format!("one-row UPDATEs, {clients} clients"), many, &peers);
    }
    Ok(())
}

pub fn reads(bench: &Bench) -> Result<()> {
    let theirs = bench.postgres().map(|postgres| {
        bench.attempt(|| Shop::open(bench, postgres.endpoint(), System::Stale)?.point_reads())
    });
    let peers = [("PostgreSQL", theirs.transpose()?, Some(Reach::Better(1.5)))];

    let server = bench.freshet();
    let mut shop = Shop::open(bench, server.endpoint(), System::Freshet)?;
    bench.settle(&server);
    let ours = bench.attempt(|| shop.point_reads())?;
    bench.report.compare("point reads of a view, 8 clients", ours, &peers);
    Ok(())
}

/// One system's shop, and what its tables must hold. Ids are positions.
struct Shop<'a> {
    bench: &'a Bench<'a>,
    endpoint: Endpoint,
    session: Session,
    system: System,
    customers: usize,
    /// Each order's customer and amount.
    orders: Vec<(usize, i64)>,
}

impl<'a> Shop<'a> {
    fn open(bench: &'a Bench, endpoint: Endpoint, system: System) -> Result<Self> {
        let random = &mut StdRng::seed_from_u64(12);
        let customers = bench.size(10_000, 10);
        let order = |id| (id % customers, random.random_range(1..=1000));
        let orders: Vec<_> = (0..customers * 20).map(order).collect();

        let mut session = bench.connect(endpoint)?;
        session.run(TABLES)?;
        let line = |id| format!("{id}|Customer {id}|{}\n", id % REGIONS);
        session.copy("customers", (0..customers).map(line).collect::<String>().as_bytes())?;
        let line = |(id, &(customer, amount))| format!("{id}|{customer}|{amount}|Order {id}\n");
        session
            .copy("orders", orders.iter().enumerate().map(line).collect::<String>().as_bytes())?;

        for (name, _, query) in VIEWS {
            match system {
                System::WithoutViews => {}
                // It gives each view a unique index.
                System::Ivm => session.run(&format!("SELECT create_immv('{name}', '{query}')"))?,
                _ => session.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"))?,
            }
        }
        if matches!(system, System::Freshet | System::Stale) {
            session.run("CREATE INDEX ON by_customer (customer)")?;
        }
        if system != System::Freshet {
            session.vacuum()?;
        }
        let mut shop = Shop { bench, endpoint, session, system, customers, orders };
        shop.check_views()?;
        Ok(shop)
    }

    fn both_loads(&mut self) -> Result<(Outcome, Outcome)> {
        let updates = self.bench.attempt(|| self.updates(pgbench::CLIENTS))?;
        // After a load that was cut short, the amounts are unknown.
        Ok((updates, self.bench.attempt(|| updates.map(|_| self.updates_and_reads())?)?))
    }

    fn updates(&mut self, clients: usize) -> Result<Figure> {
        let last = self.orders.len() - 1;
        let script = format!("\\set id random(0, {last})\n{};", UPDATE.replace("$1", ":id"));
        let (count, time) = timed(|| {
            let count = pgbench::run(self.bench, self.endpoint, &script, clients)?;
            self.await_views()?;
            Ok(count)
        })?;

        // Only pgbench knows which orders it chose, but each of its UPDATEs added one.
        let rows = self.session.client.query("SELECT id, amount FROM orders", &[])?;
        ensure!(rows.len() == self.orders.len(), "{} orders are left", rows.len());
        let mut added = 0;
        for row in rows {
            let amount = i64::from(row.get::<_, i32>(1));
            added += amount
                - std::mem::replace(&mut self.orders[row.get::<_, i32>(0) as usize].1, amount);
        }
        ensure!(added == count as i64, "{count} UPDATEs added {added}");
        self.check_views()?;
        Ok(Figure::rate(count, time))
    }

    fn updates_and_reads(&mut self) -> Result<Figure> {
        let random = &mut StdRng::seed_from_u64(12);
        let mut totals = self.totals(|customer| customer);
        let client = &mut self.session.client;
        let (update, read) = (client.prepare(UPDATE)?, client.prepare(READ)?);
        let (started, mut count) = (Instant::now(), 0);
        while count < 10 || started.elapsed() < self.bench.seconds(5.0) {
            let id = random.random_range(0..self.orders.len());
            let (customer, amount) = &mut self.orders[id];
            let (_, expected) = totals.entry(*customer).or_default();
            (*amount, *expected) = (*amount + 1, *expected + 1);
            client.execute(&update, &[&(id as i32)])?;
            let total: i64 = client.query_one(&read, &[&(*customer as i32)])?.get(0);
            ensure!(total == *expected, "customer {customer} has {total} in place of {expected}");
            count += 1;
        }
        self.await_views()?;
        let time = started.elapsed();
        self.check_views()?;
        Ok(Figure::rate(count, time))
    }

    fn point_reads(&mut self) -> Result<Figure> {
        // pgbench discards what it reads, so its statement is checked here, on every key.
        let read = self.session.client.prepare(READ)?;
        for (customer, (_, expected)) in self.totals(|customer| customer) {
            let total: i64 = self.session.client.query_one(&read, &[&(customer as i32)])?.get(0);
            ensure!(total == expected, "customer {customer} has {total} in place of {expected}");
        }
        let last = self.customers - 1;
        let script = format!("\\set id random(0, {last})\n{};", READ.replace("$1", ":id"));
        let (count, time) =
            timed(|| pgbench::run(self.bench, self.endpoint, &script, pgbench::CLIENTS))?;
        Ok(Figure::rate(count, time))
    }

    /// Returns once every view and index has done the work that it owes.
    fn await_views(&mut self) -> Result<()> {
        if self.system == System::Freshet {
            for (name, ..) in VIEWS {
                self.session.run(&format!("SELECT * FROM {name} LIMIT 1"))?;
            }
            self.session.run(&READ.replace("$1", "0"))?;
        }
        Ok(())
    }

    /// The count and sum of the orders in each group of customers.
    fn totals(&self, group: impl Fn(usize) -> usize) -> BTreeMap<usize, (i64, i64)> {
        let mut totals = BTreeMap::new();
        for &(customer, amount) in &self.orders {
            let (count, total) = totals.entry(group(customer)).or_insert((0, 0));
            (*count, *total) = (*count + 1, *total + amount);
        }
        totals
    }

    fn check_views(&mut self) -> Result<()> {
        if self.system == System::WithoutViews {
            return Ok(());
        }
        let line = |(key, (count, total))| format!("{key}|{count}|{total}");
        let large = self.orders.iter().enumerate().filter(|(_, order)| order.1 > LARGE);
        let expected: [Vec<_>; 3] = [
            self.totals(|customer| customer).into_iter().map(line).collect(),
            self.totals(|customer| customer % REGIONS).into_iter().map(line).collect(),
            large
                .map(|(id, (who, amount))| format!("{id}|{who}|Customer {who}|{amount}"))
                .collect(),
        ];
        for ((name, columns, _), expected) in VIEWS.iter().zip(expected) {
            let rows = self.session.rows(&format!("SELECT {columns} FROM {name}"))?;
            check_rows(name, &rows, &expected)?;
        }
        Ok(())
    }
}
