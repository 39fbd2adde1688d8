//! Taking over a change of upstream's schema without asking upstream for rows.
//!
//! Mostly only the catalog changes. After `numeric(10,2)` becomes `numeric(12,4)`, each 1.50 must be
//! 1.5000. And a table without a key finds its rows by a digest of their columns, so that changes when
//! one is dropped. Then the rows are written anew from those that are here, in the same commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::source::{Offer, Revising};
use freshet_expr::FixedContext;
use freshet_repr::{Arena, Datum, Error, Interrupt, Result, Row, RowRef, SqlState};
use freshet_table::Intake;

use super::apply::conversion;
use super::leaf::Leaf;
use super::members::Follower;
use super::spool::Spool;
use super::survey::Survey;
use crate::rows::pick;
use crate::{Host, SourceTable};

/// Call it between two transactions, with all earlier ones committed. The inner error says why the table
/// cannot follow.
pub fn revise(
    host: &dyn Host,
    table: &Arc<SourceTable>,
    (survey, offer): (&Survey, &Offer),
    interrupt: &Interrupt,
) -> Result<Result<()>> {
    loop {
        let revision = match host.revise(table, offer, Revising::Unasked) {
            Err(cause) if cause.state == SqlState::SERIALIZATION_FAILURE => return Err(cause),
            Err(cause) => return Ok(Err(cause)),
            Ok(revision) => revision,
        };
        let (old, mut new) = (Follower::open(table, host)?, Follower::open(&revision.table, host)?);
        let intake = &mut Intake::new(&*revision.committer);
        if let Err(cause) = rewrite_rows(&old, &mut new, survey, intake, interrupt)? {
            return Ok(Err(cause));
        }
        match intake.commit().and_then(|()| revision.finish()) {
            // Somebody has changed a reader of the table meanwhile.
            Err(cause) if cause.state == SqlState::SERIALIZATION_FAILURE => interrupt.check()?,
            outcome => return outcome.map(Ok),
        }
    }
}

fn rewrite_rows(
    old: &Follower,
    new: &mut Follower,
    survey: &Survey,
    intake: &mut Intake<'_>,
    interrupt: &Interrupt,
) -> Result<Result<()>> {
    // For each new column: the old one, and its cast.
    let mut values = Vec::new();
    for (index, upstream) in old.replica.columns.iter().enumerate() {
        let place = new.replica.place_of(upstream);
        values.extend(
            place.map(|at| (index, conversion(&old.table.columns[index], &new.table.columns[at]))),
        );
    }
    let leaves = match survey.leaves(&new.replica, &new.table.key) {
        Ok(leaves) => leaves,
        Err(cause) => return Ok(Err(cause)),
    };
    let has_lost_identity =
        |noted: &Leaf| noted.identity_in(&new.replica).len() < noted.identity.len();
    let mut noted = old.members.values().filter_map(|it| it.leaf.as_ref());
    if values.iter().all(|(_, cast)| cast.is_none()) && !noted.any(has_lost_identity) {
        return Ok(Ok(()));
    }
    let (mut spool, mut arena) =
        (Spool::new(intake.host.storage().scratch_folder())?, Arena::new());
    for leaf in old.members.keys() {
        let mut failure = None;
        old.group(*leaf).drain(intake, &mut |row| {
            arena.reset();
            let (before, mut after) =
                (Vec::from_iter(row.iter()), Row::pack([Datum::Int((*leaf).into())]));
            for (index, cast) in &values {
                let value = &before[*index..=*index];
                match cast
                    .as_ref()
                    .map_or(Ok(value[0]), |it| it.eval(value, &arena, &FixedContext::default()))
                {
                    Ok(value) => after.push(value),
                    Err(cause) => failure = Some(cause),
                }
            }
            spool.push(after.bytes()).and(interrupt.check())
        })?;
        if let Some(cause) = failure {
            return Ok(Err(cause));
        }
    }
    intake.use_version(&new.table.shard)?;
    // The rows of a leaf that has gone are not needed any more.
    new.members.retain(|oid, _| leaves.iter().any(|leaf| leaf.oid == *oid));
    let mut identities = BTreeMap::new();
    for leaf in &leaves {
        identities.insert(leaf.oid, leaf.identity_in(&new.replica));
        let noted = new.members.get_mut(&leaf.oid).and_then(|it| it.leaf.as_mut());
        noted.into_iter().for_each(|it| it.identity.clone_from(&leaf.identity));
    }
    spool.replay(|bytes| {
        let spooled =
            RowRef::checked(bytes).ok_or_else(|| Error::internal("a spooled row is damaged"))?;
        let (Some(Datum::Int(leaf)), row) = (spooled.iter().next(), spooled.split_at(1).1) else {
            return Ok(());
        };
        if let Some(identity) = identities.get(&(leaf as u32)) {
            new.group(leaf as u32).insert(
                intake,
                pick(row, identity).as_ref(),
                row.to_row(),
                true,
            )?;
        }
        interrupt.check()
    })?;
    new.save(intake).map(Ok)
}
