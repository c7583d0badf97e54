//! Child processes, for tests of what a whole process shares: its environment and its memory.

use std::env;
use std::fmt::Debug;
use std::process::Command;

const CASE: &str = "MESH_TEST_CASE";
const PASSED: &str = "the case passed in its own process";

/// Runs `body` in a fresh process, whose only `BURN_MESH_*` variables are among `variables`.
///
/// The child runs the calling test again, so `case` must tell apart the calls that one test makes.
pub fn alone(case: impl Debug, variables: &[(&str, &str)], body: impl FnOnce()) {
    let case = format!("{case:?}");
    if let Ok(wanted) = env::var(CASE) {
        if wanted == case {
            body();
            println!("{PASSED}");
        }
        return;
    }

    let thread = std::thread::current();
    let test = thread.name().expect("the harness names a test's thread after it");
    let inherited = env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("BURN_MESH_"));
    let output = Command::new(env::current_exe().expect("the test binary has a path"))
        .args([test, "--exact", "--include-ignored", "--nocapture"])
        .env_clear()
        .envs(inherited)
        .envs(variables.iter().copied())
        .env(CASE, &case)
        .output()
        .expect("the test binary starts");
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains(PASSED), "{case}: {}\n{stdout}\n{stderr}", output.status);
}

/// The most memory that this process has had resident, in MiB.
#[cfg(target_os = "linux")]
pub fn peak_host_mib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    kib.map(|kib: f64| kib / 1024.0).expect("the status holds VmHWM")
}
