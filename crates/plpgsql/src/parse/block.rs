//! Blocks: their declarations and their handlers.

use freshet_repr::{Result, SqlState, Type, bail, error, stack};
use freshet_syntax::parse_type;
use freshet_syntax::tree::{DeclaredType, TypeName};

use super::Parser;
use crate::condition::{Condition, state_of_code, states_named};
use crate::program::{Block, Handlers, Step, VariableId, VariableType};

/// Of blocks, loops and conditions within each other.
const MAX_DEPTH: usize = 500;

/// The words that cannot name a variable.
const RESERVED: &str = "all begin by case declare else end execute for foreach from if in into loop not null or strict then to using when while";

impl Parser<'_> {
    /// Empty if none is next.
    pub(super) fn label(&mut self) -> Result<String> {
        if !self.eat("<<") {
            return Ok(String::new());
        }
        let label = self.identifier()?;
        self.expect(">>").map(|()| label)
    }

    pub(super) fn end_label(&mut self, label: &str) -> Result<()> {
        match self.name_at(0).map(str::to_owned) {
            Some(own) if label.is_empty() => {
                Err(self.fault(format_args!("end label \"{own}\" specified for unlabeled block")))
            }
            Some(own) if own != label => Err(self
                .fault(format_args!("end label \"{own}\" differs from block's label \"{label}\""))),
            own => {
                self.at += usize::from(own.is_some());
                Ok(())
            }
        }
    }

    /// Reads what has names of its own, and can be left by its label.
    pub(super) fn labelled<T>(
        &mut self,
        label: &str,
        is_loop: bool,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.scope;
        self.name(label, None);
        self.labels.push((label.to_owned(), is_loop));
        let item = read(self)?;
        self.labels.pop();
        self.scope = outer;
        self.end_label(label).map(|()| item)
    }

    pub(super) fn block(&mut self, label: String) -> Result<Block> {
        self.labelled(&label, false, |parser| {
            let mut variables = Vec::new();
            while parser.eat("declare") {
                while !matches!(parser.word(), "begin" | "declare") {
                    variables.extend(parser.declaration()?);
                }
            }
            parser.expect("begin")?;
            let steps = parser.steps()?;
            let handlers = parser.eat("exception").then(|| parser.handlers()).transpose()?;
            parser.expect("end").map(|()| Block {
                label: label.clone(),
                variables,
                steps,
                handlers,
            })
        })
    }

    /// Up to the word that ends them.
    pub(super) fn steps(&mut self) -> Result<Vec<Step>> {
        self.depth += 1;
        if self.depth > stack::scaled(MAX_DEPTH).max(50) {
            bail!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded");
        }
        let mut steps = Vec::new();
        while !matches!(self.word(), "end" | "else" | "elsif" | "elseif" | "when" | "exception")
            || self.is_at_assignment()
        {
            let line = self.line();
            steps.extend(self.action()?.map(|action| Step { line, action }));
            self.expect(";")?;
        }
        self.depth -= 1;
        Ok(steps)
    }

    fn handlers(&mut self) -> Result<Handlers> {
        let variables =
            ["sqlstate", "sqlerrm"].map(|name| self.declare(name, VariableType::Fixed(Type::Text)));
        variables.iter().for_each(|id| self.variables[*id].is_constant = true);
        let mut clauses = Vec::new();
        while clauses.is_empty() || self.is_at("when") {
            self.expect("when")?;
            let mut conditions = Vec::new();
            while conditions.is_empty() || self.eat("or") {
                match self.eat("others") {
                    true => conditions.push(Condition::Others),
                    false => {
                        conditions.extend(self.condition()?.0.into_iter().map(Condition::State))
                    }
                }
            }
            self.expect("then")?;
            clauses.push((conditions, self.steps()?));
        }
        Ok(Handlers { variables, clauses })
    }

    /// With its name.
    pub(super) fn condition(&mut self) -> Result<(Vec<SqlState>, String)> {
        if self.eat("sqlstate") {
            let code = self.string().ok_or_else(|| self.unexpected())?;
            return Ok((
                vec![state_of_code(&code).ok_or_else(|| self.fault("invalid SQLSTATE code"))?],
                code,
            ));
        }
        let name = self.identifier()?;
        Ok((states_named(&name).map_err(|it| self.locate(it))?, name))
    }

    pub(super) fn new_name(&mut self) -> Result<String> {
        if RESERVED.split(' ').any(|word| word == self.word()) {
            return Err(self.unexpected());
        }
        let name = self.identifier()?;
        if self.is_taken(&name) {
            Err(self.fault(format_args!("duplicate declaration at or near \"{name}\"")))
        } else {
            Ok(name)
        }
    }

    /// An alias makes no variable.
    fn declaration(&mut self) -> Result<Option<VariableId>> {
        let (line, name) = (self.line(), self.new_name()?);
        if self.eat("alias for") {
            let missing = || {
                error!(UNDEFINED_OBJECT, "variable \"{}\" does not exist", self.dotted().join("."))
            };
            let (id, used) = self.next_variable().ok_or_else(missing)?;
            self.at += 2 * used - 1;
            self.name(&name, Some(id));
            return self.expect(";").map(|()| None);
        }
        let id = match self.bound_cursor(&name)? {
            Some(id) => id,
            None => {
                let is_constant = self.eat("constant");
                let ty = self.variable_type(&[";", ":=", "=", "default", "not", "collate"])?;
                if self.eat("collate") {
                    let collation = self.text_until(&[";", ":=", "=", "default", "not"])?;
                    if !["\"C\"", "\"POSIX\"", "\"default\"", "ucs_basic"]
                        .contains(&collation.trim_start_matches("pg_catalog."))
                    {
                        bail!(
                            UNDEFINED_OBJECT,
                            "collation {collation} for encoding \"UTF8\" does not exist"
                        );
                    }
                }
                let is_not_null = self.eat("not null");
                let default = self
                    .eat_any(&[":=", "=", "default"])
                    .map(|_| self.expression(&[";"]))
                    .transpose()?;
                if is_not_null && default.is_none() {
                    let error = error!(
                        NULL_VALUE_NOT_ALLOWED,
                        "variable \"{name}\" must have a default value, since it's declared NOT NULL"
                    );
                    return Err(self.locate(error));
                }
                let id = self.declare(&name, ty);
                let variable = &mut self.variables[id];
                (variable.is_constant, variable.is_not_null, variable.default) =
                    (is_constant, is_not_null, default);
                id
            }
        };
        self.variables[id].line = line;
        self.expect(";").map(|()| Some(id))
    }

    pub(super) fn variable_type(&mut self, ends: &[&str]) -> Result<VariableType> {
        let parts = Vec::from_iter(self.dotted().into_iter().map(str::to_owned));
        let length = (2 * parts.len()).saturating_sub(1);
        if parts.is_empty() || self.word_at(length) != "%" {
            let text = self.text_until(ends)?;
            let name = parse_type(text).map_err(|error| self.locate(error))?;
            return Ok(VariableType::Written(DeclaredType { name, is_of_column: false }));
        }
        let like = self.next_variable().filter(|(_, used)| parts.len() <= used + 1);
        self.at += length + 1;
        let name = parts.iter().cloned().collect();
        Ok(match (self.expect_any(&["type", "rowtype"])?, like) {
            ("rowtype", _) => VariableType::RowOf(name),
            (_, Some((id, used))) => VariableType::Like(id, parts.get(used).cloned()),
            (_, None) => VariableType::Written(DeclaredType {
                name: TypeName { name, ..TypeName::default() },
                is_of_column: true,
            }),
        })
    }
}
