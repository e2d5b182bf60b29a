//! The extender with a large index. The benchmark plays kube-scheduler, with every node a candidate.

use std::time::{Duration, Instant};

use aliquot_model::{CardGrant, Grant, grants};
use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::cluster::{Cluster, PODS, post};
use crate::replica::{Replica, Setup};
use crate::workload::{self, CARDS, Shape, Wish};

const PODS_PER_NODE: usize = 20;

pub async fn measure(cluster: &mut Cluster, options: &Options) -> anyhow::Result<()> {
    let nodes = options.index_nodes;
    println!("An index of {nodes} nodes of {CARDS} cards, and {} pods with grants", nodes * PODS_PER_NODE);
    let prefix = cluster.reset(nodes).await?;
    let residents = (0..nodes).flat_map(|node| (0..PODS_PER_NODE).map(move |at| (node, at)));
    cluster.create_all(PODS, residents.map(|(node, at)| resident(&prefix, node, at))).await?;
    measure_calls(cluster, options, &prefix).await
}

async fn measure_calls(cluster: &Cluster, options: &Options, prefix: &str) -> anyhow::Result<()> {
    let (began, replica) = (Instant::now(), Replica::start(options, 0, Setup::ExtenderAlone)?);
    replica.await_ready().await?;
    println!("  listed in {:.1} s", began.elapsed().as_secs_f64());

    let (verbs, mut times) = (replica.verbs()?, Vec::new());
    let names: Vec<_> = (0..options.index_nodes).map(workload::node_name).collect();
    let timed = async |verb: &str, arguments: Value| {
        let (body, began) = (serde_json::to_vec(&arguments)?, Instant::now());
        let answer = post(&verbs, verb, body).await?;
        let took = began.elapsed();
        anyhow::Ok((serde_json::from_str::<Value>(&answer)?, took))
    };
    // With this wish filter must offer every node that has room, which is the most work that a pod can cause.
    for (at, shape) in workload::shapes(options.seed)
        .filter(|shape| shape.cards <= 2)
        .take(options.index_nodes.div_ceil(5))
        .enumerate()
    {
        let pod = Wish::SpreadOverNodes.add_to(shape.pod(&format!("{prefix}new-"), at));
        let pod: Value = serde_json::from_str(&cluster.create(PODS, &pod).await?)?;
        let (filtered, filtering) = timed("/filter", json!({"Pod": pod, "NodeNames": names})).await?;
        let (scores, scoring) =
            timed("/prioritize", json!({"Pod": pod, "NodeNames": filtered["NodeNames"]})).await?;
        times.push(filtering + scoring);
        let best = scores.get(0).with_context(|| format!("nothing fits: {:.300}", filtered.to_string()))?;
        let binding = json!({
            "PodName": pod["metadata"]["name"],
            "PodNamespace": "default",
            "PodUID": pod["metadata"]["uid"],
            "Node": best["Host"],
        });
        let (outcome, _) = timed("/bind", binding).await?;
        ensure!(outcome["Error"] == "", "a bind failed: {outcome}");
    }
    times.sort_unstable();
    let millis =
        |percent: usize| times[times.len() * percent / 100].div_duration_f64(Duration::from_millis(1));
    println!(
        "  filter plus prioritize, over HTTP: {:.1} ms at the median, {:.1} ms at p99",
        millis(50),
        millis(99)
    );
    println!("  peak memory: {} MiB", replica.peak_mib()?);
    let page = replica.status_page("/metrics").await?;
    println!("  and {} MiB after a scrape of {} MiB", replica.peak_mib()?, page.len() >> 20);
    Ok(())
}

/// Six cards of a node hold its pods, in amounts that differ from card to card and node to node.
fn resident(prefix: &str, node: usize, at: usize) -> Value {
    let scattered = ((node * PODS_PER_NODE + at) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let shape = Shape::new(1, 5 + (scattered.swap_bytes() % 21) as u8, 1 + (scattered >> 62));
    let mut grant = Grant::default();
    let card = CardGrant {
        uuid: workload::cards(node)[at % 6].uuid,
        memory_mib: shape.memory_mib(),
        share: shape.percent,
    };
    grant.push(card).expect("a new grant takes a card");
    let mut pod = shape.pod(prefix, node * PODS_PER_NODE + at);
    pod["spec"]["nodeName"] = workload::node_name(node).into();
    for (key, value) in grants::annotations("main", &grant) {
        pod["metadata"]["annotations"][key] = value.into();
    }
    pod
}
