//! The whole path of a pod: admitted, placed, granted and held to its grant.

use aliquot_e2e::{Cluster, Pod, eventually, field, run};

const SHOW_LIMITS: &str = "echo limits memory=$CUDA_DEVICE_MEMORY_LIMIT share=$CUDA_DEVICE_SM_LIMIT";

#[test]
fn the_demo_shows_what_it_claims() {
    let cluster = Cluster::exclusive();
    run(cluster.script("demo").arg("show"));
}

#[test]
fn an_annotated_pod_in_a_restricted_namespace_is_held_to_its_slice() {
    let cluster = Cluster::exclusive();
    let namespace = cluster.namespace("slice");
    let script = format!("{SHOW_LIMITS}; aliquot-workload sizes fill=64Mi free kernel=20ms burn=5s");
    // The chart's default policy lends idle time, so the share binds beside a neighbour that wants the rest.
    let card = &cluster.cards("node1")[0];
    let on_card = |pod: Pod| pod.annotate("nvidia.com/use-gpuuuid", card);
    namespace
        .submit([on_card(Pod::new("neighbour", "exec aliquot-workload kernel=20ms burn").slice(4096, 70))]);
    namespace.await_log("neighbour", "burn ");
    namespace.submit([on_card(Pod::new("tenant", &script).slice(4096, 30))]);
    namespace.await_phase("tenant", "Succeeded");
    let output = namespace.kubectl(&["logs", "tenant"]);

    assert_eq!(field::<String>(&output, "limits", "memory"), "4096m");
    assert_eq!(field::<u32>(&output, "limits", "share"), 30);
    assert_eq!(field::<u64>(&output, "sizes", "total_mib"), 4096);
    assert_eq!(field::<u64>(&output, "sizes", "nvml_total_mib"), 4096);

    let free: u64 = field(&output, "sizes", "free_mib");
    let held: u64 = field(&output, "fill", "held_mib");
    assert_eq!(field::<String>(&output, "fill", "result"), "refused");
    assert!(free > 3000 && held <= free && free - held < 64, "filled {held} MiB of {free} free");

    // With no limit it would get half. The bounds leave room for a busy machine.
    let share: f64 = field(&output, "burn", "share");
    assert!((15.0..=42.0).contains(&share), "got {share}% of the card with a limit of 30%");
}

#[test]
fn twenty_pods_submitted_at_once_each_get_their_own_limits() {
    let cluster = Cluster::exclusive();
    let namespace = cluster.namespace("twenty");
    let script = format!("{SHOW_LIMITS}; exec aliquot-workload sizes fill=64Mi hold");
    let slices: Vec<_> = (1..=20).map(|n| (format!("tenant-{n}"), 1024 + 128 * u64::from(n), n)).collect();
    namespace
        .submit(slices.iter().map(|(name, memory, share)| Pod::new(name, &script).slice(*memory, *share)));

    eventually("all twenty to run together", || {
        let running = namespace.pods().iter().filter(|pod| pod["status"]["phase"] == "Running").count();
        if running == slices.len() { Ok(()) } else { Err(format!("{running} running")) }
    });
    for (name, memory, share) in &slices {
        let output = namespace.await_log(name, "hold ");
        assert_eq!(field::<String>(&output, "limits", "memory"), format!("{memory}m"), "{name}");
        assert_eq!(field::<u32>(&output, "limits", "share"), *share, "{name}");
        assert_eq!(field::<u64>(&output, "sizes", "total_mib"), *memory, "{name}");
        let (free, held): (u64, u64) =
            (field(&output, "sizes", "free_mib"), field(&output, "hold", "held_mib"));
        assert!(held <= free && free - held < 64, "{name} filled {held} MiB of {free} free");
    }
}

#[test]
fn a_process_that_drops_its_environment_keeps_its_limit() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("bare");
    namespace.submit([
        Pod::new("tenant", "env -i /usr/local/bin/aliquot-workload sizes alloc=3Gi").slice(2048, 0)
    ]);
    namespace.await_phase("tenant", "Failed");
    let output = namespace.kubectl(&["logs", "tenant"]);

    assert_eq!(field::<u64>(&output, "sizes", "total_mib"), 2048);
    assert_eq!(field::<String>(&output, "alloc", "result"), "refused");
}
