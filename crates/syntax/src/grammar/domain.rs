//! Domains and composite types.

use freshet_repr::{Result, bail};

use super::Reader;
use crate::tree::{AttributeChange, CreateDomain, Ddl, DomainChange, Ident, TypeName};

impl Reader {
    pub(super) fn create_domain(&mut self) -> Result<Ddl> {
        let name = self.new_name()?;
        self.eat("as");
        let (mut base, mut changes) = (self.type_name()?, Vec::new());
        while !self.at_end() {
            if self.after("collate", |it| it.collation(&mut base))?.is_some() {
                continue;
            }
            let name = self.after("constraint", Self::identifier)?;
            let change = match self.expect_any(&["default", "not null", "null", "check"])? {
                "default" => {
                    DomainChange::Default(Some(self.spanned(Self::restricted_expression)?))
                }
                "check" => DomainChange::AddCheck {
                    name,
                    condition: self.parenthesized(Self::expression)?,
                    is_valid: true,
                },
                words => DomainChange::NotNull(words == "not null"),
            };
            for earlier in &changes {
                match (earlier, &change) {
                    (DomainChange::Default(_), DomainChange::Default(_)) => {
                        bail!(SYNTAX_ERROR, "multiple default expressions")
                    }
                    (DomainChange::NotNull(old), DomainChange::NotNull(new)) if old != new => {
                        bail!(SYNTAX_ERROR, "conflicting NULL/NOT NULL constraints")
                    }
                    _ => {}
                }
            }
            changes.push(change);
        }
        Ok(Ddl::CreateDomain(CreateDomain { name, base, changes }))
    }

    pub(super) fn domain_change(&mut self) -> Result<DomainChange> {
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "set default", "drop default", "set not null", "drop not null", "drop constraint", "rename constraint",
            "validate constraint", "add",
        ];
        Ok(match self.expect_any(WORDS)? {
            "set default" => DomainChange::Default(Some(self.spanned(Self::expression)?)),
            "drop default" => DomainChange::Default(None),
            "drop constraint" => {
                let change = DomainChange::DropCheck {
                    if_exists: self.eat("if exists"),
                    name: self.identifier()?,
                };
                self.cascades();
                change
            }
            "rename constraint" => {
                DomainChange::RenameCheck(self.identifier()?, self.behind("to", Self::identifier)?)
            }
            "validate constraint" => DomainChange::Validate(self.identifier()?),
            "add" => {
                let name = self.after("constraint", Self::identifier)?;
                let condition =
                    self.behind("check", |reader| reader.parenthesized(Self::expression))?;
                DomainChange::AddCheck { name, condition, is_valid: !self.eat("not valid") }
            }
            words => DomainChange::NotNull(words == "set not null"),
        })
    }

    pub(super) fn attribute(&mut self) -> Result<(Ident, TypeName)> {
        let mut attribute = (self.identifier()?, self.type_name()?);
        self.after("collate", |it| it.collation(&mut attribute.1)).map(|_| attribute)
    }

    pub(super) fn attribute_change(&mut self) -> Result<AttributeChange> {
        let change = match self.expect_any(&[
            "add attribute",
            "drop attribute",
            "alter attribute",
            "rename attribute",
        ])? {
            "add attribute" => self.attribute().map(|(name, ty)| AttributeChange::Add(name, ty))?,
            "drop attribute" => {
                AttributeChange::Drop { if_exists: self.eat("if exists"), name: self.identifier()? }
            }
            "rename attribute" => {
                AttributeChange::Rename(self.identifier()?, self.behind("to", Self::identifier)?)
            }
            _ => {
                let name = self.identifier()?;
                self.expect_any(&["set data type", "type"])?;
                AttributeChange::Retype(name, self.type_name()?)
            }
        };
        // It is about typed tables, which do not exist.
        self.cascades();
        Ok(change)
    }
}
