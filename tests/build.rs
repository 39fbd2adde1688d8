//! Sets `lacks_<input>` for each input that is missing, so that the tests which need it are ignored.
//! Under `CI=true` none is ignored, and such a test fails.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=CI");
    println!("cargo::rerun-if-env-changed=FRESHET_SHARED_DIR");
    let is_ci = env::var("CI").is_ok_and(|it| it == "true");
    let shared = env::var_os("FRESHET_SHARED_DIR").unwrap_or_else(|| "../shared".into());
    let shared = Path::new("..").join(shared);
    for (input, path) in [
        ("minio", "clients/minio".into()),
        ("postgres_18", "clients/postgres-18/initdb".into()),
        ("corpus", shared.join("sqllogictest")),
        ("isolation_specs", shared.join("postgres/isolation")),
        ("regression_files", shared.join("postgres/regress")),
        ("schemas", shared.join("schemas")),
        ("debian", shared.join("data/debian-depends.csv.gz")),
    ] {
        println!("cargo::rustc-check-cfg=cfg(lacks_{input})");
        // `scripts/setup` renews links at each run, so their targets are watched.
        let found = path.canonicalize();
        // An input may turn up with an old date, so a path that never exists is watched in its place.
        let watched = found.as_deref().unwrap_or(Path::new("no such file"));
        println!("cargo::rerun-if-changed={}", watched.display());
        if found.is_err() && !is_ci {
            println!("cargo::rustc-cfg=lacks_{input}");
        }
    }
    println!("cargo::rustc-check-cfg=cfg(lacks_namespaces)");
    let probe = Command::new("unshare").args(["--map-root-user", "--mount", "true"]).output();
    if !probe.is_ok_and(|it| it.status.success()) && !is_ci {
        println!("cargo::rustc-cfg=lacks_namespaces");
    }
}
