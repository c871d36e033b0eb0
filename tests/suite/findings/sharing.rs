//! Profiles that are learned, and the finding that follows from them.

use gpuherd::sharing::profiles;

use super::*;
use crate::fixtures::GIB;

#[test]
fn two_light_jobs_could_free_a_gpu_and_a_later_run_has_their_profile() {
    crate::fixtures::block_on(async {
        let ward = Ward::open().await;
        let mut found = Vec::new();
        for seconds in [7 * HOUR, STEP] {
            let mut batch = host("gpu-01", 3, ward.wait(seconds).await, |index, _| {
                let mut gpu = held(&format!("pod-{index}"), [30, 50, 95][index]);
                gpu["metrics"]["memory_used_bytes"] = (30 * GIB).into();
                gpu
            });
            for index in 0..3 {
                batch["devices"][index]["memory_total_bytes"] = (80 * GIB).into();
                batch["workloads"][index]["tags"]["owner"] = format!("job-{index}").into();
            }
            ward.push(batch).await;
            found = ward.pass().await;
        }
        let finding = json!(found.iter().find(|own| own.rule == "could_share").unwrap());
        assert_eq!(
            finding["detail"],
            "2 workloads could do with 1 GPU, which frees 1: train-1 with train-0 by time-slicing."
        );
        assert_eq!(finding["monthly_saving"], 4.0 * 730.0);

        let after = ward.play(HOUR, 3, |_, _| free()).await;
        assert!(!rules(&after).contains(&"could_share"));
        let Lab { store, organisation, .. } = &ward.lab;
        for (model, busy) in [(H100, Some(50.0)), ("NVIDIA L4", None)] {
            let kept =
                profiles::get(&store.pool, *organisation, "speech/job-1", model).await.unwrap();
            assert_eq!(kept.sources.live.and_then(|own| own.busy_percent()), busy);
        }
        ward.lab.close().await;
    });
}
