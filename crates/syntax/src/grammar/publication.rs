//! `CREATE PUBLICATION` and `ALTER PUBLICATION`.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{Ddl, PublicationChange, PublishedObjects, PublishedTable};

impl Reader {
    pub(super) fn create_publication(&mut self) -> Result<Ddl> {
        let name = self.new_bare_name(Self::identifier)?;
        let objects = match self.eat("for all tables") {
            true => None,
            false => Some(self.after("for", Self::published_objects)?.unwrap_or_default()),
        };
        Ok(Ddl::CreatePublication {
            name,
            objects,
            options: self.after("with", Self::options)?.unwrap_or_default(),
        })
    }

    pub(super) fn publication_change(&mut self) -> Result<PublicationChange> {
        match self.eat_any(&["add", "set", "drop"]) {
            Some("set") if *self.peek() == Token::LParen => {
                self.options().map(PublicationChange::Options)
            }
            Some("set") => self.published_objects().map(PublicationChange::Set),
            Some("add") => self.published_objects().map(PublicationChange::Add),
            Some(_) => self.published_objects().map(PublicationChange::Drop),
            None => Err(self.unexpected()),
        }
    }

    /// A bare name is of the same kind as the one before it.
    fn published_objects(&mut self) -> Result<PublishedObjects> {
        let (mut objects, mut kind) = (PublishedObjects::default(), None);
        self.list(|reader| {
            kind = reader.eat_any(&["tables in schema", "table"]).or(kind);
            match kind {
                Some("table") => objects.tables.push(PublishedTable {
                    name: reader.table_name()?,
                    columns: reader.optional_list(Self::identifier)?,
                    filter: reader.after("where", Self::condition_text)?,
                }),
                Some(_) => objects.schemas.push(
                    (!reader.eat("current_schema")).then(|| reader.identifier()).transpose()?,
                ),
                None => return Err(reader.unexpected()),
            }
            Ok(())
        })?;
        Ok(objects)
    }
}
