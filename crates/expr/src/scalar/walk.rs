//! Walking, inspecting and rewriting expressions.

use std::collections::BTreeSet;

use super::Scalar;

/// Calls `$f` on each child of `$scalar`, a shared or a unique reference.
macro_rules! each_child {
    ($scalar:expr, $f:ident) => {
        match $scalar {
            Scalar::Column(_) | Scalar::Outer { .. } | Scalar::Parameter(_) => {}
            Scalar::Literal(_) | Scalar::Error(_) => {}
            Scalar::Call(_, operands)
            | Scalar::And(operands)
            | Scalar::Or(operands)
            | Scalar::Coalesce(operands) => {
                for operand in operands {
                    $f(operand);
                }
            }
            Scalar::Compare(_, left, right) => {
                $f(left);
                $f(right);
            }
            Scalar::Guard(operand)
            | Scalar::IsNull(operand)
            | Scalar::Not(operand)
            | Scalar::InSet(operand, ..) => $f(operand),
            Scalar::Case { branches, otherwise } => {
                for (condition, result) in branches {
                    $f(condition);
                    $f(result);
                }
                $f(otherwise);
            }
        }
    };
}

impl Scalar {
    pub fn for_each_child<'a>(&'a self, mut f: impl FnMut(&'a Scalar)) {
        each_child!(self, f)
    }

    pub fn for_each_child_mut<'a>(&'a mut self, mut f: impl FnMut(&'a mut Scalar)) {
        each_child!(self, f)
    }

    pub fn children_mut(&mut self) -> Vec<&mut Scalar> {
        let mut children = Vec::new();
        self.for_each_child_mut(|child| children.push(child));
        children
    }

    /// Visits every node, parents first.
    pub fn visit<'a>(&'a self, f: &mut impl FnMut(&'a Scalar)) {
        f(self);
        self.for_each_child(|child| child.visit(f));
    }

    /// Visits every node, children first.
    pub fn visit_mut(&mut self, f: &mut impl FnMut(&mut Scalar)) {
        self.for_each_child_mut(|child| child.visit_mut(f));
        f(self);
    }

    /// Whether `test` holds for some node.
    pub fn contains(&self, mut test: impl FnMut(&Scalar) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |node| found = found || test(node));
        found
    }

    /// Visits every mention of a column.
    pub fn visit_columns(&self, f: &mut impl FnMut(usize)) {
        self.visit(&mut |node| node.as_column().into_iter().for_each(&mut *f));
    }

    /// The columns that it reads.
    pub fn support(&self) -> BTreeSet<usize> {
        let mut columns = BTreeSet::new();
        self.visit_columns(&mut |column| columns.extend([column]));
        columns
    }

    /// How many leading columns must be unpacked to evaluate it.
    pub fn width(&self) -> usize {
        let mut width = 0;
        self.visit_columns(&mut |column| width = width.max(column + 1));
        width
    }

    /// Renumbers the columns.
    pub fn permute(&mut self, mut place: impl FnMut(usize) -> usize) {
        self.substitute(|column| Scalar::Column(place(column)));
    }

    /// Replaces each column by an expression, which is not visited in turn.
    pub fn substitute(&mut self, mut replacement: impl FnMut(usize) -> Scalar) {
        self.visit_mut(&mut |node| {
            if let Scalar::Column(column) = *node {
                *node = replacement(column);
            }
        });
    }

    /// False only when no input can make evaluation fail.
    pub fn can_fail(&self) -> bool {
        let mut can_fail = match self {
            Scalar::Guard(_) => return false,
            Scalar::Call(function, arguments) => function.can_fail_on(arguments),
            _ => matches!(self, Scalar::Error(_)),
        };
        self.for_each_child(|child| can_fail = can_fail || child.can_fail());
        can_fail
    }
}
