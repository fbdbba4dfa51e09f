//! The backups in a folder. Each is named by the time at which it began, and other files there are left alone.

use anyhow::Result;
use chrono::{DateTime, NaiveDateTime, Utc};

use super::place::Place;

const NAME: &str = "warren-%Y%m%dT%H%M%SZ.backup";

/// One backup of a folder.
pub struct Dated {
    pub began: DateTime<Utc>,
    pub file: Place,
}

/// The place for a backup that begins now.
pub fn next_in(folder: &Place) -> Result<Dated> {
    folder.make_folder()?;
    let began = Utc::now();
    Ok(Dated { began, file: folder.join(&began.format(NAME).to_string()) })
}

/// The newest is first.
pub async fn all_in(folder: &Place) -> Result<Vec<Dated>> {
    let dated = |name: &String| {
        let began = NaiveDateTime::parse_from_str(name, NAME).ok()?.and_utc();
        // The parser also takes spaces and missing digits.
        (began.format(NAME).to_string() == *name).then(|| Dated { began, file: folder.join(name) })
    };
    let mut backups: Vec<_> = folder.names().await?.iter().filter_map(dated).collect();
    backups.sort_by_key(|backup| std::cmp::Reverse(backup.began));
    Ok(backups)
}

/// The backups that are left over when `latest` and those just before it make up `keep`. Any that are dated later stay,
/// so that a wrong clock cannot cost the one that has just been made.
pub async fn surplus_in(folder: &Place, latest: &Dated, keep: usize) -> Result<Vec<Dated>> {
    let up_to_latest = all_in(folder).await?.into_iter().filter(|backup| backup.began <= latest.began);
    Ok(up_to_latest.skip(keep).collect())
}
