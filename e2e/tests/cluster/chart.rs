//! What the chart renders and refuses.

use aliquot_e2e::{Cluster, repository, try_run};

#[test]
fn the_kube_scheduler_follows_the_clusters_version_whatever_its_vendor_adds() {
    let cluster = Cluster::shared();
    for (version, tag) in [
        ("v1.31.4-eks-2d5f260", "v1.31.4"),
        ("v1.32.3+k3s1", "v1.32.3"),
        ("v1.29.0-gke.1381000", "v1.29.0"),
        ("v1.33.10+rke2r1", "v1.33.10"),
    ] {
        let rendered = cluster.try_template(&["--kube-version", version]).unwrap();
        assert!(rendered.contains(&format!("\"registry.k8s.io/kube-scheduler:{tag}\"")), "{version}");
    }
    let too_old = cluster.try_template(&["--kube-version", "v1.28.9"]).unwrap_err();
    assert!(too_old.contains("1.29"), "{too_old}");
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    let cluster = Cluster::shared();
    for (value, named) in [
        ("imgae.tag=1", "imgae"),
        ("log.level=loud", "level"),
        ("enforcement.policy=hard", "policy"),
        ("resourceNames.memory=gpumem", "memory"),
        ("webhook.replica=3", "replica"),
        ("scheduler.replica=3", "replica"),
        ("node.slot=3", "slot"),
        ("monitoring.alerts.enabled=true,monitoring.alerts.except={NoSuchAlert}", "NoSuchAlert"),
    ] {
        let error = cluster.try_template(&["--set", value]).expect_err(value);
        assert!(error.contains(named), "{value}: {error}");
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
