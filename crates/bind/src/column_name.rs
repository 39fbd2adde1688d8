//! The name that PostgreSQL gives to a result column without an alias.

use freshet_syntax::ast::{AccessExpr, Expr, ObjectName};

use freshet_syntax as parse;

/// `subquery` is the name of the column of the last subquery in `expr`.
pub fn column_name(expr: &Expr, subquery: &str) -> String {
    let weak = || match expr {
        Expr::Cast { data_type, .. } => last_part(&parse::type_name(data_type).ok()?.name),
        Expr::Case { .. } => Some("case".to_owned()),
        Expr::Collate { expr, .. } | Expr::CompoundFieldAccess { root: expr, .. } => {
            Some(column_name(expr, subquery))
        }
        _ => None,
    };
    strong_name(expr, subquery).or_else(weak).unwrap_or_else(|| "?column?".to_owned())
}

/// A name that shows through casts and `CASE`.
fn strong_name(expr: &Expr, subquery: &str) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.clone()),
        Expr::QualifiedWildcard(name, _) => last_part(name),
        Expr::Function(function) => last_part(&function.name),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|step| match step {
                AccessExpr::Dot(Expr::Identifier(name)) => Some(name.value.clone()),
                _ => None,
            });
            field.or_else(|| strong_name(root, subquery))
        }
        Expr::Cast { expr, .. } | Expr::Collate { expr, .. } => strong_name(expr, subquery),
        Expr::Case { else_result, .. } => strong_name(else_result.as_ref()?, subquery),
        Expr::Subquery(_) => Some(subquery.to_owned()),
        Expr::Exists { negated: false, .. } => Some("exists".to_owned()),
        Expr::Array(_) => Some("array".to_owned()),
        Expr::Tuple(_) => Some("row".to_owned()),
        _ => None,
    }
}

fn last_part(name: &ObjectName) -> Option<String> {
    Some(name.0.last()?.as_ident()?.value.clone())
}
