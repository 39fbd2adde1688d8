//! Debian's dependency graph, and a search of it that shares nothing with the server.

use std::collections::HashMap;
use std::fs::File;
use std::io::read_to_string;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use rand::Rng;
use rand::rngs::StdRng;

pub type Node = u32;

#[derive(Clone, Default)]
pub struct Graph {
    names: Vec<String>,
    nodes: HashMap<String, Node>,
    /// Each node's direct dependencies.
    edges: Vec<Vec<Node>>,
    /// The lines of the packages file, header included.
    pub packages_csv: String,
}

impl Graph {
    pub fn read(folder: &Path) -> Result<Self> {
        let unpack = |name| {
            let path = folder.join(name);
            let file = File::open(&path).with_context(|| path.display().to_string())?;
            anyhow::Ok(read_to_string(GzDecoder::new(file))?)
        };
        let mut graph =
            Graph { packages_csv: unpack("debian-packages.csv.gz")?, ..Graph::default() };
        for line in unpack("debian-depends.csv.gz")?.lines().skip(1) {
            let (package, dependency) = line.split_once(',').context("an edge has two ends")?;
            let (from, to) = (graph.intern(package), graph.intern(dependency));
            graph.edges[from as usize].push(to);
        }
        Ok(graph)
    }

    fn intern(&mut self, name: &str) -> Node {
        *self.nodes.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            self.edges.push(Vec::new());
            self.names.len() as Node - 1
        })
    }

    /// Keeps only the packages of `section`, and all that they need.
    pub fn restrict_to(&mut self, section: &str) {
        let mut kept = vec![false; self.names.len()];
        let roots: Vec<_> = self.section(section).collect();
        for &root in &roots {
            kept[root as usize] = true;
            self.reach(root).into_iter().for_each(|node| kept[node as usize] = true);
        }
        for (edges, _) in self.edges.iter_mut().zip(&kept).filter(|(_, kept)| !**kept) {
            edges.clear();
        }
        let mut lines = self.packages_csv.split_inclusive('\n');
        let header = lines.next();
        let node = |line: &str| self.node(line.split(',').next()?);
        let lines = lines.filter(|line| node(line).is_some_and(|node| kept[node as usize]));
        self.packages_csv = header.into_iter().chain(lines).collect();
    }

    pub fn section(&self, section: &str) -> impl Iterator<Item = Node> {
        self.packages_csv.lines().filter_map(move |line| {
            let mut fields = line.split(',');
            self.node(fields.next()?).filter(|_| fields.next() == Some(section))
        })
    }

    pub fn name(&self, node: Node) -> &str {
        &self.names[node as usize]
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.nodes.get(name).copied()
    }

    pub fn edges(&self) -> impl Iterator<Item = (Node, Node)> {
        (0..).zip(&self.edges).flat_map(|(from, targets)| targets.iter().map(move |&to| (from, to)))
    }

    pub fn depends_csv(&self) -> String {
        let line = |(from, to)| format!("{},{}\n", self.name(from), self.name(to));
        std::iter::once("package,dependency\n".to_owned()).chain(self.edges().map(line)).collect()
    }

    /// An edge, each as likely as any other.
    pub fn random_edge(&self, random: &mut StdRng) -> (Node, Node) {
        let count = self.edges.iter().map(Vec::len).sum();
        self.edges().nth(random.random_range(0..count)).expect("the index is in range")
    }

    pub fn remove(&mut self, (from, to): (Node, Node)) {
        self.edges[from as usize].retain(|&target| target != to);
    }

    /// Returns whether the edge is new.
    pub fn add(&mut self, (from, to): (Node, Node)) -> bool {
        let targets = &mut self.edges[from as usize];
        let new = !targets.contains(&to);
        if new {
            targets.push(to);
        }
        new
    }

    /// The nodes at the end of a path of one edge or more from `start`, in order.
    pub fn reach(&self, start: Node) -> Vec<Node> {
        let (mut found, mut pending) = (Vec::new(), vec![start]);
        let mut seen = vec![0u64; self.names.len().div_ceil(64)];
        while let Some(node) = pending.pop() {
            for &next in &self.edges[node as usize] {
                let (word, bit) = (&mut seen[next as usize / 64], 1 << (next % 64));
                if *word & bit == 0 {
                    *word |= bit;
                    found.push(next);
                    pending.push(next);
                }
            }
        }
        found.sort_unstable();
        found
    }

    /// The transitive closure, in order.
    pub fn closure(&self) -> Vec<(Node, Node)> {
        let pairs = |from| self.reach(from).into_iter().map(move |to| (from, to));
        (0..self.names.len() as Node).flat_map(pairs).collect()
    }
}
