//! Recognizing a predicate as a test of one expression against what is known before a read.

use freshet_expr::{Comparison, Context, Scalar, syntax};
use freshet_repr::{Arena, Datum, Row, Type};

use crate::predicate::{is_volatile, reads_only, unguarded};

/// The columns from `first` on are those of an outer row, and so have one value during a read.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub first: usize,
    /// Empty while a read is planned. Those before `first` mean nothing.
    pub columns: &'a [Datum<'a>],
    pub arena: &'a Arena,
    pub context: &'a dyn Context,
}

pub(super) fn is_known(scalar: &Scalar, first: usize) -> bool {
    matches!(scalar, Scalar::Literal(_))
        || (reads_only(scalar, |column| column >= first) && !is_volatile(scalar))
}

impl<'a> Known<'a> {
    /// `None` if it fails, which restricts nothing: a row that gets that far raises the error.
    pub fn value(&self, scalar: &'a Scalar) -> Option<Datum<'a>> {
        scalar.as_literal().or_else(|| scalar.eval(self.columns, self.arena, self.context).ok())
    }
}

#[derive(Clone, Copy)]
pub enum Test<'a> {
    Compare(Comparison, &'a Scalar),
    IsNull,
    IsNotNull,
    Is(bool),
    Among(&'a [Row]),
    /// It equals an element of this array.
    EqualsAny(&'a Scalar),
    Like(&'a Scalar),
    StartsWith(&'a Scalar),
}

impl Test<'_> {
    pub fn rejects_null(self) -> bool {
        !matches!(self, Test::IsNull | Test::Compare(Comparison::NotDistinct, _))
    }
}

/// The tested expression, and its test against what reads only the columns from `first` on.
pub fn as_test(predicate: &Scalar, first: usize) -> Option<(&Scalar, Test<'_>)> {
    let known = |scalar| is_known(scalar, first);
    let (subject, test) = match unguarded(predicate) {
        Scalar::Compare(how, left, right) if known(right) => (&**left, Test::Compare(*how, right)),
        Scalar::Compare(how, left, right) if known(left) => {
            (&**right, Test::Compare(how.flipped(), left))
        }
        Scalar::IsNull(subject) => (&**subject, Test::IsNull),
        Scalar::InSet(subject, _, values) => (&**subject, Test::Among(values)),
        Scalar::Not(operand) => match &**operand {
            Scalar::IsNull(subject) => (&**subject, Test::IsNotNull),
            subject @ Scalar::Column(_) => (subject, Test::Is(false)),
            _ => return None,
        },
        subject @ Scalar::Column(_) => (subject, Test::Is(true)),
        Scalar::Call(function, arguments) => {
            let [subject, operand] = &arguments[..] else { return None };
            let is_text = function.argument_types() == [Type::Text, Type::Text];
            let test = match function.name() {
                _ if !known(operand) => return None,
                "~~" | "like" if is_text => Test::Like(operand),
                "^@" | "starts_with" if is_text => Test::StartsWith(operand),
                "any" if syntax::is_equals_any(function) => Test::EqualsAny(operand),
                _ => return None,
            };
            (subject, test)
        }
        _ => return None,
    };
    (!known(subject)).then_some((subject, test))
}

/// A comparison of rows for their order, as the binder spells it: the equality and the comparison of
/// each pair of fields but the last, and then the comparison of that.
pub fn as_row_comparison(predicate: &Scalar) -> Option<(Vec<(&Scalar, &Scalar)>, &Scalar)> {
    let Scalar::Case { branches, otherwise } = unguarded(predicate) else { return None };
    let pairs = branches.iter().map(|(decides, term)| {
        let Scalar::Not(is_tied) = decides else { return None };
        let Scalar::Coalesce(operands) = &**is_tied else { return None };
        let [tie @ Scalar::Compare(Comparison::Eq, a, b), Scalar::Literal(unknown)] = &operands[..]
        else {
            return None;
        };
        let is_same_pair = matches!(term, Scalar::Compare(_, c, d) if (a, b) == (c, d));
        (is_same_pair && unknown.datum() == Datum::Bool(false)).then_some((tie, term))
    });
    Some((pairs.collect::<Option<_>>()?, otherwise))
}

/// What every match of a `LIKE` pattern starts with.
pub(crate) fn fixed_start(pattern: &str) -> String {
    let (mut start, mut characters) = (String::new(), pattern.chars());
    while let Some(next) = characters.next().filter(|it| !matches!(it, '%' | '_')) {
        start.extend(if next == '\\' { characters.next() } else { Some(next) });
    }
    start
}
