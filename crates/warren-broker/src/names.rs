//! The rules for the name of a new queue or exchange, which every front applies.

use warren_core::error::Cause;
use warren_core::spec::{check_name, is_reserved};
use warren_core::{Error, ErrorKind, Resource};

/// Checks the name that a client has chosen for a new queue. Only the broker makes names with the reserved prefix.
pub fn check_new_queue(vhost: &str, name: &str) -> Result<(), Error> {
    if is_reserved(name) {
        return Err(Cause::ReservedName(Resource::queue(vhost, name)).into());
    }
    check_new_name("queue", name)
}

/// Checks the name of a new exchange. The machine checks the prefix, since a built-in one may be declared again.
pub fn check_new_exchange(name: &str) -> Result<(), Error> {
    check_new_name("exchange", name)
}

/// AMQP drops line ends from names, so its clients could never reach an object that had one.
fn check_new_name(what: &'static str, name: &str) -> Result<(), Error> {
    if name.contains(['\r', '\n']) {
        return Err(ErrorKind::Invalid.because(format!("the name of a {what} must not have line ends")));
    }
    check_name(what, name)
}
