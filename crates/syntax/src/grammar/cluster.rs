//! Clusters, and copies of what runs on them.

use freshet_repr::{Result, error};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{ClusterOptions, CopyCluster, Ddl, Ident, ObjectName, duration, locate};

impl Reader {
    pub(super) fn create_cluster(&mut self) -> Result<Ddl> {
        let (if_not_exists, name) = (self.eat("if not exists"), self.label()?);
        let options = self.cluster_options_if_any()?.unwrap_or_default();
        Ok(Ddl::CreateCluster { name, if_not_exists, options })
    }

    pub(super) fn copy_cluster(&mut self) -> Result<Ddl> {
        self.expect("copy cluster")?;
        let old = self.label()?;
        self.expect("to")?;
        let (new, options) = (self.label()?, self.cluster_options_if_any()?);
        self.expect("into schema")?;
        Ok(Ddl::CopyCluster(CopyCluster { old, new, options, schema: self.identifier()? }))
    }

    fn cluster_options_if_any(&mut self) -> Result<Option<ClusterOptions>> {
        (*self.peek() == Token::LParen).then(|| self.cluster_options()).transpose()
    }

    pub(super) fn cluster_options(&mut self) -> Result<ClusterOptions> {
        let mut options = ClusterOptions::default();
        self.parenthesized_list(|reader| {
            let Ident { value: name, span, .. } = reader.label()?;
            reader.eat_token(&Token::Eq);
            let is_repeated = match &*name {
                "workers" => options.workers.replace(reader.integer()?).is_some(),
                "addresses" => {
                    options.addresses.replace(reader.parenthesized_list(Self::string)?).is_some()
                }
                "secret" => options.secret.replace(reader.name()?).is_some(),
                "timeout" => options.timeout.replace(duration(&reader.string()?)?).is_some(),
                _ => {
                    return Err(locate(
                        error!(SYNTAX_ERROR, "option \"{name}\" not recognized"),
                        span,
                    ));
                }
            };
            match is_repeated {
                true => Err(locate(error!(SYNTAX_ERROR, "conflicting or redundant options"), span)),
                false => Ok(()),
            }
        })?;
        Ok(options)
    }

    /// `REPLACE (a WITH b, ...)`, if it is next.
    pub(super) fn stand_ins(&mut self) -> Result<Vec<(ObjectName, ObjectName)>> {
        let pair = |reader: &mut Self| {
            let input = reader.name()?;
            reader.expect("with")?;
            Ok((input, reader.name()?))
        };
        Ok(self.after("replace", |reader| reader.parenthesized_list(pair))?.unwrap_or_default())
    }
}
