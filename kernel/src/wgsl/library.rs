//! The functions that shaders call. Each shader gets only those that it needs.
//!
//! WGSL's own functions are far less accurate than other devices', leave NaN and infinity open, and lack `f64`.

use std::f64::consts::TAU;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::math::{ERF_FAR, ERF_NEAR, LOG};
use crate::random::{ROUNDS, SINE, STEP, UNIT_24, UNIT_31};

/// In these, `$F` is a float type, and the other names after a `$` describe it.
const GENERIC: [&str; 2] = [include_str!("floats.wgsl"), include_str!("functions.wgsl")];
const SPECIFIC: &str = include_str!("specific.wgsl");

/// The first bits of `1 / TAU` after the point.
#[rustfmt::skip]
const TURNS: [u64; 19] = [
    0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410, 0x7f9458eaf7aef158, 0x6dc91b8e909374b8,
    0x01924bba82746487, 0x3f877ac72c4a69cf, 0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d,
    0x272117e2ef7e4a0e, 0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
    0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea,
];

/// Each declaration by its name. In the text, an empty line ends one.
static ITEMS: LazyLock<FxHashMap<String, String>> = LazyLock::new(|| {
    let text = [generic(32, 23), generic(64, 52), SPECIFIC.into(), constants()].join("\n\n");
    let item = |item: &str| {
        let lines: Vec<&str> = item.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let text = lines.join("\n");
        let name = names(&text).nth(1)?.to_string();
        Some((name, text))
    };
    text.split("\n\n").filter_map(item).collect()
});

/// Adds to a shader's text all that it uses.
pub fn link(mut text: String) -> String {
    let (mut linked, mut searched) = (Vec::new(), 0);
    while searched < text.len() {
        let used: Vec<&String> = names(&text[searched..]).filter_map(|name| ITEMS.get(name)).collect();
        searched = text.len();
        for item in used {
            if !linked.contains(&item) {
                linked.push(item);
                text += &format!("\n{item}\n");
            }
        }
    }
    text
}

fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|name| !name.is_empty())
}

/// The functions of the float type with so many bits in all, and in its fraction.
fn generic(bits: u32, fraction: u32) -> String {
    let (bias, suffix) = ((1u64 << (bits - fraction - 2)) - 1, if bits == 64 { "lu" } else { "u" });
    let factorial = |n: usize| (1..=n).map(|factor| factor as f64).product::<f64>();
    let sign = |n: usize| if n.is_multiple_of(2) { 1.0 } else { -1.0 };
    // Taylor series, each with enough terms for the range that it serves.
    let series = |name: &str, terms: [usize; 2], term: &dyn Fn(usize) -> f64| {
        polynomial(&format!("{name}_$F"), "$F", (0..terms[usize::from(bits == 64)]).rev().map(term))
    };
    // Three words of zeros lead, for the bits before the point.
    let turns = [0; 3].iter().chain(&TURNS[..bias as usize / 64 + 4]).map(|word| format!("{word:#x}lu"));
    let parts = [
        series("exp_series", [6, 12], &|n| 1.0 / factorial(n + 2)),
        series("log_series", [5, 11], &|n| 2.0 / (2 * n + 3) as f64),
        series("sin_series", [4, 8], &|n| -sign(n) / factorial(2 * n + 3)),
        series("cos_series", [5, 9], &|n| -sign(n) / factorial(2 * n + 2)),
        series("atan_series", [9, 21], &|n| -sign(n) / (2 * n + 3) as f64),
        format!("const TURNS_$F = array({});", turns.collect::<Vec<_>>().join(", ")),
        GENERIC.join("\n"),
    ];
    let names = [
        ("$SIGN", format!("{:#x}{suffix}", 1u64 << (bits - 1))),
        ("$INFINITY", format!("{:#x}{suffix}", (2 * bias + 1) << fraction)),
        ("$BIAS", bias.to_string()),
        ("$DIGITS", fraction.to_string()),
        ("$F", format!("f{bits}")),
        ("$U", format!("u{bits}")),
    ];
    names.iter().fold(parts.join("\n\n"), |text, (name, value)| text.replace(name, value))
}

/// Takes the highest power first.
fn polynomial(name: &str, float: &str, coefficients: impl Iterator<Item = f64>) -> String {
    let terms = coefficients.map(|coefficient| format!("{coefficient:e}"));
    let sum = terms.reduce(|sum, next| format!("({sum}) * x + {next}")).unwrap_or_default();
    format!("fn {name}(x: {float}) -> {float} {{ return {sum}; }}")
}

/// What other dialects compute with too.
fn constants() -> String {
    let float = |value: &f32| format!("{:e}", f64::from(*value));
    let array = |values: &[f32]| values.iter().map(|value| float(value) + "f").collect::<Vec<_>>().join(", ");
    let rounds = ROUNDS.map(|(shift, factor)| format!("z = (z ^ (z >> {shift}u)) * {factor:#x}lu;")).join(" ");
    let hash = format!("var z = u64(counter) * {STEP:#x}lu + u64(key); {rounds} return z;");
    [
        polynomial("erf_near", "f32", ERF_NEAR.into_iter().map(f64::from)),
        polynomial("erf_far", "f32", ERF_FAR.into_iter().map(f64::from)),
        format!("fn random_bits(key: i64, counter: i64) -> u64 {{ {hash} }}"),
        format!("const LOG = array({});", array(&LOG)),
        format!("const SINE = array({});", array(&SINE)),
        format!("const UNIT_24 = {};", float(&UNIT_24)),
        format!("const UNIT_31 = {};", float(&UNIT_31)),
        format!("const PI = {:e};", TAU / 2.0),
        format!("const LN_2 = {:e};", std::f64::consts::LN_2),
        format!("const ROOT_HALF = {:e};", std::f64::consts::FRAC_1_SQRT_2),
    ]
    .join("\n\n")
}
