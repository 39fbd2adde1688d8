//! The query string of `/v1/shape`.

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
        let is_lacking =
            |name: &&String| name.starts_with("subset__") || *name == "queryable_columns";
        if let Some(name) = self.0.keys().find(is_lacking) {
            return Err(Error::unsupported(format_args!("the parameter {name}")));
        }
        let is_live = self.choice("live", ["false", "true"])?;
        let has_snapshot = !self.choice("log", ["full", "changes_only"])?;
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
        Ok(ShapeRequest { text, is_full, start, is_live, expired_handle })
    }
}
