//! An explained plan as text or JSON, with what was measured of its operators.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Deeper operators line up, so that the text grows with the plan and not with its square.
const MAX_INDENT: usize = 100;

/// One line for each operator, above those of its inputs.
#[derive(Clone, Debug)]
pub struct Explanation(pub(super) Vec<Line>);

#[derive(Clone, Debug)]
pub(super) struct Line {
    depth: usize,
    pub text: String,
    /// Its number in a stored plan.
    pub operator: Option<usize>,
    measures: Option<Measures>,
}

/// What a running dataflow knows of one operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measures {
    /// The rows that it yields now. `None` if it does not run, since an index stands in for it.
    pub rows: Option<i64>,
    pub arranged_rows: u64,
    pub arranged_bytes: u64,
    /// Spent in it on all workers, since the dataflow started.
    pub time: Duration,
}

impl std::ops::AddAssign for Measures {
    fn add_assign(&mut self, other: Measures) {
        self.rows = self.rows.into_iter().chain(other.rows).reduce(i64::wrapping_add);
        self.arranged_rows += other.arranged_rows;
        self.arranged_bytes += other.arranged_bytes;
        self.time += other.time;
    }
}

impl Measures {
    fn milliseconds(&self) -> f64 {
        self.time.as_micros() as f64 / 1000.0
    }

    fn text(&self) -> String {
        let Measures { rows: Some(rows), arranged_rows, arranged_bytes, .. } = self else {
            return "shared".to_owned();
        };
        let (kilobytes, time) = (arranged_bytes.div_ceil(1024), self.milliseconds());
        format!("rows={rows} arranged={arranged_rows} memory={kilobytes}kB time={time:.3}ms")
    }
}

impl Line {
    pub fn new(depth: usize, text: String) -> Line {
        Line { depth, text, operator: None, measures: None }
    }

    fn kind(&self) -> &str {
        let mut words = self.text.split([' ', ':', ';', ',']);
        let first = words.next().unwrap_or_default();
        match words.next() {
            Some(second @ ("Join" | "All" | "Union" | "Apply")) if first != "Read" => {
                &self.text[..first.len() + 1 + second.len()]
            }
            _ => first,
        }
    }

    /// As JSON, without braces.
    fn fields(&self) -> String {
        let mut fields = vec![("Node Type", Value::from(self.kind()))];
        fields.push(("Description", self.text.as_str().into()));
        if let Some(measures) = &self.measures {
            fields.extend([
                ("Actual Rows", measures.rows.into()),
                ("Arranged Rows", measures.arranged_rows.into()),
                ("Arranged Bytes", measures.arranged_bytes.into()),
                ("Actual Total Time", measures.milliseconds().into()),
            ]);
        }
        Vec::from_iter(fields.iter().map(|(name, value)| format!("\"{name}\": {value}"))).join(", ")
    }
}

impl Explanation {
    /// `measures` has those of each operator by its number, and then those of the dataflow's output.
    pub fn measured(mut self, measures: &[Measures], output: &str) -> Explanation {
        for line in &mut self.0 {
            line.measures = line.operator.and_then(|number| measures.get(number)).copied();
            line.depth += 1;
        }
        self.0
            .insert(0, Line { measures: measures.last().copied(), ..Line::new(0, output.into()) });
        self
    }

    pub fn text(&self) -> Vec<String> {
        let text = |line: &Line| {
            let measures = line.measures.map(|it| format!("  ({})", it.text())).unwrap_or_default();
            "  ".repeat(line.depth.min(MAX_INDENT)) + &line.text + &measures
        };
        self.0.iter().map(text).collect()
    }

    /// In the shape of PostgreSQL's. Bindings and their body come together under a node `Query`.
    pub fn json(&self) -> String {
        let has_bindings = self.0.iter().filter(|line| line.depth == 0).count() > 1;
        let root = has_bindings.then(|| (0, Line::new(0, "Query".to_owned()).fields()));
        let others = self.0.iter().map(|it| (it.depth + usize::from(has_bindings), it.fields()));
        let mut nodes = root.into_iter().chain(others).peekable();
        let mut json = String::from("[{\"Plan\":");
        while let Some((depth, fields)) = nodes.next() {
            json += &format!("\n{}{{{fields}", "  ".repeat(1 + depth.min(MAX_INDENT)));
            json += &match nodes.peek() {
                Some((next, _)) if *next > depth => ", \"Plans\": [".to_owned(),
                Some((next, _)) => format!("}}{},", "]}".repeat(depth - next)),
                None => format!("}}{}", "]}".repeat(depth)),
            };
        }
        json + "\n}]"
    }
}
