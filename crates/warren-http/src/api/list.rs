//! Lists: filtered by name, then sorted, then paged, then cut to columns. None is ever whole in memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};
use futures::TryStreamExt;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::task::coop::consume_budget;
use warren_broker::admin::Rows;
use warren_broker::memory::Memory;
use warren_core::{Name, limits};

use super::answer::{Answer, Failure, merged, shown};
use super::call::Call;
use super::history::{HasHistory, Sampler};
use super::json;
use super::sorter::{Render, SortKey, Sorter};
use crate::streamed::Text;

const DEFAULT_PAGE_SIZE: usize = 100;
const LARGEST_PAGE_SIZE: usize = 500;
/// How far a sorted list with samples reaches. Its rows wait in memory, so that only those shown have their samples read.
const SORTED_WITH_SAMPLES: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    columns: String,
    sort: String,
    sort_reverse: String,
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    use_regex: String,
    disable_stats: String,
}

fn field<'a>(item: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(item, |object, key| object.get(key))
}

fn cut(item: Value, columns: &[&str]) -> Value {
    let fields = match item {
        Value::Object(fields) => fields,
        Value::Array(items) => return items.into_iter().map(|item| cut(item, columns)).collect(),
        plain => return plain,
    };
    let wanted = fields.into_iter().filter_map(|(key, value)| {
        let within: Vec<_> = columns.iter().filter_map(|column| column.strip_prefix(&key)?.strip_prefix('.')).collect();
        match columns.contains(&key.as_str()) {
            true => Some((key, value)),
            false => (!within.is_empty()).then(|| (key, cut(value, &within))),
        }
    });
    wanted.collect::<Map<_, _>>().into()
}

impl Options {
    fn cut(&self, mut item: Value) -> Value {
        if let (Value::Object(fields), "true") = (&mut item, self.disable_stats.as_str()) {
            fields.shift_remove("message_stats");
        }
        if self.columns.is_empty() {
            item
        } else {
            cut(item, &self.columns.split(',').map(str::trim).collect::<Vec<_>>())
        }
    }

    /// Only a paged list is filtered.
    fn filter(&self) -> Result<Filter, Failure> {
        if self.page.is_none() {
            return Ok(Filter::All);
        }
        if self.use_regex != "true" {
            return Ok(if self.name.is_empty() { Filter::All } else { Filter::Containing(self.name.to_lowercase()) });
        }
        let pattern =
            RegexBuilder::new(&self.name).case_insensitive(true).backtrack_limit(limits::PATTERN_BACKTRACKS).build();
        let pattern =
            pattern.map_err(|error| Failure::bad_request(format!("name is no regular expression: {error}")))?;
        Ok(Filter::Matching(Box::new(pattern)))
    }

    /// The positions of the rows to show, among those that pass the filter.
    fn wanted(&self) -> Result<Range<usize>, Failure> {
        let Some(page) = self.page else { return Ok(0..usize::MAX) };
        let page_size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if page == 0 || !(1..=LARGEST_PAGE_SIZE).contains(&page_size) {
            let reason = format!("page must be from 1, and page_size from 1 to {LARGEST_PAGE_SIZE}");
            return Err(Failure::bad_request(reason).with_code("invalid_pagination_parameters"));
        }
        Ok((page - 1).saturating_mul(page_size)..page.saturating_mul(page_size))
    }

    fn keeps_order(&self) -> bool {
        self.sort.is_empty() && self.sort_reverse != "true"
    }

    /// Whether the rows are written as they are read. Any other list is first read to its end, for its order or counts.
    fn is_plain(&self) -> bool {
        self.keeps_order() && self.page.is_none()
    }

    /// Puts items in an array, and that of a page in an object with their counts.
    fn enclose(&self, items: Text, counts: Counts) -> Result<Text, Failure> {
        let Some(page) = self.page else { return Ok(json::array(items)) };
        let page_size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let page_count = counts.filtered.div_ceil(page_size);
        if page > page_count && counts.filtered > 0 {
            let reason = format!("page_out_of_range: there are {page_count} pages");
            return Err(Failure::bad_request(reason).with_code("page_out_of_range"));
        }
        let mut fields = vec![("items".to_owned(), json::array(items))];
        fields.extend(json::fields(&json!({
            "page": page,
            "page_count": page_count,
            "page_size": page_size,
            "item_count": counts.filtered.saturating_sub(self.wanted()?.start).min(page_size),
            "filtered_count": counts.filtered,
            "total_count": counts.total,
        })));
        Ok(json::object(fields))
    }
}

/// The names that a list is narrowed to.
enum Filter {
    All,
    /// In lower case.
    Containing(String),
    Matching(Box<Regex>),
}

impl Filter {
    fn passes(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Containing(wanted) => name.to_lowercase().contains(wanted.as_str()),
            Self::Matching(pattern) => pattern.is_match(name).unwrap_or(false),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Counts {
    total: usize,
    filtered: usize,
}

/// One reading of a list to its end.
struct Scan {
    filter: Filter,
    /// The positions of the rows to sort, among those that pass the filter.
    kept: Range<usize>,
    /// The positions of the rows to show, among those that were sorted.
    shown: Range<usize>,
    counts: Counts,
}

impl Scan {
    fn new(options: &Options) -> Result<Self, Failure> {
        let filter = options.filter()?;
        let wanted = options.wanted()?;
        // In their own order, the rows outside the page are known as they come, and need not be sorted.
        let (kept, shown) = if options.keeps_order() { (wanted, 0..usize::MAX) } else { (0..usize::MAX, wanted) };
        Ok(Self { filter, kept, shown, counts: Counts::default() })
    }
}

pub type Show<R> = Arc<dyn Fn(&R) -> Value + Send + Sync>;

/// A list, with the name and the JSON of a row.
pub struct List<R> {
    rows: Rows<R>,
    name: fn(&R) -> Name,
    /// What else the filter finds a row by.
    other_names: fn(&R) -> Vec<Name>,
    show: Show<R>,
}

fn renderer<R: 'static>(options: Arc<Options>, show: Show<R>) -> Render<R> {
    Arc::new(move |row: &R| json::encode(&options.cut(show(row))))
}

fn rendered<R: 'static>(rows: Rows<R>, render: Render<R>) -> Text {
    rows.map(move |row| Ok(render(&row.map_err(std::io::Error::other)?))).boxed()
}

impl<R: Send + 'static> List<R> {
    pub fn new(rows: Rows<R>, name: fn(&R) -> Name, show: impl Fn(&R) -> Value + Send + Sync + 'static) -> Self {
        Self { rows, name, other_names: |_| Vec::new(), show: Arc::new(show) }
    }

    pub fn also_found_by(self, other_names: fn(&R) -> Vec<Name>) -> Self {
        Self { other_names, ..self }
    }

    fn is_found(&self, filter: &Filter, row: &R) -> bool {
        matches!(filter, Filter::All)
            || filter.passes(&(self.name)(row))
            || (self.other_names)(row).iter().any(|name| filter.passes(name))
    }

    fn sort_key(&self, options: &Options, row: &R, position: usize) -> SortKey {
        let is_reversed = options.sort_reverse == "true";
        match options.sort.as_str() {
            "" => SortKey::new(None, position, is_reversed),
            "name" => SortKey::new(Some(&Value::from((self.name)(row).as_str())), position, is_reversed),
            path => SortKey::new(field(&(self.show)(row), path), position, is_reversed),
        }
    }

    /// Reads on to the next row that is to be sorted.
    async fn next_kept(&mut self, options: &Options, scan: &mut Scan) -> Result<Option<(SortKey, R)>, Failure> {
        while let Some(row) = self.rows.try_next().await? {
            consume_budget().await;
            scan.counts.total += 1;
            if self.is_found(&scan.filter, &row) {
                let position = scan.counts.filtered;
                scan.counts.filtered += 1;
                if scan.kept.contains(&position) {
                    return Ok(Some((self.sort_key(options, &row, position), row)));
                }
            }
        }
        Ok(None)
    }

    async fn into_text(mut self, options: Options, memory: &Arc<Memory>) -> Result<Text, Failure> {
        let mut scan = Scan::new(&options)?;
        let options = Arc::new(options);
        let render = renderer(options.clone(), self.show.clone());
        if options.is_plain() {
            return Ok(json::array(rendered(self.rows, render)));
        }
        let mut sorter = Sorter::new(memory, render, scan.shown.clone());
        while let Some((key, row)) = self.next_kept(&options, &mut scan).await? {
            sorter.add(key, row).await;
        }
        options.enclose(sorter.finish().await?, scan.counts)
    }

    /// Reads the list to its end, and leaves it with the rows that are to be shown, in their order.
    async fn sort_in_memory(&mut self, options: &Options, scan: &mut Scan) -> Result<(), Failure> {
        let mut first = BTreeMap::new();
        while let Some((key, row)) = self.next_kept(options, scan).await? {
            first.insert(key, row);
            if first.len() > scan.shown.end {
                first.pop_last();
            }
            if first.len() > SORTED_WITH_SAMPLES {
                return Err(Failure::bad_request(format!(
                    "sort: a sorted list with samples reaches only its first {SORTED_WITH_SAMPLES} items: \
                     ask for a page among those, or do not sort"
                )));
            }
        }
        self.rows = stream::iter(first.into_values().skip(scan.shown.start)).map(Ok).boxed();
        Ok(())
    }
}

impl<R: HasHistory> List<R> {
    async fn into_sampled_text(mut self, options: Options, sampler: Sampler) -> Result<Text, Failure> {
        let mut scan = Scan::new(&options)?;
        if !options.is_plain() {
            self.sort_in_memory(&options, &mut scan).await?;
        }
        let options = Arc::new(options);
        let columns = options.clone();
        let items = sampler.items(self.rows, self.show).map_ok(move |item| json::encode(&columns.cut(item)));
        options.enclose(items.map_err(std::io::Error::other).boxed(), scan.counts)
    }
}

/// The name of a row that has none, such as permissions.
pub fn nameless<R>(_: &R) -> Name {
    Name::default()
}

/// The rows that pass a test.
pub fn only<R: Send + 'static>(rows: Rows<R>, is_wanted: impl Fn(&R) -> bool + Send + 'static) -> Rows<R> {
    rows.try_filter(move |row| std::future::ready(is_wanted(row))).boxed()
}

impl Call {
    pub async fn list<R: Send + 'static>(
        &self,
        rows: Rows<R>,
        name: fn(&R) -> Name,
        show: impl Fn(&R) -> Value + Send + Sync + 'static,
    ) -> Answer {
        self.answer_list(List::new(rows, name, show)).await
    }

    pub async fn answer_list<R: Send + 'static>(&self, list: List<R>) -> Answer {
        json::answer(list.into_text(self.query()?, self.broker().memory()).await?).await
    }

    /// Gives each item the samples that the query asks for.
    pub async fn sampled_list<R: HasHistory>(&self, list: List<R>) -> Answer {
        match self.sampler()? {
            Some(sampler) => json::answer(list.into_sampled_text(self.query()?, sampler).await?).await,
            None => self.answer_list(list).await,
        }
    }

    /// For lists that are short.
    pub async fn list_values(&self, items: Vec<Value>) -> Answer {
        let rows: Rows<Value> = stream::iter(items).map(Ok).boxed();
        self.list(rows, |item| item["name"].as_str().unwrap_or_default().into(), Value::clone).await
    }

    pub fn show(&self, item: Value) -> Answer {
        shown(self.query::<Options>()?.cut(item))
    }

    /// Shows an item with one more field, which is an array that may be long.
    pub async fn show_with<R: 'static>(
        &self,
        item: Value,
        name: &'static str,
        rows: Rows<R>,
        show: impl Fn(&R) -> Value + Send + 'static,
    ) -> Answer {
        let options: Options = self.query()?;
        let item = options.cut(merged(item, json!({ name: [] })));
        let mut fields = json::fields(&item);
        if let Some((_, text)) = fields.iter_mut().find(|(field, _)| field == name) {
            *text = json::array_of(rows, move |row| options.cut(json!({ name: show(row) }))[name].take());
        }
        json::answer(json::object(fields)).await
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;
    use crate::api::held_buffer::test_memory;

    /// The numbers from 0, each named `q` and its digits.
    fn numbers(count: usize) -> List<usize> {
        List::new(
            stream::iter(0..count).map(Ok).boxed(),
            |number| format!("q{number}").into(),
            |number| json!({ "number": number, "parity": { "odd": *number % 2 } }),
        )
    }

    async fn listed(count: usize, options: Value) -> Option<Value> {
        let list = numbers(count);
        let text = list.into_text(serde_json::from_value(options).unwrap(), &test_memory()).await.ok()?;
        Some(serde_json::from_slice(&text.try_concat().await.unwrap()).unwrap())
    }

    #[tokio::test]
    async fn a_page_has_the_counts_of_the_whole_list() {
        let options = json!({ "page": 2, "page_size": 10, "name": "Q1", "columns": "number" });
        let expected = json!({
            "items": [{ "number": 19 }],
            "page": 2,
            "page_count": 2,
            "page_size": 10,
            "item_count": 1,
            "filtered_count": 11,
            "total_count": 100,
        });
        assert_eq!(listed(100, options).await, Some(expected));
    }

    #[tokio::test]
    async fn a_page_past_the_end_is_refused_unless_the_list_is_empty() {
        assert_eq!(listed(100, json!({ "page": 2 })).await, None);
        assert_eq!(listed(0, json!({ "page": usize::MAX, "sort": "name" })).await.unwrap()["items"], json!([]));
    }

    #[tokio::test]
    async fn a_sort_in_memory_gives_a_page_of_any_list_and_refuses_to_reach_past_its_limit() {
        async fn sorted(count: usize, options: Value) -> Option<Vec<usize>> {
            let options: Options = serde_json::from_value(options).unwrap();
            let mut list = numbers(count);
            list.sort_in_memory(&options, &mut Scan::new(&options).ok()?).await.ok()?;
            list.rows.try_collect().await.ok()
        }
        let last = SORTED_WITH_SAMPLES;
        let second_page = json!({ "sort_reverse": "true", "page": 2, "page_size": 2 });
        assert_eq!(sorted(last + 1, second_page).await, Some(vec![last - 2, last - 3]));
        assert_eq!(sorted(last, json!({ "sort_reverse": "true" })).await.unwrap().len(), last);
        assert_eq!(sorted(last + 1, json!({ "sort_reverse": "true" })).await, None);
    }

    #[tokio::test]
    async fn reversing_a_sort_also_reverses_equal_rows() {
        let options = json!({ "sort": "parity.odd", "sort_reverse": "true", "columns": "number" });
        let expected: Value = [3, 1, 2, 0].into_iter().map(|number| json!({ "number": number })).collect();
        assert_eq!(listed(4, options).await, Some(expected));
    }
}
