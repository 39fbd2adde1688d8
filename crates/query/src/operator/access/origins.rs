//! The predicates and output columns of some steps, as expressions of their input's columns.

use std::rc::Rc;

use freshet_expr::{Mfp, Scalar};

use crate::Filter;

pub struct Origins {
    pub filter: Rc<Filter>,
    pub columns: Vec<Option<Scalar>>,
}

impl Origins {
    pub fn trace(mfp: &Mfp) -> Origins {
        let columns = (0..mfp.input_arity).map(|column| Some(Scalar::Column(column))).collect();
        let mut all = Origins { filter: Rc::default(), columns };
        for scalar in &mfp.maps {
            // Following chains of computed columns could take exponential space.
            all.columns.push(all.substitute(scalar, |origin| origin.as_column().is_some()));
        }
        let predicates = mfp.filters().filter_map(|one| all.substitute(one, |_| true));
        let columns = mfp.projection.iter().map(|at| all.columns[*at].clone()).collect();
        Origins { filter: Rc::new(Filter::new(predicates.collect())), columns }
    }

    fn substitute(&self, scalar: &Scalar, allowed: impl Fn(&Scalar) -> bool) -> Option<Scalar> {
        replace_columns(scalar, |column| self.columns[column].clone().filter(&allowed))
    }
}

/// `None` if a column has no `replacement`.
pub fn replace_columns(
    scalar: &Scalar,
    replacement: impl Fn(usize) -> Option<Scalar>,
) -> Option<Scalar> {
    let (mut scalar, mut known) = (scalar.clone(), true);
    scalar.visit_mut(&mut |scalar| {
        if let Scalar::Column(column) = *scalar {
            match replacement(column) {
                Some(origin) => *scalar = origin,
                None => known = false,
            }
        }
    });
    known.then_some(scalar)
}
