//! `MERGE`.

use freshet_repr::{Result, bail};

use super::Reader;
use crate::tree::{Merge, MergeAction, MergeClause, Recursion, Syntax, Target, With};

impl Reader {
    pub(super) fn merge(&mut self, with: Option<With>) -> Result<Syntax> {
        if with.as_ref().is_some_and(|it| it.recursion != Recursion::None) {
            bail!(SYNTAX_ERROR, "WITH RECURSIVE is not supported for MERGE statement");
        }
        let table = self.behind("merge into", Self::target)?;
        let source = self.behind("using", Self::joins)?;
        let condition = self.behind("on", Self::expression)?;
        let mut clauses = Vec::<MergeClause>::new();
        while clauses.is_empty() || self.at("when") {
            let is_matched =
                self.behind("when", |reader| reader.either("matched", "not matched"))?;
            let condition = self.after("and", Self::expression)?;
            let action = self.behind("then", |reader| reader.merge_action(is_matched, &table))?;
            if clauses.iter().any(|it| it.is_matched == is_matched && it.condition.is_none()) {
                bail!(
                    SYNTAX_ERROR,
                    "unreachable WHEN clause specified after unconditional WHEN clause"
                );
            }
            clauses.push(MergeClause { is_matched, condition, action });
        }
        Ok(Syntax::Merge(Box::new(Merge { with, table, source, condition, clauses })))
    }

    fn merge_action(&mut self, is_matched: bool, table: &Target) -> Result<MergeAction> {
        let words: &[_] = if is_matched {
            &["do nothing", "update", "delete"]
        } else {
            &["do nothing", "insert"]
        };
        Ok(match self.expect_any(words)? {
            "update" => MergeAction::Update(self.assignments(table)?),
            "delete" => MergeAction::Delete,
            "insert" if self.eat("default values") => {
                MergeAction::Insert { columns: Vec::new(), overriding: None, values: Vec::new() }
            }
            "insert" => MergeAction::Insert {
                columns: self.optional_list(Self::assigned_column)?,
                overriding: self.overriding(),
                values: self
                    .behind("values", |reader| reader.parenthesized_list(Self::expression))?,
            },
            _ => MergeAction::Nothing,
        })
    }
}
