//! What the example programs share as commands.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

/// Reports a failure on one line. A reader that closed the pipe, as `head` does, is no failure.
pub fn exit(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    // Burn spreads a backend's error over several lines.
    let message = format!("{error:#}");
    let lines: Vec<_> = message.lines().map(str::trim).collect();
    // With stderr closed, the exit code is all that is left to tell.
    let _ = writeln!(io::stderr(), "error: {}", lines.join(" "));
    ExitCode::FAILURE
}
