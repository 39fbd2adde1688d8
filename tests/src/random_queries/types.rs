//! The types that generated queries use, and their values.

use rand::Rng;
use rand::seq::IndexedRandom;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    BigInt,
    /// The only type whose equal values differ in spelling.
    Numeric,
    /// Only binary fractions, so that a sum does not depend on its order.
    Float,
    Text,
    Bool,
    Date,
    Array,
    Jsonb,
}

impl Type {
    pub const ALL: [Type; 9] = {
        use Type::*;
        [Int, BigInt, Numeric, Float, Text, Bool, Date, Array, Jsonb]
    };

    pub fn random(rng: &mut impl Rng) -> Type {
        let weight = |ty: &Type| match ty {
            Type::Int => 14,
            Type::Text | Type::Numeric => 4,
            Type::BigInt | Type::Bool => 3,
            _ => 1,
        };
        *Type::ALL.choose_weighted(rng, weight).expect("the weights are positive")
    }

    pub fn name(self) -> &'static str {
        self.description().1
    }

    /// Stands for the type in templates, and names the tables' columns of it.
    pub fn letter(self) -> char {
        self.description().0
    }

    /// A value that is not NULL, as the text of a literal. They are few, so that many are equal.
    pub fn value(self, rng: &mut impl Rng) -> &'static str {
        self.description().2.choose(rng).expect("each type has values")
    }

    pub fn plainest_value(self) -> &'static str {
        self.description().2[0]
    }

    /// A literal of exactly this type.
    pub fn literal(self, value: Option<&str>) -> String {
        match (self, value) {
            (Type::Int | Type::Bool, Some(value)) if !value.starts_with('-') => value.to_owned(),
            (_, value) => format!("{}::{}", quote(value), self.name()),
        }
    }

    fn description(self) -> (char, &'static str, &'static [&'static str]) {
        match self {
            Type::Int => ('i', "int", &["1", "0", "1", "2", "2", "3", "4", "-1"]),
            Type::BigInt => ('l', "bigint", &["1", "0", "2", "3", "-2", "5000000000"]),
            Type::Numeric => {
                ('n', "numeric", &["1", "1.0", "1.00", "0", "2", "2.50", "2.5", "-0.25"])
            }
            Type::Float => ('f', "float8", &["1", "0", "0.5", "2", "-1.25", "1024", "NaN"]),
            Type::Text => ('t', "text", &["a", "a", "b", "ab", "", "B", "é", "1"]),
            Type::Bool => ('b', "bool", &["true", "false"]),
            Type::Date => ('d', "date", &["2024-02-28", "2024-02-29", "2024-03-01", "1999-12-31"]),
            Type::Array => ('a', "int[]", &["{1}", "{}", "{1,2}", "{2,NULL}", "{3,1,1}"]),
            Type::Jsonb => {
                ('j', "jsonb", &["1", "null", "\"a\"", "[1, 2]", "{\"a\": 1, \"b\": [2]}"])
            }
        }
    }
}

pub fn quote(value: Option<&str>) -> String {
    value.map_or("NULL".to_owned(), |value| format!("'{}'", value.replace('\'', "''")))
}

/// `c0, c1, …`: what every derived table calls its columns.
pub fn column_names(count: usize) -> String {
    (0..count).map(|index| format!("c{index}")).collect::<Vec<_>>().join(", ")
}
