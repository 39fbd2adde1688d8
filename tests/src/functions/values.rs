//! Draws the arguments of calls from the pools in `values.txt`.

use std::collections::HashMap;

use freshet_repr::Type;
use rand::prelude::*;

struct Pool {
    values: Vec<&'static str>,
    is_joined: bool,
}

pub struct Values {
    pub random: StdRng,
    pools: HashMap<&'static str, Vec<Pool>>,
}

impl Values {
    pub fn new(seed: u64) -> Values {
        let mut pools = HashMap::<_, Vec<_>>::new();
        for section in include_str!("values.txt").split("\n== ").skip(1) {
            let (header, body) = section.split_once('\n').expect("a pool has a name");
            let name = header.trim_end_matches(" joined");
            let lines = body.lines().filter(|line| !line.is_empty());
            let values = lines.flat_map(|line| line.split('¦')).collect();
            pools.entry(name).or_default().push(Pool { values, is_joined: name != header });
        }
        Values { random: StdRng::seed_from_u64(seed), pools }
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.random.random_ratio(percent, 100)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).expect("there is a choice").clone()
    }

    /// A value of the pool of this name, if there is one.
    pub fn draw(&mut self, name: &str) -> Option<String> {
        let pool = self.pools.get(name)?.choose(&mut self.random)?;
        let count = if pool.is_joined { self.random.random_range(1..=5) } else { 1 };
        (0..count).map(|_| pool.values.choose(&mut self.random).copied()).collect()
    }

    /// Valid text of a type.
    pub fn of_type(&mut self, ty: &Type) -> String {
        let pool = match ty {
            _ if ty.is_string() => "text".to_owned(),
            Type::TimestampTz => "timestamp".to_owned(),
            Type::Jsonb => "json".to_owned(),
            Type::Array(element) if **element == Type::Citext => "text[]".to_owned(),
            Type::Array(element) => format!("{}[]", element.catalog_name()),
            _ if let Some(ty) = ty.as_enum() => return self.pick(&ty.labels).text,
            Type::Float8 if self.chance(15) => {
                return f64::from_bits(self.random.random()).to_string();
            }
            Type::Float4 if self.chance(15) => {
                return f32::from_bits(self.random.random()).to_string();
            }
            Type::Numeric if self.chance(25) => {
                let digits = self.random.random::<i128>() >> self.random.random_range(0..127);
                return format!("{digits}e-{}", self.random.random_range(0..25));
            }
            _ => ty.catalog_name(),
        };
        self.draw(&pool).unwrap_or_else(|| {
            let element = ty.element().unwrap_or_else(|| panic!("values.txt has no pool for {ty}"));
            let quote =
                |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let length = self.random.random_range(0..4);
            let elements: Vec<_> = (0..length).map(|_| quote(self.of_type(element))).collect();
            format!("{{{}}}", elements.join(","))
        })
    }

    /// Text for a type's input function, in any form that it may or may not accept.
    pub fn input(&mut self, ty: &Type) -> String {
        let pool = match ty {
            Type::Int2 | Type::Int4 | Type::Int8 | Type::Oid => "number".to_owned(),
            Type::Float4 | Type::Float8 | Type::Numeric => "number".to_owned(),
            Type::Date | Type::Time | Type::Timestamp | Type::TimestampTz => "moment".to_owned(),
            Type::Jsonb => "json".to_owned(),
            Type::Array(_) => "array".to_owned(),
            _ => ty.catalog_name(),
        };
        let unusual = self.chance(70).then(|| self.draw(&format!("{pool} input"))).flatten();
        let mut chars: Vec<char> = unusual.unwrap_or_else(|| self.of_type(ty)).chars().collect();
        if !chars.is_empty() && self.chance(40) {
            let (at, other) = (self.random.random_range(0..chars.len()), self.pick(&chars));
            match self.random.random_range(0..4) {
                0 => _ = chars.remove(at),
                1 => chars.insert(at, other),
                2 => chars[at] = other,
                _ => chars.truncate(at),
            }
        }
        chars.into_iter().collect()
    }
}
