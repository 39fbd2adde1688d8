//! One test case: a schema, queries over it, and the commits that they are followed through.

use std::fmt;

use super::tree::Tree;
use super::types::column_names;

#[derive(Clone)]
pub struct Scenario {
    /// Tables and their indexes.
    pub schema: Vec<String>,
    /// Transactions. The views and queries are created after the first.
    pub transactions: Vec<Transaction>,
    /// Views that the queries may read.
    pub views: Vec<View>,
    pub queries: Vec<Query>,
}

#[derive(Clone)]
pub struct Transaction {
    pub statements: Vec<String>,
    pub commits: bool,
}

#[derive(Clone)]
pub struct View {
    pub name: String,
    pub query: Tree,
    pub materialized: bool,
    pub indexed: bool,
}

#[derive(Clone)]
pub struct Query {
    /// The name of its materialized view.
    pub name: String,
    pub tree: Tree,
    pub leeway: Leeway,
}

/// The ways in which a query may differ from PostgreSQL, because SQL leaves them open.
#[derive(Clone, Copy, Default)]
pub struct Leeway {
    /// It picks one of several equal numerics.
    pub spelling: bool,
    /// It can fail on some row, and whether that row is reached depends on the plan.
    pub errors: bool,
}

impl Transaction {
    pub fn sql(&self) -> String {
        match (self.statements.as_slice(), self.commits) {
            ([only], true) => only.clone(),
            (statements, commits) => {
                let statements: String = statements.iter().map(|it| format!("{it};\n")).collect();
                format!("BEGIN;\n{statements}{}", if commits { "COMMIT" } else { "ROLLBACK" })
            }
        }
    }
}

fn create_view(kind: &str, name: &str, query: &Tree) -> String {
    format!("CREATE {kind} {name} ({}) AS {query}", column_names(query.types().len()))
}

impl View {
    pub fn create_plain(&self) -> String {
        let fenced = Tree::text(self.query.clone().fence().for_postgres());
        create_view("VIEW", &self.name, &Tree::new(self.query.role.clone(), "$0", [fenced]))
    }

    pub fn create(&self) -> String {
        let kind = if self.materialized { "MATERIALIZED VIEW" } else { "VIEW" };
        let mut sql = create_view(kind, &self.name, &self.query);
        if self.indexed {
            sql += &format!(";\nCREATE INDEX ON {} (c0)", self.name);
        }
        sql
    }
}

impl Query {
    pub fn create(&self) -> String {
        create_view("MATERIALIZED VIEW", &self.name, &self.tree)
    }

    pub fn read_view(&self) -> String {
        format!("SELECT * FROM {}", self.name)
    }
}

/// A script for an empty database that ends with the reads of the last commit.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut transactions = (self.transactions.iter())
            .map(|transaction| (!transaction.statements.is_empty()).then(|| transaction.sql()));
        let mut script = self.schema.clone();
        script.extend(transactions.next().flatten());
        script.extend(self.views.iter().map(View::create));
        script.extend(self.queries.iter().map(Query::create));
        script.extend(transactions.flatten());
        script.extend(self.queries.iter().flat_map(|it| [it.read_view(), it.tree.to_string()]));
        script.iter().try_for_each(|statement| writeln!(f, "{statement};"))
    }
}
