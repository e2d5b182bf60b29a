use aliquot_e2e::{Cluster, Pod, eventually, field};

#[test]
fn a_running_pod_grows_and_shrinks_and_stays_booked_for_what_it_holds() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("resize");
    let script = "aliquot-workload alloc=1Gi hold & echo $! >/dev/shm/holder; exec sleep 600";
    namespace.submit([Pod::new("tenant", script).limit("nvidia.com/gpumem", 2048)]);
    namespace.await_log("tenant", "hold");
    let ask = |mib: u64| {
        namespace.kubectl(&["annotate", "--overwrite", "pod", "tenant", &format!("nvidia.com/gpumem={mib}")])
    };
    let await_kept = |what: &str, is_right: fn(Option<u64>) -> bool| {
        eventually(what, || {
            let pod = namespace.pod("tenant");
            let kept = pod["metadata"]["annotations"]["shrinking.aliquot.dev/main"]
                .as_str()
                .map(|mib| mib.parse().unwrap());
            if is_right(kept) { Ok(()) } else { Err(format!("{kept:?}")) }
        })
    };

    ask(4096);
    let sizes = eventually("the larger grant to hold", || {
        namespace.try_exec("tenant", "aliquot-workload sizes alloc=1Gi")
    });
    assert_eq!(field::<u64>(&sizes, "sizes", "total_mib"), 4096);
    ask(1 << 20);
    namespace.await_event("tenant", "ResizeRefused: needs 1044480 MiB more");

    ask(1024);
    namespace.await_event("tenant", "from 4096 MiB and 0% compute to 1024 MiB");
    await_kept("the booking to fall to what is held", |kept| {
        kept.is_some_and(|mib| (1025..2048).contains(&mib))
    });
    assert!(namespace.try_exec("tenant", "aliquot-workload alloc=1Mi").is_err());
    namespace.try_exec("tenant", "kill $(cat /dev/shm/holder)").unwrap();
    await_kept("the rest to be released", |kept| kept.is_none());
    assert_eq!(namespace.pod("tenant")["status"]["containerStatuses"][0]["restartCount"], 0);
}
