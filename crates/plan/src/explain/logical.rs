//! The text of a logical plan.

use super::{Names, Printer, clause, list, rows, top_k};
use crate::logical::Relation;

impl Printer<'_> {
    pub(super) fn relation(&mut self, relation: &Relation, depth: usize) -> Names {
        let (annotation, at) = (self.annotations.next().unwrap_or_default(), self.lines.len());
        let names = self.relation_lines(relation, depth);
        if !matches!(relation, Relation::Let { .. } | Relation::LetRec { .. }) {
            let line = &mut self.lines[at];
            line.annotation = annotation;
            line.estimate = self.estimates.get(&std::ptr::from_ref(relation)).copied();
            if let Relation::Get { collection, .. } | Relation::View { collection, .. } = relation {
                line.relation = Some(self.environment.names(*collection).0);
            }
        }
        names
    }

    fn relation_lines(&mut self, relation: &Relation, depth: usize) -> Names {
        match relation {
            Relation::Let { id, value, body } => {
                self.binding(*id, depth, |this| this.relation(value, depth + 1));
                self.relation(body, depth)
            }
            Relation::LetRec { bindings, limit, body } => {
                self.recursion(bindings.iter().map(|(id, _)| *id), *limit, depth);
                for (id, value) in bindings {
                    self.binding(*id, depth + 1, |this| this.relation(value, depth + 2));
                }
                self.relation(body, depth)
            }
            Relation::RecursiveUnion { id, base, step, distinct } => self.line(depth, |this| {
                let names = this.relation(base, depth + 1);
                let name = this.bind(*id, &names);
                this.relation(step, depth + 1);
                (format!("Recursive Union{} as {name}", if *distinct { "" } else { " All" }), names)
            }),
            _ => self.line(depth, |this| {
                let inputs = relation.children().into_iter();
                let inputs = inputs.map(|input| this.relation(input, depth + 1)).collect();
                this.operator(relation, inputs)
            }),
        }
    }

    fn operator(&mut self, relation: &Relation, inputs: Vec<Names>) -> (String, Names) {
        let mut inputs = inputs.into_iter();
        let mut names = inputs.next().unwrap_or_default();
        let text = match relation {
            Relation::Values { rows: values, .. } => {
                format!("Values {}", rows(values.len() as u64))
            }
            Relation::Constant { rows: values, .. } => {
                format!("Constant {}", rows(values.len() as u64))
            }
            Relation::Get { collection, arity } => {
                let (text, names) = self.collection("Read", *collection);
                return (text, names.resized(*arity));
            }
            Relation::View { collection, .. } => {
                let (text, own) = self.collection("Read the index of", *collection);
                return (text + ", or else", own.resized(names.0.len()));
            }
            Relation::Local { id, arity } => return self.local(*id, *arity),
            Relation::Map { scalars, .. } => self.map(scalars, &mut names),
            Relation::Filter { predicates, .. } => {
                format!("Filter {}", names.condition(predicates))
            }
            Relation::Project { columns, .. } => {
                names = names.pick(columns.iter().copied());
                format!("Project ({})", list(names.0.clone()))
            }
            Relation::FlatMap { calls, ordinality, .. } => {
                return self.flat_map(calls, *ordinality, names);
            }
            Relation::Join { kind, on, .. } => {
                names.0.extend(inputs.flat_map(|right| right.0));
                let on = if on.is_empty() { String::new() } else { names.condition(on) };
                format!("{kind:?} Join{}", clause("on", on))
            }
            Relation::Apply { kind, .. } => format!("{kind:?} Apply"),
            Relation::Reduce { key, aggregates, .. } => {
                return self.reduce(key, aggregates, &names);
            }
            Relation::Distinct { .. } => "Distinct".to_owned(),
            Relation::Window { window, .. } => return self.window(window, names),
            Relation::Except { .. } => "Except All".to_owned(),
            Relation::Intersect { .. } => "Intersect All".to_owned(),
            Relation::TopK { group, order_by, slice, .. } => {
                return top_k(group, order_by, slice, names);
            }
            Relation::Sort { order_by, .. } => {
                format!("Sort{}", names.arrangement("", &[], order_by))
            }
            Relation::Limit { slice, .. } => format!("Slice{}", names.slice(slice)),
            Relation::Lock { group, order_by, slice, .. } => {
                format!(
                    "LockRows{}{}",
                    names.arrangement("per", group, order_by),
                    names.slice(slice)
                )
            }
            Relation::Union { .. } => "Union All".to_owned(),
            Relation::Let { .. } | Relation::LetRec { .. } | Relation::RecursiveUnion { .. } => {
                unreachable!("a binding has lines of its own")
            }
        };
        (text, names.resized(relation.arity()))
    }
}
