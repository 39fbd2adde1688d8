//! The query string of `/v1/shape`.

use freshet_shapes::SubsetText;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

use freshet_repr::{Error, Result, bail, error};
use freshet_shapes::{ShapeRequest, ShapeText, Start};

/// Names that it does not know are left alone: clients add their own for proxies and caches.
pub struct ShapeQuery(BTreeMap<String, Vec<String>>);

impl ShapeQuery {
    pub fn parse(query: &str) -> ShapeQuery {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
            values.entry(name).or_default().push(value);
        }
        ShapeQuery(values)
    }

    /// A repeated name is refused, since a proxy may have checked the other value.
    pub fn get(&self, name: &str) -> Result<Option<&str>> {
        match self.0.get(name).map(Vec::as_slice) {
            None => Ok(None),
            Some([value]) => Ok(Some(value)),
            Some(_) => bail!(INVALID_PARAMETER_VALUE, "{name} is given more than once"),
        }
    }

    /// Whether it has the second of two values. The first is the default.
    fn choice(&self, name: &str, [usual, other]: [&str; 2]) -> Result<bool> {
        match self.get(name)?.unwrap_or(usual) {
            value if value == usual || value == other => Ok(value == other),
            _ => bail!(INVALID_PARAMETER_VALUE, "{name} must be {usual} or {other}"),
        }
    }

    fn required(&self, name: &str) -> Result<&str> {
        self.get(name)?.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "{name} is missing"))
    }

    fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.get(name)?.map(str::to_owned))
    }

    pub fn wants_events(&self) -> Result<bool> {
        let wants = |name| self.choice(name, ["false", "true"]);
        Ok(wants("live_sse")? || wants("experimental_live_sse")?)
    }

    pub fn request(&self) -> Result<ShapeRequest> {
        if self.0.contains_key("queryable_columns") {
            return Err(Error::unsupported("the parameter queryable_columns"));
        }
        let subset = self.subset()?;
        let is_live = self.choice("live", ["false", "true"])?;
        let has_snapshot = !self.choice("log", ["full", "changes_only"])? && subset.is_none();
        if is_live && subset.is_some() {
            bail!(INVALID_PARAMETER_VALUE, "a subset cannot be live");
        }
        let start = match self.required("offset")? {
            "-1" if has_snapshot => Start::Snapshot,
            "-1" | "now" => Start::Now,
            text => Start::After {
                offset: (text.parse()).map_err(|()| {
                    error!(INVALID_PARAMETER_VALUE, "offset \"{text}\" is invalid")
                })?,
                handle: self.required("handle")?.to_owned(),
            },
        };
        if is_live && !matches!(start, Start::After { .. }) {
            bail!(
                INVALID_PARAMETER_VALUE,
                "a live request needs the offset of an earlier response"
            );
        }
        if self.wants_events()? && !is_live {
            bail!(INVALID_PARAMETER_VALUE, "live_sse needs live=true");
        }
        let count = self.0.keys().filter(|name| *name == "params" || name.starts_with("params["));
        let parameter = |number| self.required(&format!("params[{number}]")).map(str::to_owned);
        let text = ShapeText {
            table: self.required("table")?.to_owned(),
            filter: self.text("where")?,
            parameters: (1..=count.count()).map(parameter).collect::<Result<_>>()?,
            columns: self.text("columns")?,
        };
        let is_full = self.choice("replica", ["default", "full"])?;
        let expired_handle = self.text("expired_handle")?;
        Ok(ShapeRequest { text, is_full, start, is_live, subset, expired_handle })
    }

    /// Takes the subset that the body of a `POST` describes.
    pub fn add_body(&mut self, body: &[u8]) -> Result<()> {
        let members: Map<String, Value> = serde_json::from_slice(body).map_err(|error| {
            error!(INVALID_PARAMETER_VALUE, "the body is no JSON object: {error}")
        })?;
        self.0.entry("subset__".to_owned()).or_default();
        for (name, value) in members {
            self.0.entry(format!("subset__{name}")).or_default().push(text_of(&value));
        }
        Ok(())
    }

    /// The client sends its expressions as trees too, which only repeat their SQL.
    fn subset(&self) -> Result<Option<SubsetText>> {
        const PARTS: [&str; 8] =
            ["", "where", "params", "order_by", "limit", "offset", "where_expr", "order_by_expr"];
        let given = Vec::from_iter(self.0.keys().filter_map(|name| name.strip_prefix("subset__")));
        if let Some(name) = given.iter().find(|name| !PARTS.contains(name)) {
            return Err(Error::unsupported(format_args!("the parameter subset__{name}")));
        } else if given.is_empty() {
            return Ok(None);
        }
        let count = |name| {
            let number = |text: &str| {
                text.parse().ok().filter(|it| *it >= 0).ok_or_else(|| {
                    error!(INVALID_PARAMETER_VALUE, "{name} must be a number of rows")
                })
            };
            self.get(name)?.map(number).transpose()
        };
        let invalid = || {
            error!(
                INVALID_PARAMETER_VALUE,
                "subset__params must be a JSON object with the members 1, 2 and so on"
            )
        };
        let values: Map<String, Value> =
            serde_json::from_str(self.get("subset__params")?.unwrap_or("{}"))
                .map_err(|_| invalid())?;
        let value =
            |number: usize| values.get(&number.to_string()).map(text_of).ok_or_else(invalid);
        Ok(Some(SubsetText {
            filter: self.text("subset__where")?,
            parameters: (1..=values.len()).map(value).collect::<Result<_>>()?,
            order: self.text("subset__order_by")?,
            limit: count("subset__limit")?,
            offset: count("subset__offset")?,
        }))
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
