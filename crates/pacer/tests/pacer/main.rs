mod card;
mod notices;
mod shares;
mod stalls;
