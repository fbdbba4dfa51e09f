"""Four things go wrong at once on three nodes, and the console and the doctor each name the culprits."""

import contextlib
import json

from playwright.sync_api import expect

from harness.cluster import wait_until
from harness.http_client import Http, assert_has
from harness.incident import EXPIRED, NEEDLE, POISON, REJECTED, Shop
from harness.programs import CommandLine

STUCK_AFTER_S = 15
# As long as the most patient of the rules about queues waits, and longer than a worker may be silent here.
OBSERVED_S = 20
CULPRITS = {"flooding_publisher", "stuck_worker", "redelivery_loop", "dead_letters"}
MOST_CLICKS = 3


def assert_stays_healthy(api, warren):
    def is_observed():
        assert api.get("doctor")["findings"] == []
        acks = api.get("queues/%2F/orders", msg_rates_age=600, msg_rates_incr=5)["message_stats"]["ack_details"]
        times = [sample["timestamp"] for sample in acks["samples"]]
        return times and times[0] - times[-1] >= 1000 * OBSERVED_S and acks["avg_rate"] > 0

    wait_until(is_observed, "the nodes to have watched the honest traffic", timeout_s=3 * OBSERVED_S, interval_s=1)
    assert warren.json("doctor") == {"findings": [], "left_out": {}, "unexamined_groups": []}


@contextlib.contextmanager
def from_the_overview(tab, title):
    """Gives the finding with this title, and counts the clicks that the browser gets from then on."""
    tab.go()
    expect(tab.title).to_have_text("Overview")
    tab.page.evaluate("() => { window.clicks = 0; document.onclick = () => { window.clicks++; }; }")
    yield tab.card("Needs attention").get_by_role("listitem").filter(has_text=title)
    assert 1 <= tab.page.evaluate("window.clicks") <= MOST_CLICKS


def rows(within):
    return within.locator("tbody tr")


def find_the_flood(tab):
    """Returns the publisher's connection."""
    with from_the_overview(tab, "A publisher floods a queue") as finding:
        finding.get_by_role("link", name="Queue orders").click()
        publishers = tab.card("Top publishers").get_by_role("link")
        expect(publishers).to_have_text(["bulk-import", "checkout"])
        publishers.first.click()
        expect(tab.title).to_have_text("bulk-import")
        expect(tab.card("Queues").get_by_role("link")).to_have_text(["orders"])
        expect(tab.button("Close connection")).to_be_visible()
    return tab.page.locator(".page-header .row .name").inner_text()


def find_the_stuck_worker(tab):
    """Returns the worker's connection."""
    with from_the_overview(tab, "A worker is stuck") as finding:
        finding.get_by_role("link", name="Queue thumbnails").click()
        workers = rows(tab.card("Consumers"))
        expect(workers.filter(has_text="stuck").get_by_role("link")).to_have_text(["thumbnailer-2"])
        expect(workers.filter(has_text="active").get_by_role("link")).to_have_text(["thumbnailer-1"])
        expect(workers.first.locator(".number")).to_contain_text(["5", " s", "0/s"])
        tab.button("Unacked messages").click()
        held = tab.page.locator("summary").filter(has_text="held by thumbnailer-2")
        expect(held).to_have_count(5)
        held.first.get_by_role("link").click()
        expect(tab.title).to_have_text("thumbnailer-2")
    return tab.page.locator(".page-header .row .name").inner_text()


def find_the_poison(tab):
    """Returns the message's id."""
    with from_the_overview(tab, "A message keeps coming back") as finding:
        finding.get_by_role("link", name="Message").click()
        expect(tab.title).to_have_text("emails")
        expect(tab.page.locator("pre")).to_have_text(json.dumps(json.loads(POISON), indent=2))
        assert int(tab.fact("Deliveries").inner_text()) >= 10
    return tab.fact("ID").inner_text()


def find_the_dead_letters(tab):
    with from_the_overview(tab, "Dead letters are piling up") as finding:
        finding.get_by_role("link", name="Dead letters in failed").click()
        groups = rows(tab.card("Dead letters"))
        expect(groups).to_contain_text([f"Rejected by a consumerpayments{REJECTED}", f"Expiredreminders{EXPIRED}"])


def delete_one_dead_letter(tab, api):
    messages = tab.page.locator("summary")
    expect(messages).to_have_count(20)
    expect(messages.filter(has_text=NEEDLE)).to_have_count(0)
    tab.main.get_by_label("Text in the body").fill(NEEDLE)
    tab.page.keyboard.press("Enter")
    expect(messages).to_have_count(1)
    messages.click()
    with tab.form("Delete message", "Delete message"):
        expect(tab.dialog).to_contain_text(NEEDLE)
    expect(tab.main).to_contain_text("No message matches")
    left = [message["payload"] for message in api.get("queues/%2F/failed/messages", count=1000)["items"]]
    assert len(left) == REJECTED + EXPIRED - 1
    assert not any(NEEDLE in body for body in left)


def test_each_culprit_is_within_three_clicks_and_the_doctor_names_the_same(make_cluster, new_tab):
    cluster = make_cluster(env={"WARREN__DOCTOR__STUCK_AFTER": f"{STUCK_AFTER_S}s"})
    api, warren, tab = Http(cluster.nodes[0]), CommandLine(cluster.nodes[1]), new_tab
    with Shop(cluster.nodes) as shop:
        shop.open()
        tab.open(cluster.nodes[2])
        tab.log_in()
        assert_stays_healthy(api, warren)
        expect(tab.flag("Healthy · 3 of 3 nodes up")).to_be_visible()
        expect(tab.card("Needs attention")).to_have_count(0)

        shop.go_wrong()
        find_the_dead_letters(tab)
        delete_one_dead_letter(tab, api)
        poison = find_the_poison(tab)
        worker = find_the_stuck_worker(tab)
        publisher = find_the_flood(tab)

        findings = warren.json("doctor", status=7)["findings"]
        assert sorted(finding["kind"] for finding in findings) == sorted(CULPRITS)
        found = {finding["kind"]: finding for finding in findings}
        assert_has(found["flooding_publisher"], queue="orders", client_name="bulk-import", connection=publisher)
        assert_has(found["stuck_worker"], queue="thumbnails", client_name="thumbnailer-2", connection=worker)
        assert_has(found["redelivery_loop"], queue="emails", message_id=poison)
        assert_has(found["dead_letters"], queue="failed")
