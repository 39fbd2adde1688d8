//! The events of a request, gathered into one JSON object.

use freshet_repr::SqlState;

use super::event::{Event, Kind};

/// Each part is JSON already, and lists lack their brackets.
#[derive(Default)]
pub struct Document {
    results: String,
    /// Of the statement that has not ended yet. They are dropped if it fails.
    columns: Option<String>,
    rows: String,
    notices: String,
    error: Option<(SqlState, String)>,
}

fn push_element(list: &mut String, parts: &[&str]) {
    list.extend((!list.is_empty()).then_some(','));
    list.extend(parts.iter().copied());
}

impl Document {
    pub fn add(&mut self, Event { kind, json }: Event) {
        match kind {
            Kind::Columns => self.columns = Some(json),
            Kind::Row => push_element(&mut self.rows, &[&json]),
            Kind::Tag => {
                push_element(&mut self.results, &["{\"tag\":", &json]);
                if let Some(columns) = self.columns.take() {
                    let rows = std::mem::take(&mut self.rows);
                    self.results.extend([",\"columns\":", &columns, ",\"rows\":[", &rows, "]"]);
                }
                self.results.push('}');
            }
            Kind::Notice => push_element(&mut self.notices, &[&json]),
            Kind::Error(state) => _ = self.error.get_or_insert((state, json)),
            Kind::Pid | Kind::Done => {}
        }
    }

    pub fn size(&self) -> usize {
        self.results.len() + self.rows.len() + self.notices.len()
    }

    pub fn failure(&self) -> Option<SqlState> {
        self.error.as_ref().map(|(state, _)| *state)
    }

    pub fn into_json(self) -> String {
        let Document { results, notices, error, .. } = self;
        let error = error.map_or_else(String::new, |(_, json)| format!(",\"error\":{json}"));
        format!("{{\"results\":[{results}],\"notices\":[{notices}]{error}}}\n")
    }
}
