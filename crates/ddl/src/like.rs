//! `LIKE` in `CREATE TABLE`.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{
    Catalog, Check, ColumnDefault, DefaultKind, ForeignKey, Index, IndexForm, Item, Object,
    Operation, Timing, UniqueKey,
};
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Column, Error, ObjectId, Result, error};
use freshet_syntax::syntax::{Like, SequenceOptions};

use super::StatementBinder;
use super::column::{DefinedColumn, check_storable};
use super::constraint::joined_names;
use super::create::Place;
use crate::table_of;

/// A relation that a new table is like. Its columns are the new table's from some `first` on.
pub(crate) struct Model<'a> {
    source: Arc<Object>,
    including: &'a [&'static str],
}

impl Model<'_> {
    pub fn of_parent(parent: &Arc<Object>) -> Model<'static> {
        Model { source: Arc::clone(parent), including: &["defaults", "generated"] }
    }

    fn includes(&self, option: &str) -> bool {
        self.including.contains(&option)
    }
}

/// From the columns of one table to those of another.
type Places<'a> = &'a dyn Fn(usize) -> usize;

fn moved(scalar: &Scalar, places: Places<'_>) -> Scalar {
    let mut scalar = scalar.clone();
    scalar.permute(places);
    scalar
}

fn moved_index(key: &[Scalar], form: &IndexForm, places: Places<'_>) -> (Vec<Scalar>, IndexForm) {
    let form = IndexForm {
        include: form.include.iter().copied().map(places).collect(),
        predicate: form.predicate.as_ref().map(|predicate| moved(predicate, places)),
        ..form.clone()
    };
    (key.iter().map(|part| moved(part, places)).collect(), form)
}

impl StatementBinder<'_> {
    pub(crate) fn model<'l>(&mut self, like: &'l Like) -> Result<Model<'l>> {
        let source = self.binder.relation(&like.source)?;
        self.authority.require(freshet_catalog::Privileges::SELECT, &source)?;
        let Some((collection, _)) =
            source.item.relation().filter(|_| !matches!(source.item, Item::Sequence(_)))
        else {
            let kinds =
                if matches!(source.item, Item::Sequence(_)) { "sequences" } else { "indexes" };
            return Err(error!(
                WRONG_OBJECT_TYPE,
                "relation \"{}\" is invalid in LIKE clause", source.name
            )
            .with_detail(format!("This operation is not supported for {kinds}.")));
        };
        self.binder.reads.constrained.insert(collection);
        Ok(Model { source, including: &like.including })
    }

    pub(crate) fn copy_columns(
        &mut self,
        model: &Model<'_>,
        table: &Place,
        first: usize,
    ) -> Result<Vec<DefinedColumn>> {
        let columns = model.source.item.relation().map_or(&[][..], |(_, columns)| columns);
        let defaults = table_of(&model.source).map_or(&[][..], |source| &source.defaults);
        let mut defined = Vec::new();
        for (number, column) in columns.iter().enumerate() {
            check_storable(column)?;
            self.depend_on_type(&column.ty);
            let (default, sequence) = match defaults.get(number).and_then(Option::as_ref) {
                Some(default) => {
                    self.copy_default(model, table, (first, number, column), default)?
                }
                None => (None, None),
            };
            defined.push(DefinedColumn { column: column.clone(), default, sequence });
        }
        Ok(defined)
    }

    fn copy_default(
        &mut self,
        model: &Model<'_>,
        table: &Place,
        (first, number, column): (usize, usize, &Column),
        default: &ColumnDefault,
    ) -> Result<(Option<ColumnDefault>, Option<Operation>)> {
        match default.kind {
            DefaultKind::Plain if model.includes("defaults") => {}
            DefaultKind::Generated if model.includes("generated") => {}
            DefaultKind::Identity { always, sequence } if model.includes("identity") => {
                let sequence = self.context.catalog.get(sequence).map(|object| &object.item);
                let Some(Item::Sequence(sequence)) = sequence else {
                    return Err(Error::internal("an identity column has no sequence"));
                };
                let options = SequenceOptions {
                    increment: Some(sequence.increment),
                    min: Some(Some(sequence.min)),
                    max: Some(Some(sequence.max)),
                    start: Some(sequence.start),
                    cache: Some(sequence.cache),
                    cycle: Some(sequence.cycle),
                    ..SequenceOptions::default()
                };
                let column = (first + number, column);
                return Ok(Some(self.counting(table, column, &options, Some(always))?).unzip());
            }
            _ => return Ok((None, None)),
        }
        let named = model.source.depends_on.iter().filter(|id| default.names(**id));
        self.binder.dependencies.extend(named);
        let (id, value) =
            (ObjectId(self.new_id()), moved(&default.value, &|column| first + column));
        Ok((Some(ColumnDefault { id, value, ..default.clone() }), None))
    }

    /// The primary key that the new table gets from `model`.
    pub(crate) fn model_key(
        &self,
        model: &Model<'_>,
        first: usize,
    ) -> Option<(Vec<usize>, Timing)> {
        let source = table_of(&model.source).ok().filter(|_| model.includes("indexes"))?;
        let mut keys = self.context.catalog.unique_keys(source.collection);
        let (_, key) = keys.find(|(_, key)| key.is_primary())?;
        Some((key.plain_columns()?.iter().map(|column| first + column).collect(), key.timing()))
    }

    pub(crate) fn copy_constraints(
        &mut self,
        catalog: &mut Catalog,
        (model, first): (&Model<'_>, usize),
        table: &Object,
        operations: &mut Vec<Operation>,
    ) -> Result<()> {
        let originals = self.context.catalog.dependents(model.source.id);
        for original in originals.filter(|original| match original.item {
            Item::Check(_) => model.includes("constraints"),
            Item::UniqueKey(_) | Item::Index(_) => model.includes("indexes"),
            _ => false,
        }) {
            let copy = self.within(catalog, |this| {
                this.copied_constraint(original, (&model.source, table), &|column| first + column)
            })?;
            catalog.apply(operations.push_mut(Operation::Create(Arc::new(copy))))?;
        }
        Ok(())
    }

    /// An index or constraint of one table, for another.
    pub(crate) fn copied_constraint(
        &mut self,
        original: &Object,
        (from, to): (&Object, &Object),
        places: Places<'_>,
    ) -> Result<Object> {
        let (place, item) = self.copy_constraint(original, to, places)?;
        let others = original.depends_on.iter().copied().filter(|id| *id != from.id);
        let referenced =
            if let Item::ForeignKey(key) = &item { Some(key.referenced_table) } else { None };
        self.binder.dependencies = others.chain([to.id]).chain(referenced).collect();
        Ok(self.new_object(place, item))
    }

    fn copy_constraint(
        &mut self,
        original: &Object,
        object: &Object,
        places: Places<'_>,
    ) -> Result<(Place, Item)> {
        let table = table_of(object)?;
        let middle = |key: &[Scalar]| {
            let name = |part: &Scalar| match part {
                Scalar::Column(column) => joined_names(table, [column]),
                Scalar::Call(function, _) if function.name().starts_with(char::is_alphabetic) => {
                    function.name().to_owned()
                }
                _ => "expr".to_owned(),
            };
            key.iter().map(name).collect::<Vec<_>>().join("_")
        };
        Ok(match &original.item {
            Item::Check(check) => {
                let check = Check {
                    condition: moved(&check.condition, places),
                    is_valid: check.is_valid || object.item.partition().is_none(),
                };
                let place = self.constraint_place(object, Some(&original.name), ("", ""), false)?;
                (place, Item::Check(check))
            }
            Item::UniqueKey(unique) => {
                let (key, form) = moved_index(&unique.key, &unique.form, places);
                let middle = middle(&key);
                let parts = match unique.constraint {
                    Some(_) if unique.is_primary() => ("", "pkey"),
                    Some(_) => (&*middle, "key"),
                    None => (&*middle, "idx"),
                };
                let place = self.constraint_place(object, None, parts, true)?;
                let kind = unique.constraint.map(|it| (it.is_primary, it.timing));
                let fresh = self.unique_key(table, key, unique.columns.clone(), kind);
                let (nulls_distinct, time_zone) = (unique.nulls_distinct, unique.time_zone.clone());
                (place, Item::UniqueKey(UniqueKey { nulls_distinct, time_zone, form, ..fresh }))
            }
            Item::Index(Index { key, form, cluster, .. }) => {
                let (key, form) = moved_index(key, form, places);
                let place = self.constraint_place(object, None, (&middle(&key), "idx"), true)?;
                self.binder.dependencies = BTreeSet::from([object.id]);
                let (on, cluster) = (table.collection, *cluster);
                let plan =
                    self.pin(Relation::Get { collection: on, arity: table.arity() }, cluster)?;
                (
                    place,
                    Item::Index(Index {
                        on,
                        key,
                        cluster,
                        plan,
                        form,
                        history: Default::default(),
                    }),
                )
            }
            Item::ForeignKey(key) => {
                let [columns, set_on_delete] = [&key.columns, &key.set_on_delete]
                    .map(|it| Vec::from_iter(it.iter().copied().map(places)));
                let name = Some(&*original.name).filter(|name| !self.has_constraint(object, name));
                let place = self.constraint_place(
                    object,
                    name,
                    (&joined_names(table, &columns), "fkey"),
                    false,
                )?;
                let parts = key.key.iter().map(|part| moved(part, places)).collect();
                (
                    place,
                    Item::ForeignKey(ForeignKey {
                        columns,
                        set_on_delete,
                        key: parts,
                        durable: self.new_shard(0),
                        ..key.clone()
                    }),
                )
            }
            _ => return Err(Error::internal("this object cannot be copied")),
        })
    }
}
