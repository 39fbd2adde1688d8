//! The conditions of a path. Each is true, false or unknown.

use std::cmp::Ordering;

use freshet_repr::jsonb::Value;
use freshet_repr::jsonpath::Node;
use freshet_repr::stack::descend;
use freshet_repr::{Error, Result};

use super::is_of_data;
use super::walk::{Item, Place, Walk};
use crate::regex::{Options, Regex};

type Truth = Result<Option<bool>>;

fn unless_of_data<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if is_of_data(&error) { Ok(None) } else { Err(error) })
}

fn text(item: Item<'_>) -> Option<&str> {
    if let Value::String(text) = item.value()? { Some(text) } else { None }
}

impl<'a> Walk<'_, 'a, '_> {
    pub fn holds(&self, node: &Node, place: Place<'a>) -> Truth {
        descend(|| match node {
            Node::Binary(symbol @ ("&&" | "||"), operands) => {
                let (decisive, left) = (Some(*symbol == "||"), self.holds(&operands[0], place)?);
                if left == decisive {
                    return Ok(left);
                }
                self.holds(&operands[1], place)
                    .map(|right| if right == decisive { right } else { left.and(right) })
            }
            Node::Not(operand) => Ok(self.holds(operand, place)?.map(|it| !it)),
            Node::IsUnknown(operand) => Ok(Some(self.holds(operand, place)?.is_none())),
            Node::Exists(operand) if self.is_strict => {
                unless_of_data(self.all(operand, place, false).map(|it| !it.is_empty()))
            }
            Node::Exists(operand) => unless_of_data(self.each(operand, place, &mut |_| Ok(true))),
            Node::LikeRegex { text: operand, pattern, flags } => {
                let has = |flag| flags.contains(flag);
                let lines = match (has('s'), has('m')) {
                    (true, true) => "w",
                    (true, false) => "s",
                    (false, true) => "n",
                    (false, false) => "p",
                };
                let flags = format!(
                    "{}{}",
                    if has('q') { "q" } else { lines },
                    if has('i') { "i" } else { "" }
                );
                let regex = Regex::new(pattern, Options::parse(&flags, self.call.ctype())?.0)?;
                let Some(items) = unless_of_data(self.all(operand, place, true))? else {
                    return Ok(None);
                };
                self.any(
                    items.into_iter().map(|it| {
                        text(it).map(|it| regex.is_match(it, self.call.context)).transpose()
                    }),
                )
            }
            Node::Binary(symbol, operands) => {
                let is_prefix = *symbol == "starts with";
                let Some(left) = unless_of_data(self.all(&operands[0], place, true))? else {
                    return Ok(None);
                };
                let Some(right) = unless_of_data(self.all(&operands[1], place, !is_prefix))? else {
                    return Ok(None);
                };
                let pairs =
                    left.iter().flat_map(|left| right.iter().map(move |right| (*left, *right)));
                self.any(pairs.map(|(left, right)| {
                    if is_prefix {
                        Ok(text(left).zip(text(right)).map(|it| it.0.starts_with(it.1)))
                    } else {
                        self.compare(symbol, left, right)
                    }
                }))
            }
            _ => Err(Error::internal("a jsonpath has a value for a condition")),
        })
    }

    /// Unknown wins in strict mode, and true in lax mode.
    fn any(&self, truths: impl Iterator<Item = Truth>) -> Truth {
        let (decisive, mut found) = ((!self.is_strict).then_some(true), Some(false));
        for truth in truths {
            match self.poll().and(truth)? {
                truth if truth == decisive => return Ok(truth),
                Some(false) => {}
                truth => found = truth,
            }
        }
        Ok(found)
    }

    fn compare(&self, symbol: &str, left: Item<'a>, right: Item<'a>) -> Truth {
        let order = match (left.value(), right.value()) {
            (Some(Value::Null), Some(Value::Null)) => Some(Ordering::Equal),
            (Some(Value::Null), _) | (_, Some(Value::Null)) => return Ok(Some(symbol == "!=")),
            (Some(Value::Bool(left)), Some(Value::Bool(right))) => Some(left.cmp(&right)),
            (Some(Value::Number(left)), Some(Value::Number(right))) => {
                Some(left.unpack().cmp(&right.unpack()))
            }
            (Some(Value::String(left)), Some(Value::String(right))) => Some(left.cmp(right)),
            _ if let (Item::Moment(left), Item::Moment(right)) = (left, right) => {
                left.compare(right, self.call)?
            }
            _ => None,
        };
        Ok(order.map(|order| match symbol {
            "==" => order.is_eq(),
            "!=" => order.is_ne(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            _ => order.is_ge(),
        }))
    }
}
