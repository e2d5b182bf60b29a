//! What the chart renders and refuses.

use aliquot_e2e::{Cluster, Value, json, repository, try_run};

use crate::admission::assert_refused;

#[test]
fn the_kube_scheduler_follows_the_clusters_version_whatever_its_vendor_adds() {
    let cluster = Cluster::shared();
    for (version, tag) in [
        ("v1.31.4-eks-2d5f260", "v1.31.4"),
        ("v1.32.3+k3s1", "v1.32.3"),
        ("v1.29.0-gke.1381000", "v1.29.0"),
        ("v1.33.10+rke2r1", "v1.33.10"),
        ("v1.30.101", "v1.30.0"),
        ("1.31", "v1.31.0"),
    ] {
        let rendered = cluster.try_template(&["--kube-version", version]).unwrap();
        assert!(rendered.contains(&format!("\"registry.k8s.io/kube-scheduler:{tag}\"")), "{version}");
    }
    let too_old = cluster.try_template(&["--kube-version", "v1.28.9"]).unwrap_err();
    assert!(too_old.contains("1.29"), "{too_old}");
}

/// The objects of one template, as the API server reads them.
fn rendered(cluster: &Cluster, template: &str, flags: &[&str]) -> Value {
    let template = format!("templates/{template}.yaml");
    let text = cluster.try_template(&[&["--show-only", &template], flags].concat()).unwrap();
    let mut convert = cluster.command("kubectl");
    convert.args(["create", "--dry-run=client", "-o", "json", "-f", "-"]);
    serde_json::from_str(&try_run(&mut convert, &text).unwrap()).unwrap()
}

#[test]
fn the_webhook_on_the_hosts_network_keeps_off_kubelets_port() {
    let cluster = Cluster::shared();
    for (values, port) in
        [("webhook.hostNetwork=true", 10260), ("webhook.hostNetwork=true,webhook.port=9443", 9443)]
    {
        let deployment = rendered(&cluster, "webhook/deployment", &["--set", values]);
        let pod = &deployment["spec"]["template"]["spec"];
        assert_eq!(pod["hostNetwork"], true);
        assert_eq!(pod["containers"][0]["ports"][0]["containerPort"], port);
        assert_eq!(deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"], 0);
    }
}

#[test]
fn aks_is_told_to_leave_the_webhooks_alone() {
    let cluster = Cluster::shared();
    for template in ["webhook/mutating", "webhook/validating"] {
        let annotations = rendered(&cluster, template, &[])["metadata"]["annotations"].take();
        assert_eq!(annotations["admissions.enforcer/disabled"], "true", "{template}");
    }
}

#[test]
fn on_openshift_the_services_get_their_constraints_and_no_fixed_user() {
    let cluster = Cluster::shared();
    let flags = ["--api-versions=security.openshift.io/v1", "--set=webhook.hostNetwork=true"];
    let (openshift, plain) = (cluster.try_template(&flags).unwrap(), cluster.try_template(&[]).unwrap());
    for constraints in ["resourceNames: [privileged]", "resourceNames: [hostnetwork-v2]"] {
        assert!(openshift.contains(constraints) && !plain.contains(constraints), "{constraints}");
    }
    assert!(plain.contains("runAsUser: 65532") && !openshift.contains("runAsUser: 65532"));
}

#[test]
fn each_of_the_operators_node_terms_is_narrowed_to_nodes_that_can_run_the_agent() {
    let cluster = Cluster::shared();
    let term = |pool| json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]});
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let affinity = json!({"nodeAffinity": {required: {"nodeSelectorTerms": [term("a"), term("b")]}}});
    let mut agents =
        rendered(&cluster, "node/daemonset", &["--set-json", &format!("node.affinity={affinity}")]);
    let terms =
        agents["spec"]["template"]["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"].take();
    for (at, pool) in ["a", "b"].into_iter().enumerate() {
        let rules = terms[at]["matchExpressions"].as_array().unwrap();
        assert_eq!(rules[0]["values"], json!([pool]));
        assert!(rules.contains(&json!({"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]})));
    }
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    let cluster = Cluster::shared();
    for (value, named) in [
        ("imgae.tag=1", "imgae"),
        ("log.level=loud", "level"),
        ("enforcement.policy=hard", "policy"),
        ("resourceNames.memory=gpumem", "memory"),
        ("perContainer.namespaces.team.max.memory=50%", "memory"),
        ("perContainer.default.cores=10", "memory"),
        ("webhook.replica=3", "replica"),
        ("scheduler.replica=3", "replica"),
        ("node.slot=3", "slot"),
        ("monitoring.alerts.enabled=true,monitoring.alerts.except={NoSuchAlert}", "NoSuchAlert"),
    ] {
        let error = cluster.try_template(&["--set", value]).expect_err(value);
        assert!(error.contains(named), "{value}: {error}");
    }
}

#[test]
fn a_default_of_concurrent_sharing_needs_nodes_that_offer_it() {
    let cluster = Cluster::shared();
    let overriding = |concurrent: bool| {
        let pool = json!({"selector": {"matchLabels": {"pool": "serving"}}, "concurrent": concurrent});
        format!("--set-json=node.overrides=[{pool}]")
    };
    for path in ["perContainer.sharing", "perContainer.namespaces.serving.sharing"] {
        let default = format!("--set={path}=concurrent");
        let refusal = format!("{path} is concurrent, which no node offers");
        assert_refused(cluster.try_template(&[&default]), &refusal);
        assert_refused(cluster.try_template(&[&default, &overriding(false)]), &refusal);
        cluster.try_template(&[&default, &overriding(true)]).unwrap();
        cluster.try_template(&[&default, "--set=node.concurrent=true"]).unwrap();
    }
}

/// The API server checks every field strictly, with the longest release name that Helm allows.
#[test]
fn the_api_server_accepts_the_chart_with_its_optional_values_set() {
    let cluster = Cluster::shared();
    let namespace = cluster.privileged_namespace("values");
    let mut template = cluster.command("helm");
    template.args([
        "template",
        &"long".repeat(14)[..53],
        "--namespace",
        &namespace.name,
        "--kube-version=1.29.0",
    ]);
    template.arg(repository("charts/aliquot")).arg("--values").arg(repository("e2e/values-optional.yaml"));
    let rendered = try_run(&mut template, "").unwrap();

    let mut create = namespace.command();
    let created =
        try_run(create.args(["create", "--dry-run=server", "--validate=strict", "-f", "-"]), &rendered)
            .unwrap();
    for kind in ["daemonset.apps/", "deployment.apps/", "poddisruptionbudget.policy/", "configmap/"] {
        assert!(created.contains(kind), "no {kind} in:\n{created}");
    }
}

#[test]
fn the_services_may_not_do_what_they_do_not_need() {
    let cluster = Cluster::shared();
    let may = |component: &str, action: &str| {
        let user = format!("--as=system:serviceaccount:aliquot-system:aliquot-{component}");
        let arguments: Vec<_> = ["auth", "can-i", &user].into_iter().chain(action.split(' ')).collect();
        let answer = cluster.try_kubectl(&arguments).unwrap_or_else(|refusal| refusal);
        assert!(answer.starts_with("yes") || answer.starts_with("no"), "{answer}");
        answer.starts_with("yes")
    };
    assert!(may("scheduler", "create pods --subresource=binding"));
    for component in ["scheduler", "webhook", "node"] {
        for action in ["list secrets", "create pods", "create pods --subresource=exec", "delete nodes"] {
            assert!(!may(component, action), "the {component} may {action}");
        }
    }
    assert!(!may("node", "patch pods"));
    assert!(!may("webhook", "patch pods"));
}
