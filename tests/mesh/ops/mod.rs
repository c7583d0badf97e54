//! Each op gives flex's values and gradients.

mod arithmetic;
mod cases;
mod custom;
mod images;
mod indexing;
mod layers;
mod ordering;
mod scale;
mod signal;
