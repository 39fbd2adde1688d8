//! Places in the stream of commits, replication slots and exported snapshots.

use freshet_repr::{Datum, Result, Row, bail, error, lsn};

use super::Call;
use crate::SlotCall;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "-" | "pg_wal_lsn_diff" (left: Lsn, right: Lsn) -> Numeric {
            (i128::from(lsn::unpack(left)) - i128::from(lsn::unpack(right))).into()
        }
        "+" (place: Lsn, bytes: Numeric) -> Result<Lsn> { moved(call, place, &bytes, 1) }
        "+" (bytes: Numeric, place: Lsn) -> Result<Lsn> { moved(call, place, &bytes, 1) }
        "-" (place: Lsn, bytes: Numeric) -> Result<Lsn> { moved(call, place, &bytes, -1) }
        volatile "pg_current_wal_lsn" | "pg_current_wal_flush_lsn" | "pg_current_wal_insert_lsn" () -> Result<Lsn> {
            Ok(lsn::pack(call.context.system_catalog()?.next_lsn(), call.arena))
        }
        volatile defaults("false, false") "pg_create_logical_replication_slot" (slot_name: Name, plugin: Name, temporary: Bool, twophase: Bool) -> ["slot_name": Name, "lsn": Lsn] {
            if twophase {
                bail!(FEATURE_NOT_SUPPORTED, "two-phase decoding is not supported");
            }
            slot(call, slot_name, SlotCall::Create { plugin, is_temporary: temporary }).map(|row| Box::new(std::iter::once(Ok(row))) as _)
        }
        volatile "pg_replication_slot_advance" (slot_name: Name, upto_lsn: Lsn) -> ["slot_name": Name, "end_lsn": Lsn] {
            slot(call, slot_name, SlotCall::Advance(lsn::unpack(upto_lsn))).map(|row| Box::new(std::iter::once(Ok(row))) as _)
        }
        volatile "pg_drop_replication_slot" (slot_name: Name) -> Result<Void> { slot(call, slot_name, SlotCall::Drop).map(|_| "") }
        stable "pg_get_publication_tables" (pubname: Text) -> ["relid": Oid, "attrs": Int2Vector, "qual": NodeTree] {
            Ok(Box::new(call.context.system_catalog()?.publication_tables(pubname)?.into_iter().map(Ok)))
        }
        stable "pg_get_replica_identity_index" (relation: RegClass) -> Result<Option<RegClass>> {
            Ok(call.context.system_catalog()?.identity_index(relation))
        }
        volatile "pg_export_snapshot" () -> Result<Text> { Ok(call.text(call.context.export_snapshot()?)) }
    }
}

fn slot(call: &Call<'_, '_>, name: &str, what: SlotCall<'_>) -> Result<Row> {
    let place = call.context.system_catalog()?.change_slot(name, what)?;
    Ok(Row::pack([Datum::Text(name), Datum::Bytes(&place.to_be_bytes())]))
}

fn moved<'a>(
    call: &Call<'a, '_>,
    place: &[u8],
    bytes: &freshet_repr::Numeric,
    sign: i128,
) -> Result<&'a [u8]> {
    if bytes.is_nan() {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "cannot {} pg_lsn",
            if sign > 0 { "add NaN to" } else { "subtract NaN from" }
        );
    } else if !bytes.is_finite() {
        bail!(FEATURE_NOT_SUPPORTED, "cannot convert infinity to pg_lsn");
    }
    let start = freshet_repr::Numeric::from(i128::from(lsn::unpack(place)));
    let end = if sign > 0 { start.add(bytes)? } else { start.sub(bytes)? };
    let end = end.round(0)?.to_i128().and_then(|it| u64::try_from(it).ok());
    end.map(|it| lsn::pack(it, call.arena))
        .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "pg_lsn out of range"))
}
