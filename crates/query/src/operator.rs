//! The operators, a family to a file.

pub mod access;
pub mod apply;
pub mod constant;
pub mod flat_map;
pub mod join;
pub mod key_values;
pub mod linear;
pub mod lock;
pub mod reduce;
pub mod set;
pub mod shared;
pub mod slice;
pub mod sort;
pub mod top_k;
pub mod window;
