//! What makes a name, for firmware too, which owns none.

pub const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {0} name is empty")]
    Empty(&'static str),
    #[error("the {0} name is longer than {MAX_NAME_BYTES} bytes")]
    TooLong(&'static str),
    #[error("the {0} name holds a control character")]
    Control(&'static str),
    #[error("a keyspace name is 1 to 48 lower-case letters, digits, `_` or `-`, and starts with a letter")]
    Keyspace,
    #[error("a gateway may be granted up to {0} keyspaces")]
    Keyspaces(usize),
}

/// The rule for devices and metrics. `kind` says which, for the error.
#[inline]
pub fn check_text(kind: &'static str, text: &str) -> Result<(), NameError> {
    let printable_ascii = |byte| (b' '..=b'~').contains(&byte);
    match text.len() {
        0 => Err(NameError::Empty(kind)),
        len if len > MAX_NAME_BYTES => Err(NameError::TooLong(kind)),
        _ if text.bytes().all(printable_ascii) || !text.contains(char::is_control) => Ok(()),
        _ => Err(NameError::Control(kind)),
    }
}
