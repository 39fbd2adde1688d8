//! The session's own settings.

use freshet_catalog::builtin::PG_CATALOG;
use freshet_repr::ObjectId;
use freshet_repr::codec::Styles;

use crate::declaration::{Declaration, NULL, relations};

pub trait SessionSettings {
    fn user(&self) -> ObjectId;

    /// With `$user` replaced.
    fn search_path(&self) -> &[String];

    fn styles(&self) -> Styles;

    /// Every setting, always in the same order.
    fn list(&self) -> Vec<SettingInfo>;
}

/// Numbers count `unit`.
pub struct SettingInfo {
    pub name: &'static str,
    pub description: &'static str,
    pub kind: &'static str,
    pub is_constant: bool,
    pub value: String,
    pub default: String,
    pub unit: Option<&'static str>,
    pub range: Option<(i64, i64)>,
    pub choices: Option<&'static [&'static str]>,
}

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        view 12104 pg_settings of Server for (it, on_reset) in (std::iter::zip(session.settings.list(), session.settings_on_reset.list())) {
            name: text = it.name,
            setting: text = it.value,
            unit: text = it.unit,
            category: text = "Client Connection Defaults",
            short_desc: text = it.description,
            extra_desc: text = NULL,
            context: text = if it.is_constant { "internal" } else { "user" },
            vartype: text = it.kind,
            source: text = match () {
                () if it.value != on_reset.value => "session",
                () if it.value != it.default => "client",
                () => "default",
            },
            min_val: text = it.range.map(|(least, _)| least.to_string()),
            max_val: text = it.range.map(|(_, greatest)| greatest.to_string()),
            enumvals: _text = it.choices,
            boot_val: text = it.default,
            reset_val: text = on_reset.value,
            sourcefile: text = NULL,
            sourceline: int4 = NULL,
            pending_restart: bool = false,
        }
    }
}
