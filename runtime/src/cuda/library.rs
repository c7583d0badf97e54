//! Finds NVIDIA's libraries wherever a toolkit, pip or conda put them.
//!
//! cudarc's own loader looks on the loader's path alone, for names that are fixed when it is built.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::Error;

pub(super) struct Wanted {
    pub title: &'static str,
    /// The file's name up to its version.
    pub stem: &'static str,
    /// The start of the name of a file beside it, which it loads by name alone.
    pub companion: Option<&'static str>,
    /// What pip installs it as.
    pub package: String,
}

impl Wanted {
    /// Loads the first of `versions` that is anywhere to be found. It is never unloaded.
    pub fn load(&self, versions: &[u32]) -> Result<&'static Library, Error> {
        self.load_from(versions, &folders(&|name| env::var_os(name)))
    }

    fn load_from(&self, versions: &[u32], folders: &[PathBuf]) -> Result<&'static Library, Error> {
        let names: Vec<String> = versions.iter().map(|version| format!("{}.{version}", self.stem)).collect();
        let mut broken = String::new();
        for name in &names {
            if let Ok(library) = open(Path::new(name)) {
                return Ok(library);
            }
            for folder in folders.iter().filter(|folder| folder.join(name).exists()) {
                let companions = self.companion.into_iter().flat_map(|start| entries(folder, start));
                companions.for_each(|path| drop(open(&path)));
                match open(&folder.join(name)) {
                    Ok(library) => return Ok(library),
                    Err(error) => broken = format!(" ({} does not load: {error})", folder.join(name).display()),
                }
            }
        }
        Err(Error::MissingLibrary {
            library: format!("{} ({})", self.title, names.join(" or ")),
            remedy: format!(
                "install it, for example with `pip install {}`, or add its folder to LD_LIBRARY_PATH{broken}",
                self.package
            ),
        })
    }

    /// The error for a library that lacks a function.
    pub fn too_old(&self, error: libloading::Error) -> Error {
        let remedy = format!("update it, for example with `pip install -U {}` ({})", self.package, describe(&error));
        Error::MissingLibrary { library: self.title.into(), remedy }
    }
}

/// The name of a wheel for a major version of CUDA. Since 13 most have no suffix.
pub(super) fn wheel(name: &str, major: u32) -> String {
    if major == 12 { format!("{name}-cu12") } else { name.into() }
}

fn describe(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

fn open(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: it has the name of one of NVIDIA's libraries, whose initialisers are harmless.
    let library = unsafe { Library::new(path) }.map_err(|error| describe(&error))?;
    tracing::debug!("loaded {}", path.display());
    Ok(Box::leak(Box::new(library)))
}

/// Where to look beyond the loader's path, in order.
fn folders(variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let path = |name| variable(name).map(PathBuf::from);
    let python = variable("PATH").and_then(|path| env::split_paths(&path).find(|bin| bin.join("python3").exists()));
    let prefixes = [
        path("CUDA_HOME"),
        path("CUDA_PATH"),
        Some("/usr/local/cuda".into()),
        path("VIRTUAL_ENV"),
        path("CONDA_PREFIX"),
        python.and_then(|bin| Some(bin.parent()?.into())),
        path("HOME").map(|home| home.join(".local")),
        Some("/usr/local".into()),
    ];
    let mut folders = Vec::new();
    // An empty or relative value would load code from wherever the program happens to be started.
    for prefix in prefixes.into_iter().flatten().filter(|prefix| prefix.is_absolute()) {
        folders.extend([prefix.join("lib64"), prefix.join("lib")]);
        folders.extend(entries(&prefix.join("targets"), "").into_iter().map(|target| target.join("lib")));
        for python in entries(&prefix.join("lib"), "python3") {
            for packages in ["site-packages/nvidia", "dist-packages/nvidia"] {
                folders.extend(entries(&python.join(packages), "").into_iter().map(|package| package.join("lib")));
            }
        }
    }
    folders
}

/// What is in `folder` with a name that begins with `start`, sorted.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        all.filter(|entry| entry.file_name().to_string_lossy().starts_with(start)).map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_wheels_of_the_python_on_the_path_are_searched() {
        let prefix = tempfile::tempdir().unwrap();
        let wheel = prefix.path().join("lib/python3.12/site-packages/nvidia/nccl/lib");
        fs::create_dir_all(&wheel).unwrap();
        fs::create_dir(prefix.path().join("bin")).unwrap();
        fs::write(prefix.path().join("bin/python3"), "").unwrap();
        let found = folders(&|name| Some(if name == "PATH" { prefix.path().join("bin").into() } else { "".into() }));
        assert!(found.contains(&wheel));
        assert!(found.iter().all(|folder| folder.is_absolute()));
    }

    #[test]
    fn a_missing_or_broken_library_is_named_with_its_remedy() {
        let folder = tempfile::tempdir().unwrap();
        let wanted = Wanted { title: "Absent", stem: "libabsent.so", companion: None, package: wheel("absent", 12) };
        let error = || wanted.load_from(&[13, 12], &[folder.path().into()]).unwrap_err().to_string();
        assert_eq!(
            error(),
            "cannot load Absent (libabsent.so.13 or libabsent.so.12): install it, for example with \
             `pip install absent-cu12`, or add its folder to LD_LIBRARY_PATH"
        );
        fs::write(folder.path().join("libabsent.so.12"), "not a library").unwrap();
        assert!(error().contains("libabsent.so.12 does not load"));
    }
}
