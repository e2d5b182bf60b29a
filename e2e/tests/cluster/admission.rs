//! The webhook behind the real API server, with the chart's match conditions in between.

use std::iter::once;

use aliquot_e2e::{Cluster, Namespace, Outcome, Pod, SYSTEM_NAMESPACE, Value, eventually, json, try_run};

const GRANT: &str = "grant.aliquot.dev/main";
const WEBHOOK: &str = "aliquot-webhook";

pub fn idle(name: &str) -> Pod {
    Pod::new(name, "exec sleep 3600")
}

/// A GPU pod that no node takes, so it books nothing.
pub fn waiting(name: &str) -> Pod {
    idle(name).slice(1024, 0).on_node("nowhere")
}

/// A Deployment of no replicas, with these annotations of its own.
pub fn deployment(name: &str, annotations: Value, pod: &Pod) -> Value {
    let template =
        pod.clone().label("app", name).edit(|pod| pod["spec"]["restartPolicy"] = json!("Always")).0;
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "replicas": 0,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": template["metadata"], "spec": template["spec"]},
        },
    })
}

/// The pod as the API server would store it.
pub fn try_admit(namespace: &Namespace, pod: &Pod) -> Result<Value, String> {
    let flags = ["create", "--validate=false", "--dry-run=server", "-o", "json", "-f", "-"];
    try_run(namespace.command().args(flags), &pod.0.to_string())
        .map(|text| serde_json::from_str(&text).unwrap())
}

/// A dry run in which a warning is an error.
pub fn try_strictly(namespace: &Namespace, object: &Value) -> Outcome {
    let flags = ["create", "--validate=false", "--dry-run=server", "--warnings-as-errors", "-f", "-"];
    try_run(namespace.command().args(flags), &object.to_string())
}

pub fn try_annotate(namespace: &Namespace, pod: &str, subresource: &str, key: &str, value: Value) -> Outcome {
    let patch = json!({"metadata": {"annotations": {key: value}}}).to_string();
    namespace.try_kubectl(&[
        "patch",
        "pod",
        pod,
        "--type=merge",
        "--subresource",
        subresource,
        "--patch",
        &patch,
    ])
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, String>, words: &str) {
    let message = outcome.expect_err("it is refused");
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn requests_are_honoured_or_refused_however_they_are_written() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("requests");
    let admit = |pod: Pod| try_admit(&namespace, &pod);
    for (written, stored) in [("3000", "3k"), ("8Gi", "8192"), ("4G", "4096")] {
        let spec = admit(idle("p").limit("nvidia.com/gpumem", written)).unwrap()["spec"].take();
        assert_eq!(spec["schedulerName"], "aliquot-scheduler");
        assert_eq!(
            spec["containers"][0]["resources"]["limits"],
            json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": stored})
        );
    }
    let in_init = idle("p").edit(|pod| {
        pod["spec"]["initContainers"] = json!([Pod::container("warm", "true")]);
        pod["spec"]["initContainers"][0]["resources"] =
            json!({"requests": {"nvidia.com/gpumem-percentage": "10"}});
    });
    assert_eq!(admit(in_init).unwrap()["spec"]["volumes"][0]["name"], "aliquot-grant-warm");
    assert_refused(
        admit(idle("p").slice(1024, 120)),
        r#"annotation nvidia.com/gpucores is "120": not a percentage"#,
    );
    assert_refused(
        admit(waiting("p").annotate("aliquot.dev/compute-policy", "disable")),
        "the operator does not let",
    );
    admit(waiting("p").annotate("aliquot.dev/compute-policy", "force")).unwrap();

    let all_memory = idle("p").limit("nvidia.com/gpucores", 30);
    assert_refused(try_strictly(&namespace, &all_memory.0), "books all of the card's memory");
}

#[test]
fn a_tenant_cannot_write_a_grant_by_any_route() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("guard");
    let forged = "v=1 mode=observe";
    namespace.submit([
        waiting("tenant").annotate(GRANT, forged),
        idle("plain").on_node("nowhere").annotate(GRANT, forged),
    ]);
    for name in ["tenant", "plain"] {
        assert!(namespace.pod(name)["metadata"]["annotations"][GRANT].is_null());
        for subresource in ["", "status"] {
            assert_refused(
                try_annotate(&namespace, name, subresource, GRANT, json!(forged)),
                "only Aliquot's scheduler",
            );
        }
    }
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": "tenant", "annotations": {GRANT: forged}},
        "target": {"kind": "Node", "name": "node1"},
    });
    for route in ["pods/tenant/binding", "bindings"] {
        let path = format!("/api/v1/namespaces/{}/{route}", namespace.name);
        let posted =
            try_run(namespace.command().args(["create", "--raw", &path, "-f", "-"]), &binding.to_string());
        assert_refused(posted, "only Aliquot's scheduler");
    }

    cluster.kubectl(&["label", "namespace", &namespace.name, "hami.io/webhook=ignore"]);
    eventually("the namespace's label to count", || {
        match try_admit(&namespace, &waiting("p"))?["spec"].take() {
            spec if spec["schedulerName"] == "default-scheduler" => Ok(()),
            spec => Err(spec.to_string()),
        }
    });
    assert_refused(try_strictly(&namespace, &waiting("p").0), "gets no GPU from Aliquot");
    assert_refused(try_admit(&namespace, &waiting("p").annotate(GRANT, forged)), "only Aliquot's scheduler");
    assert_refused(try_annotate(&namespace, "tenant", "", GRANT, json!(forged)), "only Aliquot's scheduler");
    let unprepared = waiting("p").edit(|pod| pod["spec"]["schedulerName"] = json!("aliquot-scheduler"));
    assert_refused(try_admit(&namespace, &unprepared), "gets no GPU");
}

#[test]
fn a_notebook_is_adopted_and_a_pod_that_goes_around_the_scheduler_is_told_why_it_has_no_card() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("schedulers");
    let naming = |name: &str| waiting("p").edit(|pod| pod["spec"]["schedulerName"] = json!(name));
    let notebook = try_admit(&namespace, &naming("jhub-user-scheduler")).unwrap();
    assert_eq!(notebook["spec"]["schedulerName"], "aliquot-scheduler");
    assert_refused(try_admit(&namespace, &naming("volcano")), "otherSchedulers");

    let leave = "--set=otherSchedulers.leaveAlone={volcano}";
    assert_refused(cluster.try_template(&[leave]), "node.nodeSelector");
    let rendered = cluster.try_template(&[leave, "--set=node.nodeSelector.pool=shared"]).unwrap();
    assert!(rendered.contains("--leave-schedulers=volcano") && rendered.contains("--own-nodes=pool=shared"));

    let stray = Pod::new("stray", "true").limit("nvidia.com/gpu", 1).label("aliquot.dev/webhook", "ignore");
    namespace.submit([stray.on_node("node1")]);
    namespace.await_event("stray", "NoGrant: the pod gets no card");
}

#[test]
fn a_running_pod_can_be_copied_resized_and_debugged_but_keeps_its_grant() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("running");
    let from_hami = idle("first").limit("nvidia.com/gpumem", 1000).edit(|pod| {
        pod["spec"]["schedulerName"] = json!("hami-scheduler");
        pod["spec"]["nodeName"] = json!("node2");
    });
    namespace.submit([from_hami]);
    let first = namespace.await_phase("first", "Running");
    assert_eq!(first["spec"]["nodeName"], "node2");

    let annotations = first["metadata"]["annotations"].clone();
    let copy = Pod(first).edit(|pod| pod["metadata"] = json!({"name": "copy", "annotations": annotations}));
    let stored = try_admit(&namespace, &copy).unwrap();
    assert!(annotations[GRANT].is_string() && stored["metadata"]["annotations"][GRANT].is_null());
    assert!(stored["spec"]["nodeName"].is_null());
    assert_eq!(stored["spec"]["containers"], copy.0["spec"]["containers"]);

    let annotate = |key, value| try_annotate(&namespace, "first", "", key, value);
    assert_refused(annotate(GRANT, Value::Null), "only Aliquot's scheduler");
    assert_refused(annotate("nvidia.com/gpumem", json!("lots")), "not an amount of memory");
    assert_refused(annotate("nvidia.com/use-gputype", json!("T4")), "only memory and share");
    annotate("nvidia.com/gpumem", json!("2Gi")).unwrap();

    let debug = ["debug", "first", "--profile=restricted", "--image", aliquot_e2e::WORKLOAD_IMAGE];
    assert_refused(
        namespace.try_kubectl(&[&debug[..], &["--env=NVIDIA_VISIBLE_DEVICES=all"]].concat()),
        "gets no card",
    );
    namespace.kubectl(&[&debug[..], &["--", "true"]].concat());
    let env = namespace.pod("first")["spec"]["ephemeralContainers"][0]["env"].take();
    assert_eq!(env, json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]));
}

#[test]
fn a_manifest_that_admission_rewrote_can_be_applied_again() {
    let cluster = Cluster::shared();
    let namespace = cluster.namespace("apply");
    let apply = |memory: &str, preload: &str| {
        let pod = idle("tenant").on_node("nowhere").limit("nvidia.com/gpumem", memory).edit(|pod| {
            pod["spec"]["schedulerName"] = json!("hami-scheduler");
            pod["spec"]["containers"][0]["env"] =
                json!([{"name": "LD_PRELOAD", "value": preload}, {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]);
        });
        let pod = pod.annotate("aliquot.dev/memory", "elastic").limit("memory", "1G");
        try_run(namespace.command().args(["apply", "--validate=false", "-f", "-"]), &pod.0.to_string())
    };
    apply("8Gi", "/a.so").unwrap();
    let admitted = namespace.pod("tenant")["spec"].take();
    assert_eq!(admitted["containers"][0]["resources"]["limits"]["memory"], "9589934592");
    apply("8Gi", "/a.so").unwrap();
    assert_eq!(namespace.pod("tenant")["spec"], admitted);
    assert_refused(apply("4Gi", "/a.so"), "is invalid");
    assert_refused(apply("8Gi", "/b.so"), "is invalid");
}

#[test]
fn a_stopping_replica_still_learns_of_a_limit_range() {
    let cluster = Cluster::exclusive();
    let limits = json!([{"type": "Container", "max": {"nvidia.com/gpumem": "8Gi"}}]);
    let range = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "gpus"}, "spec": {"limits": limits}});
    let too_large = (0..10).map(|n| waiting(&format!("large-{n}")).slice(40_000, 0).0);
    let objects =
        json!({"apiVersion": "v1", "kind": "List", "items": once(range).chain(too_large).collect::<Value>()});
    // A replica answers for only a few seconds after its signal, which a slow machine may miss.
    eventually("a stopping replica to refuse a pod above the cap", || {
        let namespace = cluster.namespace("stopping");
        for pod in cluster.service_pods("webhook") {
            cluster.try_signal(&pod, "TERM").unwrap();
        }
        let answers = namespace.try_create(&objects).unwrap_or_else(|refusals| refusals);
        let replicas = "--selector=app.kubernetes.io/component=webhook";
        cluster.kubectl(&["delete", "-n", SYSTEM_NAMESPACE, "pods", replicas]);
        cluster.control(&["ready"]);
        if answers.contains("LimitRange allows at most 8192") { Ok(()) } else { Err(answers) }
    });
}

#[test]
fn only_gpu_pods_are_held_back_while_the_webhook_is_down() {
    struct Down<'a>(&'a Cluster, String);
    impl Drop for Down<'_> {
        fn drop(&mut self) {
            self.0.kubectl(&["scale", "-n", SYSTEM_NAMESPACE, "deployment", WEBHOOK, "--replicas", &self.1]);
            self.0.control(&["ready"]);
        }
    }

    let cluster = Cluster::exclusive();
    let namespace = cluster.namespace("down");
    namespace.submit([waiting("tenant")]);
    let replicas =
        cluster.get(&["-n", SYSTEM_NAMESPACE, "deployment", WEBHOOK])["spec"]["replicas"].to_string();
    let _down = Down(&cluster, replicas);
    cluster.kubectl(&["scale", "-n", SYSTEM_NAMESPACE, "deployment", WEBHOOK, "--replicas", "0"]);
    let refusal = eventually("GPU pods to be held back", || {
        try_admit(&namespace, &waiting("p")).err().ok_or("admitted")
    });
    assert!(refusal.contains("failed calling webhook"), "{refusal}");
    assert_refused(try_annotate(&namespace, "tenant", "", GRANT, json!("v=1")), "aliquot.dev");

    namespace.submit([idle("plain"), idle("zero").limit("nvidia.com/gpu", 0).on_node("nowhere")]);
    try_admit(&namespace, &waiting("opted-out").label("aliquot.dev/webhook", "ignore")).unwrap();
    try_admit(&namespace, &idle("nothing").slice(0, 0).annotate("nvidia.com/priority", 0)).unwrap();
    namespace.try_create(&deployment("misplaced", json!({"nvidia.com/gpumem": "1024"}), &idle("p"))).unwrap();
    namespace.await_phase("plain", "Running");
    try_annotate(&namespace, "tenant", "", "example.com/note", json!("x")).unwrap();
    namespace.delete("tenant");
}

#[test]
fn the_certificate_repairs_itself() {
    let cluster = Cluster::exclusive();
    let namespace = cluster.namespace("certificate");
    let stored = || {
        let certificate = "jsonpath={.data.tls\\.crt}";
        cluster.try_kubectl(&["get", "-n", SYSTEM_NAMESPACE, "secret", WEBHOOK, "-o", certificate])
    };
    let await_new_certificate = |damaged: String| {
        eventually("a new certificate", || {
            stored().and_then(|now| if now == damaged { Err(now) } else { Ok(()) })
        });
    };
    let replicas = cluster.service_pods("webhook");
    let logs = || -> Vec<String> {
        let names = replicas.iter().filter_map(|pod| pod["metadata"]["name"].as_str());
        names.map(|name| cluster.kubectl(&["logs", "-n", SYSTEM_NAMESPACE, name])).collect()
    };
    let installs =
        || -> Vec<usize> { logs().iter().map(|log| log.matches("serving a certificate").count()).collect() };
    let await_service = |before: &[usize]| {
        let all_changed = || installs().iter().zip(before).all(|(now, before)| now > before);
        eventually("every replica to serve it", || all_changed().then_some(()).ok_or("not yet"));
        eventually("GPU pods to be admitted", || try_admit(&namespace, &waiting("p")));
    };

    let (before, first) = (installs(), stored().unwrap());
    cluster.kubectl(&["delete", "-n", SYSTEM_NAMESPACE, "secret", WEBHOOK]);
    await_new_certificate(first);
    await_service(&before);

    let mut params = rcgen::CertificateParams::new([format!("{WEBHOOK}.{SYSTEM_NAMESPACE}.svc")]).unwrap();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let expired = params.self_signed(&key).unwrap().pem();
    let patch =
        json!({"stringData": {"ca.crt": expired, "tls.crt": expired, "tls.key": key.serialize_pem()}})
            .to_string();
    let before = installs();
    let patching = [
        "patch",
        "-n",
        SYSTEM_NAMESPACE,
        "secret",
        WEBHOOK,
        "-p",
        &patch,
        "-o",
        "jsonpath={.data.tls\\.crt}",
    ];
    await_new_certificate(cluster.kubectl(&patching));
    await_service(&before);
    assert!(logs().concat().contains("certificate expired"));

    // A changed configuration also makes the API server connect anew, and so check the new certificate.
    for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        let wipe = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]).to_string();
        cluster.kubectl(&["patch", kind, WEBHOOK, "--type=json", "-p", &wipe]);
        let bundle = || cluster.get(&[kind, WEBHOOK])["webhooks"][0]["clientConfig"]["caBundle"].take();
        eventually("the authority to be back", || bundle().as_str().map(drop).ok_or("absent"));
    }
    await_service(&before);
}

#[test]
fn the_webhook_may_touch_only_its_own_objects() {
    let cluster = Cluster::shared();
    let user = format!("--as=system:serviceaccount:{SYSTEM_NAMESPACE}:{WEBHOOK}");
    let may = |verb, object| {
        cluster.try_kubectl(&["auth", "can-i", "-n", SYSTEM_NAMESPACE, &user, verb, object]).is_ok()
    };
    assert!(may("update", "secrets/aliquot-webhook"));
    for (verb, object) in [
        ("get", "secrets/other"),
        ("list", "secrets"),
        ("get", "pods"),
        ("patch", "nodes"),
        ("update", "limitranges"),
        ("patch", "mutatingwebhookconfigurations/other"),
    ] {
        assert!(!may(verb, object), "{verb} {object}");
    }
}
