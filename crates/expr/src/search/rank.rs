//! `ts_rank` and `ts_rank_cd`. Each step has the precision that it has in PostgreSQL, so that ties fall alike.

use freshet_repr::Result;
use freshet_repr::search::query::{Operator, Query, Term};
use freshet_repr::search::vector::{Entry, MAX_POSITION, Place, Vector};

use super::matching::{matches, names, takes_weight};
use crate::Context;

/// From that of `D` to that of `A`.
pub type Weights = [f32; 4];
pub const DEFAULT_WEIGHTS: Weights = [0.1, 0.2, 0.4, 1.0];

/// The bits of the argument `normalization`. Each divides the rank by something.
const LOG_LENGTH: i32 = 1;
const LENGTH: i32 = 2;
const COVER_DISTANCE: i32 = 4;
const LEXEMES: i32 = 8;
const LOG_LEXEMES: i32 = 16;
const ITSELF_PLUS_ONE: i32 = 32;

fn length(vector: &Vector<'_>) -> f64 {
    vector.0.iter().map(|it| it.1.len().max(1)).sum::<usize>() as f64
}

fn log2(value: f64) -> f64 {
    value.ln() / 2f64.ln()
}

fn places<'e>(entry: &'e Entry<'_>) -> &'e [Place] {
    if entry.1.is_empty() { &[Place { position: MAX_POSITION, weight: 0 }] } else { &entry.1 }
}

/// Near pairs of different terms count most.
fn of_pairs(weights: &Weights, found: &[&[Entry<'_>]], context: &dyn Context) -> Result<f32> {
    let mut rank = None;
    for (at, entry) in
        found.iter().enumerate().flat_map(|(at, entries)| entries.iter().map(move |it| (at, it)))
    {
        context.check_interrupt()?;
        for other in found[..at].iter().filter_map(|it| it.last()) {
            for (own, theirs) in
                places(entry).iter().flat_map(|own| places(other).iter().map(move |it| (own, it)))
            {
                let nearness = match own.position.abs_diff(theirs.position) {
                    0 if !entry.1.is_empty() && !other.1.is_empty() => continue,
                    0 | 101.. => 1e-30,
                    distance => {
                        (1.0 / (1.005 + 0.05 * (f64::from(distance) / 1.5 - 2.0).exp())) as f32
                    }
                };
                let pair = (weights[usize::from(own.weight)]
                    * weights[usize::from(theirs.weight)]
                    * nearness)
                    .sqrt();
                rank = Some(rank.map_or(pair, |rank: f32| {
                    (1.0 - (1.0 - f64::from(rank)) * (1.0 - f64::from(pair))) as f32
                }));
            }
        }
    }
    Ok(rank.unwrap_or(1e-20))
}

/// Each further occurrence of a term counts less, but the heaviest counts whole.
fn of_occurrences(weights: &Weights, found: &[&[Entry<'_>]]) -> f32 {
    const SUM_OF_INVERSE_SQUARES: f64 = 1.644_934_066_85;
    let rank = found.iter().copied().flatten().fold(0.0, |rank: f32, entry| {
        let each = places(entry)
            .iter()
            .zip(1..)
            .map(|(place, nth)| (weights[usize::from(place.weight)], (nth * nth) as f32));
        let sum: f32 = each.clone().map(|(weight, divisor)| weight / divisor).sum();
        let (most, divisor) = each
            .reduce(|best, next| if next.0 > best.0 { next } else { best })
            .unwrap_or((0.0, 1.0));
        (f64::from(rank) + f64::from(most + sum - most / divisor) / SUM_OF_INVERSE_SQUARES) as f32
    });
    rank / found.len() as f32
}

pub fn by_frequency(
    weights: &Weights,
    vector: &Vector<'_>,
    query: &Query,
    normalization: i32,
    context: &dyn Context,
) -> Result<f32> {
    let mut terms = Vec::from_iter(query.terms());
    terms.sort_by_key(|it| &it.lexeme);
    terms.dedup_by_key(|it| &it.lexeme);
    if terms.is_empty() || vector.0.is_empty() {
        return Ok(0.0);
    }
    let found = Vec::from_iter(terms.iter().map(|it| vector.find(&it.lexeme, it.is_prefix)));
    let needs_all =
        terms.len() > 1 && matches!(query, Query::Binary(Operator::And | Operator::Phrase(_), _));
    let rank = if needs_all {
        of_pairs(weights, &found, context)?
    } else {
        of_occurrences(weights, &found)
    };
    let (length, lexemes) = (length(vector), vector.0.len() as f64);
    let divisors = [
        (LOG_LENGTH, log2(length + 1.0)),
        (LENGTH, length),
        (LEXEMES, lexemes),
        (LOG_LEXEMES, log2(lexemes + 1.0)),
    ];
    let rank = divisors
        .iter()
        .filter(|it| normalization & it.0 != 0)
        .fold(rank, |rank, it| (f64::from(rank) / it.1) as f32);
    Ok(if normalization & ITSELF_PLUS_ONE != 0 { rank / (rank + 1.0) } else { rank })
}

/// Each shortest stretch that matches counts by how few other words it has.
pub fn by_covers(
    weights: &Weights,
    vector: &Vector<'_>,
    query: &Query,
    normalization: i32,
    context: &dyn Context,
) -> Result<f32> {
    let mut hits = Vec::new();
    for term in query.terms() {
        for (lexeme, places) in vector.find(&term.lexeme, term.is_prefix) {
            hits.extend(
                places.iter().filter(|it| takes_weight(term, it.weight)).map(|it| (*it, *lexeme)),
            );
        }
    }
    hits.sort_unstable();
    hits.dedup();
    let covers = |stretch: &[(Place, &str)]| {
        let is_of = |term: &Term, (place, lexeme): &(Place, &str)| {
            names(term, lexeme) && takes_weight(term, place.weight)
        };
        matches(query, &|term| {
            Some(
                stretch
                    .iter()
                    .filter(|it| is_of(term, it))
                    .map(|it| it.0.position.into())
                    .collect(),
            )
        })
    };
    let (mut from, mut rank, mut middles) = (0, 0.0, Vec::new());
    while let Some(last) = (from..hits.len())
        .take_while(|_| context.check_interrupt().is_ok())
        .find(|last| covers(&hits[from..=*last]))
    {
        let first = (from..=last).rfind(|first| covers(&hits[*first..=last])).unwrap_or(from);
        let (start, end, steps) = (
            i32::from(hits[first].0.position),
            i32::from(hits[last].0.position),
            (last - first) as i32,
        );
        let inverses: f64 = hits[first..=last]
            .iter()
            .map(|it| 1.0 / f64::from(weights[usize::from(it.0.weight)]))
            .sum();
        let noise = if end - start < steps { steps / 2 } else { end - start - steps };
        rank += f64::from(steps + 1) / inverses / f64::from(1 + noise);
        middles.push(f64::from(start + end) / 2.0);
        from = first + 1;
    }
    context.check_interrupt()?;
    if middles.is_empty() {
        return Ok(0.0);
    }
    let nearness: f64 =
        middles.windows(2).filter(|it| it[1] > it[0]).map(|it| 1.0 / (it[1] - it[0])).sum();
    let (length, lexemes, distance) = (
        length(vector),
        vector.0.len() as f64,
        if nearness > 0.0 { middles.len() as f64 / nearness } else { 1.0 },
    );
    let divisors = [
        (LOG_LENGTH, (length + 1.0).ln()),
        (LENGTH, length),
        (COVER_DISTANCE, distance),
        (LEXEMES, lexemes),
        (LOG_LEXEMES, log2(lexemes + 1.0)),
    ];
    let rank =
        divisors.iter().filter(|it| normalization & it.0 != 0).fold(rank, |rank, it| rank / it.1);
    Ok(if normalization & ITSELF_PLUS_ONE != 0 { rank / (rank + 1.0) } else { rank } as f32)
}
