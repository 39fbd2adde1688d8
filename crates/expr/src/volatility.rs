//! What the result of a call depends on, besides its arguments.

use freshet_repr::codec::Styles;
use freshet_repr::{TextDependency, Type};

use crate::{Function, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    /// Nothing. Only these may make a key or a generated column.
    Immutable,
    /// `STABLE`, but only for what a pinned plan fixes: the time zone, the text forms of values and
    /// the labels of enums.
    Pinnable,
    /// The session or the catalog. It is fixed within a statement.
    Stable,
    Volatile,
}

/// How a declaration uses the text form of types that only its call knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TextUse {
    /// It writes its arguments, and is at least as volatile as that.
    Writes,
    /// PostgreSQL takes it for a cast of its arguments to text, so it is just as volatile as that.
    CastsTo,
    /// Likewise, from text to its result.
    CastsFrom,
}

impl Volatility {
    /// Whether a dataflow may compute it.
    pub fn is_maintainable(self) -> bool {
        self <= Volatility::Pinnable
    }

    /// As in `pg_proc.provolatile`.
    pub fn letter(self) -> &'static str {
        match self {
            Volatility::Immutable => "i",
            Volatility::Pinnable | Volatility::Stable => "s",
            Volatility::Volatile => "v",
        }
    }

    /// That of writing a value as text.
    pub fn of_output(ty: &Type) -> Volatility {
        match ty.declaration().text {
            _ if *ty == Type::Bytea => Volatility::Pinnable,
            TextDependency::Nothing => Volatility::Immutable,
            TextDependency::Settings if !ty.names_objects() => Volatility::Pinnable,
            TextDependency::Settings | TextDependency::Catalog => Volatility::Stable,
        }
    }

    /// That of reading a value from text. `now` is a `time`.
    pub fn of_input(ty: &Type) -> Volatility {
        match ty {
            Type::Time => Volatility::Pinnable,
            Type::Bytea => Volatility::Immutable,
            _ => Volatility::of_output(ty),
        }
    }
}

impl Function {
    pub fn volatility(&self) -> Volatility {
        let declared = self.declaration().volatility;
        let written = self.argument_types().iter().map(Volatility::of_output);
        let own = match self.declaration().text_use {
            None => declared,
            Some(TextUse::Writes) => written.fold(declared, Ord::max),
            Some(TextUse::CastsTo) => written.fold(Volatility::Immutable, Ord::max),
            Some(TextUse::CastsFrom) => Volatility::of_input(self.returns()),
        };
        self.lambdas().iter().map(Scalar::volatility).fold(own, Ord::max)
    }

    /// Whether its result could be another under `styles` than under the default.
    pub fn writes_in_style(&self, styles: Styles) -> bool {
        let writes =
            matches!(self.declaration().text_use, Some(TextUse::Writes | TextUse::CastsTo));

        (writes && self.argument_types().iter().any(|ty| styles.affect(ty)))
            || self.lambdas().iter().any(|it| it.writes_in_style(styles))
    }

    fn passes_as_immutable(&self) -> bool {
        match self.volatility() {
            Volatility::Immutable => true,

            // PostgreSQL overlooks `bytea_output`.
            Volatility::Pinnable => {
                let is_plain = |ty: &Type| {
                    *ty == Type::Bytea || Volatility::of_output(ty) == Volatility::Immutable
                };
                let declaration = self.declaration();
                declaration.is_marked_immutable
                    || (declaration.text_use == Some(TextUse::CastsTo)
                        && self.argument_types().iter().all(is_plain))
            }
            Volatility::Stable | Volatility::Volatile => false,
        }
    }
}

impl Scalar {
    pub fn volatility(&self) -> Volatility {
        let mut volatility = Volatility::Immutable;
        self.visit(&mut |node| {
            if let Scalar::Call(function, _) = node {
                volatility = volatility.max(function.volatility());
            }
        });
        volatility
    }

    /// Whether PostgreSQL allows it in a key or a generated column.
    pub fn passes_as_immutable(&self) -> bool {
        !self.contains(|node| matches!(node, Scalar::Call(it, _) if !it.passes_as_immutable()))
    }

    /// Whether its value could be another under `styles` than under the default.
    pub fn writes_in_style(&self, styles: Styles) -> bool {
        self.contains(|node| matches!(node, Scalar::Call(it, _) if it.writes_in_style(styles)))
    }
}
