//! What is slow to make, such as compiled kernels, kept in memory and on disk. An entry on disk is the hash of its
//! bytes, and then the bytes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use blake3::{Hash, Hasher};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tempfile::NamedTempFile;

use crate::Error;

/// Past this many entries in memory, all are forgotten there.
const MOST_LOADED: usize = 1024;
/// Past this size, a folder loses its oldest entries when a cache is next opened on it.
const MOST_BYTES_ON_DISK: u64 = 1 << 30;

pub(crate) fn default_folder(kind: &str) -> Option<PathBuf> {
    let chosen = env::var_os("BURN_MESH_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(chosen.or_else(|| Some(dirs::cache_dir()?.join("burn-mesh")))?.join(kind))
}

pub(crate) struct DiskCache {
    folder: Option<PathBuf>,
    loaded: Mutex<FxHashMap<Hash, Arc<[u8]>>>,
}

impl DiskCache {
    pub fn new(folder: Option<PathBuf>) -> Self {
        folder.iter().for_each(|folder| trim(folder, MOST_BYTES_ON_DISK));
        Self { folder, loaded: Mutex::default() }
    }

    /// `key` holds all that the entry depends on. The disk never causes an error: what it lacks is made.
    pub fn get(&self, key: &[&str], make: impl FnOnce() -> Result<Vec<u8>, Error>) -> Result<Arc<[u8]>, Error> {
        let mut hasher = Hasher::new();
        for part in key {
            hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
        }
        let key = hasher.finalize();
        if let Some(bytes) = self.loaded.lock().get(&key) {
            return Ok(bytes.clone());
        }
        let path = self.folder.as_ref().map(|folder| folder.join(key.to_hex().as_str()));
        let bytes = match path.as_deref().and_then(read) {
            Some(bytes) => bytes,
            None => {
                let bytes = make()?;
                if let Some((folder, path)) = self.folder.as_ref().zip(path)
                    && let Err(error) = write(folder, &path, &bytes)
                {
                    tracing::warn!("cannot write to the cache in {}: {error}; set BURN_MESH_CACHE", folder.display());
                }
                bytes.into()
            }
        };
        let mut loaded = self.loaded.lock();
        if loaded.len() >= MOST_LOADED {
            loaded.clear();
        }
        loaded.insert(key, bytes.clone());
        Ok(bytes)
    }
}

/// Only files with an entry's name count, so nothing else in the folder is ever deleted.
fn trim(folder: &Path, most_bytes: u64) {
    let entry = |file: fs::DirEntry| {
        let metadata = Hash::from_hex(file.file_name().as_encoded_bytes()).ok().and(file.metadata().ok())?;
        Some((metadata.modified().ok()?, metadata.len(), file.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(entry).collect();
    entries.sort();
    let mut total = 0;
    for (_, bytes, path) in entries.into_iter().rev() {
        total += bytes;
        if total > most_bytes {
            _ = fs::remove_file(path);
        }
    }
}

fn read(path: &Path) -> Option<Arc<[u8]>> {
    let entry = fs::read(path).ok()?;
    let (hash, bytes) = entry.split_first_chunk()?;
    (blake3::hash(bytes) == *hash).then(|| bytes.into())
}

/// By renaming, so that another process sees all of an entry or none.
fn write(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(blake3::hash(bytes).as_bytes())?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a fresh cache on `folder` gives, where making would give `fresh`.
    fn get(folder: &Path, key: &[&str], fresh: &str) -> String {
        let bytes = DiskCache::new(Some(folder.into())).get(key, || Ok(fresh.into())).unwrap();
        String::from_utf8(bytes.to_vec()).unwrap()
    }

    #[test]
    fn an_entry_outlives_its_cache_and_serves_its_own_key_alone() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(get(folder.path(), &["ab", "c"], "first"), "first");
        assert_eq!(get(folder.path(), &["ab", "c"], "second"), "first");
        assert_eq!(get(folder.path(), &["a", "bc"], "third"), "third");
    }

    #[test]
    fn a_corrupt_entry_is_made_again_and_replaced() {
        let folder = tempfile::tempdir().unwrap();
        get(folder.path(), &["key"], "first");
        let path = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        for kept in [0, 34] {
            fs::write(&path, &fs::read(&path).unwrap()[..kept]).unwrap();
            assert_eq!(get(folder.path(), &["key"], "second"), "second");
            assert_eq!(get(folder.path(), &["key"], "third"), "second");
        }
    }

    #[test]
    fn a_full_folder_loses_entries_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes"), [0; 1000]).unwrap();
        ["a", "b", "c"].into_iter().for_each(|key| drop(get(folder.path(), &[key], "8 bytes.")));
        trim(folder.path(), 2 * (32 + 8));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
        assert!(folder.path().join("notes").exists());
    }

    #[test]
    fn an_unwritable_folder_leaves_the_cache_in_memory() {
        let file = NamedTempFile::new().unwrap();
        let cache = DiskCache::new(Some(file.path().join("below a file")));
        assert_eq!(*cache.get(&["key"], || Ok(vec![1])).unwrap(), [1]);
        assert_eq!(*cache.get(&["key"], || Ok(vec![2])).unwrap(), [1]);
    }
}
