"""The page in headless Chromium, at a desk's width and a phone's."""

import pytest
from playwright.sync_api import expect

from tests import scripted
from tests.team import PATIENCE
from tests.web.served import chromium

pytestmark = [pytest.mark.clis, pytest.mark.xdist_group("browser")]
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser(isolated):
    with chromium() as found:
        yield found


@pytest.fixture
def with_scripted(tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)


@pytest.fixture(params=[1280, 390])
def page(request, browser, with_scripted, web):
    with browser.new_context(viewport={"width": request.param, "height": 844}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(web.url) or faults.append(sent.url))
        page.goto(web.link)
        yield page
        assert faults == []


def button(page, name):
    return page.get_by_role("button", name=name)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_add_a_goal_comment_on_a_line_and_accept_the_revision(page, backlog):
    assert "token" not in page.url
    page.get_by_label("What do you want done?").fill("Add b\n$ printf 'one\\ntwo\\n' > b.txt")
    page.get_by_label("Repository").fill(str(backlog.project))
    page.get_by_label("Team").fill("one")
    page.get_by_label("Check").fill("test -e b.txt")
    button(page, "Queue it").click()
    expect(page.locator("#column-queued")).to_contain_text("Add b")
    button(page, "Start it").click()
    page.locator("#column-ready").get_by_text("Add b").click()

    button(page, "Comment on line 2").click()
    page.keyboard.type("Louder:\n$ sed -i s/two/TWO/ b.txt")
    page.reload()
    expect(page.get_by_label("Your comment")).to_have_value("Louder:\n$ sed -i s/two/TWO/ b.txt")
    assert fits(page)
    first = backlog.show("g1")["commit"]
    button(page, "Send revision").click()
    expect(page.locator("#stale")).to_be_visible()
    assert "On b.txt:2:\n```\ntwo\n```\nLouder:" in backlog.mail_to("g1-solo")[-1]["body"]

    button(page, f"Accept {first[:7]}").click()  # The diff on the page is still the first.
    expect(page.locator(".toast.bad")).to_contain_text("which you reviewed")
    page.get_by_text("Show the new diff").click()
    expect(page.locator(".added").last).to_contain_text("TWO")
    button(page, "Accept").click()
    expect(page.locator("#heading .badge")).to_have_text("accepted")
    assert (backlog.project / "b.txt").read_text() == "one\nTWO\n"


def test_approve_a_call_while_an_answer_is_being_typed(page, team, hive):
    command = f"git push origin main # {'long' * 300} <b>end</b>"
    team.add("ada", provider="scripted")
    team.add("bob")
    team.up()
    question = hive.send("human", "Which database?", sender="bob", act="query")
    page.get_by_label("Your answer to bob").press_sequentially("Post")
    job = hive.send("ada", [{"shell": command}])
    expect(page.locator("pre.call")).to_have_text(command)
    page.keyboard.type("gres")
    assert fits(page)
    expect(page.locator(".moved")).to_have_count(0)
    button(page, "Approve").click()
    assert (team.answer_to(job).act, team.events("approval_decided")[0]["decision"]) == ("done", "allow")
    expect(page.locator("pre.call")).to_have_count(0)
    expect(page.locator(".moved")).to_have_count(0)
    page.get_by_label("Your answer to bob").press("Control+Enter")
    assert team.answer_to(question).body == "Postgres"
    expect(page.get_by_text("Nothing needs you.")).to_be_visible()

    page.get_by_role("link", name="Night").click()
    page.locator("rect.working").first.dispatch_event("click")
    expect(page.locator("pre")).to_contain_text("git push origin main")
    assert fits(page)


def test_a_review_by_keyboard_with_no_supervisor(page, backlog, web):
    backlog.ready("Long", "seq 3000 > b.txt")
    backlog.hive.down()
    page.goto(f"{web.url}/goals/g1")
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.ariaLabel") == "Comment on line 1":
            break
    for key in ("ArrowDown", "ArrowDown", "Enter", "N", "o", "Escape"):
        page.keyboard.press(key)
    expect(button(page, "Comment on line 3").first).to_be_focused()
    page.locator(".more").scroll_into_view_if_needed()
    expect(page.get_by_label("Comment on line 500", exact=True)).to_be_attached()
    page.get_by_label("What should change").press("Control+Enter")
    expect(page.locator("#heading .badge")).to_have_text("queued")
    assert backlog.hive.goals.find("g1").revisions[0][1].endswith("On b.txt:3:\n```\n3\n```\nNo")


def test_watch_steer_interrupt_and_pause_an_agent(page, team, hive, web):
    team.add("ada", "echo 'first line'; until test -e go; do sleep 0.02; done; echo 'second line'; sleep 100")
    team.up()
    page.goto(f"{web.url}/agents/ada")
    page.get_by_label("A new request").fill("Work")
    button(page, "Send").click()
    expect(page.locator("#transcript")).to_contain_text("first line")
    (team.cwd / "go").touch()
    expect(page.locator("#transcript")).to_contain_text("second line")
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Interrupt").click()
    team.eventually(lambda: team.events("turn_ended"))
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_visible()
    page.get_by_label("A correction").fill("Use tabs")
    button(page, "Steer").click()
    team.eventually(lambda: any("Use tabs" in one.body for one in hive.inbox("ada")))
    assert fits(page)


def test_a_press_is_not_taken_by_what_has_just_come_in_anothers_place(page, team, hive):
    team.add("bob")
    first = hive.send("human", "One?", sender="bob", act="query")
    expect(page.locator(".need")).to_contain_text("One?")
    hive.send("bob", "Yes", in_reply_to=first.id)
    expect(page.locator(".need")).to_have_count(0)
    page.evaluate("() => void (window.setTimeout = ((real) => (f, ms) => ms === 700 || real(f, ms))(setTimeout))")
    second = hive.send("human", "Two?", sender="bob", act="query")
    expect(page.locator(".moved .need")).to_contain_text("Two?")
    page.get_by_label("Your answer to bob").fill("Pressed")
    button(page, "Answer").click()
    page.get_by_label("Your answer to bob").fill("Typed")
    page.keyboard.press("Control+Enter")  # The keyboard stays with its form, wherever that goes.
    assert team.answer_to(second).body == "Typed"


def test_what_is_typed_while_a_form_is_sent_stays(page, team, web):
    team.add("ada")
    page.goto(f"{web.url}/agents/ada")
    held, field = [], page.get_by_label("A new request")
    page.route("**/api/v1/send", lambda route: held.append(route))
    field.fill("One")
    field.press("Control+Enter")
    field.fill("Two")
    team.eventually(lambda: field.input_value() and held)[0].continue_()
    expect(page.locator(".toast.good")).to_be_visible()
    expect(field).to_have_value("Two")


def test_ctrl_enter_on_a_button_is_that_button(page, backlog, web):
    backlog.ready("Add b", "echo b > b.txt")
    page.goto(f"{web.url}/goals/g1")
    with page.expect_request("**/goal_accept") as sent:
        button(page, "Squash").press("Control+Enter")
    assert sent.value.post_data_json.get("squash")
