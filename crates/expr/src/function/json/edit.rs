//! Changed copies of `jsonb` values.

use freshet_repr::json::check_depth;
use freshet_repr::jsonb::Value;
use freshet_repr::stack::descend;
use freshet_repr::{Arena, Array, Jsonb as Packed, Result, bail, error};

use super::{place, step_index, texts};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::function::{Call, check_size};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "||" | "jsonb_concat" (left: Jsonb, right: Jsonb) -> Result<Jsonb> {
            check_size(left.size() + right.size())?;
            Ok(match (left.value(), right.value()) {
                (Value::Object(left), Value::Object(right)) => {
                    Packed::object(call.arena, left.chain(right))
                }
                _ => Packed::array(call.arena, as_list(left).chain(as_list(right))),
            })
        }
        "-" | "jsonb_delete" (document: Jsonb, key: Text) -> Result<Jsonb> {
            without_keys(call.arena, document, vec![Some(key)])
        }
        "-" (document: Jsonb, keys: ArrayOf<Text>) -> Result<Jsonb> {
            without_keys(call.arena, document, texts(keys)?)
        }
        "-" | "jsonb_delete" (document: Jsonb, index: Int4) -> Result<Jsonb> {
            match document.value() {
                Value::Array(elements) => {
                    let gone = place(index, elements.clone().count());
                    let kept = elements.enumerate().filter(|(place, _)| Some(*place) != gone);
                    Ok(Packed::array(call.arena, kept.map(|(_, element)| element)))
                }
                Value::Object(_) => {
                    bail!(INVALID_PARAMETER_VALUE, "cannot delete from object using integer index")
                }
                _ => bail!(INVALID_PARAMETER_VALUE, "cannot delete from scalar"),
            }
        }
        "#-" | "jsonb_delete_path" (document: Jsonb, path: ArrayOf<Text>) -> Result<Jsonb> {
            edit(call, document, path, Edit::Delete)
        }
        defaults("true") "jsonb_set" (
            jsonb_in: Jsonb, path: ArrayOf<Text>, replacement: Jsonb, create_if_missing: Bool
        ) -> Result<Jsonb> {
            edit(call, jsonb_in, path, Edit::Set { value: replacement, create: create_if_missing })
        }
        defaults("false") "jsonb_insert" (
            jsonb_in: Jsonb, path: ArrayOf<Text>, replacement: Jsonb, insert_after: Bool
        ) -> Result<Jsonb> {
            edit(call, jsonb_in, path, Edit::Insert { value: replacement, after: insert_after })
        }
        defaults("true, use_json_null") "jsonb_set_lax" (
            jsonb_in: Jsonb, path: ArrayOf<Text>, replacement: Option<Jsonb>,
            create_if_missing: Bool, null_value_treatment: Option<Text>
        ) -> Result<Jsonb> {
            set_lax(call, jsonb_in, path, replacement, create_if_missing, null_value_treatment)
        }
    }
}

/// The elements of an array, or anything else as a list of one.
fn as_list(document: Packed<'_>) -> impl Iterator<Item = Packed<'_>> {
    let elements =
        if let Value::Array(elements) = document.value() { Some(elements) } else { None };
    let lone = elements.is_none().then_some(document);
    elements.into_iter().flatten().chain(lone)
}

fn without_keys<'a>(
    arena: &'a Arena,
    document: Packed<'a>,
    mut keys: Vec<Option<&str>>,
) -> Result<Packed<'a>> {
    keys.sort_unstable();
    let stays = |key: &str| keys.binary_search(&Some(key)).is_err();
    Ok(match document.value() {
        Value::Object(members) => Packed::object(arena, members.filter(|(key, _)| stays(key))),
        Value::Array(elements) => {
            let kept = elements
                .filter(|each| !matches!(each.value(), Value::String(text) if !stays(text)));
            Packed::array(arena, kept)
        }
        _ => bail!(INVALID_PARAMETER_VALUE, "cannot delete from scalar"),
    })
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Delete,
    Set { value: Packed<'a>, create: bool },
    Insert { value: Packed<'a>, after: bool },
}

impl<'a> Edit<'a> {
    /// What it adds where the path's last step finds nothing.
    fn created(self) -> Option<Packed<'a>> {
        match self {
            Edit::Set { value, create: true } | Edit::Insert { value, .. } => Some(value),
            Edit::Set { create: false, .. } | Edit::Delete => None,
        }
    }

    /// What stands in place of `old`, which the path's last step found.
    fn replacement(self, old: Packed<'a>) -> Vec<Packed<'a>> {
        match self {
            Edit::Delete => vec![],
            Edit::Set { value, .. } => vec![value],
            Edit::Insert { value, after: false } => vec![value, old],
            Edit::Insert { value, after: true } => vec![old, value],
        }
    }

    fn apply(
        self,
        arena: &'a Arena,
        document: Packed<'a>,
        path: &[Option<&'a str>],
        level: usize,
    ) -> Result<Packed<'a>> {
        let position = level + 1;
        let Some(step) = path[level] else {
            bail!(NULL_VALUE_NOT_ALLOWED, "path element at position {position} is null");
        };
        let changed = |old: Option<Packed<'a>>| match (old, position == path.len()) {
            (Some(old), true) => Ok(self.replacement(old)),
            (Some(old), false) => {
                // Each level above makes a copy of this one.
                let new = descend(|| self.apply(arena, old, path, position))?;
                check_size(new.size() * position).map(|()| vec![new])
            }
            (None, is_last) => Ok(Vec::from_iter(self.created().filter(|_| is_last))),
        };
        match document.value() {
            Value::Object(members) => {
                let new = changed(document.get(step))?;
                if new.len() > 1 {
                    return Err(error!(INVALID_PARAMETER_VALUE, "cannot replace existing key")
                        .with_hint("Try using the function jsonb_set to replace key value."));
                }
                let others = members.filter(|(key, _)| *key != step);
                Ok(Packed::object(arena, others.chain(new.into_iter().map(|value| (step, value)))))
            }
            Value::Array(elements) => {
                let Some(index) = step_index(step) else {
                    bail!(
                        INVALID_TEXT_REPRESENTATION,
                        "path element at position {position} is not an integer: \"{step}\""
                    );
                };
                let mut elements: Vec<_> = elements.collect();
                let range = match place(index, elements.len()) {
                    Some(place) => place..place + 1,
                    None if index < 0 => 0..0,
                    None => elements.len()..elements.len(),
                };
                let new = changed(elements[range.clone()].first().copied())?;
                elements.splice(range, new);
                Ok(Packed::array(arena, elements))
            }
            _ => Ok(document),
        }
    }
}

fn edit<'a>(
    call: &Call<'a, '_>,
    document: Packed<'a>,
    path: Array<'a>,
    edit: Edit<'a>,
) -> Result<Packed<'a>> {
    let path = texts(path)?;
    let is_empty = match document.value() {
        Value::Array(mut elements) => elements.next().is_none(),
        Value::Object(mut members) => members.next().is_none(),
        _ if matches!(edit, Edit::Delete) => {
            bail!(INVALID_PARAMETER_VALUE, "cannot delete path in scalar")
        }
        _ => bail!(INVALID_PARAMETER_VALUE, "cannot set path in scalar"),
    };
    if path.is_empty() || (is_empty && edit.created().is_none()) {
        return Ok(document);
    }
    let edited = edit.apply(call.arena, document, &path, 0)?;
    check_size(edited.size())?;
    check_depth(edited.depth()).map(|()| edited)
}

fn set_lax<'a>(
    call: &Call<'a, '_>,
    document: Packed<'a>,
    path: Array<'a>,
    value: Option<Packed<'a>>,
    create: bool,
    treatment: Option<&str>,
) -> Result<Packed<'a>> {
    let change = match (value, treatment) {
        (Some(value), Some(_)) => Edit::Set { value, create },
        (_, Some("use_json_null")) => Edit::Set { value: Packed::null(call.arena), create },
        (_, Some("delete_key")) => Edit::Delete,
        (_, Some("return_target")) => return Ok(document),
        (_, Some("raise_exception")) => {
            bail!(NULL_VALUE_NOT_ALLOWED, "JSON value must not be null")
        }
        _ => bail!(
            INVALID_PARAMETER_VALUE,
            "null_value_treatment must be \"delete_key\", \"return_target\", \"use_json_null\", or \"raise_exception\""
        ),
    };
    edit(call, document, path, change)
}
