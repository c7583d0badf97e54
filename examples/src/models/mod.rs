//! The models. The decoders run the same ops as the stock Burn peer in `benchmarks/burn`.

mod decoder;
mod gpt;
mod layers;
mod llama;
mod mlp;
mod resnet;

pub use decoder::Decoder;
pub use mlp::Mlp;
pub use resnet::ResNet;
