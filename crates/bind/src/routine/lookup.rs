//! Finding routines by their names, and the types of their signatures.

use std::sync::Arc;

use freshet_catalog::{
    Mode, Name, Namespace, Object, ObjectKind, Privileges, RoutineParameter, RoutineType,
};
use freshet_repr::{Column, Result, SqlState, Type, bail, error};
use freshet_syntax::tree::{DeclaredType, ObjectName, Subject};

use crate::names::{Names, Resolver, missing_relation, spelling};
use crate::object::{column_named, missing_column};

fn key(name: &ObjectName) -> String {
    spelling(&name.parts()) + "()"
}

impl Resolver<'_> {
    /// All that the name can mean, those of the first schema first.
    pub fn routines(&mut self, name: &ObjectName) -> Result<Vec<Arc<Object>>> {
        if !self.catalog.has_routines() {
            return Ok(Vec::new());
        }
        let schemas = match (self.source, self.qualifier(name)?) {
            (Names::Stored(stored), _) => {
                let key = key(name);
                let meant =
                    stored.types.range(key.clone()..).take_while(|(own, _)| own.starts_with(&key));
                return Ok(meant.filter_map(|(_, id)| self.catalog.get(*id).cloned()).collect());
            }
            (Names::SearchPath(_), Some(schema)) => {
                let schema = self.find_schema(schema);
                schema.iter().try_for_each(|it| self.authority.require(Privileges::USAGE, it))?;
                Vec::from_iter(schema)
            }
            // A temporary function could stand in for any other, so it has to be named with its schema.
            (Names::SearchPath(path), None) => path
                .iter()
                .filter(|it| *it != "pg_temp")
                .filter_map(|it| self.find_usable_schema(it))
                .collect(),
        };
        Ok(schemas
            .iter()
            .flat_map(|schema| self.catalog.routines_named(schema.id, name.bare()))
            .cloned()
            .collect())
    }

    pub(crate) fn note_routine(&mut self, name: &ObjectName, routine: &Object) {
        self.reads.objects.insert(routine.id);
        self.dependencies.insert(routine.id);
        self.needs.add(Privileges::EXECUTE, routine.id, []);
        if self.is_defining() {
            self.meanings.types.insert(format!("{}{}", key(name), routine.id), routine.id);
        }
        if let Some(mentions) = &mut self.mentions {
            mentions.types.push((name.position().0, name.0.len(), routine.id));
        }
    }

    /// The type of a parameter, a result or a variable.
    pub fn routine_type(&mut self, written: &DeclaredType) -> Result<RoutineType> {
        let name = &written.name.name;
        if written.is_of_column {
            let Some((relation, column)) = name.split_last() else {
                bail!(SYNTAX_ERROR, "improper %TYPE reference (too few dotted names): {name}");
            };
            let column = match self.find_object(&relation, Namespace::Type)? {
                Some(ref object) if let Some(ty) = object.item.user_type() => ty
                    .fields()
                    .iter()
                    .find(|it| it.name == column.value)
                    .cloned()
                    .ok_or_else(|| missing_column(object)(&column.value))?,
                _ => {
                    let relation = self.relation(&relation)?;
                    relation.item.columns()[column_named(&relation, &column.value)?].clone()
                }
            };
            self.dependencies
                .extend(column.ty.user_types().iter().map(|it| it.id).chain(column.domain));
            let ty = if written.name.is_array { Type::array_of(column.ty) } else { column.ty };
            return Ok(RoutineType::Value(Column {
                name: String::new(),
                nullable: true,
                ty,
                ..column
            }));
        }
        if self.qualifier(name)?.is_none_or(|it| it == "pg_catalog") && !written.name.is_array {
            if let Some(pseudo) = RoutineType::pseudo(name.bare()) {
                return Ok(pseudo);
            }
            let others = "any anycompatiblenonarray anycompatiblemultirange anycompatiblerange anymultirange anyrange cstring event_trigger internal";
            if others.split(' ').any(|it| it == name.bare()) {
                fail!(
                    name.position(),
                    FEATURE_NOT_SUPPORTED,
                    "the type {} is not supported",
                    name.bare()
                );
            }
        }
        self.column_type(&written.name).map(RoutineType::Value)
    }

    /// As [`Resolver::look_up`], for any kind of object.
    pub fn look_up_subject(
        &mut self,
        kind: ObjectKind,
        subject: &Subject,
    ) -> Result<Result<Arc<Object>>> {
        let (word, name) = (kind.word(), &subject.name);
        if let Some(on) = &subject.on {
            let relation = match self.look_up(ObjectKind::Table, on)? {
                Ok(relation) => relation,
                Err(missing) if missing.state == SqlState::UNDEFINED_TABLE => {
                    return Ok(Err(missing_relation(on)));
                }
                missing => return Ok(missing),
            };
            let found = self.find(Name(kind.namespace()(relation.id), name.to_string()));
            let mut above = self
                .catalog
                .lineage(relation.id)
                .skip(1)
                .filter(|_| found.is_none() && kind == ObjectKind::Trigger);
            if let Some(owner) = above.find(|it| {
                self.catalog
                    .triggers(it.id)
                    .any(|(own, it)| it.is_for_rows && own.name == name.bare())
            }) {
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "trigger {name} on table {} belongs to table {}",
                    relation.name,
                    owner.name
                );
            }
            return Ok(found.ok_or_else(|| {
                error!(
                    UNDEFINED_OBJECT,
                    "{word} \"{name}\" for table \"{}\" does not exist", relation.name
                )
            }));
        } else if !kind.is_routine() {
            return self.look_up(kind, name);
        }
        if let Err(missing) = self.given_schema(name) {
            return Ok(Err(missing));
        }
        let (dependencies, mut found) = (self.dependencies.clone(), self.routines(name)?);
        let word = if kind == ObjectKind::Routine { "function" } else { word };
        let Some(parameters) = &subject.parameters else {
            found.retain(|it| {
                kind == ObjectKind::Routine
                    || (kind == ObjectKind::Procedure)
                        == (it.item.object_kind() == Some(ObjectKind::Procedure))
            });
            found.dedup_by_key(|it| it.full_name().1);
            if found.len() > 1 {
                return Err(error!(AMBIGUOUS_FUNCTION, "{word} name \"{name}\" is not unique")
                    .with_hint(format!(
                        "Specify the argument list to select the {word} unambiguously."
                    )));
            }
            return Ok(found.pop().ok_or_else(|| {
                error!(UNDEFINED_FUNCTION, "could not find a {word} named \"{name}\"")
            }));
        };
        let mut types = Vec::new();
        for parameter in parameters.iter().filter(|it| it.mode.is_none_or(Mode::is_input)) {
            match self.routine_type(&parameter.ty) {
                Ok(ty) => types.push(ty),
                Err(missing)
                    if matches!(
                        missing.state,
                        SqlState::UNDEFINED_OBJECT | SqlState::INVALID_SCHEMA_NAME
                    ) =>
                {
                    return Ok(Err(missing));
                }
                Err(error) => return Err(error),
            }
        }
        self.dependencies = dependencies;
        let are_same = |own: Vec<&RoutineParameter>| {
            own.len() == types.len() && own.iter().zip(&types).all(|(own, ty)| own.ty.is_same(ty))
        };
        let has_modes = parameters.iter().any(|it| it.mode.is_some());
        let is_meant = |it: &Arc<Object>| {
            it.item.routine().is_some_and(|it| {
                are_same(it.inputs().collect())
                    || (!has_modes
                        && kind != ObjectKind::Function
                        && are_same(it.arguments().collect()))
            })
        };
        let listed =
            || Vec::from_iter(types.iter().map(|it| self.naming().routine_type(it))).join(", ");
        found.retain(is_meant);
        if found.iter().any(|it| it.parent == found[0].parent && it.id != found[0].id) {
            bail!(AMBIGUOUS_FUNCTION, "{word} name \"{name}\" is not unique");
        }
        Ok(found.into_iter().next().ok_or_else(|| {
            error!(UNDEFINED_FUNCTION, "{word} {name}({}) does not exist", listed())
        }))
    }
}
