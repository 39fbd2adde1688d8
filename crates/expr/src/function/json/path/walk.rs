//! The items that a part of a path gives.

use std::cell::Cell;

use freshet_repr::jsonb::Value;
use freshet_repr::jsonpath::{Node, Step};
use freshet_repr::stack::descend;
use freshet_repr::{Error, Jsonb, Numeric, Result, bail, codec, error};

use super::moment::Moment;
use crate::function::Call;

const STEPS_PER_POLL: u32 = 1 << 12;

#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Json(Jsonb<'a>),
    Moment(Moment),
}

impl<'a> Item<'a> {
    pub fn value(self) -> Option<Value<'a>> {
        if let Item::Json(json) = self { Some(json.value()) } else { None }
    }

    fn number(self) -> Option<Numeric> {
        if let Value::Number(number) = self.value()? { Some(number.unpack()) } else { None }
    }

    pub fn into_json(self, call: &Call<'a, '_>) -> Jsonb<'a> {
        match self {
            Item::Json(json) => json,
            Item::Moment(moment) => moment.into_json(call),
        }
    }
}

/// What a part of a path knows of the parts around it.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub current: Item<'a>,
    pub last: i64,
    /// Whether a missing key or element is no error.
    pub is_lenient: bool,
}

/// It takes an item, and says whether it has had enough. So does all that calls one.
pub(super) type Sink<'s, 'a> = &'s mut dyn FnMut(Item<'a>) -> Result<bool>;

pub(super) struct Walk<'w, 'a, 'c> {
    pub call: &'w Call<'a, 'c>,
    pub whole: &'w Node,
    pub root: Jsonb<'a>,
    pub variables: Option<Jsonb<'a>>,
    pub is_strict: bool,
    /// Whether it is only asked if there is an item.
    pub wants_one: bool,
    /// How many `keyvalue()` has numbered.
    pub objects: Cell<i64>,
    pub steps: Cell<u32>,
}

fn feed<'a>(items: impl IntoIterator<Item = Jsonb<'a>>, sink: Sink<'_, 'a>) -> Result<bool> {
    items
        .into_iter()
        .map(|it| sink(Item::Json(it)))
        .find(|it| !matches!(it, Ok(false)))
        .unwrap_or(Ok(false))
}

fn children(json: Jsonb<'_>) -> Option<Vec<Jsonb<'_>>> {
    match json.value() {
        Value::Array(elements) => Some(elements.collect()),
        Value::Object(members) => Some(members.map(|it| it.1).collect()),
        _ => None,
    }
}

impl<'a> Walk<'_, 'a, '_> {
    pub fn poll(&self) -> Result<()> {
        let is_due = self.steps.replace(self.steps.get().wrapping_add(1)) % STEPS_PER_POLL
            == STEPS_PER_POLL - 1;
        if is_due {
            self.call.context.check_interrupt().and_then(|()| freshet_repr::memory::check())
        } else {
            Ok(())
        }
    }

    fn of_number(&self, number: &Numeric) -> Item<'a> {
        Item::Json(Jsonb::number(self.call.arena, number.pack(self.call.arena)))
    }

    /// In lax mode an array stands for its elements.
    fn unwrapped(&self, item: Item<'a>, sink: Sink<'_, 'a>) -> Result<bool> {
        match item.value() {
            Some(Value::Array(elements)) if !self.is_strict => feed(elements, sink),
            _ => sink(item),
        }
    }

    pub fn all(&self, node: &Node, place: Place<'a>, unwraps: bool) -> Result<Vec<Item<'a>>> {
        let mut items = Vec::new();
        let mut keep = |item| {
            items.push(item);
            self.poll().map(|()| false)
        };
        self.each(node, place, &mut |item| {
            if unwraps { self.unwrapped(item, &mut keep) } else { keep(item) }
        })?;
        Ok(items)
    }

    pub fn each(&self, node: &Node, place: Place<'a>, sink: Sink<'_, 'a>) -> Result<bool> {
        let arena = self.call.arena;
        descend(|| match node {
            Node::Root => sink(Item::Json(self.root)),
            Node::Current => sink(place.current),
            Node::Last => sink(self.of_number(&place.last.into())),
            Node::Variable(name) => {
                let value = self.variables.map_or(Some(Jsonb::null(arena)), |it| it.get(name));
                sink(Item::Json(value.ok_or_else(|| {
                    error!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\"")
                })?))
            }
            Node::Null => sink(Item::Json(Jsonb::null(arena))),
            Node::Bool(truth) => sink(Item::Json(Jsonb::bool(arena, *truth))),
            Node::Number(number) => sink(self.of_number(number)),
            Node::String(text) => sink(Item::Json(Jsonb::string(arena, text))),
            Node::Chain(head, steps) => {
                self.each(head, place, &mut |item| self.follow(item, steps, place, sink))
            }
            Node::Signed(sign, operand) => {
                for item in self.all(operand, place, true)? {
                    let Some(number) = item.number() else {
                        if self.wants_one && !self.is_strict && std::ptr::eq(node, self.whole) {
                            continue;
                        }
                        bail!(
                            SQL_JSON_NUMBER_NOT_FOUND,
                            "operand of unary jsonpath operator {sign} is not a numeric value"
                        )
                    };
                    if sink(self.of_number(&if *sign == "-" { number.neg() } else { number }))? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Node::Binary(symbol, operands) if !node.is_predicate() => {
                sink(self.of_number(&self.compute(symbol, operands, place)?))
            }
            _ => sink(Item::Json(
                self.holds(node, place)?
                    .map_or_else(|| Jsonb::null(arena), |it| Jsonb::bool(arena, it)),
            )),
        })
    }

    fn compute(
        &self,
        symbol: &str,
        [left, right]: &[Node; 2],
        place: Place<'a>,
    ) -> Result<Numeric> {
        let single = |items: Vec<Item<'a>>, side| match items[..] {
            [only] if let Some(number) = only.number() => Ok(number),
            _ => bail!(
                SINGLETON_SQL_JSON_ITEM_REQUIRED,
                "{side} operand of jsonpath operator {symbol} is not a single numeric value"
            ),
        };
        let (left, right) = (self.all(left, place, true)?, self.all(right, place, true)?);
        let (left, right) = (single(left, "left")?, single(right, "right")?);
        match symbol {
            "+" => left.add(&right),
            "-" => left.sub(&right),
            "*" => left.mul(&right),
            "/" => left.div(&right),
            _ => left.rem(&right),
        }
    }

    fn follow(
        &self,
        item: Item<'a>,
        steps: &[Step],
        place: Place<'a>,
        sink: Sink<'_, 'a>,
    ) -> Result<bool> {
        let Some((step, rest)) = steps.split_first() else { return sink(item) };
        self.poll()?;
        let after = Place {
            is_lenient: place.is_lenient || matches!(step, Step::Descendants(..)),
            ..place
        };
        let mut next = |item| descend(|| self.follow(item, rest, after, sink));
        match step {
            Step::Key(_) | Step::AnyKey | Step::Filter(_) => {
                self.unwrapped(item, &mut |it| self.take(it, step, place, &mut next))
            }
            Step::Method(name, _) if !matches!(*name, "type" | "size") => {
                self.unwrapped(item, &mut |it| self.take(it, step, place, &mut next))
            }
            _ => self.take(item, step, place, &mut next),
        }
    }

    fn take(
        &self,
        item: Item<'a>,
        step: &Step,
        place: Place<'a>,
        sink: Sink<'_, 'a>,
    ) -> Result<bool> {
        let absent =
            |error: &dyn Fn() -> Error| if place.is_lenient { Ok(false) } else { Err(error()) };
        match (step, item.value()) {
            (Step::Key(key), Some(Value::Object(mut members))) => match members
                .find(|it| it.0 == key)
            {
                Some((_, value)) => sink(Item::Json(value)),
                None => absent(&|| {
                    error!(SQL_JSON_MEMBER_NOT_FOUND, "JSON object does not contain key \"{key}\"")
                }),
            },
            (Step::Key(_), _) => absent(&|| {
                error!(
                    SQL_JSON_MEMBER_NOT_FOUND,
                    "jsonpath member accessor can only be applied to an object"
                )
            }),
            (Step::AnyKey, Some(Value::Object(members))) => feed(members.map(|it| it.1), sink),
            (Step::AnyKey, _) => absent(&|| {
                error!(
                    SQL_JSON_OBJECT_NOT_FOUND,
                    "jsonpath wildcard member accessor can only be applied to an object"
                )
            }),
            (Step::AnyElement, Some(Value::Array(elements))) => feed(elements, sink),
            (Step::Elements(wanted), Some(Value::Array(elements))) => {
                self.subscript(&Vec::from_iter(elements.map(Item::Json)), wanted, place, sink)
            }
            (Step::AnyElement, _) if !self.is_strict => sink(item),
            (Step::Elements(wanted), _) if !self.is_strict => {
                self.subscript(&[item], wanted, place, sink)
            }
            (Step::AnyElement | Step::Elements(_), _) => absent(&|| {
                error!(
                    SQL_JSON_ARRAY_NOT_FOUND,
                    "jsonpath array accessor can only be applied to an array"
                )
            }),
            (Step::Descendants(least, most), _) => self.descendants(item, 0, (*least, *most), sink),
            (Step::Filter(condition), _) => {
                Ok(self.holds(condition, Place { current: item, ..place })? == Some(true)
                    && sink(item)?)
            }
            (Step::Method("size", _), Some(Value::Array(elements))) => {
                sink(self.of_number(&(elements.count() as i64).into()))
            }
            (Step::Method("size", _), _) if !self.is_strict => sink(self.of_number(&Numeric::ONE)),
            (Step::Method("size", _), _) => absent(&|| {
                error!(
                    SQL_JSON_ARRAY_NOT_FOUND,
                    "jsonpath item method .size() can only be applied to an array"
                )
            }),
            (Step::Method("keyvalue", _), Some(Value::Object(members))) => {
                let (arena, id) = (
                    self.call.arena,
                    self.of_number(&self.objects.replace(self.objects.get() + 1).into())
                        .into_json(self.call),
                );
                feed(
                    members.map(|(key, value)| {
                        Jsonb::object(
                            arena,
                            [("id", id), ("key", Jsonb::string(arena, key)), ("value", value)],
                        )
                    }),
                    sink,
                )
            }
            (Step::Method(name, template), _) => {
                sink(self.convert(item, name, template.as_deref())?)
            }
        }
    }

    fn subscript(
        &self,
        items: &[Item<'a>],
        wanted: &[(Node, Option<Node>)],
        place: Place<'a>,
        sink: Sink<'_, 'a>,
    ) -> Result<bool> {
        let last = items.len() as i64 - 1;
        let index = |node| match self.all(node, Place { last, ..place }, false)?[..] {
            [only] if let Some(number) = only.number() => {
                let whole = number.trunc(0)?.to_integer::<i32>("integer").map(i64::from);
                whole.map_err(|_| {
                    error!(
                        INVALID_SQL_JSON_SUBSCRIPT,
                        "jsonpath array subscript is out of integer range"
                    )
                })
            }
            _ => bail!(
                INVALID_SQL_JSON_SUBSCRIPT,
                "jsonpath array subscript is not a single numeric value"
            ),
        };
        for (from, to) in wanted {
            let from = index(from)?;
            let to = to.as_ref().map_or(Ok(from), index)?;
            if !place.is_lenient && (from < 0 || from > to || to > last) {
                bail!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is out of bounds");
            }
            for at in from.max(0)..=to.min(last) {
                if sink(items[at as usize])? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// A least depth of `last` asks for the leaves.
    fn descendants(
        &self,
        item: Item<'a>,
        depth: u32,
        (least, most): (u32, u32),
        sink: Sink<'_, 'a>,
    ) -> Result<bool> {
        let inner = if let Item::Json(json) = item { children(json) } else { None };
        let is_wanted =
            depth >= least || (least == u32::MAX && most == least && depth > 0 && inner.is_none());
        if is_wanted && sink(item)? {
            return Ok(true);
        }
        feed(inner.filter(|_| depth < most).unwrap_or_default(), &mut |it| {
            descend(|| self.descendants(it, depth + 1, (least, most), sink))
        })
    }

    fn convert(&self, item: Item<'a>, method: &str, template: Option<&str>) -> Result<Item<'a>> {
        let only = |kind| format!("jsonpath item method .{method}() can only be applied to {kind}");
        let finite = |value: Result<f64>| {
            let invalid = || {
                error!(
                    NON_NUMERIC_SQL_JSON_ITEM,
                    "argument of jsonpath item method .double() is not a valid double precision number"
                )
            };
            value.ok().filter(|it| it.is_finite()).ok_or_else(invalid)
        };
        Ok(match (method, item.value(), item.number()) {
            ("type", ..) => Item::Json(Jsonb::string(
                self.call.arena,
                match item {
                    Item::Json(json) => json.value().type_name(),
                    Item::Moment(moment) => moment.type_name(),
                },
            )),
            ("abs", _, Some(number)) => self.of_number(&number.abs()),
            ("floor", _, Some(number)) => self.of_number(&number.floor()?),
            ("ceiling", _, Some(number)) => self.of_number(&number.ceil()?),
            ("double", _, Some(number)) => {
                finite(codec::parse_float8(&number.to_string())).map(|_| item)?
            }
            ("double", Some(Value::String(text)), _) => {
                self.of_number(&Numeric::from_f64(finite(codec::parse_float8(text))?))
            }
            ("datetime", Some(Value::String(text)), _) => {
                Item::Moment(Moment::read(text, template)?)
            }
            ("datetime", ..) => {
                bail!(INVALID_ARGUMENT_FOR_SQL_JSON_DATETIME_FUNCTION, "{}", only("a string"))
            }
            ("keyvalue", ..) => bail!(SQL_JSON_OBJECT_NOT_FOUND, "{}", only("an object")),
            ("double", ..) => {
                bail!(NON_NUMERIC_SQL_JSON_ITEM, "{}", only("a string or numeric value"))
            }
            _ => bail!(NON_NUMERIC_SQL_JSON_ITEM, "{}", only("a numeric value")),
        })
    }
}
