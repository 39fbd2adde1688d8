//! Keys, checks and foreign keys. Each is an object of its own, which goes with its table.

use freshet_expr::Scalar;
use freshet_repr::{CollectionId, Column, Datum, ObjectId};

use crate::{Durable, Item};

/// A primary key, a unique constraint, a unique index or an exclusion constraint. The object's id is that of the index.
#[derive(Clone, Debug)]
pub struct UniqueKey {
    pub on: CollectionId,
    pub key: Vec<Scalar>,
    /// The parts of the key, named as error messages show them.
    pub columns: Vec<Column>,
    /// The `TimeZone` under which `key` and the predicate are evaluated.
    pub time_zone: String,
    /// Commits keep this shard, which has an entry for each row that the key applies to: the key,
    /// then the key under which the table stores the row. `None` for the key by which the table
    /// itself is stored.
    pub durable: Option<Durable>,
    /// How many leading columns of an entry tell it from the others: those of the key, or all if
    /// the key is deferrable and so may repeat for a while.
    pub entry_key: usize,
    /// `None` for a mere index.
    pub constraint: Option<KeyConstraint>,
    pub nulls_distinct: bool,
    pub form: IndexForm,
}

#[derive(Clone, Copy, Debug)]
pub struct KeyConstraint {
    /// The OID of the constraint, which shares its name with the index.
    pub id: ObjectId,
    pub is_primary: bool,
    pub timing: Timing,
}

/// When a constraint is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    NotDeferrable,
    InitiallyImmediate,
    InitiallyDeferred,
}

/// What the definition of an index says besides its key. It has no effect on an arrangement, which
/// holds whole rows, all of them, and finds them by equality.
#[derive(Clone, Debug, Default)]
pub struct IndexForm {
    /// `None` is `btree`.
    pub method: Option<String>,
    /// For each part of the key, or empty.
    pub parts: Vec<PartForm>,
    pub include: Vec<usize>,
    pub predicate: Option<Scalar>,
    /// `WITH (...)`, each as `name=value`.
    pub options: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct PartForm {
    pub operator_class: Option<String>,
    /// In an exclusion constraint, the operator under which two rows collide in this part.
    pub excludes: Option<String>,
    pub descending: bool,
    pub nulls_first: bool,
}

/// Its parent is its table.
#[derive(Clone, Debug)]
pub struct Check {
    /// Over the table's columns. Only false refuses a row.
    pub condition: Scalar,
    /// False after `NOT VALID`: older rows may violate it.
    pub is_valid: bool,
}

/// Its parent is the referencing table. It depends on the referenced table and key.
#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub columns: Vec<usize>,
    pub referenced_table: ObjectId,
    /// Pairs up with `columns`.
    pub referenced_columns: Vec<usize>,
    /// The [`UniqueKey`] over `referenced_columns`.
    pub referenced_key: ObjectId,
    /// From a referencing row to the values of that key, in the key's order.
    pub key: Vec<Scalar>,
    /// Commits keep this shard, which has an entry for each referencing row whose `key` has no
    /// NULL: that key, then the key under which the table stores the row.
    pub durable: Durable,
    /// The number of columns of an entry.
    pub entry_arity: usize,
    pub match_full: bool,
    pub on_update: Action,
    pub on_delete: Action,
    /// The columns that `ON DELETE SET NULL` or `SET DEFAULT` lists; empty for all of `columns`.
    pub set_on_delete: Vec<usize>,
    pub timing: Timing,
    /// False after `NOT VALID`: older rows may violate it.
    pub is_valid: bool,
}

/// What becomes of referencing rows when their key goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

impl UniqueKey {
    pub fn is_primary(&self) -> bool {
        self.constraint.is_some_and(|constraint| constraint.is_primary)
    }

    pub fn timing(&self) -> Timing {
        self.constraint.map_or(Timing::NotDeferrable, |constraint| constraint.timing)
    }

    pub fn is_exclusion(&self) -> bool {
        self.form.parts.iter().any(|part| part.excludes.is_some())
    }

    /// What the entries of an exclusion constraint have in front of its key: the parts that must
    /// be equal, and then the end of a range that must overlap. Both are places in the key.
    pub fn search_parts(&self) -> (Vec<usize>, Option<usize>) {
        let under = |operator: &'static str| {
            let parts = self.form.parts.iter().enumerate();
            parts
                .filter(move |(_, part)| part.excludes.as_deref() == Some(operator))
                .map(|(at, _)| at)
        };
        (under("=").collect(), under("&&").find(|at| self.columns[*at].ty.subtype().is_some()))
    }

    /// The length of an entry without the table's key.
    pub fn entry_parts(&self) -> usize {
        let (equal, range) = self.search_parts();
        equal.len() + usize::from(range.is_some()) + self.key.len()
    }

    /// Sets `entry_key` for a table whose own key has this many columns.
    pub fn fit_entries(&mut self, table_key: usize) {
        let may_repeat = self.timing() != Timing::NotDeferrable || self.is_exclusion();
        self.entry_key = self.entry_parts() + if may_repeat { table_key } else { 0 };
    }

    /// As `plain_columns`, whatever their collations.
    pub fn collated_columns(&self) -> Option<Vec<usize>> {
        self.key.iter().map(|part| part.uncollated().as_column()).collect()
    }

    /// The table's columns that make up the key, unless a part of it is an expression.
    pub fn plain_columns(&self) -> Option<Vec<usize>> {
        self.key.iter().map(Scalar::as_column).collect()
    }
}

impl ForeignKey {
    /// Whether `MATCH FULL` refuses a referencing row.
    pub fn mixes_nulls(&self, row: &[Datum<'_>]) -> bool {
        let nulls = || self.columns.iter().filter(|column| row[**column].is_null()).count();
        self.match_full && (1..self.columns.len()).contains(&nulls())
    }
}

impl Item {
    pub fn is_constraint(&self) -> bool {
        matches!(
            self,
            Item::Check(_)
                | Item::ForeignKey(_)
                | Item::UniqueKey(UniqueKey { constraint: Some(_), .. })
        )
    }

    pub fn timing(&self) -> Timing {
        match self {
            Item::UniqueKey(unique) => unique.timing(),
            Item::ForeignKey(foreign) => foreign.timing,
            Item::Trigger(trigger) => trigger.timing.unwrap_or(Timing::NotDeferrable),
            _ => Timing::NotDeferrable,
        }
    }
}
