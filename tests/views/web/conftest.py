import pytest
from support.browser import launch_chromium, serve_in_process


@pytest.fixture(scope="module")
def browser():
    """One browser for each file, because Playwright keeps an event loop running that would break other tests."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def browser_context(browser):
    """Tests share a context, which is costly to create. Each server has its own port, and so its own storage."""
    with browser.new_context() as context:
        context.new_page()  # keeps the window open between tests
        yield context


@pytest.fixture
def page(browser_context):
    errors = []

    def record_error(failure):
        errors.append(failure.error)

    browser_context.on("weberror", record_error)
    yield browser_context.new_page()
    for tab in browser_context.pages[1:]:
        tab.evaluate("try { localStorage.clear() } catch {}")  # a later server may get the same port
        tab.close()
    browser_context.remove_listener("weberror", record_error)
    assert not errors


@pytest.fixture
def open_route(page, journal):
    with serve_in_process(journal) as link:
        page.goto(link)
        page.get_by_role("searchbox").wait_for()
        yield lambda route: page.goto(f"{link.partition('#')[0]}#/{route}")
