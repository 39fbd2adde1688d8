//! The expressions that compare text under a collation.

use freshet_repr::collator::{Collator, VERSION};
use freshet_repr::{Datum, Type};

use crate::Scalar;
use crate::syntax::call;

/// A linguistic collation, as an expression has it.
#[derive(Clone)]
pub struct Collating {
    pub locale: String,
    pub is_deterministic: bool,
    /// Its OID if the query has written it out, and else 0.
    pub named: u32,
}

impl Collating {
    fn around(&self, name: &str, value: Scalar, returns: Type) -> Scalar {
        let collator = Collator::description(&self.locale, self.is_deterministic);
        let collator = Scalar::literal(Datum::Text(&collator), Type::Text);
        call(
            name,
            Vec::new(),
            returns,
            vec![value, collator, Scalar::literal(Datum::Int(self.named.into()), Type::Oid)],
        )
    }

    /// Bytes that compare as the value does.
    pub fn key(&self, value: Scalar) -> Scalar {
        self.around("collation_key", value, Type::Bytea)
    }

    /// The key with the value, which [`Collating::value`] gives back.
    pub fn pair(&self, value: Scalar) -> Scalar {
        self.around("collation_pair", value, Type::any_record())
    }

    pub fn value(pair: Scalar, ty: &Type) -> Scalar {
        call("collated_value", Vec::new(), ty.clone(), vec![pair])
    }
}

impl Scalar {
    /// For a key or pair: its text, and the collation that the query has written out.
    pub fn as_collated(&self) -> Option<(&Scalar, u32)> {
        match self {
            Scalar::Call(function, arguments)
                if function.name().starts_with("collation_")
                    && let [value, _, named] = &arguments[..]
                    && let Some(Datum::Int(named)) = named.as_literal() =>
            {
                Some((value, named as u32))
            }
            _ => None,
        }
    }

    /// What it is the key of, or else itself.
    pub fn uncollated(&self) -> &Scalar {
        self.as_collated().map_or(self, |(value, _)| value)
    }

    /// Gives its collations today's version. Returns whether one had another.
    pub fn renew_collations(&mut self) -> bool {
        let mut is_renewed = false;
        self.visit_mut(&mut |node| {
            if node.as_collated().is_some()
                && let Scalar::Call(_, arguments) = node
                && let Some(Datum::Text(description)) = arguments[1].as_literal()
                && let (version, locale, is_deterministic) = Collator::parts_of(description)
                && version != VERSION
            {
                let renewed = Collator::description(locale, is_deterministic);
                (arguments[1], is_renewed) =
                    (Scalar::literal(Datum::Text(&renewed), Type::Text), true);
            }
        });
        is_renewed
    }
}
