//! The text of a physical plan.

use freshet_expr::{Aggregate, Maintenance, Mfp, Scalar};
use freshet_repr::{Datum, Interval, Type};

use super::{Names, Printer, list, rows, top_k};
use crate::physical::{JoinKey, Plan, TimeBound};

impl Printer<'_> {
    pub(super) fn plan(&mut self, plan: &Plan, depth: usize) -> Names {
        let (number, line) = (self.operators, self.lines.len());
        self.operators += 1;
        let names = self.lines_of(plan, depth);
        self.lines[line].operator = Some(number).filter(|_| !matches!(plan, Plan::Let { .. }));
        names
    }

    fn lines_of(&mut self, plan: &Plan, depth: usize) -> Names {
        match plan {
            Plan::Let { id, value, body } => {
                self.binding(*id, depth, |this| this.plan(value, depth + 1));
                self.plan(body, depth)
            }
            Plan::LetRec { bindings, limit, body } => {
                self.recursion(bindings.iter().map(|(id, _)| *id), *limit, depth);
                for (id, value) in bindings {
                    self.binding(*id, depth + 1, |this| this.plan(value, depth + 2));
                }
                self.plan(body, depth)
            }
            _ => self.line(depth, |this| {
                let inputs = plan.children().into_iter();
                let inputs = inputs.map(|input| this.plan(input, depth + 1)).collect();
                this.step(plan, inputs)
            }),
        }
    }

    fn step(&mut self, plan: &Plan, inputs: Vec<Names>) -> (String, Names) {
        let mut inputs = inputs.into_iter();
        let names = inputs.next().unwrap_or_default();
        let text = match plan {
            Plan::Constant(updates) => {
                let arity = updates.first().map_or(0, |(row, _)| row.iter().count());
                let count = updates.iter().map(|(_, count)| count.unsigned_abs()).sum();
                return (format!("Constant {}", rows(count)), names.resized(arity));
            }
            Plan::Fail(error) => format!("Fail: {error}"),
            Plan::Get(collection) => return self.collection("Read", *collection),
            Plan::View { collection, .. } => {
                let (text, names) = self.collection("Read the index of", *collection);
                return (text + ", or else", names);
            }
            Plan::Local(id) => return self.local(*id, 0),
            Plan::Mfp { mfp, .. } => return self.pass(mfp, &names),
            Plan::Clocked { mfp, .. } => {
                let (text, names) = self.pass(mfp, &names);
                return (format!("As time passes, {text}"), names);
            }
            Plan::RangeJoin { keys, then, .. } => {
                let (text, names) = self.join(keys, then, names, inputs.next().unwrap_or_default());
                return (format!("Range {}", text.trim_start_matches("Cross ")), names);
            }
            Plan::Temporal { bounds, .. } => {
                let bounds: Vec<_> = bounds.iter().map(|bound| time_bound(bound, &names)).collect();
                format!("Keep while {}", bounds.join(" AND "))
            }
            Plan::FlatMap { calls, ordinality, .. } => {
                return self.flat_map(calls, *ordinality, names);
            }
            Plan::Join { keys, then, .. } => {
                return self.join(keys, then, names, inputs.next().unwrap_or_default());
            }
            Plan::Lookup { keys, then, sees_before, .. } => {
                let (text, names) = self.join(keys, then, names, inputs.next().unwrap_or_default());
                let rows = if *sees_before { "old" } else { "new" };
                return (format!("For changes and {rows} rows, {text}"), names);
            }
            Plan::Reduce { key, aggregates, by, .. } => {
                let (text, names) = self.reduce(key, aggregates, &names);
                let how = match by {
                    Maintenance::Accumulate => "by accumulating",
                    Maintenance::Select => "by a tree",
                    Maintenance::Collect if Aggregate::share_ordered_set(aggregates) => "by rank",
                    Maintenance::Collect => "by rereading the group",
                };
                return (format!("{text}, {how}"), names);
            }
            Plan::Distinct(_) => "Distinct".to_owned(),
            Plan::TopK { group, order_by, slice, .. } => {
                return top_k(group, order_by, slice, names);
            }
            Plan::Window { window, .. } => return self.window(window, names),
            Plan::Negate(_) => "Negate".to_owned(),
            Plan::Except { .. } => "Except All".to_owned(),
            Plan::Intersect { .. } => "Intersect All".to_owned(),
            Plan::Union(_) => "Union All".to_owned(),
            Plan::Let { .. } | Plan::LetRec { .. } => {
                unreachable!("a binding has lines of its own")
            }
        };
        (text, names)
    }

    /// Map, filter and project share a line, as they share a pass.
    fn pass(&mut self, mfp: &Mfp, input: &Names) -> (String, Names) {
        let mut names = input.resized(mfp.input_arity);
        let mut steps = Vec::new();
        if !mfp.maps.is_empty() {
            steps.push(self.map(&mfp.maps, &mut names));
        }
        if mfp.filters().len() > 0 {
            steps.push(format!("Filter {}", names.condition(mfp.filters())));
        }
        if !mfp.projection.iter().copied().eq(0..names.0.len()) {
            names = names.pick(mfp.projection.iter().copied());
            steps.push(format!("Project ({})", list(names.0.clone())));
        }
        (steps.join("; "), names)
    }

    fn join(&mut self, keys: &[JoinKey], then: &Mfp, left: Names, right: Names) -> (String, Names) {
        // A recursive binding's columns are not known while it is being defined.
        let arity = if left.0.is_empty() {
            then.input_arity.saturating_sub(right.0.len())
        } else {
            left.0.len()
        };
        let mut names = left.resized(arity);
        names.0.extend(right.0);
        let keys = Vec::from_iter(keys.iter().map(|key| key.clone().into_term(arity)));
        let join = if keys.is_empty() {
            "Cross Join".to_owned()
        } else {
            format!("Join on {}", names.condition(&keys))
        };
        let (then, names) = self.pass(then, &names);
        (if then.is_empty() { join } else { format!("{join}; {then}") }, names)
    }
}

fn time_bound(TimeBound { offset, comparison, value, .. }: &TimeBound, names: &Names) -> String {
    let interval = Scalar::literal(Datum::Interval(Interval::from_micros(*offset)), Type::Interval);
    let shift =
        if *offset == 0 { String::new() } else { format!(" + {}", names.scalar(&interval)) };
    format!("now(){shift} {} {}", comparison.symbol(), names.scalar(value))
}
