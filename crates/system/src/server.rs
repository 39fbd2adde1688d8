//! Databases, schemas and time zones.

use freshet_catalog::builtin::{EXTENSIONS, Extension, PG_CATALOG, PLPGSQL, SUPERUSER_ID};
use freshet_catalog::{Database, Item, Name, Namespace, Object};
use freshet_repr::charset::Encoding;
use freshet_repr::{Interval, ObjectId, TimeZone};

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations};
use freshet_repr::datetime::wall_clock;

/// Below the ids of users' objects, so that `pg_dump` leaves it out.
const PLPGSQL_ID: ObjectId = ObjectId(15002);

const DEFAULT_TABLESPACE: u32 = 1663;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 1262 pg_database of Databases for database in (database(object)) {
            oid: oid = object.id,
            datname: name = object.name,
            datdba: oid = object.rights.owner,
            encoding: int4 = Encoding::UTF8.number(),
            datlocprovider: char = if database.collation.as_ref().is_some_and(|it| it.is_icu) { "i" } else { "c" },
            datistemplate: bool = database.is_template,
            datallowconn: bool = database.allows_connections,
            datconnlimit: int4 = database.connection_limit.map_or(-1, i64::from),
            datfrozenxid: xid = 0,
            datminmxid: xid = 0,
            dattablespace: oid = DEFAULT_TABLESPACE,
            datcollate: text = database.collation.as_ref().filter(|it| !it.is_icu).map_or(database.ctype.locale(), |it| &it.locale),
            datctype: text = database.ctype.locale(),
            daticulocale: text = database.collation.as_ref().filter(|it| it.is_icu).map(|it| &*it.locale),
            datcollversion: text = database.collation.as_ref().map(|_| freshet_repr::collator::VERSION),
            datacl: _aclitem = session.acl(object.rights.grants.as_ref()),
        }
        table 2615 pg_namespace of Schemas [oid, nspname] for () in ([()]) {
            oid: oid = object.id,
            nspname: name = object.name,
            nspowner: oid = object.rights.owner,
            nspacl: _aclitem = session.acl(object.rights.grants.as_ref()),
        }
        table 3394 pg_init_privs of Objects for acl in (session.first_acl(object)) {
            objoid: oid = object.id,
            classoid: oid = if matches!(object.item, Item::Schema) { 2615 } else { 1259 },
            objsubid: int4 = 0,
            privtype: char = "i",
            initprivs: _aclitem = acl,
        }
        table 1213 pg_tablespace of Server for () in ([()]) {
            oid: oid = DEFAULT_TABLESPACE,
            spcname: name = "pg_default",
            spcowner: oid = SUPERUSER_ID,
            spcacl: _aclitem = NULL,
            spcoptions: _text = NULL,
        }
        table 3079 pg_extension of Server
            for (extension, (id, owner)) in (EXTENSIONS.iter().filter_map(|it| Some((it, session.installed(it)?)))) {
            oid: oid = id,
            extname: name = extension.name,
            extowner: oid = owner,
            extnamespace: oid = session.catalog.extension_schema(session.database, extension.name).map_or(PG_CATALOG, |it| it.id),
            extrelocatable: bool = false,
            extversion: text = extension.version,
            extconfig: _oid = NULL,
            extcondition: _text = NULL,
        }
        view 12081 pg_available_extensions of Server for extension in (&EXTENSIONS) {
            name: name = extension.name,
            default_version: text = extension.version,
            installed_version: text = session.installed(extension).map(|_| extension.version),
            comment: text = extension.comment,
        }
        view 12122 pg_timezone_names of Server for (zone, now) in (TimeZone::all().zip(std::iter::repeat(wall_clock()))) {
            name: text = zone.name(),
            abbrev: text = zone.abbreviation(now),
            utc_offset: interval = Interval::from_micros(zone.offset(now) * 1_000_000),
            is_dst: bool = zone.saves_daylight(now),
        }
    }
}

impl SessionCatalog {
    /// Its id and its owner, if the session's database has it.
    fn installed(&self, extension: &Extension) -> Option<(ObjectId, ObjectId)> {
        if extension.name == PLPGSQL.name {
            return Some((PLPGSQL_ID, SUPERUSER_ID));
        }
        let name = Name(Namespace::Extension(self.database), extension.name.to_owned());
        self.note(|reads| _ = reads.names.insert(name.clone()));
        self.catalog.find(&name).map(|object| (object.id, object.rights.owner))
    }
}

fn database(object: &Object) -> Option<&Database> {
    if let Item::Database(database) = &object.item { Some(database) } else { None }
}
