//! How many nodes each node reaches, over integer ids.

use anyhow::{Context, Result};
use differential_dataflow::operators::{CountTotal, Iterate};

use crate::Collection;

type Edge = (u32, u32);

pub fn parse(fact: &str) -> Result<Option<Edge>> {
    let (from, to) = fact.split_once('|').context("an edge has two ends")?;
    Ok(Some((from.parse()?, to.parse()?)))
}

pub fn counts(edges: Collection<'_, Edge>) -> Collection<'_, String> {
    let by_source = edges.clone().arrange_by_key();
    let reach = edges.clone().iterate(|scope, reach| {
        let by_end = reach.map(|(from, to)| (to, from));
        let longer = by_end.join_core(by_source.enter(scope), |_, from, to| Some((*from, *to)));
        longer.concat(edges.enter(scope)).distinct()
    });
    reach.map(|(from, _)| from).count_total().map(|(from, count)| format!("{from}|{count}"))
}
