//! Calls that load code, now or lazily, and that build executable graphs.

use aliquot_cuda_abi::cuda::*;

use super::{Opaque, Out};
use crate::container::Container;
use crate::driver::raw;
use crate::memory::{Cost, allocations, code, graphs};

hooks! {
    CUDA;

    cuModuleLoad | cuModuleLoadData | cuModuleLoadFatBinary(made: Out<Module>, image: Opaque) =
        |container, entry| load_module(container, made, entry.later());
    cuModuleLoadDataEx(made: Out<Module>, image: Opaque, count: u32, options: Opaque, values: Opaque) =
        |container, entry| load_module(container, made, entry.later());
    cuLibraryLoadData | cuLibraryLoadFromFile(
        made: Out<Library>, image: Opaque, jit_options: Opaque, jit_values: Opaque, jit_count: u32,
        options: Opaque, values: Opaque, count: u32,
    ) = |container, entry| code::load_library(container, made, entry.later());
    cuModuleUnload | cuLibraryUnload(handle: usize) = |container, entry| code::unload(container, entry.later());

    cuKernelGetFunction | cuLibraryGetModule | cuCtxFromGreenCtx(found: Opaque, handle: usize) =
        |container, entry| code::load(container, handle, &entry.later());
    cuModuleGetFunction | cuLibraryGetUnifiedFunction(found: Opaque, handle: usize, name: Opaque) =
        |container, entry| code::load(container, handle, &entry.later());
    cuModuleGetGlobal_v2 | cuLibraryGetGlobal | cuLibraryGetManaged(
        address: Opaque, bytes: Opaque, handle: usize, name: Opaque,
    ) = |container, entry| code::load(container, handle, &entry.later());
    cuFuncLoad(function: usize) = |container, entry| code::load(container, function, &entry.later());

    cuGraphInstantiate | cuGraphInstantiate_v2(
        made: Out<GraphExec>, graph: Graph, error_node: Opaque, log: Opaque, log_bytes: usize,
    ) = |container, entry| container.paging.awake(|| graphs::instantiate(container, made, graph, entry.later()));
    cuGraphInstantiateWithFlags(made: Out<GraphExec>, graph: Graph, flags: u64) =
        |container, entry| container.paging.awake(|| graphs::instantiate(container, made, graph, entry.later()));
    cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz(made: Out<GraphExec>, graph: Graph, params: Opaque) =
        |container, entry| container.paging.awake(|| graphs::instantiate(container, made, graph, entry.later()));
    cuGraphExecUpdate(exec: GraphExec, graph: Graph, error_node: Opaque, result: Opaque) =
        |container, entry| container.paging.awake(|| graphs::update(container, exec, graph, entry.later()));
    cuGraphExecUpdate_v2(exec: GraphExec, graph: Graph, result: Opaque) =
        |container, entry| container.paging.awake(|| graphs::update(container, exec, graph, entry.later()));
    cuGraphUpload | cuGraphUpload_ptsz(exec: GraphExec, stream: Stream) = |container, entry| {
        let (stream, needs) = (entry.stream(stream), graphs::needs(container, exec));
        container.paging.awake(|| graphs::prepare(container, exec, needs, stream, entry.later()))
    };
    cuGraphExecDestroy(exec: GraphExec) = |container, entry| graphs::destroy(container, exec, entry.later());
}

fn load_module(container: &'static Container, made: Out<Module>, call: impl Fn() -> Status) -> Status {
    allocations::other(container, Cost::at_least(0), call, || raw::cuModuleUnload(made.take()))
}
