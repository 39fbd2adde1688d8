//! `CREATE MUTUALLY RECURSIVE MATERIALIZED VIEWS`.

use freshet_repr::Result;

use super::Reader;
use crate::tree::RecursiveViews;

impl Reader {
    pub(super) fn recursive_views(&mut self) -> Result<RecursiveViews> {
        let (if_not_exists, cluster) = (self.eat("if not exists"), self.in_cluster()?);
        let start = self.span();
        self.recursion_limit()?;
        let names = self.list(|reader| {
            let name = reader.name()?;
            reader.optional_list(Self::maybe_typed)?;
            reader.expect("as")?;
            reader.subquery().map(|_| name)
        })?;
        Ok(RecursiveViews { if_not_exists, cluster, names, block: self.span_since(start) })
    }
}
