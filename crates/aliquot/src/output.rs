use std::io::{ErrorKind, Write};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Whether anyone still reads. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl AsRef<[u8]>) -> std::io::Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Text from the cluster must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
