//! The functions and operators that evaluate a `jsonpath`.

mod moment;
mod predicate;
mod walk;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use freshet_repr::jsonb::Value;
use freshet_repr::jsonpath::Path;
use freshet_repr::{Datum, Error, Jsonb as Packed, Result, SqlState, bail, error};

use self::walk::{Item, Place, Walk};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::Call;
use crate::table::rows_of;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    let first = list.len();
    functions! { list, call;
        defaults("'{}', false") "jsonb_path_exists" | "jsonb_path_exists_tz" (
            target: Jsonb, path: JsonPath, vars: Jsonb, silent: Bool,
        ) -> Result<Option<Bool>> {
            exists(call, (target, path, Some(vars)), silent)
        }
        defaults("'{}', false") "jsonb_path_match" | "jsonb_path_match_tz" (
            target: Jsonb, path: JsonPath, vars: Jsonb, silent: Bool,
        ) -> Result<Option<Bool>> {
            truth(call, (target, path, Some(vars)), silent)
        }
        defaults("'{}', false") "jsonb_path_query" | "jsonb_path_query_tz" (
            target: Jsonb, path: JsonPath, vars: Jsonb, silent: Bool,
        ) -> ["": Jsonb] {
            rows_of(query(call, (target, path, Some(vars)), silent, false)?.0.into_iter().map(|it| Ok(Datum::Jsonb(it))))
        }
        defaults("'{}', false") "jsonb_path_query_array" | "jsonb_path_query_array_tz" (
            target: Jsonb, path: JsonPath, vars: Jsonb, silent: Bool,
        ) -> Result<Jsonb> {
            let array = Packed::array(call.arena, query(call, (target, path, Some(vars)), silent, false)?.0);
            freshet_repr::json::check_depth(array.depth()).map(|()| array)
        }
        defaults("'{}', false") "jsonb_path_query_first" | "jsonb_path_query_first_tz" (
            target: Jsonb, path: JsonPath, vars: Jsonb, silent: Bool,
        ) -> Result<Option<Jsonb>> {
            Ok(query(call, (target, path, Some(vars)), silent, false)?.0.first().copied())
        }
        "@?" (target: Jsonb, path: JsonPath) -> Result<Option<Bool>> { exists(call, (target, path, None), true) }
        "@@" (target: Jsonb, path: JsonPath) -> Result<Option<Bool>> { truth(call, (target, path, None), true) }
    }
    list[first..]
        .iter_mut()
        .filter(|it| it.name.ends_with("_tz"))
        .for_each(|it| *it = it.clone().pinnable());
}

/// The document, the path and its variables.
type Question<'a> = (Packed<'a>, &'a str, Option<Packed<'a>>);

/// Whether it comes from the document, so that a filter or a silent call takes it for no answer.
fn is_of_data(error: &Error) -> bool {
    error.state.code().starts_with("22") && error.state != SqlState::INVALID_REGULAR_EXPRESSION
}

/// A scan gives the same path for every row.
fn parsed(text: &str) -> Result<Rc<Path>> {
    const KEPT: usize = 8;
    thread_local! {
        static RECENT: RefCell<Vec<(String, Rc<Path>)>> = const { RefCell::new(Vec::new()) };
    }
    RECENT.with_borrow_mut(|recent| {
        if let Some((_, path)) = recent.iter().find(|it| it.0 == text) {
            return Ok(Rc::clone(path));
        }
        recent.truncate(KEPT - 1);
        recent.insert(0, (text.to_owned(), Rc::new(Path::parse(text)?)));
        Ok(Rc::clone(&recent[0].1))
    })
}

/// What it has found, and whether an error has silently ended it.
fn query<'a>(
    call: &Call<'a, '_>,
    (root, path, variables): Question<'a>,
    is_silent: bool,
    wants_one: bool,
) -> Result<(Vec<Packed<'a>>, bool)> {
    if variables.is_some_and(|it| !matches!(it.value(), Value::Object(_))) {
        bail!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object");
    }
    let (path, mut found, mut bytes) = (parsed(path)?, Vec::new(), 0);
    let walk = Walk {
        call,
        whole: &path.root,
        wants_one,
        root,
        variables,
        is_strict: path.is_strict,
        objects: Cell::new(0),
        steps: Cell::new(0),
    };
    let place = Place { current: Item::Json(root), last: 0, is_lenient: !path.is_strict };
    let outcome = walk.each(&path.root, place, &mut |item| {
        bytes += size_of::<Packed>() + found.push_mut(item.into_json(call)).size();
        freshet_repr::check_size(bytes).map(|()| wants_one && !path.is_strict)
    });
    match outcome {
        Err(error) if !(is_silent && is_of_data(&error)) => Err(error),
        outcome => Ok((found, outcome.is_err())),
    }
}

fn exists<'a>(
    call: &Call<'a, '_>,
    question: Question<'a>,
    is_silent: bool,
) -> Result<Option<bool>> {
    query(call, question, is_silent, true)
        .map(|(found, has_failed)| (!has_failed).then_some(!found.is_empty()))
}

fn truth<'a>(call: &Call<'a, '_>, question: Question<'a>, is_silent: bool) -> Result<Option<bool>> {
    match &query(call, question, is_silent, false)?.0[..] {
        [only] if let Value::Bool(truth) = only.value() => Ok(Some(truth)),
        [only] if let Value::Null = only.value() => Ok(None),
        _ if is_silent => Ok(None),
        _ => Err(error!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "single boolean result is expected")),
    }
}
