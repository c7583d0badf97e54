//! Prints how fast tensors go to a member and come back: `cargo run --release --example transfer [cpu]`.

use std::sync::Arc;
use std::time::Instant;

use burn_mesh_ir::{DType, Grid, Placement, Type};
use burn_mesh_runtime::{Device, Error, Runtime, Sink, cuda_devices};
use burn_mesh_scheduler::Stored;
use crossbeam_channel::Sender;

const TRIES: usize = 7;

struct Reply(Vec<u8>, Sender<Result<Vec<u8>, Error>>);

impl Sink for Reply {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn finish(self: Box<Self>, result: Result<(), Error>) {
        let Self(bytes, sender) = *self;
        let _ = sender.send(result.map(|()| bytes));
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let on_cpu = std::env::args().any(|argument| argument == "cpu") || cuda_devices()? == 0;
    let mut runtime = Runtime::new(&[if on_cpu { Device::Cpu } else { Device::Cuda(0) }], None)?;
    println!("{} ({}), median of {TRIES}", runtime.members()[0].device, runtime.members()[0].name);
    println!("{:>12} {:>25} {:>25} {:>25}", "bytes", "upload and sync", "read", "read to fresh pages");
    let (sender, replies) = crossbeam_channel::unbounded();
    for bytes in [4, 64 << 10, 16 << 20, 1 << 30] {
        let stored = Stored {
            ty: Type::new(DType::U8, &[bytes]),
            placement: Placement::default(),
            grid: Grid(vec![1]),
            role: Default::default(),
        };
        let data = Arc::new(vec![1; bytes]);
        let mut used = vec![2; bytes];
        let mut seconds = [[0.0; TRIES]; 3];
        for attempt in 0..TRIES {
            let start = Instant::now();
            let tensor = runtime.upload(data.clone(), &stored)?;
            runtime.sync()?;
            seconds[0][attempt] = start.elapsed().as_secs_f64();
            for (times, room) in seconds[1..].iter_mut().zip([std::mem::take(&mut used), vec![0; bytes]]) {
                let start = Instant::now();
                runtime.read(&tensor, Box::new(Reply(room, sender.clone())));
                let reply = replies.recv()??;
                times[attempt] = start.elapsed().as_secs_f64();
                used = reply;
            }
        }
        print!("{bytes:>12}");
        for mut times in seconds {
            times.sort_by(f64::total_cmp);
            print!(" {:>10.0} us {:>6.2} GB/s", times[TRIES / 2] * 1e6, bytes as f64 / times[TRIES / 2] / 1e9);
        }
        println!();
    }
    Ok(())
}
