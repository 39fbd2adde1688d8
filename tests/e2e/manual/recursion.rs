//! The examples of docs/guides/recursion.md, against conventional algorithms.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use freshet_tests::{Server, Sql, settings};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Weighted pairs. Every table of the examples is such a graph.
#[derive(Default)]
struct Graph(BTreeMap<(i64, i64), i64>);

type Rows = BTreeSet<Vec<i64>>;

impl Graph {
    fn nodes(&self) -> BTreeSet<i64> {
        self.0.keys().flat_map(|(from, to)| [*from, *to]).collect()
    }

    fn out(&self, from: i64) -> impl Iterator<Item = (i64, i64)> {
        self.0.range((from, 0)..(from + 1, 0)).map(|((_, to), weight)| (*to, *weight))
    }

    /// Dijkstra's algorithm.
    fn distances(&self, start: i64) -> BTreeMap<i64, i64> {
        let (mut settled, mut queue) = (BTreeMap::new(), BinaryHeap::from([Reverse((0, start))]));
        while let Some(Reverse((distance, node))) = queue.pop() {
            if settled.contains_key(&node) {
                continue;
            }
            settled.insert(node, distance);
            queue.extend(self.out(node).map(|(to, length)| Reverse((distance + length, to))));
        }
        settled
    }

    /// Each node with the least one that it reaches and is reached by.
    fn strong_components(&self) -> Rows {
        let label = |node| {
            self.distances(node).into_keys().find(|it| self.distances(*it).contains_key(&node))
        };
        self.nodes().into_iter().map(|node| vec![node, label(node).unwrap()]).collect()
    }

    fn undirected(&self) -> Graph {
        Graph(self.0.keys().flat_map(|(a, b)| [((*a, *b), 1), ((*b, *a), 1)]).collect())
    }

    fn explode(&self, assembly: i64, count: i64, totals: &mut BTreeMap<i64, i64>) {
        for (part, quantity) in self.out(assembly) {
            *totals.entry(part).or_default() += count * quantity;
            self.explode(part, count * quantity, totals);
        }
    }

    fn needs(&self) -> Rows {
        let of = |assembly| {
            let mut totals = BTreeMap::new();
            self.explode(assembly, 1, &mut totals);
            totals.into_iter().map(move |(part, total)| vec![assembly, part, total])
        };
        self.nodes().into_iter().flat_map(of).collect()
    }

    fn page_ranks(&self) -> Rows {
        let mut ranks = BTreeMap::<i64, i64>::new();
        for _ in 0..10 {
            let mut next: BTreeMap<_, _> =
                self.nodes().into_iter().map(|it| (it, 150_000)).collect();
            for (node, rank) in ranks {
                let degree = self.out(node).count() as i64;
                self.out(node)
                    .for_each(|(to, _)| *next.entry(to).or_default() += rank * 85 / (100 * degree));
            }
            ranks = next;
        }
        pairs(ranks)
    }
}

fn pairs(pairs: impl IntoIterator<Item = (i64, i64)>) -> Rows {
    pairs.into_iter().map(|(a, b)| vec![a, b]).collect()
}

/// The roles and the objects of everybody, by a search from each.
fn permissions(members: &Graph, grants: &Graph) -> (Rows, Rows) {
    let groups: BTreeSet<_> = members.0.keys().map(|(_, group)| *group).collect();
    let (mut acts_as, mut may_use) = (BTreeSet::new(), BTreeSet::new());
    for who in &members.nodes() | &grants.nodes() {
        let mut stack = vec![who];
        while let Some(role) = stack.pop() {
            may_use.extend(grants.out(role).map(|(object, _)| (who, object)));
            let next = members.out(role).chain(grants.out(role)).map(|(next, _)| next);
            stack.extend(next.filter(|next| groups.contains(next) && acts_as.insert((who, *next))));
        }
    }
    (pairs(acts_as), pairs(may_use))
}

/// Inserts or deletes one row, and returns the statement that does the same.
fn change(table: &str, graph: &mut Graph, random: &mut StdRng) -> String {
    let (mut from, mut to) = (random.random_range(0..12), random.random_range(0..12));
    if table == "contents" {
        (from, to) = (from.min(to), from.max(to) + 1);
    }
    if graph.0.len() > random.random_range(6..30) {
        (from, to) = *graph.0.keys().nth(random.random_range(0..graph.0.len())).unwrap();
    }
    if graph.0.remove(&(from, to)).is_some() {
        let key = match table {
            "edges" => "source, target",
            "contents" => "assembly, part",
            "members" => "member, of_group",
            _ => "holder, object",
        };
        return format!("DELETE FROM {table} WHERE ({key}) = ({from}, {to});");
    }
    let weight = *graph.0.entry((from, to)).or_insert(random.random_range(1..9));
    let weight =
        if matches!(table, "edges" | "contents") { format!(", {weight}") } else { String::new() };
    format!("INSERT INTO {table} VALUES ({from}, {to}{weight});")
}

#[test]
fn the_examples_follow_random_changes_and_crashes() {
    let page =
        std::fs::read_to_string(settings::repository().join("docs/guides/recursion.md")).unwrap();
    let mut server = Server::start();
    let mut client = server.connect();
    page.split("```")
        .filter_map(|block| block.strip_prefix("sql\n"))
        .for_each(|sql| client.run(sql));

    let random = &mut StdRng::seed_from_u64(5);
    let mut tables =
        ["edges", "contents", "members", "grants"].map(|name| (name, Graph::default()));
    for step in 1..=40 {
        let mut commit = String::new();
        for (name, graph) in &mut tables {
            (0..random.random_range(0..4)).for_each(|_| commit += &change(name, graph, random));
        }
        client.run(&commit);
        if step % 10 == 0 {
            server.restart();
            client = server.connect();
        }
        let [(_, edges), (_, contents), (_, members), (_, grants)] = &tables;
        let (acts_as, may_use) = permissions(members, grants);
        for (view, expected) in [
            ("distances", pairs(edges.distances(0))),
            ("components", edges.undirected().strong_components()),
            ("strong_components", edges.strong_components()),
            ("needs", contents.needs()),
            ("acts_as", acts_as),
            ("may_use", may_use),
            ("page_ranks", edges.page_ranks()),
        ] {
            let numbers = |row: String| row.split('|').map(|it| it.parse().unwrap()).collect();
            let rows = client.rows(&format!("SELECT * FROM {view}")).into_iter().map(numbers);
            let mut rows: Vec<Vec<i64>> = rows.collect();
            rows.sort();
            assert_eq!(rows, Vec::from_iter(expected), "{view} after step {step}");
        }
    }
}
