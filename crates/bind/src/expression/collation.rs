//! Which collation an expression has. All sort alike, so that only decides which characters are letters.

use freshet_catalog::builtin::COLLATIONS;
use freshet_repr::{Ctype, Result, Type, bail};
use freshet_syntax::tree::{Expr, ObjectName};

use crate::names::registry::{collation_oid, missing_collation};
use crate::typing::Typed;
use crate::{Binder, Resolver};

const DEFAULT: u32 = COLLATIONS[0].0;
const C: u32 = COLLATIONS[1].0;

fn is_collatable(ty: &Type) -> bool {
    ty.element().unwrap_or(ty).is_string() || *ty == Type::Unknown
}

pub(crate) fn check_collatable(ty: &Type) -> Result<()> {
    if !is_collatable(ty) {
        bail!(DATATYPE_MISMATCH, "collations are not supported by type {ty}");
    }
    Ok(())
}

impl Resolver<'_> {
    /// `None` for one that is like that of the database.
    pub(crate) fn own_collation(&self, oid: u32) -> Option<u32> {
        (oid != DEFAULT && self.ctype == Ctype::Unicode).then_some(oid)
    }

    /// For a call whose arguments have just been bound.
    pub(crate) fn derived_ctype(&self) -> Ctype {
        if self.collation.flatten().is_some() { Ctype::Ascii } else { self.ctype }
    }
}

impl Binder<'_> {
    /// Text has the collation of the first of its operands that has its own.
    #[inline(always)]
    pub(super) fn collated(
        &mut self,
        expr: &Expr,
        bind: impl FnOnce(&mut Self) -> Result<Typed>,
    ) -> Result<Typed> {
        let outer = self.names.collation.replace(None);
        let bound = bind(self);
        let (of_operands, mut value) =
            (std::mem::replace(&mut self.names.collation, outer).flatten(), bound?);
        if !matches!(expr, Expr::Collate(..)) {
            value.collation = value
                .collation
                .or(of_operands)
                .filter(|_| is_collatable(&value.ty) && value.ty != Type::Name);
        }
        let of_type = (value.ty == Type::Name && !matches!(expr, Expr::Collate(..)))
            .then(|| self.names.own_collation(C));
        self.names.collation =
            outer.map(|earlier| earlier.or(value.collation).or(of_type.flatten()));
        Ok(value)
    }

    pub(super) fn collate(&mut self, operand: &Expr, collation: &ObjectName) -> Result<Typed> {
        let (value, position) = (self.expr(operand)?, collation.position());
        check_collatable(&value.ty).map_err(|error| position.mark(error))?;
        match (self.names.qualifier(collation)?, collation_oid(collation.bare())) {
            (None | Some("pg_catalog"), Some(oid)) => {
                Ok(Typed { origin: None, collation: self.names.own_collation(oid), ..value })
            }
            _ => Err(position.mark(missing_collation(&collation.to_string()))),
        }
    }
}
