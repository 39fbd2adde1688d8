//! Queries made of the words of a text.

use freshet_repr::Result;
use freshet_repr::search::query::{Operator, Query, Term, check_nodes};

use super::Configuration;

pub const NEXT: Operator = Operator::Phrase(1);

/// Makes the terms of one query.
pub struct Wording {
    configuration: Configuration,
    nodes: usize,
}

impl Wording {
    pub fn new(configuration: Configuration) -> Wording {
        Wording { configuration, nodes: 0 }
    }

    fn add(
        &mut self,
        all: Option<Query>,
        operator: Operator,
        next: Query,
    ) -> Result<Option<Query>> {
        self.nodes += 1;
        check_nodes(self.nodes)?;
        Ok(Some(match all {
            Some(all) => all.joined(operator, next),
            None => next,
        }))
    }

    /// The words of the term's text, each with its marks.
    pub fn of_term(&mut self, term: &Term, operator: Operator) -> Result<Query> {
        let (mut all, mut last) = (None, None);
        for word in self.configuration.words(&term.lexeme) {
            let Some(lexeme) = word.lexeme else { continue };
            let distance = last.replace(word.position).map_or(1, |last| word.position - last);
            let operator =
                if operator == NEXT { Operator::phrase(distance as i64)? } else { operator };
            all = self.add(
                all,
                operator,
                Query::Term(Term { lexeme, weights: term.weights, is_prefix: term.is_prefix }),
            )?;
        }
        Ok(all.unwrap_or(Query::Gap))
    }

    pub fn of_text(&mut self, text: &str, operator: Operator) -> Result<Query> {
        self.of_term(&Term { lexeme: text.to_owned(), weights: 0, is_prefix: false }, operator)
    }

    /// `websearch_to_tsquery`: words, `"phrases"`, `-` and `or`. No text is malformed.
    pub fn of_web_search(&mut self, mut text: &str) -> Result<Query> {
        let is_skipped = |c: char| c.is_whitespace() || "!&|()<".contains(c);
        let (mut alternatives, mut all) = (None, None);
        loop {
            let operand = text.trim_start_matches(|c| is_skipped(c) || c == '-');
            let negations = text[..text.len() - operand.len()].matches('-').count();
            let Some(first) = operand.chars().next() else { break };
            let words;
            (words, text) = match operand.strip_prefix('"') {
                Some(phrase) => phrase.split_once('"').unwrap_or((phrase, "")),
                None => {
                    let rest = operand[first.len_utf8()..]
                        .trim_start_matches(|c| !is_skipped(c) && !matches!(c, '"' | ':'));
                    operand.split_at(operand.len() - rest.len())
                }
            };
            self.nodes += negations;
            check_nodes(self.nodes)?;
            let query = (0..negations)
                .fold(self.of_text(words, NEXT)?, |inner, _| Query::Not(Box::new(inner)));
            all = self.add(all, Operator::And, query)?;
            if let Some((word, rest)) = text.trim_start_matches(is_skipped).split_at_checked(2)
                && word.eq_ignore_ascii_case("or")
                && rest
                    .strip_prefix(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_'))
                    .is_some_and(|it| !it.trim().is_empty())
            {
                (alternatives, text) =
                    (self.add(alternatives, Operator::Or, all.take().unwrap_or(Query::Gap))?, rest);
            }
        }
        Ok(self.add(alternatives, Operator::Or, all.unwrap_or(Query::Gap))?.unwrap_or(Query::Gap))
    }
}
