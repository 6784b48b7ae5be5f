from playwright.sync_api import expect

from keenwatch import Detector


def test_a_group_is_labelled_and_undone_without_a_mouse(console, office, open_tab):
    page, entries = open_tab(), console.session.get_queue().snapshots
    focused = page.locator(":focus")

    def press_keys(*keys, expected_heading=None):
        for key in keys:
            page.keyboard.press(key)
        if expected_heading:
            page.get_by_role("heading", name=expected_heading, level=1).wait_for()
            page.wait_for_load_state()

    page.goto(console.login_url)
    press_keys("Tab")
    expect(focused).to_have_text("Skip to the content")
    expect(focused).to_have_css("outline-style", "solid")
    press_keys("Enter", "Tab")
    expect(focused).to_have_text("Start reviewing")

    press_keys("2", expected_heading="Review")
    press_keys("j", "j", "k", "Enter", expected_heading=entries[0].group.description)
    press_keys("j", "Space", "a")
    page.keyboard.type("n2 leak")  # Outside a field, these keys are shortcuts.
    press_keys("Enter", expected_heading="Learned as n2 leak")
    learned = Detector.load(office).state.replay_buffer.filter(label="n2 leak").collect()["item"]
    assert set(learned) == set(entries[0].rows["item"][1:])

    press_keys("3", expected_heading="Labels")
    press_keys("j", "Enter")
    expect(page.get_by_role("status")).to_contain_text("Removed the label n2 leak")
    page.wait_for_load_state()
    press_keys("5", expected_heading="Versions")
    press_keys("j", "Enter")
    expect(page.get_by_role("status")).to_have_text("The model is now at version 3.")
    assert "n2 leak" in Detector.load(office).state.label_counts
