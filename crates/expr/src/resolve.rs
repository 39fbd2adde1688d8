//! The choice among overloads, by the rules of the PostgreSQL manual's chapter on type conversion.

pub(crate) mod binding;
mod candidate;
pub(crate) mod common_type;
mod recent;

use freshet_repr::{Category, Ctype, Error, Result, Type, bail, error};

use self::candidate::Candidate;
use crate::declaration::{Pattern, Usage, declarations_named};
use crate::resolve::candidate::Signature;
use crate::{AggregateFunction, Function, Scalar, TableFunction, WindowFunction};

#[derive(Clone, Debug)]
pub enum Routine {
    Scalar(Function),
    /// An operator that is [`Scalar::Compare`].
    Compare(crate::Comparison),
    Aggregate(AggregateFunction),
    Window(WindowFunction),
    Table(TableFunction),
}

/// The overload that PostgreSQL's rules choose.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub routine: Routine,
    /// The type to which the caller must cast each argument.
    pub arguments: Vec<Type>,
    /// A record, for a table function of several columns.
    pub returns: Type,
}

impl Resolved {
    /// For a call in a database with this `LC_CTYPE`.
    pub fn under(self, ctype: Ctype) -> Resolved {
        let routine = match self.routine {
            Routine::Scalar(function) => Routine::Scalar(function.under(ctype)),
            Routine::Table(TableFunction(function)) => {
                Routine::Table(TableFunction(function.under(ctype)))
            }
            other => other,
        };
        Resolved { routine, ..self }
    }
}

enum Failure {
    NoMatch,
    Ambiguous,
}

/// `arguments` has `Type::Unknown` for string literals, NULL and unsettled parameters.
pub fn resolve_function(name: &str, arguments: &[Type]) -> Result<Resolved> {
    resolve_named(name, arguments, &[])
}

/// For a call whose last arguments have these `names`, as in `make_interval(days => 1)`. The
/// routine takes the arguments in the order of the call.
pub fn resolve_named(name: &str, arguments: &[Type], names: &[&str]) -> Result<Resolved> {
    let resolve = || {
        choose(candidates(name, Usage::Function, arguments.len(), names), arguments)
            .map_err(|failure| function_error(failure, name, describe(arguments, names)))?
            .instantiate(arguments)
    };
    if names.is_empty() {
        recent::recall_or((Usage::Function, name, arguments), resolve)
    } else {
        resolve()
    }
}

fn describe(arguments: &[Type], names: &[&str]) -> impl Iterator<Item = String> {
    let labels = arguments[names.len()..].iter().map(|_| String::new());
    let labels = labels.chain(names.iter().map(|name| format!("{name} => ")));
    labels.zip(arguments).map(|(label, ty)| format!("{label}{ty}"))
}

pub enum Overload {
    Builtin(Resolved),
    /// By its place among those that were offered.
    User(usize),
}

enum Rival<'a> {
    Builtin(Candidate),
    User(usize, Vec<&'a Pattern>),
}

impl Signature for Rival<'_> {
    fn is_of_extension(&self) -> bool {
        matches!(self, Rival::Builtin(candidate) if candidate.is_of_extension())
    }
    fn patterns(&self) -> &[&Pattern] {
        match self {
            Rival::Builtin(candidate) => &candidate.patterns,
            Rival::User(_, patterns) => patterns,
        }
    }
}

/// As [`resolve_named`], with overloads of users beside those that are built in. Each of them is what
/// it takes at each argument. A built-in one hides those that take the same, unless it is an extension's.
pub fn resolve_among(
    name: &str,
    (users, has_builtins): (&[Vec<Pattern>], bool),
    arguments: &[Type],
    names: &[&str],
) -> Result<Overload> {
    let builtins = has_builtins.then(|| candidates(name, Usage::Function, arguments.len(), names));
    let is_hidden = |it: &Candidate| {
        it.declaration.extension.is_some()
            && users.iter().any(|own| own.iter().eq(it.patterns.iter().copied()))
    };
    let builtins = builtins.into_iter().flatten().filter(|it| !is_hidden(it)).map(Rival::Builtin);
    let mut rivals = Vec::from_iter(builtins);
    for (at, patterns) in users.iter().enumerate() {
        let rival = Rival::User(at, patterns.iter().collect());
        if rivals.iter().all(|other| other.patterns() != rival.patterns()) {
            rivals.push(rival);
        }
    }
    match choose(rivals, arguments) {
        Ok(Rival::Builtin(candidate)) => candidate.instantiate(arguments).map(Overload::Builtin),
        Ok(Rival::User(at, _)) => Ok(Overload::User(at)),
        Err(failure) => Err(function_error(failure, name, describe(arguments, names))),
    }
}

/// For a call whose last argument is marked `VARIADIC`: an array of the trailing arguments.
pub fn resolve_variadic(name: &str, arguments: &[Type]) -> Result<Resolved> {
    let mut candidates = candidates(name, Usage::Function, arguments.len(), &[]);
    candidates.retain(|Candidate { declaration, .. }| {
        declaration.is_variadic() && declaration.parameters.len() == arguments.len()
    });
    let mut spread = arguments.to_vec();
    match spread.last_mut() {
        Some(last @ Type::Array(_)) => *last = last.element().unwrap_or(last).clone(),
        Some(Type::Unknown) => {}
        _ => bail!(DATATYPE_MISMATCH, "VARIADIC argument must be an array"),
    }
    let chosen = choose(candidates, &spread)
        .map_err(|failure| function_error(failure, name, arguments.iter().map(Type::to_string)))?;
    let Resolved { routine, mut arguments, returns } = chosen.instantiate(&spread)?;
    let (Routine::Scalar(function), Some(last)) = (routine, arguments.last_mut()) else {
        return Err(Error::internal("a variadic function has no parameter"));
    };
    *last = Type::array_of(last.clone());
    let lambdas = vec![Scalar::Call(function, Vec::new())];
    let spreading = Function::builtin("variadic", arguments.clone(), returns.clone(), lambdas);
    Ok(Resolved { routine: Routine::Scalar(spreading), arguments, returns })
}

/// One argument means a prefix operator.
pub fn resolve_operator(name: &str, arguments: &[Type]) -> Result<Resolved> {
    let name = if name == "!=" { "<>" } else { name };
    recent::recall_or((Usage::Operator, name, arguments), || choose_operator(name, arguments))
}

fn choose_operator(name: &str, arguments: &[Type]) -> Result<Resolved> {
    let mut candidates = candidates(name, Usage::Operator, arguments.len(), &[]);
    if let [Type::Unknown, known] | [known, Type::Unknown] = arguments {
        let assumed = [known.clone(), known.clone()];
        if let Some(at) = candidates.iter().position(|each| each.exact_matches(&assumed) == 2) {
            return candidates.swap_remove(at).instantiate(arguments);
        }
    }
    let call = || match arguments {
        [left, right] => format!("{left} {name} {right}"),
        _ => arguments.iter().fold(name.to_owned(), |call, ty| format!("{call} {ty}")),
    };
    match choose(candidates, arguments) {
        Ok(candidate) => candidate.instantiate(arguments),
        Err(Failure::NoMatch) => {
            let (types, casts) = match arguments {
                [_] => ("type", "an explicit type cast"),
                _ => ("types", "explicit type casts"),
            };
            let hint = format!(
                "No operator matches the given name and argument {types}. You might need to add {casts}."
            );
            Err(error!(UNDEFINED_FUNCTION, "operator does not exist: {}", call()).with_hint(hint))
        }
        Err(Failure::Ambiguous) => {
            Err(error!(AMBIGUOUS_FUNCTION, "operator is not unique: {}", call()).with_hint(
                "Could not choose a best candidate operator. You might need to add explicit type casts.",
            ))
        }
    }
}

fn function_error(failure: Failure, name: &str, arguments: impl Iterator<Item = String>) -> Error {
    let call = format!("function {name}({})", arguments.collect::<Vec<_>>().join(", "));
    let (error, reason) = match failure {
        Failure::NoMatch => (
            error!(UNDEFINED_FUNCTION, "{call} does not exist"),
            "No function matches the given name and argument types.",
        ),
        Failure::Ambiguous => (
            error!(AMBIGUOUS_FUNCTION, "{call} is not unique"),
            "Could not choose a best candidate function.",
        ),
    };
    error.with_hint(format!("{reason} You might need to add explicit type casts."))
}

/// The overloads that take `count` arguments. One that is not variadic hides its variadic twin.
fn candidates(name: &str, usage: Usage, count: usize, names: &[&str]) -> Vec<Candidate> {
    let (mut found, variadic): (Vec<_>, Vec<_>) = declarations_named(name)
        .filter(|declaration| declaration.usage == usage)
        .filter_map(|declaration| Candidate::new(declaration, count, names))
        .partition(|candidate| !candidate.declaration.is_variadic());
    for candidate in variadic {
        if found.iter().all(|other| other.patterns != candidate.patterns) {
            found.push(candidate);
        }
    }
    found
}

fn choose<S: Signature>(mut candidates: Vec<S>, arguments: &[Type]) -> Result<S, Failure> {
    let is_exact = |candidate: &S| candidate.exact_matches(arguments) == arguments.len();
    if let Some(at) = candidates.iter().position(is_exact) {
        return Ok(candidates.swap_remove(at));
    }
    candidates.retain(|candidate| candidate.accepts(arguments));
    if candidates.is_empty() {
        return Err(Failure::NoMatch);
    }
    keep_best(&mut candidates, |candidate| candidate.exact_matches(arguments));
    // A database may not have the extension, so it wins no tie.
    if arguments.iter().all(|ty| ty.extension().is_none()) {
        keep_best(&mut candidates, |candidate| (!candidate.is_of_extension()).into());
    }
    keep_best(&mut candidates, |candidate| candidate.preferred_matches(arguments));
    keep_by_category_of_unknowns(&mut candidates, arguments);
    // As a last resort, take the unknowns to be of the one type that the others have.
    let mut known = arguments.iter().filter(|ty| **ty != Type::Unknown);
    if candidates.len() > 1
        && let Some(first) = known.next()
        && known.all(|ty| ty == first)
    {
        candidates.retain(|candidate| candidate.accepts(&vec![first.clone(); arguments.len()]));
    }
    candidates.pop().filter(|_| candidates.is_empty()).ok_or(Failure::Ambiguous)
}

fn keep_best<S>(candidates: &mut Vec<S>, score: impl Fn(&S) -> usize) {
    let best = candidates.iter().map(&score).max();
    candidates.retain(|candidate| Some(score(candidate)) == best);
}

/// Gives each unknown the string category if some candidate takes that, or else the category that
/// all of them take, and favours the preferred type within it.
fn keep_by_category_of_unknowns(candidates: &mut Vec<impl Signature>, arguments: &[Type]) {
    let mut wanted = Vec::new();
    for at in (0..arguments.len()).filter(|&at| arguments[at] == Type::Unknown) {
        let offers = || candidates.iter().map(|candidate| candidate.offer(at));
        let Some((first, _)) = offers().next() else { return };
        let category = if offers().any(|(category, _)| category == Category::String) {
            Category::String
        } else if offers().all(|(category, _)| category == first) {
            first
        } else {
            return;
        };
        wanted.push((at, (category, offers().any(|offer| offer == (category, true)))));
    }
    keep_best(candidates, |candidate| {
        wanted.iter().all(|&(at, offer)| candidate.offer(at) == offer).into()
    });
}
