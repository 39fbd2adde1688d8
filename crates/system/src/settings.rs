//! The session's own settings, prepared statements and cursors.

use freshet_catalog::builtin::PG_CATALOG;

use super::declaration::{Declaration, NULL, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, subject, object;
        view 12104 pg_settings of Server for it in (subject.settings.listing(&subject.settings_on_reset)) {
            name: text = it.name,
            setting: text = it.value,
            unit: text = it.unit,
            category: text = "Client Connection Defaults",
            short_desc: text = it.description,
            extra_desc: text = NULL,
            context: text = if it.is_constant { "internal" } else { "user" },
            vartype: text = it.kind,
            source: text = match () {
                () if it.value != it.on_reset => "session",
                () if it.value != it.default => "client",
                () => "default",
            },
            min_val: text = it.range.map(|(least, _)| least.to_string()),
            max_val: text = it.range.map(|(_, greatest)| greatest.to_string()),
            enumvals: _text = it.choices,
            boot_val: text = it.default,
            reset_val: text = it.on_reset,
            sourcefile: text = NULL,
            sourceline: int4 = NULL,
            pending_restart: bool = false,
        }
    }
}
