//! Clusters, and copies of what runs on them.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use super::options::set_once;
use crate::tree::{ClusterOptions, CopyCluster, Ddl, Ident, ObjectName, duration};

impl Reader {
    pub(super) fn create_cluster(&mut self) -> Result<Ddl> {
        let name = self.new_bare_name(Self::label)?;
        Ok(Ddl::CreateCluster(name, self.cluster_options_if_any()?.unwrap_or_default()))
    }

    pub(super) fn copy_cluster(&mut self) -> Result<Ddl> {
        let (old, new) =
            (self.behind("copy cluster", Self::label)?, self.behind("to", Self::label)?);
        let options = self.cluster_options_if_any()?;
        let schema = self.behind("into schema", Self::identifier)?;
        Ok(Ddl::CopyCluster(CopyCluster { old, new, options, schema }))
    }

    fn cluster_options_if_any(&mut self) -> Result<Option<ClusterOptions>> {
        (*self.peek() == Token::LParen).then(|| self.cluster_options()).transpose()
    }

    pub(super) fn cluster_options(&mut self) -> Result<ClusterOptions> {
        let mut options = ClusterOptions::default();
        self.parenthesized_list(|reader| {
            let Ident { value: name, span, .. } = reader.label()?;
            reader.eat_token(&Token::Eq);
            match &*name {
                "workers" => set_once(&mut options.workers, reader.integer()?, span),
                "addresses" => {
                    set_once(&mut options.addresses, reader.parenthesized_list(Self::string)?, span)
                }
                "secret" => set_once(&mut options.secret, reader.name()?, span),
                "timeout" => set_once(&mut options.timeout, duration(&reader.string()?)?, span),
                _ => fail!(span.position(), SYNTAX_ERROR, "option \"{name}\" not recognized"),
            }
        })?;
        Ok(options)
    }

    /// `REPLACE (a WITH b, ...)`, if it is next.
    pub(super) fn stand_ins(&mut self) -> Result<Vec<(ObjectName, ObjectName)>> {
        let pair = |reader: &mut Self| Ok((reader.name()?, reader.behind("with", Self::name)?));
        Ok(self.after("replace", |reader| reader.parenthesized_list(pair))?.unwrap_or_default())
    }
}
