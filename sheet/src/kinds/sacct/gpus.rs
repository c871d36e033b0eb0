//! Counts the GPUs in Slurm's lists of resources.

/// `cpu=8,gres/gpu:a100=4,gres/gpu=4`. A site may track the total, the types, or both. None if a
/// count is no number.
pub fn in_tres(list: &str) -> Option<u32> {
    let mut typed = 0_u32;
    for item in list.split(',') {
        let (name, count) = item.split_once('=')?;
        match name.trim().strip_prefix("gres/gpu") {
            Some("") => return count.parse().ok(),
            Some(kind) if kind.starts_with(':') => {
                typed = typed.checked_add(count.parse().ok()?)?
            }
            _ => {}
        }
    }
    Some(typed)
}

/// `gpu:4` or `gpu:a100:4(IDX:0-3)`, as Slurm printed before 20.11.
pub fn in_gres(list: &str) -> Option<u32> {
    /// Slurm's number for "gpu", which some versions print in place of the name.
    const GPU_ID: &str = "7696487";
    list.split(',').try_fold(0_u32, |gpus, item| {
        let item = item.split_once('(').map_or(item, |(item, _)| item);
        let mut parts = item.trim().split([':', '=']);
        let count = match (parts.next(), parts.next(), parts.next()) {
            (Some("gpu" | GPU_ID), _, Some(count)) => count.parse().ok()?,
            // A name or a type alone means one.
            (Some("gpu" | GPU_ID), count, None) => count.and_then(|n| n.parse().ok()).unwrap_or(1),
            _ => 0,
        };
        gpus.checked_add(count)
    })
}
