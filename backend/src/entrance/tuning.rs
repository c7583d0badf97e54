//! Two defaults of Burn's remote client that suit a network, and not a mesh in the same process.

use std::sync::Arc;

use burn::backend::DispatchDevice;
use burn_backend::{DeviceId, DeviceOps, DeviceService, ServerUtilitiesHandle};
use burn_std::DeviceHandle;
use burn_std::config::{BurnConfig, RuntimeConfig};

/// Ops per message. At Burn's default of 4, tracing a step takes half as long again.
const FLUSH_THRESHOLD: usize = 128;

/// Does nothing if Burn has already read its settings, or the user has chosen a threshold.
pub fn raise_flush_threshold() {
    let config = BurnConfig::from_current_dir().override_from_env();
    if config.remote().flush_threshold == BurnConfig::default().remote().flush_threshold {
        // The fields are private, so the change goes through the serialised form.
        let raised = serde_json::to_value(&config).and_then(|mut fields| {
            fields["remote"]["flush_threshold"] = FLUSH_THRESHOLD.into();
            serde_json::from_value(fields)
        });
        raised.map(BurnConfig::try_set).ok();
    }
}

/// Burn's client thread wakes every 150 us while it is idle, and stays until the process ends, so a few
/// dozen meshes would fill a core. Work wakes it at once in any case, so its timer may be late.
pub fn let_client_sleep(device: &burn::tensor::Device) {
    if let DispatchDevice::Remote(device) = device.as_dispatch() {
        DeviceHandle::<Sleeper>::new(device.id());
    }
}

/// A device's services start on its client thread, which is all that this one is for.
struct Sleeper;

impl DeviceService for Sleeper {
    fn init(_: DeviceId) -> Self {
        #[cfg(target_os = "linux")]
        // SAFETY: this option takes one integer, and changes only the calling thread's timers.
        unsafe {
            libc::prctl(libc::PR_SET_TIMERSLACK, 500_000_000 as libc::c_ulong);
        }
        Self
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        Arc::new(())
    }
}
