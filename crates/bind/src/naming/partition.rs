//! Partition keys, bounds and constraints, as PostgreSQL spells them.

use freshet_catalog::Object;
use freshet_catalog::partition::{Bound, Limit, Partitioning, Router};
use freshet_expr::Scalar;
use freshet_repr::codec::TextContext;
use freshet_repr::quote::quote_string;
use freshet_repr::{Datum, Result, TimeZone, Type, codec};

use super::Naming;
use crate::object::columns_of;

fn constant(value: &Scalar, context: &dyn TextContext) -> String {
    let Scalar::Literal(literal) = value else { return String::new() };
    let mut text = String::new();
    match literal.datum() {
        Datum::Null => "NULL".to_owned(),
        Datum::Bool(value) => value.to_string(),
        datum => {
            let _ = codec::write_text(datum, &literal.ty, context, &mut text);
            let is_bare = text.starts_with(|it: char| it.is_ascii_digit())
                && (literal.ty == Type::Int4
                    || (literal.ty == Type::Numeric && text.contains('.')));
            if is_bare { text } else { quote_string(&text) }
        }
    }
}

fn joined(terms: impl IntoIterator<Item = String>, word: &str) -> String {
    let terms = Vec::from_iter(terms);
    let text = terms.join(&format!(" {word} "));
    if terms.len() == 1 { text } else { format!("({text})") }
}

fn listed(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

/// Spells conditions on the key of one partitioned table.
struct Conditions<'n, 'a> {
    naming: &'n Naming<'a>,
    key: Vec<String>,
}

impl Conditions<'_, '_> {
    fn value(&self, value: &Scalar) -> String {
        match value {
            // In an expression, such a number would be an `integer` with a hidden cast.
            Scalar::Literal(literal)
                if matches!(literal.ty, Type::Int2 | Type::Int8 | Type::Numeric) =>
            {
                let text = constant(value, &TimeZone::default());
                if text.starts_with('\'') { format!("{text}::{}", literal.ty) } else { text }
            }
            _ => self.naming.expression(value, &[], false).unwrap_or_default(),
        }
    }

    fn compare(&self, part: usize, operator: &str, value: &Scalar) -> String {
        format!("({} {operator} {})", self.key[part], self.value(value))
    }

    fn present(&self) -> Vec<String> {
        self.key.iter().map(|part| format!("({part} IS NOT NULL)")).collect()
    }

    fn list(&self, values: &[&Scalar]) -> Vec<String> {
        let (nulls, values): (Vec<&Scalar>, Vec<_>) =
            values.iter().partition(|it| it.as_literal() == Some(Datum::Null));
        let among = match values[..] {
            [] => None,
            [only] => Some(self.compare(0, "=", only)),
            _ => {
                let values = listed(values.iter().map(|it| self.value(it)));
                Some(format!("({} = ANY (ARRAY[{values}]))", self.key[0]))
            }
        };
        match nulls[..] {
            [] => self.present().into_iter().chain(among).collect(),
            _ => {
                vec![joined([format!("({} IS NULL)", self.key[0])].into_iter().chain(among), "OR")]
            }
        }
    }

    /// Without the test for NULL.
    fn range(&self, from: &[Limit], to: &[Limit]) -> Vec<String> {
        let is_shared = |at: &usize| {
            at + 1 < from.len()
                && matches!(from[*at], Limit::Value(_))
                && from[*at].rank() == to[*at].rank()
        };
        let shared = (0..from.len()).take_while(is_shared).count();
        let equal = |limits: &[Limit], at: usize| {
            let Limit::Value(value) = &limits[at] else { return None };
            Some(self.compare(at, "=", value))
        };
        let side = |limits: &[Limit], is_lower: bool| {
            let arms = (shared..limits.len()).map_while(|at| {
                let Limit::Value(value) = &limits[at] else { return None };
                let operator = match (is_lower, limits.get(at + 1)) {
                    (true, None | Some(Limit::Min)) => ">=",
                    (true, _) => ">",
                    (false, Some(Limit::Max)) => "<=",
                    (false, _) => "<",
                };
                let before = (shared..at).filter_map(|it| equal(limits, it));
                Some(joined(before.chain([self.compare(at, operator, value)]), "AND"))
            });
            let arms = Vec::from_iter(arms);
            (!arms.is_empty()).then(|| joined(arms, "OR"))
        };
        let shared = (0..shared).filter_map(|at| equal(from, at));
        shared.chain(side(from, true)).chain(side(to, false)).collect()
    }

    /// What is left to the default partition.
    fn outside(&self, router: &Router<'_>) -> Option<String> {
        let (mut values, mut ranges) = (Vec::new(), Vec::new());
        router.partitions.iter().for_each(|(_, bound)| match bound {
            Bound::List(listed) => values.extend(listed),
            Bound::Range { from, to } => ranges.push((from, to)),
            Bound::Default | Bound::Hash { .. } => {}
        });
        values.sort_by(|a, b| a.as_literal().cmp(&b.as_literal()));
        ranges.sort_by(|a, b| Limit::compare(a.0, b.0));
        let within = ranges.iter().map(|(from, to)| match self.range(from, to) {
            terms if terms.is_empty() => "true".to_owned(),
            terms => joined(terms, "AND"),
        });
        let inside = match (values.len(), ranges.len()) {
            (0, 0) => return None,
            (_, 0) => self.list(&values),
            _ => self.present().into_iter().chain([joined(within, "OR")]).collect(),
        };
        Some(format!("(NOT {})", joined(inside, "AND")))
    }
}

impl Naming<'_> {
    /// What follows `PARTITION BY`.
    pub fn partition_key(&self, table: &Object) -> Option<Result<String>> {
        let Partitioning { strategy, key, .. } = table.item.partitioning()?;
        let parts = key.iter().map(|part| self.key_part(part, columns_of(table), false));
        let (strategy, parts) = (strategy.word().to_uppercase(), parts.collect::<Result<Vec<_>>>());
        Some(parts.map(|parts| format!("{strategy} ({})", parts.join(", "))))
    }

    pub fn limits(&self, limits: &[Limit], context: &dyn TextContext) -> String {
        let spelled = limits.iter().map(|limit| match limit {
            Limit::Min => "MINVALUE".to_owned(),
            Limit::Value(value) => constant(value, context),
            Limit::Max => "MAXVALUE".to_owned(),
        });
        format!("({})", listed(spelled))
    }

    pub fn bound(&self, bound: &Bound, context: &dyn TextContext) -> String {
        match bound {
            Bound::Default => "DEFAULT".to_owned(),
            Bound::List(values) => {
                format!("FOR VALUES IN ({})", listed(values.iter().map(|it| constant(it, context))))
            }
            Bound::Range { from, to } => {
                let [from, to] = [from, to].map(|limits| self.limits(limits, context));
                format!("FOR VALUES FROM {from} TO {to}")
            }
            Bound::Hash { modulus, remainder } => {
                format!("FOR VALUES WITH (modulus {modulus}, remainder {remainder})")
            }
        }
    }

    /// What its own bound and those above it say of its rows.
    pub fn partition_constraint(&self, table: &Object) -> Option<Result<String>> {
        let mut terms = Vec::new();
        for member in Vec::from_iter(self.catalog.lineage(table.id)).into_iter().rev().skip(1) {
            let parent = self.catalog.parent_table(member)?;
            let (router, columns) = (self.catalog.router(parent)?, columns_of(parent));
            let key = router.partitioning.key.iter().map(|it| self.expression(it, columns, false));
            let conditions = match key.collect() {
                Ok(key) => Conditions { naming: self, key },
                Err(error) => return Some(Err(error)),
            };
            match &member.item.partition()?.bound {
                Bound::Default => terms.extend(conditions.outside(&router)),
                Bound::List(values) => terms.extend(conditions.list(&Vec::from_iter(values))),
                Bound::Range { from, to } => {
                    terms.extend([conditions.present(), conditions.range(from, to)].concat())
                }
                Bound::Hash { modulus, remainder } => terms.push(format!(
                    "satisfies_hash_partition('{}'::oid, {modulus}, {remainder}, {})",
                    parent.id,
                    conditions.key.join(", ")
                )),
            }
        }
        (!terms.is_empty()).then(|| Ok(joined(terms, "AND")))
    }
}
