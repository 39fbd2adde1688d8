//! Collations.

use freshet_catalog::{Collation, Item, Namespace};
use freshet_repr::collator::Collator;
use freshet_repr::quote::quote_string;
use freshet_repr::{Error, Result, bail};
use freshet_syntax::tree::{NamedOption, NewName, ObjectName};

use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at};

pub fn create(
    draft: &mut Draft<'_>,
    name: &NewName,
    original: Option<&ObjectName>,
    options: &[NamedOption],
) -> Result<()> {
    let collation = match original {
        Some(original) => {
            let oid = draft.bind(|binder| binder.names.collation_named(original))?;
            draft.dependencies.clear();
            let Some((_, collation)) = draft.catalog.collation(oid) else {
                bail!(INVALID_OBJECT_DEFINITION, "collation \"default\" cannot be copied");
            };
            collation.clone()
        }
        None => from_options(options)?,
    };
    let Some(place) = claim_in_schema(draft, Namespace::Collation, name)? else { return Ok(()) };
    create_at(draft, place, Item::Collation(collation))
}

fn from_options(options: &[NamedOption]) -> Result<Collation> {
    let (mut locale, mut order, mut letters, mut is_icu, mut is_deterministic) =
        (None, None, None, false, true);
    for option in options {
        match &*option.name.value {
            "locale" => locale = Some(option.text()?),
            "lc_collate" => order = Some(option.text()?),
            "lc_ctype" => letters = Some(option.text()?),
            "deterministic" => is_deterministic = option.boolean()?,
            "provider" => match &*option.text()?.to_ascii_lowercase() {
                provider @ ("icu" | "libc") => is_icu = provider == "icu",
                other => {
                    bail!(INVALID_OBJECT_DEFINITION, "unrecognized collation provider: {other}")
                }
            },
            // A dump names the version of its source, under which nothing here was stored.
            "version" => {}
            other => bail!(SYNTAX_ERROR, "collation attribute \"{other}\" not recognized"),
        }
    }
    if locale.is_some() && order.or(letters).is_some() {
        bail!(SYNTAX_ERROR, "conflicting or redundant options");
    }
    let Some(locale) = locale.or(order.filter(|_| !is_icu && letters.is_some())) else {
        let missing = if is_icu {
            "locale"
        } else if order.is_none() {
            "lc_collate"
        } else {
            "lc_ctype"
        };
        bail!(INVALID_OBJECT_DEFINITION, "parameter \"{missing}\" must be specified");
    };
    if !is_deterministic && !is_icu {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "nondeterministic collations not supported with this provider"
        );
    }
    let collation = Collation { locale: locale.to_owned(), is_icu, is_deterministic };
    if letters.is_some_and(|it| {
        Collation { locale: it.to_owned(), ..collation.clone() }.ctype() != collation.ctype()
    }) {
        return Err(Error::unsupported(
            "a collation whose LC_CTYPE has other letters than its LC_COLLATE",
        ));
    }
    check(&collation).map(|()| collation)
}

pub fn check(collation: &Collation) -> Result<()> {
    if collation.is_linguistic() {
        Collator::new(&collation.locale, true).map(drop)
    } else {
        Ok(())
    }
}

pub fn sql(name: &str, Collation { locale, is_icu, is_deterministic }: &Collation) -> String {
    let (provider, locale) = (if *is_icu { "icu" } else { "libc" }, quote_string(locale));
    format!(
        "CREATE COLLATION {name} (provider = {provider}, deterministic = {is_deterministic}, locale = {locale})"
    )
}
