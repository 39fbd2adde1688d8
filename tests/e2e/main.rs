//! Tests of the real binary, a module for each topic.

mod alterations;
mod clients;
mod concurrency;
mod connections;
mod conversations;
mod cursors;
mod databases;
mod descriptions;
mod drivers;
mod dumps;
mod durability;
mod functions;
mod histories;
mod lifecycle;
mod locks;
mod passing_time;
mod psql;
mod random_queries;
mod readme;
mod recursion_examples;
mod runaway;
mod scripts;
mod subscribe_delivery;
mod subscribers;
mod tables;
mod workloads;
