//! The chart's ServiceMonitor, alerts and dashboard, against a real Prometheus that scrapes the cluster.

use std::collections::BTreeSet;
use std::fs;

use aliquot_e2e::{Cluster, Pod, Value, eventually, repository, run};

use crate::prometheus::{Prometheus, items, rendered};

const OF_A_CARD: &[&str] = &["node", "device_uuid", "device_index", "device_type"];
const OF_A_CONTAINER: &[&str] = &["namespace", "pod", "container", "vdevice_index", "device_uuid"];
/// The metrics that HAMi's own dashboard queries, and the labels by which it selects, joins and names them.
const READ_BY_HAMIS_DASHBOARD: [(&str, &[&str]); 10] = [
    ("hami_gpu_memory_limit_bytes", OF_A_CARD),
    ("hami_gpu_memory_allocated_bytes", OF_A_CARD),
    ("hami_node_gpu_memory_allocated_ratio", OF_A_CARD),
    ("hami_gpu_core_allocated_ratio", OF_A_CARD),
    ("hami_gpu_shared_count", OF_A_CARD),
    ("hami_host_gpu_memory_used_bytes", OF_A_CARD),
    ("hami_host_gpu_utilization_ratio", OF_A_CARD),
    ("hami_vgpu_memory_used_bytes", OF_A_CONTAINER),
    ("hami_vgpu_memory_limit_bytes", OF_A_CONTAINER),
    ("hami_container_device_utilization_ratio", OF_A_CONTAINER),
];

#[test]
fn every_alert_is_quiet_when_all_is_well_and_fires_on_its_fault() {
    let cluster = Cluster::shared();
    let cases = repository("e2e/monitoring/alerts-test.yaml");
    run(cluster.command("promtool").args(["test", "rules"]).arg(&cases));

    let cases = fs::read_to_string(cases).unwrap();
    for rule in rules(&rendered(&cluster, "alerts")) {
        assert!(cases.contains(&format!("alertname={}", rule["alert"])), "{} has no case", rule["alert"]);
    }
}

#[test]
fn prometheus_finds_every_service_and_answers_every_query() {
    let cluster = Cluster::exclusive();
    let alerts = rendered(&cluster, "alerts");
    let prometheus = Prometheus::start(&cluster, &alerts);
    let namespace = cluster.namespace("monitored");
    namespace.kubectl(&["create", "quota", "cards", "--hard=limits.nvidia.com/gpucores=100"]);
    namespace.submit([
        Pod::new("honest", "exec aliquot-workload fill=64Mi kernel=20ms burn").slice(4096, 30),
        Pod::new("waiting", "true").slice(100 * 1024, 10),
    ]);

    for service in ["scheduler", "webhook", "node"] {
        prometheus.await_value(&format!(r#"sum(up{{job="aliquot-{service}"}})"#), 2.0);
    }
    let tenant = format!(r#"{{namespace="{}", pod="honest", container="main"}}"#, namespace.name);
    prometheus.await_value(&format!("aliquot_container_memory_granted_bytes{tenant} / 2^20"), 4096.0);
    prometheus.await_value(&format!("aliquot_container_enforced{tenant}"), 1.0);
    prometheus.await_value(&format!("aliquot_container_refused_allocations_total{tenant} > bool 0"), 1.0);
    prometheus.await_value(r#"count(ALERTS{alertname="AliquotPodsWaiting"})"#, 1.0);
    // The refusal raises an alert too, if a scrape came before it.
    prometheus.await_value(r#"count(ALERTS{alertname!="AliquotAllocationsRefused"})"#, 1.0);

    the_dashboard_has_data(&prometheus, &rendered(&cluster, "dashboard"), &namespace.name);
    for (name, labels) in READ_BY_HAMIS_DASHBOARD {
        await_series(&prometheus, name, labels);
    }

    let manual = fs::read_to_string(repository("docs/metrics.md")).unwrap();
    let documented: BTreeSet<_> = metric_names(&manual).collect();
    let alerted_on = rules(&alerts).flat_map(|rule| metric_names(rule["expr"].as_str().unwrap()));
    let wanted: Vec<_> =
        alerted_on.chain(documented.iter().copied().filter(|name| name.starts_with("hami_"))).collect();
    // A scrape that times out makes its service's series stale until the next one.
    let scraped = eventually("each metric of the alerts, and HAMi's in docs/metrics.md", || {
        let series = prometheus.query(r#"count by (__name__) ({__name__=~"(aliquot|hami)_.*"})"#)?;
        let scraped: BTreeSet<_> =
            series.iter().map(|series| series["metric"]["__name__"].as_str().unwrap().to_owned()).collect();
        match wanted.iter().find(|name| !scraped.contains(**name)) {
            Some(name) => Err(format!("no service has {name}")),
            None => Ok(scraped),
        }
    });
    let joined =
        "count(hami_host_gpu_utilization_ratio and on (device_uuid) hami_node_gpu_memory_allocated_ratio)";
    prometheus.await_value(joined, 4.0);
    for name in scraped.iter().map(String::as_str) {
        let histogram = ["_bucket", "_sum", "_count"].iter().find_map(|part| name.strip_suffix(part));
        let is_documented =
            documented.contains(name) || histogram.is_some_and(|name| documented.contains(name));
        assert!(is_documented, "docs/metrics.md lacks {name}");
    }
}

/// Each variable offers values, and each query gives series with the labels that its legend shows.
fn the_dashboard_has_data(prometheus: &Prometheus, config_map: &Value, namespace: &str) {
    let dashboard: Value =
        serde_json::from_str(config_map["data"]["aliquot.json"].as_str().unwrap()).unwrap();
    for variable in items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query") {
        let arguments = variable["query"].as_str().unwrap().trim_start_matches("label_values(");
        let (name, label) = arguments.trim_end_matches(')').split_once(", ").unwrap();
        await_series(prometheus, name, &[label]);
    }
    let targets: Vec<_> = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).collect();
    assert!(targets.len() > 10);
    for target in targets {
        let query = target["expr"].as_str().unwrap().replace("$node", ".*").replace("$namespace", namespace);
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        let labels: Vec<_> = legend.split("{{").filter_map(|part| Some(part.split_once("}}")?.0)).collect();
        await_series(prometheus, &query.replace("$__rate_interval", "30s"), &labels);
    }
}

/// Waits until the query gives series, all of which have these labels.
#[track_caller]
fn await_series(prometheus: &Prometheus, query: &str, labels: &[&str]) {
    eventually(&format!("data for {query}, with {labels:?}"), || {
        let series = prometheus.query(query)?;
        let is_labelled = |one: &Value| labels.iter().all(|label| one["metric"][label].is_string());
        if !series.is_empty() && series.iter().all(is_labelled) { Ok(()) } else { Err(format!("{series:?}")) }
    });
}

fn rules(alerts: &Value) -> impl Iterator<Item = &Value> {
    alerts["spec"]["groups"][0]["rules"].as_array().expect("the group has rules").iter()
}

fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("aliquot_") || word.starts_with("hami_"))
}
