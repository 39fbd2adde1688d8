//! The comparison operators. All follow the order of datums, so they have no bodies.

use freshet_repr::Type;

use crate::Comparison::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
use crate::declaration::{Body, Declaration, Parameter, Pattern};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    use Type::*;
    // Some types compare as the one that they are cast to, such as `regclass` as `oid`.
    let plain = Type::builtins().filter(|ty| {
        ty.element().is_none()
            && !matches!(
                ty,
                Varchar
                    | Json
                    | Void
                    | Unknown
                    | Record(_)
                    | Reg(_)
                    | NodeTree
                    | RefCursor
                    | Cidr
                    | JsonPath
                    | Lquery
                    | RegConfig
                    | Range(_)
                    | Multirange(_)
            )
    });
    let patterns = plain.chain([OidVector]).map(Pattern::Exact);
    let patterns = patterns.chain([
        Pattern::AnyArray,
        Pattern::AnyEnum,
        Pattern::AnyRange,
        Pattern::AnyMultirange,
        Pattern::Record,
    ]);
    // These pairs steer the choice of overload: an integer meets a `real` as `double precision`.
    let mixed = [(Float4, Float8), (Float8, Float4), (Name, Text), (Text, Name)];
    let mixed = mixed.map(|(left, right)| (Pattern::Exact(left), Pattern::Exact(right)));
    for (left, right) in patterns.map(|pattern| (pattern.clone(), pattern)).chain(mixed) {
        let operands = vec![Parameter::new("left", left), Parameter::new("right", right)];
        let count = if operands[0].pattern == Pattern::Exact(Hstore) { 2 } else { usize::MAX };
        list.extend([Eq, NotEq, Lt, LtEq, Gt, GtEq].into_iter().take(count).map(|comparison| {
            let (name, body) = (comparison.symbol(), Body::Compare(comparison));
            let declaration = Declaration::new(name, operands.clone(), Pattern::Exact(Bool), body);
            let extension =
                if let Pattern::Exact(ty) = &operands[0].pattern { ty.extension() } else { None };
            Declaration { extension, can_fail: false, can_return_null: false, ..declaration }
        }));
    }
}
