//! Durable shards and the commit batch.
