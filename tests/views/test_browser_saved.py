"""What is left of a progress bar and a widget when a saved notebook is opened without its kernel."""

SETUP = """
import ipywidgets
import qakit as qa

tasks = qa.load_tasks("pubmedqa", split="starter", n=4)
"""


def test_a_saved_notebook_shows_static_views(jupyter):
    with jupyter.notebook(SETUP) as lab:
        bar = lab.run("scored = qa.reward_breakdown(qa.grade(qa.run_agent(tasks, lambda messages: 'yes')))")
        lab.expect(bar).to_contain_text("4/4 done")
        output = lab.run("qa.mix_rewards(scored)")
        lab.expect(output.locator(".qk-panel input").first).to_be_visible()
        lab.expect(output.locator(".qk-static")).to_be_hidden()
        boxed = lab.run("ipywidgets.VBox([ipywidgets.Label('Above'), qa.explore(scored)])")
        lab.expect(boxed.locator(".qk-panel .qk-row").first).to_be_visible()

        lab.reopen_without_kernel()
        lab.expect(bar).to_contain_text("4/4 done")
        lab.expect(output.locator(".qk-static")).to_be_visible()
        lab.expect(output).to_contain_text("model not found")
        lab.expect(output.get_by_text("model not found")).to_be_hidden()
