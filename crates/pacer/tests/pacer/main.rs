mod card;
mod notices;
mod shares;
