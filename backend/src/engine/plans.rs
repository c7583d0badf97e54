//! The cache of plans that are ready to run.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn_mesh_runtime::{Device, Executable, Runtime};
use burn_mesh_scheduler::{
    ALIGN, Outcome, Rates, Refusal, Report, Request, Room, Schedule, explain, schedule, unwatched,
};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::settings::Settings;

/// Past this many plans, the one that was used longest ago makes way.
const CAPACITY: usize = 512;
const NO_PLAN: &str = "nothing has been planned yet: read a result first";

pub struct Compiled {
    pub executable: Arc<Executable>,
    pub results: Vec<Outcome>,
    pub fault: Option<usize>,
    request: Arc<Request>,
    report: Arc<Report>,
}

/// Running totals, which any thread may read.
#[derive(Default)]
pub struct Planned {
    pub count: AtomicU64,
    /// The most memory that a member was to hold.
    pub peak: AtomicU64,
}

pub struct Plans {
    settings: burn_mesh_scheduler::Settings,
    dump: Option<PathBuf>,
    /// What was last printed, if plans are to be explained.
    printed: Option<String>,
    /// With the time of the last use.
    cache: FxHashMap<Arc<Request>, (Arc<Compiled>, u64)>,
    clock: u64,
    /// What `explain` is about.
    latest: Option<(Arc<Request>, Arc<Report>)>,
    pub planned: Arc<Planned>,
}

impl Plans {
    pub fn new(runtime: &Runtime, settings: Settings) -> Result<Self, Error> {
        let Settings { precision, layout, dump, explain, .. } = settings;
        if let Some(folder) = &dump {
            std::fs::create_dir_all(folder).map_err(|error| Error::Setting {
                name: "BURN_MESH_DUMP".into(),
                value: folder.display().to_string(),
                remedy: format!("name a folder that can be written ({error})"),
            })?;
        }
        let rates = burn_mesh_runtime::rates(runtime.members(), precision)?;
        let (members, convolves) = (runtime.members().len(), matches!(runtime.members()[0].device, Device::Cuda(_)));
        Ok(Self {
            settings: burn_mesh_scheduler::Settings { members, layout, precision, rates, convolves },
            dump,
            printed: explain.then(String::new),
            cache: FxHashMap::default(),
            clock: 0,
            latest: None,
            planned: Arc::default(),
        })
    }

    /// A plan that fits in the memory that is free now. `host_bytes` counts all uploads that are not placed yet.
    pub fn get(
        &mut self,
        request: &Request,
        runtime: &mut Runtime,
        host_bytes: impl FnOnce() -> usize,
    ) -> Result<Result<Arc<Compiled>, Box<Refusal>>, Error> {
        self.clock += 1;
        let room = room(request, runtime);
        let compiled = match self.cache.get_mut(request).filter(|(compiled, _)| compiled.report.need <= room.free()) {
            Some((compiled, used)) => {
                *used = self.clock;
                compiled.clone()
            }
            None => {
                let own = request.inputs.iter().filter(|input| input.home.is_none()).map(|input| input.ty.bytes());
                let room = Room { waiting: host_bytes().saturating_sub(own.sum()), ..room };
                match self.compile(Arc::new(request.clone()), room, self.settings.convolves, runtime)? {
                    Ok(compiled) => compiled,
                    Err(refusal) => return Ok(Err(refusal)),
                }
            }
        };
        self.planned.peak.fetch_max((compiled.report.need + room.resident + room.workspace) as u64, Ordering::Relaxed);
        if compiled.report.is_notable() || self.latest.as_ref().is_none_or(|(_, report)| !report.is_notable()) {
            self.latest = Some((compiled.request.clone(), compiled.report.clone()));
        }
        Ok(Ok(compiled))
    }

    pub fn explain(&self) -> String {
        self.latest.as_ref().map_or(NO_PLAN.into(), |(_, report)| report.to_string())
    }

    pub fn explain_for(&self, members: usize, memory: usize) -> String {
        let Some((request, _)) = &self.latest else { return NO_PLAN.into() };
        let rates = Rates { devices: members, ..self.settings.rates };
        let settings = burn_mesh_scheduler::Settings { members, layout: None, rates, ..self.settings };
        let report = explain(request, &settings, Room { cap: memory, ..Room::default() });
        format!("simulated, with the rates of this mesh's members and links\n{report}")
    }

    fn compile(
        &mut self,
        request: Arc<Request>,
        room: Room,
        convolves: bool,
        runtime: &mut Runtime,
    ) -> Result<Result<Arc<Compiled>, Box<Refusal>>, Error> {
        let settings = burn_mesh_scheduler::Settings { convolves, ..self.settings };
        let schedule = match Error::catch(|| Ok(self.build(&request, &settings, room)))? {
            Ok(schedule) => schedule,
            Err(refusal) => {
                self.latest = Some((request, Arc::new(refusal.report.clone())));
                return Ok(Err(refusal));
            }
        };
        match self.load(request.clone(), schedule, runtime) {
            Err(Error::Runtime(burn_mesh_runtime::Error::CannotConvolve(why))) if convolves => {
                tracing::warn!("a plan's convolutions run as matrix products, which is slower: {why}");
                self.compile(request, room, false, runtime)
            }
            loaded => loaded.map(Ok),
        }
    }

    fn build(
        &self,
        request: &Request,
        settings: &burn_mesh_scheduler::Settings,
        room: Room,
    ) -> Result<Schedule, Box<Refusal>> {
        let number = self.planned.count.fetch_add(1, Ordering::Relaxed);
        let Some(folder) = &self.dump else { return schedule(request, settings, room, &mut unwatched) };
        let mut text = format!("# trace\n{}", request.graph);
        let schedule = schedule(request, settings, room, &mut |pass, graph| _ = write!(text, "\n# {pass}\n{graph}"));
        _ = match &schedule {
            Ok(schedule) => write!(text, "\n# plan\n{}", schedule.plan),
            Err(refusal) => writeln!(text, "\n# refusal\n{}", refusal.report),
        };
        let path = folder.join(format!("plan-{number}.txt"));
        if let Err(error) = std::fs::write(&path, text) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
        schedule
    }

    fn load(
        &mut self,
        request: Arc<Request>,
        schedule: Schedule,
        runtime: &mut Runtime,
    ) -> Result<Arc<Compiled>, Error> {
        let Schedule { plan, results, fault, report } = schedule;
        report
            .forced_gathers()
            .for_each(|gather| tracing::info!("an op that cannot be split forces a gather of {gather}"));
        if let Some(printed) =
            self.printed.as_mut().filter(|printed| report.is_notable() && **printed != report.to_string())
        {
            *printed = report.to_string();
            // A closed stream is no reason to stop training.
            _ = std::io::Write::write_all(&mut std::io::stderr(), format!("burn-mesh plan\n{printed}").as_bytes());
        }
        let (executable, report) = (runtime.load(plan)?, Arc::new(report));
        let compiled = Arc::new(Compiled { executable, results, fault, request: request.clone(), report });
        if self.cache.len() >= CAPACITY {
            let oldest = self.cache.values().map(|(_, used)| *used).min();
            self.cache.retain(|_, (_, used)| Some(*used) != oldest);
        }
        self.cache.insert(request, (compiled.clone(), self.clock));
        Ok(compiled)
    }
}

/// The memory of the member that has least free, once the request's own inputs are left out.
fn room(request: &Request, runtime: &Runtime) -> Room {
    let rooms = runtime.members().iter().zip(runtime.bytes_in_use()).enumerate().map(|(index, (member, in_use))| {
        let homes = request.inputs.iter().filter_map(|input| input.home.as_ref());
        let own: usize = homes.map(|home| home.shard_bytes(index).next_multiple_of(ALIGN)).sum();
        let (cap, workspace) = (member.memory + member.workspace, member.workspace);
        Room { cap, workspace, resident: in_use.saturating_sub(own), waiting: 0 }
    });
    rooms.min_by_key(Room::free).unwrap_or_default()
}
