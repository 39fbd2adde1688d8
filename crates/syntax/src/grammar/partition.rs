//! `PARTITION BY`, `PARTITION OF` and bounds.

use freshet_catalog::partition::Strategy;
use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{
    BoundSyntax, ObjectName, PartitionBy, PartitionOf, TableAction, TableElement, TypeName,
};

impl Reader {
    pub(super) fn partition_by(&mut self) -> Result<PartitionBy> {
        let (word, all) = (self.label()?.value, [Strategy::Range, Strategy::List, Strategy::Hash]);
        let Some(strategy) = all.into_iter().find(|it| it.word() == word) else {
            bail!(INVALID_PARAMETER_VALUE, "unrecognized partitioning strategy \"{word}\"");
        };
        let key = self.parenthesized_list(|reader| match reader.classed_expression()? {
            (part, None) => Ok(part),
            _ => Err(reader.unsupported("an operator class in a partition key")),
        })?;
        Ok(PartitionBy { strategy, key })
    }

    /// With what it says of the columns that it inherits, and its own constraints.
    pub(super) fn partition_of(
        &mut self,
        table: &ObjectName,
    ) -> Result<(PartitionOf, Vec<TableElement>)> {
        let parent = self.name()?;
        let elements = self.optional_list(|reader| {
            if reader.at_table_constraint() {
                return Ok(TableElement::Constraint(Box::new(reader.table_constraint()?)));
            }
            let name = reader.identifier()?;
            reader.eat("with options");
            let column = reader.column_options(table, name, TypeName::default())?;
            Ok(TableElement::Column(Box::new(column)))
        })?;
        Ok((PartitionOf { parent, bound: self.bound()? }, elements))
    }

    fn bound(&mut self) -> Result<BoundSyntax> {
        if self.eat("default") {
            return Ok(BoundSyntax::Default);
        }
        self.expect("for values")?;
        let values = |reader: &mut Self| reader.parenthesized_list(Self::expression);
        if self.eat("in") {
            return values(self).map(BoundSyntax::List);
        } else if self.eat("from") {
            return Ok(BoundSyntax::Range(values(self)?, self.behind("to", values)?));
        }
        self.expect("with")?;
        let given =
            self.parenthesized_list(|reader| Ok((reader.label()?.value, reader.integer()?)))?;
        if let Some((name, _)) =
            given.iter().find(|(name, _)| !["modulus", "remainder"].contains(&&**name))
        {
            bail!(SYNTAX_ERROR, "unrecognized hash partition bound specification \"{name}\"");
        }
        let number = |name: &str| match Vec::from_iter(given.iter().filter(|it| it.0 == name))[..] {
            [(_, number)] => {
                i32::try_from(*number).map(|it| it as u32).map_err(|_| self.unexpected())
            }
            [] => bail!(SYNTAX_ERROR, "{name} for hash partition must be specified"),
            _ => bail!(DUPLICATE_OBJECT, "{name} for hash partition provided more than once"),
        };
        Ok(BoundSyntax::Hash { modulus: number("modulus")?, remainder: number("remainder")? })
    }

    pub(super) fn partition_action(&mut self) -> Result<Option<TableAction>> {
        if self.eat("attach partition") {
            let name = self.name()?;
            // An index has no bound.
            let has_bound = !self.at_end() && *self.peek() != Token::Comma;
            let bound = has_bound.then(|| self.bound()).transpose()?;
            return Ok(Some(TableAction::Attach(name, bound)));
        }
        self.after("detach partition", |reader| {
            let name = reader.name()?;
            // Detaching never blocks anybody.
            reader.eat("concurrently");
            reader.refuse(&["finalize"]).map(|()| TableAction::Detach(name))
        })
    }
}
