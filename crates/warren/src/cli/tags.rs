//! Changing the tags of a user or a virtual host.

use anyhow::Result;
use clap::Args;
use warren_client::proto::Tags;

use super::arguments::suggestion;
use super::output::warn;

#[derive(Args)]
#[group(skip)]
pub struct TagChanges {
    /// A tag to add. May be given many times.
    #[arg(long, value_name = "TAG", group = "change")]
    add_tag: Vec<String>,
    /// A tag to take away. May be given many times.
    #[arg(long, value_name = "TAG", group = "change")]
    remove_tag: Vec<String>,
}

impl TagChanges {
    /// Returns the tags after the changes. With no changes it returns `None`, and does not read the present ones.
    pub async fn apply(self, present: impl Future<Output = Result<Vec<String>>>) -> Result<Option<Tags>> {
        if self.add_tag.is_empty() && self.remove_tag.is_empty() {
            return Ok(None);
        }
        let mut tags = present.await?;
        for tag in self.remove_tag.iter().filter(|tag| !tags.contains(tag)) {
            warn(&format!("there is no tag '{tag}' to remove.{}", suggestion(tag, &tags)));
        }
        tags.retain(|tag| !self.remove_tag.contains(tag));
        for tag in self.add_tag {
            if !tags.contains(&tag) {
                tags.push(tag);
            }
        }
        Ok(Some(Tags { tags }))
    }
}
