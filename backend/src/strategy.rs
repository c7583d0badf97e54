//! `BURN_MESH_STRATEGY`: which layout a mesh uses.

use burn_mesh_scheduler::Layout;

const CHOICES: &str = "use auto, data, zero, fsdp, tensor, or degrees such as fsdp=2,tensor=2";

/// The layout for so many members, `None` for `auto`, or else what would be accepted. `text` is in lower case.
///
/// One name may come without a degree, and takes the members that the others leave.
pub fn parse(text: &str, members: usize) -> Result<Option<Layout>, String> {
    if text == "auto" {
        return Ok(None);
    }
    let (mut degrees, mut named, mut open) = ([1usize; 4], [false; 4], None);
    for item in text.split(',') {
        let (name, degree) = item.split_once('=').map_or((item, None), |(name, degree)| (name, Some(degree.trim())));
        let name = name.trim();
        let axis = Layout::NAMES.iter().position(|known| *known == name).ok_or(CHOICES)?;
        if std::mem::replace(&mut named[axis], true) {
            return Err(format!("name {name} once"));
        }
        match degree {
            Some(degree) => {
                let parsed = degree.parse().ok().filter(|&degree| degree > 0);
                degrees[axis] = parsed.ok_or_else(|| format!("give {name} a whole number above zero"))?;
            }
            None if open.replace(axis).is_some() => {
                return Err("give all but one of them a degree, as in fsdp,tensor=2".into());
            }
            None => {}
        }
    }
    let product = degrees.iter().fold(1usize, |product, &degree| product.saturating_mul(degree));
    match open {
        Some(axis) if members.is_multiple_of(product) => degrees[axis] = members / product,
        None if product == members => {}
        _ => {
            return Err(format!(
                "its degrees multiply to {product}, and the mesh has {members} member(s); change them, or BURN_MESH_MEMBERS"
            ));
        }
    }
    let layout = Layout::new(degrees);
    if layout.zero > 1 && layout.fsdp > 1 {
        return Err("fsdp splits all that zero does, so use one of them, with data for the other degree".into());
    }
    Ok(Some(layout))
}
