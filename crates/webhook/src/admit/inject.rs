//! Prepares a new pod for the grants that its bind will bring.
//!
//! Every step states an end result, so a pod that is already prepared gets an empty patch. That serves
//! reinvocation, manifests copied from running pods, and the final check in `guard`.

use aliquot_model::{
    ContainerRequest, Memory, ParsedRequest, PodView, RequestError, ResourceNames, grants, keys,
    quantity_millis,
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::parking::{self, Added};
use super::{Rules, edit_list, environment, member, mounts, name_of, routing};
use crate::patch::diff;
use crate::review::Admitted;

/// Kubelet's copy of a static pod, which no change here could reach.
const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) fn is_left_alone(pod: &Pod) -> bool {
    let labelled = |key: &&str| pod.metadata.labels.as_ref().and_then(|labels| labels.get(*key));
    keys::WEBHOOK.iter().filter_map(labelled).any(|value| value == keys::IGNORE)
        || pod.metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(MIRROR))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Steps {
    All,
    /// Leaves out what a sidecar would lack if another webhook added it after our last turn.
    Required,
}

/// `pod` and `original` are the same object.
pub(super) fn prepare(
    rules: &Rules,
    pod: &Pod,
    original: &Value,
    steps: Steps,
) -> Result<Admitted, RequestError> {
    let view = PodView::from(pod);
    let mut prepared = original.clone();
    if let Some(Value::Object(annotations)) = prepared.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| !grants::is_guarded(key));
    }
    let spec = member(&mut prepared, "spec");
    let warnings = match ParsedRequest::of_new(&view, &rules.names)? {
        None => {
            routing::adopt_from_hami(rules, spec);
            Vec::new()
        }
        Some(ParsedRequest { request, mut warnings }) => {
            routing::route(rules, spec)?;
            prepare_containers(rules, spec, &request.containers, steps, &mut warnings)?;
            parking::reserve(
                &mut prepared,
                &Added::recorded(view.annotations),
                &Added::needed(&request.containers),
            );
            let is_known = |key: &str| rules.is_request_key(key) || key == parking::RECORD;
            let unknown = |key: &&String| key.starts_with("aliquot.dev/") && !is_known(key);
            let unknown = view.annotations.keys().filter(unknown);
            warnings.extend(
                unknown.map(|key| format!("this release of Aliquot does not know the annotation {key:?}")),
            );
            warnings
        }
    };
    Ok(Admitted { patch: diff(original, &prepared), warnings })
}

fn prepare_containers(
    rules: &Rules,
    spec: &mut Value,
    requests: &[ContainerRequest],
    steps: Steps,
    warnings: &mut Vec<String>,
) -> Result<(), RequestError> {
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            match requests.iter().find(|request| request.name == name_of(container)) {
                Some(request) => {
                    rules.check_compute_policy(request)?;
                    mounts::mount_grant(container)?;
                    environment::inject(container, request, warnings)?;
                    set_resources(container, request, &rules.names);
                }
                None => {
                    mounts::unmount_grants(container);
                    environment::withdraw(container);
                    if steps == Steps::All {
                        environment::hide_cards(container);
                    }
                }
            }
        }
    }
    edit_list(spec, "volumes", |volumes| mounts::provide_grants(volumes, requests));
    Ok(())
}

/// Kubelet calls the device plugin only for a container with a limit on cards. Kubernetes takes no
/// extended resource without a limit, and its quotas add up raw numbers, so sizes become MiB.
fn set_resources(container: &mut Value, request: &ContainerRequest, names: &ResourceNames) {
    let resources = member(container, "resources");
    for name in names.all() {
        let written = resources["limits"].get(name).or(resources["requests"].get(name)).cloned();
        let number = match request.memory {
            _ if name == names.cards => Some(request.cards),
            Memory::Mib(mib) if name == names.memory && written.is_some() => Some(mib),
            _ => None,
        };
        let Some(wanted) = number.map(|number| json!(number.to_string())).or(written) else { continue };
        for list in ["limits", "requests"] {
            let quantity = member(member(resources, list), name);
            // The API server reprints 3000 as `3k`.
            if quantity.as_str().and_then(quantity_millis) != wanted.as_str().and_then(quantity_millis) {
                *quantity = wanted.clone();
            }
        }
    }
}
