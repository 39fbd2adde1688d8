//! From the text of a body to its [`Program`]. This file has the small steps.
//!
//! The SQL within it is only delimited here, by the word or sign that must follow it, and then parsed on its own.

mod block;
mod cursor;
mod raise;
mod statement;

use std::ops::Range;

use freshet_bind::Precedence;
use freshet_catalog::{Routine, RoutineBody, RoutineType};
use freshet_repr::{Error, Result, SqlState, Type, bail, error};
use freshet_syntax::{Lexeme, Statement, parse, parse_standard_body, pieces};

use crate::program::{
    Action, Block, Declared, Entry, Place, Program, Sql, Step, VariableId, VariableType, find,
};

/// The variables that a trigger function has, in this order after `new` and `old`.
pub(crate) const TRIGGER_VARIABLES: [(&str, Type); 9] = [
    ("tg_name", Type::Name),
    ("tg_when", Type::Text),
    ("tg_level", Type::Text),
    ("tg_op", Type::Text),
    ("tg_relid", Type::Oid),
    ("tg_relname", Type::Name),
    ("tg_table_name", Type::Name),
    ("tg_table_schema", Type::Name),
    ("tg_nargs", Type::Int4),
];

struct Parser<'a> {
    text: &'a str,
    pieces: Vec<(Lexeme, Range<usize>)>,
    at: usize,
    /// Of each piece.
    lines: Vec<usize>,
    /// `None` for a `DO`.
    routine: Option<&'a Routine>,
    variables: Vec<Declared>,
    names: Vec<Entry>,
    scope: usize,
    /// Of the enclosing blocks and loops, each with whether it is a loop.
    labels: Vec<(String, bool)>,
    sites: usize,
    depth: usize,
    outputs: Vec<VariableId>,
    may_end_transactions: bool,
    diagnosed: Vec<VariableId>,
}

impl Program {
    pub fn of_routine(name: &str, routine: &Routine) -> Result<Program> {
        match &routine.body {
            RoutineBody::Plpgsql(text) => Parser::new(text, name, Some(routine))?.program(),
            RoutineBody::Sql(text) => {
                Parser::new("", name, Some(routine))?.sql_program(parse(text)?)
            }
            RoutineBody::StandardSql(text) => {
                Parser::new("", name, Some(routine))?.sql_program(parse_standard_body(text)?)
            }
            RoutineBody::Aggregate(_) => Err(Error::internal("an aggregate has no body")),
        }
    }

    pub fn of_block(text: &str) -> Result<Program> {
        Parser::new(text, "inline_code_block", None)?.program()
    }
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, name: &str, routine: Option<&'a Routine>) -> Result<Parser<'a>> {
        let (pieces, mut line, mut counted) = (pieces(text)?, 1, 0);
        let lines = Vec::from_iter(pieces.iter().map(|(_, range)| {
            line += text[std::mem::replace(&mut counted, range.start)..range.start]
                .matches('\n')
                .count();
            line
        }));
        let names = vec![Entry { outer: None, name: name.to_owned(), variable: None }];
        let (at, variables, scope, labels, sites, depth, outputs, may_end_transactions) =
            Default::default();
        let mut parser = Parser {
            text,
            pieces,
            at,
            lines,
            routine,
            variables,
            names,
            scope,
            labels,
            sites,
            depth,
            outputs,
            may_end_transactions,
            diagnosed: Vec::new(),
        };
        let Some(routine) = routine else { return Ok(parser) };
        // SQL numbers only the inputs, and has no names for the others.
        let (is_sql, mut number) = (routine.language() == "sql", 0);
        for parameter in &routine.parameters {
            let id = parser.variable(&parameter.name, VariableType::Parameter);
            if parameter.mode.is_input() || !is_sql {
                number += 1;
                parser.name(&format!("${number}"), Some(id));
                if !parameter.name.is_empty() && parser.is_taken(&parameter.name) {
                    bail!(
                        INVALID_FUNCTION_DEFINITION,
                        "parameter name \"{}\" used more than once",
                        parameter.name
                    );
                }
                parser.name(&parameter.name, Some(id));
            }
            parser.outputs.extend(parameter.mode.is_output().then_some(id));
        }
        if routine.returns.as_ref().is_some_and(RoutineType::is_trigger) {
            for name in ["new", "old"] {
                parser.declare(name, VariableType::Any);
            }
            for (name, ty) in
                TRIGGER_VARIABLES.into_iter().chain([("tg_argv", Type::array_of(Type::Text))])
            {
                parser.declare(name, VariableType::Fixed(ty));
            }
        } else if routine.returns.as_ref().is_some_and(RoutineType::is_polymorphic) && !is_sql {
            parser.declare("$0", VariableType::Result);
        }
        Ok(parser)
    }

    fn finish(self, body: Block, precedence: Precedence, found: VariableId) -> Program {
        let Parser {
            variables,
            names,
            sites,
            outputs,
            diagnosed,
            may_end_transactions,
            routine,
            ..
        } = self;
        let is_sql = routine.is_some_and(|it| it.language() == "sql");
        Program {
            variables,
            names,
            body,
            sites,
            precedence,
            found,
            outputs,
            diagnosed,
            is_sql,
            may_end_transactions,
        }
    }

    fn program(mut self) -> Result<Program> {
        let (found, mut precedence) =
            (self.declare("found", VariableType::Fixed(Type::Bool)), Precedence::Neither);
        while self.eat("#") {
            match self.expect_any(&["variable_conflict", "print_strict_params"])? {
                "variable_conflict" => {
                    precedence = match self.expect_any(&["error", "use_variable", "use_column"])? {
                        "use_variable" => Precedence::Variable,
                        "use_column" => Precedence::Column,
                        _ => Precedence::Neither,
                    }
                }
                _ if self.eat("off") => {}
                _ => return Err(Error::unsupported("print_strict_params")),
            }
        }
        let label = self.label()?;
        let body = self.block(label)?;
        self.eat(";");
        if self.at < self.pieces.len() {
            Err(self.unexpected())
        } else {
            Ok(self.finish(body, precedence, found))
        }
    }

    fn sql_program(mut self, statements: Vec<Statement>) -> Result<Program> {
        let returns = self.routine.is_some_and(|it| {
            it.returns.as_ref().map_or(!self.outputs.is_empty(), |ty| !ty.is(&Type::Void))
        });
        let (count, found) =
            (statements.len(), self.variable("found", VariableType::Fixed(Type::Bool)));
        let step = |(line, statement): (usize, Statement)| {
            let sql = self.site(statement.text().to_owned(), Ok(statement));
            Step {
                line,
                action: if returns && line == count {
                    Action::Result(sql)
                } else {
                    Action::Perform(sql)
                },
            }
        };
        let steps = (1..).zip(statements).map(step).collect();
        Ok(self.finish(
            Block { label: String::new(), variables: Vec::new(), steps, handlers: None },
            Precedence::Column,
            found,
        ))
    }

    fn variable(&mut self, name: &str, ty: VariableType) -> VariableId {
        let (name, line) = (name.to_owned(), self.line());
        self.variables.push(Declared {
            name,
            ty,
            is_constant: false,
            is_not_null: false,
            default: None,
            cursor: None,
            line,
        });
        self.variables.len() - 1
    }

    fn name(&mut self, name: &str, variable: Option<VariableId>) {
        self.names.push(Entry { outer: Some(self.scope), name: name.to_owned(), variable });
        self.scope = self.names.len() - 1;
    }

    fn declare(&mut self, name: &str, ty: VariableType) -> VariableId {
        let id = self.variable(name, ty);
        self.name(name, Some(id));
        id
    }

    /// Whether the innermost block has the name already.
    fn is_taken(&self, name: &str) -> bool {
        let chain =
            std::iter::successors(self.names.get(self.scope), |it| self.names.get(it.outer?));
        chain.take_while(|it| it.variable.is_some()).any(|it| it.name == name)
    }

    fn line(&self) -> usize {
        self.lines.get(self.at).or(self.lines.last()).copied().unwrap_or(1)
    }

    /// An unquoted word in lower case, or a sign. Nothing for any other token.
    fn word_at(&self, ahead: usize) -> &str {
        match self.pieces.get(self.at + ahead) {
            Some((Lexeme::Word { value, is_quoted: false }, _)) => value,
            Some((Lexeme::Period | Lexeme::Star | Lexeme::Other, range)) => {
                &self.text[range.clone()]
            }
            Some((Lexeme::Word { .. } | Lexeme::String(_), _)) | None => "",
        }
    }

    fn word(&self) -> &str {
        self.word_at(0)
    }

    /// The name that the token is, quoted or not. `$1` is one.
    fn name_at(&self, ahead: usize) -> Option<&str> {
        match self.pieces.get(self.at + ahead)? {
            (Lexeme::Word { value, .. }, _) => Some(value),
            _ => Some(self.word_at(ahead)).filter(|it| it.starts_with('$')),
        }
    }

    fn is_at(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.word_at(ahead) == word)
    }

    fn eat(&mut self, words: &str) -> bool {
        let found = self.is_at(words);
        self.at += if found { words.split(' ').count() } else { 0 };
        found
    }

    fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn expect_any(&mut self, choices: &[&'static str]) -> Result<&'static str> {
        self.eat_any(choices).ok_or_else(|| self.unexpected())
    }

    fn fault(&self, message: impl std::fmt::Display) -> Error {
        self.locate(error!(SYNTAX_ERROR, "{message}"))
    }

    fn locate(&self, error: Error) -> Error {
        error.within(format_args!(
            "compilation of PL/pgSQL function \"{}\" near line {}",
            self.names[0].name,
            self.line()
        ))
    }

    fn unexpected(&self) -> Error {
        match self.pieces.get(self.at) {
            Some((_, range)) => self
                .fault(format_args!("syntax error at or near \"{}\"", &self.text[range.clone()])),
            None => self.fault("syntax error at end of input"),
        }
    }

    fn identifier(&mut self) -> Result<String> {
        let name = self.name_at(0).map(str::to_owned).ok_or_else(|| self.unexpected())?;
        self.at += 1;
        Ok(name)
    }

    fn string(&mut self) -> Option<String> {
        let (Lexeme::String(text), _) = self.pieces.get(self.at)? else { return None };
        self.at += 1;
        Some(text.clone())
    }

    /// The parts of the dotted name that is next.
    fn dotted(&self) -> Vec<&str> {
        let part =
            |at: usize| self.name_at(2 * at).filter(|_| at == 0 || self.word_at(2 * at - 1) == ".");
        (0..).map_while(part).collect()
    }

    /// The variable that the next name starts with, and how many parts that takes.
    fn next_variable(&self) -> Option<(VariableId, usize)> {
        let parts = self.dotted();
        let has_fields = |id: VariableId| !matches!(self.variables[id].ty, VariableType::Fixed(_));
        parts.first().and_then(|_| find(&self.names, self.scope, &parts, has_fields))
    }

    fn unknown_variable(&self) -> Error {
        match self.dotted() {
            parts if parts.is_empty() => self.unexpected(),
            parts => self.fault(format_args!("\"{}\" is not a known variable", parts.join("."))),
        }
    }

    /// A variable, or a field of one, that can be assigned to.
    fn place(&mut self) -> Result<Place> {
        let (variable, used) = self.next_variable().ok_or_else(|| self.unknown_variable())?;
        if self.variables[variable].is_constant {
            return Err(self.locate(error!(
                ERROR_IN_ASSIGNMENT,
                "variable \"{}\" is declared CONSTANT", self.variables[variable].name
            )));
        }
        let field = self.dotted().get(used).map(|it| (*it).to_owned());
        self.at += 2 * (used + usize::from(field.is_some())) - 1;
        Ok(Place { variable, field })
    }

    fn text_of(&self, pieces: Range<usize>) -> &'a str {
        if pieces.is_empty() {
            ""
        } else {
            &self.text[self.pieces[pieces.start].1.start..self.pieces[pieces.end - 1].1.end]
        }
    }

    /// The text up to one of the `ends` outside all parentheses, which stays to be read.
    fn text_until(&mut self, ends: &[&str]) -> Result<&'a str> {
        let (start, mut depth) = (self.at, 0);
        while depth > 0 || !ends.contains(&self.word()) {
            match self.word() {
                "(" | "[" => depth += 1,
                ")" | "]" if depth == 0 => return Err(self.fault("mismatched parentheses")),
                ")" | "]" => depth -= 1,
                ";" if depth > 0 => return Err(self.fault("mismatched parentheses")),
                word if word == ";" || self.at >= self.pieces.len() => {
                    return Err(self.fault(format_args!(
                        "missing \"{}\" at end of SQL expression",
                        ends[0].to_ascii_uppercase()
                    )));
                }
                _ => {}
            }
            self.at += 1;
        }
        if start == self.at {
            Err(self.fault("missing expression"))
        } else {
            Ok(self.text_of(start..self.at))
        }
    }

    fn site(&mut self, text: String, statement: Result<Statement>) -> Sql {
        self.sites += 1;
        Sql { site: self.sites - 1, text, statement, scope: self.scope }
    }

    fn parsed(&mut self, text: String, statement: Result<Statement>) -> Result<Sql> {
        match statement {
            Err(error) if error.state == SqlState::SYNTAX_ERROR => Err(self.locate(error)),
            statement => Ok(self.site(text, statement)),
        }
    }

    fn sql(&mut self, text: String) -> Result<Sql> {
        let statement = parse(&text).and_then(|mut all| {
            all.pop().ok_or_else(|| error!(SYNTAX_ERROR, "missing SQL statement"))
        });
        self.parsed(text, statement)
    }

    fn expression(&mut self, ends: &[&str]) -> Result<Sql> {
        let text = self.text_until(ends)?;
        self.sql(format!("SELECT {text}"))
    }

    /// One that follows `words`, if they are next.
    fn expression_after(&mut self, words: &str, ends: &[&str]) -> Result<Option<Sql>> {
        self.eat(words).then(|| self.expression(ends)).transpose()
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }
}
