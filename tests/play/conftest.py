import pytest

# Notes each action that the page holds, and stands in for the browser's Gamepad API.
SPY = """
    window.pad = {axes: [0, 0, 0, 0], buttons: Array(16).fill({pressed: false})};
    navigator.getGamepads = () => [null, pad];
    const post = fetch;
    window.fetch = (address, options) => {
        const command = JSON.parse(options?.body ?? "{}");
        if ("hold" in command) window.lastHeld = JSON.stringify(command.hold);
        return post(address, options);
    };
"""


@pytest.fixture(scope="module")
def tab(chromium):
    """One for all tests, since opening another takes as long as a test."""
    page = chromium.new_page()
    page.set_viewport_size({"width": 820, "height": 700})
    page.add_init_script(SPY)
    return page
