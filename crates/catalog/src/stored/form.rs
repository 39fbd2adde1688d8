//! Converting between stored types and those in memory.
//!
//! `forms! { struct Stage { url: String } }` declares the stored `Stage`, and pairs it field by field
//! with `live::Stage`, which the declaring module names. When the two differ, that fails to compile:
//! change the stored type too, and add a step of the upgrade.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_repr::{ClusterId, CollectionId, Error, ObjectId, Result, Row, ShardId};

use super::types::UserTypes;
use crate::{Privileges, Sealed, Secret};

/// The stored form of `Live`.
pub trait Form<Live> {
    fn of(live: &Live) -> Self;
    fn load(self, types: &mut UserTypes<'_>) -> Result<Live>;
}

/// A tuple's members are named here too. A field after a `;` is not stored, and gets its default.
macro_rules! forms {
    () => {};
    ($(#[$own:meta])* struct $name:ident {
        $($(#[$attribute:meta])* $field:ident: $ty:ty),* $(; $unstored:ident)?
    } $($rest:tt)*) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        $(#[$own])*
        pub struct $name { $($(#[$attribute])* $field: $ty),* }

        impl Form<live::$name> for $name {
            fn of(live::$name { $($field,)* $($unstored: _)? }: &live::$name) -> Self {
                $name { $($field: Form::of($field)),* }
            }

            fn load(self, types: &mut super::UserTypes<'_>) -> freshet_repr::Result<live::$name> {
                Ok(live::$name {
                    $($field: self.$field.load(types)?,)* $($unstored: Default::default())?
                })
            }
        }
        forms!($($rest)*);
    };
    ($(#[$own:meta])* enum $name:ident { $(
        $(#[$attribute:meta])* $variant:ident
        $(($($member:ident: $member_ty:ty),*))? $({ $($field:ident: $ty:ty),* })?
    ),* } $($rest:tt)*) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "snake_case")]
        #[allow(clippy::large_enum_variant, clippy::enum_variant_names)]
        $(#[$own])*
        pub enum $name { $($(#[$attribute])* $variant $(($($member_ty),*))? $({ $($field: $ty),* })?),* }

        impl Form<live::$name> for $name {
            fn of(live: &live::$name) -> Self {
                match live { $(
                    live::$name::$variant $(($($member),*))? $({ $($field),* })? =>
                        $name::$variant $(($(Form::of($member)),*))? $({ $($field: Form::of($field)),* })?
                ),* }
            }

            fn load(self, _types: &mut super::UserTypes<'_>) -> freshet_repr::Result<live::$name> {
                freshet_repr::stack::descend(|| Ok(match self { $(
                    $name::$variant $(($($member),*))? $({ $($field),* })? => live::$name::$variant
                        $(($($member.load(_types)?),*))? $({ $($field: $field.load(_types)?),* })?
                ),* }))
            }
        }
        forms!($($rest)*);
    };
}
pub(super) use forms;

macro_rules! stored_as_they_are {
    ($($ty:ty),*) => {$(
        impl Form<$ty> for $ty {
            fn of(live: &$ty) -> $ty {
                live.to_owned()
            }

            fn load(self, _: &mut UserTypes<'_>) -> Result<$ty> {
                Ok(self)
            }
        }
    )*};
}

stored_as_they_are!(bool, u8, u16, u32, u64, usize, i16, i32, i64, f64, String);
stored_as_they_are!(ClusterId, freshet_plan::logical::LocalId);
stored_as_they_are!(Row, Error, Privileges, Secret, Sealed, crate::SystemRelation);

macro_rules! ids {
    ($($ty:ident),*) => {$(
        impl Form<$ty> for $ty {
            fn of(live: &$ty) -> $ty {
                *live
            }

            fn load(self, types: &mut UserTypes<'_>) -> Result<$ty> {
                Ok(types.renumbering.as_mut().map_or(self, |it| $ty(it.id(self.0))))
            }
        }
    )*};
}

ids!(ObjectId, CollectionId, ShardId);

macro_rules! containers {
    ($([$($generics:tt)*] $stored:ty = $live:ty, |$it:ident, $types:ident| $of:expr, $load:expr;)*) => {$(
        impl<S: Form<L>, $($generics)*> Form<$live> for $stored {
            fn of($it: &$live) -> Self {
                $of
            }

            fn load(self, $types: &mut UserTypes<'_>) -> Result<$live> {
                let $it = self;
                $load
            }
        }
    )*};
}

containers! {
    [L] Box<S> = Box<L>, |it, types| Box::new(S::of(it)), S::load(*it, types).map(Box::new);
    [L] Box<S> = Arc<L>, |it, types| Box::new(S::of(it)), S::load(*it, types).map(Arc::new);
    [L] Option<S> = Option<L>, |it, types|
        it.as_ref().map(S::of), it.map(|it| it.load(types)).transpose();
    [L] Vec<S> = Vec<L>, |it, types|
        it.iter().map(S::of).collect(), it.into_iter().map(|it| it.load(types)).collect();
    [L: Ord] Vec<S> = BTreeSet<L>, |it, types|
        it.iter().map(S::of).collect(), it.into_iter().map(|it| it.load(types)).collect();
    [L, T: Form<M>, M] (S, T) = (L, M), |it, types|
        (S::of(&it.0), T::of(&it.1)), Ok((it.0.load(types)?, it.1.load(types)?));
    [L, K: Clone + Ord] BTreeMap<K, S> = BTreeMap<K, L>, |it, types|
        it.iter().map(|(key, it)| (key.clone(), S::of(it))).collect(),
        it.into_iter().map(|(key, it)| Ok((key, it.load(types)?))).collect();
}
