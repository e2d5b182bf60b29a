//! Requests mean what their authors meant, whatever Kubernetes adds to them or drops on the way.

use aliquot_e2e::{CARD_MIB, Cluster, Namespace, Pod, Value, WORKLOAD_IMAGE, eventually, field, json};

use crate::admission::{assert_refused, deployment, idle, try_admit, try_annotate, try_strictly, waiting};

const GPU: &str = "nvidia.com/gpu";
const MEMORY: &str = "nvidia.com/gpumem";

fn create(namespace: &Namespace, kind: &str, name: &str, spec: Value) {
    namespace
        .try_create(&json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}))
        .unwrap();
}

fn limits(pod: &Value, container: usize) -> &Value {
    &pod["spec"]["containers"][container]["resources"]["limits"]
}

#[test]
fn a_near_miss_is_refused_on_any_pod_and_in_a_resize() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("typos");
    let pods = [
        idle("p").annotate("nvidia.com/gpu-mem", 4096).limit(GPU, 1),
        idle("p").annotate("nvidia.com/GPUMEM", 4096),
        idle("p").limit("nvidia.com/gpumemory", 4096),
    ];
    for pod in pods {
        assert_refused(try_admit(&namespace, &pod), "write nvidia.com/gpumem");
    }
    namespace.submit([waiting("tenant")]);
    let resize = try_annotate(&namespace, "tenant", "", "nvidia.com/gpu-mem", json!("2Gi"));
    assert_refused(resize, "write nvidia.com/gpumem");
    let quota = ["create", "quota", "cards", "--hard=limits.nvidia.com/gpumemory=1024"];
    assert_refused(namespace.try_kubectl(&quota), "write limits.nvidia.com/gpumem");
}

#[test]
fn mistakes_in_a_workload_and_a_pod_that_fits_no_card_are_told_at_once() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("workloads");
    let apply = |annotations: Value, pod: Pod| try_strictly(&namespace, &deployment("d", annotations, &pod));
    apply(json!({}), idle("p").slice(4096, 30)).unwrap();
    assert_refused(
        apply(json!({MEMORY: "4096"}), idle("p").limit(GPU, 1)),
        "spec.template.metadata.annotations",
    );
    assert_refused(
        apply(json!({}), idle("p").annotate("nvidia.com/gpucores", "0.3")),
        "its pods will be refused",
    );

    let too_large = idle("p").slice(CARD_MIB + 1, 0);
    assert_refused(apply(json!({}), too_large.clone()), "fits none of the cluster's cards");
    assert_refused(try_strictly(&namespace, &too_large.0), "fits none of the cluster's cards");
    try_admit(&namespace, &too_large).expect("a node with larger cards may join");

    let cordon = [
        "annotate",
        "node",
        "node1",
        "aliquot.dev/device-cordon=7",
        "--dry-run=server",
        "--warnings-as-errors",
    ];
    assert_refused(cluster.try_kubectl(&cordon), r#"closes no card by "7""#);
}

#[test]
fn a_pod_that_asks_for_no_gpu_has_the_cards_hidden_and_still_runs() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("no-gpu");
    let telling = |name| Pod::new(name, "echo sees $NVIDIA_VISIBLE_DEVICES");
    namespace.submit([
        telling("plain"),
        telling("zeros").limit(GPU, 0).slice(0, 0),
        telling("priority").limit("nvidia.com/priority", 1),
    ]);
    for name in ["plain", "zeros", "priority"] {
        assert_eq!(namespace.await_log(name, "sees").trim(), "sees void", "{name}");
        assert!(namespace.pod(name)["metadata"]["annotations"]["grant.aliquot.dev/main"].is_null(), "{name}");
    }

    namespace.submit([idle("debugged").on_node("nowhere")]);
    namespace.kubectl(&[
        "debug",
        "debugged",
        "--profile=restricted",
        "--image",
        WORKLOAD_IMAGE,
        "--",
        "true",
    ]);
    assert_eq!(namespace.pod("debugged")["spec"]["ephemeralContainers"][0]["env"][0]["value"], "void");

    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "exporter", "uid": "1"});
    let agent = idle("p").edit(|pod| pod["metadata"]["ownerReferences"] = json!([owner]));
    assert!(try_admit(&namespace, &agent).unwrap()["spec"]["containers"][0]["env"].is_null());
}

#[test]
fn a_debug_copy_of_a_slice_is_that_slice_or_is_refused() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("copies");
    let asking = |name| idle(name).on_node("nowhere");
    namespace.submit([
        asking("annotated").annotate(MEMORY, 1024),
        asking("mixed").annotate(MEMORY, 1024).limit("nvidia.com/gpucores", 10),
        asking("limited").limit(MEMORY, 1024),
    ]);
    for name in ["annotated", "mixed", "limited"] {
        let copy = format!("{name}-copy");
        let flags = ["--container=shell", "--profile=restricted", "--image", WORKLOAD_IMAGE, "--", "true"];
        let outcome = namespace.try_kubectl(&[&["debug", name, "--copy-to", &copy], &flags[..]].concat());
        // kubectl 1.29 keeps the annotations, and later releases drop them.
        if outcome.is_err() && name != "limited" {
            assert_refused(outcome, "copy of a slice");
            continue;
        }
        outcome.unwrap();
        let copy = namespace.pod(&copy);
        assert!(
            [&copy["metadata"]["annotations"][MEMORY], &limits(&copy, 0)[MEMORY]].contains(&&json!("1024")),
            "{copy}"
        );
    }
    for name in ["annotated", "mixed"] {
        let stripped = Pod(namespace.pod(name)).edit(|pod| pod["metadata"] = json!({"name": "stripped"}));
        assert_refused(try_admit(&namespace, &stripped), "copy of a slice");
    }
}

#[test]
fn a_limit_range_gives_its_defaults_only_to_gpu_containers_and_its_caps_hold() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("limit-range");
    // Kubernetes records the defaults of only one of the two.
    let gpus = json!({"type": "Container", "default": {MEMORY: "2Gi"}, "max": {MEMORY: "8Gi", GPU: "2"}});
    create(&namespace, "LimitRange", "gpus", json!({"limits": [gpus]}));
    create(
        &namespace,
        "LimitRange",
        "cpus",
        json!({"limits": [{"type": "Container", "default": {"cpu": "100m"}}]}),
    );
    let expected = |cards: &str, mib: &str| json!({"cpu": "100m", GPU: cards, MEMORY: mib});
    eventually("both LimitRanges to count", || match try_admit(&namespace, &idle("p"))? {
        pod if *limits(&pod, 0) == expected("0", "0") => Ok(()),
        pod => Err(pod.to_string()),
    });

    let meshed = waiting("p").edit(|pod| {
        pod["spec"]["containers"].as_array_mut().unwrap().push(Pod::container("istio-proxy", "true"));
    });
    let meshed = try_admit(&namespace, &meshed).unwrap();
    assert_eq!([limits(&meshed, 0), limits(&meshed, 1)], [&expected("1", "1024"), &expected("0", "0")]);
    assert_eq!(*limits(&try_admit(&namespace, &idle("p").limit(GPU, 2)).unwrap(), 0), expected("2", "2048"));

    namespace.submit([idle("plain"), waiting("tenant")]);
    let resize = |size| try_annotate(&namespace, "tenant", "", MEMORY, json!(size));
    assert_refused(resize("40000"), "LimitRange allows at most 8192");
    resize("8Gi").unwrap();
    assert_refused(try_admit(&namespace, &idle("p").limit(MEMORY, 40_000)), "LimitRange allows at most 8192");
    namespace.await_phase("plain", "Running");
}

/// Puts the chart's own values back, even if the test fails.
struct Reinstall<'a>(&'a Cluster);

impl Drop for Reinstall<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.try_control(&["install"]) {
            eprintln!("restoring the cluster: {error}");
        }
    }
}

#[test]
fn the_charts_defaults_and_caps_hold_whatever_a_namespace_says() {
    let cluster = Cluster::exclusive();
    let [usual, small] = ["usual", "small"].map(|prefix| cluster.namespace(prefix));
    let own = json!({&small.name: {"max": {"memory": 1024}}});
    let values =
        json!({"default": {"memory": "2Gi", "cores": 10}, "max": {"memory": "8Gi"}, "namespaces": own});
    let _reinstall = Reinstall(&cluster);
    cluster.install(&["--set-json", &format!("perContainer={values}")]);

    for (namespace, mib) in [(&usual, 2048), (&small, 1024)] {
        namespace.submit([Pod::new("bare", "exec aliquot-workload sizes hold").limit(GPU, 1)]);
        assert_eq!(field::<u64>(&namespace.await_log("bare", "sizes "), "sizes", "total_mib"), mib);
    }
    assert!(limits(&try_admit(&usual, &idle("p")).unwrap(), 0)[MEMORY].is_null());

    let resize = |size| try_annotate(&usual, "bare", "", MEMORY, json!(size));
    assert_refused(resize("9Gi"), "the cap is 8192 MiB of each card, set by perContainer.max.memory");
    assert_refused(resize("50%"), "perContainer.max.memory");
    resize("8Gi").unwrap();
    usual.await_event("bare", "Resized");

    let generous = json!({"type": "Container", "max": {MEMORY: "64Gi"}});
    create(&small, "LimitRange", "gpus", json!({"limits": [generous]}));
    let named = format!("set by perContainer.namespaces.{}.max.memory", small.name);
    assert_refused(try_admit(&small, &idle("p").limit(MEMORY, 2048)), &named);

    let diagnosis = cluster.try_aliquot(&["doctor"]).unwrap_or_else(|failure| failure);
    assert!(diagnosis.contains("memory and shares are enforced"), "{diagnosis}");
}

#[test]
fn a_limit_ranges_min_does_not_stop_a_pod_with_no_gpu() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("limit-min");
    let item = json!({"type": "Container", "min": {MEMORY: "1024"}, "max": {MEMORY: "8192"}});
    create(&namespace, "LimitRange", "gpus", json!({"limits": [item]}));
    eventually("the LimitRange to count", || match try_admit(&namespace, &idle("p"))? {
        pod if limits(&pod, 0)[GPU] == "0" => Ok(()),
        pod => Err(pod.to_string()),
    });
    namespace.submit([idle("plain")]);
    let running = namespace.await_phase("plain", "Running");
    assert!(running["metadata"]["annotations"]["grant.aliquot.dev/main"].is_null());
}

#[test]
fn a_quota_holds_with_no_prefix_reads_sizes_as_requests_do_and_shows_its_use() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("quota-keys");
    create(
        &namespace,
        "ResourceQuota",
        "cards",
        json!({"hard": {MEMORY: "2G", "limits.nvidia.com/gpu": "3"}}),
    );
    let await_use = |expected: Value| {
        eventually("the quota to show its use", || {
            match cluster.get(&["quota", "cards", "--namespace", &namespace.name])["status"]["used"].take() {
                used if used == expected => Ok(()),
                used => Err(used.to_string()),
            }
        })
    };
    await_use(json!({MEMORY: "0", "limits.nvidia.com/gpu": "0"}));
    namespace.submit([idle("annotated").annotate(MEMORY, "1G"), idle("limited").limit(MEMORY, "1G")]);
    await_use(json!({MEMORY: "2Gi", "limits.nvidia.com/gpu": "2"}));
    namespace.submit([idle("over").annotate(MEMORY, 600)]);
    namespace.await_event("over", "needs 600 MiB; its ResourceQuota leaves 0");
}

#[test]
fn the_chart_tells_the_scheduler_who_takes_spare_time_first() {
    let cluster = Cluster::shared();
    let values = "enforcement.spareFirst.namespaces={a,b},enforcement.spareFirst.priorityClasses={urgent}";
    let rendered = cluster.try_template(&["--set", values]).unwrap();
    let help = cluster.try_aliquot(&["scheduler", "--help"]).unwrap();
    for (flag, value) in [("--spare-first-namespaces", "a,b"), ("--spare-first-priority-classes", "urgent")] {
        assert!(rendered.contains(&format!("{flag}={value}\n")) && help.contains(flag), "{flag}");
    }
}
