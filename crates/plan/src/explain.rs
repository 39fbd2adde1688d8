//! `EXPLAIN`: one operator a line, above its indented inputs.

mod logical;
mod markup;
mod physical;
mod report;

use std::collections::HashMap;

use freshet_expr::{Aggregate, ColumnOrder, Frame, FrameBound, FrameExclusion, FrameUnits};
use freshet_expr::{Scalar, Window, WindowCall};
use freshet_repr::CollectionId;

use self::report::Line;
pub use self::report::{Actual, Annotation, Explanation, Measures, Method};
use crate::Environment;
use crate::logical::{LocalId, RecursionLimit, Relation, Slice, TableCall};
use crate::physical::PinnedPlan;

/// A longer expression gets a short name where it is computed.
const MAX_NAME_LENGTH: usize = 32;

/// A logical plan alone.
pub fn explain_relation(relation: &Relation, environment: &dyn Environment) -> Explanation {
    explain_query(relation, environment, Vec::new(), false)
}

/// `EXPLAIN` of a one-shot query. There is an annotation for each node, parents before their inputs.
pub fn explain_query(
    relation: &Relation,
    environment: &dyn Environment,
    annotations: Vec<Annotation>,
    has_estimates: bool,
) -> Explanation {
    let mut printer = Printer { annotations: annotations.into_iter(), ..Printer::new(environment) };
    if has_estimates {
        let mut analysis = crate::facts::Analysis::new(environment);
        analysis.estimates = Some(HashMap::new());
        analysis.facts(relation);
        printer.estimates = analysis.estimates.unwrap_or_default();
    }
    printer.relation(relation, 0);
    Explanation::new(printer.lines)
}

/// `EXPLAIN` of a stored plan.
pub fn explain_pinned(plan: &PinnedPlan, environment: &dyn Environment) -> Explanation {
    let mut printer = Printer::new(environment);
    printer.plan(&plan.root, 0);
    Explanation::new(printer.lines)
}

/// The names of a relation's columns.
#[derive(Clone, Default)]
struct Names(Vec<String>);

impl Names {
    fn get(&self, column: usize) -> String {
        self.0.get(column).cloned().unwrap_or_else(|| format!("column{}", column + 1))
    }

    fn resized(&self, arity: usize) -> Names {
        self.pick(0..arity)
    }

    fn pick(&self, columns: impl IntoIterator<Item = usize>) -> Names {
        Names(columns.into_iter().map(|column| self.get(column)).collect())
    }

    fn scalar(&self, scalar: &Scalar) -> String {
        scalar.display(&|column| self.get(column))
    }

    fn scalars<'a>(&self, scalars: impl IntoIterator<Item = &'a Scalar>) -> String {
        list(scalars.into_iter().map(|scalar| self.scalar(scalar)))
    }

    fn condition<'a>(&self, terms: impl IntoIterator<Item = &'a Scalar>) -> String {
        self.scalar(&Scalar::conjunction(terms.into_iter().cloned()))
    }

    /// ` group by a order by b`, or as much of it as there is.
    fn arrangement(&self, grouping: &str, group: &[usize], order_by: &[ColumnOrder]) -> String {
        let order = order_by.iter().map(|by| by.display(&|column| self.get(column)));
        clause(grouping, list(self.pick(group.iter().copied()).0))
            + &clause("order by", list(order))
    }

    fn slice(&self, slice: &Slice) -> String {
        let ties = if slice.with_ties { " with ties" } else { "" };
        clause("offset", self.scalars(&slice.offset))
            + &clause("limit", self.scalars(&slice.limit))
            + ties
    }

    fn frame(&self, frame: &Frame) -> String {
        let bound = |bound: &FrameBound| match bound {
            FrameBound::UnboundedPreceding => "unbounded preceding".to_owned(),
            FrameBound::Preceding(edge) | FrameBound::Following(edge)
                if frame.units == FrameUnits::Range =>
            {
                self.scalar(edge)
            }
            FrameBound::Preceding(offset) => format!("{} preceding", self.scalar(offset)),
            FrameBound::CurrentRow => "current row".to_owned(),
            FrameBound::Following(offset) => format!("{} following", self.scalar(offset)),
            FrameBound::UnboundedFollowing => "unbounded following".to_owned(),
        };
        let units = match (frame.units, &frame.start, &frame.end, frame.exclusion) {
            (
                FrameUnits::Range,
                FrameBound::UnboundedPreceding,
                FrameBound::CurrentRow,
                FrameExclusion::NoOthers,
            ) => {
                return String::new();
            }
            (FrameUnits::Range, ..) => "range",
            (FrameUnits::Rows, ..) => "rows",
            (FrameUnits::Groups, ..) => "groups",
        };
        let exclusion = match frame.exclusion {
            FrameExclusion::NoOthers => "",
            FrameExclusion::CurrentRow => " exclude current row",
            FrameExclusion::Group => " exclude group",
            FrameExclusion::Ties => " exclude ties",
        };
        format!(" {units} between {} and {}{exclusion}", bound(&frame.start), bound(&frame.end))
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn clause(keyword: &str, text: String) -> String {
    if text.is_empty() { text } else { format!(" {keyword} {text}") }
}

fn rows(count: u64) -> String {
    if count == 1 { "(1 row)".to_owned() } else { format!("({count} rows)") }
}

/// An operator's line is written after those of its inputs, whose names it needs.
struct Printer<'a> {
    environment: &'a dyn Environment,
    lines: Vec<Line>,
    /// How many operators of a stored plan have been met.
    operators: usize,
    locals: HashMap<LocalId, (usize, Names)>,
    reads: HashMap<String, usize>,
    expressions: usize,
    annotations: std::vec::IntoIter<Annotation>,
    estimates: HashMap<*const Relation, f64>,
}

impl<'a> Printer<'a> {
    fn new(environment: &'a dyn Environment) -> Printer<'a> {
        Printer {
            environment,
            lines: Vec::new(),
            operators: 0,
            locals: HashMap::new(),
            reads: HashMap::new(),
            expressions: 0,
            annotations: Default::default(),
            estimates: HashMap::new(),
        }
    }

    /// Keeps a place for the line that `describe` returns.
    fn line<T>(&mut self, depth: usize, describe: impl FnOnce(&mut Self) -> (String, T)) -> T {
        let at = self.lines.len();
        self.lines.push(Line::new(depth, String::new()));
        let (text, result) = describe(self);
        self.lines[at].text = text;
        result
    }

    /// Adds a computed column to `names`, and returns how to show its computation.
    fn name(&mut self, text: String, names: &mut Names) -> String {
        let is_atom = !text.contains(' ');
        if is_atom && text.len() <= MAX_NAME_LENGTH {
            names.0.push(text.clone());
            return text;
        }
        self.expressions += 1;
        names.0.push(format!("expr{}", self.expressions));
        format!("{text} as expr{}", self.expressions)
    }

    /// A name for one more reader of `source`, so that the sides of a self-join differ.
    fn alias(&mut self, source: &str) -> (String, String) {
        let reads = self.reads.entry(source.to_owned()).or_default();
        *reads += 1;
        if *reads == 1 {
            return (source.to_owned(), source.to_owned());
        }
        (format!("{source} as {source}_{reads}"), format!("{source}_{reads}"))
    }

    fn collection(&mut self, operator: &str, collection: CollectionId) -> (String, Names) {
        let (name, columns) = self.environment.names(collection);
        let (text, alias) = self.alias(&name);
        let columns = columns.iter().map(|column| format!("{alias}.{column}"));
        (format!("{operator} {text}"), Names(columns.collect()))
    }

    /// Returns the binding's name. Its columns keep theirs, as far as those are unambiguous.
    fn bind(&mut self, id: LocalId, names: &Names) -> String {
        let next = self.locals.len() + 1;
        let number = self.locals.get(&id).map_or(next, |known| known.0);
        let mut seen = std::collections::HashSet::new();
        let short = names.0.iter().enumerate().map(|(at, name)| {
            let short = name.rsplit('.').next().unwrap_or(name);
            let is_word = short.starts_with(char::is_alphabetic)
                && short.chars().all(|c| c.is_alphanumeric() || c == '_');
            if is_word && seen.insert(short) {
                short.to_owned()
            } else {
                format!("column{}", at + 1)
            }
        });
        self.locals.insert(id, (number, Names(short.collect())));
        format!("cte{number}")
    }

    fn local(&mut self, id: LocalId, arity: usize) -> (String, Names) {
        let (number, columns) = self.locals.get(&id).cloned().unwrap_or_default();
        let (text, alias) = self.alias(&format!("cte{number}"));
        let columns =
            (0..arity.max(columns.0.len())).map(|at| format!("{alias}.{}", columns.get(at)));
        (format!("Read {text}"), Names(columns.collect()))
    }

    /// The bindings of a `Let` or a loop, and then its body at the same depth.
    fn binding(&mut self, id: LocalId, depth: usize, value: impl FnOnce(&mut Self) -> Names) {
        self.line(depth, |this| {
            let names = value(this);
            (format!("With {}", this.bind(id, &names)), ())
        });
    }

    fn recursion(
        &mut self,
        ids: impl Iterator<Item = LocalId>,
        limit: Option<RecursionLimit>,
        depth: usize,
    ) {
        ids.for_each(|id| drop(self.bind(id, &Names::default())));
        let limit = match limit {
            None => String::new(),
            Some(RecursionLimit::ReturnAt(rounds)) => format!(", return at round {rounds}"),
            Some(RecursionLimit::ErrorAt(rounds)) => format!(", error at round {rounds}"),
        };
        self.lines.push(Line::new(depth, format!("Repeat until nothing changes{limit}")));
    }

    fn map(&mut self, scalars: &[Scalar], names: &mut Names) -> String {
        format!("Map {}", list(scalars.iter().map(|scalar| self.name(names.scalar(scalar), names))))
    }

    fn flat_map(
        &mut self,
        calls: &[TableCall],
        ordinality: bool,
        mut names: Names,
    ) -> (String, Names) {
        let call = |call: &TableCall| {
            format!("{}({})", call.function.name(), names.scalars(&call.arguments))
        };
        let text = format!(
            "FlatMap {}{}",
            list(calls.iter().map(call)),
            if ordinality { " with ordinality" } else { "" }
        );
        for call in calls {
            let columns = call.function.columns().into_iter().map(|column| column.name);
            names.0.extend(
                columns.map(
                    |name| if name.is_empty() { call.function.name().to_owned() } else { name },
                ),
            );
        }
        names.0.extend(ordinality.then(|| "ordinality".to_owned()));
        (text, names)
    }

    fn reduce(
        &mut self,
        key: &[Scalar],
        aggregates: &[Aggregate],
        input: &Names,
    ) -> (String, Names) {
        let mut names = Names::default();
        let key = list(key.iter().map(|scalar| self.name(input.scalar(scalar), &mut names)));
        let calls = aggregates.iter().map(|call| call.display(&|column| input.get(column)));
        let calls = list(calls.map(|call| self.name(call, &mut names)));
        (format!("Reduce {calls}").trim_end().to_owned() + &clause("group by", key), names)
    }

    fn window(&mut self, window: &Window, input: Names) -> (String, Names) {
        let mut names = input.clone();
        let calls = window.calls.iter().map(|(call, frame)| {
            let call = match call {
                WindowCall::Function(function, arguments) => {
                    format!("{}({})", function.name(), input.scalars(arguments))
                }
                WindowCall::Aggregate(aggregate) => aggregate.display(&|column| input.get(column)),
            };
            self.name(call + &input.frame(frame), &mut names)
        });
        let over = input.arrangement("partition by", &window.partition_by, &window.order_by);
        (format!("Window {}{over}", list(calls)), names)
    }
}

fn top_k(
    group: &[usize],
    order_by: &[ColumnOrder],
    slice: &Slice,
    names: Names,
) -> (String, Names) {
    (format!("TopK{}{}", names.arrangement("per", group, order_by), names.slice(slice)), names)
}
