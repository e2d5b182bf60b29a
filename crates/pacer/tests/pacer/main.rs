mod card;
mod concurrent;
mod heartbeats;
mod process;
mod shares;
mod stalls;
