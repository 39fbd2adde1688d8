//! The server's state in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use freshet_catalog::{Catalog, Item, Object};
use freshet_connectors::Health;
use freshet_coordinator::{ClusterStatus, Coordinator, DataflowStatus, LATENCY_BOUNDS, Snapshot};
use freshet_repr::{ClusterId, Datum, Interrupt, Time};
use freshet_storage::ReadAt;

use crate::connectors::copied;

/// A cluster whose controller takes longer to answer is shown as down.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Page(String);

/// As it stands between braces.
type Labels = String;

fn label(name: &str, value: &str) -> Labels {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn labels_of(object: &Object, catalog: &Catalog) -> Labels {
    let schema = catalog.schema_of(object);
    let database = schema.and_then(|schema| catalog.get(schema.parent?));
    let [database, schema] = [database, schema].map(|it| it.map_or("", |it| &it.name));
    [label("database", database), label("schema", schema), label("name", &object.name)].join(",")
}

fn seconds(micros: Time) -> f64 {
    micros as f64 / 1e6
}

impl Page {
    fn heading(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP freshet_{name} {help}\n# TYPE freshet_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let labels = if labels.is_empty() { String::new() } else { format!("{{{labels}}}") };
        let _ = writeln!(self.0, "freshet_{name}{labels} {value}");
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.heading(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self.sample(name, "", value);
    }

    fn gauges<L: AsRef<str>, V: Display>(
        &mut self,
        name: &str,
        help: &str,
        all: impl Iterator<Item = (L, V)>,
    ) {
        self.heading(name, "gauge", help);
        all.for_each(|(labels, value)| self.sample(name, labels.as_ref(), value));
    }

    fn commits(&mut self, coordinator: &Coordinator) {
        let (statistics, read) =
            (&coordinator.statistics, |it: &AtomicU64| it.load(Ordering::Relaxed));
        self.heading(
            "commit_seconds",
            "histogram",
            "The time from asking to commit until that is durable.",
        );
        let bounds =
            LATENCY_BOUNDS.iter().map(|bound| seconds(*bound).to_string()).chain(["+Inf".into()]);
        let mut count = 0;
        for (bound, commits) in bounds.zip(&statistics.commits) {
            count += read(commits);
            self.sample("commit_seconds_bucket", &label("le", &bound), count);
        }
        self.sample("commit_seconds_sum", "", seconds(read(&statistics.commit_micros)));
        self.sample("commit_seconds_count", "", count);
        self.single("commits_total", "Commits that have written.", count);
        self.single(
            "conflicts_total",
            "Commits that have lost a conflict.",
            read(&statistics.conflicts),
        );
    }

    fn clusters(&mut self, coordinator: &Coordinator, catalog: &Catalog) {
        let status = |cluster: &Object| {
            let interrupt = Interrupt::default();
            interrupt.set_timeout(Some(PATIENCE));
            let status = coordinator.status(ClusterId(cluster.id.0), &interrupt).ok().flatten();
            (label("cluster", &cluster.name), status)
        };
        let clusters = catalog.objects().filter(|it| matches!(it.item, Item::Cluster(_)));
        let clusters = Vec::from_iter(clusters.map(|cluster| status(cluster)));
        let is_up = |it: &ClusterStatus| it.workers.is_some() && it.trouble.is_none();
        let up =
            clusters.iter().map(|(labels, it)| (labels, u8::from(it.as_ref().is_some_and(is_up))));
        self.gauges("cluster_up", "Whether all its workers answer.", up);

        let mut views = Vec::new();
        for (cluster, status) in &clusters {
            let dataflows = status.iter().flat_map(|status| &status.dataflows);
            views.extend(dataflows.filter_map(|dataflow| {
                Some((
                    format!("{},{cluster}", labels_of(catalog.get(dataflow.id)?, catalog)),
                    dataflow,
                ))
            }));
        }
        type Figure = fn(&DataflowStatus) -> f64;
        let figures: [(&str, &str, Figure); 6] = [
            ("view_up", "Whether a view or index is built and maintained.", |it| {
                f64::from(it.is_built && it.error.is_none())
            }),
            ("view_lag_seconds", "How long it has owed its oldest work.", |it| {
                it.lag.as_secs_f64()
            }),
            ("view_memory_bytes", "What its state takes in memory.", |it| {
                it.footprint.memory_bytes as f64
            }),
            ("view_disk_bytes", "What its state takes on disk.", |it| {
                it.footprint.disk_bytes as f64
            }),
            ("view_build_progress", "The part of its inputs that its build has read.", |it| {
                it.progress
            }),
            ("view_arranged_rows", "The rows in its arrangements.", |it| it.footprint.rows as f64),
        ];
        for (name, help, figure) in figures {
            self.gauges(name, help, views.iter().map(|(labels, it)| (labels, figure(it))));
        }
    }

    fn view_errors(&mut self, snapshot: &Snapshot) {
        let catalog = snapshot.catalog();
        let has_errors = |object: &Object| {
            let Item::MaterializedView(view) = &object.item else { return None };
            let (collection, mut has_errors) = (snapshot.collection(view.view.collection)?, false);
            let visit = |_| {
                has_errors = true;
                false
            };
            collection.visit_errors(snapshot.time(), &Interrupt::default(), visit).ok()?;
            Some((labels_of(object, catalog), u8::from(has_errors)))
        };
        let views = catalog.objects().filter_map(|object| has_errors(object));
        self.gauges(
            "view_failing",
            "Whether a materialized view holds an error, so that its reads fail.",
            views,
        );
    }

    fn connectors(&mut self, coordinator: &Coordinator, snapshot: &Snapshot) {
        let (catalog, connectors) = (snapshot.catalog(), coordinator.connectors());
        let is_up = |owner| {
            u8::from(
                connectors.failure(owner).is_none()
                    && matches!(connectors.health(owner), Health::Running),
            )
        };
        let sinks = catalog.connectors().filter(|it| matches!(it.item, Item::Sink(_)));
        self.gauges(
            "sink_up",
            "Whether it runs.",
            sinks.map(|it| (labels_of(it, catalog), is_up(it.id.0))),
        );

        let sources = Vec::from_iter(catalog.connectors().filter_map(|source| {
            Some((labels_of(source, catalog), snapshot.shard(catalog.progress_of(source)?)?))
        }));
        self.gauges(
            "source_up",
            "Whether it runs.",
            sources.iter().map(|(it, shard)| (it, is_up(shard.id.0))),
        );
        let times = sources.iter().map(|(labels, shard)| (labels, seconds(shard.upper())));
        self.gauges("source_progress_timestamp_seconds", "When its position last moved.", times);
        let lags = Vec::from_iter(sources.iter().filter_map(|(labels, shard)| {
            Some((labels, connectors.source(shard.id.0)?.progress.lag()?))
        }));
        let bytes = lags.iter().filter_map(|(labels, lag)| Some((labels, lag.bytes?)));
        self.gauges("source_lag_bytes", "How much of upstream's log it has yet to read.", bytes);
        let records = lags.iter().filter_map(|(labels, lag)| Some((labels, lag.records?)));
        self.gauges("source_lag_records", "How many records it has yet to read.", records);
        let ages = lags
            .iter()
            .map(|(labels, lag)| (labels, lag.age(coordinator.new_stamp()).as_secs_f64()));
        self.gauges("source_lag_seconds", "How long ago upstream was as it is here.", ages);
        let copies =
            Vec::from_iter(catalog.connectors().filter_map(|it| {
                Some((labels_of(it, catalog), copied(coordinator, catalog, it)?))
            }));
        let rows = copies.iter().map(|(labels, it)| (labels, it.rows));
        self.gauges("source_snapshot_rows", "The rows that its copies under way have read.", rows);
        let estimates = copies.iter().filter_map(|(labels, it)| Some((labels, it.estimate?)));
        self.gauges(
            "source_snapshot_estimate",
            "The rows that upstream expects them to have.",
            estimates,
        );
        let mut positions = Vec::new();
        for (labels, shard) in &sources {
            let mut scan = shard.scan(ReadAt::committed(snapshot.time()));
            for update in std::iter::from_fn(|| scan.next_chunk(|_| false).ok()?).flatten() {
                positions.extend(match Vec::from_iter(update.row.iter())[..] {
                    [Datum::Int(position)] => Some((labels.clone(), position)),
                    [Datum::Int(part), Datum::Int(offset)] => {
                        Some((format!("{labels},partition=\"{part}\""), offset))
                    }
                    _ => None,
                });
            }
        }
        self.gauges(
            "source_position",
            "The LSN or offset that it has committed.",
            positions.into_iter(),
        );
    }
}

/// Blocks for a moment.
pub fn metrics(coordinator: &Coordinator) -> String {
    let (mut page, snapshot) = (Page::default(), coordinator.snapshot());
    page.single(
        "storage_up",
        "Whether commits are accepted.",
        u8::from(coordinator.check_health().is_ok()),
    );
    let (stored, free) = coordinator.disk_use();
    page.single("disk_used_bytes", "The size of the data folder.", stored);
    free.inspect(|free| page.single("disk_free_bytes", "What its file system has left.", free));
    let resident = freshet_repr::memory::resident();
    resident.inspect(|bytes| page.single("memory_bytes", "What the process has resident.", bytes));
    page.single(
        "sessions",
        "The clients that are logged in.",
        coordinator.backends(|_| Some(())).len(),
    );
    page.commits(coordinator);
    page.clusters(coordinator, snapshot.catalog());
    page.view_errors(&snapshot);
    page.connectors(coordinator, &snapshot);
    page.0
}
