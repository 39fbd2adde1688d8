//! `IN`, `ANY` and `ALL`, as questions of existence: is there a row for which the test is true,
//! and if not, is there one for which it is NULL?

use freshet_expr::{Comparison, Scalar};
use freshet_repr::Type;

use super::pull::sides;
use super::{Decorrelator, append, beside};
use crate::logical::Relation;
use crate::predicate::{conjuncts, is_volatile};

/// A subquery and the test of its rows.
struct Question {
    rows: Relation,
    test: Scalar,
    /// If the test only compares each column with an expression of the left row, those expressions.
    needles: Option<Vec<Scalar>>,
}

impl Question {
    fn of(right: Relation) -> Question {
        let (rows, test) = split_test(right);
        let compared = conjuncts(&test).iter().map(|term| {
            sides(term).filter(|(comparison, ..)| *comparison != Comparison::NotDistinct)
        });
        let Some(compared) = compared.collect::<Option<Vec<_>>>() else {
            return Question { rows, test, needles: None };
        };
        let tests = compared.iter().enumerate().map(|(column, &(comparison, _, needle))| {
            Scalar::Column(column).compare(comparison, needle.clone())
        });
        Question {
            rows: rows.select(compared.iter().map(|&(_, value, _)| value.clone())),
            test: Scalar::conjunction(tests),
            needles: Some(compared.iter().map(|&(.., needle)| needle.clone()).collect()),
        }
    }
}

/// Takes off the expression that computes the one column.
fn split_test(right: Relation) -> (Relation, Scalar) {
    let (mut rows, column) = match right {
        Relation::Project { input, columns } => (*input, columns[0]),
        rows => (rows, 0),
    };
    let is_last = column + 1 == rows.arity();
    let test = match &mut rows {
        Relation::Map { scalars, .. } if is_last => scalars.pop_if(|test| !is_volatile(test)),
        _ => None,
    };
    let rows = match rows {
        Relation::Map { input, scalars } => input.map(scalars),
        rows => rows,
    };
    (rows, test.unwrap_or(Scalar::Column(column)))
}

impl Decorrelator<'_> {
    pub(super) fn any(
        &mut self,
        left: Relation,
        right: Relation,
        wanted: Option<bool>,
    ) -> Relation {
        let question = Question::of(right);
        let unknown =
            if wanted == Some(true) { Vec::new() } else { self.ways_to_be_null(&left, &question) };
        let Question { rows, test, .. } = question;
        if unknown.is_empty() {
            return self.exists(left, rows.filter(test.into_conjuncts()), wanted);
        }
        let arity = left.arity();
        self.with_lifted(left, rows, |this, mut left, lifted| {
            let id = this.ids.fresh();
            this.analysis.bind(id, &lifted.relation);
            let rows = Relation::Local { id, arity: lifted.relation.arity() };
            let rows = rows.filter(lifted.conditions).select(lifted.outputs);
            let count = unknown.len();
            for filter in [test].into_iter().chain(unknown) {
                left = this.exists(left, rows.clone().filter(filter.into_conjuncts()), wanted);
            }
            let is_unknown = Scalar::disjunction((1..=count).map(|at| Scalar::Column(arity + at)));
            let result = Scalar::Case {
                branches: vec![
                    (Scalar::Column(arity), Scalar::boolean(true)),
                    (is_unknown, Scalar::null(Type::Bool)),
                ],
                otherwise: Box::new(Scalar::boolean(false)),
            };
            lifted.relation.let_in(id, append(left, arity, vec![result]))
        })
    }

    /// Filters that between them find the rows for which the test is NULL. Asking for a NULL on
    /// either side first spares trying every pair.
    fn ways_to_be_null(&mut self, left: &Relation, question: &Question) -> Vec<Scalar> {
        let (left, rows) = (self.analysis.facts(left), self.analysis.facts(&question.rows));
        let pair = left.beside(&rows);
        let is_nullable =
            |scalar: &Scalar| !pair.is_not_null(&beside(scalar.clone(), left.arity()));
        let is_null = question.test.clone().is_null();
        let Some(needles) = &question.needles else {
            return is_nullable(&question.test).then_some(is_null).into_iter().collect();
        };
        let values = (0..needles.len()).map(Scalar::Column).collect();
        let ways = [values, needles.clone()].into_iter().filter_map(|side: Vec<Scalar>| {
            let nulls: Vec<Scalar> =
                side.into_iter().filter(is_nullable).map(Scalar::is_null).collect();
            // Among several comparisons, a false one outweighs a NULL.
            let exact = (needles.len() > 1).then(|| is_null.clone());
            (!nulls.is_empty())
                .then(|| Scalar::conjunction([Scalar::disjunction(nulls)].into_iter().chain(exact)))
        });
        ways.collect()
    }
}
