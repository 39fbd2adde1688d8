//! The tree of a pattern, and the automata of its parts.

use std::cell::RefCell;
use std::ops::Range;

use freshet_repr::Result;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::hir::{Hir, Repetition};

use super::too_complex;

const MAX_AUTOMATON_BYTES: usize = 4 << 20;
const CACHE_BYTES: usize = 128 << 10;

/// Which of its possible lengths a part takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Preference {
    Longest,
    Shortest,
}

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
    /// `shape` matches whatever the group can hold, and `size` is the group's.
    Backreference {
        group: usize,
        ignores_case: Option<freshet_repr::Ctype>,
        shape: Hir,
        size: usize,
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
    /// Whether it has a lookaround, which no automaton can match.
    pub has_lookaround: bool,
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
            has_lookaround: matches!(kind, Kind::Lookaround { .. })
                || parts.iter().any(|part| part.has_lookaround),
            size: match &kind {
                Kind::Lookaround { item, .. } => 1 + item.size,
                Kind::Backreference { size, .. } => *size,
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

    /// Whether `superset` matches nothing more than the node does.
    pub fn is_regular(&self) -> bool {
        !self.has_backreference && !self.has_lookaround
    }

    /// A regular expression that matches whatever the node does.
    pub fn superset(&self) -> Hir {
        self.to_hir(true)
    }

    /// As `superset`, wherever in a text it is.
    pub fn shape(&self) -> Hir {
        self.to_hir(false)
    }

    fn to_hir(&self, keeps_anchors: bool) -> Hir {
        let convert = |part: &Node| part.to_hir(keeps_anchors);
        match &self.kind {
            Kind::Atom(hir) if keeps_anchors || hir.properties().look_set().is_empty() => {
                hir.clone()
            }
            Kind::Atom(_) | Kind::Lookaround { .. } => Hir::empty(),
            Kind::Sequence(parts) => Hir::concat(parts.iter().map(convert).collect()),
            Kind::Alternatives(parts) => Hir::alternation(parts.iter().map(convert).collect()),
            &Kind::Repeat { ref item, min, max } => {
                Hir::repetition(Repetition { min, max, greedy: true, sub: Box::new(convert(item)) })
            }
            Kind::Capture(_, item) => convert(item),
            Kind::Backreference { shape, .. } => shape.clone(),
        }
    }

    /// For a node without lookaround: where a match from `span.start` can end, up to `span.end`, in order.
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
