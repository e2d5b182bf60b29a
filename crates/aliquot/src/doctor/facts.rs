//! Asks the cluster everything that the checks need. It changes nothing.

use std::collections::BTreeSet;

use aliquot_model::Inventory;
use anyhow::anyhow;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::cluster::{self, COMPONENT, PART_OF_ALIQUOT, Reports};

/// What the GPU Operator, Node Feature Discovery, GKE, EKS and AKS put on a node that has NVIDIA's cards.
const GPU_LABELS: [(&str, Option<&str>); 5] = [
    ("nvidia.com/gpu.present", Some("true")),
    ("feature.node.kubernetes.io/pci-10de.present", Some("true")),
    ("cloud.google.com/gke-accelerator", None),
    ("karpenter.k8s.aws/instance-gpu-manufacturer", Some("nvidia")),
    ("kubernetes.azure.com/accelerator", Some("nvidia")),
];
const EXPIRY_METRIC: &str = "aliquot_webhook_certificate_expiry_timestamp_seconds ";

#[derive(Default)]
pub struct Facts {
    /// Such as `v1.31.4-eks-2d5f260`.
    pub server_version: String,
    pub workloads: Vec<Workload>,
    /// The nodes whose labels say that they have cards.
    pub gpu_nodes: Vec<String>,
    /// The nodes that have an inventory which this release can read.
    pub published_nodes: BTreeSet<String>,
    pub reports: Reports,
    /// What admission made of a GPU pod, if Aliquot is installed.
    pub trial: Option<Result<PodSpec, Refusal>>,
    /// The days left to the first of the webhook's certificates to expire.
    pub certificate_days: Option<Result<i64, String>>,
}

/// A Deployment or DaemonSet of the chart.
#[derive(Default)]
pub struct Workload {
    pub component: String,
    pub namespace: String,
    pub ready: i32,
    pub wanted: i32,
    pub pod: PodSpec,
}

pub struct Refusal {
    /// The API server's status code, if it answered.
    pub code: Option<u16>,
    pub message: String,
}

impl Facts {
    pub async fn gather(client: &Client, namespace: Option<&str>) -> anyhow::Result<Self> {
        let cannot =
            |what: &'static str| move |error| anyhow!("cannot {what}: {}", cluster::describe(&error));
        let version = client.apiserver_version().await.map_err(cannot("reach the cluster"))?;
        let nodes = Api::<Node>::all(client.clone()).list_metadata(&ListParams::default()).await;
        let nodes = nodes.map_err(cannot("list the nodes"))?;
        let published =
            nodes.iter().filter(|node| matches!(Inventory::of_node(node.annotations()), Some(Ok(_))));
        let gpu_nodes = nodes.iter().filter(|node| {
            let has = |&(key, value): &(&str, Option<&str>)| {
                node.labels().get(key).is_some_and(|found| value.is_none_or(|value| found == value))
            };
            GPU_LABELS.iter().any(has)
        });
        let mut facts = Self {
            server_version: version.git_version,
            gpu_nodes: gpu_nodes.map(|node| node.name_any()).collect(),
            published_nodes: published.map(|node| node.name_any()).collect(),
            workloads: workloads(client).await.map_err(cannot("list Aliquot's workloads"))?,
            reports: cluster::reports(client, |_| true).await?,
            ..Self::default()
        };
        if !facts.workloads.is_empty() {
            let namespace = namespace.unwrap_or(client.default_namespace());
            facts.trial = Some(try_a_pod(client, namespace, facts.resource_name()).await);
            facts.certificate_days =
                certificate_days(client).await.map_err(|error| format!("{error:#}")).transpose();
        }
        Ok(facts)
    }

    pub fn workload(&self, component: &str) -> Option<&Workload> {
        self.workloads.iter().find(|workload| workload.component == component)
    }

    /// A command that shows what a component's pods say.
    pub fn logs_command(&self, component: &str) -> String {
        let namespace = self.workloads.first().map_or("aliquot-system", |workload| &workload.namespace);
        format!("kubectl -n {namespace} logs -l {COMPONENT}={component} --all-containers")
    }

    pub fn resource_name(&self) -> &str {
        let containers = self.workload("node").into_iter().flat_map(|node| &node.pod.containers);
        let mut arguments = containers.flat_map(|container| container.args.iter().flatten());
        arguments.find_map(|argument| argument.strip_prefix("--resource-name=")).unwrap_or("nvidia.com/gpu")
    }
}

async fn workloads(client: &Client) -> kube::Result<Vec<Workload>> {
    let ours = ListParams::default().labels(PART_OF_ALIQUOT);
    let named = |labels: &aliquot_model::Annotations, namespace: Option<String>| Workload {
        component: labels.get(COMPONENT).cloned().unwrap_or_default(),
        namespace: namespace.unwrap_or_default(),
        ..Workload::default()
    };
    let mut workloads = Vec::new();
    for found in Api::<Deployment>::all(client.clone()).list(&ours).await? {
        let (names, spec) = (named(found.labels(), found.namespace()), found.spec.unwrap_or_default());
        let ready = found.status.and_then(|status| status.ready_replicas).unwrap_or(0);
        workloads.push(Workload {
            ready,
            wanted: spec.replicas.unwrap_or(1),
            pod: spec.template.spec.unwrap_or_default(),
            ..names
        });
    }
    for found in Api::<DaemonSet>::all(client.clone()).list(&ours).await? {
        let (names, status) = (named(found.labels(), found.namespace()), found.status.unwrap_or_default());
        let pod = found.spec.and_then(|spec| spec.template.spec).unwrap_or_default();
        workloads.push(Workload {
            ready: status.number_ready,
            wanted: status.desired_number_scheduled,
            pod,
            ..names
        });
    }
    Ok(workloads)
}

/// A dry run takes the path that a real pod takes: the API server, TLS and the webhook.
async fn try_a_pod(client: &Client, namespace: &str, resource: &str) -> Result<PodSpec, Refusal> {
    let pod = json!({
        "metadata": {"generateName": "aliquot-doctor-"},
        "spec": {
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "trial",
                "image": "registry.k8s.io/pause:3.10",
                "resources": {"limits": {resource: "1", "cpu": "10m", "memory": "16Mi"}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    });
    let pod: Pod =
        serde_json::from_value(pod).map_err(|error| Refusal { code: None, message: error.to_string() })?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    match Api::namespaced(client.clone(), namespace).create(&dry_run, &pod).await {
        Ok(admitted) => Ok(admitted.spec.unwrap_or_default()),
        Err(error) => Err(Refusal {
            code: if let kube::Error::Api(status) = &error { Some(status.code) } else { None },
            message: cluster::describe(&error),
        }),
    }
}

async fn certificate_days(client: &Client) -> anyhow::Result<Option<i64>> {
    let mut expiries = Vec::new();
    for pod in cluster::pods_of(client, "webhook").await? {
        let page = cluster::status_page(client, &pod, "metrics").await?;
        expiries.extend(page.lines().find_map(|line| line.strip_prefix(EXPIRY_METRIC)?.parse::<f64>().ok()));
    }
    let now = Timestamp::now().as_second();
    Ok(expiries.into_iter().map(|expiry| (expiry as i64).saturating_sub(now).div_euclid(24 * 3600)).min())
}
