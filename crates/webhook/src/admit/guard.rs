//! Grants come from the scheduler alone, and only to pods that were prepared for them.

use aliquot_model::{Annotations, PodRequest, PodView, RequestError, grants, keys};
use k8s_openapi::api::core::v1::{Binding, Pod};
use serde_json::Value;

use super::{Rules, inject};

pub(super) fn new_pod(rules: &Rules, pod: &Pod, object: &Value) -> Result<(), RequestError> {
    let view = PodView::from(pod);
    if let Some((key, value)) = view.annotations.iter().find(|(key, _)| grants::is_guarded(key)) {
        return Err(RequestError::annotation(
            key,
            value,
            "only Aliquot's scheduler writes grants; remove it",
        ));
    }
    if !rules.schedules(pod) || PodRequest::of_admitted(&view, &rules.names)?.is_none() {
        return Ok(());
    }
    let patch = inject::prepare(rules, pod, object, inject::Steps::Required)?.patch;
    let problem = match patch.first() {
        None if !inject::is_left_alone(pod) => return Ok(()),
        None => "the pod has opted out of Aliquot's webhook".into(),
        Some(change) => format!("the pod's {} is not as Aliquot's webhook sets it", change.path()),
    };
    let [ours, hami] = keys::WEBHOOK;
    let remedy = format!(
        "remove the label {ours} or {hami} from the pod and its namespace, or find the later webhook that changes it"
    );
    Err(RequestError::new(
        "spec.schedulerName",
        &rules.scheduler_name,
        format!("{problem}, so it gets no GPU; {remedy}"),
    ))
}

/// The API server copies a Binding's annotations to the pod, with no review of the pod.
pub(super) fn binding(rules: &Rules, binding: &Binding) -> Result<(), RequestError> {
    let mut annotations = binding.metadata.annotations.iter().flatten();
    match annotations.find(|(key, _)| grants::is_guarded(key) || rules.is_request_key(key)) {
        Some((key, value)) => Err(RequestError::annotation(
            key,
            value,
            "only Aliquot's scheduler can set it in a Binding; remove it",
        )),
        None => Ok(()),
    }
}

pub(super) fn grants_unchanged(old: &Pod, new: &Pod) -> Result<(), RequestError> {
    match changed_annotation(old, new, grants::is_guarded) {
        Some((key, value)) => {
            let problem = "only Aliquot's scheduler writes grants; to resize the pod, change the annotation that asks for the amount";
            Err(RequestError::annotation(key, value, problem))
        }
        None => Ok(()),
    }
}

/// The first matching annotation that was added, changed or removed, and its new value.
pub(super) fn changed_annotation<'a>(
    old: &'a Pod,
    new: &'a Pod,
    matches: impl Fn(&str) -> bool,
) -> Option<(&'a str, &'a str)> {
    static NONE: Annotations = Annotations::new();
    let [old, new] = [old, new].map(|pod| pod.metadata.annotations.as_ref().unwrap_or(&NONE));
    let key = new.keys().chain(old.keys()).find(|key| matches(key) && old.get(*key) != new.get(*key))?;
    Some((key, new.get(key).map_or("(removed)", String::as_str)))
}
