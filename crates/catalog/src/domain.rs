//! Domains. A value has the type beneath its domain, and is checked where it is cast or stored.

use std::sync::Arc;

use freshet_expr::{Scalar, syntax};
use freshet_repr::{Column, Error, ObjectId, USER_ARRAY_OID_BIT, error};

use crate::{Catalog, ColumnDefault, Item, Object};

#[derive(Clone, Debug)]
pub struct Domain {
    /// It may have a domain itself.
    pub base: Column,
    pub is_not_null: bool,
    pub default: Option<ColumnDefault>,
    pub checks: Vec<DomainCheck>,
}

#[derive(Clone, Debug)]
pub struct DomainCheck {
    /// Its OID.
    pub id: ObjectId,
    pub name: String,
    /// Over the value as `Column(0)`.
    pub condition: Scalar,
    pub is_valid: bool,
    pub comment: Option<String>,
}

impl Item {
    pub fn domain(&self) -> Option<&Domain> {
        if let Item::Domain(domain) = self { Some(domain) } else { None }
    }
}

impl Catalog {
    fn domain(&self, id: Option<ObjectId>) -> Option<(&Arc<Object>, &Domain)> {
        let object = self.get(id?)?;
        Some((object, object.item.domain()?))
    }

    /// Whether it is the elements of the column that have its domain.
    pub fn is_array_of_domain(&self, column: &Column) -> bool {
        self.domain(column.domain)
            .is_some_and(|(_, it)| it.base.ty.element().is_none() && column.ty.element().is_some())
    }

    /// That of the type as it was declared.
    pub fn type_oid(&self, column: &Column) -> u32 {
        match self.domain(column.domain) {
            Some((object, _)) if self.is_array_of_domain(column) => {
                object.id.0 as u32 | USER_ARRAY_OID_BIT
            }
            Some((object, _)) => object.id.0 as u32,
            None => column.ty.oid(),
        }
    }

    pub fn domain_default(&self, column: &Column) -> Option<&Scalar> {
        self.domain(column.domain)
            .filter(|_| !self.is_array_of_domain(column))?
            .1
            .default
            .as_ref()
            .map(|it| &it.value)
    }

    /// Over `Column(0)`: that value, or the error of a domain that it or a part of it violates. `None`
    /// if no value could.
    pub fn domain_guard(&self, column: &Column) -> Option<Scalar> {
        let ty = &column.ty;
        let Some((object, _)) =
            self.domain(column.domain).filter(|_| !self.is_array_of_domain(column))
        else {
            if let Some(element) = ty.element() {
                let guard = self.domain_guard(&Column {
                    domain: column.domain,
                    ..Column::new("", element.clone())
                })?;
                return Some(syntax::guard_of_parts(vec![guard], ty));
            }
            let guards = Vec::from_iter(ty.fields().iter().map(|it| self.domain_guard(it)));
            let is_needed = guards.iter().any(Option::is_some);
            let guards = guards.into_iter().map(|it| it.unwrap_or(Scalar::Column(0)));
            return is_needed.then(|| syntax::guard_of_parts(guards.collect(), ty));
        };
        let violation = |mut error: Error, constraint: Option<&String>| {
            error.schema = self.schema_of(object).map(|it| it.name.clone());
            (error.data_type, error.constraint) = (Some(object.name.clone()), constraint.cloned());
            Scalar::Error(error)
        };
        let (name, mut branches, mut beneath) = (&object.name, Vec::new(), column);
        while let Some((_, domain)) =
            self.domain(beneath.domain).filter(|_| !self.is_array_of_domain(beneath))
        {
            let mut checks = Vec::from_iter(&domain.checks);
            checks.sort_by_key(|it| std::cmp::Reverse(&it.name));
            for DomainCheck { name: own, condition, .. } in checks {
                let error = error!(
                    CHECK_VIOLATION,
                    "value for domain {name} violates check constraint \"{own}\""
                );
                branches.push((!condition.clone(), violation(error, Some(own))));
            }
            if domain.is_not_null {
                let error = error!(NOT_NULL_VIOLATION, "domain {name} does not allow null values");
                branches.push((Scalar::Column(0).is_null(), violation(error, None)));
            }
            beneath = &domain.base;
        }
        branches.reverse();
        let within = self.domain_guard(beneath);
        if branches.is_empty() {
            return within;
        }
        let own = Scalar::Case { branches, otherwise: Box::new(Scalar::Column(0)) };
        Some(match within {
            Some(within) => syntax::checked(within, own, ty),
            None => own,
        })
    }

    /// `value`, which has the column's type, under the checks of its domains.
    pub fn checked(&self, value: Scalar, column: &Column) -> Scalar {
        match self.domain_guard(column) {
            Some(guard) => syntax::checked(value, guard, &column.ty),
            None => value,
        }
    }

    /// Whether the column's values, or any parts of them, have this domain.
    pub fn has_domain(&self, column: &Column, id: ObjectId) -> bool {
        column.domain == Some(id)
            || self.domain(column.domain).is_some_and(|(_, it)| self.has_domain(&it.base, id))
            || column
                .ty
                .element()
                .unwrap_or(&column.ty)
                .fields()
                .iter()
                .any(|it| self.has_domain(it, id))
    }
}
