//! `ATTACH` and `DETACH`, and taking a change of a partitioned table down its tree.

use std::sync::Arc;

use freshet_catalog::partition::places_in;
use freshet_catalog::{Item, Object, Operation, Table};
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::ast::{Ident, ObjectName};
use freshet_syntax::syntax::{BoundSyntax, ColumnAction, TableAction};

use crate::alter::{Draft, column_of};
use crate::table_of;

/// The tables of a tree that one row is written to.
const MAX_DEPTH: usize = 32;

impl Draft<'_, '_> {
    /// Those directly beneath it. The statement relies on there being no others.
    pub(crate) fn partitions(&mut self, table: &Object) -> Vec<Arc<Object>> {
        self.outer
            .binder
            .reads
            .constrained
            .extend(table.item.partitioning().and(table.item.relation()).map(|it| it.0));
        self.catalog.partitions(table.id).cloned().collect()
    }

    /// At every level.
    pub(crate) fn heirs(&mut self, original: &Object) -> Vec<Arc<Object>> {
        let tree =
            self.catalog.table_of(original).map(|it| self.catalog.tree(it.id)).unwrap_or_default();
        self.outer
            .binder
            .reads
            .constrained
            .extend(tree.iter().filter_map(|it| Some(it.item.relation()?.0)));
        self.catalog.heirs(original).into_iter().cloned().collect()
    }

    /// Calls `change` for the constraint of this name, and for each of its heirs.
    pub(crate) fn with_heirs(
        &mut self,
        table: &Object,
        name: &Ident,
        change: &dyn Fn(&mut Self, &Object, &Ident) -> Result<()>,
    ) -> Result<()> {
        let constraint = self.constraint(table, &name.value)?;
        for member in [Arc::clone(&constraint)].into_iter().chain(self.heirs(&constraint)) {
            let table = self.catalog.table_of(&*self.get(member.id)?).cloned();
            table.map_or(Ok(()), |table| change(self, &table, &Ident::new(&member.name)))?;
        }
        Ok(())
    }

    /// Calls `change` for the table, and then for each beneath it.
    pub(crate) fn down_the_tree(
        &mut self,
        id: ObjectId,
        change: &mut dyn FnMut(&mut Self, &Arc<Object>) -> Result<()>,
    ) -> Result<()> {
        let table = self.get(id)?;
        change(self, &table)?;
        self.partitions(&table)
            .iter()
            .try_for_each(|partition| self.down_the_tree(partition.id, change))
    }

    /// Fails if the action would make a table of a tree differ from those above or beneath it.
    pub(crate) fn check_in_tree(
        &mut self,
        table: &Object,
        action: &TableAction,
        is_only: bool,
    ) -> Result<()> {
        let parent = self.catalog.parent_table(table).cloned();
        let is_alone = is_only && !self.partitions(table).is_empty();
        let column = |name: &Ident| column_of(table, name).is_ok();
        match (action, parent) {
            (TableAction::AddColumn { .. }, Some(_)) => {
                bail!(WRONG_OBJECT_TYPE, "cannot add column to a partition")
            }
            (TableAction::DropColumn { name, .. }, Some(_)) if column(name) => {
                bail!(INVALID_TABLE_DEFINITION, "cannot drop inherited column \"{}\"", name.value)
            }
            (TableAction::Column(name, ColumnAction::Retype(_)), Some(_)) if column(name) => {
                bail!(INVALID_TABLE_DEFINITION, "cannot alter inherited column \"{}\"", name.value)
            }
            (TableAction::Column(name, ColumnAction::DropExpression { .. }), Some(_))
                if column(name) =>
            {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot drop generation expression from inherited column"
                )
            }
            (TableAction::Column(name, ColumnAction::SetNotNull(false)), Some(parent))
                if !table_of(&parent)?.columns[column_of(&parent, name)?].nullable =>
            {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "column \"{}\" is marked NOT NULL in parent table",
                    name.value
                )
            }
            (
                TableAction::DropConstraint { name, .. } | TableAction::AlterConstraint(name, _),
                Some(_),
            ) if self
                .constraint(table, &name.value)
                .is_ok_and(|it| self.catalog.inherited_from(&it).is_some()) =>
            {
                let verb = if matches!(action, TableAction::DropConstraint { .. }) {
                    "drop"
                } else {
                    "alter"
                };
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot {verb} inherited constraint \"{}\" of relation \"{}\"",
                    name.value,
                    table.name
                )
            }
            (TableAction::AdoptIndex { .. }, _) if table.item.partitioning().is_some() => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "ALTER TABLE / ADD CONSTRAINT USING INDEX is not supported on partitioned tables"
                )
            }
            (TableAction::AddConstraint(constraint), _) if constraint.key().is_some() => Ok(()),
            (
                TableAction::AddColumn { .. }
                | TableAction::DropColumn { .. }
                | TableAction::AddConstraint(_)
                | TableAction::DropConstraint { .. }
                | TableAction::Column(
                    _,
                    ColumnAction::Retype(_)
                    | ColumnAction::SetNotNull(_)
                    | ColumnAction::DropExpression { .. },
                ),
                _,
            ) if is_alone => Err(error!(
                INVALID_TABLE_DEFINITION,
                "the change must be made to the partitions of \"{}\" too", table.name
            )
            .with_hint("Do not specify the ONLY keyword.")),
            _ => Ok(()),
        }
    }

    /// For a constraint that has just been added to a table.
    pub(crate) fn hand_down(&mut self, id: ObjectId, is_only: bool) -> Result<()> {
        let constraint = self.get(id)?;
        let Some(table) = self
            .catalog
            .table_of(&constraint)
            .cloned()
            .filter(|it| it.item.partitioning().is_some())
        else {
            return Ok(());
        };
        match &constraint.item {
            Item::ForeignKey(key) if !key.is_valid => bail!(
                WRONG_OBJECT_TYPE,
                "cannot add NOT VALID foreign key on partitioned table \"{}\"",
                table.name
            ),
            Item::UniqueKey(key) if key.is_primary() => {
                let required = key.plain_columns().unwrap_or_default();
                self.down_the_tree(table.id, &mut |this, member| {
                    let places = places_in(member, &table);
                    required.iter().try_for_each(|column| {
                        this.set_not_null(&this.get(member.id)?, places[*column], true)
                    })
                })?;
            }
            _ => {}
        }
        let (mut catalog, mut operations) = (self.catalog.clone(), Vec::new());
        if !is_only {
            self.outer.hand_down(&mut catalog, &*self.get(id)?, &mut operations)?;
        }
        self.apply_all(operations)
    }

    pub(crate) fn attach_partition(
        &mut self,
        parent: &Arc<Object>,
        name: &ObjectName,
        bound: Option<&BoundSyntax>,
    ) -> Result<()> {
        if parent.item.partitioning().is_none() {
            bail!(INVALID_OBJECT_DEFINITION, "table \"{}\" is not partitioned", parent.name);
        }
        let Some(bound) = bound else {
            bail!(SYNTAX_ERROR, "ATTACH PARTITION needs FOR VALUES or DEFAULT")
        };
        let table = self.bind(|binder| binder.binder.own_relation(name))?;
        if !matches!(table.item, Item::Table(_)) {
            bail!(
                WRONG_OBJECT_TYPE,
                "ALTER action ATTACH PARTITION cannot be performed on relation \"{}\"",
                table.name
            );
        } else if table_of(&table)?.partition.is_some() {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is already a partition", table.name);
        } else if self.catalog.lineage(parent.id).any(|above| above.id == table.id) {
            bail!(DUPLICATE_TABLE, "circular inheritance not allowed");
        }
        check_placement(&self.catalog, parent, (self.catalog.is_temporary(&table), "attach"))?;
        if self.catalog.tree(table.id).last().map_or(0, |it| self.catalog.lineage(it.id).count())
            + self.catalog.lineage(parent.id).count()
            > MAX_DEPTH
        {
            return Err(too_deep());
        }
        check_same_columns(parent, &table)?;
        let partition = self.bind(|binder| binder.partition(&table.name, parent, bound))?;
        if let Some((check, _)) =
            self.catalog.checks(parent.id).find(|(it, _)| self.catalog.heir(it, &table).is_none())
        {
            match self.catalog.checks(table.id).any(|(own, _)| own.name == check.name) {
                true => bail!(
                    DATATYPE_MISMATCH,
                    "child table \"{}\" has different definition for check constraint \"{}\"",
                    table.name,
                    check.name
                ),
                false => {
                    bail!(DATATYPE_MISMATCH, "child table is missing constraint \"{}\"", check.name)
                }
            }
        }
        self.store_by_row_id(&table)?;
        let (table, mut catalog, mut operations) =
            (self.get(table.id)?, self.catalog.clone(), Vec::new());
        self.outer.binder.reads.constrained.insert(table_of(&table)?.collection);
        for original in self.catalog.heritage(parent) {
            self.outer.bequeath(&mut catalog, original, &table, &mut operations)?;
        }
        self.apply_all(operations)?;
        self.change_table(table.id, |it| it.partition = Some(Box::new(partition)))
    }

    /// Its primary key gets a shard, like any other unique key.
    fn store_by_row_id(&mut self, table: &Arc<Object>) -> Result<()> {
        let storing = self
            .catalog
            .unique_keys(table_of(table)?.collection)
            .find(|(_, key)| key.durable.is_none());
        let Some(mut key) = storing.map(|(object, _)| Object::clone(object)) else { return Ok(()) };
        let references = self.dependents(key.id);
        self.apply_all(references.iter().map(|it| it.id).chain([key.id]).map(Operation::Drop))?;
        let mut revision = self.revision(table)?;
        revision.key.clear();
        self.revise(&revision)?;
        if let Item::UniqueKey(unique) = &mut key.item {
            let revised = self.get(table.id)?;
            unique.on = table_of(&revised)?.collection;
            self.renew_entries(unique, table_of(&revised)?);
        }
        self.apply(Operation::Create(Arc::new(key)))?;
        self.restore_references(references)
    }

    pub(crate) fn detach_partition(&mut self, parent: &Object, name: &ObjectName) -> Result<()> {
        if parent.item.partitioning().is_none() {
            bail!(INVALID_OBJECT_DEFINITION, "table \"{}\" is not partitioned", parent.name);
        }
        let table = self.bind(|binder| binder.binder.relation(name))?;
        if table.item.partition().is_none_or(|it| it.parent != parent.id) {
            bail!(
                UNDEFINED_TABLE,
                "relation \"{}\" is not a partition of relation \"{}\"",
                table.name,
                parent.name
            );
        }
        self.change_table(table.id, |it| it.partition = None)
    }

    /// An index that says the same is attached already.
    pub(crate) fn attach_index(&mut self, parent: &Object, name: &ObjectName) -> Result<()> {
        let index = self.bind(|binder| binder.binder.relation(name))?;
        let table = self.catalog.table_of(&index).filter(|table| {
            self.catalog.parent_table(table).map(|it| it.id)
                == self.catalog.table_of(parent).map(|it| it.id)
        });
        if table
            .and_then(|table| self.catalog.heir(parent, table))
            .is_none_or(|heir| heir.id != index.id)
        {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "cannot attach index \"{}\" as a partition of index \"{}\"",
                index.name,
                parent.name
            );
        }
        Ok(())
    }
}

fn too_deep() -> freshet_repr::Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "partitions can have at most {MAX_DEPTH} levels")
}

/// For a table that `verb` is to make a partition.
pub(crate) fn check_placement(
    catalog: &freshet_catalog::Catalog,
    parent: &Object,
    (is_temporary, verb): (bool, &str),
) -> Result<()> {
    if is_temporary != catalog.is_temporary(parent) {
        let [own, other] =
            [is_temporary, !is_temporary].map(|it| if it { "temporary" } else { "permanent" });
        bail!(
            WRONG_OBJECT_TYPE,
            "cannot {verb} a {own} relation as partition of {other} relation \"{}\"",
            parent.name
        );
    }
    if catalog.lineage(parent.id).count() >= MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
}

fn check_same_columns(parent: &Object, child: &Object) -> Result<()> {
    let ([above, own], name): ([&Table; 2], _) =
        ([table_of(parent)?, table_of(child)?], &child.name);
    if let Some(extra) =
        own.columns.iter().find(|it| above.columns.iter().all(|other| other.name != it.name))
    {
        return Err(error!(
            DATATYPE_MISMATCH,
            "table \"{name}\" contains column \"{}\" not found in parent \"{}\"",
            extra.name,
            parent.name
        )
        .with_detail("The new partition may contain only the columns present in parent."));
    }
    let places = places_in(child, parent);
    for (at, column) in above.columns.iter().enumerate() {
        let generation =
            |table: &Table, at: usize| table.is_generated(at).then(|| table.default_of(at));
        let mut expected = generation(above, at);
        expected.iter_mut().for_each(|value| value.permute(|column| places[column]));
        match own.columns.get(places[at]).filter(|it| it.name == column.name) {
            None => bail!(DATATYPE_MISMATCH, "child table is missing column \"{}\"", column.name),
            Some(it) if (&it.ty, it.typmod) != (&column.ty, column.typmod) => bail!(
                DATATYPE_MISMATCH,
                "child table \"{name}\" has different type for column \"{}\"",
                it.name
            ),
            Some(it) if it.nullable && !column.nullable => bail!(
                DATATYPE_MISMATCH,
                "column \"{}\" in child table must be marked NOT NULL",
                it.name
            ),
            Some(it) if generation(own, places[at]) != expected => bail!(
                DATATYPE_MISMATCH,
                "column \"{}\" in child table must be generated as in its parent",
                it.name
            ),
            Some(_) => {}
        }
    }
    Ok(())
}
