//! Relations and their columns.

use crate::types::fields_of;
use freshet_bind::naming::RowType;
use freshet_bind::object::columns_of;
use freshet_catalog::builtin::PG_CATALOG;
use freshet_catalog::{ColumnDefault, DefaultKind, Item, Object, Privileges, Sequence};
use freshet_repr::{Column, Result, Type};

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations, unless_empty};
use crate::definitions::Tree;
use crate::indexes::{HEAP, method_oid};
use crate::listing::Listing;
use crate::types::{Storage, collation_of};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 1259 pg_class of Objects [oid, relname] for kind in (kind_of(object).or(fields_of(object).map(|_| "c"))) {
            oid: oid = object.id,
            relname: name = object.name,
            relnamespace: oid = object.parent,
            reltype: oid = if kind == "c" { object.id.0 as u32 } else { RowType::of(object).map_or(0, |row| row.oid) },
            reloftype: oid = 0,
            relowner: oid = session.catalog.owning_role(object),
            relam: oid = match session.naming().index(object) {
                Some(index) => method_oid(index.method()),
                None if matches!(kind, "r" | "m") && !session.is_partitioned(object) => HEAP,
                None => 0,
            },
            relfilenode: oid = object.item.durable().map_or(0, |durable| durable.shard.0),
            reltablespace: oid = 0,
            relpages: int4 = session.pages_of(object),
            reltuples: float4 = session.rows_of(object).map_or(-1.0, |rows| rows as f32),
            relallvisible: int4 = 0,
            reltoastrelid: oid = 0,
            relhasindex: bool = session.indexes_of(object).next().is_some(),
            relisshared: bool = false,
            relpersistence: char = session.persistence(object),
            relkind: char = match kind {
                "r" if session.is_partitioned(object) => "p",
                "i" if session.is_partitioned(object) => "I",
                _ => kind,
            },
            relnatts: int2 = match session.naming().index(object) {
                Some(index) => index.parts().len() as i16,
                None => fields_of(object).map_or(object.item.last_column_number(), |it| it.len() as i16),
            },
            relchecks: int2 = session.catalog.checks(object.id).count(),
            relhasrules: bool = object.item.view().is_some(),
            relhastriggers: bool = session.has_triggers(object),
            relhassubclass: bool = session.catalog.partitions(session.catalog.table_of(object).map_or(object.id, |it| it.id)).next().is_some(),
            relrowsecurity: bool = object.rights.row_security.is_enabled,
            relforcerowsecurity: bool = object.rights.row_security.is_forced,
            relispopulated: bool = true,
            relreplident: char = session.identity_letter(object)?,
            relispartition: bool = session.parent_of(object).is_some(),
            relrewrite: oid = 0,
            relfrozenxid: xid = 0,
            relminmxid: xid = 0,
            relacl: _aclitem = session.acl(object.rights.grants.as_ref()),
            reloptions: _text = unless_empty(&session.options_of(object)),
            relpartbound: pg_node_tree = object.item.partition().map(|_| Tree::Bound(object.id)),
        }
        table 1249 pg_attribute of Objects [attrelid]
            for Attribute { number, column, default, is_dropped } in (session.attributes(object)?) {
            attrelid: oid = object.id,
            attname: name = column.name,
            atttypid: oid = if is_dropped { 0 } else { session.catalog.type_oid(&column) },
            attstattarget: int4 = if is_dropped { 0 } else { -1 },
            attlen: int2 = column.ty.length(),
            attnum: int2 = number,
            attndims: int4 = i32::from(matches!(column.ty, Type::Array(_))),
            attcacheoff: int4 = -1,
            atttypmod: int4 = if column.domain.is_some() { -1 } else { column.typmod },
            attbyval: bool = Storage::of(&column.ty).by_value,
            attalign: char = Storage::of(&column.ty).alignment,
            attstorage: char = Storage::of(&column.ty).strategy,
            attcompression: char = "",
            attnotnull: bool = !column.nullable,
            atthasdef: bool = default.is_some_and(is_expression),
            atthasmissing: bool = false,
            attidentity: char = match default.map(|default| default.kind) {
                Some(DefaultKind::Identity { always: true, .. }) => "a",
                Some(DefaultKind::Identity { always: false, .. }) => "d",
                Some(DefaultKind::Plain | DefaultKind::Generated) | None => "",
            },
            attgenerated: char = if default.is_some_and(|it| it.kind == DefaultKind::Generated) { "s" } else { "" },
            attisdropped: bool = is_dropped,
            attislocal: bool = is_dropped || object.item.partition().is_none(),
            attinhcount: int4 = i32::from(!is_dropped && object.item.partition().is_some()),
            attcollation: oid = column.collation.unwrap_or(collation_of(&column.ty)),
            attacl: _aclitem = session.acl(object.rights.columns.get(&number)),
            attoptions: _text = NULL,
            attfdwoptions: _text = NULL,
            attmissingval: _text = NULL,
        }
        table 2604 pg_attrdef of Objects [adrelid] for (number, default) in (defaults(object)) {
            oid: oid = default.id,
            adrelid: oid = object.id,
            adnum: int2 = number,
            adbin: pg_node_tree = Tree::Default(object.id, number),
        }
        table 2618 pg_rewrite of Objects [ev_class] for view in (object.item.view()) {
            oid: oid = view.collection.0,
            rulename: name = "_RETURN",
            ev_class: oid = object.id,
            ev_type: char = "1",
            ev_enabled: char = "O",
            is_instead: bool = true,
            ev_qual: pg_node_tree = "<>",
            ev_action: pg_node_tree = session.query_tree(object.id, view),
        }
        table 2224 pg_sequence of Objects [seqrelid] for sequence in (sequence(object)) {
            seqrelid: oid = object.id,
            seqtypid: oid = sequence.ty.oid(),
            seqstart: int8 = sequence.start,
            seqincrement: int8 = sequence.increment,
            seqmax: int8 = sequence.max,
            seqmin: int8 = sequence.min,
            seqcache: int8 = sequence.cache,
            seqcycle: bool = sequence.cycle,
        }
        view 12048 pg_sequences of Objects [sequencename]
            for sequence in (sequence(object).filter(|_| !session.is_foreign_temporary(object))) {
            schemaname: name = session.schema_name(object),
            sequencename: name = object.name,
            sequenceowner: name = session.owner_name(object),
            data_type: regtype = sequence.ty.oid(),
            start_value: int8 = sequence.start,
            min_value: int8 = sequence.min,
            max_value: int8 = sequence.max,
            increment_by: int8 = sequence.increment,
            cycle: bool = sequence.cycle,
            cache_size: int8 = sequence.cache,
            last_value: int8 = match session.coordinator.sequence_value(sequence) {
                (value, true) if session.authority().may(Privileges::SELECT | Privileges::USAGE, object) => Some(value),
                _ => None,
            },
        }
        view 12033 pg_tables of Objects [tablename]
            for _ in (kind_of(object).filter(|kind| *kind == "r")) {
            schemaname: name = session.schema_name(object),
            tablename: name = object.name,
            tableowner: name = session.owner_name(object),
            tablespace: name = NULL,
            hasindexes: bool = session.indexes_of(object).next().is_some(),
            hasrules: bool = false,
            hastriggers: bool = session.has_triggers(object),
            rowsecurity: bool = object.rights.row_security.is_enabled,
        }
    }
}

/// As `pg_class.relkind`, for what that lists, but for telling apart what is partitioned.
pub fn kind_of(object: &Object) -> Option<&'static str> {
    if let Listing::Relation(kind) = Listing::of(object) { Some(kind) } else { None }
}

pub fn sequence(object: &Object) -> Option<&Sequence> {
    if let Item::Sequence(sequence) = &object.item { Some(sequence) } else { None }
}

pub fn default_of(object: &Object, index: usize) -> Option<&ColumnDefault> {
    if let Item::Table(table) = &object.item { table.defaults[index].as_ref() } else { None }
}

/// PostgreSQL keeps no expression for an identity column, or for `DEFAULT NULL`.
pub fn is_expression(default: &ColumnDefault) -> bool {
    match default.kind {
        DefaultKind::Identity { .. } => false,
        DefaultKind::Plain => !default.value.as_literal().is_some_and(|value| value.is_null()),
        DefaultKind::Generated => true,
    }
}

/// By column number.
pub fn defaults(object: &Object) -> impl Iterator<Item = (i16, &ColumnDefault)> {
    (0..columns_of(object).len()).filter_map(|index| {
        let default = default_of(object, index).filter(|default| is_expression(default))?;
        Some((object.item.column_number(index), default))
    })
}

struct Attribute<'a> {
    number: i16,
    column: Column,
    default: Option<&'a ColumnDefault>,
    is_dropped: bool,
}

impl SessionCatalog {
    /// Without gaps in their numbers, which is what `pg_dump` expects.
    fn attributes<'a>(&'a self, object: &'a Object) -> Result<Vec<Attribute<'a>>> {
        let live =
            |number, column, default| Attribute { number, column, default, is_dropped: false };
        if let Some(index) = self.naming().index(object) {
            let columns = (1..).zip(self.index_columns(&index)?);
            return Ok(columns.map(|(number, column)| live(number, column, None)).collect());
        }
        if let Some(fields) = fields_of(object) {
            return Ok((1..)
                .zip(fields)
                .map(|(number, field)| live(number, field.clone(), None))
                .collect());
        }
        let can_be_required = matches!(object.item, Item::Table(_) | Item::Sequence(_));
        let attribute = |number| match object.item.column_index(number) {
            Some(index) => {
                let mut column = columns_of(object)[index].clone();
                column.nullable |= !can_be_required;
                live(number, column, default_of(object, index))
            }
            None => {
                let column =
                    Column::new(format!("........pg.dropped.{number}........"), Type::Int4);
                Attribute { number, column, default: None, is_dropped: true }
            }
        };
        Ok((1..=object.item.last_column_number()).map(attribute).collect())
    }

    fn persistence(&self, object: &Object) -> &'static str {
        let table = &self.catalog.table_of(object).map_or(object, |table| table).item;
        if self.catalog.is_temporary(object) {
            return "t";
        }
        if matches!(table, Item::Table(table) if table.options.unlogged) { "u" } else { "p" }
    }

    /// PostgreSQL enforces foreign keys by triggers, and clients look for them only where it has some.
    fn has_triggers(&self, table: &Object) -> bool {
        self.firing_for(table).next().is_some()
            || self
                .catalog
                .attachments(table.id)
                .any(|object| matches!(object.item, Item::ForeignKey(_)))
    }

    fn options_of(&self, object: &Object) -> Vec<String> {
        if let Some(index) = self.naming().index(object) {
            return index.form.options.clone();
        }
        let mut options = object.item.view().map(|it| it.options.listed()).unwrap_or_default();
        if let Item::Table(table) = &object.item {
            options.clone_from(&table.options.storage);
        }
        if let Some(micros @ 1..) = object.item.durable().map(|durable| durable.retain_history) {
            options.push(match micros % 1_000_000 {
                0 => format!("retain_history={} seconds", micros / 1_000_000),
                _ => format!("retain_history={micros} microseconds"),
            });
        }
        options
    }
}
