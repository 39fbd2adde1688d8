//! The trigger functions that PostgreSQL has built in. Each is stored in `pg_catalog` when a trigger first
//! names it, since a catalog without any routine lets statements skip some work.

use std::sync::Arc;

use freshet_catalog::builtin::PG_CATALOG;
use freshet_catalog::{Item, Object, Routine, RoutineBody, RoutineType};
use freshet_repr::{ObjectId, Result};
use freshet_syntax::tree::ObjectName;

use crate::draft::Draft;

const SUPPRESS_REDUNDANT_UPDATES: &str = "
BEGIN
  IF (TG_WHEN, TG_OP, TG_LEVEL) <> ('BEFORE', 'UPDATE', 'ROW') THEN
    RAISE trigger_protocol_violated USING MESSAGE = 'it must be called before each row of an update';
  ELSIF NEW::text = OLD::text THEN
    RETURN NULL;
  END IF;
  RETURN NEW;
END";

/// `CONFIGURATION` stands for the expression that names one. An update that sets only the vector keeps it.
const UPDATE_TSVECTOR: &str = "
DECLARE
  fields jsonb := to_jsonb(NEW);
  before jsonb := to_jsonb(OLD);
  sources text[] := TG_ARGV[2:];
BEGIN
  IF (TG_WHEN, TG_LEVEL) <> ('BEFORE', 'ROW') OR TG_OP = 'DELETE' OR TG_NARGS < 3 THEN
    RAISE trigger_protocol_violated USING MESSAGE = 'it must be called before each row, with three arguments or more';
  ELSIF NOT fields ?& (sources || TG_ARGV[0]) THEN
    RAISE undefined_column USING MESSAGE = 'a column that the trigger names does not exist';
  ELSIF fields -> TG_ARGV[0] <> before -> TG_ARGV[0] AND fields - TG_ARGV[0] = before - TG_ARGV[0] THEN
    RETURN NEW;
  END IF;
  RETURN jsonb_populate_record(NEW, jsonb_build_object(TG_ARGV[0], to_tsvector((CONFIGURATION)::regconfig,
    array_to_string(ARRAY(SELECT fields ->> s FROM unnest(sources) WITH ORDINALITY u (s, n) ORDER BY n), ' '))));
END";

pub fn find(draft: &mut Draft<'_>, name: &ObjectName) -> Result<Option<Arc<Object>>> {
    let (id, body) = match name.bare() {
        _ if name.0.len() > 1 && name.parts()[0] != "pg_catalog" => return Ok(None),
        "suppress_redundant_updates_trigger" => (1291, SUPPRESS_REDUNDANT_UPDATES.to_owned()),
        "tsvector_update_trigger" => (3752, UPDATE_TSVECTOR.replace("CONFIGURATION", "TG_ARGV[1]")),
        "tsvector_update_trigger_column" => {
            (3753, UPDATE_TSVECTOR.replace("CONFIGURATION", "fields ->> TG_ARGV[1]"))
        }
        _ => return Ok(None),
    };
    if draft.catalog.get(ObjectId(id)).is_none() {
        let (parameters, returns_set, traits, search_path) = Default::default();
        let routine = Routine {
            parameters,
            returns: RoutineType::pseudo("trigger"),
            returns_set,
            body: RoutineBody::Plpgsql(body),
            traits,
            search_path,
        };
        draft.create(Object::builtin(
            ObjectId(id),
            Some(PG_CATALOG),
            name.bare(),
            Item::Routine(Box::new(routine)),
        ))?;
    }
    draft.get(ObjectId(id)).map(Some)
}
