//! The name that PostgreSQL gives to a result column without an alias.

use freshet_syntax::tree::{Expr, Selector};

/// `subquery` is the name of the column of the last subquery in `expr`.
pub fn column_name(expr: &Expr, subquery: &str) -> String {
    match name_of(expr, subquery) {
        Name::Strong(name) | Name::Weak(name) => name.to_owned(),
    }
}

enum Name<'e> {
    /// It shows through casts and `CASE`.
    Strong(&'e str),
    Weak(&'e str),
}

fn name_of<'e>(expr: &'e Expr, subquery: &'e str) -> Name<'e> {
    let strong_or = |inner: Option<&'e Expr>, weak| match inner.map(|it| name_of(it, subquery)) {
        Some(strong @ Name::Strong(_)) => strong,
        Some(Name::Weak(_)) | None => Name::Weak(weak),
    };
    match expr {
        Expr::Column(name) | Expr::Star(name, _) => Name::Strong(name.bare()),
        Expr::Call(call) => Name::Strong(call.name.bare()),
        Expr::Subquery(_) => Name::Strong(subquery),
        Expr::Exists(_) => Name::Strong("exists"),
        Expr::Array(_) | Expr::ArraySubquery(_) => Name::Strong("array"),
        Expr::Row(_) => Name::Strong("row"),
        Expr::Indirection(root, selectors) => {
            let field = selectors.iter().rev().find_map(|selector| match selector {
                Selector::Field(name) => Some(Name::Strong(&name.value)),
                Selector::AllFields | Selector::Subscripts(_) => None,
            });
            field.unwrap_or_else(|| name_of(root, subquery))
        }
        Expr::Collate(operand, _) => name_of(operand, subquery),
        Expr::Cast(operand, ty) | Expr::TryCast(operand, ty) => {
            strong_or(Some(operand), ty.name.bare())
        }
        Expr::Case(case) => strong_or(case.otherwise.as_ref(), "case"),
        Expr::Constant(..)
        | Expr::Parameter(..)
        | Expr::Default(_)
        | Expr::And(_)
        | Expr::Or(_)
        | Expr::Not(_)
        | Expr::Prefix(..)
        | Expr::Infix(..)
        | Expr::Quantified { .. }
        | Expr::IsNull { .. }
        | Expr::IsTruth { .. }
        | Expr::IsDistinct { .. }
        | Expr::Between { .. }
        | Expr::InList { .. }
        | Expr::Replaced(..) => Name::Weak("?column?"),
    }
}
