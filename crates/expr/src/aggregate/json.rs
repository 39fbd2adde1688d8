//! Aggregates that build JSON.

use freshet_repr::{Datum, Jsonb, Result, Type, bail, json};

use super::collect::pairs;
use super::{Collect, Group, Method, aggregate};
use crate::declaration::{Declaration, Pattern};
use crate::function::Call;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    let declare = |name, parameters: &[_], returns, body: Collect| {
        let method = Method::Collect(body);
        aggregate(name, parameters, Pattern::Exact(returns), method).writes_text()
    };
    let element = [("value", Pattern::AnyElement)];
    let member = [("key", Pattern::Any), ("value", Pattern::Any)];
    list.extend([
        declare("json_agg", &element, Type::Json, json_array),
        declare("jsonb_agg", &element, Type::Jsonb, jsonb_array),
        declare("json_object_agg", &member, Type::Json, json_object),
        declare("jsonb_object_agg", &member, Type::Jsonb, jsonb_object).marked_immutable(),
    ]);
}

fn json_array<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    let mut out = String::from("[");
    for (index, (value, _)) in pairs(group)?.enumerate() {
        out += match value {
            _ if index == 0 => "",
            Datum::Array(_) | Datum::Record(_) => ", \n ",
            _ => ", ",
        };
        json::write(value, &call.argument_types()[0], &call.context, &mut out);
    }
    Ok(Datum::Text(call.text(out + "]")))
}

fn jsonb_array<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    let ty = &call.argument_types()[0];
    let elements =
        pairs(group)?.map(|(value, _)| Jsonb::from_datum(value, ty, &call.context, call.arena));
    Ok(Datum::Jsonb(Jsonb::array(call.arena, elements.collect::<Result<Vec<_>>>()?)))
}

fn key(call: &Call, key: Datum<'_>) -> Result<String> {
    if key.is_null() {
        bail!(INVALID_PARAMETER_VALUE, "field name must not be null");
    }
    json::key(key, &call.argument_types()[0], &call.context)
}

fn json_object<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    let mut out = String::new();
    for (name, value) in pairs(group)? {
        out += if out.is_empty() { "{ " } else { ", " };
        json::write_string(&key(call, name)?, &mut out);
        out += " : ";
        json::write(value, &call.argument_types()[1], &call.context, &mut out);
    }
    Ok(Datum::Text(call.text(out + " }")))
}

fn jsonb_object<'a>(call: &Call<'a, '_>, group: &Group<'a>) -> Result<Datum<'a>> {
    let ty = &call.argument_types()[1];
    let members = pairs(group)?.map(|(name, value)| {
        Ok((call.text(key(call, name)?), Jsonb::from_datum(value, ty, &call.context, call.arena)?))
    });
    Ok(Datum::Jsonb(Jsonb::object(call.arena, members.collect::<Result<Vec<_>>>()?)))
}
