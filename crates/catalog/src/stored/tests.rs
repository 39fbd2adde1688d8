use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_expr::Scalar;
use freshet_plan::physical::{PinnedPlan, Plan};
use freshet_repr::{CollectionId, Column, Datum, EnumType, ObjectId, Row, ShardId, SqlState, Type};

use super::*;
use crate::builtin::{DEFAULT_CLUSTER, PUBLIC, initial_objects};
use crate::*;

fn one_of_each_kind() -> Vec<Object> {
    let (on, cluster) = (CollectionId(20_001), DEFAULT_CLUSTER);
    let durable = Durable { shard: ShardId(20_002), retain_history: 60_000_000 };
    let mood =
        Arc::new(EnumType { id: ObjectId(20_000), name: "mood".into(), labels: vec!["ok".into()] });
    let columns = vec![
        Column { typmod: 655_366, nullable: false, ..Column::new("k", Type::Numeric) },
        Column::new("m", Type::array_of(Type::Enum(Arc::clone(&mood)))),
    ];
    let (id, sql, value) = (ObjectId(20_005), "1".into(), Scalar::int8(1));
    let kind = DefaultKind::Identity { always: true, sequence: ObjectId(20_006) };
    let defaults = vec![Some(ColumnDefault { id, sql, value, kind }), None];
    let table = |key| Table {
        collection: on,
        durable,
        columns: columns.clone(),
        defaults: defaults.clone(),
        key,
        options: TableOptions::default(),
        layout: None,
        origin: None,
        partitioning: None,
        partition: None,
    };
    let definition = Definition {
        sql: "SELECT * FROM t".into(),
        relations: BTreeMap::from([(
            "t".into(),
            NamedRelation { object: id, columns: vec![("k".into(), 1)] },
        )]),
        columns_read: [(id, 1)].into(),
        types: BTreeMap::from([("mood".into(), mood.id)]),
        time_zone: "UTC".into(),
        ..Definition::default()
    };
    let view = View { collection: CollectionId(20_003), columns: columns.clone(), definition };
    let (key, time_zone) = (vec![Scalar::Column(0)], "Europe/Oslo".to_owned());
    let plan = Arc::new(PinnedPlan {
        parts: Vec::new(),
        root: Plan::Get(on),
        time_zone: time_zone.clone(),
        relies_on: Vec::new(),
    });
    let mut layout = table(TableKey::RowId).full_layout();
    layout.slots[0].missing = Some(Row::pack([Datum::Int(1)]));
    let (collection, slots) = (CollectionId(20_008), layout.slots[..1].to_vec());
    layout.former.push(FormerVersion { collection, columns: columns[..1].to_vec(), slots });
    let items = [
        Item::Table(table(TableKey::Primary { columns: vec![0] })),
        Item::Table(Table { layout: Some(layout), ..table(TableKey::RowId) }),
        Item::View(view.clone()),
        Item::MaterializedView(MaterializedView {
            history: PlanHistory { revision: 2, warning: Some("why".into()), results_version: 1 },
            replaces: Some(id),
            ..MaterializedView::new(view, durable, cluster, Arc::clone(&plan))
        }),
        Item::Index(Index {
            on,
            key: key.clone(),
            cluster,
            plan,
            form: IndexForm::default(),
            history: PlanHistory { results_version: 1, ..PlanHistory::default() },
        }),
        Item::Cluster(Cluster {
            workers: Some(2),
            remote: Some(Remote { addresses: vec!["host:1".into()], secret: id, timeout: 30_000 }),
        }),
        Item::Secret(crate::StoredSecret::Clear(Secret::new("text".into()))),
        Item::UniqueKey(UniqueKey {
            on,
            key: key.clone(),
            columns: columns[..1].to_vec(),
            time_zone,
            durable: Some(durable),
            constraint: Some(KeyConstraint {
                id,
                is_primary: false,
                timing: Timing::NotDeferrable,
            }),
            entry_key: 1,
            nulls_distinct: true,
            form: IndexForm { parts: vec![PartForm::default()], ..IndexForm::default() },
        }),
        Item::Check(Check { condition: Scalar::boolean(true), is_valid: true }),
        Item::ForeignKey(ForeignKey {
            columns: vec![0],
            referenced_table: id,
            referenced_columns: vec![0],
            referenced_key: id,
            key,
            durable,
            entry_arity: 2,
            match_full: false,
            on_update: Action::NoAction,
            on_delete: Action::SetNull,
            set_on_delete: vec![0],
            timing: Timing::InitiallyDeferred,
            is_valid: true,
        }),
        Item::Sequence(Sequence {
            collection: on,
            ty: Type::Int4,
            start: 1,
            increment: 2,
            min: 0,
            max: 9,
            cache: 1,
            cycle: false,
            owner: Some(OwningColumn { table: id, column: 0 }),
            counter: Counter::new(20_007, 1),
        }),
        Item::Enum(mood),
    ];
    let object = |item| Object {
        create_sql: "CREATE ...".into(),
        depends_on: [ObjectId(20_000)].into(),
        ..Object::builtin(ObjectId(20_004), Some(PUBLIC), "name", item)
    };
    let items = items.into_iter().chain(sources_and_sinks(&table(TableKey::RowId)));
    initial_objects().into_iter().chain(items.map(object)).collect()
}

fn sources_and_sinks(plain: &Table) -> Vec<Item> {
    use crate::source::*;

    let (id, text) = (ObjectId(20_009), || "text".to_owned());
    let encoding = |format| Encoding { format, columns: plain.columns[..1].to_vec() };
    let topic = |key, value, envelope| {
        let fields =
            vec![Field::Key(0), Field::Value(0), Field::Partition, Field::Offset, Field::Timestamp];
        let layout =
            TopicLayout { key: Some(encoding(key)), value: encoding(value), envelope, fields };
        Export::Topic(Box::new(layout))
    };
    let columns = vec![(text(), 23, -1)];
    let exports = [
        Export::Replica(Replica {
            oid: 1,
            schema: text(),
            name: text(),
            is_partitioned: true,
            columns,
        }),
        Export::Generated(text()),
        topic(Format::Text, Format::Csv { delimiter: b';' }, Envelope::None),
        topic(Format::Bytes, Format::Avro { registry: id, schema: text() }, Envelope::Debezium),
    ];
    let loads = [
        Load::Counter { max_cardinality: Some(3) },
        Load::Tpch { scale_factor: 0.5 },
        Load::Nexmark { events_per_tick: 4, first_time: 5 },
    ];
    let upstream = Upstream::Kafka { connection: id, topic: text() };
    let origins = [
        Origin::Source(Upstream::Postgres { connection: id, publication: text(), slot: text() }),
        Origin::OldSource { upstream, progress: id, export: None },
        Origin::Progress { source: id },
    ];
    let generator = |load| {
        Origin::Source(Upstream::Generator(Generator { load, tick: Some(1), up_to: Some(2) }))
    };
    let export = |export| Origin::Export { source: id, export, is_subsource: false };
    let origins = origins.into_iter().chain(loads.map(generator)).chain(exports.map(export));
    let (root, relies_on, parts) = (Plan::Get(plain.collection), Vec::new(), Vec::new());
    let sink = Item::Sink(Sink {
        from: plain.collection,
        plan: Arc::new(PinnedPlan { root, time_zone: text(), relies_on, parts }),
        connection: id,
        topic: text(),
        value: encoding(Format::Json { by_member: true }),
        key: vec![0],
        envelope: Envelope::Upsert,
    });
    let options =
        [("host", ConnectionOption::Text(text())), ("password", ConnectionOption::Secret(id))];
    let options = BTreeMap::from(options.map(|(name, value)| (name.to_owned(), value)));
    let connections = System::ALL
        .map(|(system, _)| Item::Connection(Connection { system, options: options.clone() }));
    let tables =
        origins.map(|it| Item::Table(Table { origin: Some(Box::new(it)), ..plain.clone() }));
    tables.chain(connections).chain([sink]).collect()
}

#[test]
fn the_stored_form_is_unchanged() {
    let entries: Vec<_> = one_of_each_kind().iter().map(|object| encode(object).unwrap()).collect();
    for entry in &entries {
        assert_eq!(&encode(&decode(entry).unwrap()).unwrap(), entry);
    }
    let line = |entry: &Vec<u8>| format!("{} {}\n", entry[0], String::from_utf8_lossy(&entry[1..]));
    insta::assert_snapshot!("format_1", entries.iter().map(line).collect::<String>());
}

#[test]
fn a_newer_entry_is_refused() {
    let mut entry = encode(&initial_objects()[0]).unwrap();
    entry[0] += 1;
    assert_eq!(decode(&entry).unwrap_err().state, SqlState::FEATURE_NOT_SUPPORTED);
}
