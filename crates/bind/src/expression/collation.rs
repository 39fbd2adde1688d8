//! Which collation an expression has, and what that does to a comparison.
//!
//! Values are plain text everywhere. Under `de-x-icu`, `a < b` becomes a comparison of the collation's
//! keys of both. `a = b` does so only under a nondeterministic collation.

use freshet_catalog::{C_COLLATION, DEFAULT_COLLATION, Namespace, builtin_collations};
use freshet_expr::{Collating, Comparison, Routine, Scalar};
use freshet_repr::{Ctype, Error, Result, Type, bail, error};
use freshet_syntax::tree::{Expr, ObjectName};

use crate::Binder;
use crate::names::{Names, Resolver, lost, spelling};
use crate::typing::{Typed, apply};

/// The functions and operators that look for a part of a text, or for an element.
const SEARCHES: &str = "~ ~* !~ !~* ~~ ~~* !~~ !~~* ^@ @> <@ && array_position array_positions array_remove \
    array_replace position replace split_part starts_with string_to_array string_to_table strpos";

/// The collation of an expression, by PostgreSQL's rules.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Derived {
    /// That of the database.
    #[default]
    Default,
    Implicit(u32),
    /// Two implicit ones have met, which is an error only where one is needed.
    Conflict(u32, u32),
    Explicit(u32),
}

impl Derived {
    pub fn of(collation: Option<u32>) -> Derived {
        collation.map_or(Derived::Default, Derived::Implicit)
    }

    /// As [`freshet_repr::Column::collation`].
    pub fn own(self) -> Option<u32> {
        match self {
            Derived::Implicit(oid) | Derived::Explicit(oid) => {
                Some(oid).filter(|it| *it != DEFAULT_COLLATION)
            }
            Derived::Default | Derived::Conflict(..) => None,
        }
    }

    /// As the column of a subquery has it.
    pub fn implicit(self) -> Derived {
        if let Derived::Explicit(_) = self { Derived::of(self.own()) } else { self }
    }
}

fn is_collatable(ty: &Type) -> bool {
    ty.element().unwrap_or(ty).is_string() || *ty == Type::Unknown
}

pub(crate) fn check_collatable(ty: &Type) -> Result<()> {
    if !is_collatable(ty) {
        bail!(DATATYPE_MISMATCH, "collations are not supported by type {ty}");
    }
    Ok(())
}

pub(crate) fn needs_bytes(what: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "nondeterministic collations are not supported for {what}")
}

impl Resolver<'_> {
    pub fn collation_named(&mut self, name: &ObjectName) -> Result<u32> {
        let is_builtin = self.qualifier(name)?.is_none_or(|schema| schema == "pg_catalog");
        if let Some((oid, ..)) =
            builtin_collations().iter().find(|it| is_builtin && it.1 == name.bare())
        {
            return Ok(*oid);
        }
        let key = format!("COLLATE {}", spelling(&name.parts()));
        if let Names::Stored(stored) = self.source {
            return stored.types.get(&key).map(|id| id.0 as u32).ok_or_else(|| lost(&key));
        }
        let Some(object) = self.find_object(name, Namespace::Collation)? else {
            let error = error!(
                UNDEFINED_OBJECT,
                "collation \"{name}\" for encoding \"UTF8\" does not exist"
            );
            return Err(name.position().mark(error));
        };
        self.dependencies.insert(object.id);
        if self.is_defining() {
            self.meanings.types.insert(key, object.id);
        }
        Ok(object.id.0 as u32)
    }

    /// `None` for one that is like that of the database.
    pub(crate) fn own_collation(&self, oid: u32) -> Option<u32> {
        let is_plain = self.ctype == Ctype::Ascii && self.default_collation.is_none();
        let (_, collation) = self.catalog.collation(oid)?;
        (!is_plain || collation.ctype() != Ctype::Ascii).then_some(oid)
    }

    /// For a call whose arguments have just been bound.
    pub(crate) fn derived_ctype(&self) -> Ctype {
        let own = self.collation.and_then(|it| self.catalog.collation(it.own()?));
        own.map_or(self.ctype, |(_, collation)| collation.ctype())
    }

    fn name_of_collation(&self, oid: u32) -> &str {
        self.catalog.collation(oid).map_or("default", |(name, _)| name)
    }

    pub(crate) fn combined(&self, left: Derived, right: Derived) -> Result<Derived> {
        use Derived::{Conflict, Default, Explicit, Implicit};
        Ok(match (left, right) {
            (Explicit(left), Explicit(right)) if left != right => {
                let [left, right] = [left, right].map(|it| self.name_of_collation(it));
                bail!(
                    COLLATION_MISMATCH,
                    "collation mismatch between explicit collations \"{left}\" and \"{right}\""
                )
            }
            (Implicit(left), Implicit(right)) if left != right => Conflict(left, right),
            (Explicit(_), _) | (_, Default) | (Conflict(..), Implicit(_) | Conflict(..)) => left,
            _ => right,
        })
    }

    fn derived_from(&self, value: &Typed) -> Derived {
        match value.collation {
            Derived::Default if value.ty.element().unwrap_or(&value.ty) == &Type::Name => {
                Derived::of(self.own_collation(C_COLLATION))
            }
            own => own,
        }
    }

    pub(crate) fn common_collation<'v>(
        &self,
        values: impl IntoIterator<Item = &'v Typed>,
    ) -> Result<Derived> {
        values
            .into_iter()
            .try_fold(Derived::Default, |common, it| self.combined(common, self.derived_from(it)))
    }

    /// How values of this type are ordered. `None` is by code point.
    pub(crate) fn order_under(&self, derived: Derived, ty: &Type) -> Result<Option<Collating>> {
        let collating = |oid, named| match self.catalog.collation(oid) {
            Some((_, collation)) => collation.collating(named),
            None => self.default_collation.and_then(|it| it.collating(named)),
        };
        Ok(match derived {
            Derived::Default if self.default_collation.is_none() => None,
            _ if !is_collatable(ty) => None,
            Derived::Default => collating(DEFAULT_COLLATION, 0),
            Derived::Implicit(oid) => collating(oid, 0),
            Derived::Explicit(oid) => collating(oid, oid),
            Derived::Conflict(left, right)
                if collating(left, 0).or(collating(right, 0)).is_none() =>
            {
                None
            }
            Derived::Conflict(..) => {
                return Err(error!(
                    INDETERMINATE_COLLATION,
                    "could not determine which collation to use for string comparison"
                )
                .with_hint("Use the COLLATE clause to set the collation explicitly."));
            }
        })
    }

    /// How they are told apart. `None` is by their bytes.
    pub(crate) fn equality_under(&self, derived: Derived, ty: &Type) -> Result<Option<Collating>> {
        let is_loose =
            |oid| self.catalog.collation(oid).is_some_and(|(_, it)| !it.is_deterministic);
        match derived {
            Derived::Implicit(oid) | Derived::Explicit(oid) if is_loose(oid) => {
                self.order_under(derived, ty)
            }
            Derived::Conflict(left, right) if is_loose(left) || is_loose(right) => {
                self.order_under(derived, ty)
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn order_of(&self, value: &Typed) -> Result<Option<Collating>> {
        self.order_under(self.derived_from(value), &value.ty)
    }

    pub(crate) fn equality_of(&self, value: &Typed) -> Result<Option<Collating>> {
        self.equality_under(value.collation, &value.ty)
    }

    /// What is equal for equal values.
    pub(crate) fn equality_key(&self, value: &Typed) -> Result<Scalar> {
        let scalar = value.scalar.clone();
        Ok(match self.equality_of(value)? {
            Some(collating) => collating.key(scalar),
            None => scalar,
        })
    }

    /// A call of an operator or function whose first argument has the type `ty`.
    pub(crate) fn apply_under(
        &self,
        derived: Derived,
        routine: Routine,
        ty: Option<&Type>,
        arguments: Vec<Scalar>,
    ) -> Result<Scalar> {
        let Some(ty) =
            ty.filter(|_| derived != Derived::Default || self.default_collation.is_some())
        else {
            return apply(routine, arguments);
        };
        let collating = match &routine {
            Routine::Compare(Comparison::Eq | Comparison::NotEq | Comparison::NotDistinct) => {
                self.equality_under(derived, ty)?
            }
            Routine::Compare(_) => self.order_under(derived, ty)?,
            Routine::Scalar(function) => {
                let name = function.name();
                if (name.starts_with("regexp_") || SEARCHES.split(' ').any(|it| it == name))
                    && self.equality_under(derived, ty)?.is_some()
                {
                    return Err(needs_bytes(match name.trim_start_matches('!') {
                        "~~" => "LIKE",
                        "~~*" => "ILIKE",
                        _ if name.contains('~') || name.starts_with("regexp_") => {
                            "regular expressions"
                        }
                        _ => "substring searches",
                    }));
                }
                None
            }
            _ => None,
        };
        match collating {
            Some(collating) => {
                apply(routine, arguments.into_iter().map(|it| collating.key(it)).collect())
            }
            None => apply(routine, arguments),
        }
    }
}

impl Binder<'_> {
    /// Text has the collation that its operands give it.
    #[inline(always)]
    pub(super) fn collated(
        &mut self,
        expr: &Expr,
        bind: impl FnOnce(&mut Self) -> Result<Typed>,
    ) -> Result<Typed> {
        let outer = self.names.collation.replace(Derived::Default);
        let bound = bind(self);
        let (of_operands, mut value) =
            (std::mem::replace(&mut self.names.collation, outer).unwrap_or_default(), bound?);
        if !is_collatable(&value.ty) {
            value.collation = Derived::Default;
            return Ok(value);
        }
        if value.collation == Derived::Default
            && !matches!(expr, Expr::Subquery(_))
            && value.ty != Type::Name
        {
            value.collation = of_operands;
        }
        if let Some(earlier) = outer {
            // Operands that are never compared, such as the conditions of `CASE`, may differ.
            let own = self.names.derived_from(&value);
            self.names.collation = Some(self.names.combined(earlier, own).unwrap_or(earlier));
        }
        Ok(value)
    }

    pub(super) fn collate(&mut self, operand: &Expr, collation: &ObjectName) -> Result<Typed> {
        let value = self.expr(operand)?;
        check_collatable(&value.ty).map_err(|error| collation.position().mark(error))?;
        Ok(Typed {
            origin: None,
            collation: Derived::Explicit(self.names.collation_named(collation)?),
            ..value
        })
    }
}
