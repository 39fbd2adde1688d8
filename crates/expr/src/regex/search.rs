//! Finding the preferred match, and dividing it among the groups.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;
use freshet_repr::Result;
use regex_automata::Input;

use super::node::{Kind, Node, Preference};
use super::{Regex, too_complex};
use crate::Context;

/// The bytes of the whole match, and then of each group that took part in it.
pub(crate) type Captures = Vec<Option<Range<usize>>>;

/// A search may consider this many places, and some more for each byte of the text. That bounds
/// its time and memory, also in a dataflow, which no statement timeout would stop.
const BASE_BUDGET: usize = 1 << 24;
const BUDGET_PER_BYTE: usize = 16;

impl Regex {
    pub fn is_match(&self, text: &str, context: &dyn Context) -> Result<bool> {
        if self.root.is_regular() {
            return Ok(self.scanner.is_match(text));
        }
        Ok(self.find(text, 0, context)?.is_some())
    }

    /// The first match that starts at `from` or later.
    pub fn find(
        &self,
        text: &str,
        mut from: usize,
        context: &dyn Context,
    ) -> Result<Option<Captures>> {
        let budget = Cell::new(BASE_BUDGET + BUDGET_PER_BYTE * text.len());
        let mut search = Search { text, context, budget, captures: vec![None; self.groups + 1] };
        while from <= text.len() {
            // The scanner's match could be long, so it is asked only where it is sure.
            if self.root.is_regular() {
                let Some(found) = self.scanner.search(&Input::new(text).range(from..)) else {
                    break;
                };
                from = found.start();
            }
            if text.is_char_boundary(from) {
                let mut ends = match self.root.preference {
                    Some(Preference::Shortest) if self.root.is_regular() => {
                        self.root.automaton_ends(text, from..text.len(), 1)?
                    }
                    _ => search.choices(&self.root, from..text.len())?,
                };
                while let Some(end) = ends.pop() {
                    if search.dissect(&self.root, from..end)? {
                        search.captures[0] = Some(from..end);
                        return Ok(Some(search.captures));
                    }
                }
            }
            from += 1;
        }
        Ok(None)
    }

    /// The matches from `from` on that do not overlap.
    pub fn find_all(
        &self,
        text: &str,
        mut from: usize,
        context: &dyn Context,
    ) -> impl Iterator<Item = Result<Captures>> {
        std::iter::from_fn(move || {
            let found = self.find(text, from, context).transpose()?;
            from = match found.as_deref() {
                Ok([Some(whole), ..]) => whole.end + usize::from(whole.is_empty()),
                _ => usize::MAX,
            };
            Some(found)
        })
    }
}

struct Search<'s> {
    text: &'s str,
    context: &'s dyn Context,
    budget: Cell<usize>,
    captures: Captures,
}

impl Search<'_> {
    /// Where a match of `node` from `span.start` can end, up to `span.end`, in order. With a
    /// backreference inside, some of these may prove wrong.
    fn ends(&self, node: &Node, span: Range<usize>) -> Result<Vec<usize>> {
        self.context.check_interrupt()?;
        let ends = self.unmetered_ends(node, span)?;
        let budget = self.budget.get().checked_sub(1 + ends.len());
        self.budget.set(budget.ok_or_else(|| too_complex(()))?);
        Ok(ends)
    }

    fn unmetered_ends(&self, node: &Node, span: Range<usize>) -> Result<Vec<usize>> {
        let step = |node, starts: &[usize]| {
            let mut ends = BTreeSet::new();
            for &start in starts {
                ends.extend(self.ends(node, start..span.end)?);
            }
            Ok(ends.into_iter().collect::<Vec<_>>())
        };
        match &node.kind {
            Kind::Sequence(parts) if node.has_lookaround => {
                parts.iter().try_fold(vec![span.start], |starts, part| step(part, &starts))
            }
            Kind::Alternatives(parts) if node.has_lookaround => {
                let mut ends = BTreeSet::new();
                for part in parts {
                    ends.extend(self.ends(part, span.clone())?);
                }
                Ok(ends.into_iter().collect())
            }
            Kind::Repeat { item, min, max } if node.has_lookaround => {
                let mut newest =
                    (0..*min).try_fold(vec![span.start], |starts, _| step(item, &starts))?;
                let mut ends: BTreeSet<_> = newest.iter().copied().collect();
                for _ in *min..max.unwrap_or(u32::MAX) {
                    newest = step(item, &newest)?;
                    newest.retain(|end| ends.insert(*end));
                    if newest.is_empty() {
                        break;
                    }
                }
                Ok(ends.into_iter().collect())
            }
            Kind::Capture(_, item) => self.ends(item, span),
            Kind::Lookaround { item, is_ahead, is_negated, reach } => {
                let holds = self.look(item, span.start, *is_ahead, *reach)? != *is_negated;
                Ok(holds.then_some(span.start).into_iter().collect())
            }
            _ => node.automaton_ends(self.text, span, usize::MAX),
        }
    }

    fn look(&self, item: &Node, at: usize, is_ahead: bool, reach: Option<usize>) -> Result<bool> {
        match (is_ahead, at..self.text.len()) {
            (true, span) if !item.has_lookaround => {
                Ok(!item.automaton_ends(self.text, span, 1)?.is_empty())
            }
            (true, span) => Ok(!self.ends(item, span)?.is_empty()),
            (false, _) => {
                for start in (reach.map_or(0, |reach| at.saturating_sub(reach))..=at).rev() {
                    if self.text.is_char_boundary(start) && self.spans(item, start..at)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }

    fn spans(&self, node: &Node, span: Range<usize>) -> Result<bool> {
        Ok(self.ends(node, span.clone())?.last() == Some(&span.end))
    }

    /// As `ends`, with the most preferred last.
    fn choices(&self, node: &Node, span: Range<usize>) -> Result<Vec<usize>> {
        let mut ends = self.ends(node, span)?;
        if node.preference == Some(Preference::Shortest) {
            ends.reverse();
        }
        Ok(ends)
    }

    /// Sets the groups of a node that `ends` says spans `span`. Only a backreference can fail it.
    fn dissect(&mut self, node: &Node, span: Range<usize>) -> Result<bool> {
        if !node.needs_dissection() {
            return Ok(true);
        }
        self.captures[node.groups.clone()].fill(None);
        match &node.kind {
            Kind::Capture(group, item) => {
                let holds = self.dissect(item, span.clone())?;
                self.captures[*group] = holds.then_some(span);
                Ok(holds)
            }
            Kind::Alternatives(parts) => {
                for part in parts {
                    if self.spans(part, span.clone())? && self.dissect(part, span.clone())? {
                        return Ok(true);
                    }
                    self.captures[part.groups.clone()].fill(None);
                }
                Ok(false)
            }
            Kind::Sequence(parts) if let [only] = &parts[..] => self.dissect(only, span),
            Kind::Sequence(parts) => self.divide(node, span, |at| parts.get(at), parts.len()),
            Kind::Repeat { item, min, .. } if span.is_empty() => {
                // One empty repetition is better than none, since it sets the groups.
                let tries_one = *min > 0 || item.preference != Some(Preference::Shortest);
                let holds =
                    tries_one && self.spans(item, span.clone())? && self.dissect(item, span)?;
                let is_unset = matches!(item.kind, Kind::Backreference { group, .. } if self.captures[group].is_none());
                Ok(holds || (*min == 0 && !is_unset))
            }
            Kind::Repeat { item, min, max } => {
                let part = |at| max.is_none_or(|max| at < max as usize).then_some(&**item);
                self.divide(node, span, part, *min as usize)
            }
            Kind::Backreference { group, ignores_case, .. } => {
                Ok(self.captures[*group].clone().is_some_and(|captured| {
                    let (captured, here) = (&self.text[captured], &self.text[span]);
                    captured == here
                        || ignores_case.is_some_and(|it| it.lowered(captured) == it.lowered(here))
                }))
            }
            Kind::Atom(_) | Kind::Lookaround { .. } => Ok(true),
        }
    }

    /// Divides `span` among at least `least` parts of `node`, each taking in turn the length it
    /// prefers among those that leave a match for the rest.
    fn divide<'n>(
        &mut self,
        node: &Node,
        span: Range<usize>,
        part: impl Fn(usize) -> Option<&'n Node>,
        least: usize,
    ) -> Result<bool> {
        let is_repeat = matches!(node.kind, Kind::Repeat { .. });
        let is_unbounded = matches!(node.kind, Kind::Repeat { max: None, .. });
        // For each part so far: the part, its start, and the ends that it has yet to try.
        let mut chosen: Vec<(&Node, usize, Vec<usize>)> = Vec::new();
        // Without a backreference, what failed from some place once fails from there again.
        let mut tried = HashSet::default();
        let mut at = span.start;
        while at < span.end || chosen.len() < least {
            let index = chosen.len();
            let state = (if is_unbounded { index.min(least) } else { index }, at);
            if let Some(next) = part(index)
                && (node.has_backreference || tried.insert(state))
            {
                let mut ends = self.choices(next, at..span.end)?;
                // A repetition is empty only if the least count cannot be reached otherwise.
                ends.retain(|end| {
                    !is_repeat || *end > at || least.saturating_sub(index) > span.end - at
                });
                chosen.push((next, at, ends));
            }
            at = loop {
                let Some((last, start, ends)) = chosen.last_mut() else { return Ok(false) };
                match ends.pop() {
                    Some(end) if !node.has_backreference || self.dissect(last, *start..end)? => {
                        break end;
                    }
                    Some(_) => {}
                    None => drop(chosen.pop()),
                }
            };
        }
        if !node.has_backreference {
            for (part, start, _) in chosen.iter().rev().take(if is_repeat { 1 } else { least }) {
                self.dissect(part, *start..at)?;
                at = *start;
            }
        }
        Ok(true)
    }
}
