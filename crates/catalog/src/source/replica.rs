//! What a table knows of the PostgreSQL table that it follows.

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub is_partitioned: bool,
    /// For each column of the table: its name, type and modifier upstream.
    pub columns: Vec<(String, u32, i32)>,
}
