//! What sources, sinks and loads remember besides their rows. It commits together with those.
//!
//! | Section      | Key                   | Serial      | Value                            |
//! |--------------|-----------------------|-------------|----------------------------------|
//! | -1           | empty                 | a note's id | JSON                             |
//! | -2           | a partition's number  | an offset   | a row: reason, key and value     |
//! | -3           | a file's location     | 0           | JSON: its record in a table's history |
//! | -8           | a reader's own        | 0           | one of its bookmarks |
//! | -9           | a file's location     | a line      | JSON: why a load has rejected it |
//! | -16          | a second              | a row id    | the ids of the rows whose records have that timestamp |
//! | -17          | the digest of a key whose newest record is rejected | 0 | since when its table has had such keys |
//! | 0 and above: a group of rows | a row's stored key, or the digest of its identity | 0, or its row id | empty |
//!
//! Every entry starts with its owner. This is a stored format.

use freshet_repr::{Datum, Result, Row, RowRef, Type, error};
use freshet_storage::{Descriptor, Shard, ShardKind};

use crate::Intake;

pub const NOTES: i64 = -1;
pub const REJECTIONS: i64 = -2;
pub const FILES: i64 = -3;
pub const EXPIRIES: i64 = -16;
pub const OUTDATED_KEYS: i64 = -17;

pub fn descriptor() -> Descriptor {
    let types = [Type::Int8, Type::Int8, Type::Bytea, Type::Int8, Type::Bytea].map(|ty| ty.oid());
    let kind = ShardKind::Table { key: vec![0, 1, 2, 3] };
    Descriptor { kind, types: types.to_vec(), retain_history: 0, layout: None }
}

pub struct Entry<'a> {
    pub owner: u64,
    pub section: i64,
    pub key: &'a [u8],
    pub serial: i64,
    pub value: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn read(row: RowRef<'a>) -> Result<Entry<'a>> {
        use Datum::{Bytes, Int};
        match Vec::from_iter(row.iter())[..] {
            [Int(owner), Int(section), Bytes(key), Int(serial), Bytes(value)] => {
                Ok(Entry { owner: owner as u64, section, key, serial, value })
            }
            _ => Err(error!(DATA_CORRUPTED, "an entry of the ledger cannot be read")),
        }
    }

    pub fn row(&self) -> Row {
        let (owner, section) = (Datum::Int(self.owner as i64), Datum::Int(self.section));
        Row::pack([
            owner,
            section,
            Datum::Bytes(self.key),
            Datum::Int(self.serial),
            Datum::Bytes(self.value),
        ])
    }

    /// How the stored keys start of the entries that agree with this one in their first `columns`.
    pub fn prefix(&self, ledger: &Shard, columns: usize) -> Vec<u8> {
        ledger.key_prefix(self.row().as_ref().split_at(columns).0)
    }
}

pub fn section_prefix(ledger: &Shard, owner: u64, section: i64) -> Vec<u8> {
    ledger.key_prefix(Row::pack([Datum::Int(owner as i64), Datum::Int(section)]).as_ref())
}

pub fn put_entry(intake: &mut Intake<'_>, entry: &Entry<'_>) -> Result<()> {
    let ledger = intake.host.ledger();
    intake.set(ledger, &entry.prefix(ledger, 4), Some(entry.row())).map(drop)
}
