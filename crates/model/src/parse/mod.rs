//! From a pod to its [`PodRequest`]. A request is honoured or refused, never ignored.

mod choices;
mod container;
mod written;

use crate::{ContainerKind, ContainerView, PodRequest, PodView, RequestError, ResourceNames, keys};
use written::{Conflict, Written};

/// A request, and what its author should know about how it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsedRequest {
    pub request: PodRequest,
    pub warnings: Vec<String>,
}

impl ParsedRequest {
    /// Reads a pod that is being created. `None` if it asks for no GPU.
    pub fn of_new(pod: &PodView, names: &ResourceNames) -> Result<Option<Self>, RequestError> {
        parse(pod, names, Conflict::Refuse)
    }

    /// Reads a pod that exists. Its resources cannot change, so an annotation that disagrees with
    /// one is a live resize, and wins.
    pub fn of_admitted(pod: &PodView, names: &ResourceNames) -> Result<Option<Self>, RequestError> {
        parse(pod, names, Conflict::AnnotationWins)
    }
}

impl PodRequest {
    /// [`ParsedRequest::of_admitted`] without the warnings.
    pub fn of_admitted(pod: &PodView, names: &ResourceNames) -> Result<Option<Self>, RequestError> {
        Ok(ParsedRequest::of_admitted(pod, names)?.map(|parsed| parsed.request))
    }
}

fn parse(
    pod: &PodView,
    names: &ResourceNames,
    conflict: Conflict,
) -> Result<Option<ParsedRequest>, RequestError> {
    let annotated = annotated_containers(pod, names)?;
    let (mut containers, mut warnings) = (Vec::new(), Vec::new());
    for container in &pod.containers {
        let annotations = annotated.contains(&container.name).then_some(pod.annotations);
        let written = Written { container, annotations, conflict };
        if let Some(mut request) = container::parse(&written, names, &mut warnings)? {
            request.compute_policy = choices::compute_policy(pod.annotations, container)?;
            request.elastic = choices::is_elastic(pod.annotations, &request, names)?;
            containers.push(request);
        }
    }
    if containers.is_empty() {
        return Ok(None);
    }
    let request = choices::parse(pod.annotations, containers)?;
    Ok(Some(ParsedRequest { request, warnings }))
}

/// The containers that the pod's amount annotations apply to.
fn annotated_containers<'a>(pod: &PodView<'a>, names: &ResourceNames) -> Result<Vec<&'a str>, RequestError> {
    let amount = names.all().into_iter().find_map(|key| pod.annotations.get_key_value(key));
    let Some((key, value)) = amount else { return Ok(Vec::new()) };
    if let Some(list) = pod.annotations.get(keys::CONTAINERS) {
        return named_containers(pod, list);
    }
    let those = |keep: &dyn Fn(&ContainerView) -> bool| -> Vec<&'a str> {
        pod.containers.iter().filter(|container| keep(container)).map(|container| container.name).collect()
    };
    let asking = those(&|container| asks_by_resource(container, names));
    if !asking.is_empty() {
        return Ok(asking);
    }
    let apps = those(&|container| container.kind == ContainerKind::App);
    if apps.len() > 1 {
        let problem = format!(
            "the pod has {} containers and none asks for {}; name the ones that use the GPU in the annotation {}",
            apps.len(),
            names.cards,
            keys::CONTAINERS
        );
        return Err(RequestError::annotation(key, value, problem));
    }
    Ok(apps)
}

fn named_containers<'a>(pod: &PodView<'a>, list: &'a str) -> Result<Vec<&'a str>, RequestError> {
    let named: Vec<_> = choices::entries(keys::CONTAINERS, list)?;
    let known = |name: &&str| pod.containers.iter().any(|container| container.name == *name);
    if named.is_empty() || !named.iter().all(known) {
        let all: Vec<_> = pod.containers.iter().map(|container| container.name).collect();
        let problem = format!("not a list of the pod's containers; choose from {}", all.join(", "));
        return Err(RequestError::annotation(keys::CONTAINERS, list, problem));
    }
    Ok(named)
}

fn asks_by_resource(container: &ContainerView, names: &ResourceNames) -> bool {
    let given = |name: &str| container.limits.iter().chain(&container.requests).find(|(key, _)| *key == name);
    match given(&names.cards) {
        Some((_, count)) => crate::quantity_millis(count) != Some(0),
        None => names.all().into_iter().any(|name| given(name).is_some()),
    }
}
