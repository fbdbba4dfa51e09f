"""The tools for finding out what is wrong: findings, charts, clients, searches, and work on single messages."""

import json
import re

import pika
import proton
import pytest
from playwright.sync_api import expect
from proton.utils import BlockingConnection

from harness.amqp_channels import amqp_channel
from harness.cluster import wait_until
from harness.http_client import assert_has

HTML = "<img src=x onerror=alert(1)><b>bold</b>"
TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


@pytest.fixture
def jobs(amqp, admin, vhost):
    """Declares `jobs`, whose dead letters go to `dead`. Gives a function that lists the bodies in a queue."""
    amqp.queue_declare("dead", durable=True)
    amqp.queue_declare("jobs", durable=True, arguments=TO_DEAD)

    def bodies(queue="jobs", **query):
        page = admin.get("queues/{}/{}/messages", vhost, queue, count=1000, **query)
        return [message["payload"] for message in page["items"]]

    return bodies


@pytest.fixture
def worker(node, vhost, jobs):
    """A client whose name is markup. It holds up to two messages of `jobs`, and settles none."""
    with amqp_channel(node, vhost=vhost, name=HTML) as channel:
        channel.basic_qos(prefetch_count=2)
        channel.basic_consume("jobs", lambda *_: None, consumer_tag="idle")
        yield channel


def publish(channel, *bodies, queue="jobs", **properties):
    for body in bodies:
        channel.basic_publish("", queue, body.encode(), pika.BasicProperties(**properties))


def previews(tab):
    return tab.page.locator("summary .preview")


def rows(within):
    return within.locator("tbody tr")


def search(tab, text="", header=""):
    tab.main.get_by_label("Text in the body").fill(text)
    tab.main.get_by_label("Header", exact=True).fill(header)
    tab.button("Search").click()


def choose(tab, *numbers):
    for number in numbers:
        tab.main.get_by_label(f"Choose message {number}", exact=True).check()


def assert_no_markup(tab):
    expect(tab.page.locator("img[src=x], b")).to_have_count(0)


def test_a_finding_stays_text_and_leads_to_its_exchange(tab, amqp, vhost):
    amqp.exchange_declare(HTML, "direct")
    for _ in range(5):
        amqp.basic_publish(HTML, "<b>lost</b>", b"")
    tab.go()
    finding = tab.card("Needs attention").get_by_role("listitem").filter(has_text="Publishes find no queue")
    expect(finding).to_contain_text("<b>lost</b>")
    expect(finding.locator("code")).to_have_text(f"warren binding list --vhost '{vhost}'")
    assert_no_markup(tab)

    finding.get_by_role("link").click()
    expect(tab.title).to_have_text(HTML)
    expect(tab.card("Needs attention")).to_contain_text("Publishes find no queue")
    expect(tab.fact("Unroutable, dropped")).to_have_text("5")
    expect(tab.fact("Last unroutable key")).to_contain_text("<b>lost</b>")
    assert_no_markup(tab)


def test_a_paused_queue_is_flagged_keeps_its_consumer_and_delivers_once_resumed(tab, amqp, vhost, worker):
    tab.go("queues", vhost, "jobs")
    tab.confirm("Pause", "Pause")
    expect(tab.flag("paused")).to_be_visible()
    publish(amqp, "waits")
    expect(tab.card("Needs attention")).to_contain_text("A queue is paused")
    expect(tab.figure("Ready")).to_have_text("1")
    expect(tab.figure("Consumers")).to_have_text("1")

    tab.go("queues", vhost=vhost)
    expect(rows(tab.main).filter(has_text="paused").get_by_role("link")).to_have_text(["jobs"])
    tab.link("jobs").click()
    tab.button("Resume").click()
    expect(tab.figure("Unacked")).to_have_text("1")
    expect(tab.flag("paused")).to_have_count(0)
    expect(tab.card("Needs attention")).to_have_count(0)


def test_many_findings_of_one_kind_do_not_bury_another_and_commands_stay_whole(tab, admin, vhost):
    names = ["it's `odd`", "b", "c", "d"]
    for size, name in enumerate(reversed(names), 1):
        admin.put("queues/{}/{}", vhost, name, body={"durable": True})
        admin.post("queues/{}/{}/pause", vhost, name)
        for _ in range(size):
            admin.publish(vhost, name)
    findings = tab.card("Needs attention").get_by_role("listitem").filter(has_text=vhost)
    tab.go()
    expect(tab.button("Show all 4")).to_be_visible()
    expect(findings).to_have_count(3)
    expect(findings.first.locator("code")).to_have_text(rf"warren queue resume 'it'\''s `odd`' --vhost '{vhost}'")
    tab.button("Show all 4").click()
    expect(findings).to_have_count(4)


def test_a_chart_opens_with_what_happened_before_and_keeps_its_span_from_page_to_page(tab, admin, amqp, vhost, jobs):
    def has_sampled_the_peak():
        depths = admin.get("queues/{}/jobs", vhost, lengths_age=600, lengths_incr=5)["messages_ready_details"]
        return any(sample["sample"] == 40 for sample in depths["samples"])

    publish(amqp, *["job"] * 40)
    wait_until(has_sampled_the_peak, "a sample of the full queue")
    amqp.queue_purge("jobs")

    tab.go("queues", vhost, "jobs")
    chart = tab.card("Messages")
    expect(chart.locator(".legend")).to_contain_text("Ready0")
    expect(chart.locator(".scale span").first).to_have_text("40")

    with tab.page.expect_response(re.compile("lengths_age=86400")) as response:
        chart.get_by_role("combobox").select_option(label="1 day")
    assert response.value.ok
    tab.go()
    expect(tab.title).to_have_text("Overview")
    expect(tab.card("Rates")).to_contain_text("1 day ago")


def test_a_client_is_found_by_its_name_and_its_page_has_its_queues_and_consumers(tab, vhost, worker):
    publish(worker, "one", "two", "three")
    publish(worker, "four", queue="dead")
    tab.go("connections", vhost=vhost)
    expect(rows(tab.main)).to_have_count(2)
    tab.main.get_by_role("searchbox").fill("bold")
    expect(rows(tab.main)).to_have_count(1)
    assert_no_markup(tab)

    tab.link(HTML).click()
    expect(tab.title).to_have_text(HTML)
    expect(tab.page.get_by_role("group", name="Publish", exact=True)).to_contain_text("4 in all")
    expect(tab.card("Queues").get_by_role("link")).to_have_count(2)
    expect(rows(tab.card("Consumers")).get_by_role("cell")).to_contain_text(["jobs", "idle", "active", "2"])
    assert_no_markup(tab)

    tab.card("Consumers").get_by_role("link").click()
    expect(rows(tab.card("Top publishers")).get_by_role("cell")).to_contain_text([HTML, "guest", "/s", "3"])
    expect(tab.card("Consumers").get_by_role("link")).to_have_text(HTML)
    assert_no_markup(tab)


def test_a_held_message_is_taken_from_its_worker(tab, amqp, vhost, jobs, worker):
    publish(amqp, "first", "second")
    tab.go("queues", vhost, "jobs", tab="unacked")
    lines = tab.page.locator("summary")
    expect(lines).to_contain_text([f"held by {HTML}"] * 2)
    assert_no_markup(tab)

    choose(tab, 2)
    with tab.form("Take back 1 chosen", "Take back"):
        tab.field("Send to").select_option(label="The dead-letter exchange")
    expect(previews(tab)).to_have_text(["first"])
    wait_until(lambda: jobs("dead") == ["second"], "the dead letter")

    previews(tab).click()
    tab.confirm("Take back", "Take back")
    expect(lines).to_contain_text("2 deliveries")

    previews(tab).click()
    with tab.form("Move", "Move messages"):
        tab.field("Queue").fill("dead")
    expect(tab.main).to_contain_text("No unacked messages")
    assert jobs("dead") == ["second", "first"]


def test_messages_are_searched_by_text_and_header_and_the_search_can_be_shared(tab, amqp, vhost, jobs):
    publish(amqp, "red & ripe", "green", headers={"shop": "a=1"})
    publish(amqp, "red", headers={"shop": "b"})
    tab.go("queues", vhost, "jobs", tab="ready")
    search(tab, "red")
    expect(previews(tab)).to_have_text(["red & ripe", "red"])
    expect(tab.main.get_by_role("status")).to_have_text("Found 2 in 3 messages")
    expect(tab.button("Redrive all")).to_have_count(0)
    search(tab, "red", "shop=a=1")
    expect(previews(tab)).to_have_text(["red & ripe"])
    tab.page.reload()
    expect(previews(tab)).to_have_text(["red & ripe"])
    search(tab)
    expect(previews(tab)).to_have_count(3)


def test_a_long_search_shows_its_progress_and_goes_on_until_it_is_stopped(new_tab, node, admin, amqp, vhost, jobs):
    publish(amqp, "needle")
    [needle] = admin.get("queues/{}/jobs/messages", vhost)["items"]
    # A queue that takes a node several steps to search would take minutes to fill.
    steps = []
    tab = new_tab
    tab.page.route(re.compile("/messages.*contains="), lambda route: steps.append(route))
    tab.open(node, "queues", vhost, "jobs")
    tab.log_in()
    tab.button("Ready messages").click()
    status = tab.main.get_by_role("status")

    def answer(token, *found):
        wait_until(lambda: tab.page.title() and steps, "the next step")
        step = steps.pop()
        step.fulfill(json={"items": found, "examined": 1000, "next_page_token": token})
        return step.request.url

    search(tab, "needle")
    answer("second")
    expect(status).to_contain_text("Found 0 in 1,000 messages so far")
    assert "page_token=second" in answer("third", needle)
    expect(previews(tab)).to_have_text(["needle"])
    tab.button("Stop").click()
    answer("fourth")
    expect(status).to_have_text("Found 1 in 3,000 messages, with more to search")
    tab.button("Next page").click()
    assert "page_token=fourth" in answer(None)
    expect(tab.main).to_contain_text("No message matches on this page")


def test_a_group_of_dead_letters_narrows_the_list_and_is_moved_back_whole(tab, admin, amqp, vhost, jobs):
    amqp.queue_declare(HTML, arguments=TO_DEAD | {"x-message-ttl": 0}, durable=True)
    publish(amqp, "late", queue=HTML)
    rejected = [f"job {number}" for number in range(25)]
    publish(amqp, *rejected)
    admin.take(vhost, "jobs", count=25, ackmode="reject_requeue_false")
    wait_until(lambda: len(jobs("dead")) == 26, "the dead letters")

    tab.go("queues", vhost, "dead", tab="ready")
    groups = rows(tab.card("Dead letters"))
    expect(groups).to_contain_text(["Rejected by a consumerjobs25", f"Expired{HTML}1"])
    tab.button("Show only these", groups.last).click()
    expect(previews(tab)).to_have_text(["late"])
    assert_no_markup(tab)

    tab.button("Show only these", groups.first).click()
    tab.button("Choose all matches").click()
    tab.confirm("Move 25 chosen", "Move messages")
    expect(groups).to_have_count(1)
    assert (jobs(), jobs("dead")) == (rejected, ["late"])


def test_a_json_body_is_formatted_and_nothing_else_in_it_changes(tab, amqp, vhost, jobs):
    deep = "[" * 500 + "]" * 500
    publish(amqp, r'{"id":12345678901234567890,"2":1.10,"1":[{},"a\",{ <b>"],"id":1e400}', deep, "{broken")
    tab.go("queues", vhost, "jobs", tab="ready")
    expect(previews(tab)).to_have_count(3)
    lines = ["{", '  "id": 12345678901234567890,', '  "2": 1.10,', '  "1": [', "    {},", r'    "a\",{ <b>"', "  ],"]
    formatted = "\n".join([*lines, '  "id": 1e400', "}"])
    assert tab.page.locator("pre").all_text_contents() == [formatted, deep, "{broken"]
    assert_no_markup(tab)


def test_chosen_messages_are_exported_deleted_and_loaded_again(tab, amqp, vhost, jobs):
    publish(amqp, "one", "two", "three")
    tab.go("queues", vhost, "jobs", tab="ready")
    choose(tab, 1, 3)
    with tab.page.expect_download() as download:
        tab.button("Export 2 chosen").click()
    tab.confirm("Delete 2 chosen", "Delete messages")
    expect(previews(tab)).to_have_text(["two"])

    with tab.form("Load a file", "Load"):
        tab.field("File").set_input_files(download.value.path())
    expect(previews(tab)).to_have_text(["two", "one", "three"])
    with tab.page.expect_download() as download:
        tab.button("Export all").click()
    assert [json.loads(line)["body"] for line in download.value.path().read_text().splitlines()] == jobs()


def test_a_long_file_is_loaded_in_parts_and_a_bad_line_is_named(tab, admin, vhost, jobs, tmp_path):
    bodies = ["x" * 1_500_000, *map(str, range(1100))]
    lines = [json.dumps({"version": 1, "body": body}) for body in bodies]
    file = tmp_path / "messages.jsonl"
    file.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    tab.go("queues", vhost, "jobs", tab="ready")
    with tab.form("Load a file", "Load"):
        tab.field("File").set_input_files(file)
    assert_has(admin.get("queues/{}/jobs", vhost), messages=len(bodies), message_bytes=sum(map(len, bodies)))

    file.write_text("\n".join([*lines[1:], "nonsense"]))
    tab.button("Load a file").click()
    tab.field("File").set_input_files(file)
    tab.submit("Load")
    expect(tab.dialog).to_contain_text("Loaded 1,000 messages, but not all")
    expect(tab.dialog).to_contain_text("line 1101")


def test_an_edited_dead_letter_goes_back_with_its_headers_as_they_were(tab, admin, amqp, vhost, jobs):
    headers = {"customer": 2**60 + 1, "raw": b"\xff\x00", "body": "a header"}
    publish(amqp, "to: nobody\r\nhello", headers=headers, message_id="first")
    admin.take(vhost, "jobs", ackmode="reject_requeue_false")
    wait_until(lambda: jobs("dead"), "the dead letter")
    tab.go("queues", vhost, "dead", tab="ready")
    previews(tab).click()
    with tab.form("Edit and publish", "Publish"):
        expect(tab.field("Publish to the queue")).to_have_value("jobs")
        tab.field("Body").fill("to: ada\nhello")
        envelope = tab.field("Properties and headers")
        envelope.fill(envelope.input_value().replace('"first"', '"second"'))
        tab.field("Delete the original").check()

    delivery, properties, body = amqp.basic_get("jobs", auto_ack=True)
    assert (body, properties.message_id) == (b"to: ada\r\nhello", "second")
    assert delivery.routing_key == "jobs"
    assert_has(properties.headers, **headers)
    assert jobs("dead") == []


def test_the_body_of_a_message_of_amqp_10_may_change_its_length(tab, node, amqp, vhost, jobs):
    connection = BlockingConnection(
        f"amqp://guest:guest@{node.host}:{node.ports.amqp}", virtual_host=f"vhost:{vhost}", allowed_mechs="PLAIN"
    )
    message = proton.Message(body=b"short", inferred=True, properties={"shop": "north"})
    connection.create_sender("/queues/jobs").send(message)
    connection.close()
    tab.go("queues", vhost, "jobs", tab="ready")
    previews(tab).click()
    with tab.form("Edit and publish", "Publish"):
        expect(tab.dialog).to_contain_text("The original is of AMQP 1.0")
        tab.field("Body").fill("somewhat longer")
        tab.field("Publish to the queue").fill("dead")

    _, properties, body = amqp.basic_get("dead", auto_ack=True)
    assert (body, properties.headers["shop"]) == (b"somewhat longer", "north")
    assert jobs() == ["short"]


def test_a_link_to_a_message_says_when_that_has_gone(tab, admin, amqp, vhost, jobs):
    publish(amqp, "later", headers={"x-deliver-after": 600_000})
    [message] = admin.get("queues/{}/jobs/messages", vhost, state="delayed")["items"]
    tab.go("queues", vhost, "jobs", tab="message", id=message["id"])
    expect(tab.fact("State")).to_have_text("delayed")
    tab.confirm("Delete message", "Delete message")
    expect(tab.main).to_contain_text("This message has left the queue")
    assert jobs(state="delayed") == []
