//! A source's connection for questions. Its answers are as of now, which is ahead of the stream.

use std::sync::Arc;

use freshet_catalog::Access;
use freshet_repr::quote::quote_string;
use freshet_repr::{Interrupt, Result};

use super::client::Client;
use super::login::{Purpose, connect};
use super::message::garbled;
use super::survey::Survey;
use super::{Lsn, parse_lsn};

const PAGE_BYTES: Lsn = 8192;

pub struct Surveyor {
    pub access: Access,
    pub publication: String,
    pub interrupt: Interrupt,
    client: Option<Client>,
}

pub struct Sample {
    /// How far the stream can get.
    pub end: Lsn,
    /// Whether the slot's sender is at work, and not waiting for the log or for us.
    pub is_decoding: bool,
}

impl Surveyor {
    pub fn new(access: &Access, publication: &str, interrupt: &Interrupt) -> Surveyor {
        let (access, publication, interrupt) =
            (access.clone(), publication.to_owned(), interrupt.clone());
        Surveyor { access, publication, interrupt, client: None }
    }

    fn client(&mut self) -> Result<&mut Client> {
        let connect = || connect(&self.access, Purpose::Queries, &self.interrupt);
        let client = self.client.take().map_or_else(connect, Ok)?;
        Ok(self.client.insert(client))
    }

    pub fn survey(&mut self, roots: &[u32]) -> Result<Arc<Survey>> {
        let publication = self.publication.clone();
        Survey::take(self.client()?, &publication, roots).map(Arc::new)
    }

    pub fn ancestors(&mut self, oid: u32) -> Result<Vec<u32>> {
        let rows = self.client()?.query(&format!(
            "WITH RECURSIVE up (oid) AS (
                 VALUES ('{oid}'::oid) UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = oid)
             TABLE up"
        ))?;
        let parse = |row: &Vec<Option<String>>| row.first()?.as_ref()?.parse().ok();
        rows.iter().map(|row| parse(row).ok_or_else(|| garbled("an OID"))).collect()
    }

    /// A place that lies after all that has committed by now, and that the stream gets to soon. It has
    /// only what is on disk, so an empty message takes there what is not.
    pub fn mark(&mut self) -> Result<Lsn> {
        let sql = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE (
                       SELECT CASE WHEN lsn <= pg_current_wal_flush_lsn() THEN lsn
                                   ELSE pg_logical_emit_message(true, 'freshet', ''::text) END
                       FROM pg_current_wal_insert_lsn() lsn) END";
        let client = self.client()?;
        parse_lsn(
            &client
                .value(if client.is_freshet { "SELECT pg_current_wal_lsn()" } else { sql }, 0)?
                .unwrap_or_default(),
        )
    }

    pub fn sample(&mut self, slot: &str) -> Result<Sample> {
        // Its sender is never silent for long.
        if self.client()?.is_freshet {
            return Ok(Sample { end: self.mark()?, is_decoding: false });
        }
        let rows = self.client()?.query(&format!(
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END,
                    EXISTS (SELECT FROM pg_replication_slots, pg_stat_get_activity(active_pid)
                            WHERE slot_name = {} AND pid = active_pid
                            AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity'))",
            quote_string(slot)
        ))?;
        let Some([Some(end), Some(is_decoding)]) = rows.first().map(Vec::as_slice) else {
            return Err(garbled("its position"));
        };
        let (end, is_decoding) = (parse_lsn(end)?, is_decoding == "t");
        // What is on disk may end with a page, within a record that the stream cannot have yet.
        Ok(Sample { end: if end % PAGE_BYTES == 0 && !is_decoding { 0 } else { end }, is_decoding })
    }

    /// Cancels the statement of one of our own connections, if somebody waits for its locks.
    pub fn give_way(&mut self, process: u32) -> Result<()> {
        let sql = format!(
            "SELECT pg_cancel_backend({process})
             WHERE EXISTS (SELECT FROM pg_locks WHERE NOT granted AND {process} = ANY (pg_blocking_pids(pid)))"
        );
        self.client()?.query(&sql).map(drop)
    }
}
