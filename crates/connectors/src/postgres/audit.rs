//! Comparing a table with its upstream by a checksum, while the stream goes on.
//!
//! The checksum of a leaf is the sum of a hash of each row's text. Upstream computes it in a snapshot.
//! Here it is computed over the rows from before that snapshot, and the stream tallies what each
//! transaction adds since. With those that the snapshot has, the two must be equal.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::thread::Scope;
use std::time::Duration;

use freshet_repr::{Datum, Interrupt, Result, Row, Time, TimeZone, Type, bail, codec};
use freshet_storage::Hold;
use sha2::{Digest, Sha256};

use super::Lsn;
use super::catalog::Visibility;
use super::copy::lock;
use super::leaf::Leaf;
use super::login::{Purpose, connect};
use super::members::{Follower, Need};
use super::message::garbled;
use super::survey::{Survey, is_outdated};
use super::surveyor::Surveyor;
use super::upkeep::Errand;
use crate::{Host, SourceTable};

/// What the stream has done to a table since its audit began.
pub struct Tally {
    pub table: u64,
    hasher: RowHasher,
    /// By transaction and leaf: what it has added to the checksum, or `None` for a truncation.
    events: Vec<(u32, u32, Option<i128>)>,
}

/// The stream's side. Dropping it stops the audit.
pub struct Audit<'scope> {
    pub table: Arc<SourceTable>,
    /// The process upstream, once it has its snapshot.
    pub process: Arc<OnceLock<u32>>,
    /// A place after that snapshot.
    pub mark: Option<Lsn>,
    /// Once the stream has passed the mark.
    pub tally: Option<Tally>,
    pub errand: Errand<'scope, Checksums>,
}

pub struct Checksums {
    visibility: Visibility,
    /// Each with its checksum upstream, and the one here before the tally.
    leaves: Vec<(Leaf, i128, i128)>,
}

struct RowHasher {
    record: Type,
    width: usize,
    text: String,
}

impl RowHasher {
    fn of(table: &SourceTable) -> RowHasher {
        let (record, width) = (Type::Record(table.columns.clone().into()), table.columns.len());
        RowHasher { record, width, text: String::new() }
    }

    /// A value without a text makes the checksums differ, which costs only a copy.
    fn hash(&mut self, row: &Row) -> i128 {
        self.text.clear();
        let record = Datum::Record(row.as_ref().split_at(self.width).0);
        let _ = codec::write_text(record, &self.record, &TimeZone::UTC, &mut self.text);
        let digest = Sha256::digest(&self.text);
        i64::from_be_bytes(std::array::from_fn(|at| digest[at])).into()
    }
}

impl Tally {
    pub fn new(table: &SourceTable) -> Tally {
        Tally { table: table.owner(), hasher: RowHasher::of(table), events: Vec::new() }
    }

    pub fn count(&mut self, transaction: u32, leaf: u32, row: &Row, sign: i128) {
        let hash = sign * self.hasher.hash(row);
        match self.events.last_mut() {
            Some((last, of, Some(sum))) if (*last, *of) == (transaction, leaf) => *sum += hash,
            _ => self.events.push((transaction, leaf, Some(hash))),
        }
    }

    pub fn clear(&mut self, transaction: u32, leaf: u32) {
        self.events.push((transaction, leaf, None));
    }
}

impl Checksums {
    /// The leaves that are equal on both sides, and the others.
    pub fn compare(self, tally: &Tally) -> (Vec<Leaf>, Vec<u32>) {
        let mut ours =
            BTreeMap::from_iter(self.leaves.iter().map(|(leaf, _, ours)| (leaf.oid, *ours)));
        for (_, leaf, added) in tally.events.iter().filter(|it| self.visibility.includes(it.0)) {
            ours.entry(*leaf).and_modify(|sum| *sum = added.map_or(0, |added| *sum + added));
        }
        let (equal, others): (Vec<_>, Vec<_>) =
            self.leaves.into_iter().partition(|it| ours[&it.0.oid] == it.1);
        (
            equal.into_iter().map(|it| it.0).collect(),
            others.into_iter().map(|it| it.0.oid).collect(),
        )
    }
}

impl<'scope> Audit<'scope> {
    /// Call it between two transactions, with all earlier ones committed.
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        host: &'scope dyn Host,
        surveyor: Surveyor,
        table: &Arc<SourceTable>,
    ) -> Result<Audit<'scope>> {
        let (follower, time) = (Follower::open(table, host)?, host.new_stamp());
        let holds = [table.shard.hold_earliest(time), host.ledger().hold_earliest(time)];
        let (process, interrupt) = (Arc::<OnceLock<u32>>::default(), surveyor.interrupt.clone());
        let told = Arc::clone(&process);
        let errand = Errand::start(scope, "audit", interrupt, move || {
            checksums(host, &surveyor, &follower, (time, holds), &told)
        })?;
        Ok(Audit { table: Arc::clone(table), process, mark: None, tally: None, errand })
    }
}

fn checksums(
    host: &dyn Host,
    Surveyor { access, publication, interrupt, .. }: &Surveyor,
    follower: &Follower,
    (time, _holds): (Time, [Hold; 2]),
    process: &OnceLock<u32>,
) -> Result<Checksums> {
    let (client, Follower { table, replica, .. }) =
        (&mut connect(access, Purpose::Queries, interrupt)?, follower);
    client.patience = Duration::MAX;
    let own = client
        .value("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ; SELECT pg_backend_pid()", 0)?;
    let _ = process.set(own.and_then(|it| it.parse().ok()).ok_or_else(|| garbled("a process id"))?);
    let survey = Survey::take(client, publication, &[replica.oid])?;
    let leaves = survey.offer_for(replica).ok().filter(|it| !is_outdated(table, it));
    let Some(leaves) = leaves.and_then(|_| survey.leaves(replica, &table.key).ok()) else {
        bail!(SERIALIZATION_FAILURE, "the upstream of {} has just been altered", table.name);
    };
    let mut sums = Vec::new();
    for leaf in leaves.into_iter().filter(|it| follower.need_of(it) == Need::Audit) {
        let locked = lock(client, replica, leaf)?;
        let text = format!("ROW({})::text", locked.columns);
        let bytes = if client.is_freshet {
            format!("convert_to({text}, 'UTF8')")
        } else {
            format!("textsend({text})")
        };
        let sql = format!(
            "SELECT coalesce(sum(('x' || encode(substr(sha256({bytes}), 1, 8), 'hex'))::bit(64)::int8), 0)
             FROM {}",
            locked.rows
        );
        let theirs = client.value(&sql, 0)?.and_then(|it| it.parse().ok());
        sums.push((locked.leaf, theirs.ok_or_else(|| garbled("a checksum"))?, 0));
    }
    client.query("COMMIT")?;
    for (leaf, _, ours) in &mut sums {
        *ours = own_checksum(host, follower, leaf.oid, time, interrupt)?;
    }
    Ok(Checksums { visibility: survey.visibility, leaves: sums })
}

fn own_checksum(
    host: &dyn Host,
    follower: &Follower,
    leaf: u32,
    time: Time,
    interrupt: &Interrupt,
) -> Result<i128> {
    let (mut hasher, mut sum) = (RowHasher::of(&follower.table), 0);
    follower.group(leaf).visit(host.ledger(), time, |row| {
        sum += hasher.hash(row);
        interrupt.check()
    })?;
    Ok(sum)
}
