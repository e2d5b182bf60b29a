//! The gRPC service that kubelet calls.

use std::path::Path;
use std::sync::Arc;

use aliquot_limits::paths;
use futures::StreamExt;
use futures::stream::BoxStream;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use tonic::{Request, Response, Status};
use tracing::{debug, error};

use super::api::device_plugin_server::DevicePlugin;
use super::api::{
    AllocateRequest, AllocateResponse, ContainerAllocateResponse, Device, DevicePluginOptions, Empty,
    ListAndWatchResponse, Mount,
};
use super::slots::Slots;
use crate::store::{ContainerFiles, Store};

pub struct Plugin {
    pub store: Arc<Store>,
    pub slots: watch::Receiver<Slots>,
    /// Each open `ListAndWatch` stream holds a receiver, and ends when the value turns true.
    pub closing: watch::Sender<bool>,
    pub allocations: Counter,
}

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream = BoxStream<'static, Result<ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<DevicePluginOptions>, Status> {
        Ok(Response::new(DevicePluginOptions::default()))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let (mut slots, mut closing) = (self.slots.clone(), self.closing.subscribe());
        slots.mark_changed();
        let lists = futures::stream::unfold(slots, async |mut slots| {
            slots.changed().await.ok()?;
            let devices = slots.borrow_and_update().iter().map(healthy).collect();
            Some((Ok(ListAndWatchResponse { devices }), slots))
        });
        let closed = async move { closing.wait_for(|&closing| closing).await.is_ok() };
        Ok(Response::new(lists.take_until(closed).boxed()))
    }

    /// Every container gets the same answer, so the call need not know whose it is.
    async fn allocate(
        &self,
        request: Request<AllocateRequest>,
    ) -> Result<Response<AllocateResponse>, Status> {
        let mut container_responses = Vec::new();
        for container in request.into_inner().container_requests {
            let files = tokio::task::block_in_place(|| self.store.prepare_container()).map_err(|cause| {
                error!(error = format!("{cause:#}"), "cannot prepare a container");
                Status::internal(format!("aliquot: {cause:#}"))
            })?;
            debug!(slots = ?container.device_ids, ledger = %files.ledger_dir.display(), "allocated");
            self.allocations.inc();
            container_responses.push(response(&files));
        }
        Ok(Response::new(AllocateResponse { container_responses }))
    }
}

fn healthy(id: &String) -> Device {
    Device { id: id.into(), health: "Healthy".into() }
}

fn response(files: &ContainerFiles) -> ContainerAllocateResponse {
    let mount = |container_path: &str, host_path: &Path, read_only| Mount {
        container_path: container_path.into(),
        host_path: host_path.to_string_lossy().into(),
        read_only,
    };
    ContainerAllocateResponse {
        // The variable that the webhook adds wins over this one. Without it, the container sees no card.
        envs: [("NVIDIA_VISIBLE_DEVICES".into(), "void".into())].into(),
        mounts: vec![
            mount(paths::LIBRARY, &files.library, true),
            mount(paths::LOADER_PRELOAD, &files.loader_preload, true),
            mount(paths::LEDGER_DIR, &files.ledger_dir, false),
            mount(paths::CARDS_DIR, &files.cards_dir, false),
        ],
    }
}
