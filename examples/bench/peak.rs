//! The rates that model FLOPs utilisation (MFU) is measured against.

use std::collections::BTreeMap;

use burn_mesh::{Mesh, Precision};

/// NVIDIA's nominal dense TFLOP/s in f32, tf32 and bf16. The first entry found in a GPU's name counts.
const PEAKS: [(&str, [f64; 3]); 6] = [
    ("NVIDIA H100 PCIe", [51.0, 378.0, 756.0]),
    ("NVIDIA H100 NVL", [60.0, 417.5, 835.5]),
    ("NVIDIA H200 NVL", [60.0, 417.5, 835.5]),
    ("NVIDIA H100", [67.0, 494.5, 989.5]),
    ("NVIDIA H200", [67.0, 494.5, 989.5]),
    ("NVIDIA A100", [19.5, 156.0, 312.0]),
];

/// The peak of the whole mesh, if every device's is known. Members that share a device count once.
pub fn tflops(mesh: &Mesh) -> Option<f64> {
    let column = match mesh.precision() {
        Precision::F32 => 0,
        Precision::Tf32 => 1,
        Precision::Bf16 => 2,
    };
    let devices: BTreeMap<_, _> = mesh.members().iter().map(|member| (&member.device, &member.name)).collect();
    devices.values().map(|name| PEAKS.iter().find(|peak| name.contains(peak.0)).map(|peak| peak.1[column])).sum()
}
