//! A short run of the function generator. `FRESHET_SEED` changes it.

use clap::Parser;
use freshet_tests::functions::{self, Options};

#[test]
fn agree_with_postgresql() {
    functions::run(&Options::parse_from(["functions"])).unwrap();
}
