//! The text of an expression, and when PostgreSQL puts it in parentheses.

use freshet_repr::Type;

/// An expression's text, with the type that it has when it is read again.
#[derive(Clone)]
pub(super) struct Spelled {
    /// Without parentheses of its own.
    pub sql: String,
    pub ty: Type,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// A column, a constant or `ARRAY[…]`.
    Value,
    /// A call, or syntax that looks like one.
    Call,
    Cast,
    /// A cast of something that is no value or call, which PostgreSQL does not take for simple.
    WideCast,
    /// With its rank among the arithmetic operators, if it is one.
    Operator(Option<u8>),
    /// `IS …`.
    Test,
    /// `… ANY (…)` or `… ALL (…)`.
    Quantified,
    Not,
    And,
    Or,
}

impl Form {
    pub fn of_operator(symbol: &str) -> Form {
        Form::Operator(match symbol {
            "+" | "-" => Some(0),
            "*" | "/" | "%" => Some(1),
            _ => None,
        })
    }

    fn is_enclosed(self) -> bool {
        matches!(self, Form::Value | Form::Call | Form::Cast | Form::WideCast)
    }

    /// Whether the pretty style leaves it bare as an operand of `parent`.
    fn is_simple_in(self, parent: Form, is_first: bool) -> bool {
        match (self, parent) {
            (Form::Value | Form::Call | Form::Cast, _) => true,
            (Form::Operator(Some(own)), Form::Operator(Some(outer))) => {
                own > outer || (own == outer && is_first)
            }
            (Form::Operator(_) | Form::Test, Form::Not | Form::And | Form::Or) => true,
            (Form::Not | Form::And, Form::And | Form::Or) | (Form::Or, Form::Or) => true,
            _ => false,
        }
    }
}

impl Spelled {
    pub fn new(sql: impl Into<String>, ty: Type, form: Form) -> Spelled {
        Spelled { sql: sql.into(), ty, form }
    }

    /// The text where nothing beside it could take it apart.
    pub fn alone(&self, pretty: bool) -> String {
        self.enclosed_if(!pretty && !self.form.is_enclosed())
    }

    pub fn operand(&self, parent: Form, is_first: bool, pretty: bool) -> String {
        match pretty {
            true => self.enclosed_if(!self.form.is_simple_in(parent, is_first)),
            false => self.alone(pretty),
        }
    }

    /// The text before `::`.
    pub fn cast_operand(&self, pretty: bool) -> String {
        match pretty {
            true => self.operand(Form::Cast, true, pretty),
            false => format!("({})", self.alone(pretty)),
        }
    }

    fn enclosed_if(&self, enclose: bool) -> String {
        if enclose { format!("({})", self.sql) } else { self.sql.clone() }
    }
}
