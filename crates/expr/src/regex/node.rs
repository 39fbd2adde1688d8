//! The tree of a pattern, and the automata of its parts.

use std::cell::RefCell;
use std::ops::Range;

use freshet_repr::Result;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::hir::{Dot, Hir, Repetition};

use super::too_complex;

const MAX_AUTOMATON_BYTES: usize = 4 << 20;
const CACHE_BYTES: usize = 128 << 10;

/// Which of its possible lengths a part takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Preference {
    Longest,
    Shortest,
}

pub(super) type Lengths = (usize, Option<usize>);

#[derive(Clone)]
pub(super) enum Kind {
    /// A character class or an anchor.
    Atom(Hir),
    Sequence(Vec<Node>),
    Alternatives(Vec<Node>),
    Repeat {
        item: Box<Node>,
        min: u32,
        max: Option<u32>,
    },
    Capture(usize, Box<Node>),
    /// `lengths` are the least and the most bytes that the group can hold.
    Backreference {
        group: usize,
        ignores_case: bool,
        lengths: Lengths,
    },
    /// `reach` is the most bytes that `item` can match.
    Lookaround {
        item: Box<Node>,
        is_ahead: bool,
        is_negated: bool,
        reach: Option<usize>,
    },
}

#[derive(Clone)]
pub(super) struct Node {
    pub kind: Kind,
    pub preference: Option<Preference>,
    /// Whether its parts prefer different lengths.
    pub is_mixed: bool,
    /// The numbers of the groups inside.
    pub groups: Range<usize>,
    pub has_backreference: bool,
    /// Whether an automaton can match it: it has neither backreference nor lookaround.
    pub is_regular: bool,
    /// The number of nodes in the tree.
    pub size: usize,
    automaton: RefCell<Option<Box<(DFA, Cache)>>>,
}

impl Node {
    /// `preference` is the node's own; without one it takes that of its first part that has one.
    pub fn new(kind: Kind, preference: Option<Preference>) -> Node {
        let (parts, own_group) = match &kind {
            Kind::Sequence(parts) | Kind::Alternatives(parts) => (&parts[..], None),
            Kind::Repeat { item, .. } => (std::slice::from_ref(&**item), None),
            Kind::Capture(group, item) => (std::slice::from_ref(&**item), Some(*group..group + 1)),
            Kind::Atom(_) | Kind::Backreference { .. } | Kind::Lookaround { .. } => (&[][..], None),
        };
        let preference = preference.or_else(|| parts.iter().find_map(|part| part.preference));
        let groups = parts.iter().map(|part| part.groups.clone()).chain(own_group);
        let is_backreference = matches!(kind, Kind::Backreference { .. });
        Node {
            preference,
            is_mixed: parts.iter().any(|part| part.is_mixed || part.clashes_with(preference)),
            groups: (groups.filter(|groups| !groups.is_empty()))
                .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
                .unwrap_or(0..0),
            has_backreference: is_backreference || parts.iter().any(|part| part.has_backreference),
            is_regular: !is_backreference
                && !matches!(kind, Kind::Lookaround { .. })
                && parts.iter().all(|part| part.is_regular),
            size: match &kind {
                Kind::Lookaround { item, .. } => 1 + item.size,
                _ => 1 + parts.iter().map(|part| part.size).sum::<usize>(),
            },
            automaton: RefCell::new(None),
            kind,
        }
    }

    pub fn atom(hir: Hir) -> Node {
        Node::new(Kind::Atom(hir), None)
    }

    pub fn clashes_with(&self, preference: Option<Preference>) -> bool {
        self.preference.zip(preference).is_some_and(|(own, other)| own != other)
    }

    /// Whether it matters how its parts divide what it matches.
    pub fn needs_dissection(&self) -> bool {
        self.has_backreference || !self.groups.is_empty()
    }

    /// A regular expression that matches whatever the node does, and no more if that is regular.
    pub fn superset(&self) -> Hir {
        let repeat = |sub, min, max| {
            Hir::repetition(Repetition { min, max, greedy: true, sub: Box::new(sub) })
        };
        match &self.kind {
            Kind::Atom(hir) => hir.clone(),
            Kind::Sequence(parts) => Hir::concat(parts.iter().map(Node::superset).collect()),
            Kind::Alternatives(parts) => {
                Hir::alternation(parts.iter().map(Node::superset).collect())
            }
            Kind::Repeat { item, min, max } => repeat(item.superset(), *min, *max),
            Kind::Capture(_, item) => item.superset(),
            Kind::Backreference { .. } => repeat(Hir::dot(Dot::AnyChar), 0, None),
            Kind::Lookaround { .. } => Hir::empty(),
        }
    }

    pub fn lengths(&self) -> Lengths {
        let superset = self.superset();
        (superset.properties().minimum_len().unwrap_or(0), superset.properties().maximum_len())
    }

    /// For a regular node: where a match from `span.start` can end, up to `span.end`, in order.
    /// Stops after `most` places.
    pub fn automaton_ends(
        &self,
        text: &str,
        span: Range<usize>,
        most: usize,
    ) -> Result<Vec<usize>> {
        let mut automaton = self.automaton.borrow_mut();
        let (dfa, cache) = &mut **match &mut *automaton {
            Some(built) => built,
            absent => absent.insert(self.build()?),
        };
        let input = Input::new(text).range(span.start..).anchored(Anchored::Yes);
        let mut state = dfa.start_state_forward(cache, &input).map_err(too_complex)?;
        let mut ends = Vec::new();
        for at in span.start..=span.end {
            // A state shows a match one byte late, having seen what follows it.
            state = match text.as_bytes().get(at) {
                Some(byte) => dfa.next_state(cache, state, *byte),
                None => dfa.next_eoi_state(cache, state),
            }
            .map_err(too_complex)?;
            if state.is_match() && text.is_char_boundary(at) {
                ends.push(at);
            }
            if state.is_dead() || ends.len() == most {
                break;
            }
        }
        Ok(ends)
    }

    fn build(&self) -> Result<Box<(DFA, Cache)>> {
        let config = thompson::Config::new()
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
        let nfa = thompson::Compiler::new().configure(config).build_from_hir(&self.superset());
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(CACHE_BYTES)
            .skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa.map_err(too_complex)?);
        let dfa = dfa.map_err(too_complex)?;
        let cache = dfa.create_cache();
        Ok(Box::new((dfa, cache)))
    }
}
