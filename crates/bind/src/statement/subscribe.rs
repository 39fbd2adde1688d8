//! `SUBSCRIBE`.

use freshet_repr::{Column, ObjectId, Result, Type};
use freshet_syntax::tree::{self, Ident};

use super::{Described, StatementBinder, computed, plain_columns};
use crate::expression::column::ambiguous_column;
use crate::object::{column_numbers, repeated_column, unknown_column};
use crate::routine::inline::Inlining;
use crate::{Command, Subscribe, SubscribeSource};

impl StatementBinder<'_> {
    pub(super) fn subscribe(&mut self, subscribe: &tree::Subscribe) -> Result<Described> {
        let tree::Subscribe { source, upsert_key, snapshot, progress, as_of, up_to } = subscribe;
        self.binder.names.inlining = Inlining::Maintained;
        let (query, durable) = match source {
            tree::SubscribeSource::Query(query) => (self.binder.query(query)?, None),
            tree::SubscribeSource::Relation(name) => {
                let object = self.binder.names.relation(name)?;
                self.binder.names.dependencies.insert(object.id);
                let is_whole = !self.authority.is_restricted(&object);
                let durable =
                    object.item.durable().and(object.item.relation()).filter(|_| is_whole);
                (self.binder.scan(&object)?, durable.map(|(collection, _)| collection))
            }
        };
        self.binder.names.check_maintainable()?;
        let source = match durable {
            Some(collection) => SubscribeSource::Durable(collection),
            None => {
                let cluster = ObjectId(self.context.session_cluster()?.0);
                self.binder.names.needs.add(freshet_catalog::Privileges::USAGE, cluster, []);
                SubscribeSource::Query(query.relation)
            }
        };
        let columns = plain_columns(query.columns);
        let upsert_key = upsert_key.as_ref().map(|key| key_columns(&columns, key)).transpose()?;

        let mut output = vec![Column::new("_time", Type::Int8)];
        output.extend(progress.then(|| Column::new("_progressed", Type::Bool)));
        output.push(match upsert_key {
            Some(_) => Column::new("_state", Type::Text),
            None => Column::new("_diff", Type::Int8),
        });
        // Progress rows and deleted keys leave data columns NULL.
        output.extend(columns.iter().map(|column| Column { nullable: true, ..column.clone() }));
        let mut needs = self.binder.names.needs.clone();
        needs.append(self.binder.names.inlined_needs.clone());
        let subscribe = Subscribe {
            source,
            needs,
            provenance: self.binder.names.provenance.clone(),
            columns,
            upsert_key,
            snapshot: *snapshot,
            progress: *progress,
            as_of: self.time(as_of.as_ref())?,
            up_to: self.time(up_to.as_ref())?,
        };
        Ok((Command::Subscribe(subscribe), Some(output.into_iter().map(computed).collect())))
    }
}

fn key_columns(columns: &[Column], key: &[Ident]) -> Result<Vec<usize>> {
    let numbers = column_numbers(columns, key, unknown_column, repeated_column)?;
    for Column { name, .. } in numbers.iter().map(|number| &columns[*number]) {
        if columns.iter().filter(|other| other.name == *name).count() > 1 {
            return Err(ambiguous_column(name));
        }
    }
    Ok(numbers)
}
