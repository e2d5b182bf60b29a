//! What one container's amounts mean together.

use super::Written;
use crate::amount::{Count, Percent};
use crate::{ContainerRequest, Memory, Priority, RequestError, ResourceNames};

/// A context takes 518 MiB on an H100, and less on older cards.
const CONTEXT_MIB: u32 = 520;

pub(super) fn parse(
    written: &Written,
    names: &ResourceNames,
    warnings: &mut Vec<String>,
) -> Result<Option<ContainerRequest>, RequestError> {
    let container = written.container;
    let cards = written.amount::<Count>(&names.cards)?.map(|Count(count)| count);
    let size = written.amount::<Memory>(&names.memory)?;
    let percent = written.amount::<Percent>(&names.memory_percent)?.map(|Percent(percent)| percent);
    let share = written.amount::<Percent>(&names.share)?.map(|Percent(percent)| percent);
    let priority = written.amount::<Priority>(&names.priority)?;

    let limited = size.is_some() || percent.is_some() || share.is_some();
    if cards.is_none() && !limited && priority.is_none() {
        return Ok(None);
    }
    let size = size.filter(|&size| size != Memory::Mib(0));
    let percent = percent.filter(|&percent| percent > 0).map(Memory::Percent);
    let share = share.unwrap_or(0);
    if cards == Some(0) {
        if size.is_none() && percent.is_none() && share == 0 {
            return Ok(None);
        }
        let problem = "memory or a share is asked for on no card; ask for 1 card, or remove the amounts";
        return Err(RequestError::container(container.name, &names.cards, "0", problem));
    }

    let whole = ContainerRequest {
        kind: container.kind,
        priority: priority.unwrap_or_default(),
        ..ContainerRequest::whole(container.name, cards.unwrap_or(1))
    };
    if !limited {
        return Ok(Some(whole));
    }
    if container.privileged {
        let problem = format!(
            "a privileged container sees every card, so it cannot be held to a slice; \
             drop the privilege, or ask for whole cards with {} alone",
            names.cards
        );
        return Err(RequestError::container(container.name, "securityContext.privileged", "true", problem));
    }

    let mut warn = |text: String| warnings.push(format!("container {:?}: {text}", container.name));
    match (size, percent) {
        (Some(_), Some(_)) => warn(format!("{} wins over {}", names.memory, names.memory_percent)),
        (None, None) => warn(format!("with no {}, it books all of the card's memory", names.memory)),
        _ => {}
    }
    if let Some(Memory::Mib(mib @ ..CONTEXT_MIB)) = size {
        warn(format!("{mib} MiB may not hold a CUDA context, which takes up to about {CONTEXT_MIB} MiB"));
    }
    let memory = size.or(percent).unwrap_or(Memory::Percent(100));
    Ok(Some(ContainerRequest { memory, share, whole: false, ..whole }))
}
