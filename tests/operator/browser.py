"""Uses the page as an operator would.

Its arguments are two URLs, and a user and a password for each of two roles.
With TDS_SCREENSHOTS set to a directory, it leaves a picture of each view there.
"""

import os
import shutil
import sys

from playwright.sync_api import expect, sync_playwright

URL, API_URL, USER, PASSWORD, CLIENT, CLIENT_PASSWORD = sys.argv[1:]
ODD = "<b>a/b?#</b>"
MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=60_000)


def shoot(page, name):
    if directory := os.environ.get("TDS_SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png", full_page=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def sign_in(page, user, password):
    page.get_by_label("User", exact=True).fill(user)
    page.get_by_label("Password").fill(password)
    button(page, "Sign in").click()


def says(page, text):
    expect(page.locator("#notice")).to_contain_text(text)


def signed_out(page):
    page.goto(f"{URL}/#jobs")
    expect(page.locator("#domains")).to_contain_text(ODD)
    expect(page.get_by_role("button")).to_have_count(0)
    expect(page.locator("#domains a")).to_have_count(0)
    page.goto(f"{URL}/#jobs/domains/acme")
    sign_in(page, USER, "wrong")
    says(page, "refuses this user")
    shoot(page, "sign-in")
    sign_in(page, USER, PASSWORD)


def domain(page):
    waiting = page.locator(".tile", has_text="Waiting").locator("strong")
    expect(waiting).to_have_text("3")
    page.get_by_label("Plan").select_option("pro")
    button(page, "Change plan").click()
    expect(page.get_by_role("row", name="max_running 9 plan pro")).to_be_visible()
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_visible()
    page.reload()
    expect(page.locator("#view .trail")).to_contain_text("paused")
    expect(page.get_by_label("Plan")).to_have_value("pro")
    shoot(page, "domain")
    page.get_by_role("link", name="acme/0").click()
    button(page, "Cancel task").click()
    expect(page.locator("#view .trail")).to_contain_text("cancelled")
    page.go_back()
    expect(waiting).to_have_text("2")
    button(page, "Resume").click()
    says(page, "Resumed acme")


def task(page):
    page.get_by_label("Task id", exact=True).fill("again")
    button(page, "Find").click()
    expect(page.get_by_role("row", name="retry: no disk")).to_be_visible()
    expect(page.locator("#view .trail")).to_contain_text("delayed")
    shoot(page, "task")
    button(page, "Start now").click()
    expect(page.locator("#view .trail")).to_contain_text("waiting")


def pool(page):
    page.locator("#view").get_by_role("link", name="jobs").click()
    odd = page.locator("#domains").get_by_role("link", name=ODD)
    expect(odd).to_be_visible()
    shoot(page, "pool")
    odd.click()
    expect(page).to_have_title(f"{ODD} · jobs · tds")
    button(page, "Purge").click()
    button(page, "Keep them").click()
    button(page, "Purge").click()
    shoot(page, "question")
    button(page, "Purge them").click()
    says(page, f"Purged {ODD} in jobs, with 1 task")


def hold(page):
    page.goto(f"{URL}/#jobs")
    page.get_by_placeholder("Domain").fill("initech")
    button(page, "Open").click()
    expect(page.locator(".tile", has_text="Units")).to_contain_text("1,234")
    expect(page.locator("#view .trail")).to_contain_text("on hold")
    shoot(page, "hold")
    button(page, "Resume").click()
    expect(page.locator("#view .trail")).not_to_contain_text("on hold")


def dead_letters(page):
    page.goto(f"{URL}/#jobs/dead-letters?domain=globex")
    expect(page.get_by_role("heading", name="4 dead letters")).to_be_visible()
    shoot(page, "dead-letters")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", name="3 dead letters")).to_be_visible()
    page.reload()
    page.get_by_text("dead-0").click()
    expect(page.get_by_text("input 0")).to_be_visible()
    shoot(page, "letters")
    button(page.locator("tr", has_text="dead-0"), "Replay").click()
    expect(page.get_by_role("heading", name="2 dead letters")).to_be_visible()
    page.go_back()
    button(page.get_by_role("row", name=MARKUP), "Drop").click()
    button(page, "Drop them").click()
    says(page, "Dropped 2 dead letters")
    expect(page.get_by_role("heading", name="1 dead letter")).to_be_visible()
    page.set_viewport_size({"width": 390, "height": 700})
    page.emulate_media(color_scheme="dark")
    shoot(page, "phone")


def with_fewer_rights(page):
    button(page, "Sign out").click()
    sign_in(page, CLIENT, CLIENT_PASSWORD)
    expect(page.locator("#view")).to_contain_text("does not let this user")
    page.goto(API_URL)
    sign_in(page, USER, PASSWORD)
    expect(page.locator("#domains")).to_contain_text("acme")
    button(page, "Sign out").click()
    expect(page.locator("#pools a")).to_have_count(0)


with sync_playwright() as playwright:
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=[only_loopback]
    )
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.set_default_timeout(60_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    for step in (signed_out, domain, task, pool, hold, dead_letters, with_fewer_rights):
        step(page)
    assert faults == []
