//! Calls that put work on a card, and that begin and end stream capture.

use aliquot_cuda_abi::cuda::*;
use aliquot_pacer::Kernel;

use super::{In, Opaque};
use crate::compute::{captures, gate};
use crate::container::Container;
use crate::memory::{code, graphs};

hooks! {
    CUDA;

    cuLaunchKernel | cuLaunchKernel_ptsz(
        function: Function, x: u32, y: u32, z: u32, block_x: u32, block_y: u32, block_z: u32, shared: u32,
        stream: Stream, arguments: Opaque, extra: Opaque,
    ) = |container, entry| launch(container, function, [x, y, z], entry.stream(stream), entry.later());
    cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz(
        function: Function, x: u32, y: u32, z: u32, block_x: u32, block_y: u32, block_z: u32, shared: u32,
        stream: Stream, arguments: Opaque,
    ) = |container, entry| launch(container, function, [x, y, z], entry.stream(stream), entry.later());
    cuLaunchKernelEx | cuLaunchKernelEx_ptsz(config: In<LaunchConfig>, function: Function, arguments: Opaque, extra: Opaque) =
        |container, entry| match config.get() {
            Some(config) => launch(container, function, config.grid, entry.stream(config.stream), entry.later()),
            None => entry.call(),
        };
    cuLaunchCooperativeKernelMultiDevice(launches: In<LaunchParams>, count: u32, flags: u32) =
        |container, entry| launch_on_each(container, launches, count as usize, &entry.later());
    cuLaunch(function: Function) = |container, entry| launch(container, function, [1; 3], Stream::LEGACY, entry.later());
    cuLaunchGrid(function: Function, x: u32, y: u32) =
        |container, entry| launch(container, function, [x, y, 1], Stream::LEGACY, entry.later());
    cuLaunchGridAsync(function: Function, x: u32, y: u32, stream: Stream) =
        |container, entry| launch(container, function, [x, y, 1], entry.stream(stream), entry.later());
    cuGraphLaunch | cuGraphLaunch_ptsz(exec: GraphExec, stream: Stream) = |container, entry| {
        let (stream, needs) = (entry.stream(stream), graphs::needs(container, exec));
        let graph = Kernel::graph(exec.0, needs.map_or(1, |needs| needs.kernels));
        gate::launch(container, stream, graph, || graphs::prepare(container, exec, needs, stream, entry.later()))
    };

    cuStreamBeginCapture | cuStreamBeginCapture_ptsz(stream: Stream) =
        |container, entry| captures::begin(container, entry.stream(stream), entry.later());
    cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz(stream: Stream, mode: CaptureMode) =
        |container, entry| captures::begin(container, entry.stream(stream), entry.later());
    cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz(
        stream: Stream, graph: Graph, dependencies: Opaque, edges: Opaque, count: usize, mode: CaptureMode,
    ) = |container, entry| captures::begin(container, entry.stream(stream), entry.later());
    cuStreamBeginRecaptureToGraph | cuStreamBeginRecaptureToGraph_ptsz(
        stream: Stream, mode: CaptureMode, graph: Graph, callback: Opaque, data: Opaque,
    ) = |container, entry| captures::begin(container, entry.stream(stream), entry.later());
    cuStreamEndCapture | cuStreamEndCapture_ptsz(stream: Stream, graph: Opaque) =
        |container, entry| captures::end(container, entry.stream(stream), entry.later());
}

/// More cards than a container can have.
const MOST_LAUNCHES: usize = 128;

#[inline(always)]
fn launch(
    container: &'static Container,
    function: Function,
    grid: [u32; 3],
    stream: Stream,
    call: impl Fn() -> Status,
) -> Status {
    let blocks = grid.iter().fold(1u64, |blocks, &side| blocks.saturating_mul(side.into()));
    gate::launch(container, stream, Kernel::new(function.0, blocks), || {
        code::launch(container, function, stream, &call)
    })
}

/// Passes every card's gate, and then makes the one call.
fn launch_on_each(
    container: &'static Container,
    launches: In<LaunchParams>,
    count: usize,
    call: &dyn Fn() -> Status,
) -> Status {
    match count.checked_sub(1).filter(|&last| last < MOST_LAUNCHES).and_then(|last| launches.at(last)) {
        Some(LaunchParams { function, grid, stream, .. }) => {
            launch(container, function, grid, stream, || launch_on_each(container, launches, count - 1, call))
        }
        None => call(),
    }
}
