//! Workers driven as another process would drive them: every message passes through bytes.

use std::sync::Arc;

use freshet_expr::{Mfp, Scalar};
use freshet_plan::physical::{JoinKey, PinnedPlan, Plan};
use freshet_repr::{CollectionId, Datum, Row, Time, Update};

use super::*;
use crate::protocol::{
    Dataflow, DataflowId, Import, Input, Order, Output, Page, Peek, PeekId, Trial, key_hash,
};

const WORKERS: usize = 3;
const EDGES: CollectionId = CollectionId(1);
const INDEX: DataflowId = DataflowId(1);
const PATHS: DataflowId = DataflowId(2);

fn through_bytes<T: serde::Serialize + serde::de::DeserializeOwned>(message: &T) -> T {
    bincode::deserialize(&bincode::serialize(message).unwrap()).unwrap()
}

fn pair(time: Time, from: i64, to: i64, diff: i64) -> Update {
    Update { time, is_error: false, row: Row::pack([Datum::Int(from), Datum::Int(to)]), diff }
}

fn pinned(root: Plan) -> Arc<PinnedPlan> {
    Arc::new(PinnedPlan {
        on_read: Vec::new(),
        root,
        time_zone: "UTC".to_owned(),
        relies_on: Vec::new(),
        parts: Vec::new(),
    })
}

#[test]
fn a_view_shares_an_index_and_writes_only_what_is_not_stored() {
    let folder = tempfile::tempdir().unwrap();
    let (mut workers, responses) = Workers::start(WORKERS, folder.path()).unwrap();
    let key = vec![Scalar::Column(0)];
    let index = Output::Arrangement { key: key.clone() };
    let index = Dataflow::new(INDEX, pinned(Plan::Get(EDGES)), 5, index, &|_| Vec::new());
    let two_steps = Plan::Join {
        left: Box::new(Plan::Get(EDGES)),
        right: Box::new(Plan::Get(EDGES)),
        keys: vec![JoinKey {
            left: Scalar::Column(1),
            right: Scalar::Column(0),
            nulls_match: false,
        }],
        then: Mfp::identity(4).project([0, 3]),
    };
    let available = |collection| vec![Import { collection, key: key.clone(), from: INDEX }];
    let view = Dataflow::new(
        PATHS,
        pinned(two_steps),
        10,
        Output::Shards { uppers: vec![11] },
        &available,
    );
    assert!(view.inputs.is_empty(), "the index has all that the view needs");

    workers.broadcast(&through_bytes(&Command::Create(Arc::new(index))));
    workers.broadcast(&through_bytes(&Command::Create(Arc::new(view))));
    let edges = vec![pair(5, 1, 2, 1), pair(7, 2, 3, 1), pair(7, 3, 4, 1), pair(12, 1, 2, -1)];
    let stored = vec![pair(10, 1, 3, 1), pair(10, 9, 9, 1)];
    for (dataflow, input, updates) in
        [(INDEX, Input::Collection(EDGES), edges), (PATHS, Input::Stored(0), stored)]
    {
        workers.send(
            1,
            through_bytes(&Command::Order(
                dataflow,
                Order::Input { input, updates, acknowledge: None },
            )),
        );
        workers.broadcast(&through_bytes(&Command::Order(
            dataflow,
            Order::Advance(Trial { upper: 13, number: 0 }),
        )));
    }
    let key = Row::pack([Datum::Int(1)]);
    let owner = key_hash(key.bytes()) as usize % WORKERS;
    let peek = Peek { id: PeekId(1), dataflow: INDEX, time: 11, last_change: 7, key: Some(key) };
    workers.send(owner, through_bytes(&Command::Peek(peek)));
    workers.flush();

    let (mut output, mut finished, mut answer) = (Vec::new(), 0, None);
    while finished < WORKERS || answer.is_none() {
        match through_bytes(&responses.recv().unwrap()) {
            Response::Output { updates, .. } => output.extend(updates),
            Response::Upper { dataflow: PATHS, next: Trial { upper: 13, .. }, .. } => finished += 1,
            Response::Page { page, .. } => answer = Some(page),
            response => assert!(!matches!(response, Response::Crashed(_))),
        }
    }
    output.sort();
    assert_eq!(output, [pair(11, 2, 4, 1), pair(11, 9, 9, -1), pair(12, 1, 3, -1)]);
    assert_eq!(answer, Some(Some(Page { rows: vec![(pair(0, 1, 2, 1).row, 1)], is_last: true })));
}
