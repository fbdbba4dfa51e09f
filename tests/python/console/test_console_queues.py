"""Finding a queue, and working on it and its messages."""

import pytest
from playwright.sync_api import expect

from harness.http_client import assert_has

HTML = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.fixture
def jobs(admin, vhost):
    admin.put("queues/{}/jobs", vhost, body={"durable": True})
    return lambda: admin.get("queues/{}/jobs", vhost)


def test_html_in_names_headers_and_bodies_stays_text(tab, admin, vhost):
    markup = tab.page.locator("img[src=x], b")
    admin.put("queues/{}/{}", vhost, HTML, body={"durable": True})
    admin.publish(vhost, HTML, HTML, headers={HTML: HTML})

    tab.go("queues", vhost=vhost)
    expect(tab.link(HTML)).to_be_visible()
    expect(markup).to_have_count(0)

    tab.link(HTML).click()
    expect(tab.title).to_have_text(HTML)
    tab.button("Ready messages").click()
    tab.page.locator("summary").click()
    expect(tab.page.locator("pre")).to_have_text(HTML)
    expect(tab.page.locator("dt").last).to_have_text(HTML)
    expect(tab.page.locator("dd").last).to_have_text(HTML)
    tab.button("Delete").click()
    expect(tab.dialog).to_contain_text(HTML)
    expect(markup).to_have_count(0)
    expect(tab.page).to_have_title(f"{HTML} · Warren")


def test_the_list_is_paged_searched_and_sorted_and_its_link_can_be_shared(tab, admin, vhost):
    queues = [{"name": f"q{n:03}", "durable": True, "auto_delete": False, "arguments": {}} for n in range(60)]
    admin.post("definitions/{}", vhost, body={"queues": queues})
    admin.publish(vhost, "q057")
    names = tab.main.get_by_role("table").get_by_role("link")
    fifties = [f"q{n:03}" for n in range(50, 60)]

    tab.go("queues", vhost=vhost)
    expect(tab.main).to_contain_text("50 of 60")
    tab.button("Next page").click()
    expect(names).to_have_text(fifties)
    tab.button("Previous page").click()
    expect(names).to_have_count(50)

    tab.page.keyboard.press("/")
    tab.page.keyboard.type("Q05")
    expect(names).to_have_text(fifties)
    tab.button("Ready").click()
    expect(names.first).to_have_text("q057")

    tab.page.reload()
    expect(names).to_have_count(10)
    expect(names.first).to_have_text("q057")


def test_messages_are_published_got_and_purged(tab, vhost, jobs):
    tab.go("queues", vhost, "jobs")
    for body in ("first", "second"):
        with tab.form("Publish", "Publish"):
            tab.field("Body").fill(body)
            tab.add_entry("Properties", "property", "Message ID").fill(f"id-{body}")
    with tab.form("Publish", "Publish"):
        tab.field("Delay").fill("600")
    expect(tab.figure("Ready")).to_have_text("2")
    expect(tab.figure("Delayed")).to_have_text("1")

    tab.button("Get").click()
    tab.field("Afterwards").select_option(label="Remove them")
    tab.submit("Get and remove")
    expect(tab.dialog.locator("pre")).to_have_text("first")
    expect(tab.dialog).to_contain_text("id-first")
    tab.submit("Close")

    tab.button("Delayed messages").click()
    expect(tab.page.locator("summary")).to_contain_text("due in")
    tab.confirm("Purge delayed", "Purge delayed")
    assert_has(jobs(), messages_ready=1, messages_persistent=1, messages_delayed=0)

    tab.confirm("Purge", "Purge queue")
    expect(tab.figure("Ready")).to_have_text("0")


def test_held_dead_letters_are_shown_and_counted_until_they_have_a_queue(tab, admin, vhost):
    arguments = {"x-message-ttl": 0, "x-dead-letter-exchange": "missing", "x-dead-letter-strategy": "at-least-once"}
    admin.put("queues/{}/jobs", vhost, body={"durable": True, "arguments": arguments})
    for body in ("one", "two"):
        admin.publish(vhost, "jobs", body)
    held = tab.main.get_by_role("alert").filter(has_text="held dead letter")

    tab.go("queues", vhost, "jobs")
    expect(held).to_contain_text("2 held dead letters, 6 B")
    tab.button("Delete").click()
    expect(tab.dialog).to_contain_text("It has 2 messages")
    tab.submit("Cancel")

    admin.put("exchanges/{}/missing", vhost, body={"type": "fanout"})
    admin.put("queues/{}/dead", vhost, body={"durable": True})
    admin.post("bindings/{}/e/missing/q/dead", vhost, body={})
    expect(held).to_have_count(0)
    assert_has(admin.get("queues/{}/jobs", vhost), messages_dlx=0)


def test_purge_and_delete_ask_first_and_a_stray_enter_cancels(tab, admin, vhost, jobs):
    admin.publish(vhost, "jobs")
    tab.go("queues", vhost, "jobs")
    with tab.recording("request") as requests:
        for action, warning in (("Purge", "1 ready"), ("Delete", "1 message")):
            tab.button(action).press("Enter")
            expect(tab.dialog).to_contain_text(warning)
            tab.page.keyboard.press("Enter")
            expect(tab.dialog).to_have_count(0)
            expect(tab.button(action)).to_be_focused()
    assert [request for request in requests if request.method != "GET"] == []
    assert_has(jobs(), messages=1)


def test_a_queue_is_changed_in_place_and_a_refused_change_says_why(tab, admin, vhost):
    admin.put("queues/{}/jobs", vhost, body={"durable": False, "arguments": {"x-max-length": 5}})
    admin.publish(vhost, "jobs")
    tab.go("queues", vhost, "jobs")
    with tab.form("Change", "Save"):
        tab.field("Maximum length").fill("-1")
        tab.submit("Save")
        expect(tab.dialog.get_by_role("alert")).to_contain_text("x-max-length")
        tab.button("Remove Maximum length").click()
        tab.field("Durable").check()
        tab.add_entry("Arguments", "argument", "Message TTL").fill("600")
    expect(tab.flag("durable")).to_be_visible()
    expect(tab.card("Arguments")).to_contain_text("10 min")
    assert_has(admin.get("queues/{}/jobs", vhost), durable=True, arguments={"x-message-ttl": 600_000}, messages=1)


def test_dead_letters_are_browsed_without_a_trace_and_redriven(tab, admin, vhost, amqp):
    amqp.queue_declare("dead", durable=True)
    amqp.queue_declare("other", durable=True)
    amqp.queue_declare(
        "jobs", durable=True, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    )
    bodies = [f"job {n}" for n in range(25)]
    for body in bodies:
        amqp.basic_publish("", "jobs", body.encode())
    admin.take(vhost, "jobs", count=25, ackmode="reject_requeue_false")
    previews = tab.page.locator("summary code")

    tab.go("queues", vhost, "dead")
    expect(tab.figure("Ready")).to_have_text("25")
    tab.button("Ready messages").click()
    expect(previews).to_have_text(bodies[:20])
    expect(tab.page.locator("summary").first).to_contain_text("rejected")
    tab.page.get_by_label("Choose message 2", exact=True).check()
    tab.button("Next page").click()
    expect(previews).to_have_text(bodies[20:])
    tab.page.get_by_label("Choose message 1", exact=True).check()

    with tab.form("Move 2 chosen", "Move messages"):
        tab.field("Move to").select_option(label="Another queue")
        tab.field("Queue").fill("missing")
        tab.submit("Move messages")
        expect(tab.dialog.get_by_role("alert")).to_contain_text("missing")
        tab.field("Queue").fill("other")
    chosen = ["job 1", "job 20"]
    assert [message["payload"] for message in admin.take(vhost, "other")] == chosen

    tab.confirm("Redrive all", "Move messages")
    expect(tab.main).to_contain_text("No ready messages")
    returned = [(message["payload"], message["redelivered"]) for message in admin.take(vhost, "jobs", count=25)]
    assert returned == [(body, False) for body in bodies if body not in chosen]
