//! Some rows of a shape, for a client that follows its changes without a snapshot.

use freshet_bind::{SubsetText, bind_subset};

use freshet_repr::{Error, Result, Time, bail};
use freshet_session::{SessionContext, Transaction};

use crate::Shapes;
use crate::definition::Definition;
use crate::message::Writer;

const MAX_SUBSET_BYTES: usize = 64 << 20;

impl Shapes {
    /// The rows as of the client's own `time`, so that its log applies to them exactly. If that history is
    /// gone they are today's, which the log's older changes lead to again.
    pub(crate) fn subset(
        &self,
        text: &SubsetText,
        definition: &Definition,
        time: Time,
        session_context: &SessionContext,
    ) -> Result<Vec<u8>> {
        let transaction = &Transaction::begin(&self.coordinator);
        let object = transaction.catalog().owner_of(definition.collection);
        let object = object.ok_or_else(|| Error::internal("a shape is of no relation"))?;
        let relation = self.binding(transaction, session_context, |context| {
            bind_subset(text, (object, &definition.selected), definition.rows(), context)
        })?;
        let rows = transaction.query(
            relation.clone(),
            Some(time.min(transaction.time())),
            session_context,
        );
        let mut writer = Writer::new(definition, &self.spool, None);
        for row in rows.or_else(|_| transaction.query(relation, None, session_context))? {
            session_context.interrupt.check()?;
            let (row, copies) = row?;
            writer.first(row.as_ref(), copies)?;
            if writer.size() > MAX_SUBSET_BYTES {
                bail!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "the subset has more than {} MB",
                    MAX_SUBSET_BYTES >> 20
                );
            }
        }
        writer.into_messages()
    }
}
