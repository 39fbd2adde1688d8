//! Functions, procedures and aggregates: their definitions, `DO` and `CALL`.

use freshet_catalog::{Mode, ObjectKind};
use freshet_expr::Volatility;
use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::options::{redundant, set_once};
use crate::tree::{
    CreateAggregate, CreateRoutine, Ddl, DeclaredType, NewName, ObjectName, ParameterSyntax,
    RoutineOption, Subject, Syntax,
};

const MODES: [(&str, Mode); 5] = [
    ("in out", Mode::InOut),
    ("inout", Mode::InOut),
    ("in", Mode::In),
    ("out", Mode::Out),
    ("variadic", Mode::Variadic),
];

impl Reader {
    /// The name of an object of this kind, with all that it takes to find it.
    pub(super) fn subject(&mut self, kind: ObjectKind) -> Result<Subject> {
        if kind.is_rule() {
            let name = self.identifier()?.into();
            return Ok(Subject {
                name,
                parameters: None,
                on: Some(self.behind("on", Self::name)?),
            });
        } else if !kind.is_routine() {
            return self.name_of_kind(kind).map(Subject::from);
        }
        let name = self.routine_name()?;
        let parameters =
            (*self.peek() == Token::LParen).then(|| self.parameters(kind)).transpose()?;
        Ok(Subject { name, parameters, on: None })
    }

    pub(super) fn routine_name(&mut self) -> Result<ObjectName> {
        if self.at_identifier() {
            self.name()
        } else if self.at_function_name() {
            self.label().map(Into::into)
        } else {
            Err(self.unexpected())
        }
    }

    fn new_routine_name(&mut self) -> Result<NewName> {
        Ok(NewName { if_not_exists: self.eat("if not exists"), name: self.routine_name()? })
    }

    fn parameters(&mut self, kind: ObjectKind) -> Result<Vec<ParameterSyntax>> {
        if kind == ObjectKind::Aggregate && *self.peek_at(1) == Token::Mul {
            return self
                .parenthesized(|reader| reader.expect_token(&Token::Mul))
                .map(|()| Vec::new());
        }
        self.parenthesized_list_or_empty(|reader| {
            reader.refuse_after("an aggregate with", &["order by"])?;
            let parameter = reader.parameter()?;
            reader.refuse_after("an aggregate with", &["order by"]).map(|()| parameter)
        })
    }

    fn parameter(&mut self) -> Result<ParameterSyntax> {
        let mut mode = self.choose(&MODES);
        // Some types have two words, and no parameter can have the first as its name.
        let is_named = matches!(self.peek_at(1), Token::Word(_))
            && !matches!(self.word_at(1), "default" | "array" | "order")
            && !matches!(
                (self.word(), self.word_at(1)),
                ("double", "precision")
                    | ("time" | "timestamp", "with" | "without")
                    | ("national" | "interval", _)
                    | (_, "varying")
            );
        let name = is_named.then(|| self.label()).transpose()?;
        mode = mode.or_else(|| self.choose(&MODES));
        let ty = self.declared_type()?;
        let has_default = self.eat("default") || self.eat_token(&Token::Eq);
        Ok(ParameterSyntax {
            name,
            mode,
            ty,
            default: has_default.then(|| self.spanned(Self::expression)).transpose()?,
        })
    }

    fn declared_type(&mut self) -> Result<DeclaredType> {
        if self.at("setof") {
            bail!(INVALID_FUNCTION_DEFINITION, "functions cannot accept set arguments");
        }
        let name = self.type_name()?;
        let is_of_column = self.eat_token(&Token::Mod);
        if is_of_column {
            self.expect("type")?;
        }
        Ok(DeclaredType { name, is_of_column })
    }

    pub(super) fn create_routine(&mut self, is_procedure: bool, or_replace: bool) -> Result<Ddl> {
        let (name, mut parameters) =
            (self.new_routine_name()?, self.parameters(ObjectKind::Function)?);
        let (mut returns, mut returns_set) = (None, false);
        if !is_procedure && self.eat("returns table") {
            parameters.extend(self.parenthesized_list(|reader| {
                let (name, ty) = (Some(reader.label()?), reader.declared_type()?);
                Ok(ParameterSyntax { name, mode: Some(Mode::Table), ty, default: None })
            })?);
            returns_set = true;
        } else if !is_procedure && !self.at("returns null") && self.eat("returns") {
            (returns_set, returns) = (self.eat("setof"), Some(self.declared_type()?));
        }
        let (mut language, mut body, mut options) = (None, None, Vec::new());
        while !self.at_end() && !self.at("return") && !self.at("begin atomic") {
            let span = self.span();
            if self.eat("language") {
                set_once(&mut language, self.constant()?.to_ascii_lowercase(), span)?;
            } else if self.eat("as") {
                set_once(&mut body, self.list(Self::string)?, span)?;
            } else if is_procedure && self.at("window") {
                bail!(INVALID_FUNCTION_DEFINITION, "invalid attribute in procedure definition");
            } else {
                self.routine_option(&mut options)?;
            }
        }
        if body.as_ref().is_some_and(|it| it.len() > 1)
            && matches!(language.as_deref(), Some("sql" | "plpgsql"))
        {
            bail!(INVALID_FUNCTION_DEFINITION, "only one AS item needed for this language");
        }
        let standard_body =
            (!self.at_end()).then(|| self.spanned(Self::standard_body)).transpose()?.map(|it| it.1);
        let body = body.and_then(|mut it| it.pop());
        Ok(Ddl::CreateRoutine(CreateRoutine {
            name,
            or_replace,
            is_procedure,
            parameters,
            returns,
            returns_set,
            language,
            body,
            standard_body,
            options,
        }))
    }

    fn standard_body(&mut self) -> Result<()> {
        if self.eat("return") {
            return self.expression().map(drop);
        }
        self.expect("begin atomic")?;
        loop {
            if self.eat("end") {
                return Ok(());
            } else if self.eat("return") {
                self.expression()?;
            } else if *self.peek() != Token::SemiColon {
                self.statement()?;
            }
            self.expect_token(&Token::SemiColon)?;
        }
    }

    pub(super) fn routine_options(&mut self) -> Result<Vec<RoutineOption>> {
        let mut options = Vec::new();
        while options.is_empty() || !(self.eat("restrict") || self.at_end()) {
            self.routine_option(&mut options)?;
        }
        Ok(options)
    }

    fn routine_option(&mut self, options: &mut Vec<RoutineOption>) -> Result<()> {
        self.refuse(&["window", "support", "transform", "depends on", "no depends on"])?;
        let span = self.span();
        if self.at("set") && self.word_at(self.name_length_at(1) + 1) == "from" {
            let name = self.behind("set", Self::setting)?;
            options.push(RoutineOption::CurrentSetting(name));
            return self.expect("from current");
        } else if matches!(self.word(), "set" | "reset") {
            let (name, values) = self.setting_change()?;
            options.push(RoutineOption::Setting(name, values));
            return Ok(());
        }
        self.eat("external");
        #[rustfmt::skip]
        const WORDS: &[&str] = &[
            "immutable", "stable", "volatile", "strict", "returns null on null input", "called on null input",
            "security definer", "security invoker", "leakproof", "not leakproof", "parallel", "cost", "rows",
        ];
        let option = match self.expect_any(WORDS)? {
            "immutable" => RoutineOption::Volatility(Volatility::Immutable),
            "stable" => RoutineOption::Volatility(Volatility::Stable),
            "volatile" => RoutineOption::Volatility(Volatility::Volatile),
            words @ ("security definer" | "security invoker") => {
                RoutineOption::SecurityDefiner(words == "security definer")
            }
            words @ ("leakproof" | "not leakproof") => {
                RoutineOption::Leakproof(words == "leakproof")
            }
            "parallel" => RoutineOption::Parallel(
                self.expect_any(&["safe", "restricted", "unsafe"])?.to_owned(),
            ),
            word @ ("cost" | "rows") => match self.constant()?.parse::<f64>() {
                Ok(number) if number > 0.0 && word == "cost" => RoutineOption::Cost(number),
                Ok(number) if number > 0.0 => RoutineOption::Rows(number),
                _ => {
                    bail!(INVALID_PARAMETER_VALUE, "{} must be positive", word.to_ascii_uppercase())
                }
            },
            words => RoutineOption::Strict(words != "called on null input"),
        };
        if options
            .iter()
            .any(|other| std::mem::discriminant(other) == std::mem::discriminant(&option))
        {
            return Err(redundant(span));
        }
        options.push(option);
        Ok(())
    }

    pub(super) fn create_aggregate(&mut self, or_replace: bool) -> Result<Ddl> {
        let name = self.new_routine_name()?;
        // The old form has the type of its argument among its options.
        let is_old = *self.peek_at(2) == Token::Eq;
        let parameters = if is_old { Vec::new() } else { self.parameters(ObjectKind::Aggregate)? };
        let (step, state, finish, initial, parallel) = Default::default();
        let mut create = CreateAggregate {
            name,
            or_replace,
            parameters,
            step,
            state,
            finish,
            initial,
            parallel,
        };
        self.parenthesized_list(|reader| {
            let option = reader.label()?.value;
            if !reader.eat_token(&Token::Eq) {
                return Err(reader.unsupported(format_args!("the option {option} of an aggregate")));
            }
            match &*option {
                "sfunc" | "sfunc1" => create.step = Some(reader.routine_name()?),
                "stype" | "stype1" => create.state = Some(reader.declared_type()?),
                "finalfunc" => create.finish = Some(reader.routine_name()?),
                "initcond" | "initcond1" => create.initial = Some(reader.constant()?),
                "parallel" => create.parallel = Some(reader.constant()?.to_ascii_lowercase()),
                "basetype" if is_old && reader.at_string() => drop(reader.string()?),
                "basetype" if is_old => {
                    let ty = reader.declared_type()?;
                    create.parameters.push(ParameterSyntax {
                        name: None,
                        mode: None,
                        ty,
                        default: None,
                    });
                }
                _ => {
                    return Err(
                        reader.unsupported(format_args!("the option {option} of an aggregate"))
                    );
                }
            }
            Ok(())
        })?;
        Ok(Ddl::CreateAggregate(create))
    }

    pub(super) fn anonymous_block(&mut self) -> Result<Syntax> {
        self.expect("do")?;
        let (mut language, mut body) = (None, None);
        while !self.at_end() || (language.is_none() && body.is_none()) {
            let span = self.span();
            match self.eat("language") {
                true => set_once(&mut language, self.constant()?.to_ascii_lowercase(), span)?,
                false => set_once(&mut body, self.string()?, span)?,
            }
        }
        match (language.as_deref(), body) {
            (_, None) => bail!(SYNTAX_ERROR, "no inline code specified"),
            (None | Some("plpgsql"), Some(body)) => Ok(Syntax::Do(body)),
            (Some(name @ ("sql" | "c" | "internal")), _) => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "language \"{name}\" does not support inline code execution"
                )
            }
            (Some(name), _) => bail!(UNDEFINED_OBJECT, "language \"{name}\" does not exist"),
        }
    }
}
