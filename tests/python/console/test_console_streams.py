"""Making a stream, and its page."""

import json

import pytest
from playwright.sync_api import expect

HTML = '<img src=x onerror="document.title=1"><b>a/b&c+d</b>'


@pytest.fixture
def events(admin, vhost):
    """A stream with 30 messages."""
    admin.put("queues/{}/events", vhost, body={"durable": True, "arguments": {"x-queue-type": "stream"}})
    for number in range(30):
        admin.publish(vhost, "events", f"{HTML} {number}")


def test_a_stream_is_declared_and_offers_only_what_it_has(tab, admin, vhost):
    tab.go("queues", vhost=vhost)
    with tab.form("New stream", "Declare stream"):
        tab.field("Name").fill("events")
        tab.add_entry("Arguments", "argument", "Maximum age, such as 7D").fill("2D")
    expect(tab.flag("stream")).to_be_visible()
    expect(tab.main).to_contain_text("keeps for 2D")
    with tab.form("Change", "Save"):
        tab.add_entry("Arguments", "argument", "Maximum bytes").fill("1048576")
    expect(tab.main).to_contain_text("keeps up to 1 MiB, for 2D")
    arguments = {"x-queue-type": "stream", "x-max-age": "2D", "x-max-length-bytes": 1048576}
    assert admin.get("queues/{}/events", vhost)["arguments"] == arguments

    admin.publish(vhost, "events")
    tab.button("Messages").click()
    expect(tab.page.locator("summary")).to_have_count(1)
    for lacking in "Get", "Purge", "Redrive all":
        expect(tab.button(lacking)).to_have_count(0)
    expect(tab.main.get_by_role("checkbox")).to_have_count(0)


def test_readers_and_positions_show_their_lag_and_stay_text(tab, amqp, admin, vhost, events):
    amqp.basic_qos(prefetch_count=5)
    amqp.basic_consume("events", print, consumer_tag=HTML, arguments={"x-stream-offset": 10})
    tab.go("queues", vhost, "events")
    expect(tab.figure("Messages")).to_have_text("30")
    expect(tab.main).to_contain_text("offsets 0 to 29")
    expect(tab.card("Readers")).to_contain_text(HTML)
    expect(tab.card("Readers").locator("td.number")).to_have_text(["15", "15"])

    positions = tab.card("Positions")
    with tab.form("New position", "Save"):
        tab.field("Name").fill(HTML)
        tab.field("Offset").fill("4")
    expect(positions).to_contain_text(HTML)
    with tab.form("Move position", "Save"):
        tab.field("Offset").fill("28")
    expect(positions.locator("td.number")).to_have_text(["28", "2"])
    expect(tab.page.locator("img[src=x], b")).to_have_count(0)

    tab.button("Browse from here", positions).click()
    expect(tab.page.locator("summary .preview")).to_have_text([f"{HTML} 28", f"{HTML} 29"])
    tab.button("Summary").click()
    tab.confirm("Delete position", "Delete position")
    assert admin.get("queues/{}/events/positions", vhost) == []


def test_browsing_starts_at_the_offset_in_the_address_or_the_form(tab, vhost, events):
    offsets = tab.page.get_by_title("Offset", exact=True)
    tab.go("queues", vhost, "events", tab="ready", offset=7)
    expect(offsets).to_have_text([str(offset) for offset in range(7, 27)])
    tab.button("Next page").click()
    expect(offsets).to_have_text(["27", "28", "29"])
    tab.main.get_by_label("From offset").fill("29")
    tab.button("Go").click()
    expect(offsets).to_have_text(["29"])


def test_a_stream_is_not_among_the_longest_queues(tab, admin, vhost, events):
    admin.put("queues/{}/jobs", vhost, body={})
    admin.publish(vhost, "jobs")
    tab.go()
    expect(tab.card("Longest queues").locator("td:first-child")).to_have_text(["jobs"])


def test_a_stream_is_searched_and_the_matches_are_exported(tab, vhost, events):
    tab.go("queues", vhost, "events", tab="ready")
    expect(tab.main.get_by_label("From offset")).to_be_visible()
    tab.main.get_by_label("Text in the body").fill(" 27")
    tab.button("Search").click()
    expect(tab.page.locator("summary .preview")).to_have_text([f"{HTML} 27"])
    with tab.page.expect_download() as download:
        tab.button("Export matches").click()
    assert json.loads(download.value.path().read_text())["offset"] == 27
