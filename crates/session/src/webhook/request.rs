//! From a request to its rows: the check, the events in its body, and their keys.

use freshet_catalog::{BodyFormat, Catalog, Webhook};
use freshet_expr::{Context, Literal, Scalar};
use freshet_repr::jsonb::{Jsonb, Value};
use freshet_repr::{Arena, Datum, Error, Result, Row, TimeZone, Type, codec, error};

use super::{Delivery, Refusal};

/// Of one request. Each of its rows repeats the headers.
const MAX_ROW_BYTES: usize = 128 << 20;

/// What an event gives its row: the body, the stored headers and the key.
pub type Event = Row;

/// A webhook with the values of its secrets.
pub struct Inspector {
    webhook: Webhook,
}

impl Inspector {
    pub fn new(webhook: &Webhook, catalog: &Catalog) -> Result<Inspector> {
        let (mut webhook, mut secrets) = (webhook.clone(), Vec::new());
        for it in &webhook.secrets {
            let secret = catalog.secret(it.secret)?;
            secrets.push(match it.is_bytes {
                true => Literal::new(Datum::Bytes(secret.reveal().as_bytes()), Type::Bytea),
                false => Literal::new(Datum::Text(secret.reveal()), Type::Text),
            });
        }
        webhook.check.visit_mut(&mut |node| {
            if let Scalar::Parameter(number) = node {
                *node = Scalar::Literal(secrets[*number].clone());
            }
        });
        webhook.check.hide_timing();
        Ok(Inspector { webhook })
    }

    pub fn events(
        &self,
        Delivery { body, headers, .. }: &Delivery,
        context: &dyn Context,
    ) -> Result<Vec<Event>, Refusal> {
        let (Webhook { check, key, format, .. }, arena) = (&self.webhook, &Arena::new());
        let object = |is_wanted: &dyn Fn(&String) -> bool| {
            let members = headers.iter().filter(|it| is_wanted(&it.0));
            Datum::Jsonb(Jsonb::object(
                arena,
                members.map(|(name, value)| (&**name, Jsonb::string(arena, value))),
            ))
        };
        let mut scope = [Datum::Null, Datum::Bytes(body), object(&|_| true)];
        // The error of a check could quote a secret, and a stranger's garbage is no news.
        let verify = |scope: &[Datum<'_>]| match check.eval(scope, arena, context) {
            Ok(Datum::Bool(true)) => Ok(()),
            _ => Err(Refusal::Forbidden),
        };
        let reads_body = |scalar: &Scalar| scalar.support().contains(&0);
        if !reads_body(check) {
            verify(&scope)?;
        }
        let (whole, bodies) = split(*format, body, arena).map_err(Refusal::Invalid)?;
        scope[0] = whole;
        if reads_body(check) {
            verify(&scope)?;
        }
        let stored = object(&|name| self.webhook.headers.contains(name));
        let event = |(number, body): (usize, Datum<'_>)| {
            let Some(key) = key else { return Ok(Row::pack([body, stored, Datum::Null])) };
            let own = Arena::new();
            Ok(
                match key
                    .eval(&[body, scope[1], scope[2]], &own, context)
                    .map_err(Refusal::Invalid)?
                {
                    // It is the request's key, which its events must not share.
                    Datum::Text(text) if number > 0 && !reads_body(key) => {
                        Row::pack([body, stored, Datum::Text(&format!("{text}#{number}"))])
                    }
                    key => Row::pack([body, stored, key]),
                },
            )
        };
        let (mut events, mut bytes) = (Vec::new(), 0);
        for made in bodies.into_iter().enumerate().map(event) {
            bytes += size_of::<Event>() + events.push_mut(made?).bytes().len();
            if bytes > MAX_ROW_BYTES {
                return Err(Refusal::Invalid(error!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "the rows of a request may have {} MB at most",
                    MAX_ROW_BYTES >> 20
                )));
            }
        }
        Ok(events)
    }
}

/// The body as one value, and its events.
fn split<'a>(
    format: BodyFormat,
    body: &'a [u8],
    arena: &'a Arena,
) -> Result<(Datum<'a>, Vec<Datum<'a>>)> {
    let single = |value| Ok((value, vec![value]));
    let text = match format {
        BodyFormat::Bytes => return single(Datum::Bytes(body)),
        BodyFormat::Text => return single(Datum::Text(codec::utf8(body)?)),
        BodyFormat::Json | BodyFormat::JsonArray => {
            codec::utf8(body)?.trim_start_matches('\u{feff}')
        }
    };
    let (mut stream, mut values) =
        (serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>(), Vec::new());
    while let (start, Some(next)) = (stream.byte_offset(), stream.next()) {
        next.map_err(|cause| error!(INVALID_TEXT_REPRESENTATION, "the body is not JSON: {cause}"))?;
        match codec::parse_text(
            &text[start..stream.byte_offset()],
            &Type::Jsonb,
            &TimeZone::UTC,
            arena,
        )? {
            Datum::Jsonb(value) => values.push(value),
            _ => return Err(Error::internal("jsonb is no jsonb")),
        }
        freshet_repr::memory::check()?;
    }
    let whole = match values[..] {
        [] => return Err(error!(INVALID_TEXT_REPRESENTATION, "the body is not JSON: it is empty")),
        [only] => only,
        _ => Jsonb::array(arena, values.iter().copied()),
    };
    let mut events = Vec::new();
    for value in values {
        match value.value() {
            Value::Array(elements) if format == BodyFormat::JsonArray => {
                events.extend(elements.map(Datum::Jsonb))
            }
            _ => events.push(Datum::Jsonb(value)),
        }
    }
    Ok((Datum::Jsonb(whole), events))
}
