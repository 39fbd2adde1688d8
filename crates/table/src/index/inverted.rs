//! Finding the rows that have all, or any, of some terms.
//!
//! The entries of a term are in the order of their rows. So the lists of all required terms leap
//! past each other, and the time follows the shortest.

use freshet_plan::index::{KeyRange, Terms};
use freshet_repr::{Diff, Interrupt, Result, RowRef};

use super::cursor::{EntryCursor, EntrySources, Found};

/// After this many entries that are passed over, a seek is cheaper than more steps.
const STEPS_BEFORE_SEEK: usize = 32;

/// An entry without its term, and its count.
type Posting = (Vec<u8>, Diff);

pub struct Postings {
    kind: Kind,
    /// What was found last. `None` before the first search, and `Some(None)` at the end.
    head: Option<Option<Posting>>,
}

enum Kind {
    One(Vec<u8>, Option<EntryCursor>),
    All(Vec<Postings>),
    Any(Vec<Postings>),
}

impl Postings {
    pub fn new(terms: &Terms) -> Postings {
        let kind = match terms {
            Terms::One(term) => Kind::One(term.clone(), None),
            Terms::All(terms) => Kind::All(terms.iter().map(Postings::new).collect()),
            Terms::Any(terms) => Kind::Any(terms.iter().map(Postings::new).collect()),
        };
        Postings { kind, head: None }
    }

    pub fn next(
        &mut self,
        (part, sources): (usize, &EntrySources),
        interrupt: &Interrupt,
    ) -> Result<Option<Found>> {
        let last = self.head.iter().flatten().next();
        let least = last.map(|(entry, _)| [entry, &[0][..]].concat()).unwrap_or_default();
        let found = self.first_from(&least, sources, interrupt)?;
        Ok(found.map(|(entry, count)| Found {
            entry: RowRef::from_bytes(entry).to_row(),
            count: *count,
            part,
        }))
    }

    /// `least` never falls from call to call.
    fn first_from(
        &mut self,
        least: &[u8],
        sources: &EntrySources,
        interrupt: &Interrupt,
    ) -> Result<Option<&Posting>> {
        let is_passed = |head: &Option<Posting>| head.as_ref().is_some_and(|it| *it.0 < *least);
        if self.head.as_ref().is_none_or(is_passed) {
            self.head = Some(match &mut self.kind {
                Kind::One(term, cursor) => of_term((term, cursor), least, sources)?,
                Kind::All(all) => of_all(all, least, sources, interrupt)?,
                Kind::Any(all) => {
                    let heads = all.iter_mut().map(|it| it.first_from(least, sources, interrupt));
                    let heads = heads.collect::<Result<Vec<_>>>()?;
                    heads.into_iter().flatten().min().cloned()
                }
            });
        }
        Ok(self.head.iter().flatten().next())
    }
}

fn of_term(
    (term, cursor): (&[u8], &mut Option<EntryCursor>),
    least: &[u8],
    sources: &EntrySources,
) -> Result<Option<Posting>> {
    let posting = |found: Found| (found.entry.bytes()[term.len()..].to_vec(), found.count);
    if let Some(cursor) = cursor {
        for _ in 0..STEPS_BEFORE_SEEK {
            match cursor.next()? {
                Some(found) if found.entry.bytes()[term.len()..] < *least => {}
                found => return Ok(found.map(posting)),
            }
        }
    }
    let range =
        KeyRange { start: [term, least].concat(), ..KeyRange::starting_with(term.to_vec()) };
    let opened = EntryCursor::open([(0, sources)].into_iter(), &range, false, STEPS_BEFORE_SEEK)?;
    Ok(cursor.insert(opened).next()?.map(posting))
}

fn of_all(
    all: &mut [Postings],
    least: &[u8],
    sources: &EntrySources,
    interrupt: &Interrupt,
) -> Result<Option<Posting>> {
    let (mut candidate, mut agreeing) = ((least.to_vec(), 0), 0);
    for turn in (0..all.len()).cycle() {
        let Some(found) = all[turn].first_from(&candidate.0, sources, interrupt)? else { break };
        agreeing = if found.0 == candidate.0 { agreeing + 1 } else { 1 };
        candidate.clone_from(found);
        if agreeing == all.len() {
            return Ok(Some(candidate));
        }
        interrupt.check()?;
    }
    Ok(None)
}
