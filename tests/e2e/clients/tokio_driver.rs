//! tokio-postgres. The other tests use its blocking wrapper, which cannot pipeline.

use std::pin::pin;
use std::time::Duration;

use freshet_tests::Endpoint;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use tokio_postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, NoTls};

use super::on_either_server;

fn with_client(test: impl AsyncFnOnce(Client)) {
    on_either_server(|Endpoint { address }| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let url = format!("postgresql://freshet@{address}/freshet");
            let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
            tokio::spawn(connection);
            client.batch_execute("CREATE TABLE t (id int PRIMARY KEY, tags text[])").await.unwrap();
            test(client).await;
        });
    });
}

#[test]
fn pipelined_statements_fail_alone() {
    with_client(async |client| {
        let insert = client.prepare("INSERT INTO t VALUES ($1 % 150) RETURNING id").await.unwrap();
        let insert = async |id: i32| match client.query_one(&insert, &[&id]).await {
            Ok(row) => Ok(row.get::<_, i32>(0)),
            Err(error) => Err(error.code().cloned()),
        };
        let ids = (0..100).chain(150..160).chain(100..110);
        let expected = |id| if id < 150 { Ok(id) } else { Err(Some(SqlState::UNIQUE_VIOLATION)) };
        assert_eq!(join_all(ids.clone().map(insert)).await, Vec::from_iter(ids.map(expected)));
    });
}

#[test]
fn unknown_types_are_looked_up_in_the_catalog() {
    with_client(async |client| {
        client.batch_execute("CREATE TYPE mood AS ENUM ('sad', 'ok')").await.unwrap();
        let statement = client.prepare("SELECT ARRAY[$1::mood]").await.unwrap();
        let mood = &statement.params()[0];
        assert_eq!((mood.schema(), mood.name()), ("public", "mood"));
        assert_eq!(*mood.kind(), Kind::Enum(vec!["sad".into(), "ok".into()]));
        assert_eq!(*statement.columns()[0].type_().kind(), Kind::Array(mood.clone()));
    });
}

#[test]
fn a_transaction_copies_in_binary_and_pages() {
    with_client(async |mut client| {
        let (types, tags) = ([Type::INT4, Type::TEXT_ARRAY], vec![Some("a,b"), None]);
        let mut outer = client.transaction().await.unwrap();
        let sink = outer.copy_in("COPY t FROM STDIN BINARY").await.unwrap();
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
        for id in 0..3 {
            writer.as_mut().write(&[&id, &tags]).await.unwrap();
        }
        assert_eq!(writer.finish().await.unwrap(), 3);
        let inner = outer.savepoint("inner_one").await.unwrap();
        let deleted =
            inner.query_typed("DELETE FROM t WHERE id > $1 RETURNING id", &[(&0, Type::INT4)]);
        assert_eq!(deleted.await.unwrap().len(), 2);
        inner.rollback().await.unwrap();
        let portal = outer.bind("SELECT id FROM t", &[]).await.unwrap();
        for expected in [2, 1, 0] {
            assert_eq!(outer.query_portal(&portal, 2).await.unwrap().len(), expected);
        }
        outer.commit().await.unwrap();

        let stream = client.copy_out("COPY t TO STDOUT BINARY").await.unwrap();
        let rows: Vec<_> = BinaryCopyOutStream::new(stream, &types).try_collect().await.unwrap();
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| row.get::<Vec<Option<&str>>>(1))),
            [&*tags; 3]
        );
    });
}

#[test]
fn a_token_cancels_a_statement() {
    with_client(async |client| {
        let cancel = futures_util::stream::repeat(()).for_each(async |()| {
            tokio::time::sleep(Duration::from_millis(50)).await;
            client.cancel_token().cancel_query(NoTls).await.unwrap();
        });
        let error = tokio::select! {
            result = client.batch_execute("SELECT pg_sleep(1000)") => result.unwrap_err(),
            () = cancel => unreachable!(),
        };
        assert_eq!(error.code(), Some(&SqlState::QUERY_CANCELED));
    });
}
