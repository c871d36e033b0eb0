//! Lists of resources. Their spelling has changed from release to release.

use gpuherd_protocol::slurm::items;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpus {
    pub count: u32,
    /// The GRES type, such as `a100`.
    pub kind: Option<String>,
}

/// From `gpu:a100:4(S:0-1)`, `gres:gpu:2`, `gres/gpu:2`, `gres/gpu:a100=2` or a bare `gres:gpu`.
pub fn gpus(list: &str) -> Vec<Gpus> {
    let read = |item: &str| {
        let item = item.split('(').next()?;
        let item = item.strip_prefix("gres:").or(item.strip_prefix("gres/")).unwrap_or(item);
        let mut words = Vec::from_iter(item.split([':', '=']).filter(|&word| word != "no_consume"));
        let count = words.last()?.parse().ok().inspect(|_| _ = words.pop());
        let (&name, rest) = words.split_first()?;
        (name == "gpu").then(|| Gpus {
            count: count.unwrap_or(1),
            kind: rest.first().map(|&kind| kind.to_owned()),
        })
    };
    items(list).filter_map(read).filter(|own| own.count > 0).collect()
}

pub fn sum(gpus: &[Gpus]) -> u32 {
    gpus.iter().fold(0, |sum, own| sum.saturating_add(own.count))
}

/// A job's totals list its GPUs once as such and again by type, if accounting tracks them at all.
pub fn total_gpus(totals: &str) -> Option<u32> {
    let (plain, typed): (Vec<_>, Vec<_>) =
        gpus(totals).into_iter().partition(|own| own.kind.is_none());
    Some(sum(&plain).max(sum(&typed))).filter(|&count| count > 0)
}

pub fn memory_bytes(totals: &str) -> Option<u64> {
    let text = totals.split(',').find_map(|item| item.strip_prefix("mem="))?;
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power = ["K", "M", "G", "T", "P"].iter().position(|&own| own == unit).unwrap_or(1);
    Some((number.parse::<f64>().ok()? * 1024_f64.powi(power as i32 + 1)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_releases_spelling_of_gpus_is_read() {
        let read = |text| Vec::from_iter(gpus(text).into_iter().map(|own| (own.count, own.kind)));
        for text in [
            "gpu:2",
            "gres:gpu:2",
            "gres/gpu:2",
            "gres/gpu=2",
            "cpu=4,gres/gpu=2",
            "gpu:2(S:0,1),shard:16",
        ] {
            assert_eq!(read(text), [(2, None)], "{text}");
        }
        for text in ["gres:gpu:a100:2", "gres/gpu:a100:2", "gres/gpu:a100=2", "gpu:a100:2(S:0-1)"] {
            assert_eq!(read(text), [(2, Some("a100".into()))], "{text}");
        }
        assert_eq!(read("gres:gpu"), [(1, None)]);
        assert_eq!(read("gres/gpu:2080:1"), [(1, Some("2080".into()))]);
        for text in ["", "N/A", "gres/gpumem=4", "gres/shard:2", "gres:gpu:0", "7"] {
            assert_eq!(read(text), [], "{text}");
        }
    }

    #[test]
    fn totals_count_each_gpu_once() {
        let totals = "cpu=320,mem=1280.50G,node=20,gres/gpu=160,gres/gpu:h100=160";
        assert_eq!((total_gpus(totals), memory_bytes(totals)), (Some(160), Some(2_561 << 29)));
        assert_eq!((total_gpus("cpu=1"), memory_bytes("cpu=1")), (None, None));
    }
}
