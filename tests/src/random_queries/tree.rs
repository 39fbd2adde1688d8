//! SQL text as a tree, which knows what each part may be replaced with.

use std::fmt;

use super::types::Type;

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Value(Type),
    Query(Vec<Type>),
    /// A `FROM` item.
    From,
    /// May be left out.
    Optional,
    /// Must stay, though its children may change.
    Fixed,
}

/// What more than the text is needed to know a query's right answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Meaning {
    #[default]
    Plain,
    /// The order of the rows is determined.
    Ordered,
    /// Its first child is a query in `FROM` or `WITH`, which [`Tree::for_postgres`] may fence.
    Derived,
    /// `WITH MUTUALLY RECURSIVE`. The children are the bindings, and then the body.
    Loop { bindings: Vec<(String, Vec<Type>)>, limit: Option<Limit> },
    /// The second child, for each row of the first, whose one `int` column it reads by this name.
    Lateral(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    ReturnAt(u32),
    ErrorAt(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    pub role: Role,
    pub meaning: Meaning,
    /// `$0`, `$1`, … stand for the children. Repeating one keeps the copies alike in shrinking.
    template: String,
    pub children: Vec<Tree>,
}

impl Tree {
    pub fn new(role: Role, template: impl Into<String>, children: impl Into<Vec<Tree>>) -> Tree {
        Tree { role, meaning: Meaning::Plain, template: template.into(), children: children.into() }
    }

    pub fn value(ty: Type, text: impl Into<String>) -> Tree {
        Tree::new(Role::Value(ty), text, [])
    }

    pub fn text(text: impl Into<String>) -> Tree {
        Tree::new(Role::Fixed, text, [])
    }

    pub fn optional(template: impl Into<String>, children: impl Into<Vec<Tree>>) -> Tree {
        Tree::new(Role::Optional, template, children)
    }

    pub fn list(items: Vec<Tree>) -> Tree {
        let places: Vec<_> = (0..items.len()).map(|index| format!("${index}")).collect();
        Tree::new(Role::Fixed, places.join(", "), items)
    }

    pub fn meaning(self, meaning: Meaning) -> Tree {
        Tree { meaning, ..self }
    }

    pub fn fixed(self) -> Tree {
        Tree { role: Role::Fixed, ..self }
    }

    /// The types of a query's columns.
    pub fn types(&self) -> &[Type] {
        if let Role::Query(types) = &self.role { types } else { &[] }
    }

    /// This tree and all below it, parents first.
    pub fn nodes(&self) -> Vec<&Tree> {
        std::iter::once(self).chain(self.children.iter().flat_map(Tree::nodes)).collect()
    }

    /// PostgreSQL 15 confuses the equal columns of a subquery that it pulls up into a query with
    /// grouping sets. So in such a query, `OFFSET 0` keeps subqueries where they are.
    pub fn for_postgres(&self) -> String {
        let has_sets = |node: &Tree| {
            ["ROLLUP", "CUBE", "GROUPING SETS"].iter().any(|it| node.template.contains(it))
        };
        if self.nodes().into_iter().any(has_sets) {
            self.fenced().to_string()
        } else {
            self.to_string()
        }
    }

    fn fenced(&self) -> Tree {
        let mut children: Vec<_> = self.children.iter().map(Tree::fenced).collect();
        if self.meaning == Meaning::Derived {
            children[0] = children[0].clone().fence();
        }
        Tree::new(self.role.clone(), &self.template, children)
    }

    pub fn fence(self) -> Tree {
        Tree::new(self.role.clone(), "SELECT * FROM ($0) AS fenced OFFSET 0", [self])
    }

    /// A copy with `new` in place of each node that `is_replaced` picks.
    pub fn replacing(&self, is_replaced: &dyn Fn(&Tree) -> bool, new: &Tree) -> Tree {
        if is_replaced(self) {
            return new.clone();
        }
        let children = self.children.iter().map(|child| child.replacing(is_replaced, new));
        Tree::new(self.role.clone(), &self.template, children.collect::<Vec<_>>())
            .meaning(self.meaning.clone())
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = self.template.split('$');
        f.write_str(parts.next().unwrap_or_default())?;
        parts.try_for_each(|part| {
            let text = part.trim_start_matches(|c: char| c.is_ascii_digit());
            let index: usize = part[..part.len() - text.len()].parse().expect("a child's number");
            write!(f, "{}{text}", self.children[index])
        })
    }
}
