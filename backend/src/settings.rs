//! A mesh's settings, from code and from the `BURN_MESH_*` variables.

use std::path::PathBuf;

use burn_mesh_runtime::{Device, cuda_devices, wgpu_adapters};
use burn_mesh_scheduler::{Layout, Precision};

use crate::{Error, Mesh, strategy};

const MEMBERS: &str = "BURN_MESH_MEMBERS";
const STRATEGY: &str = "BURN_MESH_STRATEGY";
const PRECISION: &str = "BURN_MESH_PRECISION";
const MEMORY: &str = "BURN_MESH_MEMORY";
const DUMP: &str = "BURN_MESH_DUMP";
const EXPLAIN: &str = "BURN_MESH_EXPLAIN";
const VARIABLES: [&str; 7] = [MEMBERS, STRATEGY, PRECISION, MEMORY, DUMP, EXPLAIN, "BURN_MESH_CACHE"];

/// Each member has threads of its own, so a count past this is a slip.
const MOST_MEMBERS: usize = 256;

/// The settings of a [`Mesh`]. A bad one is reported by [`build`](Self::build).
///
/// ```
/// use burn_mesh::{Mesh, Precision};
///
/// let mesh = Mesh::builder().members("cpu*2").precision(Precision::Bf16).memory(64 << 20).build()?;
/// assert_eq!(mesh.members().len(), 2);
/// # Ok::<(), burn_mesh::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MeshBuilder {
    members: Option<Vec<Device>>,
    fallback: Option<Vec<Device>>,
    /// The setting's name and its text, which makes sense only once the members are known.
    strategy: Option<(&'static str, String)>,
    settings: Settings,
    error: Option<Error>,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub precision: Precision,
    pub memory: Option<usize>,
    pub dump: Option<PathBuf>,
    pub layout: Option<Layout>,
    pub explain: bool,
}

/// A parsed value, or what would be accepted.
type Parsed<T> = Result<T, String>;

impl MeshBuilder {
    /// The members, such as `cuda:0,cuda:1`, `wgpu:0` or `cpu*4`. `*N` makes N members of one device.
    /// The default is every CUDA GPU, else the best GPU that wgpu finds, else the CPU.
    pub fn members(self, members: &str) -> Self {
        self.set("members", members, parse_members, |this, members| this.members = Some(members))
    }

    /// The members to use instead of one CPU member when none are named and there is no GPU.
    pub fn fallback_members(self, members: &str) -> Self {
        self.set("fallback_members", members, parse_members, |this, members| this.fallback = Some(members))
    }

    /// How work is divided: `auto`, which is the default, `data`, `zero`, `fsdp`, `tensor`, or degrees that multiply
    /// to the number of members, such as `fsdp=2,tensor=2`.
    pub fn strategy(self, strategy: &str) -> Self {
        Self { strategy: Some(("strategy", strategy.into())), ..self }
    }

    /// Prints what [`Mesh::explain`] gives to standard error, for each new plan that has a matrix product.
    pub fn explain(mut self, explain: bool) -> Self {
        self.settings.explain = explain;
        self
    }

    /// How `f32` matrix products are computed. The default is true `f32`.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.settings.precision = precision;
        self
    }

    /// The most bytes that each member may take from its device. The default is what is free there.
    pub fn memory(self, bytes: u64) -> Self {
        self.set("memory", &bytes.to_string(), parse_memory, |this, bytes| this.settings.memory = Some(bytes))
    }

    /// Writes each new plan to this folder as text, with the graph after every pass.
    pub fn dump(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.dump = Some(folder.into());
        self
    }

    /// Lets the `BURN_MESH_*` variables override what has been set so far. An empty one counts as unset.
    pub fn read_env(mut self) -> Self {
        for (name, value) in std::env::vars_os().collect::<std::collections::BTreeMap<_, _>>() {
            let (name, text) = (name.to_string_lossy(), value.to_string_lossy());
            self = match &*name {
                _ if text.trim().is_empty() => self,
                MEMBERS => self.set(MEMBERS, &text, parse_members, |this, members| this.members = Some(members)),
                STRATEGY => Self { strategy: Some((STRATEGY, text.into())), ..self },
                EXPLAIN => self.set(EXPLAIN, &text, parse_switch, |this, on| this.settings.explain = on),
                PRECISION => self.set(PRECISION, &text, parse_precision, |this, p| this.settings.precision = p),
                MEMORY => self.set(MEMORY, &text, parse_memory, |this, bytes| this.settings.memory = Some(bytes)),
                DUMP => self.dump(&value),
                _ => Self { error: self.error.take().or_else(|| misspelt(&name)), ..self },
            };
        }
        self
    }

    /// Starts the members.
    pub fn build(self) -> Result<Mesh, Error> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let members = match self.members {
            Some(members) => members,
            None => match cuda_devices()? {
                0 if wgpu_adapters().first().is_some_and(|best| !best.is_software) => vec![Device::Wgpu(0)],
                0 => self.fallback.unwrap_or(vec![Device::Cpu]),
                count => (0..count).map(Device::Cuda).collect(),
            },
        };
        let parse = |(name, value): (&str, String)| {
            let layout = strategy::parse(&value.trim().to_lowercase(), members.len());
            layout.map_err(|remedy| Error::Setting { name: name.into(), value, remedy })
        };
        Mesh::start(&members, Settings { layout: self.strategy.map_or(Ok(None), parse)?, ..self.settings })
    }

    fn set<T>(mut self, name: &str, value: &str, parse: fn(&str) -> Parsed<T>, set: impl FnOnce(&mut Self, T)) -> Self {
        match parse(&value.trim().to_lowercase()) {
            Ok(parsed) => set(&mut self, parsed),
            Err(remedy) => {
                _ = self.error.get_or_insert(Error::Setting { name: name.into(), value: value.into(), remedy })
            }
        }
        self
    }
}

/// Other programs may have variables with our prefix, so only a near miss is an error.
fn misspelt(name: &str) -> Option<Error> {
    let distances = VARIABLES.map(|known| (strsim::damerau_levenshtein(&name.to_uppercase(), known), known));
    let (_, meant) = distances.into_iter().min().filter(|&(distance, meant)| distance <= 2 && meant != name)?;
    Some(Error::Misspelt { found: name.into(), meant })
}

fn parse_members(text: &str) -> Parsed<Vec<Device>> {
    let mut members = Vec::new();
    for item in text.split(',') {
        let (device, count) = item.split_once('*').unwrap_or((item, "1"));
        let device = match device.trim().split_once(':') {
            None if device.trim() == "cpu" => Some(Device::Cpu),
            Some(("cuda", index)) => index.parse().ok().map(Device::Cuda),
            Some(("wgpu", index)) => index.parse().ok().map(Device::Wgpu),
            _ => None,
        };
        let count = count.trim().parse::<usize>().ok().filter(|&count| count > 0);
        let (device, count) = device.zip(count).ok_or_else(|| {
            format!(
                "{:?} is no member; list `cpu`, `cuda:INDEX` or `wgpu:INDEX`, each with an optional `*COUNT`, as in \
                 cuda:0,cuda:1",
                item.trim()
            )
        })?;
        if count > MOST_MEMBERS - members.len() {
            return Err(format!("one process holds at most {MOST_MEMBERS} members"));
        }
        members.extend(std::iter::repeat_n(device, count));
    }
    Ok(members)
}

fn parse_switch(text: &str) -> Parsed<bool> {
    match text {
        "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err("use 1 or 0".into()),
    }
}

fn parse_precision(text: &str) -> Parsed<Precision> {
    let all = [Precision::F32, Precision::Tf32, Precision::Bf16];
    all.into_iter().find(|precision| precision.to_string() == text).ok_or("use f32, tf32 or bf16".into())
}

fn parse_memory(text: &str) -> Parsed<usize> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| usize::try_from(bytes).ok());
    bytes.filter(|&bytes| bytes >= 1024).ok_or("give a size of 1KiB or more, such as 64MiB or 40GB".into())
}
