//! Databases, schemas, roles and time zones.

use freshet_catalog::builtin::{PG_CATALOG, SUPERUSER, SUPERUSER_ID};
use freshet_catalog::{Database, Item, Object};
use freshet_repr::{Interval, ObjectId, TimeZone};

use super::declaration::{Declaration, NULL, relations};
use super::privileges::is_open_schema;
use crate::context::wall_clock;

/// `freshet_catalog` is shown as a built-in extension, which is what makes `pg_dump` leave it out.
pub const EXTENSION: ObjectId = ObjectId(15002);

const DEFAULT_TABLESPACE: u32 = 1663;
const UTF8: i32 = 6;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, subject, object;
        table 1262 pg_database of Databases for database in (database(object)) {
            oid: oid = object.id,
            datname: name = object.name,
            datdba: oid = SUPERUSER_ID,
            encoding: int4 = UTF8,
            datlocprovider: char = "c",
            datistemplate: bool = database.is_template,
            datallowconn: bool = database.allows_connections,
            datconnlimit: int4 = database.connection_limit.map_or(-1, i64::from),
            datfrozenxid: xid = 0,
            datminmxid: xid = 0,
            dattablespace: oid = DEFAULT_TABLESPACE,
            datcollate: text = "C",
            datctype: text = "C",
            daticulocale: text = NULL,
            datcollversion: text = NULL,
            datacl: _aclitem = NULL,
        }
        table 2964 pg_db_role_setting of Databases
            for database in (database(object).filter(|database| !database.settings.is_empty())) {
            setdatabase: oid = object.id,
            setrole: oid = 0,
            setconfig: _text = Vec::from_iter(database.settings.iter().map(|(name, value)| format!("{name}={value}"))),
        }
        table 2615 pg_namespace of Schemas [oid, nspname] for () in ([()]) {
            oid: oid = object.id,
            nspname: name = object.name,
            nspowner: oid = SUPERUSER_ID,
            nspacl: _aclitem = (is_open_schema(object.id) || object.name == "public").then(open_schema_grants),
        }
        table 3394 pg_init_privs of Schemas for () in (is_open_schema(object.id).then_some(())) {
            objoid: oid = object.id,
            classoid: oid = 2615,
            objsubid: int4 = 0,
            privtype: char = "i",
            initprivs: _aclitem = open_schema_grants(),
        }
        table 1213 pg_tablespace of Server for () in ([()]) {
            oid: oid = DEFAULT_TABLESPACE,
            spcname: name = "pg_default",
            spcowner: oid = SUPERUSER_ID,
            spcacl: _aclitem = NULL,
            spcoptions: _text = NULL,
        }
        table 3079 pg_extension of Server for () in ([()]) {
            oid: oid = EXTENSION,
            extname: name = "freshet",
            extowner: oid = SUPERUSER_ID,
            extnamespace: oid = PG_CATALOG,
            extrelocatable: bool = false,
            extversion: text = env!("CARGO_PKG_VERSION"),
            extconfig: _oid = NULL,
            extcondition: _text = NULL,
        }
        table 1260 pg_authid of Server for (oid, name) in (ROLES) {
            oid: oid = oid,
            rolname: name = name,
            rolsuper: bool = true,
            rolinherit: bool = true,
            rolcreaterole: bool = true,
            rolcreatedb: bool = true,
            rolcanlogin: bool = true,
            rolreplication: bool = true,
            rolbypassrls: bool = true,
            rolconnlimit: int4 = -1,
            rolpassword: text = NULL,
            rolvaliduntil: timestamptz = NULL,
        }
        view 12000 pg_roles of Server for (oid, name) in (ROLES) {
            rolname: name = name,
            rolsuper: bool = true,
            rolinherit: bool = true,
            rolcreaterole: bool = true,
            rolcreatedb: bool = true,
            rolcanlogin: bool = true,
            rolreplication: bool = true,
            rolconnlimit: int4 = -1,
            rolpassword: text = "********",
            rolvaliduntil: timestamptz = NULL,
            rolbypassrls: bool = true,
            rolconfig: _text = NULL,
            oid: oid = oid,
        }
        view 12122 pg_timezone_names of Server for (zone, now) in (TimeZone::all().zip(std::iter::repeat(wall_clock()))) {
            name: text = zone.name(),
            abbrev: text = zone.abbreviation(now),
            utc_offset: interval = Interval::from_micros(zone.offset(now) * 1_000_000),
            is_dst: bool = zone.saves_daylight(now),
        }
        view 12014 pg_user of Server for (oid, name) in (ROLES) {
            usename: name = name,
            usesysid: oid = oid,
            usecreatedb: bool = true,
            usesuper: bool = true,
            userepl: bool = true,
            usebypassrls: bool = true,
            passwd: text = "********",
            valuntil: timestamptz = NULL,
            useconfig: _text = NULL,
        }
    }
}

const ROLES: [(u32, &str); 1] = [(SUPERUSER_ID, SUPERUSER)];

fn database(object: &Object) -> Option<&Database> {
    if let Item::Database(database) = &object.item { Some(database) } else { None }
}

fn open_schema_grants() -> Vec<String> {
    vec![format!("{SUPERUSER}=UC/{SUPERUSER}"), format!("=U/{SUPERUSER}")]
}
