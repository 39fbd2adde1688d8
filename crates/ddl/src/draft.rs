//! The change to the catalog that one statement is making.
//!
//! For `ALTER TABLE t ADD c int, ADD UNIQUE (c)`, the first action leaves a step that revises `t`,
//! and a catalog in which `t` has the column. The second is bound against that catalog.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use freshet_bind::{
    AlterStep, Assigned, BindContext, Binder, Bound, Clause, Command, Described, RowScope,
};
use freshet_catalog::{
    Authority, Catalog, CatalogReads, Durable, Name, Needs, Object, ObjectKind, Operation,
};
use freshet_expr::Scalar;
use freshet_repr::{Column, Error, ObjectId, Result, ShardId, SqlState, Type};
use freshet_syntax::Statement;
use freshet_syntax::tree::{Expr, ObjectName, TypeName};

use crate::pinned_plan::check_same_form;

pub struct Draft<'a> {
    /// Its catalog is the one that the statement found.
    pub session: &'a BindContext<'a>,
    pub statement: &'a Statement,
    pub authority: Authority<'a>,
    /// As the steps so far leave it.
    pub catalog: Catalog,
    pub steps: Vec<AlterStep>,
    pub reads: CatalogReads,
    /// The privileges that are checked at the end.
    pub needs: Needs,
    /// What has been named since the last object was made. The next one depends on it.
    pub dependencies: BTreeSet<ObjectId>,
    pub notices: Vec<Error>,
}

impl<'a> Draft<'a> {
    pub fn new(session: &'a BindContext<'a>, statement: &'a Statement) -> Draft<'a> {
        let authority = session.catalog.authority(session.role, session.database);
        let objects = authority.roles.iter().copied().collect();
        Draft {
            session,
            statement,
            authority,
            catalog: session.catalog.clone(),
            steps: Vec::new(),
            reads: CatalogReads { objects, ..CatalogReads::default() },
            needs: Needs::default(),
            dependencies: BTreeSet::new(),
            notices: statement.notices.clone(),
        }
    }

    pub fn finish(self, (command, columns): Described, parameters: &[Type]) -> Result<Bound> {
        self.needs.check(&self.authority)?;
        let (parameters, reads) = (parameters.to_vec(), Arc::new(self.reads));
        Ok(Bound { command, parameters, columns, reads, notices: self.notices })
    }

    pub fn command(&mut self, tag: &str) -> Command {
        Command::Ddl { steps: take(&mut self.steps), tag: tag.to_owned() }
    }

    /// Those of the steps that change only the catalog.
    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.steps
            .iter()
            .flat_map(|step| if let AlterStep::Catalog(it) = step { &**it } else { &[] })
    }

    /// The session, with the catalog as it is now.
    pub fn context(&self) -> BindContext<'_> {
        BindContext { catalog: &self.catalog, ..*self.session }
    }

    /// Lends a binder, and keeps what that has read, needed and named.
    pub fn bind<T>(&mut self, bind: impl FnOnce(&mut Binder<'_>) -> T) -> T {
        let context = BindContext { catalog: &self.catalog, variables: None, ..*self.session };
        // A definition outlives its statement, so it can have no parameters.
        let mut binder = Binder::new(&context, None);
        binder.names.guards_types = true;
        (binder.names.reads, binder.names.dependencies) =
            (take(&mut self.reads), take(&mut self.dependencies));
        let bound = bind(&mut binder);
        self.needs.append(binder.names.needs);
        (self.reads, self.dependencies) = (binder.names.reads, binder.names.dependencies);
        bound
    }

    pub fn new_id(&self) -> u64 {
        (self.session.new_id)()
    }

    pub fn new_shard(&self, retain_history: u64) -> Durable {
        Durable { shard: ShardId(self.new_id()), retain_history }
    }

    pub fn get(&self, id: ObjectId) -> Result<Arc<Object>> {
        let object = self.catalog.get(id).cloned();
        object.ok_or_else(|| Error::internal(format_args!("object {id} has gone")))
    }

    /// The statement relies on there being no others.
    pub fn dependents(&mut self, id: ObjectId) -> Vec<Arc<Object>> {
        self.reads.depended_on.insert(id);
        self.catalog.dependents(id).cloned().collect()
    }

    pub fn apply(&mut self, operation: Operation) -> Result<()> {
        self.catalog.apply(&operation)?;
        self.reads.objects.insert(operation.target());
        if let Some(AlterStep::Catalog(operations)) = self.steps.last_mut() {
            operations.push(operation);
        } else {
            self.steps.push(AlterStep::Catalog(vec![operation]));
        }
        Ok(())
    }

    pub fn apply_all(&mut self, operations: impl IntoIterator<Item = Operation>) -> Result<()> {
        operations.into_iter().try_for_each(|operation| self.apply(operation))
    }

    pub fn create(&mut self, object: Object) -> Result<()> {
        self.apply(Operation::Create(Arc::new(object)))
    }

    pub fn replace(&mut self, object: Object) -> Result<()> {
        self.catalog.get(object.id).map_or(Ok(()), |old| check_same_form(old, &object))?;
        self.apply(Operation::Replace(Arc::new(object)))
    }

    /// Changes an object so that the statement that created it no longer describes it.
    pub fn change(&mut self, id: ObjectId, change: impl FnOnce(&mut Object)) -> Result<()> {
        let mut object = Object::clone(&*self.get(id)?);
        object.create_sql.clear();
        object.item.definitions_mut().for_each(|it| _ = it.bound.take());
        change(&mut object);
        self.replace(object)
    }

    pub fn notice(&mut self, message: impl Into<String>) {
        self.notices.push(Error::new(SqlState::SUCCESSFUL_COMPLETION, message.into()));
    }

    /// Fails, unless the statement has an `IF [NOT] EXISTS` that allows it.
    pub fn skip_or_fail(&mut self, is_allowed: bool, reason: Error) -> Result<()> {
        const DUPLICATES: [SqlState; 5] = [
            SqlState::DUPLICATE_COLUMN,
            SqlState::DUPLICATE_DATABASE,
            SqlState::DUPLICATE_OBJECT,
            SqlState::DUPLICATE_SCHEMA,
            SqlState::DUPLICATE_TABLE,
        ];
        if !is_allowed {
            return Err(reason);
        }
        let is_duplicate = DUPLICATES.contains(&reason.state);
        let state = if is_duplicate { reason.state } else { SqlState::SUCCESSFUL_COMPLETION };
        self.notices.push(Error::new(state, format!("{}, skipping", reason.message)));
        Ok(())
    }
}

/// What was written, to what it means.
impl Draft<'_> {
    pub fn find(&mut self, name: Name) -> Option<Arc<Object>> {
        self.bind(|binder| binder.names.find(name))
    }

    pub fn find_schema(&mut self, name: &str) -> Option<Arc<Object>> {
        self.bind(|binder| binder.names.find_schema(name))
    }

    pub fn relation(&mut self, name: &ObjectName) -> Result<Arc<Object>> {
        self.bind(|binder| binder.names.relation(name))
    }

    pub fn own_relation(&mut self, name: &ObjectName) -> Result<Arc<Object>> {
        self.bind(|binder| binder.names.own_relation(name))
    }

    pub fn object(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Arc<Object>> {
        self.bind(|binder| binder.names.object(kind, name))
    }

    pub fn own_object(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Arc<Object>> {
        let object = self.object(kind, name)?;
        self.authority.require_owner(&object).map(|()| object)
    }

    pub fn creation_schema(&mut self, name: &ObjectName) -> Result<(ObjectId, String)> {
        self.bind(|binder| binder.names.creation_schema(name))
    }

    pub fn data_type(&mut self, written: &TypeName) -> Result<(Type, i32)> {
        self.bind(|binder| binder.names.data_type(written))
    }

    pub fn column_type(&mut self, written: &TypeName) -> Result<Column> {
        self.bind(|binder| binder.names.column_type(written))
    }

    pub fn condition(&mut self, written: &Expr, clause: Clause, on: &Object) -> Result<Scalar> {
        self.bind(|binder| binder.row_condition(written, clause, on))
    }

    pub fn expression(
        &mut self,
        written: &Expr,
        clause: Clause,
        scope: Option<&RowScope<'_>>,
        assigned: Assigned<'_>,
    ) -> Result<(Scalar, Type)> {
        self.bind(|binder| binder.standalone(written, clause, scope, assigned))
    }
}
