//! The clock, commit order, read holds and clusters.

pub struct Config {
    pub data_dir: std::path::PathBuf,
    /// Threads of the cluster `default`.
    pub workers: usize,
}

pub struct Coordinator(());

/// Keeps every other transaction from committing while it lives.
pub struct Priority(());

impl Coordinator {
    /// The newest catalog.
    pub fn catalog(&self) -> freshet_catalog::Catalog {
        todo!()
    }

    pub fn new_id(&self) -> u64 {
        todo!()
    }

    pub fn shard_rows(&self, _shard: freshet_repr::ShardId) -> Option<u64> {
        todo!()
    }

    /// False once storage has failed, after which nothing commits.
    pub fn is_healthy(&self) -> bool {
        todo!()
    }

    /// Stops the workers and saves the views. Call it after the sessions have ended.
    pub fn shut_down(&self) {
        todo!()
    }
}
