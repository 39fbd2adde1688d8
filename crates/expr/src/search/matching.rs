//! Whether a document matches a query.

use freshet_repr::search::query::{Operator, Query, Term};
use freshet_repr::search::vector::Vector;
use freshet_repr::stack::descend;

/// The positions of a term in ascending order. `None` if it occurs without any.
pub type Lookup<'l> = &'l dyn Fn(&Term) -> Option<Vec<u32>>;

pub fn takes_weight(term: &Term, weight: u8) -> bool {
    term.weights == 0 || term.weights >> weight & 1 == 1
}

pub fn names(term: &Term, lexeme: &str) -> bool {
    if term.is_prefix { lexeme.starts_with(&term.lexeme) } else { lexeme == term.lexeme }
}

pub fn vector_matches(vector: &Vector<'_>, query: &Query) -> bool {
    matches(query, &|term| {
        let entries = vector.find(&term.lexeme, term.is_prefix);
        let places = entries.iter().flat_map(|it| &it.1).filter(|it| takes_weight(term, it.weight));
        let mut positions = Vec::from_iter(places.map(|it| u32::from(it.position)));
        positions.sort_unstable();
        entries.iter().all(|it| !it.1.is_empty()).then_some(positions)
    })
}

pub fn matches(query: &Query, lookup: Lookup<'_>) -> bool {
    descend(|| match query {
        Query::Gap => false,
        Query::Term(term) => lookup(term).is_none_or(|it| !it.is_empty()),
        Query::Not(operand) => !matches(operand, lookup),
        Query::Binary(Operator::And, operands) => operands.iter().all(|it| matches(it, lookup)),
        Query::Binary(Operator::Or, operands) => operands.iter().any(|it| matches(it, lookup)),
        Query::Binary(Operator::Phrase(_), _) => {
            ends(query, lookup).is_some_and(|it| !it.is_nowhere())
        }
    })
}

/// Where the matches of a part of a phrase end.
#[derive(Default)]
struct Ends {
    positions: Vec<u32>,
    /// Whether they end everywhere else instead.
    is_inverted: bool,
    /// From the first word of a match to its last.
    width: u32,
}

impl Ends {
    fn is_nowhere(&self) -> bool {
        self.positions.is_empty() && !self.is_inverted
    }

    fn has(&self, position: u32, shift: u32) -> bool {
        position.checked_sub(shift).is_some_and(|it| self.positions.binary_search(&it).is_ok())
            != self.is_inverted
    }
}

/// `None` if that depends on positions which the document lacks.
fn ends(query: &Query, lookup: Lookup<'_>) -> Option<Ends> {
    descend(|| match query {
        Query::Gap => Some(Ends::default()),
        Query::Term(term) => Some(Ends { positions: lookup(term)?, ..Ends::default() }),
        Query::Not(operand) => {
            ends(operand, lookup).map(|it| Ends { is_inverted: !it.is_inverted, ..it })
        }
        Query::Binary(operator, operands) => {
            let (is_or, sides) =
                (*operator == Operator::Or, operands.each_ref().map(|it| ends(it, lookup)));
            if !is_or && sides.iter().flatten().any(Ends::is_nowhere) {
                return Some(Ends::default());
            }
            let [Some(left), Some(right)] = sides else { return None };
            let [own, other] = [&left, &right].map(|it| if it.is_nowhere() { 0 } else { it.width });
            let (width, shifts) = match operator {
                Operator::Phrase(distance) => (own + distance + other, [distance + other, 0]),
                _ => (own.max(other), [own.max(other) - own, own.max(other) - other]),
            };
            let combine = |left, right| if is_or { left || right } else { left && right };
            let is_inverted = combine(left.is_inverted, right.is_inverted);
            let mut positions = Vec::from_iter(
                left.positions
                    .iter()
                    .map(|it| it + shifts[0])
                    .chain(right.positions.iter().map(|it| it + shifts[1])),
            );
            positions.sort_unstable();
            positions.dedup();
            positions.retain(|it| {
                combine(left.has(*it, shifts[0]), right.has(*it, shifts[1])) != is_inverted
            });
            Some(Ends { positions, is_inverted, width })
        }
    })
}
