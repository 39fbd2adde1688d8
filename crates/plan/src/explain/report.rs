//! An explained plan as text or JSON, with what was measured of its operators.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Deeper operators line up, so that the text grows with the plan and not with its square.
const MAX_INDENT: usize = 100;

/// One line for each operator, above those of its inputs.
#[derive(Clone, Debug)]
pub struct Explanation {
    lines: Vec<Line>,
    /// Such as `Execution Time`.
    pub totals: Vec<(&'static str, Duration)>,
    pub has_timing: bool,
    /// Those that have a say in the plan and are not at their default, each with its value.
    pub settings: Vec<(&'static str, &'static str)>,
}

/// What the executor of a query says of one node of its plan.
#[derive(Clone, Debug, Default)]
pub struct Annotation {
    pub method: Option<Method>,
    pub actual: Option<Actual>,
}

#[derive(Clone, Debug)]
pub struct Method {
    /// As PostgreSQL calls it, such as `Index Scan`.
    pub name: &'static str,
    pub index: Option<String>,
    pub is_backward: bool,
}

/// Summed over all the times that the node has started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Actual {
    pub loops: u64,
    pub rows: i64,
    /// Up to its first row, and in all. Both include its inputs.
    pub times: [Duration; 2],
    pub has_spilled: bool,
}

impl Method {
    pub fn named(name: &'static str) -> Method {
        Method { name, index: None, is_backward: false }
    }

    fn text(&self) -> String {
        let index = self.index.as_ref().map(|name| format!(" using {name}")).unwrap_or_default();
        format!(" by {}{}{index}", self.name, if self.is_backward { " Backward" } else { "" })
    }
}

impl Actual {
    /// The rows and the milliseconds of one loop, as PostgreSQL shows them.
    fn averages(&self) -> (i64, [f64; 2]) {
        let loops = self.loops.max(1);
        let rows = (self.rows as f64 / loops as f64).round() as i64;
        (rows, self.times.map(|time| milliseconds(time.div_f64(loops as f64))))
    }

    fn text(&self, has_timing: bool) -> String {
        let ((rows, [first, all]), loops) = (self.averages(), self.loops);
        let time = if has_timing { format!(" time={first:.3}..{all:.3}") } else { String::new() };
        let disk = if self.has_spilled { " on disk" } else { "" };
        match loops {
            0 => " (never executed)".to_owned(),
            _ => format!(" (actual{time} rows={rows} loops={loops}{disk})"),
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

#[derive(Clone, Debug)]
pub(super) struct Line {
    depth: usize,
    pub text: String,
    /// Its number in a stored plan.
    pub operator: Option<usize>,
    measures: Option<Measures>,
    pub annotation: Annotation,
    pub estimate: Option<f64>,
    /// The name of what it reads or writes.
    pub relation: Option<String>,
}

/// What a running dataflow knows of one operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measures {
    /// The rows that it yields now. `None` if it does not run, since an index stands in for it.
    pub rows: Option<i64>,
    pub arranged_rows: u64,
    pub arranged_bytes: u64,
    /// Some of those may be in both places, and they are compressed on disk.
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// For the output of a dataflow that is being built: how much of its inputs it has read.
    pub percent_built: Option<u8>,
    /// Spent in it on all workers, since the dataflow started.
    pub time: Duration,
}

impl std::ops::AddAssign for Measures {
    fn add_assign(&mut self, other: Measures) {
        self.rows = self.rows.into_iter().chain(other.rows).reduce(i64::wrapping_add);
        self.arranged_rows += other.arranged_rows;
        self.arranged_bytes += other.arranged_bytes;
        self.memory_bytes += other.memory_bytes;
        self.disk_bytes += other.disk_bytes;
        self.time += other.time;
    }
}

impl Measures {
    fn text(&self) -> String {
        let Measures { rows: Some(rows), arranged_rows, memory_bytes, disk_bytes, .. } = self
        else {
            return "shared".to_owned();
        };
        let [memory, disk] = [memory_bytes, disk_bytes].map(|bytes| bytes.div_ceil(1024));
        let disk = if disk > 0 { format!(" disk={disk}kB") } else { String::new() };
        let time = milliseconds(self.time);
        let built =
            self.percent_built.map_or(String::new(), |percent| format!(" built={percent}%"));
        format!(
            "rows={rows} arranged={arranged_rows} memory={memory}kB{disk} time={time:.3}ms{built}"
        )
    }
}

impl Line {
    pub fn new(depth: usize, text: String) -> Line {
        let (operator, measures, annotation, estimate, relation) = Default::default();
        Line { depth, text, operator, measures, annotation, estimate, relation }
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.estimate.map(|rows| rows.round().max(1.0) as u64)
    }

    fn text(&self, has_timing: bool) -> String {
        let Annotation { method, actual } = &self.annotation;
        let mut text = "  ".repeat(self.depth.min(MAX_INDENT)) + &self.text;
        text.extend(method.as_ref().map(Method::text));
        text.extend(self.measures.map(|it| format!("  ({})", it.text())));
        text.extend(self.estimated_rows().map(|rows| format!("  (rows={rows})")));
        text.extend(actual.map(|it| it.text(has_timing)));
        text
    }

    fn kind(&self) -> &str {
        if let Some(method) = &self.annotation.method {
            return method.name;
        }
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
    fn fields(&self, has_timing: bool) -> String {
        let mut fields = vec![("Node Type", Value::from(self.kind()))];
        fields.push(("Description", self.text.as_str().into()));
        fields.extend(self.relation.as_deref().map(|name| ("Relation Name", name.into())));
        if let Some(Method { index: Some(index), is_backward, .. }) = &self.annotation.method {
            let direction = if *is_backward { "Backward" } else { "Forward" };
            fields.extend([("Index Name", index[..].into()), ("Scan Direction", direction.into())]);
        }
        fields.extend(self.estimated_rows().map(|rows| ("Plan Rows", rows.into())));
        if let Some(actual) = &self.annotation.actual {
            let (rows, times) = actual.averages();
            let names = ["Actual Startup Time", "Actual Total Time"].into_iter();
            fields.extend(names.zip(times.map(Value::from)).filter(|_| has_timing));
            fields.extend([("Actual Rows", rows.into()), ("Actual Loops", actual.loops.into())]);
            fields.extend(actual.has_spilled.then(|| ("Sort Space Type", "Disk".into())));
        }
        if let Some(measures) = &self.measures {
            fields.extend([
                ("Actual Rows", measures.rows.into()),
                ("Arranged Rows", measures.arranged_rows.into()),
                ("Arranged Bytes", measures.arranged_bytes.into()),
                ("Memory Bytes", measures.memory_bytes.into()),
                ("Disk Bytes", measures.disk_bytes.into()),
                ("Actual Total Time", milliseconds(measures.time).into()),
            ]);
            fields.extend(measures.percent_built.map(|percent| ("Percent Built", percent.into())));
        }
        Vec::from_iter(fields.iter().map(|(name, value)| format!("\"{name}\": {value}"))).join(", ")
    }
}

impl Explanation {
    pub(super) fn new(lines: Vec<Line>) -> Explanation {
        Explanation { lines, totals: Vec::new(), has_timing: true, settings: Vec::new() }
    }

    /// `measures` has those of each operator by its number, and then those of the dataflow's output.
    pub fn measured(mut self, measures: &[Measures], output: &str) -> Explanation {
        for line in &mut self.lines {
            line.measures = line.operator.and_then(|number| measures.get(number)).copied();
        }
        self.beneath(Line { measures: measures.last().copied(), ..Line::new(0, output.into()) })
    }

    /// The plan of a statement, such as `Insert`, that writes these rows to `table`.
    pub fn written(self, verb: &str, table: &str, actual: Option<Actual>) -> Explanation {
        let (annotation, relation) = (Annotation { method: None, actual }, Some(table.to_owned()));
        self.beneath(Line { annotation, relation, ..Line::new(0, format!("{verb} on {table}")) })
    }

    fn beneath(mut self, root: Line) -> Explanation {
        self.lines.iter_mut().for_each(|line| line.depth += 1);
        self.lines.insert(0, root);
        self
    }

    pub fn followed_by(mut self, mut other: Explanation) -> Explanation {
        self.lines.append(&mut other.lines);
        self
    }

    pub fn text(&self) -> Vec<String> {
        let total = |(name, time): &(_, _)| format!("{name}: {:.3} ms", milliseconds(*time));
        let lines = self.lines.iter().map(|line| line.text(self.has_timing));
        let settings =
            Vec::from_iter(self.settings.iter().map(|(name, value)| format!("{name} = '{value}'")));
        let settings = (!settings.is_empty()).then(|| format!("Settings: {}", settings.join(", ")));
        lines.chain(settings).chain(self.totals.iter().map(total)).collect()
    }

    /// In the shape of PostgreSQL's. Bindings and their body come together under a node `Query`.
    pub fn json(&self) -> String {
        let has_bindings = self.lines.iter().filter(|line| line.depth == 0).count() > 1;
        let root = has_bindings.then(|| (0, Line::new(0, "Query".to_owned()).fields(false)));
        let others = self
            .lines
            .iter()
            .map(|it| (it.depth + usize::from(has_bindings), it.fields(self.has_timing)));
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
        if !self.settings.is_empty() {
            json +=
                &format!(",\n  \"Settings\": {}", Value::from_iter(self.settings.iter().copied()));
        }
        let total = |(name, time): &(_, _)| format!(",\n  \"{name}\": {:.3}", milliseconds(*time));
        json.extend(self.totals.iter().map(total));
        json + "\n}]"
    }
}
