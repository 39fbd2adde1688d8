//! Indexes, and the methods and operator classes that their definitions can name.

use freshet_bind::naming::IndexView;
use freshet_catalog::builtin::{OPERATOR_CLASSES, PG_CATALOG, SUPERUSER_ID};
use freshet_catalog::{Object, Timing};
use freshet_expr::Scalar;
use freshet_plan::index::IndexKind;
use freshet_repr::{Column, Error, Result, Type};

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, Vector, relations};
use crate::definitions::Tree;
use crate::types::collation_of;

pub const HEAP: u32 = 2;

const METHODS: [(u32, &str); 6] =
    [(403, "btree"), (405, "hash"), (783, "gist"), (2742, "gin"), (3580, "brin"), (4000, "spgist")];

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 2610 pg_index of Objects [indexrelid, indrelid] for index in (session.indexes_of(object)) {
            indexrelid: oid = index.object.id,
            indrelid: oid = object.id,
            indnatts: int2 = index.key.len() + index.form.include.len(),
            indnkeyatts: int2 = index.key.len(),
            indisunique: bool = index.nulls_distinct.is_some(),
            indnullsnotdistinct: bool = index.nulls_distinct == Some(false),
            indisprimary: bool = index.unique.is_some_and(|key| key.is_primary()),
            indisexclusion: bool = index.unique.is_some_and(|key| key.is_exclusion()),
            indimmediate: bool = index.unique.is_none_or(|key| key.timing() == Timing::NotDeferrable),
            indisclustered: bool = false,
            indisvalid: bool = session.fault_of(index.object)?.is_none(),
            indcheckxmin: bool = false,
            indisready: bool = true,
            indislive: bool = true,
            indisreplident: bool = session.catalog.table_of(index.object).is_some_and(|it| it.identity == freshet_catalog::ReplicaIdentity::Index(index.object.id)),
            indkey: int2vector = Vector(Vec::from_iter(index.parts().iter().map(|part| {
                part.as_column().map_or(0, |column| object.item.column_number(column))
            }))),
            indcollation: oidvector =
                Vector(session.key_types(&index)?.iter().zip(index.key).map(|(ty, part)| {
                    let named = part.as_collated().map(|it| it.1).filter(|it| *it != 0);
                    let of_column = part.uncollated().as_column().and_then(|at| index.columns[at].collation);
                    named.or(of_column).unwrap_or(collation_of(ty))
                }).collect()),
            indclass: oidvector = Vector(operator_classes(&index, &session.key_types(&index)?)),
            indoption: int2vector = Vector(Vec::from_iter((0..index.key.len()).map(|place| {
                let form = index.form.parts.get(place);
                form.map_or(0, |form| i16::from(form.descending) | i16::from(form.nulls_first) << 1)
            }))),
            indexprs: pg_node_tree = (index.key.iter().any(|part| part.as_column().is_none()))
                .then_some(Tree::Keys(index.object.id)),
            indpred: pg_node_tree = index.form.predicate.as_ref().map(|_| Tree::Predicate(index.object.id)),
        }
        view 12043 pg_indexes of Objects [tablename, indexname] for index in (session.indexes_of(object)) {
            schemaname: name = session.schema_name(object),
            tablename: name = object.name,
            indexname: name = index.object.name,
            tablespace: name = NULL,
            indexdef: text = session.naming().index_definition(&index, false)?,
        }
        table 2601 pg_am of Server for (oid, name) in ([(HEAP, "heap")].into_iter().chain(METHODS)) {
            oid: oid = oid,
            amname: name = name,
            amhandler: regproc = 0,
            amtype: char = if oid == HEAP { "t" } else { "i" },
        }
        table 2616 pg_opclass of Server
            for (method, class) in (METHODS.iter().flat_map(|it| (0..OPERATOR_CLASSES.len()).map(|class| (*it, class)))) {
            oid: oid = class_oid(method.1, class),
            opcmethod: oid = method.0,
            opcname: name = OPERATOR_CLASSES[class].0,
            opcnamespace: oid = PG_CATALOG,
            opcowner: oid = SUPERUSER_ID,
            opcfamily: oid = 0,
            opcintype: oid = OPERATOR_CLASSES[class].1,
            opcdefault: bool = OPERATOR_CLASSES[class].2,
            opckeytype: oid = 0,
        }
    }
}

pub fn method_oid(name: &str) -> u32 {
    METHODS.iter().find(|method| method.1 == name).map_or(0, |method| method.0)
}

fn class_oid(method: &str, class: usize) -> usize {
    10_000 + 100 * METHODS.iter().position(|known| known.1 == method).unwrap_or(0) + class
}

fn operator_classes(index: &IndexView<'_>, types: &[Type]) -> Vec<usize> {
    let class = |(place, ty): (usize, &Type)| {
        let named = index.form.parts.get(place).and_then(|form| form.operator_class.clone());
        let name = named.unwrap_or_else(|| match ty {
            Type::Varchar => "text_ops".to_owned(),
            Type::Cidr => "inet_ops".to_owned(),
            Type::Range(_) => "range_ops".to_owned(),
            Type::Multirange(_) => "multirange_ops".to_owned(),
            Type::Reg(_) => "oid_ops".to_owned(),
            _ if ty.as_enum().is_some() => "enum_ops".to_owned(),
            _ if ty.element().is_some() => "array_ops".to_owned(),
            _ => format!("{}_ops", ty.catalog_name()),
        });
        freshet_catalog::builtin::operator_class(&name)
            .map_or(0, |class| class_oid(index.method(), class))
    };
    types.iter().enumerate().map(class).collect()
}

impl SessionCatalog {
    /// The indexes and unique keys of a relation.
    pub(crate) fn indexes_of<'a>(
        &'a self,
        relation: &'a Object,
    ) -> impl Iterator<Item = IndexView<'a>> {
        let indexes = relation.item.collections().flat_map(|id| self.catalog.indexing(id));
        indexes.filter_map(|object| self.naming().index(object))
    }

    /// Why an index is invalid, as far as it has come.
    fn fault_of(&self, index: &Object) -> Result<Option<Error>> {
        let Some(stored) = self.stored_index(index) else { return Ok(None) };
        // Only an index that can be invalid is worth waiting for.
        if self
            .catalog
            .layout_of(index)?
            .is_some_and(|it| it.can_fail() || matches!(it.kind, IndexKind::Unique { .. }))
        {
            stored.catch_up(self.present().time(), &*self.coordinator, &self.interrupt)?;
        }
        stored.newest_fault()
    }

    fn key_types(&self, index: &IndexView<'_>) -> Result<Vec<Type>> {
        index.key.iter().map(|part| self.naming().expression_type(part, index.columns)).collect()
    }

    /// The columns that PostgreSQL gives an index.
    pub(crate) fn index_columns(&self, index: &IndexView<'_>) -> Result<Vec<Column>> {
        let mut columns: Vec<Column> = Vec::new();
        for part in index.parts() {
            let ty = || self.naming().expression_type(&part, index.columns);
            let mut column = match &part {
                Scalar::Column(at) => Column { nullable: true, ..index.columns[*at].clone() },
                Scalar::Call(function, _)
                    if function.declaration().usage == freshet_expr::Usage::Function =>
                {
                    Column::new(function.name(), ty()?)
                }
                _ => Column::new("expr", ty()?),
            };
            let stem = column.name.clone();
            for number in 1.. {
                if columns.iter().all(|other| other.name != column.name) {
                    break;
                }
                column.name = format!("{stem}{number}");
            }
            columns.push(column);
        }
        Ok(columns)
    }
}
