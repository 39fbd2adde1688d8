//! A program for some types of arguments, and its calls.

use std::cell::RefCell;
use std::rc::Rc;

use freshet_bind::{BindContext, Resolver};
use freshet_catalog::{Event, Object, Routine, RoutineType, Trigger};
use freshet_expr::Scalar;
use freshet_repr::{Arena, Array, Column, Datum, Dimension, Error, Result, Row, Type, bail, error};
use freshet_syntax::tree::{DeclaredType, TypeName};

use crate::host::{Host, Reach};
use crate::program::{Program, VariableType};
use crate::run::{Frame, Site, Value};

pub struct Instance<H: Host> {
    pub(crate) program: Rc<Program>,
    /// As an error's context names it.
    pub(crate) title: Rc<str>,
    /// Each with the place of its argument, if it has one.
    parameters: Vec<(Column, Option<usize>)>,
    pub(crate) returns: Column,
    pub(crate) returns_set: bool,
    is_strict: bool,
    pub(crate) is_procedure: bool,
    types: RefCell<Option<(H::Stamp, Rc<Types>)>>,
    pub(crate) sites: Vec<RefCell<Option<Rc<Site<H>>>>>,
}

/// Those of the variables as one catalog has them, and the casts that were needed.
pub(crate) struct Types {
    /// `Unknown` for a variable that takes any.
    pub declared: Vec<Column>,
    pub casts: RefCell<Vec<(Type, Column, Cast)>>,
}

/// Over the value as `Column(0)`.
pub(crate) type Cast = Rc<(Reach, Scalar)>;

/// What has fired a trigger.
pub struct TriggerCall<'a> {
    pub name: &'a str,
    pub trigger: &'a Trigger,
    pub event: Event,
    pub table: &'a Object,
    pub schema: &'a str,
    pub old: Option<&'a Row>,
    pub new: Option<&'a Row>,
    /// The old rows and the new ones.
    pub transitions: [&'a [Row]; 2],
}

pub(crate) fn declared_types(
    program: &Program,
    (parameters, returns): (&[Column], &Column),
    context: &BindContext<'_>,
) -> Result<Vec<Column>> {
    let (mut names, mut declared) = (Resolver::new(context), Vec::<Column>::new());
    for (id, variable) in program.variables.iter().enumerate() {
        let column = match &variable.ty {
            VariableType::Parameter => parameters[id].clone(),
            VariableType::Result => returns.clone(),
            VariableType::Written(written) => match names.routine_type(written)? {
                RoutineType::Value(column)
                    if !matches!(
                        column.ty.element().unwrap_or(&column.ty),
                        Type::Void | Type::Unknown
                    ) && column.ty != Type::array_of(Type::any_record()) =>
                {
                    column
                }
                _ => bail!(
                    FEATURE_NOT_SUPPORTED,
                    "variable \"{}\" has pseudo-type {}",
                    variable.name,
                    written.name
                ),
            },
            VariableType::Like(other, None) => declared[*other].clone(),
            VariableType::Like(other, Some(field)) => {
                match declared[*other].ty.fields().iter().find(|it| it.name == *field) {
                    Some(column) => column.clone(),
                    None => {
                        // It is a table that has the name of a variable.
                        let name = [program.variables[*other].name.clone(), field.clone()]
                            .into_iter()
                            .collect();
                        let written = DeclaredType {
                            name: TypeName { name, ..TypeName::default() },
                            is_of_column: true,
                        };
                        names
                            .routine_type(&written)?
                            .value()
                            .cloned()
                            .ok_or_else(|| Error::internal("a column has no type"))?
                    }
                }
            }
            VariableType::RowOf(name) => {
                let column =
                    names.column_type(&TypeName { name: name.clone(), ..TypeName::default() });
                column
                    .ok()
                    .filter(|it| it.ty.is_record())
                    .ok_or_else(|| error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist"))?
            }
            VariableType::Fixed(ty) => Column::new("", ty.clone()),
            VariableType::Any => Column::new("", Type::Unknown),
        };
        declared.push(column);
    }
    Ok(declared)
}

impl<H: Host> Instance<H> {
    /// For calls with these types. A trigger function returns the rows of its table.
    pub fn new(
        program: Rc<Program>,
        title: &str,
        routine: Option<&Routine>,
        (arguments, returns): (&[Type], &Type),
    ) -> Instance<H> {
        let (mut inputs, mut outputs) = (0.., 0..);
        let own = routine.map_or(&[][..], |it| &it.parameters);
        let is_procedure = routine.is_some_and(|it| it.returns.is_none());
        let parameters = own.iter().map(|parameter| {
            let input =
                if parameter.mode.is_input() || is_procedure { inputs.next() } else { None };
            let output = parameter.mode.is_output().then(|| outputs.next()).flatten();
            let ty = match (input, output) {
                (Some(at), _) => arguments[at].clone(),
                (None, Some(at)) if program.outputs.len() > 1 => returns.fields()[at].ty.clone(),
                (None, _) => returns.clone(),
            };
            (
                Column {
                    domain: parameter.ty.value().and_then(|it| it.domain),
                    ..Column::new(&parameter.name, ty)
                },
                input,
            )
        });
        let domain = routine.and_then(|it| it.returns.as_ref()?.value()?.domain);
        Instance {
            title: title.into(),
            parameters: parameters.collect(),
            returns: Column { domain, ..Column::new("", returns.clone()) },
            returns_set: routine.is_some_and(|it| it.returns_set),
            is_strict: routine.is_some_and(|it| it.traits.is_strict),
            is_procedure,
            types: RefCell::new(None),
            sites: (0..program.sites).map(|_| RefCell::new(None)).collect(),
            program,
        }
    }

    fn types(&self, host: &mut H) -> Result<Rc<Types>> {
        if let Some((_, types)) =
            self.types.borrow().as_ref().filter(|(stamp, _)| host.holds(stamp))
        {
            return Ok(Rc::clone(types));
        }
        let parameters = Vec::from_iter(self.parameters.iter().map(|it| it.0.clone()));
        let declared = host.binding(None, |context| {
            declared_types(&self.program, (&parameters, &self.returns), context)
        });
        let declared = declared
            .map_err(|error| error.within(format_args!("compilation of {}", self.title)))?;
        let types = Rc::new(Types { declared, casts: RefCell::default() });
        self.types.replace(Some((host.stamp(), Rc::clone(&types))));
        Ok(types)
    }

    /// Each row has one value, and there is one row unless it returns a set.
    pub fn call(&self, host: &mut H, arguments: &[Datum<'_>]) -> Result<Vec<Row>> {
        if self.is_strict && arguments.iter().any(Datum::is_null) {
            return Ok(Vec::from_iter((!self.returns_set).then(|| Row::pack([Datum::Null]))));
        }
        let types = self.types(host)?;
        let mut frame = Frame::new(self, host, types, None);
        for (value, (_, place)) in frame.values.iter_mut().zip(&self.parameters) {
            place.inspect(|at| value.row = Row::pack([arguments[*at]]));
        }
        frame.run()
    }

    /// Gives the row that it returns, if that counts.
    pub fn fire(&self, host: &mut H, call: &TriggerCall<'_>) -> Result<Option<Row>> {
        let TriggerCall { name, trigger, event, table, schema, old, new, transitions: _ } = *call;
        let (types, arena) = (self.types(host)?, Arena::new());
        let mut frame = Frame::new(self, host, types, Some(call));
        for (value, row) in frame.values.iter_mut().zip([new, old]) {
            *value = Value::new(
                row.map_or(Datum::Null, |it| Datum::Record(it.as_ref())),
                self.returns.ty.clone(),
            );
        }
        let count = trigger.arguments.len() as i32;
        let arguments = trigger.arguments.iter().map(|it| Datum::Text(it));
        let arguments = (count > 0)
            .then(|| Array::new(&arena, &[Dimension { lower: 0, length: count }], arguments))
            .transpose()?;
        let level = if trigger.is_for_rows { "ROW" } else { "STATEMENT" };
        let facts = [name, trigger.moment.word(), level, event.word()]
            .map(Datum::Text)
            .into_iter()
            .chain([Datum::Int(table.id.0 as i64)]);
        let facts = facts.chain([&*table.name, &table.name, schema].map(Datum::Text));
        let facts =
            facts.chain([Datum::Int(count.into()), arguments.map_or(Datum::Null, Datum::Array)]);
        frame.values[2..]
            .iter_mut()
            .zip(facts)
            .for_each(|(value, fact)| value.row = Row::pack([fact]));
        Ok(match frame.run()?.first().map(|it| it.as_ref().first()) {
            Some(Datum::Record(row)) => Some(row.to_row()),
            _ => None,
        })
    }
}
