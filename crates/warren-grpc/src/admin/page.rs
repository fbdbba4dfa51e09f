//! Paged lists. A token names the last item of its page, so a list that changes meanwhile skips and repeats nothing.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tonic::Status;
use warren_broker::admin::ListRange;

use crate::convert::invalid;

const DEFAULT_SIZE: u32 = 100;
const LARGEST_SIZE: u32 = 1000;

pub(super) fn size(asked: u32) -> usize {
    (if asked == 0 { DEFAULT_SIZE } else { asked.min(LARGEST_SIZE) }) as usize
}

/// The page of a list that a request asks for.
pub(super) struct Page {
    size: usize,
    /// Empty for the first page.
    after: String,
}

impl Page {
    pub fn new(asked: u32, token: &str) -> Result<Self, Status> {
        let after = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        Ok(Self { size: size(asked), after: after.ok_or_else(Self::bad_token)? })
    }

    /// The items to read: one more than fit, which shows whether there is a next page.
    pub fn limit(&self) -> usize {
        self.size + 1
    }

    /// What to read from a list that is in the order of its names.
    pub fn range(&self) -> ListRange {
        ListRange { after: self.after.clone(), limit: self.limit() }
    }

    /// Where the page begins in a list whose items are numbered.
    pub fn after_number(&self) -> Result<u64, Status> {
        if self.after.is_empty() { Ok(0) } else { self.after.parse().map_err(|_| Self::bad_token()) }
    }

    fn bad_token() -> Status {
        invalid("page_token", "is not from this list")
    }

    /// Takes the page from all that comes after the one before, and makes the token of the next.
    pub fn cut<T>(&self, mut items: impl Iterator<Item = T>, key: impl Fn(&T) -> String) -> (Vec<T>, String) {
        let page: Vec<_> = items.by_ref().take(self.size).collect();
        let token = items.next().and(page.last()).map(|last| BASE64_URL_SAFE_NO_PAD.encode(key(last)));
        (page, token.unwrap_or_default())
    }
}
