//! What PostgreSQL says about objects of any kind: their dependencies and their comments.

use std::collections::BTreeSet;

use freshet_catalog::builtin::{self, PG_CATALOG};
use freshet_catalog::{DefaultKind, Item, Object};
use freshet_expr::Scalar;
use freshet_repr::{Datum, ObjectId, Registry, Type, USER_ARRAY_OID_BIT};

use crate::SessionCatalog;
use crate::constraints::key_constraint;
use crate::declaration::{Declaration, relations};
use crate::listing::Listing;
use crate::relations::{defaults, sequence};

const PG_TYPE: u32 = 1247;
const PG_PROC: u32 = 1255;
const PG_CLASS: u32 = 1259;
const PG_DATABASE: u32 = 1262;
const PG_ATTRDEF: u32 = 2604;
const PG_CONSTRAINT: u32 = 2606;
const PG_NAMESPACE: u32 = 2615;
const PG_REWRITE: u32 = 2618;
const PG_TRIGGER: u32 = 2620;
const PG_EXTENSION: u32 = 3079;

const PG_POLICY: u32 = 3256;
const PG_STATISTIC_EXT: u32 = 3381;
const PG_COLLATION: u32 = 3456;
const PG_PUBLICATION: u32 = 6104;
const PG_PUBLICATION_REL: u32 = 6106;

/// The kinds of dependency, as `pg_depend.deptype`.
const NORMAL: &str = "n";
const AUTOMATIC: &str = "a";
const INTERNAL: &str = "i";
const PARTITION: &str = "P";

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 2608 pg_depend of Objects for (from, on, kind) in (session.dependencies(object)) {
            classid: oid = from.class,
            objid: oid = from.id,
            objsubid: int4 = from.column,
            refclassid: oid = on.class,
            refobjid: oid = on.id,
            refobjsubid: int4 = on.column,
            deptype: char = kind,
        }
        table 2609 pg_description of Objects [objoid] for (address, text) in (comments(object)) {
            objoid: oid = address.id,
            classoid: oid = address.class,
            objsubid: int4 = address.column,
            description: text = text,
        }
        table 2396 pg_shdescription of Shared for (address, text) in (comments(object)) {
            objoid: oid = address.id,
            classoid: oid = address.class,
            description: text = text,
        }
    }
}

/// An object, or a column of one, by the catalog that lists it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub class: u32,
    pub id: u32,
    /// 0 for the whole object.
    pub column: i32,
}

impl Address {
    fn new(class: u32, id: ObjectId) -> Address {
        Address { class, id: id.0 as u32, column: 0 }
    }

    fn of(object: &Object) -> Address {
        let class = match Listing::of(object) {
            Listing::Database => PG_DATABASE,
            Listing::Role => crate::roles::PG_AUTHID as u32,
            Listing::Schema => PG_NAMESPACE,
            Listing::Type => PG_TYPE,
            Listing::Routine => PG_PROC,
            Listing::Trigger => PG_TRIGGER,
            Listing::Policy => PG_POLICY,
            Listing::Extension => PG_EXTENSION,
            Listing::Collation => PG_COLLATION,
            Listing::Statistics => PG_STATISTIC_EXT,
            Listing::Publication => PG_PUBLICATION,
            Listing::PublicationMember => PG_PUBLICATION_REL,
            Listing::Constraint => PG_CONSTRAINT,
            Listing::Relation(_) | Listing::None => PG_CLASS,
        };
        Address::new(class, object.id)
    }

    fn of_column(relation: &Object, index: usize) -> Address {
        Address { column: relation.item.column_number(index).into(), ..Address::of(relation) }
    }

    /// The columns, or the whole relation if there are none.
    fn of_columns(relation: &Object, columns: impl IntoIterator<Item = usize>) -> Vec<Address> {
        let all = Vec::from_iter(columns.into_iter().map(|at| Address::of_column(relation, at)));
        if all.is_empty() { vec![Address::of(relation)] } else { all }
    }

    /// Nothing records a dependency on a built-in type.
    fn of_type(ty: &Type) -> Option<Address> {
        let is_own = matches!(ty.element().unwrap_or(ty), Type::User(_));
        is_own.then(|| Address { class: PG_TYPE, id: ty.oid(), column: 0 })
    }
}

pub fn comments(object: &Object) -> Vec<(Address, &str)> {
    let (own, comments) = (Address::of(object), &object.comments);
    let columns = (comments.columns.iter())
        .map(|(number, text)| (Address { column: (*number).into(), ..own }, &**text));
    let constraint = key_constraint(object).map(|id| Address::new(PG_CONSTRAINT, id));
    let constraint = constraint.zip(comments.constraint.as_deref());
    let checks = object.item.domain().into_iter().flat_map(|it| &it.checks);
    let checks =
        checks.filter_map(|it| Some((Address::new(PG_CONSTRAINT, it.id), it.comment.as_deref()?)));
    Some(own)
        .zip(comments.own.as_deref())
        .into_iter()
        .chain(columns)
        .chain(constraint)
        .chain(checks)
        .collect()
}

/// The relations and types that an expression names.
fn named_in(scalar: &Scalar) -> Vec<Address> {
    let mut found = Vec::new();
    scalar.visit(&mut |node| match node {
        Scalar::Literal(literal) if literal.ty == Type::Reg(Registry::Class) => {
            if let Datum::Int(id) = literal.datum() {
                found.push(Address::new(PG_CLASS, ObjectId(id as u64)));
            }
        }

        Scalar::Literal(literal) => found.extend(Address::of_type(&literal.ty)),
        _ if let Some((_, id @ 1..)) = node.as_collated()
            && freshet_catalog::builtin_collation(id).is_none() =>
        {
            found.push(Address { class: PG_COLLATION, id, column: 0 });
        }
        Scalar::Call(function, _) => {
            found.extend(
                Address::of_type(function.returns())
                    .into_iter()
                    .chain(function.user_routine().map(|it| Address::new(PG_PROC, it.id))),
            );
        }
        Scalar::InSet(_, ty, _) => found.extend(Address::of_type(ty)),
        _ => {}
    });
    found
}

#[derive(Default)]
struct Dependencies(BTreeSet<(Address, Address, &'static str)>);

impl Dependencies {
    fn add(&mut self, from: Address, on: impl IntoIterator<Item = Address>, kind: &'static str) {
        self.0.extend(on.into_iter().map(|on| (from, on, kind)));
    }
}

impl SessionCatalog {
    /// Those of the object and of its indexes, constraints, defaults and rule.
    fn dependencies(&self, object: &Object) -> BTreeSet<(Address, Address, &'static str)> {
        let (own, mut all) = (Address::of(object), Dependencies::default());
        if object.item.webhook().is_some() {
            return all.0;
        }
        if object.item.is_rule() || matches!(Listing::of(object), Listing::Routine | Listing::Type)
        {
            let named = object
                .depends_on
                .iter()
                .filter(|id| !builtin::is_system(**id) && Some(**id) != object.parent);
            all.add(
                own,
                named.filter_map(|id| self.catalog.get(*id)).map(|it| Address::of(it)),
                NORMAL,
            );
            all.add(own, self.catalog.table_of(object).map(|it| Address::of(it)), AUTOMATIC);
        }
        if builtin::is_system(object.id) || self.catalog.table_of(object).is_some() {
            return all.0;
        }
        let schema = self.catalog.schema_of(object).map(|schema| Address::of(schema));
        all.add(own, schema, NORMAL);

        if let Item::Statistics(statistics) = &object.item {
            all.add(own, [Address::new(PG_CLASS, statistics.table)], AUTOMATIC);
        } else if Listing::of(object) == Listing::Type {
            all.add(Address { id: own.id | USER_ARRAY_OID_BIT, ..own }, [own], INTERNAL);
        } else if let Some(sequence) = sequence(object) {
            if let Some(owner) = sequence.owner
                && let Some(table) = self.catalog.get(owner.table)
            {
                let kind =
                    if self.catalog.identity_of(object).is_some() { INTERNAL } else { AUTOMATIC };
                all.add(own, [Address::of_column(table, owner.column)], kind);
            }
        } else {
            self.add_parts(object, &mut all);
        }
        all.0
    }

    /// The key or reference of a partitioned table that this one repeats.
    pub(crate) fn parent_constraint(&self, constraint: &Object) -> Option<ObjectId> {
        let parent = self.catalog.inherited_from(constraint)?;
        if let Item::ForeignKey(_) = parent.item { Some(parent.id) } else { key_constraint(parent) }
    }

    fn add_parts(&self, relation: &Object, all: &mut Dependencies) {
        let Some((collection, columns)) = relation.item.relation() else { return };
        let own = Address::of(relation);
        all.add(own, self.catalog.parent_table(relation).map(|it| Address::of(it)), AUTOMATIC);
        for (index, column) in columns.iter().enumerate() {
            let ty =
                column.domain.map(|id| Address::new(PG_TYPE, id)).or(Address::of_type(&column.ty));

            all.add(Address::of_column(relation, index), ty, NORMAL);
            let collation =
                column.collation.filter(|oid| freshet_catalog::builtin_collation(*oid).is_none());
            all.add(
                Address::of_column(relation, index),
                collation.map(|id| Address { class: PG_COLLATION, id, column: 0 }),
                NORMAL,
            );
        }
        for (number, default) in defaults(relation) {
            let from = Address::new(PG_ATTRDEF, default.id);
            let kind = if default.kind == DefaultKind::Generated { INTERNAL } else { AUTOMATIC };
            all.add(from, [Address { column: number.into(), ..own }], kind);
            let read =
                default.value.support().into_iter().map(|at| Address::of_column(relation, at));
            all.add(from, read.chain(named_in(&default.value)), NORMAL);
        }
        for index in self.indexes_of(relation) {
            let from = Address::of(index.object);
            let original = self.catalog.inherited_from(index.object);
            all.add(from, original.map(|it| Address::of(it)), PARTITION);
            if let Some(constraint) = index.unique.and_then(|key| key.constraint) {
                all.add(from, [Address::new(PG_CONSTRAINT, constraint.id)], INTERNAL);
                continue;
            }
            let parts =
                Vec::from_iter(index.parts().into_iter().chain(index.form.predicate.clone()));
            let read = parts.iter().flat_map(Scalar::support);
            all.add(from, Address::of_columns(relation, read), AUTOMATIC);
            all.add(from, parts.iter().flat_map(named_in), NORMAL);
        }
        for constraint in self.constraints(relation) {
            let from = Address::new(PG_CONSTRAINT, constraint.id);
            all.add(from, Address::of_columns(relation, constraint.columns), AUTOMATIC);
            let parent = self.parent_constraint(constraint.object);
            all.add(from, parent.map(|id| Address::new(PG_CONSTRAINT, id)), PARTITION);
            if let Item::Check(check) = &constraint.object.item {
                all.add(from, named_in(&check.condition), NORMAL);
            }
            if let Some(key) = constraint.foreign
                && let Some(referenced) = self.catalog.get(key.referenced_table)
            {
                all.add(
                    from,
                    Address::of_columns(referenced, key.referenced_columns.clone()),
                    NORMAL,
                );
                all.add(from, [Address::new(PG_CLASS, key.referenced_key)], NORMAL);
            }
        }
        let Some(view) = relation.item.view() else { return };
        let rule = Address::new(PG_REWRITE, ObjectId(collection.0));
        all.add(rule, [own], INTERNAL);
        for named in relation.depends_on.iter().filter_map(|id| self.catalog.get(*id)) {
            let read = view.definition.columns_read.range((named.id, 1)..=(named.id, i16::MAX));
            let read = read.filter_map(|(_, number)| named.item.column_index(*number));
            if builtin::is_system(named.id) {
                continue;
            }
            // It groups by such a key, and so can be made only after it.
            match key_constraint(named) {
                Some(key) => all.add(rule, [Address::new(PG_CONSTRAINT, key)], NORMAL),
                None => all.add(rule, Address::of_columns(named, read), NORMAL),
            }
        }
    }
}
