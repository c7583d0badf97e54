//! The cache of plans that are ready to run.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn_mesh_runtime::{Executable, Runtime};
use burn_mesh_scheduler::{Outcome, Request, Schedule, schedule};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::settings::Settings;

/// Past this many plans, the one that was used longest ago makes way.
const CAPACITY: usize = 512;

pub struct Compiled {
    pub executable: Arc<Executable>,
    pub results: Vec<Outcome>,
    pub fault: Option<usize>,
}

pub struct Plans {
    settings: burn_mesh_scheduler::Settings,
    dump: Option<PathBuf>,
    /// With the time of the last use.
    cache: FxHashMap<Request, (Arc<Compiled>, u64)>,
    clock: u64,
    pub built: Arc<AtomicU64>,
}

impl Plans {
    pub fn new(runtime: &Runtime, settings: Settings) -> Result<Self, Error> {
        if let Some(folder) = &settings.dump {
            std::fs::create_dir_all(folder).map_err(|error| Error::Setting {
                name: "BURN_MESH_DUMP".into(),
                value: folder.display().to_string(),
                remedy: format!("name a folder that can be written ({error})"),
            })?;
        }
        Ok(Self {
            settings: burn_mesh_scheduler::Settings { members: runtime.members().len(), precision: settings.precision },
            dump: settings.dump,
            cache: FxHashMap::default(),
            clock: 0,
            built: Arc::default(),
        })
    }

    pub fn get(&mut self, request: Request, runtime: &mut Runtime) -> Result<Arc<Compiled>, Error> {
        self.clock += 1;
        if let Some((compiled, used)) = self.cache.get_mut(&request) {
            *used = self.clock;
            return Ok(compiled.clone());
        }
        let Schedule { plan, results, fault } = Error::catch(|| Ok(self.build(&request)))?;
        let compiled = Arc::new(Compiled { executable: runtime.load(plan)?, results, fault });
        if self.cache.len() >= CAPACITY {
            let oldest = self.cache.values().map(|(_, used)| *used).min();
            self.cache.retain(|_, (_, used)| Some(*used) != oldest);
        }
        self.cache.insert(request, (compiled.clone(), self.clock));
        Ok(compiled)
    }

    fn build(&self, request: &Request) -> Schedule {
        let number = self.built.fetch_add(1, Ordering::Relaxed);
        let Some(folder) = &self.dump else { return schedule(request, &self.settings, &mut |_, _| {}) };
        let mut text = format!("# trace\n{}", request.graph);
        let schedule = schedule(request, &self.settings, &mut |pass, graph| _ = write!(text, "\n# {pass}\n{graph}"));
        let path = folder.join(format!("plan-{number}.txt"));
        if let Err(error) = std::fs::write(&path, format!("{text}\n# plan\n{}", schedule.plan)) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
        schedule
    }
}
