//! A trace's nodes and pods, as the types that the extender works with.

use std::collections::HashSet;
use std::path::Path;

use aliquot_model::{Card, CardUuid, ContainerRequest, MAX_CARDS, Memory, ModelPattern, PodRequest};
use aliquot_placement::{CardSet, Host, Node};
use anyhow::ensure;

use crate::table::{self, Row};

/// A trace counts cards in thousandths.
pub const CARD_MILLI: u64 = 1000;
/// A trace gives only fractions of a card, so any size that keeps them exact would do.
const MIB_PER_MILLI: u32 = 80;
const MAX_NODES: usize = 100_000;
const MAX_HOST_AMOUNT: u64 = 1 << 32;

pub struct Trace {
    pub node_names: Vec<String>,
    pub nodes: Vec<Node>,
    pub pods: Vec<Pod>,
}

pub struct Pod {
    pub name: String,
    pub request: PodRequest,
    pub host: Host,
    /// Over all its cards.
    pub gpu_milli: u64,
}

impl Trace {
    pub fn read(nodes_path: &Path, pods_path: &Path) -> anyhow::Result<Self> {
        let nodes = table::read(
            nodes_path,
            &["cpu_milli", "memory_mib", "gpu"],
            &["sn", "name", "model"],
            read_node,
        )?;
        let columns = ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"];
        let pods = table::read(pods_path, &columns, &["name", "gpu_spec"], read_pod)?;
        let (node_names, nodes) = nodes.into_iter().unzip();
        let trace = Self { node_names, nodes, pods };

        let (nodes_path, pods_path) = (nodes_path.display(), pods_path.display());
        ensure!(trace.nodes.len() <= MAX_NODES, "{nodes_path} has more than {MAX_NODES} nodes");
        ensure!(trace.capacity_milli() > 0, "no node in {nodes_path} has a GPU");
        ensure!(trace.pods.iter().any(|pod| pod.gpu_milli > 0), "no pod in {pods_path} asks for a GPU");
        let has_models = trace.nodes.iter().flat_map(Node::cards).any(|booked| !booked.card.model.is_empty());
        let wants_models = trace.pods.iter().any(|pod| !pod.request.selection.use_models.is_empty());
        ensure!(has_models || !wants_models, "{pods_path} has a gpu_spec, but {nodes_path} names no model");
        Ok(trace)
    }

    /// The pods whose `gpu_spec` allows no card of the cluster.
    pub fn unmatched_pods(&self) -> impl Iterator<Item = &Pod> {
        let cards = self.nodes.iter().flat_map(Node::cards);
        let models: HashSet<&str> = cards.map(|booked| &*booked.card.model).collect();
        self.pods
            .iter()
            .filter(move |pod| !models.iter().any(|model| pod.request.selection.allows_model(model)))
    }

    pub fn capacity_milli(&self) -> u64 {
        self.nodes.iter().map(|node| node.cards().len() as u64 * CARD_MILLI).sum()
    }

    /// As a percentage of the cluster's cards.
    pub fn percent(&self) -> impl Fn(u64) -> f64 {
        let capacity = self.capacity_milli() as f64;
        move |gpu_milli| 100.0 * gpu_milli as f64 / capacity
    }
}

fn read_node(row: &Row) -> anyhow::Result<(String, Node)> {
    let card = |index: u32| Card {
        uuid: CardUuid((u128::from(row.line) << 32 | u128::from(index)).to_be_bytes()),
        index,
        model: row.text("model").into(),
        memory_mib: CARD_MILLI as u32 * MIB_PER_MILLI,
        // The protocol has no limit on a card's tenants.
        slots: CARD_MILLI as u32,
        healthy: true,
        ..Card::default()
    };
    let cards = row.number("gpu", CardSet::CAPACITY as u64)? as u32;
    Ok((name(row), Node::new((0..cards).map(card), host(row)?)))
}

fn read_pod(row: &Row) -> anyhow::Result<Pod> {
    let cards = row.number("num_gpu", MAX_CARDS as u64)?;
    let milli =
        if cards == 0 && row.text("gpu_milli").is_empty() { 0 } else { row.number("gpu_milli", CARD_MILLI)? };
    if (cards == 0) != (milli == 0) {
        return Err(row.fault("gpu_milli", "it must be 0 if num_gpu is, and only then"));
    }
    let container = match milli {
        CARD_MILLI => ContainerRequest::whole("main", 1),
        // A share is whole percent. Memory holds the exact fraction, and so decides what fits.
        _ => ContainerRequest::slice("main", Memory::Mib(milli as u32 * MIB_PER_MILLI), (milli / 10) as u8),
    };
    let mut request = PodRequest::default();
    if cards * milli > 0 {
        request.containers.push(ContainerRequest { cards: cards as u32, ..container });
        let models = &mut request.selection.use_models;
        // pandas and R write these for an empty cell.
        if !["nan", "na", "n/a", "null", "none"]
            .iter()
            .any(|word| row.text("gpu_spec").eq_ignore_ascii_case(word))
        {
            models.extend(row.text("gpu_spec").split(['|', ',']).filter_map(ModelPattern::new));
        }
        models.sort();
        models.dedup();
    }
    Ok(Pod { name: name(row), request, host: host(row)?, gpu_milli: cards * milli })
}

fn name(row: &Row) -> String {
    let given = [row.text("sn"), row.text("name")].into_iter().find(|name| !name.is_empty());
    given.map_or_else(|| format!("line-{}", row.line), String::from)
}

fn host(row: &Row) -> anyhow::Result<Host> {
    Ok(Host {
        cpu_milli: row.number("cpu_milli", MAX_HOST_AMOUNT)?,
        memory_mib: row.number("memory_mib", MAX_HOST_AMOUNT)?,
    })
}
