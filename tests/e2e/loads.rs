//! Stages and `COPY INTO`.

mod conflicts;
mod faults;
mod formats;
mod growth;
mod history;
mod parquet;
mod purging;
mod queries;
mod rejections;
mod s3;
mod spellings;

const TABLE: &str = "CREATE TABLE t (k int PRIMARY KEY, v text)";

fn lines(keys: std::ops::Range<usize>) -> String {
    keys.map(|k| format!("{k},value {k}\n")).collect()
}
