//! Tests of the real binary, a module for each topic.

mod concurrency;
mod durability;
mod lifecycle;
mod readme;
mod scripts;
mod workloads;
