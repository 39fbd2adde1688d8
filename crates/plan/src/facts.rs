//! What is known of a relation's rows: NULLs, keys and a rough count.

mod estimate;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use freshet_expr::{Aggregate, Comparison, Scalar};
use freshet_repr::{CollectionId, Datum};

pub use self::estimate::Estimate;
use crate::Environment;
use crate::logical::{ApplyKind, JoinKind, LocalId, Relation, Slice};
use crate::predicate::{as_equality, is_constant, join_keys, required_columns};
use crate::statistics::{ColumnStatistics, Estimator};

/// Joins multiply keys; the shortest few are the useful ones.
const MAX_KEYS: usize = 4;

/// Under an `Apply`, facts hold for each outer row.
#[derive(Clone, Debug)]
pub struct Facts {
    not_null: Vec<bool>,
    /// No two rows agree on all columns of a key, even if NULL equals NULL.
    keys: Vec<Vec<usize>>,
    pub estimate: Estimate,
    /// For the first so many columns: those of the column that it is, and the rows of its relation.
    statistics: Vec<Option<(Arc<ColumnStatistics>, f64)>>,
}

/// For predicates over columns of which nothing is known.
pub fn selectivity(predicates: &[Scalar]) -> f64 {
    Facts::unknown(0).selectivity(predicates)
}

impl Facts {
    fn unknown(arity: usize) -> Facts {
        Facts::new(vec![false; arity], Estimate::of(None))
    }

    fn new(not_null: Vec<bool>, estimate: Estimate) -> Facts {
        Facts { not_null, keys: Vec::new(), estimate, statistics: Vec::new() }
    }

    fn statistics_of(&self, column: usize) -> Option<(Arc<ColumnStatistics>, f64)> {
        self.statistics.get(column)?.clone()
    }

    /// How many different values it has before any filter, unless one fixes it.
    pub fn distinct_values(&self, scalar: &Scalar) -> Option<f64> {
        if is_constant(scalar) {
            return Some(1.0);
        }
        let (statistics, rows) = self.statistics_of(scalar.as_column()?)?;
        Some(statistics.distinct_among(rows))
    }

    fn selectivity(&self, predicates: &[Scalar]) -> f64 {
        let statistics = &|column: usize| {
            self.statistics.get(column)?.as_ref().map(|it: &(Arc<_>, _)| (&*it.0, it.1))
        };
        Estimator { statistics, known: None, equality: estimate::EQUALITY }.all(predicates)
    }

    pub fn arity(&self) -> usize {
        self.not_null.len()
    }

    pub fn is_unique_on(&self, has_column: impl Fn(usize) -> bool) -> bool {
        self.keys.iter().any(|key| key.iter().copied().all(&has_column))
    }

    /// Whether no two rows agree on all of `scalars`.
    pub fn is_unique_by<'a>(&self, scalars: impl IntoIterator<Item = &'a Scalar>) -> bool {
        let columns: BTreeSet<usize> = scalars.into_iter().filter_map(Scalar::as_column).collect();
        self.is_unique_on(|column| columns.contains(&column))
    }

    pub fn has_at_most_one_row(&self) -> bool {
        self.is_unique_on(|_| false)
    }

    pub fn is_not_null(&self, scalar: &Scalar) -> bool {
        let all = |operands: &[Scalar]| operands.iter().all(|operand| self.is_not_null(operand));
        match scalar {
            Scalar::Column(column) => self.not_null.get(*column) == Some(&true),
            Scalar::Literal(literal) => !literal.datum().is_null(),
            Scalar::IsNull(_) | Scalar::Compare(Comparison::NotDistinct, ..) => true,
            Scalar::Compare(_, left, right) => self.is_not_null(left) && self.is_not_null(right),
            Scalar::Not(operand) => self.is_not_null(operand),
            Scalar::And(operands) | Scalar::Or(operands) => all(operands),
            Scalar::Call(function, arguments) => !function.can_return_null() && all(arguments),
            Scalar::Coalesce(operands) => operands.iter().any(|operand| self.is_not_null(operand)),
            _ => false,
        }
    }

    /// The columns of a pair of rows.
    pub fn beside(&self, right: &Facts) -> Facts {
        let not_null = [&self.not_null[..], &right.not_null].concat();
        let own = (0..self.arity()).map(|column| self.statistics_of(column));
        let statistics = own.chain(right.statistics.iter().cloned()).collect();
        Facts { statistics, ..Facts::new(not_null, self.estimate) }
    }

    fn widened(mut self, arity: usize) -> Facts {
        self.not_null.resize(arity, false);
        self
    }

    fn add_key(&mut self, key: Vec<usize>) {
        if key.is_empty() {
            self.estimate.rows = self.estimate.rows.min(1.0);
        }
        if !self.is_unique_on(|column| key.contains(&column)) {
            self.keys.push(key);
            self.keys.sort_by_key(Vec::len);
            self.keys.truncate(MAX_KEYS);
        }
    }

    fn require(&mut self, predicates: &[Scalar]) {
        let mut required = BTreeSet::new();
        predicates.iter().for_each(|predicate| required_columns(predicate, &mut required));
        required.into_iter().for_each(|column| self.not_null[column] = true);
    }

    fn filter(mut self, predicates: &[Scalar]) -> Facts {
        self.require(predicates);
        let least = self.estimate.rows.min(1.0);
        self.estimate.rows = (self.estimate.rows * self.selectivity(predicates)).max(least);
        let sides =
            predicates.iter().filter_map(as_equality).flat_map(|(a, b, _)| [(a, b), (b, a)]);
        let fixed: BTreeSet<usize> = sides
            .filter(|(_, value)| is_constant(value))
            .filter_map(|(column, _)| column.as_column())
            .collect();
        let is_fixed = |(column, _): &(usize, _)| fixed.contains(column);
        for (_, known) in self.statistics.iter_mut().enumerate().filter(is_fixed) {
            known
                .iter_mut()
                .for_each(|(statistics, _)| *statistics = ColumnStatistics::of_one_value());
        }
        for mut key in std::mem::take(&mut self.keys) {
            key.retain(|column| !fixed.contains(column));
            self.add_key(key);
        }
        self
    }

    fn project(self, columns: &[usize]) -> Facts {
        let place = |column: &usize| columns.iter().position(|kept| kept == column);
        Facts {
            not_null: columns.iter().map(|&column| self.not_null[column]).collect(),
            keys: self.keys.iter().filter_map(|key| key.iter().map(place).collect()).collect(),
            estimate: self.estimate,
            statistics: columns.iter().map(|&column| self.statistics_of(column)).collect(),
        }
    }

    fn join(mut self, right: Facts, kind: JoinKind, on: &[Scalar]) -> Facts {
        let arity = self.arity();
        let keys = join_keys(on, arity);
        let values = Vec::from_iter(keys.iter().map(|key| {
            Some(self.distinct_values(&key.left)?.max(right.distinct_values(&key.right)?))
        }));
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            let most = values.iter().flatten().copied().reduce(f64::max);
            let most = most.filter(|_| kind == JoinKind::Semi);
            self.estimate.rows *= most.map_or(0.5, |most| (right.estimate.rows / most).min(1.0));
            return self;
        }
        let mut joined = self.beside(&right);
        joined.estimate = self.estimate.join(right.estimate, kind, values.into_iter());
        match kind {
            JoinKind::Inner => joined.require(on),
            JoinKind::Left => joined.not_null[arity..].fill(false),
            JoinKind::Full | JoinKind::Semi | JoinKind::Anti => {
                joined.not_null.fill(false);
                return joined;
            }
        }
        let shifted =
            |key: &Vec<usize>| key.iter().map(|column| column + arity).collect::<Vec<_>>();
        if right.is_unique_by(keys.iter().map(|key| &key.right)) {
            self.keys.iter().for_each(|key| joined.add_key(key.clone()));
        }
        if kind == JoinKind::Inner && self.is_unique_by(keys.iter().map(|key| &key.left)) {
            right.keys.iter().for_each(|key| joined.add_key(shifted(key)));
        }
        if let (Some(left), Some(right)) = (self.keys.first(), right.keys.first()) {
            joined.add_key([left.clone(), shifted(right)].concat());
        }
        joined
    }

    fn reduce(self, key: &[Scalar], aggregates: &[Aggregate]) -> Facts {
        let counts = aggregates.iter().map(|aggregate| aggregate.function.name() == "count");
        let not_null = key.iter().map(|scalar| self.is_not_null(scalar)).chain(counts).collect();
        let values = key.iter().map(|scalar| self.distinct_values(scalar)).product();
        let mut facts = Facts::new(not_null, self.estimate.grouped(values));
        facts.statistics = key.iter().map(|it| self.statistics_of(it.as_column()?)).collect();
        facts.add_key((0..key.len()).filter(|&at| !is_constant(&key[at])).collect());
        facts
    }

    fn slice(mut self, group: &[usize], slice: &Slice) -> Facts {
        if let Some(Datum::Int(limit)) = slice.limit.as_ref().and_then(Scalar::as_literal) {
            if group.is_empty() {
                self.estimate.rows = self.estimate.rows.min(limit as f64);
            }
            if limit <= 1 && !slice.with_ties {
                self.add_key(group.to_vec());
            }
        }
        self
    }

    fn listed(not_null: Vec<bool>, rows: usize) -> Facts {
        let keys = if rows <= 1 { vec![Vec::new()] } else { Vec::new() };
        Facts { keys, ..Facts::new(not_null, Estimate::of(Some(rows.max(1) as u64))) }
    }
}

/// Derives facts, and remembers those of the `Let`s that it has passed.
pub struct Analysis<'a> {
    pub environment: &'a dyn Environment,
    locals: HashMap<LocalId, Facts>,
    /// If set, it gets the rows of each node that is met, by its address.
    pub estimates: Option<HashMap<*const Relation, f64>>,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub rows: f64,
    pub has_at_most_one_row: bool,
}

pub fn size_of(relation: &Relation, environment: &dyn Environment) -> Size {
    let facts = Analysis::new(environment).facts(relation);
    Size { rows: facts.estimate.rows, has_at_most_one_row: facts.has_at_most_one_row() }
}

impl<'a> Analysis<'a> {
    pub fn new(environment: &'a dyn Environment) -> Analysis<'a> {
        Analysis { environment, locals: HashMap::new(), estimates: None }
    }

    /// To be called before asking about anything in the body of a `Let`.
    pub fn bind(&mut self, id: LocalId, value: &Relation) {
        let facts = self.facts(value);
        self.locals.insert(id, facts);
    }

    pub fn facts(&mut self, relation: &Relation) -> Facts {
        if let Relation::Let { id, value, body } = relation {
            if self.locals.get(id).is_none_or(|known| known.arity() != value.arity()) {
                self.bind(*id, value);
            }
            return self.facts(body);
        }
        let inputs = relation.children().into_iter().map(|input| self.facts(input)).collect();
        let facts = self.derive(relation, inputs);
        self.estimates.iter_mut().for_each(|all| _ = all.insert(relation, facts.estimate.rows));
        facts
    }

    /// Calls `rule` on every node, children first, with the facts of the node's inputs.
    pub fn rewrite(
        &mut self,
        relation: &mut Relation,
        rule: &mut impl FnMut(&mut Relation, &[Facts]),
    ) -> Facts {
        match relation {
            Relation::View { .. } => self.facts(relation),
            Relation::Let { id, value, body } => {
                let facts = self.rewrite(value, rule);
                self.locals.insert(*id, facts);
                self.rewrite(body, rule)
            }
            _ => {
                let inputs = relation.children_mut().into_iter();
                let inputs: Vec<Facts> = inputs.map(|input| self.rewrite(input, rule)).collect();
                let facts = self.derive(relation, inputs.clone());
                rule(relation, &inputs);
                facts
            }
        }
    }

    fn derive(&self, relation: &Relation, mut inputs: Vec<Facts>) -> Facts {
        let Some(mut last) = inputs.pop() else { return self.leaf(relation) };
        match relation {
            Relation::Map { scalars, .. } => {
                scalars.iter().for_each(|scalar| last.not_null.push(last.is_not_null(scalar)));
                last
            }
            Relation::Filter { predicates, .. } => last.filter(predicates),
            Relation::Project { columns, .. } => last.project(columns),
            Relation::FlatMap { .. } => {
                last.keys.clear();
                last.estimate = last.estimate.expanded();
                last.widened(relation.arity())
            }
            Relation::Join { kind, on, .. } => inputs.swap_remove(0).join(last, *kind, on),
            Relation::Apply { kind, .. } => {
                let mut left = inputs.swap_remove(0);
                if matches!(kind, ApplyKind::Inner | ApplyKind::Left) {
                    left.keys.clear();
                }
                left.widened(relation.arity())
            }
            Relation::Reduce { key, aggregates, .. } => last.reduce(key, aggregates),
            Relation::Distinct { .. } => {
                last.add_key((0..last.arity()).collect());
                last
            }
            Relation::Window { window, .. } => {
                let arity = last.arity() + window.calls.len();
                last.widened(arity)
            }
            Relation::Union { .. } if inputs.is_empty() => last,
            Relation::Union { .. } | Relation::RecursiveUnion { .. } => {
                last.keys.clear();
                last.statistics.clear();
                for input in inputs {
                    last.not_null.iter_mut().zip(input.not_null).for_each(|(all, one)| *all &= one);
                    last.estimate = last.estimate.plus(input.estimate);
                }
                if matches!(relation, Relation::RecursiveUnion { distinct: true, .. }) {
                    last.add_key((0..last.arity()).collect());
                }
                last
            }
            Relation::Except { .. } | Relation::Intersect { .. } => inputs.swap_remove(0),
            Relation::TopK { group, slice, .. } | Relation::Lock { group, slice, .. } => {
                last.slice(group, slice)
            }
            Relation::Limit { slice, .. } => last.slice(&[], slice),
            Relation::View { .. }
            | Relation::Let { .. }
            | Relation::LetRec { .. }
            | Relation::Sort { .. } => last,
            Relation::Values { .. }
            | Relation::Constant { .. }
            | Relation::Get { .. }
            | Relation::Local { .. } => self.leaf(relation),
        }
    }

    fn leaf(&self, relation: &Relation) -> Facts {
        match relation {
            Relation::Get { collection, arity } => self.collection(*collection, *arity),
            Relation::Constant { rows, arity } => {
                let mut not_null = vec![true; *arity];
                for row in rows {
                    not_null
                        .iter_mut()
                        .zip(row.iter())
                        .for_each(|(all, one)| *all &= !one.is_null());
                }
                Facts::listed(not_null, rows.len())
            }
            Relation::Values { rows, arity } => Facts::listed(vec![false; *arity], rows.len()),
            Relation::Local { id, arity } => {
                // Decorrelation widens a binding, and so ends what was known of it.
                let known = self.locals.get(id).filter(|facts| facts.arity() == *arity);
                known.cloned().unwrap_or_else(|| Facts::unknown(*arity))
            }
            _ => Facts::unknown(relation.arity()),
        }
    }

    fn collection(&self, collection: CollectionId, arity: usize) -> Facts {
        let not_null: Vec<bool> =
            (0..arity).map(|column| self.environment.is_not_null(collection, column)).collect();
        let mut keys = self.environment.unique_keys(collection);
        keys.retain(|key| key.iter().all(|&column| not_null.get(column) == Some(&true)));
        let estimate = Estimate::of(self.environment.estimated_rows(collection));
        let statistics = self.environment.statistics(collection);
        let columns = statistics.iter().flat_map(|it| &it.columns).take(arity);
        let statistics = columns.map(|it| Some((Arc::clone(it), estimate.rows))).collect();
        Facts { not_null, keys, estimate, statistics }
    }
}

/// Knows nothing of any collection.
struct Ignorant;

impl Environment for Ignorant {
    fn is_not_null(&self, _: CollectionId, _: usize) -> bool {
        false
    }

    fn unique_keys(&self, _: CollectionId) -> Vec<Vec<usize>> {
        Vec::new()
    }

    fn index_keys(&self, _: CollectionId) -> Vec<Vec<Scalar>> {
        Vec::new()
    }

    fn estimated_rows(&self, _: CollectionId) -> Option<u64> {
        None
    }

    fn column_types(&self, _: CollectionId) -> Option<Vec<freshet_repr::Type>> {
        None
    }

    fn names(&self, _: CollectionId) -> (String, Vec<String>) {
        Default::default()
    }
}

impl Relation {
    /// The fewest columns that tell its rows apart whatever its tables hold, as those of a
    /// `GROUP BY` do. So it outlasts any change to their constraints.
    pub fn inferred_key(&self) -> Option<Vec<usize>> {
        let mut key = Analysis::new(&Ignorant).facts(self).keys.into_iter().next()?;
        key.sort_unstable();
        key.dedup();
        Some(key)
    }

    pub(crate) fn has_exactly_one_row(&self) -> bool {
        match self {
            Relation::Constant { rows, .. } => rows.len() == 1,
            Relation::Values { rows, .. } => rows.len() == 1,
            Relation::Reduce { key, .. } => key.is_empty(),
            Relation::Map { input, .. } | Relation::Project { input, .. } => {
                input.has_exactly_one_row()
            }
            _ => false,
        }
    }
}
