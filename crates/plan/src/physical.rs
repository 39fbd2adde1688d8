//! The physical plan of a dataflow. Planning decides everything here; rendering only follows.
//! The serde form is for the workers and the fingerprint. The catalog has a stored form of its own.

use std::collections::{BTreeMap, BTreeSet};

use freshet_expr::{Aggregate, ColumnOrder, Comparison, Maintenance, Mfp, Scalar, Window};
use freshet_repr::{CollectionId, Diff, Error, Result, Row, error};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::logical::{LocalId, RecursionLimit, Slice, TableCall};

/// The plan that a materialized view or index runs for as long as it exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinnedPlan {
    pub root: Plan,
    /// The `TimeZone` that the plan was created under.
    pub time_zone: String,
    pub relies_on: Vec<Reliance>,
    /// For a plan that yields several views, the width of each. A row then starts with the
    /// position of its view, and is padded to the widest.
    pub parts: Vec<usize>,
    /// The columns that change all the time. Each is stored as a bundle of values, which this
    /// expression reads as its columns when the view is read.
    pub on_read: Vec<(usize, Scalar)>,
}

impl PinnedPlan {
    /// Each before its inputs. An operator's place in here is its number.
    pub fn operators(&self) -> Vec<&Plan> {
        let (mut operators, mut stack) = (Vec::new(), vec![&self.root]);
        while let Some(node) = stack.pop() {
            operators.push(node);
            stack.extend(node.children().into_iter().rev());
        }
        operators
    }

    /// The tables and materialized views that it can read.
    pub fn inputs(&self) -> BTreeSet<CollectionId> {
        let input = |node: &Plan| if let Plan::Get(id) = node { Some(*id) } else { None };
        self.operators().into_iter().filter_map(input).collect()
    }

    /// Whether its result changes as time passes, apart from what its inputs do.
    pub fn reads_clock(&self) -> bool {
        !self.on_read.is_empty() || self.follows_clock()
    }

    /// Whether what it stores does.
    pub fn follows_clock(&self) -> bool {
        self.operators()
            .into_iter()
            .any(|node| matches!(node, Plan::Temporal { .. } | Plan::Clocked { .. }))
    }

    /// Whether it comes to an end on any input. A loop does if it only recombines values into a growing set.
    pub fn always_ends(&self) -> bool {
        fn recombines(plan: &Plan, loops: &mut Vec<LocalId>) -> Option<bool> {
            let mut is_in_loop = matches!(plan, Plan::Local(id) if loops.contains(id));
            for (at, input) in plan.children().into_iter().enumerate() {
                let reads_loop = recombines(input, loops)?;
                loops.extend(if let (Plan::Let { id, .. }, 0, true) = (plan, at, reads_loop) {
                    Some(*id)
                } else {
                    None
                });
                is_in_loop |= reads_loop;
            }
            let keeps_values = match plan {
                Plan::Mfp { mfp, .. }
                | Plan::Join { then: mfp, .. }
                | Plan::RangeJoin { then: mfp, .. } => mfp.maps.is_empty(),
                _ => matches!(
                    plan,
                    Plan::Local(_) | Plan::Let { .. } | Plan::Union(_) | Plan::Distinct(_)
                ),
            };
            (!is_in_loop || keeps_values).then_some(is_in_loop)
        }
        self.operators().into_iter().all(|node| {
            let Plan::LetRec { bindings, limit: None, .. } = node else { return true };
            let mut loops = Vec::from_iter(bindings.iter().map(|(id, _)| *id));
            bindings.iter().all(|(_, it)| {
                matches!(it, Plan::Distinct(_)) && recombines(it, &mut loops).is_some()
            })
        })
    }

    /// For those who need each change of its rows.
    pub fn check_all_stored(&self) -> Result<()> {
        let Some((column, _)) = self.on_read.first() else { return Ok(()) };
        Err(error!(FEATURE_NOT_SUPPORTED, "cannot follow a column that changes all the time")
            .with_detail(format!("Column {} depends on now(), and is computed when it is read.", column + 1))
            .with_hint("Select the other columns, or let it change in steps, as date_trunc('minute', now()) does."))
    }

    /// Equal for plans that differ only in which inputs they name.
    pub fn fingerprint(&self) -> String {
        let (mut root, mut numbers) = (self.root.clone(), BTreeMap::new());
        root.visit_mut(&mut |node| {
            if let Plan::Get(collection) | Plan::View { collection, .. } = node {
                let next = CollectionId(numbers.len() as u64);
                *collection = *numbers.entry(*collection).or_insert(next);
            }
        });
        let stored = serde_json::to_vec(&(root, &self.time_zone, &self.parts));
        hex::encode(&Sha256::digest(stored.expect("every plan can be stored"))[..8])
    }
}

/// What a plan assumes about one of its inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reliance {
    pub collection: CollectionId,
    pub columns: Vec<usize>,
    pub not_null: Vec<usize>,
    pub keys: Vec<Vec<usize>>,
}

/// An error that any operator raises is an error of the whole plan. Counts may be negative only
/// between a `Negate` or `Lookup` and the `Union` above it, and nothing there can fail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Plan {
    Constant(Vec<(Row, Diff)>),
    Fail(Error),
    /// A table or materialized view.
    Get(CollectionId),
    /// A plain view: its arrangement if the cluster has one, and `definition` otherwise.
    View {
        collection: CollectionId,
        definition: Box<Plan>,
    },
    Local(LocalId),
    Let {
        id: LocalId,
        value: Box<Plan>,
        body: Box<Plan>,
    },
    LetRec {
        bindings: Vec<(LocalId, Plan)>,
        limit: Option<RecursionLimit>,
        body: Box<Plan>,
    },
    Mfp {
        input: Box<Plan>,
        mfp: Mfp,
    },
    /// Each row during the times at which it passes all `bounds`.
    Temporal {
        input: Box<Plan>,
        bounds: Vec<TimeBound>,
    },
    /// A pass that reads the clock. All that it makes of a row changes in steps.
    Clocked {
        input: Box<Plan>,
        mfp: Mfp,
    },
    FlatMap {
        input: Box<Plan>,
        calls: Vec<TableCall>,
        ordinality: bool,
    },
    /// An inner equi-join; `then` reads the left columns followed by the right ones. An input that
    /// is a bare `Get`, `View` or `Local` shares its arrangement by that key.
    Join {
        left: Box<Plan>,
        right: Box<Plan>,
        keys: Vec<JoinKey>,
        then: Mfp,
    },
    /// As `Join`, where `then` passes no pair outside the one or two `bounds`, so those need not be tried.
    RangeJoin {
        left: Box<Plan>,
        right: Box<Plan>,
        keys: Vec<JoinKey>,
        bounds: Vec<JoinBound>,
        then: Mfp,
    },
    /// As `Join`, but only the changes of `left` make pairs: with `right` as it is at their time, or
    /// as it was before. It is a step of a delta join, and lies in no loop.
    Lookup {
        left: Box<Plan>,
        right: Box<Plan>,
        keys: Vec<JoinKey>,
        then: Mfp,
        sees_before: bool,
    },
    /// The key, then the aggregates; an empty input has no groups. `Accumulate` and `Select` take
    /// only aggregates of that maintenance, without `distinct`; `Collect` takes any.
    Reduce {
        input: Box<Plan>,
        key: Vec<Scalar>,
        aggregates: Vec<Aggregate>,
        by: Maintenance,
    },
    Distinct(Box<Plan>),
    TopK {
        input: Box<Plan>,
        group: Vec<usize>,
        order_by: Vec<ColumnOrder>,
        slice: Slice,
    },
    Window {
        input: Box<Plan>,
        window: Window,
    },
    Union(Vec<Plan>),
    Negate(Box<Plan>),
    /// `EXCEPT ALL`, by SQL equality, with the least spelling that `left` has.
    Except {
        left: Box<Plan>,
        right: Box<Plan>,
    },
    /// `INTERSECT ALL`, likewise.
    Intersect {
        left: Box<Plan>,
        right: Box<Plan>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinKey {
    pub left: Scalar,
    /// Reads the right input's own columns, from 0.
    pub right: Scalar,
    pub nulls_match: bool,
}

/// The test `left <comparison> right`, by `<`, `<=`, `>=` or `>`. A side that fails passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinBound {
    pub left: Scalar,
    pub comparison: Comparison,
    /// Reads the right input's own columns, from 0.
    pub right: Scalar,
    /// Whether a NULL on either side passes too.
    pub passes_null: bool,
}

/// The test `now() + offset <comparison> value`, of a `timestamptz`. It is never `<>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeBound {
    /// In microseconds.
    pub offset: i64,
    pub comparison: Comparison,
    pub value: Scalar,
    /// A row on which `value` fails passes, as with [`Scalar::Guard`].
    pub is_guard: bool,
}

/// The inputs of `$plan`, a shared or a unique reference.
macro_rules! children {
    ($plan:expr) => {
        match $plan {
            Plan::Constant(_) | Plan::Fail(_) | Plan::Get(_) | Plan::Local(_) => Vec::new(),
            Plan::View { definition: input, .. }
            | Plan::Mfp { input, .. }
            | Plan::Temporal { input, .. }
            | Plan::Clocked { input, .. }
            | Plan::FlatMap { input, .. }
            | Plan::Reduce { input, .. }
            | Plan::TopK { input, .. }
            | Plan::Window { input, .. }
            | Plan::Distinct(input)
            | Plan::Negate(input) => vec![input],
            Plan::Let { value: left, body: right, .. }
            | Plan::Join { left, right, .. }
            | Plan::RangeJoin { left, right, .. }
            | Plan::Lookup { left, right, .. }
            | Plan::Except { left, right }
            | Plan::Intersect { left, right } => vec![left, right],
            Plan::LetRec { bindings, body, .. } => {
                let mut all = Vec::from_iter(IntoIterator::into_iter(bindings).map(|(_, it)| it));
                all.push(body);
                all
            }
            Plan::Union(inputs) => Vec::from_iter(inputs),
        }
    };
}

impl Plan {
    /// Shows `visit` each operator after its inputs.
    pub fn visit_mut(&mut self, visit: &mut dyn FnMut(&mut Plan)) {
        let children: Vec<&mut Plan> = children!(self);
        children.into_iter().for_each(|child| child.visit_mut(visit));
        visit(self);
    }

    pub fn children(&self) -> Vec<&Plan> {
        children!(self)
    }
}
