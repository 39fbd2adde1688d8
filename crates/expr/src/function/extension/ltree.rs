//! `ltree`.

use freshet_repr::ltree::{Labels, Level, Variant, levels};
use freshet_repr::{Array, Datum, Result, bail, error};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::Call;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "@>" (ancestor: Ltree, path: Ltree) -> Bool { path.0.starts_with(&ancestor.0) }
        "<@" (path: Ltree, ancestor: Ltree) -> Bool { path.0.starts_with(&ancestor.0) }
        "@>" (ancestors: ArrayOf<Ltree>, path: Ltree) -> Result<Bool> { Ok(all::<Ltree>(ancestors)?.iter().any(|it| path.0.starts_with(&it.0))) }
        "<@" (path: Ltree, ancestors: ArrayOf<Ltree>) -> Result<Bool> { Ok(all::<Ltree>(ancestors)?.iter().any(|it| path.0.starts_with(&it.0))) }
        "<@" (paths: ArrayOf<Ltree>, ancestor: Ltree) -> Result<Bool> { Ok(all::<Ltree>(paths)?.iter().any(|it| it.0.starts_with(&ancestor.0))) }
        "@>" (ancestor: Ltree, paths: ArrayOf<Ltree>) -> Result<Bool> { Ok(all::<Ltree>(paths)?.iter().any(|it| it.0.starts_with(&ancestor.0))) }
        lettered "~" (path: Ltree, query: Lquery) -> Result<Bool> { any_match(call, &[path], &[query]) }
        lettered "~" (query: Lquery, path: Ltree) -> Result<Bool> { any_match(call, &[path], &[query]) }
        lettered "~" (paths: ArrayOf<Ltree>, query: Lquery) -> Result<Bool> { any_match(call, &all::<Ltree>(paths)?, &[query]) }
        lettered "?" (path: Ltree, queries: ArrayOf<Lquery>) -> Result<Bool> { any_match(call, &[path], &all::<Lquery>(queries)?) }
        "||" (left: Ltree, right: Ltree) -> Result<Ltree> { Labels::new([left.0, right.0].concat()) }
        "||" (left: Ltree, right: Text) -> Result<Ltree> { Labels::new([left.0, Labels::parse(right)?.0].concat()) }
        "||" (left: Text, right: Ltree) -> Result<Ltree> { Labels::new([Labels::parse(left)?.0, right.0].concat()) }
        "text2ltree" (text: Text) -> Result<Ltree> { Labels::parse(text) }
        "ltree2text" (path: Ltree) -> Text { call.text(path.0.join(".")) }
        "nlevel" (path: Ltree) -> Int4 { path.0.len() as i32 }
        "subltree" (path: Ltree, start: Int4, end: Int4) -> Result<Ltree> { between(path, start.into(), end.into()) }
        "subpath" (path: Ltree, offset: Int4) -> Result<Ltree> { subpath(path, offset, i32::MAX) }
        "subpath" (path: Ltree, offset: Int4, length: Int4) -> Result<Ltree> { subpath(path, offset, length) }
        defaults("0") "index" (path: Ltree, part: Ltree, offset: Int4) -> Int4 {
            let first = from_either_end(&path, offset).max(0) as usize;
            (first..path.0.len()).find(|at| !part.0.is_empty() && path.0[*at..].starts_with(&part.0)).map_or(-1, |at| at as i32)
        }
        "lca" (paths: ArrayOf<Ltree>) -> Result<Option<Ltree>> { Ok(common_ancestor(all::<Ltree>(paths)?)) }
        "lca" (path: Ltree, others: Variadic<Ltree>) -> Option<Ltree> {
            common_ancestor(others.iter().map(|it| Ltree::from_datum(*it)).chain([Some(path)]).collect::<Option<_>>()?)
        }
    }
}

fn all<T: SqlType>(array: Array<'_>) -> Result<Vec<T::Value<'_>>> {
    if array.dimensions().len() > 1 {
        bail!(ARRAY_SUBSCRIPT_ERROR, "array must be one-dimensional");
    }
    let element = |it: Datum<'_>| {
        (!it.is_null())
            .then_some(())
            .ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "array must not contain nulls"))
    };
    array
        .elements()
        .try_for_each(element)
        .map(|()| array.elements().filter_map(T::from_datum).collect())
}

fn from_either_end(path: &Labels<'_>, offset: i32) -> i64 {
    i64::from(offset) + if offset < 0 { path.0.len() as i64 } else { 0 }
}

fn between(path: Labels<'_>, start: i64, end: i64) -> Result<Labels<'_>> {
    if start < 0 || start >= path.0.len() as i64 || start > end {
        bail!(INVALID_PARAMETER_VALUE, "invalid positions");
    }
    Ok(Labels(path.0.into_iter().take(end as usize).skip(start as usize).collect()))
}

fn subpath(path: Labels<'_>, offset: i32, length: i32) -> Result<Labels<'_>> {
    let start = from_either_end(&path, offset);
    let end = if length < 0 { from_either_end(&path, length) } else { start + i64::from(length) };
    between(path, start, end)
}

/// No path is its own ancestor.
fn common_ancestor(paths: Vec<Labels<'_>>) -> Option<Labels<'_>> {
    let parents = paths.iter().map(|it| Some(it.0.split_last()?.1)).collect::<Option<Vec<_>>>()?;
    let shared = parents.into_iter().reduce(|all, next| {
        &all[..all.iter().zip(next).take_while(|(own, other)| own == other).count()]
    });
    shared.map(|it| Labels(it.to_vec()))
}

fn is_variant(call: &Call<'_, '_>, variant: &Variant<'_>, label: &str) -> bool {
    let [wanted, label] = [variant.label, label]
        .map(|it| if variant.ignores_case { call.ctype().lowered(it) } else { it.to_owned() });
    let is_same = |wanted: &str, own: &str| {
        if variant.is_prefix { own.starts_with(wanted) } else { own == wanted }
    };
    match variant.is_by_words {
        true => wanted
            .split('_')
            .filter(|it| !it.is_empty())
            .all(|word| label.split('_').any(|own| is_same(word, own))),
        false => is_same(&wanted, &label),
    }
}

fn matches(call: &Call<'_, '_>, path: &[&str], query: &[Level<'_>]) -> Result<bool> {
    // Whether the levels so far can take just so many labels.
    let mut reached = Vec::from_iter((0..=path.len()).map(|count| count == 0));
    for level in query {
        call.context.check_interrupt()?;
        let takes = |label| {
            level.variants.is_empty()
                || level.variants.iter().any(|it| is_variant(call, it, label)) != level.is_negated
        };
        let ((least, most), mut run) = (level.count(), 0);
        let starts = Vec::from_iter((0..=path.len()).filter(|at| reached[*at]));
        for (end, is_reached) in reached.iter_mut().enumerate() {
            run = if end > 0 && takes(path[end - 1]) { run + 1 } else { 0 };
            *is_reached = starts
                .get(starts.partition_point(|it| *it < end - run.min(most)))
                .is_some_and(|it| it + least <= end);
        }
    }
    Ok(reached[path.len()])
}

fn any_match(call: &Call<'_, '_>, paths: &[Labels<'_>], queries: &[&str]) -> Result<bool> {
    for query in queries {
        let query = levels(query)?;
        if let Some(found) =
            paths.iter().map(|it| matches(call, &it.0, &query)).find(|it| !matches!(it, Ok(false)))
        {
            return found;
        }
    }
    Ok(false)
}
