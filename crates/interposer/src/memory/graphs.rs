//! Graphs take their memory when they are uploaded or launched, not when their nodes are added.

use alloc::vec::Vec;

use aliquot_cuda_abi::cuda::{
    AllocNodeParams, Device, Function, Graph, GraphExec, GraphMemAttribute, GraphNode, KernelNodeParams,
    NodeType, Status, Stream,
};

use super::admit::{admit_code, review};
use super::{Cost, admit, code};
use crate::container::{Card, Container, records};
use crate::driver::cost::{POOL_STEP, round_up};
use crate::driver::{self, raw};
use crate::sys::{self, Out};

const DEEPEST_NESTING: u32 = 32;

type Needs = records::Needs<&'static Card>;

#[derive(Default)]
struct Survey {
    ranges: Vec<(u64, u64)>,
    device: Option<Device>,
    local: u64,
    last_function: Function,
    kernels: u32,
}

impl Needs {
    fn allocates(&self) -> bool {
        self.allocated > 0
    }

    fn of(container: &'static Container, graph: Graph) -> Option<Self> {
        let current = driver::current_device().ok();
        let mut survey = Survey::default();
        survey.visit(graph, current.unwrap_or(0), 0);
        let card = container.card(survey.device.or(current)?).ok()?;
        let Survey { mut ranges, local, kernels, .. } = survey;
        if card.limit().is_some() {
            return Some(Self {
                card,
                allocated: covered_bytes(&mut ranges),
                local,
                has_run: false,
                kernels,
            });
        }
        // There is nothing to admit, but a concurrent process's share still depends on the count of kernels.
        container.limits.is_concurrent.then_some(Self {
            card,
            allocated: 0,
            local: 0,
            has_run: true,
            kernels,
        })
    }
}

impl Survey {
    fn visit(&mut self, graph: Graph, device: Device, depth: u32) {
        for node in driver::graph_nodes(graph).unwrap_or_default() {
            match driver::output(|kind| raw::cuGraphNodeGetType(node, kind)) {
                Ok(NodeType::KERNEL) => self.visit_kernel(node, device),
                Ok(NodeType::MEM_ALLOC) => self.visit_allocation(node),
                Ok(NodeType::GRAPH) if depth < DEEPEST_NESTING => {
                    if let Ok(child) = driver::output(|child| raw::cuGraphChildGraphNodeGetGraph(node, child))
                    {
                        self.visit(child, device, depth + 1);
                    }
                }
                _ => {}
            }
        }
    }

    fn visit_kernel(&mut self, node: GraphNode, device: Device) {
        self.kernels = self.kernels.saturating_add(1);
        let params = driver::output(|params| raw::cuGraphKernelNodeGetParams_v2(node, params))
            .or_else(|_| driver::output(|params| raw::cuGraphKernelNodeGetParams(node, params)));
        let Ok(KernelNodeParams { function, kernel, .. }) = params else { return };
        let function = if function == Function::default() { kernel } else { function };
        if core::mem::replace(&mut self.last_function, function) != function {
            self.local = self.local.max(driver::local_bytes(function, device));
        }
    }

    fn visit_allocation(&mut self, node: GraphNode) {
        let params = driver::output(|params| raw::cuGraphMemAllocNodeGetParams(node, params));
        if let Ok(AllocNodeParams { pool_props, bytes, address, .. }) = params
            && let Some(device) = pool_props.location.device()
            && *self.device.get_or_insert(device) == device
        {
            sys::push(&mut self.ranges, (address, address.saturating_add(bytes as u64)));
        }
    }
}

/// Allocations whose lives do not overlap are given the same addresses, and count once.
fn covered_bytes(ranges: &mut [(u64, u64)]) -> u64 {
    ranges.sort_unstable();
    let mut reached = 0;
    let mut covered = 0;
    for &(start, end) in &*ranges {
        covered += end.saturating_sub(start.max(reached));
        reached = reached.max(end);
    }
    covered
}

pub fn instantiate(
    container: &'static Container,
    made: Out<GraphExec>,
    graph: Graph,
    call: impl Fn() -> Status,
) -> Status {
    let Some(needs) = Needs::of(container, graph).filter(|_| !made.is_null()) else { return call() };
    let undo = || {
        let _ = raw::cuGraphExecDestroy(made.take());
        trim(needs.card);
    };
    let status = admit(needs.card, Cost::at_least(code::stack_growth(needs.card, needs.local)), call, undo);
    if status.is_ok() && container.memory.graphs.lock().insert(made.get().0 as u64, needs).is_err() {
        undo();
        return Status::OUT_OF_MEMORY;
    }
    status
}

pub fn update(
    container: &'static Container,
    exec: GraphExec,
    graph: Graph,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if let Some(needs) = status.is_ok().then(|| Needs::of(container, graph)).flatten() {
        let _ = container.memory.graphs.lock().insert(exec.0 as u64, needs);
    }
    status
}

pub fn destroy(container: &Container, exec: GraphExec, call: impl FnOnce() -> Status) -> Status {
    container.memory.graphs.lock().remove(exec.0 as u64);
    call()
}

/// `None` if there is nothing to know of the graph.
pub fn needs(container: &Container, exec: GraphExec) -> Option<Needs> {
    container.memory.graphs.lock().get(exec.0 as u64)
}

/// Admits what a graph takes, before `call` uploads or launches it.
pub fn prepare(
    container: &'static Container,
    exec: GraphExec,
    needs: Option<Needs>,
    stream: Stream,
    call: impl Fn() -> Status,
) -> Status {
    let needs = needs.filter(|needs| needs.allocates() || !needs.has_run);
    let Some(needs) = needs.filter(|_| !container.captures.include(stream)) else { return call() };
    if needs.allocates()
        && let Err(error) = upload(needs, exec, stream).result()
    {
        return error;
    }
    if needs.has_run {
        return call();
    }
    let (status, _) = admit_code(needs.card, code::stack_growth(needs.card, needs.local), call);
    if status.is_ok() {
        let _ = container.memory.graphs.lock().insert(exec.0 as u64, Needs { has_run: true, ..needs });
    }
    status
}

/// An upload takes the memory that a launch would, and unlike a launch it can be undone.
fn upload(needs: Needs, exec: GraphExec, stream: Stream) -> Status {
    let Needs { card, allocated, .. } = needs;
    let reserved = || {
        let attribute = GraphMemAttribute::RESERVED_MEM_CURRENT;
        let device = card.device().unwrap_or(0);
        driver::output(|bytes| raw::cuDeviceGetGraphMemAttribute(device, attribute, bytes)).unwrap_or(0)
    };
    // If the upload fails, the launch will say why.
    let upload = || {
        let _ = raw::cuGraphUpload(exec, stream);
        Status::SUCCESS
    };
    let before = reserved();
    if allocated > before {
        let cost = Cost::at_least(round_up(allocated - before, POOL_STEP));
        return admit(card, cost, upload, || trim(card));
    }
    let _ = upload();
    match reserved().saturating_sub(before) {
        0 => Status::SUCCESS,
        growth => review(card, growth, || trim(card)),
    }
}

fn trim(card: &Card) {
    let _ = card.device().map(raw::cuDeviceGraphMemTrim);
}

#[cfg(test)]
mod tests {
    #[test]
    fn reused_addresses_count_once() {
        assert_eq!(super::covered_bytes(&mut [(100, 150), (0, 40), (0, 10), (30, 60), (100, 120)]), 110);
    }
}
