//! Functions, procedures, aggregates and domains, as they were written.

use freshet_catalog::Mode;
use freshet_expr::Volatility;

use super::{Ident, NewName, ObjectName, Span, Spanned, TypeName};

/// What `DROP`, `ALTER`, `COMMENT` or `GRANT` is about.
#[derive(Debug)]
pub struct Subject {
    pub name: ObjectName,
    /// Of a routine, unless the statement leaves them out.
    pub parameters: Option<Vec<ParameterSyntax>>,
    /// The relation of a trigger or policy.
    pub on: Option<ObjectName>,
}

impl From<ObjectName> for Subject {
    fn from(name: ObjectName) -> Subject {
        Subject { name, parameters: None, on: None }
    }
}

impl std::ops::Deref for Subject {
    type Target = ObjectName;

    fn deref(&self) -> &ObjectName {
        &self.name
    }
}

#[derive(Clone, Debug)]
pub struct DeclaredType {
    pub name: TypeName,
    /// With `%TYPE`, the name is that of a column.
    pub is_of_column: bool,
}

#[derive(Debug)]
pub struct ParameterSyntax {
    pub name: Option<Ident>,
    pub mode: Option<Mode>,
    pub ty: DeclaredType,
    pub default: Option<Spanned>,
}

#[derive(Debug)]
pub struct CreateRoutine {
    pub name: NewName,
    pub or_replace: bool,
    pub is_procedure: bool,
    /// With the columns of `RETURNS TABLE`.
    pub parameters: Vec<ParameterSyntax>,
    pub returns: Option<DeclaredType>,
    pub returns_set: bool,
    pub language: Option<String>,
    pub body: Option<String>,
    /// From `RETURN` or `BEGIN ATOMIC` on.
    pub standard_body: Option<Span>,
    pub options: Vec<RoutineOption>,
}

#[derive(Debug)]
pub enum RoutineOption {
    Volatility(Volatility),
    Strict(bool),
    SecurityDefiner(bool),
    Leakproof(bool),
    Parallel(String),
    Cost(f64),
    Rows(f64),
    /// As [`Change::Setting`](super::Change::Setting).
    Setting(Option<String>, Vec<String>),
    CurrentSetting(String),
}

#[derive(Debug)]
pub struct CreateAggregate {
    pub name: NewName,
    pub or_replace: bool,
    pub parameters: Vec<ParameterSyntax>,
    pub step: Option<ObjectName>,
    pub state: Option<DeclaredType>,
    pub finish: Option<ObjectName>,
    pub initial: Option<String>,
    pub parallel: Option<String>,
}

#[derive(Debug)]
pub struct CreateDomain {
    pub name: NewName,
    pub base: TypeName,
    pub changes: Vec<DomainChange>,
}

#[derive(Debug)]
pub enum DomainChange {
    Default(Option<Spanned>),
    NotNull(bool),
    AddCheck { name: Option<Ident>, condition: super::Expr, is_valid: bool },
    DropCheck { name: Ident, if_exists: bool },
    RenameCheck(Ident, Ident),
    Validate(Ident),
}

#[derive(Debug)]
pub enum AttributeChange {
    Add(Ident, TypeName),
    Drop { name: Ident, if_exists: bool },
    Retype(Ident, TypeName),
    Rename(Ident, Ident),
}
