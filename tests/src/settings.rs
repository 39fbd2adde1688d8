//! What the tests take from the environment.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is inside the repository")
}

/// The server under test: `FRESHET_BIN`, else the one built with the same profile as this program.
pub fn server_binary() -> PathBuf {
    env::var_os("FRESHET_BIN").map_or_else(|| sibling_binary("freshet"), |it| repository().join(it))
}

/// A program of the workspace, built with the same profile as this one.
pub fn sibling_binary(name: &str) -> PathBuf {
    let program = env::current_exe().expect("the path of this program");
    let folder = program.parent().expect("the folder of this program");
    let profile = folder.parent().filter(|_| folder.ends_with("deps")).unwrap_or(folder);
    profile.join(name)
}

/// A file or folder of public test data, under `FRESHET_SHARED_DIR`.
pub fn shared(name: &str) -> Result<PathBuf> {
    let folder = env::var_os("FRESHET_SHARED_DIR").unwrap_or_else(|| "../shared".into());
    let path = repository().join(folder).join(name);
    ensure!(path.exists(), "{} is missing (set FRESHET_SHARED_DIR)", path.display());
    Ok(path)
}

/// How long a test's server may live, so that a hang fails the test: `FRESHET_TEST_TIMEOUT` seconds.
pub fn test_timeout() -> Duration {
    let seconds = env::var("FRESHET_TEST_TIMEOUT")
        .map_or(300, |text| text.parse().expect("FRESHET_TEST_TIMEOUT is a number of seconds"));
    Duration::from_secs(seconds)
}
