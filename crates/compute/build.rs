//! Names the build by the sources that decide what workers send and compute. Hashes and message
//! encodings hold for one build only, so processes work together only if they agree on it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

fn digest(path: &Path, hasher: &mut DefaultHasher) {
    match std::fs::read_dir(path) {
        Ok(entries) => {
            let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
            paths.sort();
            paths.iter().for_each(|path| digest(path, hasher));
        }
        Err(_) => std::fs::read(path).unwrap_or_default().hash(hasher),
    }
}

fn main() {
    let mut hasher = DefaultHasher::new();
    for path in ["../repr/src", "../expr/src", "../plan/src", "src", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
        digest(Path::new(path), &mut hasher);
    }
    let architecture = std::env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    println!("cargo::rustc-env=FRESHET_BUILD={architecture}-{:016x}", hasher.finish());
}
