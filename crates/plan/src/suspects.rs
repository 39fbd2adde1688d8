//! The expressions of a query that can fail, each with the rows that it meets.

use std::collections::{BTreeMap, BTreeSet};

use freshet_expr::{Context, Scalar};
use freshet_repr::{CollectionId, Result, Type};

use crate::Environment;
use crate::logical::{JoinKind, LocalId, Relation};
use crate::optimize::{Executor, Optimizer};
use crate::predicate::{columns, permuted, size, substituted};

pub struct Suspect {
    pub rows: Relation,
    pub scalar: Scalar,
    /// Of the columns of `rows`.
    pub names: Vec<String>,
    /// For each table that the expression reads: the columns that hold its primary key, with their places in it.
    pub keys: BTreeMap<CollectionId, Vec<(usize, usize)>>,
}

/// A column of a table, and the number of the scan that reads it.
type Origin = Option<(CollectionId, usize, usize)>;

struct Search<'a> {
    environment: &'a dyn Environment,
    /// The bindings around the node at hand.
    bindings: Vec<(LocalId, Relation)>,
    scans: usize,
    found: Vec<Suspect>,
}

/// Those nearer to the tables come first. Loops and subqueries that run for each row are left out.
pub fn suspects(
    mut relation: Relation,
    environment: &dyn Environment,
    context: &dyn Context,
) -> Result<Vec<Suspect>> {
    Optimizer::new(&mut relation, environment, context, Executor::Dataflow)
        .run_keeping_columns(&mut relation)?;
    let mut search = Search { environment, bindings: Vec::new(), scans: 0, found: Vec::new() };
    search.visit(&relation);
    Ok(search.found)
}

impl Search<'_> {
    /// Returns where the columns come from.
    fn visit(&mut self, relation: &Relation) -> Vec<Origin> {
        let mut origins = match relation {
            Relation::Get { collection, arity } => {
                self.scans += 1;
                (0..*arity).map(|column| Some((*collection, column, self.scans))).collect()
            }
            Relation::Let { id, value, body } => {
                self.visit(value);
                self.bindings.push((*id, Relation::clone(value)));
                let origins = self.visit(body);
                self.bindings.pop();
                origins
            }
            Relation::Project { input, columns } => {
                let origins = self.visit(input);
                columns.iter().map(|column| origins[*column]).collect()
            }
            Relation::Map { input, scalars } => {
                let (origins, mut values) = (self.visit(input), columns(0..input.arity()));
                for scalar in scalars.iter().take_while(|it| size(it) < 1000) {
                    let value = substituted(scalar.clone(), &values);
                    self.add(input, &value, &origins);
                    // Longer ones could grow without bound.
                    values.push(if size(&value) < 100 {
                        value
                    } else {
                        Scalar::null(Type::Unknown)
                    });
                }
                origins
            }
            Relation::Join { left, right, kind, on } => {
                let origins = [self.visit(left), self.visit(right)].concat();
                let (risky, sure): (Vec<_>, Vec<_>) =
                    on.iter().cloned().partition(Scalar::can_fail);
                let pairs = Relation::clone(left).join(
                    Relation::clone(right),
                    JoinKind::Inner,
                    sure.clone(),
                );
                risky
                    .iter()
                    .filter(|_| !sure.is_empty())
                    .for_each(|term| self.add(&pairs, term, &origins));
                origins[..if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
                    left.arity()
                } else {
                    origins.len()
                }]
                    .to_vec()
            }
            Relation::LetRec { .. } | Relation::RecursiveUnion { .. } | Relation::Apply { .. } => {
                Vec::new()
            }
            _ => {
                let inputs = relation.children();
                let origins = Vec::from_iter(inputs.iter().map(|input| self.visit(input)));
                if let ([input], [origins]) = (&inputs[..], &origins[..]) {
                    relation.for_each_scalar(|scalar| self.add(input, scalar, origins));
                }
                let keeps_columns =
                    inputs.len() == 1 && !matches!(relation, Relation::Reduce { .. });
                origins.into_iter().next().filter(|_| keeps_columns).unwrap_or_default()
            }
        };
        origins.resize(relation.arity(), None);
        origins
    }

    fn add(&mut self, input: &Relation, scalar: &Scalar, origins: &[Origin]) {
        if !scalar.can_fail() {
            return;
        }
        let mut columns = Vec::from_iter(scalar.support());
        let scalar = permuted(scalar.clone(), |column| columns.partition_point(|it| *it < column));
        let scans = BTreeSet::from_iter(
            columns.iter().filter_map(|at| origins[*at].map(|(table, _, scan)| (table, scan))),
        );
        let mut keys = BTreeMap::new();
        for (table, scan) in scans {
            let place = |column| {
                Some((origins.iter().position(|it| *it == Some((table, column, scan)))?, column))
            };
            let key = self.environment.unique_keys(table).into_iter().next();
            if let Some(key) =
                key.and_then(|key| key.into_iter().map(place).collect::<Option<Vec<_>>>())
            {
                keys.insert(
                    table,
                    key.into_iter()
                        .map(|(at, column)| {
                            columns.push(at);
                            (columns.len() - 1, column)
                        })
                        .collect(),
                );
            }
        }
        let name = |at: &usize| match origins[*at] {
            Some((table, column, _)) => self.environment.names(table).1.swap_remove(column),
            None => format!("column{}", at + 1),
        };
        let (names, rows) = (columns.iter().map(name).collect(), input.clone().project(columns));
        let rows =
            self.bindings.iter().rfold(rows, |rows, (id, value)| value.clone().let_in(*id, rows));
        self.found.push(Suspect { rows, scalar, names, keys });
    }
}
