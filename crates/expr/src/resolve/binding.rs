//! What the pseudo-types of a signature stand for in one call.

use freshet_repr::range::Subtype;
use freshet_repr::{Error, Result, Type, error};

use super::common_type::{common_type, same_type};
use crate::Pattern;
use crate::cast::casts_implicitly;

#[derive(Default)]
pub struct Polymorphism {
    element: Option<Type>,
    compatible: Option<Type>,
    record: Option<Type>,
}

impl Polymorphism {
    /// `None` if the arguments do not fit the patterns, even with implicit casts.
    pub fn new(patterns: &[&Pattern], arguments: &[Type]) -> Option<Polymorphism> {
        let mut binding = Polymorphism::default();
        let mut compatible = Vec::new();
        for (pattern, argument) in patterns.iter().zip(arguments) {
            match (pattern, argument) {
                (_, Type::Unknown) | (Pattern::Any, _) => {}
                (Pattern::Exact(ty), _) if casts_implicitly(argument, ty) => {}
                (Pattern::AnyElement | Pattern::AnyNonArray | Pattern::AnyEnum, _) => {
                    binding.bind_element(argument)?
                }
                (Pattern::AnyArray, _) => binding.bind_element(argument.element()?)?,
                (Pattern::AnyRange, Type::Range(subtype))
                | (Pattern::AnyMultirange, Type::Multirange(subtype)) => {
                    binding.bind_element(subtype.ty())?
                }
                (Pattern::AnyCompatible, _) => compatible.push(argument.clone()),
                (Pattern::AnyCompatibleArray, _) => compatible.push(argument.element()?.clone()),
                (Pattern::Record, _) if argument.is_record() => {
                    binding.record.get_or_insert_with(|| argument.clone());
                }
                _ => return None,
            }
        }
        if !compatible.is_empty() {
            binding.compatible = Some(common_type("argument", &compatible).ok()?);
        }
        let fits = |pattern: &&Pattern| match pattern {
            Pattern::AnyNonArray => binding.element.as_ref().and_then(Type::element).is_none(),
            Pattern::AnyEnum => binding.element.as_ref().and_then(Type::as_enum).is_some(),
            Pattern::AnyRange | Pattern::AnyMultirange => {
                binding.element.as_ref().is_none_or(|it| Subtype::of(it).is_some())
            }
            _ => true,
        };
        patterns.iter().all(fits).then_some(binding)
    }

    fn bind_element(&mut self, ty: &Type) -> Option<()> {
        same_type(self.element.get_or_insert_with(|| ty.clone()), ty).then_some(())
    }

    /// The type that `argument` takes on under `pattern`.
    pub fn argument(&self, pattern: &Pattern, argument: &Type) -> Result<Type> {
        match (pattern, argument) {
            (Pattern::Any, Type::Unknown) => Ok(Type::Text),
            (Pattern::Any, _) => Ok(argument.clone()),
            (Pattern::Record, _) if argument.is_record() => Ok(argument.clone()),
            _ => self.resolve(pattern),
        }
    }

    pub fn resolve(&self, pattern: &Pattern) -> Result<Type> {
        let undetermined = || {
            error!(
                DATATYPE_MISMATCH,
                "could not determine polymorphic type because input has type unknown"
            )
        };
        let element = || self.element.clone().ok_or_else(undetermined);
        let compatible = || self.compatible.clone().unwrap_or(Type::Text);
        match pattern {
            Pattern::Exact(ty) => Ok(ty.clone()),
            Pattern::Any => Err(undetermined()),
            Pattern::AnyElement | Pattern::AnyNonArray | Pattern::AnyEnum => element(),
            Pattern::AnyArray => array_of(element()?),
            Pattern::AnyRange => Subtype::of(&element()?).map(Type::Range).ok_or_else(undetermined),
            Pattern::AnyMultirange => {
                Subtype::of(&element()?).map(Type::Multirange).ok_or_else(undetermined)
            }
            Pattern::AnyCompatible => Ok(compatible()),
            Pattern::AnyCompatibleArray => array_of(compatible()),
            Pattern::Record => (self.record.clone())
                .ok_or_else(|| Error::unsupported("input of anonymous composite types")),
        }
    }
}

fn array_of(element: Type) -> Result<Type> {
    if !element.has_array() && element != Type::Unknown {
        return Err(error!(UNDEFINED_OBJECT, "could not find array type for data type {element}"));
    }
    Ok(Type::array_of(element))
}
