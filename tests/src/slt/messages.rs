//! Runs a script on both servers, and compares what a script cannot spell: command tags, notices,
//! and every field of an error.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use sqllogictest::{DefaultColumnType, Record};

use crate::{Endpoint, Wire};

pub(super) fn compare(script: &Path, freshet: Endpoint, postgres: Endpoint) -> Result<Vec<String>> {
    let (mut connections, mut failures) = (HashMap::new(), Vec::new());
    for record in sqllogictest::parse_file::<DefaultColumnType>(script)? {
        let (Record::Statement { loc, conditions, connection, sql, .. }
        | Record::Query { loc, conditions, connection, sql, .. }) = record
        else {
            continue;
        };
        let connect = || [freshet, postgres].map(Wire::connect);
        let [ours, theirs] = connections.entry(connection).or_insert_with(connect);
        let mut actual = reports(ours, &sql);
        let only_ours = sqllogictest::Condition::OnlyIf { label: "freshet".to_owned() };
        if conditions.contains(&only_ours) {
            continue;
        }
        let mut expected = reports(theirs, &sql.replace("MATERIALIZED VIEW", "VIEW"));
        // PostgreSQL sends the notices of a statement that then fails to bind.
        let is_failure = |it: &[String]| it.iter().any(|message| message.starts_with("ERROR"));
        if is_failure(&expected) {
            expected.retain(|message| !message.starts_with("NOTICE") || actual.contains(message));
        }
        // It names a foreign key's trigger by an oid, so only the codes can agree.
        if expected.iter().any(|message| message.ends_with("is a system trigger")) {
            actual.iter_mut().chain(&mut expected).for_each(|it| it.truncate("ERROR 42501".len()));
        }
        if actual != expected {
            failures.push(format!("{loc}: {sql}\n  gave {actual:?}\n  not  {expected:?}"));
        }
    }
    Ok(failures)
}

fn reports(wire: &mut Wire, sql: &str) -> Vec<String> {
    let mut messages = wire.exchange(&format!("Raw Q {}\\x00", sql.as_bytes().escape_ascii()));
    let kinds = ["ERROR", "WARNING", "NOTICE", "Complete", "Ready"];
    messages.retain(|message| kinds.iter().any(|kind| message.starts_with(kind)));
    let comparable = |message: &String| {
        // Each server has its own words for what it cannot read or do.
        if let Some(code) =
            ["ERROR 42601", "ERROR 0A000"].iter().find(|it| message.starts_with(*it))
        {
            return code.to_string();
        }
        // A position in the statement, and PostgreSQL's own call stack.
        let fields =
            message.split(" [").filter(|it| !it.starts_with("P:") && !it.starts_with("W:"));
        let message = fields.collect::<Vec<_>>().join(" [");
        message.replace("MATERIALIZED VIEW", "VIEW").replace("materialized view", "view")
    };
    messages.iter().map(comparable).collect()
}
