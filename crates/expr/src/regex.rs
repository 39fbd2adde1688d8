//! PostgreSQL's regular expressions.
//!
//! These take the longest match where Rust's take the first, and give their groups what POSIX
//! says. So automata only tell where a part of the pattern can end; `search` picks among those.

mod class;
mod node;
mod parse;
mod search;

use std::cell::RefCell;
use std::rc::Rc;

use freshet_repr::{Ctype, Error, Result, bail, error};
use regex_automata::meta;

use self::node::Node;
pub(crate) use self::search::Captures;

/// How many compiled patterns a thread keeps.
const CACHED: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Options {
    ignores_case: bool,
    /// Whether `.` and `[^…]` stop at a newline.
    stops_at_newline: bool,
    /// Whether `^` and `$` match at a newline.
    anchors_at_newline: bool,
    /// Whether white space and comments in the pattern are ignored.
    is_expanded: bool,
    is_literal: bool,
    ctype: Ctype,
}

impl Options {
    /// Applies one option letter, and says whether it is one.
    fn apply(&mut self, letter: char) -> Result<bool> {
        match letter {
            'c' | 'i' => self.ignores_case = letter == 'i',
            't' | 'x' => self.is_expanded = letter == 'x',
            'q' => self.is_literal = true,
            'm' | 'n' | 'p' | 's' | 'w' => {
                self.stops_at_newline = matches!(letter, 'm' | 'n' | 'p');
                self.anchors_at_newline = matches!(letter, 'm' | 'n' | 'w');
            }
            'b' | 'e' => {
                return Err(Error::unsupported(format_args!(
                    "regular expression option \"{letter}\""
                )));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Reads a function's flags. The second result says whether they have `g`.
    pub fn parse(flags: &str, ctype: Ctype) -> Result<(Options, bool)> {
        let mut options = Options { ctype, ..Options::default() };
        for letter in flags.chars().filter(|letter| *letter != 'g') {
            if !options.apply(letter)? {
                bail!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{letter}\"");
            }
        }
        Ok((options, flags.contains('g')))
    }
}

pub(crate) struct Regex {
    root: Node,
    /// Finds where a match starts, if `root` is regular.
    scanner: meta::Regex,
    groups: usize,
}

impl Regex {
    pub fn new(pattern: &str, options: Options) -> Result<Rc<Regex>> {
        thread_local! {
            /// The most recently used comes first.
            static CACHE: RefCell<Vec<(String, Options, Rc<Regex>)>> = const { RefCell::new(Vec::new()) };
        }
        CACHE.with_borrow_mut(|cache| {
            match cache.iter().position(|entry| entry.0 == pattern && entry.1 == options) {
                Some(at) => cache[..=at].rotate_right(1),
                None => {
                    let regex = Rc::new(Regex::compile(pattern, options)?);
                    cache.truncate(CACHED - 1);
                    cache.insert(0, (pattern.to_owned(), options, regex));
                }
            }
            Ok(Rc::clone(&cache[0].2))
        })
    }

    fn compile(pattern: &str, options: Options) -> Result<Regex> {
        let (root, groups) = parse::parse(pattern, options)?;
        let scanner = meta::Builder::new().build_from_hir(&root.superset()).map_err(too_complex)?;
        Ok(Regex { root, scanner, groups })
    }
}

fn invalid(problem: &str) -> Error {
    error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {problem}")
}

fn too_complex<Cause>(_: Cause) -> Error {
    invalid("regular expression is too complex")
}
